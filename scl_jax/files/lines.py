"""Reads text line by line, in bounded memory."""

import io
import itertools
from collections.abc import Iterator
from typing import IO, Any

from scl_jax.core import limits
from scl_jax.core.errors import UserError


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
