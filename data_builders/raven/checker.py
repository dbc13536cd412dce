"""Checks stated rules against the objects.

This file shares no logic with the generator, so that each is a test of the other. It works
on any problem with object labels, generated or read from files.
"""

import operator
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

from data_builders.raven.scenes import STEPS, Group
from scl_jax.core.geometry import STANDARD

_ROWS = [operator.itemgetter(*cells) for cells in STANDARD.row_cells().tolist()]
_COLUMNS = [operator.itemgetter(*cells) for cells in STANDARD.column_cells().tolist()]


def levels_obey(rule: str, attribute: str, levels: Sequence[int]) -> bool:
    """Returns whether the levels, or the counts, in a matrix's cells obey a rule."""
    rows = _rows(levels)
    if rule == "Constant":
        return all(a == b == c for a, b, c in rows)
    if rule == "Progression":
        return any(all(b - a == c - b == d for a, b, c in rows) for d in STEPS)
    if rule == "Arithmetic":
        offset = 1 if attribute == "size" else 0  # Sizes count from one, and their levels from 0.
        return any(all(c == a + sign * (b + offset) for a, b, c in rows) for sign in (1, -1))
    return _is_latin_square(levels)


def holds(
    groups: Sequence[Group],
    attribute: str,
    rules: Mapping[str, str],
    uniform: bool,
    slots: int,
    strides: Sequence[int] = STEPS,
) -> bool:
    """Returns whether the objects of one component, in all cells, obey an attribute's rule.

    A progression on position may move them by any of the `strides`, around so many `slots`.
    """
    rule = rules[attribute]
    if attribute == "number":
        return levels_obey(rule, attribute, [len(group) for group in groups])
    if attribute == "position":
        sets = [frozenset(s.slot for s in group) for group in groups]
        return _positions_obey(rule, sets, slots, strides)
    values = [sorted(getattr(shape, attribute) for shape in group) for group in groups]
    if rule != "Constant" or uniform:
        alike = all(len(set(panel)) == 1 for panel in values)
        return alike and levels_obey(rule, attribute, [panel[0] for panel in values])
    if rules.get("position") in ("Constant", "Progression"):  # Each object can be followed.
        placed = [{s.slot: getattr(s, attribute) for s in group} for group in groups]
        steps = strides if rules["position"] == "Progression" else (0,)
        return _move_together(placed, steps, slots)
    # Where a row's objects are made anew in each panel, RAVEN's Constant says nothing.
    is_noise = rules.get("position") in (None, "Arithmetic")
    return is_noise or all(a == b == c for a, b, c in _rows(values))


def _positions_obey(
    rule: str, sets: Sequence[frozenset[int]], slots: int, strides: Sequence[int]
) -> bool:
    rows = _rows(sets)
    if rule == "Constant":
        return all(a == b == c for a, b, c in rows)
    if rule == "Progression":
        return _move_together([dict.fromkeys(panel, 0) for panel in sets], strides, slots)
    if rule == "Arithmetic":
        return all(a | b == c for a, b, c in rows) or all(a - b == c for a, b, c in rows)
    return _is_latin_square(sets)


def _move_together(panels: Sequence[dict[int, int]], steps: Sequence[int], slots: int) -> bool:
    """Returns whether one step takes every slot's value to the next panel's, along each row."""
    pairs = [pair for a, b, c in _rows(panels) for pair in ((a, b), (b, c))]
    return any(
        all({(slot + d) % slots: value for slot, value in old.items()} == new for old, new in pairs)
        for d in steps
    )


def _is_latin_square(values: Sequence[Hashable]) -> bool:
    """Returns whether every row and every column has each of the values once."""
    lines = [line(values) for line in (*_ROWS, *_COLUMNS)]
    distinct = len(set(values))
    return distinct == STANDARD.columns and all(len(set(line)) == distinct for line in lines)


def _rows(values: Sequence[Any]) -> list[Sequence[Any]]:
    return [row(values) for row in _ROWS]
