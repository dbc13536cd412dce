"""From a dataset's name to batches on the devices."""

from scl_jax.core.geometry import Geometry
from scl_jax.data.registry import generated, register_dataset
from scl_jax.settings import DataSettings, PuzzleSettings, setting

# Each registers its datasets, and the help lists them in this order.
from scl_jax.data import raven, pgm, figures, drawings, can  # noqa: F401  # isort: skip

__all__ = ["DataSettings", "Geometry", "PuzzleSettings", "generated", "register_dataset", "setting"]
