"""The groups of problems by which accuracy is reported."""

from collections.abc import Callable, Iterable, Mapping

import numpy as np
from jaxtyping import Bool

# A group that accuracy is reported on: the table's name, which begins with `by_`, the row's name,
# and the problems in that row.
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
