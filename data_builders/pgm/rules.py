"""Draws the triples of a PGM-style problem, and values that obey them."""

import collections
import functools
import itertools
import math
import operator
from collections.abc import Sequence
from random import Random

from data_builders.pgm.problem import RELATIONS, Triple

Value = frozenset[int]  # The levels of one attribute that a panel shows.

SET_RELATIONS = {"XOR": operator.xor, "OR": operator.or_, "AND": operator.and_}
LARGEST_SET = 3  # Of the sizes, colours or types of shape in a panel, under a set relation.
LEVELS = {
    ("shape", "number"): 10,
    ("shape", "position"): 9,
    ("shape", "type"): 7,
    ("shape", "size"): 10,
    ("shape", "color"): 10,
    ("line", "type"): 6,
    ("line", "color"): 10,
}
PLACES = (("shape", "position"), ("line", "type"))  # Each object of a panel has its own.
_ALLOWED = {
    ("shape", "number"): ("progression", "consistent_union"),
    ("shape", "position"): tuple(SET_RELATIONS),
    ("line", "type"): RELATIONS[1:],
}
TRIPLES = tuple(Triple(*key, name) for key in LEVELS for name in _ALLOWED.get(key, RELATIONS))

# Fitted to a published count of 5,000 real neutral problems: see docs/pgm.md.
_SIZE_COUNTS = (3426, 1355, 213, 6)
_WEIGHTS = {"line": 2.48, "type": 1.19, "size": 1.25, "position": 2.13, "number": 1.61}
_WEIGHTS |= {"progression": 1.05, "XOR": 0.82, "OR": 0.83, "AND": 0.81}
_BOTH_OBJECTS = 2.83

_ROWS, _COLUMNS = ((0, 1, 2), (3, 4, 5)), ((0, 3, 6), (1, 4, 7))


def draw_triples(rng: Random) -> tuple[Triple, ...]:
    """Returns one to four triples, with no attribute twice, nor number with position."""
    structures, cumulative = _structures(rng.choices((1, 2, 3, 4), _SIZE_COUNTS)[0])
    return rng.choices(structures, cum_weights=cumulative)[0]


def draw_values(rng: Random, triple: Triple, least: int) -> list[Value]:
    """Returns nine values that obey a triple along rows, in panels of `least` objects or more."""
    key = triple.object, triple.attribute
    levels = range(least if triple.attribute == "number" else 0, LEVELS[key])
    fewest = max(least, 1) if key in PLACES else 1
    if triple.relation == "progression":
        step = rng.choice((1, 2))
        starts = rng.choices(levels[: -2 * step], k=3)
        return [frozenset([start + k * step]) for start in starts for k in range(3)]
    if triple.relation == "consistent_union":
        members = rng.sample(list(map(frozenset, itertools.combinations(levels, fewest))), 3)
        return [value for _ in range(3) for value in rng.sample(members, 3)]
    sizes = range(fewest, len(levels) if key in PLACES else LARGEST_SET + 1)
    values: list[Value] = []
    while len(values) < 9:
        a, b = (frozenset(rng.sample(levels, rng.choice(sizes))) for _ in range(2))
        if len(c := SET_RELATIONS[triple.relation](a, b)) in sizes:
            values += [a, b, c]
    return values


def draw_rivals(
    rng: Random, triple: Triple, least: int, values: Sequence[Value], count: int
) -> list[Value]:
    """Returns wrong last values, each as likely to be an answer as the right one.

    They differ from each other where the attribute has enough levels. Otherwise one of them
    fills the rest, so that as many as possible occur just once, like the right one.
    """
    found = dict.fromkeys([values[-1]])
    if triple.relation == "consistent_union":
        found |= dict.fromkeys(values[-3:-1])
    for _ in range(10 * count + 30):
        if len(found) <= count:
            found |= dict.fromkeys(draw_values(rng, triple, least)[2::3])
    rivals = list(found)[1 : count + 1]
    return rivals + [rng.choice(rivals)] * (count - len(rivals))


def patterns(context: Sequence[Value]) -> set[tuple[str, bool]]:
    """Returns each (relation, is_by_column) that the two complete rows or columns suggest."""
    found = set()
    for is_by_column, cells in enumerate((_ROWS, _COLUMNS)):
        lines = [[context[cell] for cell in line] for line in cells]
        if all(a == b == c for a, b, c in lines):
            continue
        names = [n for n, op in SET_RELATIONS.items() if all(op(a, b) == c for a, b, c in lines)]
        if len(set(lines[0])) == 3 and set(lines[0]) == set(lines[1]):
            names.append("consistent_union")
        if all(len(value) == 1 for line in lines for value in line):
            steps = {min(y) - min(x) for line in lines for x, y in itertools.pairwise(line)}
            names += ["progression"] * (len(steps) == 1 and min(steps) > 0)
        found |= {(name, bool(is_by_column)) for name in names}
    return found


@functools.cache
def _structures(size: int) -> tuple[list[tuple[Triple, ...]], list[float]]:
    """Returns every legal set of so many triples, and their cumulative weights."""
    structures, weights = [], []
    for triples in itertools.combinations(TRIPLES, size):
        words = collections.Counter(word for triple in triples for word in triple)
        if len({t.attribute for t in triples}) == size and words["number"] + words["position"] < 2:
            weight = math.prod(_WEIGHTS.get(word, 1) for word in words.elements())
            structures.append(triples)
            weights.append(weight * (_BOTH_OBJECTS if words["shape"] and words["line"] else 1))
    return structures, list(itertools.accumulate(weights))
