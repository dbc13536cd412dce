"""Finds fonts for the characters that Matplotlib's own lacks, such as Chinese ones."""

import contextlib
import logging
from collections.abc import Iterator
from pathlib import Path

from matplotlib import font_manager
from matplotlib.figure import Figure
from matplotlib.ft2font import FT2Font
from matplotlib.text import Text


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
