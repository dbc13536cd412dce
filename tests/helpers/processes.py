"""Runs a command in a process of its own, which a limit may hold back or kill."""

import multiprocessing
import os
import resource
import signal
import sys
import tempfile
import traceback
from pathlib import Path

from scl_jax.main import main

# A server that has done the imports, but not started JAX, forks each new process in a moment.
PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload(["pytest", "scl_jax.main", "scl_jax.training.loop"])


def limited(*arguments, is_fatal=False, has_reader=True, **limits):
    """Returns a command's exit status and its messages.

    Args:
      arguments: The command line.
      is_fatal: A write past the limit `fsize` kills the process in its midst, and does not fail.
      has_reader: False closes the pipe of standard output, as `head` does.
      limits: Those of the module `resource`, as in `nofile=64`.
    """
    messages, writer = PROCESSES.Pipe(duplex=False)
    with tempfile.TemporaryDirectory() as cache:  # Other tests should meet no cut program.
        environment = dict(os.environ) | ({"XDG_CACHE_HOME": cache} if "fsize" in limits else {})
        options = list(map(str, arguments)), environment, writer, is_fatal, has_reader, limits
        process = PROCESSES.Process(target=_command, args=options)
        process.start()
        writer.close()
        text = Path(f"/dev/fd/{messages.fileno()}").read_text(errors="replace")
        process.join()
    return process.exitcode, text


def _command(arguments, environment, messages, is_fatal, has_reader, limits):
    os.environ.update(environment)
    os.dup2(messages.fileno(), 2)
    messages.close()
    reader, writer = os.pipe()
    os.close(reader)
    os.dup2(2 if has_reader else writer, 1)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL if is_fatal else signal.SIG_IGN)
    for name, most in (limits | {"core": 0}).items():
        resource.setrlimit(getattr(resource, f"RLIMIT_{name.upper()}"), (most, most))
    try:
        status = main(arguments)
        sys.stdout.flush()
    except Exception:
        traceback.print_exc()
        status = 1
    os._exit(status)
