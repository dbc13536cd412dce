"""Looks for a matrix and its candidates on a page: by their frames, or else by their shapes."""

import functools
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from data_builders.common.examples import CANDIDATES, CONTEXT
from scl_jax.inference.sheets import cleaning, framed, frameless, frames, marks, matching
from scl_jax.inference.sheets.boxes import Boxes, centres, contain, in_reading_order, sizes, union
from scl_jax.inference.sheets.cells import Cells
from scl_jax.inference.sheets.frameless import FEWEST_CANDIDATES
from scl_jax.inference.sheets.page import Page, tilt_of

_TRIED = 4  # The likeliest matrices, and families of frames.
# A family of cells scores 1 for each shape that is like the context's.
_COST_OF_A_STRANGER, _COST_OF_A_CELL = 0.5, 0.25
_COST_OF_NO_SHAPES = 1000
_MARGIN = 1.04  # A panel is cut so much larger than its frame.
_FOR_FRAMES = 1.3  # Where frames and shapes explain the candidates about as well, frames win.
_FOR_A_QUESTION_MARK = 3


class Found(NamedTuple):
    """The matrix's nine frames, and the cells of its context and of any candidates."""

    matrix: Boxes
    context: Cells
    candidates: Cells | None
    is_completed: bool = False  # Whether something is drawn in the last cell.


class Search:
    """Tries the surest clues first, and looks for each only when it is needed."""

    def __init__(self, page: Page) -> None:
        self.page = page
        self._frames = functools.cache(functools.partial(frames.find_frames, page))

    def puzzles(self) -> Iterator[Found]:
        """Yields each matrix, from the likeliest on, with the candidates that suit it best."""
        completed = []
        for stroke in frames.STROKES:
            matrices = sorted(framed.matrices_among(self._frames(stroke)), key=self._merit)
            for matrix, _ in matrices[::-1][: 3 * _TRIED]:
                last = Cells([self.page], matrix[CONTEXT:], matrix[CONTEXT:])
                if cleaning.is_missing(last.panels[0]):
                    yield self._with_candidates(matrix)
                else:
                    completed.append(matrix)
        search, shapes = self, self._shapes()
        if len(shapes) >= CONTEXT and (tilt := tilt_of(shapes[shapes[:, 3] == 0, :2], 1)):
            search = Search(Page(self.page.picture, self.page.longest, self.page.tilt + tilt))
            shapes = search._shapes()
        found = frameless.matrices_among(search.page, shapes)
        marked = [frames.is_filled(search.page, matrix)[CONTEXT] for _, matrix in found]
        scores = np.array([score for score, _ in found]) + _FOR_A_QUESTION_MARK * np.array(marked)
        for index in np.argsort(-scores)[:_TRIED]:
            yield search._with_candidates(found[index][1])
        for matrix in completed[:_TRIED]:
            yield self._with_candidates(matrix)._replace(is_completed=True)

    def _merit(self, lattice: tuple[Boxes, int]) -> tuple[float, ...]:
        """Candidates in three rows look like a matrix too, but have no question mark."""
        matrix, exact = lattice
        is_filled = frames.is_filled(self.page, matrix)
        first = np.rint(centres(matrix)[0].sum() / max(self.page.grey.shape) * 20)
        return is_filled[:CONTEXT].sum(), is_filled[CONTEXT], -first, exact, -sizes(matrix)[0].sum()

    def _shapes(self, matrix: Boxes | None = None) -> marks.Shapes:
        """Returns the page's shapes, but for those of a matrix."""
        paper = np.median(self.page.grey[::4, ::4])
        if matrix is not None:
            paper = np.median([cleaning.paper_of(self.page.cut(x, 40)) for x in matrix[:3]])
        mask = marks.ink_mask(self.page.grey, float(paper))
        if matrix is not None:
            left, top, right, bottom = np.rint(union(matrix)[0]).astype(int).clip(0)
            mask[top:bottom, left:right] = 0
        return marks.shapes_among(marks.find_marks(mask))

    def _with_candidates(self, matrix: Boxes) -> Found:
        context = Cells.within([self.page] * CONTEXT, matrix[:CONTEXT], _MARGIN)
        given, best, top = np.concatenate(context.shapes), None, -np.inf
        others = functools.cache(lambda: self._shapes(matrix))

        def has_leftovers(cells: Cells) -> bool:
            """Whether there are shapes outside the cells, and about as large as those inside."""
            least = np.concatenate(cells.shapes)[:, 2].min() * sizes(cells.boxes).min() / 2
            shapes = others()[others()[:, 2] > least]
            return not contain(cells.frames, shapes[:, :2]).any(0).all()

        for boxes, bonus in self._families(matrix, given, others):
            if len(boxes) < FEWEST_CANDIDATES or not _is_below_or_beside(boxes, matrix):
                continue
            cells = Cells.within([self.page] * len(boxes), in_reading_order(boxes), _MARGIN)
            match = matching.match(given, cells.shapes)
            at_home, foreign = match.at_home.sum(), match.foreign.sum()
            score = at_home - _COST_OF_A_STRANGER * foreign - _COST_OF_A_CELL * len(boxes)
            if not at_home:  # The puzzle is of another kind, so only its frames can tell.
                score = len(boxes) - _COST_OF_NO_SHAPES
            if score + bonus > top and (bonus or at_home > foreign):
                best, top = cells.moved(match), score + bonus
                is_plain = (match.at_home > match.foreign).all()
                if is_plain and (len(boxes) >= CANDIDATES or not has_leftovers(cells)):
                    break
        return Found(matrix, context, best)

    def _families(
        self, matrix: Boxes, context: marks.Shapes, others: Callable[[], marks.Shapes]
    ) -> Iterator[tuple[Boxes, float]]:
        seen = set()
        for stroke in frames.STROKES:
            families = framed.families_among(self._frames(stroke), matrix)[:_TRIED]
            for family in [
                *families,
                *(framed.with_holes_filled(x, self.page) for x in families[:1]),
            ]:
                key = np.rint(in_reading_order(family) / 4).tobytes()
                if key not in seen:
                    seen.add(key)
                    yield family, _FOR_FRAMES - len(seen) / 100
        yield (
            frameless.candidates_among(self.page, others(), context * (*[_MARGIN] * 3, 1), matrix),
            0,
        )


def _is_below_or_beside(boxes: Boxes, matrix: Boxes) -> bool:
    (left, top, right, bottom), (columns, rows) = union(matrix)[0], centres(boxes).T
    is_beside = (columns.min() > right or columns.max() < left) and rows.max() > top
    return rows.min() > bottom or is_beside
