"""Finds the problems that are others at another side, whose pixels therefore differ a little.

Only problems whose files had different sides are compared. A source of one side, as every
published one is, so costs nothing and cannot have two of its problems confused.
"""

from collections.abc import Callable, Iterator

import cv2
import numpy as np
from jaxtyping import Float, Integer, UInt8

from scl_jax.core.panels import resize

Panels = UInt8[np.ndarray, "panel side side"]

# Distances are in grey levels.
_NEIGHBOURS, _FARTHEST_NEIGHBOUR = 8, 40
_THUMBNAIL_SIDE = 20
# Smooth resizing, even to side 32, moves a thumbnail by up to 17. Among 4,000 problems of O-IC,
# the layout that varies least, the nearest two are 38 apart.
_TOLERANCE = 20
_CANDIDATE_FACTOR, _CANDIDATE_SLACK = 2, 4


def resized_copies(
    sides: Integer[np.ndarray, " problem"], panels_of: Callable[[int], Panels], candidates: int
) -> Iterator[tuple[int, int]]:
    """Yields the numbers of two problems that are the same but for their side.

    Args:
      sides: That of each problem in its file.
      panels_of: Returns a problem's stored panels.
      candidates: How many of the panels are candidates. Their order does not count.
    """
    from scipy.spatial import KDTree

    values, counts = np.unique(sides, return_counts=True)
    sketches = np.stack([_sketch(panels_of(k), candidates) for k in range(len(sides))])
    tree = KDTree(sketches)
    for one in np.flatnonzero(sides != values[counts.argmax()]).tolist():
        distances, near = tree.query(
            sketches[one], _NEIGHBOURS, distance_upper_bound=_FARTHEST_NEIGHBOUR
        )
        for other in near[np.isfinite(distances)].tolist():
            if sides[one] != sides[other] and _is_copy(
                panels_of(one), panels_of(other), candidates
            ):
                yield one, other


def _is_copy(one: Panels, other: Panels, candidates: int) -> bool:
    """Returns whether resizing explains all that differs between two problems.

    RAVEN's variants share their contexts, and may differ only slightly in their candidates. So the
    candidates must match about as well as the contexts do, which show what the resizing did.
    """
    first, second = _thumbnails(one), _thumbnails(other)
    of_context = np.abs(first[:-candidates] - second[:-candidates]).max()
    if of_context > _TOLERANCE:
        return False
    from scipy.optimize import linear_sum_assignment

    distances = np.abs(first[-candidates:, None] - second[None, -candidates:]).max(axis=(2, 3))
    of_candidates = distances[linear_sum_assignment(distances**2)].max()
    return bool(of_candidates <= min(_TOLERANCE, _CANDIDATE_FACTOR * of_context + _CANDIDATE_SLACK))


def _sketch(panels: Panels, candidates: int) -> Float[np.ndarray, " value"]:
    """Returns the grey of each quarter of each context panel, and of the mean candidate."""
    quarters = resize(panels, 2).astype(np.float32)
    return np.append(quarters[:-candidates], quarters[-candidates:].mean(axis=0))


def _thumbnails(panels: Panels) -> Float[np.ndarray, "panel small small"]:
    small = resize(panels, _THUMBNAIL_SIDE).astype(np.float32)
    return np.stack([cv2.GaussianBlur(panel, (0, 0), 1) for panel in small])
