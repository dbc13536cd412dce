"""Fits a lattice to the cells of one puzzle, as a camera at any slant would see it.

On the page's own plane, the matrix's cells lie one unit apart. Its cells are equal, and so are the
candidates, which lie in even rows. Every corner that the locator guessed, and every edge that can
be measured, then speaks for all cells.
"""

import itertools
from typing import NamedTuple

import cv2
import numpy as np
from jaxtyping import Bool, Float

from scl_jax.core.panels import Picture
from scl_jax.pages import networks
from scl_jax.pages.cells import Group
from scl_jax.pages.plane import UNIT, Corners, Homography, axes_of, corners_of, mapped, sides_of, square_to, strips_of, warped
from scl_jax.pages.registration import FINE, shifts_within

Slots = Float[np.ndarray, "_cell 2"]  # A column and a row. A centred row may have half columns.

# In units of the plane: the errors to expect of a corner, of an edge, and of a picture that is
# upright, and how far a cell that shows no edges must be out of line before that is believed.
_CORNER_ERROR, _EDGE_ERROR, _UPRIGHT_ERROR, _OUT_OF_LINE = 0.03, 0.004, 0.002, 0.15
_STEPS, _MEASUREMENTS, _REGISTRATIONS = 6, 2, 3
_FIGURE_ERROR, _MARGIN, _MOST_GROWTH, _INK = 0.008, 1 / 16, 0.25, 40
_FRAMED = 0.4  # The least share of a group's edges that show.

# The axis that each side of a cell crosses, and its direction from the centre.
_AXES, _SIGNS = np.array([0, 1, 0, 1]), np.array([-1, -1, 1, 1])


class Lattice(NamedTuple):
    """Where a puzzle's cells lie in the picture.

    Attributes:
      corners: Of the inside of each frame: the matrix's, and then the candidates' in reading order.
      slots: Those of the candidates.
      is_framed: Whether the edges of the matrix's cells show, and those of the candidates.
    """

    corners: Corners
    slots: Slots
    is_framed: tuple[bool, ...]


class _Marks(NamedTuple):
    """Points of the picture that should lie on a side of a cell."""

    points: Float[np.ndarray, "mark 2"]
    cell: np.ndarray
    side: np.ndarray
    error: np.ndarray


def fit_lattice(grey: Picture, group: Group) -> Lattice:
    """Returns the cells that best agree with a group's, and with the edges in the picture."""
    rows = round(len(group.matrix) ** 0.5)
    grid = np.array(list(np.ndindex(rows, rows)), float)[:, ::-1]
    plane = _Plane(group.matrix, grid)
    plane.is_upright = bool(abs(axes_of(group.candidates)[:, (0, 1), (1, 0)]).max() < 1e-3)
    plane.fit(_corner_marks(group.matrix))
    slots, candidates = _in_slots(group.candidates, plane.to_plane)
    guesses = np.concatenate([group.matrix, candidates])
    guessed = _corner_marks(guesses)
    plane.add_candidates(slots)
    plane.fit(guessed)
    blocks = np.arange(len(grid) - 1), np.arange(len(grid), len(guesses))

    corners = plane.corners(guessed)
    for _ in range(_MEASUREMENTS):
        is_seen, points = measure_edges(grey, corners)
        is_framed = [bool(is_seen[block].mean() > _FRAMED) for block in blocks]
        framed = [k for block in itertools.compress(blocks, is_framed) for k in block]
        is_seen &= np.isin(np.arange(len(corners)), framed)[:, None]
        cell, side, _ = np.nonzero(np.stack([is_seen] * 2, axis=-1))
        edges = _Marks(points[is_seen].reshape(-1, 2), cell, side, np.full(len(cell), _EDGE_ERROR))
        plane.fit(marks := _joined(guessed, edges))
        corners = plane.corners(marks)

    bare = [block for block, has_frames in zip(blocks, is_framed, strict=True) if not has_frames]
    for _ in range(_REGISTRATIONS if bare else 0):
        moved = np.full_like(corners, np.nan)
        for block in bare:
            shifts = shifts_within(_ink_round(grey, corners[block], _MARGIN))
            moved[block] = corners[block] + shifts[:, None] @ axes_of(corners[block])
        plane.fit(_joined(marks, _corner_marks(moved, _FIGURE_ERROR)))
        corners = plane.corners(edges)
    for block in bare:
        cells = np.r_[block, len(block)] if block[0] == 0 else block
        square = _holding_all(grey, corners[block])
        corners[cells] = [mapped(square_to(x), square) for x in corners[cells]]
    return Lattice(corners, slots, tuple(is_framed))


def _joined(*marks: _Marks) -> _Marks:
    return _Marks(*map(np.concatenate, zip(*marks, strict=True)))


