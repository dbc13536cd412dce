"""Measures what one layer shows in one cell.

Lengths are in pixels, at the side 128. A point is a complex number, whose real part is the column.
"""

import dataclasses
import functools
from collections.abc import Iterable, Sequence
from typing import Any

import cv2
import numpy as np
from jaxtyping import Bool, Complex, Float, UInt8

from scl_jax.models.scl_open.pieces import Piece
from scl_jax.models.scl_open.segmentation import (
    CONNECTED,
    ENCLOSED,
    GROUPED,
    SIDE,
    filled,
    strength_of,
)

Mask = Bool[np.ndarray, "_height _width"]
Ink = UInt8[np.ndarray, "_height _width 3"]
Inks = UInt8[np.ndarray, "_cell _height _width 3"]
Colour = Float[np.ndarray, "3"]

ANGLES = 120  # On each of the rings about a figure.
EMPTY = 20  # A fill with less ink is paper.

_POLAR = np.outer(np.linspace(0.12, 1.35, 10), np.exp(2j * np.pi * np.arange(ANGLES) / ANGLES))
_FARTHEST = 0.4  # In radii. Beyond it, the distance from a figure says nothing new.
_EDGE, _THIN = 3.5, 2.6  # Depths: that at which a figure's rim has ended, and that of a line.
_SAME_INK = 60  # Between a figure's line and its fill, if it has one colour.
_MOST_CORNERS = 11
_HATCHED = _HALF_FULL = 0.3


@functools.cache
def disc(radius: int) -> UInt8[np.ndarray, "side side"]:
    """Returns a structuring element."""
    return cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * radius + 1,) * 2).astype(np.uint8)


def grown(mask: Mask, radius: int) -> Mask:
    """Returns the pixels within a radius of a mask."""
    return cv2.dilate(mask.view(np.uint8), disc(radius)).view(bool)


def union(masks: Iterable[Mask]) -> Mask:
    """Returns the pixels of any of some masks."""
    return functools.reduce(np.logical_or, masks, np.zeros((SIDE, SIDE), bool))


def depth_of(mask: Mask) -> Float[np.ndarray, "_height _width"]:
    """Returns each pixel's distance from the nearest that is off a mask."""
    return cv2.distanceTransform(mask.view(np.uint8), cv2.DIST_L2, 5).clip(max=max(mask.shape))


def is_plain(fill: Colour, line: Colour) -> bool:
    """Returns whether a figure's rim does not stand out from its fill."""
    return bool(abs(line - fill).max() < _SAME_INK)


