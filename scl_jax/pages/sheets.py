"""From a picture of whole puzzles to a `Puzzle` for each."""

import contextlib
import dataclasses
from collections.abc import Iterator

import cv2
import numpy as np
from PIL import Image

from scl_jax.core.errors import UserError
from scl_jax.core.geometry import CANDIDATES, STANDARD, Geometry
from scl_jax.core.ink import shrunk
from scl_jax.core.panels import Picture
from scl_jax.core.puzzle import INVERTED, Doubt, Purpose, Puzzle, Sheet, ordinal
from scl_jax.files.pictures import grey_of
from scl_jax.pages.cutting import Block, cut_panels
from scl_jax.pages.groups import Group, find_groups
from scl_jax.pages.labels import read_labels
from scl_jax.pages.layout import Layout, lay_out
from scl_jax.pages.plane import UNIT, Corners, mapped, sides_of, square_to, view_of

_PREVIEW = 1400
_SMALLEST_SIDE = 40  # Of a panel of 48 pixels, inside a heavy frame.
_SAME_PANEL, _BLANK = 0.85, 10  # A correlation, and a standard deviation of greys.
_COARSE = 3  # In pixels. It is odd, so that no edge between pixels lies where rounding tips.
_CUT_OFF, _OVERLAP = 0.1, 0.6  # Of a cell's side. The second is between two centres.


def read_sheet(picture: Image.Image, name: str, purpose: Purpose = Purpose.ANSWER) -> list[Puzzle]:
    """Returns the puzzles in a picture of the mode L or RGB, or says in an error what it lacks."""
    grey, colours = grey_of(picture), np.asarray(picture.convert("RGB"))
    preview = shrunk(colours, _PREVIEW)

    def read(group: Group, sheet: Sheet) -> Puzzle:
        puzzle = _puzzle(name, colours, grey, group, sheet) if len(group.candidates) else None
        if puzzle and purpose is Purpose.ANSWER:
            return puzzle
        alone = _puzzle(name, colours, grey, _matrix_alone(grey, group), sheet)
        return dataclasses.replace(puzzle, alone=alone) if puzzle else alone

    def read_all(groups: list[Group]) -> Iterator[Puzzle]:
        for number, group in enumerate(groups):
            sheet = Sheet(preview, grey.shape, group.matrix, number, len(groups))
            puzzle = read(group, sheet)
            exchanged = _exchanged(puzzle)
            yield dataclasses.replace(puzzle, reverse=read(exchanged, sheet) if exchanged else None)

    if purpose is not Purpose.DRAW:
        return list(read_all(find_groups(grey)))
    try:
        puzzles = list(read_all(find_groups(grey)))
    except UserError:
        return list(read_all(find_groups(grey, has_candidates=False)))
    if any(x.doubts for x in puzzles):  # In a matrix alone, small figures may pass for cells.
        with contextlib.suppress(UserError):
            first, *_ = find_groups(grey, has_candidates=False)
            if np.nanmedian(sides_of(first.matrix).prod(1)) * len(first.matrix) > grey.size / 2:
                return list(read_all([first]))
    return puzzles


def _matrix_alone(grey: Picture, group: Group) -> Group:
    """The locator saw the candidates too. So its cells are measured, and only coarsely kept."""
    alone = Group(
        group.matrix, group.candidates[:0], group.is_unclear and not group.candidates.size
    )
    return alone._replace(matrix=_COARSE * np.rint(lay_out(grey, alone).corners / _COARSE))


def _exchanged(puzzle: Puzzle) -> Group | None:
    """Exchanges the matrix and the candidates, if these have no labels and lie as a matrix does."""
    assert puzzle.sheet is not None
    if puzzle.geometry != STANDARD or puzzle.labels or puzzle.places[-1] != "row 3, column 2":
        return None
    matrix, others = np.split(puzzle.sheet.corners, [STANDARD.cells])
    first, second, third = others[:: STANDARD.columns, 0]  # Where each row starts.
    if abs(first - 2 * second + third).max() > sides_of(others).min() / 4:
        return None
    return Group(np.concatenate([others, others[:1] * np.nan]), matrix[:-1], is_unclear=False)


