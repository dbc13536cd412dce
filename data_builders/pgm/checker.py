"""Checks a PGM-style problem's triples against its objects.

This file shares no logic with the generator, so that each is a test of the other. Real PGM
files do not store their objects, so they cannot be checked.
"""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Bool

from data_builders.pgm.problem import RELATIONS, Line, PgmProblem, Scene, Shape, Triple
from scl_jax.core.examples import Verdict
from scl_jax.core.geometry import CONTEXT

Grid = Bool[np.ndarray, "3 3 level"]  # Which levels of one attribute each panel shows.


def check(problem: PgmProblem) -> Verdict:
    """Tries each candidate against each stated triple, along rows and along columns."""
    broken = []
    for candidate in problem.scenes[CONTEXT:]:
        held = rules_in([*problem.scenes[:CONTEXT], candidate])
        broken.append(
            tuple((k, t.attribute) for k, t in enumerate(problem.triples) if t not in held)
        )
    fitting = tuple(index for index, triples in enumerate(broken) if not triples)
    return Verdict(broken[problem.target], fitting)


def rules_in(matrix: Sequence[Scene]) -> set[Triple]:
    """Returns every triple that holds in nine scenes, stated or not."""
    held = set()
    for kind, attributes in (("shape", ("number", *Shape._fields)), ("line", Line._fields)):
        for attribute in attributes:
            grid = np.zeros((9, 10), bool)
            for cell, scene in enumerate(matrix):
                things = scene.shapes if kind == "shape" else scene.lines
                if attribute == "number":
                    grid[cell, len(things)] = True
                else:
                    grid[cell, [getattr(thing, attribute) for thing in things]] = True
            rows = grid.reshape(3, 3, -1)
            for relation in RELATIONS:
                if _holds(relation, rows) or _holds(relation, rows.swapaxes(0, 1)):
                    held.add(Triple(kind, attribute, relation))
    return held


def _holds(relation: str, rows: Grid) -> bool:
    a, b, c = rows.swapaxes(0, 1)
    if (rows[:2] == rows[:2, :1]).all():  # The given rows show no change, and so no rule.
        return False
    if relation == "progression":
        steps = np.diff(rows.argmax(-1))
        return bool((rows.sum(-1) == 1).all() and 0 < steps.min() == steps.max())
    if relation == "consistent_union":
        members = np.sort(rows @ 2 ** np.arange(10))
        return bool((members == members[0]).all() and np.diff(members).all())
    return bool((c == {"XOR": a != b, "OR": a | b, "AND": a & b}[relation]).all())
