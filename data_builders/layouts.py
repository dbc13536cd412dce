"""The seven layouts of RAVEN (Zhang et al. 2019)."""

import dataclasses
import itertools
from collections.abc import Iterable

from data_builders.errors import unknown


@dataclasses.dataclass(frozen=True)
class Component:
    """A group of slots whose objects share four rules.

    Attributes:
      name: The component's node in the scene tree.
      arrangement: The name of the node below it.
      slots: Row and column of each centre, as fractions of the panel, in reading order.
      side: The side of a slot, as a fraction of the panel.
      size: The size levels that its objects can have; `color` likewise.
    """

    name: str
    arrangement: str
    slots: tuple[tuple[float, float], ...] = ((0.5, 0.5),)
    side: float = 1
    size: range = range(6)
    color: range = range(10)

    def levels(self, attribute: str) -> range:
        """Returns an attribute's levels. The level of a number is the count less one."""
        if attribute in ("number", "position"):
            return range(len(self.slots))
        return {"type": range(1, 6), "size": self.size, "color": self.color}[attribute]


@dataclasses.dataclass(frozen=True)
class Layout:
    """One or two components, with the names that papers and files give them."""

    name: str
    folder: str
    root: str
    components: tuple[Component, ...]

    @property
    def structure(self) -> list[str]:
        """The scene tree in pre-order, with `/` closing each node."""
        nodes = [node for c in self.components for node in (c.name, c.arrangement, "/", "/")]
        return ["Scene", self.root, *nodes, "/", "/"]


def _grid(*centres: float) -> tuple[tuple[float, float], ...]:
    return tuple(itertools.product(centres, centres))


def _half(name: str, row: float, column: float) -> Component:
    return Component(name, f"{name}_Center_Single", ((row, column),), 0.5)


_OUTER = Component("Out", "Out_Center_Single", size=range(3, 6), color=range(1))

# A prepared example stores its layout as an index into this tuple.
LAYOUTS = (
    Layout("Center", "center_single", "Singleton", (Component("Grid", "Center_Single"),)),
    Layout(
        "2x2",
        "distribute_four",
        "Singleton",
        (Component("Grid", "Distribute_Four", _grid(0.25, 0.75), 0.5),),
    ),
    Layout(
        "3x3",
        "distribute_nine",
        "Singleton",
        (Component("Grid", "Distribute_Nine", _grid(0.16, 0.5, 0.83), 0.33),),
    ),
    Layout(
        "L-R",
        "left_center_single_right_center_single",
        "Left_Right",
        (_half("Left", 0.5, 0.25), _half("Right", 0.5, 0.75)),
    ),
    Layout(
        "U-D",
        "up_center_single_down_center_single",
        "Up_Down",
        (_half("Up", 0.25, 0.5), _half("Down", 0.75, 0.5)),
    ),
    Layout(
        "O-IC",
        "in_center_single_out_center_single",
        "Out_In",
        (_OUTER, Component("In", "In_Center_Single", side=0.33)),
    ),
    Layout(
        "O-IG",
        "in_distribute_four_out_center_single",
        "Out_In",
        (_OUTER, Component("In", "In_Distribute_Four", _grid(0.42, 0.58), 0.15, range(2, 6))),
    ),
)


def find_layout(name: str) -> Layout:
    """Returns the layout with this short name or folder name, in any letter case."""
    for layout in LAYOUTS:
        if name.lower() in (layout.name.lower(), layout.folder):
            return layout
    raise unknown("layout", name, (layout.name for layout in LAYOUTS))


def find_layouts(names: Iterable[str]) -> list[Layout]:
    """Returns the named layouts, once each and in the usual order."""
    return sorted(set(map(find_layout, names)), key=LAYOUTS.index)
