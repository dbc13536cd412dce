"""Finds the cells of a picture, with the locator."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from scl_jax.core.odds import softmax
from scl_jax.core.panels import Picture
from scl_jax.pages import networks
from scl_jax.pages.networks import GIVEN, NO_CELL, STRIDE
from scl_jax.pages.plane import UNIT, Cell, Corners, axes_of, mapped, sides_of, square_to, view_of

LIKELY = 0.45  # A cell's chance.
# In sides of a cell: how near two centres are the same, and how far a neighbour may lie.
SAME_CELL, NEIGHBOUR = 0.5, 2.6

_LEAST_VOTE = 0.12
_MARGIN, _OVERLAP = 2.5, 0.7  # In sides: round the cells of a closer look, and between two centres.
_MOST_PIXELS = 1280**2  # Of one look.
# Of a row of cells: the steepest, the usual error, and the least slope and widening that count.
_STEEPEST, _SLOPE_ERROR, _LEAST_SLOPES = 0.42, 0.04, (0.015, 0.005)
_FLAT = 0.3  # No camera gives such a share of the pixels the very same grey.


class Cells(NamedTuple):
    """Each cell's corners in the picture, and the probability of each of the locator's roles."""

    corners: Corners
    roles: Float[np.ndarray, "cell role"]

    @property
    def chances(self) -> Float[np.ndarray, " cell"]:
        """The probability that each is a cell at all."""
        return 1 - self.roles[:, NO_CELL]

    def likely(self) -> "Cells":
        """Returns those that probably are."""
        return Cells(*(x[self.chances > LIKELY] for x in self))

    def seen_from(self, cell: int | np.integer) -> Float[np.ndarray, "cell 2"]:
        """Returns where all cells lie, in the widths and heights of one."""
        centres = self.corners.mean(1)
        return (centres - centres[cell]) @ np.linalg.inv(axes_of(self.corners)[cell])


def look(grey: Picture, region: Cell, shape: np.ndarray, zooms: Sequence[float]) -> Cells:
    """Runs the locator on a region of a width and height, at some zooms. Its places then vote."""
    maps = [_votes(grey, region, shape * zoom) for zoom in zooms]
    centres, sides, roles, core = map(np.concatenate, zip(*maps, strict=True))
    source = np.repeat(range(len(maps)), [len(own[0]) for own in maps])
    corners: list[np.ndarray] = []
    odds, weights = [], 1 - roles[:, NO_CELL]
    while weights.any():
        best = (weights * core.clip(max=2)).argmax()
        is_same = (abs(centres - centres[best]) < SAME_CELL * sides[best]).all(1)
        own, weights = weights * is_same, weights * ~is_same
        # Each look has a say through the surest of the places that a cell's core would have.
        says = [own * (source == k) for k in set(source[own > 0])]
        surest = [np.sort(say)[-round(np.median(core[say > 0])) :].mean() for say in says]
        chance = sum(surest) / len(maps)
        centre, side = (np.average(x, axis=0, weights=own**2 / core) for x in (centres, sides))
        cell = centre + (UNIT - 0.5) * side
        if chance > _LEAST_VOTE and not any(_overlap(cell, x) for x in corners):
            shares = np.average(roles[:, 1:], axis=0, weights=own**4 / core)
            corners.append(cell)
            odds.append([1 - chance, *(chance * shares / shares.sum())])
    found = mapped(square_to(region), np.reshape(corners, (-1, 4, 2)))
    return Cells(found, np.reshape(odds, (-1, len(networks.ROLES))))


def _votes(grey: Picture, region: Cell, size: np.ndarray) -> tuple[np.ndarray, ...]:
    """Returns each likely place's cell in shares of the region, its roles, and its core's area."""
    whole = np.ceil(size / networks.COARSEST_STRIDE).astype(int) * networks.COARSEST_STRIDE
    padded = mapped(square_to(region), (UNIT - 0.5) * whole / size + 0.5)
    pixels = networks.inputs_of(view_of(grey, padded, whole)[None])
    logits, shapes = networks.locate(networks.shipped, pixels)
    roles = softmax(logits[0])
    rows, columns = np.nonzero(roles[..., NO_CELL] < 1 - _LEAST_VOTE)
    shapes = shapes[0, rows, columns]
    centres = STRIDE * (np.c_[columns, rows] + 0.5 + shapes[:, :2]) - (whole - size) / 2
    sides = np.exp(shapes[:, 2:4])
    return centres / size, STRIDE * sides / size, roles[rows, columns], (sides.prod(1) / 6).clip(1)


def _overlap(one: np.ndarray, other: np.ndarray) -> bool:
    reach = (np.ptp(one, axis=0) + np.ptp(other, axis=0)) / 2
    return bool((abs(one.mean(0) - other.mean(0)) < _OVERLAP * reach).all())


def closer_look(grey: Picture, cells: Cells, cell_sides: Sequence[int]) -> Cells:
    """Looks again round all cells, straight on, and so that a cell has each of some sides."""
    centres = cells.corners.mean(1)
    side = np.average(sides_of(cells.corners).mean(1), weights=cells.roles[:, GIVEN] + 0.05)
    places = (centres - centres.mean(0)) / side
    slopes = np.array([_slopes(places), _slopes(places[:, ::-1])])
    sample = grey[:: 1 + len(grey) // 64, :: 1 + grey.shape[1] // 64]
    # The rows and the columns of a turned picture agree on its angle.
    is_turned = abs(slopes[:, 0].sum()) < abs(slopes[:, 0]).min() / 3
    if np.bincount(sample.ravel()).max() > _FLAT * sample.size and not is_turned:
        slopes *= 0
    (down, widening), (across, narrowing) = slopes
    # A homography that takes the axes to the points where the rows and the columns meet.
    to_places = np.array([(1, across, 0), (down, 1, 0), (-widening, -narrowing, 1)])
    points = mapped(np.linalg.inv(to_places), (cells.corners - centres.mean(0)) / side)
    start, size = points.min((0, 1)) - _MARGIN, np.ptp(points, axis=(0, 1)) + 2 * _MARGIN
    region = centres.mean(0) + side * mapped(to_places, start + UNIT * size)
    return look(
        grey, region, size, np.minimum(cell_sides, np.sqrt(_MOST_PIXELS / size.prod())).tolist()
    )


def _slopes(places: Float[np.ndarray, "cell 2"]) -> Float[np.ndarray, "2"]:
    """Returns the slope of the rows at the origin, and how it grows from row to row."""
    along, off = np.moveaxis(places[None] - places[:, None], -1, 0)
    is_next = (along > SAME_CELL) & (along < NEIGHBOUR) & (abs(off) < _STEEPEST * along)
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
