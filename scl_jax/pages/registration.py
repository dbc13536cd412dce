"""Brings cells into register by what they show, where no frames say where they lie.

The cells of a puzzle repeat each other's outlines, or at least the places where figures stand. So
those agree best where the cells are in register.
"""

from typing import NamedTuple

import cv2
import numpy as np
from jaxtyping import Float, UInt8

Ink = UInt8[np.ndarray, "_panel _height _width"]
Features = Float[np.ndarray, "_row _column _panel"]
Shift = Float[np.ndarray, "2"]

FINE = 96  # The side of a cell, in the pixels in which features are found.

_SIDE, _ROOM = FINE // 2, 12  # Of the features that are compared, and the most that they move.
_FAINT, _STRONG = 12, 160  # Changes of ink.
_SPOT = 130  # The weight of a figure's centre, against its outline.
_LEAST_MATCH = 0.3
_ZOOMS = 1.025 ** np.arange(-16, 17)
# What is to be expected of a zoom, as a logarithm, and of a shift, in sides.
_BARE, _FRAMED = (0.15, 0.06), (0.04, 0.004)
# The agreement that one such departure must gain, and the start that the likeliest zooms have.
_WORTH, _BONUS = 0.03, 0.03
_SAME_SIZE = 0.04  # Frames that differ by less, as a logarithm, are trusted.


class Leeway(NamedTuple):
    """Whether both blocks have frames, and the ratio of the candidates' side to the context's."""

    has_frames: bool
    ratio: float


def shifts_within(ink: Ink) -> Float[np.ndarray, "panel 2"]:
    """Returns how far each cell's figures lie from the others', or NaN where they are unlike.

    The ink is at the scale `FINE`, and shifts are in sides of a cell.
    """
    features, shifts = _features(ink), []
    small = _scaled(features, 1, ink.shape[1] // 2)
    costs = 2 * _WORTH * _distances(np.full(2, _BARE[1]))
    for own in np.moveaxis(small, -1, 0):
        others = (small.sum(-1) - own) / len(ink)
        shift, match = _best_shift(np.pad(own, _ROOM), others, costs)
        shifts.append(shift if match > _LEAST_MATCH else shift * np.nan)
    return np.array(shifts) * (1 - 1 / len(ink))  # The others will come to meet it.


def register(context: Ink, candidates: Ink, leeway: Leeway) -> tuple[float, Shift]:
    """Returns by how much to enlarge the candidates, and about which point beside their centres."""
    is_alike = context.shape[1:] == candidates.shape[1:]
    if leeway.has_frames and is_alike and abs(np.log(leeway.ratio)) < _SAME_SIZE:
        return 1, np.zeros(2)
    usual_zoom, usual_shift = _FRAMED if leeway.has_frames else _BARE
    shape = np.array(candidates.shape[:0:-1]) / min(candidates.shape[1:])
    costs = _WORTH * _distances(usual_shift + (shape - 1) / 2 * (not is_alike))
    given, features = (
        _scaled(_features(_resized(context)), 1, _SIDE),
        _features(_resized(candidates)),
    )
    likeliest = 1 if leeway.has_frames else leeway.ratio
    results = []
    for zoom in dict.fromkeys([likeliest, leeway.ratio, *_ZOOMS]):
        own = _scaled(features, zoom, _SIDE + 2 * _ROOM)
        shift, _ = _best_shift(own.mean(-1), given.mean(-1), costs)
        moved = cv2.warpAffine(own, np.c_[np.eye(2), -_ROOM - _SIDE * shift], (_SIDE, _SIDE))
        agreement = (_units(moved).T @ _units(given)).max(1).mean()
        cost = costs[*np.rint(_ROOM + _SIDE * shift[::-1]).astype(int)]
        cost += _WORTH * abs(np.log(zoom)) / usual_zoom - _BONUS * (
            zoom in (likeliest, leeway.ratio)
        )
        results.append((agreement - cost, float(zoom), shift / zoom))
    return max(results, key=lambda result: result[0])[1:]


def _resized(ink: Ink) -> Ink:
    size = np.rint(np.array(ink.shape[:0:-1]) * FINE / min(ink.shape[1:])).astype(int)
    return np.stack([cv2.resize(x, size, interpolation=cv2.INTER_AREA) for x in ink])


def _features(ink: Ink) -> Features:
    """Marks where the ink changes, and the centre of each figure."""
    layers = []
    for panel in ink:
        change = cv2.morphologyEx(panel, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8))
        layer = np.sqrt(np.float32(change).clip(_FAINT, _STRONG) - _FAINT)
        spots = np.zeros_like(layer)
        is_ink = (panel > 3 * _FAINT).view(np.uint8)
        for outline in cv2.findContours(is_ink, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]:
            moments = cv2.moments(outline)
            if (area := moments["m00"]) > 4:
                spots[round(moments["m01"] / area), round(moments["m10"] / area)] = area**0.25
        layers.append(
            cv2.GaussianBlur(layer, (0, 0), 1) + _SPOT * cv2.GaussianBlur(spots, (0, 0), 2)
        )
    return np.dstack(layers)


def _scaled(features: Features, zoom: float, side: int) -> Features:
    """Halves the features' resolution, and enlarges them about their centre."""
    centre = (np.array(features.shape[1::-1]) - 1) / 2
    move = np.c_[np.eye(2) * zoom / 2, (side - 1) / 2 - centre * zoom / 2]
    return cv2.warpAffine(features, move, (side, side))


def _distances(usual: Shift) -> Float[np.ndarray, "down across"]:
    steps = np.arange(-_ROOM, _ROOM + 1) / _SIDE
    return np.hypot(steps[None] / usual[0], steps[:, None] / usual[1])


def _best_shift(wider: np.ndarray, pattern: np.ndarray, costs: np.ndarray) -> tuple[Shift, float]:
    """Returns where a pattern fits best, to a fraction of a pixel, and how well."""
    matches = cv2.matchTemplate(wider, pattern, cv2.TM_CCORR_NORMED) - costs
    row, column = np.unravel_index(matches.argmax(), matches.shape)
    place = np.array([_peak(matches[row], column), _peak(matches[:, column], row)])
    return (place - _ROOM) / _SIDE, float(matches.max())


def _peak(line: np.ndarray, at: np.integer) -> float:
    """Returns the top of the parabola through a highest value and its neighbours."""
    if not 0 < at < len(line) - 1:
        return float(at)
    before, top, after = line[at - 1 : at + 2]
    return float(at + (after - before) / (2 * (2 * top - before - after) + 1e-9))


def _units(features: Features) -> Float[np.ndarray, "pixel panel"]:
    rows = features.reshape(-1, features.shape[-1])
    return rows / (np.linalg.norm(rows, axis=0, keepdims=True) + 1e-6)
