"""Cuts figures out of the context, moves them, and lays them on the puzzle's own paper.

Ink runs from 0 for the paper to 255. Masks and places come at the side 128, and the sheet may be
larger, so that a large puzzle's drawing stays sharp.
"""

from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np
from jaxtyping import Float, UInt8

from scl_jax.core.panels import converted
from scl_jax.inference.collage.figures import Inks, Mask, grown
from scl_jax.inference.collage.places import Places
from scl_jax.models.scl_open.segmentation import SIDE, paper_in

# Ink, and in a fourth channel how far it hides what lies under it.
Sprite = Float[np.ndarray, "_side _side 4"]

_LARGEST = 3 * SIDE  # A larger drawing would take seconds, and is enlarged from this side.


class Sheet:
    """The context's ink, and the blank cell that its panels have in common.

    Args:
      context: In RGB.
      masks: Where each cell has figures.

    Attributes:
      zoom: Its side, over 128.
    """

    def __init__(self, context: Inks, masks: Sequence[Mask]) -> None:
        self._given_side, self._side = context.shape[1], min(max(context.shape[1], SIDE), _LARGEST)
        self.zoom = self._side / SIDE
        self._paper, self._is_inverted = paper_in(converted(context, SIDE))
        panels = converted(~context if self._is_inverted else context, self._side)
        self._inks = (255 - panels * (255 / self._paper.clip(1))).clip(0).astype(np.float32)

        self._is_near_paper = [grown(~x, 2) for x in masks]

        # Frames and guide lines are the median of the cells in which no figure covers them.
        is_covered = np.array([self.mask(grown(x, 2)) for x in masks])
        in_order = np.sort(np.where(is_covered[..., None], np.inf, self._inks), axis=0)
        middle = ((~is_covered).sum(axis=0) - 1).clip(0) // 2
        blank = np.take_along_axis(in_order, middle[None, ..., None], axis=0)[0]
        self._blank = np.nan_to_num(blank, posinf=0)

    def mask(self, mask: Mask) -> Mask:
        """Brings a mask to the sheet's side."""
        return cv2.resize(mask.astype(np.float32), (self._side, self._side)) > 0.4

    def cut(self, cell: int, mask: Mask, above: Mask) -> Sprite:
        """Returns a part of a cell. Where other layers lay on it, its nearest pixels fill in."""
        ink, own, hidden = self._inks[cell], self.mask(mask), self.mask(grown(above, 1))
        fringe = grown(mask, 1) & self._is_near_paper[cell]  # Elsewhere it is another figure's.
        is_taken = self.mask(mask | fringe) & ~hidden
        sprite = np.dstack([ink * is_taken[..., None], ~grown(~own, 1)])
        if (own & ~hidden).any() and (own & hidden).any():
            sprite[own & hidden, :3] = nearest(ink, own & ~hidden)[own & hidden]
        return sprite

    def placed(self, sprite: Sprite, matrix: np.ndarray, centre: complex, place: complex) -> Sprite:
        """Changes a sprite by a matrix about a centre, which goes to a new place."""
        start, end = (self.zoom * (np.array([x.real, x.imag]) + 0.5) - 0.5 for x in (centre, place))
        move = np.c_[matrix, end - matrix @ start]
        if np.allclose(matrix, np.rint(matrix), atol=0.02):  # Whole pixels stay sharp.
            move = np.rint(np.c_[matrix, end - np.rint(matrix) @ start])
        source: Any = sprite
        if (scale := np.sqrt(abs(np.linalg.det(matrix)))) < 0.8:
            source = cv2.GaussianBlur(sprite, (0, 0), 0.35 / scale)
        return cv2.warpAffine(source, move, sprite.shape[:2], flags=cv2.INTER_CUBIC).clip(0)

    def repeated(self, sprite: Sprite, centre: complex, places: Places) -> list[Sprite]:
        """Returns a copy for each place."""
        return [self.placed(sprite, np.eye(2), centre, x) for x in places.tolist()]

    def panel(self, layers: Sequence[Sequence[Sprite]]) -> UInt8[np.ndarray, "_side _side 3"]:
        """Lays the layers on the blank cell, from the lowest up."""
        ink = self._blank
        for sprites in filter(len, layers):
            layer = np.max(sprites, axis=0)
            ink = np.maximum(ink * (1 - layer[..., 3:]).clip(0), layer[..., :3])
        panel = np.rint((1 - ink.clip(max=255) / 255) * self._paper).astype(np.uint8)
        return converted((~panel if self._is_inverted else panel)[None], self._given_side)[0]


def nearest(ink: np.ndarray, is_known: Mask) -> np.ndarray:
    """Gives every pixel the ink of the nearest known one."""
    _, labels = cv2.distanceTransformWithLabels(
        (~is_known).view(np.uint8), cv2.DIST_L2, 3, labelType=cv2.DIST_LABEL_PIXEL
    )
    return ink[is_known][labels - 1]
