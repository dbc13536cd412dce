"""Turns what a user's files, code or machine can cause into a line or two. Our own bugs stay."""

import os
import traceback

from scl_jax.core.errors import UserError, first_line
from scl_jax.core.user_code import is_users

TRACEBACK = "SCL_JAX_TRACEBACK"  # In the environment, it lets every error through.

# XLA and OpenCV have their own exceptions for it, and loky one for a worker that was killed.
_OUT_OF_MEMORY = ("out of memory", "resource_exhausted", "insufficient memory", "bad_alloc")
_WORKER_KILLED = "TerminatedWorkerError"
_LESS_FOR_DATA = "data.workers=1, or a smaller data.image_size"
_LESS_FOR_TRAINING = (
    "Double train.micro_batches until it fits, which keeps the batch's size. Or set "
    f"data.placement=stream, a smaller train.batch_size, {_LESS_FOR_DATA}."
)


def explain(error: Exception, command: str) -> str | None:
    """Returns the cause and the cure, or None if the error deserves its traceback."""
    if os.environ.get(TRACEBACK):
        return None
    if isinstance(error, (UserError, OSError)):
        return str(error)
    is_memory = any(words in str(error).lower() for words in _OUT_OF_MEMORY)
    if is_memory or isinstance(error, MemoryError) or type(error).__name__ == _WORKER_KILLED:
        cause = "The memory ran out."
        if type(error).__name__ == _WORKER_KILLED:
            cause = "A worker process was killed, as happens when the memory runs out."
        is_training = command in ("train", "experiment", "sweep")
        return f"{cause}\n{_LESS_FOR_TRAINING if is_training else f'Set {_LESS_FOR_DATA}.'}"
    if place := _place_in_users_code(error):
        cause = f"{type(error).__name__}: {first_line(error)}"
        return f"{place}: {cause}\nSet {TRACEBACK}=1 in the environment to see all the calls."
    return None


def has_failed_rows(document: object) -> bool:
    """Returns whether a command that has a row for each file could not read some."""
    return isinstance(document, list) and any(set(row) == {"file", "error"} for row in document)


def _place_in_users_code(error: Exception) -> str | None:
    places = [(x.filename, x.lineno) for x in traceback.extract_tb(error.__traceback__)]
    if isinstance(error, SyntaxError) and error.filename:
        places.append((error.filename, error.lineno))
    for file, line in reversed(places):
        if os.path.isfile(file) and is_users(file):
            return f"{file}, line {line}"
    return None
