"""Finds the cells of a picture, and sorts them into matrices and their candidates."""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Integer

from scl_jax.core.errors import UserError
from scl_jax.core.geometry import CANDIDATES
from scl_jax.core.panels import Picture
from scl_jax.pages import networks
from scl_jax.pages.networks import CANDIDATE, GIVEN, MISSING, NO_CELL, STRIDE
from scl_jax.pages.plane import UNIT, Corners, axes_of, mapped, sides_of, square_to, view_of

Numbers = Integer[np.ndarray, " _cell"]

FEWEST_CANDIDATES = 4

# In the locator's pixels: the longer side of each look at the whole picture, and that of a cell in
# the second look, which is also the most that it may have in all.
_FIRST_LOOKS, _CELL_SIDE, _MOST_PIXELS = (256, 512, 1024), 32, 1280**2
_SMALL = 15  # Among cells that are smaller in a first look, some may have been missed.
_LEAST_VOTE, _LEAST_ODDS = 0.25, 0.5

# In sides of a cell.
_SAME_CELL, _ON_LATTICE, _MARGIN, _NEIGHBOUR = 0.5, 0.4, 1.5, 2.6
_LIKE_IN_SIZE = 1.3
_STEEPEST, _SLOPE_ERROR, _LEAST_SLOPES = 0.42, 0.04, (0.015, 0.005)

# How far each role speaks for a given cell of a matrix, and for its last. That may not show at all.
_AS_GIVEN = np.array([0, 1, 0.5, 0.35])
_AS_LAST = np.array([0.4, 0.5, 1, 0.1])
_LEAST_EVIDENCE = 0.62

_NO_MATRIX = "there is no 2 x 2 or 3 x 3 matrix whose last cell is missing"


class Cells(NamedTuple):
    """Each cell's corners in the picture, and the probability of each of the locator's roles."""

    corners: Corners
    roles: Float[np.ndarray, "cell role"]

    def seen_from(self, cell: int | np.integer) -> Float[np.ndarray, "cell 2"]:
        """Returns where all cells lie, in the widths and heights of one."""
        centres = self.corners.mean(1)
        return (centres - centres[cell]) @ np.linalg.inv(axes_of(self.corners)[cell])


class Group(NamedTuple):
    """The cells of one puzzle.

    Attributes:
      matrix: In reading order. A cell that was not seen is NaN.
      candidates: In no order.
      is_completed: Whether the last cell seems to hold a panel too.
      has_strays: Whether there are cells that belong to no puzzle.
    """

    matrix: Corners
    candidates: Corners
    is_completed: bool
    has_strays: bool


def find_groups(grey: Picture) -> list[Group]:
    """Returns the puzzles of a picture in reading order, or says in an error what is missing."""
    failure, size = UserError(_NO_MATRIX), np.array(grey.shape[::-1])
    for longest in _FIRST_LOOKS:
        zoom = longest / size.max()
        cells = _look(grey, UNIT * size, zoom * size)
        is_last = longest == _FIRST_LOOKS[-1] or zoom >= 1
        if len(cells.corners) >= FEWEST_CANDIDATES:
            is_small = zoom * np.median(sides_of(cells.corners)) < _SMALL
            try:
                if is_last or not is_small:
                    return _groups(_closer_look(grey, cells))
            except UserError as error:
                failure = error if str(failure) == _NO_MATRIX else failure
        if is_last:
            break
    raise failure


def _look(grey: Picture, region: Float[np.ndarray, "4 2"], size: np.ndarray) -> Cells:
    """Runs the locator on a region, at about a width and height. Its places vote for the cells."""
    whole = np.ceil(size / networks.COARSEST_STRIDE).astype(int) * networks.COARSEST_STRIDE
    region = mapped(square_to(region), (UNIT - 0.5) * whole / size + 0.5)
    pixels = networks.inputs_of(view_of(grey, region, whole)[None])
    logits, shapes = networks.locate(networks.shipped, pixels)
    roles = networks.softmax(logits[0])
    rows, columns = np.nonzero(roles[..., NO_CELL] < 1 - _LEAST_VOTE)
    roles, shapes = roles[rows, columns], shapes[0, rows, columns]
    centres = np.c_[columns, rows] + 0.5 + shapes[:, :2]
    sides = np.exp(shapes[:, 2:4])
    votes = centres[:, None] + (UNIT - 0.5)[None] * sides[:, None]

    corners: list[np.ndarray] = []
    odds, weights = [], 1 - roles[:, NO_CELL]
    while weights.any():
        best = weights.argmax()
        is_same = (abs(centres - centres[best]) < _SAME_CELL * sides[best]).all(1)
        own, weights = weights * is_same, weights * ~is_same
        surest = np.argsort(-own)[: max(1, round(sides[best].prod() / 6))]
        cell = np.average(votes, axis=0, weights=own**2)
        if own[surest].mean() > _LEAST_ODDS and not any(_overlap(cell, x) for x in corners):
            corners.append(cell)
            odds.append(np.average(roles, axis=0, weights=own**4))
    corners_in_view = np.reshape(corners, (-1, 4, 2)) * STRIDE / whole
    return Cells(
        mapped(square_to(region), corners_in_view), np.reshape(odds, (-1, len(networks.ROLES)))
    )


