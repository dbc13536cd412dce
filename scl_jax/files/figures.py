"""Saves figures, with fallback fonts for the characters that Matplotlib's own font lacks."""

import contextlib
import io
import logging
import os
from collections.abc import Iterator
from pathlib import Path

import matplotlib
from matplotlib import font_manager
from matplotlib.axis import Axis
from matplotlib.backend_bases import FigureCanvasBase
from matplotlib.figure import Figure
from matplotlib.ft2font import FT2Font
from matplotlib.text import Text

from scl_jax.core.errors import UserError, first_line, unknown
from scl_jax.files.typesetting import code_of, printable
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
    fallbacks, missing = add_fallback_fonts(figure)
    if missing:
        logger.warning(
            "No font here has %s, so %s gives such characters by their codes. Install a font "
            "that has them, such as Noto Sans CJK for Chinese, Japanese and Korean.",
            " ".join(sorted(missing)[:3]),
            path.name,
        )
        _spell_out(figure, missing)
    # Matplotlib would embed PostScript outlines as if they were TrueType's.
    font_type = _TRUETYPE if all(map(is_truetype, fallbacks)) else _TYPE_3
    data = io.BytesIO()
    try:
        with matplotlib.rc_context({"pdf.fonttype": font_type}), any_weight():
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


def add_fallback_fonts(figure: Figure) -> tuple[list[str], set[str]]:
    """Lets a figure's texts fall back on the system's fonts.

    Returns:
      The files of the fonts that it needs, and the characters that no font has.
    """
    texts = figure.findobj(Text)
    usual = font_manager.get_font(font_manager.findfont(font_manager.FontProperties()))
    missing = _lacking(usual, {x for text in texts for x in text.get_text() if x != "\n"})
    if not missing:
        return [], missing
    fallbacks = {}
    for path, font in _system_fonts():
        still_missing = _lacking(font, missing)
        if still_missing != missing:
            font_manager.fontManager.addfont(path)  # Its cache may be older than the font.
            fallbacks[path], missing = font.family_name, still_missing
        if not missing:
            break
    for text in texts:
        if _lacking(usual, set(text.get_text()) - {"\n"}):
            text.set_fontfamily(list(dict.fromkeys([*text.get_fontfamily(), *fallbacks.values()])))
    return list(fallbacks), missing


@contextlib.contextmanager
def any_weight() -> Iterator[None]:
    """Hides Matplotlib's warning that it takes the nearest weight. Many fonts have only one."""

    def is_news(record: logging.LogRecord) -> bool:
        return "font weight" not in str(record.msg)

    logger = logging.getLogger(font_manager.__name__)
    logger.addFilter(is_news)
    try:
        yield
    finally:
        logger.removeFilter(is_news)


def is_truetype(path: str) -> bool:
    """Returns whether a font has TrueType's outlines, and not PostScript's."""
    from fontTools.ttLib import TTFont  # It comes with Matplotlib.

    with TTFont(path, fontNumber=0, lazy=True) as font:
        return "glyf" in font


def _lacking(font: FT2Font, characters: set[str]) -> set[str]:
    return {x for x in characters if not font.get_char_index(ord(x))}


def _system_fonts() -> Iterator[tuple[str, FT2Font]]:
    """Yields those that Matplotlib can draw with, sans-serif and regular ones first."""

    def preference(path: str) -> tuple[bool, bool, str]:
        name = Path(path).name.lower()
        return "serif" in name, "regular" not in name, path

    for path in sorted(font_manager.findSystemFonts(), key=preference):
        try:
            font = FT2Font(path)
        except (OSError, RuntimeError):
            continue
        is_placeholder = "lastresort" in font.family_name.lower().replace(" ", "")
        if font.scalable and not is_placeholder:
            yield path, font
