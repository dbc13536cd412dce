"""Finds the squares that lines of any colour enclose on a page, and the puzzle among them."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import cv2
import numpy as np
from jaxtyping import Bool, Float, UInt8

from scl_jax.core.geometry import CONTEXT
from scl_jax.core.panels import Picture
from scl_jax.pages.sheets.matching import clusters
from scl_jax.pages.sheets.page import (
    CELLS,
    Boxes,
    Page,
    around,
    centres,
    overlap,
    pitch_of,
    sizes,
    union,
)

_SHORTEST_LINE, _SMALLEST_FRAME = 23, 30  # In pixels.
_BREAK = 7  # In pixels. A line goes on across a break that is shorter.
_ECHO = 0.3  # Beside a line, one with less than this share of its contrast is JPEG's echo.
_MOST_LINES = 200
_MOST_JOINS = 20_000  # Of lines into corners or squares. A page with more is squared paper.
_CORNER = 0.13  # Of a frame's side. So much may be missing at each end, as in a round corner.
_WHOLE = 0.93  # A line that covers this share of a grid runs through all of it.
_ALL_OUTLINES = cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE
_OBLONG = 1.35  # The largest ratio of a frame's sides.
_SQUARER = 0.17  # A clear difference in the logarithm of that ratio.
_RIM = 0.09  # Of a frame's side. What lies in it may be part of the frame.
_INK, _LEAST_INK = 40, 16  # An edge's contrast, and the pixels on such edges in a filled frame.
# A frame around another with this share of its side is the same frame. RAVEN's largest square
# has 0.64 of its panel's side.
_SAME_FRAME = 0.74

Lines = Float[np.ndarray, "_line 4"]  # Where each starts and ends, and where its two faces lie.


class Stroke(NamedTuple):
    """What counts as a line: its least contrast, and the longest gap between its dashes."""

    contrast: int
    gap: int


STROKES = (Stroke(20, 0), Stroke(6, 0), Stroke(20, 11))  # Plain, faint, and dashed.


class Frames(NamedTuple):
    """The insides of frames, and whether anything is drawn in each."""

    boxes: Boxes
    is_filled: Bool[np.ndarray, " box"]


def find_frames(page: Page, stroke: Stroke) -> Frames:
    """Returns all frames. Square shapes are among them, and squares of several cells."""
    level, upright = _line_mask(page.grey, stroke), _line_mask(cv2.transpose(page.grey), stroke)
    _close_grids(level, upright)
    boxes = _innermost(_squares(_lines(level), _lines(upright)))
    return Frames(boxes, is_filled(page, boxes))


def is_filled(page: Page, boxes: Boxes) -> Bool[np.ndarray, " box"]:
    """Returns whether anything is drawn in each box."""
    rims = _RIM * (boxes[:, 2] - boxes[:, 0])[:, None] * np.array([(1, 1, -1, -1)])
    insides = np.rint(boxes + rims).astype(int).clip(0)
    edges = (page.edges[top:bottom, left:right] for left, top, right, bottom in insides)
    return np.array([np.count_nonzero(x > _INK) for x in edges]) >= _LEAST_INK


def _line_mask(grey: Picture, stroke: Stroke) -> Picture:
    """Marks the level lines. A mark reaches one pixel past its line, on either side."""

    def filtered(image: Picture, operation: int, rows: int, columns: int) -> Picture:
        return cv2.morphologyEx(image, operation, np.ones((rows, columns), np.uint8))

    contrast = filtered(cv2.blur(grey, (3, 1)), cv2.MORPH_GRADIENT, 3, 1)
    if stroke.gap:
        contrast = filtered(contrast, cv2.MORPH_CLOSE, 1, stroke.gap)
    contrast = filtered(contrast, cv2.MORPH_OPEN, 1, _SHORTEST_LINE)
    least = cv2.convertScaleAbs(filtered(contrast, cv2.MORPH_DILATE, 7, 1), alpha=_ECHO)
    mask = cv2.compare(contrast, np.maximum(least, stroke.contrast), cv2.CMP_GE)
    return filtered(mask, cv2.MORPH_CLOSE, 1, _BREAK)


def _close_grids(level: Picture, upright: UInt8[np.ndarray, "width height"]) -> None:
    """Draws the rim around each grid, since some have lines only between their cells."""
    rims = []
    for outline in cv2.findContours(level | cv2.transpose(upright), *_ALL_OUTLINES)[0]:
        left, top, width, height = cv2.boundingRect(outline)
        if min(width, height) >= _SMALLEST_FRAME and cv2.contourArea(outline, oriented=True) < 0:
            rows, columns = slice(top, top + height), slice(left, left + width)
            if _is_crossed(level[rows, columns]) and _is_crossed(upright[columns, rows]):
                rims.append((rows, columns))
    for rows, columns in rims:
        level[[rows.start, rows.stop - 1], columns] = 255
        upright[[columns.start, columns.stop - 1], rows] = 255


def _is_crossed(mask: Picture) -> bool:
    return bool(np.count_nonzero(mask, axis=1).max() > _WHOLE * mask.shape[1])


def _lines(mask: Picture) -> Lines:
    lines = []
    for outline in cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]:
        left, top, width, height = cv2.boundingRect(outline)
        first, last = 0, height - 1
        if len(outline) > 4:  # Shapes touch it, so only the rows that run along most of it count.
            runs = mask[top : top + height, left : left + width].sum(1)
            first, last = np.flatnonzero(runs >= runs.max() / 2)[[0, -1]]
        lines.append((left, left + width, top + first + 1, top + last))
    lines.sort(key=lambda line: line[0] - line[1])
    return np.array(lines[:_MOST_LINES], np.float32).reshape(-1, 4)


def _squares(level: Lines, upright: Lines) -> Boxes:
    start, end, upper_face, lower_face = level.T
    heights = upper_face[None] - lower_face[:, None]
    lefts, rights = np.maximum.outer(start, start), np.minimum.outer(end, end)
    is_pair = (heights >= _SMALLEST_FRAME) & (rights - lefts > heights / 2)
    above, below = np.nonzero(is_pair)
    top, bottom, height = lower_face[above], upper_face[below], heights[is_pair]

    # The upright lines that join each pair of level ones.
    slack = _CORNER * height[:, None]
    start, end, left_face, right_face = upright.T[:, None]
    joins = (start <= top[:, None] + slack) & (end >= bottom[:, None] - slack)
    joins &= right_face >= lefts[is_pair][:, None] - slack
    joins &= left_face <= rights[is_pair][:, None] + slack
    if joins.sum() >= _MOST_JOINS:
        return np.zeros((0, 4))
    pair, first = np.nonzero(joins)
    ratios = (left_face - right_face[0, first, None]) / height[pair, None]
    closes = joins[pair] & (ratios > 1 / _OBLONG) & (ratios < _OBLONG)
    if closes.sum() >= _MOST_JOINS:
        return np.zeros((0, 4))
    side, second = np.nonzero(closes)
    pair, first = pair[side], first[side]
    return np.c_[right_face[0, first], top[pair], left_face[0, second], bottom[pair]].astype(float)


def _innermost(boxes: Boxes) -> Boxes:
    """A heavy frame has an inner and an outer edge on each side. This keeps the inner ones."""
    boxes = boxes[np.argsort(sizes(boxes).prod(1))]
    kept: list[np.ndarray] = []
    while len(boxes) and len(kept) < _MOST_LINES:
        inner = boxes[0]
        kept.append(inner)
        is_around = (boxes[:, :2] <= inner[:2] + 2) & (boxes[:, 2:] >= inner[2:] - 2)
        is_close = inner[2:] - inner[:2] >= _SAME_FRAME * (boxes[:, 2:] - boxes[:, :2])
        # A triangle's long side can pass for that of a frame, but makes the frame oblong.
        is_squarer = oblongness(boxes) < oblongness(inner[None]) - _SQUARER
        boxes = boxes[~(is_around & is_close).all(1) | is_squarer]
    return np.array(kept).reshape(-1, 4)


def oblongness(boxes: Boxes) -> Float[np.ndarray, " box"]:
    """Returns 0 for a square, and else the logarithm of the ratio of its sides."""
    return abs(np.diff(np.log(sizes(boxes)))[:, 0])


# Picking the matrix and the candidates from among the frames.

_STRICT, _LOOSE = 0.04, 0.14  # Of a side: how much the frames of one grid may differ.
_PIXELS = 2.5  # They may differ by so much more.
_PITCHES = (0.9, 3.5)  # From one cell to the next, in sides.
_CANDIDATE_SIDES = (0.3, 2.0)  # In sides of the matrix's cells.
_MOST_PEERS = 64  # Two for each panel, if a line divides it, and as many again to spare.
# Two places just outside each side of a matrix, as columns and rows.
_BEYOND = np.array([[(-1, 0), (-1, 1)], [(3, 0), (3, 1)], [(0, -1), (1, -1)], [(0, 3), (1, 3)]])
_MOST_NEIGHBOURS = 4  # The nearest frames to the right, and below, that may be the next cell.


class Lattice(NamedTuple):
    """A matrix's cells, how many of them fit their frames exactly, and whether the last has one."""

    cells: Boxes
    exact: int
    has_last: bool


