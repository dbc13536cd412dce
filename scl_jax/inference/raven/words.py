"""Puts a reading into sentences."""

from collections.abc import Iterator

import numpy as np
from jaxtyping import Float

from scl_jax.core.geometry import CONTEXT
from scl_jax.core.puzzle import ordinal
from scl_jax.core.wording import in_words, listed
from scl_jax.inference.raven.reading import Reading
from scl_jax.inference.raven.readout import OUTLINES
from scl_jax.inference.raven.rules import LAST_ROW, Posterior, Rule
from scl_jax.inference.reasoners import Expectation, RuleText

_NOUNS = {
    "number": "number of {}s",
    "position": "arrangement",
    "type": "shape",
    "size": "size",
    "color": "shade",
}
_SHADES = ("white", *["light grey"] * 3, *["mid-grey"] * 2, *["dark grey"] * 3, "black")
# Each pair has the word for less, and then the word for more.
_VERBS = {
    "number": ("falls", "grows"),
    "size": ("shrinks", "grows"),
    "color": ("lightens", "darkens"),
}
_EXTREMES = {"size": ("smallest", "largest"), "color": ("lightest", "darkest")}
_EXCESSES = {"size": ("too small", "too large"), "color": ("too light", "too dark")}
_SUMS = {"number": "count", "size": "size", "color": "darkness"}
_ALONG = {"row": "along each row", "column": "down each column"}
_HEIGHTS, _SIDES = {-1: "upper", 0: "", 1: "lower"}, {-1: "left", 0: "", 1: "right"}
_OFF_CENTRE = 0.1  # Of a panel's side. A part so far from the others is named by its side.
_INSIDE = 0.7  # Of an outer part's radius.

Circles = Float[np.ndarray, "part 3"]


def rule_texts(reading: Reading) -> list[RuleText]:
    """Returns the rules of each part. As in RAVEN, only a constant holds on number and position."""
    texts, line = [], "column" if reading.is_down_columns else "row"
    for index, (part, name) in enumerate(zip(reading.parts, _part_names(reading), strict=True)):
        for posterior in part.posteriors:
            rule, clause = posterior.rule, _clause(posterior, line)
            attributes = [rule.attribute]
            if rule.attribute == "position" and rule.name == "Constant":
                attributes = ["number", "position"]
                if part.most_objects == 1:
                    clause = f"one object keeps its place {_ALONG[line]}"
            texts += [RuleText(index, x, rule.name, _sentence(name, clause)) for x in attributes]
    return texts


def expectations(reading: Reading) -> Iterator[Expectation]:
    """Yields what the rules fix of the missing cell. Sizes and shades are RAVEN's levels."""
    for index, part in enumerate(reading.parts):
        for posterior in part.posteriors:
            attribute, level = posterior.rule.attribute, posterior.expected
            if level is None:
                continue
            if attribute in ("number", "position"):
                yield Expectation(index, "number", level + 1)
            elif attribute == "type":
                yield Expectation(index, attribute, OUTLINES[level])
            else:
                yield Expectation(index, attribute, level)


def objections(reading: Reading, candidate: int) -> list[str]:
    """Returns a clause for each rule that a candidate breaks."""
    return [
        _objection(posterior, candidate) + in_part
        for posterior, in_part in _with_parts(reading)
        if posterior.is_broken_by(candidate)
    ]


def against(reading: Reading, candidate: int) -> str:
    """Returns a sentence on what is wrong with the runner-up."""
    clauses = objections(reading, candidate)
    verdict = f"is wrong: {listed(clauses)}" if clauses else "breaks no rule that was found"
    return f"The runner-up, the {ordinal(candidate)} candidate, {verdict}."


def without_rule(reading: Reading) -> list[str]:
    """Returns the attributes that follow no rule."""
    return [
        f"the {noun_of(posterior.rule)}{in_part}"
        for posterior, in_part in _with_parts(reading)
        if posterior.rule.name is None
    ]


def in_parts(reading: Reading) -> list[str]:
    """Returns each part's name in brackets, if it has one, to end a clause with."""
    return [f" ({name.lower()})" if name else "" for name in _part_names(reading)]


def _with_parts(reading: Reading) -> Iterator[tuple[Posterior, str]]:
    for part, in_part in zip(reading.parts, in_parts(reading), strict=True):
        for posterior in part.posteriors:
            yield posterior, in_part


def _part_names(reading: Reading) -> list[str]:
    """Names each part by where it lies. A puzzle's only part of shapes has no name."""
    circles = np.array([part.circle for part in reading.parts if not part.is_lines]).reshape(-1, 3)
    return _names_by_place(circles) + ["Mesh" for part in reading.parts if part.is_lines]


def _names_by_place(circles: Circles) -> list[str]:
    if len(circles) <= 1:
        return [""] * len(circles)
    distances = np.linalg.norm(circles[1:, :2] - circles[0, :2], axis=1)
    reach = _INSIDE * circles[0, 2]
    if (distances < reach).all() and circles[1:, 2].max() < reach:
        names = ["outer", *(f"inner {side}" for side in _sides(circles[1:]))]
    else:
        names = _sides(circles)
    if len(set(names)) < len(names):
        names = [f"part {k}" for k in range(len(names))]
    return [name.strip().capitalize() for name in names]


