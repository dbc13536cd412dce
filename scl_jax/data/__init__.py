"""From a dataset's name to batches on the devices."""

from scl_jax.core.geometry import Geometry
from scl_jax.data.registry import generated, register_dataset

__all__ = ["Geometry", "generated", "register_dataset"]
