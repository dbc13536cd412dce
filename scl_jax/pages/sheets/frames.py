"""Finds the squares that lines or edges of any colour enclose on a page."""

from typing import NamedTuple

import cv2
import numpy as np
from jaxtyping import Bool, Float

from scl_jax.core.wear import Picture
from scl_jax.pages.sheets.boxes import Boxes, sizes
from scl_jax.pages.sheets.page import Page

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

Lines = Float[np.ndarray, "line 4"]  # Where each starts and ends, and where its two faces lie.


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


def _close_grids(level: Picture, upright: Picture) -> None:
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
    return np.count_nonzero(mask, axis=1).max() > _WHOLE * mask.shape[1]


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
    pair, first = np.nonzero(joins & (joins.sum() < _MOST_JOINS))
    ratios = (left_face - right_face[0, first, None]) / height[pair, None]
    closes = joins[pair] & (ratios > 1 / _OBLONG) & (ratios < _OBLONG)
    side, second = np.nonzero(closes & (closes.sum() < _MOST_JOINS))
    pair, first = pair[side], first[side]
    return np.c_[right_face[0, first], top[pair], left_face[0, second], bottom[pair]].astype(float)


def _innermost(boxes: Boxes) -> Boxes:
    """A heavy frame has an inner and an outer edge on each side. This keeps the inner ones."""
    boxes = boxes[np.argsort(sizes(boxes).prod(1))]
    kept: list[np.ndarray] = []
    while len(boxes) and len(kept) < _MOST_LINES:
        kept.append(inner := boxes[0])
        is_around = (boxes[:, :2] <= inner[:2] + 2) & (boxes[:, 2:] >= inner[2:] - 2)
        is_close = inner[2:] - inner[:2] >= _SAME_FRAME * (boxes[:, 2:] - boxes[:, :2])
        # A triangle's long side can pass for that of a frame, but makes the frame oblong.
        is_squarer = oblongness(boxes) < oblongness(inner[None]) - _SQUARER
        boxes = boxes[~(is_around & is_close).all(1) | is_squarer]
    return np.array(kept).reshape(-1, 4)


def oblongness(boxes: Boxes) -> Float[np.ndarray, " box"]:
    """Returns 0 for a square, and else the logarithm of the ratio of its sides."""
    return abs(np.diff(np.log(sizes(boxes)))[:, 0])
