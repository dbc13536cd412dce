"""The wrong answers of an item: balanced ones, or the kinds that tests for people use."""

import collections
import dataclasses
import itertools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Integer
from numpy.random import Generator

from data_builders.figures.chance import pick, shuffled
from data_builders.figures.item import Variable
from data_builders.figures.layers import Unfit
from data_builders.figures.matrices import Matrices
from data_builders.figures.rules import SET
from scl_jax.core.examples import ABSENT
from scl_jax.core.geometry import Geometry

BALANCED = "balanced"
PEOPLES = ("copy", "changed", "missing", "blend", "wrong_rule")
KINDS = (BALANCED, *PEOPLES)  # The order is that of the label `distractors`.

_DRAWS = 5  # Of a rule's answers, in search of one more wrong level.
_DESIGNS = 20
_TRIES = 8  # For each wrong answer of people's kinds.

Levels = tuple[int, ...]  # Those of one panel.


class Candidates(NamedTuple):
    """Each candidate's levels and kind, and which is right."""

    levels: list[Levels]
    kinds: list[str]
    target: int


class _Factor(NamedTuple):
    """One way in which candidates differ.

    Attributes:
      variable: Its number.
      changes: The first is 0, which leaves the right level. Each other is added to it.
    """

    variable: int
    changes: list[int]


