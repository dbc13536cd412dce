"""Looks for a matrix on a page: by its frames, or else by its shapes."""

import functools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from scl_jax.core.geometry import CONTEXT
from scl_jax.pages.sheets import bare_matrix, cleaning, framed, frames, marks
from scl_jax.pages.sheets.boxes import Boxes, Points, centres, contain, sizes
from scl_jax.pages.sheets.cells import Cells
from scl_jax.pages.sheets.choosing import Choice, Chooser, FrameFinder
from scl_jax.pages.sheets.page import Page, tilt_of

_TRIED_WITH_FRAMES, _TRIED = 12, 4  # The likeliest matrices.
_MOST_WRITING = 2  # Letters for each shape. Beyond that, the shapes are letters of a text too.
_FOR_A_QUESTION_MARK = 3  # In the scores of `bare_matrix`.


class Found(NamedTuple):
    """The matrix's nine frames, and the cells of its context and of any candidates.

    Attributes:
      is_completed: Whether something is drawn in the last cell.
    """

    matrix: Boxes
    context: Cells
    candidates: Choice | None
    is_completed: bool


def puzzles_on(page: Page) -> Iterator[Found]:
    """Yields each matrix, from the likeliest on. Each clue is sought only when it is needed."""
    find_frames, completed = _frame_finder(page), []
    for stroke in frames.STROKES:
        for matrix in _ranked(page, list(framed.matrices_among(find_frames(stroke)))):
            last = Cells([page], matrix[CONTEXT:], matrix[CONTEXT:])
            if cleaning.is_missing(last.panels[0]):
                yield _found(page, find_frames, matrix)
            else:
                completed.append(matrix)
    yield from _without_frames(page, find_frames)
    for matrix in completed[:_TRIED]:
        yield _found(page, find_frames, matrix, is_completed=True)


def _without_frames(page: Page, find_frames: FrameFinder) -> Iterator[Found]:
    """Without straight lines, the shapes' centres show the tilt better than any edges do."""
    shapes, writing = _marks(page)
    if len(shapes) >= CONTEXT and (tilt := tilt_of(marks.outer(shapes)[:, :2], tolerance=1)):
        page = Page(page.picture, page.longest, page.tilt + tilt)
        (shapes, writing), find_frames = _marks(page), _frame_finder(page)
    found = [
        (score, matrix)
        for score, matrix in bare_matrix.matrices_among(page, shapes)
        if contain(matrix[:CONTEXT], writing).sum()
        < _MOST_WRITING * contain(matrix, shapes[:, :2]).sum()
    ]
    scores = [x + _FOR_A_QUESTION_MARK * frames.is_filled(page, own)[CONTEXT] for x, own in found]
    for index in np.argsort(scores)[::-1][:_TRIED]:
        yield _found(page, find_frames, found[index][1])


def _ranked(page: Page, lattices: list[framed.Lattice]) -> list[Boxes]:
    """Candidates in three rows look like a matrix too, but lack its last cell and come later."""
    starts = np.array([centres(matrix)[0].sum() for matrix, *_ in lattices])

    def merit(lattice: framed.Lattice) -> tuple[float, ...]:
        matrix, exact, has_ninth = lattice
        is_filled, size = frames.is_filled(page, matrix), sizes(matrix)[0].sum()
        is_first = centres(matrix)[0].sum() < starts.min() + size / 2
        return is_filled[:CONTEXT].sum(), is_filled[CONTEXT], has_ninth, is_first, exact, -size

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
    found = marks.find_marks(marks.ink_mask(page.grey, float(np.median(page.grey[::4, ::4]))))
    return marks.shapes_among(found), centres(found.boxes[found.is_letter])
