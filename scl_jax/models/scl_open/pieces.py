"""Measures the pieces of a puzzle's panels. Lengths are in pixels, at the side 128."""

import dataclasses
import functools
import math
from typing import Any, NamedTuple

import cv2
import numpy as np
from jaxtyping import Bool, Float, Integer, UInt8

from scl_jax.models.scl_open.segmentation import (
    CUTS,
    GROUPED,
    SIDE,
    Patch,
    filled,
    patches_of,
    strength_of,
)

RINGS, ANGLES = 8, 64  # Of a piece's picture in polar coordinates.
SLOPES = 24  # The directions of edges that are told apart, over half a turn.
MASK_SIDE = 64

_POLAR = np.outer(
    (np.arange(2 * RINGS) + 0.5) / (2 * RINGS), np.exp(2j * np.pi * np.arange(ANGLES) / ANGLES)
).astype(np.complex64)
_BRIDGE = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (11, 11))
_SQUARE = np.ones((3, 3), np.uint8)
_MARGIN = 6
_EDGE = 3.5  # So far from its rim, a figure's own edge has ended.
_FINE = 12  # Up to this radius, the polar picture misses no pixel.
_MOST_SIDES = 12
_SAMPLES = 48  # Of the pixels that give a piece's colour.


class Measures(NamedTuple):
    """What is measured of a piece. Each is a number, or an array with one for each piece.

    Attributes:
      x: The column of the centre of the least circle round it, as `y` is its row.
      radius: That of the circle.
      area: That of its silhouette, which is all that it encloses.
      convexity: The share of its convex hull that the silhouette covers.
      sides: The number of that hull's straight sides, up to `_MOST_SIDES` for a round one.
      xx: The variance of its ink along the rows. `yy` and `xy` complete the covariance.
      nearest: How near it comes to the panel's centre.
      farthest: How far it reaches from that centre, along a row or a column.
      red: The ink of its inside, from 0 to 1, as are `green` and `blue`. A line's is its own.
      warm: One coordinate of its hue, at any strength. The other is `cool`.
      mass: The sum of its ink, in black pixels.
      line: The mean width of its ink.
      holes: The number of areas that it encloses.
    """

    x: Any
    y: Any
    radius: Any
    width: Any
    height: Any
    area: Any
    convexity: Any
    sides: Any
    xx: Any
    yy: Any
    xy: Any
    nearest: Any
    farthest: Any
    red: Any
    green: Any
    blue: Any
    warm: Any
    cool: Any
    mass: Any
    line: Any
    holes: Any


@dataclasses.dataclass(frozen=True)
class Piece:
    """One piece, in a box with a margin.

    Attributes:
      ink: The strength of the piece's own ink.
      slopes: How much of its edges runs in each direction: of all, and of those well inside it.
    """

    patch: Patch
    measures: Measures
    silhouette: UInt8[np.ndarray, "height width"]
    ink: UInt8[np.ndarray, "height width"]
    slopes: Float[np.ndarray, "2 slope"]

    @functools.cached_property
    def polar(self) -> UInt8[np.ndarray, "2 ring angle"]:
        """Returns its silhouette and its ink about its centroid, out to its farthest point."""
        moments = cv2.moments(self.silhouette, binaryImage=True)
        centre = complex(moments["m10"], moments["m01"]) / moments["m00"]
        points = cv2.findNonZero(self.silhouette).reshape(-1, 2).astype(np.float32)
        reach = float(abs(points.view(np.complex64) - np.complex64(centre)).max()) + 1
        both = cv2.merge([255 * self.silhouette, self.ink])
        both = cv2.blur(both, (3, 3)) if reach > _FINE else both
        places = (np.complex64(centre) + np.float32(reach) * _POLAR).view(np.float32)
        rings = cv2.remap(both, places.reshape(2 * RINGS, ANGLES, 2), None, cv2.INTER_LINEAR)
        return cv2.addWeighted(rings[::2], 0.5, rings[1::2], 0.5, 0).transpose(2, 0, 1)

    @functools.cached_property
    def masks(self) -> UInt8[np.ndarray, "2 row byte"]:
        """Returns its pixels, and a spot at its centre, as bits at half the side."""
        whole = np.zeros((SIDE, SIDE), np.uint8)
        whole[self.patch.box] = self.patch.mask
        masks = np.zeros((2, MASK_SIDE, MASK_SIDE), np.uint8)
        masks[0] = cv2.resize(255 * whole, (MASK_SIDE, MASK_SIDE), interpolation=cv2.INTER_AREA)
        centre = round(self.measures.x / 2), round(self.measures.y / 2)
        cv2.circle(masks[1], centre, 3, 1, cv2.FILLED)
        return np.packbits(masks, axis=-1, bitorder="little")


@dataclasses.dataclass(frozen=True)
class Pieces:
    """The pieces of all panels, in the panels' order.

    Attributes:
      panel: Where each is.
      cuts: Which of the `CUTS` found each.
    """

    each: list[Piece]
    panel: Integer[np.ndarray, " piece"]
    cuts: Bool[np.ndarray, "cut piece"]
    measures: Measures


def pieces_of(ink: UInt8[np.ndarray, "panel side side 3"]) -> Pieces:
    """Cuts and measures all panels. A piece that several of them have is measured once."""
    each, panels, cuts = [], [], []
    measured: dict[tuple[Any, ...], Piece] = {}
    for number, panel in enumerate(ink):
        maps = _Maps.of(panel)
        for patch, names in _distinct(list(patches_of(panel))):
            key = *patch[:3], patch.mask.shape, patch.mask.tobytes(), panel[patch.box].tobytes()
            if key not in measured:
                measured[key] = _measured(patch, maps)
            each.append(measured[key])
            cuts.append([cut in names for cut in CUTS])
            panels.append(number)
    table = np.array([x.measures for x in each], np.float32).reshape(-1, len(Measures._fields))
    is_cut = np.array(cuts, bool).reshape(-1, len(CUTS)).T
    return Pieces(each, np.array(panels, int), is_cut, Measures(*table.T))


