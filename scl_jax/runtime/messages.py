"""Where the package's progress messages go."""

import contextlib
import logging
import os
import sys
from collections.abc import Iterator


class _ToStandardError(logging.StreamHandler):
    def emit(self, record: logging.LogRecord) -> None:
        self.stream = sys.stderr  # Notebooks and test runners replace it.
        super().emit(record)


def show_messages() -> None:
    """Prints the `scl_jax` logger's messages, unless the caller has set that logger up."""
    logger = logging.getLogger("scl_jax")
    if not logger.handlers and logger.level == logging.NOTSET:
        logger.addHandler(_ToStandardError())
        logger.setLevel(logging.INFO)
        logger.propagate = False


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
