"""The words of RAVEN: its rules, attributes and objects, and the regions that hold them."""

import dataclasses
from typing import ClassVar, NamedTuple

RULES = ("Constant", "Progression", "Arithmetic", "Distribute_Three")
ATTRIBUTES = ("number", "position", "type", "size", "color")
LOOKS = ATTRIBUTES[2:]  # The attributes that each object has for itself.
ANGLE_LEVELS = 8
STEPS = (-2, -1, 1, 2)  # Those that a progression can take.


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
class Region:
    """A group of slots whose objects share four rules.

    Attributes:
      name: The component's node in the scene tree.
      arrangement: The name of the node below it.
      slots: Row and column of each centre, as fractions of the panel, in reading order.
      side: The side of a slot, as a fraction of the panel.
      size: The size levels that its objects can have; `color` likewise.
      outlines: What is drawn for each of the five types.
      line: The thickness of an outline, as OpenCV counts it.
      is_overlay: Whether its kind lies over any layout, and always has a say in the answer.
      most_drawn: Any limit on a number of objects that is drawn freely, and not by a rule.
      types: The levels of its objects' type.
      angles: The number of ways in which they can be turned.
    """

    is_overlay: ClassVar[bool] = False
    most_drawn: ClassVar[int | None] = None
    types: ClassVar[range] = range(1, 6)
    angles: ClassVar[int] = ANGLE_LEVELS

    name: str
    arrangement: str
    slots: tuple[tuple[float, float], ...] = ((0.5, 0.5),)
    side: float = 1
    size: range = range(6)
    color: range = range(10)
    _: dataclasses.KW_ONLY
    outlines: tuple[str, ...] = ("triangle", "square", "pentagon", "hexagon", "circle")
    line: int = 2

    def levels(self, attribute: str) -> range:
        """Returns an attribute's levels. The level of a number is the count less one."""
        if attribute in ("number", "position"):
            return range(len(self.slots))
        return {"type": self.types, "size": self.size, "color": self.color}[attribute]

    def stride(self, step: int) -> int:
        """Returns by how many slots a progression on position moves the objects."""
        return step
