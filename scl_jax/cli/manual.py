"""The settings for `train --help`, read from the tables of docs/reference.md."""

import itertools
import re
import shutil
import textwrap
from collections.abc import Iterator
from pathlib import Path

_PACKAGE = Path(__file__).parents[1]
_FOLDERS = (_PACKAGE / "docs", _PACKAGE.parent / "docs")  # A wheel; a checkout.
_LINK = re.compile(r"\[([^\]]*)\]\([^)]*\)")
_WIDEST, _NARROWEST = 100, 40
_INDENT = " " * 6

Row = list[str]


def settings_tables() -> Iterator[tuple[Row, list[Row]]]:
    """Yields the header and the rows of each table below the heading Settings, as plain text."""
    page = next(x / "reference.md" for x in _FOLDERS if (x / "reference.md").exists())
    lines = page.read_text("utf-8").partition("\n## Settings\n")[2].splitlines()
    for is_table, group in itertools.groupby(lines, lambda line: line.startswith("|")):
        if is_table:
            header, _, *rows = map(_cells, group)
            yield header, rows


def settings_help() -> str:
    """Returns every setting, with its default and its meaning."""
    width = max(min(shutil.get_terminal_size().columns, _WIDEST), _NARROWEST)
    lines = ["Give any of these as --config.NAME=VALUE, and write a list as a,b."]
    for header, rows in settings_tables():
        title, *kinds, _ = header
        if not title.startswith("Setting"):
            title = f"Values of {title}"
        elif len(kinds) > 1:
            title = "Settings whose default comes from the model's recipe"
        lines += ["", re.sub(r"^Setting\b", "Settings", title) + ":"]
        for names, *defaults, meaning in rows:
            labels = ["default"] if len(kinds) == 1 else kinds
            shown = "; ".join(f"{a}: {b or 'none'}" for a, b in zip(labels, defaults, strict=True))
            entry = f"{names} ({shown})" if shown else names
            lines += _wrapped(entry, width, "  ", "    ") + _wrapped(
                meaning, width, _INDENT, _INDENT
            )
    return "\n".join(lines)


def _cells(line: str) -> Row:
    plain = _LINK.sub(r"\1", line).replace("`", "")
    return [cell.strip() for cell in plain.strip().strip("|").split("|")]


def _wrapped(text: str, width: int, first: str, later: str) -> list[str]:
    return textwrap.wrap(
        text, width, initial_indent=first, subsequent_indent=later, break_on_hyphens=False
    )
