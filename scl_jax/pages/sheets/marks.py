"""Finds the pieces of ink in a picture, and tells a puzzle's shapes from writing.

A shape is as wide as it is high, whichever way it is turned. Few letters are.
"""

import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import cv2
import numpy as np
from jaxtyping import Bool, Float

from scl_jax.core.ink import MID_GREY, Panels, ink_mask
from scl_jax.core.panels import Picture
from scl_jax.pages.sheets.page import Boxes, Points, centres, sizes

Flags = Bool[np.ndarray, " mark"]
Circles = Float[np.ndarray, "_circle 3"]  # A column, a row and a radius.
Shapes = Float[np.ndarray, "_shape 4"]  # A circle, and 1 if it lies inside another shape.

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
    circles = measures[:, :3]
    roundness, solidity, thickness = measures[:, 3:].T
    is_round = roundness > _ROUND - _ROUND_IN_PIXELS / circles[:, 2]
    is_polygon = is_round & (solidity > _SOLID)
    is_free = ~is_in_writing(boxes, is_polygon)
    is_star = is_free & ~is_polygon & (roundness > _ROUND) & (solidity > _STARRY)
    is_shape = is_free & is_polygon
    if is_star.sum() >= _FEWEST_STARS:
        is_shape |= is_star
    is_irregular = ~is_shape & (np.minimum(roundness, solidity) < _IRREGULAR)
    is_letter = (solidity < _SOLID) & ((roundness < _IRREGULAR) | (thickness < _STROKE))
    could_be_shape = (solidity > _SOLID) | ((roundness > _STAR_ROUND) & ~is_letter)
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
    return float(radii[np.searchsorted(areas, areas[-1] / 2)])


def _is_inside(circles: Circles) -> Bool[np.ndarray, " circle"]:
    distances = np.linalg.norm(circles[:, None, :2] - circles[None, :, :2], axis=2)
    radii = circles[:, 2]
    return ((distances < _INSIDE * radii[None]) & (radii[:, None] < radii[None])).any(1)


def _measured(outline: np.ndarray) -> tuple[float, ...]:
    """Returns a circle, the ratio of the axes, the solidity, and the thickness in radii."""
    moments = cv2.moments(outline)
    area = moments["m00"]
    if area < _SPECK:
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


# A round letter, such as an o or a D, is told from a shape by the marks around it.

Links = Bool[np.ndarray, "mark mark"]

# Lengths are in heights of a letter.
_LETTER_GAP, _WORD_GAP = 0.45, 1.1
_ALONGSIDE, _TALLEST = 0.6, 1.9  # How far the letters of a line overlap, and how they may differ.
_SAME_HEIGHT = 0.05
_THIN, _THIN_IN_PIXELS = 0.08, 2
_LETTERS_OF_A_WORD = 0.25  # The least share of its marks that are plainly no shapes.
_LETTERS_OF_A_LINE = 6
# In heights of a question mark's dot: the most gap to its hook, and the hook's least height and
# most width.
_HOOK_GAP, _HOOK_HEIGHT, _HOOK_WIDTH = 1.5, 2.5, 6


def is_in_writing(boxes: Boxes, is_regular: Flags) -> Flags:
    """Returns which marks belong to a word, a line of text, a series of labels or a `?`."""
    if is_regular.all() or len(boxes) == 1:
        return np.zeros(len(boxes), bool)
    own, other = boxes[:, None].astype(np.float32), boxes[None].astype(np.float32)
    gaps = np.maximum(other[..., :2] - own[..., 2:], own[..., :2] - other[..., 2:])
    across, down = gaps[..., 0], gaps[..., 1]
    width, height = sizes(boxes).T.astype(np.float32)
    taller, lower = np.maximum.outer(height, height), np.minimum.outer(height, height)
    is_stroke = width < _THIN * height + _THIN_IN_PIXELS  # It may divide a panel's halves.
    letters = (~is_regular & ~is_stroke).astype(np.float32)

    is_level = (down < -_ALONGSIDE * lower) & (taller < _TALLEST * lower)
    is_level &= ~np.logical_or.outer(is_stroke, is_stroke)
    words = _chains(is_level & (abs(across) < _LETTER_GAP * lower))
    in_word = (words @ letters >= _LETTERS_OF_A_WORD * words.sum(1)) & (words.sum(1) > 1)
    in_line = _chains(is_level & (abs(across) < _WORD_GAP * lower)) @ letters >= _LETTERS_OF_A_LINE

    rises = own[..., 1] - other[..., 1]
    is_aligned = (abs(rises) <= 1) | (across < -_ALONGSIDE * lower)
    series = is_aligned & (taller - lower <= _SAME_HEIGHT * taller + 1) & ~is_stroke[None]
    in_series = is_regular & (series @ letters > series.sum(1) / 2)

    is_hook = (across < 0) & (rises > 0) & (down > 0) & (down < _HOOK_GAP * lower)
    is_hook &= height[None] > _HOOK_HEIGHT * height[:, None]
    is_hook &= width[None] < _HOOK_WIDTH * height[:, None]
    return in_word | in_line | in_series | (is_hook @ letters > 0)


def _chains(links: Links) -> Links:
    """Returns which marks are joined by any number of links."""
    numbers = np.arange(len(links))
    for first, second in np.argwhere(np.triu(links, 1)):
        numbers[numbers == numbers[second]] = numbers[first]
    return numbers[:, None] == numbers[None]