def _ink_round(grey: Picture, cells: Corners, margin: float) -> np.ndarray:
    """Returns how far each cell and its margin differ from the paper, at the scale `FINE`."""
    side, wider = round(FINE * (1 + 2 * margin)), UNIT * (1 + 2 * margin) - margin
    views = [warped(grey, square_to(mapped(square_to(x), wider)), (side, side)) for x in cells]
    return np.stack([cv2.absdiff(x, np.full_like(x, np.median(x[::3, ::3]))) for x in views])


def _holding_all(grey: Picture, cells: Corners) -> Float[np.ndarray, "4 2"]:
    """Moves and widens the unit square until it cuts through no figure of any of the cells."""
    rim, starts, ends = round(FINE * _MOST_GROWTH), [np.full(2, 0.5)], [np.full(2, 0.5)]
    for ink in _ink_round(grey, cells, _MOST_GROWTH):
        stats, centres = cv2.connectedComponentsWithStats(np.uint8(ink > _INK))[2:]
        start, end = stats[1:, :2], stats[1:, :2] + stats[1:, 2:4]
        is_whole = (start > 0).all(1) & (end < len(ink)).all(1)
        is_figure = (stats[1:, 2:4].max(1) > FINE / 8) | (abs(centres[1:] - len(ink) / 2).max(1) < 0.45 * FINE)
        is_own = is_whole & is_figure & (abs(centres[1:] - len(ink) / 2).max(1) < FINE / 2)
        starts += [*(start[is_own] - rim - 2) / FINE]
        ends += [*(end[is_own] - rim + 2) / FINE]
    start, end = np.min(starts, axis=0), np.max(ends, axis=0)
    sides = np.median(sides_of(cells), axis=0)
    size = max(sides.mean(), *(end - start) * sides) / sides
    return np.clip(0.5, end - size / 2, start + size / 2) + (UNIT - 0.5) * size


def measure_edges(
    grey: Picture, cells: Corners
) -> tuple[Bool[np.ndarray, "cell side"], Float[np.ndarray, "cell side place 2"]]:
    """Returns which sides of some cells have an edge near them, and two points on each edge."""
    strips, ends = strips_of(grey, cells)
    pixels = networks.inputs_of(strips.reshape(-1, *strips.shape[2:]))
    is_seen, logits = networks.measure(networks.shipped, pixels)
    rows = np.arange(networks.STRIP_ROWS)
    is_near = abs(rows - logits.argmax(-1, keepdims=True)) <= 2
    depths = (networks.softmax(np.where(is_near, logits, -np.inf)) @ rows + 0.5) / len(rows)
    outer, inner = np.moveaxis(ends, -2, 0)
    return (is_seen > 0).reshape(-1, 4), outer + depths.reshape(-1, 4, 2, 1) * (inner - outer)


def _corner_marks(cells: Corners, error: float = _CORNER_ERROR) -> _Marks:
    """Each corner lies on two sides."""
    corner, side = np.array([(0, 3, 0, 1, 1, 2, 2, 3), (0, 0, 1, 1, 2, 2, 3, 3)])
    found = np.flatnonzero(np.isfinite(cells).all((1, 2)))
    points, cell = cells[found][:, corner].reshape(-1, 2), found.repeat(len(side))
    return _Marks(points, cell, np.tile(side, len(found)), np.full(len(cell), error))


def _in_slots(cells: Corners, to_plane: Homography) -> tuple[Slots, Corners]:
    """Puts the candidates into reading order. A slot that they pass over gets NaN."""
    corners = mapped(to_plane, cells)
    (xs, ys), (width, height) = corners.mean(1).T, np.median(np.ptp(corners, axis=1), axis=0)
    order = np.argsort(ys)
    rows = np.split(order, 1 + np.flatnonzero(np.diff(ys[order]) > height / 2))
    rows = [row[np.argsort(xs[row])] for row in rows]
    steps = np.concatenate([np.diff(xs[row]) for row in rows])
    pitch = np.quantile(steps, 0.4) if len(steps) else 2 * width
    columns = []
    for row in rows:
        start = np.rint(2 * (xs[row[0]] - xs.min()) / pitch) / 2
        columns.append(start + np.r_[0, np.rint(np.diff(xs[row]) / pitch).clip(1).cumsum()])
    last, slots, found = max(map(max, columns)), [], []
    for number, (row, own) in enumerate(zip(rows, columns, strict=True)):
        is_centred = own[0] % 1 or own[0] + own[-1] == last
        end = own[-1] if is_centred or number == len(rows) - 1 else last
        seen = dict(zip(own, cells[row], strict=True))
        for column in np.arange(own[0] if is_centred else 0, end + 0.5):
            slots.append((column, number))
            found.append(seen.get(column, UNIT * np.nan))
    return np.array(slots), np.array(found)


