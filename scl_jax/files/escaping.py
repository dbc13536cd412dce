"""Keeps a user's names and ids as text, in each format that is written. Jinja does so for HTML."""

import re
from typing import Any

# A spreadsheet would run such a cell. Apostrophes count, so that one can be taken off again.
_FORMULA = re.compile(r"'*(\s*[=+\-@＝＋－＠]|[\t\r\n])")
# An underscore within a word is plain text already, as in scl_plus.
_MARKDOWN = re.compile(r"[\\`*\[\]<>&|~$]|(?<![^\W_])_|_(?![^\W_])")
_LATEX = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    # After the end of a row, LaTeX would take these for options. Braces prevent that.
    **{character: f"{{{character}}}" for character in "[]*`"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "±": r"$\pm$",
}
_UNPRINTABLE = re.compile(r"[\0-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]")


def for_csv(cell: Any) -> Any:
    """Puts an apostrophe before a text that a spreadsheet would take for a formula."""
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell


def from_csv(cell: str) -> str:
    """Undoes `for_csv`."""
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell


def for_markdown(text: str) -> str:
    """Returns one line that shows the text as it is."""
    return _MARKDOWN.sub(r"\\\g<0>", printable(text))


def for_latex(text: str) -> str:
    """Returns one line that shows the text as it is."""
    escaped = printable(text).translate(str.maketrans(_LATEX))
    return re.sub("-(?=-)", "-{}", escaped)  # Two hyphens would become a dash.


def printable(text: str) -> str:
    """Spells out line breaks, control codes, and the bytes of a name that are not UTF-8."""
    return _UNPRINTABLE.sub(lambda match: code_of(match[0]), text)


def code_of(character: str) -> str:
    """Returns the escape sequence that Python has for a character."""
    return character.encode("unicode_escape").decode()
