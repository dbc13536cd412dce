"""The geometry of cells in a picture, and ways to look at them straight on.

A point is a column and a row, and pixel i reaches from i to i + 1. A cell's corners run clockwise
from the top left, and a box is a left, top, right and bottom.
"""

from typing import Any

import cv2
import numpy as np
from jaxtyping import Float, UInt8

from scl_jax.core.panels import Picture
from scl_jax.pages.networks import STRIP_COLUMNS, STRIP_ROWS, STRIP_SCALE

# An axis whose name starts with an underscore may have another length in each argument.
Corners = Float[np.ndarray, "_cell 4 2"]
Cell = Float[np.ndarray, "4 2"]
Homography = Float[np.ndarray, "3 3"]

UNIT = np.array([(0, 0), (1, 0), (1, 1), (0, 1)], float)

_TO_CENTRES = np.array([(1, 0, -0.5), (0, 1, -0.5), (0, 0, 1)])  # From which OpenCV counts.


def corners_of(boxes: Float[np.ndarray, "cell 4"]) -> Corners:
    """Returns each box's corners."""
    return boxes[:, [(0, 1), (2, 1), (2, 3), (0, 3)]]


def axes_of(cells: Corners) -> Float[np.ndarray, "cell axis 2"]:
    """Returns the way across each cell, and the way down it."""
    return (UNIT - 0.5).T @ cells


def sides_of(cells: Corners) -> Float[np.ndarray, "cell 2"]:
    """Returns each cell's width and height."""
    return np.linalg.norm(axes_of(cells), axis=-1)


def mapped(
    homography: Homography, points: Float[np.ndarray, "*shape 2"]
) -> Float[np.ndarray, "*shape 2"]:
    """Returns where a homography takes points."""
    moved = points @ homography[:, :2].T + homography[:, 2]
    return moved[..., :2] / moved[..., 2:]


def square_to(cell: Cell) -> Homography:
    """Returns the homography that takes the unit square to a cell."""
    return cv2.getPerspectiveTransform(UNIT.astype(np.float32), cell.astype(np.float32))


def view_of(
    picture: np.ndarray,
    cell: Cell,
    size: Any,
    outside: float | None = None,
    method: int = cv2.INTER_LINEAR,
) -> np.ndarray:
    """Returns what lies in a cell of a grey or RGB picture, at a width and height.

    Where that is fewer pixels than the picture has, it takes means. What lies `outside` the picture
    gets that tone, or else the picture's usual one.
    """
    fine = size * np.ceil(sides_of(cell[None])[0] / size - 0.2).clip(1).astype(int)
    back = _TO_CENTRES @ (square_to(cell) / (*fine, 1)) @ np.linalg.inv(_TO_CENTRES)
    if outside is None:
        is_within = (cell >= 1).all() and (cell + 1 <= picture.shape[1::-1]).all()
        outside = 255 if is_within else usual_tone(picture)
    flags = method | cv2.WARP_INVERSE_MAP
    view = cv2.warpPerspective(picture, back, fine, flags=flags, borderValue=(outside,) * 3)
    return cv2.resize(view, size, interpolation=cv2.INTER_AREA)


def usual_tone(picture: np.ndarray) -> float:
    """Returns the median of a sample of the pixels."""
    return float(np.median(picture[:: 1 + len(picture) // 32, :: 1 + picture.shape[1] // 32]))


def strips_of(
    grey: Picture, cells: Corners
) -> tuple[UInt8[np.ndarray, "cell side row column"], Float[np.ndarray, "cell side place end 2"]]:
    """Returns the strips along the left, top, right and bottom of each cell.

    The points are a strip's outer and inner end, at a quarter and three quarters of its length.
    """
    rim, whole = STRIP_ROWS // 2, STRIP_SCALE + STRIP_ROWS
    depth = rim / STRIP_SCALE
    left = np.array([[(-depth, along), (depth, along)] for along in (0.25, 0.75)])
    right = left * (-1, 1) + (1, 0)
    ends = np.stack([left, left[..., ::-1], right, right[..., ::-1]])
    strips, points = [], []
    for to_picture in map(square_to, cells):
        view = view_of(grey, mapped(to_picture, UNIT * (1 + 2 * depth) - depth), (whole, whole))
        sides = [x[:STRIP_ROWS, rim:-rim] for x in (view.T, view, view.T[::-1], view[::-1])]
        size = STRIP_COLUMNS, 4 * STRIP_ROWS
        strips.append(cv2.resize(np.concatenate(sides), size, interpolation=cv2.INTER_AREA))
        points.append(mapped(to_picture, ends))
    return np.reshape(strips, (len(cells), 4, STRIP_ROWS, STRIP_COLUMNS)), np.stack(points)
