"""Shares a cell out among the layers of an item. A cell runs from -1 to 1 along each axis."""

import dataclasses
import math
from typing import Any

import numpy as np
from numpy.random import Generator

from data_builders.figures.chance import pick, shuffled
from data_builders.figures.figure import Points, around

# What a layer is to the others.
BOX = "box"  # It has its zone to itself.
OUTER = "outer"  # One figure, with other layers inside it.
BORDER = "border"  # Small figures, which stand round other layers.
OVERLAY = "overlay"  # Lines on top of other layers.
OVERLAPPING = "overlapping"  # One figure, which covers a little of another, or lies under it.
STRAIGHT, CURVED = "straight", "curved"  # Two groups of the parts of one pattern.

# These are shares of a zone's radius.
INNER = 0.44  # What is left within an outer figure.
_WITHIN_BORDER, _ON_BORDER, _UNDER_OVERLAY = 0.5, 0.215, 0.8
_LEAST_TO_NEST, _LEAST_FOR_BORDER = 0.38, 0.8
_OFF_CENTRE = 0.15  # From here on, the words say on which side a zone lies.


@dataclasses.dataclass(frozen=True)
class Zone:
    """The rectangle that a layer keeps to.

    Attributes:
      centre: Its middle.
      across: Half its width.
      up: Half its height.
      role: What it is to the other layers, such as `BOX`.
      is_light: Whether other layers lie on top, so that its fills must be light.
      is_on_fill: Whether it lies inside a figure, on whose fill only black lines are sure to show.
      adjective: Such as `inner`, where its side of the cell does not tell it from another.
    """

    centre: complex
    across: float
    up: float
    role: str = BOX
    is_light: bool = False
    is_on_fill: bool = False
    adjective: str = ""

    @property
    def radius(self) -> float:
        """That of the largest figure that it can hold."""
        half = min(self.across, self.up)
        return _ON_BORDER * half if self.role == BORDER else half

    @property
    def side(self) -> str:
        """Where it lies, in words, or nothing for the middle."""
        if self.role == BORDER:
            return "at the border"
        x, y = self.centre.real, self.centre.imag
        across = "" if abs(x) < _OFF_CENTRE else "left" if x < 0 else "right"
        up = "" if abs(y) < _OFF_CENTRE else "bottom" if y < 0 else "top"
        if up:
            return f"at the {up} {across}".strip()
        return f"on the {across}" if across else ""

    def track(self, count: int, radius: float, is_round: bool) -> Points:
        """Returns the places of figures along its edge, clockwise. A square has 4 or 8."""
        if is_round:
            return self.centre + (min(self.across, self.up) - radius) * around(count)
        unit = np.array([-1 + 1j, 1j, 1 + 1j, 1, 1 - 1j, -1j, -1 - 1j, -1])[:: 8 // count]
        across, up = self.across - radius, self.up - radius
        return self.centre + across * unit.real + 1j * up * unit.imag

    def grid(self, count: int) -> tuple[int, float]:
        """Returns the number of columns in which so many figures are largest, and their radius."""
        radii = {
            columns: min(self.across / columns, self.up / math.ceil(count / columns))
            for columns in range(count, 0, -1)
        }
        columns = max(radii, key=radii.__getitem__)
        return columns, radii[columns]

    def shrunk(self, share: float, **changes: Any) -> "Zone":
        """Returns a square at its centre."""
        half = share * min(self.across, self.up)
        return dataclasses.replace(self, across=half, up=half, **changes)


def arrange(rng: Generator, layers: int) -> list[Zone]:
    """Returns a zone for each layer, from the lowest up. The words can tell any two apart."""
    while True:
        half = 1.0 if rng.random() < 0.1 else rng.uniform(0.8, 0.92)  # 1 touches the cell's edge.
        zones = _share(rng, Zone(0j, half, half), layers)
        if len({(zone.adjective, zone.side) for zone in zones}) == layers:
            return zones


def _share(rng: Generator, zone: Zone, layers: int) -> list[Zone]:
    if layers == 1:
        return [zone]
    is_large, is_pair = zone.radius >= _LEAST_FOR_BORDER, layers == 2
    weights = {
        _side_by_side: 3,
        _nested: 3 * (zone.radius >= _LEAST_TO_NEST and layers <= 3),
        _bordered: 3 * is_large,
        _overlaid: 1.5 * (is_large and is_pair),
        _interwoven: 0.7 * (is_large and is_pair),
        _overlapping: 0.7 * (is_large and is_pair),
    }
    return pick(rng, list(weights), list(weights.values()))(rng, zone, layers)


def _side_by_side(rng: Generator, zone: Zone, layers: int) -> list[Zone]:
    counts = shuffled(rng, [layers // 2, layers - layers // 2])
    is_square = math.isclose(zone.across, zone.up)
    is_across = rng.random() < 0.5 if is_square else zone.across > zone.up
    gap = 0 if rng.random() < 0.2 else 0.04  # Without one, the figures may touch.
    shares = [0.5, 0.5]
    if is_square and layers <= 3 and rng.random() < 0.35:  # One layer is a strip along an edge.
        shares = [0.3, 0.7] if counts[0] == 1 else [0.7, 0.3]
    zones = []
    for count, share, sign in zip(counts, shares, (-1, 1), strict=True):
        half = zone.across if is_across else zone.up
        shift, own = sign * (half * (1 - share) + gap / 2), half * share - gap / 2
        if is_across:
            part = dataclasses.replace(zone, centre=zone.centre + shift, across=own)
        else:
            part = dataclasses.replace(zone, centre=zone.centre - 1j * shift, up=own)
        zones += _share(rng, part, count)
    return zones


def _nested(rng: Generator, zone: Zone, layers: int) -> list[Zone]:
    adjective = "middle" if zone.adjective == "inner" else "outer"
    outer = zone.shrunk(1, role=OUTER, is_light=True, adjective=adjective)
    inner = zone.shrunk(INNER, is_on_fill=True, adjective="inner")
    return [outer, *_share(rng, inner, layers - 1)]


def _bordered(rng: Generator, zone: Zone, layers: int) -> list[Zone]:
    within = zone.shrunk(_WITHIN_BORDER, adjective="inner")
    return [*_share(rng, within, layers - 1), dataclasses.replace(zone, role=BORDER)]


def _overlaid(rng: Generator, zone: Zone, layers: int) -> list[Zone]:
    under = zone.shrunk(_UNDER_OVERLAY, is_light=True, adjective="underlying")
    return [under, dataclasses.replace(zone, role=OVERLAY, adjective="overlaid")]


def _interwoven(rng: Generator, zone: Zone, layers: int) -> list[Zone]:
    return [dataclasses.replace(zone, role=role, adjective=role) for role in (STRAIGHT, CURVED)]


def _overlapping(rng: Generator, zone: Zone, layers: int) -> list[Zone]:
    shift = 0.4 * zone.radius * pick(rng, (1, -1, 1j, -1j, 0.8 + 0.8j, 0.8 - 0.8j))
    pair = zone.shrunk(0.6, role=OVERLAPPING, is_light=True)
    return [dataclasses.replace(pair, centre=zone.centre + sign * shift) for sign in (-1, 1)]
