"""RAVEN, I-RAVEN and RAVEN-FAIR: the builder `Raven`, the readers, a generator and a checker."""

from data_builders.raven.generator import RavenGenerator
from data_builders.raven.layouts import LAYOUTS, Component, Layout, draw, register_layout
from data_builders.raven.problem import check
from scl_jax.core.lazy import lazy

__all__ = ["LAYOUTS", "Component", "Layout", "RavenGenerator", "check", "draw", "register_layout"]
__getattr__ = lazy(__name__, Raven="builder")  # It needs TFDS, which is slow to import.
