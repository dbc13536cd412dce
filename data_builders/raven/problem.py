"""A RAVEN problem in symbols, and the arrays that store it in a prepared example."""

import dataclasses
from collections.abc import Collection, Mapping

import numpy as np
from jaxtyping import Int8, UInt8

from data_builders.raven.layouts import (
    KNOWN,
    MOST_COMPONENTS,
    MOST_PARTS,
    MOST_SLOTS,
    RANDOM,
    Layout,
)
from data_builders.raven.lines import (
    MESH_PLACE,
    blank_mesh_labels,
    has_mesh,
    mesh_groups_in,
    mesh_labels,
    mesh_rules_in,
    with_mesh,
)
from data_builders.raven.random_layouts import layout_of_boxes
from data_builders.raven.scenes import ATTRIBUTES, RULES, Group, Scene, Shape
from scl_jax.core.examples import ABSENT, Example, Verdict
from scl_jax.core.geometry import CONTEXT, PANELS, STANDARD

# The files' `meta_matrix` has four rows for each of three components. A row has a bit for each
# rule, and then a bit for each attribute. Number and position share a row.
_ROW_OF = {"number": 0, "position": 0, "type": 1, "size": 2, "color": 3}
ROWS_PER_COMPONENT = 4
META_MATRIX_SHAPE = (MOST_PARTS * ROWS_PER_COMPONENT, len(RULES) + len(ATTRIBUTES))
_STORED_LEVELS = len(Shape._fields) - 1  # An object's slot is its place in the array.


@dataclasses.dataclass(frozen=True)
class Problem:
    """Everything about a problem but its pixels.

    Attributes:
      scenes: The context panels, then the candidates.
      rules: For each component, the rule on each attribute that has one.
      uniform: For each component, whether its objects are alike.
      target: The index of the right candidate.
      columns: Whether the rules hold down the columns, and not along the rows.
    """

    layout: Layout
    scenes: tuple[Scene, ...]
    rules: tuple[Mapping[str, str], ...]
    uniform: tuple[bool, ...]
    target: int
    columns: bool = False

    def transposed(self) -> "Problem":
        """Returns the same problem with its rows and columns exchanged."""
        scenes = tuple(self.scenes[panel] for panel in STANDARD.transposed())
        return dataclasses.replace(self, scenes=scenes, columns=not self.columns)

    def place_of(self, component: int) -> int:
        """Returns where a component stands in the arrays of a file."""
        return MESH_PLACE if self.layout.components[component].is_overlay else component

    def to_arrays(self) -> Example:
        """Returns the labels of a prepared example."""
        labels = unlabelled(["slots"] if self.layout.is_random else [])
        if self.layout.is_random:
            for index, part in enumerate(self.layout.components):
                labels["slots"][index, : len(part.slots)] = [(*x, part.side) for x in part.slots]
        if self.columns:
            labels["columns"] = np.ones(1, np.int8)
        below = len(self.layout.bare.components)
        for panel, scene in enumerate(self.scenes):
            for component, group in enumerate(scene[:below]):
                for shape in group:
                    labels["objects"][panel, component, shape.slot] = shape[1:]
        for component, rules in enumerate(self.rules):
            first_row = ROWS_PER_COMPONENT * self.place_of(component)
            for attribute, rule in rules.items():
                bits = [RULES.index(rule), len(RULES) + ATTRIBUTES.index(attribute)]
                labels["meta_matrix"][first_row + _ROW_OF[attribute], bits] = 1
        labels["rules"] = rules_of(labels["meta_matrix"], len(labels["rules"]))
        labels["uniform"][:below] = self.uniform[:below]
        if self.layout.has_overlay:
            slots = [[line.slot for line in scene[below]] for scene in self.scenes]
            labels |= mesh_labels(self.rules[below], slots)
        return labels | {"layout": self.layout.index, "target": self.target}

    @classmethod
    def from_arrays(cls, example: Example) -> "Problem":
        """Returns the problem of a prepared example that has object labels."""
        if example["layout"] == RANDOM.index:
            parts = [
                [box for box in part if ABSENT not in box] for part in example["slots"].tolist()
            ]
            layout = layout_of_boxes([part for part in parts if part])
        else:
            layout = KNOWN[int(example["layout"])]
        components = len(layout.components)
        scenes = tuple(
            tuple(map(_group_in, scene[:components])) for scene in example["objects"].tolist()
        )
        rules = tuple(
            {name: RULES[r] for name, r in zip(ATTRIBUTES, row, strict=True) if r != ABSENT}
            for row in example["rules"][:components]
        )
        uniform = tuple(bool(flag) for flag in example["uniform"][:components])
        if has_mesh(example):
            layout = with_mesh(layout)
            scenes = tuple((*x, y) for x, y in zip(scenes, mesh_groups_in(example), strict=True))
            rules, uniform = (*rules, mesh_rules_in(example)), (*uniform, True)
        columns = bool(np.any(example.get("columns", 0)))
        return cls(layout, scenes, rules, uniform, int(example["target"]), columns)


