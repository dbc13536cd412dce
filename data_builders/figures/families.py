"""The families of figures. Each draws its proportions at random, so no list holds them all."""

import functools
import itertools
import string
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import matplotlib
import numpy as np
from matplotlib.font_manager import FontProperties
from matplotlib.textpath import TextPath
from numpy.random import Generator

from data_builders.figures.chance import pick
from data_builders.figures.figure import (
    CIRCLE,
    Figure,
    arc,
    around,
    curved,
    joined,
    loop,
    straight,
)

_FONTS = ("DejaVuSans-Bold", "DejaVuSerif-Bold", "DejaVuSansMono-Bold", "STIXGeneralBol")
_CHARACTERS = string.ascii_uppercase + "2345679abefghkmrty" + "ΓΔΛΠΣΦΨΩπλ"
_STEPS = (1, 1j, -1, -1j)
_LATTICE = [complex(x, y) for x in (-1, 0, 1) for y in (-1, 0, 1)]


def _polygon(rng: Generator) -> Figure:
    kind = pick(rng, ("regular", "quadrilateral", "triangle", "irregular"), (5, 3, 1, 1))
    if kind == "regular":
        count = pick(rng, (3, 3, 4, 4, 4, 5, 6, 8))
        is_on_a_side = count % 2 == 0 and rng.random() < 0.6
        return straight(around(count, 90 + is_on_a_side * 180 / count))
    if kind == "triangle":
        return straight([-1, 1, complex(pick(rng, (-1, 0, 1)), rng.uniform(1, 3))])
    if kind == "irregular":
        count = pick(rng, (5, 6, 7))
        return straight(around(count) * rng.uniform(0.45, 1, count))
    top, width = 1j * rng.uniform(0.9, 1.5), rng.uniform(0.35, 0.65)
    rectangle, trapezium = [-1, 1, 1 + top, -1 + top], [-1, 1, width + top, -width + top]
    slanted = [-1, width, 1 + top, -width + top]
    shoulder = pick(rng, (0j, 0.4j))
    kite = [-1j, width + shoulder, 1j, -width + shoulder]
    return straight(pick(rng, (rectangle, trapezium, slanted, kite)))


def _ellipse(rng: Generator) -> Figure:
    kind = pick(rng, ("circle", "oval", "lens", "drop", "capsule"), (5, 3, 1, 1, 1))
    if kind == "circle":
        return CIRCLE
    if kind == "oval":
        return CIRCLE.stretched(1, rng.uniform(0.35, 0.7))
    if kind == "lens":
        half = rng.uniform(45, 65)
        upper = arc(90 + half, 90 - half) - 1j * np.cos(np.radians(half))
        return curved(upper, -upper)
    if kind == "drop":
        half = rng.uniform(50, 66)
        return curved(arc(90 + half, 450 - half), [1j / np.cos(np.radians(half))])
    end = arc(-90, 90) + rng.uniform(0.6, 1.4)
    return curved(end, -end)


def _star(rng: Generator) -> Figure:
    count = pick(rng, (3, 4, 4, 5, 5, 6, 7, 8))
    inner = rng.uniform(0.5, 0.72) * np.cos(np.pi / count)
    return straight(around(2 * count) * np.tile([1, inner], count))


def _rosette(rng: Generator) -> Figure:
    count, bulge = pick(rng, (3, 4, 5, 6, 8)), rng.uniform(85, 120)
    half_chord, height = np.sin(np.pi / count), np.cos(np.pi / count)
    radius = half_chord / np.sin(np.radians(bulge))
    petal = radius * (arc(bulge, -bulge) - np.cos(np.radians(bulge))) + height
    return curved(*np.outer(around(count), petal))


