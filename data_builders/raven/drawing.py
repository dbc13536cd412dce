"""Draws shapes as RAVEN does, by pasting cached sprites."""

import functools
import math

import cv2
import numpy as np
from jaxtyping import UInt8

from data_builders.raven.scenes import Region, Shape

SIDE = 160
TYPES = ("none", "triangle", "square", "pentagon", "hexagon", "circle")
SIZES = (0.4, 0.5, 0.6, 0.7, 0.8, 0.9)
GREYS = (255, 224, 196, 168, 140, 112, 84, 56, 28, 0)
ANGLES = (-135, -90, -45, 0, 45, 90, 135, 180)

_CORNERS = {"triangle": 3, "pentagon": 5, "hexagon": 6}
_MARGIN = 4  # Room around a shape for its outline, however it is turned.


def paste(ink: UInt8[np.ndarray, "side side"], component: Region, shape: Shape) -> None:
    """Lays a shape on a panel of ink (255 - grey). Where it has no ink it is transparent."""
    sprite = _sprite(component.side, *shape[1:])
    row, column = component.slots[shape.slot]
    top, left = int(SIDE * row) - len(sprite) // 2, int(SIDE * column) - len(sprite) // 2
    if min(top, left) < 0 or max(top, left) + len(sprite) > SIDE:
        sprite = sprite[max(-top, 0) : SIDE - top, max(-left, 0) : SIDE - left]
        top, left = max(top, 0), max(left, 0)
    cv2.copyTo(sprite, sprite, ink[top : top + sprite.shape[0], left : left + sprite.shape[1]])


@functools.cache  # At most 9,600 sprites, 50 MB in all.
def _sprite(
    side: float, kind: int, size: int, color: int, angle: int
) -> UInt8[np.ndarray, "extent extent"]:
    radius = int(SIDE / 2 * side * SIZES[size])
    middle = radius + _MARGIN
    centre = (middle, middle)
    sprite = np.zeros((2 * middle + 1, 2 * middle + 1), np.uint8)
    fill = 255 - GREYS[color]
    if TYPES[kind] == "circle":
        cv2.circle(sprite, centre, radius, (fill,), cv2.FILLED)
        cv2.circle(sprite, centre, radius, (255,), 2)
    else:
        if TYPES[kind] == "square":
            half = int(SIDE / 2 * side / 2 * math.sqrt(2) * SIZES[size])
            offsets = half * np.array([(-1, -1), (-1, 1), (1, 1), (1, -1)])
        else:
            turns = np.linspace(0, 2 * np.pi, _CORNERS[TYPES[kind]], endpoint=False)
            # Rounding first keeps an exact half of the radius from truncating downwards.
            offsets = np.round(radius * np.stack([-np.sin(turns), -np.cos(turns)], axis=1), 6)
        corners = offsets.astype(np.int32) + middle
        cv2.fillConvexPoly(sprite, corners, (fill,))
        cv2.polylines(sprite, [corners], True, (255,), 2)
    rotation = cv2.getRotationMatrix2D(centre, ANGLES[angle], 1)
    return cv2.warpAffine(sprite, rotation, sprite.shape, flags=cv2.INTER_LINEAR)
