"""Cuts the panels out of their cells: evenly lit, square, and without what is no part of them."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import cv2
import numpy as np
from jaxtyping import Float, UInt8

from data_builders.raven.drawing import SIDE
from scl_jax.pages.labels import Labels
from scl_jax.pages.plane import UNIT, Corners, view_of
from scl_jax.pages.registration import Leeway, register

Tiles = UInt8[np.ndarray, "_panel _height _width 3"]

# Ratios of a cell's sides: that of a square, and that of a square which is seen at a slant.
_SQUARE, _FORESHORTENED = 1.03, 1.14
_INK = 40  # In levels below the paper, in any channel.
_PAPER = 0.75  # A quantile of a cell's rim.
_DARK, _DARK_PAGE = 110, 0.62  # A level, and the share of a dark page's cells that is below it.
# What is darker than such a share of the paper is a figure: in one cell, and along one side of it.
_DIMMEST_CELL, _DIMMEST_SIDE = 0.6, 0.9
_RIM, _FRAME_RIM = 0.05, 0.09  # Of the side: where the paper shows, and where a frame may.
_BLUR = 1.0  # In pixels of the picture. So much inside a frame may still be part of it.
# Wide margins make the figures smaller than RAVEN draws them. Greys are then enlarged until they
# span this share of a panel, but within these limits.
_FULL, _LEAST_ZOOM, _MOST_ZOOM = 0.86, 1.03, 1.25
_RING, _COLOURED, _SAME_HUE = 0.8, 60, 20  # A share of the side, a chroma, and hues out of 256.


class Block(NamedTuple):
    """The cells of the context, or the candidates. Each lies in its own RGB picture.

    Attributes:
      sides: The cells' width and height, in pixels and apart from any perspective.
    """

    pictures: Sequence[np.ndarray]
    corners: Corners
    sides: Float[np.ndarray, "2"]
    is_framed: bool
    labels: Labels | None


class Cut(NamedTuple):
    """The context and the candidates.

    Attributes:
      panels: In the page's own colours, on paper that is pure white or pure black.
      greys: Dark on white, and with wide margins narrowed.
      ringed: The candidates from which a coloured ring was taken.
    """

    panels: UInt8[np.ndarray, "panel side side 3"]
    greys: UInt8[np.ndarray, "panel side side"]
    is_inverted: bool
    ringed: list[int]


def cut_panels(context: Block, candidates: Block | None = None) -> Cut:
    """Returns the panels, with any candidates at the scale and place of the context."""
    sides = [context.sides, (candidates or context).sides]
    if sides[0].max() < _FORESHORTENED * sides[0].min():
        sides = [own / sides[0] * sides[0].min() for own in sides]
    given, is_inverted = _tiles(context, sides[0], _DARK_PAGE)
    blocks, ringed = [(given, 1.0, np.zeros(2))], []  # Each has a zoom and a shift.
    if candidates:
        others, _ = _tiles(candidates, sides[1], _DARK_PAGE / 2 if is_inverted else _DARK_PAGE)
        ringed = [k for k in range(len(others)) if _remove_ring(others, k, given)]
        leeway = Leeway(context.is_framed and candidates.is_framed, sides[1].min() / sides[0].min())
        blocks.append((others, *register(_ink(given), _ink(others), leeway)))

    def squares(closer: float, change: Callable[[Tiles], np.ndarray] = np.asarray) -> np.ndarray:
        return np.concatenate([_square(change(x), closer * zoom, at) for x, zoom, at in blocks])

    reach = max(_FULL / _MOST_ZOOM, *(_reach(x, shift) * zoom for x, zoom, shift in blocks))
    panels = squares(1 / max(reach, 1))
    is_small = candidates and _FULL / reach > _LEAST_ZOOM  # A drawing keeps the page's scale.
    greys = squares(_FULL / reach, _grey) if is_small else _grey(panels)
    return Cut(~panels if is_inverted else panels, greys, is_inverted, ringed)


def _grey(tiles: Tiles) -> UInt8[np.ndarray, "panel height width"]:
    return np.stack([cv2.cvtColor(x, cv2.COLOR_RGB2GRAY) for x in tiles])


def _tiles(block: Block, sides: Float[np.ndarray, "2"], dark: float) -> tuple[Tiles, bool]:
    """Returns the cells on white, and whether so `dark` a share of them was inverted for that.

    Their shorter side has `SIDE` pixels.
    """
    shape = sides / sides.min() if sides.max() > _SQUARE * sides.min() else np.ones(2)
    size = tuple(np.rint(SIDE * shape).astype(int))
    cells = zip(block.pictures, block.corners, strict=True)
    tiles = np.stack([view_of(x, own, size, method=cv2.INTER_CUBIC) for x, own in cells])
    # Light figures may cover much of the middle, and a light frame most of the rim.
    is_inverted = any((x < _DARK).mean() > dark for x in (_rims(tiles), tiles[:, ::8, ::8]))
    tiles = _evenly_lit(~tiles if is_inverted else tiles)
    if block.is_framed:
        _remove_frames(tiles, blur=round(_BLUR * SIDE / sides.min()) or 1)
    if block.labels:
        _remove_labels(tiles, block.labels)
    return tiles, is_inverted


def _rims(tiles: Tiles) -> UInt8[np.ndarray, "panel side sample 3"]:
    """Samples each tile near its left, top, right and bottom."""
    near = round(_RIM * SIDE)
    rows, columns = (np.linspace(near, x - near, 24, dtype=int) for x in tiles.shape[1:3])
    depths = [near // 2, near]
    inner = [-1 - depth for depth in depths]
    strips = [tiles[:, rows][:, :, depths], tiles[:, depths][:, :, columns]]
    strips += [tiles[:, rows][:, :, inner], tiles[:, inner][:, :, columns]]
    return np.stack([x.reshape(len(tiles), -1, 3) for x in strips], axis=1)


def _evenly_lit(tiles: Tiles) -> Tiles:
    """Divides by the paper, which may change across a tile. Where figures hide it, it is usual."""
    paper = np.quantile(_rims(tiles), _PAPER, axis=2)
    own = np.median(paper, axis=1, keepdims=True)
    usual = np.quantile(tiles[:, ::8, ::8], _PAPER, axis=(0, 1, 2))
    own = np.maximum(own, paper.max(1, keepdims=True) * 0.93)
    own = np.where((own < _DIMMEST_CELL * usual).any(-1, keepdims=True), usual, own)
    paper = np.where((paper < _DIMMEST_SIDE * own).any(-1, keepdims=True), own, paper)
    if paper.min() == 255:
        return tiles
    left, top, right, bottom = np.moveaxis(paper, 1, 0)
    slopes = np.stack([right - left, bottom - top], axis=1)
    corners = paper.mean(1, keepdims=True) + (UNIT[[0, 1, 3, 2]] - 0.5) @ slopes / 2
    gains = np.float32(255 / corners.clip(16)).reshape(-1, 2, 2, 3)
    size = tiles.shape[2], tiles.shape[1]
    lit = [
        cv2.multiply(x, cv2.resize(gain, size), dtype=cv2.CV_8U)
        for x, gain in zip(tiles, gains, strict=True)
    ]
    return np.stack(lit)


def _ink(tiles: Tiles) -> UInt8[np.ndarray, "panel height width"]:
    return 255 - np.minimum(np.minimum(tiles[..., 0], tiles[..., 1]), tiles[..., 2])


def _remove_frames(tiles: Tiles, blur: int) -> None:
    """Clears the very edge, and what lies along it in most tiles, such as a frame's corners."""
    ink = np.sort(_ink(tiles), axis=0)[len(tiles) // 4]
    count, pieces = cv2.connectedComponents((ink > _INK / 4).view(np.uint8))
    rim, is_frame = round(_FRAME_RIM * SIDE), np.zeros(count, bool)
    is_frame[pieces[[0, -1]]] = is_frame[pieces[:, [0, -1]]] = True
    is_frame[0] = is_frame[pieces[rim:-rim, rim:-rim]] = False
    mask = cv2.dilate(is_frame[pieces].view(np.uint8), np.ones((2 * blur + 1,) * 2, np.uint8))
    mask[:blur] = mask[-blur:] = mask[:, :blur] = mask[:, -blur:] = 1
    tiles[:, mask > 0] = 255


def _remove_labels(tiles: Tiles, labels: Labels) -> None:
    """Clears each glyph, and the brackets, badge or word that all of them have round it."""
    size = np.array(tiles.shape[2:0:-1])
    height = labels.size[1] * size[1]
    columns, rows = np.arange(size[0]) + 0.5, np.arange(size[1])[:, None] + 0.5
    x, y = np.median(labels.centres, axis=0) * size
    may_be_word = 0 < x < size[0] and abs(y / size[1] - 0.5) > 0.3
    is_near = (abs(rows - y) < 1.3 * height) & (abs(columns - x) < (1.3 + 3 * may_be_word) * height)
    if not is_near.any():
        return
    around = np.ones((3, 3), np.uint8)
    is_ink = np.stack([cv2.dilate(x, around) for x in _ink(tiles)]) > _INK / 4
    is_glyph = (abs(rows - y) < 0.75 * height + 2) & (abs(columns - x) < 0.6 * height + 2)
    is_common = is_ink.mean(0) > 0.7
    count, pieces = cv2.connectedComponents((is_common | is_glyph).view(np.uint8))
    is_label = np.ones(count, bool)
    is_label[0] = is_label[pieces[~is_near]] = False
    is_badge = is_common & (abs(rows - y) < 1.4 * height) & (abs(columns - x) < 1.4 * height)
    mask = cv2.dilate((is_label[pieces] | is_glyph | is_badge).view(np.uint8), around)
    tiles[:, mask > 0] = 255


def _remove_ring(tiles: Tiles, index: int, context: Tiles) -> bool:
    """Paints over thin lines round a candidate, if no other panel has their hue."""
    hues, is_coloured = _hues(tiles[index])
    if is_coloured.sum() < SIDE:
        return False
    for other in (*context, *np.delete(tiles, index, axis=0)):
        inner = other[SIDE // 8 : -SIDE // 8 : 2, SIDE // 8 : -SIDE // 8 : 2]
        own, has_hue = _hues(inner)
        counts = np.bincount(own[has_hue], minlength=256)
        near = np.convolve(np.tile(counts, 3), np.ones(2 * _SAME_HUE + 1), "same")[256:512]
        is_coloured &= near[hues] < 10
        if is_coloured.sum() < SIDE:
            return False
    mask = is_coloured.view(np.uint8)
    is_thin = not cv2.erode(mask, np.ones((SIDE // 12,) * 2, np.uint8)).any()
    if not is_thin or max(cv2.boundingRect(mask)[2:]) < _RING * SIDE:
        return False
    tiles[index][cv2.dilate(mask, np.ones((5, 5), np.uint8)) > 0] = 255
    return True


def _hues(tile: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    hue, saturation, value = cv2.split(cv2.cvtColor(tile, cv2.COLOR_RGB2HSV_FULL))
    return hue, cv2.multiply(saturation, value, scale=1 / 255) > _COLOURED


def _reach(tiles: Tiles, shift: Float[np.ndarray, "2"]) -> float:
    """Returns the side of the square, about a point beside the centre, that holds all ink."""
    is_ink = cv2.medianBlur(_ink(tiles).max(0), 3) > _INK
    left, top, width, height = cv2.boundingRect(is_ink.view(np.uint8))
    ends = np.array([(left, top), (left + width, top + height)]) - np.array(is_ink.shape[::-1]) / 2
    return float(2 * abs(ends / SIDE - shift).max()) if width else 0


def _square(tiles: np.ndarray, zoom: float, shift: Float[np.ndarray, "2"]) -> np.ndarray:
    """Enlarges the tiles about a point beside the centre, which becomes that of the panels."""
    if tiles.shape[1:3] == (SIDE, SIDE) and zoom == 1 and not shift.any():
        return tiles
    corners = np.array(tiles.shape[2:0:-1]) / 2 + SIDE * (shift + (UNIT - 0.5) / zoom)
    return np.stack([view_of(x, corners, (SIDE, SIDE), 255, cv2.INTER_CUBIC) for x in tiles])
