"""Draws shapes as RAVEN does, by pasting cached sprites."""

import functools
import math

import cv2
import numpy as np
from jaxtyping import Float, Integer, UInt8

from data_builders.raven.scenes import Region, Shape
from scl_jax.core.errors import unknown

SIDE = 160
TYPES = ("none", "triangle", "square", "pentagon", "hexagon", "circle")
SIZES = (0.4, 0.5, 0.6, 0.7, 0.8, 0.9)
GREYS = (255, 224, 196, 168, 140, 112, 84, 56, 28, 0)
ANGLES = (-135, -90, -45, 0, 45, 90, 135, 180)

_CORNERS = {"triangle": 3, "pentagon": 5, "hexagon": 6, "heptagon": 7}
_POINTS = {f"star{count}": count for count in range(3, 8)}
OUTLINES = ("square", "circle", "ellipse", "cross", *_CORNERS, *_POINTS)
_STAR_WAIST, _CROSS_WAIST, _ELLIPSE_WAIST = 0.6, 0.35, 0.65  # In radii.
_SMOOTH = 48  # The corners of an ellipse.
_MARGIN = 4  # Room around a shape for its outline, however it is turned.


def paste(ink: UInt8[np.ndarray, "side side"], component: Region, shape: Shape) -> None:
    """Lays a shape on a panel of ink (255 - grey). Where it has no ink it is transparent."""
    outline = component.outlines[shape.type - 1]
    sprite = _sprite(component.side, outline, component.line, shape.size, shape.color, shape.angle)
    row, column = component.slots[shape.slot]
    top, left = int(SIDE * row) - len(sprite) // 2, int(SIDE * column) - len(sprite) // 2
    if min(top, left) < 0 or max(top, left) + len(sprite) > SIDE:
        sprite = sprite[max(-top, 0) : SIDE - top, max(-left, 0) : SIDE - left]
        top, left = max(top, 0), max(left, 0)
    cv2.copyTo(sprite, sprite, ink[top : top + sprite.shape[0], left : left + sprite.shape[1]])


@functools.lru_cache(10_000)  # The seven layouts have 9,600 sprites, of 50 MB in all.
def _sprite(
    side: float, outline: str, line: int, size: int, color: int, angle: int
) -> UInt8[np.ndarray, "extent extent"]:
    if outline not in OUTLINES:
        raise unknown("outline", outline, OUTLINES)
    radius = int(SIDE / 2 * side * SIZES[size])
    middle = radius + _MARGIN
    centre = (middle, middle)
    sprite = np.zeros((2 * middle + 1, 2 * middle + 1), np.uint8)
    fill = 255 - GREYS[color]
    if outline == "circle":
        cv2.circle(sprite, centre, radius, (fill,), cv2.FILLED)
        cv2.circle(sprite, centre, radius, (255,), line)
    else:
        if outline == "square":
            half = int(SIDE / 2 * side / 2 * math.sqrt(2) * SIZES[size])
            offsets = half * np.array([(-1, -1), (-1, 1), (1, 1), (1, -1)])
        elif outline in _CORNERS:
            # Rounding first keeps an exact half of the radius from truncating downwards.
            offsets = np.round(radius * _around(_CORNERS[outline]), 6)
        else:
            offsets = np.rint(radius * _other_outline(outline))
        corners = offsets.astype(np.int32) + middle
        if outline in TYPES:
            cv2.fillConvexPoly(sprite, corners, (fill,))
        else:
            cv2.fillPoly(sprite, [corners], (fill,))
        cv2.polylines(sprite, [corners], True, (255,), line)
    return _turned(sprite, ANGLES[angle])


def _turned(
    sprite: UInt8[np.ndarray, "extent extent"], degrees: int
) -> UInt8[np.ndarray, "extent extent"]:
    """Turns anticlockwise, bilinearly, to the pixels that OpenCV 5.1 gives on x86.

    Datasets' fingerprints depend on those pixels. `cv2.warpAffine` rounds otherwise in each of its
    releases, and `scipy.ndimage.rotate` was one grey level off in 2 of 360 sprites.
    """
    if degrees % 90 == 0:
        return np.rot90(sprite, degrees // 90).copy()
    extent = len(sprite)
    padded = np.zeros((extent + 2, extent + 2), np.float32)
    padded[1:-1, 1:-1] = sprite
    corner, down, across = _origins(extent, degrees)
    pixels = padded.ravel()
    offsets = (0, 1, len(padded), len(padded) + 1)
    top_left, top_right, bottom_left, bottom_right = (pixels[x:].take(corner) for x in offsets)
    top, bottom = _between(top_left, top_right, across), _between(bottom_left, bottom_right, across)
    return np.rint(_between(top, bottom, down)).astype(np.uint8)


def _between(
    start: Float[np.ndarray, "*shape"],
    end: Float[np.ndarray, "*shape"],
    share: Float[np.ndarray, "*shape"],
) -> Float[np.ndarray, "*shape"]:
    """Interpolates in single precision, but rounds once, as a fused multiply-add does."""
    return (start + np.multiply(share, end - start, dtype=np.float64)).astype(np.float32)


@functools.cache  # There are some 70 extents and four such angles, of 30 MB in all.
def _origins(
    extent: int, degrees: int
) -> tuple[
    Integer[np.ndarray, "extent extent"],
    Float[np.ndarray, "extent extent"],
    Float[np.ndarray, "extent extent"],
]:
    """Returns where each pixel of a turned sprite comes from, in the sprite padded by one.

    That is the flat index of the pixel above and left of the point, and how far down and across
    from there it lies.
    """
    middle = extent // 2
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    rows, columns = np.indices((extent, extent)) - middle
    exact = np.stack([cos * rows + sin * columns, cos * columns - sin * rows]) + middle
    points = exact.astype(np.float32).clip(-1, extent - 1)  # A sprite's edge is blank.
    whole = np.floor(points)
    row, column = whole.astype(np.int32) + 1
    down, across = points - whole
    return row * (extent + 2) + column, down, across


def _around(count: int) -> Float[np.ndarray, "corner 2"]:
    """Returns the corners of a regular polygon of radius 1, from the top on."""
    turns = np.linspace(0, 2 * np.pi, count, endpoint=False)
    return np.stack([-np.sin(turns), -np.cos(turns)], axis=1)


def _other_outline(name: str) -> Float[np.ndarray, "corner 2"]:
    """Returns the corners of an ellipse, a cross or a star of radius 1."""
    if name == "ellipse":
        return _around(_SMOOTH) * (1, _ELLIPSE_WAIST)
    if name == "cross":
        half, length = _CROSS_WAIST, math.sqrt(1 - _CROSS_WAIST**2)
        arm = np.array([complex(length, -half), complex(length, half), complex(half, half)])
        corners = np.outer(1j ** np.arange(4), arm).ravel()
        return np.stack([corners.real, corners.imag], axis=1)
    points = _POINTS[name]
    waist = _STAR_WAIST * math.cos(math.pi / points) ** 0.5
    corners = _around(2 * points)
    corners[1::2] *= waist
    return corners
