"""From a dataset's name to batches on the devices."""

from data_builders.common.examples import Geometry
from scl_jax.data.registry import generated, register_dataset

__all__ = ["Geometry", "generated", "register_dataset"]
