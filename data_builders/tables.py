"""Reads a CSV table as people save them."""

import csv
import io
from collections.abc import Iterator, Sequence
from typing import IO

from data_builders.errors import UserError

_LONGEST_CELL = 1 << 26


def read_table(
    file: IO[bytes], name: str, columns: Sequence[str]
) -> Iterator[tuple[int, dict[str, str]]]:
    """Yields each row's line number, and its cells by their headers in lower case.

    The delimiter is the comma, semicolon or tab with which the first line that is not
    empty has all the needed `columns`. Empty rows are not data, and are passed over.
    """
    text = io.TextIOWrapper(file, "utf-8-sig", newline="")
    csv.field_size_limit(max(csv.field_size_limit(), _LONGEST_CELL))
    line = 0
    try:
        line, first = next(((n, x) for n, x in enumerate(text, 1) if x.strip(" ,;\t\r\n")), (0, ""))
        delimiter, header = _header(first, name, columns)
        rows, start = csv.reader(text, delimiter=delimiter, strict=True), line
        for cells in rows:
            number, line = line + 1, start + rows.line_num
            if not any(cell.strip() for cell in cells):
                continue
            if len(cells) != len(header):
                raise UserError(f"{name}, line {number}: {len(cells)} cells, not {len(header)}.")
            yield number, {key: cell.strip() for key, cell in zip(header, cells, strict=True)}
    except UnicodeDecodeError:
        raise UserError(f"{name} is not UTF-8 text. Save it as CSV UTF-8.") from None
    except csv.Error as error:
        raise UserError(f"{name}, line {line + 1}: a quotation mark is amiss ({error}).") from None


def _header(line: str, name: str, columns: Sequence[str]) -> tuple[str, list[str]]:
    splits = {
        delimiter: [cell.strip().lower() for cell in next(csv.reader([line], delimiter=delimiter))]
        for delimiter in ",;\t"
    }
    delimiter = max(splits, key=lambda d: (len(set(columns) & set(splits[d])), len(splits[d])))
    header = splits[delimiter]
    if missing := [column for column in columns if column not in header]:
        raise UserError(f"{name} has no column {missing[0]!r} in its first line: {line[:80]!r}")
    if twice := [column for column in columns if header.count(column) > 1]:
        raise UserError(f"{name} has the column {twice[0]!r} twice.")
    return delimiter, header
