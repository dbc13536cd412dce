"""Cuts panels into pieces, in several ways, since no one way separates every kind of layer.

Panels are ink: 0 is the paper, and 255 is black in that channel. Each is cut without regard to the
candidates, so that these can be scored alone.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import cv2
import numpy as np
from jaxtyping import Bool, Float, UInt8

SIDE = 128

# The ways of cutting a panel.
CONNECTED = "connected"  # Ink that hangs together.
GROUPED = "grouped"  # Ink that lies close together, such as dashes or a bundle of lines.
PAINTED = "painted"  # Ink of one colour, joined across any lines that lie on top of it.
ENCLOSED = "enclosed"  # Flat areas between lines, and marks on them. They part figures that touch.
STROKES = "strokes"  # Thin dark lines, less the edges of painted areas.
CUTS = (CONNECTED, GROUPED, PAINTED, ENCLOSED, STROKES)

Ink = UInt8[np.ndarray, "side side 3"]
Mask = UInt8[np.ndarray, "side side"]

# Of one cut in one panel, beyond which the smallest are left out. Hatching encloses many areas.
_MOST_PIECES = {CONNECTED: 32, GROUPED: 16, PAINTED: 24, ENCLOSED: 12, STROKES: 16}
_FEWEST_PIXELS, _SMALL = 4, 12  # Of any piece, and of one that may be a scrap of an edge.
_SCRAP = 0.006  # Of the largest piece.
_MOST_COLOURS = 5
_FRAME = 5  # A frame lies within so many pixels of the edge.
_SHORTEST_GUIDE = 28  # A faint mark that is shorter is a small figure.

# In levels of ink.
_GUIDE = 56  # A thin line that is fainter than this, and in most cells, only guides the eye.
_FAINTEST, _STRONG = 14, 72  # The least that counts as a line in a faint panel, and in any.
_LIGHT_FILL = 20
_FLAT = 26
_COLOURED = 36  # Between the strongest and the weakest channel.

_SAME_HUE = 15  # On a circle of 256.
_HUES_APART = abs((np.arange(256)[:, None] - np.arange(256)[None] + 128) % 256 - 128)
_NEAR_HUES = (_HUES_APART <= 3).astype(np.float32)

_CROSS = cv2.getStructuringElement(cv2.MORPH_CROSS, (3, 3))
_SQUARE = np.ones((3, 3), np.uint8)
_DISC = {side: cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (side, side)) for side in (5, 7, 9)}


class Patch(NamedTuple):
    """The pixels of one piece, in the box whose corner is at `top` and `left`."""

    cut: str
    top: int
    left: int
    mask: Bool[np.ndarray, "_height _width"]

    @property
    def box(self) -> tuple[slice, slice]:
        """Its rows and its columns in the panel."""
        height, width = self.mask.shape
        return slice(self.top, self.top + height), slice(self.left, self.left + width)


def ink_of(
    panels: UInt8[np.ndarray, "panel side side 3"], context: int
) -> UInt8[np.ndarray, "panel side side 3"]:
    """Takes the paper, frames and guide lines out of the panels. Light on dark is inverted."""
    paper, is_inverted = paper_in(panels[:context])
    strip: Any = (255 - panels if is_inverted else panels).reshape(-1, SIDE, 3)
    gains = 255 / np.maximum(paper, 1)
    ink = (255 - cv2.multiply(strip, (*gains, 0))).reshape(panels.shape)

    _remove_frames(ink, context)
    _remove_guides(ink, context)
    return ink


def paper_in(context: UInt8[np.ndarray, "cell side side 3"]) -> tuple[Float[np.ndarray, "3"], bool]:
    """Returns the paper's colour, and whether the panels must be inverted to have it."""
    rim = np.concatenate([context[:, [1, -2], ::2], context[:, ::2, [1, -2]].swapaxes(1, 2)])
    paper = np.median(rim.reshape(-1, 3), axis=0)
    if paper.mean() < 96 and (context > 160).mean() < 0.5:
        return 255 - paper, True
    if paper.min() < 160:  # Figures cover most of the rim.
        paper = np.percentile(context[:, ::4, ::4].reshape(-1, 3), 98, axis=0)
    return paper, False


