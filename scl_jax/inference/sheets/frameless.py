"""Finds panels that have no frames, from where their shapes lie.

The shapes of a puzzle recur at a few places in each panel, its slots. So the matrix is the
lattice that folds its shapes onto the fewest slots, and the candidates are the grid that puts
theirs on those same slots.
"""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from data_builders.common.examples import CANDIDATES, CONTEXT
from scl_jax.inference.sheets.boxes import CELLS, Boxes, around, contain, sizes
from scl_jax.inference.sheets.marks import Circles, Shapes
from scl_jax.inference.sheets.matching import ZOOMS, bell, clusters, zoom_scores
from scl_jax.inference.sheets.page import Page

Values = Float[np.ndarray, " value"]

FEWEST_CANDIDATES = 4
_MOST_SHAPES, _MOST_COLUMNS = 200, 14
_LEVEL, _LEVEL_IN_PIXELS = 0.1, 0.7  # Of the usual radius. Shapes so nearly level are in one row.
_OBLONG = 3  # The largest ratio of the matrix's sides.
_WIDEST = 0.74  # Of the pitch: from the centre of a panel's first slot to that of its last.
_STRAYS = 2  # So many shapes above the matrix may be letters of a title.
_TRIED = 4  # The best lattices along each axis, and the best numbers of rows of candidates.
_COST_OF_A_SLOT, _COST_OF_UNEQUAL_PITCHES = 1.5, 5  # In shapes.
_FOR_COMING_FIRST = 2
_COST_OF_OVERHANG, _FREE_OVERHANG = 8, 0.12  # For each side of a cell, and in sides.
_FULLEST, _EMPTIEST = 0.93, 0.72  # The share of a panel's side that its shapes are to span.

_STRAY = 0.02  # The chance that a candidate's shape is at none of the context's slots.
_HABIT, _HABIT_NOISE = 1.5, 0.02  # The log odds for the matrix's own zoom, and for its pitch.
_COST_OF_A_CELL = 0.5


def matrices_among(page: Page, shapes: Shapes) -> list[tuple[float, Boxes]]:
    """Returns a score and the nine cells of each matrix that the shapes may form."""
    if not CONTEXT + FEWEST_CANDIDATES <= len(outer := _outer(shapes)) <= _MOST_SHAPES:
        return []
    blocks = _blocks(outer)
    return [
        (score + bonus - _cost_of_overhang(page, x), x)
        for block, bonus in blocks
        for score, x in _matrices(block)
    ]


def candidates_among(page: Page, shapes: Shapes, context: Shapes, matrix: Boxes) -> Boxes:
    """Returns the cells of a grid that holds the shapes.

    Args:
      page: No cell is likely to reach off it.
      shapes: Those outside the matrix.
      context: Those of the matrix, in sides of a cell, and from its centre.
      matrix: Its cells.
    """
    side, pitch = sizes(matrix)[0, 0], matrix[4, :2] - matrix[0, :2]
    context = context * (side, side, side, 1)
    if len(given := _outer(context)) < CONTEXT / 2:
        return matrix[:0]
    shapes = shapes[(shapes[:, 2] > ZOOMS[0] * given[:, 2].min()) | (shapes[:, 3] > 0)]
    if not FEWEST_CANDIDATES <= len(others := _outer(shapes)) <= _MOST_SHAPES:
        return matrix[:0]
    tolerance, slots = _tolerance(given), given[:, :2]
    reach = 2 * (abs(slots) + given[:, 2:]).max()
    across, down = (
        _Axis(
            clusters(np.r_[x, -x], tolerance)[0],
            reach,
            pitch[k],
            tolerance,
            side,
            page.grey.shape[1 - k],
        )
        for k, x in enumerate(slots.T)
    )
    of_zooms = zoom_scores(context, shapes) + _HABIT * (ZOOMS == 1)
    rows = down.fit(others[:, 1])
    best, cells = -np.inf, matrix[:0]
    for count in np.argsort(-(rows.scores + of_zooms[:, None]).max(0))[:_TRIED]:
        for score, zoom, middles in _grids(others, across, rows, count, of_zooms):
            boxes = around(middles, side * zoom)
            is_held = contain(boxes, others[:, :2])
            score += np.log(_STRAY) * (~is_held.any(0)).sum()
            if score > best and is_held.any(1).all():
                best, cells = score, boxes
    return cells


