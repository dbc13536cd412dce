"""Puts the rules of a matrix of any figures into words."""

import colorsys
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Complex

from scl_jax.core.puzzle import ordinal
from scl_jax.core.wording import in_words
from scl_jax.inference.open.reading import Claim, Reading
from scl_jax.models.scl_open.relations import lines_of
from scl_jax.models.scl_open.segmentation import SIDE

_LINES = {
    "rows": "row",
    "columns": "column",
    "falling": "falling diagonal",
    "rising": "rising diagonal",
}
# For each topic, the words for one value and for several.
_NOUNS = {
    "outline": ("shape", "shapes"),
    "parts": ("parts", "forms"),
    "size": ("size", "sizes"),
    "angle": ("angle", "angles"),
    "mirroring": ("direction", "directions"),
    "flipping": ("direction", "directions"),
    "place": ("place", "places"),
    "hatching": ("hatching", "hatchings"),
    "filling": ("filling", "fillings"),
    "shade": ("shade", "shades"),
    "line_width": ("line width", "line widths"),
    "dash": ("kind of line", "kinds of line"),
    "hue": ("colour", "colours"),
}
_OF_VALUES = {
    "Constant": "keeps its {one}",
    "Distribute": "takes the same {length} {several}",
    "Alternation": "goes back and forth between two {several}",
}
_OF_COUNTS = {
    "Constant": "stays the same",
    "Distribute": "takes the same {length} values",
    "Alternation": "goes back and forth",
}
_OF_PARTS = {
    "Union": "the last cell has each part of {} that an earlier cell has",
    "Intersection": "the last cell has just the parts of {} that the earlier cells share",
    "ExclusiveOr": "the last cell has the parts of {} that are in just one of the first two",
    "Removal": "the last cell has the parts of {} that only the first cell has",
    "Partition": "the cells share out the same parts of {}",
    "SameChange": "the same parts of {} appear or vanish",
    "Sum": "the last number of {} is the sum of the other two",
    "Difference": "the last number of {} is the first less the second",
}
# For an ordered topic: the measure, how it falls and rises, and when it is too low and too high.
_ORDERED = {
    "size": ("radius", "shrinks", "grows", "is too small", "is too large"),
    "shade": ("darkness", "gets lighter", "gets darker", "is too light", "is too dark"),
    "filling": ("filled", "empties", "fills up", "is too empty", "is too full"),
    "line_width": (
        "line",
        "gets thinner lines",
        "gets thicker lines",
        "has too thin a line",
        "has too thick a line",
    ),
    "outline": (
        "sides",
        "loses sides",
        "gains sides",
        "has the wrong shape",
        "has the wrong shape",
    ),
}
_MIRRORS = {"mirroring": "left to right", "flipping": "top to bottom"}
_TURNS = {45: "an eighth", 60: "a sixth", 90: "a quarter", 120: "a third"}
# The hue, in degrees, up to which each name holds.
_HUES = {
    "red": 14,
    "orange": 40,
    "yellow": 70,
    "green": 165,
    "turquoise": 195,
    "blue": 250,
    "purple": 300,
    "pink": 345,
}
_OFF_CENTRE = SIDE / 10


class Name(NamedTuple):
    """What a layer is called: its adjectives, and the words that say where it is."""

    adjectives: tuple[str, ...]
    where: str
    is_several: bool

    def of(self, noun: str) -> str:
        """Returns it without an article."""
        return " ".join(filter(None, [*self.adjectives, noun, self.where]))

    def subject(self, topic: str) -> str:
        """Returns what has the topic's attribute. It takes a verb in the singular."""
        if topic == "parts":
            return f"the {self.of('pattern')}"
        if not self.is_several:
            return f"the {self.of('figure')}"
        if topic in ("place", "presence", ""):
            return f"the group of {self.of('figures')}"
        return f"each {self.of('figure')}"


def names_of(reading: Reading, views: Sequence[int]) -> list[Name]:
    """Returns a name for each of some layers, so that no two are the same."""
    names: list[Name] = []
    for view in views:
        name = _name(reading, view, is_alone=len(views) == 1)
        if twins := sum(
            x.where == name.where and set(name.adjectives) <= set(x.adjectives) for x in names
        ):
            name = name._replace(
                adjectives=(ordinal(twins) if twins > 1 else "other", *name.adjectives)
            )
        names.append(name)
    return names


