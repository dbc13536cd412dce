"""Reads text in bounded memory: lines, tables as people save them, and numbers in cells."""

import collections
import csv
import io
import itertools
import logging
import math
import re
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from typing import IO, Any

from scl_jax.core import limits
from scl_jax.core.errors import UserError

SUFFIXES = (".csv", ".tsv", ".csv.gz")

Listener = Callable[[int, str], None]  # It takes a line's number, and what is the matter with it.

_DELIMITERS = ",;\t"
_TOTAL = re.compile(r"((grand|sub) ?)?(totals?|sum|mean|average|overall|accuracy):?", re.IGNORECASE)
_UNIT = re.compile(r"|-+|[–—%#]|units?|\(.{0,20}\)|\[.{0,20}\]", re.IGNORECASE)
# As PyTorch, JAX, NumPy and TensorFlow print a lone number: tensor([3], device='cuda:0').
_WRAPPED = re.compile(r"(?:[\w.]{0,40}\()?\[* ?([^\s()\[\]]+?) ?\]*(?:, ?\w+=.*)?\)?")
_NUMBER = re.compile(r"[+-]?(\d+([.,]\d*)?|[.,]\d+)(e[+-]?\d+)?", re.IGNORECASE)
_LONGEST_NUMBER = 100

logger = logging.getLogger("scl_jax.data")


def lines_of(file: IO[bytes], name: str) -> Iterator[str]:
    """Yields the lines of UTF-8 text, with plain endings."""
    text = io.TextIOWrapper(io.BufferedReader(_Forward(file)), "utf-8-sig")
    try:
        for number in itertools.count(1):
            line = text.readline(limits.LINE_CHARACTERS + 1)
            if not line:
                return
            check_length(name, number, len(line))
            yield line
    except UnicodeDecodeError:
        raise UserError(f"{name} is not UTF-8 text. Save it as UTF-8.") from None


def read_lines(file: IO[bytes], name: str) -> Iterator[tuple[int, str]]:
    """Yields each line that is not empty, stripped, with its number."""
    return ((k, line.strip()) for k, line in enumerate(lines_of(file, name), 1) if line.strip())


def check_length(name: str, number: int, length: int) -> None:
    """Refuses a line, or a row of several, that is past the limit."""
    if length > limits.LINE_CHARACTERS:
        raise UserError(
            f"{name}, line {number}: it is longer than the limit of "
            f"{limits.LINE_CHARACTERS:,} characters."
        )


