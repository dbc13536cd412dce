"""What the page shows of answers, and what it says of files that have none."""

import dataclasses
import io
import re

import numpy as np
import pytest
from PIL import Image

from scl_jax.core import limits
from scl_jax.core.errors import UserError
from scl_jax.core.geometry import STANDARD, Geometry
from scl_jax.core.puzzle import Doubt, Purpose, Puzzle, Sheet
from scl_jax.inference.answering import best_answer, result_for
from scl_jax.inference.reasoners import Mark, Reasoning, RuleText, Sketch
from scl_jax.pages.puzzle_files import Form
from scl_jax.web import uploads
from scl_jax.web.examples import make_examples
from scl_jax.web.uploads import Crop, Result, answer_upload
from scl_jax.web.view import render_result

SMALL = Geometry(2, 2, 4)
PICTURE = Image.new("RGB", (80, 60), "white")
PUZZLE = Puzzle(
    name="a.png",
    geometry=SMALL,
    panels=np.zeros((SMALL.panels, 8, 8, 3), np.uint8),
    greys=np.zeros((SMALL.panels, 8, 8), np.uint8),
    sheet=Sheet(np.asarray(PICTURE), (60, 80), np.ones((SMALL.cells + SMALL.candidates, 4, 2))),
    labels=("5", "6", "7", "8"),
)


class Third:
    geometries, scores_alone = (SMALL,), False

    def accepts(self, puzzle):
        return True

    def reason(self, puzzle, explain):
        rules = [RuleText(1, "size", "grows", "It grows.")]
        marks = [Mark(1, SMALL.context + 2, 0, 0, 1, 1)]
        return Reasoning(np.array([0.1, 0.2, 0.7, 0]), rules, marks=marks)


REASONERS = {"third": Third()}


def answer(**changes):
    return dataclasses.replace(best_answer(REASONERS, PUZZLE, explain=True), **changes)


def html_of(*answers, name="a.png", error=""):
    return render_result(Result(name, PICTURE, answers, error))


def words(html):
    return " ".join(re.sub(r"<[^>]*>", " ", html).split())


def test_a_card_has_the_pages_labels_with_the_probabilities_and_the_reasons():
    html = html_of(answer())
    assert "The answer is 7 Sure" in words(html)
    assert "5 10% 1st 6 20% 2nd 7 70% 3rd 8 0% 4th" in words(html)
    assert '<li class="part1">It grows.' in html
    assert html.count('<rect class="part1"') == 1
    outlines = re.findall(r'<polygon [^>]*class="(\w+)"', html)
    assert outlines == [*["given"] * 3, "missing", "candidate", "candidate", "chosen", "candidate"]


def test_without_labels_no_letter_is_made_up():
    assert "3rd The answer is the 3rd" in words(html_of(answer(labels=())))


def test_doubts_are_shown_and_an_unchecked_answer_is_not_called_sure():
    shown = words(html_of(answer(sure=False, doubts=[Doubt("x", "Two fit.")])))
    assert "Not sure" in shown and "Two fit." in shown
    assert "sure" not in words(html_of(answer(sure=None))).lower()


def test_each_puzzle_has_a_card_and_the_picture_is_shown_once():
    first, second = (PUZZLE.sheet._replace(number=k, puzzles=2) for k in range(2))
    html = html_of(answer(sheet=first), answer(sheet=second, answer=0))
    assert re.findall(r"Puzzle (\d): the answer is (\d)", words(html)) == [("1", "7"), ("2", "5")]
    assert (html.count("<article"), html.count("<figure")) == (2, 1)


def test_every_text_stays_text():
    text = '"><blink>{{ 6 * 7 }}'
    marked_up = answer(
        model=text,
        place=text,
        labels=(text,) * 4,
        notes=[text],
        doubts=[Doubt(text, text)],
        rules=[RuleText(0, text, text, text)],
        against_runner_up=text,
    )
    html = html_of(marked_up, name=text, error=text)
    assert "<blink" not in html
    assert "&#34;&gt;&lt;blink&gt;{{ 6 * 7 }}" in html


def png(picture):
    picture.save(file := io.BytesIO(), "png")
    return file.getvalue()


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "damaged"),
        (b"<svg/>", "damaged"),
        (png(PICTURE)[:-40], "truncated"),
        (png(Image.new("1", (9000, 9000))), "pixels"),
        (bytes(limits.MIB + 1), "larger than"),
    ],
    ids=["empty", "text", "cut off", "many pixels", "many bytes"],
)
def test_a_bad_file_gets_a_sentence_with_its_own_name(data, cause, tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "PICTURE_BYTES", limits.MIB)
    (tmp_path / "upload").write_bytes(data)
    result = answer_upload(REASONERS, tmp_path / "upload", "mi\x1b\nne.png", Crop())
    assert cause in result.error and "mine.png" in result.error
    assert str(tmp_path) not in render_result(result)


@pytest.fixture
def upload(tmp_path, monkeypatch):
    """Returns a function that uploads a picture in which the reader finds `PUZZLE`."""
    monkeypatch.setattr(uploads, "puzzles_in", lambda *_: [PUZZLE])
    PICTURE.save(path := tmp_path / "a.png")
    return lambda *edges: answer_upload(REASONERS, path, path.name, Crop(*edges))


def test_a_crop_is_in_shares_of_the_picture_and_must_lie_inside_it(upload):
    assert upload(0.25, 0.5, 0.75, 1).picture.size == (40, 30)
    assert upload(0, 0, 1e-9, 1e-9).picture.size == (1, 1)
    for edges in [(0, 0, 1e6, 1), (0.5, 0, 0.5, 1), (np.nan, 0, 1, 1)]:
        assert "inside" in upload(*edges).error


def test_a_model_that_cannot_explain_still_answers(upload, monkeypatch):
    def reason(self, puzzle, explain):
        if explain:
            raise UserError("It cannot explain.")
        return Reasoning(np.array([1.0, 0, 0, 0]))

    monkeypatch.setattr(Third, "reason", reason)
    assert "names no rule" in render_result(upload())


def test_only_examples_that_the_model_can_take_are_offered():
    assert {x.geometry for x in make_examples([Form(STANDARD)])} == {STANDARD}


class Drawer(Third):
    drawn_matrices = ((2, 2),)

    def draw(self, puzzle):
        return Sketch(
            puzzle.context[0], [Doubt("no_rule", "Its <size> is in doubt.")], ["the angle"]
        )


def test_the_drawing_takes_the_empty_cell_and_the_answer_stands_beside_it():
    html = html_of(result_for({"drawer": Drawer()}, PUZZLE, True, Purpose.ANSWER_AND_DRAW))
    panels = re.findall(r'alt="(Cell \d|The drawing|The answer)"', html)
    assert panels == ["Cell 1", "Cell 2", "Cell 3", "The drawing", "The answer"]
    assert "Its &lt;size&gt; is in doubt. The rules leave free the angle." in html


def test_a_puzzle_without_candidates_gets_just_the_drawing():
    sheet = PUZZLE.sheet._replace(corners=PUZZLE.sheet.corners[: SMALL.cells])
    alone = dataclasses.replace(PUZZLE.without_candidates(), sheet=sheet)
    html = html_of(result_for({"drawer": Drawer()}, alone, True, Purpose.ANSWER_AND_DRAW))
    assert "The missing panel Not sure" in words(html) and "Its &lt;size&gt; is in doubt." in html
    assert html.count('alt="The drawing"') == 1 and "Candidates" not in html
