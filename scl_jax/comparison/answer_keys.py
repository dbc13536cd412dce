"""The problems that the arguments of `compare` list. Each is checked against those before."""

import dataclasses
import unicodedata
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from jaxtyping import Bool

from data_builders.raven.layouts import nameable
from scl_jax.comparison.records import ROW_ORDER, Records
from scl_jax.comparison.replies import NO_ANSWER, choice_in, number_of
from scl_jax.core.errors import UserError
from scl_jax.data.breakdowns import BETWEEN_NAMES


@dataclasses.dataclass
class Problem:
    """A puzzle, whose target is a candidate; or a text or a molecule."""

    id: str
    target: int | str
    digest: str  # Of its labels, in a file of ours.
    groups: dict[str, str]  # By table, the cell that names them.
    origin: Path  # The first file that lists it.


class AnswerKey:
    """Problems by their ids, and by the names of their pictures."""

    def __init__(self) -> None:
        self.problems: dict[str, Problem] = {}
        self.counts_from_zero = False  # Whether target 0 is beyond doubt candidate A.
        self._by_name: dict[str, Problem] = {}
        self._by_end: dict[str, Problem | None] = {}  # None if several end so.

    def find(self, name: str) -> Problem | None:
        """Takes an id or a picture's name. Folders that only wrap either do not count."""
        ends = _ends(name)
        found = next(filter(None, map(self._by_name.get, ends)), None)
        return found or self._by_end.get("/".join(ends[0].split("/")[-2:]))

    def ids_in(self, table: Records) -> list[str]:
        """Returns a table's ids. The row order never overrules ids that pair."""
        own = table.cells(table.id_column, not table.by_order) if table.id_column else []
        if own and (not table.by_order or not self.problems or all(map(self.find, own))):
            return own
        if not table.by_order:
            cure = f"Name it with --columns=id=NAME, or give --columns=id={ROW_ORDER}."
            raise table.column_error("has no column 'id'", cure)
        if len(self.problems) not in (0, len(table.rows)):
            fault = f"has {len(table.rows):,} rows for {len(self.problems):,} problems"
            raise UserError(f"{table.path} {fault}.\nGive ids, or the pictures of just its split.")
        return list(self.problems) or [f"row {k + 1}" for k in range(len(table.rows))]

    def targets_of(self, table: Records, ids: Sequence[str]) -> list[str]:
        """Returns the cells of a table's targets, or else the key's."""
        if table.target_column:
            return table.cells(table.target_column, are_filled=True)
        if not self.problems:
            cure = "Give its pictures or a run as well, or --columns=target=NAME,answer=NAME."
            raise table.column_error("has no column 'target'", cure)
        if None in (known := list(map(self.find, ids))):
            index, cure = known.index(None), f"Try --columns=id=NAME, or --columns=id={ROW_ORDER}."
            raise table.row_error(index, f"no other argument has {ids[index]!r:.80}.\n{cure}")
        return [str(problem.target) for problem in known if problem]

    def add(self, table: Records, ids: Sequence[str], targets: Sequence[int | str]) -> list[str]:
        """Adds a table's problems, and returns the key's ids for them."""
        found: dict[str, Problem] = {}
        pairs = []
        for name, target, row in zip(ids, targets, table.rows.values(), strict=True):
            cells = {"by_layout": row.get("layout", "")} | row
            groups = {title: x for title, x in cells.items() if x and title.startswith("by_")}
            digest = row.get("key", "") if table.is_ours else ""
            own = Problem(name, target, digest, groups, table.path)
            known = self.find(name) or own
            if known.id in found:
                raise table.row_error(len(found), f"{name} occurs twice.")
            found[known.id] = known
            pairs.append((known, own))
        for known, own in pairs:
            if str(known.target) != str(own.target) or len({known.digest, own.digest} - {""}) > 1:
                raise _conflict(pairs, known, own)
            known.digest, known.groups = known.digest or own.digest, own.groups | known.groups
            ends = _ends(known.id)
            self.problems[known.id] = self._by_name[ends[0]] = known
            for end in ends[-2:]:
                self._by_end[end] = known if self._by_end.get(end, known) is known else None
        origins = {known.origin for known in found.values()}
        if (listed := sum(x.origin in origins for x in self.problems.values())) > len(found):
            table.notes.append(f"it has no row for {listed - len(found):,} of {listed:,} problems")
        return list(found)

    def add_pictures(self, table: Records) -> None:
        """Adds the problems of a `metadata.jsonl`."""
        targets = [number_of(choice_in(cell)) for cell in table.cells("answer")]
        if NO_ANSWER in targets:
            raise table.row_error(targets.index(NO_ANSWER), "its answer is no letter.")
        self.counts_from_zero = True
        ids = self.add(table, table.cells("id", are_filled=True), targets)
        for picture, name in zip(table.cells("file_name", are_filled=True), ids, strict=True):
            if (other := self._by_name.setdefault(picture, self.problems[name])).id != name:
                raise UserError(f"{other.origin} and {table.path} are of different datasets.")

    def groups_of(self, ids: Sequence[str]) -> dict[str, dict[str, Bool[np.ndarray, " problem"]]]:
        """Returns, by table and name, each group's problems. A name's case does not count."""
        layouts = {x.lower(): y.name for y in nameable().values() for x in (y.name, y.folder)}
        cells, tables = [self.problems[name].groups for name in ids], {}
        for table in sorted(set().union(*cells)):
            spellings = layouts if table == "by_layout" else {}
            texts = (unicodedata.normalize("NFKC", row.get(table, "")) for row in cells)
            typed = (filter(None, text.rstrip(".").split(BETWEEN_NAMES)) for text in texts)
            rows = [[spellings.setdefault(name.lower(), name) for name in row] for row in typed]
            names = dict.fromkeys(name for row in rows for name in row)
            tables[table] = {
                name: np.array([name in row for row in rows])
                for name in (names if table == "by_layout" else sorted(names))
            }
        return tables


def _ends(name: str) -> list[str]:
    """Returns a/b/c, b/c and c, for up to 50 folders."""
    parts = name.replace("\\", "/").replace(".gz:", ":").rsplit("/", 50)
    return ["/".join(parts[start:]) for start in range(len(parts))]


def _conflict(pairs: list[tuple[Problem, Problem]], known: Problem, own: Problem) -> UserError:
    targets = [(a.target, b.target) for a, b in pairs if a is not b]
    gaps = {b - a if isinstance(a, int) and isinstance(b, int) else None for a, b in targets}
    if gaps in ({1}, {-1}):
        higher = own.origin if gaps == {1} else known.origin
        return UserError(f"The targets in {higher} seem to count from 1. Subtract 1 from each.")
    cause = f"{own.id} is another problem in each."
    return UserError(f"{known.origin} and {own.origin} are on different test sets: {cause}")
