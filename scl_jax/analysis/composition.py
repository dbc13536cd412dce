"""The paper's composition probe: is each attribute of each object some single feature?"""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Real

from data_builders.errors import UserError
from data_builders.layouts import LAYOUTS
from data_builders.problem import ABSENT, LOOKS
from scl_jax.data.dataset import Batch, Dataset, Split
from scl_jax.solver import Solver
from scl_jax.training.evaluation import run_on_split
from scl_jax.training.puzzles import PuzzleTask
from scl_jax.training.task import Variables


class Probe(NamedTuple):
    """The affine map from one feature to an attribute's level."""

    feature: int
    slope: float
    intercept: float

    def score(
        self, features: Float[np.ndarray, "sample feature"], levels: Real[np.ndarray, " sample"]
    ) -> tuple[float, float]:
        """Returns the mean squared error, and the accuracy after rounding."""
        guess = self.slope * features[:, self.feature] + self.intercept
        rounded = np.rint(guess).clip(levels.min(), levels.max())
        return float(np.mean((guess - levels) ** 2)), float(np.mean(rounded == levels))


def fit_probe(
    features: Float[np.ndarray, "sample feature"], levels: Real[np.ndarray, " sample"]
) -> Probe:
    """Returns the feature and affine map with the least squared error, in closed form."""
    mean = features.mean(0, dtype=np.float64)
    x, y = features - mean, levels - levels.mean()
    slopes = y @ x / np.maximum((x**2).sum(0), 1e-12)
    best = int(np.argmax(slopes * (y @ x)))
    return Probe(best, float(slopes[best]), float(levels.mean() - slopes[best] * mean[best]))


def composition(
    solver: Solver, dataset: Dataset, split: str = "val", problems: int = 3500
) -> list[dict[str, Any]]:
    """Probes every attribute of every component. Reference: the SCL paper's Table 4.

    Args:
      solver: A model that returns features.
      dataset: Data with object labels.
      split: Where the problems come from.
      problems: At most this many are used, evenly spaced.

    Returns:
      A row for each `layout`, `component` and `attribute`, averaged over its slots. `loss`
      and `accuracy` are on the problems of the fit, as in the paper. The two that begin
      `held_out_` are fitted on half of the problems, and scored on the other half.
    """
    task, whole = PuzzleTask(solver.model), dataset.split(split, solver.weights.image_size)
    chosen = np.unique(np.linspace(0, whole.count - 1, problems).astype(int))

    def read_out(variables: Variables, batch: Batch) -> Batch:
        if (features := task.outputs(variables, batch).features) is None:
            raise UserError(f"The model {solver.weights.model['name']} has no features to probe.")
        return {"features": features, "objects": batch["objects"], "layout": batch["layout"]}

    part = Split(split, len(chosen), lambda rows: whole.read(chosen[rows]))
    found = run_on_split(solver, part, read_out)
    labelled = (found["objects"] != ABSENT).any((1, 2, 3, 4))
    if not labelled.any():
        raise UserError(f"{dataset.metadata['source']} has no XML, so no attributes to probe for.")
    rows = []
    for index, layout in enumerate(LAYOUTS):
        own = labelled & (found["layout"] == index)
        for place, component in enumerate(layout.components if own.sum() > 1 else ()):
            for column, look in enumerate(LOOKS):
                if len(component.levels(look)) > 1:
                    levels = found["objects"][own, :, place, : len(component.slots), column]
                    names = {"layout": layout.name, "component": component.name, "attribute": look}
                    rows.append(names | _probe_slots(found["features"][own], levels))
    return rows


def _probe_slots(
    features: Float[np.ndarray, "problem panel feature"],
    levels: Real[np.ndarray, "problem panel slot"],
) -> dict[str, float]:
    is_even = (np.arange(len(levels)) % 2 == 0)[:, None]
    scores = []
    for slot in np.moveaxis(levels, -1, 0):
        filled = slot != ABSENT
        halves = [(features[mask], slot[mask]) for mask in (filled & is_even, filled & ~is_even)]
        if all(len(half[1]) for half in halves):
            both = features[filled], slot[filled]
            scores.append(
                [*fit_probe(*both).score(*both), *fit_probe(*halves[0]).score(*halves[1])]
            )
    names = ("loss", "accuracy", "held_out_loss", "held_out_accuracy")
    return dict(zip(names, np.mean(scores, axis=0).tolist(), strict=True))
