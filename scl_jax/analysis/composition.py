"""The paper's composition probe: is each attribute of each object some single feature?"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Integer, Real

from data_builders.raven.layouts import KNOWN, Layout
from data_builders.raven.scenes import LOOKS
from scl_jax.analysis.activations import Activations
from scl_jax.core.errors import UserError
from scl_jax.core.examples import ABSENT

SCORES = ("loss", "accuracy", "held_out_loss", "held_out_accuracy")

_FEWEST_PROBLEMS = 4


class Unavailable(UserError):
    """An analysis needs something that the model or the data does not have."""


class Subject(NamedTuple):
    """One attribute of one component of a layout, and its labels.

    Attributes:
      place: The component's index.
      rows: The problems of that layout that have object labels.
      levels: Their levels, or -1 in an empty slot.
    """

    layout: Layout
    place: int
    attribute: str
    rows: Integer[np.ndarray, " problem"]
    levels: Integer[np.ndarray, "problem panel slot"]

    @property
    def names(self) -> dict[str, str]:
        """Its `layout`, `component` and `attribute`, in words."""
        component = self.layout.components[self.place].name
        return {"layout": self.layout.name, "component": component, "attribute": self.attribute}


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
    """Returns the feature and affine map with the least squared error.

    SciPy's `linregress` refuses a feature that is constant, as a dead unit is.
    """
    mean = features.mean(0, dtype=np.float64)
    centred = features - mean
    covariances = (levels - levels.mean()) @ centred
    slopes = covariances / np.maximum((centred**2).sum(0), 1e-12)
    best = int(np.argmax(slopes * covariances))  # It explains the most variance.
    return Probe(best, float(slopes[best]), float(levels.mean() - slopes[best] * mean[best]))


def subjects(found: Activations) -> list[Subject]:
    """Returns everything that can be probed. An attribute with one level is left out."""
    if found.features is None:
        raise Unavailable("The model returns no features to probe.")
    result = list(_subjects(found.labels))
    if not result:
        raise Unavailable(
            "The data has too few problems with object labels, which come from RAVEN's XML."
        )
    return result


def composition(found: Activations) -> list[dict[str, Any]]:
    """Probes every attribute of every component. Reference: the SCL paper's Table 4.

    Returns:
      A row for each `layout`, `component` and `attribute`, averaged over its slots. `loss`
      and `accuracy` are on the problems of the fit, as in the paper. The two that begin
      `held_out_` are fitted on half of the problems, and scored on the other half.
    """
    features = np.asarray(found.features)
    return [x.names | _probe_slots(features[x.rows], x.levels) for x in subjects(found)]


def _subjects(labels: dict[str, np.ndarray]) -> Iterator[Subject]:
    if "objects" not in labels:
        return
    labelled = (labels["objects"] != ABSENT).any((1, 2, 3, 4))
    for index, layout in KNOWN.items():
        rows = np.flatnonzero(labelled & (labels["layout"] == index))
        if len(rows) < _FEWEST_PROBLEMS:
            continue
        for place, component in enumerate(layout.components):
            for column, look in enumerate(LOOKS):
                if len(component.levels(look)) > 1:
                    levels = labels["objects"][rows, :, place, : len(component.slots), column]
                    yield Subject(layout, place, look, rows, levels)


def _probe_slots(
    features: Float[np.ndarray, "problem panel feature"],
    levels: Real[np.ndarray, "problem panel slot"],
) -> dict[str, float]:
    """Returns the mean of each of the `SCORES` over the slots."""
    is_even = (np.arange(len(levels)) % 2 == 0)[:, None]
    scores = []
    for slot in np.moveaxis(levels, -1, 0):
        filled = slot != ABSENT
        fitted, held_out = filled & is_even, filled & ~is_even
        if not fitted.any() or not held_out.any():
            continue
        on_all = fit_probe(features[filled], slot[filled])
        on_half = fit_probe(features[fitted], slot[fitted])
        scores.append(
            on_all.score(features[filled], slot[filled])
            + on_half.score(features[held_out], slot[held_out])
        )
    return dict(zip(SCORES, np.mean(scores, axis=0).tolist(), strict=True))
