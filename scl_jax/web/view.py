"""The page and its results as HTML. Pictures are inside it, and every text stays text."""

import base64
import hashlib
import io
from collections.abc import Sequence
from pathlib import Path

import jinja2
import numpy as np
from PIL import Image

from scl_jax.core import limits
from scl_jax.core.ink import shrunk
from scl_jax.core.puzzle import ordinal
from scl_jax.web.examples import Example
from scl_jax.web.uploads import Result

_HERE = Path(__file__).parent
_SCRIPT, _STYLE = ((_HERE / name).read_text("utf-8") for name in ("page.js", "page.css"))


def render_page(examples: Sequence[Example]) -> str:
    """Returns the whole page, before any upload."""
    return _TEMPLATES.get_template("page.html").render(
        examples=examples, script=_SCRIPT, style=_STYLE, most_bytes=limits.PICTURE_BYTES
    )


def render_result(result: Result) -> str:
    """Returns the picture with its cells, and a card for each answer or else the error."""
    return _TEMPLATES.get_template("result.html").render(result._asdict())


def script_hash() -> str:
    """Returns what lets the page's own script run, and no other, in a content security policy."""
    return f"sha256-{_base64(hashlib.sha256(_SCRIPT.encode()).digest())}"


def _base64(data: bytes) -> str:
    return base64.b64encode(data).decode()


def _data_uri(picture: Image.Image | np.ndarray, longest: int) -> str:
    file = io.BytesIO()
    small = Image.fromarray(shrunk(np.asarray(picture), longest))
    small.save(file, "jpeg", quality=90, subsampling=0)
    return f"data:image/jpeg;base64,{_base64(file.getvalue())}"


def _percent(probability: float) -> str:
    """Rounds, but never up to certainty."""
    return ">99%" if probability > 0.99 else f"{probability:.0%}"


def _points(corners: np.ndarray) -> str:
    return " ".join(f"{x:.1f},{y:.1f}" for x, y in corners)


_TEMPLATES = jinja2.Environment(
    loader=jinja2.FileSystemLoader(_HERE), autoescape=True, undefined=jinja2.StrictUndefined
)
_TEMPLATES.filters |= {
    "base64": _base64,
    "data_uri": _data_uri,
    "ordinal": ordinal,
    "percent": _percent,
    "points": _points,
}
