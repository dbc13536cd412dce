"""Scores a table of predictions: of puzzles, of texts or of molecules."""

import dataclasses
import re
from collections.abc import Sequence

import numpy as np
import scipy.stats
from jaxtyping import Bool, Integer

from scl_jax.comparison.answer_keys import AnswerKey
from scl_jax.comparison.answer_tables import AnswerTable
from scl_jax.comparison.replies import LETTERS, NO_ANSWER, choice_in, number_of
from scl_jax.core.errors import UserError
from scl_jax.core.geometry import CANDIDATES
from scl_jax.files.tables import number_in
from scl_jax.tasks.measures import roc_auc

_LABELS = {"?": -1, "0": 0, "1": 1}  # A molecule has a character for each of its labels.
_LUCK = 0.01  # The chance below which matches are no accident.
_IF_UNANSWERED = "\nWrite -1 for no answer. With --lenient, all such answers count as wrong."


@dataclasses.dataclass
class Predictions:
    """One file's scores."""

    table: AnswerTable
    correct: dict[str, bool | None]  # By the key's ids. None if no label of a molecule is known.
    roc_auc: float | None = None


def score(table: AnswerTable, key: AnswerKey, lenient: bool = False) -> Predictions:
    """Scores a table, and adds it to the key. If `lenient`, an unread answer counts as wrong."""
    ids = key.ids_in(table)
    targets = key.targets_of(table, ids)
    answers = table.answers(targets)
    if labels := _as_labels(table, targets):
        return _score_labels(table, key.add(table, ids, labels), labels, answers)
    choices = sum(choice_in(target) is not None for target in targets)
    if choices >= len(targets) / 2:
        return _score_choices(table, key, ids, targets, answers, lenient)
    correct = list(map(_is_same_text, targets, answers))
    if not any(correct) and "input" not in table.columns:
        fault = f"the target {targets[0][:40]!r} names no candidate, and no answer is right."
        raise table.row_error(0, f"{fault}\nWrite letters. A table of texts has a column 'input'.")
    return Predictions(table, dict(zip(key.add(table, ids, targets), correct, strict=True)))


def scored_ids(files: Sequence[Predictions], shared: bool) -> list[str]:
    """Returns the problems that all have. Unless `shared`, refuses any that only some have."""
    first = files[0]
    common = set.intersection(*(set(file.correct) for file in files))
    for file in files:
        odd = first.correct.keys() ^ file.correct.keys()
        if odd and not shared:
            both = f"{first.table.path} and {file.table.path}"
            message = f"{both} are on different test sets: only one has {min(odd)}."
            if common:
                message += "\nWith --shared, only the problems that all have are compared."
            raise UserError(message)
        if dropped := len(file.correct) - len(common):
            file.table.notes.append(f"left out {dropped:,} problems that not all arguments have")
            file.roc_auc = None
    ids = [name for name, right in first.correct.items() if name in common and right is not None]
    if not ids:
        raise UserError("No problem with a known target is in all of the arguments.")
    return ids


def _score_choices(
    table: AnswerTable,
    key: AnswerKey,
    ids: list[str],
    target_cells: list[str],
    answer_cells: list[str],
    lenient: bool,
) -> Predictions:
    targets, are_letters = _read_choices(table, "target", target_cells, LETTERS, False)
    candidates = max(CANDIDATES, max(targets) + 1)
    answers, has_letters = _read_choices(table, "answer", answer_cells, candidates, lenient)
    is_confirmed = key.counts_from_zero and all(map(key.find, ids))
    from_zero = is_confirmed or are_letters or 0 in targets or table.is_ours
    key.counts_from_zero |= from_zero
    ids = key.add(table, ids, targets)
    fault = f"in {table.path} seem to count from 1.\nSubtract 1 from each, or write letters."
    if not from_zero and (has_letters or _counts_from_one(targets, answers)):
        raise UserError(f"The targets {fault}")
    if not has_letters and not table.is_ours and _counts_from_one(answers, targets):
        raise UserError(f"The answers {fault}")
    if has_letters:
        table.notes.append("its answers are letters, and A was read as candidate 0")
    if count := answers.count(NO_ANSWER):
        table.notes.append(f"{count:,} problems have no answer, and count as wrong")
    return Predictions(table, {x: a == b for x, a, b in zip(ids, answers, targets, strict=True)})