def _puzzle(name: str, colours: np.ndarray, grey: Picture, group: Group, sheet: Sheet) -> Puzzle:
    layout = lay_out(grey, group)
    if len(layout.slots) > CANDIDATES:
        raise UserError(f"its matrix has {len(layout.slots)} candidates, and not 4 to 8")
    centres = layout.corners.mean(1)
    apart = np.linalg.norm(centres[:, None] - centres[None], axis=2)
    if (apart < _OVERLAP * sides_of(layout.corners).min()).sum() > len(centres):
        raise UserError("what might be a matrix and its candidates has cells that overlap")
    sheet = sheet._replace(corners=layout.corners)
    rows = round(len(group.matrix) ** 0.5)
    geometry = Geometry(rows, rows, len(layout.slots))
    given, others = layout.corners[: geometry.context], layout.corners[geometry.cells :]
    numbers = read_labels([grey] * len(given), given, np.arange(len(given)) % rows, inside=True)
    blocks = [Block([colours] * len(given), given, layout.sides[0], layout.is_framed[0], numbers)]
    labels = None
    if len(others):
        labels = read_labels([grey] * len(others), others, layout.slots[:, 0])
        sides, is_framed = layout.sides[1], layout.is_framed[1]
        blocks.append(Block([colours] * len(others), others, sides, is_framed, labels))
    cut = cut_panels(*blocks)
    notes = [f"A coloured ring round the {ordinal(k)} candidate was left out." for k in cut.ringed]
    if cut.is_inverted:
        notes.append(INVERTED)
    return Puzzle(
        name=name,
        geometry=geometry,
        panels=cut.panels,
        greys=cut.greys,
        places=tuple(_places(layout)),
        labels=labels.texts if labels else (),
        sheet=sheet,
        notes=tuple(notes),
        doubts=tuple(_doubts(grey, group, layout, sheet)),
    )


def _places(layout: Layout) -> Iterator[str]:
    """Names each candidate's row among the candidates, and its column in that row."""
    for row, count in enumerate(np.bincount(layout.slots[:, 1].astype(int))):
        yield from (f"row {row + 1}, column {column + 1}" for column in range(count))


def _doubts(grey: Picture, group: Group, layout: Layout, sheet: Sheet) -> Iterator[Doubt]:
    """Yields the reasons to doubt that the panels are the puzzle's, and whole."""
    corners, side = layout.corners, round(sides_of(layout.corners).min())
    if side < _SMALLEST_SIDE:
        text = f"The panels have only {side} pixels a side, and should have 48 or more."
        yield Doubt("small_panels", text)
    if _is_completed(grey, corners[len(group.matrix) - 1 :]):
        text = "The matrix's last cell is not blank. What it shows was left out."
        yield Doubt("last_cell_filled", text)
    others, has_frames = corners[len(group.matrix) :], layout.is_framed[-1]
    if not len(others):
        if group.is_unclear:
            text = "The picture has more cells, which are not the 4 to 8 candidates of a matrix."
            yield Doubt("lost_candidate", text)
        return
    overhang = max(-others.min(), (others - sheet.shape[::-1]).max())
    if has_frames and overhang > _CUT_OFF * side:
        yield Doubt("cut_off", "The picture's edge cuts through a candidate.")
    if group.is_unclear:
        text = "Some cells are hard to make out, so a candidate may have been lost or added."
        yield Doubt("lost_candidate", text)
    elif not has_frames and len(others) == CANDIDATES - 1:
        text = "Seven candidates have no frames, so a blank eighth would go unseen."
        yield Doubt("lost_candidate", text)


def _is_completed(grey: Picture, cells: Corners) -> bool:
    """Whether the first of some cells, which should be the missing one, shows one of the others."""
    middles = [mapped(square_to(cell), 0.1 + 0.8 * UNIT) for cell in cells]
    last, *others = (view_of(grey, middle, (24, 24)) for middle in middles)
    matches = [
        cv2.matchTemplate(last, x, cv2.TM_CCOEFF_NORMED).item() for x in others if x.std() > _BLANK
    ]
    return bool(last.std() > _BLANK and max(matches, default=0) > _SAME_PANEL)
