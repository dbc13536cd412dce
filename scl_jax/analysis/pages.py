"""Fills the web pages whose templates are in this folder. Each page needs no other file."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jinja2


def render(template: str, values: Mapping[str, Any]) -> str:
    """Returns a page, in which every text among the values stays text."""
    loader = jinja2.FileSystemLoader(Path(__file__).parent)
    pages = jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined)
    pages.filters |= {"percent": "{:.1%}".format, "thousands": "{:,}".format}
    return pages.get_template(template).render(values)
