"""The mesh of I-RAVEN-Mesh (Małkiński and Mańdziuk 2025), and the labels that store it."""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from typing import ClassVar

import cv2
import numpy as np
from jaxtyping import UInt8

from data_builders.raven.checker import holds
from data_builders.raven.drawing import SIDE
from data_builders.raven.layouts import Component, Layout
from data_builders.raven.scenes import LOOKS, RULES, Group, Shape
from scl_jax.core.examples import ABSENT, Example
from scl_jax.core.geometry import PANELS

NEAR, MIDDLE, FAR = 0.08, 0.5, 0.92  # The lattice's rows and columns, as fractions of the panel.
LINE = Shape(slot=0, type=6, size=0, color=0, angle=0)  # All lines look alike.

# From a row and a column to a row and a column. Three slots on is a quarter turn anticlockwise.
ENDS = (
    (NEAR, NEAR, MIDDLE, NEAR),
    (MIDDLE, NEAR, FAR, NEAR),
    (MIDDLE, NEAR, MIDDLE, MIDDLE),
    (FAR, NEAR, FAR, MIDDLE),
    (FAR, MIDDLE, FAR, FAR),
    (MIDDLE, MIDDLE, FAR, MIDDLE),
    (MIDDLE, FAR, FAR, FAR),
    (NEAR, FAR, MIDDLE, FAR),
    (MIDDLE, MIDDLE, MIDDLE, FAR),
    (NEAR, MIDDLE, NEAR, FAR),
    (NEAR, NEAR, NEAR, MIDDLE),
    (NEAR, MIDDLE, MIDDLE, MIDDLE),
)
_QUARTER_TURN = len(ENDS) // 4  # In slots.
_THICKNESS = 2  # As OpenCV counts it: three pixels.

_SLOTS = len(ENDS)
MESH_ATTRIBUTES = ("number", "position")  # A line has no others.
MESH_PLACE = 2  # In a file's arrays the mesh is the third component, however many have shapes.


class Lines(Component):
    """A component whose slots are the edges of a lattice. Only number and position can vary."""

    is_overlay: ClassVar[bool] = True
    most_drawn: ClassVar[int | None] = 9
    types: ClassVar[range] = range(LINE.type, LINE.type + 1)
    angles: ClassVar[int] = 1

    def stride(self, step: int) -> int:
        """A progression turns the lines by a quarter, however large its step."""
        return _QUARTER_TURN * int(np.sign(step))

    def box(self, slot: int) -> list[float]:
        return list(ENDS[slot])

    def slot_at(self, box: Sequence[float]) -> int:
        return ENDS.index(tuple(box))

    def draw(self, ink: UInt8[np.ndarray, "side side"], shape: Shape) -> None:
        top, left, bottom, right = (int(SIDE * x) for x in ENDS[shape.slot])
        cv2.line(ink, (left, top), (right, bottom), (255,), _THICKNESS)

    def check(
        self, groups: Sequence[Group], attribute: str, rules: Mapping[str, str], uniform: bool
    ) -> bool:
        turns = (_QUARTER_TURN, -_QUARTER_TURN)
        return attribute in LOOKS or holds(groups, attribute, rules, uniform, len(ENDS), turns)


_CENTRES = tuple(((top + bottom) / 2, (left + right) / 2) for top, left, bottom, right in ENDS)
MESH = Lines("Mesh", "Mesh_Layout", _CENTRES, size=range(1), color=range(1))


def with_mesh(layout: Layout) -> Layout:
    """Returns the layout with the mesh as its last component. It keeps its name and its index."""
    return dataclasses.replace(layout, components=(*layout.bare.components, MESH))


def blank_mesh_labels() -> Example:
    """Returns the further labels of a dataset with a mesh, for a problem that has none."""
    return {
        "mesh_rules": np.full(len(MESH_ATTRIBUTES), ABSENT, np.int8),
        "mesh_lines": np.full((PANELS, _SLOTS), ABSENT, np.int8),
    }


def mesh_labels(rules: Mapping[str, str], slots: Sequence[Iterable[int]]) -> Example:
    """Returns the labels, given the rules by attribute and the slots of each panel's lines."""
    lines = np.zeros((PANELS, _SLOTS), np.int8)
    for panel, own in zip(lines, slots, strict=True):
        panel[list(own)] = 1
    indices = [RULES.index(rules[name]) if name in rules else ABSENT for name in MESH_ATTRIBUTES]
    return {"mesh_rules": np.array(indices, np.int8), "mesh_lines": lines}


def has_mesh(example: Example) -> bool:
    """Returns whether an example lists the lines of a mesh."""
    return "mesh_lines" in example and bool((example["mesh_lines"] != ABSENT).any())


def mesh_groups_in(example: Example) -> list[Group]:
    """Returns the lines of each panel."""
    slots = (np.flatnonzero(panel).tolist() for panel in example["mesh_lines"])
    return [tuple(LINE._replace(slot=slot) for slot in own) for own in slots]


def mesh_rules_in(example: Example) -> dict[str, str]:
    """Returns the mesh's rules as its files state them, with every look as Constant."""
    pairs = zip(MESH_ATTRIBUTES, example["mesh_rules"], strict=True)
    rules = {name: RULES[index] for name, index in pairs if index != ABSENT}
    return rules | dict.fromkeys(LOOKS, "Constant")
