"""Draws one layer: its attributes, their rules and levels, its figures and its paint."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator

from data_builders.figures.attribute import Attribute, Plan
from data_builders.figures.attributes import UNLIKE
from data_builders.figures.chance import pick
from data_builders.figures.families import FAMILIES, random_figure
from data_builders.figures.figure import CIRCLE, Figure
from data_builders.figures.item import Layer, Variable
from data_builders.figures.looks import BLACK, LIGHT, NO_COLOUR, PIXEL, WHITE, Colour, Look, tint
from data_builders.figures.matrices import Matrix
from data_builders.figures.rules import SET, Rule, directions_of
from data_builders.figures.selection import Selection
from data_builders.figures.zones import BORDER, BOX, INNER, OUTER, OVERLAY, Zone
from scl_jax.core.geometry import Geometry

_DIRECTION_WEIGHTS = {"rows": 3, "columns": 1.1, "falling": 1, "rising": 1, "both": 1}
_FIGURE_TRIES = 14  # For each figure that is needed.
_PLAIN_DIFFERENCE = 3.6 * PIXEL  # Between two outlines, however small they are.
_SMALL = 0.21  # A figure of a smaller radius must be simple.
_SIMPLE_AREA, _SIMPLE_LENGTH, _SIMPLE_STROKE = 1.0, 8.0, 6.0
_HOLLOW = ("polygon", "ellipse", "star", "rosette", "blob", "block")  # They can hold other layers.
_OUTER_AREA, _OUTER_ROOM = 1.25, INNER + 0.04
_SHAPES = ("outline", "parts")  # They choose their values last, since figures must suit the rest.


class Unfit(Exception):
    """The choices so far lead to no fair item, so the generator starts again."""


class Request(NamedTuple):
    """What an item asks of one layer.

    Attributes:
      ruled: The attributes that follow a rule.
      fixed: Those that are the same in every cell.
    """

    zone: Zone
    ruled: list[Attribute]
    fixed: list[Attribute]
    colour: Colour
    line_width: float


def fits(attributes: Sequence[Attribute], zone: Zone) -> bool:
    """Returns whether all of these can be seen together, on one layer in a zone."""
    *others, new = attributes
    for other in others:
        if new is other or new.is_alone or other.is_alone:
            return False
        if new.name in other.excludes or other.name in new.excludes:
            return False
    return zone.role in new.roles and _least_radius(attributes) <= _most_radius(attributes, zone)


def _most_radius(attributes: Sequence[Attribute], zone: Zone) -> float:
    return min(attribute.radius_in(zone) for attribute in attributes)


def _least_radius(attributes: Sequence[Attribute]) -> float:
    """Returns the radius from which every attribute can be seen, however the figure is shrunk."""
    return max(attribute.least_radius for attribute in attributes) / _least_scale(attributes)


def _least_scale(attributes: Sequence[Attribute]) -> float:
    return math.prod(attribute.least_scale for attribute in attributes)


@dataclasses.dataclass
class LayerSampler:
    """Draws the layer that a request describes, or raises `Unfit`."""

    rng: Generator
    geometry: Geometry
    selection: Selection
    families: Sequence[str]
    request: Request

    def __post_init__(self) -> None:
        wanted = self.request.ruled + self.request.fixed
        self._names = {attribute.name for attribute in wanted}
        self._attributes = [x for x in self.selection.attributes if x.name in self._names]
        self._has_parts = any(attribute.kind == SET for attribute in wanted)
        self._values: dict[str, Sequence[Any]] = {}
        self._used: list[Figure] = []
        zone, self._colour = self.request.zone, self.request.colour
        if zone.is_on_fill and (self._has_parts or self._names & {"dash", "line_width"}):
            self._colour = NO_COLOUR
        colour = self._colour.rgb
        self._plan = Plan(self.geometry, zone, self._names, self._radius(), colour, self._figures)
        smallest = self._plan.radius * _least_scale(wanted)
        self._line_width = min(self.request.line_width, 0.2 * smallest)

    def sample(self, number: int) -> tuple[Layer, list[Variable], list[Matrix]]:
        """Returns the layer with this number, its variables, and each one's levels."""
        for attribute in sorted(self._attributes, key=lambda x: x.name in _SHAPES):
            self._values[attribute.name] = attribute.values(self.rng, self._plan)
        figure = CIRCLE if self._names & set(_SHAPES) else self._figures(1, self._plan.radius)[0]
        drawn = self._variables(number)
        layer = Layer(
            self._name(figure), self._look(figure), frozenset(x.family for x in self._used)
        )
        in_order = [drawn[attribute.name] for attribute in self._attributes]
        return layer, [variable for variable, _ in in_order], [matrix for _, matrix in in_order]

    def _radius(self) -> float:
        zone = self.request.zone
        most = _most_radius(self._attributes, zone)
        if zone.role not in (BOX, BORDER) or self._has_parts or self.rng.random() < 0.2:
            return most
        return max(self.rng.uniform(0.72, 1) * most, _least_radius(self._attributes))

    def _figures(self, count: int, radius: float) -> list[Figure]:
        """Returns figures that suit the layer, of which none is another turned or mirrored."""
        smallest = radius * _least_scale(self._attributes)
        names = self._suitable_families()
        weights = [FAMILIES[name].weight for name in names]
        least = max(UNLIKE, _PLAIN_DIFFERENCE / smallest)
        found: list[Figure] = []
        for _ in range(_FIGURE_TRIES * count):
            figure = random_figure(self.rng, pick(self.rng, names, weights))
            if self._suits(figure, smallest) and all(_are_unlike(figure, x, least) for x in found):
                found.append(figure)
                if len(found) == count:
                    self._used += found
                    return found
        raise Unfit

    def _suitable_families(self) -> list[str]:
        """A layer's figures are all closed or all open, and now and then of one family."""
        role = self.request.zone.role
        names = [x for x in self.families if all(x in other.families for other in self._attributes)]
        if role == OUTER:
            names = [name for name in names if name in _HOLLOW]
        closed = [name for name in names if FAMILIES[name].is_closed]
        opened = [name for name in names if name not in closed]
        if self._must_be_closed():
            opened = []
        if not closed and not opened:
            raise Unfit
        weights = [len(closed), len(opened) * (4 if role == OVERLAY else 0.8)]
        names = pick(self.rng, (closed, opened), weights)
        if "letter" in names and role == BOX and self.rng.random() < 0.06:
            return ["letter"]
        return names

    def _must_be_closed(self) -> bool:
        """Bare lines could be hidden by others on top, or be lost in a fill of a like colour."""
        zone, has_colour = self.request.zone, self._colour != NO_COLOUR or "hue" in self._names
        needs_inside = any(attribute.needs_inside for attribute in self._attributes)
        return needs_inside or zone.is_light or (zone.is_on_fill and has_colour)

    def _suits(self, figure: Figure, smallest: float) -> bool:
        if smallest < _SMALL:
            longest = _SIMPLE_LENGTH if figure.is_closed else _SIMPLE_STROKE
            if figure.length > longest or (figure.is_closed and figure.area < _SIMPLE_AREA):
                return False
        thickness = max(attribute.least_thickness for attribute in self._attributes)
        if figure.is_closed and figure.thickness * smallest - self._line_width < thickness:
            return False
        is_roomy = figure.area >= _OUTER_AREA
        if self.request.zone.role == OUTER and not (is_roomy and figure.room >= _OUTER_ROOM):
            return False
        chosen = (attribute for attribute in self._attributes if attribute.name in self._values)
        return all(x.suits(figure, self._values[x.name], self._plan) for x in chosen)

    def _variables(self, number: int) -> dict[str, tuple[Variable, Matrix]]:
        """Returns each variable with its levels, by its attribute's name."""
        drawn: dict[str, tuple[Variable, Matrix]] = {}
        for attribute in sorted(self._attributes, key=lambda x: x.name != "outline"):
            values = self._values[attribute.name]
            variable = Variable(number, attribute, values, attribute.scale(values, self._plan))
            if any(attribute is other for other in self.request.ruled):
                outline = drawn["outline"][0].direction if "outline" in drawn else ""
                drawn[attribute.name] = self._with_rule(variable, self._options(variable, outline))
            else:
                level = pick(self.rng, variable.scale.levels)
                drawn[attribute.name] = variable, np.full(self.geometry.cells, level)
        return drawn

    def _options(self, variable: Variable, outline_direction: str) -> list[tuple[Rule, str]]:
        """Returns the rules that a person could see in a variable, each with a direction."""
        attribute, scale = variable.attribute, variable.scale
        options = [
            (rule, direction)
            for rule in self.selection.rules[attribute.name]
            if scale.kind in rule.kinds
            for direction in directions_of(rule, self.geometry)
        ]
        if self.geometry.cells == 4 and not attribute.is_orderless and len(scale.levels) > 2:
            options = [(rule, way) for rule, way in options if way not in ("falling", "rising")]
        # A turn or a mirroring can be seen only along lines in which the outline stays.
        if attribute.name == "outline" and any(x.is_relative for x in self.request.ruled):
            allowed = [("Constant", "rows"), ("Constant", "columns")]
        elif attribute.is_relative and outline_direction:
            allowed = [("Progression", outline_direction)]
        else:
            return options
        return [(rule, way) for rule, way in options if (rule.name, way) in allowed]

    def _with_rule(
        self, variable: Variable, options: list[tuple[Rule, str]]
    ) -> tuple[Variable, Matrix]:
        """Takes the first of the options, in a random order, that gives fair levels."""
        moves = variable.attribute.moves(variable.values) if self._plan.has_short_lines else []
        while options:
            weights = [rule.weight * _DIRECTION_WEIGHTS[direction] for rule, direction in options]
            rule, way = options.pop(pick(self.rng, range(len(options)), weights))
            matrix = self.selection.matrices.sample(self.rng, rule, way, variable.scale, moves)
            if matrix is not None:
                return dataclasses.replace(variable, rule=rule, direction=way, moves=moves), matrix
        raise Unfit

    def _look(self, figure: Figure) -> Look:
        zone, colour, radius = self.request.zone, self._colour.rgb, self._plan.radius
        places: Sequence[complex] = (zone.centre,)
        if zone.role == BORDER and not self._has_parts:
            track = zone.track(8, radius, is_round=self.rng.random() < 0.3).tolist()
            corner = pick(self.rng, track[::2])
            places = pick(self.rng, (track[::2], track[1::2], track, [corner]), (3, 1.5, 1, 1))
        strength = LIGHT if zone.is_light else 1.0
        light = tint(colour, 0.22 if colour == BLACK else 0.45)
        paints: list[tuple[Any, Any]] = [(None, colour), (WHITE, colour), (light, BLACK)]
        if zone.role == OVERLAY:
            paints = paints[:1]
        elif not zone.is_light:
            paints += [(colour, BLACK), (colour, None), (colour, None)]
        fill, line = pick(self.rng, paints)
        if zone.is_on_fill and (colour != BLACK or "hue" in self._names):
            fill, line = tint(colour, strength), BLACK
        if "hue" in self._names and line is not None:
            line = BLACK
        return Look(figure, tuple(places), radius, colour, fill, line, self._line_width, strength)

    def _name(self, figure: Figure) -> str:
        zone = self.request.zone
        noun = "pattern" if self._has_parts else "figure"
        if figure.family:
            noun = FAMILIES[figure.family].noun
        is_repainted = self._names & {"hue", "shade", "hatching", "filling"}
        colour = "" if is_repainted else self._colour.name
        return " ".join(filter(None, ["the", zone.adjective, colour, noun, zone.side]))


def _are_unlike(one: Figure, other: Figure, least: float) -> bool:
    """Two of one family are told apart less easily than their distance suggests."""
    if one.family == other.family:
        least = max(least, 1.4 * UNLIKE)
    return all(
        one.distances(other, is_mirrored=is_mirrored).min() >= least
        for is_mirrored in (False, True)
    )