def _cost_of_overhang(page: Page, cells: Boxes) -> float:
    return _COST_OF_OVERHANG * max(page.overhang(cells) - _FREE_OVERHANG, 0)


def _outer(shapes: Shapes) -> Circles:
    return shapes[shapes[:, 3] == 0, :3]


# The matrix


def _blocks(shapes: Circles) -> Iterator[tuple[Circles, float]]:
    """Yields the shapes that lie above, left of, or right of each gutter, if they are square."""
    for axis, sign in ((1, 1), (0, 1), (0, -1)):
        ordered = shapes[np.argsort(sign * shapes[:, axis])]
        gutters = 1 + np.flatnonzero(np.diff(sign * ordered[:, axis]) > np.median(shapes[:, 2]))
        starts = [0, *gutters[gutters <= _STRAYS]]
        for start, stop in itertools.product(starts, gutters):
            if stop - start >= CONTEXT and len(shapes) - stop >= FEWEST_CANDIDATES:
                spans = np.ptp(ordered[start:stop, :2], axis=0)
                if spans.max() < _OBLONG * spans.min():
                    yield ordered[start:stop], _FOR_COMING_FIRST * (sign > 0)


def _matrices(block: Circles) -> Iterator[tuple[float, Boxes]]:
    tolerance = _tolerance(block)
    for lattice in itertools.product(*(_lattices(x, tolerance) for x in block.T[:2])):
        origin, pitch = np.transpose(lattice)
        cells = np.rint((block[:, :2] - origin) / pitch)
        if set(cells @ (1, 3)) != set(range(CONTEXT)):
            continue
        slots = block[:, :2] - origin - cells * pitch
        is_near = abs(slots[:, None] - slots[None]).max(2) < 2 * tolerance
        spans, reach = np.ptp(slots, axis=0), 2 * (abs(slots) + block[:, 2:]).max()
        score = len(block) - _COST_OF_A_SLOT * (1 / is_near.sum(1)).sum()
        score -= _COST_OF_UNEQUAL_PITCHES * abs(np.log(pitch[0] / pitch[1]))
        score += spans.min() < tolerance or np.ptp(spans) < 2 * tolerance  # A row, or a square.
        if reach < pitch.min() + 2 * tolerance:
            side = np.clip(pitch.min() * _FULLEST, reach / _FULLEST, reach / _EMPTIEST)
            yield score, around(origin + CELLS * pitch, min(side, max(pitch.min(), reach)))


def _lattices(values: Values, tolerance: float) -> list[tuple[float, float]]:
    """Returns the first cell's centre and the pitch, for the best ways to make three cells."""
    columns, _ = clusters(values, tolerance)
    if not 3 <= len(columns) <= _MOST_COLUMNS:
        return []
    gaps = np.subtract.outer(columns, columns).ravel()
    pitches, _ = clusters(np.r_[gaps, gaps / 2].clip(0), tolerance / 2)
    span, found = np.ptp(columns), []
    for pitch in pitches[(pitches > span / (2 + _WIDEST)) & (pitches < span / (2 - _WIDEST))]:
        # A cell starts just before one of the slots.
        for start in clusters((columns - columns[0] - tolerance) % -pitch, tolerance)[0]:
            cells, slots = np.divmod(columns - columns[0] - start + tolerance, pitch)
            if set(cells) == {0, 1, 2} and np.ptp(slots) < _WIDEST * pitch:
                origin = (columns - cells * pitch)[[slots.argmin(), slots.argmax()]].mean()
                distinct = clusters(slots, tolerance)[0]
                misfit = abs(slots[:, None] - distinct[None]).min(1).mean() / tolerance
                found.append((len(distinct) + np.ptp(slots) / pitch + misfit, origin, pitch))
    return [x[1:] for x in sorted(found)[:_TRIED]]


# The candidates


class _Fit(NamedTuple):
    """The best row of cells along one axis, for each zoom and each count of cells less one."""

    scores: Float[np.ndarray, "zoom count"]
    origins: Float[np.ndarray, "zoom count"]
    pitches: Float[np.ndarray, "zoom count"]

    def middles(self, zoom: int, count: int) -> Values:
        return self.origins[zoom, count] + self.pitches[zoom, count] * np.arange(count + 1)


