"""A reply's answer is its last plain statement of one, outside any thinking, or else unread."""

import json
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from scl_jax.comparison.replies import choice_in, letter_in_reply

seeded = settings(derandomize=True, database=None, max_examples=200, deadline=None)

STATEMENTS = [
    *("Answer: {}", "**Answer:** ({})", "The answer is {}.", "the final answer is option {}!"),
    *("The correct choice is {} because it fits.", r"$\boxed{{\text{{{}}}}}$"),
    *("<answer> {} </answer>", "Answer:\n{}", "ANSWER： {}", "So the answer is '{}', a square."),
]
MUSINGS = ["A triangle fits.", "Option B is too dark.", "I think.", "The answer is hard to see."]


@pytest.mark.parametrize("path", sorted(Path(__file__).parent.glob("replies_*.jsonl")))
def test_no_reply_is_misread_and_nineteen_in_twenty_are_read(path):
    """The replies are model-written and model-labelled, and the reader was tuned on them."""
    rows = map(json.loads, path.read_text("utf-8").splitlines())
    pairs = [(row, letter_in_reply(row["reply"])) for row in rows]
    assert [row for row, letter in pairs if letter not in (None, row["answer"])] == []
    stated = [letter for row, letter in pairs if row["answer"]]
    assert stated.count(None) <= 0.05 * len(stated)


@pytest.mark.slow
@seeded
@given(
    st.sampled_from(STATEMENTS),
    st.lists(st.sampled_from(MUSINGS), max_size=3),
    st.permutations("ABCDEFGH"),
)
def test_the_last_statement_outside_any_thinking_counts(form, musings, letters):
    first, second = (form.format(letter) for letter in letters[:2])
    assert letter_in_reply("\n".join([*musings, first])) == letters[0]
    assert letter_in_reply("\n".join([first, *musings, second])) == letters[1]
    assert letter_in_reply(f"{first}<think>{second}</think>") == letters[0]
    assert letter_in_reply(f"<think>{first}") is None
    assert letter_in_reply("\n".join(musings)) is None


@pytest.mark.parametrize(
    "reply",
    [
        *("The answer is C or D.", "Answer: C, D", "Answer: C/D", "The answer is not C."),
        *("Answer: A triangle", "The answer is a square.", "One wrong answer is C.", "Answer: CD"),
        *("The answer is C. But D fits better.", "Answer: (C) or (D)", "Answer: J"),
    ],
)
def test_a_doubtful_reply_gives_no_letter(reply):
    assert letter_in_reply(reply) is None


@pytest.mark.slow
@seeded
@given(st.lists(st.sampled_from([*STATEMENTS, *"AIacİ(*\n.?", "</think>"]) | st.text(max_size=4)))
def test_any_text_gives_a_candidate_or_none(pieces):
    assert choice_in("".join(pieces), 8) in (None, *"ABCDEFGH", *range(-1, 256))
