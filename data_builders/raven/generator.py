"""Whole problems, each a pure function of the seed, its layout and its number."""

import contextlib
import dataclasses
from collections.abc import Sequence
from random import Random

from data_builders.common.errors import UserError, unknown
from data_builders.common.examples import PROBLEMS_PER_LAYOUT, split_of
from data_builders.raven.answers import ANSWERS, TooFewEdits, partial_answers
from data_builders.raven.layouts import LAYOUTS, Component, Layout, find_layouts
from data_builders.raven.matrices import Plan
from data_builders.raven.problem import Problem
from data_builders.raven.rules import Rule, options
from data_builders.raven.scenes import ATTRIBUTES, LOOKS, RULES, Region

# Part of every generated dataset's name. Raise it whenever a seed gives other problems.
REVISION = 1

_UNIFORM_SHARE = 0.25
_ATTEMPTS = 100


def name_of(layout: Layout, number: int) -> str:
    """Returns a problem's path in the original folder layout."""
    return f"{layout.folder}/RAVEN_{number}_{split_of(number)}.npz"


@dataclasses.dataclass(frozen=True)
class RavenGenerator:
    """Makes problems in symbols. `draw` turns them into panels.

    Attributes:
      seed: With a problem's layout and number, decides everything about it.
      answers: How wrong answers are made: `i-raven`, `raven` or `raven-fair`. The context
        and the right answer are the same for all three.
      held_out: Nothing, or an (attribute, rule) pair that every test problem has and no
        other problem has.
      relations: 0, or the k of Rel-k: how many of an object's attributes follow a rule.
    """

    seed: int = 0
    answers: str = "i-raven"
    held_out: tuple[str, ...] = ()
    relations: int = 0

    def __post_init__(self) -> None:
        if self.answers not in ANSWERS:
            raise unknown("kind of answers", self.answers, ANSWERS)
        if self.held_out:
            if len(self.held_out) != 2:
                raise UserError("held_out takes an attribute and a rule, as in color,Progression.")
            if self.held_out[0] not in ATTRIBUTES:
                raise unknown("held-out attribute", self.held_out[0], ATTRIBUTES)
            if self.held_out[1] not in RULES:
                raise unknown("held-out rule", self.held_out[1], RULES)
        if self.relations not in range(4):
            raise UserError(f"relations must be 1, 2 or 3 (0 is off), not {self.relations}.")
        if self.relations and (self.held_out or self.answers != "i-raven"):
            raise UserError("Rel-k has its own answers: use relations without answers or held_out.")

    def describe(self) -> str:
        """Returns the kind of data, in words."""
        kind = f"Rel-{self.relations}" if self.relations else self.answers.upper()
        held_out = (
            f" with {self.held_out[1]} on {self.held_out[0]} held out" if self.held_out else ""
        )
        return f"generated {kind}{held_out}, seed {self.seed}"

    def check(self, layout: Layout) -> None:
        """Refuses a layout for which no problem could ever be drawn."""
        if self.relations and any(len(c.slots) > 1 for c in layout.components):
            raise UserError(f"Rel-k needs Center, L-R, U-D or O-IC, not the layout {layout.name}.")
        if self.held_out and not any(
            self._is_held_out(rule, component)
            for component in layout.components
            for attribute in ("number", *LOOKS)
            for rule in options(component, attribute)
        ):
            attribute, rule = self.held_out
            raise UserError(f"Cannot hold out {rule} on {attribute}: {layout.name} never has it.")

    def problem(self, layout: Layout, number: int) -> Problem:
        """Returns one problem of a layout."""
        self.check(layout)
        rng = Random(f"{self.seed}/{layout.folder}/{number}")
        for _ in range(_ATTEMPTS):
            with contextlib.suppress(TooFewEdits):
                return self._problem(rng, layout, is_test=split_of(number) == "test")
        raise UserError(f"The objects of {layout.name} vary too little to give eight candidates.")

    def _problem(self, rng: Random, layout: Layout, is_test: bool) -> Problem:
        plans = self._plans(rng, layout, is_test)
        matrices = [c.sample(rng, plan) for c, plan in zip(layout.components, plans, strict=True)]
        *context, right = zip(*matrices, strict=True)
        make_answers = partial_answers if self.relations else ANSWERS[self.answers]
        right, *candidates = make_answers(rng, layout, plans, right)
        rng.shuffle(candidates)
        target = rng.randrange(len(candidates) + 1)
        candidates.insert(target, right)
        return Problem(
            layout,
            scenes=(*context, *candidates),
            rules=tuple(plan.rule_names() for plan in plans),
            uniform=tuple(plan.uniform for plan in plans),
            target=target,
        )

    def _plans(self, rng: Random, layout: Layout, is_test: bool) -> list[Plan]:
        while True:
            plans = [self._plan(rng, component) for component in layout.components]
            if not self.held_out or is_test == any(
                self._is_held_out(rule, plan.component)
                for plan in plans
                for rule in plan.rules.values()
            ):
                return plans

    def _plan(self, rng: Random, component: Component) -> Plan:
        rules = component.choose_rules(rng)
        if self.relations:
            looks = [look for look in LOOKS if len(component.levels(look)) > 1]
            for look in rng.sample(looks, max(len(looks) - self.relations, 0)):
                del rules[look]
        return Plan(component, rules, uniform=rng.random() < _UNIFORM_SHARE)

    def _is_held_out(self, rule: Rule, component: Region) -> bool:
        """An attribute with a single level does not count as having a rule."""
        attribute, name = self.held_out
        on_both = attribute == "position" and rule == Rule("Constant", "number")
        matches = rule.name == name and (rule.attribute == attribute or on_both)
        return matches and len(component.levels(attribute)) > 1


def check_request(
    generator: RavenGenerator, layouts: Sequence[str], problems_per_layout: int | None
) -> tuple[list[Layout], int]:
    """Returns the layouts and the count to generate, with defaults, if that can be done."""
    chosen = find_layouts(layouts) or list(LAYOUTS)
    for layout in chosen:
        generator.check(layout)
    count = PROBLEMS_PER_LAYOUT if problems_per_layout is None else problems_per_layout
    if count < 1:
        raise UserError(f"problems_per_layout must be at least 1, not {count}.")
    return chosen, count
