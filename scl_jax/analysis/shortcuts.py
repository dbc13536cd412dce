"""What the candidates alone give away: ways to guess that never see the context, and learn nothing.

RAVEN makes each wrong answer by changing the right one a little. The right one is then the most
typical of them all (Hu et al. 2021).
"""

import dataclasses
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import scipy.spatial
from jaxtyping import Float

from scl_jax.analysis.intervals import wilson_interval
from scl_jax.core.examples import Example
from scl_jax.core.geometry import Geometry
from scl_jax.core.panels import converted

# A guess is a shortcut if it beats chance by this margin, with this confidence. So many
# problems would otherwise make a fraction of a point count.
MARGIN, CONFIDENCE = 0.02, 0.999
_SIDE = 40  # At which pixels are compared.

Scores = Float[np.ndarray, " candidate"]


@dataclasses.dataclass(frozen=True)
class Guesser:
    """`score` takes the candidates' `panels` and `attributes`. It gives None if it lacks labels."""

    words: str
    score: Callable[[Example], Scores | None]


def _shared_attributes(candidates: Example) -> Scores | None:
    """Counts how often another candidate has the same value of an attribute."""
    values = candidates["attributes"]
    if not values:
        return None
    matches = np.zeros(len(values))
    for of_attribute in zip(*values, strict=True):
        matches += [of_attribute.count(value) for value in of_attribute]
    return matches


def _shared_pixels(candidates: Example) -> Scores:
    """Minus the summed difference in pixels from all the others."""
    panels = candidates["panels"]
    pixels = converted(panels, min(_SIDE, panels.shape[1])).reshape(len(panels), -1)
    return -scipy.spatial.distance.cdist(pixels, pixels, "cityblock").sum(axis=1)


def _ink(candidates: Example) -> Scores:
    return (255 - converted(candidates["panels"], colour=False)).sum(axis=(1, 2)).astype(float)


def _opposite(score: Callable[[Example], Scores | None]) -> Callable[[Example], Scores | None]:
    def opposite(candidates: Example) -> Scores | None:
        scores = score(candidates)
        return None if scores is None else -scores

    return opposite


GUESSERS = {
    "typical_attributes": Guesser("the most typical labels", _shared_attributes),
    "typical_pixels": Guesser("the most typical pixels", _shared_pixels),
    "odd_attributes": Guesser("the least typical labels", _opposite(_shared_attributes)),
    "odd_pixels": Guesser("the least typical pixels", _opposite(_shared_pixels)),
    "most_ink": Guesser("the most ink", _ink),
    "least_ink": Guesser("the least ink", _opposite(_ink)),
}


def expected_scores(
    example: Example, geometry: Geometry, attributes: Sequence[Sequence[Hashable]] = ()
) -> dict[str, float]:
    """Returns each guesser's chance of being right, if it chooses evenly among its best.

    `attributes` are the values that the labels give each candidate, if there are any.
    """
    candidates = {"panels": example["panels"][geometry.context :], "attributes": attributes}
    found = {}
    for name, guesser in GUESSERS.items():
        if (scores := guesser.score(candidates)) is not None:
            is_best = scores == scores.max()
            found[name] = float(is_best[example["target"]] / is_best.sum())
    return found


def assess(accuracy: float, count: int, geometry: Geometry) -> dict[str, Any]:
    """Returns a guesser's score with its 95% interval, and whether it is a shortcut."""
    least, _ = wilson_interval(accuracy, count, CONFIDENCE)
    is_shortcut = bool(least > 1 / geometry.candidates + MARGIN)
    score = {"accuracy": accuracy, "count": count, "interval": wilson_interval(accuracy, count)}
    return score | {"is_shortcut": is_shortcut}


def verdict(guesses: Collection[Mapping[str, Any]], geometry: Geometry) -> str:
    """Sums up in a sentence what `assess` returned for each guesser."""
    if any(guess["is_shortcut"] for guess in guesses):
        return "It has a shortcut."
    chance = 1 / geometry.candidates
    if any(x["accuracy"] > chance + MARGIN and x["interval"][0] > chance for x in guesses):
        return "It may have a shortcut, but has too few problems to tell."
    return "No shortcut was found."
