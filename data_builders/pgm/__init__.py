"""PGM: the builder `Pgm`, the reader, and a generator and checker of problems in its style."""

from data_builders.common.aliases import lazy

__getattr__ = lazy(__name__, Pgm="builder", PgmGenerator="generator")
