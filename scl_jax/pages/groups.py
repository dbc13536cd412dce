"""Sorts the cells of a picture into matrices, and gives each its candidates."""

import contextlib
import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Integer

from scl_jax.core.errors import UserError
from scl_jax.core.geometry import CANDIDATES
from scl_jax.core.panels import Picture
from scl_jax.core.puzzle import NEEDS_DRAWING
from scl_jax.pages import networks
from scl_jax.pages.cells import LIKELY, NEIGHBOUR, SAME_CELL, Cells, closer_look, look
from scl_jax.pages.networks import CANDIDATE, NO_CELL
from scl_jax.pages.plane import UNIT, Corners, sides_of

Numbers = Integer[np.ndarray, " _cell"]

FEWEST_CANDIDATES = 4
_FEWEST_GIVEN = 3

# In the locator's pixels: the longer side of each look at the whole picture, and a cell's side in
# each closer look.
_FIRST_LOOKS, _CELL_SIDES = (256, 512, 1024), (32, 38, 26, 20)
_LOOKS_AT_A_MATRIX = (112,)  # One that fills the picture has larger cells than the locator knows.
_CROWD = 80  # Among so many cells, further looks would take seconds.
_SMALL = 15  # Among cells that are smaller in a first look, some may have been missed.
# The chances of a candidate that is no cause for doubt, of one that is always kept, and of all the
# cells of an easy page.
_CLEAR, _CERTAIN, _PLAIN = 0.6, 0.92, 0.97

_ON_LATTICE, _IN_BLOCK = 0.4, 0.6  # How far a given cell and a candidate may be off, in sides.
_MOST_SEARCHED, _MOST_PITCHES = 24, 6  # Cells near a matrix, and steps along an axis.
_LIKE_IN_SIZE = 0.3  # As a logarithm.

# How far each role speaks for a given cell, for the last, which may not show, and for a candidate.
_AS_GIVEN = np.array([0, 1, 0.5, 0.35])
_AS_LAST = np.array([0.4, 0.5, 1, 0.1])
_AS_CANDIDATE = np.array([0, 0.7, 0.3, 1])
# The least mean evidence of a matrix, and that at which a cell adds nothing to a matrix or a block.
_LEAST_EVIDENCE, _NEUTRAL = 0.62, 0.35

_NO_MATRIX = "there is no 2 x 2 or 3 x 3 matrix whose last cell is missing"
_NO_CANDIDATES = f"there are no 4 to 8 candidates below or beside its matrix.\n{NEEDS_DRAWING}"


class Group(NamedTuple):
    """The cells of one puzzle.

    Attributes:
      matrix: In reading order. A cell that was not seen is NaN.
      candidates: In no order.
      is_unclear: Whether there are cells that belong to no puzzle, or unlikely candidates.
    """

    matrix: Corners
    candidates: Corners
    is_unclear: bool


def find_groups(grey: Picture, has_candidates: bool = True) -> list[Group]:
    """Returns the puzzles of a picture in reading order, or says in an error what is missing."""
    grouped = _groups if has_candidates else _matrices_alone
    fewest = FEWEST_CANDIDATES if has_candidates else _FEWEST_GIVEN
    failure, size = UserError(_NO_MATRIX), np.array(grey.shape[::-1])
    for longest in _FIRST_LOOKS if has_candidates else (*_LOOKS_AT_A_MATRIX, *_FIRST_LOOKS):
        zoom = longest / size.max()
        cells = look(grey, UNIT * size, size, [zoom]).likely()
        is_last = longest == _FIRST_LOOKS[-1] or zoom >= 1
        if len(cells.corners) >= fewest:
            is_small = zoom * np.median(sides_of(cells.corners)) < _SMALL
            try:
                if is_last or not is_small:
                    return _groups_near(grey, cells, grouped)
            except UserError as error:
                failure = error if str(failure) == _NO_MATRIX else failure
        if is_last:
            break
    raise failure


def _groups_near(
    grey: Picture, cells: Cells, grouped: Callable[[Cells], list[Group]]
) -> list[Group]:
    """One closer look is enough if it is plain. Otherwise looks at several sizes vote together."""
    closer = closer_look(grey, cells, _CELL_SIDES[:1])
    if len(closer.corners) > _CROWD:
        return grouped(closer)
    if len(closer.likely().corners) >= FEWEST_CANDIDATES:
        cells = closer.likely()
        if closer.roles[:, 1:].max(1).min() > _PLAIN:
            with contextlib.suppress(UserError):
                return grouped(cells)
    return grouped(closer_look(grey, cells, _CELL_SIDES))


def _best_matrices(cells: Cells) -> tuple[list[Numbers], np.ndarray]:
    """Returns matrices that share no cell, from the likeliest, and which cells they leave free."""
    matrices, is_free = [], np.ones(len(cells.corners), bool)
    for _, matrix in sorted(_matrices(cells), key=lambda pair: -pair[0]):
        if is_free[matrix[matrix >= 0]].all():
            matrices.append(matrix)
            is_free[matrix[matrix >= 0]] = False
    if not matrices:
        raise UserError(_NO_MATRIX)
    return matrices, is_free


