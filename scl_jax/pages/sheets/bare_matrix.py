"""Finds a matrix that has no frames, from where its shapes lie.

The shapes of a puzzle recur at a few places in each panel, its slots. So the matrix is the
lattice that folds its shapes onto the fewest slots.
"""

import itertools
from collections.abc import Iterator

import numpy as np

from scl_jax.core.geometry import CONTEXT
from scl_jax.pages.sheets import marks
from scl_jax.pages.sheets.boxes import CELLS, FEWEST_CANDIDATES, Boxes, around
from scl_jax.pages.sheets.marks import Circles, Shapes
from scl_jax.pages.sheets.matching import Values, clusters
from scl_jax.pages.sheets.page import Page

MOST_SHAPES, _MOST_COLUMNS = 200, 14
_LEVEL, _LEVEL_IN_PIXELS = 0.1, 0.7  # Of the usual radius. Shapes so nearly level are in one row.
_OBLONG = 3  # The largest ratio of the matrix's sides.
_WIDEST = 0.74  # Of the pitch: from the centre of a panel's first slot to that of its last.
_STRAYS = 2  # So many shapes above the matrix may be letters of a title.
_TRIED = 4  # The best lattices along each axis.
_FULLEST, _EMPTIEST = 0.93, 0.78  # The share of a panel's side that its shapes are to span.

# A matrix scores 1 for each of its shapes.
_COST_OF_A_SLOT, _COST_OF_UNEQUAL_PITCHES = 2.5, 5
_FOR_COMING_FIRST = 2  # For lying above the candidates, or to their left.
COST_OF_OVERHANG, FREE_OVERHANG = 8, 0.12  # Both count in sides of a cell, off the page.


def matrices_among(page: Page, shapes: Shapes) -> list[tuple[float, Boxes]]:
    """Returns a score and the nine cells of each matrix that the shapes may form."""
    if not CONTEXT + FEWEST_CANDIDATES <= len(outer := marks.outer(shapes)) <= MOST_SHAPES:
        return []
    return [
        (score + bonus - COST_OF_OVERHANG * max(page.overhang(cells) - FREE_OVERHANG, 0), cells)
        for block, bonus in _blocks(outer)
        for score, cells in _matrices(block)
    ]


def tolerance_of(shapes: Circles) -> float:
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
                    yield ordered[start:stop], _FOR_COMING_FIRST * (sign > 0)


def _matrices(block: Circles) -> Iterator[tuple[float, Boxes]]:
    tolerance = tolerance_of(block)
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
