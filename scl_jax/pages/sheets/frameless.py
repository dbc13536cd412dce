"""Finds a puzzle that has no frames, from where its shapes lie.

The shapes of a puzzle recur at a few places in each panel, its slots. So the matrix is the
lattice that folds its shapes onto the fewest slots.
"""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from einops import rearrange
from jaxtyping import Float, Integer

from scl_jax.core.geometry import CANDIDATES, CONTEXT, STANDARD
from scl_jax.pages.sheets import marks
from scl_jax.pages.sheets.marks import Circles, Shapes
from scl_jax.pages.sheets.matching import STRAY, ZOOMS, Values, bell, clusters, zoom_scores
from scl_jax.pages.sheets.page import (
    CELLS,
    FEWEST_CANDIDATES,
    Boxes,
    Page,
    Points,
    around,
    contain,
    pitch_of,
    sizes,
)

_MOST_SHAPES, _MOST_COLUMNS = 200, 14
_LEVEL, _LEVEL_IN_PIXELS = 0.1, 0.7  # Of the usual radius. Shapes so nearly level are in one row.
_OBLONG = 3  # The largest ratio of the matrix's sides.
_WIDEST = 0.74  # Of the pitch: from the centre of a panel's first slot to that of its last.
_STRAYS = 2  # So many shapes above the matrix may be letters of a title.
_TRIED = 4  # The best lattices along each axis.
_FULLEST, _EMPTIEST = 0.93, 0.78  # The share of a panel's side that its shapes are to span.

# A matrix scores 1 for each of its shapes.
_COST_OF_A_SLOT, _COST_OF_UNEQUAL_PITCHES = 2.5, 5
_FOR_COMING_FIRST = 2  # For lying above the candidates, or to their left.
_COST_OF_OVERHANG, _FREE_OVERHANG = 8, 0.12  # Both count in sides of a cell, off the page.


def matrices_among(page: Page, shapes: Shapes) -> list[tuple[float, Boxes]]:
    """Returns a score and the cells of each matrix that the shapes may form."""
    outer = marks.outer(shapes)
    if not CONTEXT + FEWEST_CANDIDATES <= len(outer) <= _MOST_SHAPES:
        return []
    return [
        (score + bonus - _COST_OF_OVERHANG * max(page.overhang(cells) - _FREE_OVERHANG, 0), cells)
        for block, bonus in _blocks(outer)
        for score, cells in _matrices(block)
    ]


def _tolerance_of(shapes: Circles) -> float:
    """Returns by how many pixels the shapes of one row or column may be out of line."""
    return _LEVEL * float(np.median(shapes[:, 2])) + _LEVEL_IN_PIXELS


def _blocks(shapes: Circles) -> Iterator[tuple[Circles, float]]:
    """Yields the shapes that lie above, left of, or right of each gutter, with a bonus."""
    for axis, sign in ((1, 1), (0, 1), (0, -1)):
        ordered = shapes[np.argsort(sign * shapes[:, axis])]
        gutters = 1 + np.flatnonzero(np.diff(sign * ordered[:, axis]) > np.median(shapes[:, 2]))
        starts = [0, *gutters[gutters <= _STRAYS]]
        for start, stop in itertools.product(starts, gutters):
            if stop - start >= CONTEXT and len(shapes) - stop >= FEWEST_CANDIDATES:
                spans = np.ptp(ordered[start:stop, :2], axis=0)
                if spans.max() < _OBLONG * spans.min():
                    yield ordered[start:stop], _FOR_COMING_FIRST if sign > 0 else 0


def _matrices(block: Circles) -> Iterator[tuple[float, Boxes]]:
    tolerance = _tolerance_of(block)
    for lattice in itertools.product(*(_lattices(x, tolerance) for x in block.T[:2])):
        origin, pitch = np.transpose(lattice)
        cells = np.rint((block[:, :2] - origin) / pitch)
        if set(cells @ (1, STANDARD.columns)) != set(range(CONTEXT)):
            continue
        slots = block[:, :2] - origin - cells * pitch
        is_near = abs(slots[:, None] - slots[None]).max(2) < 2 * tolerance
        spans, reach = np.ptp(slots, axis=0), 2 * (abs(slots) + block[:, 2:]).max()
        score = len(block) - _COST_OF_A_SLOT * (1 / is_near.sum(1)).sum()
        score -= _COST_OF_UNEQUAL_PITCHES * abs(np.log(pitch[0] / pitch[1]))
        if spans.min() < tolerance or np.ptp(spans) < 2 * tolerance:  # A row, or a square.
            score += 1
        if reach < pitch.min() + 2 * tolerance:
            side = np.clip(pitch.min() * _FULLEST, reach / _FULLEST, reach / _EMPTIEST)
            yield score, around(origin + CELLS * pitch, min(side, max(pitch.min(), reach)))


