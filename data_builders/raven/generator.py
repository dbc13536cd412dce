"""Whole problems, each a pure function of the seed, its layout and its number."""

import contextlib
import dataclasses
from collections.abc import Mapping, Sequence
from random import Random
from typing import Any, NamedTuple

import numpy as np

from data_builders.common.sources import plain_name
from data_builders.raven.answers import ANSWERS, TooFewEdits, partial_answers
from data_builders.raven.appearance import ALL, Panels, checked, draw_changed
from data_builders.raven.layouts import LAYOUTS, Component, Layout, find_layout, find_layouts
from data_builders.raven.lines import with_mesh
from data_builders.raven.problem import Problem
from data_builders.raven.random_layouts import random_layout
from data_builders.raven.rules import Plan, Rule, options
from data_builders.raven.scenes import ATTRIBUTES, LOOKS, RULES, Region, Scene
from scl_jax.core.errors import UserError, unknown
from scl_jax.core.examples import PROBLEMS_PER_LAYOUT, split_of
from scl_jax.core.geometry import CONTEXT

# Part of every generated dataset's name. Raise it whenever a seed gives other problems.
REVISION = 1

_UNIFORM_SHARE = 0.25
_ATTEMPTS = 100
# Among varied problems, the shares with rules down the columns, and with Rel-k.
_COLUMN_SHARE, _REL_SHARE = 0.3, 0.1
_MESH_SHARE = 0.25  # Of those in fixed layouts, without Rel-k, if a mesh is asked for.
_APPEARANCE_SHARES = {"plain": 0.25, "coarse": 0.3, "changed": 0.45}
_CHANGE_SHARE = 0.75  # The probability of each of `ALL`, in a changed problem.
_ALWAYS_IN_NAME = ("seed", "answers", "held_out", "relations")
_UNRULED = {"cell": "for each cell", "problem": "once for each problem"}


class Regime(NamedTuple):
    """A regime of A-I-RAVEN (Małkiński and Mańdziuk 2025).

    Its attributes have one rule in training and validation, and any other in the test.
    """

    attributes: tuple[str, ...]
    rule: str = "Constant"

    def governed(self, component: Region) -> list[str]:
        """Returns those that can vary in a component, as `choose_rules` names them."""
        names = ["number" if name == "position" else name for name in self.attributes]
        return [name for name in names if len(component.levels(name)) > 1]

    def suits(self, component: Region) -> bool:
        """Returns whether each governed attribute can have the regime's rule, and another too."""
        for attribute in self.governed(component):
            names = {rule.name for rule in options(component, attribute)}
            if self.rule not in names or len(names) == 1:
                return False
        return True

    def admits(self, rules: Mapping[str, Rule], component: Region, is_test: bool) -> bool:
        """Returns whether a component may have these rules in that split."""
        return all((rules[name].name != self.rule) == is_test for name in self.governed(component))


REGIMES = {
    "color": Regime(("color",)),
    "position": Regime(("position",)),
    "size": Regime(("size",)),
    "type": Regime(("type",)),
    "color-size": Regime(("color", "size")),
    "color-type": Regime(("color", "type")),
    "size-type": Regime(("size", "type")),
    "color-progression": Regime(("color",), "Progression"),
    "color-arithmetic": Regime(("color",), "Arithmetic"),
    "color-distributethree": Regime(("color",), "Distribute_Three"),
}


def withheld_in(folder: str) -> list[str]:
    """Returns the attributes whose rules are withheld, if a folder is named after a regime."""
    regime = REGIMES.get(plain_name(folder))
    if regime is None:
        return []
    if "position" in regime.attributes:  # Number and position share one rule.
        return ["number", *regime.attributes]
    return list(regime.attributes)


def regime_name(folder: str) -> str:
    """Returns the key in `REGIMES` of a regime that is named as its folder is."""
    name = plain_name(folder)
    if name not in REGIMES:
        raise unknown("data.regime of A-I-RAVEN", folder, REGIMES)
    return name


