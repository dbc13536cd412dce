"""Looks for a matrix and its candidates on a page: by their frames, or else by their shapes."""

import functools
from collections.abc import Callable, Iterator
from typing import NamedTuple

import cv2
import numpy as np

from scl_jax.core.geometry import CANDIDATES, CONTEXT, STANDARD
from scl_jax.core.ink import ink_mask, paper_of
from scl_jax.pages.sheets import frameless, frames, marks, matching
from scl_jax.pages.sheets.cells import LARGEST_SQUARE, Cells
from scl_jax.pages.sheets.page import (
    FEWEST_CANDIDATES,
    Boxes,
    Page,
    Points,
    centres,
    contain,
    in_reading_order,
    sizes,
    tilt_of,
    union,
)

FrameFinder = Callable[[frames.Stroke], frames.Frames]

_TRIED_WITH_FRAMES, _TRIED = 12, 4  # The likeliest matrices.
_MOST_WRITING = 2  # Letters for each shape. Beyond that, the shapes are letters of a text too.
_FOR_A_QUESTION_MARK = 3  # In the scores of `frameless`.


class Found(NamedTuple):
    """The matrix's frames, and the cells of its context and of any candidates.

    Attributes:
      is_completed: Whether something is drawn in the last cell.
    """

    matrix: Boxes
    context: Cells
    candidates: "Choice | None"
    is_completed: bool


def puzzles_on(page: Page) -> Iterator[Found]:
    """Yields each matrix, from the likeliest on. Each clue is sought only when it is needed."""
    find_frames, completed = _frame_finder(page), []
    for stroke in frames.STROKES:
        for matrix in _ranked(page, list(frames.matrices_among(find_frames(stroke)))):
            last = Cells([page], matrix[CONTEXT:], matrix[CONTEXT:])
            if marks.is_missing(last.panels[0]):
                yield _found(page, find_frames, matrix)
            else:
                completed.append(matrix)
    yield from _without_frames(page, find_frames)
    for matrix in completed[:_TRIED]:
        yield _found(page, find_frames, matrix, is_completed=True)


def _without_frames(page: Page, find_frames: FrameFinder) -> Iterator[Found]:
    """Without straight lines, the shapes' centres show the tilt better than any edges do."""
    shapes, writing = _marks(page)
    tilt = tilt_of(marks.outer(shapes)[:, :2], tolerance=1) if len(shapes) >= CONTEXT else 0
    if tilt:
        page = Page(page.picture, page.longest, page.tilt + tilt)
        shapes, writing = _marks(page)
        find_frames = _frame_finder(page)
    matrices, scores = [], []
    for score, matrix in frameless.matrices_among(page, shapes):
        letters = contain(matrix[:CONTEXT], writing).sum()
        if letters < _MOST_WRITING * contain(matrix, shapes[:, :2]).sum():
            has_mark = frames.is_filled(page, matrix)[STANDARD.missing]
            matrices.append(matrix)
            scores.append(score + _FOR_A_QUESTION_MARK if has_mark else score)
    for index in np.argsort(scores)[::-1][:_TRIED]:
        yield _found(page, find_frames, matrices[index])


def _ranked(page: Page, lattices: list[frames.Lattice]) -> list[Boxes]:
    """Candidates in three rows look like a matrix too, but lack its last cell and come later."""
    starts = np.array([centres(matrix)[0].sum() for matrix, *_ in lattices])

    def merit(lattice: frames.Lattice) -> tuple[float, ...]:
        matrix, exact, has_last = lattice
        is_filled, size = frames.is_filled(page, matrix), sizes(matrix)[0].sum()
        is_first = centres(matrix)[0].sum() < starts.min() + size / 2
        return is_filled[:CONTEXT].sum(), is_filled[CONTEXT], has_last, is_first, exact, -size

    return [matrix for matrix, *_ in sorted(lattices, key=merit, reverse=True)[:_TRIED_WITH_FRAMES]]


def _found(
    page: Page, find_frames: FrameFinder, matrix: Boxes, is_completed: bool = False
) -> Found:
    chooser = Chooser(page, find_frames, matrix)
    return Found(matrix, chooser.context, chooser.candidates(), is_completed)


def _frame_finder(page: Page) -> FrameFinder:
    return functools.cache(functools.partial(frames.find_frames, page))


def _marks(page: Page) -> tuple[marks.Shapes, Points]:
    """Returns the shapes, and where the plain letters lie."""
    found = marks.find_marks(ink_mask(page.grey, float(np.median(page.grey[::4, ::4]))))
    return marks.shapes_among(found), centres(found.boxes[found.is_letter])


# The candidates of a matrix are the cells whose shapes are most like the context's.


_MARGIN = 1.04  # A panel is cut so much larger than its frame.
_TRIED_FAMILIES = 4  # The largest families of frames.
_SAME_SIZE = 0.04  # As a logarithm.
_ABOUT_AS_LARGE = 0.8  # As the smallest shape.
_FAINT = 12  # In grey levels.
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
      context: The matrix's cells, without the missing one.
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
            has_count = FEWEST_CANDIDATES <= len(boxes) <= frames.MOST_CELLS
            if not (has_count and self._is_below_or_beside(boxes)):
                continue
            cells = Cells.within([self._page] * len(boxes), in_reading_order(boxes), _MARGIN)
            if not cells.has_figures:
                continue
            match = matching.match(self._given, cells.shapes)
            score = self._score(boxes, match)
            if has_frames:
                score += _FOR_FRAMES
            if score > top and (has_frames or match.at_home.sum() > match.foreign.sum()):
                best = Choice(cells.moved(match), has_frames, self._left_out(cells, has_frames))
                top = score
                is_plain = (match.at_home > match.foreign).all()
                if is_plain and len(boxes) >= CANDIDATES:
                    break
                if not best.left_out and (is_plain or self._are_like_the_matrix(boxes)):
                    break
        return best

    def _families(self) -> Iterator[tuple[Boxes, bool]]:
        seen = set()
        for stroke in frames.STROKES:
            families = frames.families_among(self._find_frames(stroke), self._matrix)[
                :_TRIED_FAMILIES
            ]
            families += [frames.with_holes_filled(x, self._page) for x in families[:1]]
            for family in families:
                key = np.rint(in_reading_order(family) / 4).tobytes()
                if key not in seen:
                    seen.add(key)
                    yield self._completed(family), True
        given = marks.scaled(self._given, sizes(self.context.boxes)[0, 0])
        yield frameless.candidates_among(self._page, self._others, given, self._matrix), False

    def _completed(self, family: Boxes) -> Boxes:
        if len(family) < FEWEST_CANDIDATES - 1:
            return family
        return frames.with_lost_cells(family, self._page, union(self._matrix))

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
        first_row = self._matrix[STANDARD.row_cells()[0]]
        papers = [paper_of(self._page.glimpse(box, _GLIMPSE)) for box in first_row]
        mask = ink_mask(self._page.grey, float(np.median(papers)))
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
        left, top, right, bottom = union(self._matrix)[0]
        columns, rows = centres(boxes).T
        is_beside = (columns.min() > right or columns.max() < left) and rows.max() > top
        return bool(rows.min() > bottom or is_beside)
