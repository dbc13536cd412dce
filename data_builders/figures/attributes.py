"""The built-in attributes of a layer, and the table of all that are registered."""

import math
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
from numpy.random import Generator

from data_builders.figures.attribute import Attribute, Plan
from data_builders.figures.chance import pick, shuffled
from data_builders.figures.families import FAMILIES
from data_builders.figures.figure import Figure, around, joined
from data_builders.figures.looks import (
    BLACK,
    LIGHT,
    PIXEL,
    WHITE,
    Colour,
    Look,
    Rgb,
    distinct_colours,
    tint,
)
from data_builders.figures.matrices import Move
from data_builders.figures.moves import moves_of_parts, moves_of_places
from data_builders.figures.parts import random_parts
from data_builders.figures.rules import (
    CYCLIC,
    NUMBER,
    ORDERED,
    SET,
    Scale,
)
from data_builders.figures.zones import (
    BORDER,
    BOX,
    CURVED,
    OUTER,
    OVERLAPPING,
    OVERLAY,
    STRAIGHT,
    Zone,
)
from scl_jax.core.wording import in_words

UNLIKE = 0.24  # Figures that are this far apart, in their radii, are plainly different.
_ALIKE = 0.1
_ROOMY = 0.4  # In a figure of this radius, more levels can be told apart.


def _count_of(things: int, noun: str) -> str:
    return f"{in_words(things)} {noun}{'' if things == 1 else 's'}"


def _is_chiral(figure: Figure) -> bool:
    """Returns whether no turn of a figure looks like its mirror image."""
    return bool(figure.distances(figure, is_mirrored=True).min() >= UNLIKE)


class Outline(Attribute):
    name, noun, weight, least_radius = "outline", "shape", 3.2, 0.14
    is_orderless = True

    def values(self, rng: Generator, plan: Plan) -> Sequence[Figure]:
        lines = min(plan.geometry.rows, plan.geometry.columns)
        return plan.figures(max(lines, 3), plan.radius)

    def apply(self, look: Look, value: Figure) -> None:
        look.figure = value


class Parts(Attribute):
    name, noun, kind, weight = "parts", "set of parts", SET, 11
    roles, least_radius, is_alone = (BOX, BORDER, OVERLAY, STRAIGHT, CURVED), 0.31, True

    def radius_in(self, zone: Zone) -> float:
        return 0.92 * min(zone.across, zone.up)  # No line may lie on a frame, or on a neighbour's.

    def values(self, rng: Generator, plan: Plan) -> Sequence[Figure]:
        return random_parts(rng, plan.zone, plan.figures)

    def apply(self, look: Look, value: Sequence[Figure]) -> None:
        if value:
            look.figure = joined(value)
        else:
            look.places = ()

    def moves(self, values: Sequence[Figure]) -> list[Move]:
        return moves_of_parts(values)

    def fault(self, right: Any, wrong: Any, step: int, layer: str) -> str:
        missing, extra = len(set(right) - set(wrong)), len(set(wrong) - set(right))
        faults = [f"lacks {_count_of(missing, 'part')}"] if missing else []
        if extra:
            faults.append(f"has {_count_of(extra, 'part')} that should not be there")
        return f"{layer} {' and '.join(faults)}"


class Presence(Attribute):
    name, noun, kind, weight, is_alone = "presence", "presence", ORDERED, 0.6, True

    def values(self, rng: Generator, plan: Plan) -> Sequence[bool]:
        return False, True

    def apply(self, look: Look, value: bool) -> None:
        if not value:
            look.places = ()

    def change(self, values: Sequence[Any], scale: Scale, step: int, layer: str) -> str:
        return f"{layer} is {'added' if step > 0 else 'taken away'}"

    def fault(self, right: Any, wrong: Any, step: int, layer: str) -> str:
        return f"{layer} {'is missing' if right else 'should not be there'}"


class Size(Attribute):
    name, noun, kind, comparatives = "size", "size", ORDERED, ("smaller", "larger")
    weight, least_scale, roles = 1.7, 0.47, (BOX, OVERLAY)

    def values(self, rng: Generator, plan: Plan) -> Sequence[float]:
        is_plain = plan.radius >= _ROOMY and "outline" not in plan.attributes
        count = pick(rng, (3, 4, 5) if plan.radius >= 0.6 else (3, 4)) if is_plain else 3
        return [self.least_scale ** (1 - level / (count - 1)) for level in range(count)]

    def apply(self, look: Look, value: float) -> None:
        look.radius *= value


