"""How one layer looks in one cell, and the colours that it may have."""

import dataclasses
import functools
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from data_builders.figures.chance import shuffled
from data_builders.figures.figure import Figure

PIXEL = 2 / 128  # In a cell's units, at the side for which items are made.

Rgb = tuple[float, float, float]
WHITE, BLACK = (1.0, 1.0, 1.0), (0.0, 0.0, 0.0)
LIGHT = 0.55  # The strength of a fill on which lines can still be seen.

_HUES = {
    "red": (0.87, 0.14, 0.14),
    "orange": (0.96, 0.56, 0.08),
    "yellow": (0.87, 0.7, 0.04),
    "green": (0.14, 0.62, 0.2),
    "turquoise": (0.05, 0.68, 0.74),
    "blue": (0.12, 0.3, 0.86),
    "purple": (0.57, 0.22, 0.74),
    "pink": (0.95, 0.42, 0.7),
    "brown": (0.47, 0.29, 0.12),
}
_HUE_JITTER, _HUES_APART = 0.04, 0.38  # In the channel that differs most.


class Colour(NamedTuple):
    """A colour, and what the words call it."""

    name: str
    rgb: Rgb


NO_COLOUR = Colour("", BLACK)


@dataclasses.dataclass(slots=True)
class Look:
    """All that is drawn of a layer in one cell. Attributes change a copy of the layer's own.

    Attributes:
      figure: Its outline, within the unit circle.
      places: The centre of each copy of it. A cell runs from -1 to 1.
      radius: That of each copy.
      colour: The layer's own, which an open figure is drawn in.
      fill: The colour inside a closed figure, or None to leave what lies under it.
      line: The colour of a closed figure's edge, or None.
      line_width: In the cell's units, like the lengths of `dash`.
      strength: That of a hue's fill, which is `LIGHT` where lines lie on top of it.
      dash: The lengths of lines and gaps in turn, or nothing for a whole line.
      hatching: The angles of the sets of lines inside it, in degrees.
      filling: The share of its height that the fill covers, from the bottom.
    """

    figure: Figure
    places: tuple[complex, ...]
    radius: float
    colour: Rgb
    fill: Rgb | None
    line: Rgb | None
    line_width: float
    strength: float = 1.0
    dash: tuple[float, ...] = ()
    hatching: tuple[float, ...] = ()
    filling: float = 1.0


def tint(colour: Rgb, strength: float) -> Rgb:
    """Returns white at the strength 0, and the colour at 1."""
    red, green, blue = (1 - strength * (1 - channel) for channel in colour)
    return red, green, blue


def distinct_colours(rng: Generator, most: int) -> list[Colour]:
    """Returns up to so many colours, of which no two could be confused."""
    colours: list[Colour] = []
    for name in shuffled(rng, list(_HUES)):
        if len(colours) < most and all(_are_apart(name, colour.name) for colour in colours):
            jitter = rng.uniform(-_HUE_JITTER, _HUE_JITTER, 3)
            red, green, blue = (_HUES[name] + jitter).tolist()
            colours.append(Colour(name, (red, green, blue)))
    return colours


@functools.cache
def _are_apart(one: str, other: str) -> bool:
    return bool(abs(np.subtract(_HUES[one], _HUES[other])).max() >= _HUES_APART)
