"""The layers of loose items, and what could change in each."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator

from data_builders.figures.attribute import Attribute
from data_builders.figures.attributes import ATTRIBUTES, UNLIKE, Count, Mirroring, Parts
from data_builders.figures.chance import pick, shuffled
from data_builders.figures.families import FAMILIES, random_figure
from data_builders.figures.figure import CIRCLE, Figure, arc, around, curved, joined, straight
from data_builders.figures.item import Variable
from data_builders.figures.layers import Unfit
from data_builders.figures.looks import BLACK, PIXEL, WHITE, Look, distinct_colours, tint
from data_builders.figures.rules import CYCLIC, NOMINAL, NUMBER, ORDERED, SET, Scale

_TRIES = 30
_STAYS, _STEPS = ("Constant", "rows"), ("Progression", "rows")
_STAYS_DOWN, _STEPS_DOWN = ("Constant", "columns"), ("Progression", "columns")
# What is wished of the mirroring from left to right, and of that from top to bottom.
_MIRRORINGS: Sequence[tuple[tuple[str, ...], ...]] = (
    *[(_STAYS_DOWN, _STAYS)] * 3,
    *[(_STEPS, ()), ((), _STEPS), (_STEPS_DOWN, ()), ((), _STEPS_DOWN)],
    (_STAYS_DOWN, _STAYS_DOWN),
)


class Slots(Parts):
    """Which of some places have a copy of the figure."""

    def apply(self, look: Look, value: Any) -> None:
        look.places = tuple(value)


class Bundle(Count):
    """The number of parallel copies of a line, which turn together."""

    def apply(self, look: Look, value: Any) -> None:
        look.figure = joined([look.figure.moved(1, shift) for shift in value])


class Crowd(Count):
    """The number of copies, which shrink as they become more."""

    def apply(self, look: Look, value: Any) -> None:
        look.places = value
        look.radius /= np.ceil(np.sqrt(max(len(value), 1))) ** 0.8


class Round(Count):
    """Where some copies stand, as they move round together."""

    name, noun = "place", "place"


class Reflection(Mirroring):
    """Mirrors a layer about the middle of its cell, and so moves it too."""

    def apply(self, look: Look, value: bool) -> None:
        super().apply(look, value)
        across, up = self.factors if value else (1, 1)
        look.places = tuple(complex(across * x.real, up * x.imag) for x in look.places)


_REFLECTIONS = (
    Reflection("mirroring", "left to right", (-1, 1)),
    Reflection("flipping", "top to bottom", (1, -1)),
)


class Option(NamedTuple):
    """An attribute that a layer may have, with its values and the kind of their levels.

    With a `wish`, it always gets a rule: if possible, that of this name and direction.
    """

    attribute: Attribute
    values: Sequence[Any]
    kind: str
    first: int = 0
    wish: tuple[str, ...] = ()

    def variable(self, layer: int) -> Variable:
        """Returns it as a variable without a rule."""
        count = 2 ** len(self.values) if self.kind == SET else len(self.values)
        scale = Scale(self.kind, range(self.first, self.first + count))
        return Variable(layer, self.attribute, self.values, scale)


Draft = tuple[Look, list[Option]]  # The options are in the order in which they are applied.


class Drafter:
    """Chooses the layers of one item, and what could change in each."""

    def __init__(self, rng: Generator, families: Sequence[str], is_small: bool) -> None:
        self._rng, self._families, self._is_small = rng, families, is_small
        self._has_colour = rng.random() < 0.55
        self._palette = distinct_colours(rng, 5)
        self._line_width = rng.uniform(0.7, 2.6) * PIXEL
        self._has_edges = not self._has_colour or rng.random() < 0.55

    def layers(self) -> list[Draft]:
        rng = self._rng
        scenes = {
            "one": 3,
            "copies": 3,
            "stack": 5,
            "roaming": 2.5,
            "slots": 1.5,
            "rings": 1.5,
            "overlaid": 1.3,
            "mirrored": 7 if self._is_small else 1.5,
            "elements": 0 if self._is_small else 3,
        }
        scene = pick(rng, list(scenes), list(scenes.values()))
        if scene == "one":
            return [self._figure(0j, rng.uniform(0.5, 0.9))]
        if scene == "copies":
            return [self._copies()]
        if scene == "stack":
            self._has_colour |= rng.random() < 0.7  # Black lines would be lost on dark grey.
            makers: list[Callable[[], Draft]] = [self._middle, self._corners, self._bundle]
            chosen = sorted(rng.permutation(3)[: pick(rng, (1, 2, 2, 3))])
            return [makers[index]() for index in chosen]
        if scene == "roaming":
            return [self._roamer() for _ in range(pick(rng, (1, 2, 3)))]
        if scene == "slots":
            places = 0.52 * around(pick(rng, (2, 3, 4)), pick(rng, (90, 45, 60)))
            return [self._figure(place, rng.uniform(0.2, 0.33)) for place in places]
        if scene == "rings":
            return [
                self._ring(*radii) for radii in ((0.15, 0.35), (0.5, 0.85))[: pick(rng, (1, 2, 2))]
            ]
        if scene == "mirrored":
            return self._mirrored()
        if scene == "elements":
            return self._elements()
        outlines = [
            x.as_lines().stretched(rng.uniform(0.6, 1), 1)
            for x in self._outlines(pick(rng, (3, 4, 5)))
        ]
        return [(self._look(CIRCLE, 0j, 0.8), [Option(ATTRIBUTES["parts"], outlines, SET)])]

    def _look(self, figure: Figure, place: complex, radius: float) -> Look:
        rng = self._rng
        colour = pick(rng, self._palette).rgb if self._has_colour else BLACK
        fill = colour if self._has_colour else tint(BLACK, pick(rng, (0, 0, 0.12, 0.35, 0.75, 1)))
        line = BLACK if self._has_edges else None
        width = self._line_width if figure.is_closed else max(self._line_width, 1.2 * PIXEL)
        return Look(figure, (place,), radius, colour, fill, line, min(width, 0.12 * radius))

    def _outlines(self, count: int, turns: bool = False) -> list[Figure]:
        """Returns closed figures that differ. Those that turn are upright, and show their angle."""
        rng = self._rng
        names = [name for name in self._families if FAMILIES[name].is_closed]
        has_axis = turns and rng.random() < 0.8
        has_notch = "polygon" in names and rng.random() < 0.25
        found: list[Figure] = []
        for _ in range(_TRIES * count if names else 0):
            name = pick(rng, names, [FAMILIES[x].weight for x in names])
            figure = (
                _notched(rng, pick(rng, (3, 4, 5, 6, 8, 24)))
                if has_notch
                else FAMILIES[name].make(rng).in_unit_circle(name)
            )
            is_round = min(figure.distances(figure, around(8, 0)[1:4])) < UNLIKE
            least = UNLIKE / 3 if has_notch else UNLIKE
            is_lopsided = figure.distances(figure.stretched(-1, 1), around(1, 0))[0] > UNLIKE / 2
            shows_angle = has_notch or not (is_round or (has_axis and is_lopsided))
            is_new = all(figure.distances(x).min() >= least for x in found)
            if is_new and (shows_angle or not turns):
                found.append(figure)
            if len(found) == count:
                return found
        raise Unfit

    def _figure(self, place: complex, radius: float) -> Draft:
        """One figure, which may change in outline, size, angle and paint."""
        rng, turns = self._rng, self._rng.random() < 0.6
        outlines = self._outlines(pick(rng, (3, 3, 4, 5)), turns)
        options = [Option(ATTRIBUTES["outline"], outlines, NOMINAL)]
        if "polygon" in self._families and radius > 0.2 and rng.random() < 0.15:
            sides = pick(rng, ((3, 4, 5, 6, 7), (3, 4, 5, 6, 8, 24)))
            outlines = [_notched(rng, x) if turns else straight(around(x)) for x in sides]
            options = [Option(ATTRIBUTES["outline"], outlines, ORDERED)]
        if radius > 0.25 and rng.random() < 0.7:
            count, least = pick(rng, (3, 3, 5)), rng.uniform(0.25, 0.6)
            spacing: Any = pick(rng, (np.linspace, np.geomspace))
            options.append(Option(ATTRIBUTES["size"], spacing(least, 1, count).tolist(), ORDERED))
        if turns:
            options.append(self._angles())
        return self._look(outlines[0], place, radius), [*options, self._paints()]

    def _angles(self) -> Option:
        step = pick(self._rng, (30, 36, 45, 45, 45, 60, 72, 90, 90, 120))
        return Option(ATTRIBUTES["angle"], range(0, 360, step), CYCLIC)

    def _paints(self) -> Option:
        rng = self._rng
        if self._has_colour:
            return Option(ATTRIBUTES["hue"], self._palette[: pick(rng, (3, 4, 5))], NOMINAL)
        steps = rng.uniform(0.5, 1.5, pick(rng, (2, 3, 4)))
        strengths = rng.uniform(0.75, 1) * steps.cumsum() / steps.sum()
        return Option(ATTRIBUTES["shade"], [WHITE, *(tint(BLACK, x) for x in strengths)], ORDERED)

    def _among(
        self,
        draft: Draft,
        places: list[complex],
        may_vanish: bool,
        count: Attribute = ATTRIBUTES["count"],
    ) -> Draft:
        """Adds the number of copies, or which places have one."""
        look, options = draft
        look.places = tuple(places)
        if self._rng.random() < 0.25:
            return look, [*options, Option(Slots(), places, SET)]
        first = 0 if may_vanish else 1
        counts = [tuple(places[:number]) for number in range(first, len(places) + 1)]
        return look, [*options, Option(count, counts, NUMBER, first)]

    def _copies(self) -> Draft:
        rng = self._rng
        across, gap = pick(rng, (2, 3, 3)), rng.uniform(0.42, 0.62)
        columns = gap * (np.arange(across) - (across - 1) / 2)
        places = [complex(x, -y) for y in columns for x in columns][: pick(rng, (6, 6, 9))]
        draft = self._figure(0j, 0.3)
        draft[0].radius = gap * rng.uniform(0.25, 0.5)
        draft[0].line_width = min(draft[0].line_width, 0.08 * draft[0].radius)
        return self._among(draft, places, False, pick(rng, (ATTRIBUTES["count"], Crowd())))

    def _middle(self) -> Draft:
        return self._figure(0j, self._rng.uniform(0.5, 0.7))

    def _corners(self) -> Draft:
        rng = self._rng
        places = rng.uniform(0.68, 0.85) * around(4, 135)
        draft = self._figure(0j, rng.uniform(0.2, 0.3))
        if rng.random() < 0.75:
            return self._among(draft, places.tolist(), rng.random() < 0.4)
        taken = np.array(pick(rng, ([0], [0, 1], [0, 1, 2])))
        turned = [tuple(places[(taken + step) % 4]) for step in range(4)]
        return draft[0], [*draft[1], Option(Round(), turned, CYCLIC)]

    def _bundle(self) -> Draft:
        rng, across = self._rng, np.linspace(-1, 1, 25)
        lines = [
            straight([-1 + 0j, 1], False),
            curved((arc(50, 130) - 0.9j) / 0.65, is_closed=False),
            curved(across + 0.09j * np.sin(rng.uniform(7, 11) * across), is_closed=False),
            straight(across[::4] + 0.1j * (-1) ** np.arange(7), False),
        ]
        if rng.random() < 0.5:  # Each gets a head, which shows which way it points.
            head = straight([-0.09 + 0.05j, 0, -0.09 - 0.05j], False)
            lines = [joined([x, head.moved(1, max(x.points, key=np.real))]) for x in lines]
        gap = rng.uniform(0.14, 0.25)
        shifts = [1j * gap * (np.arange(count) - (count - 1) / 2) for count in range(1, 6)]
        look = self._look(lines[0], 0j, rng.uniform(0.55, 0.75))
        look.colour = BLACK
        kinds = Option(ATTRIBUTES["outline"], shuffled(rng, lines)[:3], NOMINAL)
        return look, [kinds, Option(Bundle(), shifts, NUMBER, 1), self._angles()]

    def _roamer(self) -> Draft:
        rng = self._rng
        grid = np.linspace(-0.8, 0.8, pick(rng, (3, 4, 5)))
        anywhere = shuffled(rng, [complex(x, y) for x in grid for y in grid])
        look, options = self._figure(anywhere[0], rng.uniform(0.09, 0.22))
        if rng.random() < 0.3:
            opened = [name for name in self._families if not FAMILIES[name].is_closed]
            figures = [random_figure(rng, pick(rng, opened)) for _ in range(3 if opened else 0)]
            options[0] = options[0]._replace(values=figures or options[0].values)
            look.line_width = rng.uniform(2, 4) * PIXEL
        elif rng.random() < 0.3:  # Each figure is a ring of small ones.
            rings = [
                joined([x.moved(0.3, 0.7 * at) for at in around(pick(rng, (3, 4, 6)))])
                for x in options[0].values
            ]
            options[0], look.radius = options[0]._replace(values=rings), rng.uniform(0.2, 0.3)
        if rng.random() < 0.5:
            return look, [*options, Option(ATTRIBUTES["place"], anywhere[:3], NOMINAL)]
        line = (grid + 1j * pick(rng, grid.tolist())) * pick(rng, (1, 1j))
        return look, [*options, Option(ATTRIBUTES["place"], line.tolist(), CYCLIC)]

    def _mirrored(self) -> list[Draft]:
        """A figure that is mirrored, perhaps in a frame. Four of them may make a symmetric whole.

        Some lie on a diagonal, where a turn would fit too. People take these for mirrored.
        """
        rng = self._rng
        place = pick(rng, (0, rng.uniform(0.25, 0.55))) * pick(rng, around(4, 45).tolist())
        radius = rng.uniform(0.45, 0.85) if not place else rng.uniform(0.2, 0.8 - abs(place.real))
        slant = np.exp(1j * (np.angle(place or 1 + 1j) + pick(rng, (1, -1)) * np.pi / 2))
        outlines = []
        for figure in self._outlines(3, turns=True):
            poses = [figure.moved(turn) for turn in shuffled(rng, [1, slant])]
            outlines += [x for x in poses if place or _shows_mirrorings(x)][:1]
        if len(outlines) < 3:
            raise Unfit

        options = [Option(ATTRIBUTES["outline"], outlines, NOMINAL), self._paints()]
        options = options[: pick(rng, (0, 1, 1, 2))]
        for reflection, wish in zip(_REFLECTIONS, pick(rng, _MIRRORINGS), strict=True):
            options.append(Option(reflection, shuffled(rng, [False, True]), CYCLIC, wish=wish))
        drafts: list[Draft] = [(self._look(outlines[0], place, radius), options)]
        if place and rng.random() < 0.5:
            frame = pick(rng, (CIRCLE, straight(1.25 * around(4, 45)))).as_lines()
            drafts.append((self._look(frame, 0j, 0.95), []))
        return drafts

    def _elements(self) -> list[Draft]:
        """Groups of four parts, which may touch those of another. Each group has its own rule."""
        rng, (mark, other) = self._rng, self._outlines(2)
        reach, slant = rng.uniform(0.6, 0.95), pick(rng, (1, np.exp(0.25j * np.pi)))
        wedge = pick(rng, (curved(arc(0, 90), [0j]), straight([0j, 1, 1j]), mark.moved(0.5, 0.5)))
        lines = [
            straight([reach + 0j, reach * 1j], False),
            straight([reach * (1 + 1j), reach * (1 - 1j)], False),
            straight([0j, reach * slant], False),
            curved(reach * slant * arc(0, 90), is_closed=False),
        ]
        parts = [
            wedge.moved(rng.uniform(0.2, 0.4) * slant),
            mark.moved(rng.uniform(0.12, 0.22), rng.uniform(0.55, 0.75) * (1 + 1j)),
            other.moved(rng.uniform(0.12, 0.2), rng.uniform(0.6, 0.78)),
            *shuffled(rng, lines)[:2],
        ]
        drafts: list[Draft] = []
        for index in sorted(rng.permutation(len(parts))[: pick(rng, (2, 2, 3, 3, 4, 5))]):
            group = [parts[index].moved(turn) for turn in around(4, 0)]
            if rng.random() < 0.25:
                sets = [joined([group[k] for k in x]) for x in ([0], [0, 1], [0, 1, 2])]
                turning = Option(ATTRIBUTES["angle"], range(0, 360, 90), CYCLIC, wish=_STEPS)
                options = [Option(ATTRIBUTES["outline"], sets, NOMINAL, wish=_STAYS), turning]
            else:
                rule = pick(rng, ("Union", "Intersection", "ExclusiveOr", "Removal", "Partition"))
                options = [Option(ATTRIBUTES["parts"], group, SET, wish=(rule, "rows"))]
            drafts.append((self._look(group[0], 0j, 1), options))
        return drafts

    def _ring(self, inner: float, outer: float) -> Draft:
        """Patterns of dots, which may turn about the cell's centre."""
        rng = self._rng
        spots = [r * x for r in (inner + 0.05, outer) for x in around(6)[: 6 if inner < 0.3 else 3]]
        dot = CIRCLE.moved(rng.uniform(0.05, 0.08))
        patterns = [
            joined([dot.moved(1, spot) for spot in shuffled(rng, spots)[: pick(rng, (2, 3, 4))]])
            for _ in range(3)
        ]
        options = [Option(ATTRIBUTES["outline"], patterns, NOMINAL), self._angles(), self._paints()]
        return self._look(dot, 0j, 1), options


def _shows_mirrorings(figure: Figure) -> bool:
    return bool(figure.distances(figure, np.array([1 + 0j, -1]), is_mirrored=True).min() >= UNLIKE)


def _notched(rng: Generator, count: int) -> Figure:
    """Returns a regular polygon with a notch at the top."""
    corners = around(count, 90 - 180 / count)
    top, half = 1j * corners[0].imag, min(0.13, corners[0].real)
    return straight([*corners, top - half, rng.uniform(0.3, 0.75) * top, top + half])