def matrices_among(frames: Frames) -> Iterator[Lattice]:
    """Yields each lattice in which the context's cells have about equal frames."""
    boxes = frames.boxes
    for middle in boxes:
        size = sizes(middle[None])[0]
        peers = boxes[_is_like(sizes(boxes), size, _LOOSE)]
        if not CONTEXT <= len(peers) <= _MOST_PEERS:
            continue
        # The outer cells of a grid without a rim may be cut short, but not on their inner sides.
        offsets, tolerance = peers[:, :2] - middle[:2], _tolerance(size, _LOOSE)
        is_next = (offsets > _PITCHES[0] * size) & (offsets < _PITCHES[1] * size)
        is_level = abs(offsets) < tolerance
        steps = (np.sort(offsets[is_next[:, k] & is_level[:, 1 - k], k]) for k in (0, 1))
        for pitch in itertools.product(*(x[:_MOST_NEIGHBOURS] for x in steps)):
            cells = middle + np.tile((CELLS - 1) * pitch, 2)
            misses = abs(cells[:CONTEXT, None] - peers[None]).max(2)
            if (misses.min(1) < tolerance).all() and _stands_alone(cells, peers, tolerance):
                errors = peers[misses.argmin(1)] - cells[:CONTEXT]
                is_exact = abs(errors).max(1, keepdims=True) < _tolerance(size, _STRICT)
                cells[:CONTEXT] += np.where(is_exact, errors, 0)
                has_last = abs(cells[CONTEXT] - peers).max(1).min() < tolerance
                cells = around(centres(cells), np.median(sizes(cells), axis=0))
                yield Lattice(cells, int(is_exact.sum()), bool(has_last))