def _group_in(slots: list[list[int]]) -> Group:
    """Returns a component's objects, given the stored levels of each of its slots."""
    return tuple(Shape(slot, *levels) for slot, levels in enumerate(slots) if ABSENT not in levels)


def check(problem: Problem) -> Verdict:
    """Tries each candidate against each stated rule."""
    broken = [broken_rules(problem, candidate) for candidate in problem.scenes[CONTEXT:]]
    fitting = tuple(index for index, rules in enumerate(broken) if not rules)
    return Verdict(broken[problem.target], fitting)


def broken_rules(problem: Problem, candidate: Scene) -> tuple[tuple[int, str], ...]:
    """Returns the (component, attribute) pairs whose rule a candidate breaks."""
    if problem.columns:
        problem = problem.transposed()
    matrices = list(zip(*problem.scenes[:CONTEXT], candidate, strict=True))
    components, uniform = problem.layout.components, problem.uniform
    return tuple(
        (k, attribute)
        for k, rules in enumerate(problem.rules)
        for attribute in rules
        if not components[k].check(matrices[k], attribute, rules, uniform[k])
    )


def unlabelled(further: Collection[str] = ()) -> Example:
    """Returns the labels of an example about which nothing is known.

    Args:
      further: Those of `slots`, `columns` and `mesh_rules` that its dataset has. With `slots`,
        which is for random layouts, the other labels have room for a third component.
    """
    components = MOST_PARTS if "slots" in further else MOST_COMPONENTS
    labels = {
        "layout": ABSENT,
        "rules": np.full((components, len(ATTRIBUTES)), ABSENT, np.int8),
        "meta_matrix": np.zeros(META_MATRIX_SHAPE, np.uint8),
        "objects": np.full((PANELS, components, MOST_SLOTS, _STORED_LEVELS), ABSENT, np.int8),
        "uniform": np.full(components, ABSENT, np.int8),
    }
    if "slots" in further:  # Each has a row, a column and a side.
        labels["slots"] = np.full((components, MOST_SLOTS, 3), ABSENT, np.float64)
    if "columns" in further:
        labels["columns"] = np.zeros(1, np.int8)
    if "mesh_rules" in further:
        labels |= blank_mesh_labels()
    return labels


def laid_over(blank: Example, labels: Example) -> Example:
    """Returns a dataset's blank labels, filled in with an example's, which may be smaller."""
    filled = blank | labels
    for name in blank.keys() & labels.keys():
        if np.ndim(blank[name]) and blank[name].shape != labels[name].shape:
            filled[name] = blank[name].copy()
            corner = tuple(slice(0, length) for length in labels[name].shape)
            filled[name][corner] = labels[name]
    return filled


def rules_of(
    meta_matrix: UInt8[np.ndarray, "row bit"], components: int
) -> Int8[np.ndarray, "component attribute"]:
    """Returns the rule on each attribute of each component, as an index into `RULES`."""
    rules = np.full((components, len(ATTRIBUTES)), ABSENT, np.int8)
    for row, bits in enumerate(meta_matrix[: components * ROWS_PER_COMPONENT]):
        rule_bits, attribute_bits = bits[: len(RULES)], bits[len(RULES) :]
        if rule_bits.any():
            rules[row // ROWS_PER_COMPONENT, attribute_bits != 0] = rule_bits.argmax()
    return rules
