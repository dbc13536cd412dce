"""Carries one attribute of one layer on to the missing cell.

Every guess has a cost: about how many nats it takes to describe the context under the relation that
leads to it. An attribute that never changes costs nothing. Distances are in units of its
tolerance, so that two cells which look the same are less than 1 apart.
"""

import functools
import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Integer

from scl_jax.core.geometry import Geometry
from scl_jax.models.scl_open.relations import DIRECTIONS, lines_of, relations_of

NOMINAL, ORDERED, NUMBER = "nominal", "ordered", "number"  # Each allows more relations.

_NOISES = (1.0, 1.8)
_LEAST_SPREAD, _ANY_MEAN = 3.0, 1e4
_NO_RULE = 2.0  # What it costs to say that there is none.
_PRIORS = {"Progression": 1.5, "Sum": 2.5, "Difference": 2.5, "Even": 2.5, "Analogy": 3.0}
_KEPT = 12  # The relations whose guesses are returned.
_SAME, _ANY = 0, -1  # The kinds of pair whose cells are the same, and about which nothing is said.

Labels = Integer[np.ndarray, " cell"]


class Guess(NamedTuple):
    """A value for the missing cell. Without `has_rule`, it is only one that might occur."""

    cost: float
    value: Any
    has_rule: bool = True


def embedded(distances: Float[np.ndarray, "cell cell"]) -> Float[np.ndarray, "cell cell"]:
    """Returns points that lie about so far apart, by classical scaling."""
    centring = np.eye(len(distances)) - 1 / len(distances)
    variances, axes = np.linalg.eigh(-centring @ distances**2 @ centring / 2)
    return axes * np.sqrt(variances.clip(0))


def extrapolate(
    geometry: Geometry,
    cells: Integer[np.ndarray, " cell"],
    values: Float[np.ndarray, "cell feature"],
    kind: str,
    bias: Float[np.ndarray, "cell_and_missing cell_and_missing"] | None = None,
) -> list[Guess]:
    """Returns guesses from the cheapest. Each is the weights that mix the cells' values into it.

    Each relation is a Gaussian process over the cells, whose samples keep the relation.

    Args:
      geometry: The matrix.
      cells: Those that have a value.
      values: Theirs.
      kind: `NOMINAL`, `ORDERED` or `NUMBER`.
      bias: The covariance of any error that cells share, such as those with one outline.
    """
    count, centred = len(cells), values - values.mean(axis=0)
    if (centred**2).sum(axis=1).max() < 1:
        return [Guess(0.0, np.full(count, 1 / count))]
    priors, shapes, has_mean = _processes(geometry, kind)
    own = np.r_[cells, geometry.missing]
    spread = max((centred**2).sum() / count, _LEAST_SPREAD**2)
    spreads = np.where(has_mean, spread, (values**2).sum() / count)[:, None, None]
    signals = spreads * shapes[:, own][:, :, own] + _ANY_MEAN * has_mean[:, None, None]
    signals = signals if bias is None else signals + bias
    covariances = np.concatenate([signals + x**2 * np.eye(count + 1) for x in _NOISES])
    precisions = np.linalg.inv(covariances[:, :-1, :-1])
    products = centred @ centred.T
    grams = np.where(np.tile(has_mean, len(_NOISES))[:, None, None], products, values @ values.T)
    costs = (np.linalg.slogdet(covariances)[1] + (precisions * grams).sum(axis=(1, 2))) / 2
    costs += np.tile(priors, len(_NOISES)) - np.log(_ANY_MEAN * (count + 1)) / 2
    weights = np.einsum("rij,rj->ri", precisions, covariances[:, :-1, -1])

    without_rule = float(costs[len(priors) - 1])
    best = [k for k in np.argsort(costs)[:_KEPT] if costs[k] < without_rule - _NO_RULE / 2]
    guesses = [Guess(float(costs[k]), weights[k]) for k in best]
    return guesses + [Guess(without_rule, x, has_rule=False) for x in np.eye(count)[::-1]]