class Angle(Attribute):
    name, noun, kind, weight = "angle", "angle", CYCLIC, 2.2
    least_radius, is_relative = 0.17, True
    roles, families = (BOX, BORDER, OVERLAY), frozenset(FAMILIES) - {"star", "rosette"}

    def values(self, rng: Generator, plan: Plan) -> Sequence[int]:
        """In degrees, clockwise. A figure that has only half a turn looks the same upside down."""
        if plan.has_short_lines:
            return pick(rng, (range(0, 360, 90), range(0, 360, 45)), (3, 1))
        steps = (range(0, 360, 90), range(0, 360, 45), range(0, 180, 45), range(0, 360, 60))
        return pick(rng, steps, (4, 3, 2, 0.5))

    def apply(self, look: Look, value: int) -> None:
        look.figure = look.figure.moved(np.exp(-1j * math.radians(value)))

    def suits(self, figure: Figure, values: Sequence[int], plan: Plan) -> bool:
        angles = np.array([*values[1:], values[-1] + values[1]])
        *between, whole = figure.distances(figure, np.exp(1j * np.radians(angles)))
        if min(between) < UNLIKE or whole > _ALIKE:
            return False
        # One turn of a symmetric figure could also be a mirroring.
        return not plan.has_short_lines or _is_chiral(figure)

    def change(self, values: Sequence[int], scale: Scale, step: int, layer: str) -> str:
        degrees = abs(step) * values[1]
        if 2 * abs(step) == len(values):
            return f"{layer} turns by {degrees} degrees"
        return f"{layer} turns by {degrees} degrees {'' if step > 0 else 'anti'}clockwise"

    def fault(self, right: Any, wrong: Any, step: int, layer: str) -> str:
        return f"{layer} is turned to the wrong angle"


class Mirroring(Attribute):
    """Mirrors a figure from left to right, or as `flipping` from top to bottom."""

    kind, weight, least_radius, is_relative = CYCLIC, 0.6, 0.22, True
    roles, excludes = (BOX, OVERLAY), ("angle",)
    families = ("letter", "blob", "block", "compound", "stroke", "curve")

    def __init__(self, name: str, way: str, factors: tuple[int, int]) -> None:
        self.name, self.noun, self.way, self.factors = name, f"mirroring ({way})", way, factors

    def values(self, rng: Generator, plan: Plan) -> Sequence[bool]:
        return pick(rng, ((False, True), (True, False)))

    def apply(self, look: Look, value: bool) -> None:
        if value:
            look.figure = look.figure.stretched(*self.factors)

    def suits(self, figure: Figure, values: Sequence[bool], plan: Plan) -> bool:
        # A figure that looks the same upside down would not tell the two mirrors apart.
        ways = np.array([1 + 0j, -1])
        mirrored, upside_down = (
            figure.distances(figure, ways, True),
            figure.distances(figure, -ways[:1]),
        )
        return bool(min(*mirrored, *upside_down) >= 1.5 * UNLIKE) and _is_chiral(figure)

    def change(self, values: Sequence[Any], scale: Scale, step: int, layer: str) -> str:
        return f"{layer} is mirrored {self.way}"

    def fault(self, right: Any, wrong: Any, step: int, layer: str) -> str:
        return f"{layer} should be mirrored {self.way}"


class Place(Attribute):
    name, noun, kind, weight = "place", "place", CYCLIC, 2.4
    roles, least_radius, excludes = (BOX, BORDER), 0.13, ("count",)
    may_be_fixed = False

    def radius_in(self, zone: Zone) -> float:
        return min(zone.radius, 0.3 * self._length(zone))

    def _length(self, zone: Zone) -> float:
        return max(zone.across, zone.up)

    def values(self, rng: Generator, plan: Plan) -> Sequence[complex]:
        """Clockwise round the zone, or along a line to the right or downwards."""
        zone, radius = plan.zone, plan.radius
        is_square = math.isclose(zone.across, zone.up)
        if zone.role == BORDER or (is_square and rng.random() < 0.7):
            is_round = rng.random() < 0.3
            count = pick(rng, (4, 6, 8) if is_round else (4, 4, 8))
            return zone.track(count, radius, is_round).tolist()
        is_across = rng.random() < 0.5 if is_square else zone.across > zone.up
        reach = (self._length(zone) - radius) * (1 if is_across else -1j)
        count = pick(rng, (3, 3, 4)) if self._length(zone) >= 4 * radius else 3
        return (zone.centre + reach * np.linspace(-1, 1, count)).tolist()

    def apply(self, look: Look, value: complex) -> None:
        look.places = (value,)

    def moves(self, values: Sequence[complex]) -> list[Move]:
        return moves_of_places(values)

    def scale(self, values: Sequence[complex], plan: Plan) -> Scale:
        """A matrix with short lines cannot show that a figure comes back at the line's start."""
        has_ends = plan.has_short_lines and bool(self._ways(values))
        return Scale(ORDERED if has_ends else CYCLIC, range(len(values)))

    def _ways(self, values: Sequence[complex]) -> tuple[str, ...]:
        """Returns the two ways along a straight line of places, or nothing if they go round."""
        if len({place.imag for place in values}) == 1:
            return "left", "right"
        return ("up", "down") if len({place.real for place in values}) == 1 else ()

    def change(self, values: Sequence[complex], scale: Scale, step: int, layer: str) -> str:
        moves = f"{layer} moves {_count_of(abs(step), 'place')}"
        if ways := self._ways(values):
            again = ", and past the end it starts again" if scale.kind == CYCLIC else ""
            return f"{moves} {ways[step > 0]}{again}"
        if 2 * abs(step) == len(values):
            return f"{layer} moves to the opposite side"
        return f"{moves} {'' if step > 0 else 'anti'}clockwise"

    def fault(self, right: Any, wrong: Any, step: int, layer: str) -> str:
        return f"{layer} is in the wrong place"


