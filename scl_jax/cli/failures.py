"""How a command ends early: with a line or two on an error, or in good order on Ctrl-C."""

import contextlib
import inspect
import os
import signal
import sys
import threading
import traceback
from collections.abc import Iterator
from types import FrameType
from typing import Any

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
_PAUSE = 0.05  # In seconds: how long Ctrl-C is put off.
# Parts of file names: a native module may crash as it loads, and a worker as it is started.
_DELICATE = ("<frozen importlib", "/loky/")


def explain(error: Exception, command: str) -> str | None:
    """Returns the cause and the cure. A bug of ours gets None, and so keeps its traceback."""
    if os.environ.get(TRACEBACK):
        return None
    if isinstance(error, (UserError, OSError)):
        return str(error)
    is_training = command in ("train", "experiment", "sweep")
    cure = _LESS_FOR_TRAINING if is_training else f"Set {_LESS_FOR_DATA}."
    if type(error).__name__ == _WORKER_KILLED:
        return f"A worker process was killed, as happens when the memory runs out.\n{cure}"
    if isinstance(error, MemoryError) or any(x in str(error).lower() for x in _OUT_OF_MEMORY):
        return f"The memory ran out.\n{cure}"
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


@contextlib.contextmanager
def orderly_interrupts() -> Iterator[None]:
    """Puts Ctrl-C off for a moment where it would crash a library, or would be lost.

    It is lost in JAX's callbacks, where Python ignores exceptions.
    """
    is_main_thread = threading.current_thread() is threading.main_thread()
    if not is_main_thread or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield
        return
    at_start, usual_hook = _delicate_calls(inspect.currentframe()), sys.unraisablehook

    def later() -> None:
        threading.Timer(_PAUSE, os.kill, [os.getpid(), signal.SIGINT]).start()

    def on_signal(number: int, frame: FrameType | None) -> None:
        if _delicate_calls(frame) <= at_start:
            raise KeyboardInterrupt
        later()

    def on_ignored(error: Any) -> None:
        if error.exc_type is KeyboardInterrupt:
            later()
        else:
            usual_hook(error)

    signal.signal(signal.SIGINT, on_signal)
    sys.unraisablehook = on_ignored
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)
        sys.unraisablehook = usual_hook


def _delicate_calls(frame: FrameType | None) -> int:
    """Counts the calls that lead to a frame and must not be interrupted."""
    files = (caller.f_code.co_filename for caller, _ in traceback.walk_stack(frame))
    return sum(part in file for file in files for part in _DELICATE)
