"""`solve` answers matrices of any figures with the weights `open`, and `score` scores it."""

import re
import shutil
import tarfile

import cv2
import numpy as np
import pytest
import reference_data
from PIL import Image
from plain_sheets import problem_of

import scl_jax
from data_builders.figures import FiguresGenerator, draw
from scl_jax.analysis import scoring
from scl_jax.inference import answering
from scl_jax.inference.open.reasoner import doubts
from scl_jax.storage.weights import locate

RED, GREEN, BLUE = (220, 40, 40), (35, 160, 50), (30, 80, 220)
FLAG = np.array([-20 - 24j, 22 - 12j, -10 + 0j, -10 + 24j, -20 + 24j])


def panel(quarters, dots, colour=BLUE):
    """A flag on the left, turned clockwise, and some red dots on the right."""
    picture = np.full((128, 128, 3), 255, np.uint8)
    corners = FLAG * 1j**quarters + 38 + 64j
    cv2.fillPoly(picture, [np.rint(np.c_[corners.real, corners.imag]).astype(np.int32)], colour)
    for dot in range(dots):
        cv2.circle(picture, (104, 16 + 24 * dot), 8, RED, cv2.FILLED, cv2.LINE_AA)
    return picture


CONTEXT = [panel(row + k, 1 + (2 * row) % 3 + k) for row in range(3) for k in range(3)][:8]
ANSWER, WRONG = panel(4, 4), [panel(3, 4), panel(4, 2), panel(1, 5), panel(4, 4, GREEN)]
PUZZLE = np.stack([*CONTEXT, *WRONG[:2], ANSWER, *WRONG[2:]])


@pytest.mark.slow
@pytest.mark.parametrize("matrix", ["3x3", "2x2"])
def test_a_few_puzzles_get_the_same_answers_without_compiling(matrix):
    compiled = answering.reasoners_for("open", brief=False)
    for number in range(6):
        panels = draw(FiguresGenerator(matrix=matrix, candidates=6).item(number))
        ours, theirs = scl_jax.solve(panels, "open"), answering.solve_with(compiled, panels)
        np.testing.assert_allclose(ours.probabilities, theirs.probabilities, atol=0.02)


@pytest.mark.slow
def test_it_names_each_rule_once_and_marks_its_part():
    answer = scl_jax.solve(PUZZLE, explain=True)
    assert (answer.model, answer.answer, answer.sure) == ("open", 2, True)
    rules = {x.attribute: x for x in answer.rules}
    assert len(rules) == len(answer.rules) == 2
    assert (
        rules["angle"].text
        == "The blue figure on the left turns a quarter to the right along each row."
    )
    assert (
        rules["count"].text == "The number of red figures on the right rises by one along each row."
    )
    dots = [x for x in answer.marks if x.part == rules["count"].part and x.panel == 10]
    assert len(dots) == 4 and all(x.left > 0.7 for x in dots)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("wrong", "fault"),
    [
        (0, "the blue figure on the left faces the wrong way"),
        (1, "it has two red figures on the right instead of four"),
        (3, "is green instead of blue"),
    ],
)
def test_it_says_what_is_wrong_with_the_runner_up(wrong, fault):
    panels = np.stack([*CONTEXT, ANSWER, *[WRONG[wrong]] * 3])
    sentence = scl_jax.solve(panels, explain=True).against_runner_up
    assert re.match(f"The runner-up, the (2nd|3rd|4th) candidate, is wrong: .*{fault}", sentence)


@pytest.mark.slow
def test_it_is_not_sure_where_no_candidate_fits_or_several_do():
    def codes(*candidates, context=CONTEXT):
        return [x.code for x in scl_jax.solve(np.stack([*context, *candidates])).doubts]

    assert "none_fits" in codes(*WRONG)
    assert codes(ANSWER, *WRONG, ANSWER) == ["several_fit"]
    assert codes(ANSWER, *WRONG, context=[x | 255 for x in CONTEXT])


def test_a_doubt_names_the_candidates_that_fit():
    (doubt,) = doubts(np.array([0.0, -9, -0.5, -1]), np.array(-8.0))
    assert doubt.text == "Several candidates fit: the 1st, 3rd and 4th."


@pytest.mark.slow
def test_each_candidate_is_scored_alone():
    odds = np.log(scl_jax.solve(PUZZLE).probabilities)
    order = [4, 2, 0, 1]
    fewer = np.log(scl_jax.solve(PUZZLE[[*range(8), *(8 + k for k in order)]]).probabilities)
    np.testing.assert_allclose(fewer - fewer[0], odds[order] - odds[4], atol=0.02)


@pytest.mark.slow
def test_the_command_says_which_weights_it_chose(tmp_path, run):
    problem, panels = problem_of("Center")
    np.savez(tmp_path / "raven.npz", image=panels)
    (small := tmp_path / "small").mkdir()
    cells = [
        panel(0, 1),
        panel(1, 1),
        panel(2, 3),
        panel(2, 3),
        panel(3, 1),
        panel(3, 3),
        panel(1, 3),
    ]
    for number, cell in enumerate(cells):
        Image.fromarray(cell).save(small / f"{number}.png")
    rows = run("solve", tmp_path / "raven.npz", small, "--explain", f"--plot={tmp_path}/a.svg")
    assert [(x["model"], x["answer"]) for x in rows] == [("general", problem.target), ("open", 2)]
    assert "by general" in run.messages and "by open" in run.messages
    assert "turns a quarter to the right" in (tmp_path / "a.svg").read_text()


