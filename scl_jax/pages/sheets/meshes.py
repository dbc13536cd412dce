"""Recognises pictures of panels with a mesh, whose lines would pass for frames and labels."""

from collections.abc import Sequence

import cv2
import numpy as np
from jaxtyping import Bool, Float, Integer, UInt8

from data_builders.raven.drawing import SIDE
from data_builders.raven.lines import FAR, MIDDLE, NEAR
from scl_jax.core.panels import resize
from scl_jax.core.wear import Picture
from scl_jax.pages.sheets.marks import ink_mask

_NODES = tuple(int(SIDE * x) for x in (NEAR, MIDDLE, FAR))
_SIDE_IN_PITCHES = SIDE / (_NODES[1] - _NODES[0])
_SLACK = 3  # In pixels: by so much a line may be out of place, or short of a node.
_MOSTLY_BLANK = 0.25  # The share of an edge without a line that shapes may cover.
_SHORTEST_EDGE, _THICKEST_LINE = 0.2, 0.04  # Of a picture's side.
_FEWEST_PANELS = 4  # In fewer, the sides of shapes may have passed for a lattice.
_SMALLEST = 48  # In pixels. In a smaller picture, lines are lost.
_SOLID = 0.95  # The share of ink in a row of a frame.


def panels_with_mesh(pictures: Sequence[Picture]) -> list[Picture] | None:
    """Returns the pictures without any plain frames or margins, or None if they show no mesh."""
    paper = _paper(pictures)
    insides = [inside for x in pictures if (inside := _inside_frame(x, paper)) is not None]
    panels = insides if len(insides) == len(pictures) else list(pictures)
    if _shows_mesh(panels, paper).any():
        return panels
    cropped = _around_lattice(panels, paper)
    if cropped and _shows_mesh(cropped, paper).sum() >= _FEWEST_PANELS:
        return cropped
    return None


def has_line(panel: Picture) -> bool:
    """Returns whether any edge of the lattice has a line."""
    return bool(_ink_on_edges([panel], _paper([panel])).max() == 1)


def _shows_mesh(panels: Sequence[Picture], paper: float) -> Bool[np.ndarray, " panel"]:
    """Some line must run along just half of the lattice's side. That of a frame would go on."""
    outer = _ink_on_edges(panels, paper)[:, :, ::2]
    stops_midway = (outer.max(-1) == 1) & (outer.min(-1) < _MOSTLY_BLANK)
    return stops_midway.any(axis=(0, 2))


def _around_lattice(pictures: Sequence[Picture], paper: float) -> list[Picture] | None:
    """Cuts pictures of one size around the lattice that has the most lines, and holds all ink."""
    if len({x.shape for x in pictures}) > 1:
        return None
    masks = np.stack([ink_mask(x, paper) for x in pictures])
    shortest = min(masks.shape[1:])
    if shortest < _SMALLEST or not _has_open_lines(masks):
        return None
    pitches = np.arange(round(_SHORTEST_EDGE * shortest), shortest // 2 + 1)
    down, across = (_track_scores(x, pitches) for x in (masks, masks.swapaxes(1, 2)))
    scores = down.max(1) * across.max(1)
    if not scores.any():
        return None
    best, cropped = scores.argmax(), np.stack(pictures)
    side = round(pitches[best] * _SIDE_IN_PITCHES)
    for axis, middle in ((1, down[best].argmax()), (2, across[best].argmax())):
        cropped = cropped.take(middle - side // 2 + np.arange(side), axis, mode="clip")
    return list(cropped)


def _has_open_lines(masks: UInt8[np.ndarray, "panel row column"]) -> bool:
    """Whether lines that enclose nothing run both ways. A divider runs only one way."""
    side = min(masks.shape[1:])
    thick = np.ones((round(_THICKEST_LINE * side) | 1,) * 2, np.uint8)
    stroke = np.ones((1, round(_SHORTEST_EDGE * side)), np.uint8)
    thin = []
    for mask in masks:
        outlines = cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]
        filled = cv2.drawContours(mask.copy(), outlines, -1, (255,), cv2.FILLED)
        thin.append(cv2.morphologyEx(filled, cv2.MORPH_TOPHAT, thick))
    return all(
        any(cv2.morphologyEx(x, cv2.MORPH_OPEN, way).any() for x in thin)
        for way in (stroke, stroke.T)
    )


def _track_scores(
    masks: UInt8[np.ndarray, "panel row column"], pitches: Integer[np.ndarray, " pitch"]
) -> Float[np.ndarray, "pitch row"]:
    """Scores the three level tracks of a lattice, for each pitch and each row as the middle one."""
    stroke = np.ones((1, pitches[0]), np.uint8)
    lengths = np.sum([cv2.morphologyEx(x, cv2.MORPH_OPEN, stroke).mean(1) for x in masks], axis=0)
    lines = np.convolve(lengths, (1, 2, 3, 2, 1), "same")
    rows, steps = np.arange(masks.shape[1])[None], pitches[:, None]
    tracks = [lines.take(rows + k * steps, mode="clip") for k in (-1, 0, 1)]
    first, last = np.flatnonzero(masks.any(axis=(0, 2)))[[0, -1]]
    holds_all = np.maximum(rows - first, last - rows) < steps * _SIDE_IN_PITCHES / 2 + _SLACK
    return np.sqrt(tracks).sum(0) * holds_all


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
