"""The groups of problems by which accuracy is reported."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping

import numpy as np
from jaxtyping import Bool, Int8

from data_builders.pgm import problem as pgm
from data_builders.raven import mesh
from data_builders.raven.layouts import nameable
from data_builders.raven.scenes import ATTRIBUTES, RULES
from scl_jax.core.examples import ABSENT

# The table's name, which begins with `by_`, the row's name, and the problems in that row.
Group = tuple[str, str, Bool[np.ndarray, " problem"]]
Breakdown = Callable[[Mapping[str, np.ndarray]], Iterable[Group]]

BETWEEN_NAMES = " + "  # In a file's cell that lists the groups of a problem.


def as_cells(groups: Iterable[Group], count: int) -> dict[str, list[str]]:
    """Returns a column for each table. A problem's cell names the groups that it is in."""
    tables: dict[str, list[list[str]]] = {}
    for table, name, chosen in groups:
        if table not in tables:
            tables[table] = [[] for _ in range(count)]
        for row in np.flatnonzero(chosen):
            tables[table][row].append(name)
    return {table: list(map(BETWEEN_NAMES.join, rows)) for table, rows in tables.items()}


def varying_rules(labels: Mapping[str, np.ndarray]) -> Int8[np.ndarray, "problem component 5"]:
    """Returns RAVEN's `rules`, with none on an attribute that cannot vary."""
    rules = labels["rules"].copy()
    if "slots" in labels:  # In a random layout, a single slot has no rule on number or position.
        sides = labels["slots"][..., 2]
        rules[(sides > 0).sum(axis=2) == 1, :2] = ABSENT
    for index, layout in nameable().items():
        for row, component in enumerate(layout.components):
            for column, attribute in enumerate(ATTRIBUTES):
                if len(component.levels(attribute)) == 1:
                    rules[labels["layout"] == index, row, column] = ABSENT
    return rules


def raven_groups(labels: Mapping[str, np.ndarray]) -> Iterator[Group]:
    """By layout, and by each rule on an attribute that can vary."""
    rules = varying_rules(labels)
    for index, layout in nameable().items():
        yield "by_layout", layout.name, labels["layout"] == index
    yield "by_layout", "unknown", ~np.isin(labels["layout"], list(nameable()))
    for column, attribute in enumerate(ATTRIBUTES):
        for index, rule in enumerate(RULES):
            yield "by_rule", f"{attribute}/{rule}", (rules[:, :, column] == index).any(axis=1)
    if "mesh_rules" in labels:
        yield from _by_mesh_rule(*labels["mesh_rules"].T)


def _by_mesh_rule(number: np.ndarray, position: np.ndarray) -> Iterator[Group]:
    """A mesh has one rule, so these groups do not overlap. Constant is on both attributes."""
    yield "by_mesh_rule", "mesh Constant", position == 0
    for attribute, rules in zip(mesh.ATTRIBUTES, (number, position), strict=True):
        for index, rule in enumerate(RULES[1:], 1):
            yield "by_mesh_rule", f"mesh {attribute}/{rule}", rules == index


def pgm_groups(labels: Mapping[str, np.ndarray]) -> Iterator[Group]:
    """A problem counts in the group of each of its triples."""
    triples = labels["triples"]
    kinds = {"object": pgm.OBJECTS, "attribute": pgm.ATTRIBUTES, "relation": pgm.RELATIONS}
    for column, (kind, names) in enumerate(kinds.items()):
        for index, name in enumerate(names):
            yield f"by_{kind}", name, (triples[..., column] == index).any(axis=1)
    counts = (triples[..., 0] != ABSENT).sum(axis=1)
    for count in range(pgm.MAX_TRIPLES + 1):
        name = f"{count} triple{'s' * (count > 1)}" if count else "unknown"
        yield "by_triples", name, counts == count
    for triple in itertools.product(*kinds.values()):
        indices = pgm.to_indices([pgm.Triple(*triple)])[0]
        yield "by_rule", "/".join(triple), (triples == indices).all(axis=2).any(axis=1)
