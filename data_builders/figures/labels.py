"""The labels that are stored with an item."""

import itertools
import zlib
from collections.abc import Iterable, Sequence

import numpy as np
from jaxtyping import Bool, Integer

from data_builders.figures.attributes import ATTRIBUTES, BUILT_IN_ATTRIBUTES
from data_builders.figures.distractors import KINDS
from data_builders.figures.families import FAMILIES
from data_builders.figures.item import MOST_VARIABLES, Item, Variable
from data_builders.figures.rules import (
    BUILT_IN_RULES,
    DIRECTIONS,
    RULES,
    cells_along,
    directions_of,
)
from data_builders.figures.words import fault_in_words, rules_in_words
from scl_jax.core.examples import ABSENT, Example

LAYER, ATTRIBUTE, RULE, DIRECTION = range(4)  # The columns of the label `rules`.

_SINGLE_DIRECTIONS = DIRECTIONS[:4]
_OUR_RULES = [rule.name for rule in BUILT_IN_RULES]
_OUR_ATTRIBUTES = [attribute.name for attribute in BUILT_IN_ATTRIBUTES]


def labels_of(item: Item) -> Example:
    """Returns all that an example has, but for its `id` and its `panels`."""
    geometry = item.geometry
    levels = np.full((geometry.panels, MOST_VARIABLES), ABSENT, np.int32)
    levels[:, : len(item.variables)] = item.levels
    kinds = [""] * geometry.context + list(item.distractors)
    families = _families_shown(item)
    return {
        "target": item.target,
        "rules": _rules_label(item.variables),
        "levels": levels,
        "distractors": np.array([KINDS.index(x) if x else ABSENT for x in kinds], np.int8),
        "families": np.array([name in families for name in FAMILIES], np.int8),
        "words": " ".join(rules_in_words(item)),
        "faults": "\n".join(_faults(item)),
    }


def _rules_label(variables: Sequence[Variable]) -> Integer[np.ndarray, "variable 4"]:
    """Returns the label `rules`."""
    rules = np.full((MOST_VARIABLES, 4), ABSENT, np.int32)
    for row, variable in zip(rules, variables, strict=False):
        row[LAYER] = variable.layer
        row[ATTRIBUTE] = _code(variable.attribute.name, _OUR_ATTRIBUTES)
        if variable.rule:
            row[RULE] = _code(variable.rule.name, _OUR_RULES)
            row[DIRECTION] = DIRECTIONS.index(variable.direction)
    return rules


def rules_that_hold(item: Item) -> Bool[np.ndarray, "attribute rule direction"]:
    """Returns which built-in rules are true of some layer's attribute, whichever made the item.

    Three values that take turns along the rows may also stay the same along the diagonals.
    """
    holds = np.zeros((len(_OUR_ATTRIBUTES), len(_OUR_RULES), len(_SINGLE_DIRECTIONS)), bool)
    for index, variable in enumerate(item.variables):
        if variable.rule is None or variable.attribute.name not in _OUR_ATTRIBUTES:
            continue
        for rule, direction in readings_of(item, index):
            attribute = _OUR_ATTRIBUTES.index(variable.attribute.name)
            holds[attribute, _OUR_RULES.index(rule), DIRECTIONS.index(direction)] = True
    return holds


def readings_of(item: Item, index: int) -> set[tuple[str, str]]:
    """Returns each built-in rule and direction that one variable follows."""
    variable, found = item.variables[index], set()
    for rule, direction in itertools.product(BUILT_IN_RULES, _SINGLE_DIRECTIONS):
        if variable.scale.kind in rule.kinds and direction in directions_of(rule, item.geometry):
            (cells,) = cells_along(direction, item.geometry)
            is_own = rule is variable.rule and direction == variable.direction
            if is_own or rule.holds(item.matrix(index)[cells], variable.scale):
                found.add((rule.name, direction))
    return found


def _families_shown(item: Item) -> set[str]:
    """A layer may have more outlines to choose from than its panels show."""
    families = {number: set(layer.families) for number, layer in enumerate(item.layers)}
    for variable, levels in zip(item.variables, item.levels.T.tolist(), strict=True):
        if variable.attribute.name == "outline":
            families[variable.layer] = {variable.value(x).family for x in levels if x != ABSENT}
    return set().union(*families.values())


def _faults(item: Item) -> Iterable[str]:
    return (" ".join(fault_in_words(item, k).split()) for k in range(item.geometry.candidates))


def rule_names() -> dict[int, str]:
    """Returns the name of each registered rule, by its number in the label `rules`."""
    return {_code(name, _OUR_RULES): name for name in RULES}


def attribute_names() -> dict[int, str]:
    """Returns the name of each registered attribute, by its number in the label `rules`."""
    return {_code(name, _OUR_ATTRIBUTES): name for name in ATTRIBUTES}


def _code(name: str, ours: Sequence[str]) -> int:
    """A user's number is made from the name, so that it is the same whatever else is registered."""
    return ours.index(name) if name in ours else 2**30 + zlib.crc32(name.encode()) % 2**30