def _distinct(patches: list[Patch]) -> list[tuple[Patch, set[str]]]:
    """Returns each piece once, with the cuts that found it."""
    found: dict[tuple[int, ...], tuple[Patch, set[str]]] = {}
    for patch in patches:
        key = patch.top, patch.left, *patch.mask.shape, int(np.count_nonzero(patch.mask))
        found.setdefault(key, (patch, set()))[1].add(patch.cut)
    return list(found.values())


class _Maps(NamedTuple):
    """A panel with a margin: its ink, the ink's strength, and the edges' strength and slope."""

    ink: np.ndarray
    strength: np.ndarray
    edge: np.ndarray
    slope: np.ndarray

    @classmethod
    def of(cls, ink: np.ndarray) -> "_Maps":
        ink = _with_margin(ink)
        grey = cv2.GaussianBlur(cv2.cvtColor(ink, cv2.COLOR_RGB2GRAY).astype(np.float32), (3, 3), 0)
        edge, angle = cv2.cartToPolar(cv2.Scharr(grey, -1, 1, 0), cv2.Scharr(grey, -1, 0, 1))
        slope = (angle * np.float32(SLOPES / np.pi) + np.float32(0.5)).astype(np.uint8) % SLOPES
        return cls(ink, strength_of(ink), edge / np.float32(32 * 255), slope)


def _with_margin(picture: np.ndarray) -> np.ndarray:
    return cv2.copyMakeBorder(picture, _MARGIN, _MARGIN, _MARGIN, _MARGIN, cv2.BORDER_CONSTANT)


def _measured(patch: Patch, maps: _Maps) -> Piece:
    height, width = patch.mask.shape
    box = np.s_[
        patch.top : patch.top + height + 2 * _MARGIN, patch.left : patch.left + width + 2 * _MARGIN
    ]
    corner = patch.left - _MARGIN, patch.top - _MARGIN
    own = _with_margin(patch.mask.view(np.uint8))
    joined = cv2.morphologyEx(own, cv2.MORPH_CLOSE, _BRIDGE) if patch.cut == GROUPED else own
    silhouette = filled(joined.view(bool)).view(np.uint8)
    contours, nesting = cv2.findContours(own, cv2.RETR_CCOMP, cv2.CHAIN_APPROX_NONE)
    is_hole = nesting[0, :, 3] >= 0
    holes = sum(len(x) > 8 for x, is_it in zip(contours, is_hole, strict=True) if is_it)
    rim = np.concatenate(contours)
    (x, y), radius = cv2.minEnclosingCircle(rim)
    hull = cv2.convexHull(rim)
    area = cv2.countNonZero(silhouette)
    from_centre = rim.reshape(-1, 2) + (np.array([corner]) - (SIDE - 1) / 2)

    near = cv2.dilate(own, _SQUARE)
    ink = maps.strength[box] * near
    moments = cv2.moments(cv2.max(ink, own))
    mass = moments["m00"]
    depth = cv2.distanceTransform(silhouette, cv2.DIST_L2, 3)
    is_inside = depth >= min(_EDGE, 0.7 * depth.max())
    # A figure's colour is that of its own pixels, unless it is an outline round bare paper.
    is_own_inside = is_inside & own.view(bool)
    has_fill = np.count_nonzero(is_own_inside) > 0.3 * np.count_nonzero(is_inside)
    colour = _usual(maps.ink[box], is_own_inside) if has_fill else [0, 0, 0]
    red, green, blue, _ = cv2.mean(maps.ink[box], own)
    warm, cool = (green + blue) / 2 - red, 0.87 * (blue - green)
    chroma = math.hypot(warm, cool) + 8

    edges, slopes = maps.edge[box], maps.slope[box]
    places = near.view(bool), depth > _EDGE + 1
    histograms = [np.bincount(slopes[x], edges[x], SLOPES) for x in places]
    measures = Measures(
        x=corner[0] + x,
        y=corner[1] + y,
        radius=radius + 0.5,
        width=width,
        height=height,
        area=area,
        convexity=area / (cv2.contourArea(hull) + cv2.arcLength(hull, True) / 2 + 1),
        sides=min(len(cv2.approxPolyDP(hull, 0.8 + 0.012 * radius, True)), _MOST_SIDES),
        xx=moments["mu20"] / mass,
        yy=moments["mu02"] / mass,
        xy=moments["mu11"] / mass,
        nearest=math.sqrt((from_centre**2).sum(axis=1).min()),
        farthest=abs(from_centre).max(),
        red=colour[0] / 255,
        green=colour[1] / 255,
        blue=colour[2] / 255,
        warm=warm / chroma,
        cool=cool / chroma,
        mass=mass / 255,
        line=2 * mass / 255 / len(rim),
        holes=holes,
    )
    return Piece(patch, measures, silhouette, ink, np.array(histograms, np.float32))


def _usual(
    ink: UInt8[np.ndarray, "height width 3"], area: Bool[np.ndarray, "height width"]
) -> list[float]:
    """Returns the colour of an area. The darker half may be lines that lie on it."""
    (places,) = area.ravel().nonzero()
    some = ink[np.divmod(places[:: 1 + len(places) // _SAMPLES], area.shape[1])].tolist()
    usual = sorted(some, key=sum)[len(some) // 5 : len(some) // 2 + 1]
    return [sum(channel) / len(usual) for channel in zip(*usual, strict=True)]
