"""Adds a user's rule or attribute, once it is seen to be complete and consistent."""

import itertools
from collections.abc import Collection
from typing import Any

import numpy as np

from data_builders.figures.attribute import Attribute
from data_builders.figures.attributes import ATTRIBUTES
from data_builders.figures.checker import check
from data_builders.figures.families import FAMILIES
from data_builders.figures.generator import FiguresGenerator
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
from scl_jax.core.errors import UserError, first_line

BUILT_IN = frozenset([*RULES, *ATTRIBUTES])

_TRIAL_LEVELS = {NUMBER: range(1, 7), SET: range(16)}  # The other kinds get five.
_TRIAL_LINES, _TRIALS, _TRIAL_ITEMS = (2, 3, 4), 60, 4


def register_rule(rule: Rule) -> None:
    """Makes a rule known to the generator, the wrong answers, the checker and the labels."""
    _check_members(rule, Rule, "phrase", ("impose", "holds"))
    _check_lists(rule, kinds=KINDS, directions=DIRECTIONS, cells=range(2, 11))
    try:
        rule.phrase.format(topic="", layer="", cells="")
    except (LookupError, ValueError):
        raise UserError(
            f"The phrase of {rule.name} may have only {{topic}}, {{layer}} and {{cells}} in braces."
        ) from None
    _try_rule(rule)
    RULES[rule.name] = rule


def register_attribute(attribute: Attribute) -> None:
    """Makes an attribute known. Every rule that suits its kind can then act on it."""
    _check_members(attribute, Attribute, "noun", ("values", "apply"))
    if attribute.kind not in KINDS:
        raise UserError(f"The kind of {attribute.name} must be one of {', '.join(KINDS)}.")
    _check_lists(attribute, excludes=list(ATTRIBUTES), families=list(FAMILIES))
    ATTRIBUTES[attribute.name] = attribute
    try:
        _try_attribute(attribute)
    except BaseException:
        del ATTRIBUTES[attribute.name]
        raise


def _check_members(entry: Any, base: Any, words: str, methods: Collection[str]) -> None:
    if not isinstance(entry, base):
        raise UserError(f"Register an instance of a subclass of {base.__name__}, not {entry!r}.")
    for field in ("name", words):
        if not isinstance(getattr(entry, field, None), str):
            raise UserError(f"{type(entry).__name__} needs a {field}.")
    if not entry.name.isidentifier() or entry.name.lower() in map(str.lower, BUILT_IN):
        raise UserError(f"{entry.name!r} is built in, or is not one word. Choose another name.")
    for method in methods:
        if getattr(type(entry), method) is getattr(base, method):
            raise UserError(f"{entry.name} needs the method {method}.")
    if not entry.weight > 0:
        raise UserError(f"The weight of {entry.name} must be above 0. data.rules can leave it out.")


def _check_lists(entry: Any, **choices: Collection[Any]) -> None:
    for field, known in choices.items():
        values = getattr(entry, field)
        if not isinstance(values, Collection) or not set(values) <= set(known):
            names = ", ".join(map(str, known))
            raise UserError(f"The {field} of {entry.name} must be a list from {names}.")


def _try_rule(rule: Rule) -> None:
    """Refuses a rule whose items would have wrong keys, or several right answers."""
    rng, has_worked = np.random.default_rng(0), False
    for kind, count, cells in itertools.product(rule.kinds, _TRIAL_LINES, rule.cells):
        scale = Scale(kind, _TRIAL_LEVELS.get(kind, range(5)))
        for _ in range(_TRIALS):
            lines = _sample(rule, rng, (count, cells), scale)
            if lines is not None and is_on(lines, scale):
                _compare_halves(rule, lines, scale)
                has_worked = True
    if not has_worked:
        raise UserError(f"The impose of {rule.name} never returns lines with levels in range.")


def _sample(
    rule: Rule, rng: np.random.Generator, shape: tuple[int, int], scale: Scale
) -> Lines | None:
    try:
        lines = rule.sample(rng, shape, scale)
    except IndexError as error:
        raise UserError(
            f"{rule.name} fails on {shape[0]} lines of {shape[1]} cells ({first_line(error)}).\n"
            "It must take any number of lines, of each length in its cells: by default, 2 to 10."
        ) from error
    is_array = isinstance(lines, np.ndarray) and lines.dtype.kind == "i" and lines.shape == shape
    if lines is not None and not is_array:
        raise UserError(f"{rule.name} must give whole numbers, in an array like its lines.")
    return lines


def _compare_halves(rule: Rule, lines: Lines, scale: Scale) -> None:
    """Takes lines that the rule made, and tries them with each level in the last cell."""
    verdict = rule.holds(lines.copy(), scale)
    if not verdict:
        raise UserError(f"{rule.name} makes {lines.tolist()}, but its holds returns {verdict}.")
    for level in scale.levels:
        tried = lines.copy()
        tried[-1, -1] = level
        if level != lines[-1, -1] and rule.holds(tried.copy(), scale):
            raise UserError(
                f"{rule.name} holds for both {lines.tolist()} and {tried.tolist()}, "
                "so an item would have two answers."
            )
        imposed = rule.impose(tried.copy(), scale)
        if imposed is None or not np.array_equal(imposed, lines):
            raise UserError(
                f"The impose of {rule.name} must work out the last cell from the others, "
                f"and so turn {tried.tolist()} into {lines.tolist()}."
            )


def _try_attribute(attribute: Attribute) -> None:
    """Refuses an attribute that cannot be drawn, or that shows in none of a few items."""
    try:
        generator = FiguresGenerator(candidates=4, rules=[attribute.name, 1], wear=False)
        verdicts = [check(generator.item(number)) for number in range(_TRIAL_ITEMS)]
    except (TypeError, AttributeError) as error:
        raise UserError(
            f"The attribute {attribute.name} cannot be drawn ({first_line(error)}).\n"
            "Its values must return a list, and its apply must set fields that a Look has."
        ) from error
    if not any(verdict.is_sound for verdict in verdicts):
        raise UserError(
            f"The values of {attribute.name} look the same. Its apply must change the look itself."
        )
