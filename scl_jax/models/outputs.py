"""What a model takes and returns."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Array, Float, Real

from scl_jax.core.geometry import STANDARD

Panels = Real[Array | np.ndarray, "batch panel side side"]

TRANSPOSED = STANDARD.transposed()  # The panels, with rows and columns exchanged.


class Outputs(NamedTuple):
    """Scores, and the inner values that probes read, where a model has them.

    Attributes:
      scores: The logit of each candidate.
      features: Each panel's single features.
      relations: The relation networks' outputs, for each candidate and head.
    """

    scores: Float[Array, "batch candidate"]
    features: Float[Array, "batch panel feature"] | None = None
    relations: Float[Array, "batch candidate head relation"] | None = None


class Head(NamedTuple):
    """One row of a model's `contributions`.

    Attributes:
      feature: The index of its feature, if it has just one.
      windows: The row, column and side of each square that it sees, as fractions of a panel.
    """

    name: str
    feature: int | None = None
    windows: tuple[tuple[float, float, float], ...] = ()
    has_relations: bool = True


def as_outputs(result: Any) -> Outputs:
    """Returns what a model returned as `Outputs`: a bare array is the scores.

    A dict has the `scores`, and may have any other entries for the model's own loss and metrics.
    """
    if isinstance(result, Mapping):
        return Outputs(result["scores"], result.get("features"), result.get("relations"))
    return result if isinstance(result, Outputs) else Outputs(result)
