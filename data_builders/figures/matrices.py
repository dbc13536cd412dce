"""Draws one variable's levels in all the cells, so that no other known rule could be meant."""

import dataclasses
import functools
import itertools
import uuid
from collections.abc import Callable, Iterator, Sequence

import numpy as np
from jaxtyping import Integer
from numpy.random import Generator

from data_builders.figures.rules import Lines, Rule, Scale, cells_along, directions_of, is_on
from scl_jax.core.geometry import Geometry

Matrix = Integer[np.ndarray, " cell"]
Move = Callable[[int], int | None]  # From a level to the next, by a reading that is no rule.

_TRIES = 24
_REMEMBERED = 20_000  # Contexts. Those of few levels come up again and again.


@dataclasses.dataclass(frozen=True)
class Matrices:
    """Samples matrices of one geometry.

    Attributes:
      known: All the rules.
      token: The caches know it by this, since each job of a worker process gets a new copy.
    """

    geometry: Geometry
    known: tuple[Rule, ...] = dataclasses.field(compare=False)
    token: uuid.UUID = dataclasses.field(default_factory=uuid.uuid4)

    def sample(
        self, rng: Generator, rule: Rule, direction: str, scale: Scale, moves: Sequence[Move] = ()
    ) -> Matrix | None:
        """Returns levels that follow a rule, or None if it seems that there are no fair ones.

        None of the `moves`, made from each cell to the next, explains them with another answer.
        """
        for _ in range(_TRIES):
            matrix = self._following(rng, rule, direction, scale)
            if matrix is None:
                continue
            *context, answer = matrix.tolist()
            if len(set(context)) == 1 or _answers(self, tuple(context), scale) != {answer}:
                continue
            if set(self._answers_by_moves(matrix, moves)) <= {answer, None}:
                return matrix
        return None

    def by_other_rules(self, matrix: Matrix, scale: Scale) -> Iterator[int]:
        """Yields the wrong levels that someone gets who applies a rule which the context breaks."""
        for rule, cells in _readings(self, scale.kind):
            imposed = rule.impose(matrix[cells], scale)
            if imposed is None or (imposed[-1, :-1] != matrix[cells][-1, :-1]).any():
                continue
            level = int(imposed[-1, -1])
            if level in scale.levels and level != matrix[-1]:
                yield level

    def _following(self, rng: Generator, rule: Rule, direction: str, scale: Scale) -> Matrix | None:
        cells, *crossing = cells_along(direction, self.geometry)
        lines = rule.sample(rng, cells.shape, scale)
        if lines is None or not is_on(lines, scale):
            return None
        matrix = np.empty(self.geometry.cells, int)
        matrix[cells] = lines
        if crossing:  # The columns must follow the rule too, without spoiling the rows.
            lines = rule.impose(matrix[crossing[0]], scale)
            if lines is None or not is_on(lines, scale):
                return None
            matrix[crossing[0]] = lines
            rows = rule.impose(matrix[cells], scale)
            if rows is None or (rows != matrix[cells]).any():
                return None
        return matrix

    def _answers_by_moves(self, matrix: Matrix, moves: Sequence[Move]) -> Iterator[int | None]:
        for cells in cells_along("both", self.geometry) if moves else ():
            lines = matrix[cells].tolist()
            *steps, (before, _) = (step for line in lines for step in itertools.pairwise(line))
            for move in moves:
                if all(move(start) == stop for start, stop in steps):
                    yield move(before)


@functools.lru_cache(_REMEMBERED)
def _answers(matrices: Matrices, context: tuple[int, ...], scale: Scale) -> frozenset[int]:
    """Returns the last cell's level by each rule that leaves the context as it is."""
    found, matrix = set(), np.array((*context, scale.levels.start))
    for rule, cells in _readings(matrices, scale.kind):
        lines = matrix[cells]
        given = lines.ravel().tolist()[:-1]
        imposed = rule.impose(lines, scale)
        if imposed is not None:
            *kept, answer = imposed.ravel().tolist()
            if kept == given and answer in scale.levels:
                found.add(answer)
    return frozenset(found)


@functools.lru_cache
def _readings(matrices: Matrices, kind: str) -> list[tuple[Rule, Lines]]:
    """Returns each rule that suits a kind of attribute, with each set of lines that it takes."""
    return [
        (rule, cells)
        for rule in matrices.known
        if kind in rule.kinds
        for direction in directions_of(rule, matrices.geometry)
        if direction != "both" or "rows" not in rule.directions
        for cells in cells_along(direction, matrices.geometry)
    ]
