"""A RAVEN problem in symbols, and the arrays that store it in a prepared example."""

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Int8, UInt8

from data_builders.layouts import LAYOUTS, Layout

SPLITS = ("train", "val", "test")
RULES = ("Constant", "Progression", "Arithmetic", "Distribute_Three")
ATTRIBUTES = ("number", "position", "type", "size", "color")
LOOKS = ATTRIBUTES[2:]  # The attributes that each object has for itself.
ABSENT = -1

Example = dict[str, Any]


class Shape(NamedTuple):
    """One object: its slot, and the level of each attribute."""

    slot: int
    type: int
    size: int
    color: int
    angle: int


Group = tuple[Shape, ...]  # The objects of one component in one panel.
Scene = tuple[Group, ...]  # One panel.


@dataclasses.dataclass(frozen=True)
class Problem:
    """Everything about a problem but its pixels.

    Attributes:
      scenes: Eight context panels, then eight candidates.
      rules: For each component, the rule on each attribute that has one.
      uniform: For each component, whether its objects are alike.
      target: The index of the right candidate.
    """

    layout: Layout
    scenes: tuple[Scene, ...]
    rules: tuple[Mapping[str, str], ...]
    uniform: tuple[bool, ...]
    target: int

    def to_arrays(self) -> Example:
        """Returns the labels of a prepared example."""
        labels = unlabelled()
        for panel, scene in enumerate(self.scenes):
            for component, group in enumerate(scene):
                for shape in group:
                    labels["objects"][panel, component, shape.slot] = shape[1:]
        for component, rules in enumerate(self.rules):
            for attribute, rule in rules.items():
                column = ATTRIBUTES.index(attribute)
                bits = [RULES.index(rule), len(RULES) + column]
                labels["rules"][component, column] = bits[0]
                labels["meta_matrix"][4 * component + max(column - 1, 0), bits] = 1
        labels["uniform"][: len(self.uniform)] = self.uniform
        return labels | {"layout": LAYOUTS.index(self.layout), "target": self.target}

    @classmethod
    def from_arrays(cls, example: Example) -> "Problem":
        """Returns the problem of a prepared example that has object labels."""
        layout = LAYOUTS[example["layout"]]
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
        return cls(layout, scenes, rules, uniform, int(example["target"]))


def unlabelled() -> Example:
    """Returns the labels of an example about which nothing is known."""
    return {
        "layout": ABSENT,
        "rules": np.full((2, len(ATTRIBUTES)), ABSENT, np.int8),
        "meta_matrix": np.zeros((12, 9), np.uint8),
        "objects": np.full((16, 2, 9, 4), ABSENT, np.int8),
        "uniform": np.full(2, ABSENT, np.int8),
    }


def rules_of(meta_matrix: UInt8[np.ndarray, "row 9"]) -> Int8[np.ndarray, "2 5"]:
    """Returns the rule on each attribute of each component, as an index into `RULES`."""
    rules = unlabelled()["rules"]
    for row, bits in enumerate(meta_matrix[:8]):
        if bits[:4].any():
            rules[row // 4, bits[4:] != 0] = bits[:4].argmax()
    return rules
