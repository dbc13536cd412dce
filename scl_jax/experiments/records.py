"""Reads the rows of a table of problems, whether it is CSV, JSON Lines or a JSON list."""

import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from data_builders.common import limits
from data_builders.common.documents import parse_json
from data_builders.common.errors import UserError
from data_builders.common.lines import lines_of, read_lines
from data_builders.common.tables import Listener, read_table
from scl_jax.data.breakdowns import BETWEEN_NAMES
from scl_jax.storage.escaping import from_csv

Record = tuple[int, dict[str, str]]  # Its line, or its place in a list; and its cells by name.


def read_records(
    path: Path, columns: Sequence[str], leave_out: Listener | None = None
) -> Iterator[Record]:
    """Yields the rows, with all names in lower case. The arguments are those of `read_table`."""
    limits.check_bytes(path, path.stat().st_size, limits.TABLE_BYTES)
    suffix = path.suffix.lower()
    with path.open("rb") as file:
        if suffix == ".jsonl":
            for line, text in read_lines(file, str(path)):
                where = f"{path}, line {line}"
                yield line, _cells(parse_json(text, where), where, columns)
        elif suffix == ".json":
            limits.check_bytes(path, path.stat().st_size, limits.JSON_BYTES)
            entries = parse_json("".join(lines_of(file, str(path))), path, list)
            for place, entry in enumerate(entries, 1):
                yield place, _cells(entry, f"{path}, entry {place}", columns)
        else:
            for line, row in read_table(file, str(path), columns, leave_out):
                yield line, {name: from_csv(cell) for name, cell in row.items()}


def groups_in(row: Mapping[str, str]) -> dict[str, list[str]]:
    """Returns, by table, the groups that a row says its problem is in."""
    cells = {"by_layout": row.get("layout", "")}
    cells |= {name: cell for name, cell in row.items() if name.startswith("by_")}
    return {table: cell.split(BETWEEN_NAMES) for table, cell in cells.items() if cell}


def _cells(entry: Any, where: str, columns: Sequence[str]) -> dict[str, str]:
    if not isinstance(entry, dict):
        raise UserError(f"{where} is not a JSON object.")
    cells = {name.strip().lower(): _text(value) for name, value in entry.items()}
    for column in (x for x in columns if cells.keys().isdisjoint(x.split("|"))):
        raise UserError(f"{where} has no {column.split('|')[0]!r}.")
    return cells


def _text(value: Any) -> str:
    if value is None:
        return ""
    return value.strip() if isinstance(value, str) else json.dumps(value)
