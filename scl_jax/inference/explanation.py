"""Why a model preferred its answer to the runner-up."""

import dataclasses
from typing import Any

import jax
import numpy as np
from jaxtyping import Float, UInt8

from scl_jax.core.errors import UserError
from scl_jax.core.panels import resize
from scl_jax.inference.solver import Solver
from scl_jax.models.outputs import Head
from scl_jax.models.protocols import Explains


@dataclasses.dataclass(frozen=True)
class Explanation:
    """The answer's score less the runner-up's, split among heads and relations.

    Attributes:
      contributions: They add up to `margin`.
      heads: What each row of them stands for.
      values: Each head's feature in each panel, or NaN where a head is not one feature.
    """

    answer: int
    runner_up: int
    margin: float
    contributions: Float[np.ndarray, "head relation"]
    heads: list[Head]
    values: Float[np.ndarray, "panel head"]

    def ranked(self) -> list[int]:
        """Returns the heads, from the weightiest either way to the lightest."""
        return np.argsort(-abs(self.contributions.sum(1)), kind="stable").tolist()

    def to_json(self) -> dict[str, Any]:
        """Returns it as `solve --explain --json` prints it."""
        rows = [
            {
                "head": index,
                "name": self.heads[index].name,
                "contribution": float(self.contributions[index].sum()),
                "by_relation": self.contributions[index].tolist(),
            }
            for index in self.ranked()
        ]
        return {"runner_up": self.runner_up, "margin": self.margin, "contributions": rows}


def check_explains(solver: Solver) -> None:
    """Refuses a model that cannot split its scores."""
    if not isinstance(solver.model, Explains):
        name = solver.weights.model["name"]
        raise UserError(f"The model {name} has no features and relations to explain a score by.")


def explain(solver: Solver, panels: UInt8[np.ndarray, "panel side side"]) -> Explanation:
    """Explains one puzzle, for a model that `Explains`."""
    check_explains(solver)
    outputs = solver.outputs(panels)
    scores, features = np.asarray(outputs.scores), np.asarray(outputs.features)
    answer, runner_up = _best_two(scores)
    context = solver.geometry.context
    order = np.arange(solver.geometry.panels).clip(max=len(panels) - 1)
    if len(panels) > len(order):  # The two that are compared must be among those shown.
        order[context : context + 2] = context + answer, context + runner_up
        answer, runner_up = 0, 1
    small = resize(panels[order], solver.weights.image_size)[None]
    split = solver.contributions(solver.variables, small, answer, runner_up)
    return from_split(scores, features, jax.device_get(split), solver.model.heads())


def from_split(
    scores: Float[np.ndarray, " candidate"],
    features: Float[np.ndarray, "panel feature"],
    split: Float[np.ndarray, "head relation"],
    heads: list[Head],
) -> Explanation:
    """Returns the explanation of a model's `contributions` for its two best candidates."""
    answer, runner_up = _best_two(scores)
    blank = np.full(len(features), np.nan)
    values = [blank if h.feature is None else features[:, h.feature] for h in heads]
    margin = float(scores[answer] - scores[runner_up])
    return Explanation(answer, runner_up, margin, split, heads, np.stack(values, 1))


def _best_two(scores: Float[np.ndarray, " candidate"]) -> list[int]:
    return np.argsort(-scores, kind="stable")[:2].tolist()
