"""What an attribute of a layer must give, and what it is told. Ours are in `attributes.py`."""

import dataclasses
import math
from collections.abc import Collection, Sequence
from typing import Any

from numpy.random import Generator

from data_builders.figures.families import FAMILIES
from data_builders.figures.figure import Figure
from data_builders.figures.looks import (
    Look,
    Rgb,
)
from data_builders.figures.matrices import Move
from data_builders.figures.parts import FigureSource
from data_builders.figures.rules import (
    NOMINAL,
    NUMBER,
    ORDERED,
    SET,
    Scale,
)
from data_builders.figures.zones import (
    BORDER,
    BOX,
    OUTER,
    OVERLAPPING,
    OVERLAY,
    Zone,
)
from scl_jax.core.geometry import Geometry
from scl_jax.core.wording import in_words


@dataclasses.dataclass(frozen=True)
class Plan:
    """What is known of a layer while its attributes choose their values.

    Attributes:
      attributes: The names of all that it has.
      radius: That of its figure, at the largest.
      figures: Gives different figures that suit the layer.
    """

    geometry: Geometry
    zone: Zone
    attributes: Collection[str]
    radius: float
    colour: Rgb
    figures: FigureSource

    @property
    def has_short_lines(self) -> bool:
        """Whether a row or a column has only two cells, and so shows a change just once."""
        return min(self.geometry.rows, self.geometry.columns) == 2


class Attribute:
    """Base class of the attributes. A subclass gives `name`, `noun`, `values` and `apply`.

    Attributes:
      name: The name in `data.rules`, in the labels and in reports.
      noun: What the words call it.
      kind: What its levels mean, which decides the rules that suit it. It is one of `KINDS`.
      comparatives: For an ordered one, the words for a lower and for a higher level.
      weight: How often it is chosen.
      roles: Those of the zones in which it can be seen.
      families: Those whose figures may suit it.
      least_radius: That of the smallest figure on which it can be seen. A cell's side is 2.
      least_scale: Its values shrink a figure to this share, at the most.
      excludes: The attributes that would hide it, or that it would hide. One of the two says so.
      is_alone: Whether it excludes all the others.
      is_orderless: Whether nobody could see an order in its values. In a 2 x 2 matrix only such
        values, or a pair, swap along the diagonals. Others might seem to go on to a third.
      is_relative: Whether its levels can be compared only on equal outlines.
      may_be_fixed: Whether a layer may have it without a rule, for wrong answers to change.
      needs_inside: Whether the figure must be closed.
      least_thickness: How much of a closed figure's inside must show between its edges.
    """

    name: str
    noun: str
    kind: str = NOMINAL
    comparatives: tuple[str, str] = ("lower", "higher")
    weight: float = 1
    roles: Collection[str] = (BOX, OUTER, BORDER, OVERLAY, OVERLAPPING)
    families: Collection[str] = frozenset(FAMILIES)
    least_radius: float = 0.11
    least_scale: float = 1
    excludes: Collection[str] = ()
    is_alone: bool = False
    is_orderless: bool = False
    is_relative: bool = False
    may_be_fixed: bool = True
    needs_inside: bool = False
    least_thickness: float = -math.inf

    def values(self, rng: Generator, plan: Plan) -> Sequence[Any]:
        """Returns one layer's value at each level, from the lowest. A set returns its parts."""
        raise NotImplementedError

    def apply(self, look: Look, value: Any) -> None:
        """Gives a look the value. A set gets the list of the parts that are there."""
        raise NotImplementedError

    def radius_in(self, zone: Zone) -> float:
        """Returns the largest radius that it leaves a figure."""
        return zone.radius

    def suits(self, figure: Figure, values: Sequence[Any], plan: Plan) -> bool:
        """Returns whether all its values look different on a figure."""
        return True

    def moves(self, values: Sequence[Any]) -> list[Move]:
        """Returns the changes of level that a person might see, though no rule has them."""
        return []

    def scale(self, values: Sequence[Any], plan: Plan) -> Scale:
        """Returns the levels that stand for its values. Numbers count from 1."""
        if self.kind == SET:
            return Scale(SET, range(2 ** len(values)))
        first = 1 if self.kind == NUMBER else 0
        return Scale(self.kind, range(first, first + len(values)))

    def change(self, values: Sequence[Any], scale: Scale, step: int, layer: str) -> str:
        """Puts a progression into words."""
        amount = "" if abs(step) == 1 else f" by {in_words(abs(step))} steps"
        return f"{layer} gets {self.comparatives[step > 0]}{amount}"

    def fault(self, right: Any, wrong: Any, step: int, layer: str) -> str:
        """Says what is wrong with a value, which lies `step` levels above the right one."""
        if self.kind == ORDERED:
            return f"{layer} should be {self.comparatives[step < 0]}"
        return f"{layer} has the wrong {self.noun}"
