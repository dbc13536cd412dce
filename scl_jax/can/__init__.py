"""Compositional Attention Networks. docs/can.md says what they are, and what we had to choose."""

from dataclasses import replace
from typing import Any

from scl_jax.can.classifier import CANClassifier
from scl_jax.can.raven import CANRaven
from scl_jax.can.sequences import CAN
from scl_jax.models.registry import FAST, register

__all__ = ["CAN", "CANClassifier", "CANRaven"]


def _task(*arguments: Any, **options: Any) -> Any:
    from scl_jax.can.tasks import make_task  # It imports TFDS, which `solve` may not need.

    return make_task(*arguments, **options)


_RECIPE = replace(FAST, epochs=20.0, learning_rate=0.003, eval_every=None, precision="auto")

register("can", CAN, _RECIPE, task=_task, datasets=("scan", "code", "summaries"))
register("can_classifier", CANClassifier, _RECIPE, task=_task, datasets=("molecules",))
register("can_raven", CANRaven, replace(_RECIPE, epochs=10.0), task=_task)
