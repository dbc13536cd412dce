"""Tells whether panels have a mesh of lines over them, as those of I-RAVEN-Mesh do.

The warnings about unseen traits, the reader of folders and RAVEN's reasoner all ask here. Which
edges have a line is for the model to see. Its `lines.separate` must be compiled, and so cannot
serve the processes that read files without JAX.
"""

from collections.abc import Sequence

import cv2
import numpy as np
from jaxtyping import Bool, Float, Integer, UInt8

from data_builders.raven.drawing import SIDE
from data_builders.raven.lines import FAR, MIDDLE, NEAR
from scl_jax.core.ink import MID_GREY, Panels, ink_mask
from scl_jax.core.panels import Picture, resize

_SIDE_IN_PITCHES = SIDE / (int(SIDE * MIDDLE) - int(SIDE * NEAR))
_SLACK = 3  # In pixels at RAVEN's side. So far a line may be out of place, or short of a node.
_MOSTLY_BLANK = 0.25  # The share of an edge without a line that shapes may cover.
_SHORTEST_EDGE, _THICKEST_LINE = 0.2, 0.04  # Of a picture's side.
_FEWEST_PANELS = 4  # In fewer, the sides of shapes may have passed for a lattice.
_SMALLEST = 48  # In pixels. In a smaller picture, lines are lost.
_SOLID = 0.95  # The share of ink in a row of a frame.


def shows_mesh(
    panels: UInt8[np.ndarray, "*panel height width"], ink: int
) -> Bool[np.ndarray, " *panel"]:
    """Returns which panels have a line of a mesh. Greys below `ink` are ink.

    The line must run along just half of the lattice's side. That of a frame would go on.
    """
    if min(panels.shape[-2:]) < _SMALLEST:
        return np.zeros(panels.shape[:-2], bool)
    halves = _ink_on_edges(panels, ink, tracks=(NEAR, FAR))
    stops_midway = (halves.max(-1) == 1) & (halves.min(-1) < _MOSTLY_BLANK)
    return stops_midway.any(-1)


def panels_with_mesh(pictures: Sequence[np.ndarray]) -> list[np.ndarray] | None:
    """Returns the pictures without any plain frames or margins, or None if they show no mesh."""
    paper = _paper(pictures)
    framed = (_inside_frame(picture, paper) for picture in pictures)
    insides = [inside for inside in framed if inside is not None]
    panels = insides if len(insides) == len(pictures) else list(pictures)
    if shows_mesh(_black_and_white(panels, paper), MID_GREY).any():
        return panels
    cropped = _around_lattice(panels, paper)
    if cropped and shows_mesh(_black_and_white(cropped, paper), MID_GREY).sum() >= _FEWEST_PANELS:
        return cropped
    return None


def has_line(panel: Picture) -> bool:
    """Returns whether any edge of the lattice has a line."""
    pure = _black_and_white([panel], _paper([panel]))
    return bool(_ink_on_edges(pure, MID_GREY, tracks=(NEAR, MIDDLE, FAR)).max() == 1)


def _around_lattice(pictures: Sequence[np.ndarray], paper: float) -> list[np.ndarray] | None:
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


def _paper(pictures: Sequence[np.ndarray]) -> float:
    return float(np.median([resize(x, SIDE) for x in pictures]))


def _inside_frame(picture: Picture, paper: float) -> UInt8[np.ndarray, "rows columns"] | None:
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


def _black_and_white(pictures: Sequence[np.ndarray], paper: float) -> Panels:
    return np.stack([~ink_mask(resize(picture, SIDE), paper) for picture in pictures])


def _ink_on_edges(
    panels: UInt8[np.ndarray, "*panel height width"], ink: int, tracks: Sequence[float]
) -> Float[np.ndarray, "*panel track 2"]:
    """Returns the share of ink along each half of some rows of the lattice, and of its columns."""
    shares = []
    for view in (panels, panels.swapaxes(-1, -2)):
        height, width = view.shape[-2:]
        slack = round(_SLACK * height / SIDE)
        near, middle, far = (int(width * x) for x in (NEAR, MIDDLE, FAR))
        for track in tracks:
            row = int(height * track)
            is_ink = view[..., row - slack : row + slack + 1, :].min(-2) < ink
            halves = (
                is_ink[..., near + slack : middle - slack],
                is_ink[..., middle + slack : far - slack],
            )
            shares.append(np.stack([half.mean(-1) for half in halves], axis=-1))
    return np.stack(shares, axis=-2)
