"""A vector figure: how one is put together, and how much two of them look alike.

A point is a complex number, with y upwards. So to turn a figure is to multiply it.
"""

import dataclasses
import functools
from collections.abc import Sequence

import cv2
import numpy as np
from jaxtyping import Complex, Float, UInt8
from matplotlib.path import Path

Points = Complex[np.ndarray, " _point"]
Run = Sequence[complex] | Points

_FINENESS = 200  # Curves become straight lines as if a figure's radius had so many pixels.
_RADIUS, _SIDE = 22, 49  # In pixels, of the small picture in which figures are compared.
_MIDDLE = _SIDE // 2
_TURNS = np.exp(2j * np.pi * np.arange(24) / 24)


@dataclasses.dataclass(frozen=True, eq=False)
class Figure:
    """One or more pieces of lines and Bézier curves.

    Attributes:
      points: The corners and control points.
      codes: What each of them is, as in Matplotlib's `Path`.
      is_closed: Whether it has an inside, which can be filled.
      family: That of `families.py` which made it, if any did.
    """

    points: Points
    codes: UInt8[np.ndarray, " point"]
    is_closed: bool
    family: str = ""

    def moved(self, factor: complex = 1, shift: complex = 0) -> "Figure":
        """Returns it scaled and turned by `factor`, and then shifted."""
        return Figure(self.points * factor + shift, self.codes, self.is_closed, self.family)

    def stretched(self, across: float, up: float) -> "Figure":
        """Returns it scaled along each axis. A factor of -1 mirrors it."""
        points = across * self.points.real + 1j * up * self.points.imag
        return Figure(points, self.codes, self.is_closed, self.family)

    def as_lines(self) -> "Figure":
        """Returns the same outline, which is never filled."""
        return dataclasses.replace(self, is_closed=False)

    def in_unit_circle(self, family: str = "") -> "Figure":
        """Returns it moved and scaled, so that the least circle around it is the unit circle."""
        (x, y), radius = cv2.minEnclosingCircle(_pairs(np.concatenate(self.pieces)).astype("f4"))
        centre = complex(x, y)
        figure = Figure((self.points - centre) / radius, self.codes, self.is_closed, family)
        vars(figure)["pieces"] = [(piece - centre) / radius for piece in self.pieces]
        return figure

    @property
    def has_open_piece(self) -> bool:
        """Whether some piece is a bare line, such as the stem of a closed head."""
        codes = self.codes.tobytes()
        return codes.count(Path.MOVETO) > codes.count(Path.CLOSEPOLY)

    @property
    def path(self) -> Path:
        """It as Matplotlib draws it."""
        return Path(_pairs(self.points), self.codes)

    @functools.cached_property
    def pieces(self) -> list[Points]:
        """Each piece as a chain of short straight lines. A closed one ends where it begins."""
        chains = self.moved(_FINENESS).path.to_polygons(closed_only=False)
        return [np.asarray(chain).view(complex).ravel() / _FINENESS for chain in chains]

    def lower_part(self, share: float) -> "Figure":
        """Returns what lies below a share of its height. The rest is pressed flat onto that."""
        heights = np.concatenate(self.pieces).imag
        level = heights.min() + share * np.ptp(heights)
        pressed = []
        for starts in self.pieces:
            steps = np.roll(starts, -1) - starts
            # Each line gets a corner where it comes nearest to the level, so that none is bent.
            along = (level - starts.imag) / np.where(steps.imag == 0, np.inf, steps.imag)
            corners = np.column_stack([starts, starts + along.clip(0, 1) * steps]).ravel()
            pressed.append(straight(corners.real + 1j * np.minimum(corners.imag, level)))
        return joined(pressed)

    # What follows is for figures within the unit circle. Lengths are in its radii.

    def hatch(self, angle: float, gap: float) -> "Figure":
        """Returns the stretches of parallel lines that lie inside it. The angle is in degrees."""
        turn = np.exp(1j * np.radians(angle))
        starts, stops = (ends / turn for ends in self._edges)
        heights = gap * (np.arange(-np.ceil(1 / gap), np.ceil(1 / gap))[:, None] + 0.5)
        line, edge = np.nonzero((starts.imag[None] < heights) != (stops.imag[None] < heights))
        start, step, height = starts[edge], (stops - starts)[edge], heights[line, 0]
        across = start.real + step.real * (height - start.imag) / step.imag
        crossings = (across + 1j * height)[np.lexsort((across, line))]
        codes = np.resize(np.array([Path.MOVETO, Path.LINETO], np.uint8), len(crossings))
        return Figure(crossings * turn, codes, is_closed=False)

    @functools.cached_property
    def _edges(self) -> tuple[Points, Points]:
        """The starts and the stops of its short lines, with every piece closed."""
        stops = [part for piece in self.pieces for part in (piece[1:], piece[:1])]
        return np.concatenate(self.pieces), np.concatenate(stops)

    @functools.cached_property
    def area(self) -> float:
        """That of its inside, less any holes."""
        return abs(float(np.vdot(*self._edges).imag)) / 2 if self.is_closed else 0.0

    @functools.cached_property
    def length(self) -> float:
        """That of all its lines."""
        return float(sum(abs(piece[1:] - piece[:-1]).sum() for piece in self.pieces))

    @property
    def thickness(self) -> float:
        """About the width of its inside. That of a band is just that, and that of a disc is 1."""
        return 2 * self.area / self.length

    @property
    def room(self) -> float:
        """The radius of the empty circle at its centre."""
        return float(self._distances[_MIDDLE, _MIDDLE])

    def distances(
        self, other: "Figure", turns: Points = _TURNS, is_mirrored: bool = False
    ) -> Float[np.ndarray, " turn"]:
        """Returns its Hausdorff distance from the other, for each way in which that is turned."""
        if is_mirrored:  # A reflection is its own inverse.
            theirs = np.outer(-turns, other._samples.conj())
            ours = np.outer(-turns, self._samples.conj())
        else:
            theirs, ours = np.outer(turns, other._samples), np.outer(turns.conj(), self._samples)
        return np.maximum(self._farthest(theirs), other._farthest(ours))

    def _farthest(self, points: Complex[np.ndarray, "turn sample"]) -> Float[np.ndarray, " turn"]:
        pixels = _in_pixels(points)
        return self._distances[pixels[..., 1], pixels[..., 0]].max(axis=1)

    @functools.cached_property
    def _picture(self) -> UInt8[np.ndarray, "side side"]:
        paper = np.ones((_SIDE, _SIDE), np.uint8)
        cv2.polylines(paper, [_in_pixels(piece) for piece in self.pieces], False, 0)
        return paper

    @functools.cached_property
    def _distances(self) -> Float[np.ndarray, "side side"]:
        return cv2.distanceTransform(self._picture, cv2.DIST_L2, 3) / _RADIUS

    @functools.cached_property
    def _samples(self) -> Points:
        rows, columns = np.nonzero(self._picture == 0)
        return (columns[::3] - _MIDDLE + 1j * (rows[::3] - _MIDDLE)) / _RADIUS


