"""The command `serve`."""

import argparse
import contextlib
import logging
import signal
import time

from scl_jax import web
from scl_jax.cli.arguments import Result, run_config

logger = logging.getLogger(__name__)


def serve(flags: argparse.Namespace) -> Result:
    """Offer a web page on this machine, on which to drop, paste or photograph a puzzle."""
    run_config(flags)
    page = web.serve(flags.port, flags.model)
    usual = signal.signal(signal.SIGTERM, signal.default_int_handler)  # It ends as Ctrl-C does.
    with contextlib.closing(page), contextlib.suppress(KeyboardInterrupt):
        logger.info("The page is at %s until you press Ctrl-C.", page.url)
        while True:
            time.sleep(1)  # A signal that another thread got is noticed only after this.
    signal.signal(signal.SIGTERM, usual)
    return {"url": page.url}, ""
