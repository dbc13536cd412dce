"""A picture, set upright and at a size that is quick to search, and the boxes on it.

A box is a left, top, right and bottom, and a point is a column and a row. Both are in the page's
pixels. Pixel i reaches from i to i + 1.
"""

import functools
import math

import cv2
import numpy as np
from jaxtyping import Bool, Float

from scl_jax.core.geometry import STANDARD
from scl_jax.core.ink import shrunk
from scl_jax.core.panels import Picture

# An axis whose name starts with an underscore may have another length in each argument.
Boxes = Float[np.ndarray, "_box 4"]
Points = Float[np.ndarray, "_point 2"]

# The column and row of each cell. The search knows only the standard matrix.
CELLS = np.array([(column, row) for row, column in np.ndindex(STANDARD.rows, STANDARD.columns)])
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


def pitch_of(matrix: Boxes) -> Float[np.ndarray, "2"]:
    """Returns how far a matrix's cells lie apart, across and down."""
    first, second, *_ = STANDARD.diagonal_cells()[0]
    return matrix[second, :2] - matrix[first, :2]


def in_reading_order(boxes: Boxes) -> Boxes:
    """Sorts boxes into rows, and each row from the left."""
    boxes = boxes[np.argsort(boxes[:, 1])]
    rows = np.cumsum(np.diff(boxes[:, 1], prepend=0) > sizes(boxes)[:, 1] / 2)
    return boxes[np.lexsort((boxes[:, 0], rows))]


MOST_TILT = 5  # In degrees, either way.
_TILT_STEPS = (0.25, 0.03)  # Of a coarse search, and then of a fine one.
_SAMPLED_EDGES, _BINS = 3000, 3  # The second are in each pixel.
_CLEARLY_SHARPER = 1.02
_STRONG_EDGE = 24  # In grey levels.


class Page:
    """What the search looks at, and the way back to the picture.

    Args:
      picture: Its grey values.
      longest: The most pixels along a side of the page.
      tilt: In degrees. None measures it from the picture's edges.

    Attributes:
      grey: The page.
      preview: The same before it was set upright.
    """

    def __init__(self, picture: Picture, longest: int, tilt: float | None = None) -> None:
        self.picture, self.longest = picture, longest
        self.grey = self.preview = shrunk(picture, longest)
        height, width = self.grey.shape
        self.tilt = _tilt_of_edges(self.grey) if tilt is None else tilt
        cos, sin = math.cos(math.radians(self.tilt)), math.sin(math.radians(self.tilt))
        size = np.rint(np.abs([(cos, sin), (sin, cos)]) @ (width, height)).astype(int)
        turn = np.array([(cos, -sin), (sin, cos)])
        back = np.c_[turn, np.array([width, height]) / 2 - turn @ size / 2]
        if self.tilt:
            self.grey = _warped(self.grey, back, tuple(size.tolist()), cv2.INTER_LINEAR)
        self._to_picture = back * np.divide(picture.shape[::-1], (width, height))[:, None]

    @functools.cached_property
    def edges(self) -> Picture:
        """How much the grey varies around each pixel."""
        return _gradient(self.grey)

    def overhang(self, boxes: Boxes) -> float:
        """Returns how far the boxes reach off the page, in their own sides."""
        whole = union(boxes)[0]
        beyond = np.r_[-whole[:2], whole[2:] - self.grey.shape[::-1]]
        return float(beyond.clip(0).sum() / sizes(boxes)[0, 0])

    def corners(self, boxes: Boxes) -> Float[np.ndarray, "box corner 2"]:
        """Returns the column and row in the picture of each corner, from the top left on."""
        corners = boxes[:, [(0, 1), (2, 1), (2, 3), (0, 3)]]
        return corners @ self._to_picture[:, :2].T + self._to_picture[:, 2]

    def glimpse(self, box: Float[np.ndarray, "4"], side: int) -> Picture:
        """Returns a box's contents roughly, and far faster than `cut`."""
        back = np.column_stack([np.diag(box[2:] - box[:2]) / side, box[:2]])
        return _warped(self.grey, back, (side, side), cv2.INTER_LINEAR)

    def cut(self, box: Float[np.ndarray, "4"], side: int) -> Picture:
        """Returns a box's contents from the picture itself, at any side."""
        return cut_out(self.picture, self.corners(box[None])[0], side)


def cut_out(picture: np.ndarray, corners: Float[np.ndarray, "corner 2"], side: int) -> np.ndarray:
    """Returns what lies between four corners of a picture, in grey or in colour, as a square."""
    origin, right, _, below = corners
    larger = side * max(round(math.dist(origin, right) / side), 1)
    back = np.column_stack([(right - origin) / larger, (below - origin) / larger, origin])
    panel = _warped(picture, back, (larger, larger), cv2.INTER_CUBIC)
    return cv2.resize(panel, (side, side), interpolation=cv2.INTER_AREA)


def tilt_of(points: Points, tolerance: float) -> float:
    """Returns the angle at which the points fall best into rows and columns, in degrees."""
    best, reach = 0.0, float(MOST_TILT)
    for step in _TILT_STEPS:
        steps = round(reach / step)
        angles = best + step * np.arange(-steps, steps + 1)
        best, reach = angles[_sharpness(points / tolerance, np.radians(angles)).argmax()], step
    level, turned = _sharpness(points / tolerance, np.radians([0, best]))
    return float(best) if turned > _CLEARLY_SHARPER * level else 0.0


def _sharpness(points: Points, angles: Float[np.ndarray, " angle"]) -> Float[np.ndarray, " angle"]:
    """Counts the pairs of points that are within about 1 of a common row or column."""
    cos, sin = np.cos(angles), np.sin(angles)
    directions = np.r_[np.c_[cos, sin], np.c_[-sin, cos]].astype(np.float32) * _BINS
    places = (directions @ points.T.astype(np.float32)).astype(np.int32)
    places -= places.min(1, keepdims=True)
    length = places.max() + 1
    places += length * np.arange(len(places), dtype=np.int32)[:, None]
    counts = np.bincount(places.ravel(), minlength=len(places) * length).astype(np.float32)
    smooth = cv2.GaussianBlur(counts.reshape(-1, length), (4 * _BINS + 1, 1), 0.7 * _BINS)
    return np.einsum("ij,ij->i", smooth, smooth).reshape(2, -1).sum(0)


def _tilt_of_edges(grey: Picture) -> float:
    found = cv2.findNonZero((_gradient(grey) > _STRONG_EDGE).view(np.uint8))
    if found is None:
        return 0.0
    points = found.reshape(-1, 2)
    sample = np.random.default_rng(0).integers(len(points), size=_SAMPLED_EDGES)
    return tilt_of(points[sample].astype(float), tolerance=1)


def _gradient(grey: Picture) -> Picture:
    return cv2.morphologyEx(grey, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8))


def _warped(
    picture: np.ndarray, back: Float[np.ndarray, "2 3"], size: tuple[int, ...], method: int
) -> np.ndarray:
    """`back` takes a place in the result to one in the picture. OpenCV counts from centres."""
    centred = np.c_[back[:, :2], back @ (0.5, 0.5, 1) - 0.5]
    flags = method | cv2.WARP_INVERSE_MAP
    return cv2.warpAffine(picture, centred, size, flags=flags, borderMode=cv2.BORDER_REPLICATE)
