"""TFDS builders and generators for Raven's Progressive Matrices. Nothing here imports JAX."""

from data_builders.common import by_name

by_name.install()
