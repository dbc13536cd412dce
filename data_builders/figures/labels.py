"""The labels that are stored with an item."""

import zlib
from collections.abc import Iterable, Sequence

import numpy as np

from data_builders.figures.attributes import ATTRIBUTES, BUILT_IN_ATTRIBUTES
from data_builders.figures.distractors import KINDS
from data_builders.figures.families import FAMILIES
from data_builders.figures.item import MOST_VARIABLES, Item
from data_builders.figures.rules import BUILT_IN_RULES, DIRECTIONS, RULES
from data_builders.figures.words import fault_in_words, rules_in_words
from scl_jax.core.examples import ABSENT, Example

LAYER, ATTRIBUTE, RULE, DIRECTION = range(4)  # The columns of the label `rules`.

_OUR_RULES = [rule.name for rule in BUILT_IN_RULES]
_OUR_ATTRIBUTES = [attribute.name for attribute in BUILT_IN_ATTRIBUTES]


def labels_of(item: Item) -> Example:
    """Returns all that an example has, but for its `id` and its `panels`."""
    geometry = item.geometry
    rules = np.full((MOST_VARIABLES, 4), ABSENT, np.int32)
    for row, variable in zip(rules, item.variables, strict=False):
        row[LAYER] = variable.layer
        row[ATTRIBUTE] = _code(variable.attribute.name, _OUR_ATTRIBUTES)
        if variable.rule:
            row[RULE] = _code(variable.rule.name, _OUR_RULES)
            row[DIRECTION] = DIRECTIONS.index(variable.direction)
    levels = np.full((geometry.panels, MOST_VARIABLES), ABSENT, np.int32)
    levels[:, : len(item.variables)] = item.levels
    kinds = [""] * geometry.context + list(item.distractors)
    families = frozenset().union(*(layer.families for layer in item.layers))
    return {
        "target": item.target,
        "rules": rules,
        "levels": levels,
        "distractors": np.array([KINDS.index(x) if x else ABSENT for x in kinds], np.int8),
        "families": np.array([name in families for name in FAMILIES], np.int8),
        "words": " ".join(rules_in_words(item)),
        "faults": "\n".join(_faults(item)),
    }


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
