"""Finds the pieces of ink in a picture, and tells a puzzle's shapes from writing.

A shape is as wide as it is high, whichever way it is turned. Few letters are.
"""

import math
from typing import Any, NamedTuple

import cv2
import numpy as np
from jaxtyping import Bool, Float

from scl_jax.core.wear import Picture
from scl_jax.pages.sheets.boxes import Boxes, sizes
from scl_jax.pages.sheets.writing import Flags, is_in_writing

Circles = Float[np.ndarray, "circle 3"]  # A column, a row and a radius.
Shapes = Float[np.ndarray, "shape 4"]  # A circle, and 1 if it lies inside another shape.

MID_GREY = 127
_INK = 0.28  # Of the way from the paper's grey to the ink's.
_SPECK, _MOST_MARKS = 4, 1200  # The least side of a mark in pixels, and the most that are kept.
_ROUND, _ROUND_IN_PIXELS = 0.9, 0.7  # The least ratio of a shape's axes, and the slack in it.
_SOLID, _STARRY = 0.86, 0.5  # The least share of its hull that a polygon, and a star, fills.
_STAR_ROUND = 0.93  # No question mark is so round.
_FEWEST_STARS = 6  # Fewer are letters, such as A.
_SMALLEST = 0.3  # Of the usual radius.
_STROKE = 0.33  # In radii. Every star is thicker.
_IRREGULAR = 0.78  # Its axes have a lower ratio, or it fills less of its hull.
_UPRIGHT = 1.1 * math.sqrt(2)  # In radii. Only an upright square's box is smaller.
_INSIDE = 0.7  # Of an outer shape's radius.
_BOX = 1.4  # An upright square is a frame if it is so much larger than the fourth largest shape.
_TANGLE, _THINNEST = 3, 0.45  # In usual radii. A longer and deeper mark may be shapes that touch.
_ROUND_BLOB = 0.7
_NECK = 0.5  # Shapes that touch are parted where they are thinner than this share of their middle.


class Marks(NamedTuple):
    """Each piece of ink, with its holes filled.

    Attributes:
      circles: Its centre of area, and its radius from there.
      is_shape: False for writing, lines, and shapes that touch them or each other.
      is_irregular: True where even a tiny, blurred polygon would look more regular.
      is_letter: True where a star would, too.
      could_be_shape: Whatever its company. It is convex, or as round as a star.
    """

    outlines: list[np.ndarray]
    boxes: Boxes
    circles: Circles
    is_shape: Flags
    is_irregular: Flags
    is_letter: Flags
    could_be_shape: Flags


def ink_mask(grey: Picture, paper: float) -> Picture:
    """Marks the ink, which is dark on light paper and light on dark."""
    upright, paper = (grey, paper) if paper > MID_GREY else (~grey, 255 - paper)
    contrast = max(paper - upright.min(), MID_GREY)
    return cv2.threshold(upright, paper - _INK * contrast, 255, cv2.THRESH_BINARY_INV)[1]


def find_marks(mask: Picture) -> Marks:
    """Returns all marks, those within others included."""
    found, tree = cv2.findContours(mask, cv2.RETR_CCOMP, cv2.CHAIN_APPROX_SIMPLE)
    outlines = [x for k, x in enumerate(found) if tree[0, k, 3] < 0]
    outlines = [x for x in outlines if max(cv2.boundingRect(x)[2:]) >= _SPECK]
    if len(outlines) > _MOST_MARKS:
        outlines = sorted(outlines, key=lambda x: -cv2.boundingRect(x)[3])[:_MOST_MARKS]
    boxes = np.array([cv2.boundingRect(x) for x in outlines], float).reshape(-1, 4)
    boxes[:, 2:] += boxes[:, :2]
    measures = np.array([_measured(x) for x in outlines]).reshape(-1, 6)
    circles, (roundness, solidity, thickness) = measures[:, :3], measures.T[3:]
    is_round = roundness > _ROUND - _ROUND_IN_PIXELS / circles[:, 2]
    is_polygon = is_round & (solidity > _SOLID)
    is_free = ~is_in_writing(boxes, is_polygon)
    is_star = is_free & ~is_polygon & (roundness > _ROUND) & (solidity > _STARRY)
    is_shape = is_free & is_polygon | is_star & (is_star.sum() >= _FEWEST_STARS)
    is_irregular = ~is_shape & (np.minimum(roundness, solidity) < _IRREGULAR)
    is_letter = (solidity < _SOLID) & ((roundness < _IRREGULAR) | (thickness < _STROKE))
    could_be_shape = (solidity > _SOLID) | (roundness > _STAR_ROUND) & ~is_letter
    return Marks(outlines, boxes, circles, is_shape, is_irregular, is_letter, could_be_shape)


