"""A RAVEN problem in symbols, and the arrays that store it in a prepared example."""

import dataclasses
from collections.abc import Collection, Mapping

import numpy as np
from jaxtyping import Int8, UInt8

from data_builders.raven import mesh
from data_builders.raven.layouts import (
    KNOWN,
    MOST_COMPONENTS,
    MOST_PARTS,
    MOST_SLOTS,
    RANDOM,
    Layout,
)
from data_builders.raven.lines import with_mesh
from data_builders.raven.random_layouts import layout_of
from data_builders.raven.scenes import ATTRIBUTES, RULES, Scene, Shape
from scl_jax.core.examples import ABSENT, Example, Verdict
from scl_jax.core.geometry import CONTEXT, PANELS, STANDARD

_MATRIX_ROWS = 4  # Of `meta_matrix`, for each component. Number and position share one.


@dataclasses.dataclass(frozen=True)
class Problem:
    """Everything about a problem but its pixels.

    Attributes:
      scenes: Eight context panels, then eight candidates.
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
        return mesh.PLACE if self.layout.components[component].is_overlay else component

    def to_arrays(self) -> Example:
        """Returns the labels of a prepared example."""
        labels = unlabelled(["slots"] * self.layout.is_random)
        for index, part in enumerate(self.layout.components if self.layout.is_random else ()):
            labels["slots"][index, : len(part.slots)] = [(*x, part.side) for x in part.slots]
        if self.columns:
            labels["columns"] = np.ones(1, np.int8)
        below = len(self.layout.bare.components)
        for panel, scene in enumerate(self.scenes):
            for component, group in enumerate(scene[:below]):
                for shape in group:
                    labels["objects"][panel, component, shape.slot] = shape[1:]
        for component, rules in enumerate(self.rules):
            first_row = _MATRIX_ROWS * self.place_of(component)
            for attribute, rule in rules.items():
                column = ATTRIBUTES.index(attribute)
                bits = [RULES.index(rule), len(RULES) + column]
                labels["meta_matrix"][first_row + max(column - 1, 0), bits] = 1
        labels["rules"] = rules_of(labels["meta_matrix"], len(labels["rules"]))
        labels["uniform"][:below] = self.uniform[:below]
        if self.layout.has_overlay:
            slots = [[line.slot for line in scene[below]] for scene in self.scenes]
            labels |= mesh.labels(self.rules[below], slots)
        return labels | {"layout": self.layout.index, "target": self.target}

    @classmethod
    def from_arrays(cls, example: Example) -> "Problem":
        """Returns the problem of a prepared example that has object labels."""
        if example["layout"] == RANDOM.index:
            parts = [[x for x in part if x[2] > 0] for part in example["slots"].tolist()]
            layout = layout_of(
                [([tuple(x[:2]) for x in part], part[0][2]) for part in parts if part]
            )
        else:
            layout = KNOWN[int(example["layout"])]
        components = len(layout.components)
        scenes = tuple(
            tuple(
                tuple(Shape(slot, *at) for slot, at in enumerate(group) if at[0] != ABSENT)
                for group in scene[:components]
            )
            for scene in example["objects"].tolist()
        )
        rules = tuple(
            {name: RULES[r] for name, r in zip(ATTRIBUTES, row, strict=True) if r != ABSENT}
            for row in example["rules"][:components]
        )
        uniform = tuple(bool(flag) for flag in example["uniform"][:components])
        if mesh.is_in(example):
            layout = with_mesh(layout)
            scenes = tuple((*x, y) for x, y in zip(scenes, mesh.groups_in(example), strict=True))
            rules, uniform = (*rules, mesh.rules_in(example)), (*uniform, True)
        columns = bool(np.any(example.get("columns", 0)))
        return cls(layout, scenes, rules, uniform, int(example["target"]), columns)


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
    optional = {
        "slots": np.full((components, MOST_SLOTS, 3), ABSENT, np.float64),
        "columns": np.zeros(1, np.int8),
    }
    labels = {
        "layout": ABSENT,
        "rules": np.full((components, len(ATTRIBUTES)), ABSENT, np.int8),
        "meta_matrix": np.zeros((12, 9), np.uint8),
        "objects": np.full((PANELS, components, MOST_SLOTS, 4), ABSENT, np.int8),
        "uniform": np.full(components, ABSENT, np.int8),
    } | {name: x for name, x in optional.items() if name in further}
    return labels | mesh.unlabelled() if "mesh_rules" in further else labels


def laid_over(blank: Example, labels: Example) -> Example:
    """Returns a dataset's blank labels, filled in with an example's, which may be smaller."""
    filled = blank | labels
    for name in blank.keys() & labels.keys():
        if np.ndim(blank[name]) and blank[name].shape != labels[name].shape:
            filled[name] = blank[name].copy()
            filled[name][tuple(map(slice, labels[name].shape))] = labels[name]
    return filled


def rules_of(
    meta_matrix: UInt8[np.ndarray, "row 9"], components: int = MOST_COMPONENTS
) -> Int8[np.ndarray, "component 5"]:
    """Returns the rule on each attribute of each component, as an index into `RULES`."""
    rules = np.full((components, len(ATTRIBUTES)), ABSENT, np.int8)
    for row, bits in enumerate(meta_matrix[: components * _MATRIX_ROWS]):
        if bits[:4].any():
            rules[row // _MATRIX_ROWS, bits[4:] != 0] = bits[:4].argmax()
    return rules
