"""From a picture of a whole puzzle to its panels."""

import dataclasses

import numpy as np
from jaxtyping import Float

from data_builders.common.errors import UserError
from data_builders.common.examples import CANDIDATES, CONTEXT
from data_builders.common.wear import Picture
from scl_jax.inference.sheets import cleaning
from scl_jax.inference.sheets.boxes import CELLS
from scl_jax.inference.sheets.cells import Cells
from scl_jax.inference.sheets.page import Page, shrunk
from scl_jax.inference.sheets.search import Found, puzzles_on

_PAGE_SIDES = (1400, 4200)  # A large picture is searched at the first, and then at the second.
_BUSY = 50  # With such a mean contrast, a page has no plain paper, and gets no second search.
_LEAST_SIDE, _MOST_OBLONG = 100, 12  # Of a picture that could hold a puzzle.
# Wide margins make the shapes smaller than the model knows them. They are then enlarged until they
# span this share of a panel, but within these limits.
_FULL, _LEAST_ZOOM, _MOST_ZOOM = 0.88, 1.08, 1.25
_OUT_OF_LINE = 0.2  # Of a panel's side.
_NO_MATRIX = "there is no 3 x 3 matrix whose last cell is missing"


@dataclasses.dataclass(frozen=True)
class Sheet:
    """A puzzle that was found in a picture.

    Attributes:
      preview: The picture, shrunk if it is large.
      shape: The picture's own height and width.
      panels: The context, and then the candidates in reading order.
      corners: The column and row of each corner of the matrix's nine cells, and of the candidates.
      is_completed: Whether the last cell, which should be missing, has something drawn in it.
    """

    preview: Picture
    shape: tuple[int, ...]
    panels: cleaning.Panels
    corners: Float[np.ndarray, "cell corner 2"]
    is_inverted: bool
    is_completed: bool

    @property
    def smallest_side(self) -> float:
        """Of a panel, in the picture's pixels."""
        return np.linalg.norm(self.corners[:, 1] - self.corners[:, 0], axis=1).min()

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
            if found.candidates and len(found.candidates.boxes) <= CANDIDATES:
                return _sheet(found, found.candidates)
            if found.candidates:
                cause = f"its matrix has {len(found.candidates.boxes)} candidates, and not 4 to 8"
            elif cause == _NO_MATRIX and found.context.has_figures:
                cause = "there are no 4 to 8 candidates below or beside its matrix"
        if longest >= max(picture.shape) or page.edges.mean() > _BUSY:
            break
    raise UserError(cause)


def _sheet(found: Found, candidates: Cells) -> Sheet:
    matrix, context, _, is_completed = found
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
    )
