"""Compositional Attention Networks. docs/can.md says what they are, and what we had to choose."""

from dataclasses import replace

from scl_jax.models.can.raven import CANRaven
from scl_jax.models.can.sequences import CAN, CANClassifier
from scl_jax.models.registry import FAST, register

__all__ = ["CAN", "CANClassifier", "CANRaven"]

_RECIPE = replace(FAST, epochs=20.0, learning_rate=0.003, eval_every=None, precision="auto")

register("can", CAN, _RECIPE, datasets=("sequences", "scan", "code", "summaries"))
register("can_classifier", CANClassifier, _RECIPE, datasets=("molecules",))
register("can_raven", CANRaven, replace(_RECIPE, epochs=10.0))
