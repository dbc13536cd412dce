"""Draws PGM-style scenes: lines first, and upright outlined shapes over them."""

import functools
from collections.abc import Sequence

import cv2
import numpy as np
from jaxtyping import Integer, UInt8

from data_builders.pgm.problem import Scene
from scl_jax.core.panels import resize

SIDE = 160
SHAPES = ("circle", "triangle", "square", "pentagon", "hexagon", "octagon", "star")
LINES = ("falling", "rising", "vertical", "horizontal", "diamond", "circle")
GREYS = tuple(range(225, -1, -25))
RADII = tuple(range(10, 20))

_SLOTS_IN_ROW = 3
_CELL = 40  # Between the centres of two slots.
_MARGIN = (SIDE - _SLOTS_IN_ROW * _CELL) // 2
_CORNERS = {
    "circle": 48,
    "triangle": 3,
    "square": 4,
    "pentagon": 5,
    "hexagon": 6,
    "octagon": 8,
    "star": 10,
}
_FINE = 4  # Shapes are drawn this much larger: on whole pixels, some squares would be alike.
_PATHS = {
    "falling": [(0, 0), (160, 160)],
    "rising": [(0, 160), (160, 0)],
    "vertical": [(80, 0), (80, 160)],
    "horizontal": [(0, 80), (160, 80)],
    "diamond": [(80, 0), (160, 80), (80, 160), (0, 80), (80, 0)],
}


def draw(scenes: Sequence[Scene]) -> UInt8[np.ndarray, "panel side side"]:
    """Returns the panels of the scenes, with white as 255."""
    panels = np.full((len(scenes), SIDE, SIDE), 255, np.uint8)
    for panel, scene in zip(panels, scenes, strict=True):
        for kind, color in scene.lines:
            panel.ravel()[_line_pixels(kind)] = GREYS[color]
        for position, *looks in scene.shapes:
            row, column = divmod(position, _SLOTS_IN_ROW)
            top, left = _MARGIN + _CELL * row, _MARGIN + _CELL * column
            sprite, mask = _sprite(*looks)
            cv2.copyTo(sprite, mask, panel[top : top + _CELL, left : left + _CELL])
    return panels


@functools.cache
def _line_pixels(kind: int) -> Integer[np.ndarray, " pixel"]:
    """Returns the flat indices of the pixels that a line covers."""
    mask = np.zeros((SIDE, SIDE), np.uint8)
    if LINES[kind] == "circle":
        cv2.circle(mask, (SIDE // 2, SIDE // 2), SIDE // 5, (1,), 2)
    else:
        cv2.polylines(mask, [np.array(_PATHS[LINES[kind]], np.int32)], False, (1,), 2)
    return np.flatnonzero(mask)


@functools.cache
def _sprite(kind: int, size: int, color: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns a shape's grey values, and the mask of the pixels that it covers."""
    name = SHAPES[kind]
    corners = _CORNERS[name]
    first = 0.5 if name in ("square", "octagon") else 0  # These have a side on top, not a corner.
    turns = 2 * np.pi * (np.arange(corners) + first) / corners
    radii = np.full(corners, float(RADII[size]))
    if name == "star":
        radii[1::2] /= 2
    points = _CELL / 2 + np.stack([radii * np.sin(turns), -radii * np.cos(turns)], axis=1)
    outline = [np.rint(points * _FINE - 0.5).astype(np.int32)]
    fine = np.full((_CELL * _FINE, _CELL * _FINE), 255, np.uint8)
    cv2.fillPoly(fine, outline, (GREYS[color],))
    cv2.polylines(fine, outline, True, (0,), _FINE)
    sprite = resize(fine, _CELL)
    return sprite, (sprite < 255).astype(np.uint8)
