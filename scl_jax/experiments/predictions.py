"""Reads a table of predictions: of puzzles, of texts or of molecules."""

import dataclasses
import itertools
import logging
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
from jaxtyping import Bool

from data_builders.common.errors import UserError
from data_builders.common.tables import number_in
from scl_jax.experiments.answer_keys import AnswerKey, Known
from scl_jax.experiments.choices import Rows, choice_in, read_choices
from scl_jax.experiments.records import Record, groups_in, read_records
from scl_jax.tasks.measures import roc_auc

# Of each kind of column, the first that a table has is used.
_IDS = ("id", "file_name", "file name", "filename", "file")
_ANSWERS = ("answer", "prediction", "response", "reply")
_MISSING = "?"
_LABELS = re.compile(r"[01?]+")  # A molecule's, one character for each.
_PROBABILITY = re.compile("p[_ -]")  # Before the name of each label.

logger = logging.getLogger(__name__)


class NoTargets(UserError):
    """A table has only a model's answers, and needs a key."""


@dataclasses.dataclass
class Predictions:
    """One file. The lists have an entry for each problem.

    Attributes:
      keys: A digest of the problem's labels, where the file has one.
      correct: None for a molecule without a single known label.
      groups: By table, those that the problem is in.
      roc_auc: For molecules, as `evaluate` gives it.
      notes: What was left out or interpreted.
    """

    path: Path
    ids: list[str] = dataclasses.field(default_factory=list)
    keys: list[str] = dataclasses.field(default_factory=list)
    targets: list[int] | list[str] = dataclasses.field(default_factory=list)
    correct: list[bool | None] = dataclasses.field(default_factory=list)
    groups: list[Mapping[str, list[str]]] = dataclasses.field(default_factory=list)
    roc_auc: float | None = None
    notes: list[str] = dataclasses.field(default_factory=list)

    def say(self, what: str) -> None:
        """Adds a note, and logs it."""
        self.notes.append(f"{self.path}: {what}.")
        logger.warning(self.notes[-1])

    def keep(self, chosen: Sequence[bool]) -> None:
        """Drops the other problems, and with them any ROC-AUC."""
        for name in ("ids", "keys", "targets", "correct", "groups"):
            setattr(self, name, list(itertools.compress(getattr(self, name), chosen)))
        self.roc_auc = None

    def known(self) -> Iterator[Known]:
        """Yields its puzzles, for a key."""
        for name, target, groups in zip(self.ids, self.targets, self.groups, strict=True):
            if isinstance(target, int):
                yield Known(name, target, groups, self.path)


def read_predictions(
    path: Path, lenient: bool = False, key: AnswerKey | None = None
) -> Predictions:
    """Returns which problems a file has, and which of them it has right.

    Args:
      path: A table.
      lenient: As for `read_choices`.
      key: The targets, for a table that has none.
    """
    if not path.is_file():
        hint = " A run writes it when it finishes." if path.name == "predictions.csv" else ""
        raise UserError(f"{path} does not exist.{hint}")
    found = Predictions(path)
    rows, odds = _read_rows(found, key)
    targets = [target for _, target, _ in rows]
    is_choice = {target: choice_in(target) is not None for target in set(targets)}
    if key is None and _is_of_labels(rows, len(odds)):
        _score_labels(found, rows, odds)
    elif 2 * sum(is_choice[target] for target in targets) >= len(rows):
        chosen, answers = read_choices(str(path), rows, found.say, lenient)
        found.targets, found.correct = chosen.tolist(), (chosen == answers).tolist()
    else:
        found.targets = targets
        found.correct = [_is_same_text(target, answer) for _, target, answer in rows]
    return found


def _read_rows(found: Predictions, key: AnswerKey | None) -> tuple[Rows, dict[str, list[str]]]:
    """Fills in ids, keys and groups. Returns the other cells, with any probabilities by column."""
    rows, seen = [], set()
    odds: dict[str, list[str]] = {}
    for line, row in _records(found, key):
        name, target = row["id"], row.get("target", "")
        if name in seen:
            raise UserError(f"{found.path}, line {line}: {name} occurs twice.")
        if not name or not target:
            raise UserError(f"{found.path}, line {line}: the id or the target is empty.")
        seen.add(name)
        found.ids.append(name)
        found.keys.append(row.get("key", ""))
        found.groups.append({**(key.problems[name].groups if key else {}), **groups_in(row)})
        rows.append((line, target, row["answer"]))
        for column in (column for column in row if _PROBABILITY.match(column)):
            odds.setdefault(column, []).append(row[column])
    return rows, odds


def _records(found: Predictions, key: AnswerKey | None) -> Iterator[Record]:
    """Yields the rows, each with an `id`, a `target` and an `answer` under those names."""

    def leave_out(line: int, what: str) -> None:
        left_out.append(f"left out line {line}, since {what}")

    left_out: list[str] = []
    records = read_records(found.path, ("|".join(_IDS), "|".join(_ANSWERS)), leave_out)
    if (first := next(records, None)) is None:
        raise UserError(f"{found.path} has no predictions.")
    names = next(column for column in _IDS if column in first[1])
    answers = [column for column in _ANSWERS if column in first[1]]
    records = (
        (line, row | {"id": row.get(names, "")}) for line, row in itertools.chain([first], records)
    )
    if "target" in first[1]:
        yield from ((line, row | {"answer": row.get(answers[0], "")}) for line, row in records)
    else:
        yield from _with_targets(found, list(records), answers, key)
    for remark in left_out:
        found.say(remark)