def _arrow(rng: Generator) -> Figure:
    neck, head = 1j * rng.uniform(-0.1, 0.4), rng.uniform(0.5, 0.8)
    shaft = head * rng.uniform(0.3, 0.55)
    plain = [1j, head + neck, shaft + neck, shaft - 1j]
    if rng.random() < 0.15:  # It has only half of a head.
        return straight([-shaft + 1j, *plain[1:], -shaft - 1j])
    notched, dart = [*plain, -0.65j], [1j, head - 0.8j, -0.3j]
    double = [1j, head + 0.35j, shaft + 0.35j, shaft - 0.35j, head - 0.35j, -1j]
    chevron = [0.7j, 0.8, 0.8 - 0.7j, 0j]
    right = pick(rng, (plain, notched, dart, double, chevron), (4, 1, 2, 1, 1))
    left = [-corner.conjugate() for corner in reversed(right) if corner.real]
    return straight([*right, *left])


def _letter(rng: Generator) -> Figure:
    return _glyph(pick(rng, _FONTS), pick(rng, _CHARACTERS)).stretched(rng.uniform(0.85, 1.15), 1)


@functools.cache
def _glyph(font: str, character: str) -> Figure:
    """The fonts are those that come with Matplotlib, so every machine has the same."""
    file = Path(matplotlib.get_data_path(), "fonts", "ttf", f"{font}.ttf")
    path = TextPath((0, 0), character, size=2, prop=FontProperties(fname=file))
    return Figure(np.asarray(path.vertices) @ np.array([1, 1j]), np.array(path.codes), True)


def _sector(rng: Generator) -> Figure:
    kind = pick(rng, ("slice", "band", "crescent"), (3, 2, 1))
    half = pick(rng, (30, 45, 90, 90, 135, 150))
    if kind == "slice":
        return curved(arc(90 - half, 90 + half), [0j])
    half = max(half, 90)
    outer = arc(90 - half, 90 + half)
    if kind == "band":
        return curved(outer, rng.uniform(0.4, 0.6) * outer[::-1])
    tip, top = outer[0], rng.uniform(0.25, 0.5)
    centre = (top**2 - 1) / (2 * (top - tip.imag))  # That of the circle through the tips and top.
    start = np.degrees(np.angle(tip - 1j * centre))
    return curved(outer, (top - centre) * arc(180 - start, start) + 1j * centre)


def _blob(rng: Generator) -> Figure:
    count = pick(rng, (6, 7, 8))
    radii = rng.uniform(0.3, 1, count)
    if rng.random() < 0.6:
        radii = np.maximum(radii, np.roll(radii[::-1], 1))  # Its two halves are alike.
    return loop(around(count) * radii)


def _block(rng: Generator) -> Figure:
    """A cross, or the outline of three to six squares that share sides."""
    if rng.random() < 0.3:
        half = rng.uniform(0.22, 0.42)
        arm = np.array([half + 1j * half, half + 1j, -half + 1j])
        return straight(np.outer(_STEPS, arm).ravel())
    squares, count = [0j], pick(rng, (3, 4, 4, 5, 5, 6))
    while len(squares) < count:
        square = pick(rng, squares) + pick(rng, _STEPS)
        if square not in squares:
            squares.append(square)
    next_corner = {
        square + step * (0.5 - 0.5j): square + step * (0.5 + 0.5j)
        for square, step in itertools.product(squares, _STEPS)
        if square + step not in squares
    }
    corners = [min(next_corner, key=lambda corner: (corner.real, corner.imag))]
    while next_corner[corners[-1]] != corners[0]:
        corners.append(next_corner[corners[-1]])
    return straight(corners)


def _compound(rng: Generator) -> Figure:
    """Several pieces: a head on a stem, a body with a small copy, or a cluster."""
    head = pick(rng, (_polygon, _ellipse))(rng).in_unit_circle()
    kind = pick(rng, ("stem", "satellite", "cluster"))
    if kind == "cluster":
        count = pick(rng, (2, 3, 4))
        size = 0.85 * np.sin(np.pi / count)
        return joined([head.moved(size, place) for place in around(count)])
    if kind == "satellite":
        return joined([head, head.moved(0.45, 1.6 * pick(rng, around(8).tolist()))])
    lowest = min(np.concatenate(head.pieces), key=lambda point: (round(point.imag, 2), abs(point)))
    foot = lowest - 1j * rng.uniform(1.3, 2)
    bar = [foot - pick(rng, (0, 0.8)), foot + 0.8]
    return joined([head, straight([lowest, foot], False), straight(bar, False)])


