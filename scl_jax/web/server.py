"""Starts the page with Gradio, for this machine alone."""

import contextlib
import dataclasses
import logging
import os
import socket
import tempfile
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from scl_jax.core.errors import UserError, optional
from scl_jax.runtime.messages import show_messages

if TYPE_CHECKING:
    from scl_jax.inference.solver import Solver

logger = logging.getLogger(__name__)

_HOST = "127.0.0.1"
_LAST_PORT = 65_535
_HEIGHT = 860  # In a notebook, in pixels.
_SECONDS_BETWEEN_HANG_UPS = 0.1
# Gradio calls its own server as it starts, which must not go through a proxy.
_ENVIRONMENT = {"GRADIO_ANALYTICS_ENABLED": "False", "no_proxy": _HOST}


@dataclasses.dataclass(frozen=True)
class Page:
    """A page that is being served at its `url`, until `close()` or the end of the process."""

    url: str
    close: Callable[[], None] = dataclasses.field(repr=False)


def serve(port: int = 0, model: "str | os.PathLike[str] | Solver | None" = None) -> Page:
    """Compiles the models, starts the page on 127.0.0.1, and returns. A notebook shows it inline.

    Args:
      port: 0 takes any that is free.
      model: What `solve` takes.
    """
    show_messages()
    port = _free_port(port)
    with _own_environment():
        optional("gradio", "web")
        from scl_jax.inference.answering import reasoners_for
        from scl_jax.web.app import make_app

        reasoners = reasoners_for(model, brief=False)
        logger.info("Compiling the models, which may take a minute the first time.")
        app = make_app(reasoners)
        _, url, _ = app.launch(
            server_name=_HOST,
            server_port=_free_port(port),  # It may have been taken while the models compiled.
            share=False,
            run_history=False,
            enable_monitoring=False,
            ssr_mode=False,
            prevent_thread_lock=True,
            quiet=True,
            height=_HEIGHT,
        )
    return Page(url, lambda: _close(app.get_blocks()))


def _close(blocks: Any) -> None:
    """Hangs up on all visitors, and waits until the server's thread has ended.

    Gradio would wait five seconds for an unfinished upload or answer, and then leave the thread
    running. Python can crash if it exits in that state.
    """
    server = blocks.server
    server.should_exit = True
    while server.thread.is_alive():
        for connection in list(server.server_state.connections):
            with contextlib.suppress(RuntimeError):  # The loop has just ended.
                connection.loop.call_soon_threadsafe(connection.transport.abort)
        server.thread.join(_SECONDS_BETWEEN_HANG_UPS)
    blocks.close(verbose=False)


def _free_port(port: int) -> int:
    """Returns the port if it is free, and for 0 one that is."""
    if not 0 <= port <= _LAST_PORT:
        raise UserError(f"The port must be from 0 to {_LAST_PORT}, and not {port}.")
    try:
        with socket.create_server((_HOST, port)) as trial:
            return trial.getsockname()[1]
    except OSError as error:
        raise UserError(
            f"Cannot listen on port {port}: {os.strerror(error.errno or 0)}.\n"
            "Choose another with --port, or any free one with --port=0."
        ) from None


@contextlib.contextmanager
def _own_environment() -> Iterator[None]:
    """Hides the user's settings from Gradio, and keeps its own from the user's other apps."""

    def take_out() -> dict[str, str]:
        names = [x for x in os.environ if x.startswith("GRADIO_") or x in _ENVIRONMENT]
        return {name: os.environ.pop(name) for name in names}

    users = take_out()
    try:
        # Gradio stores nothing for us, but makes an empty folder as it starts.
        with tempfile.TemporaryDirectory(prefix="scl-jax-") as folder:
            os.environ.update(_ENVIRONMENT, GRADIO_TEMP_DIR=folder)
            yield
    finally:
        take_out()
        os.environ.update(users)
