"""PGM-style problems, each a pure function of the seed and its number.

DeepMind's generator was never released. This one follows the description of Barrett et al.
2018 for the neutral regime, and the manual lists what it had to invent. It is not PGM.
"""

import dataclasses
import itertools
from collections.abc import Mapping, Sequence
from random import Random
from typing import Any

from data_builders.pgm import rules
from data_builders.pgm.problem import OBJECTS, Line, PgmProblem, Scene, Shape, Triple
from data_builders.pgm.rules import LARGEST_SET, LEVELS, PLACES, SET_RELATIONS, Value
from scl_jax.core.geometry import CANDIDATES, CONTEXT, STANDARD

# Part of every generated dataset's name. Raise it whenever a seed gives other problems.
REVISION = 1
PROBLEMS = 50_000

Key = tuple[str, str]  # An object and one of its attributes.

_NUMBER = ("shape", "number")
_POSITION, _LINE_TYPE = PLACES
_TRANSPOSED = STANDARD.transposed()
_SPLIT_CYCLE = 8 * ("train",) + ("val", "test")
# For each number of triples, which value of each the eight candidates take. 0 is the right one.
# Every value occurs equally often, so counting them does not give the answer away.
_DESIGNS: dict[int, Sequence[tuple[int, ...]]] = {
    1: [(k,) for k in range(CANDIDATES)],
    2: list(itertools.product(range(4), range(2))),
    3: list(itertools.product(range(2), repeat=3)),
    4: [bits for bits in itertools.product(range(2), repeat=4) if sum(bits) % 2 == 0],
}


def split_of(number: int) -> str:
    """Returns the split of a problem: eight, one and one out of every ten."""
    return _SPLIT_CYCLE[number % len(_SPLIT_CYCLE)]


def name_of(number: int) -> str:
    """Returns a problem's path in DeepMind's layout, where each split counts from 1."""
    split = split_of(number)
    cycles, place = divmod(number, len(_SPLIT_CYCLE))
    earlier = cycles * _SPLIT_CYCLE.count(split) + _SPLIT_CYCLE[:place].count(split)
    return f"neutral/PGM_neutral_{split}_{earlier + 1}.npz"


def number_named(in_name: int) -> int:
    """Undoes `name_of` for a training problem."""
    cycles, place = divmod(in_name - 1, _SPLIT_CYCLE.count("train"))
    return cycles * len(_SPLIT_CYCLE) + place


@dataclasses.dataclass(frozen=True)
class PgmGenerator:
    """Makes PGM-style problems in symbols. `drawing.draw` turns them into panels."""

    seed: int = 0

    def describe(self) -> str:
        """Returns the kind of data, in words."""
        return f"generated PGM-style problems (not PGM), seed {self.seed}"

    def problem(self, number: int) -> PgmProblem:
        """Returns one problem."""
        rng = Random(f"{self.seed}/pgm/{number}")
        triples = list(rules.draw_triples(rng))
        rng.shuffle(triples)
        context = None
        while context is None:
            plan = _Plan(rng, triples)
            context = plan.context()
        right, *candidates = plan.candidates()
        rng.shuffle(candidates)
        target = rng.randrange(CANDIDATES)
        candidates.insert(target, right)
        return PgmProblem((*context, *candidates), tuple(triples), target)


class _Plan:
    """How each attribute behaves: it is governed by a triple, or fixed, or it distracts."""

    def __init__(self, rng: Random, triples: Sequence[Triple]) -> None:
        self.rng = rng
        self.triples: dict[Key, Triple] = {(t.object, t.attribute): t for t in triples}
        self.least = {kind: self._least(kind) for kind in OBJECTS}
        self.by_column = {key: rng.random() < 0.5 for key in self.triples}
        self.values = {key: self._governed(key) for key in self.triples}
        self.fixed: dict[Key, Value] = {}
        for key in LEVELS:
            if key != _NUMBER and rng.random() < 0.5:
                level = frozenset([rng.randrange(LEVELS[key])])
                self.fixed[key] = self._places(key) if key in PLACES else level
        for key in PLACES:
            if all(kind != key[0] for kind, _ in self.triples) and rng.random() < 0.5:
                self.fixed[key] = frozenset()

    def context(self) -> list[Scene] | None:
        """Returns the given scenes, or None if they suggest a rule that is not meant."""
        scenes = [
            self._scene({key: self._in_cell(key, cell) for key in self.triples})
            for cell in range(CONTEXT)
        ]
        for key in LEVELS:
            found = rules.patterns([_shown(scene, key) for scene in scenes])
            meant = set()
            if key in self.triples:
                meant.add((self.triples[key].relation, self.by_column[key]))
            if found != meant:
                return None
        return scenes

    def candidates(self) -> list[Scene]:
        """Returns the right scene, and then the wrong ones."""
        design, options = _DESIGNS[len(self.triples)], {}
        for (key, triple), count in zip(self.triples.items(), design[-1], strict=True):
            values, least = self.values[key], self.least[triple.object]
            options[key] = [
                values[-1],
                *rules.draw_rivals(self.rng, triple, least, values, count),
            ]
        return [
            self._scene({key: options[key][k] for key, k in zip(options, row, strict=True)})
            for row in design
        ]

    def _least(self, kind: str) -> int:
        """Returns how many objects a panel needs, to show the values of their triples."""
        needs = [
            LARGEST_SET if triple.relation in SET_RELATIONS else 1
            for key, triple in self.triples.items()
            if triple.object == kind and key not in (*PLACES, _NUMBER)
        ]
        return max(needs, default=0)

    def _governed(self, key: Key) -> list[Value]:
        """Returns values that suggest their triple's relation along rows, and nothing else."""
        while True:
            values = rules.draw_values(self.rng, self.triples[key], self.least[key[0]])
            if rules.patterns(values) == {(self.triples[key].relation, False)}:
                return values

    def _in_cell(self, key: Key, cell: int) -> Value:
        return self.values[key][_TRANSPOSED[cell] if self.by_column[key] else cell]

    def _places(self, key: Key, count: int | None = None) -> Value:
        if count is None:
            count = self.rng.randint(self.least[key[0]], LEVELS[key])
        return frozenset(self.rng.sample(range(LEVELS[key]), count))

    def _scene(self, governed: Mapping[Key, Value]) -> Scene:
        """Returns a scene with the governed and the fixed values. All others are random."""
        values = self.fixed | dict(governed)
        if _NUMBER in values:
            (count,) = values[_NUMBER]
            values[_POSITION] = self._places(_POSITION, count)

        def objects(place: Key, kind: type[Shape] | type[Line]) -> tuple[Any, ...]:
            places = sorted(values[place] if place in values else self._places(place))
            keys = [(place[0], attribute) for attribute in kind._fields[1:]]
            columns = [self._spread(key, values.get(key), len(places)) for key in keys]
            return tuple(map(kind, places, *columns))

        return Scene(objects(_POSITION, Shape), objects(_LINE_TYPE, Line))

    def _spread(self, key: Key, value: Value | None, count: int) -> list[int]:
        """Returns a level for each of `count` objects, which between them show the value."""
        if value is None:
            return self.rng.choices(range(LEVELS[key]), k=count)
        levels = sorted(value)
        levels += self.rng.choices(levels, k=max(count - len(levels), 0))
        return self.rng.sample(levels, count)


def _shown(scene: Scene, key: Key) -> Value:
    """Returns the levels of one attribute that a scene shows."""
    if key == _NUMBER:
        return frozenset([len(scene.shapes)])
    kind, attribute = key
    things = scene.shapes if kind == "shape" else scene.lines
    return frozenset(getattr(thing, attribute) for thing in things)
