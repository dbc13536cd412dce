"""RAVEN's four rules as hypotheses about one attribute, and how probable each is.

All odds are against panels that show just anything. A picture does not say how large or how dark
a level is. So everything is worked out for each of many calibrations, and then summed over them.
"""

import dataclasses
import functools
import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Integer

from scl_jax.core.geometry import CONTEXT, STANDARD
from scl_jax.models.scl_plus.relations import STEPS

MISREAD = 0.002  # The odds that one panel was misread.

_NO_RULE = 0.004  # The prior odds that an attribute follows none of the rules.
_RULE_SHARE = 0.25  # The prior of each of the four rules.
_POSITION_SHARE = 0.15  # That of each rule on position.
_COUNT_ALONE = 0.02  # The share of its prior that is left to a constant count in changing places.
_WRONG_ANSWER = 0.02  # The odds that the model's answer breaks a rule.
_ALIKE = 0.1  # At lower odds for every level, a panel's objects differ.
_BROKEN = -1.5  # A candidate with lower log odds breaks the rule.


def _in_context(lines: Integer[np.ndarray, "line cell"]) -> list[list[int]]:
    return [[cell for cell in line if cell != STANDARD.missing] for line in lines.tolist()]


# The context's cells in each row. The last row lacks its last.
ROWS = _in_context(STANDARD.row_cells())
*GIVEN_ROWS, LAST_ROW = ROWS
_NEIGHBOURS = [pair for row in ROWS for pair in itertools.pairwise(row)]
# Its cells on each diagonal, as these run either way. The first diagonal ends in the missing cell.
_DIAGONALS = [sorted(_in_context(STANDARD.diagonal_cells(step)), key=len) for step in (1, -1)]

Odds = Float[np.ndarray, "panel calibration level"]  # If all a panel's objects had that level.
Joint = Float[np.ndarray, "calibration level"]  # Of the context, together with the missing level.
Places = tuple[int, ...]  # Those of a panel's objects, sorted.


class Rule(NamedTuple):
    """One way in which an attribute may go along a row.

    Attributes:
      name: As RAVEN's XML spells it, or None for no rule.
      step: That of a progression, or the sign of arithmetic.
      mixed: `kept` if a panel's objects differ and each keeps its own value, and `free` if they
        are drawn anew in each panel. RAVEN calls both Constant.
      thing: What is counted or placed: `object` or `line`.
    """

    attribute: str
    name: str | None
    step: int = 0
    mixed: str = ""
    thing: str = "object"


class Scale(NamedTuple):
    """The levels of a count, a shape, a size or a shade.

    Attributes:
      shares: How common each level is.
      series: The orders in which a progression may run through them.
      offset: Arithmetic makes a + b + offset, or a - b - offset. None means that there is none.
    """

    attribute: str
    shares: tuple[float, ...]
    series: tuple[tuple[int, ...], ...]
    offset: int | None

    @classmethod
    def even(cls, attribute: str, count: int, offset: int) -> "Scale":
        """Returns one whose levels are equally common, and lie in one series."""
        return cls(attribute, (1 / count,) * count, (tuple(range(count)),), offset)


class Hypothesis(NamedTuple):
    """That an attribute follows one rule.

    Attributes:
      context: The odds of the context under the rule, times its prior.
      candidates: The same for the context together with each candidate.
      joint: The same with each level in the missing cell, for a rule on levels.
      places: What belongs in the missing cell, for a rule on position.
    """

    rule: Rule
    context: float
    candidates: Float[np.ndarray, " candidate"]
    joint: Joint | None = None
    places: Places | None = None


@dataclasses.dataclass(frozen=True)
class Posterior:
    """What is concluded about one attribute of one part.

    Attributes:
      rule: The likeliest, given the context and the model's answer.
      evidence: The log odds of the context.
      fits: The log odds of each candidate, given the context.
      expected: The level that the rule wants in the missing cell, if it wants one. For a rule on
        position, it is the level of the count.
      levels: The likeliest level in each panel, or None where its objects differ.
      hypotheses: All that were weighed, if there is no answer to choose among them.
      measures: What each level of a type, size or colour measures, under each calibration.
    """

    rule: Rule
    evidence: float
    fits: Float[np.ndarray, " candidate"]
    expected: int | None = None
    levels: tuple[int | None, ...] = ()
    hypotheses: Sequence[Hypothesis] = ()
    measures: Float[np.ndarray, "calibration level"] | None = None

    def is_broken_by(self, candidate: int) -> bool:
        """Returns whether a candidate goes against the rule."""
        return bool(self.fits[candidate] < _BROKEN)


