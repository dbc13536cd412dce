"""Layouts: the seven of RAVEN (Zhang et al. 2019), and any that a user adds."""

import dataclasses
import itertools
import zlib
from collections.abc import Iterable, Mapping, Sequence
from random import Random

import numpy as np
from jaxtyping import UInt8

from data_builders.raven.checker import holds
from data_builders.raven.drawing import GREYS, SIDE, SIZES, paste
from data_builders.raven.rules import Plan, Rule, draw_rules, fill_matrix
from data_builders.raven.scenes import Group, Region, Scene, Shape
from scl_jax.core.errors import UserError, unknown

MOST_COMPONENTS, MOST_SLOTS = 2, 9  # What a prepared example has room for.
MOST_PARTS = 3  # Of a random layout. A dataset that has any makes room for so many.


class Component(Region):
    """A region that holds shapes. Another kind of object is a subclass with its own methods."""

    def choose_rules(self, rng: Random) -> dict[str, Rule]:
        """Returns a rule for each attribute."""
        return draw_rules(rng, self)

    def sample(self, rng: Random, plan: Plan) -> list[Group]:
        """Returns objects for each cell of the matrix, which obey the plan's rules."""
        return fill_matrix(rng, plan)

    def draw(self, ink: UInt8[np.ndarray, "side side"], shape: Shape) -> None:
        """Lays one object on a panel of ink, in which white is 0."""
        paste(ink, self, shape)

    def check(
        self, groups: Sequence[Group], attribute: str, rules: Mapping[str, str], uniform: bool
    ) -> bool:
        """Returns whether the objects in a matrix's cells obey an attribute's rule."""
        return holds(groups, attribute, rules, uniform, len(self.slots))

    def box(self, slot: int) -> list[float]:
        """Returns a slot as the XML gives it."""
        return [*self.slots[slot], self.side, self.side]

    def slot_at(self, box: Sequence[float]) -> int:
        """Undoes `box`."""
        row, column, *_ = box
        return self.slots.index((row, column))


@dataclasses.dataclass(frozen=True)
class Layout:
    """Components, with the names that papers and files give them."""

    name: str
    folder: str
    root: str
    components: tuple[Component, ...]

    @property
    def index(self) -> int:
        """The number that a prepared example stores. A new layout's depends on its name alone."""
        if self.bare in LAYOUTS:
            return LAYOUTS.index(self.bare)
        return len(LAYOUTS) + zlib.crc32(self.name.encode()) // 4

    @property
    def has_overlay(self) -> bool:
        """Whether a component, such as the mesh, lies over the others."""
        return any(component.is_overlay for component in self.components)

    @property
    def bare(self) -> "Layout":
        """The layout without any overlay."""
        if not self.has_overlay:
            return self
        below = tuple(component for component in self.components if not component.is_overlay)
        return dataclasses.replace(self, components=below)

    @property
    def is_random(self) -> bool:
        """Whether it is `RANDOM`, or one of the layouts that are drawn in its name."""
        return self.name == RANDOM.name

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

# The paper's seven. Stored examples and published tables depend on this order.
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
KNOWN = dict(enumerate(LAYOUTS))  # By index: these, and all that are registered.
RANDOM = Layout("Random", "random", "Random", ())  # Each problem draws components of its own.


def nameable() -> dict[int, Layout]:
    """Returns, by index, every layout that settings and labels can name."""
    return KNOWN | {RANDOM.index: RANDOM}


def register_layout(layout: Layout) -> None:
    """Makes a layout available in `data.layouts`. A run that names none still gets the seven."""
    slots = [len(component.slots) for component in layout.components]
    if not slots or len(slots) > MOST_COMPONENTS or max(slots) > MOST_SLOTS:
        raise UserError(f"A layout has up to {MOST_COMPONENTS} components of {MOST_SLOTS} slots.")
    for x in layout.components:
        has_too_few = len(x.size) < 3 or len(x.color) == 2  # There would be too few wrong answers.
        if has_too_few or x.size[-1] >= len(SIZES) or x.color[-1] >= len(GREYS):
            raise UserError(f"{x.name} needs 3 to 6 levels of size, and 1 or 3 to 10 of colour.")
    for other in nameable().values():
        is_replaced = other.index == layout.index and not other.is_random
        if not is_replaced and _names(other) & _names(layout):
            raise UserError(f"{layout.name} has the name, folder or arrangements of {other.name}.")
    KNOWN[layout.index] = layout


def _names(layout: Layout) -> set[object]:
    """Returns all by which settings and files tell a layout from the others."""
    arrangements = tuple(component.arrangement for component in layout.components)
    return {layout.name.lower(), layout.folder.lower(), arrangements}


def find_layout(name: str) -> Layout:
    """Returns the layout with this short name or folder name, in any letter case."""
    for layout in nameable().values():
        if name.lower() in _names(layout):
            return layout
    raise unknown("layout", name, (layout.name for layout in nameable().values()))


def find_layouts(names: Iterable[str]) -> list[Layout]:
    """Returns the named layouts, once each and in the usual order."""
    return sorted(set(map(find_layout, names)), key=lambda layout: layout.index)


def draw(layout: Layout, scenes: Sequence[Scene]) -> UInt8[np.ndarray, "panel side side"]:
    """Returns the panels of the scenes, with white as 255."""
    ink = np.zeros((len(scenes), SIDE, SIDE), np.uint8)
    for panel, scene in zip(ink, scenes, strict=True):
        for component, group in zip(layout.components, scene, strict=True):
            for shape in group:
                component.draw(panel, shape)
    if layout.root == "Left_Right":
        ink[:, :, SIDE // 2] = 255
    elif layout.root == "Up_Down":
        ink[:, SIDE // 2] = 255
    return np.invert(ink, out=ink)
