"""Recognises pictures of panels with a mesh, whose lines would pass for frames and labels."""

from collections.abc import Sequence

import cv2
import numpy as np
from jaxtyping import Float

from data_builders.common.panels import resize
from data_builders.common.wear import Picture
from data_builders.raven.drawing import SIDE
from data_builders.raven.lines import FAR, MIDDLE, NEAR
from scl_jax.inference.sheets.marks import ink_mask

_NODES = tuple(int(SIDE * x) for x in (NEAR, MIDDLE, FAR))
_SLACK = 3  # In pixels: by so much a line may be out of place, or short of a node.
_MOSTLY_BLANK = 0.25  # The share of an edge without a line that shapes may cover.
_SOLID = 0.95  # The share of ink in a row of a frame.


def panels_with_mesh(pictures: Sequence[Picture]) -> list[Picture] | None:
    """Returns the pictures without any plain frames, or None if they show no mesh."""
    paper = _paper(pictures)
    insides = [inside for x in pictures if (inside := _inside_frame(x, paper)) is not None]
    panels = insides if len(insides) == len(pictures) else list(pictures)
    outer = _ink_on_edges(panels, paper)[:, :, ::2]
    # Some line runs along just half of the lattice's side. That of a frame would go on.
    stops_midway = (outer.max(-1) == 1) & (outer.min(-1) < _MOSTLY_BLANK)
    return panels if stops_midway.any() else None


def has_line(panel: Picture) -> bool:
    """Returns whether any edge of the lattice has a line."""
    return bool(_ink_on_edges([panel], _paper([panel])).max() == 1)


def _paper(pictures: Sequence[Picture]) -> float:
    return float(np.median([resize(x, SIDE) for x in pictures]))


def _inside_frame(picture: Picture, paper: float) -> Picture | None:
    mask = ink_mask(picture, paper)
    outlines = cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]
    if not outlines:
        return None
    left, top, width, height = cv2.boundingRect(max(outlines, key=cv2.contourArea))
    box = np.s_[top : top + height, left : left + width]
    spans = []
    for across in (1, 0):
        is_frame = (mask[box] > 0).mean(across) >= _SOLID
        if is_frame.all() or not (is_frame[0] and is_frame[-1]):
            return None
        within = np.flatnonzero(~is_frame)
        spans.append(slice(within[0], within[-1] + 1))
    return picture[box][tuple(spans)]


def _ink_on_edges(
    panels: Sequence[Picture], paper: float
) -> Float[np.ndarray, "view panel track edge"]:
    """Returns the share of each edge's length that has ink: the level ones, then the upright."""
    masks = np.stack([ink_mask(resize(x, SIDE), paper) > 0 for x in panels])
    views = np.stack([masks, masks.swapaxes(1, 2)])
    tracks = np.stack([views[:, :, k - _SLACK : k + _SLACK + 1].any(2) for k in _NODES], axis=2)
    near, middle, far = _NODES
    edges = (near, middle), (middle, far)
    return np.stack([tracks[..., a + _SLACK : b - _SLACK].mean(-1) for a, b in edges], axis=-1)