def _with_targets(
    found: Predictions, records: list[Record], answers: list[str], key: AnswerKey | None
) -> Iterator[Record]:
    """A table may have begun as a copy of the pictures' metadata, whose `answer` is the target."""
    if key is None or not key.problems:
        raise NoTargets(
            f"{found.path} has no column 'target'.\n"
            "Add one, or give the folder of its pictures, or a run on its problems, as well."
        )
    problems = []
    for line, row in records:
        if (known := key.find(row["id"])) is None:
            raise UserError(f"{found.path}, line {line}: no other argument has {row['id']!r:.80}.")
        problems.append(known)
    pairs = list(zip(records, problems, strict=True))
    is_key = all(choice_in(row.get("answer", "")) == known.target for (_, row), known in pairs)
    if is_key and len(answers) > 1:
        found.say(f"its column answer has the right answers, so {answers[1]} was scored")
        answers = answers[1:]
    elif is_key and {"rules", "source"} <= records[0][1].keys():
        raise UserError(
            f"The column answer of {found.path} is the pictures' own.\n"
            "Put the model's answers into a column called prediction."
        )
    listed = key.count_in({known.origin for known in problems})
    if (unasked := listed - len(problems)) > 0:
        found.say(f"it has no row for {unasked:,} of {listed:,} problems, which are not scored")
    for (line, row), known in pairs:
        cells = {"id": known.id, "target": str(known.target), "answer": row.get(answers[0], "")}
        yield line, row | cells


def _is_of_labels(rows: Rows, probabilities: int) -> bool:
    """Molecules have a character and a probability for each label."""
    targets = {_without_point(target) for _, target, _ in rows}
    if not all(map(_LABELS.fullmatch, targets)):
        return False
    width = max(map(len, targets))
    return _MISSING in "".join(targets) or width == probabilities or min(map(len, targets)) > 1


def _score_labels(found: Predictions, rows: Rows, odds: Mapping[str, list[str]]) -> None:
    width = max(len(_without_point(target)) for _, target, _ in rows)
    labels, answers = [], []
    for line, *cells in rows:
        # A spreadsheet takes 01 for a number, and drops the zero.
        target, answer = (_without_point(cell).zfill(width) for cell in cells)
        if len(answer) != width or not cells[1] or answer.strip("01"):
            fault = f"the answer {cells[1][:40]!r} is not a 0 or 1 for each label"
            raise UserError(f"{found.path}, line {line}: {fault}.")
        known = [a == b for a, b in zip(target, answer, strict=True) if a != _MISSING]
        found.correct.append(all(known) if known else None)
        labels.append(target)
        answers.append([character == "1" for character in answer])
    found.targets = labels
    columns = [_numbers(found, rows, name, cells) for name, cells in odds.items()]
    if (order := _order_of(columns, np.array(answers).T)) is None:
        if columns:
            found.say("it has no ROC-AUC, since its probabilities do not fit its answers")
        return
    truths = np.array([[f"{_MISSING}01".index(x) - 1 for x in target] for target in labels]).T
    areas = [roc_auc(columns[index], truth) for index, truth in zip(order, truths, strict=True)]
    if measured := [area for area in areas if area is not None]:
        found.roc_auc = float(np.mean(measured))


def _numbers(found: Predictions, rows: Rows, column: str, cells: list[str]) -> np.ndarray:
    values = [number_in(cell) for cell in cells]
    if None in values:
        place = values.index(None)
        fault = f"{column} is {cells[place][:40]!r}, and not a number"
        raise UserError(f"{found.path}, line {rows[place][0]}: {fault}.")
    return np.array(values)


def _order_of(
    columns: list[np.ndarray], answers: Bool[np.ndarray, "label problem"]
) -> list[int] | None:
    """Returns each label's column of probabilities. Someone may have moved the columns.

    A column fits a label if some threshold turns it into that label's answers.
    """

    def fits(odds: np.ndarray, answer: np.ndarray) -> bool:
        return odds[~answer].max(initial=-np.inf) <= odds[answer].min(initial=np.inf)

    if len(columns) != len(answers):
        return None
    if all(map(fits, columns, answers)):
        return list(range(len(columns)))
    fitting = [[k for k, odds in enumerate(columns) if fits(odds, answer)] for answer in answers]
    order = [indices[0] for indices in fitting if len(indices) == 1]
    return order if len(set(order)) == len(columns) else None


def _without_point(cell: str) -> str:
    return re.sub(r"[.,]0+$", "", cell)


def _is_same_text(target: str, answer: str) -> bool:
    number = number_in(target)
    return target == answer or (number is not None and number == number_in(answer))
