"""Checks that an item is fair. It shares no logic with the code that samples one.

It uses each rule's `holds`, which the generator never consults, and finds its own lines in the
matrix. Of the generator it uses only the drawing, to see how a panel would look at other levels.
"""

import dataclasses
import itertools
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import cv2
import numpy as np
from jaxtyping import Integer, UInt8

from data_builders.figures.drawing import SIDE, Canvas, draw
from data_builders.figures.item import Item, Variable
from data_builders.figures.rules import RULES, SET, Rule, Scale
from scl_jax.core.puzzle import label_of

# Two panels look different if so many pixels at side 128 are so many levels, in some channel, from
# every pixel within one step in the other. So a small misplacement is no difference.
_PIXELS, _LEVELS = 10, 28
_NEIGHBOURS = np.ones((3, 3), np.uint8)

Matrix = Integer[np.ndarray, "row column"]
Panel = UInt8[np.ndarray, "side side 3"]


class Flaw(NamedTuple):
    """Something that makes an item unfair, as a `code` for programs and a sentence for people.

    The codes are `broken`, `several`, `ambiguous`, `mislabelled` and `unseen`.
    """

    code: str
    text: str


@dataclasses.dataclass(frozen=True)
class Verdict:
    """The candidates with which every rule holds, and all the flaws."""

    fitting: tuple[int, ...]
    flaws: tuple[Flaw, ...]

    @property
    def is_sound(self) -> bool:
        """Whether the item is fair."""
        return not self.flaws


def check(item: Item, panels: UInt8[np.ndarray, "panel side side 3"] | None = None) -> Verdict:
    """Checks an item against all the registered rules, and against its pixels.

    Args:
      item: As the generator returns it.
      panels: As they were stored, at any side. Without them, the item is judged at side 128.
    """
    fitting = tuple(k for k in range(item.geometry.candidates) if _fits(item, k))
    flaws = []
    if item.target not in fitting:
        flaws.append(Flaw("broken", f"The answer {label_of(item.target)} breaks a rule."))
    if others := [label_of(k) for k in fitting if k != item.target]:
        flaws.append(Flaw("several", f"Every rule also holds with {' and '.join(others)}."))
    flaws += _rival_rules(item)
    if panels is not None:
        flaws += _mislabelled(item, panels)
    flaws += _unseen(item, SIDE if panels is None else panels.shape[1])
    return Verdict(fitting, tuple(flaws))


def _completed(item: Item, index: int, last: int) -> Matrix:
    context = item.levels[: item.geometry.context, index]
    return np.append(context, last).reshape(item.geometry.rows, item.geometry.columns)


def _holds(rule: Rule, direction: str, matrix: Matrix, scale: Scale) -> bool:
    if direction == "both":
        return all(_holds(rule, way, matrix, scale) for way in ("rows", "columns"))
    lines = matrix if direction == "rows" else matrix.T
    if direction in ("falling", "rising"):
        rows, columns = matrix.shape
        slope = 1 if direction == "falling" else -1
        lines = np.array(
            [
                [matrix[row, (end - slope * (rows - 1 - row)) % columns] for row in range(rows)]
                for end in range(columns)
            ]
        )
    return lines.shape[1] in rule.cells and bool(rule.holds(lines, scale))


def _fits(item: Item, candidate: int) -> bool:
    levels = item.levels[item.geometry.context + candidate].tolist()
    for index, (variable, level) in enumerate(zip(item.variables, levels, strict=True)):
        matrix = _completed(item, index, level)
        if level not in variable.scale.levels:
            return False
        if variable.rule is None:
            if (matrix != level).any():
                return False
        elif not _holds(variable.rule, variable.direction, matrix, variable.scale):
            return False
    return True


def _topic(item: Item, variable: Variable) -> str:
    return f"the {variable.attribute.noun} of {item.layers[variable.layer].name}"


def _rival_rules(item: Item) -> Iterator[Flaw]:
    """Tries every rule with each other level in the last cell, even one that no candidate has."""
    for index, variable in enumerate(item.variables):
        scale, right = variable.scale, item.answer[index]
        matrices = [_completed(item, index, level) for level in scale.levels if level != right]
        for rule in RULES.values():
            directions = rule.directions if scale.kind in rule.kinds else ()
            for direction in directions:
                if any(_holds(rule, direction, matrix, scale) for matrix in matrices):
                    reading, topic = f"{rule.name} ({direction})", _topic(item, variable)
                    yield Flaw("ambiguous", f"{reading} gives {topic} another value.")


def _mislabelled(item: Item, panels: UInt8[np.ndarray, "panel side side 3"]) -> Iterator[Flaw]:
    for index, (stored, drawn) in enumerate(zip(panels, draw(item, panels.shape[1]), strict=True)):
        if _look_different(stored, drawn):
            yield Flaw("mislabelled", f"Panel {index} does not show what its levels say.")


def _unseen(item: Item, side: int) -> Iterator[Flaw]:
    """Draws the panels in their true places, so that only their levels differ."""
    context = item.geometry.context
    canvas, levels = Canvas(item, side), item.levels.tolist()
    seen = [canvas.pixels(own) for own in levels]
    for one, other in itertools.combinations(range(item.geometry.candidates), 2):
        if not _look_different(seen[context + one], seen[context + other]):
            yield Flaw("unseen", f"{label_of(one)} and {label_of(other)} look the same.")
    cells = {tuple(levels[k]): seen[k] for k in (*range(context), context + item.target)}
    for index, variable in enumerate(item.variables):
        shown = set(item.levels[:, index].tolist()) & set(variable.scale.levels)
        changes = (
            (panel, [*own[:index], level, *own[index + 1 :]])
            for own, panel in cells.items()
            for level in _other_levels(own[index], shown, variable.scale)
        )
        if not all(_look_different(panel, canvas.pixels(other)) for panel, other in changes):
            yield Flaw("unseen", f"In some cell, {_topic(item, variable)} cannot be seen.")


def _other_levels(level: int, shown: set[int], scale: Scale) -> Iterable[int]:
    """Returns those that a cell's level must be told from. Of a set, each part must show."""
    if scale.kind == SET:
        return [level ^ 2**part for part in range(scale.parts)]
    return shown - {level}


def _look_different(one: Panel, other: Panel) -> bool:
    is_changed = np.zeros(one.shape[:2], bool)
    for a, b in ((one, other), (other, one)):
        too_light = cv2.subtract(a, cv2.dilate(b, _NEIGHBOURS))
        too_dark = cv2.subtract(cv2.erode(b, _NEIGHBOURS), a)
        red, green, blue = cv2.split(cv2.max(too_light, too_dark))
        is_changed |= (red >= _LEVELS) | (green >= _LEVELS) | (blue >= _LEVELS)
    return int(is_changed.sum()) >= max(_PIXELS * (len(one) / SIDE) ** 2, 1)
