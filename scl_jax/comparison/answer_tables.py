"""Reads a table of problems, and finds each column's role: beyond doubt, or as the user says."""

import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from scl_jax.comparison.replies import NO_ANSWER, choice_in, number_of
from scl_jax.core import limits
from scl_jax.core.errors import UserError
from scl_jax.files.tables import lines_of, read_lines, read_table
from scl_jax.files.typesetting import from_csv

ROW_ORDER = "row-order"

_IDS = ("id", "file_name", "file name", "filename", "file", "data_id")  # The first one is used.
_ANSWERS = ("answer", "prediction", "response", "reply")
_LIKE_ANSWERS = re.compile(r"pred.*|.*(answer|prediction|output|response|reply|completion)s?")
_OURS = ({"correct", "p0"}, {"sure", "probabilities"})  # Columns of `eval` and of `solve`.
_CURE = "Name the model's column with --columns=answer=NAME, and any key with target=NAME."
_SAMPLED_ROWS = 20  # In which a column is searched for letters.

Row = dict[str, str]
Names = Mapping[str, Sequence[str]]  # By role. Each of several tables may have another.


class AnswerTable:
    """A table. Its rows are by their place, such as `line 2`, and its names are in lower case."""

    def __init__(self, path: Path, rows: dict[str, Row], notes: list[str], names: Names) -> None:
        self.path, self.rows, self.notes = path, rows, notes  # Notes say what was interpreted.
        self.columns = list(dict.fromkeys(name for row in self.rows.values() for name in row))
        self.is_ours = any(own.issubset(self.columns) for own in _OURS)
        found = {role: self._first_of(own) for role, own in names.items()}
        self.named = found if all(found.values()) else {}  # Or else they are another table's.
        self.target_column = self.named.get("target") or self._first_of(["target"])
        self.by_order = self.named.get("id") == ROW_ORDER
        self.id_column = self._first_of(_IDS)
        if "id" in self.named and not self.by_order:
            self.id_column = self.named["id"]

    def cells(self, column: str, are_filled: bool = False) -> list[str]:
        """Returns a column. A cell that a row lacks is empty."""
        cells = [row.get(column, "") for row in self.rows.values()]
        if are_filled and "" in cells:
            raise self.row_error(cells.index(""), f"its {column} is empty.")
        return cells

    def answers(self, targets: Sequence[str]) -> list[str]:
        """Returns the model's column. Benchmarks log their key as `answer`, so that is in doubt."""
        free = [name for name in self.columns if name not in (self.id_column, self.target_column)]
        if named := self.named.get("answer"):
            if named not in free:
                raise self.column_error(f"would have {named!r} in two roles")
            return self.cells(named)
        found = list(filter(_LIKE_ANSWERS.fullmatch, free))
        others = [x for x in free if x != "answer" and not re.match(r"input$|p[_ -]", x)]
        keys = [name for name in found if all(map(_may_be_key, self.cells(name), targets))]
        if "answer" in keys and others and not self.is_ours:
            found.remove("answer")
            if not found:
                raise self.column_error("has no wrong answer under 'answer', so that may be a key")
            self.notes.append("its column 'answer' was taken for the key, and not scored")
        if set(found) <= {"answer", *keys} and not self.is_ours:  # Any letters are rivals.
            found += [name for name in others if name not in found and self._has_letters(name)]
        if len(found) != 1 or found[0] not in _ANSWERS:
            raise self.column_error("has no column 'answer' that is beyond doubt the model's")
        return self.cells(found[0])

    def row_error(self, index: int, fault: str) -> UserError:
        """Returns a refusal that names a row."""
        return UserError(f"{self.path}, {list(self.rows)[index]}: {fault}")

    def column_error(self, fault: str, cure: str = _CURE) -> UserError:
        """Returns a refusal that lists the columns."""
        return UserError(f"{self.path} {fault}. Its columns are {self.columns!s:.400}.\n{cure}")

    def _has_letters(self, column: str) -> bool:
        return any(isinstance(choice_in(cell), str) for cell in self.cells(column)[:_SAMPLED_ROWS])

    def _first_of(self, names: Sequence[str]) -> str:
        return next((name for name in names if name in self.columns or name == ROW_ORDER), "")


def parse_columns(flag: str) -> Names:
    """Reads the value of `--columns`."""
    names: dict[str, list[str]] = {}
    for part in filter(str.strip, flag.lower().split(",")):
        role, _, name = map(str.strip, part.partition("="))
        if role not in ("id", "target", "answer") or not name:
            raise UserError(f"--columns takes id=NAME, target=NAME and answer=NAME, not {part!r}.")
        names.setdefault(role, []).append(name)
    return names


def read_answers(path: Path, names: Names) -> AnswerTable:
    """Reads JSON Lines, a JSON list, a JSON object whose keys are ids, or else CSV."""

    def leave_out(line: int, what: str) -> None:  # A report does not quote the line.
        reason, _, _ = what.partition(" (")
        notes.append(f"left out line {line}, since {reason}")

    if not path.is_file():
        hint = " A run writes it when it finishes." if path.name == "predictions.csv" else ""
        raise UserError(f"{path} does not exist.{hint}")
    limits.check_bytes(path, path.stat().st_size, limits.TABLE_BYTES)
    notes: list[str] = []
    with path.open("rb") as file:
        if path.suffix.lower() == ".jsonl":
            lines = read_lines(file, str(path))
            rows = {f"line {k}": _row(_parse(text, f"{path}, line {k}")) for k, text in lines}
        elif path.suffix.lower() == ".json":
            limits.check_bytes(path, path.stat().st_size, limits.JSON_BYTES)
            rows = _entries(_parse("".join(lines_of(file, str(path))), str(path)))
        else:
            header = "|".join([*_ANSWERS, *names.get("answer", ())])
            table = read_table(file, str(path), [header], leave_out, cure=f"\n{_CURE}")
            rows = {f"line {k}": {x: from_csv(row[x]) for x in row if x} for k, row in table}
    if not rows:
        raise UserError(f"{path} has no predictions.")
    return AnswerTable(path, rows, notes, names)


def _parse(text: str, where: str) -> Any:
    def unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(dict(pairs)) < len(pairs):
            raise UserError(f"{where} has an object with one key twice. Rename or remove one.")
        return dict(pairs)

    try:
        return json.loads(text, object_pairs_hook=unique)
    except (ValueError, RecursionError) as error:
        raise UserError(f"{where} is not valid JSON ({error}).") from None


def _entries(document: Any) -> dict[str, Row]:
    if isinstance(document, dict):
        return {f"entry {name!r}": _row(entry, name) for name, entry in document.items()}
    if isinstance(document, list):
        return {f"entry {number}": _row(entry) for number, entry in enumerate(document, 1)}
    return {}


def _row(entry: Any, name: str = "") -> Row:
    """An entry that is no object is an answer. Its `name` is its id, unless it has its own."""
    if not isinstance(entry, dict):
        entry = {"answer": entry}
    row: Row = {}
    for typed, value in entry.items():
        column = typed.strip().lower()
        if column in row:
            column = f"another {column}"
        row[column] = _cell(value)
    if name and row.keys().isdisjoint(_IDS):
        return {"id": name} | row
    return row


def _cell(value: Any) -> str:
    if value is None:
        return ""
    return value.strip() if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _may_be_key(cell: str, target: str) -> bool:
    own, right = number_of(choice_in(cell)), number_of(choice_in(target))
    return cell in ("", target) or (own == right and own != NO_ANSWER)
