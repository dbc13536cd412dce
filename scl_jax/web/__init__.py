"""A local web page that answers pictures of puzzles. It needs the extra `web`."""

from scl_jax.web.server import Page, serve

__all__ = ["Page", "serve"]
