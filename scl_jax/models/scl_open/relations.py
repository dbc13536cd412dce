"""The relations that an attribute may follow, in a matrix of any size.

Nearly every relation is a list of analogies: cell a is to b as c is to d. Two cells are equal if a
is to b as a is to itself, and c is the sum of a and b if nothing is to a as b is to c.
"""

import dataclasses
import functools
import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from scl_jax.core.geometry import Geometry

DIRECTIONS = ("rows", "columns", "falling", "rising")
TURNS = 72  # The angles by which a picture is turned.

Analogy = tuple[int, int, int, int]

_STEPS = {"rows": (0, 1), "columns": (1, 0), "falling": (1, 1), "rising": (1, -1)}


@dataclasses.dataclass(frozen=True)
class Relation:
    """One kind of relation along one direction.

    Attributes:
      analogies: Of cells in reading order. The cell past the last stands for nothing.
      apart: The pairs of cells that must differ for it to say something.
      strength: About how many values of the context it predicts.
    """

    kind: str
    direction: str
    analogies: Sequence[Analogy] = ()
    apart: Sequence[tuple[int, int]] = ()
    strength: float = 0


def lines_of(geometry: Geometry) -> dict[str, list[list[int]]]:
    """Returns the cells of each line, by direction. The missing cell ends the last line."""
    cells = [geometry.row_cells(), geometry.column_cells(), geometry.diagonal_cells(1)]
    if geometry.columns > 2:
        cells.append(geometry.diagonal_cells(-1))
    by_last = [sorted(x.tolist(), key=max) for x in cells]
    return dict(zip(DIRECTIONS, by_last, strict=False))


@functools.cache
def relations_of(geometry: Geometry) -> list[Relation]:
    """Returns the relations of distances. Those that are no lists of analogies come last."""
    relations = [*_equalities(geometry), *_progressions(geometry)]
    relations += [*_analogies(geometry, is_directed=False), *_sums(geometry)]
    for way in DIRECTIONS[:2]:
        if len(lines_of(geometry)[way][0]) > 2:
            relations.append(Relation("Distribute", way))
    return [*relations, Relation("Familiar", "")]


@functools.cache
def changes_of(geometry: Geometry) -> list[Relation]:
    """Returns the relations of turns and mirrorings, which can be seen only from a to b."""
    return [*_progressions(geometry), *_analogies(geometry, is_directed=True), *_series(geometry)]


def _equalities(geometry: Geometry) -> Iterator[Relation]:
    for way, lines in lines_of(geometry).items():
        same = [pair for line in lines for pair in itertools.combinations(line, 2)]
        apart = [x for x in itertools.combinations(range(geometry.cells), 2) if x not in same]
        yield Relation("Constant", way, [(a, b, a, a) for a, b in same], apart, 5)
        if way in DIRECTIONS[:2] and len(lines[0]) > 2:
            same = [pair for line in lines for pair in zip(line, line[2:], strict=False)]
            apart = [pair for line in lines for pair in itertools.pairwise(line)]
            yield Relation("Alternation", way, [(a, b, a, a) for a, b in same], apart, 2)


def _progressions(geometry: Geometry) -> Iterator[Relation]:
    """A progression takes the same step everywhere. An even line has a step of its own."""
    for way in DIRECTIONS[:3]:
        down, across = _STEPS[way]
        starts = geometry.row_cells()[: geometry.rows - down, : geometry.columns - across]
        steps = [(a, a + down * geometry.columns + across) for a in starts.ravel().tolist()]
        if len(steps) < 2:
            continue
        *given, last = steps  # Up to five steps are all compared, and more only with the next.
        analogies = [(*x, *y) for x, y in itertools.combinations(given[-5:], 2)]
        analogies += [(*x, *y) for x, y in itertools.pairwise(given[:-4])]
        analogies += [(*x, *last) for x in given]
        yield Relation("Progression", way, analogies, steps, min(len(given) - 1, 4) + 0.5)
        lines = lines_of(geometry)[way]
        if way != "falling" and len(lines[0]) > 2:
            threes = [x for line in lines for x in zip(line, line[1:], line[2:], strict=False)]
            yield Relation("Even", way, [(a, b, b, c) for a, b, c in threes], steps, 2)


def _analogies(geometry: Geometry, is_directed: bool) -> Iterator[Relation]:
    """Each line of one direction changes as the others do. Lines wrap round."""
    if geometry.cells == 4:  # That is the progression.
        return
    ways = DIRECTIONS if geometry.rows == geometry.columns else DIRECTIONS[:2]
    pairs = itertools.permutations(ways, 2) if is_directed else itertools.combinations(ways, 2)
    for along, across in pairs:
        step, shift = np.array(_STEPS[along]), np.array(_STEPS[across])
        offsets = 0 * step, step, shift, step + shift
        corners = [np.roll(geometry.row_cells(), -x, (0, 1)).ravel().tolist() for x in offsets]
        analogies = list(zip(*corners, strict=True))
        apart = [(a, b) for a, b, _, _ in analogies]
        if not is_directed:
            apart += [(a, c) for a, _, c, _ in analogies]
        yield Relation("Analogy", f"{along} {across}", analogies, apart, 2.5)


def _series(geometry: Geometry) -> Iterator[Relation]:
    """Every line takes the same steps, though these differ and need not lead back to its start."""
    for way in DIRECTIONS[:2]:
        steps = [list(itertools.pairwise(line)) for line in lines_of(geometry)[way]]
        if len(steps[0]) > 1:
            pairs = itertools.combinations(steps, 2)
            analogies = [(*x, *y) for pair in pairs for x, y in zip(*pair, strict=True)]
            yield Relation("Analogy", way, analogies, list(itertools.chain(*steps)), 2.5)


def _sums(geometry: Geometry) -> Iterator[Relation]:
    nothing = geometry.cells
    for way in DIRECTIONS[:2]:
        lines = lines_of(geometry)[way]
        if len(lines[0]) == 3:
            apart = [(a, c) for a, _, c in lines]
            yield Relation("Sum", way, [(nothing, a, b, c) for a, b, c in lines], apart, 3)
            yield Relation("Difference", way, [(b, a, nothing, c) for a, b, c in lines], apart, 3)
