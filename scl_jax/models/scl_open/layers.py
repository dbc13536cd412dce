"""Guesses which pieces make up one layer, in every panel.

A *test* says yes or no of any piece: whether it is blue, lies left of a gap, or is the largest.
The context alone supplies the tests. A view is the pieces of one cut that pass one or two of them,
and the views that look most like layers are kept.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Integer

from scl_jax.models.scl_open.pieces import Measures, Pieces
from scl_jax.models.scl_open.segmentation import SIDE

Passed = Bool[np.ndarray, " piece"]
Test = tuple[Passed, float]  # With a cost, which is high if the context suggests it only weakly.

_SHORTLIST = 40  # The views of one cut that go on to the last choice.
_ASPECTS = {"place": (0, 1), "size": (2,), "colour": (3, 4, 5, 6, 7), "kind": (8, 9, 10)}


class Layers(NamedTuple):
    """The views that were kept, from the likeliest.

    Attributes:
      members: Which pieces each has.
      cut: Which of the `CUTS` they come from.
      merit: How much it looks like a layer.
      is_whole: Whether it has all the pieces of its cut.
    """

    members: Bool[np.ndarray, "view piece"]
    cut: Integer[np.ndarray, " view"]
    merit: Float[np.ndarray, " view"]
    is_whole: Bool[np.ndarray, " view"]


def layers_of(pieces: Pieces, context: int, most: int) -> Layers:
    """Returns up to so many views, of which no two are the same in the context."""
    is_given = pieces.panel < context
    looks = _looks(pieces.measures)
    found, seen = [], set()
    for cut, is_in_cut in enumerate(pieces.cuts):
        key = is_in_cut[is_given].tobytes()
        if key in seen or not is_in_cut[is_given].any():
            continue
        seen.add(key)
        measures = Measures(*(x[is_in_cut] for x in pieces.measures))
        own, merit = _views(measures, looks[is_in_cut], pieces.panel[is_in_cut], context)
        members = np.zeros((len(own), len(is_in_cut)), bool)
        members[:, is_in_cut] = own
        found.append(Layers(members, np.full(len(own), cut), merit, np.arange(len(own)) == 0))
    if not found:
        return Layers(
            np.ones((1, len(is_given)), bool), np.zeros(1, int), np.zeros(1), np.ones(1, bool)
        )
    views = Layers(*map(np.concatenate, zip(*found, strict=True)))
    chosen = _varied(views, pieces, is_given, most)
    return Layers(*(x[chosen] for x in views))


def _looks(measures: Measures) -> Float[np.ndarray, "piece look"]:
    """Returns the numbers that `_ASPECTS` names, in units of about one plain difference."""
    m = measures
    spread = np.hypot(m.xx - m.yy, 2 * m.xy) / (m.xx + m.yy + 1e-3)
    columns = [m.x / 12, m.y / 12, np.log(m.radius) / 0.3]
    columns += [m.red / 0.35, m.green / 0.35, m.blue / 0.35, m.warm / 0.5, m.cool / 0.5]
    columns += [m.convexity / 0.2, m.area / (np.pi * m.radius**2) / 0.2, spread / 0.4]
    return np.stack(columns, axis=1)


def _views(
    measures: Measures, looks: np.ndarray, panel: np.ndarray, context: int
) -> tuple[Bool[np.ndarray, "view piece"], Float[np.ndarray, " view"]]:
    """Returns the best views of one cut, with their merits. The first has all its pieces."""
    given = int((panel < context).sum())
    passed, costs = map(np.array, zip(*_tests(measures, looks, panel, context), strict=True))
    # Two views are the same in the context if the same random numbers add up in them.
    codes = np.random.default_rng(0).integers(1, 2**40, given).astype(float)
    in_context = passed[:, :given].astype(float)
    first, second = np.triu_indices(len(passed))
    sums = ((in_context * codes[None]) @ in_context.T)[first, second]
    cost = costs[first] + costs[second]
    order = cost.argsort(kind="stable")
    kept = order[np.unique(sums[order], return_index=True)[1]]
    kept = kept[sums[kept] > 0]
    kept = kept[cost[kept].argsort(kind="stable")]
    members = passed[first[kept]] & passed[second[kept]]
    merit = _merits(members[:, :given], looks[:given], panel[:given], context) - cost[kept]
    best = np.r_[0, 1 + np.argsort(-merit[1:], kind="stable")[:_SHORTLIST]]
    return members[best], merit[best]


def _tests(m: Measures, looks: np.ndarray, panel: np.ndarray, context: int) -> Iterator[Test]:
    yield np.ones(len(panel), bool), 0
    is_given = panel < context
    if np.bincount(panel[is_given]).max() == 1:
        return
    from_centre = np.hypot(m.x - SIDE / 2, m.y - SIDE / 2)
    scales = (m.x, 3), (m.y, 3), (from_centre, 2), (m.nearest, 1), (m.farthest, 1)
    for values, count in (*scales, (30 * np.log(m.radius), 2)):
        yield from _gaps(values, is_given, count)

    is_beside = panel[:, None] == panel[None]
    larger = (is_beside & (m.area[None] > m.area[:, None])).sum(axis=1)
    apart = np.hypot(m.x[:, None] - m.x[None], m.y[:, None] - m.y[None])
    is_within = is_beside & (apart + 0.8 * m.radius[:, None] < m.radius[None])
    depth = (is_within & (m.area[None] > m.area[:, None])).sum(axis=1)
    for passed in (depth == 0, depth > 0, depth == 1, ~is_within.any(axis=0)):
        yield passed, 0.15
    for passed in (larger == 0, larger > 0):
        yield passed, 0.25
    yield larger == 1, 0.5

    distances = {name: _distances(looks[:, x], given=is_given) for name, x in _ASPECTS.items()}
    cells = np.eye(context, dtype=bool)[panel[is_given]]
    is_still = ((sum(distances.values()) < 0.5) @ cells).all(axis=1)
    yield ~is_still, 0.1
    for passed in _clusters(distances["place"], is_given, 10):
        yield passed, 0.15
        yield ~passed, 0.35
    hues = _distances(looks[:, 6:8], given=is_given)
    kinds = distances["kind"] + distances["size"]
    for alike, count in ((hues, 5), (distances["colour"], 4), (kinds, 5)):
        for passed in _clusters(alike, is_given, count):
            yield passed, 0.2
            yield ~passed, 0.35


def _distances(looks: np.ndarray, given: Passed) -> Float[np.ndarray, "piece given"]:
    """Returns squared distances."""
    squares = (looks**2).sum(axis=1)
    return squares[:, None] + squares[None, given] - 2 * looks @ looks[given].T


def _gaps(values: np.ndarray, is_given: Passed, count: int) -> Iterator[Test]:
    """Yields the two sides of each of the widest gaps between the context's values."""
    known = np.sort(values[is_given])
    gaps = np.diff(known)
    for index in np.argsort(-gaps, kind="stable")[:count]:
        if gaps[index] > 5:
            is_below = values < known[index] + gaps[index] / 2
            cost = 0.1 + 2 / gaps[index]
            yield is_below, cost
            yield ~is_below, cost


