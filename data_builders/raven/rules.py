"""Draws rules, and the 3 x 3 values that obey them."""

import functools
import itertools
from random import Random
from typing import NamedTuple, TypeVar

from data_builders.raven.scenes import LOOKS, RULES, Region

T = TypeVar("T")
Slots = tuple[int, ...]

_REMEMBERED = 4096  # There is no end to the components of random layouts.
_PARAMETERS = {
    "Constant": (0,),
    "Progression": (-2, -1, 1, 2),
    "Arithmetic": (-1, 1),
    "Distribute_Three": (0,),
}


class Rule(NamedTuple):
    """A rule on one attribute. `step` is a progression's step, or arithmetic's sign."""

    name: str
    attribute: str
    step: int = 0

    @property
    def offset(self) -> int:
        """What arithmetic adds to a level first: numbers and sizes count from one."""
        return int(self.attribute != "color")


@functools.lru_cache(_REMEMBERED)
def first_levels(rule: Rule, component: Region) -> range:
    """Returns the levels that a row can start with: none, if the rule does not fit.

    For a rule on position these are levels of the number.
    """
    levels = _fitting_levels(rule, component)
    return range(levels.start, min(levels.stop, _free_levels(rule, component).stop))


def _free_levels(rule: Rule, component: Region) -> range:
    """Returns the levels that can be drawn where no rule decides."""
    levels = component.levels(rule.attribute)
    return levels if rule.attribute in LOOKS else levels[: component.most_drawn]


def _fitting_levels(rule: Rule, component: Region) -> range:
    levels = component.levels(rule.attribute)
    low, high = levels[0], levels[-1]
    if rule.name == "Constant":
        return levels
    if len(levels) < (3 if rule.name == "Distribute_Three" else 2):
        return range(0)
    if rule.attribute == "position":
        if rule.name == "Progression":
            return range(len(levels) - 2 * abs(rule.step))
        is_difference = rule.name == "Arithmetic" and rule.step < 0
        return range(high // 2 if is_difference else 0, high)
    if rule.name == "Progression":
        return range(low - 2 * min(rule.step, 0), high - 2 * max(rule.step, 0) + 1)
    if rule.name == "Arithmetic" and rule.step > 0:
        return range(low, high - low - rule.offset + 1)
    if rule.name == "Arithmetic":
        return range(2 * low + rule.offset, high + 1)
    return levels


@functools.lru_cache(_REMEMBERED)
def options(component: Region, attribute: str) -> tuple[Rule, ...]:
    """Returns the rules that fit, each repeated in proportion to its probability.

    The options of `number` include those on position, since the two share one rule.
    """
    pairs = [(name, attribute) for name in RULES if (name, attribute) != ("Arithmetic", "type")]
    if attribute == "number":
        pairs += [(name, "position") for name in RULES if name != "Constant"]
    rules = [
        Rule(name, on, step)
        for name, on in pairs
        for step in _PARAMETERS[name] * (4 // len(_PARAMETERS[name]))
    ]
    return tuple(rule for rule in rules if first_levels(rule, component))


def draw_rules(rng: Random, component: Region) -> dict[str, Rule]:
    """Returns a component's rules by attribute. The first, `number`, may be on position."""
    return {name: rng.choice(options(component, name)) for name in ("number", *LOOKS)}


def level_rows(rng: Random, rule: Rule, component: Region) -> list[list[int]]:
    """Returns three rows of three levels that obey a rule."""
    starts = first_levels(rule, component)
    if rule.name == "Distribute_Three":
        while True:
            values = rng.sample(component.levels(rule.attribute), 3)
            if values[0] in starts:
                return _latin_square(rng, values)
    if rule.name == "Arithmetic":
        first = _sum_row(rng, rule, component)
        # With a zero in both given rows, plus could not be told from minus.
        second = _sum_row(rng, rule, component, nonzero=first[1] + rule.offset == 0)
        return [first, second, _sum_row(rng, rule, component)]
    return [[a, a + rule.step, a + 2 * rule.step] for a in (rng.choice(starts) for _ in range(3))]


def slot_rows(rng: Random, rule: Rule, component: Region) -> list[list[Slots]]:
    """Returns three rows of three sets of slots that obey a rule on number or position."""
    total = len(component.slots)
    if rule.attribute == "number" and rule.name != "Constant":
        rows = level_rows(rng, rule, component)
        return [[draw_slots(rng, total, level + 1) for level in row] for row in rows]
    levels = first_levels(rule, component)
    if rule.name == "Distribute_Three":
        sets = slot_sets(total, rng.choice(levels) + 1)
        return _latin_square(rng, rng.sample(sets, 3))
    if rule.name == "Arithmetic":
        return [_set_row(rng, rule, total, levels) for _ in range(3)]
    starts = [draw_slots(rng, total, rng.choice(levels) + 1) for _ in range(3)]
    stride = component.stride(rule.step)
    return [
        [tuple((slot + column * stride) % total for slot in start) for column in range(3)]
        for start in starts
    ]


@functools.cache
def slot_sets(total: int, count: int) -> tuple[Slots, ...]:
    """Returns every choice of `count` slots out of `total`, each sorted."""
    return tuple(itertools.combinations(range(total), count))


def draw_slots(rng: Random, total: int, count: int) -> Slots:
    """Returns `count` slots out of `total`, sorted."""
    return rng.choice(slot_sets(total, count))


def _latin_square(rng: Random, values: list[T]) -> list[list[T]]:
    shifts = (0, *rng.sample((1, 2), 2))
    return [values[shift:] + values[:shift] for shift in shifts]


def _sum_row(rng: Random, rule: Rule, component: Region, nonzero: bool = False) -> list[int]:
    levels, seconds = component.levels(rule.attribute), _free_levels(rule, component)
    while True:
        a = rng.choice(first_levels(rule, component))
        rows = [[a, b, a + rule.step * (b + rule.offset)] for b in seconds if b or not nonzero]
        if rows := [row for row in rows if row[2] in levels]:
            return rng.choice(rows)


def _set_row(rng: Random, rule: Rule, total: int, levels: range) -> list[Slots]:
    a = draw_slots(rng, total, rng.choice(levels) + 1)
    while True:
        b = draw_slots(rng, total, rng.choice(levels) + 1)
        c = {*a, *b} if rule.step > 0 else {*a} - {*b}
        if len(c) > (len(a) if rule.step > 0 else 0):
            return [a, b, tuple(sorted(c))]