def name_of(layout: Layout, number: int) -> str:
    """Returns a problem's path in the original folder layout."""
    return f"{layout.folder}/RAVEN_{number}_{split_of(number)}.npz"


@dataclasses.dataclass(frozen=True)
class RavenGenerator:
    """Makes problems in symbols, and draws their panels.

    Attributes:
      seed: With a problem's layout and number, decides everything about it.
      answers: How wrong answers are made: `i-raven`, `raven` or `raven-fair`. The context
        and the right answer are the same for all three.
      held_out: Nothing, or an (attribute, rule) pair that every test problem has and no
        other problem has.
      relations: 0, or the k of Rel-k: how many of an object's attributes follow a rule.
      columns: Whether the rules hold down the columns.
      appearance: The changes to how problems are drawn. See `appearance.CHANGES`.
      varied: Each problem draws its own `answers`, `relations`, `columns` and `appearance`.
      mesh: Whether lines with a rule of their own lie over the panels, as in I-RAVEN-Mesh. With
        `varied`, they do so in a quarter of the problems.
      regime: Nothing, or a regime of A-I-RAVEN. See `REGIMES`.
      unruled: How often Rel-k draws an attribute that has no rule. Nothing means for every panel.
        With `cell`, the candidates share one draw, and with `problem` all panels do.
    """

    seed: int = 0
    answers: str = "i-raven"
    held_out: tuple[str, ...] = ()
    relations: int = 0
    columns: bool = False
    appearance: tuple[str, ...] = ()
    varied: bool = False
    mesh: bool = False
    regime: str = ""
    unruled: str = ""

    def __post_init__(self) -> None:
        object.__setattr__(self, "appearance", checked(self.appearance))
        if self.regime:
            object.__setattr__(self, "regime", regime_name(self.regime))
        has_other_answers = self.answers != "i-raven"
        kinds = (self.relations, self.columns, self.appearance, self.held_out, self.regime)
        if self.varied and (has_other_answers or any(kinds)):
            raise UserError(
                "varied draws each problem's kind, so it takes no other kind of problem."
            )
        if self.answers not in ANSWERS:
            raise unknown("kind of answers", self.answers, ANSWERS)
        if self.held_out:
            if len(self.held_out) != 2:
                raise UserError("held_out takes an attribute and a rule, as in color,Progression.")
            attribute, rule = self.held_out
            if attribute not in ATTRIBUTES:
                raise unknown("held-out attribute", attribute, ATTRIBUTES)
            if rule not in RULES:
                raise unknown("held-out rule", rule, RULES)
        if self.relations not in range(len(LOOKS) + 1):
            raise UserError(f"relations must be 1, 2 or 3 (0 is off), not {self.relations}.")
        if self.relations and (self.held_out or has_other_answers):
            raise UserError("Rel-k has its own answers: use relations without answers or held_out.")
        if self.relations and (self.mesh or self.regime):
            raise UserError("Rel-k has its own rules: use relations without mesh or regime.")
        if self.unruled and self.unruled not in _UNRULED:
            raise unknown("value of unruled", self.unruled, _UNRULED)
        if self.unruled and not self.relations:
            raise UserError("unruled is for Rel-k, so it needs relations.")
        if self.held_out and self.regime:
            raise UserError("held_out and regime both keep rules for the test. Choose one.")

    def describe(self) -> str:
        """Returns the kind of data, in words."""
        if self.varied:
            text = "problems of every kind"
        elif self.relations:
            text = f"Rel-{self.relations}"
        else:
            text = self.answers.upper()
        if self.unruled:
            text += f" with unruled attributes drawn {_UNRULED[self.unruled]}"
        if self.mesh:
            text += ", some with a mesh" if self.varied else " with a mesh"
        if self.held_out:
            attribute, rule = self.held_out
            text += f" with {rule} on {attribute} held out"
        if self.regime:
            text += f", in A-I-RAVEN's regime {self.regime}"
        if self.columns:
            text += ", rules down the columns"
        if self.appearance:
            text += f", changed in {'/'.join(self.appearance)}"
        return f"generated {text}, seed {self.seed}"

    def identity(self) -> dict[str, Any]:
        """Returns the settings whose digest names a prepared dataset.

        Most count only when they are on, so that a new setting renames no stored dataset.
        """
        settings = dataclasses.asdict(self)
        return {name: x for name, x in settings.items() if x or name in _ALWAYS_IN_NAME}

    def check(self, layout: Layout) -> None:
        """Refuses a layout for which no problem could ever be drawn."""
        if self.relations and not _has_single_slots(layout):
            raise UserError(f"Rel-k needs Center, L-R, U-D or O-IC, not the layout {layout.name}.")
        if self.mesh and layout.is_random and not self.varied:
            raise UserError("A mesh cannot lie over Random: the files have no room for its rule.")
        if self.regime and not all(map(REGIMES[self.regime].suits, layout.components)):
            raise UserError(f"{layout.name} has too few levels for {self.regime}.")
        if self.held_out and not self._can_hold_out(layout):
            attribute, rule = self.held_out
            raise UserError(f"Cannot hold out {rule} on {attribute}: {layout.name} never has it.")

    def problem(self, layout: Layout, number: int) -> Problem:
        """Returns one problem of a layout."""
        if self.varied:
            return self._variant(layout, number).problem(layout, number)
        self.check(layout)
        rng = self._rng(layout, number)
        if self.mesh:
            layout = with_mesh(layout)
        for _ in range(_ATTEMPTS):
            with contextlib.suppress(TooFewEdits):
                problem = self._problem(rng, layout, is_test=split_of(number) == "test")
                if not (layout.is_random and _hides_a_cycle(problem)):
                    return problem.transposed() if self.columns else problem
        raise UserError(f"The objects of {layout.name} vary too little to give eight candidates.")

    def panels(self, problem: Problem, number: int) -> Panels:
        """Draws the problem that has this number."""
        own = self._variant(problem.layout, number) if self.varied else self
        rng = np.random.default_rng(self._rng(problem.layout, number, "/look").getrandbits(64))
        return draw_changed(problem, own.appearance, rng)

    def _rng(self, layout: Layout, number: int, purpose: str = "") -> Random:
        return Random(f"{self.seed}/{layout.folder}/{number}{purpose}")

    def _variant(self, layout: Layout, number: int) -> "RavenGenerator":
        """Returns the generator of one varied problem."""
        rng = self._rng(layout, number, "/kind")
        is_rel = _has_single_slots(layout.bare) and rng.random() < _REL_SHARE
        (kind,) = rng.choices(list(_APPEARANCE_SHARES), list(_APPEARANCE_SHARES.values()))
        changes = []
        if kind == "changed":
            changes = [name for name in ALL if rng.random() < _CHANGE_SHARE]
        elif kind == "coarse":
            changes = ["coarse"]
        answers = "i-raven" if is_rel else rng.choice(list(ANSWERS))
        relations = rng.randint(1, 2)  # It is drawn for every problem, as the seeds require.
        can_have_mesh = self.mesh and not is_rel and not layout.is_random
        return RavenGenerator(
            self.seed,
            answers=answers,
            relations=relations if is_rel else 0,
            columns=rng.random() < _COLUMN_SHARE,
            appearance=tuple(changes),
            mesh=can_have_mesh and rng.random() < _MESH_SHARE,
        )

    def _problem(self, rng: Random, layout: Layout, is_test: bool) -> Problem:
        layout, plans = self._plans(rng, layout, is_test)
        matrices = [c.sample(rng, plan) for c, plan in zip(layout.components, plans, strict=True)]
        *context, right = zip(*matrices, strict=True)
        make_answers = partial_answers if self.relations else ANSWERS[self.answers]
        right, *candidates = make_answers(rng, layout, plans, right)
        rng.shuffle(candidates)
        target = rng.randrange(len(candidates) + 1)
        candidates.insert(target, right)
        if self.unruled:
            candidates = [_with_unruled_of(right, scene, plans) for scene in candidates]
        if self.unruled == "problem":
            context = [_with_unruled_of(right, scene, plans) for scene in context]
        return Problem(
            layout,
            scenes=(*context, *candidates),
            rules=tuple(plan.rule_names() for plan in plans),
            uniform=tuple(plan.uniform for plan in plans),
            target=target,
        )

    def _plans(self, rng: Random, layout: Layout, is_test: bool) -> tuple[Layout, list[Plan]]:
        """Draws rules until a held-out pair is among them for a test problem, and for no other."""
        while True:
            if layout.is_random:
                layout = random_layout(rng)
            plans = [self._plan(rng, component, is_test) for component in layout.components]
            if not self.held_out or is_test == any(map(self._has_held_out, plans)):
                return layout, plans

    def _plan(self, rng: Random, component: Component, is_test: bool) -> Plan:
        rules = _chosen_rules(rng, component)
        while self.regime and not REGIMES[self.regime].admits(rules, component, is_test):
            rules = _chosen_rules(rng, component)
        if self.relations:
            looks = [look for look in LOOKS if len(component.levels(look)) > 1]
            for look in rng.sample(looks, max(len(looks) - self.relations, 0)):
                del rules[look]
        return Plan(component, rules, uniform=component.is_overlay or rng.random() < _UNIFORM_SHARE)

    def _can_hold_out(self, layout: Layout) -> bool:
        if layout.is_random:
            layout = find_layout("3x3")  # It can have every rule that a random layout can.
        return any(
            self._is_held_out(rule, component)
            for component in layout.components
            for attribute in ("number", *LOOKS)
            for rule in options(component, attribute)
        )

    def _has_held_out(self, plan: Plan) -> bool:
        return any(self._is_held_out(rule, plan.component) for rule in plan.rules.values())

    def _is_held_out(self, rule: Rule, component: Region) -> bool:
        """Returns whether a rule is the held-out one, on an attribute that can vary."""
        attribute, name = self.held_out
        # A constant number of objects also keeps its positions.
        on_both = attribute == "position" and rule == Rule("Constant", "number")
        matches = rule.name == name and (rule.attribute == attribute or on_both)
        return matches and len(component.levels(attribute)) > 1


