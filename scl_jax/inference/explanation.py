"""Why a model preferred its answer to the runner-up."""

import dataclasses
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Float, UInt8

from scl_jax.core.errors import UserError
from scl_jax.core.odds import softmax
from scl_jax.core.panels import converted
from scl_jax.inference.solver import Solver
from scl_jax.models.outputs import Head, Outputs
from scl_jax.models.protocols import Explains
from scl_jax.models.scl_objects.scenes import Scenes

Panels = UInt8[np.ndarray, "panel side side *rgb"]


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


def explain(solver: Solver, panels: Panels) -> Explanation:
    """Explains one puzzle, for a model that `Explains`."""
    check_explains(solver)
    outputs = solver.outputs(panels)
    answer, runner_up = _best_two(np.asarray(outputs.scores))
    context = solver.geometry.context
    order = np.arange(solver.geometry.panels).clip(max=len(panels) - 1)
    if len(panels) > len(order):  # The two that are compared must be among those shown.
        order[context : context + 2] = context + answer, context + runner_up
        answer, runner_up = 0, 1
    small = converted(panels[order], solver.weights.image_size)[None]
    contributions = solver.contributions(solver.variables, small, answer, runner_up)
    return _explanation(outputs, jax.device_get(contributions), solver.model.heads())


class Prediction(NamedTuple):
    """All that a model says of one puzzle. Only one that `FindsObjects` has `scenes`."""

    probabilities: Float[np.ndarray, " candidate"]
    scenes: Scenes | None
    explanation: Explanation | None


def predict(solver: Solver, panels: Panels, is_explained: bool) -> Prediction:
    """Runs a model on one puzzle, as `Solver.prepared` returns it."""
    if not solver.finds_objects:
        explanation = explain(solver, panels) if is_explained else None
        return Prediction(solver.probabilities(panels), None, explanation)
    outputs, scenes, contributions = solver.find_objects(panels)
    explanation = (
        _explanation(outputs, contributions, solver.model.heads()) if is_explained else None
    )
    return Prediction(softmax(np.asarray(outputs.scores)), scenes, explanation)


def against_favourite(solver: Solver, panels: Panels, why: Explanation, answer: int) -> Explanation:
    """Explains another answer than the network's favourite, which becomes the runner-up."""
    context = solver.geometry.context
    pair = panels[[*range(context), context + why.answer, context + answer]]
    for_favourite = predict(solver, pair, is_explained=True).explanation
    assert for_favourite is not None
    return dataclasses.replace(
        why,
        answer=answer,
        runner_up=why.answer,
        margin=-for_favourite.margin,
        contributions=-for_favourite.contributions,
    )


def _explanation(
    outputs: Outputs, contributions: Float[np.ndarray, "head relation"], heads: list[Head]
) -> Explanation:
    """Takes one puzzle's outputs, and the `contributions` for its two best candidates."""
    scores, features = np.asarray(outputs.scores), np.asarray(outputs.features)
    answer, runner_up = _best_two(scores)
    blank = np.full(len(features), np.nan)
    values = [blank if head.feature is None else features[:, head.feature] for head in heads]
    margin = float(scores[answer] - scores[runner_up])
    return Explanation(answer, runner_up, margin, contributions, heads, np.stack(values, 1))


def _best_two(scores: Float[np.ndarray, " candidate"]) -> list[int]:
    return np.argsort(-scores, kind="stable")[:2].tolist()
