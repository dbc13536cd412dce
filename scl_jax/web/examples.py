"""Generated puzzles for a visitor to try."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from data_builders import figures, raven
from scl_jax.core.geometry import STANDARD, Geometry
from scl_jax.data.pictures import SIDE, draw_sheet
from scl_jax.pages.puzzle_files import Form


class Example(NamedTuple):
    """A picture of a puzzle, with the number of its right candidate."""

    name: str
    geometry: Geometry
    png: bytes
    target: int


def make_examples(forms: Sequence[Form]) -> list[Example]:
    """Returns those that have one of the forms. Between them, they need every shipped program."""
    examples = [
        _of_figures("Turning", "3x3", candidates=8, number=6),
        _of_figures("Three rules", "3x3", candidates=8, number=14),
        _of_figures("Two by two", "2x2", candidates=6, number=11),
        _of_raven("RAVEN", "O-IC", number=1),
    ]
    return [x for x in examples if any(form.fits(x.geometry) for form in forms)]


def _of_figures(name: str, matrix: str, candidates: int, number: int) -> Example:
    generator = figures.FiguresGenerator(matrix=matrix, candidates=candidates, wear=False)
    item = generator.item(number)
    return _example(name, generator.geometry, figures.draw(item, SIDE), item.target)


def _of_raven(name: str, layout: str, number: int) -> Example:
    generator = raven.RavenGenerator(seed=0)
    problem = generator.problem(next(x for x in raven.LAYOUTS if x.name == layout), number)
    return _example(name, STANDARD, generator.panels(problem, number), problem.target)


def _example(name: str, geometry: Geometry, panels: np.ndarray, target: int) -> Example:
    return Example(name, geometry, draw_sheet(panels, geometry), target)
