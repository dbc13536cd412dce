"""Draws a new layout for each problem: one to three parts, with slots anywhere and of any size."""

import dataclasses
import itertools
import math
from collections.abc import Sequence
from random import Random

from data_builders.raven.drawing import SIZES
from data_builders.raven.layouts import MOST_PARTS, MOST_SLOTS, RANDOM, Component, Layout

MOST_SLOTS_IN_ALL = 12

# Lengths are fractions of the panel. Below this side, two sizes of a square are drawn alike.
_SMALLEST_SIDE = 0.18
_SMALL_SIDE, _SIZES_IF_SMALL = 0.25, range(2, 6)  # As in O-IG, the least sizes would be specks.
_OUTER_SIZES = range(3, 6)
_ROOM_INSIDE = 0.6  # Of the least radius of an outer shape.
_GAP = 0.03  # Between the slots of different parts.
_ROW_GAP = 0.75  # In sides. Slots lie level, or this far apart, so that reading order is plain.
_SINGLE_SHARE, _NESTED_SHARE, _GRID_SHARE = 0.25, 0.25, 0.4
_MOST_SLOTS_INSIDE = 4
_ATTEMPTS, _PLACINGS = 12, 8  # At all parts of a layout, and at placing one of them.

Slot = tuple[float, float]


def random_layout(rng: Random) -> Layout:
    """Returns a layout. Its parts do not overlap, unless one is an outline around the others."""
    parts = rng.randint(1, MOST_PARTS)
    is_nested = parts > 1 and rng.random() < _NESTED_SHARE
    most_slots = MOST_SLOTS_IN_ALL
    if is_nested:  # One part is the outline, and the others lie within it.
        parts, most_slots = parts - 1, _MOST_SLOTS_INSIDE
    while True:
        counts = [
            1 if rng.random() < _SINGLE_SHARE else rng.randint(2, MOST_SLOTS) for _ in range(parts)
        ]
        if sum(counts) > most_slots:
            continue
        for _ in range(_ATTEMPTS):
            if found := _arranged(rng, sorted(counts, reverse=True), is_nested):
                return _layout_of(found)


def layout_of_boxes(parts: Sequence[Sequence[Sequence[float]]]) -> Layout:
    """Returns a stored random layout. Each slot of each part has its row, column and side first."""
    slots_and_sides = []
    for boxes in parts:
        slots = [(row, column) for row, column, *_ in boxes]
        _, _, side, *_ = boxes[0]
        slots_and_sides.append((slots, side))
    return _layout_of(slots_and_sides)


def _layout_of(parts: Sequence[tuple[Sequence[Slot], float]]) -> Layout:
    """Returns the random layout whose parts have these slots and sides."""
    components = []
    for index, (slots, side) in enumerate(parts):
        others = [slot for other, _ in parts[index + 1 :] for slot in other]
        part = Component(f"Part{index}", f"Part{index}_Slots", tuple(slots), side)
        if any(math.dist(slots[0], slot) < side / 2 for slot in others):
            part = dataclasses.replace(part, size=_OUTER_SIZES, color=range(1))
        elif side < _SMALL_SIDE:
            part = dataclasses.replace(part, size=_SIZES_IF_SMALL)
        components.append(part)
    return Layout(RANDOM.name, RANDOM.folder, RANDOM.root, tuple(components))


def _arranged(
    rng: Random, counts: Sequence[int], is_nested: bool
) -> list[tuple[list[Slot], float]] | None:
    """Tries once to place parts with so many slots."""
    side = round(rng.uniform(0.9, 1), 2)  # Of the outer shape, if there is one.
    outer = _placed(rng, [(0, 0)], side) if is_nested else None
    room = _ROOM_INSIDE * SIZES[_OUTER_SIZES[0]] * side / 2
    around = outer[0] if outer else None
    width = 1.5 * room if outer else 1
    largest = width / math.sqrt(sum(counts) + len(counts) - 1)  # The side of a slot, at most.
    parts: list[tuple[list[Slot], float]] = []
    for count in counts:
        arrange = _grid if rng.random() < _GRID_SHARE else _scatter
        pattern = arrange(rng, count)
        for _ in range(_PLACINGS):
            own = round(rng.uniform(_SMALLEST_SIDE, max(largest, _SMALLEST_SIDE)), 2)
            slots = _placed(rng, pattern, own, around, room)
            if slots and all(_are_apart(slots, own, *other) for other in parts):
                parts.append((slots, own))
                break
        else:
            return None
    parts.sort(key=lambda part: part[0][0])
    return [(outer, side), *parts] if outer else parts


def _are_apart(
    ours: Sequence[Slot], side: float, theirs: Sequence[Slot], their_side: float
) -> bool:
    least = (side + their_side) / 2 + _GAP
    return all(math.dist(a, b) >= least for a, b in itertools.product(ours, theirs))


def _grid(rng: Random, count: int) -> list[Slot]:
    """Returns slots of side 1 in rows and columns. The last row may be short."""
    columns = rng.randint(1, min(count, 4))
    down, across = rng.uniform(1, 1.4), rng.uniform(1, 1.4)
    return [(k // columns * down, k % columns * across) for k in range(count)]


def _scatter(rng: Random, count: int) -> list[Slot]:
    """Returns slots of side 1, each of which lies near an earlier one."""
    slots = [(0.0, 0.0)]
    while len(slots) < count:
        row, column = rng.choice(slots)
        turn = rng.uniform(0, 2 * math.pi)
        distance = rng.uniform(1, 1.6)
        row, column = row + distance * math.sin(turn), column + distance * math.cos(turn)
        nearest = min((other for other, _ in slots), key=lambda other: abs(other - row))
        if abs(nearest - row) < _ROW_GAP:
            row = nearest
        slot = (row, column)
        if all(math.dist(slot, other) >= 1 for other in slots):
            slots.append(slot)
    return slots


def _placed(
    rng: Random, pattern: Sequence[Slot], side: float, around: Slot | None = None, room: float = 0
) -> list[Slot] | None:
    """Scales a pattern, and moves it to anywhere in the panel, or in the `room` around a point."""
    shifts = []
    for axis, values in enumerate(zip(*pattern, strict=True)):
        start, end = (around[axis] - room, around[axis] + room) if around else (0, 1)
        low, high = start + side * (0.5 - min(values)), end - side * (0.5 + max(values))
        if low > high:
            return None
        shifts.append(rng.uniform(low, high))
    down, right = shifts
    slots = sorted((round(down + side * y, 3), round(right + side * x, 3)) for y, x in pattern)
    if around and any(math.dist(slot, around) + SIZES[-1] * side / 2 > room for slot in slots):
        return None
    return slots
