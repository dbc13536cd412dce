"""Puts a reading into sentences."""

import string
from typing import NamedTuple

import numpy as np

from scl_jax.core.geometry import CONTEXT
from scl_jax.inference.ordinals import ordinal
from scl_jax.inference.raven.reading import Reading
from scl_jax.inference.raven.readout import OUTLINES
from scl_jax.inference.raven.verdicts import Law, Verdict

_NOUNS = {
    "number": "number of {}s",
    "position": "arrangement",
    "type": "shape",
    "size": "size",
    "color": "shade",
}
_SHADES = ("white", *["light grey"] * 3, *["mid-grey"] * 2, *["dark grey"] * 3, "black")
_NUMBERS = ("no", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")
# What a progression does, upwards and downwards, and what the extremes are called.
_VERBS = {
    "number": ("grows", "falls"),
    "size": ("grows", "shrinks"),
    "color": ("darkens", "lightens"),
}
_EXTREMES = {"size": ("smallest", "largest"), "color": ("lightest", "darkest")}
_EXCESSES = {"size": ("too small", "too large"), "color": ("too light", "too dark")}
_SUMS = {"number": "count", "size": "size", "color": "darkness"}
_OFF_CENTRE = 0.1  # Of a panel's side. A part so far from the others is named by its side.
_INSIDE = 0.7  # Of an outer part's radius.


class RuleText(NamedTuple):
    """One attribute's rule, as `solve --explain --json` lists it.

    Attributes:
      part: 0 is the left, upper or outer one.
      rule: As RAVEN's XML spells it, or None if the attribute follows none.
    """

    part: int
    attribute: str
    rule: str | None
    text: str


def label_of(candidate: int) -> str:
    """Returns A to Z, and then AA, AB and so on."""
    rounds, letter = divmod(candidate, len(string.ascii_uppercase))
    return (label_of(rounds - 1) if rounds else "") + string.ascii_uppercase[letter]


def rule_texts(reading: Reading) -> list[RuleText]:
    """Returns the rules of each part. As in RAVEN, only a constant holds on number and position."""
    texts, line = [], "column" if reading.is_down_columns else "row"
    for index, (part, name) in enumerate(zip(reading.parts, part_names(reading), strict=True)):
        for verdict in part.verdicts:
            attribute, rule = verdict.law[:2]
            text = _sentence(name, _clause(verdict, line))
            if (attribute, rule) == ("position", "Constant"):
                one = f"one object keeps its place {_along(line)}"
                text = _sentence(name, one) if part.most_objects == 1 else text
                texts.append(RuleText(index, "number", rule, text))
            texts.append(RuleText(index, attribute, rule, text))
    return texts


def objections(reading: Reading, candidate: int) -> list[str]:
    """Returns a clause for each rule that a candidate breaks."""
    return [
        _objection(verdict, candidate) + f" ({name.lower()})" * bool(name)
        for part, name in zip(reading.parts, part_names(reading), strict=True)
        for verdict in part.verdicts
        if verdict.is_broken_by(candidate)
    ]


def against(reading: Reading, candidate: int) -> str:
    """Returns a sentence on what is wrong with the runner-up."""
    clauses = objections(reading, candidate)
    verdict = f"is wrong: {listed(clauses)}" if clauses else "breaks no rule that was found"
    return f"The runner-up, the {ordinal(candidate)} candidate, {verdict}."


def lawless(reading: Reading) -> list[str]:
    """Returns the attributes that follow no rule."""
    return [
        f"the {_noun(verdict.law)}" + f" ({name.lower()})" * bool(name)
        for part, name in zip(reading.parts, part_names(reading), strict=True)
        for verdict in part.verdicts
        if verdict.law.rule is None
    ]


def listed(words: list[str]) -> str:
    """Returns `a`, `a and b`, or `a, b and c`."""
    return " and ".join(filter(None, (", ".join(words[:-1]), words[-1])))


def part_names(reading: Reading) -> list[str]:
    """Names each part by where it lies. A puzzle's only part of shapes has no name."""
    circles = np.array([part.circle for part in reading.parts if not part.is_lines]).reshape(-1, 3)
    return _names_by_place(circles) + ["Mesh" for part in reading.parts if part.is_lines]


def _noun(law: Law) -> str:
    return _NOUNS[law.attribute].format(law.thing)


def _names_by_place(circles: np.ndarray) -> list[str]:
    if len(circles) <= 1:
        return [""] * len(circles)
    distances = np.linalg.norm(circles[1:, :2] - circles[0, :2], axis=1)
    reach = _INSIDE * circles[0, 2]
    if (distances < reach).all() and circles[1:, 2].max() < reach:
        names = ["outer", *(f"inner {side}" for side in _sides(circles[1:]))]
    else:
        names = _sides(circles)
    if len(set(names)) < len(names) or not all(names):
        names = [f"part {k}" for k in range(len(names))]
    return [name.strip().capitalize() for name in names]


def _sides(circles: np.ndarray) -> list[str]:
    offsets = circles[:, :2] - circles[:, :2].mean(0)
    signs = (np.sign(offsets) * (abs(offsets) > _OFF_CENTRE)).astype(int)
    sides = [("", "lower", "upper")[down] + ("", " right", " left")[right] for down, right in signs]
    return [side.strip() or "middle" * (len(sides) > 1) for side in sides]


def _sentence(part: str, clause: str) -> str:
    return f"{part}: {clause}." if part else f"{clause[0].upper()}{clause[1:]}."


def _along(line: str) -> str:
    return "along each row" if line == "row" else "down each column"


def _clause(verdict: Verdict, line: str) -> str:
    attribute, rule, step, mixed, thing = verdict.law
    noun, along = _noun(verdict.law), _along(line)
    if rule is None:
        return f"the {noun} follows no known rule"
    if mixed == "free":
        return f"the {noun}s are mixed at random, which RAVEN counts as constant"
    if mixed == "kept":
        return f"the {noun}s are mixed, and the same ones recur {along}"
    if attribute == "position":
        return _on_position(rule, step, line, thing)
    if rule == "Constant":
        seen = f"the {noun} stays the same {along}"
    elif rule == "Distribute_Three":
        seen = f"each {line} has the same three {'counts' if attribute == 'number' else noun + 's'}"
    elif rule == "Arithmetic":
        sign = "plus" if step > 0 else "minus"
        seen = f"in each {line}, the third {_SUMS[attribute]} is the first {sign} the second"
    elif attribute == "type":
        seen = (
            f"the shape {'gains' if step > 0 else 'loses'} {_counted(abs(step), 'corner')} {along}"
        )
        seen += " (a circle follows a hexagon)" * (
            OUTLINES.index("circle") in verdict.levels[:CONTEXT]
            or verdict.expected == OUTLINES.index("circle")
        )
    else:
        amount = _NUMBERS[abs(step)] if attribute == "number" else _counted(abs(step), "step")
        seen = f"the {noun} {_VERBS[attribute][step < 0]} by {amount} {along}"
    return f"{seen}, so {_expected(verdict)}"


def _on_position(rule: str, step: int, line: str, thing: str) -> str:
    if rule == "Constant":
        return f"the {thing}s keep their number and their places {_along(line)}"
    if rule == "Distribute_Three":
        return f"each {line} has the same three arrangements, so the answer has the one it lacks"
    if rule == "Progression" and thing == "line":
        return f"{_along(line)}, the lines make a quarter turn {'anti' * (step > 0)}clockwise"
    if rule == "Progression":
        way = f"{_counted(abs(step), 'place')} {'on' if step > 0 else 'back'} in reading order"
        return f"{_along(line)}, each object moves {way}"
    places = (
        "either of the first two fills" if step > 0 else "the first fills and the second does not"
    )
    return f"in each {line}, the third panel fills the places that {places}"


def _expected(verdict: Verdict) -> str:
    attribute, level = verdict.law.attribute, verdict.expected or 0
    if attribute == "number":
        return f"the answer has {_counted(level + 1, verdict.law.thing)}"
    if attribute == "type":
        return f"the answer's is {_outline(level)}"
    others = [x for x in verdict.levels[CONTEXT - 2 : CONTEXT] if x is not None] or [level]
    least, most = _EXTREMES[attribute]
    if set(others) == {level}:
        rank = "like the other two"
    elif level in others:
        rank = ("like the first", "like the second")[others.index(level)]
    elif level < min(others):
        rank = f"the {least}"
    elif level > max(others):
        rank = f"the {most}"
    else:
        rank = "in between"
    return f"the answer's is {rank}" + f" ({_SHADES[level]})" * (attribute == "color")


def _objection(verdict: Verdict, candidate: int) -> str:
    attribute, wanted = verdict.law.attribute, verdict.expected
    found = verdict.levels[CONTEXT + candidate] if verdict.levels else None
    if attribute == "position":
        return f"its {verdict.law.thing}s are in the wrong places"
    if wanted is None or found is None or found == wanted:
        return f"its {_noun(verdict.law)} does not fit"
    if attribute == "number":
        return f"it has {_counted(found + 1, verdict.law.thing)} instead of {_counted(wanted + 1)}"
    if attribute == "type":
        return f"it has {_outline(found)} instead of {_outline(wanted)}"
    return f"it is {_EXCESSES[attribute][found > wanted]}"


def _outline(level: int) -> str:
    name = OUTLINES[level]
    if name.startswith("star"):
        return f"a star with {_counted(int(name[-1]), 'point')}"
    return f"{'an' if name[0] in 'aeiou' else 'a'} {name}"


def _counted(count: int, noun: str = "") -> str:
    number = _NUMBERS[count] if count < len(_NUMBERS) else str(count)
    return f"{number} {noun}{'s' * (count != 1)}" if noun else number
