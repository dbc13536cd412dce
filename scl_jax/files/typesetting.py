"""Lays tables out for a terminal, and as Markdown, CSV and LaTeX.

A user's names and ids are escaped, so that they stay text in each format.
"""

import csv
import dataclasses
import io
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from scl_jax.files.writing import check_file_name, write_file

_MINUS = re.compile(r"(?<!\S)-(?=\d+\.\d)")  # LaTeX would set it as a hyphen.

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


@dataclasses.dataclass(frozen=True)
class Table:
    """Cells as text for people, and the same figures as flat records for programs.

    Attributes:
      bold: The row and the column of each cell that LaTeX sets in bold.
    """

    title: str
    header: list[str]
    rows: list[list[str]]
    records: list[dict[str, Any]]
    notes: list[str]
    bold: frozenset[tuple[int, int]] = frozenset()

    def markdown(self) -> str:
        """Returns the title, the table and the notes."""
        header, *rows = (list(map(for_markdown, row)) for row in (self.header, *self.rows))
        notes = "\n".join(map(for_markdown, self.notes))
        body = format_table(rows, header, "github")
        return "\n\n".join([for_markdown(self.title), body, notes]).rstrip() + "\n"

    def latex(self) -> str:
        """Returns a booktabs table, with the title and the notes as comments."""
        cells = [[_MINUS.sub("$-$", for_latex(cell)) for cell in row] for row in self.rows]
        for row, column in self.bold:
            cells[row][column] = rf"\textbf{{{cells[row][column]}}}"
        header, *rows = map(" & ".join, (map(for_latex, self.header), *cells))
        alignment = "l" + "r" * (len(self.header) - 1)
        lines = [f"% {printable(text)}" for text in (self.title, *self.notes)]
        lines += [rf"\begin{{tabular}}{{{alignment}}}", r"\toprule"]
        lines += [rf"{header} \\", r"\midrule", *(rf"{row} \\" for row in rows)]
        return "\n".join([*lines, r"\bottomrule", r"\end{tabular}"]) + "\n"

    def files(self) -> dict[str, str]:
        """Returns the table in each format, by the ending of its file."""
        return {".md": self.markdown(), ".tex": self.latex(), ".csv": _as_csv(self.records)}

    def write(self, stem: Path) -> None:
        """Writes or replaces `.md`, `.csv` and `.tex` files."""
        for suffix, text in self.files().items():
            write_file(Path(f"{stem}{suffix}"), text, replace=True)


def format_table(rows: Iterable[Any], header: Any, style: str = "simple", **options: Any) -> str:
    """Lays cells out in one of tabulate's styles. A cell that looks like a number stays text."""
    from tabulate import tabulate

    return tabulate(rows, header, style, disable_numparse=True, **options)


def write_csv(path: Path, records: Iterable[Mapping[str, Any]], replace: bool = False) -> None:
    """Writes records that all have the same keys."""
    check_file_name(path, ".csv")
    write_file(path, _as_csv(records), replace)


def percent(value: float | None, spread: float | None = None) -> str:
    """Returns a share in per cent, with its spread if it has one."""
    if value is None:
        return "-"
    if spread is None:
        return f"{100 * value:.1f}"
    return f"{100 * value:.1f} ± {100 * spread:.1f}"


def setting_text(value: Any) -> str:
    """Returns a setting's value much as it is typed on the command line."""
    text = ",".join(map(str, value)) if isinstance(value, (list, tuple)) else str(value)
    return "none" if value is None or not text else text


def _as_csv(records: Iterable[Mapping[str, Any]]) -> str:
    text = io.StringIO()
    writer = csv.writer(text)
    for index, record in enumerate(records):
        if index == 0:
            writer.writerow(map(for_csv, record))
        writer.writerow(map(for_csv, record.values()))
    return text.getvalue()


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
