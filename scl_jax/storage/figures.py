"""Figures as files."""

import io
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure
from matplotlib.text import Text

from data_builders.common.errors import UserError, first_line, unknown
from data_builders.common.files import write_file
from scl_jax.storage.escaping import printable

_TRUETYPE = 42  # Many publishers refuse a PDF with Type 3 fonts, which are the default.


def save_figure(figure: Figure, path: Path) -> bytes:
    """Writes a new file in the format that its extension names, and returns its bytes."""
    if (kind := path.suffix[1:].lower()) not in (known := figure.canvas.get_supported_filetypes()):
        raise unknown("--plot extension", path.suffix[1:], known)
    for text in figure.findobj(Text):  # Any of them may hold a user's name for something.
        text.set(text="\n".join(map(printable, text.get_text().split("\n"))), parse_math=False)
    try:
        with matplotlib.rc_context({"pdf.fonttype": _TRUETYPE}):
            figure.savefig(data := io.BytesIO(), format=kind, dpi=110)
    except (RuntimeError, ValueError) as error:  # Some formats need LaTeX, or limit the size.
        raise UserError(f"Cannot draw {path} ({first_line(error)}). Try a .png file.") from error
    write_file(path, data.getvalue())
    return data.getvalue()
