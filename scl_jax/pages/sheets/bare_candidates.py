"""Finds candidates that have no frames: the grid that puts their shapes on the context's slots."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from scl_jax.core.geometry import CANDIDATES, CONTEXT
from scl_jax.pages.sheets import marks
from scl_jax.pages.sheets.bare_matrix import (
    COST_OF_OVERHANG,
    FREE_OVERHANG,
    MOST_SHAPES,
    tolerance_of,
)
from scl_jax.pages.sheets.boxes import FEWEST_CANDIDATES, Boxes, Points, around, contain, sizes
from scl_jax.pages.sheets.marks import Circles, Shapes
from scl_jax.pages.sheets.matching import STRAY, ZOOMS, Values, bell, clusters, zoom_scores
from scl_jax.pages.sheets.page import Page

# Scores are log odds.
_HABIT, _HABIT_NOISE = 1.5, 0.02  # For the matrix's own pitch, and its error.
_SAME_SIZE = 3  # For candidates as large as the matrix's cells.
_COST_OF_CROWDING, _COST_OF_SPREADING = 5, 1  # For each unit of the logarithm of another pitch.
_COST_OF_A_CELL, _COST_OF_A_BLANK = 0.5, 1.5
_TRIED = 4  # The likeliest numbers of rows.


class _Fit(NamedTuple):
    """The best row of cells along one axis, for each zoom and number of steps between cells."""

    scores: Float[np.ndarray, "zoom steps"]
    origins: Float[np.ndarray, "zoom steps"]
    pitches: Float[np.ndarray, "zoom steps"]

    def middles(self, zoom: int, steps: int) -> Values:
        return self.origins[zoom, steps] + self.pitches[zoom, steps] * np.arange(steps + 1)


class _Axis(NamedTuple):
    """The matrix along one axis, in pixels.

    Attributes:
      slots: From a cell's centre.
      reach: The room that a panel's shapes need.
      side: Of a cell.
      length: Of the page.
    """

    slots: Values
    pitch: float
    length: int
    reach: float
    side: float
    tolerance: float

    def fit(self, values: Values) -> _Fit:
        """Tries each way to put one of the first two columns, and one of the last, on a slot."""
        columns, counts = clusters(values, self.tolerance)
        zoomed = np.outer(ZOOMS, self.slots)[:, None]
        first, last = (
            (x[:, None] - zoomed).reshape(len(ZOOMS), -1) for x in (columns[:2], columns[-2:])
        )
        # The axes are those of the zoom, the steps, the first cell's centre, and the last one's.
        zoom, steps, origin, end = np.broadcast_arrays(
            ZOOMS[:, None, None, None],
            np.arange(CANDIDATES)[:, None, None],
            first[:, None, :, None],
            last[:, None, None],
        )
        pitch = np.where(steps, (end - origin) / steps.clip(1), zoom * self.pitch)
        has_room = pitch > zoom * self.reach - 2 * self.tolerance
        scores = np.full(pitch.shape, -np.inf)
        rows = (x[has_room].astype(np.float32) for x in (zoom, steps, origin, pitch))
        scores[has_room] = self._scores(columns.astype(np.float32), counts, *rows)
        flat = [x.reshape(len(ZOOMS), CANDIDATES, -1) for x in (scores, origin, pitch)]
        best = flat[0].argmax(2)[..., None]
        return _Fit(*(np.take_along_axis(x, best, 2)[..., 0] for x in flat))

    def _scores(
        self,
        columns: Values,
        counts: Values,
        zoom: Values,
        steps: Values,
        origin: Values,
        pitch: Values,
    ) -> Values:
        """Scores many rows of cells. Only one may be empty, and at a cost."""
        places = columns[None] - origin[:, None]
        cells = np.rint(places / pitch[:, None]).clip(0, steps[:, None])
        offsets = places - cells * pitch[:, None]
        misses = np.min([abs(offsets - zoom[:, None] * slot) for slot in self.slots], axis=0)
        scores = np.log(STRAY + bell(misses, self.tolerance)) @ np.sqrt(counts)
        stretch = np.log(pitch / (zoom * self.pitch))
        scores += _HABIT * bell(stretch, _HABIT_NOISE) - _COST_OF_A_CELL * steps
        scores -= np.maximum(_COST_OF_SPREADING * stretch, -_COST_OF_CROWDING * stretch)
        beyond = np.maximum(-origin, origin + steps * pitch - self.length) / (zoom * self.side)
        scores -= COST_OF_OVERHANG * (beyond + 0.5 - FREE_OVERHANG).clip(0)
        empty = steps - (np.diff(cells) > 0).sum(1)
        return np.where(empty <= 1, scores - _COST_OF_A_BLANK * empty, -np.inf)


def candidates_among(page: Page, shapes: Shapes, context: Shapes, matrix: Boxes) -> Boxes:
    """Returns the cells of the likeliest grid, or none.

    Args:
      page: No cell is likely to reach off it.
      shapes: Those outside the matrix.
      context: Those of the matrix, in pixels from the centres of their cells.
      matrix: Its cells.
    """
    if len(given := marks.outer(context)) < CONTEXT / 2:
        return matrix[:0]
    shapes = shapes[(shapes[:, 2] > ZOOMS[0] * given[:, 2].min()) | marks.is_inner(shapes)]
    if not FEWEST_CANDIDATES <= len(others := marks.outer(shapes)) <= MOST_SHAPES:
        return matrix[:0]
    side, tolerance = sizes(matrix)[0, 0], tolerance_of(given)
    reach = 2 * (abs(given[:, :2]) + given[:, 2:]).max()
    # A slot that the context never fills mostly lies opposite one that it does.
    slots = [clusters(np.r_[x, -x], tolerance)[0] for x in given.T[:2]]
    axes = zip(slots, matrix[4, :2] - matrix[0, :2], page.grey.shape[::-1], strict=True)
    across, down = (_Axis(*axis, reach, side, tolerance) for axis in axes)

    of_zooms = zoom_scores(context, shapes) + _SAME_SIZE * (ZOOMS == 1)
    rows = down.fit(others[:, 1])
    rows = rows._replace(scores=rows.scores + of_zooms[:, None])
    best, cells = -np.inf, matrix[:0]
    for steps in np.argsort(-rows.scores.max(0))[:_TRIED]:
        for score, zoom, middles in _grids(others, across, rows, steps):
            boxes = around(middles, side * zoom)
            is_held = contain(boxes, others[:, :2])
            score += np.log(STRAY) * (~is_held.any(0)).sum()
            is_blank = is_held.sum(1) == 0
            score -= _COST_OF_A_BLANK * is_blank.sum()
            if score > best and is_blank.sum() <= 1 and not is_blank[-1]:
                best, cells = score, boxes
    return cells


def _grids(
    shapes: Circles, across: _Axis, rows: _Fit, down: int
) -> Iterator[tuple[float, float, Points]]:
    """Yields a score, a zoom and the centres of each grid that has `down` + 1 rows.

    The last of several rows may be short, and then lies to the left or in the middle.
    """
    so_far = rows.scores[:, down]
    levels = rows.middles(int(so_far.argmax()), down)
    is_last = (abs(shapes[:, 1:2] - levels[None]).argmin(1) == down) & (down > 0)
    if so_far.max() == -np.inf or is_last.all():
        return
    columns = across.fit(shapes[~is_last, 0])
    for steps, scores in enumerate((columns.scores + so_far[:, None]).T):
        zoom = scores.argmax()
        xs, ys = columns.middles(zoom, steps), rows.middles(zoom, down)
        full = [(x, y) for y in ys[: max(down, 1)] for x in xs]
        for last in range(1, len(xs) + 1) if down else (0,):
            if not FEWEST_CANDIDATES <= len(full) + last <= CANDIDATES or scores[zoom] == -np.inf:
                continue
            for shift in {0, (xs[-1] - xs[last - 1]) / 2}:
                middles = np.array(full + [(x + shift, ys[-1]) for x in xs[:last]])
                slots = np.add.outer(xs[:last] + shift, ZOOMS[zoom] * across.slots).ravel()
                misses = abs(shapes[is_last, :1] - slots[None]).min(1, initial=np.inf)
                fit = np.log(STRAY + bell(misses, across.tolerance)).sum()
                yield scores[zoom] + fit, ZOOMS[zoom], middles
