"""Changes to how a problem is drawn. None of them changes its objects, rules or answer."""

import dataclasses
from collections.abc import Collection, Iterable

import cv2
import numpy as np
from jaxtyping import UInt8

from data_builders.raven.drawing import SIDE, SIZES
from data_builders.raven.layouts import Layout, draw
from data_builders.raven.problem import Problem
from scl_jax.core.errors import UserError, unknown
from scl_jax.core.panels import Picture, blurred, compressed, noisy, on_paper, resize, toned

ALL = ("shapes", "line", "scale", "place", "color", "blur", "noise", "jpeg")
CHANGES = (*ALL, "shrink", "coarse")  # `shrink` is `scale` at its strongest.

_ORDERED_SHAPES = (
    ("triangle", "square", "pentagon", "hexagon", "heptagon"),
    ("star3", "star4", "star5", "star6", "star7"),
)
_ASSORTED_SHAPES = ("triangle", "square", "pentagon", "circle", "star5", "cross", "ellipse")
_LEAST_RADIUS_FOR_THICK_LINES = 14  # In pixels. A smaller triangle would be all outline.
_LEAST_SCALE = 0.8
_MOST_SHIFT = 4  # In pixels, along each axis.
_DARKEST_PAPER, _LIGHTEST_INK = 190, 130  # In each of red, green and blue.
_BLUR, _NOISE, _QUALITY = (0.3, 0.9), (2, 8), (50, 90)
_COARSE_SIDES, _COARSE_BLUR = (46, 110), (0.1, 0.5)

Panels = UInt8[np.ndarray, "panel side side"]


def checked(names: Iterable[str]) -> tuple[str, ...]:
    """Returns the named changes in the order in which they act. `all` stands for `ALL`."""
    chosen: set[str] = set()
    for name in names:
        if name == "all":
            chosen.update(ALL)
        elif name in CHANGES:
            chosen.add(name)
        else:
            raise unknown("change of appearance", name, (*CHANGES, "all"))
    if {"scale", "shrink"} <= chosen:
        raise UserError("scale and shrink both set the size of the drawing. Choose one.")
    return tuple(name for name in CHANGES if name in chosen)


def draw_changed(problem: Problem, changes: Collection[str], rng: np.random.Generator) -> Panels:
    """Returns a problem's panels. Each change takes one strength for all of them."""
    panels = draw(restyled(problem, changes, rng), problem.scenes)
    if "scale" in changes or "shrink" in changes:
        scale = rng.uniform(_LEAST_SCALE, 1) if "scale" in changes else _LEAST_SCALE
        side = round(scale * SIDE)
        top, left = rng.integers(SIDE - side + 1, size=2)
        margins = (0, 0), (top, SIDE - side - top), (left, SIDE - side - left)
        panels = np.pad(resize(panels, side), margins, constant_values=255)
    if "place" in changes:
        panels = np.stack([_shifted(panel, rng) for panel in panels])
    if "color" in changes:
        ink_rgb = rng.integers(0, _LIGHTEST_INK, size=3)
        paper_rgb = rng.integers(_DARKEST_PAPER, 256, size=3)
        ink, paper = on_paper(np.array([ink_rgb, paper_rgb], np.uint8)).tolist()
        panels = np.stack([toned(panel, ink, paper) for panel in panels])
    if "blur" in changes:
        spread = rng.uniform(*_BLUR)
        panels = np.stack([blurred(panel, spread) for panel in panels])
    if "noise" in changes:
        spread = rng.uniform(*_NOISE)
        panels = np.stack([noisy(panel, spread, rng) for panel in panels])
    if "jpeg" in changes:
        quality = int(rng.integers(*_QUALITY, endpoint=True))
        panels = np.stack([compressed(panel, quality) for panel in panels])
    return _coarse(panels, rng) if "coarse" in changes else panels


def restyled(problem: Problem, changes: Collection[str], rng: np.random.Generator) -> Layout:
    """Returns the problem's layout with other shapes and outlines, where those are to change."""
    components = problem.layout.components
    if "shapes" in changes:
        families: list[tuple[str, ...]] = list(_ORDERED_SHAPES)
        if all(rules.get("type") != "Progression" for rules in problem.rules):
            families.append(tuple(rng.choice(_ASSORTED_SHAPES, 5, replace=False).tolist()))
        outlines = families[rng.integers(len(families))]
        components = tuple(dataclasses.replace(x, outlines=outlines) for x in components)
    if "line" in changes:
        smallest = min(SIDE * x.side / 2 * SIZES[x.size[0]] for x in components)
        thickest = 3 if smallest >= _LEAST_RADIUS_FOR_THICK_LINES else 2
        line = int(rng.integers(1, thickest, endpoint=True))
        components = tuple(dataclasses.replace(x, line=line) for x in components)
    return dataclasses.replace(problem.layout, components=components)


def _coarse(panels: Panels, rng: np.random.Generator) -> Panels:
    """Returns panels as they come out of a small picture."""
    side = round(np.exp(rng.uniform(*np.log(_COARSE_SIDES))))
    spread, quality = rng.uniform(*_COARSE_BLUR), int(rng.integers(*_QUALITY, endpoint=True))
    small = [blurred(panel, spread) for panel in resize(panels, side)]
    if rng.random() < 0.5:
        small = [compressed(panel, quality) for panel in small]
    # OpenCV enlarges with Intel's library where it can, which rounds some pixels otherwise.
    return np.stack([cv2.resize(x, (SIDE, SIDE), interpolation=cv2.INTER_CUBIC) for x in small])


def _shifted(panel: Picture, rng: np.random.Generator) -> Picture:
    top, left = rng.integers(2 * _MOST_SHIFT, size=2, endpoint=True)
    padded = np.pad(panel, _MOST_SHIFT, constant_values=255)
    return padded[top : top + SIDE, left : left + SIDE]
