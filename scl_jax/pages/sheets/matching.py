"""Compares the candidates' shapes with the context's.

The candidates may be drawn larger or smaller, or lie elsewhere in their frames. Their shapes
still stand on the context's slots, and mostly repeat its sizes.
"""

from typing import NamedTuple

import numpy as np
from einops import einsum, rearrange
from jaxtyping import Float, Integer

from scl_jax.pages.sheets import marks
from scl_jax.pages.sheets.marks import Shapes

Values = Float[np.ndarray, " _value"]

ZOOMS = 1.02 ** np.arange(-44, 16)  # Of the candidates, against the matrix.
STRAY = 0.02  # The chance that a candidate's shape is like none of the context's.

# Lengths are in sides of a panel.
_PLACE_NOISE, _MOST_SHIFT, _USUAL_SHIFT = 0.012, 0.3, 0.08
_ON_A_SLOT, _LIKE_IN_SIZE = 0.05, 0.85  # The second is a logarithm.
_SIZE_NOISE, _NEW_SIZE, _NEW_SIZE_NOISE = 0.035, 0.15, 0.2
_NESTED = 0.4  # With this share of inner shapes, every panel has an outer one.
_MOST_PLACES = 16
_TRUST = 3  # The log odds that frames show the panels' true size and place.
_WEIGHT_OF_SIZES = 0.25  # Sizes alone are too weak a clue to overrule frames.
_USUAL_ZOOM = 0.12  # As a logarithm.


class Match(NamedTuple):
    """How the candidates lie against the context, and how well they then agree with it.

    Attributes:
      zoom: Of their shapes, against the context's.
      shift: From each cell's centre to its panel's.
      at_home: For each candidate, how many of its shapes are like the context's.
      foreign: How many are not.
    """

    zoom: float
    shift: Float[np.ndarray, "2"]
    at_home: Integer[np.ndarray, " candidate"]
    foreign: Integer[np.ndarray, " candidate"]

    @property
    def moves(self) -> bool:
        """Whether there is any zoom or shift."""
        return bool(self.zoom != 1 or self.shift.any())


def match(context: Shapes, candidates: list[Shapes]) -> Match:
    """Finds the likeliest zoom and shift. Without good evidence, there is neither."""
    shapes = np.concatenate(candidates)
    if not (len(context) and len(shapes)):
        return Match(1, np.zeros(2), *np.zeros((2, len(candidates)), int))
    slots, places = _distinct(context[:, :2]), _distinct(shapes[:, :2])
    # Each guess puts one of the candidates' places on one of the slots.
    zoomed_slots = einsum(ZOOMS, slots, "zoom, slot x -> zoom slot x")
    shifts = rearrange(places, "place x -> 1 place 1 x") - zoomed_slots[:, None]
    zoom, *pair = np.nonzero(abs(shifts).max(3) < _MOST_SHIFT)
    shifts = np.r_[np.zeros((1, 2)), shifts[zoom, *pair]]
    zoom = np.r_[np.flatnonzero(ZOOMS == 1), zoom]
    moved = (places[None] - shifts[:, None]) / ZOOMS[zoom, None, None]
    misses = abs(moved[:, :, None] - slots[None, None]).max(3).min(2)
    scores = np.log(STRAY + bell(misses, _PLACE_NOISE)).sum(1)
    scores += _WEIGHT_OF_SIZES * zoom_scores(context, shapes)[zoom]
    scores -= abs(np.log(ZOOMS[zoom])) / _USUAL_ZOOM + abs(shifts).sum(1) / _USUAL_SHIFT
    scores += np.where(ZOOMS[zoom] == 1, _TRUST / 2, 0)
    scores[0] += _TRUST / 2
    zoom, shift = ZOOMS[zoom[scores.argmax()]], shifts[scores.argmax()]
    own = [marks.scaled(x, 1 / zoom, shift) for x in candidates]
    return Match(zoom, shift, *np.transpose([_tally(context, x) for x in own]))


def zoom_scores(context: Shapes, found: Shapes) -> Values:
    """Scores each of `ZOOMS` by how well the candidates' radii then repeat the context's."""
    scores = np.zeros(len(ZOOMS))
    for depth in set(context[:, 3]) & set(found[:, 3]):
        given, own = (np.log(x[x[:, 3] == depth, 2]) for x in (context, found))
        radii, counts = clusters(own, _SIZE_NOISE / 2)
        ratios = np.subtract.outer(np.subtract.outer(radii, given), np.log(ZOOMS))
        misses = abs(ratios).min(1)
        likelihoods = bell(misses, _SIZE_NOISE) + _NEW_SIZE * bell(misses, _NEW_SIZE_NOISE)
        scores += 2 * counts / counts.sum() @ np.log(likelihoods + STRAY)
    return scores


def clusters(
    values: Values, tolerance: float
) -> tuple[Float[np.ndarray, " cluster"], Integer[np.ndarray, " cluster"]]:
    """Returns the mean and the count of each cluster of values, in order."""
    values = np.sort(values)
    numbers = np.zeros(len(values), int)
    numbers[1:] = (values[1:] - values[:-1] > tolerance).cumsum()
    counts = np.bincount(numbers)
    return np.bincount(numbers, values) / counts, counts


def bell(misses: np.ndarray, noise: float) -> np.ndarray:
    """Gauss's curve, with its top at 1."""
    return np.exp(-np.minimum((misses / noise) ** 2 / 2, 30))


def _distinct(points: Float[np.ndarray, "point 2"]) -> Float[np.ndarray, "place 2"]:
    is_near = abs(points[:, None] - points[None]).max(2) < _ON_A_SLOT
    leaders = is_near[~np.tril(is_near, -1).any(1)][:_MOST_PLACES]
    return leaders @ points / leaders.sum(1, keepdims=True)


def _tally(context: Shapes, own: Shapes) -> tuple[int, int]:
    """A wrong candidate may use a slot that the context leaves empty, but not a new row of them."""
    gaps = abs(abs(own[:, None, :2]) - abs(context[None, :, :2])).min(1)
    is_alike = abs(np.log(own[:, None, 2] / context[None, :, 2])) < _LIKE_IN_SIZE
    is_alike &= own[:, None, 3] == context[None, :, 3]
    at_home = (gaps.max(1) < _ON_A_SLOT) & is_alike.any(1)
    # Where the context's shapes lie in outer ones, a candidate's outer square is not its frame.
    at_home &= marks.is_inner(own).any() or marks.is_inner(context).mean() < _NESTED
    return int(at_home.sum()), int((~at_home).sum())
