"""Picks the matrix and the candidates from among a page's frames."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from scl_jax.core.geometry import CONTEXT
from scl_jax.pages.sheets.boxes import CELLS, Boxes, around, centres, overlap, sizes, union
from scl_jax.pages.sheets.frames import Frames, is_filled
from scl_jax.pages.sheets.matching import clusters
from scl_jax.pages.sheets.page import Page

_STRICT, _LOOSE = 0.04, 0.14  # Of a side: how much the frames of one grid may differ.
_PIXELS = 2.5  # They may differ by so much more.
_PITCHES = (0.9, 3.5)  # From one cell to the next, in sides.
_CANDIDATE_SIDES = (0.3, 2.0)  # In sides of the matrix's cells.
_MOST_PEERS = 64  # Two for each panel, if a line divides it, and as many again to spare.
# Two places just outside each side of a matrix, as columns and rows.
_BEYOND = np.array([[(-1, 0), (-1, 1)], [(3, 0), (3, 1)], [(0, -1), (1, -1)], [(0, 3), (1, 3)]])
_MOST_NEIGHBOURS = 4  # The nearest frames to the right, and below, that may be the next cell.


class Lattice(NamedTuple):
    """Nine cells, how many of them fit their frames exactly, and whether the ninth has one."""

    cells: Boxes
    exact: int
    has_ninth: bool


def matrices_among(frames: Frames) -> Iterator[Lattice]:
    """Yields each lattice in which the first eight cells have about equal frames."""
    boxes = frames.boxes
    for middle in boxes:
        size = sizes(middle[None])[0]
        peers = boxes[_is_like(sizes(boxes), size, _LOOSE)]
        if not CONTEXT <= len(peers) <= _MOST_PEERS:
            continue
        # The outer cells of a grid without a rim may be cut short, but not on their inner sides.
        offsets, tolerance = peers[:, :2] - middle[:2], _tolerance(size, _LOOSE)
        is_next = (offsets > _PITCHES[0] * size) & (offsets < _PITCHES[1] * size)
        is_level = abs(offsets) < tolerance
        steps = (np.sort(offsets[is_next[:, k] & is_level[:, 1 - k], k]) for k in (0, 1))
        for pitch in itertools.product(*(x[:_MOST_NEIGHBOURS] for x in steps)):
            cells = middle + np.tile((CELLS - 1) * pitch, 2)
            misses = abs(cells[:CONTEXT, None] - peers[None]).max(2)
            if (misses.min(1) < tolerance).all() and _stands_alone(cells, peers, tolerance):
                errors = peers[misses.argmin(1)] - cells[:CONTEXT]
                is_exact = abs(errors).max(1, keepdims=True) < _tolerance(size, _STRICT)
                cells[:CONTEXT] += errors * is_exact
                has_ninth = abs(cells[CONTEXT] - peers).max(1).min() < tolerance
                cells = around(centres(cells), np.median(sizes(cells), axis=0))
                yield Lattice(cells, is_exact.sum(), has_ninth)


def families_among(frames: Frames, matrix: Boxes) -> list[Boxes]:
    """Returns each family of equal, filled frames beside the matrix, from the largest on."""
    boxes = frames.boxes[frames.is_filled & ~overlap(frames.boxes, union(matrix))[:, 0]]
    ratios = sizes(boxes)[:, 0] / sizes(matrix)[0, 0]
    boxes = boxes[(ratios > _CANDIDATE_SIDES[0]) & (ratios < _CANDIDATE_SIDES[1])]
    choices = {
        _is_like(sizes(boxes), size, share).tobytes()
        for size in sizes(boxes)
        for share in (_STRICT, _LOOSE)
    }
    families = [_apart(boxes[np.frombuffer(x, bool)]) for x in sorted(choices)]
    families.sort(key=lambda x: (-len(x), np.ptp(sizes(x)), sizes(x).sum()))
    return [_evened(x) for x in families]


def with_holes_filled(family: Boxes, page: Page) -> Boxes:
    """Adds each filled cell that the family's rows and columns imply. Its frame may be broken."""
    size = sizes(family)[0]
    lines = (clusters(x, _tolerance(size, _LOOSE))[0] for x in centres(family).T)
    cells = around(np.array(list(itertools.product(*lines))), size)
    cells = cells[~overlap(cells, family).any(1)]
    return _apart(np.r_[family, cells[is_filled(page, cells)]]) if len(cells) else family


def _stands_alone(cells: Boxes, peers: Boxes, tolerance: float) -> bool:
    """Whether a lattice skips no frames, and is no part of a larger one, such as a chart's grid.

    The candidates may carry it on, but only to one side.
    """
    if (overlap(peers, union(cells))[:, 0] & ~overlap(peers, cells).any(1)).any():
        return False
    places = cells[0] + np.tile(_BEYOND * (cells[4, :2] - cells[0, :2]), 2)
    is_framed = (abs(places[:, :, None] - peers[None, None]).max(3) < tolerance).any(2)
    return is_framed.all(1).sum() <= 1


def _evened(boxes: Boxes) -> Boxes:
    """Gives all the median size. One that differs keeps the side that is level with most others."""
    size = np.median(sizes(boxes), axis=0)
    is_level = abs(boxes[:, None] - boxes[None]) < _PIXELS
    lead = is_level[..., :2].sum(1) - is_level[..., 2:].sum(1)
    spare = sizes(boxes) - size
    return around(centres(boxes) - np.sign(lead) * spare / 2, size)


def _apart(boxes: Boxes) -> Boxes:
    """A line down the middle of each panel makes false frames, which straddle two true ones."""
    clashes, is_kept = overlap(boxes, boxes), np.zeros(len(boxes), bool)
    for index in np.argsort(boxes[:, 0] + boxes[:, 1]):
        is_kept[index] = not (clashes[index] & is_kept).any()
    return boxes[is_kept]


def _is_like(
    sides: Float[np.ndarray, "box 2"], size: Float[np.ndarray, "2"], share: float
) -> Bool[np.ndarray, " box"]:
    return (abs(sides - size) < _tolerance(size, share)).all(1)


def _tolerance(size: Float[np.ndarray, "2"], share: float) -> float:
    return share * size.max() + _PIXELS
