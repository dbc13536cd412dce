"""Tells whether greys can stand for the colours of a puzzle's panels."""

from collections.abc import Sequence

import cv2
import numpy as np
from PIL import Image

SIDE, _RIM = 128, 8  # In pixels. What lies in the rim may be a frame.
_OUTLINE = 5  # What is thinner is no fill.
_FLAT, _OTHER_HUE = 24, 30  # In levels of a channel.
_FEWEST_PIXELS = 50


def has_several_hues(panels: Sequence[Image.Image]) -> bool:
    """Returns whether the fills are anything but more or less of one ink on one paper."""
    small = [x.resize((SIDE, SIDE), Image.Resampling.BOX).convert("RGB") for x in panels]
    strip = np.concatenate([np.asarray(x)[_RIM:-_RIM, _RIM:-_RIM] for x in small])
    if np.array_equal(strip[..., 1:], strip[..., :-1]):
        return False
    ranges = cv2.morphologyEx(strip, cv2.MORPH_GRADIENT, np.ones((_OUTLINE, _OUTLINE), np.uint8))
    is_flat = np.maximum.reduce(cv2.split(ranges)) <= _FLAT
    if not is_flat.any():
        return False
    fills = strip[is_flat].astype(np.float32)
    inks = fills - np.median(fills[::_RIM], axis=0, keepdims=True)
    _, axes = np.linalg.eigh(inks.T @ inks)  # The last is the commonest ink.
    off_that_ink = np.linalg.norm(inks @ axes[:, :-1], axis=1)
    return bool((off_that_ink > _OTHER_HUE).sum() >= _FEWEST_PIXELS)
