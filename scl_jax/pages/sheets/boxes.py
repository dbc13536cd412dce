"""Arithmetic on boxes: a left, top, right and bottom each. A point is a column and a row."""

import numpy as np
from jaxtyping import Bool, Float

Boxes = Float[np.ndarray, "box 4"]
Points = Float[np.ndarray, "point 2"]

CELLS = np.array([(column, row) for row in range(3) for column in range(3)])  # Of the matrix.
FEWEST_CANDIDATES = 4
_TOUCHING = 0.1  # Boxes that share less than this part of the smaller one's side do not overlap.


def centres(boxes: Boxes) -> Points:
    """Returns each box's centre."""
    return (boxes[:, :2] + boxes[:, 2:]) / 2


def sizes(boxes: Boxes) -> Float[np.ndarray, "box 2"]:
    """Returns each box's width and height."""
    return boxes[:, 2:] - boxes[:, :2]


def around(points: Points, size: np.ndarray | float) -> Boxes:
    """Returns boxes with these centres, and one size or a size each."""
    return np.c_[points - size / 2, points + size / 2]


def union(boxes: Boxes) -> Boxes:
    """Returns the one box around all."""
    return np.r_[boxes[:, :2].min(0), boxes[:, 2:].max(0)][None]


def overlap(ours: Boxes, theirs: Boxes) -> Bool[np.ndarray, "our their"]:
    """Returns which pairs overlap."""
    start = np.maximum(ours[:, None, :2], theirs[None, :, :2])
    end = np.minimum(ours[:, None, 2:], theirs[None, :, 2:])
    smaller = np.minimum(sizes(ours)[:, None], sizes(theirs)[None])
    return (end - start > _TOUCHING * smaller).all(2)


def contain(boxes: Boxes, points: Points) -> Bool[np.ndarray, "box point"]:
    """Returns which points lie in each box."""
    return (abs(points[None] - centres(boxes)[:, None]) < sizes(boxes)[:, None] / 2).all(2)


def in_reading_order(boxes: Boxes) -> Boxes:
    """Sorts boxes into rows, and each row from the left."""
    boxes = boxes[np.argsort(boxes[:, 1])]
    rows = np.cumsum(np.diff(boxes[:, 1], prepend=0) > sizes(boxes)[:, 1] / 2)
    return boxes[np.lexsort((boxes[:, 0], rows))]
