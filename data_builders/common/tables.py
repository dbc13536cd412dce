"""Reads lines of text, and tables as people save them."""

import codecs
import csv
from collections.abc import Iterator, Sequence
from typing import IO

from data_builders.common.errors import UserError

SUFFIXES = (".csv", ".tsv", ".csv.gz")
_LONGEST_CELL = 1 << 26


def read_lines(file: IO[bytes], name: str) -> Iterator[tuple[int, str]]:
    """Yields each line that is not empty, stripped, with its number."""
    return ((k, line.strip()) for k, line in enumerate(_decoded(file, name), 1) if line.strip())


def read_table(
    file: IO[bytes], name: str, columns: Sequence[str]
) -> Iterator[tuple[int, dict[str, str]]]:
    """Yields each row's line number, and its cells by their headers in lower case.

    The header is the first line that is not empty, and must have the `columns`. It shows
    whether commas, semicolons or tabs divide the cells. Empty rows are passed over.
    """
    text = _decoded(file, name)
    csv.field_size_limit(max(csv.field_size_limit(), _LONGEST_CELL))
    line, first = next(((k, x) for k, x in enumerate(text, 1) if x.strip(" ,;\t\n")), (0, ""))
    try:
        delimiter, header = _header(first, name, columns)
        rows = csv.reader(text, delimiter=delimiter, skipinitialspace=True, strict=True)
        start = line
        for cells in rows:
            number, line = line + 1, start + rows.line_num
            if not any(cell.strip() for cell in cells):
                continue
            if len(cells) != len(header):
                raise UserError(
                    f"{name}, line {number}: {len(cells)} cells, not {len(header)} as in the "
                    f"header, which is line {start}: {first.strip()[:80]!r}"
                )
            yield number, {key: cell.strip() for key, cell in zip(header, cells, strict=True)}
    except csv.Error as error:
        raise UserError(f"{name}, line {line + 1}: a quotation mark is amiss ({error}).") from None


def _decoded(file: IO[bytes], name: str) -> Iterator[str]:
    """Yields lines with plain endings. `TextIOWrapper` would need to seek, and a tar cannot."""
    lines = (line for chunk in file for line in chunk.splitlines())
    try:
        yield from codecs.iterdecode((line + b"\n" for line in lines), "utf-8-sig")
    except UnicodeDecodeError:
        raise UserError(f"{name} is not UTF-8 text. Save it as UTF-8.") from None


def _header(line: str, name: str, columns: Sequence[str]) -> tuple[str, list[str]]:
    splits = {
        d: [x.strip().lower() for x in next(csv.reader([line], delimiter=d, skipinitialspace=True))]
        for d in ",;\t"
    }
    delimiter = max(splits, key=lambda d: (len(set(columns) & set(splits[d])), len(splits[d])))
    header = splits[delimiter]
    if missing := [column for column in columns if column not in header]:
        raise UserError(f"{name} has no column {missing[0]!r} in its first line: {line[:80]!r}")
    if twice := [column for column in header if column and header.count(column) > 1]:
        raise UserError(f"{name} has the column {twice[0]!r} twice.")
    return delimiter, header
