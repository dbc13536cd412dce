"""Draws the triples of a PGM-style problem, and values that obey them."""

import collections
import functools
import itertools
import math
import operator
from collections.abc import Sequence
from random import Random

from data_builders.pgm.problem import RELATIONS, Triple
from scl_jax.core.geometry import STANDARD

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

# Fitted to a published count of 5,000 real neutral problems, which the manual cites.
_SIZE_COUNTS = (3426, 1355, 213, 6)  # The problems with one, two, three and four triples.
_WEIGHTS = {"line": 2.48, "type": 1.19, "size": 1.25, "position": 2.13, "number": 1.61}
_WEIGHTS |= {"progression": 1.05, "XOR": 0.82, "OR": 0.83, "AND": 0.81}
_BOTH_OBJECTS = 2.83

_ROWS, _COLUMNS = STANDARD.rows, STANDARD.columns
# The cells of the complete rows, and of the complete columns, by whether they are columns.
_COMPLETE = {False: STANDARD.row_cells()[:-1].tolist(), True: STANDARD.column_cells()[:-1].tolist()}


def draw_triples(rng: Random) -> tuple[Triple, ...]:
    """Returns one to four triples, with no attribute twice, nor number with position."""
    (size,) = rng.choices(range(1, len(_SIZE_COUNTS) + 1), _SIZE_COUNTS)
    structures, cumulative = _structures(size)
    return rng.choices(structures, cum_weights=cumulative)[0]


def draw_values(rng: Random, triple: Triple, least: int) -> list[Value]:
    """Returns the cells' values, which obey a triple along rows with `least` objects or more."""
    key = triple.object, triple.attribute
    levels = range(least if triple.attribute == "number" else 0, LEVELS[key])
    fewest = max(least, 1) if key in PLACES else 1
    if triple.relation == "progression":
        step = rng.choice((1, 2))
        starts = rng.choices(levels[: -(_COLUMNS - 1) * step], k=_ROWS)
        return [frozenset([start + k * step]) for start in starts for k in range(_COLUMNS)]
    if triple.relation == "consistent_union":
        sets = [frozenset(chosen) for chosen in itertools.combinations(levels, fewest)]
        members = rng.sample(sets, _COLUMNS)
        return [value for _ in range(_ROWS) for value in rng.sample(members, _COLUMNS)]
    sizes = range(fewest, len(levels) if key in PLACES else LARGEST_SET + 1)
    values: list[Value] = []
    while len(values) < STANDARD.cells:
        a, b = (frozenset(rng.sample(levels, rng.choice(sizes))) for _ in range(2))
        c = SET_RELATIONS[triple.relation](a, b)
        if len(c) in sizes:
            values += [a, b, c]
    return values


def draw_rivals(
    rng: Random, triple: Triple, least: int, values: Sequence[Value], count: int
) -> list[Value]:
    """Returns wrong last values, each as likely to be an answer as the right one.

    They differ from each other where the attribute has enough levels. Otherwise one of them
    fills the rest, so that as many as possible occur just once, like the right one.
    """
    *earlier, right = values[-_COLUMNS:]
    found = dict.fromkeys([right])  # A dict is a set that keeps its order.
    if triple.relation == "consistent_union":
        found |= dict.fromkeys(earlier)
    for _ in range(10 * count + 30):
        if len(found) <= count:
            last_column = draw_values(rng, triple, least)[_COLUMNS - 1 :: _COLUMNS]
            found |= dict.fromkeys(last_column)
    rivals = list(found)[1 : count + 1]
    return rivals + [rng.choice(rivals)] * (count - len(rivals))


def patterns(context: Sequence[Value]) -> set[tuple[str, bool]]:
    """Returns each (relation, is_by_column) that the two complete rows or columns suggest."""
    found = set()
    for is_by_column, cells in _COMPLETE.items():
        lines = [[context[cell] for cell in line] for line in cells]
        if all(a == b == c for a, b, c in lines):
            continue
        names = [n for n, op in SET_RELATIONS.items() if all(op(a, b) == c for a, b, c in lines)]
        if len(set(lines[0])) == _COLUMNS and set(lines[0]) == set(lines[1]):
            names.append("consistent_union")
        if all(len(value) == 1 for line in lines for value in line):
            steps = {min(y) - min(x) for line in lines for x, y in itertools.pairwise(line)}
            if len(steps) == 1 and min(steps) > 0:
                names.append("progression")
        found |= {(name, is_by_column) for name in names}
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