class _Plane:
    """A homography from the picture to the page, and the lattice there.

    Along each axis, four numbers give the lattice: half the side of the matrix's cells, and the
    candidates' first centre, their pitch and half their side.
    """

    def __init__(self, matrix: Corners, grid: Slots) -> None:
        is_seen = np.isfinite(matrix).all((1, 2))
        centres = np.c_[matrix[is_seen].mean(1), np.ones(is_seen.sum())]
        # It works on points that this first, affine guess has brought near to their places.
        self._rough = np.r_[np.linalg.lstsq(centres, grid[is_seen])[0].T, [(0, 0, 1)]]
        lengths = np.linalg.norm(self._rough[:2, :2], axis=1)
        self._rough[:2, :2] = np.diag(lengths)
        self._rough[:2, 2] = grid[is_seen].mean(0) - lengths * centres[:, :2].mean(0)
        self._homography, self._lattice = np.eye(3), np.zeros((2, 4))
        self._grid, self._slots = grid, np.zeros((0, 2))

    @property
    def to_plane(self) -> Homography:
        return self._homography @ self._rough

    def add_candidates(self, slots: Slots) -> None:
        self._slots = slots

    def _sides(self) -> tuple[Float[np.ndarray, "cell side"], Float[np.ndarray, "cell side 8"]]:
        """Each side lies at a fixed place, plus some multiple of each of the lattice's numbers."""
        count = len(self._grid)
        fixed = np.concatenate([self._grid, 0 * self._slots])[:, _AXES]
        factors = np.zeros((len(fixed), 4, 4))
        factors[:count, :, 0] = factors[count:, :, 3] = _SIGNS
        factors[count:, :, 1], factors[count:, :, 2] = 1, self._slots[:, _AXES]
        by_axis = np.einsum("sa,csn->csan", np.eye(2)[_AXES], factors)
        return fixed, by_axis.reshape(-1, 4, 8)

    def _misses(self, marks: _Marks) -> Float[np.ndarray, " mark"]:
        fixed, factors = self._sides()
        wanted = (fixed + factors @ self._lattice.ravel())[marks.cell, marks.side]
        return mapped(self.to_plane, marks.points)[np.arange(len(wanted)), _AXES[marks.side]] - wanted

    def fit(self, marks: _Marks) -> None:
        """Gauss-Newton steps, which trust a mark less the further it misses."""
        points = np.c_[mapped(self._rough, marks.points), np.ones(len(marks.points))]
        on_axis, factors = np.eye(2)[_AXES[marks.side]], self._sides()[1][marks.cell, marks.side]
        slant = [1, 3, 6, 7]  # The homography's entries that are 0 for an upright picture.
        for step in range(_STEPS):
            scaled = points / (points @ self._homography[2])[:, None]
            places = (scaled @ self._homography[:2].T * on_axis).sum(1, keepdims=True)
            affine = np.einsum("ma,mx->max", on_axis, scaled).reshape(-1, 6)
            slopes = np.r_[np.c_[affine, -places * scaled[:, :2], -factors], np.eye(16)[slant]]
            misses = np.r_[self._misses(marks), self._homography.flat[slant]]
            errors = np.r_[marks.error, [_UPRIGHT_ERROR] * len(slant)]
            tolerance = 2 * errors * (1 if step >= 2 else 30)
            weights = 1 / errors / np.hypot(1, misses / tolerance)
            if self.is_upright and _EDGE_ERROR not in marks.error:
                weights[-len(slant) :] = 1e5
            elif step < 2:
                weights[-len(slant) :] = 1
            change = np.linalg.lstsq(slopes * weights[:, None], -misses * weights, rcond=1e-8)[0]
            self._homography += np.r_[change[:8], 0].reshape(3, 3)
            self._lattice += change[8:].reshape(2, 4)

    def corners(self, marks: _Marks) -> Corners:
        """Returns the lattice's cells. Each moves by as much as its marks agree that it should."""
        fixed, factors = self._sides()
        boxes, misses = fixed + factors @ self._lattice.ravel(), self._misses(marks)

        def shifts(error: float) -> Float[np.ndarray, "cell end axis"]:
            sums, counts = np.zeros((2, *boxes.shape))
            np.add.at(sums, (marks.cell, marks.side), misses * (marks.error == error))
            np.add.at(counts, (marks.cell, marks.side), marks.error == error)
            return (sums / np.where(counts, counts, np.nan)).reshape(-1, 2, 2)

        by_corners, by_edges = shifts(_CORNER_ERROR).mean(1), shifts(_EDGE_ERROR)
        shift = np.where(abs(by_corners) > _OUT_OF_LINE, by_corners, 0)
        do_agree = np.ptp(by_edges, axis=1) < 4 * _EDGE_ERROR
        shift = np.where(do_agree, by_edges.mean(1), shift)
        return mapped(np.linalg.inv(self.to_plane), corners_of(boxes + np.tile(shift, 2)))