def _overlap(one: np.ndarray, other: np.ndarray) -> bool:
    reach = (np.ptp(one, axis=0) + np.ptp(other, axis=0)) / 2
    return bool((abs(one.mean(0) - other.mean(0)) < 0.7 * reach).all())


def _closer_look(grey: Picture, cells: Cells) -> Cells:
    """Looks again round all cells, straight on and at the size at which the locator is best."""
    centres = cells.corners.mean(1)
    side = np.average(sides_of(cells.corners).mean(1), weights=cells.roles[:, GIVEN] + 0.05)
    places = (centres - centres.mean(0)) / side
    slopes = np.array([_slopes(places), _slopes(places[:, ::-1])])
    # No camera gives many pixels the very same grey. There only a clear tilt is believed.
    sample = grey[:: 1 + len(grey) // 64, :: 1 + grey.shape[1] // 64]
    if np.bincount(sample.ravel()).max() > 0.3 * sample.size and np.prod(slopes[:, 0]) > -(0.03**2):
        slopes *= 0
    (down, widening), (across, narrowing) = slopes
    # A homography that takes the axes to the points where the rows and the columns meet.
    to_places = np.array([(1, across, 0), (down, 1, 0), (-widening, -narrowing, 1)])
    points = mapped(np.linalg.inv(to_places), (cells.corners - centres.mean(0)) / side)
    start, size = points.min((0, 1)) - _MARGIN, np.ptp(points, axis=(0, 1)) + 2 * _MARGIN
    region = centres.mean(0) + side * mapped(to_places, start + UNIT * size)
    return _look(grey, region, size * min(_CELL_SIDE, np.sqrt(_MOST_PIXELS / size.prod())))


def _slopes(places: Float[np.ndarray, "cell 2"]) -> Float[np.ndarray, "2"]:
    """Returns the slope of the rows at the origin, and how it grows from row to row."""
    along, off = np.moveaxis(places[None] - places[:, None], -1, 0)
    is_next = (along > _SAME_CELL) & (along < _NEIGHBOUR) & (abs(off) < _STEEPEST * along)
    first = np.flatnonzero(is_next.any(1))
    if not len(first):
        return np.zeros(2)
    second = np.where(is_next, along**2 + off**2, np.inf).argmin(1)[first]
    slopes = off[first, second] / along[first, second]
    fit = np.array([np.median(slopes), 0])
    factors = np.c_[np.ones(len(first)), places[first, 1] - fit[0] * places[first, 0]]
    prior = np.diag([0, 2 + 0.05 * np.ptp(places) ** 2])
    for _ in range(4):
        weighted = factors.T / (1 + ((slopes - factors @ fit) / _SLOPE_ERROR) ** 2)
        fit = np.linalg.solve(weighted @ factors + prior, weighted @ slopes)
    return fit * (abs(fit) > _LEAST_SLOPES)


def _groups(cells: Cells) -> list[Group]:
    matrices, is_free = [], np.ones(len(cells.corners), bool)
    for _, matrix in sorted(_matrices(cells), key=lambda pair: -pair[0]):
        if is_free[matrix[matrix >= 0]].all():
            matrices.append(matrix)
            is_free[matrix[matrix >= 0]] = False
    if not matrices:
        raise UserError(_NO_MATRIX)
    while len(matrices) > 1 and is_free.sum() < FEWEST_CANDIDATES * len(matrices):
        least_likely = matrices.pop()  # Candidates may lie as a matrix does.
        is_free[least_likely[:-1][least_likely[:-1] >= 0]] = True
    if any(_goes_on(cells, matrix, is_free) for matrix in matrices):
        raise UserError("its matrix is neither 2 x 2 nor 3 x 3. Give its panels as a folder")

    free = _in_company(cells, np.flatnonzero(is_free))
    has_strays = len(free) < is_free.sum()
    places = cells.seen_from(matrices[0].max())
    shares = _shared_out(places, [x[x >= 0] for x in matrices], free, list(range(len(matrices))))
    padded = np.concatenate([cells.corners, np.full((1, 4, 2), np.nan)])
    groups = []
    for number, own in shares:
        last = matrices[number][-1]
        is_completed = last >= 0 and cells.roles[last, MISSING] < cells.roles[last, GIVEN]
        groups.append(Group(padded[matrices[number]], padded[own], bool(is_completed), has_strays))
    return groups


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
                if evidence.mean() > _LEAST_EVIDENCE:
                    yield float((evidence - 0.4).sum()), matrix


def _next_along(places: Float[np.ndarray, "cell 2"], axis: int) -> int:
    along, off = places[:, axis], abs(places[:, 1 - axis])
    is_next = (along > _SAME_CELL) & (along < _NEIGHBOUR) & (off < _ON_LATTICE)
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


def _in_company(cells: Cells, free: Numbers) -> Numbers:
    """Keeps the cells that have a neighbour of their own size. No candidate stands alone."""
    sides = sides_of(cells.corners[free])
    is_alike = (abs(np.log(sides[:, None] / sides[None])) < np.log(_LIKE_IN_SIZE)).all(2)
    is_near = [abs(cells.seen_from(cell)[free]).max(1) < 2 * _NEIGHBOUR for cell in free]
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
            raise UserError("there are no 4 to 8 candidates below or beside its matrix")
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