@dataclasses.dataclass(frozen=True, eq=False)
class Figure:
    """One or more pieces of a cell, seen as one thing.

    Attributes:
      ink: That of the whole cell.
      mask: Its own pixels.
      body: Those and all that they enclose.
      is_area: Whether it was cut out as an area, so that whatever lies on it is another figure.
    """

    ink: Ink
    mask: Mask
    body: Mask
    is_area: bool = False

    @classmethod
    def of(cls, ink: Ink, piece: Piece) -> "Figure":
        """Takes one of `scl_open`'s pieces. Dashes are joined, and an area gets its dark rim."""
        mask, cut = np.zeros((SIDE, SIDE), bool), piece.patch.cut
        mask[piece.patch.box] = piece.patch.mask
        if cut == GROUPED:
            body = ~grown(~filled(grown(np.pad(mask, 5), 3)), 3)
            return cls(ink, mask, body[5:-5, 5:-5] | mask)
        if cut == CONNECTED or depth_of(mask).max() < _EDGE:
            return cls(ink, mask, filled(mask))
        darkness, holes = _darkness(ink), filled(mask) & ~mask
        own = np.median(darkness[mask])
        mask |= grown(mask, 2) & (darkness > own + 0.25 * (255 - own)) & ~holes
        body = filled(mask)
        if cut == ENCLOSED:  # It was grown into whatever lies on it.
            mask &= ~grown(holes, 3) | (depth_of(body) < 4)
        return cls(ink, mask, body, is_area=True)

    @classmethod
    def joined(cls, figures: Sequence["Figure"]) -> "Figure":
        """Returns some figures of one cell as one."""
        first = figures[0]
        if len(figures) == 1:
            return first
        mask, body = union(x.mask for x in figures), union(x.body for x in figures)
        return cls(first.ink, mask, body, first.is_area)

    # Its extent.

    @functools.cached_property
    def depth(self) -> Float[np.ndarray, "_height _width"]:
        """How far each pixel lies inside its body."""
        return depth_of(self.body)

    @functools.cached_property
    def inside(self) -> Mask:
        """Its body without its rim. A line has none."""
        deepest = self.depth.max()
        return self.depth >= max(_THIN, min(max(_EDGE, 0.3 * deepest), 0.8 * deepest))

    @functools.cached_property
    def reach(self) -> Mask:
        """The pixels that it accounts for."""
        if not self.is_area:
            return grown(self.mask, 2)
        is_under = self.body & ~self.mask | self.details & (not self.is_hatched)
        fill: Any = (*self.fill, 0)
        is_fill = self.body & (strength_of(cv2.absdiff(self.ink, fill)) < EMPTY)
        is_flat = ~grown(~is_fill, 1)
        return grown(self.mask, 2) & ~grown(is_under, 1) | is_flat

    @functools.cached_property
    def cutting(self) -> Mask:
        """The pixels to copy. Beyond an area's rim lies whatever it was drawn on."""
        mask = self.mask if self.is_lines else self.body
        if not self.is_area or is_plain(self.fill, self.line):
            return mask
        return mask & ((self.depth > 2) | (self.ink.sum(axis=-1) > self.line.sum() / 2))

    @functools.cached_property
    def radius(self) -> float:
        """That of the least circle round it."""
        return cv2.minEnclosingCircle(self._hull)[1] + 0.5 / self._enlarged[2]

    @functools.cached_property
    def centres(self) -> tuple[complex, complex]:
        """Those of that circle and of its box. Either may be the point that was placed."""
        corners = self._hull.reshape(-1, 2)
        middle = (corners.min(axis=0) + corners.max(axis=0)) / 2
        return complex(*cv2.minEnclosingCircle(self._hull)[0]), complex(*middle)

    @functools.cached_property
    def corners(self) -> int:
        """The number of those of its convex hull, up to that which stands for a round one."""
        return min(len(cv2.approxPolyDP(self._hull, 0.6 + 0.02 * self.radius, True)), _MOST_CORNERS)

    @functools.cached_property
    def _inset(self) -> float:
        """How far a thick line round bare paper has widened it."""
        is_hollow = (self.body & ~self.mask).sum() > 0.1 * self.body.sum()
        is_line = 3 < self.stroke[0] < 10 and self.line.max() > 100
        if is_hollow and is_line and depth_of(self.mask).max() < self.stroke[0] + 2:
            return float(min(self.stroke[0] / 2 - 1, 0.5 * self.depth.max()))
        return 0.0

    @functools.cached_property
    def _enlarged(self) -> tuple[Mask, complex, int]:
        """Its body in a box with a margin, the point at the box's first pixel, and the zoom.

        The greys along a small figure's edge show its form more finely than its mask does.
        """
        left, top, width, height = cv2.boundingRect(self.body.view(np.uint8))
        zoom, margin = int(np.clip(64 // max(width, height), 1, 4)), 2 + max(width, height) // 3
        box = np.s_[top : top + height, left : left + width]
        cover = (self.depth[box] > self._inset).astype(np.float32)
        if zoom > 1 and not self.is_area and not self._inset:
            shades = (strength_of(self.ink[box]) + np.float32(1)) / np.float32(self.line.max() + 1)
            cover = np.maximum(shades.clip(max=1) * cover, self.depth[box] > 1.2)
        finer = cv2.resize(np.pad(cover, margin), None, fx=zoom, fy=zoom)
        origin = complex(left, top) + (0.5 / zoom - 0.5 - margin) * (1 + 1j)
        return finer > 0.4 * finer.max(), origin, zoom

    @functools.cached_property
    def _hull(self) -> Float[np.ndarray, "_corner 1 2"]:
        body, origin, zoom = self._enlarged
        corners = cv2.convexHull(cv2.findNonZero(body.view(np.uint8)))
        return (corners / zoom + (origin.real, origin.imag)).astype(np.float32)

    # Its paint.

    @functools.cached_property
    def line(self) -> Colour:
        """The darkest ink along its rim."""
        rim = self.ink[self.mask & (self.depth <= max(_EDGE, self.depth[self.mask].min()))]
        return rim[np.argsort(rim.sum(axis=1))[-1 - len(rim) // 5 :]].mean(axis=0)

    @functools.cached_property
    def fill(self) -> Colour:
        """The ink inside it, apart from any hatching. A line's is its own."""
        if self.inside.sum() < 0.03 * self.body.sum():
            return self.line
        if self.is_hatched:
            inks = (self.ink * self.mask[..., None])[self.inside & self._is_bare]
            lighter = np.argsort(inks.sum(axis=1))[len(inks) // 10 : len(inks) // 3 + 1]
            return inks[lighter].mean(axis=0) if len(inks) else np.zeros(3)
        own = self.inside & self.mask
        if own.sum() < 0.2 * self.inside.sum():
            return np.zeros(3)
        if self.is_half_full:
            return self._without_lines[own].mean(axis=0)
        is_clear = self._clearance >= 0.5 * self._clearance[own].max()
        return np.median(self.ink[own & is_clear], axis=0)

    @functools.cached_property
    def slope(self) -> float:
        """How much more ink the lowest quarter of its inside has than the highest, up to 1."""
        inks = (strength_of(self.ink) * self.mask)[self.inside & self._is_bare].astype(float)
        quarter = len(inks) // 4
        if quarter < 3:
            return 0.0
        return float((inks[-quarter:].mean() - inks[:quarter].mean()) / (inks.max() + 60))

    @functools.cached_property
    def hatching(self) -> Float[np.ndarray, "5"]:
        """How many edges lie inside it, and the first terms of the series of their directions."""
        own = (self.depth > _EDGE + 1 + 2 * self._inset) & self._is_bare
        if own.sum() < 30:
            return np.zeros(5)
        darkness = _darkness(self.ink) * grown(self.mask, 1)
        across, down = (cv2.Scharr(darkness, cv2.CV_32F, *x)[own] for x in ((1, 0), (0, 1)))
        edges = across + 1j * down
        strengths, twice = (abs(edges) / 1000 - 0.3).clip(0, 1), (edges / (abs(edges) + 1)) ** 2
        series = np.array([(strengths * twice).mean(), (strengths * twice**2).mean()])
        return np.r_[strengths.mean(), series.real, series.imag]

    @functools.cached_property
    def stroke(self) -> Float[np.ndarray, "2"]:
        """If it is drawn in lines: their width, and how short their dashes are."""
        rims, _ = cv2.findContours(self.mask.view(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_NONE)
        length = sum(map(len, rims))
        mass = strength_of(self.ink)[self.mask].sum() / (self.line.max() + 1)
        return np.array([2 * mass / length, np.sqrt(len(rims) / length)])

    @functools.cached_property
    def details(self) -> Mask:
        """What lies well inside it, and is not its fill."""
        found = self.mask & (self.depth > _EDGE + 1.5 + 2 * self._inset)
        found[found] = abs(self.ink[found] - self.fill).max(axis=1) > 70
        return found & (found.sum() >= 12)

    @property
    def is_hatched(self) -> bool:
        """Whether lines cover its inside."""
        return bool(self.hatching[0] > _HATCHED)

    @property
    def is_half_full(self) -> bool:
        """Whether only its lower part is filled."""
        return self.slope > _HALF_FULL

    @property
    def is_lines(self) -> bool:
        """Whether it has no fill."""
        is_stroke = self.depth.max() < 5.5 and is_plain(self.fill, self.line)
        return bool(self.fill.max() < EMPTY or self._inset or is_stroke)

    @functools.cached_property
    def is_mixed(self) -> bool:
        """Whether it has more paints than one line and one fill."""
        has_fill = abs(self.fill - self.line).max() > 50 and self.fill.max() > EMPTY
        inks, paints = self.ink[self.mask], np.array([self.line, self.fill * has_fill])
        others = abs(inks - inks @ (np.linalg.pinv(paints, 0.02) @ paints)) > 65
        count = np.count_nonzero(others[:, 0] | others[:, 1] | others[:, 2])
        if not self.is_half_full:
            is_flat = strength_of(cv2.morphologyEx(self.ink, cv2.MORPH_GRADIENT, disc(1))) < 25
            areas = self._without_lines[is_flat & (self._clearance >= _EDGE)]
            count += np.count_nonzero(abs(areas - self.fill).max(axis=1) > 40)
        return bool(count > 10 + 0.003 * len(inks))

    @functools.cached_property
    def _clearance(self) -> Float[np.ndarray, "_height _width"]:
        return depth_of(self.mask).clip(max=_EDGE)

    @functools.cached_property
    def _is_bare(self) -> Mask:
        return ~grown(self.body & ~self.mask, 2) if self.is_area else self.body

    @functools.cached_property
    def _without_lines(self) -> np.ndarray:
        return cv2.morphologyEx(self.ink, cv2.MORPH_OPEN, disc(2))

    # Its form, in which neither its paint nor its size shows.

    @functools.cached_property
    def outline(self) -> Complex[np.ndarray, "_ring _harmonic"]:
        """The form of its body."""
        return self._series(*self._enlarged, _FARTHEST)

    @functools.cached_property
    def with_details(self) -> Complex[np.ndarray, "_ring _harmonic"]:
        """The form of its body and of its details."""
        return np.concatenate([self.outline, self._series(self.details, 0j, 1, _FARTHEST / 2) / 2])

    def _series(self, mask: Mask, origin: complex, zoom: int, farthest: float) -> np.ndarray:
        """Returns the distance from a mask, in radii, as a Fourier series on each of some rings."""
        moments, centre = cv2.moments(self._hull), self.centres[0]
        if moments["m00"] > 4:
            centre = complex(moments["m10"], moments["m01"]) / moments["m00"]
        radius = cv2.arcLength(self._hull, True) / (2 * np.pi) + 0.5 / self._enlarged[2]
        distances = (depth_of(~mask) / np.float32(zoom * radius)).clip(max=farthest)
        points = (zoom * (centre + radius * _POLAR - origin)).astype(np.complex64)
        rings = cv2.remap(
            distances, points.real, points.imag, cv2.INTER_LINEAR, None, cv2.BORDER_REPLICATE
        )
        return np.fft.rfft(rings) / np.sqrt(rings.size)


def _darkness(ink: Ink) -> UInt8[np.ndarray, "_height _width"]:
    """Returns the ink in the weakest channel."""
    return ~strength_of(~ink)
