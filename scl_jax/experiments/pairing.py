"""Lines up tables of predictions, problem by problem."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Bool

from data_builders.common.errors import UserError
from scl_jax.experiments.predictions import Predictions

Mask = Bool[np.ndarray, " problem"]


def shared_only(files: Sequence[Predictions]) -> None:
    """Drops from each the problems that any other lacks, and says so."""
    shared = set.intersection(*(set(file.ids) for file in files))
    if not shared:
        raise UserError("No problem is in all of the arguments.")
    for file in files:
        if dropped := len(file.ids) - len(shared):
            file.keep([name in shared for name in file.ids])
            file.say(f"left out {dropped:,} problems that not all arguments have")


def order_of(first: Predictions, other: Predictions) -> list[int]:
    """Returns where the other file has each problem of the first that can be scored."""

    def refuse(cause: str) -> UserError:
        return UserError(f"{first.path} and {other.path} are on different test sets: {cause}")

    ours, theirs = _paired_ids(first.ids, other.ids)
    for name in sorted(set(ours) ^ set(theirs))[:1]:
        cure = "\nWith --shared, only the problems that all have are compared."
        raise refuse(f"only one has {name}." + cure * (not set(ours).isdisjoint(theirs)))
    places = {name: place for place, name in enumerate(theirs)}
    order = [places[name] for name in ours]
    pairs = [(a, other.targets[place]) for a, place in zip(first.targets, order, strict=True)]
    gaps = {b - a if isinstance(a, int) and isinstance(b, int) else None for a, b in pairs}
    if gaps in ({1}, {-1}):
        higher = other if gaps == {1} else first
        raise UserError(
            f"The targets in {higher.path} seem to count from 1.\n"
            "Subtract 1 from each of its targets and answers."
        )
    for name, key, place, (a, b) in zip(ours, first.keys, order, pairs, strict=True):
        if str(a) != str(b) or (key and other.keys[place] and key != other.keys[place]):
            raise refuse(f"{name} is another problem in each.")
    if not (scored := [place for place in order if other.correct[place] is not None]):
        raise UserError(f"{other.path} has no molecule with a known label.")
    return scored


def solved(first: Predictions, other: Predictions) -> Mask:
    """Returns which problems the other file has right, in the order of the first."""
    return np.array([other.correct[place] for place in order_of(first, other)])


def groups_of(files: Sequence[Predictions]) -> dict[str, dict[str, Mask]]:
    """Returns, by table and name, each group's problems. One file that names them is enough."""
    tables: dict[str, dict[str, Mask]] = {}
    for file in files:
        if new := {table for groups in file.groups for table in groups} - tables.keys():
            rows = [file.groups[place] for place in order_of(files[0], file)]
            for table in sorted(new):
                names = dict.fromkeys(name for row in rows for name in row.get(table, ()))
                tables[table] = {
                    name: np.array([name in row.get(table, ()) for row in rows])
                    for name in (names if table == "by_layout" else sorted(names))
                }
    return tables


def _paired_ids(ours: list[str], theirs: list[str]) -> tuple[list[str], list[str]]:
    """Drops the folders that pack the problems. Other programs and older runs keep them."""
    if set(ours) == set(theirs):
        return ours, theirs
    for depth in (2, 1):
        a, b = ([_end_of(name, depth) for name in names] for names in (ours, theirs))
        if set(a) == set(b) and len(set(a)) == len(ours) == len(theirs):
            return a, b
    return ours, theirs


def _end_of(name: str, depth: int) -> str:
    parts = name.replace("\\", "/").replace(".gz:", ":").split("/")
    return "/".join(parts[-depth:])