# The marks in a panel that are no part of the puzzle: a question mark, and labels.

_LABEL_SIZE, _LABEL_RIM = 0.3, 0.2  # Of the side: a letter's most, and how far in its centre lies.
_LABEL_DRIFT = 0.07  # Of the side: how far apart the labels of different panels lie.
# Of the panels: those with any mark where the labels lie, and with a plain letter there.
_LEAST_LABELLED, _LEAST_LETTERS = 0.5, 0.25
# In the missing cell, and in its sides: how far from the centre a shape could lie, the least side
# of a frame, and the size of a speck.
_CENTRAL, _FRAME, _SPECK_IN_CELL = 0.38, 0.72, 0.05
_CLEAR_OF_FRAMES = 0.25  # Of the side.
_HOOK = (0.8, 3)  # The ratio of the height of a question mark's hook to its width.


def is_blank(panel: Picture) -> bool:
    """Returns whether the middle of a cell on white paper has no ink."""
    return not _middle(ink_mask(panel, 255)).any()


def is_missing(panel: Picture) -> bool:
    """Returns whether a cell on white paper is blank, or has only a question mark."""
    mask = ink_mask(panel, 255)
    found = find_marks(mask)
    width, height = sizes(found.boxes).T / len(panel)
    across, down = (centres(found.boxes) / len(panel) - 0.5).T
    is_frame = (np.minimum(width, height) > _FRAME) & (found.circles[:, 2] > 0.5 * len(panel))
    pieces = cv2.connectedComponents(mask)[1]
    dark_pieces = _middle(pieces)[_middle(panel) < MID_GREY]
    for outline in itertools.compress(found.outlines, is_frame):
        column, row = outline[0, 0]
        if pieces[row, column] in dark_pieces:  # Lines that join shapes are no empty frame.
            return False
    is_drawn = (np.maximum(abs(across), abs(down)) < _CENTRAL) & (
        np.maximum(width, height) > _SPECK_IN_CELL
    )
    is_drawn |= found.could_be_shape & (np.minimum(width, height) > 1.5 * _SPECK_IN_CELL)
    is_drawn &= ~is_frame
    if not is_drawn.any():
        return True
    hook = (is_drawn * width * height).argmax()
    is_hook = ~found.could_be_shape & (width < _FRAME) & (abs(across) < _SPECK_IN_CELL + width / 4)
    is_hook &= (height > _HOOK[0] * width) & (height < _HOOK[1] * width)
    is_dot = (down > down[hook]) & (abs(across - across[hook]) < width[hook] / 2)
    is_dot &= height < height[hook] / 2
    return bool(is_hook[hook] and (is_drawn & ~is_dot).sum() == 1)


def without_labels(panels: Panels, found: Sequence[Marks]) -> Panels:
    """Erases writing that lies at one place near the edge in most of the panels."""
    places = [_label_places(x, panels.shape[-1]) for x in found]
    # A blurred letter may be a mere blob, but lies further out than any slot.
    are_letters = [
        x.is_letter | (~x.is_shape & (abs(at - 0.5).max(1) > _CENTRAL))
        for x, at in zip(found, places, strict=True)
    ]
    letters = np.concatenate(places)[np.concatenate(are_letters)]
    letters = letters[np.isfinite(letters[:, 0])]
    if len(letters) < _LEAST_LETTERS * len(panels):
        return panels
    # How far each letter is from the nearest mark of each panel, and from the other letters.
    gaps = np.array([_distances(letters, at).min(1, initial=1) for at in places])
    is_common = (gaps < _LABEL_DRIFT).mean(0) >= _LEAST_LABELLED
    peers = (_distances(letters, letters) < _LABEL_DRIFT).mean(1) * len(letters)
    has_peers = peers >= _LEAST_LETTERS * len(panels)
    letters, results = letters[is_common & has_peers], panels.copy()
    for panel, own, at, is_letter in zip(results, found, places, are_letters, strict=True):
        # A D may pass for a shape, but a shape may also lie close beside the labels.
        reach = np.where(is_letter, _LABEL_DRIFT, _LABEL_DRIFT / 2)
        is_label = _distances(at, letters).min(1, initial=1) < reach
        outlines = [own.outlines[k] for k in np.flatnonzero(is_label)]
        for thickness in (cv2.FILLED, 3):
            cv2.drawContours(panel, outlines, -1, (255,), thickness)
    return results


def _middle(panel: np.ndarray) -> np.ndarray:
    rim = round(_CLEAR_OF_FRAMES * len(panel))
    return panel[rim:-rim, rim:-rim]


def _distances(ours: Points, theirs: Points) -> Float[np.ndarray, "our their"]:
    return np.nan_to_num(abs(ours[:, None] - theirs[None]).max(2), nan=1)


def _label_places(found: Marks, side: int) -> Float[np.ndarray, "mark 2"]:
    """Returns each mark's centre, or NaN if it is too large or too far in for a label."""
    places = centres(found.boxes) / side
    is_small = sizes(found.boxes).max(1) < _LABEL_SIZE * side
    is_outlying = abs(places - 0.5).max(1) > 0.5 - _LABEL_RIM
    return np.where((is_small & is_outlying)[:, None], places, np.nan)
