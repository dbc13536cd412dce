"""Sets of parts, of which each cell shows some. They lie within the square from -1 to 1."""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.random import Generator

from data_builders.figures.chance import pick, shuffled
from data_builders.figures.figure import Figure, arc, around, curved, straight
from data_builders.figures.zones import BORDER, CURVED, OVERLAY, STRAIGHT, Zone

# Takes a number of figures and the radius at which they will be drawn.
FigureSource = Callable[[int, float], Sequence[Figure]]

_SQUARE = straight([-1 + 1j, 1 + 1j, 1 - 1j, -1 - 1j])
_LARGE = 0.6  # In a zone of this radius there is room for more than four parts.


def random_parts(rng: Generator, zone: Zone, figures: FigureSource) -> list[Figure]:
    """Returns three to nine parts, of which none hides another."""
    half = min(zone.across, zone.up)
    if zone.role == BORDER:
        kits = [_rim, _marks_on_border]
    elif zone.role == OVERLAY:
        kits = [_rim, _bows]
    elif zone.role in (STRAIGHT, CURVED):
        kits = [_lines] if zone.role == STRAIGHT else [_bows]
    elif zone.is_light:  # A part that is one line could be hidden by a line on top of it.
        kits = [_marks, _tiles, _slices, _petals]
    else:
        kits = [_lines, _lines, _lines, _marks, _marks, _tiles, _slices, _petals, _bows]
        kits += [_outlines] if half >= _LARGE else []
    return pick(rng, kits)(rng, half, figures)


def _count(rng: Generator, half: float) -> int:
    return pick(rng, (4, 4, 5, 6, 6, 8)) if half >= _LARGE else 4


def _sides(corners: np.ndarray) -> list[Figure]:
    return [straight(pair, False) for pair in zip(corners, np.roll(corners, 1), strict=True)]


def _lines(rng: Generator, half: float, figures: FigureSource) -> list[Figure]:
    """One or two groups of a polygon's lines: its sides, its spokes, and those between them."""
    count = pick(rng, (3, 4, 4, 4, 6))
    corners = np.sqrt(2) * around(4, 135) if count == 4 else around(count)
    middles = (corners + np.roll(corners, 1)) / 2
    groups = [
        _sides(corners),
        _sides(middles),
        [straight([0j, tip], False) for tip in corners],
        [straight([0j, tip], False) for tip in middles],
    ]
    if count == 6:
        return pick(rng, groups)
    if count == 4 and rng.random() < 0.25:
        return [straight([tip, -tip], False) for tip in (*corners[:2], *middles[:2])]
    first, second, *_ = shuffled(rng, groups)
    has_two = count == 3 or (half >= _LARGE and rng.random() < 0.6)
    return first + second if has_two else first


def _rim(rng: Generator, half: float, figures: FigureSource) -> list[Figure]:
    """The sides of a square, or the arcs of a circle."""
    if rng.random() < 0.5:
        return _sides(0.96 * np.sqrt(2) * around(4, 135))
    count = pick(rng, (4, 4, 6))
    piece = curved(0.96 * arc(6, 360 / count - 6), is_closed=False)
    return [piece.moved(turn) for turn in around(count, pick(rng, (0, 180 / count)))]


def _bows(rng: Generator, half: float, figures: FigureSource) -> list[Figure]:
    """Four arcs that bend in, from the corners or from the sides."""
    if rng.random() < 0.5:
        piece = curved(1 + 1j + arc(180, 270), is_closed=False)
    else:
        piece = curved(1 + rng.uniform(0.45, 0.65) * arc(90, 270), is_closed=False)
    return [piece.moved(turn) for turn in around(4)]


def _petals(rng: Generator, half: float, figures: FigureSource) -> list[Figure]:
    count = _count(rng, half)
    width = min(0.22, 1.2 / count)
    side = np.array([0.06, 0.35 + 0.7j * width, 0.7 + 1j * width, 1])
    petal = curved(side, side[::-1].conj())
    return [petal.moved(turn) for turn in around(count, pick(rng, (90, 90 + 180 / count)))]


def _slices(rng: Generator, half: float, figures: FigureSource) -> list[Figure]:
    count = _count(rng, half)
    rim = arc(-180 / count, 180 / count)
    piece = curved(rim, [0j]) if rng.random() < 0.6 else straight([0j, rim[0], rim[-1]])
    piece = piece.moved(0.85, 0.15)
    return [piece.moved(turn) for turn in around(count, pick(rng, (90, 90 + 180 / count)))]


def _slots(rng: Generator, half: float) -> tuple[list[complex], float]:
    """Returns the centres of a square grid's cells, and half their side."""
    across = pick(rng, (2, 3)) if half >= _LARGE else 2
    middles = np.linspace(-1, 1, 2 * across + 1)[1::2]
    return [complex(x, y) for y in middles for x in middles], 1 / across


def _tiles(rng: Generator, half: float, figures: FigureSource) -> list[Figure]:
    slots, radius = _slots(rng, half)
    return [_SQUARE.moved(0.88 * radius, slot) for slot in slots]


def _marks(rng: Generator, half: float, figures: FigureSource) -> list[Figure]:
    slots, radius = _slots(rng, half)
    if half >= _LARGE and rng.random() < 0.3:
        slots, radius = (0.7 * around(pick(rng, (5, 6)))).tolist(), 0.33
    return _at(rng, slots, 0.8 * radius, half, figures)


def _marks_on_border(rng: Generator, half: float, figures: FigureSource) -> list[Figure]:
    border = Zone(0j, 1, 1, BORDER)
    slots = border.track(pick(rng, (4, 4, 8)), border.radius, is_round=rng.random() < 0.4)
    return _at(rng, slots.tolist(), 0.85 * border.radius, half, figures)


def _at(
    rng: Generator, slots: list[complex], radius: float, half: float, figures: FigureSource
) -> list[Figure]:
    """Puts one figure into every slot, or else a figure of its own into each of four."""
    marks = figures(4 if len(slots) == 4 and rng.random() < 0.4 else 1, radius * half)
    return [marks[k % len(marks)].moved(radius, slot) for k, slot in enumerate(slots)]


def _outlines(rng: Generator, half: float, figures: FigureSource) -> list[Figure]:
    """Three figures of different sizes, all about the centre."""
    sizes = (1, 0.62, 0.3)
    chosen = figures(len(sizes), sizes[-1] * half)
    return [figure.as_lines().moved(size) for figure, size in zip(chosen, sizes, strict=True)]