def _clusters(distances: np.ndarray, is_given: Passed, most: int) -> Iterator[Passed]:
    """Yields the pieces that are nearest to each of a few typical pieces of the context."""
    is_near = distances[is_given] < 1
    is_left = np.ones(len(is_near), bool)
    centres: list[int] = []
    while is_left.any() and len(centres) < most:
        centres.append(int((is_near[:, is_left].sum(axis=1) * is_left).argmax()))
        is_left &= ~is_near[centres[-1]]
    if len(centres) > 1:
        nearest = distances[:, centres].argmin(axis=1)
        is_close = distances[:, centres].min(axis=1) < 4
        yield from ((nearest == index) & is_close for index in range(len(centres)))


def _merits(
    members: Bool[np.ndarray, "view piece"], looks: np.ndarray, panel: np.ndarray, context: int
) -> Float[np.ndarray, " view"]:
    """A layer is in most cells, its pieces in a cell are alike, and something of it stays."""
    powers = np.concatenate([np.ones((len(looks), 1)), looks, looks**2], axis=1)
    by_cell = np.eye(context)[panel][:, :, None] * powers[:, None]
    sums = (members @ by_cell.reshape(len(looks), -1)).reshape(len(members), context, -1)
    count, total, squares = np.split(sums, [1, 1 + looks.shape[1]], axis=-1)
    is_there = count > 0
    cells = is_there.sum(axis=1)
    mean = total / np.maximum(count, 1)
    within = (squares / np.maximum(count, 1) - mean**2).sum(axis=1) / cells
    overall = mean.sum(axis=1) / cells
    between = (is_there * (mean - overall[:, None]) ** 2).sum(axis=1) / cells
    aspects = np.array([[k in x for k in range(looks.shape[1])] for x in _ASPECTS.values()]).T
    unlike = 1 - np.exp(-2 * within @ aspects)
    steady = np.exp(-2 * between @ aspects)
    is_single = (count == 1).sum(axis=(1, 2)) == context
    presence = cells[:, 0] / context
    return (
        2 * presence
        - unlike @ np.array([0, 0.6, 0.6, 0.5])
        + presence * (steady @ np.array([0.4, 0.25, 0.25, 0.25]))
        + 0.3 * is_single
    )


def _varied(views: Layers, pieces: Pieces, is_given: Passed, most: int) -> list[int]:
    """Chooses views one by one. Each loses merit for being like one that is already chosen."""
    m = Measures(*(x[is_given] for x in pieces.measures))
    panel = pieces.panel[is_given]
    apart = np.hypot(m.x[:, None] - m.x[None], m.y[:, None] - m.y[None])
    apart += abs(m.radius[:, None] - m.radius[None])
    is_twin = (panel[:, None] == panel[None]) & (apart < 2 + 0.1 * m.radius[None])
    members = views.members[:, is_given].astype(np.float32)
    sizes = members.sum(axis=1)
    covered = (members @ is_twin.astype(np.float32) > 0).astype(np.float32) @ members.T
    likeness = np.minimum(covered / sizes[None], covered.T / sizes[:, None])
    is_same = members @ members.T == np.maximum(sizes[:, None], sizes[None])

    worth = views.merit + views.is_whole + 10 * (np.arange(len(sizes)) == 0)
    worth -= 0.15 * (views.cut > 0)
    penalty = np.zeros(len(sizes))
    chosen: list[int] = []
    while len(chosen) < most and np.isfinite(penalty).any():
        chosen.append(int((worth - penalty).argmax()))
        penalty = np.maximum(penalty, 1.2 * likeness[chosen[-1]] ** 2)
        penalty[is_same[chosen[-1]]] = np.inf
    return chosen
