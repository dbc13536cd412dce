"""The words that all parts share: errors, limits, geometry and panels. It needs no JAX."""