@pytest.mark.slow
def test_views_that_workers_find_give_the_same_answers(tmp_path, run, monkeypatch):
    files = [tmp_path / f"{k}.npz" for k in range(3)]
    for shift, file in enumerate(files[:2]):
        np.savez(file, image=np.concatenate([PUZZLE[:8], np.roll(PUZZLE[8:], shift, axis=0)]))
    np.savez(files[2], image=problem_of("Center")[1])
    rows = run("solve", *files, "--explain")
    monkeypatch.setattr(answering, "_MANY_ARRAYS", 1)
    monkeypatch.setattr(answering, "_PICTURES_FOR_A_WORKER", 1)
    assert run("solve", *files, "--explain") == rows
    assert [x["answer"] for x in rows[:2]] == [2, 3]


@pytest.mark.slow
def test_raven_stays_with_general_without_its_answer():
    problem, panels = problem_of("2x2")
    answer = scl_jax.solve(np.delete(panels, 8 + problem.target, axis=0))
    assert (answer.model, answer.sure) == ("general", False)


@pytest.mark.slow
def test_four_quarters_make_a_symmetric_whole():
    """A turn would fit too, and would lead back to the first cell."""
    corner = np.full((128, 128, 3), 255, np.uint8)
    cv2.rectangle(corner, (20, 20), (107, 107), (0, 0, 0), 2)
    corner[70:108, 70:108] = 0
    cells = [corner, corner[:, ::-1], corner[::-1]]
    assert scl_jax.solve(np.stack([*cells, *cells, corner[::-1, ::-1]])).answer == 3


@pytest.mark.slow
@pytest.mark.parametrize(("matrix", "least"), [("3x3", 36), ("2x2", 32), ("3x5", 34)])
def test_the_weights_solve_generated_items(matrix, least):
    generator = FiguresGenerator(3, matrix=matrix)
    items = [generator.item(number) for number in range(40)]
    solver = scl_jax.load("open", brief=True).for_geometry(generator.geometry)
    assert sum(solver(draw(x)).argmax() == x.target for x in items) >= least


def test_the_weights_are_small():
    assert locate("open").stat().st_size < 2e6


class Darkest:
    """Takes the candidate with the most ink, and is sure if that is far ahead."""

    geometries, scores_alone = (scl_jax.Geometry(2, 2, 4),), True

    def accepts(self, puzzle):
        return True

    def reason(self, puzzle, explain):
        inks = 255 - puzzle.candidates.mean(axis=(1, 2, 3))
        doubts = [] if inks.max() > 100 else [scl_jax.Doubt("faint", "It is faint.")]
        return scl_jax.Reasoning(inks / inks.sum(), doubts=doubts)


def arrays():
    inks = np.array([[200, 10, 11], [10, 150, 11], [10, 11, 120], [50, 10, 11]], np.uint8)
    candidates = np.broadcast_to(255 - inks[..., None, None], (4, 3, 8, 8))
    human = np.array([0.9, 0.7, 0.2, np.nan])
    return {
        "context": candidates * 0,
        "candidates": candidates,
        "target": np.array([0, 1, 0, 2]),
        "human": human,
    }


def test_a_set_is_scored_beside_people_and_the_candidates_alone(tmp_path):
    (tmp_path / "inks").mkdir()
    np.savez(tmp_path / "inks/items.npz", **arrays())
    report = scoring.score_sets({"darkest": Darkest()}, tmp_path)["inks"]
    wanted = {"accuracy": 0.5, "sure": 0.75, "right_when_sure": 2 / 3, "people": 0.6}
    wanted |= {"rank_correlation": 1, "candidates_alone": 0.25, "items_with_people": 3}
    assert {key: report[key] for key in wanted} == pytest.approx(wanted)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"target": np.array([1, 2, 3, 3])}, "from 0 to 2"),
        ({"target": np.array([0, 1])}, "an item for each target"),
        ({"human": np.array([90, 70, 20, 50])}, "a share from 0 to 1"),
        ({"context": np.zeros((4, 5, 8, 8), np.uint8)}, "5 context panels"),
        ({"context": np.zeros((4, 3, 8, 8))}, "must be uint8"),
        ({"context": np.array([{}], object)}, "Cannot read"),
    ],
)
def test_a_bad_set_is_refused_for_its_fault(changes, cause, tmp_path, refused):
    assert "no folder with an items.npz" in refused("score", tmp_path)
    np.savez(tmp_path / "items.npz", **arrays() | changes)
    assert cause in refused("score", tmp_path)


@pytest.mark.slow
@reference_data.needed
def test_it_passes_tests_for_people_and_is_seldom_sure_and_wrong(tmp_path, run):
    with tarfile.open(reference_data.FOLDER / "tests-for-people.tar.xz") as archive:
        for member in archive:
            if member.name.endswith(scoring.FILE):
                (folder := tmp_path / member.name.split("/")[-2]).mkdir()
                with open(folder / scoring.FILE, "wb") as file:
                    shutil.copyfileobj(archive.extractfile(member), file)
    reports = run("score", tmp_path)
    assert min(reports[name]["accuracy"] for name in ("mars", "sandia", "omss")) >= 0.9
    sure = [x["count"] * x["sure"] for x in reports.values()]
    right = [x["count"] * x["sure"] * (x["right_when_sure"] or 0) for x in reports.values()]
    assert sum(right) >= 0.97 * sum(sure) > 0
