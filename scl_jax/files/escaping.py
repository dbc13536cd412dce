"""Keeps a user's names and ids as text, in each format that is written. Jinja does so for HTML."""

import re
from typing import Any

# A spreadsheet would run such a cell. Apostrophes count, so that one can be taken off again.
_FORMULA = re.compile(r"'*(\s*[=+\-@＝＋－＠]|[\t\r\n])")
# An underscore within a word is plain text already, as in scl_plus.
_MARKDOWN = re.compile(r"[\\`*\[\]<>&|~$]|(?<![^\W_])_|_(?![^\W_])")
_LATEX = {character: f"\\{character}" for character in "&%$#_{}"}
_LATEX |= {character: f"{{{character}}}" for character in "[]*`"}  # As after a row's \\.
_LATEX |= {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
_LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "±": r"$\pm$"}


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
    return re.sub("-(?=-)", "-{}", printable(text).translate(str.maketrans(_LATEX)))


def printable(text: str) -> str:
    """Spells out line breaks, control codes, and the bytes of a name that are not UTF-8."""
    return re.sub(r"[\0-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]", lambda x: ascii(x[0])[1:-1], text)
