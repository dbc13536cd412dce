"""The objects of `scl_open`: views, each of which picks the same thing out of every panel.

This is the stage that runs on the host. It has no weights.
"""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import UInt8

from scl_jax.core.panels import converted
from scl_jax.models.scl_open.layers import layers_of
from scl_jax.models.scl_open.pieces import (
    ANGLES,
    MASK_SIDE,
    RINGS,
    SLOPES,
    Measures,
    Pieces,
    pieces_of,
)
from scl_jax.models.scl_open.segmentation import CUTS, SIDE, ink_of

VIEWS = 24


class Totals(NamedTuple):
    """What is measured of all the pieces of a view together.

    Attributes:
      count: Their number.
      mass: The sum of their ink.
      xx: The variance of that ink along the rows. `yy` and `xy` complete the covariance.
      unlike: The standard deviation of the logarithms of their radii.
    """

    count: Any
    mass: Any
    xx: Any
    yy: Any
    xy: Any
    unlike: Any


class Views(NamedTuple):
    """What each view shows in each panel. The arrays' first axes are panel and view.

    Attributes:
      measures: The mean of its pieces' `Measures`.
      totals: Its `Totals`.
      slopes: How much of its edges runs in each direction: of all, and of those inside figures.
      polar: The silhouette and the ink of its largest piece, by ring and angle.
      masks: Its pixels, and spots at its pieces' centres, with a bit for each pixel.
      origin: How it was found, which is the same in every panel.
    """

    measures: Any
    totals: Any
    slopes: Any
    polar: Any
    masks: Any
    origin: Any


def find_views(panels: UInt8[np.ndarray, "panel height width *rgb"], context: int) -> Views:
    """Returns the views of one puzzle. Those that it has no use for are empty."""
    pieces = pieces_of(ink_of(converted(panels, SIDE, colour=True), context))
    layers = layers_of(pieces, context, VIEWS)
    found, count = len(layers.cut), len(panels)
    members = np.zeros((count, VIEWS, len(pieces.each)), bool)
    members[:, :found] = layers.members[None] & (pieces.panel == np.arange(count)[:, None, None])
    origin = np.zeros((count, VIEWS, len(CUTS) + 2), np.float32)
    origin[:, :found] = np.c_[np.eye(len(CUTS))[layers.cut], layers.merit / 3, layers.is_whole]

    m = pieces.measures
    weights = members * m.radius[None, None] ** 2  # A scrap counts for little.
    weights /= np.maximum(weights.sum(axis=-1, keepdims=True), 1e-6)
    slopes = np.array([x.slopes for x in pieces.each], np.float32).reshape(-1, 2 * SLOPES)
    polar, masks = _pictures(pieces, members)
    return Views(
        measures=(weights @ np.stack(m, axis=1)).astype(np.float32),
        totals=np.stack(_totals(m, members, weights), axis=-1).astype(np.float32),
        slopes=(members.astype(np.float32) @ slopes).reshape(count, VIEWS, 2, SLOPES),
        polar=polar,
        masks=masks,
        origin=origin,
    )


def _totals(m: Measures, members: np.ndarray, weights: np.ndarray) -> Totals:
    inks = members * m.mass[None, None]
    mass = inks.sum(axis=-1)
    shares = inks / np.maximum(mass, 1e-6)[..., None]
    x, y, size = shares @ m.x, shares @ m.y, np.log(m.radius)
    largest = (members * m.radius[None, None]).max(axis=-1, initial=0, keepdims=True)
    return Totals(
        count=(members & (m.radius[None, None] > 0.15 * largest)).sum(axis=-1),
        mass=mass,
        xx=shares @ (m.xx + m.x**2) - x**2,
        yy=shares @ (m.yy + m.y**2) - y**2,
        xy=shares @ (m.xy + m.x * m.y) - x * y,
        unlike=np.sqrt(abs(weights @ size**2 - (weights @ size) ** 2)),
    )


def _pictures(pieces: Pieces, members: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    polar = np.zeros((*members.shape[:2], 2, RINGS, ANGLES), np.uint8)
    masks = np.zeros((*members.shape[:2], 2, MASK_SIDE, MASK_SIDE // 8), np.uint8)
    if not members.any():
        return polar, masks
    words = masks.view(np.uint64)
    largest = (members * pieces.measures.area[None, None]).argmax(axis=-1)
    largest[~members.any(axis=-1)] = -1
    for number in np.flatnonzero(members.any(axis=(0, 1))):
        piece, panel = pieces.each[number], pieces.panel[number]
        words[panel, members[panel, :, number]] |= piece.masks.view(np.uint64)[None]
        if (is_largest := largest[panel] == number).any():
            polar[panel, is_largest] = piece.polar
    return polar, masks