def _name(reading: Reading, view: int, is_alone: bool) -> Name:
    m, totals = reading.measures(view)
    cells = np.flatnonzero(totals.count[: reading.geometry.context])
    is_several = bool(np.median(totals.count[cells]) > 1)
    colours = {_colour(reading, view, cell) for cell in cells.tolist()}
    adjectives = tuple(colours) if len(colours) == 1 and any(colours) else ()
    if is_alone and reading.share(view) > 0.9:
        return Name(adjectives, "", is_several)
    where = side_of(m.x[cells], m.y[cells])
    is_inside = _is_inside(reading, view)
    if not where and np.median(m.nearest[cells]) > SIDE / 4 > np.median(m.radius[cells]):
        where = "at the border"
    elif is_inside or not where:
        whole, _ = reading.measures(0)
        is_outer = np.median((m.farthest / whole.farthest.clip(1))[cells]) > 0.9
        adjectives = ("outer" if is_outer and not is_inside else "inner", *adjectives)
    return Name(adjectives, where, is_several)


def side_of(columns: np.ndarray, rows: np.ndarray) -> str:
    """Returns the words for the side or corner of the cell in which some points all lie, if any."""
    x, y = columns - SIDE / 2, rows - SIDE / 2
    across = "left" if (x < -_OFF_CENTRE).all() else "right" if (x > _OFF_CENTRE).all() else ""
    down = "top" if (y < -_OFF_CENTRE).all() else "bottom" if (y > _OFF_CENTRE).all() else ""
    return f"at the {down} {across}".strip() if down else f"on the {across}" if across else ""


def _is_inside(reading: Reading, view: int) -> bool:
    """Returns whether some view has a single, much larger figure round this one."""
    context, (m, totals) = reading.geometry.context, reading.measures(view)
    is_there = totals.count[:context] > 0
    for other in range(len(reading.masks)):
        outer, its = reading.measures(other)
        reach = np.hypot(m.x - outer.x, m.y - outer.y) + m.radius
        is_round_it = (reach < 0.8 * outer.radius) & (its.count == 1) & (outer.convexity > 0.8)
        if is_round_it[:context][is_there].all() and (outer.holes[:context] > 0).any():
            return True
    return False


def _colour(reading: Reading, view: int, panel: int) -> str:
    """Returns the name of a view's hue in one panel, or nothing for black, grey and white."""
    m, _ = reading.measures(view)
    if np.hypot(m.warm[panel], m.cool[panel]) < 0.6:
        return ""
    hue = np.degrees(np.arctan2(m.cool[panel], m.warm[panel])) % 360
    _, _, brightness = colorsys.rgb_to_hsv(1 - m.red[panel], 1 - m.green[panel], 1 - m.blue[panel])
    name = next((name for name, end in _HUES.items() if hue < end), "red")
    return "brown" if name == "orange" and brightness < 0.75 else name


def rule_text(reading: Reading, claim: Claim, name: Name) -> str:
    """Returns a sentence for one rule."""
    line, subject = _LINES[claim.direction], name.subject(claim.topic)
    way = f"{'down' if line == 'column' else 'along'} each {line}"
    length = in_words(len(lines_of(reading.geometry)[claim.direction][0]))
    if claim.rule in _OF_PARTS:
        owner = name.of("figures") if claim.rule in ("Sum", "Difference") else name.subject("parts")
        return f"In each {line}, {_OF_PARTS[claim.rule].format(owner)}."
    if claim.rule == "Progression":
        text = f"{_change(reading, claim, name)} {way}"
    elif claim.topic == "presence":
        does = "comes and goes" if claim.rule == "Alternation" else "is either there or not, all"
        text = f"{subject} {does} {way}"
    elif claim.topic == "count":
        does = _OF_COUNTS[claim.rule].format(length=length)
        text = f"the number of {name.of('figures')} {does} {way}"
    else:
        one, several = _NOUNS[claim.topic]
        does = _OF_VALUES[claim.rule].format(one=one, several=several, length=length)
        text = f"{subject} {does} {way}"
    return f"{text[0].upper()}{text[1:]}."