def _stroke(rng: Generator) -> Figure:
    """Open straight lines: a walk on a lattice, a zigzag, rays, or a line with a mark."""
    kind = pick(rng, ("walk", "zigzag", "rays", "pointer"), (4, 1, 2, 3))
    if kind == "walk":
        stops = [_LATTICE[k] for k in rng.permutation(len(_LATTICE))[: pick(rng, (3, 3, 4))]]
        steps = np.diff(stops)
        is_bent = (steps[1:] / steps[:-1]).imag.all()
        return straight(stops, False) if is_bent else _stroke(rng)
    if kind == "zigzag":
        count = pick(rng, (4, 5, 6))
        heights = rng.uniform(0.25, 0.6) * (-1) ** np.arange(count)
        return straight(np.linspace(-1, 1, count) + 1j * heights, False)
    if kind == "rays":
        tips = around(pick(rng, (2, 3, 4, 5, 6)))
        return joined([straight([0j, tip], False) for tip in tips])
    side = complex(rng.uniform(0.35, 0.6), pick(rng, (0.4, 0.4, 1)))
    mark = pick(rng, ([side, 1j, -side.conjugate()], [1j, side], [1j, side, 0.1j]))
    return joined([straight([-1j, 1j], False), straight(mark, False)])


def _curve(rng: Generator) -> Figure:
    """Open curves: an arc, a wave, a spiral or a hook."""
    kind = pick(rng, ("arc", "wave", "spiral", "hook"))
    if kind == "arc":
        half = rng.uniform(50, 140)
        return curved(arc(90 - half, 90 + half), is_closed=False)
    if kind == "wave":
        halves = pick(rng, (2, 3, 4))
        across = np.linspace(0, 1, 4 * halves + 1)
        up = rng.uniform(0.12, 0.28) * np.sin(halves * np.pi * across)
        return curved(across + 1j * up, is_closed=False)
    if kind == "spiral":
        turning = arc(0, rng.uniform(400, 720))
        return curved(turning * np.linspace(0.12, 1, len(turning)), is_closed=False)
    return curved([1 - 1j * rng.uniform(1.5, 3)], arc(0, rng.uniform(150, 230)), is_closed=False)


class Family(NamedTuple):
    """How a family's figures are made, what the words call one, and how often one is drawn."""

    make: Callable[[Generator], Figure]
    noun: str
    weight: float
    is_closed: bool = True


# The order is that of the label `families`.
FAMILIES = {
    "polygon": Family(_polygon, "polygon", 5),
    "ellipse": Family(_ellipse, "round figure", 3),
    "star": Family(_star, "star", 1.3),
    "rosette": Family(_rosette, "rosette", 0.8),
    "arrow": Family(_arrow, "arrow", 1.5),
    "letter": Family(_letter, "character", 1.2),
    "sector": Family(_sector, "figure", 1.5),
    "blob": Family(_blob, "blob", 0.5),
    "block": Family(_block, "block", 1.5),
    "compound": Family(_compound, "figure", 1),
    "stroke": Family(_stroke, "line figure", 2, is_closed=False),
    "curve": Family(_curve, "curve", 1.3, is_closed=False),
}


def random_figure(rng: Generator, family: str) -> Figure:
    """Returns a figure that just fits the unit circle. Letters stand upright, and most others."""
    figure = FAMILIES[family].make(rng)
    if family != "letter" and rng.random() < 0.4:
        turn = pick(rng, (1j, -1, -1j, np.exp(0.25j * np.pi)), (2, 2, 2, 1))
        figure = figure.stretched(pick(rng, (-1, 1)), 1).moved(turn)
    return figure.in_unit_circle(family)
