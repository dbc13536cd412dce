"""The problems that the arguments of `compare` list. Each is checked against those before."""

import dataclasses
import unicodedata
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from jaxtyping import Bool

from data_builders.raven.layouts import nameable
from scl_jax.comparison.answer_tables import ROW_ORDER, AnswerTable
from scl_jax.comparison.replies import NO_ANSWER, choice_in, number_of
from scl_jax.core.errors import UserError
from scl_jax.data.registry import BETWEEN_NAMES

_MOST_FOLDERS = 50  # Of one id.


@dataclasses.dataclass
class Problem:
    """A puzzle, whose target is a candidate; or a text or a molecule."""

    id: str
    target: int | str
    digest: str  # Of its labels, in a file of ours.
    groups: dict[str, str]  # By table, the cell that names them.
    origin: Path  # The first file that lists it.

    def agrees_with(self, other: "Problem") -> bool:
        """Returns whether both have the same target, and the same digest if both have one."""
        if self.digest and other.digest and self.digest != other.digest:
            return False
        return str(self.target) == str(other.target)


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
        for end in ends:
            if end in self._by_name:
                return self._by_name[end]
        folder_and_file = ends[-2] if len(ends) > 1 else ends[0]
        return self._by_end.get(folder_and_file)

    def ids_in(self, table: AnswerTable) -> list[str]:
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

    def targets_of(self, table: AnswerTable, ids: Sequence[str]) -> list[str]:
        """Returns the cells of a table's targets, or else the key's."""
        if table.target_column:
            return table.cells(table.target_column, are_filled=True)
        if not self.problems:
            cure = "Give its pictures or a run as well, or --columns=target=NAME,answer=NAME."
            raise table.column_error("has no column 'target'", cure)
        known = [self.find(name) for name in ids]
        if None in known:
            index = known.index(None)
            cure = f"Try --columns=id=NAME, or --columns=id={ROW_ORDER}."
            raise table.row_error(index, f"no other argument has {ids[index]!r:.80}.\n{cure}")
        return [str(problem.target) for problem in known if problem]

    def add(
        self, table: AnswerTable, ids: Sequence[str], targets: Sequence[int | str]
    ) -> list[str]:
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
            if not known.agrees_with(own):
                raise _conflict(pairs, known, own)
            known.digest = known.digest or own.digest
            known.groups = own.groups | known.groups
            self._enter(known)
        origins = {known.origin for known in found.values()}
        listed = sum(problem.origin in origins for problem in self.problems.values())
        if listed > len(found):
            table.notes.append(f"it has no row for {listed - len(found):,} of {listed:,} problems")
        return list(found)

    def add_pictures(self, table: AnswerTable) -> None:
        """Adds the problems of a `metadata.jsonl`."""
        targets = [number_of(choice_in(cell)) for cell in table.cells("answer")]
        if NO_ANSWER in targets:
            raise table.row_error(targets.index(NO_ANSWER), "its answer is no letter.")
        self.counts_from_zero = True
        ids = self.add(table, table.cells("id", are_filled=True), targets)
        for picture, name in zip(table.cells("file_name", are_filled=True), ids, strict=True):
            other = self._by_name.setdefault(picture, self.problems[name])
            if other.id != name:
                raise UserError(f"{other.origin} and {table.path} are of different datasets.")

    def groups_of(self, ids: Sequence[str]) -> dict[str, dict[str, Bool[np.ndarray, " problem"]]]:
        """Returns, by table and name, each group's problems. A name's case does not count."""
        groups = [self.problems[name].groups for name in ids]
        tables = {}
        for table in sorted({table for own in groups for table in own}):
            spellings = _spellings_of_layouts() if table == "by_layout" else {}
            rows = [_names_in(own.get(table, ""), spellings) for own in groups]
            names = list(dict.fromkeys(name for row in rows for name in row))
            if table != "by_layout":
                names.sort()
            tables[table] = {name: np.array([name in row for row in rows]) for name in names}
        return tables

    def _enter(self, problem: Problem) -> None:
        ends = _ends(problem.id)
        self.problems[problem.id] = problem
        self._by_name[ends[0]] = problem
        for end in ends[-2:]:
            if self._by_end.setdefault(end, problem) is not problem:
                self._by_end[end] = None


def _spellings_of_layouts() -> dict[str, str]:
    layouts = nameable().values()
    return {
        word.lower(): layout.name for layout in layouts for word in (layout.name, layout.folder)
    }


def _names_in(cell: str, spellings: dict[str, str]) -> list[str]:
    """Returns a cell's groups as they were first spelled, and adds new ones to the spellings."""
    names = unicodedata.normalize("NFKC", cell).rstrip(".").split(BETWEEN_NAMES)
    return [spellings.setdefault(name.lower(), name) for name in names if name]


def _ends(name: str) -> list[str]:
    """Returns a/b/c, b/c and c, for the last so many folders."""
    parts = name.replace("\\", "/").replace(".gz:", ":").rsplit("/", _MOST_FOLDERS)
    return ["/".join(parts[start:]) for start in range(len(parts))]


def _conflict(pairs: list[tuple[Problem, Problem]], known: Problem, own: Problem) -> UserError:
    targets = [(a.target, b.target) for a, b in pairs if a is not b]
    gaps = {b - a if isinstance(a, int) and isinstance(b, int) else None for a, b in targets}
    if gaps in ({1}, {-1}):
        higher = own.origin if gaps == {1} else known.origin
        return UserError(f"The targets in {higher} seem to count from 1. Subtract 1 from each.")
    cause = f"{own.id} is another problem in each."
    return UserError(f"{known.origin} and {own.origin} are on different test sets: {cause}")
