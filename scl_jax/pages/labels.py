"""Reads the letters or digits by which a page names its cells.

All labels lie at the same place beside or inside their cells, and run through a series. So a place
where the first or the last cell has a glyph is tried for all cells at once.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import cv2
import numpy as np
from jaxtyping import Float, UInt8

from scl_jax.core.odds import softmax
from scl_jax.core.panels import Picture
from scl_jax.pages import networks
from scl_jax.pages.networks import GLYPH_HEIGHTS, GLYPH_STRIDE, GLYPH_WINDOW, GLYPHS
from scl_jax.pages.plane import UNIT, Corners, mapped, sides_of, square_to, view_of

_SERIES = ("ABCDEFGH", "12345678", "abcdefgh", "01234567")
_SCALES = (110, 55, 220)  # A cell's shorter side in pixels, at each search.
_REACH = 0.25, 30  # How far out a label may lie: a share of that side, and so many pixels more.
_MIDDLE = 0.25  # What lies so near to a cell's centre, in its sides, is its figure.
_TRIED, _LEAST_ODDS = 6, 0.3
# Log probabilities: the least that a glyph counts as, and the mean of labels that are read.
_UNREADABLE, _READ = -4, -1.2


class Labels(NamedTuple):
    """Each cell's label, with its centre and its size in the cell's width and height."""

    texts: tuple[str, ...]
    centres: Float[np.ndarray, "cell 2"]
    size: Float[np.ndarray, "2"]


def read_labels(
    greys: Sequence[np.ndarray], cells: Corners, columns: np.ndarray, inside: bool = False
) -> Labels | None:
    """Returns the labels of cells in reading order, each of which lies in a picture of `greys`.

    Labels may also run down the `columns`. With `inside`, it takes one quick look within the cells.
    """
    along = np.arange(len(cells))
    orders = along, np.argsort(np.argsort(columns, kind="stable"))
    texts = [tuple(series[k] for k in order) for series in _SERIES for order in orders]
    sides = np.median(sides_of(cells), axis=0)
    for scale in _SCALES[:1] if inside else _SCALES:
        if scale > 2 * sides.min():
            continue
        size = sides / sides.min() * scale
        reach = GLYPH_WINDOW / 2 if inside else _REACH[0] * scale + _REACH[1]
        places = _places([greys[0], greys[-1]], cells[[0, -1]], size, reach)
        readings = list(_readings(greys, cells, size, places, texts))
        score, labels = max(readings, key=lambda pair: pair[0], default=(_UNREADABLE, None))
        if score > _READ:
            return labels
    return None


def is_question_mark(grey: Picture, box: Float[np.ndarray, "4"]) -> bool:
    """Returns whether a box, which lies tightly round some ink, holds a question mark."""
    window = (box[3] - box[1]) * GLYPH_WINDOW / np.mean(GLYPH_HEIGHTS)
    corners = (box[:2] + box[2:]) / 2 + (UNIT - 0.5) * window
    odds, _ = _spelled(view_of(grey, corners, (GLYPH_WINDOW,) * 2, 255)[None])
    return GLYPHS[odds.argmax()] == "?"


def _spelled(views: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    logits, heights = networks.spell(networks.shipped, networks.inputs_of(views))
    return softmax(logits), GLYPH_HEIGHTS[0] * np.exp(heights)


def _view(
    grey: Picture, cell: np.ndarray, size: np.ndarray, start: np.ndarray, extent: np.ndarray
) -> UInt8[np.ndarray, "rows columns"]:
    """Returns a box of a cell's plane, in which the cell reaches from 0 to `size`."""
    corners = mapped(square_to(cell), (start + UNIT * extent) / size)
    return view_of(grey, corners, tuple(extent))


def _places(
    greys: Sequence[np.ndarray], cells: Corners, size: np.ndarray, reach: float
) -> np.ndarray:
    """Returns where some cells are likeliest to have a glyph, in pixels from their corners."""
    extent = np.rint(size + 2 * reach).astype(int)
    views = [_view(*x, size, np.full(2, -reach), extent) for x in zip(greys, cells, strict=True)]
    odds = _spelled(np.stack(views))[0][..., GLYPHS.index("A") :].sum(-1)
    around = np.ones((3, 3), np.uint8)
    odds = np.mean([x + cv2.dilate(x, around) for x in odds], axis=0) / 2
    is_peak = (odds == cv2.dilate(odds, around, iterations=2)) & (odds > _LEAST_ODDS)
    places = np.argwhere(is_peak)[:, ::-1] * GLYPH_STRIDE + GLYPH_WINDOW / 2 - reach
    places = places[np.argsort(-odds[is_peak])]
    return places[abs(places / size - 0.5).max(1) > _MIDDLE][:_TRIED]


def _readings(
    greys: Sequence[np.ndarray],
    cells: Corners,
    size: np.ndarray,
    places: np.ndarray,
    texts: Sequence[tuple[str, ...]],
) -> Iterator[tuple[float, Labels]]:
    """Scores each series of texts at each place. A glyph may be a step away from it."""
    extent, along = np.full(2, GLYPH_WINDOW + 2 * GLYPH_STRIDE), np.arange(len(cells))
    steps = (np.array(list(np.ndindex(3, 3)))[:, ::-1] - 1) * GLYPH_STRIDE
    for place in places:
        views = [
            _view(*x, size, place - extent / 2, extent) for x in zip(greys, cells, strict=True)
        ]
        odds, heights = _spelled(np.stack(views))
        odds, heights = odds.reshape(len(cells), len(steps), -1), heights.reshape(len(cells), -1)
        for own in texts:
            chances = odds[along, :, [GLYPHS.index(text) for text in own]] + 1e-9
            score = np.log(chances.max(1)).clip(_UNREADABLE).mean()
            if _are_shuffled(odds.max(1), own):
                continue
            centres = place + chances @ steps / chances.sum(1, keepdims=True)
            height = np.average(heights, weights=chances)
            yield float(score), Labels(own, centres / size, height / size)


def _are_shuffled(odds: Float[np.ndarray, "cell glyph"], texts: Sequence[str]) -> bool:
    """Whether any cell plainly has another's label, and not its own."""
    own = odds[:, [GLYPHS.index(text) for text in texts]]
    return bool(((own.max(1) > 0.9) & (own.diagonal() < math.exp(_UNREADABLE))).any())
