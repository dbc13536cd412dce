"""Where results and progress messages go, even if nothing can take them."""

import contextlib
import logging
import os
import sys
from collections.abc import Iterator
from typing import TextIO


class _ToStandardError(logging.StreamHandler):
    def emit(self, record: logging.LogRecord) -> None:
        self.stream = sys.stderr  # Notebooks and test runners replace it.
        super().emit(record)

    def handleError(self, record: logging.LogRecord) -> None:
        """A closed pipe or a full disk costs the message, and does not stop the work."""
        if not isinstance(sys.exception(), OSError):
            super().handleError(record)


def show_messages() -> None:
    """Prints the `scl_jax` logger's messages, unless the caller has set that logger up."""
    logger = logging.getLogger("scl_jax")
    if not logger.handlers and logger.level == logging.NOTSET:
        logger.addHandler(_ToStandardError())
        logger.setLevel(logging.INFO)
        logger.propagate = False


def say(text: str, stream: TextIO) -> None:
    """Prints at once. What the terminal's encoding lacks is spelled out."""
    try:
        print(text, file=stream, flush=True)
    except UnicodeEncodeError:
        print(text.encode("ascii", "backslashreplace").decode(), file=stream, flush=True)


def drop_unwritten_output() -> None:
    """Python would try again to write it as it exits, and report that it cannot."""
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


@contextlib.contextmanager
def output_to_stderr() -> Iterator[None]:
    """Keeps standard output for the result, even from native libraries that print."""
    sys.stdout.flush()
    saved = os.dup(1)
    os.dup2(2, 1)
    try:
        with contextlib.redirect_stdout(sys.stderr):
            yield
    finally:
        os.dup2(saved, 1)
        os.close(saved)
