"""What a model takes and returns."""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Array, Float, Real

Panels = Real[Array | np.ndarray, "batch 16 side side"]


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


def as_outputs(result: Any) -> Outputs:
    """Returns what a model returned as `Outputs`: a bare array is the scores."""
    return result if isinstance(result, Outputs) else Outputs(result)