def _matrices_alone(cells: Cells) -> list[Group]:
    matrices, is_free = _best_matrices(cells)
    is_stray = is_free & (cells.chances > LIKELY)
    _check_sizes(cells, matrices, is_stray)
    places = cells.seen_from(matrices[0].max())
    matrices.sort(key=lambda x: tuple(np.rint(places[x[x >= 0]].min(0)[::-1] / NEIGHBOUR)))
    padded = np.concatenate([cells.corners, np.full((1, 4, 2), np.nan)])
    return [Group(padded[x], padded[:0], bool(is_stray.any())) for x in matrices]


def _check_sizes(cells: Cells, matrices: Sequence[Numbers], is_free: np.ndarray) -> None:
    if any(_goes_on(cells, matrix, is_free) for matrix in matrices):
        raise UserError("its matrix is neither 2 x 2 nor 3 x 3. Give its panels as a folder")


def _groups(cells: Cells) -> list[Group]:
    matrices, is_free = _best_matrices(cells)
    while len(matrices) > 1 and is_free.sum() < FEWEST_CANDIDATES * len(matrices):
        least_likely = matrices.pop()  # Candidates may lie as a matrix does.
        is_free[least_likely[:-1][least_likely[:-1] >= 0]] = True
    for matrix in matrices:  # No candidate lies among a matrix's cells.
        places = cells.seen_from(matrix.max())
        own = places[matrix[matrix >= 0]]
        is_free &= ((places < own.min(0) - SAME_CELL) | (places > own.max(0) + SAME_CELL)).any(1)
    is_likely = cells.chances > LIKELY
    _check_sizes(cells, matrices, is_free & is_likely)

    is_kept = is_free & (cells.chances > _CERTAIN)
    if (is_kept != is_free).any():
        is_left = is_free.copy()
        for matrix in matrices:
            left = np.flatnonzero(is_left)
            distances = abs(cells.seen_from(matrix.max())[left]).max(1)
            block = _best_block(cells, left[np.argsort(distances)[:_MOST_SEARCHED]])
            is_kept[block], is_left[block] = True, False
    free = _in_company(cells, np.flatnonzero(is_kept))
    has_strays = np.delete(is_free & is_likely, free).any()
    is_unclear = bool(has_strays or (cells.chances[free] < _CLEAR).any())
    # Only eight candidates can lie as a matrix does, and so pass for given cells.
    if len(free) < CANDIDATES and cells.roles[free, CANDIDATE].sum() < 1:
        raise UserError(_NO_CANDIDATES)
    places = cells.seen_from(matrices[0].max())
    shares = _shared_out(places, [x[x >= 0] for x in matrices], free, list(range(len(matrices))))
    padded = np.concatenate([cells.corners, np.full((1, 4, 2), np.nan)])
    return [Group(padded[matrices[number]], padded[own], is_unclear) for number, own in shares]


def _matrices(cells: Cells) -> Iterator[tuple[float, Numbers]]:
    """Yields each likely matrix with its score. A cell that is absent has the number -1."""
    roles = np.concatenate([cells.roles, np.eye(len(networks.ROLES))[[NO_CELL]]])
    for anchor in np.flatnonzero(cells.roles[:, CANDIDATE] < 0.8):
        places = cells.seen_from(anchor)
        neighbours = [_next_along(places, axis) for axis in (0, 1)]
        if min(neighbours) < 0:
            continue
        for rows in (2, 3):
            for start in np.ndindex(rows - 1, rows - 1):
                steps = np.array(list(np.ndindex(rows, rows)))[:, ::-1] - start
                matrix = _at(places, steps @ places[neighbours])
                evidence = np.r_[roles[matrix[:-1]] @ _AS_GIVEN, roles[matrix[-1]] @ _AS_LAST]
                is_seen = matrix.reshape(rows, rows) >= 0
                has_all_lines = is_seen.any(0).all() and is_seen.any(1).all()
                if evidence.mean() > _LEAST_EVIDENCE and has_all_lines:
                    yield float((evidence - _NEUTRAL).sum()), matrix


def _next_along(places: Float[np.ndarray, "cell 2"], axis: int) -> int:
    along, off = places[:, axis], abs(places[:, 1 - axis])
    is_next = (along > SAME_CELL) & (along < NEIGHBOUR) & (off < _ON_LATTICE)
    return int(np.where(is_next, along, np.inf).argmin()) if is_next.any() else -1


def _at(places: np.ndarray, wanted: np.ndarray, reach: float = _ON_LATTICE) -> Numbers:
    distances = abs(wanted[:, None] - places[None]).max(2)
    return np.where(distances.min(1) < reach, distances.argmin(1), -1)


