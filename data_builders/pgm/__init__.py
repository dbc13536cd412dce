"""PGM: the builder `Pgm`, the reader, and a generator and checker of problems in its style."""

from scl_jax.core.lazy import lazy

__getattr__ = lazy(__name__, Pgm="builder", PgmGenerator="generator")