def _chosen_rules(rng: Random, component: Component) -> dict[str, Rule]:
    """Refuses what a user's component may choose, but labels and wrong answers cannot express."""
    rules = component.choose_rules(rng)
    where = f"{type(component).__name__}.choose_rules"
    if rules.keys() != {"number", *LOOKS}:
        raise UserError(f"{where} must give a rule for each of number, {', '.join(LOOKS)}.")
    for key, rule in rules.items():
        if rule.name not in RULES:
            raise UserError(
                f"{where} gives the rule {rule.name!r}, but RAVEN's labels have only "
                f"{', '.join(RULES)}.\n"
                "Use one of those names, or make a dataset of your own with register_dataset."
            )
        if rule.attribute != key and (key, rule.attribute) != ("number", "position"):
            raise UserError(f"{where} gives a rule on {rule.attribute!r} as that of {key}.")
    return rules


def _with_unruled_of(source: Scene, scene: Scene, plans: Sequence[Plan]) -> Scene:
    """Returns a scene whose attributes without a rule have the levels that they have in another."""
    groups = []
    for plan, (model,), (shape,) in zip(plans, source, scene, strict=True):
        levels = {look: getattr(model, look) for look in LOOKS if look not in plan.rules}
        groups.append((shape._replace(**levels),))
    return tuple(groups)


def _has_single_slots(layout: Layout) -> bool:
    return not layout.is_random and all(len(c.slots) == 1 for c in layout.components)


def _hides_a_cycle(problem: Problem) -> bool:
    """Returns whether objects move through slots that the context hides, so none could follow."""
    for index, component in enumerate(problem.layout.components):
        shown = {shape.slot for scene in problem.scenes[:CONTEXT] for shape in scene[index]}
        moves = problem.rules[index].get("position") == "Progression"
        if moves and len(shown) < len(component.slots):
            return True
    return False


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
