"""The labels in which a prepared example stores the mesh of I-RAVEN-Mesh."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from data_builders.raven.lines import LINE, MESH
from data_builders.raven.scenes import LOOKS, RULES, Group
from scl_jax.core.examples import ABSENT, Example
from scl_jax.core.geometry import PANELS

SLOTS = len(MESH.slots)
ATTRIBUTES = ("number", "position")  # A line has no others.
PLACE = 2  # In a file's arrays the mesh is the third component, however many have shapes.


def unlabelled() -> Example:
    """Returns the further labels of a dataset with a mesh, for a problem that has none."""
    return {
        "mesh_rules": np.full(len(ATTRIBUTES), ABSENT, np.int8),
        "mesh_lines": np.full((PANELS, SLOTS), ABSENT, np.int8),
    }


def labels(rules: Mapping[str, str], slots: Sequence[Iterable[int]]) -> Example:
    """Returns the labels, given the rules by attribute and the slots of each panel's lines."""
    lines = np.zeros((PANELS, SLOTS), np.int8)
    for panel, own in zip(lines, slots, strict=True):
        panel[list(own)] = 1
    indices = [RULES.index(rules[name]) if name in rules else ABSENT for name in ATTRIBUTES]
    return {"mesh_rules": np.array(indices, np.int8), "mesh_lines": lines}


def is_in(example: Example) -> bool:
    """Returns whether an example lists the lines of a mesh."""
    return "mesh_lines" in example and bool((example["mesh_lines"] != ABSENT).any())


def groups_in(example: Example) -> list[Group]:
    """Returns the lines of each panel."""
    slots = (np.flatnonzero(panel).tolist() for panel in example["mesh_lines"])
    return [tuple(LINE._replace(slot=slot) for slot in own) for own in slots]


def rules_in(example: Example) -> dict[str, str]:
    """Returns the mesh's rules as its files state them, with every look as Constant."""
    pairs = zip(ATTRIBUTES, example["mesh_rules"], strict=True)
    rules = {name: RULES[index] for name, index in pairs if index != ABSENT}
    return rules | dict.fromkeys(LOOKS, "Constant")
