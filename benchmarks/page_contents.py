"""What the generated pages show: puzzles from all of our generators, and where a page has them."""

import functools
import itertools
from random import Random
from typing import NamedTuple

import numpy as np

from data_builders.figures import drawing as figures_drawing
from data_builders.figures.generator import FiguresGenerator
from data_builders.figures.loose import LooseGenerator
from data_builders.pgm import drawing as pgm_drawing
from data_builders.pgm.generator import PgmGenerator
from data_builders.raven.generator import RavenGenerator
from data_builders.raven.layouts import LAYOUTS, RANDOM

_SIDE = 160
_SOURCES = ("figures", "raven", "loose", "figures 2x2", "mesh", "loose 2x2", "varied", "pgm")
_COUNTS = (4, 4, 5, 6, 6, 7, 8, 8, 8)


class Contents(NamedTuple):
    """One puzzle. Its panels are RGB on white, as (panel, side, side, 3), without the missing."""

    source: str
    rows: int
    context: np.ndarray
    candidates: np.ndarray
    target: int


class Placed(NamedTuple):
    """A puzzle on a page.

    Attributes:
      corners: Of each pasted panel, as (cell, corner, 2): the column and the row in the picture,
        clockwise from the top left. The matrix comes first, with its missing cell, and then the
        candidates, both in reading order. Pixel i reaches from i to i + 1.
      labels: Each candidate's letter or digit, without brackets or words. It may be empty.
    """

    contents: Contents
    corners: np.ndarray
    labels: tuple[str, ...]


def contents(seed: int, number: int) -> Contents:
    """Returns a puzzle with 4 to 8 candidates. The generators take turns."""
    source = _SOURCES[number % len(_SOURCES)]
    panels, target = _generated(source, seed, number)
    if panels.ndim == 3:
        panels = np.stack([panels] * 3, axis=-1)
    rows, rng = 2 if source.endswith("2x2") else 3, Random(f"{seed}/{number}")
    context, candidates = np.split(panels, [rows**2 - 1])
    wrong = [k for k in range(len(candidates)) if k != target]
    shown = sorted([target, *rng.sample(wrong, min(rng.choice(_COUNTS) - 1, len(wrong)))])
    return Contents(source, rows, context, candidates[shown], shown.index(target))


def _generated(source: str, seed: int, number: int) -> tuple[np.ndarray, int]:
    if source == "pgm":
        problem = PgmGenerator(seed).problem(number)
        return pgm_drawing.draw(problem.scenes), problem.target
    if source in ("raven", "mesh", "varied"):
        generator = RavenGenerator(seed, mesh=source == "mesh", varied=source == "varied")
        layouts = itertools.chain(LAYOUTS, [RANDOM] if source == "varied" else [])
        own = generator.problem(Random(number).choice(list(layouts)), number)
        return generator.panels(own, number), own.target
    item = _figures(source, seed).item(number)
    return figures_drawing.draw(item, _SIDE), item.target


@functools.cache
def _figures(source: str, seed: int) -> FiguresGenerator:
    kind = LooseGenerator if source.startswith("loose") else FiguresGenerator
    if source.endswith("2x2"):
        return kind(seed, matrix="2x2", candidates=6)
    return kind(seed)