def _goes_on(cells: Cells, matrix: Numbers, is_free: np.ndarray) -> bool:
    """Whether the matrix is the end of a larger one, with a further row above or column before."""
    grid = matrix.reshape(-1, round(len(matrix) ** 0.5))
    places = cells.seen_from(matrix.max())
    for first, second in (grid[:2], grid.T[:2]):
        before = _at(places, 2 * places[first] - places[second], reach=0.1)
        if before.min() >= 0 and is_free[before].all():
            return True
    return False


def _best_block(cells: Cells, free: Numbers) -> Numbers:
    """Returns the cells that most surely lie in even rows, as candidates do."""
    slots, is_slot = _block_shapes()
    best, block, sides = 0.0, free[:0], sides_of(cells.corners[free]).mean(1)
    for first, side in zip(free, sides, strict=True):
        places = cells.seen_from(first)[free]
        evidence = (
            cells.roles[free]
            @ _AS_CANDIDATE
            * np.exp(-((np.log(sides / side) / _LIKE_IN_SIZE) ** 2))
        )
        for pitch in itertools.product(*(_pitches(places, axis) for axis in (0, 1))):
            misses = ((slots[:, :, None] * pitch - places) ** 2).sum(-1) / _IN_BLOCK**2
            found = evidence * (1 - misses).clip(0)
            scores = ((found.max(2) - _NEUTRAL) * is_slot).sum(1)
            if scores.max() > best:
                best, own = scores.max(), found[scores.argmax(), is_slot[scores.argmax()]]
                block = free[own.argmax(1)[own.any(1)]]
    return block


@functools.cache
def _block_shapes() -> tuple[Float[np.ndarray, "shape slot 2"], np.ndarray]:
    """Returns the slots of each way to set out candidates, and which of them it uses."""
    shapes, number = [], np.arange(CANDIDATES)
    for count in range(FEWEST_CANDIDATES, CANDIDATES + 1):
        for across, is_centred in itertools.product(range(1, count + 1), (False, True)):
            rows, columns = np.divmod(number, across)
            absent = ((rows + 1) * across - count).clip(0) * is_centred
            shapes.append(np.c_[columns + absent / 2, rows, number < count])
    distinct = np.unique(shapes, axis=0)
    return distinct[..., :2], distinct[..., 2] > 0


def _pitches(places: Float[np.ndarray, "cell 2"], axis: int) -> list[float]:
    """Returns the steps along an axis that lead from the origin to the most other cells."""
    along, off = places[:, axis], abs(places[:, 1 - axis])
    ends = along[(along > SAME_CELL) & (off < (NEIGHBOUR if axis else _ON_LATTICE))]
    steps = np.ravel(ends[:, None] / np.arange(1, 4)[None])
    steps, counts = np.unique(
        steps[(steps > 0.85) & (steps < NEIGHBOUR)].round(1), return_counts=True
    )
    return steps[np.argsort(-counts, kind="stable")[:_MOST_PITCHES]].tolist() or [NEIGHBOUR]


def _in_company(cells: Cells, free: Numbers) -> Numbers:
    """Keeps the cells that have a neighbour of their own size. No candidate stands alone."""
    sides = sides_of(cells.corners[free])
    is_alike = (abs(np.log(sides[:, None] / sides[None])) < _LIKE_IN_SIZE).all(2)
    is_near = [abs(cells.seen_from(cell)[free]).max(1) < 2 * NEIGHBOUR for cell in free]
    return free[(is_alike & np.array(is_near, bool).reshape(is_alike.shape)).sum(1) > 2]


def _shared_out(
    places: np.ndarray, matrices: Sequence[Numbers], free: Numbers, chosen: list[int]
) -> list[tuple[int, Numbers]]:
    """Gives each matrix its candidates, by cutting the page where each has enough of them.

    Of such cuts, it takes the widest, and a level one before an upright one.
    """
    if len(chosen) == 1:
        if len(free) > CANDIDATES:
            raise UserError(f"its matrix has {len(free)} candidates, and not 4 to 8")
        if len(free) < FEWEST_CANDIDATES:
            raise UserError(_NO_CANDIDATES)
        return [(chosen[0], free)]
    cuts = []
    for axis in (1, 0):
        along = places[:, axis]
        ends = np.sort(along[np.concatenate([free, *(matrices[k] for k in chosen)])])
        for start, end in itertools.pairwise(ends):
            before = [k for k in chosen if along[matrices[k]].max() <= start]
            after = [k for k in chosen if along[matrices[k]].min() >= end]
            parts = (free[along[free] <= start], before), (free[along[free] > start], after)
            has_enough = all(
                0 < FEWEST_CANDIDATES * len(k) <= len(x) <= CANDIDATES * len(k) for x, k in parts
            )
            if end - start > 1 and has_enough and len(before + after) == len(chosen):
                cuts.append((axis, end - start, parts))
    if not cuts:
        raise UserError("it is unclear which candidates belong to which matrix. Crop it to one")
    *_, parts = max(cuts, key=lambda cut: cut[:2])
    return [share for part in parts for share in _shared_out(places, matrices, *part)]
