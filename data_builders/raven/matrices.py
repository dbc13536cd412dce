"""Fills one component of a 3 x 3 matrix with objects that obey its rules."""

import dataclasses
from collections.abc import Sequence
from random import Random

from data_builders.raven.rules import Rule, first_levels, level_rows, slot_rows
from data_builders.raven.scenes import LOOKS, Group, Region, Shape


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
        return names | ({"position": "Constant"} if names.get("number") == "Constant" else {})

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
    """Returns the component's objects in the nine panels, row by row."""
    levels = {
        look: level_rows(rng, plan.rules[look], plan.component)
        if look in plan.rules
        else _lawless_rows(rng, plan.component.levels(look))
        for look in LOOKS
        if look not in plan.rules or plan.rules[look].name != "Constant"
    }
    groups = []
    for row, row_slots in enumerate(slot_rows(rng, plan.rules["number"], plan.component)):
        first = plan.new_objects(rng, row_slots[0][: 1 if plan.uniform else None])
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


def _lawless_rows(rng: Random, levels: range) -> list[list[int]]:
    """Returns random levels whose first two rows suggest no rule."""
    while True:
        rows = [[rng.choice(levels) for _ in range(3)] for _ in range(3)]
        given = rows[:2]
        is_step = len({step for a, b, c in given for step in (b - a, c - b)}) == 1
        is_sum = any(
            all(c == a + sign * (b + offset) for a, b, c in given)
            for sign in (1, -1)
            for offset in (0, 1)
        )
        if not (is_step or is_sum or sorted(given[0]) == sorted(given[1])):
            return rows
