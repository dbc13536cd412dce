"""The labels of I-RAVEN-Mesh (Małkiński and Mańdziuk 2025), which lays lines over every panel."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np
from jaxtyping import UInt8

from data_builders.common.examples import ABSENT, PANELS, Example
from data_builders.raven.problem import rules_of
from data_builders.raven.scenes import RULES

NEAR, MIDDLE, FAR = 0.08, 0.5, 0.92  # The lattice's lines, as fractions of the panel.
SLOTS = 12
ATTRIBUTES = ("number", "position")  # A line has no others.
_FIRST_ROW = 8  # Of the mesh, in `meta_matrix`.


def unlabelled() -> Example:
    """Returns the further labels of a dataset with a mesh, for a problem that has none."""
    return {
        "mesh_rules": np.full(len(ATTRIBUTES), ABSENT, np.int8),
        "mesh_lines": np.full((PANELS, SLOTS), ABSENT, np.int8),
    }


def in_matrix(meta_matrix: UInt8[np.ndarray, "12 9"]) -> Example:
    """Returns the mesh's rules, if there are any."""
    rules = rules_of(meta_matrix[_FIRST_ROW:])[0, : len(ATTRIBUTES)]
    return {"mesh_rules": rules} if (rules != ABSENT).any() else {}


def labels(rules: Mapping[str, str], slots: Sequence[Iterable[int]]) -> Example:
    """Returns the labels, given the rules by attribute and the slots of each panel's lines."""
    lines = np.zeros((PANELS, SLOTS), np.int8)
    for panel, own in zip(lines, slots, strict=True):
        panel[list(own)] = 1
    indices = [RULES.index(rules[name]) if name in rules else ABSENT for name in ATTRIBUTES]
    return {"mesh_rules": np.array(indices, np.int8), "mesh_lines": lines}
