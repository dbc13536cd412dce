"""Finds the panel in a picture of just one, which may have a frame, a label or margins."""

from collections.abc import Sequence

import cv2
import numpy as np
from jaxtyping import Float

from scl_jax.core.ink import ink_mask, paper_of
from scl_jax.core.panels import Picture
from scl_jax.pages.cutting import Block, Cut, cut_panels
from scl_jax.pages.labels import is_question_mark, read_labels
from scl_jax.pages.layout import measure_edges
from scl_jax.pages.plane import corners_of, sides_of, usual_tone

Box = Float[np.ndarray, "4"]

_SMALLEST, _MOST_OBLONG = 24, 4  # Of a picture that is looked at: in pixels, and as a ratio.
# A frame's share of its picture's shorter side: the least, and that which no square shape has.
_SMALL_FRAME, _PLAIN_FRAME = 0.45, 0.68
_RECTANGULAR, _DASH = 0.95, 0.04  # The share of its box that a frame fills, and its widest gap.
_MOST = 0.75  # Of a group's pictures. If fewer have a frame, it is part of their drawing.
_CLEAR_OF_FRAME, _SPECK = 0.1, 0.05  # Of a side.


def trimmed(pictures: Sequence[np.ndarray], context: int) -> Cut | None:
    """Returns the panels of some grey pictures, or None if they have no frames and no labels."""
    if not all(map(_has_room, pictures)):
        return None
    # A small frame may be an outer square, unless every picture has one.
    frames = [_frame(x, _SMALL_FRAME) for x in pictures]
    if any(frame is None for frame in frames):
        frames = [_frame(x, _PLAIN_FRAME) for x in pictures]
    parts = (x for x in (np.s_[:context], np.s_[context:]) if len(pictures[x]))
    blocks = [_block(pictures[x], frames[x]) for x in parts]
    if not any(block.is_framed or block.labels for block in blocks):
        return None
    return cut_panels(*blocks)


def is_blank(picture: Picture) -> bool:
    """Returns whether a picture has nothing but paper, and perhaps a frame."""
    if not _has_room(picture):
        return bool(picture.min() == picture.max())
    return _drawing(picture) is None


def has_question_mark(picture: Picture) -> bool:
    """Returns whether a picture has nothing else, but for a frame."""
    box = _drawing(picture) if _has_room(picture) else None
    return box is not None and is_question_mark(picture, box)


def _has_room(picture: Picture) -> bool:
    return min(picture.shape) >= max(_SMALLEST, max(picture.shape) / _MOST_OBLONG)


def _whole(picture: Picture) -> Box:
    return np.array([0, 0, *picture.shape[::-1]], float)


def _frame(picture: Picture, least: float) -> Box | None:
    """Returns the inside of the largest rectangle, if that spans such a share of the picture."""
    side = min(picture.shape)
    mask = ink_mask(picture, max(usual_tone(picture), paper_of(picture)))
    bridge = np.ones((round(_DASH * side) | 1,) * 2, np.uint8)
    padded = np.pad(mask, len(bridge))
    closed = cv2.morphologyEx(padded, cv2.MORPH_CLOSE, bridge)
    outlines = cv2.findContours(closed, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]
    if not outlines:
        return None
    outline = max(outlines, key=cv2.contourArea)
    left, top, width, height = cv2.boundingRect(outline)
    is_rectangle = cv2.contourArea(outline) > _RECTANGULAR * (width - 1) * (height - 1)
    if min(width, height) < least * side or not is_rectangle:
        return None
    box = np.array([left, top, left + width, top + height], float) - len(bridge)
    is_seen, points = measure_edges(picture, corners_of(box[None]))
    edges = points[0, range(4), :, (0, 1, 0, 1)].mean(1)
    return np.where(is_seen[0], edges, box)


def _block(pictures: Sequence[np.ndarray], frames: Sequence[Box | None]) -> Block:
    is_framed = bool(np.mean([frame is not None for frame in frames]) >= _MOST)
    boxes = [
        frame if is_framed and frame is not None else _whole(picture)
        for picture, frame in zip(pictures, frames, strict=True)
    ]
    corners = corners_of(np.array(boxes))
    labels = read_labels(pictures, corners, np.arange(len(pictures)), inside=True)
    colours = [cv2.cvtColor(x, cv2.COLOR_GRAY2RGB) for x in pictures]
    return Block(colours, corners, np.median(sides_of(corners), axis=0), is_framed, labels)


def _drawing(picture: Picture) -> Box | None:
    """Returns the box round all ink but a frame, or None if that is a speck at most."""
    frame = _frame(picture, _PLAIN_FRAME)
    box = _whole(picture)
    if frame is not None:
        box = frame + _CLEAR_OF_FRAME * (frame[2] - frame[0]) * np.array([1, 1, -1, -1])
    left, top, right, bottom = np.rint(box).astype(int).clip(0)
    inside = picture[top:bottom, left:right]
    x, y, width, height = cv2.boundingRect(ink_mask(inside, paper_of(inside)))
    if max(width, height) <= _SPECK * len(inside):
        return None
    return np.array([x, y, x + width, y + height], float) + np.tile([left, top], 2)
