"""TFDS builders and generators for Raven's Progressive Matrices. Nothing here imports JAX."""