class _Forward(io.RawIOBase):
    """A file that is only read forwards. `TextIOWrapper` would ask a tar's member to seek."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._file.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)


def read_table(
    file: IO[bytes],
    name: str,
    columns: Sequence[str],
    leave_out: Listener | None = None,
    reject: Listener | None = None,
    cure: str = "",
) -> Iterator[tuple[int, dict[str, str]]]:
    """Yields each row's line number, and its cells by their headers in lower case.

    Args:
      file: UTF-8 text. Its header shows whether commas, semicolons or tabs divide the cells.
      name: For messages.
      columns: The header is the first line that has them. `a|b` is either of two names.
      leave_out: Is told of each line that is no data, such as a title. None logs a warning.
      reject: Is told of each row that cannot be read. None refuses the table.
      cure: Ends the refusal of a table without such a header.
    """

    def warn(line: int, what: str) -> None:
        logger.warning("Left out %s, line %d: %s.", name, line, what)

    def refuse(line: int, fault: str) -> None:
        raise UserError(f"{name}, line {line}: {fault}.")

    leave_out, reject = leave_out or warn, reject or refuse
    csv.field_size_limit(max(csv.field_size_limit(), limits.LINE_CHARACTERS))
    lines = enumerate(lines_of(file, name), 1)
    place, delimiter, header = _find_header(lines, name, columns, leave_out, cure)
    for index, (line, cells) in enumerate(_rows(lines, name, delimiter, reject)):
        if what := _not_data(cells, header, is_first=index == 0):
            leave_out(line, what)
        elif len(cells) < len(header) or any(cells[len(header) :]):
            expected = f"{len(header)} as in the header, which is {place}"
            reject(line, f"{len(cells)} cells, not {expected}")
        else:
            yield line, dict(zip(header, cells, strict=False))


def number_in(cell: str) -> float | None:
    """Returns the finite number that a cell spells, as in `3.00`, `3,0` or `tensor(3)`."""
    if len(cell) > _LONGEST_NUMBER:
        return None
    text = unicodedata.normalize("NFKC", cell).replace("−", "-").strip(" '\"")
    inner = _WRAPPED.fullmatch(text)
    if not inner or not _NUMBER.fullmatch(inner[1]):
        return None
    number = float(inner[1].replace(",", "."))
    return number if math.isfinite(number) else None


def _find_header(
    lines: Iterator[tuple[int, str]], name: str, columns: Sequence[str], tell: Listener, cure: str
) -> tuple[str, str, list[str]]:
    """Returns the header's line for a message, its delimiter and its names."""

    def missing(header: list[str]) -> list[str]:
        return [column for column in columns if set(column.split("|")).isdisjoint(header)]

    above: list[tuple[int, str, list[str]]] = []  # A line's number, its text, and what it lacks.
    for number, line in lines:
        if not line.strip(f" \n{_DELIMITERS}"):
            continue
        if max(map(line.count, _DELIMITERS)) >= limits.COLUMNS:
            raise UserError(f"{name}, line {number}: past the limit of {limits.COLUMNS:,} columns.")
        splits = {delimiter: _names(line, delimiter) for delimiter in _DELIMITERS}
        # The best delimiter finds the most of the wanted columns, and then the most columns.
        delimiter = min(splits, key=lambda d: (len(missing(splits[d])), -len(splits[d])))
        header = splits[delimiter]
        if not missing(header):
            counts = collections.Counter(filter(None, header))
            if twice := [column for column in counts if counts[column] > 1]:
                raise UserError(f"{name} has the column {twice[0]!r} twice.")
            for earlier, text, _ in above:
                tell(earlier, f"it stands above the header ({text!r})")
            return f"line {number}: {line.strip()[:80]!r}", delimiter, header
        above.append((number, line.strip()[:80], missing(header)))
        if len(above) > limits.LINES_ABOVE_HEADER:
            break
    if not above:
        raise UserError(f"{name} is empty.")
    number, text, lacking = min(above, key=lambda found: len(found[2]))
    column = lacking[0].split("|")[0]
    raise UserError(f"{name} has no column {column!r}. Line {number} is {text!r}.{cure}")


def _names(line: str, delimiter: str) -> list[str]:
    cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
    return [cell.strip().lower() for cell in cells]


def _rows(
    lines: Iterator[tuple[int, str]], name: str, delimiter: str, reject: Listener
) -> Iterator[tuple[int, list[str]]]:
    """Yields the first line's number and the cells of each row that is not empty."""
    numbers: list[int] = []  # Those of the row that is being read.

    def texts() -> Iterator[str]:
        length = 0
        for number, line in lines:
            if not numbers:  # A new row begins.
                length = 0
            length += len(line)
            numbers.append(number)
            check_length(name, numbers[0], length)
            yield line

    reader = csv.reader(texts(), delimiter=delimiter, skipinitialspace=True, strict=True)
    while True:
        numbers.clear()
        try:
            cells = [cell.strip() for cell in next(reader)]
        except StopIteration:
            return
        except csv.Error as error:
            fault = f"a quotation mark is amiss ({error})"
            if len(numbers) > 1:  # It may have swallowed any number of good rows.
                raise UserError(f"{name}, line {numbers[0]}: {fault}.") from None
            reject(numbers[0], fault)
            continue
        if any(cells):
            yield numbers[0], cells


def _not_data(cells: list[str], header: list[str], is_first: bool) -> str:
    """Says what a row is instead, if it is no data."""
    first = next(filter(None, cells))
    if _TOTAL.fullmatch(first):
        return f"it is a row of totals ({first!r})"
    if is_first and all(map(_UNIT.fullmatch, cells)):
        return "it is a row of units"
    if cells[0].lower() == header[0] and [cell.lower() for cell in cells] == header:
        return "it repeats the header"
    return ""
