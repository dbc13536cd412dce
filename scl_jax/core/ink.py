"""Ink and paper in grey pictures: telling them apart, and moving what is drawn."""

import cv2
import numpy as np
from jaxtyping import UInt8

from scl_jax.core.panels import Picture

Panels = UInt8[np.ndarray, "panel side side"]

MID_GREY = 127

_INK = 0.28  # Of the way from the paper's grey to the ink's.
_RING = (0.025, 0.05)  # Of the side. The paper shows between these distances from the edge.
_PAPER_QUANTILE = 0.8  # Dark shapes may cover most of that ring.


def ink_mask(grey: Picture, paper: float) -> Picture:
    """Marks the ink with 255. It is dark on light paper, and light on dark."""
    if paper <= MID_GREY:
        grey, paper = ~grey, 255 - paper
    contrast = max(paper - grey.min(), MID_GREY)
    return cv2.threshold(grey, paper - _INK * contrast, 255, cv2.THRESH_BINARY_INV)[1]


def paper_of(panel: Picture, quantile: float = 0.5) -> float:
    """Returns the grey of a panel's paper."""
    near, far = (max(round(x * min(panel.shape)), 1) for x in _RING)
    inner = panel[near - 1 : len(panel) + 1 - near, near - 1 : panel.shape[1] + 1 - near]
    width = far + 1 - near
    strips = inner[:width, ::4], inner[-width:, ::4], inner[::4, :width], inner[::4, -width:]
    ring = np.sort(np.concatenate(strips, axis=None), kind="stable")
    return float(ring[int(quantile * len(ring))])


def on_white(panel: Picture) -> Picture:
    """Lightens a panel until its paper is white. Black stays black."""
    paper = max(paper_of(panel, _PAPER_QUANTILE), MID_GREY)
    return cv2.convertScaleAbs(panel, alpha=255 / paper)


def zoomed(panels: Panels, zoom: float) -> Panels:
    """Enlarges or shrinks what panels on white paper show, about their centres."""
    side = panels.shape[-1]
    centre = (side - 1) / 2
    matrix = cv2.getRotationMatrix2D((centre, centre), 0, zoom)
    results = [
        cv2.warpAffine(panel, matrix, (side, side), flags=cv2.INTER_CUBIC, borderValue=(255,))
        for panel in panels
    ]
    return np.stack(results)


def shrunk(
    picture: UInt8[np.ndarray, "height width *rgb"], longest: int
) -> UInt8[np.ndarray, "rows columns *rgb"]:
    """Returns a picture with at most so many pixels along each side."""
    zoom = longest / max(picture.shape)
    if zoom >= 1:
        return picture
    width, height = (max(round(zoom * x), 1) for x in picture.shape[1::-1])
    return cv2.resize(picture, (width, height), interpolation=cv2.INTER_AREA)
