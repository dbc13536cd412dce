"""Reads which candidate a cell names, however a person or a program spelled it."""

import re
import unicodedata
from collections.abc import Callable, Sequence

import numpy as np
import scipy.special
from jaxtyping import Integer

from data_builders.common.errors import UserError
from data_builders.common.examples import CANDIDATES
from data_builders.common.tables import number_in
from scl_jax.experiments.replies import letter_in_reply

NO_ANSWER = -1

_LETTER = re.compile(r"[(\[]?([a-z])[)\].:]?")
_MOST_CANDIDATES = 256
_LUCK = 0.01  # The chance below which matches are no accident.

Rows = Sequence[tuple[int, str, str]]  # Each one's line number, target and answer.
Choices = Integer[np.ndarray, " problem"]


def choice_in(cell: str) -> int | None:
    """Returns a whole number, or a letter's place in the alphabet from 0, or else None."""
    if letter := _letter_in(cell):
        return ord(letter) - ord("a")
    number = number_in(cell)
    if number is None or not number.is_integer():
        return None
    return int(number) if NO_ANSWER <= number < _MOST_CANDIDATES else None


def read_choices(
    name: str, rows: Rows, say: Callable[[str], None], lenient: bool = False
) -> tuple[Choices, Choices]:
    """Returns the targets and the answers. `say` is told what had to be interpreted.

    If `lenient`, an answer that names no candidate counts as no answer.
    """
    rows = _with_replies_read(rows, say, lenient)
    targets, answers = (_column(name, rows, column, say) for column in ("target", "answer"))
    if unanswered := int((answers == NO_ANSWER).sum()):
        say(f"{unanswered:,} problems have no answer ({NO_ANSWER}), and count as wrong")
    has_letters = any(_letter_in(answer) for _, _, answer in rows)
    for shifted, other, which in ((answers, targets, "answers"), (targets, answers, "targets")):
        if not has_letters and _counts_from_one(shifted, other):
            raise UserError(
                f"The {which} in {name} seem to count from 1, and the other column from 0.\n"
                f"Subtract 1 from each of the {which}."
            )
    return targets, answers


def _with_replies_read(rows: Rows, say: Callable[[str], None], lenient: bool) -> Rows:
    """Puts the letter that it states in the place of each longer answer."""
    longer = {answer for _, _, answer in rows if choice_in(answer) is None}
    letters = {reply: letter for reply in longer if (letter := letter_in_reply(reply))}
    if count := sum(answer in letters for _, _, answer in rows):
        say(f"{count:,} answers are longer replies, and the letter that each states was read")
    unread = [line for line, _, answer in rows if answer in longer and answer not in letters]
    if lenient and unread:
        say(f"{len(unread):,} answers name no one candidate, such as that in line {unread[0]}")
        letters = dict.fromkeys(longer, str(NO_ANSWER)) | letters
    return [(line, target, letters.get(answer, answer)) for line, target, answer in rows]


def _letter_in(cell: str) -> str:
    match = _LETTER.fullmatch(unicodedata.normalize("NFKC", cell).lower())
    return match[1] if match else ""


def _column(name: str, rows: Rows, column: str, say: Callable[[str], None]) -> Choices:
    cells = [target if column == "target" else answer for _, target, answer in rows]
    choices = {cell: choice_in(cell) for cell in set(cells)}
    letters = {cell for cell in choices if _letter_in(cell)}
    has_letters = 2 * sum(cell in letters for cell in cells) > len(cells)
    for (line, *_), cell in zip(rows, cells, strict=True):
        if column == "answer" and choices[cell] == NO_ANSWER:
            continue
        if choices[cell] in (None, NO_ANSWER) or (cell in letters) != has_letters:
            wanted = "letter, as the others are" if has_letters else "number"
            cure = f"\nWrite {NO_ANSWER} for no answer." * (column == "answer")
            if cure and choices[cell] is None:
                cure += " With --lenient, all such answers count as wrong."
            fault = f"the {column} {cell[:40]!r} is not a candidate's {wanted}"
            raise UserError(f"{name}, line {line}: {fault}.{cure}")
    if has_letters:
        say(f"its {column}s are letters, and A was read as candidate 0")
    return np.array([choices[cell] for cell in cells])


def _counts_from_one(column: Choices, other: Choices) -> bool:
    """It never has a 0, and either names a ninth of eight candidates or fits once it is lowered."""
    if 0 in column:
        return False
    if column.max() == CANDIDATES > other.max() and 0 in other:
        return True
    lowered, as_it_is = int((column - 1 == other).sum()), int((column == other).sum())
    by_luck = scipy.special.bdtrc(lowered - 1, len(column), 1 / CANDIDATES)
    return lowered > as_it_is and by_luck < _LUCK