def families_among(frames: Frames, matrix: Boxes) -> list[Boxes]:
    """Returns each family of equal, filled frames beside the matrix, from the largest on."""
    boxes = frames.boxes[frames.is_filled & ~overlap(frames.boxes, union(matrix))[:, 0]]
    ratios = sizes(boxes)[:, 0] / sizes(matrix)[0, 0]
    boxes = boxes[(ratios > _CANDIDATE_SIDES[0]) & (ratios < _CANDIDATE_SIDES[1])]
    choices = {
        _is_like(sizes(boxes), size, share).tobytes()
        for size in sizes(boxes)
        for share in (_STRICT, _LOOSE)
    }
    families = [_apart(boxes[np.frombuffer(x, bool)]) for x in sorted(choices)]
    families.sort(key=lambda x: (-len(x), np.ptp(sizes(x)), sizes(x).sum()))
    return [_evened(x) for x in families]


def with_holes_filled(family: Boxes, page: Page) -> Boxes:
    """Adds each filled cell that the family's rows and columns imply. Its frame may be broken."""
    size = sizes(family)[0]
    lines = (clusters(x, _tolerance(size, _LOOSE))[0] for x in centres(family).T)
    cells = around(np.array(list(itertools.product(*lines))), size)
    cells = cells[~overlap(cells, family).any(1)]
    return _apart(np.r_[family, cells[is_filled(page, cells)]]) if len(cells) else family