def _lattices(values: Values, tolerance: float) -> list[tuple[float, float]]:
    """Returns the first cell's centre and the pitch, for the best ways to make three cells."""
    columns, _ = clusters(values, tolerance)
    if not STANDARD.columns <= len(columns) <= _MOST_COLUMNS:
        return []
    gaps = np.subtract.outer(columns, columns).ravel()
    pitches, _ = clusters(np.r_[gaps, gaps / 2].clip(0), tolerance / 2)
    span, found = np.ptp(columns), []
    for pitch in pitches[(pitches > span / (2 + _WIDEST)) & (pitches < span / (2 - _WIDEST))]:
        # A cell starts just before one of the slots.
        starts = clusters((columns - columns[0] - tolerance) % -pitch, tolerance)[0]
        places = columns[None] - columns[0] - starts[:, None] + tolerance
        all_cells, all_slots = np.divmod(places, pitch)
        fits = (all_cells[:, 0] == 0) & (all_cells == 1).any(1) & (all_cells[:, -1] == 2)
        fits &= np.ptp(all_slots, axis=1) < _WIDEST * pitch
        for cells, slots in zip(all_cells[fits], all_slots[fits], strict=True):
            origin = (columns - cells * pitch)[[slots.argmin(), slots.argmax()]].mean()
            distinct = clusters(slots, tolerance)[0]
            misfit = abs(slots[:, None] - distinct[None]).min(1).mean() / tolerance
            found.append((len(distinct) + np.ptp(slots) / pitch + misfit, origin, pitch))
    return [x[1:] for x in sorted(found)[:_TRIED]]


# The candidates are the grid that puts their shapes on the context's slots.

# Scores are log odds.
_HABIT, _HABIT_NOISE = 1.5, 0.02  # For the matrix's own pitch, and its error.
_SAME_SIZE = 3  # For candidates as large as the matrix's cells.
_COST_OF_CROWDING, _COST_OF_SPREADING = 5, 1  # For each unit of the logarithm of another pitch.
_COST_OF_A_CELL, _COST_OF_A_BLANK = 0.5, 1.5
_TRIED_ROWS = 4  # The likeliest numbers of rows.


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
        zoom, steps, origin, end = np.broadcast_arrays(
            rearrange(ZOOMS, "zoom -> zoom 1 1 1"),
            rearrange(np.arange(CANDIDATES), "steps -> 1 steps 1 1"),
            rearrange(first, "zoom first -> zoom 1 first 1"),
            rearrange(last, "zoom last -> zoom 1 1 last"),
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
        columns: Float[np.ndarray, " column"],
        counts: Integer[np.ndarray, " column"],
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
        scores -= _COST_OF_OVERHANG * (beyond + 0.5 - _FREE_OVERHANG).clip(0)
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
    given = marks.outer(context)
    if len(given) < CONTEXT / 2:
        return matrix[:0]
    shapes = shapes[(shapes[:, 2] > ZOOMS[0] * given[:, 2].min()) | marks.is_inner(shapes)]
    others = marks.outer(shapes)
    if not FEWEST_CANDIDATES <= len(others) <= _MOST_SHAPES:
        return matrix[:0]
    side, tolerance = sizes(matrix)[0, 0], _tolerance_of(given)
    reach = 2 * (abs(given[:, :2]) + given[:, 2:]).max()
    # A slot that the context never fills mostly lies opposite one that it does.
    slots = [clusters(np.r_[x, -x], tolerance)[0] for x in given.T[:2]]
    axes = zip(slots, pitch_of(matrix), page.grey.shape[::-1], strict=True)
    across, down = (_Axis(*axis, reach, side, tolerance) for axis in axes)

    of_zooms = zoom_scores(context, shapes) + np.where(ZOOMS == 1, _SAME_SIZE, 0)
    rows = down.fit(others[:, 1])
    rows = rows._replace(scores=rows.scores + of_zooms[:, None])
    best, cells = -np.inf, matrix[:0]
    for steps in np.argsort(-rows.scores.max(0))[:_TRIED_ROWS].tolist():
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
        zoom = int(scores.argmax())
        xs, ys = columns.middles(zoom, steps), rows.middles(zoom, down)
        full = [(x, y) for y in ys[: max(down, 1)] for x in xs]
        lengths_of_last_row = range(1, len(xs) + 1) if down else [0]
        for last in lengths_of_last_row:
            if not FEWEST_CANDIDATES <= len(full) + last <= CANDIDATES or scores[zoom] == -np.inf:
                continue
            for shift in {0, (xs[-1] - xs[last - 1]) / 2}:
                middles = np.array(full + [(x + shift, ys[-1]) for x in xs[:last]])
                slots = np.add.outer(xs[:last] + shift, ZOOMS[zoom] * across.slots).ravel()
                misses = abs(shapes[is_last, :1] - slots[None]).min(1, initial=np.inf)
                fit = np.log(STRAY + bell(misses, across.tolerance)).sum()
                yield scores[zoom] + fit, ZOOMS[zoom], middles