def posterior(hypotheses: list[Hypothesis], answer: int | None, odds: Odds) -> Posterior:
    """Sums over the hypotheses, and picks the best. That there is no rule is always one more."""
    attribute, count = hypotheses[0].rule.attribute, len(hypotheses[0].candidates)
    no_rule = Hypothesis(Rule(attribute, None), _NO_RULE, np.full(count, _NO_RULE))
    hypotheses = [*hypotheses, no_rule]
    context = sum(x.context for x in hypotheses)
    with_candidates = sum(x.candidates for x in hypotheses)
    evidence, fits = float(np.log(context)), np.log(with_candidates / context)
    if answer is None:
        rule = max(hypotheses, key=lambda x: x.context).rule
        return Posterior(rule, evidence, fits, hypotheses=hypotheses)
    # The context keeps its rule, even if the answer breaks it.
    best = max(hypotheses, key=lambda x: x.candidates[answer] + _WRONG_ANSWER * x.context)
    if best.places is not None:
        return Posterior(best.rule, evidence, fits, expected=len(best.places) - 1)
    if best.joint is None:
        return Posterior(best.rule, evidence, fits)
    joint = best.joint * (odds[CONTEXT + answer] + _WRONG_ANSWER)
    calibration, expected = map(int, np.unravel_index(joint.argmax(), joint.shape))
    levels = tuple(int(x.argmax()) if x.max() > _ALIKE else None for x in odds[:, calibration])
    return Posterior(best.rule, evidence, fits, expected, levels)


# The rules on levels.


def on_levels(
    scale: Scale, odds: Odds, prior: Float[np.ndarray, " calibration"]
) -> list[Hypothesis]:
    """Returns a hypothesis for each rule under which a panel's objects are alike."""
    odds = odds + MISREAD
    rules, triples, weights = _triples(scale)

    def of_each_triple(row: list[int]) -> Float[np.ndarray, "calibration triple"]:
        return np.prod([odds[cell][:, triples[k]] for k, cell in enumerate(row)], axis=0)

    given = np.prod([of_each_triple(row) @ weights for row in GIVEN_ROWS], axis=0)
    last_row, last_level = of_each_triple(LAST_ROW), np.eye(len(scale.shares))[triples[-1]]
    joints = {
        rule: given[:, k, None] * (last_row * weights[:, k] @ last_level)
        for k, rule in enumerate(rules)
    }
    joints[Rule(scale.attribute, "Distribute_Three")] = _distribute_three(scale, odds)
    hypotheses = []
    for rule, joint in joints.items():
        variants = sum(other.name == rule.name for other in joints)
        joint = joint * prior[:, None] * _RULE_SHARE / variants
        candidates = (odds[CONTEXT:] * joint).sum((1, 2))
        hypotheses.append(Hypothesis(rule, joint.sum(), candidates, joint))
    return hypotheses


@functools.cache
def _triples(
    scale: Scale,
) -> tuple[list[Rule], Integer[np.ndarray, "3 triple"], Float[np.ndarray, "triple rule"]]:
    """Returns the rules that hold in each row alone, their rows of levels, and each row's prior."""
    attribute, levels = scale.attribute, range(len(scale.shares))
    rows = {Rule(attribute, "Constant"): [(a, a, a) for a in levels]}
    for step in STEPS:
        rows[Rule(attribute, "Progression", step)] = [
            (series[k], series[k + step], series[k + 2 * step])
            for series in scale.series
            for k in range(len(series))
            if 0 <= k + 2 * step < len(series)
        ]
    if scale.offset is not None:
        for sign in (1, -1):
            sums = [(a, b, a + sign * (b + scale.offset)) for a in levels for b in levels]
            rows[Rule(attribute, "Arithmetic", sign)] = [row for row in sums if row[2] in levels]
    rows = {rule: own for rule, own in rows.items() if own}
    triples = np.concatenate(list(rows.values())).T
    owners = np.repeat(np.arange(len(rows)), [len(own) for own in rows.values()])
    weights = np.eye(len(rows))[owners] * np.array(scale.shares)[triples].min(0)[:, None]
    return list(rows), triples, weights / weights.sum(0)


