"""Draws an item with Matplotlib. The same marks become pixels, SVG or PDF."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import cv2
import numpy as np
from jaxtyping import UInt8
from matplotlib.backends.backend_agg import RendererAgg
from matplotlib.path import Path
from matplotlib.transforms import Affine2D

from data_builders.figures.figure import Figure, Points, joined
from data_builders.figures.item import Item
from data_builders.figures.looks import PIXEL, WHITE, Look, Rgb
from scl_jax.core.panels import blurred, compressed, converted

SIDE = 128  # Items are made to be seen at this side. A smaller panel is shrunk from it.

_GUIDE_COLOUR, _GUIDE_WIDTH = (0.84, 0.84, 0.84), 0.9 * PIXEL
_HATCH_GAP, _HATCH_WIDTH = 7 * PIXEL, 1.2 * PIXEL


class Mark(NamedTuple):
    """One path, in the cell's units, with its paint."""

    path: Path
    fill: Rgb | None
    line: Rgb | None
    width: float = 0.0
    dash: tuple[float, ...] = ()


class Painter:
    """Paints an item's panels. Most layers look alike in several, so it keeps their marks."""

    def __init__(self, item: Item) -> None:
        self._item = item
        self._marks: dict[tuple[int, ...], list[Mark]] = {}
        self._variables = [
            [index for index, variable in enumerate(item.variables) if variable.layer == layer]
            for layer in range(len(item.layers))
        ]
        self._guides = []
        if item.guides:
            self._guides = [Mark(item.guides.path, None, _GUIDE_COLOUR, _GUIDE_WIDTH)]

    def paint(
        self,
        renderer: Any,
        levels: Sequence[int],
        centre: complex,
        half: float,
        paper: Rgb = WHITE,
        shifts: Points | None = None,
    ) -> None:
        """Paints one panel with a Matplotlib renderer, whose unit must be the point.

        Args:
          renderer: That of any format.
          levels: The panel's.
          centre: Where its middle goes.
          half: Half its side.
          paper: The colour that white becomes. The paper itself is not painted.
          shifts: How far each layer is off its place.
        """
        _paint(renderer, self._guides, centre, half, paper)
        for layer, variables in enumerate(self._variables):
            key = layer, *(levels[index] for index in variables)
            if key not in self._marks:
                self._marks[key] = marks_of(self._item.look(layer, levels))
            shift = 0 if shifts is None else half * shifts[layer]
            _paint(renderer, self._marks[key], centre + shift, half, paper)


class Canvas:
    """Turns an item's panels into pixels at one side, with the item's wear."""

    def __init__(self, item: Item, side: int) -> None:
        self._painter, self._wear, self._side = Painter(item), item.wear, side
        self._half = max(side, SIDE) / 2
        self._renderer = RendererAgg(max(side, SIDE), max(side, SIDE), 72)
        self._rgba = np.asarray(self._renderer.buffer_rgba())
        self._blank = np.rint(255 * np.array([*item.wear.paper, 1])).astype(np.uint8)

    def pixels(
        self, levels: Sequence[int], shifts: Points | None = None
    ) -> UInt8[np.ndarray, "side side 3"]:
        """Returns the panel with these levels, in RGB."""
        wear, half = self._wear, self._half
        self._rgba.view(np.uint32)[:] = self._blank.view(np.uint32)[0]  # A pixel as one number.
        self._painter.paint(self._renderer, levels, complex(half, half), half, wear.paper, shifts)
        panel: Any = cv2.cvtColor(self._rgba, cv2.COLOR_RGBA2RGB)
        if wear.blur:
            panel = blurred(panel, wear.blur * len(panel) / SIDE)
        if wear.quality:
            panel = compressed(panel, wear.quality)
        return converted(panel[None], self._side)[0]


def draw(item: Item, side: int = SIDE) -> UInt8[np.ndarray, "panel side side 3"]:
    """Returns the context and then the candidates, in RGB."""
    canvas, shifts = Canvas(item, side), item.wear.shifts
    panels = np.empty((item.geometry.panels, side, side, 3), np.uint8)
    for index, levels in enumerate(item.levels.tolist()):
        panels[index] = canvas.pixels(levels, None if shifts is None else shifts[index])
    return panels


def marks_of(look: Look) -> list[Mark]:
    """Returns what is painted for a look, from the lowest mark up."""
    if not look.places:
        return []

    def copies(figure: Figure) -> Path:
        return joined([figure.moved(look.radius, place) for place in look.places]).path

    path = copies(look.figure)
    if not look.figure.is_closed:
        return [Mark(path, None, look.colour, look.line_width, look.dash)]
    if look.filling == 1 and not look.hatching:
        line = look.line or (look.fill if look.figure.has_open_piece else None)
        return [Mark(path, look.fill, line, look.line_width, look.dash)]
    marks = [Mark(path, look.fill if look.filling == 1 else WHITE, None)]
    if 0 < look.filling < 1:
        marks.append(Mark(copies(look.figure.lower_part(look.filling)), look.fill, None))
    for angle in look.hatching:
        lines = look.figure.hatch(angle, _HATCH_GAP / look.radius)
        marks.append(Mark(copies(lines), None, look.line, _HATCH_WIDTH))
    return [*marks, Mark(path, None, look.line, look.line_width, look.dash)]


def _paint(renderer: Any, marks: Sequence[Mark], centre: complex, half: float, paper: Rgb) -> None:
    if not marks:
        return
    matrix = np.array([[half, 0, centre.real], [0, half, centre.imag], [0, 0, 1]])
    transform = Affine2D(matrix)
    for mark in marks:
        pen = renderer.new_gc()
        pen.set_snap(False)
        pen.set_joinstyle("round")
        pen.set_capstyle("round")
        pen.set_linewidth(half * mark.width if mark.line else 0)
        pen.set_foreground(_on(paper, mark.line or WHITE), isRGBA=True)
        pen.set_dashes(0, [half * length for length in mark.dash] or None)
        renderer.draw_path(pen, mark.path, transform, mark.fill and _on(paper, mark.fill))
        pen.restore()


@functools.lru_cache(256)
def _on(paper: Rgb, colour: Rgb) -> tuple[float, ...]:
    return *(white * channel for white, channel in zip(paper, colour, strict=True)), 1.0