class _Axis(NamedTuple):
    """The matrix along one axis: its slots, the room that a panel's shapes need, and its pitch.

    `side` is that of a cell, and `length` that of the page.
    """

    slots: Values
    reach: float
    pitch: float
    tolerance: float
    side: float
    length: int

    def fit(self, values: Values) -> _Fit:
        """Tries each way to put one of the first columns, and one of the last, on a slot."""
        columns, counts = clusters(values, self.tolerance)
        zoom, steps = ZOOMS[:, None, None, None], np.arange(CANDIDATES)[None, :, None, None]
        first, last = (
            (x[None, :, None] - ZOOMS[:, None, None] * self.slots).reshape(len(ZOOMS), 1, -1)
            for x in (columns[:2], columns[-2:])
        )
        origin, end = first[..., None], last[:, :, None]
        pitch = np.where(steps, (end - origin) / steps.clip(1), zoom * self.pitch)
        origin = np.broadcast_to(origin, pitch.shape)
        has_room = pitch > zoom * self.reach - 2 * self.tolerance

        def room(x: np.ndarray) -> np.ndarray:
            return np.broadcast_to(x, pitch.shape)[has_room][:, None].astype(np.float32)

        places = columns[None].astype(np.float32) - room(origin)
        cells = np.rint(places / room(pitch)).clip(0, room(steps))
        offsets = places - cells * room(pitch)
        misses = np.min([abs(offsets - room(zoom) * slot) for slot in self.slots], axis=0)
        scores = np.full(pitch.shape, -np.inf)
        scores[has_room] = np.log(_STRAY + bell(misses, self.tolerance)) @ np.sqrt(counts)
        used = 1 + (np.diff(cells) > 0).sum(1)
        scores[has_room] -= np.where(used > room(steps)[:, 0], 0, np.inf)
        stretch = np.log(pitch.clip(1) / (zoom * self.pitch))
        scores += (
            _HABIT * bell(stretch, _HABIT_NOISE)
            - abs(stretch)
            + 4 * stretch.clip(max=0)
            - _COST_OF_A_CELL * steps
        )
        beyond = (
            np.maximum(-origin, origin + steps * pitch - self.length) / (zoom * self.side) + 0.5
        )
        scores -= _COST_OF_OVERHANG * (beyond - _FREE_OVERHANG).clip(0)
        flat = [x.reshape(len(ZOOMS), CANDIDATES, -1) for x in (scores, origin, pitch)]
        return _Fit(*(np.take_along_axis(x, flat[0].argmax(2)[..., None], 2)[..., 0] for x in flat))


def _grids(
    shapes: Circles, across: _Axis, rows: _Fit, count: int, of_zooms: Values
) -> Iterator[tuple[float, float, Float[np.ndarray, "cell 2"]]]:
    """Yields a score, a zoom and the centres of each grid that has `count` + 1 rows.

    Its last row may be short, and then lies to the left or in the middle.
    """
    so_far = rows.scores[:, count] + of_zooms
    if not np.isfinite(so_far.max()):
        return
    levels = rows.middles(so_far.argmax(), count)
    is_last = abs(shapes[:, 1:2] - levels[None]).argmin(1) == (count or -1)
    if is_last.all():
        return
    columns = across.fit(shapes[~is_last, 0])
    for steps, scores in enumerate((columns.scores + so_far[:, None]).T):
        zoom = scores.argmax()
        xs, ys = columns.middles(zoom, steps), rows.middles(zoom, count)
        full = [(x, y) for y in ys[: count or 1] for x in xs]
        for last in range(1, len(xs) + 1) if count else (0,):
            if not FEWEST_CANDIDATES <= len(full) + last <= CANDIDATES or scores[zoom] == -np.inf:
                continue
            for shift in {0, (xs[-1] - xs[last - 1]) / 2}:
                middles = np.array(full + [(x + shift, ys[-1]) for x in xs[:last]])
                slots = np.add.outer(xs[:last] + shift, ZOOMS[zoom] * across.slots).ravel()
                misses = abs(shapes[is_last, :1] - slots[None]).min(1, initial=np.inf)
                fit = np.log(_STRAY + bell(misses, across.tolerance)).sum()
                yield scores[zoom] + fit, ZOOMS[zoom], middles


def _tolerance(shapes: Circles) -> float:
    return _LEVEL * float(np.median(shapes[:, 2])) + _LEVEL_IN_PIXELS
