"""An item of a matrix test, as vectors and levels."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Complex, Integer

from data_builders.figures.attribute import Attribute
from data_builders.figures.figure import Figure
from data_builders.figures.looks import WHITE, Look, Rgb
from data_builders.figures.matrices import Move
from data_builders.figures.rules import SET, Rule, Scale
from scl_jax.core.examples import ABSENT
from scl_jax.core.geometry import Geometry

MOST_LAYERS, MOST_RULES = 5, 8
MOST_VARIABLES = MOST_RULES + 3  # Those without a rule give the wrong answers more to differ in.


@dataclasses.dataclass(frozen=True, eq=False)
class Variable:
    """One attribute of one layer.

    Attributes:
      layer: The layer's number, from the lowest.
      values: As the attribute chose them.
      scale: The levels that stand for them.
      rule: None if it is the same in every cell. Wrong answers may still change it.
      direction: That of the rule's lines.
      moves: Other readings of a change, of which none may give another answer.
    """

    layer: int
    attribute: Attribute
    values: Sequence[Any]
    scale: Scale
    rule: Rule | None = None
    direction: str = ""
    moves: Sequence[Move] = ()

    def value(self, level: int) -> Any:
        """Returns what a level stands for."""
        if self.scale.kind == SET:
            return [part for index, part in enumerate(self.values) if level >> index & 1]
        return self.values[level - self.scale.levels.start]


@dataclasses.dataclass(frozen=True, eq=False)
class Layer:
    """What the words call a layer, its look before any variable, and its figures' families."""

    name: str
    look: Look
    families: frozenset[str]


@dataclasses.dataclass(frozen=True, eq=False)
class Wear:
    """What printing and scanning do to an item's pixels. Its vectors have none of it.

    Attributes:
      paper: The colour that white becomes.
      shifts: How far each layer is off its place in each panel, in the cell's units.
      blur: The standard deviation of a Gaussian, in pixels at side 128.
      quality: That of JPEG, or 0 for none.
    """

    paper: Rgb = WHITE
    shifts: Complex[np.ndarray, "panel layer"] | None = None
    blur: float = 0.0
    quality: int = 0


@dataclasses.dataclass(frozen=True, eq=False)
class Item:
    """A matrix with its candidates.

    Attributes:
      layers: From the lowest up.
      variables: Layer by layer, in the order in which they are applied.
      levels: Of the context in reading order, and then of the candidates. A layer that a wrong
        answer leaves out is `ABSENT`.
      target: The right candidate.
      distractors: The kind of each candidate, which for the right one is empty.
      guides: Faint lines that every panel has.
    """

    geometry: Geometry
    layers: tuple[Layer, ...]
    variables: tuple[Variable, ...]
    levels: Integer[np.ndarray, "panel variable"]
    target: int
    distractors: tuple[str, ...]
    guides: Figure | None
    wear: Wear

    @property
    def answer(self) -> Integer[np.ndarray, " variable"]:
        """The levels of the right candidate."""
        return self.levels[self.geometry.context + self.target]

    def matrix(self, variable: int) -> Integer[np.ndarray, " cell"]:
        """Returns one variable's level in each cell, with the right candidate in the last."""
        return np.append(self.levels[: self.geometry.context, variable], self.answer[variable])

    def look(self, layer: int, levels: Sequence[int]) -> Look:
        """Returns how a layer looks in a panel with these levels."""
        look = dataclasses.replace(self.layers[layer].look)
        for variable, level in zip(self.variables, levels, strict=True):
            if variable.layer != layer:
                continue
            if level == ABSENT:
                look.places = ()
                break
            variable.attribute.apply(look, variable.value(level))
        return look
