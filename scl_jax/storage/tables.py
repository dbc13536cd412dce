"""Tables: for a terminal, and as Markdown, CSV and LaTeX."""

import csv
import dataclasses
import io
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from data_builders.common.files import write_file


@dataclasses.dataclass(frozen=True)
class Table:
    """Cells as text for people, and the same figures as flat records for programs."""

    title: str
    header: list[str]
    rows: list[list[str]]
    records: list[dict[str, Any]]
    notes: list[str]

    def markdown(self) -> str:
        """Returns the title, the table and the notes."""
        rows = [[cell.replace("|", "\\|") for cell in row] for row in self.rows]
        body = format_table(rows, self.header, "github")
        return "\n\n".join([self.title, body, "\n".join(self.notes)]) + "\n"

    def latex(self) -> str:
        """Returns a booktabs table, with the title and the notes as comments."""
        body = format_table(self.rows, self.header, "latex_booktabs")
        comments = [f"% {line}" for text in (self.title, *self.notes) for line in text.splitlines()]
        return "\n".join([*comments, body.replace("±", r"$\pm$")]) + "\n"

    def write(self, stem: Path) -> None:
        """Writes `.md`, `.csv` and `.tex` files."""
        write_file(Path(f"{stem}.md"), self.markdown(), replace=True)
        write_file(Path(f"{stem}.tex"), self.latex(), replace=True)
        write_csv(Path(f"{stem}.csv"), self.records, replace=True)


def format_table(rows: Iterable[Any], header: Any, style: str = "simple", **options: Any) -> str:
    """Lays cells out in one of tabulate's styles. A cell that looks like a number stays text."""
    from tabulate import tabulate

    return tabulate(rows, header, style, disable_numparse=True, **options)


def write_csv(path: Path, records: Iterable[Mapping[str, Any]], replace: bool = False) -> None:
    """Writes records that all have the same keys."""
    writer = csv.writer(text := io.StringIO())
    for index, record in enumerate(records):
        writer.writerows([record.values()] if index else [record.keys(), record.values()])
    write_file(path, text.getvalue(), replace)


def percent(value: float | None, spread: float | None = None) -> str:
    """Returns a share in per cent, with its spread if it has one."""
    if value is None:
        return "-"
    return f"{100 * value:.1f}" + ("" if spread is None else f" ± {100 * spread:.1f}")
