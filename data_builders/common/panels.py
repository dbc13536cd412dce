"""Resizing panels."""

import cv2
import numpy as np
from jaxtyping import UInt8


def resize(
    panels: UInt8[np.ndarray, "*batch height width"], side: int
) -> UInt8[np.ndarray, "*batch side side"]:
    """Shrinks panels by averaging over areas, or enlarges them bilinearly."""
    height, width = panels.shape[-2:]
    if height == width == side:
        return panels
    method = cv2.INTER_AREA if min(height, width) >= side else cv2.INTER_LINEAR
    flat = np.ascontiguousarray(panels).reshape(-1, height, width)
    resized = np.empty((len(flat), side, side), np.uint8)
    for panel, out in zip(flat, resized, strict=True):
        cv2.resize(panel, (side, side), dst=out, interpolation=method)
    return resized.reshape(*panels.shape[:-2], side, side)
