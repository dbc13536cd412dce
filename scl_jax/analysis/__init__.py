"""Looking inside a trained model, or at a dataset. Each gets a web page from a template here."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any


def render(template: str, values: Mapping[str, Any]) -> str:
    """Returns a page, in which every text among the values stays text."""
    import jinja2  # `solve --plot` imports this package too, and need not wait for it.

    loader = jinja2.FileSystemLoader(Path(__file__).parent)
    pages = jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined)
    pages.filters |= {"percent": "{:.1%}".format, "thousands": "{:,}".format}
    return pages.get_template(template).render(values)