def carry_over(
    geometry: Geometry,
    cells: Integer[np.ndarray, " cell"],
    misfits: Float[np.ndarray, "cell cell change"],
    is_comparable: Bool[np.ndarray, "cell cell"],
    prices: Float[np.ndarray, " change"],
    sources: Bool[np.ndarray, " cell"],
) -> list[Guess]:
    """Guesses for an attribute that shows only as a change between cells, such as an angle.

    A relation says which pairs of cells have the same change. Each guess is a source, counted among
    `cells`, and the change that takes it to the missing cell.

    Args:
      geometry: The matrix.
      cells: Those that have a value.
      misfits: What it costs to say that a change takes one cell to another.
      is_comparable: The pairs in which a change can be seen.
      prices: What each change costs. The first changes nothing.
      sources: The cells from which the missing one can be made.
    """
    priors, kinds = _pairings(geometry)
    first, second = np.nonzero(np.triu(is_comparable, 1))
    pairs = np.r_[first, second], np.r_[second, first]
    own = kinds[:, cells[pairs[0]], cells[pairs[1]]]
    groups = (own + 1 + (kinds.max() + 2) * np.arange(len(kinds))[:, None]).ravel()
    used, group = np.unique(groups, return_inverse=True)
    members = np.zeros((len(used), own.shape[1]), np.float32)
    members[group.reshape(own.shape), np.arange(own.shape[1])] = 1
    relation_of, kind_of = np.divmod(used, kinds.max() + 2)
    totals = members @ misfits[pairs] + prices.astype(np.float32)  # By group of pairs, and change.
    totals[kind_of - 1 == _SAME, 1:] = np.inf
    least = totals.min(axis=1) * (kind_of - 1 != _ANY)
    costs = priors + np.bincount(relation_of, least, len(kinds)) / 2  # Each pair counts both ways.
    guesses = []
    for relation in np.argsort(costs)[: _KEPT // 2]:
        for source in np.flatnonzero(sources)[::-1].tolist():
            kind = kinds[relation, cells[source], geometry.missing]
            (found,) = np.nonzero((relation_of == relation) & (kind_of - 1 == kind))
            if kind == _SAME:
                guesses.append(Guess(float(costs[relation]), (source, 0)))
                break
            if kind != _ANY and len(found):
                cost = costs[relation] + totals[found[0]] - least[found[0]]
                guesses += [Guess(float(cost[x]), (source, x)) for x in cost.argsort()[:3].tolist()]
    return sorted(guesses, key=lambda guess: guess.cost)[:_KEPT]


def _groupings(geometry: Geometry) -> Iterator[tuple[float, Labels]]:
    """Yields each relation under which some cells are the same, with its prior cost."""
    yield 0, np.zeros(geometry.cells, int)
    for way, lines in lines_of(geometry).items():
        order, (line, step) = np.argsort(np.ravel(lines)), np.indices(np.shape(lines))
        yield (1 if way in DIRECTIONS[:2] else 1.3), line.ravel()[order]
        if way in DIRECTIONS[:2] and len(lines[0]) > 2:
            yield 2, ((line + step) % 2).ravel()[order]
            yield 3, (2 * line + step % 2).ravel()[order]
            orders = list(itertools.permutations(step[0]))
            for others in itertools.product(orders, repeat=len(lines) - 1):
                yield 4.5, np.ravel([step[0], *others])[order]


@functools.cache
def _processes(geometry: Geometry, kind: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns each relation's prior cost, its covariance, and whether any mean keeps it.

    The last is that there is no relation.
    """
    found = [(cost, np.equal.outer(x, x), True) for cost, x in _groupings(geometry)]
    steps = []
    for relation in relations_of(geometry) if kind != NOMINAL else ():
        is_sum = relation.kind in ("Sum", "Difference")
        if relation.kind in _PRIORS and (kind == NUMBER or not is_sum):
            signs = (
                np.array([-1, 1, 1, -1]) @ np.eye(geometry.cells + 1)[np.array(relation.analogies)]
            )
            found.append((_PRIORS[relation.kind], _keeping(signs[:, :-1]), not is_sum))
            if relation.kind == "Progression":
                steps.append(signs[:, :-1])
    if steps:  # It progresses along the rows and down the columns at once.
        found.append((_PRIORS["Progression"], _keeping(np.concatenate(steps[:2])), True))
    found.append((_NO_RULE, np.eye(geometry.cells), True))
    priors, shapes, has_mean = zip(*found, strict=True)
    return np.array(priors), np.array(shapes, float), np.array(has_mean)


def _keeping(equations: Float[np.ndarray, "equation cell"]) -> Float[np.ndarray, "cell cell"]:
    """Returns the covariance of the values that make each equation 0, with variances of about 1."""
    projection = np.eye(equations.shape[1]) - np.linalg.pinv(equations) @ equations
    return projection / projection.diagonal().mean()


@functools.cache
def _pairings(geometry: Geometry) -> tuple[np.ndarray, Integer[np.ndarray, "relation cell cell"]]:
    """Returns each relation's prior cost, and the kind that it gives each pair of cells."""
    found = []
    for cost, labels in _groupings(geometry):
        kinds = 1 + labels[:, None] * geometry.cells + labels
        found.append((cost, np.where(np.equal.outer(labels, labels), _SAME, kinds)))
    row, column = np.divmod(np.arange(geometry.cells), geometry.columns)
    for line, step in ((row, column), (column, row)):
        is_in_line, ahead = np.equal.outer(line, line), step - step[:, None]
        offsets = 1.5 * (line.max() - 1)  # Nothing says how the lines begin.
        found.append((1.5 + offsets, np.where(is_in_line, ahead % geometry.cells, _ANY)))
    down, across = (x - x[:, None] for x in (row, column))
    for kinds in (down + across, down - across, 2 * geometry.cells * down + across):
        found.append((1.5, kinds % geometry.cells**3))

    def renumbered(kinds: np.ndarray) -> np.ndarray:
        return np.searchsorted(np.unique([_ANY, _SAME, *kinds.ravel()]), kinds) - 1

    return np.array([cost for cost, _ in found]), np.stack([renumbered(x) for _, x in found])
