"""Checks a PGM-style problem's triples against its objects.

This file shares no logic with the generator, so that each is a test of the other. Real PGM
files do not store their objects, so they cannot be checked.
"""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Bool

from data_builders.pgm.problem import MOST_LEVELS, RELATIONS, Line, PgmProblem, Scene, Shape, Triple
from scl_jax.core.examples import Verdict
from scl_jax.core.geometry import CONTEXT, STANDARD

_DIRECTIONS = (STANDARD.row_cells(), STANDARD.column_cells())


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
    """Returns every triple that holds in the scenes of a whole matrix, stated or not."""
    held = set()
    for kind, attributes in (("shape", ("number", *Shape._fields)), ("line", Line._fields)):
        for attribute in attributes:
            shown = _levels_shown(matrix, kind, attribute)
            for cells in _DIRECTIONS:
                held |= {Triple(kind, attribute, name) for name in _relations_along(shown[cells])}
    return held


def _levels_shown(
    matrix: Sequence[Scene], kind: str, attribute: str
) -> Bool[np.ndarray, "cell level"]:
    """Returns which levels of one attribute each cell shows."""
    shown = np.zeros((STANDARD.cells, MOST_LEVELS), bool)
    for cell, scene in enumerate(matrix):
        things = scene.shapes if kind == "shape" else scene.lines
        if attribute == "number":
            shown[cell, len(things)] = True
        else:
            shown[cell, [getattr(thing, attribute) for thing in things]] = True
    return shown


def _relations_along(rows: Bool[np.ndarray, "row column level"]) -> list[str]:
    """Returns the relations that hold along each row. Columns are passed as rows too."""
    if all((row == row[0]).all() for row in rows[:-1]):
        return []  # The complete rows show no change, and so no rule.
    a, b, c = rows.swapaxes(0, 1)
    has_single_levels = (rows.sum(axis=-1) == 1).all()
    steps = set(np.diff(rows.argmax(axis=-1)).flat)
    members = [{levels.tobytes() for levels in row} for row in rows]
    has_same_members = all(x == members[0] for x in members)
    holds = {
        "progression": has_single_levels and len(steps) == 1 and min(steps) > 0,
        "XOR": np.array_equal(c, a != b),
        "OR": np.array_equal(c, a | b),
        "AND": np.array_equal(c, a & b),
        "consistent_union": has_same_members and len(members[0]) == STANDARD.columns,
    }
    return [relation for relation in RELATIONS if holds[relation]]
