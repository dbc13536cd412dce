"""Finds the candidates that a family of frames lacks, where its rows and columns lead to them.

A frame is overlooked if it is blank, faint, filled to its rim, broken or cut by the page's edge.
"""

import numpy as np
from jaxtyping import Bool, Float

from scl_jax.pages.sheets.boxes import Boxes, centres, overlap, sizes
from scl_jax.pages.sheets.page import Page

# Lengths are in sides of a frame.
_LEVEL = 0.2  # Cells so nearly level are in one row, or one column.
_OUTWARD, _INWARD = 0.06, 0.02  # From a frame's inside, how far its line may lie.
_CORNER, _SHORTEST = 0.08, 0.08  # What is left out at each end of a side, and must be left of it.
_OTHER_PITCHES = np.arange(1, 1.8, 0.04)
_AS_STRONG = 0.5  # As the family's own lines.
_MOST_CELLS = 24


def with_lost_cells(family: Boxes, page: Page, taken: Boxes) -> Boxes:
    """Adds each cell next to the family that has lines around it, and lies outside `taken`."""
    own = [_side_contrasts(page, box) for box in family]
    least = _AS_STRONG * np.quantile(own, 0.75)
    while (count := len(family)) < _MOST_CELLS:
        cells = _neighbours(family, page)
        cells = cells[~overlap(cells, np.r_[family, taken]).any(1)]
        for cell, is_hole in zip(cells, _are_holes(cells, family), strict=True):
            sides = (_side_contrasts(page, cell) > least).sum()
            # A grid may have lines only between its cells, and so only two at a corner.
            if sides >= (2 if is_hole else 3) and not overlap(cell[None], family).any():
                family = np.r_[family, cell[None]]
        if len(family) == count:
            break
    return family


def _neighbours(family: Boxes, page: Page) -> Boxes:
    """After a single row or column the pitch is unknown, but the next is lost only if it is cut."""
    size, found = sizes(family)[0], [family[:0]]
    for axis, direction in enumerate(np.tile(np.eye(2), 2)):
        offsets = centres(family)[:, None] - centres(family)[None]
        is_in_line = abs(offsets[..., 1 - axis]) < _LEVEL * size[1 - axis]
        steps = offsets[..., axis][is_in_line & (offsets[..., axis] > 0)]
        if len(steps):
            found += [family + sign * steps.min() * direction[None] for sign in (1, -1)]
            continue
        for pitch in _OTHER_PITCHES * size[axis]:
            cells = family + pitch * direction[None]
            found.append(cells[cells[:, 2 + axis] > page.grey.shape[1 - axis]])
    cells = np.concatenate(found)
    return cells[(cells[:, :2] < page.grey.shape[::-1]).all(1)]


def _are_holes(cells: Boxes, family: Boxes) -> Bool[np.ndarray, " cell"]:
    """A hole lies inside the family's grid, with candidates to its right or below it."""
    size, members = sizes(family)[0], centres(family)
    across, down = np.moveaxis((members[None] - centres(cells)[:, None]) / size, -1, 0)
    in_row, in_column = abs(down) < _LEVEL, abs(across) < _LEVEL
    is_followed = (in_row & (across > 0) | in_column & (down > 0)).any(1)
    # A short row may be centred, which leaves as much room before it as after.
    middles = (in_row * across).sum(1) / in_row.sum(1).clip(1)
    is_centred = abs(middles - (across.min(1) + across.max(1)) / 2) < _LEVEL
    is_centred &= ~(in_row & (across < 0)).any(1)
    return in_row.any(1) & in_column.any(1) & is_followed & ~is_centred


def _side_contrasts(page: Page, box: Float[np.ndarray, "4"]) -> Float[np.ndarray, "4"]:
    """Returns the usual contrast along each side of a box, or 0 for one that is off the page."""
    side, contrasts = box[2] - box[0], []
    outward, inward = _OUTWARD * side + 1, _INWARD * side + 1
    for edges, (start, near, stop, far) in ((page.edges, box), (page.edges.T, box[[1, 0, 3, 2]])):
        along = _span(start + _CORNER * side, stop - _CORNER * side)
        for rows in (_span(near - outward, near + inward), _span(far - inward, far + outward)):
            band = edges[rows, along]
            is_seen = len(band) > 0 and band.shape[1] > _SHORTEST * side
            contrasts.append(np.median(band.max(0)) if is_seen else 0)
    return np.array(contrasts)


def _span(start: float, stop: float) -> slice:
    return slice(max(round(start), 0), max(round(stop), 0))
