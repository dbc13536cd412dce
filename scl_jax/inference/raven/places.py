"""Weighs the rules on how many objects a part has, and where. RAVEN has one rule for the two."""

import dataclasses
import math
from collections.abc import Iterator, Mapping

import numpy as np
from jaxtyping import Bool

from scl_jax.core.geometry import CONTEXT
from scl_jax.inference.raven import levels
from scl_jax.inference.raven.levels import DIAGONALS, Account, Ladder
from scl_jax.inference.raven.verdicts import MISREAD, Law, Verdict
from scl_jax.models.scl_objects.lines import EDGES, quarter_turn
from scl_jax.models.scl_objects.scenes import Scenes
from scl_jax.models.scl_plus.relations import STEPS

_PRIOR = 0.15  # Of each rule on position.
_COUNT_ALONE = 0.02  # The share of its prior that is left to a constant count in changing places.
_PAIRS = ((0, 1), (1, 2), (3, 4), (4, 5), (6, 7))  # The neighbours within the context's rows.

Places = tuple[int, ...]  # Those of a panel's objects, sorted.
# A law, its prior, each determined panel with what it should be, and what should come last.
Forecast = tuple[Law, float, list[tuple[int, Places]], Places]


def judge(scenes: Scenes, is_member: Bool[np.ndarray, "panel object"], answer: int) -> Verdict:
    """Takes one problem's scenes, and which objects belong to the part."""
    slots = _places(scenes.slot[..., 0], is_member)
    total = max(len(set().union(*slots[:CONTEXT])), 1)
    motions = []
    for order in range(2):  # Objects may step around the slots that are shown, or a whole grid.
        places = _places(scenes.place[..., order], is_member)
        length = int(scenes.places[:CONTEXT, :, order][is_member[:CONTEXT]].max())
        moves = {x: np.roll(range(length), -x) for x in STEPS if 2 * abs(x) < length}
        motions += [_account(x, places, total) for x in _motions(places, moves)]
    return _verdict(slots, total, motions, answer)


def judge_lines(is_line: Bool[np.ndarray, "panel edge"], answer: int) -> Verdict:
    """Takes which edges of the lattice have a line. A step of 1 is a turn anticlockwise."""
    edges = [tuple(np.flatnonzero(panel).tolist()) for panel in is_line]
    turns = {1: quarter_turn(), -1: np.argsort(quarter_turn())}
    motions = [_account(x, edges, EDGES) for x in _motions(edges, turns)]
    verdict = _verdict(edges, EDGES, motions, answer)
    return dataclasses.replace(verdict, law=verdict.law._replace(thing="line"))


def _verdict(slots: list[Places], total: int, motions: list[Account], answer: int) -> Verdict:
    counts = np.array([len(panel) for panel in slots])
    ladder = Ladder.even("number", max(total, counts[:CONTEXT].max()), 1)
    odds = len(ladder.shares) * (counts[:, None, None] == 1 + np.arange(len(ladder.shares)))
    found = levels.accounts(ladder, odds, np.ones(1))
    constant = found[0]
    found[0] = constant._replace(
        context=_COUNT_ALONE * constant.context, candidates=_COUNT_ALONE * constant.candidates
    )
    found += [_account(x, slots, total) for x in _forecasts(slots)]
    return levels.verdict(found + motions, answer, odds)


def _places(numbers: np.ndarray, is_member: Bool[np.ndarray, "panel object"]) -> list[Places]:
    return [tuple(sorted(map(int, x[own]))) for x, own in zip(numbers, is_member, strict=True)]


def _forecasts(panels: list[Places]) -> Iterator[Forecast]:
    yield Law("position", "Constant"), _PRIOR, [(b, panels[a]) for a, b in _PAIRS], panels[7]
    for sign, combine in ((1, set.union), (-1, set.difference)):
        first, second, third = (
            tuple(sorted(combine(set(panels[k]), panels[k + 1]))) for k in (0, 3, 6)
        )
        if panels[0] != panels[1] or panels[3] != panels[4]:
            yield Law("position", "Arithmetic", sign), _PRIOR / 2, [(2, first), (5, second)], third
    for diagonals in DIAGONALS if len(set(panels[:3])) == 3 else ():
        repeats = [(k, panels[cells[0]]) for cells in diagonals for k in cells[1:]]
        yield Law("position", "Distribute_Three"), _PRIOR, repeats, panels[diagonals[0][0]]


def _motions(panels: list[Places], moves: Mapping[int, np.ndarray]) -> Iterator[Forecast]:
    """`moves` says, for each step, where it takes each place."""
    for step, to in moves.items():
        moved = [tuple(sorted(int(to[x % len(to)]) for x in panel)) for panel in panels[:CONTEXT]]
        if any(moved[a] != panels[a] for a, _ in _PAIRS):
            yield (
                Law("position", "Progression", step),
                _PRIOR / 6,
                [(b, moved[a]) for a, b in _PAIRS],
                moved[7],
            )


def _account(forecast: Forecast, panels: list[Places], total: int) -> Account:
    law, prior, determined, last = forecast

    def odds(panel: int, expected: Places) -> float:
        """Anything would be any count, and then any slots."""
        choices = total * math.comb(total, min(len(expected), total))
        return MISREAD + choices * (panels[panel] == expected)

    context = prior * math.prod(odds(*x) for x in determined)
    return Account(
        law, context, context * np.array([odds(k, last) for k in range(CONTEXT, len(panels))])
    )