def _pairs(points: np.ndarray) -> np.ndarray:
    """Adds an axis for x and y."""
    return np.ascontiguousarray(points, complex).view(float).reshape(*points.shape, 2)


def _in_pixels(points: np.ndarray) -> np.ndarray:
    return (_pairs(points) * _RADIUS + (_MIDDLE + 0.5)).astype(np.int32)


def around(count: int, start: float = 90) -> Points:
    """Returns points evenly spaced on the unit circle, clockwise from an angle in degrees."""
    return np.exp(1j * (np.radians(start) - 2 * np.pi * np.arange(count) / count))


def arc(start: float, stop: float) -> Points:
    """Returns enough points of the unit circle for a smooth run between two angles in degrees."""
    count = max(int(abs(stop - start) / 20), 3) + 1
    return np.exp(1j * np.radians(start + (stop - start) / (count - 1) * np.arange(count)))


def straight(corners: Run, is_closed: bool = True) -> Figure:
    """Returns a polygon, or an open chain of straight lines."""
    points = np.array([*corners, corners[0]] if is_closed else corners, complex)
    return _figure(points, np.full(len(points), Path.LINETO), is_closed)


def curved(*runs: Run, is_closed: bool = True) -> Figure:
    """Returns a smooth curve through each run of points. Straight lines join one to the next."""
    points, codes = [], []
    for run in runs:
        knots = np.asarray(run, complex)
        points += [knots[:1], _bezier(knots)]
        codes += [Path.LINETO] + [Path.CURVE4] * (3 * len(knots) - 3)
    if is_closed:
        points.append(points[0])
        codes.append(Path.CLOSEPOLY)
    return _figure(np.concatenate(points), np.array(codes), is_closed)


def loop(knots: Points) -> Figure:
    """Returns a closed curve without corners."""
    wrapped = np.concatenate([knots[-1:], knots, knots[:2]])
    points = np.concatenate([knots[:1], _bezier(wrapped)[3:-3], knots[:1]])
    return _figure(points, np.full(len(points), Path.CURVE4), is_closed=True)


def joined(figures: Sequence[Figure]) -> Figure:
    """Returns several figures as one, which is closed if any of them is."""
    points = np.concatenate([figure.points for figure in figures])
    codes = np.concatenate([figure.codes for figure in figures])
    return Figure(points, codes, any(figure.is_closed for figure in figures))


def _bezier(knots: Points) -> Points:
    """Returns two control points and an end for each step of a Catmull-Rom spline."""
    if len(knots) < 3:
        return np.repeat(knots[1:], 3)
    slopes = np.empty_like(knots)
    slopes[1:-1] = (knots[2:] - knots[:-2]) / 2
    slopes[0] = 2 * (knots[1] - knots[0]) - slopes[1]
    slopes[-1] = 2 * (knots[-1] - knots[-2]) - slopes[-2]
    steps = [knots[:-1] + slopes[:-1] / 3, knots[1:] - slopes[1:] / 3, knots[1:]]
    return np.array(steps).T.ravel()


def _figure(points: Points, codes: np.ndarray, is_closed: bool) -> Figure:
    codes = codes.astype(np.uint8)
    codes[0] = Path.MOVETO
    if is_closed:
        codes[-1] = Path.CLOSEPOLY
    return Figure(points, codes, is_closed)


CIRCLE = loop(around(16))