def _read_choices(
    table: AnswerTable, role: str, cells: list[str], candidates: int, lenient: bool
) -> tuple[list[int], bool]:
    """Returns the numbers, and whether they were letters. A cell of the rarer kind is unread."""
    choices = [choice_in(cell, candidates) for cell in cells]
    kinds = [type(choice) for choice in choices if choice != NO_ANSWER]
    letters, numbers = kinds.count(str), kinds.count(int)
    kind = str if letters > 0 and letters >= numbers else int
    is_read = [role == "answer" if x == NO_ANSWER else isinstance(x, kind) for x in choices]
    if not all(is_read):
        first = is_read.index(False)
        if not lenient:
            wanted = "letter" if kind is str else "number"
            fault = f"the {role} {cells[first][:40]!r} does not name one candidate by its {wanted}."
            if role == "answer":
                fault += _IF_UNANSWERED
            raise table.row_error(first, fault)
        count, place = is_read.count(False), list(table.rows)[first]
        table.notes.append(f"{count:,} answers name no one candidate, such as that in {place}")
    return [number_of(x if isinstance(x, kind) else None) for x in choices], kind is str


def _counts_from_one(column: list[int], other: list[int]) -> bool:
    """It never has a 0, and either goes past the last candidate or fits once it is lowered."""
    if 0 in column:
        return False
    if max(column) == CANDIDATES and max(other) < CANDIDATES:
        return True
    gaps = [a - b for a, b in zip(column, other, strict=True) if NO_ANSWER not in (a, b)]
    by_luck = scipy.stats.binom.sf(gaps.count(1) - 1, len(gaps), 1 / CANDIDATES)
    return bool(gaps.count(1) > gaps.count(0) and by_luck < _LUCK)


def _as_labels(table: AnswerTable, targets: list[str]) -> list[str]:
    """Returns the targets as molecules' labels, all of one length, or nothing if they are not."""
    texts = [_labels_in(target) for target in targets]
    characters, widths = set("".join(texts)), {len(text) for text in texts}
    if not characters <= _LABELS.keys():
        return []
    # A lone 0 or 1 may as well be a candidate.
    if min(widths) > 1 or "?" in characters or max(widths) == len(_probability_columns(table)):
        return [text.zfill(max(widths)) for text in texts]
    return []


def _score_labels(
    table: AnswerTable, ids: list[str], labels: list[str], cells: list[str]
) -> Predictions:
    """A molecule is solved if all of its known labels are right."""
    texts = [_labels_in(cell).zfill(len(labels[0])) for cell in cells]
    for index, (cell, text) in enumerate(zip(cells, texts, strict=True)):
        if not cell or len(text) != len(labels[0]) or text.strip("01"):
            raise table.row_error(index, f"the answer {cell[:40]!r} is no 0 or 1 for each label.")
    truths = np.array([[_LABELS[character] for character in text] for text in labels])
    answers = np.array([[character == "1" for character in text] for text in texts])
    solved = ((truths == answers) | (truths < 0)).all(axis=1).astype(object)
    solved[(truths < 0).all(axis=1)] = None
    correct = dict(zip(ids, solved, strict=True))
    return Predictions(table, correct, _mean_roc_auc(table, truths, answers))


def _mean_roc_auc(
    table: AnswerTable,
    truths: Integer[np.ndarray, "molecule label"],
    answers: Bool[np.ndarray, "molecule label"],
) -> float | None:
    columns = _probability_columns(table)
    if not columns:
        return None
    # Someone may have moved the columns. A label's is one that a threshold turns into its answers.
    unused = [np.array(list(map(number_in, table.cells(name))), float) for name in columns]
    areas = []
    for truth, answer in zip(truths.T, answers.T, strict=True):
        fits = [x[~answer].max(initial=-np.inf) <= x[answer].min(initial=np.inf) for x in unused]
        is_clear = len(columns) == truths.shape[1] and (fits[0] or sum(fits) == 1)
        if not is_clear:
            table.notes.append("it has no ROC-AUC: its probabilities do not fit its answers")
            return None
        areas.append(roc_auc(unused.pop(fits.index(True)), truth))
    measured = [area for area in areas if area is not None]
    return float(np.mean(measured)) if measured else None


def _probability_columns(table: AnswerTable) -> list[str]:
    return [name for name in table.columns if re.match("p[_ -]", name)]


def _labels_in(cell: str) -> str:
    """A spreadsheet takes 01 for a number. It drops the zero, and may add a fraction."""
    return re.sub(r"[.,]0+$", "", cell)


def _is_same_text(target: str, answer: str) -> bool:
    number = number_in(target)
    return target == answer or (number is not None and number == number_in(answer))
