"""The lattice in which a puzzle's cells lie, as a camera at any slant would see it.

On the page's own plane, the matrix's cells lie one unit apart. They are equal, and so are the
candidates, which lie in even rows. So whatever shows where one cell's side is speaks for all cells.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Integer

from scl_jax.pages.plane import Corners, Homography, corners_of, mapped

Slots = Float[np.ndarray, "_cell 2"]  # A column and a row. A centred row may have half columns.

# The errors to expect, in units of the plane: of a corner that the locator guessed, of one that a
# cell's figures give, and of a measured edge.
GUESSED, REGISTERED, MEASURED = 0.03, 0.008, 0.004

_UPRIGHT = 0.002  # A smaller slant is taken for none.
_SLANT = [1, 3, 6, 7]  # The entries of a homography that are 0 for an upright picture.
_OUT_OF_LINE = 0.15  # A cell whose edges do not show must be so far out before that is believed.
_STEPS, _TRUSTING_STEPS = 6, 2
# The axis that the left, top, right and bottom of a cell cross, and their ways from its centre.
_AXES, _SIGNS = np.array([0, 1, 0, 1]), np.array([-1, -1, 1, 1])


class Marks(NamedTuple):
    """Points of the picture, each of which should lie on one side of one cell."""

    points: Float[np.ndarray, "mark 2"]
    cell: Integer[np.ndarray, " mark"]
    side: Integer[np.ndarray, " mark"]
    error: Float[np.ndarray, " mark"]

    @classmethod
    def at_corners(cls, cells: Corners, error: float) -> "Marks":
        """Each corner lies on two sides. A cell that is NaN gives none."""
        corner, side = np.array([(0, 3, 0, 1, 1, 2, 2, 3), (0, 0, 1, 1, 2, 2, 3, 3)])
        found = np.flatnonzero(np.isfinite(cells).all((1, 2)))
        points, cell = cells[found][:, corner].reshape(-1, 2), found.repeat(len(side))
        return cls(points, cell, np.tile(side, len(found)), np.full(len(cell), error))

    def joined(self, other: "Marks") -> "Marks":
        """Returns these and the others."""
        return Marks(*map(np.concatenate, zip(self, other, strict=True)))


class Lattice:
    """A homography from the picture to the page, and the cells there.

    Along each axis, four numbers give the cells: half the side of the matrix's, and the candidates'
    first centre, their pitch and half their side.

    Args:
      matrix: A guess at its cells, in reading order.
      is_upright: Whether the picture seems to be so. Only measured edges can then slant it.

    Attributes:
      slots: Those of the candidates, once they are known. Their cells follow the matrix's.
    """

    def __init__(self, matrix: Corners, is_upright: bool) -> None:
        rows = round(len(matrix) ** 0.5)
        self._grid = np.array(list(np.ndindex(rows, rows)), float)[:, ::-1]
        self.slots: Slots = np.zeros((0, 2))
        self._is_upright = is_upright
        # The fit works on points that a first scale and shift have brought near to their places.
        is_seen = np.isfinite(matrix).all((1, 2))
        centres, places = matrix[is_seen].mean(1), self._grid[is_seen]
        scale = places.std(0) / centres.std(0)
        self._rough = np.diag([*scale, 1])
        self._rough[:2, 2] = places.mean(0) - scale * centres.mean(0)
        self._homography, self._numbers = np.eye(3), np.zeros(8)
        self.fit(Marks.at_corners(matrix, GUESSED))

    @property
    def to_plane(self) -> Homography:
        """Takes a point of the picture to the page's plane."""
        return self._homography @ self._rough

    def fit(self, marks: Marks) -> None:
        """Takes Gauss-Newton steps. The later ones trust a mark less, the further it misses."""
        points = np.c_[mapped(self._rough, marks.points), np.ones(len(marks.points))]
        on_axis, factors = np.eye(2)[_AXES[marks.side]], self._sides()[1][marks.cell, marks.side]
        errors = np.r_[marks.error, [_UPRIGHT] * len(_SLANT)]
        for step in range(_STEPS):
            scaled = points / (points @ self._homography[2:].T)
            places = (scaled @ self._homography[:2].T * on_axis).sum(1, keepdims=True)
            affine = np.einsum("ma,mx->max", on_axis, scaled).reshape(-1, 6)
            slopes = np.r_[np.c_[affine, -places * scaled[:, :2], -factors], np.eye(16)[_SLANT]]
            misses = np.r_[self._misses(marks), self._homography.flat[_SLANT]]
            is_trusting = step < _TRUSTING_STEPS
            weights = 1 / errors / np.hypot(1, misses / errors / (60 if is_trusting else 2))
            if self._is_upright and MEASURED not in marks.error:
                weights[-len(_SLANT) :] = 1e5
            elif is_trusting:
                weights[-len(_SLANT) :] = 1
            change = np.linalg.lstsq(slopes * weights[:, None], -misses * weights, rcond=1e-8)[0]
            self._homography += np.r_[change[:8], 0].reshape(3, 3)
            self._numbers += change[8:]

    def corners(self, marks: Marks) -> Corners:
        """Returns the cells. Each leaves its place by as much as its marks agree that it should."""
        boxes, misses = self._boxes(), self._misses(marks)

        def shifts(error: float) -> Float[np.ndarray, "cell end axis"]:
            sums, counts = np.zeros((2, *boxes.shape))
            np.add.at(sums, (marks.cell, marks.side), misses * (marks.error == error))
            np.add.at(counts, (marks.cell, marks.side), marks.error == error)
            return (sums / np.where(counts, counts, np.nan)).reshape(-1, 2, 2)

        by_corners, by_edges = shifts(GUESSED).mean(1), shifts(MEASURED)
        is_in_place = (abs(by_edges) < 4 * MEASURED).any(1)
        shift = np.where((abs(by_corners) > _OUT_OF_LINE) & ~is_in_place, by_corners, 0)
        shift = np.where(np.ptp(by_edges, axis=1) < 4 * MEASURED, by_edges.mean(1), shift)
        return mapped(np.linalg.inv(self.to_plane), corners_of(boxes + np.tile(shift, 2)))

    def _sides(self) -> tuple[Float[np.ndarray, "cell side"], Float[np.ndarray, "cell side 8"]]:
        """Each side lies at a fixed place, plus some multiple of each of the lattice's numbers."""
        count = len(self._grid)
        fixed = np.concatenate([self._grid, 0 * self.slots])[:, _AXES]
        factors = np.zeros((len(fixed), 4, 4))
        factors[:count, :, 0] = factors[count:, :, 3] = _SIGNS
        factors[count:, :, 1], factors[count:, :, 2] = 1, self.slots[:, _AXES]
        return fixed, np.einsum("sa,csn->csan", np.eye(2)[_AXES], factors).reshape(-1, 4, 8)

    def _boxes(self) -> Float[np.ndarray, "cell side"]:
        fixed, factors = self._sides()
        return fixed + factors @ self._numbers

    def _misses(self, marks: Marks) -> Float[np.ndarray, " mark"]:
        found = mapped(self.to_plane, marks.points)[np.arange(len(marks.side)), _AXES[marks.side]]
        return found - self._boxes()[marks.cell, marks.side]
