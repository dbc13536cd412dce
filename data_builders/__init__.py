"""TFDS builders and generators for Raven's Progressive Matrices. Nothing here imports JAX."""

from data_builders.common import aliases, by_name

aliases.install()
by_name.install()
