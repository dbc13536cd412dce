"""A table of results, as Markdown, CSV and LaTeX."""

import csv
import dataclasses
from pathlib import Path
from typing import Any

from tabulate import tabulate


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
        body = tabulate(rows, self.header, "github", disable_numparse=True)
        return "\n\n".join([self.title, body, "\n".join(self.notes)]) + "\n"

    def latex(self) -> str:
        """Returns a booktabs table, with the title and the notes as comments."""
        body = tabulate(self.rows, self.header, "latex_booktabs", disable_numparse=True)
        comments = [f"% {line}" for text in (self.title, *self.notes) for line in text.splitlines()]
        return "\n".join([*comments, body.replace("±", r"$\pm$")]) + "\n"

    def write(self, stem: Path) -> None:
        """Writes `.md`, `.csv` and `.tex` files."""
        Path(f"{stem}.md").write_text(self.markdown(), "utf-8")
        Path(f"{stem}.tex").write_text(self.latex(), "utf-8")
        with open(f"{stem}.csv", "w", newline="", encoding="utf-8") as file:
            writer = csv.DictWriter(file, list(dict.fromkeys(k for r in self.records for k in r)))
            writer.writeheader()
            writer.writerows(self.records)


def percent(value: float | None, spread: float | None = None) -> str:
    """Returns a share in per cent, with its spread if it has one."""
    if value is None:
        return "-"
    return f"{100 * value:.1f}" + ("" if spread is None else f" ± {100 * spread:.1f}")