def _sides(circles: Circles) -> list[str]:
    if len(circles) == 1:
        return [""]
    offsets = circles[:, :2] - circles[:, :2].mean(0)
    signs = np.where(abs(offsets) > _OFF_CENTRE, np.sign(offsets), 0).astype(int)
    return [f"{_HEIGHTS[down]} {_SIDES[right]}".strip() or "middle" for down, right in signs]


def noun_of(rule: Rule) -> str:
    """Returns what a sentence calls a rule's attribute."""
    return _NOUNS[rule.attribute].format(rule.thing)


def _sentence(part: str, clause: str) -> str:
    return f"{part}: {clause}." if part else f"{clause[0].upper()}{clause[1:]}."


def _clause(posterior: Posterior, line: str) -> str:
    rule, noun = posterior.rule, noun_of(posterior.rule)
    if rule.name is None:
        return f"the {noun} follows no known rule"
    if rule.mixed == "free":
        return f"the {noun}s are mixed at random, which RAVEN counts as constant"
    if rule.mixed == "kept":
        return f"the {noun}s are mixed, and the same ones recur {_ALONG[line]}"
    if rule.attribute == "position":
        return _on_position(rule, line)
    return f"{_on_levels(posterior, line)}, so {_expected(posterior, line)}"


def _on_position(rule: Rule, line: str) -> str:
    along = _ALONG[line]
    if rule.name == "Constant":
        return f"the {rule.thing}s keep their number and their places {along}"
    if rule.name == "Distribute_Three":
        return f"each {line} has the same three arrangements, so the answer has the one it lacks"
    if rule.name == "Progression" and rule.thing == "line":
        way = "anticlockwise" if rule.step > 0 else "clockwise"
        return f"{along}, the lines make a quarter turn {way}"
    if rule.name == "Progression":
        distance, way = _counted(abs(rule.step), "place"), "on" if rule.step > 0 else "back"
        return f"{along}, each object moves {distance} {way} in reading order"
    start = f"in each {line}, the third panel fills the places that"
    if rule.step > 0:
        return f"{start} either of the first two fills"
    return f"{start} the first fills and the second does not"


def _on_levels(posterior: Posterior, line: str) -> str:
    rule, noun, along = posterior.rule, noun_of(posterior.rule), _ALONG[line]
    if rule.name == "Constant":
        return f"the {noun} stays the same {along}"
    if rule.name == "Distribute_Three":
        plural = "counts" if rule.attribute == "number" else f"{noun}s"
        return f"each {line} has the same three {plural}"
    if rule.name == "Arithmetic":
        sign = "plus" if rule.step > 0 else "minus"
        return f"in each {line}, the third {_SUMS[rule.attribute]} is the first {sign} the second"
    if rule.attribute == "type":
        verb = "gains" if rule.step > 0 else "loses"
        clause = f"the shape {verb} {_counted(abs(rule.step), 'corner')} {along}"
        if OUTLINES.index("circle") in (*posterior.levels[:CONTEXT], posterior.expected):
            clause += " (a circle counts as having seven)"
        return clause
    less, more = _VERBS[rule.attribute]
    amount = _counted(abs(rule.step), "" if rule.attribute == "number" else "step")
    return f"the {noun} {more if rule.step > 0 else less} by {amount} {along}"


def _expected(posterior: Posterior, line: str) -> str:
    rule, level = posterior.rule, posterior.expected or 0
    if rule.attribute == "number":
        return f"the answer has {_counted(level + 1, rule.thing)}"
    if rule.attribute == "type":
        return f"the missing shape is {_outline(level)}"
    first, second = (posterior.levels[cell] for cell in LAST_ROW)
    others = {x for x in (first, second) if x is not None}
    least, most = _EXTREMES[rule.attribute]
    if others <= {level}:
        rank = f"matches the other two in its {line}"
    elif level in others:
        rank = f"matches the {'first' if level == first else 'second'} in its {line}"
    elif level < min(others):
        rank = f"is the {least} in its {line}"
    elif level > max(others):
        rank = f"is the {most} in its {line}"
    else:
        rank = f"lies between the other two in its {line}"
    if rule.attribute == "color":
        rank += f" ({_SHADES[level]})"
    return f"the missing {noun_of(rule)} {rank}"


def _objection(posterior: Posterior, candidate: int) -> str:
    rule, wanted = posterior.rule, posterior.expected
    if rule.attribute == "position":
        return f"its {rule.thing}s are in the wrong places"
    found = posterior.levels[CONTEXT + candidate] if posterior.levels else None
    if wanted is None or found is None or found == wanted:
        return f"its {noun_of(rule)} does not fit"
    if rule.attribute == "number":
        return f"it has {_counted(found + 1, rule.thing)} instead of {_counted(wanted + 1)}"
    if rule.attribute == "type":
        return f"it has {_outline(found)} instead of {_outline(wanted)}"
    too_little, too_much = _EXCESSES[rule.attribute]
    return f"it is {too_much if found > wanted else too_little}"


def _outline(level: int) -> str:
    name = OUTLINES[level]
    if name.startswith("star"):
        return f"a star with {_counted(int(name[-1]), 'point')}"
    article = "an" if name[0] in "aeiou" else "a"
    return f"{article} {name}"


def _counted(count: int, noun: str = "") -> str:
    number = in_words(count)
    if not noun:
        return number
    return f"{number} {noun}" if count == 1 else f"{number} {noun}s"
