"""Weighs RAVEN's rules on an attribute that has levels: a count, an outline, a size or a shade.

A picture does not say how large or how dark a level is. So everything is worked out for each of
many scales, and then summed over them.
"""

import functools
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from scl_jax.core.geometry import CONTEXT
from scl_jax.inference.raven.verdicts import LAWLESS, MISREAD, Law, Verdict
from scl_jax.models.scl_plus.relations import STEPS

# The context's cells on each diagonal, as these run either way. The first ends in the missing cell.
DIAGONALS = (((0, 4), (1, 5, 6), (2, 3, 7)), ((1, 3), (0, 5, 7), (2, 4, 6)))
_RULE_SHARE = 0.25  # The prior of each of the four rules.
_WRONG_ANSWER = 0.02  # The odds that the model's answer breaks a rule.
_ALIKE = 0.1  # At lower odds for every level, a panel's objects differ.

Odds = Float[np.ndarray, "panel scale level"]  # Of each panel, if all its objects had that level.
Message = Float[np.ndarray, "scale level"]  # Of the context, together with the missing level.


class Ladder(NamedTuple):
    """An attribute's levels.

    Attributes:
      shares: How common each is.
      series: The orders in which a progression may run through them.
      offset: Arithmetic makes a + b + offset, or a - b - offset. None means that there is none.
    """

    attribute: str
    shares: tuple[float, ...]
    series: tuple[tuple[int, ...], ...]
    offset: int | None

    @classmethod
    def even(cls, attribute: str, count: int, offset: int) -> "Ladder":
        """Returns one whose levels are equally common, and lie in one series."""
        return cls(attribute, (1 / count,) * count, (tuple(range(count)),), offset)


class Account(NamedTuple):
    """How well a law explains the context, times its prior, and then each candidate too."""

    law: Law
    context: float
    candidates: Float[np.ndarray, " candidate"]
    message: Message | None = None


def accounts(ladder: Ladder, odds: Odds, scales: Float[np.ndarray, " scale"]) -> list[Account]:
    """Returns an account for each law under which a panel's objects are alike."""
    odds, found = odds + MISREAD, []
    laws, triples, weights = _triples(ladder)
    rows = [odds[k][:, triples[0]] * odds[k + 1][:, triples[1]] for k in (0, 3, 6)]
    given = (rows[0] * odds[2][:, triples[2]] @ weights) * (
        rows[1] * odds[5][:, triples[2]] @ weights
    )
    last = np.eye(len(ladder.shares))[triples[2]]
    messages = [given[:, k, None] * (rows[2] * weights[:, k] @ last) for k in range(len(laws))]
    laws = [*laws, Law(ladder.attribute, "Distribute_Three")]
    for law, message in zip(laws, [*messages, _distribute_three(ladder, odds)], strict=True):
        message = message * scales[:, None] * _RULE_SHARE / sum(x.rule == law.rule for x in laws)
        found.append(Account(law, message.sum(), (odds[CONTEXT:] * message).sum((1, 2)), message))
    return found


def verdict(found: list[Account], answer: int, odds: Odds) -> Verdict:
    """Sums the accounts, and picks the best. That there is no rule is always one more."""
    count = len(found[0].candidates)
    found = [*found, Account(Law(found[0].law.attribute, None), LAWLESS, np.full(count, LAWLESS))]
    context, both = sum(x.context for x in found), sum(x.candidates for x in found)
    # An answer that breaks a rule does not make the context lawless.
    best = max(found, key=lambda x: x.candidates[answer] + _WRONG_ANSWER * x.context)
    evidence, fits = np.log(context), np.log(both / context)
    if best.message is None:
        return Verdict(best.law, evidence, fits)
    joint = best.message * (odds[CONTEXT + answer] + _WRONG_ANSWER)
    scale, expected = map(int, np.unravel_index(joint.argmax(), joint.shape))
    levels = tuple(int(x.argmax()) if x.max() > _ALIKE else None for x in odds[:, scale])
    return Verdict(best.law, evidence, fits, expected, levels)


@functools.cache
def _triples(ladder: Ladder) -> tuple[list[Law], np.ndarray, Float[np.ndarray, "triple law"]]:
    """Returns the laws that hold in each row alone, their rows of levels, and each row's prior."""
    name, levels = ladder.attribute, range(len(ladder.shares))
    rows = {Law(name, "Constant"): [(a, a, a) for a in levels]}
    for step in STEPS:
        rows[Law(name, "Progression", step)] = [
            (x[k], x[k + step], x[k + 2 * step])
            for x in ladder.series
            for k in range(len(x))
            if 0 <= k + 2 * step < len(x)
        ]
    for sign in (1, -1) if ladder.offset is not None else ():
        sums = [(a, b, a + sign * (b + (ladder.offset or 0))) for a in levels for b in levels]
        rows[Law(name, "Arithmetic", sign)] = [x for x in sums if x[2] in levels]
    rows = {law: own for law, own in rows.items() if own}
    triples = np.concatenate(list(rows.values())).T
    owners = np.repeat(np.arange(len(rows)), [len(x) for x in rows.values()])
    weights = np.eye(len(rows))[owners] * np.array(ladder.shares)[triples].min(0)[:, None]
    return list(rows), triples, weights / weights.sum(0)


def _distribute_three(ladder: Ladder, odds: Odds) -> Message:
    """Three different levels lie along the matrix's diagonals, which run either way."""
    shares, message = np.array(ladder.shares), np.zeros(odds.shape[1:])
    for diagonals in DIAGONALS:
        x, y, z = (shares * odds[list(cells)].prod(0) for cells in diagonals)
        differ = 1 - np.eye(len(shares))
        others = (y @ differ) * (z @ differ) - (y * z) @ differ
        message += x * others.clip(0) / 2
    return message / max(1 - 3 * (shares**2).sum() + 2 * (shares**3).sum(), 0.1)