class Count(Attribute):
    name, noun, kind, weight, roles = "count", "number of copies", NUMBER, 2, (BOX, BORDER)

    def radius_in(self, zone: Zone) -> float:
        if zone.is_light:  # Small copies are hard to count among the lines on top of them.
            return 0
        return zone.radius if zone.role == BORDER else 0.88 * zone.grid(self._most(zone))[1]

    def _most(self, zone: Zone) -> int:
        return 6 if zone.role == BORDER or zone.grid(6)[1] >= 0.16 else 4

    def values(self, rng: Generator, plan: Plan) -> Sequence[tuple[complex, ...]]:
        """The copies fill fixed places in order, or stand in centred rows, or in a circle."""
        zone, most = plan.zone, self._most(plan.zone)
        counts = range(1, most + 1)
        if zone.role == BORDER:
            places = np.roll(zone.track(8, plan.radius, rng.random() < 0.4), rng.integers(8))
            return [tuple(places[:count].tolist()) for count in counts]
        columns, half = zone.grid(most)
        if most == 6 and math.isclose(zone.across, zone.up) and rng.random() < 0.3:
            circles = [zone.centre + 2 * half * around(count) * (count > 1) for count in counts]
            return [tuple(circle.tolist()) for circle in circles]
        if rng.random() < 0.35:
            slots = self._rows(most, columns, half, zone.centre)
            return [slots[:count] for count in counts]
        return [self._rows(count, columns, half, zone.centre) for count in counts]

    def _rows(self, count: int, columns: int, half: float, centre: complex) -> tuple[complex, ...]:
        rows = math.ceil(count / columns)
        lengths = [(count + row) // rows for row in range(rows)]
        return tuple(
            centre + half * complex(2 * column + 1 - length, rows - 1 - 2 * row)
            for row, length in enumerate(lengths)
            for column in range(length)
        )

    def apply(self, look: Look, value: tuple[complex, ...]) -> None:
        look.places = value

    def moves(self, values: Sequence[Any]) -> list[Move]:
        """A number may seem to double or to treble, or the reverse."""
        times = [{count: factor * count for count in range(1, 7)} for factor in (2, 3)]
        shares = [{product: count for count, product in table.items()} for table in times]
        return [table.get for table in times + shares]

    def change(self, values: Sequence[Any], scale: Scale, step: int, layer: str) -> str:
        way = "rises" if step > 0 else "falls"
        return f"the number of copies of {layer} {way} by {in_words(abs(step))}"

    def fault(self, right: Any, wrong: Any, step: int, layer: str) -> str:
        copies = "one copy" if len(right) == 1 else f"{in_words(len(right))} copies"
        return f"there should be {copies} of {layer}, and not {in_words(len(wrong))}"


class _Inside(Attribute):
    """An attribute of what lies inside a figure."""

    needs_inside = True
    roles: Collection[str] = (BOX, BORDER)

    def radius_in(self, zone: Zone) -> float:
        return 0 if zone.is_light else zone.radius  # It would hide the lines on top of it.


class Hatching(_Inside):
    name, noun, least_radius = "hatching", "hatching", 0.24
    excludes = ("shade", "filling", "angle", "mirroring", "flipping")  # Its lines never turn.
    least_thickness = 6.5 * PIXEL
    _PATTERNS = ((), (0,), (90,), (45,), (135,), (0, 90), (45, 135))

    def values(self, rng: Generator, plan: Plan) -> Sequence[tuple[int, ...]]:
        return shuffled(rng, self._PATTERNS)[: pick(rng, (3, 4))]

    def apply(self, look: Look, value: tuple[int, ...]) -> None:
        look.hatching, look.fill, look.line, look.strength = value, WHITE, BLACK, LIGHT


class Filling(_Inside):
    name, noun, kind, comparatives = "filling", "filling", ORDERED, ("emptier", "fuller")
    weight, least_radius, excludes = 0.7, 0.2, ("shade", "angle", "flipping")
    least_thickness = 5 * PIXEL

    def values(self, rng: Generator, plan: Plan) -> Sequence[float]:
        is_plain = plan.radius >= _ROOMY and "size" not in plan.attributes
        count = pick(rng, (2, 3, 4) if is_plain else (2, 3))
        return [level / (count - 1) for level in range(count)]

    def apply(self, look: Look, value: float) -> None:
        look.filling, look.fill, look.line = value, look.colour, BLACK

    def suits(self, figure: Figure, values: Sequence[float], plan: Plan) -> bool:
        """Each step must add a fair share of the area."""
        areas = [0, *(figure.lower_part(share).area for share in values[1:-1]), figure.area]
        return bool(np.diff(areas).min() >= 0.45 * values[1] * figure.area)


class Shade(Attribute):
    name, noun, kind, comparatives = "shade", "shade", ORDERED, ("lighter", "darker")
    weight, needs_inside, roles = 2, True, (BOX, BORDER, OUTER, OVERLAPPING)
    least_thickness = 3 * PIXEL

    def values(self, rng: Generator, plan: Plan) -> Sequence[Rgb]:
        if plan.zone.is_light:
            return [tint(BLACK, strength) for strength in (0, 0.21, 0.42)]
        count = pick(rng, (3, 3, 4, 5)) if plan.colour == BLACK and plan.radius >= 0.25 else 3
        return [tint(plan.colour, level / (count - 1)) for level in range(count)]

    def apply(self, look: Look, value: Rgb) -> None:
        look.fill, look.line = value, BLACK


class LineWidth(Attribute):
    name, noun, kind = "line_width", "line width", ORDERED
    comparatives = ("thinner lines", "thicker lines")
    weight, least_radius = 0.5, 0.3
    excludes = ("shade", "filling", "hatching", "dash", "size")

    def values(self, rng: Generator, plan: Plan) -> Sequence[float]:
        return 1.2 * PIXEL, 4.2 * PIXEL, 8 * PIXEL

    def apply(self, look: Look, value: float) -> None:
        look.line_width, look.fill, look.line = value, None, look.colour

    def fault(self, right: Any, wrong: Any, step: int, layer: str) -> str:
        return f"{layer} should have {self.comparatives[step < 0]}"


class Dash(Attribute):
    name, noun, weight, least_radius = "dash", "kind of line", 0.6, 0.33
    excludes = ("shade", "filling", "hatching")
    _PATTERNS = ((), (10, 7), (0.1, 6.5))  # Whole, dashed and dotted.

    def values(self, rng: Generator, plan: Plan) -> Sequence[tuple[float, ...]]:
        return [tuple(length * PIXEL for length in pattern) for pattern in self._PATTERNS]

    def apply(self, look: Look, value: tuple[float, ...]) -> None:
        look.dash, look.line_width, look.fill, look.line = value, 2.8 * PIXEL, None, look.colour

    def suits(self, figure: Figure, values: Sequence[Any], plan: Plan) -> bool:
        return figure.length >= 3.5  # A short line has too few dashes.


class Hue(Attribute):
    name, noun, weight, excludes = "hue", "colour", 2.2, ("shade", "filling", "line_width", "dash")
    least_thickness, is_orderless = 3 * PIXEL, True

    def values(self, rng: Generator, plan: Plan) -> Sequence[Colour]:
        lines = min(plan.geometry.rows, plan.geometry.columns)
        return distinct_colours(rng, max(lines, pick(rng, (3, 3, 4))))

    def apply(self, look: Look, value: Colour) -> None:
        look.colour = value.rgb
        if look.fill is None:
            look.line = value.rgb
        else:
            look.fill = tint(value.rgb, look.strength)
        if look.fill is None or not look.figure.is_closed:
            look.line_width = max(look.line_width, 2.4 * PIXEL)

    def fault(self, right: Any, wrong: Any, step: int, layer: str) -> str:
        return f"{layer} is {wrong.name}, and not {right.name}"


# They are applied in this order, which is also that of the label `rules`.
BUILT_IN_ATTRIBUTES: tuple[Attribute, ...] = (
    Outline(),
    Parts(),
    Presence(),
    Size(),
    Angle(),
    Mirroring("mirroring", "left to right", (-1, 1)),
    Mirroring("flipping", "top to bottom", (1, -1)),
    Place(),
    Count(),
    Hatching(),
    Filling(),
    Shade(),
    LineWidth(),
    Dash(),
    Hue(),
)
ATTRIBUTES: dict[str, Attribute] = {attribute.name: attribute for attribute in BUILT_IN_ATTRIBUTES}
