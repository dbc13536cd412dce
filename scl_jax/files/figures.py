"""Figures as files."""

import io
import logging
import os
from pathlib import Path

import matplotlib
from matplotlib.axis import Axis
from matplotlib.backend_bases import FigureCanvasBase
from matplotlib.figure import Figure
from matplotlib.text import Text

from scl_jax.core.errors import UserError, first_line, unknown
from scl_jax.files import fonts
from scl_jax.files.escaping import code_of, printable
from scl_jax.files.writing import write_file

_TRUETYPE, _TYPE_3 = 42, 3  # Many publishers refuse a PDF with Type 3 fonts, which are the default.
_UNSHAREABLE = "pgf"  # It names the folders of its fonts.

logger = logging.getLogger(__name__)


def figure_format(path: str | os.PathLike[str]) -> str:
    """Returns the format that a name's extension stands for. Refuses any other name."""
    extension = Path(path).suffix[1:]
    known = [kind for kind in FigureCanvasBase.get_supported_filetypes() if kind != _UNSHAREABLE]
    if extension.lower() not in known:
        raise unknown("--plot extension", extension, known)
    return extension.lower()


def save_figure(figure: Figure, path: Path) -> bytes:
    """Writes a new file in the format that its extension names, and returns its bytes."""
    kind, texts = figure_format(path), figure.findobj(Text)
    for text in texts:  # Any of them may hold a user's name for something.
        text.set(text="\n".join(map(printable, text.get_text().split("\n"))), parse_math=False)
    fallbacks, missing = fonts.add_fallback_fonts(figure)
    if missing:
        logger.warning(
            "No font here has %s, so %s gives such characters by their codes. Install a font "
            "that has them, such as Noto Sans CJK for Chinese, Japanese and Korean.",
            " ".join(sorted(missing)[:3]),
            path.name,
        )
        _spell_out(figure, missing)
    # Matplotlib would embed PostScript outlines as if they were TrueType's.
    font_type = _TRUETYPE if all(map(fonts.is_truetype, fallbacks)) else _TYPE_3
    data = io.BytesIO()
    try:
        with matplotlib.rc_context({"pdf.fonttype": font_type}), fonts.any_weight():
            figure.savefig(data, format=kind, dpi=110)
    except (RuntimeError, ValueError) as error:  # Some formats limit the size.
        raise UserError(f"Cannot draw {path} ({first_line(error)}). Try a .png file.") from error
    write_file(path, data.getvalue())
    return data.getvalue()


def _spell_out(figure: Figure, characters: set[str]) -> None:
    """Replaces characters by their codes, which tell two names apart as empty boxes do not."""
    codes = {ord(x): code_of(x) for x in characters}
    for text in figure.findobj(Text):
        text.set_text(text.get_text().translate(codes))
    for axis in figure.findobj(Axis):  # It would write its labels afresh.
        ticks = list(axis.get_majorticklocs())
        labels = axis.get_major_formatter().format_ticks(ticks)
        if characters.intersection("".join(labels)):
            axis.set_ticks(ticks, [label.translate(codes) for label in labels])