def _remove_frames(ink: UInt8[np.ndarray, "panel side side 3"], context: int) -> None:
    """Clears each side up to any line that runs along it, if every cell has one there."""
    for turns in range(4):
        rim = np.rot90(ink, turns, axes=(1, 2))[:, :_FRAME]
        is_line = (strength_of(rim[:, :, _FRAME:-_FRAME]) > _GUIDE).mean(axis=2) > 0.97
        if is_line[:context].any(axis=1).all():
            for panel, rows in zip(rim, is_line, strict=True):
                panel[: np.flatnonzero(rows).max(initial=-2) + 2] = 0


def _remove_guides(ink: UInt8[np.ndarray, "panel side side 3"], context: int) -> None:
    usual = np.sort(strength_of(ink[:context]), axis=0)[context // 2]
    guides = cv2.morphologyEx(usual, cv2.MORPH_TOPHAT, _DISC[5])
    guides[cv2.dilate(usual, _SQUARE) > _GUIDE] = 0
    guides = cv2.dilate(guides, _CROSS)
    for patch in _components(CONNECTED, (guides > _FAINTEST // 2).view(np.uint8)):
        if max(patch.mask.shape) >= _SHORTEST_GUIDE:
            under = ink[:, *patch.box]
            limit = np.where(patch.mask, 1.3 * guides[patch.box] + 4, 0).astype(np.uint8)
            under *= (strength_of(under) > limit[None])[..., None]


def strength_of(ink: UInt8[np.ndarray, "*shape 3"]) -> UInt8[np.ndarray, "*shape"]:
    """Returns the ink in the strongest channel, which for yellow is as much as for black."""
    return np.maximum(np.maximum(ink[..., 0], ink[..., 1]), ink[..., 2])


def patches_of(ink: Ink) -> Iterator[Patch]:
    """Yields the pieces of one panel, by each of the `CUTS`."""
    strength = strength_of(ink)
    least = np.clip(0.3 * strength.max(), _FAINTEST, _STRONG)
    fills = _opened(strength > _LIGHT_FILL, _DISC[7])
    is_ink = (strength > least).view(np.uint8) | fills
    yield from _components(CONNECTED, is_ink)
    yield from _components(GROUPED, cv2.dilate(is_ink, _DISC[9]), within=is_ink)

    lines = _dark_lines(ink, is_ink)
    painted = np.zeros_like(is_ink)
    for paint in _paints(ink, is_ink, lines):
        paint = paint | (_closed(paint, _DISC[7]) & is_ink)
        painted |= paint
        yield from _components(PAINTED, paint, fewest=_SMALL)
    yield from _enclosed(ink, is_ink)

    areas = _opened(painted, _SQUARE)
    edges = cv2.subtract(cv2.dilate(areas, _DISC[7]), cv2.erode(areas, _SQUARE))
    strokes = cv2.subtract(lines, edges)
    if cv2.countNonZero(strokes) > 0.15 * cv2.countNonZero(lines):  # Otherwise they are corners.
        yield from _components(STROKES, strokes, fewest=_SMALL)


def _dark_lines(ink: Ink, is_ink: Mask) -> Mask:
    """Returns the thin lines that are dark in every channel, whatever they lie on."""
    darkness = np.minimum(np.minimum(ink[..., 0], ink[..., 1]), ink[..., 2])
    ridges = cv2.morphologyEx(darkness, cv2.MORPH_TOPHAT, _DISC[7])
    under = darkness - ridges
    is_line = (ridges > 0.25 * (255 - under)) & (ridges > _FLAT)
    return is_line.view(np.uint8) & is_ink


def _paints(ink: Ink, is_ink: Mask, lines: Mask) -> Iterator[Mask]:
    """Yields where each hue lies, from the commonest, and then where grey or black areas do."""
    red, green, blue = cv2.split(ink)
    most = cv2.max(cv2.max(red, green), blue)
    chroma = most - cv2.min(cv2.min(red, green), blue)
    is_coloured = ((chroma > _COLOURED) & (chroma > most // 4)).view(np.uint8) & is_ink
    if cv2.countNonZero(is_coloured) >= _SMALL:
        hues = cv2.cvtColor(ink, cv2.COLOR_RGB2HSV_FULL)[..., 0].copy()
        counts = cv2.calcHist([hues], [0], is_coloured, [256], [0, 256]).ravel()
        is_left = np.ones(256, bool)
        for _ in range(_MOST_COLOURS):
            is_it = is_left & (_HUES_APART[(_NEAR_HUES @ (counts * is_left)).argmax()] < _SAME_HUE)
            if counts[is_it].sum() < _SMALL:
                break
            is_left &= ~is_it
            yield cv2.LUT(hues, is_it.view(np.uint8)) & is_coloured
    yield _opened(is_ink & ~is_coloured & ~lines, _SQUARE)


def _enclosed(ink: Ink, is_ink: Mask) -> Iterator[Patch]:
    """Yields the flat areas other than the paper round the figures, each grown up to its edge."""
    change = strength_of(cv2.morphologyEx(ink, cv2.MORPH_GRADIENT, _CROSS))
    flooded = cv2.copyMakeBorder(1 - is_ink, 1, 1, 1, 1, cv2.BORDER_CONSTANT, value=1)
    cv2.floodFill(flooded, None, (0, 0), 2)
    is_outside = flooded[1:-1, 1:-1] == 2
    is_flat = ((change < _FLAT) & ~is_outside).view(np.uint8)
    holes = np.zeros((SIDE, SIDE), np.uint8)
    for patch in _components(ENCLOSED, is_flat, fewest=_SMALL, grow=2):
        holes[patch.box] |= filled(patch.mask) & ~patch.mask
        yield patch
    # A mark on an area is a hole in it. If the mark has no area of its own, the hole is a piece.
    for hole in _components(ENCLOSED, holes):
        if is_flat[hole.box][hole.mask].sum() < _SMALL:
            yield hole


def filled(mask: Bool[np.ndarray, "height width"]) -> Bool[np.ndarray, "height width"]:
    """Returns a mask with all that it encloses."""
    contours, _ = cv2.findContours(mask.view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    return cv2.drawContours(np.zeros(mask.shape, np.uint8), contours, -1, 1, cv2.FILLED).view(bool)


def _components(
    cut: str, mask: Mask, within: Mask | None = None, fewest: int = _FEWEST_PIXELS, grow: int = 0
) -> list[Patch]:
    """Returns the connected parts of a mask, or what `within` has of each, from the largest."""
    contours, nesting = cv2.findContours(mask, cv2.RETR_CCOMP, cv2.CHAIN_APPROX_SIMPLE)
    if not contours:
        return []
    _, labels = cv2.connectedComponents(mask, ltype=cv2.CV_16U)
    found = []
    for contour, parent in zip(contours, nesting[0, :, 3].tolist(), strict=True):
        left, top, width, height = cv2.boundingRect(contour)
        if parent >= 0 or width * height < fewest:
            continue
        bottom, right = top + height + grow, left + width + grow
        top, left = max(top - grow, 0), max(left - grow, 0)
        own = labels[top:bottom, left:right] == labels[contour[0, 0, 1], contour[0, 0, 0]]
        if within is not None:
            own &= within[top:bottom, left:right].view(bool)
            x, y, width, height = cv2.boundingRect(own.view(np.uint8))
            top, left, own = top + y, left + x, own[y : y + height, x : x + width]
        if (area := np.count_nonzero(own)) >= fewest:
            if grow:
                own = cv2.dilate(own.view(np.uint8), _DISC[2 * grow + 1]).view(bool)
            found.append((area, Patch(cut, top, left, own)))
    found.sort(key=lambda pair: -pair[0])
    return [patch for area, patch in found[: _MOST_PIECES[cut]] if area >= _SCRAP * found[0][0]]


def _opened(mask: np.ndarray, kernel: np.ndarray) -> Mask:
    return cv2.morphologyEx(mask.view(np.uint8), cv2.MORPH_OPEN, kernel)


def _closed(mask: Mask, kernel: np.ndarray) -> Mask:
    return cv2.morphologyEx(mask, cv2.MORPH_CLOSE, kernel)
