"""Lines as a kind of component: the mesh of I-RAVEN-Mesh (Małkiński and Mańdziuk 2025)."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import ClassVar

import cv2
import numpy as np
from jaxtyping import UInt8

from data_builders.raven.checker import holds
from data_builders.raven.drawing import SIDE
from data_builders.raven.layouts import Component, Layout
from data_builders.raven.scenes import LOOKS, Group, Shape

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