def _stands_alone(cells: Boxes, peers: Boxes, tolerance: float) -> bool:
    """Whether a lattice skips no frames, and is no part of a larger one, such as a chart's grid.

    The candidates may carry it on, but only to one side.
    """
    if (overlap(peers, union(cells))[:, 0] & ~overlap(peers, cells).any(1)).any():
        return False
    places = cells[0] + np.tile(_BEYOND * pitch_of(cells), 2)
    is_framed = (abs(places[:, :, None] - peers[None, None]).max(3) < tolerance).any(2)
    return bool(is_framed.all(1).sum() <= 1)


def _evened(boxes: Boxes) -> Boxes:
    """Gives all the median size. One that differs keeps the side that is level with most others."""
    size = np.median(sizes(boxes), axis=0)
    is_level = abs(boxes[:, None] - boxes[None]) < _PIXELS
    lead = is_level[..., :2].sum(1) - is_level[..., 2:].sum(1)
    spare = sizes(boxes) - size
    return around(centres(boxes) - np.sign(lead) * spare / 2, size)


def _apart(boxes: Boxes) -> Boxes:
    """A line down the middle of each panel makes false frames, which straddle two true ones."""
    clashes, is_kept = overlap(boxes, boxes), np.zeros(len(boxes), bool)
    for index in np.argsort(boxes[:, 0] + boxes[:, 1]):
        is_kept[index] = not (clashes[index] & is_kept).any()
    return boxes[is_kept]


def _is_like(
    sides: Float[np.ndarray, "box 2"], size: Float[np.ndarray, "2"], share: float
) -> Bool[np.ndarray, " box"]:
    return (abs(sides - size) < _tolerance(size, share)).all(1)


def _tolerance(size: Float[np.ndarray, "2"], share: float) -> float:
    return share * size.max() + _PIXELS


# Finding the candidates that a family of frames lacks, where its rows and columns lead to them.
# A frame is overlooked if it is blank, faint, filled to its rim, broken or cut by the page's edge.

# Lengths are in sides of a frame.
_LEVEL = 0.2  # Cells so nearly level are in one row, or one column.
_OUTWARD, _INWARD = 0.06, 0.02  # From a frame's inside, how far its line may lie.
_END_OF_SIDE, _SHORTEST = (
    0.08,
    0.08,
)  # What is left out at each end of a side, and must be left of it.
_OTHER_PITCHES = np.arange(1, 1.8, 0.04)
_AS_STRONG = 0.5  # As the family's own lines.
MOST_CELLS = 24


def with_lost_cells(family: Boxes, page: Page, taken: Boxes) -> Boxes:
    """Adds each cell next to the family that has lines around it, and lies outside `taken`."""
    own = [_side_contrasts(page, box) for box in family]
    least = _AS_STRONG * np.quantile(own, 0.75)
    while len(family) < MOST_CELLS:
        count = len(family)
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
    is_followed = ((in_row & (across > 0)) | (in_column & (down > 0))).any(1)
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
        along = _span(start + _END_OF_SIDE * side, stop - _END_OF_SIDE * side)
        for rows in (_span(near - outward, near + inward), _span(far - inward, far + outward)):
            band = edges[rows, along]
            is_seen = len(band) > 0 and band.shape[1] > _SHORTEST * side
            contrasts.append(np.median(band.max(0)) if is_seen else 0)
    return np.array(contrasts, float)


def _span(start: float, stop: float) -> slice:
    return slice(max(round(start), 0), max(round(stop), 0))
