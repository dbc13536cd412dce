"""From a picture of a whole puzzle to its panels."""

import dataclasses
import itertools
from collections.abc import Iterator

import numpy as np
from jaxtyping import Float

from scl_jax.core.errors import UserError
from scl_jax.core.geometry import CANDIDATES, CONTEXT
from scl_jax.core.wear import Picture
from scl_jax.pages.sheets import cleaning, frames, marks
from scl_jax.pages.sheets.boxes import CELLS, sizes, union
from scl_jax.pages.sheets.cells import Cells
from scl_jax.pages.sheets.choosing import Choice
from scl_jax.pages.sheets.page import Page, shrunk
from scl_jax.pages.sheets.search import Found, puzzles_on

_PAGE_SIDES = (1400, 4200)  # A large picture is searched at the first, and then at the second.
_BUSY = 50  # With such a mean contrast, a page has no plain paper, and gets no second search.
_LEAST_SIDE, _MOST_OBLONG = 100, 12  # Of a picture that could hold a puzzle.
# Wide margins make the shapes smaller than the model knows them. They are then enlarged until they
# span this share of a panel, but within these limits.
_FULL, _LEAST_ZOOM, _MOST_ZOOM = 0.88, 1.08, 1.25
_OUT_OF_LINE = 0.2  # Of a panel's side.
_SMALLEST_SIDE = 40  # Of a panel of 48 pixels, inside a heavy frame.
_CUT_OFF = 0.1  # Of a frame's side.
_CLEAR, _ACROSS = 20, 0.9  # A line lies so many pixels inside a panel, and spans this share of it.
_MOST_UNEQUAL = 2  # The ratio of the sides of two puzzles on a page.

# Why a picture is refused, from the least telling cause on.
_NO_MATRIX = "there is no 3 x 3 matrix whose last cell is missing. No other size can be read"
_NO_SHAPES = (
    "its 3 x 3 matrix has other figures than closed, regular shapes, such as lines or arrows. "
    "For a guess, give its panels as a folder"
)
_NO_CANDIDATES = "there are no 4 to 8 candidates below or beside its matrix"
_SEVERAL = "it holds more than one puzzle. Give each a picture of its own"


@dataclasses.dataclass(frozen=True)
class Sheet:
    """A puzzle that was found in a picture.

    Attributes:
      preview: The picture, shrunk if it is large.
      shape: The picture's own height and width.
      panels: The context, and then the candidates in reading order.
      corners: The column and row of each corner of the matrix's nine cells, and of the candidates.
      is_completed: Whether the last cell, which should be missing, has something drawn in it.
      has_frames: Whether the candidates have.
      is_cut_off: Whether the picture's edge runs through a candidate's frame.
      left_out: How many shapes like the candidates' lie in no cell.
    """

    preview: Picture
    shape: tuple[int, ...]
    panels: cleaning.Panels
    corners: Float[np.ndarray, "cell corner 2"]
    is_inverted: bool
    is_completed: bool
    has_frames: bool
    is_cut_off: bool
    left_out: int

    @property
    def smallest_side(self) -> float:
        """Of a panel, in the picture's pixels."""
        return np.linalg.norm(self.corners[:, 1] - self.corners[:, 0], axis=1).min()

    @property
    def places(self) -> tuple[str, ...]:
        """Each candidate's row among the candidates, and its column in that row."""
        lefts = self.corners[CONTEXT + 1 :, 0, 0]
        starts = 1 + np.flatnonzero(np.diff(lefts) < self.smallest_side / 2)
        return tuple(
            f"row {row + 1}, column {column + 1}"
            for row, own in enumerate(np.split(lefts, starts))
            for column in range(len(own))
        )

    @property
    def doubts(self) -> list[str]:
        """The reasons to doubt that the panels are the puzzle's, and whole."""
        against = []
        if (side := round(self.smallest_side)) < _SMALLEST_SIDE:
            against.append(
                f"The panels have only {side} pixels a side, and should have 48 or more."
            )
        if self.is_completed:
            against.append("The matrix's last cell is not blank. What it shows was left out.")
        if self.is_cut_off:
            against.append("The picture's edge cuts through a candidate.")
        if self.left_out:
            against.append("The picture has shapes outside all cells, which may be candidates too.")
        elif not self.has_frames and len(self.places) == CANDIDATES - 1:
            against.append("Seven candidates have no frames, so a blank eighth would go unseen.")
        return against

    def swapped(self) -> "Sheet | None":
        """Returns it with the matrix and the candidates exchanged, if these form a matrix too."""
        context, others = self.corners[:CONTEXT], self.corners[CONTEXT + 1 :]
        if len(others) != CONTEXT:
            return None
        steps = others[[1, 3]] - others[0]
        cells = others[0] + np.tensordot(CELLS, steps, 1)
        if abs(cells[:CONTEXT] - others).max() > _OUT_OF_LINE * self.smallest_side:
            return None
        panels, corners = np.roll(self.panels, CONTEXT, 0), np.concatenate([cells, context])
        return dataclasses.replace(self, panels=panels, corners=corners)


