"""Draws one variable's levels in all the cells, so that no other known rule could be meant."""

import functools
from collections.abc import Iterator

import numpy as np
from jaxtyping import Integer
from numpy.random import Generator

from data_builders.figures.rules import Rule, Scale, cells_along, directions_of, is_on
from scl_jax.core.geometry import Geometry

Matrix = Integer[np.ndarray, " cell"]

_TRIES = 24
_REMEMBERED = 20_000  # Contexts. Those of few levels come up again and again.


def random_matrix(
    rng: Generator,
    rule: Rule,
    direction: str,
    scale: Scale,
    geometry: Geometry,
    known: tuple[Rule, ...],
) -> Matrix | None:
    """Returns levels that follow a rule, or None if it seems that there are no fair ones."""
    cells, *crossing = cells_along(direction, geometry)
    matrix = np.empty(geometry.cells, int)
    for _ in range(_TRIES):
        lines = rule.sample(rng, cells.shape, scale)
        if lines is None or not is_on(lines, scale):
            continue
        matrix[cells] = lines
        for others in crossing:
            lines = rule.impose(matrix[others], scale)
            matrix[others] = -1 if lines is None else lines
        *context, answer = matrix.tolist()
        if len(set(context)) == 1 or not is_on(matrix, scale):
            continue
        if _continuations(tuple(context), scale, geometry, known) == {answer}:
            return matrix
    return None


@functools.lru_cache(_REMEMBERED)
def _continuations(
    context: tuple[int, ...], scale: Scale, geometry: Geometry, known: tuple[Rule, ...]
) -> frozenset[int]:
    """Returns the levels that the rules which leave the context as it is put into the last cell.

    A rule that leaves the last cell open gives back whichever level it is given, so it gets two.
    """
    found = set()
    for rule, cells in _readings(scale.kind, geometry, known):
        for last in (scale.levels[0], scale.levels[-1]):
            lines = np.array((*context, last))[cells]
            given = lines.ravel().tolist()[:-1]
            imposed = rule.impose(lines, scale)
            if imposed is None:
                break
            *kept, answer = imposed.ravel().tolist()
            if kept != given:
                break
            if answer in scale.levels:
                found.add(answer)
    return frozenset(found)


def by_other_rules(
    matrix: Matrix, scale: Scale, geometry: Geometry, known: tuple[Rule, ...]
) -> Iterator[int]:
    """Yields the wrong levels that someone gets who applies a rule which the context breaks."""
    for rule, cells in _readings(scale.kind, geometry, known):
        imposed = rule.impose(matrix[cells], scale)
        if imposed is None or (imposed[-1, :-1] != matrix[cells][-1, :-1]).any():
            continue
        level = int(imposed[-1, -1])
        if level in scale.levels and level != matrix[-1]:
            yield level


@functools.cache
def _readings(
    kind: str, geometry: Geometry, known: tuple[Rule, ...]
) -> list[tuple[Rule, np.ndarray]]:
    """Returns each rule that suits a kind of attribute, with each set of lines that it takes."""
    return [
        (rule, cells)
        for rule in known
        if kind in rule.kinds
        for direction in directions_of(rule, geometry)
        if direction != "both" or "rows" not in rule.directions
        for cells in cells_along(direction, geometry)
    ]
