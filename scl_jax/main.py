"""Trains and runs the Scattering Compositional Learner. The default command is train.

Any setting can follow as --config.NAME=VALUE, as in --config.train.batch_size=64.
train --help lists them all.
"""

import atexit
import contextlib
import gc
import json
import signal
import sys
from collections.abc import Sequence

from scl_jax.cli import failures
from scl_jax.cli.commands import COMMANDS
from scl_jax.cli.flags import parse
from scl_jax.runtime.messages import drop_unwritten_output, output_to_stderr, say, show_messages

# Importing and tracing make many objects that live to the end. Searching them for garbage, at the
# usual rate and again at exit, would take a tenth of the time of `solve`.
_ALLOCATIONS_BETWEEN_COLLECTIONS = 50_000
_ENDED_BY_SIGNAL = 128  # A shell's exit status is then this, plus the signal's number.


def main(argv: Sequence[str] | None = None) -> int:
    """Runs one command, and returns its exit status."""
    if argv is None:  # It has the process to itself.
        gc.set_threshold(_ALLOCATIONS_BETWEEN_COLLECTIONS)
        atexit.register(gc.freeze)
    try:
        return _run(list(sys.argv[1:] if argv is None else argv))
    except BrokenPipeError:  # Its reader has seen enough, as `head` does.
        return _ENDED_BY_SIGNAL + signal.SIGPIPE
    finally:
        drop_unwritten_output()


def _run(argv: list[str]) -> int:
    command = ""
    try:
        flags = parse(argv, COMMANDS, __doc__)
        command = flags.command
        show_messages()
        with failures.orderly_interrupts(), output_to_stderr():
            document, text = COMMANDS[command](flags)
        if text:
            say(text, sys.stderr if flags.json else sys.stdout)
        if flags.json:
            say(json.dumps(document, indent=2), sys.stdout)
    except BrokenPipeError:
        raise
    except Exception as error:
        message = failures.explain(error, command)
        if message is None:
            raise
        with contextlib.suppress(OSError):  # The disk that is full may be that of the messages.
            say(f"Error: {message}", sys.stderr)
        return 2
    except KeyboardInterrupt as interrupt:
        say(str(interrupt) or "Stopped.", sys.stderr)
        return _ENDED_BY_SIGNAL + getattr(interrupt, "signal_number", signal.SIGINT)
    return 2 if failures.has_failed_rows(document) else 0


if __name__ == "__main__":
    sys.exit(main())