def find_sheet(picture: Picture) -> Sheet:
    """Returns the puzzle in a picture, or raises an error that says what is missing."""
    cause = _NO_MATRIX
    has_room = min(picture.shape) >= max(_LEAST_SIDE, max(picture.shape) / _MOST_OBLONG)
    for longest in _PAGE_SIDES if has_room else ():
        for found in puzzles_on(page := Page(picture, longest)):
            if choice := found.candidates:
                count = len(choice.cells.boxes)
                has_more = count > CANDIDATES or choice.left_out >= CONTEXT
                if has_more and _has_another(found):
                    raise UserError(_SEVERAL)
                if count <= CANDIDATES:
                    return _sheet(found, choice)
                cause = f"its matrix has {count} candidates, and not 4 to 8"
            elif cause in (_NO_MATRIX, _NO_SHAPES) and found.context.has_figures:
                cause = _NO_CANDIDATES
            elif cause == _NO_MATRIX and _is_drawn_in(found):
                cause = _NO_SHAPES
        if page.edges.mean() > _BUSY:
            break
        if longest == _PAGE_SIDES[0] and _has_one_in_each_half(page):
            raise UserError(_SEVERAL)
        if longest >= max(picture.shape):
            break
    raise UserError(cause)


def _has_another(found: Found) -> bool:
    """Whether a matrix of about its size is left when this one is wiped off the page."""
    left, top, right, bottom = np.rint(union(found.matrix)[0]).astype(int).clip(0)
    rest = found.context.pages[0].grey.copy()
    rest[top:bottom, left:right] = np.median(rest)
    side = sizes(found.matrix)[0, 0]
    # The first puzzle's candidates may hide the second matrix, unless the page is halved.
    halves = (half for axis in range(2) for half in np.array_split(rest, 2, axis))
    for part in itertools.chain([rest], halves):
        for other in _puzzles_in(part):
            if 1 / _MOST_UNEQUAL < sizes(other.matrix)[0, 0] / side < _MOST_UNEQUAL:
                return True
    return False


def _has_one_in_each_half(page: Page) -> bool:
    """Each of two puzzles may keep the other from being found."""
    for axis in range(2):
        halves = np.array_split(page.grey, 2, axis)
        if all(any(found.candidates for found in _puzzles_in(x)) for x in halves):
            return True
    return False


def _puzzles_in(upright: Picture) -> Iterator[Found]:
    for found in puzzles_on(Page(np.ascontiguousarray(upright), max(upright.shape), tilt=0)):
        if found.context.has_figures and not found.is_completed:
            yield found


def _is_drawn_in(found: Found) -> bool:
    """Whether each cell has a drawing, and no line of a chart's grid crosses the last."""
    is_drawn = frames.is_filled(found.context.pages[0], found.matrix[:CONTEXT])
    last = found.matrix[CONTEXT:]
    is_ink = marks.ink_mask(Cells(found.context.pages[:1], last, last).panels[0], 255) > 0
    is_crossed = (is_ink[_CLEAR:-_CLEAR].mean(1) > _ACROSS).any() and is_ink.mean() < 0.5
    return all(is_drawn) and not (found.is_completed or is_crossed)


def _sheet(found: Found, choice: Choice) -> Sheet:
    matrix, context, _, is_completed = found
    candidates = choice.cells
    zoom = _FULL / max(context.reach, candidates.reach, _FULL / _MOST_ZOOM)
    if zoom > _LEAST_ZOOM:
        context, candidates = context.closer(zoom), candidates.closer(zoom)
    panels = np.concatenate([context.without_labels(), candidates.without_labels()])
    page = context.pages[0]
    corners = page.corners(np.r_[matrix, candidates.frames])
    return Sheet(
        shrunk(page.preview, _PAGE_SIDES[0]),
        page.picture.shape,
        panels,
        corners,
        context.is_inverted,
        is_completed,
        choice.has_frames,
        choice.has_frames and page.overhang(candidates.frames) > _CUT_OFF,
        choice.left_out,
    )