@dataclasses.dataclass(frozen=True)
class Distractors:
    """Makes the candidates for a matrix, or raises `Unfit`.

    Attributes:
      cells: The levels of the whole matrix, with the answer.
    """

    rng: Generator
    matrices: Matrices
    variables: Sequence[Variable]
    cells: Integer[np.ndarray, "cell variable"]

    @property
    def geometry(self) -> Geometry:
        """That of the item."""
        return self.matrices.geometry

    def balanced(self) -> Candidates:
        """Returns candidates of which each, seen without the matrix, is as likely to be right.

        They are some of the combinations of a few factors, as in I-RAVEN (Hu et al. 2021). Which
        combination stands for the right levels is drawn last, and a wrong level is one that its
        rule could as well have given.
        """
        count, factors = self.geometry.candidates, self._factors()
        design = self._design(factors)
        target = int(self.rng.integers(count))
        candidates = []
        for combination in design:
            levels = self.cells[-1].tolist()
            for factor, own, right in zip(factors, combination, design[target], strict=True):
                levels[factor.variable] += factor.changes[own - right]
            candidates.append(tuple(levels))
        kinds = ["" if place == target else BALANCED for place in range(count)]
        return Candidates(candidates, kinds, target)

    def _design(self, factors: Sequence[_Factor]) -> list[tuple[int, ...]]:
        """Returns a combination for each candidate.

        If it can, it gives each a twin in the fixed variables, so that those alone never decide.
        """
        combinations = list(itertools.product(*(range(len(x.changes)) for x in factors)))
        ruled = sum(self.variables[factor.variable].rule is not None for factor in factors)
        for _ in range(_DESIGNS):
            design = shuffled(self.rng, combinations)[: self.geometry.candidates]
            if min(collections.Counter(x[ruled:] for x in design).values()) > 1:
                break
        return design

    def _factors(self) -> list[_Factor]:
        """Tests as many rules as it can, and turns to the fixed variables only if it must."""
        factors: list[_Factor] = []
        for has_rule in (True, False):
            group = [k for k, x in enumerate(self.variables) if (x.rule is not None) == has_rule]
            growing = shuffled(self.rng, group)
            while growing:
                variable = growing.pop(0)
                if self._grow(factors, variable):
                    growing.append(variable)
                if math.prod(len(x.changes) for x in factors) >= self.geometry.candidates:
                    return factors
        raise Unfit

    def _grow(self, factors: list[_Factor], variable: int) -> bool:
        """Adds a wrong level of a variable, if it finds one. Each change of a set is a factor."""
        own = [factor for factor in factors if factor.variable == variable]
        if self.variables[variable].scale.kind == SET:
            change = self._change_of_parts(variable, own)
            own = []
        else:
            change = self._change_of_level(variable, own[0].changes if own else [0])
        if change is None:
            return False
        if own:
            own[0].changes.append(change)
        else:
            factors.append(_Factor(variable, [0, change]))
        return True

    def _change_of_level(self, index: int, taken: Sequence[int]) -> int | None:
        variable, right = self.variables[index], int(self.cells[-1, index])
        others = [level for level in variable.scale.levels if level - right not in taken]
        if not others:
            return None
        if variable.rule is None:
            return pick(self.rng, others) - right
        for _ in range(_DRAWS):
            how = variable.rule, variable.direction, variable.scale, variable.moves
            matrix = self.matrices.sample(self.rng, *how)
            if matrix is not None and matrix[-1] in others:
                return int(matrix[-1]) - right
        return None

    def _change_of_parts(self, index: int, earlier: Sequence[_Factor]) -> int | None:
        """Moves a part, or else adds or removes one, each as often. No part is changed twice."""
        right, taken = int(self.cells[-1, index]), 0
        for factor in earlier:
            taken |= right ^ (right + factor.changes[1])
        parts = [2**part for part in range(self.variables[index].scale.parts)]
        free = [part for part in shuffled(self.rng, parts) if not part & taken]
        gained = [part for part in free if not part & right][:1]
        lost = [-part for part in free if part & right][:1]
        if gained and lost and len(free) > 3 - len(earlier) and self.rng.random() < 0.6:
            return gained[0] + lost[0]
        return pick(self.rng, gained + lost) if free else None

    def of_kinds(self, kinds: Sequence[str]) -> Candidates:
        """Takes these of people's kinds in turn. Where they run out, `changed` makes the rest."""
        makers: dict[str, Callable[[], Levels | None]] = {
            "copy": self._copy,
            "changed": self._changed,
            "missing": self._missing,
            "blend": self._blend,
            "wrong_rule": self._wrong_rule,
        }
        found = {tuple(self.cells[-1].tolist()): ""}
        for waiting in (shuffled(self.rng, kinds), ["changed"]):
            while waiting and len(found) < self.geometry.candidates:
                kind = waiting.pop(0)
                attempts = (makers[kind]() for _ in range(_TRIES))
                if new := next((x for x in attempts if x and x not in found), None):
                    found[new] = kind
                    waiting.append(kind)
        if len(found) < self.geometry.candidates:
            raise Unfit
        levels = shuffled(self.rng, list(found))
        kinds = [found[candidate] for candidate in levels]
        return Candidates(levels, kinds, kinds.index(""))

    def _neighbours(self) -> list[int]:
        """Returns the cells to the left of the missing one, above it, and between those two."""
        return self.geometry.row_cells()[-2:, -2:].ravel()[:-1].tolist()

    def _copy(self) -> Levels:
        return tuple(self.cells[pick(self.rng, self._neighbours())].tolist())

    def _with(self, index: int, level: int) -> Levels:
        levels = self.cells[-1].tolist()
        levels[index] = level
        return tuple(levels)

    def _changed(self) -> Levels:
        weights = [1 if variable.rule is None else 3 for variable in self.variables]
        index = pick(self.rng, range(len(self.variables)), weights)
        scale, right = self.variables[index].scale, int(self.cells[-1, index])
        if scale.kind == SET:
            parts = self.rng.permutation(scale.parts)[: pick(self.rng, (1, 2))]
            return self._with(index, right ^ int((2**parts).sum()))
        return self._with(index, pick(self.rng, [x for x in scale.levels if x != right]))

    def _missing(self) -> Levels | None:
        """Leaves out a part, or one of several layers."""
        index = pick(self.rng, range(len(self.variables)))
        variable, answer = self.variables[index], self.cells[-1].tolist()
        if variable.scale.kind == SET:
            return self._with(
                index, answer[index] & ~(2 ** int(self.rng.integers(variable.scale.parts)))
            )
        if variable.attribute.name == "presence":
            return self._with(index, 0)
        layers = [other.layer for other in self.variables]
        if len(set(layers)) == 1:
            return None
        return tuple(
            ABSENT if x == variable.layer else y for x, y in zip(layers, answer, strict=True)
        )

    def _blend(self) -> Levels | None:
        """Takes each variable from one of two neighbouring cells, and the parts of both."""
        one, other = self.cells[shuffled(self.rng, self._neighbours())[:2]].tolist()
        blend = [
            a | b if variable.scale.kind == SET else pick(self.rng, (a, b))
            for variable, a, b in zip(self.variables, one, other, strict=True)
        ]
        return None if blend in (one, other) else tuple(blend)

    def _wrong_rule(self) -> Levels | None:
        index = pick(self.rng, [k for k, variable in enumerate(self.variables) if variable.rule])
        scale = self.variables[index].scale
        levels = list(self.matrices.by_other_rules(self.cells[:, index], scale))
        return self._with(index, pick(self.rng, levels)) if levels else None
