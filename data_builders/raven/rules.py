"""Draws a component's rules, and fills the cells of a matrix with objects that obey them."""

import dataclasses
import functools
import itertools
from collections.abc import Sequence
from random import Random
from typing import NamedTuple, TypeVar

from data_builders.raven.scenes import LOOKS, RULES, STEPS, Group, Region, Shape
from scl_jax.core.geometry import STANDARD

T = TypeVar("T")
Slots = tuple[int, ...]

_ROWS, _COLUMNS = STANDARD.rows, STANDARD.columns
_STEPS_IN_ROW = _COLUMNS - 1
_REMEMBERED = 4096  # There is no end to the components of random layouts.
# A rule's possible steps. They are repeated so that each rule is equally likely.
_PARAMETERS = {
    "Constant": (0, 0, 0, 0),
    "Progression": STEPS,
    "Arithmetic": (-1, 1, -1, 1),
    "Distribute_Three": (0, 0, 0, 0),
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
    """Returns the first levels with which the rest of a row stays within the component's."""
    levels = component.levels(rule.attribute)
    low, high = levels[0], levels[-1]
    if rule.name == "Constant":
        return levels
    needed = _COLUMNS if rule.name == "Distribute_Three" else 2
    if len(levels) < needed:
        return range(0)
    travel = _STEPS_IN_ROW * rule.step  # How far a progression goes in one row.
    if rule.attribute == "position":
        if rule.name == "Progression":
            return range(len(levels) - abs(travel))
        is_difference = rule.name == "Arithmetic" and rule.step < 0
        return range(high // 2 if is_difference else 0, high)
    if rule.name == "Progression":
        return range(low - min(travel, 0), high - max(travel, 0) + 1)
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
    rules = [Rule(name, on, step) for name, on in pairs for step in _PARAMETERS[name]]
    return tuple(rule for rule in rules if first_levels(rule, component))


def draw_rules(rng: Random, component: Region) -> dict[str, Rule]:
    """Returns a component's rules by attribute. The first, `number`, may be on position."""
    return {name: rng.choice(options(component, name)) for name in ("number", *LOOKS)}


def _level_rows(rng: Random, rule: Rule, component: Region) -> list[list[int]]:
    """Returns levels that obey a rule, row by row."""
    starts = first_levels(rule, component)
    if rule.name == "Distribute_Three":
        while True:
            values = rng.sample(component.levels(rule.attribute), _COLUMNS)
            if values[0] in starts:
                return _latin_square(rng, values)
    if rule.name == "Arithmetic":
        first = _sum_row(rng, rule, component)
        # With a zero in both given rows, plus could not be told from minus.
        second = _sum_row(rng, rule, component, nonzero=first[1] + rule.offset == 0)
        return [first, second, _sum_row(rng, rule, component)]
    firsts = [rng.choice(starts) for _ in range(_ROWS)]
    return [[first + column * rule.step for column in range(_COLUMNS)] for first in firsts]


def _slot_rows(rng: Random, rule: Rule, component: Region) -> list[list[Slots]]:
    """Returns sets of slots that obey a rule on number or position, row by row."""
    total = len(component.slots)
    if rule.attribute == "number" and rule.name != "Constant":
        rows = _level_rows(rng, rule, component)
        return [[_draw_slots(rng, total, level + 1) for level in row] for row in rows]
    levels = first_levels(rule, component)
    if rule.name == "Distribute_Three":
        sets = slot_sets(total, rng.choice(levels) + 1)
        return _latin_square(rng, rng.sample(sets, _COLUMNS))
    if rule.name == "Arithmetic":
        return [_set_row(rng, rule, total, levels) for _ in range(_ROWS)]
    starts = [_draw_slots(rng, total, rng.choice(levels) + 1) for _ in range(_ROWS)]
    stride = component.stride(rule.step)
    return [
        [tuple((slot + column * stride) % total for slot in start) for column in range(_COLUMNS)]
        for start in starts
    ]


@functools.cache
def slot_sets(total: int, count: int) -> tuple[Slots, ...]:
    """Returns every choice of `count` slots out of `total`, each sorted."""
    return tuple(itertools.combinations(range(total), count))


def _draw_slots(rng: Random, total: int, count: int) -> Slots:
    """Returns `count` slots out of `total`, sorted."""
    return rng.choice(slot_sets(total, count))


def _latin_square(rng: Random, values: list[T]) -> list[list[T]]:
    shifts = (0, *rng.sample(range(1, _ROWS), _ROWS - 1))
    return [values[shift:] + values[:shift] for shift in shifts]


def _sum_row(rng: Random, rule: Rule, component: Region, nonzero: bool = False) -> list[int]:
    """Returns levels a, b and c, where c is a plus or minus b. `nonzero` rules out a b of 0."""
    levels = component.levels(rule.attribute)
    seconds = [b for b in _free_levels(rule, component) if b != 0 or not nonzero]
    while True:
        a = rng.choice(first_levels(rule, component))
        rows = [[a, b, a + rule.step * (b + rule.offset)] for b in seconds]
        if rows := [row for row in rows if row[2] in levels]:
            return rng.choice(rows)


def _set_row(rng: Random, rule: Rule, total: int, levels: range) -> list[Slots]:
    """Returns sets a, b and c, where c is a union that adds to a, or a difference with slots."""
    a = _draw_slots(rng, total, rng.choice(levels) + 1)
    while True:
        b = _draw_slots(rng, total, rng.choice(levels) + 1)
        union, difference = {*a, *b}, {*a} - {*b}
        if rule.step > 0 and len(union) > len(a):
            return [a, b, tuple(sorted(union))]
        if rule.step < 0 and difference:
            return [a, b, tuple(sorted(difference))]


@dataclasses.dataclass(frozen=True)
class Plan:
    """What is decided about a component before its objects are drawn.

    Attributes:
      rules: As `draw_rules` returns them. A look that is left out is random in every panel.
      uniform: Whether the objects of a panel are alike.
    """

    component: Region
    rules: dict[str, Rule]
    uniform: bool

    @property
    def keeps_objects(self) -> bool:
        """Whether a row shows the same objects three times, moved at most."""
        first = self.rules["number"]
        moves = first.attribute == "position" and first.name != "Arithmetic"
        return moves or first.name == "Constant"

    def alike(self, look: str) -> bool:
        """Whether the objects of a panel share their level of an attribute."""
        return self.uniform or self.rules[look].name != "Constant"

    def rule_names(self) -> dict[str, str]:
        """Returns the rules as a `Problem` states them."""
        names = {rule.attribute: rule.name for rule in self.rules.values()}
        if names.get("number") == "Constant":
            names["position"] = "Constant"
        return names

    def new_objects(self, rng: Random, slots: Sequence[int]) -> Group:
        """Returns unrelated objects, each as it could be in a row's first panel."""
        types, sizes, colors = (self._starts(look) for look in LOOKS)
        pick, angles = rng.choice, self.component.angles
        return tuple(
            Shape(slot, pick(types), pick(sizes), pick(colors), rng.randrange(angles))
            for slot in slots
        )

    def _starts(self, look: str) -> range:
        return first_levels(self.rules.get(look, Rule("Constant", look)), self.component)


def fill_matrix(rng: Random, plan: Plan) -> list[Group]:
    """Returns the component's objects in each cell, row by row."""
    levels = {}
    for look in LOOKS:
        if look not in plan.rules:
            levels[look] = _unruled_rows(rng, plan.component.levels(look))
        elif plan.rules[look].name != "Constant":
            levels[look] = _level_rows(rng, plan.rules[look], plan.component)
    groups = []
    for row, row_slots in enumerate(_slot_rows(rng, plan.rules["number"], plan.component)):
        first_slots = row_slots[0]
        # If the objects are alike, one is drawn and the others are its copies.
        first = plan.new_objects(rng, first_slots[:1] if plan.uniform else first_slots)
        for column, slots in enumerate(row_slots):
            if plan.uniform:
                group = moved(first * len(slots), slots)
            elif plan.keeps_objects or column == 0:
                group = moved(first, slots)
            else:
                group = plan.new_objects(rng, slots)
            ruled = {look: rows[row][column] for look, rows in levels.items()}
            groups.append(tuple(shape._replace(**ruled) for shape in group))
    return groups


def moved(group: Sequence[Shape], slots: Sequence[int]) -> Group:
    """Returns the same objects in other slots."""
    return tuple(Shape(slot, *shape[1:]) for shape, slot in zip(group, slots, strict=True))


def _unruled_rows(rng: Random, levels: range) -> list[list[int]]:
    """Returns random levels whose complete rows suggest no rule."""
    while True:
        rows = [[rng.choice(levels) for _ in range(_COLUMNS)] for _ in range(_ROWS)]
        given = rows[:-1]
        is_step = len({step for a, b, c in given for step in (b - a, c - b)}) == 1
        is_sum = any(
            all(c == a + sign * (b + offset) for a, b, c in given)
            for sign in (1, -1)
            for offset in (0, 1)
        )
        if not (is_step or is_sum or sorted(given[0]) == sorted(given[1])):
            return rows