def _distribute_three(scale: Scale, odds: Odds) -> Joint:
    """Three different levels lie along the matrix's diagonals, which run either way."""
    shares, joint = np.array(scale.shares), np.zeros(odds.shape[1:])
    differ = 1 - np.eye(len(shares))
    for diagonals in _DIAGONALS:
        x, y, z = (shares * odds[cells].prod(0) for cells in diagonals)
        others = (y @ differ) * (z @ differ) - (y * z) @ differ
        joint += x * others.clip(0) / 2
    chance_that_all_differ = 1 - 3 * (shares**2).sum() + 2 * (shares**3).sum()
    return joint / max(chance_that_all_differ, 0.1)


# The rules on how many objects there are, and where. RAVEN has one rule for the two.


def on_arrangement(
    panels: list[Places], slots: int, motions: list[Hypothesis], answer: int | None
) -> Posterior:
    """Weighs the rules on the number and on the position of objects that have so many slots."""
    counts = np.array([len(panel) for panel in panels])
    most = int(max(slots, counts[:CONTEXT].max()))
    has_count = np.equal.outer(counts, np.arange(1, most + 1))
    odds = np.where(has_count, float(most), 0)[:, None]  # A count needs just one calibration.
    constant, *others = on_levels(Scale.even("number", most, 1), odds, np.ones(1))
    constant = constant._replace(
        context=_COUNT_ALONE * constant.context, candidates=_COUNT_ALONE * constant.candidates
    )
    return posterior([constant, *others, *_on_sets(panels, slots), *motions], answer, odds)


def on_motion(
    panels: list[Places], slots: int, moves: Mapping[int, np.ndarray]
) -> Iterator[Hypothesis]:
    """Yields the progressions on position. `moves` says where each step takes each place."""
    for step, to in moves.items():
        moved = [tuple(sorted(int(to[x % len(to)]) for x in panel)) for panel in panels[:CONTEXT]]
        if any(moved[left] != panels[left] for left, _ in _NEIGHBOURS):
            predicted = {right: moved[left] for left, right in _NEIGHBOURS}
            predicted[STANDARD.missing] = moved[LAST_ROW[-1]]
            rule = Rule("position", "Progression", step)
            yield _tested(rule, _POSITION_SHARE / 6, predicted, panels, slots)


def _on_sets(panels: list[Places], slots: int) -> Iterator[Hypothesis]:
    predicted = {right: panels[left] for left, right in _NEIGHBOURS}
    predicted[STANDARD.missing] = panels[LAST_ROW[-1]]
    yield _tested(Rule("position", "Constant"), _POSITION_SHARE, predicted, panels, slots)

    if any(panels[first] != panels[second] for first, second, _ in GIVEN_ROWS):
        for sign, combine in ((1, set.union), (-1, set.difference)):
            predicted = {
                third: tuple(sorted(combine(set(panels[first]), panels[second])))
                for first, second, third in STANDARD.row_cells().tolist()
            }
            rule = Rule("position", "Arithmetic", sign)
            yield _tested(rule, _POSITION_SHARE / 2, predicted, panels, slots)

    if len({panels[cell] for cell in ROWS[0]}) == STANDARD.columns:
        for diagonals in _DIAGONALS:
            predicted = {cell: panels[first] for first, *others in diagonals for cell in others}
            predicted[STANDARD.missing] = panels[diagonals[0][0]]
            rule = Rule("position", "Distribute_Three")
            yield _tested(rule, _POSITION_SHARE, predicted, panels, slots)


def _tested(
    rule: Rule, prior: float, predicted: dict[int, Places], panels: list[Places], slots: int
) -> Hypothesis:
    """Compares the panels with what a rule predicts for some cells, and for the missing one."""

    def odds(panel: Places, expected: Places) -> float:
        if panel != expected:
            return MISREAD
        # Just anything would be any count, and then any slots.
        return MISREAD + slots * math.comb(slots, min(len(expected), slots))

    last = predicted[STANDARD.missing]
    given = [odds(panels[cell], x) for cell, x in predicted.items() if cell != STANDARD.missing]
    context = prior * math.prod(given)
    candidates = context * np.array([odds(panel, last) for panel in panels[CONTEXT:]])
    return Hypothesis(rule, context, candidates, places=last)
