"""Chooses the candidates of a matrix: the cells whose shapes are most like the context's."""

import functools
from collections.abc import Callable, Iterator
from typing import NamedTuple

import cv2
import numpy as np

from scl_jax.core.geometry import CANDIDATES, CONTEXT
from scl_jax.pages.sheets import (
    bare_candidates,
    cleaning,
    framed,
    frames,
    gaps,
    marks,
    matching,
)
from scl_jax.pages.sheets.boxes import (
    FEWEST_CANDIDATES,
    Boxes,
    Points,
    centres,
    contain,
    in_reading_order,
    sizes,
    union,
)
from scl_jax.pages.sheets.cells import LARGEST_SQUARE, Cells
from scl_jax.pages.sheets.page import Page

FrameFinder = Callable[[frames.Stroke], frames.Frames]

_MARGIN = 1.04  # A panel is cut so much larger than its frame.
_TRIED = 4  # The largest families of frames.
_SAME_SIZE = 0.04  # As a logarithm.
_ABOUT_AS_LARGE = 0.8  # As the smallest shape.
_FAINT = 12  # In grey levels.
_MOST_CELLS = 24
_GLIMPSE = 40  # The side at which a cell is cut to see its paper.
# A family of cells scores 1 for each shape that is like the context's.
_COST_OF_A_STRANGER, _COST_OF_A_CELL = 0.5, 0.25
_COST_OF_ODD_FRAMES = 15  # For each unit by which their oblongness differs from the matrix's.
_COST_OF_NO_SHAPES = 1000
_FOR_FRAMES = 1.3  # Where frames and shapes explain the candidates about as well, frames win.


class Choice(NamedTuple):
    """The candidates in reading order, and how many shapes like theirs lie in no cell."""

    cells: Cells
    has_frames: bool
    left_out: int


class Chooser:
    """Tries each family of frames, and then a grid without any.

    Attributes:
      context: The matrix's first eight cells.
    """

    def __init__(self, page: Page, find_frames: FrameFinder, matrix: Boxes) -> None:
        self._page, self._find_frames, self._matrix = page, find_frames, matrix
        self.context = Cells.within([page] * CONTEXT, matrix[:CONTEXT], _MARGIN)
        self._given = np.concatenate(self.context.shapes)

    def candidates(self) -> Choice | None:
        """Returns four or more cells in reading order, if there are any."""
        is_blank = not frames.is_filled(self._page, self._matrix[:CONTEXT]).any()
        if not (is_blank or self.context.has_figures):
            return None
        best, top = None, -np.inf
        for boxes, has_frames in self._families():
            has_count = FEWEST_CANDIDATES <= len(boxes) <= _MOST_CELLS
            if not (has_count and self._is_below_or_beside(boxes)):
                continue
            cells = Cells.within([self._page] * len(boxes), in_reading_order(boxes), _MARGIN)
            if not cells.has_figures:
                continue
            match = matching.match(self._given, cells.shapes)
            score = self._score(boxes, match) + _FOR_FRAMES * has_frames
            if score > top and (has_frames or match.at_home.sum() > match.foreign.sum()):
                best, top = (
                    Choice(cells.moved(match), has_frames, self._left_out(cells, has_frames)),
                    score,
                )
                is_plain = (match.at_home > match.foreign).all()
                if is_plain and len(boxes) >= CANDIDATES:
                    break
                if not best.left_out and (is_plain or self._are_like_the_matrix(boxes)):
                    break
        return best

    def _families(self) -> Iterator[tuple[Boxes, bool]]:
        seen = set()
        for stroke in frames.STROKES:
            families = framed.families_among(self._find_frames(stroke), self._matrix)[:_TRIED]
            families += [framed.with_holes_filled(x, self._page) for x in families[:1]]
            for family in families:
                if (key := np.rint(in_reading_order(family) / 4).tobytes()) not in seen:
                    seen.add(key)
                    yield self._completed(family), True
        given = marks.scaled(self._given, sizes(self.context.boxes)[0, 0])
        yield bare_candidates.candidates_among(self._page, self._others, given, self._matrix), False

    def _completed(self, family: Boxes) -> Boxes:
        if len(family) < FEWEST_CANDIDATES - 1:
            return family
        return gaps.with_lost_cells(family, self._page, union(self._matrix))

    def _are_like_the_matrix(self, boxes: Boxes) -> bool:
        """No shape is as large as a cell, so such squares are frames, whatever they hold."""
        return bool(abs(np.log(sizes(boxes)[0] / sizes(self._matrix)[0])).max() < _SAME_SIZE)

    def _score(self, boxes: Boxes, match: matching.Match) -> float:
        if not match.at_home.any():  # The puzzle is of another kind, so only its frames can tell.
            return len(boxes) - _COST_OF_NO_SHAPES
        oddness = abs(frames.oblongness(boxes)[0] - frames.oblongness(self._matrix)[0])
        costs = _COST_OF_A_STRANGER * match.foreign.sum() + _COST_OF_A_CELL * len(boxes)
        return match.at_home.sum() - costs - _COST_OF_ODD_FRAMES * oddness

    @functools.cached_property
    def _others(self) -> marks.Shapes:
        """The page's shapes outside the matrix."""
        return marks.shapes_among(self._marks, LARGEST_SQUARE * sizes(self._matrix).min())

    @functools.cached_property
    def _marks(self) -> marks.Marks:
        papers = [cleaning.paper_of(self._page.glimpse(x, _GLIMPSE)) for x in self._matrix[:3]]
        mask = marks.ink_mask(self._page.grey, float(np.median(papers)))
        left, top, right, bottom = np.rint(union(self._matrix)[0]).astype(int).clip(0)
        mask[top:bottom, left:right] = 0
        return marks.find_marks(mask)

    def _left_out(self, cells: Cells, has_frames: bool) -> int:
        """Counts the shapes outside the cells that are about as large as those inside."""
        radii = np.concatenate(cells.shapes)[:, 2]
        least = _ABOUT_AS_LARGE * radii.min(initial=1) * sizes(cells.boxes).min()
        points = self._others[self._others[:, 2] > least, :2]
        if not has_frames:
            points = np.r_[points, self._spoiled(least, sizes(cells.boxes).min())]
        return int((~contain(np.r_[cells.frames, union(self._matrix)], points).any(0)).sum())

    def _spoiled(self, least: float, side: float) -> Points:
        """Returns where shapes lie that are faint, fill a cell, or are cut by the page's edge."""
        grey = cv2.blur(self._page.grey, (3, 3))
        is_ink = abs(grey - np.median(grey[::4, ::4])) > _FAINT
        found = marks.find_marks(is_ink.view(np.uint8))
        narrow, wide = np.sort(sizes(found.boxes)).T
        is_cut = (found.boxes[:, 2:] >= grey.shape[::-1]).any(1) & found.could_be_shape
        is_large = (wide > 2 * least) & (narrow > least) & (wide < _MARGIN**2 * side)
        is_plain = contain(found.boxes, self._marks.circles[:, :2]).any(1)  # Or writing.
        is_faint, is_full = found.is_shape & ~is_plain, found.is_shape & (narrow > side / 2)
        return centres(found.boxes[(is_faint | is_full | is_cut) & is_large])

    def _is_below_or_beside(self, boxes: Boxes) -> bool:
        (left, top, right, bottom), (columns, rows) = union(self._matrix)[0], centres(boxes).T
        is_beside = (columns.min() > right or columns.max() < left) and rows.max() > top
        return rows.min() > bottom or is_beside