def _change(reading: Reading, claim: Claim, name: Name) -> str:
    """Says what happens from each cell to the next."""
    m, totals = reading.measures(claim.view)
    subject, lines = name.subject(claim.topic), lines_of(reading.geometry)[claim.direction]
    panels = np.array(reading.cells)[lines]

    def step(values: Any) -> float:
        return float(np.median(np.diff(values[panels], axis=1)))

    if claim.topic in _ORDERED:
        measure, falls, rises, *_ = _ORDERED[claim.topic]
        return f"{subject} {rises if step(_values(reading, claim.view, measure)) > 0 else falls}"
    if claim.topic == "count":
        change = round(step(totals.count))
        does = f"{'rises' if change > 0 else 'falls'} by {in_words(abs(change))}"
        return f"the number of {name.of('figures')} {does if change else 'changes in even steps'}"
    if claim.topic == "presence":
        return f"{subject} {'appears' if step(totals.count) > 0 else 'vanishes'}"
    if claim.topic in _MIRRORS:
        return f"{subject} is mirrored {_MIRRORS[claim.topic]}"
    if claim.topic == "angle":
        return f"{subject} turns {_turn(claim.degrees)}"
    if claim.topic == "place":
        return f"{subject} moves {_move(np.diff((m.x + 1j * m.y)[panels], axis=1), claim.degrees)}"
    return f"{subject} changes in the same way"


def _move(steps: Complex[np.ndarray, "line step"], degrees: int | None) -> str:
    """A figure that moves along a line may jump back to its start, so the usual step decides."""
    across, down = np.median(np.sign(steps.real)), np.median(np.sign(steps.imag))
    if across and abs(steps.imag).max() < 0.2 * abs(steps.real).max():
        return "to the right" if across > 0 else "to the left"
    if down and abs(steps.real).max() < 0.2 * abs(steps.imag).max():
        return "down" if down > 0 else "up"
    if not degrees:
        return "in the same way"
    if degrees == 180:
        return "to the opposite side"
    return "round clockwise" if degrees > 0 else "round anticlockwise"


def _turn(degrees: int | None) -> str:
    if not degrees:
        return "by the same angle"
    if degrees == 180:
        return "upside down"
    amount = _TURNS.get(abs(degrees), f"{abs(degrees)} degrees")
    return f"{amount} to the {'right' if degrees > 0 else 'left'}"


def _values(reading: Reading, view: int, measure: str) -> Any:
    m, _ = reading.measures(view)
    derived = {"darkness": m.red + m.green + m.blue, "filled": m.mass / (m.area + 1)}
    return (m._asdict() | derived)[measure]


def against(reading: Reading, claim: Claim | None, name: Name | None) -> str:
    """Says what is wrong with the runner-up."""
    candidate = reading.runner_up
    start = f"The runner-up, the {ordinal(candidate)} candidate,"
    if claim is None or name is None:
        return f"{start} breaks no rule that the answer keeps."
    return f"{start} is wrong: {_fault(reading, candidate, claim, name)}."


def _fault(reading: Reading, candidate: int, claim: Claim, name: Name) -> str:
    _, totals = reading.measures(claim.view)
    right, wrong = reading.geometry.context + reading.answer, reading.geometry.context + candidate
    wanted, count = int(totals.count[right]), int(totals.count[wrong])
    subject = name.subject(claim.topic)
    if bool(count) != bool(wanted):
        return f"{name.subject('presence')} {'is missing' if wanted else 'should not be there'}"
    if claim.topic == "count" and count != wanted:
        noun = name.of("figure" if count == 1 else "figures")
        return f"it has {in_words(count)} {noun} instead of {in_words(wanted)}"
    if claim.topic in _ORDERED:
        measure, *_, low, high = _ORDERED[claim.topic]
        values = _values(reading, claim.view, measure)
        return f"{subject} {high if values[wrong] > values[right] else low}"
    colours = [_colour(reading, claim.view, panel) for panel in (wrong, right)]
    if claim.topic == "hue" and all(colours) and colours[0] != colours[1]:
        return f"{subject} is {colours[0]} instead of {colours[1]}"
    if claim.topic in ("angle", "mirroring", "flipping"):
        return f"{subject} faces the wrong way"
    if claim.topic == "place":
        return f"{subject} is in the wrong place"
    if claim.topic in _NOUNS:
        return f"{subject} has the wrong {_NOUNS[claim.topic][0]}"
    return f"{name.subject('')} does not fit the others"