def shapes_among(marks: Marks, largest_square: float = 0) -> Shapes:
    """Returns the shapes, without frames and specks. Those that touch are parted first.

    A square up to the side `largest_square` is never taken for a frame.
    """
    if not marks.is_shape.any():
        return np.zeros((0, 4))
    if marks.is_shape.all() and len(marks.circles) == 1:
        return np.c_[marks.circles, 0]
    radii, extents = marks.circles[:, 2], sizes(marks.boxes).max(1)
    fourth = np.sort(radii[marks.is_shape])[-4:][0]
    is_box = (extents < _UPRIGHT * radii) & (radii > _BOX * fourth)
    is_box &= extents > largest_square
    circles = marks.circles[marks.is_shape & ~is_box]
    usual = _usual(circles[~_is_inside(circles), 2])
    tangles = np.flatnonzero(marks.is_irregular & (extents > _TANGLE * usual))
    depths = max(_THINNEST * usual, _SPECK / 2), _BOX * fourth
    parted = [_parted(marks.outlines[k], *depths) for k in tangles]
    circles = np.concatenate([circles, *parted])
    is_held = _is_inside(circles)
    is_large = circles[:, 2] > _SMALLEST * _usual(circles[~is_held, 2])
    return np.c_[circles, is_held][is_held | is_large]


def is_inner(shapes: Shapes) -> Bool[np.ndarray, " shape"]:
    """Returns which shapes lie inside another."""
    return shapes[:, 3] > 0


def outer(shapes: Shapes) -> Circles:
    """Returns the circles of the others."""
    return shapes[~is_inner(shapes), :3]


def scaled(shapes: Shapes, zoom: float, origin: Any = (0, 0)) -> Shapes:
    """Returns the shapes in other units, and measured from a point."""
    return (shapes - (*origin, 0, 0)) * (zoom, zoom, zoom, 1)


def _usual(radii: Float[np.ndarray, " circle"]) -> float:
    """Returns the median by area, so that no crowd of dots or dashes can outvote the shapes."""
    radii = np.sort(radii)
    areas = np.cumsum(radii**2)
    return radii[np.searchsorted(areas, areas[-1] / 2)]


def _is_inside(circles: Circles) -> Bool[np.ndarray, " circle"]:
    distances = np.linalg.norm(circles[:, None, :2] - circles[None, :, :2], axis=2)
    radii = circles[:, 2]
    return ((distances < _INSIDE * radii[None]) & (radii[:, None] < radii[None])).any(1)


def _measured(outline: np.ndarray) -> tuple[float, ...]:
    """Returns a circle, the ratio of the principal axes, its share of its hull, and its
    mean thickness in radii."""
    moments = cv2.moments(outline)
    if (area := moments["m00"]) < _SPECK:
        return *(outline[0, 0] + 0.5), 1, 0, 0, 0
    x, y = moments["m10"] / area, moments["m01"] / area
    hull = cv2.convexHull(outline)
    radius = max(math.hypot(a - x, b - y) for a, b in hull[:, 0].tolist()) + 0.5
    spread = moments["mu20"] + moments["mu02"]
    skew = math.hypot(moments["mu20"] - moments["mu02"], 2 * moments["mu11"])
    roundness = math.sqrt(max(spread - skew, 0) / (spread + skew))
    # An outline runs through the centres of its pixels, and so misses a strip along its rim.
    rim = cv2.arcLength(hull, closed=True) / 2
    solidity = (area + rim) / (cv2.contourArea(hull) + rim)
    thickness = (2 * area / cv2.arcLength(outline, closed=True) + 1) / radius
    return x + 0.5, y + 0.5, radius, roundness, solidity, thickness


def _parted(outline: np.ndarray, least: float, most: float) -> Circles:
    """Returns the round blobs that are left of a mark without its thin parts."""
    left, top, width, height = cv2.boundingRect(outline)
    mask = np.zeros((height + 2, width + 2), np.uint8)
    cv2.drawContours(mask, [outline], 0, (255,), cv2.FILLED, offset=(1 - left, 1 - top))
    depths = cv2.distanceTransform(mask, cv2.DIST_L2, cv2.DIST_MASK_3)
    if not least < depths.max() < most:  # It is writing, or a frame.
        return np.zeros((0, 3))
    neck = _NECK * depths.max()
    cores = (depths > neck).view(np.uint8)
    blobs = cv2.findContours(cores, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]
    measures = np.array([_measured(x) for x in blobs])
    is_round = measures[:, 3] > _ROUND_BLOB
    return measures[is_round, :3] + (left - 1, top - 1, neck)
