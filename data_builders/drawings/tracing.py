"""Guesses where a panel's objects are from its pixels alone, to teach a detector without labels.

The guess is that an object is a connected piece of ink that is not a mere line. It is wrong
wherever two objects touch.
"""

import cv2
import numpy as np
from jaxtyping import Float, UInt8

from data_builders.drawings.generator import MOST_OBJECTS

_LEAST_AREA = 12  # In pixels.
_LEAST_SHARE = 0.2  # Of its circle, that a piece's convex hull fills. A triangle fills 0.41.


def traced_circles(panel: UInt8[np.ndarray, "side side"]) -> Float[np.ndarray, "object 3"]:
    """Returns the circles around the largest pieces, as a drawing has them."""
    is_ink = (panel < (int(panel.min()) + int(panel.max())) / 2).astype(np.uint8)
    contours, hierarchy = cv2.findContours(is_ink, cv2.RETR_CCOMP, cv2.CHAIN_APPROX_SIMPLE)
    found = []
    for index, contour in enumerate(contours):
        (column, row), radius = cv2.minEnclosingCircle(contour)
        area = cv2.contourArea(cv2.convexHull(contour))
        is_hole = hierarchy[0, index, -1] >= 0
        if not is_hole and area >= max(_LEAST_AREA, _LEAST_SHARE * np.pi * radius**2):
            found.append((row + 0.5, column + 0.5, radius + 0.5))
    circles = np.zeros((MOST_OBJECTS, 3), np.float32)
    for index, circle in enumerate(sorted(found, key=lambda x: -x[2])[:MOST_OBJECTS]):
        circles[index] = circle
    return circles / len(panel)
