"""From a picture of a whole puzzle to a `Puzzle`."""

import dataclasses
import itertools
from collections.abc import Iterator

import numpy as np
from jaxtyping import Float
from PIL import Image

from data_builders.raven.drawing import SIDE
from scl_jax.core.errors import UserError
from scl_jax.core.geometry import CANDIDATES, CONTEXT, STANDARD, Geometry
from scl_jax.core.ink import ink_mask, shrunk
from scl_jax.core.panels import Picture
from scl_jax.core.puzzle import INVERTED, Doubt, Puzzle, Sheet
from scl_jax.files.pictures import grey_of
from scl_jax.pages.sheets import frames
from scl_jax.pages.sheets.cells import Cells
from scl_jax.pages.sheets.page import CELLS, Page, cut_out, sizes, union
from scl_jax.pages.sheets.search import Choice, Found, puzzles_on

Corners = Float[np.ndarray, "cell corner 2"]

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
_NO_MATRIX, _NO_SHAPES, _NO_CANDIDATES, _TOO_MANY = range(4)
_CAUSES = {
    _NO_MATRIX: "there is no 3 x 3 matrix whose last cell is missing. No other size can be read",
    _NO_SHAPES: (
        "its 3 x 3 matrix has other figures than closed, regular shapes, such as lines or arrows. "
        "Give its panels as a folder"
    ),
    _NO_CANDIDATES: "there are no 4 to 8 candidates below or beside its matrix",
    _TOO_MANY: "its matrix has {} candidates, and not 4 to 8",
}
_SEVERAL = "it holds more than one puzzle. Give each a picture of its own"


def read_sheet(picture: Image.Image, name: str) -> Puzzle:
    """Returns the puzzle in a picture of the mode L or RGB, or says in an error what is missing."""
    found, choice = _search(grey_of(picture))
    context, candidates = found.context, choice.cells
    zoom = _FULL / max(context.reach, candidates.reach, _FULL / _MOST_ZOOM)
    if zoom > _LEAST_ZOOM:
        context, candidates = context.closer(zoom), candidates.closer(zoom)
    greys = np.concatenate([context.without_labels(), candidates.without_labels()])

    page, pixels = context.pages[0], np.asarray(picture)
    corners = page.corners(np.concatenate([found.matrix, candidates.frames]))
    cuts = [cut_out(pixels, x, SIDE) for x in np.delete(corners, STANDARD.missing, axis=0)]
    puzzle = Puzzle(
        name=name,
        geometry=Geometry(candidates=len(candidates.frames)),
        panels=np.stack([np.asarray(Image.fromarray(cut).convert("RGB")) for cut in cuts]),
        greys=greys,
        places=_places(corners),
        sheet=Sheet(shrunk(page.preview, _PAGE_SIDES[0]), page.picture.shape, corners),
        notes=(INVERTED,) if context.is_inverted else (),
        doubts=tuple(_doubts(found, choice, corners)),
    )
    return dataclasses.replace(puzzle, reverse=_reverse(puzzle))


def _search(picture: Picture) -> tuple[Found, Choice]:
    cause, count = _NO_MATRIX, 0
    if min(picture.shape) < max(_LEAST_SIDE, max(picture.shape) / _MOST_OBLONG):
        raise UserError(_CAUSES[cause])
    for longest in _PAGE_SIDES:
        page = Page(picture, longest)
        for found in puzzles_on(page):
            if choice := found.candidates:
                count = len(choice.cells.boxes)
                has_more = count > CANDIDATES or choice.left_out >= CONTEXT
                if has_more and _has_another(found):
                    raise UserError(_SEVERAL)
                if count <= CANDIDATES:
                    return found, choice
                cause = _TOO_MANY
            elif cause < _NO_CANDIDATES and found.context.has_figures:
                cause = _NO_CANDIDATES
            elif cause < _NO_SHAPES and _is_drawn_in(found):
                cause = _NO_SHAPES
        if page.edges.mean() > _BUSY:
            break
        if longest == _PAGE_SIDES[0] and _has_one_in_each_half(page):
            raise UserError(_SEVERAL)
        if longest >= max(picture.shape):
            break
    raise UserError(_CAUSES[cause].format(count))


def _smallest_side(corners: Corners) -> float:
    return float(np.linalg.norm(corners[:, 1] - corners[:, 0], axis=1).min())


def _places(corners: Corners) -> tuple[str, ...]:
    """Names each candidate's row among the candidates, and its column in that row."""
    lefts = corners[STANDARD.cells :, 0, 0]
    starts = 1 + np.flatnonzero(np.diff(lefts) < _smallest_side(corners) / 2)
    return tuple(
        f"row {row + 1}, column {column + 1}"
        for row, own in enumerate(np.split(lefts, starts))
        for column in range(len(own))
    )


def _doubts(found: Found, choice: Choice, corners: Corners) -> Iterator[Doubt]:
    """Yields the reasons to doubt that the panels are the puzzle's, and whole."""
    side, page = round(_smallest_side(corners)), found.context.pages[0]
    if side < _SMALLEST_SIDE:
        text = f"The panels have only {side} pixels a side, and should have 48 or more."
        yield Doubt("small_panels", text)
    if found.is_completed:
        text = "The matrix's last cell is not blank. What it shows was left out."
        yield Doubt("last_cell_filled", text)
    if choice.has_frames and page.overhang(choice.cells.frames) > _CUT_OFF:
        yield Doubt("cut_off", "The picture's edge cuts through a candidate.")
    if choice.left_out:
        text = "The picture has shapes outside all cells, which may be candidates too."
        yield Doubt("lost_candidate", text)
    elif not choice.has_frames and len(choice.cells.frames) == CANDIDATES - 1:
        text = "Seven candidates have no frames, so a blank eighth would go unseen."
        yield Doubt("lost_candidate", text)


def _reverse(puzzle: Puzzle) -> Puzzle | None:
    """Exchanges the matrix and the candidates, if these lie as a matrix does."""
    assert puzzle.sheet is not None
    corners = puzzle.sheet.corners
    context, others = corners[:CONTEXT], corners[STANDARD.cells :]
    if len(others) != CONTEXT:
        return None
    steps = others[[1, STANDARD.columns]] - others[0]  # To the next column, and to the next row.
    matrix = others[0] + np.tensordot(CELLS, steps, 1)
    if abs(matrix[:CONTEXT] - others).max() > _OUT_OF_LINE * _smallest_side(corners):
        return None
    exchanged = np.concatenate([matrix, context])
    return dataclasses.replace(
        puzzle,
        panels=np.roll(puzzle.panels, CONTEXT, axis=0),
        greys=np.roll(puzzle.greys, CONTEXT, axis=0),
        places=_places(exchanged),
        sheet=puzzle.sheet._replace(corners=exchanged),
    )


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
    is_ink = ink_mask(Cells(found.context.pages[:1], last, last).panels[0], 255) > 0
    is_crossed = (is_ink[_CLEAR:-_CLEAR].mean(1) > _ACROSS).any() and is_ink.mean() < 0.5
    return all(is_drawn) and not (found.is_completed or is_crossed)
