"""Where the package's progress messages go."""

import logging
import sys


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
