"""Adds a user's rule or attribute, once it is seen to be complete and consistent."""

import itertools
from collections.abc import Collection
from typing import Any

import numpy as np

from data_builders.figures.attributes import ATTRIBUTES, Attribute
from data_builders.figures.rules import (
    DIRECTIONS,
    KINDS,
    NUMBER,
    RULES,
    SET,
    Lines,
    Rule,
    Scale,
    is_on,
)
from scl_jax.core.errors import UserError

_TAKEN = {name.lower() for name in (*RULES, *ATTRIBUTES)}
_TRIAL_LEVELS = {NUMBER: range(1, 7), SET: range(16)}  # The other kinds get five.
_TRIALS = 300


def register_rule(rule: Rule) -> None:
    """Makes a rule known to the generator, the wrong answers, the checker and the labels."""
    _check_names(rule, Rule, "phrase")
    for field, known in (("kinds", KINDS), ("directions", DIRECTIONS), ("cells", range(2, 11))):
        values = getattr(rule, field)
        if not isinstance(values, Collection) or not values or not set(values) <= set(known):
            choices = ", ".join(map(str, known))
            raise UserError(f"The {field} of {rule.name} must be a list from {choices}.")
    try:
        rule.phrase.format(topic="", layer="", cells="")
    except (LookupError, ValueError):
        raise UserError(
            f"The phrase of {rule.name} may have only {{topic}}, {{layer}} and {{cells}} in braces."
        ) from None
    _try_out(rule)
    RULES[rule.name] = rule


def register_attribute(attribute: Attribute) -> None:
    """Makes an attribute known. Every rule that suits its kind can then act on it."""
    _check_names(attribute, Attribute, "noun")
    if attribute.kind not in KINDS:
        raise UserError(f"The kind of {attribute.name} must be one of {', '.join(KINDS)}.")
    ATTRIBUTES[attribute.name] = attribute


def _check_names(entry: Any, base: Any, words: str) -> None:
    if not isinstance(entry, base):
        raise UserError(f"Register an instance of a subclass of {base.__name__}, not {entry!r}.")
    for field in ("name", words):
        if not isinstance(getattr(entry, field, None), str):
            raise UserError(f"{type(entry).__name__} needs a {field}.")
    if not entry.name.isidentifier() or entry.name.lower() in _TAKEN:
        raise UserError(f"{entry.name!r} is built in, or is not one word. Choose another name.")


def _try_out(rule: Rule) -> None:
    """Refuses a rule whose two halves disagree, since its items would have wrong keys."""
    rng, has_worked = np.random.default_rng(0), False
    for kind, cells in itertools.product(rule.kinds, sorted(rule.cells)[:2]):
        scale = Scale(kind, _TRIAL_LEVELS.get(kind, range(5)))
        for _ in range(_TRIALS):
            lines = rule.sample(rng, (2, cells), scale)
            if lines is None:
                continue
            is_array = isinstance(lines, np.ndarray) and lines.dtype.kind == "i"
            if not is_array or lines.shape != (2, cells):
                raise UserError(f"{rule.name} must give whole numbers, in an array like its lines.")
            if is_on(lines, scale):
                _compare_halves(rule, lines, scale)
                has_worked = True
    if not has_worked:
        raise UserError(f"The impose of {rule.name} never gives lines whose levels are in range.")


def _compare_halves(rule: Rule, lines: Lines, scale: Scale) -> None:
    """Takes lines that the rule made, and tries them with each level in the last cell."""
    if not rule.holds(lines.copy(), scale):
        raise UserError(f"{rule.name} makes {lines.tolist()}, but its holds refuses that.")
    for level in scale.levels:
        tried = lines.copy()
        tried[-1, -1] = level
        imposed = rule.impose(tried.copy(), scale)
        is_changed = imposed is not None and not np.array_equal(imposed, tried)
        if is_changed and rule.holds(tried, scale):
            raise UserError(f"{rule.name} holds for {tried.tolist()}, but impose changes that.")
