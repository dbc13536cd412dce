"""Puts Ctrl-C off for a moment where it would be lost, or would crash a library."""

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

_PAUSE = 0.05  # In seconds.
# Parts of file names: a native module may crash as it loads, and a worker as it is started.
_DELICATE = ("<frozen importlib", "/loky/")


@contextlib.contextmanager
def orderly_interrupts() -> Iterator[None]:
    """Also sends the signal again if Python ignored it, as it does in JAX's callbacks."""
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
    """Counts them among the calls that lead to a frame."""
    files = (caller.f_code.co_filename for caller, _ in traceback.walk_stack(frame))
    return sum(part in file for file in files for part in _DELICATE)
