"""`solve` from end to end: pictures in, and a row for each out."""

import json

import jax
import numpy as np
import pytest
from PIL import Image
from plain_sheets import problem_of, sheet

import scl_jax
from scl_jax.core.ink import zoomed
from scl_jax.inference import answering
from scl_jax.main import main
from scl_jax.models import MODELS
from scl_jax.models.registry import build
from scl_jax.storage.weights import Weights

PROBLEM, PANELS = problem_of("O-IC", 3)
PICTURE, CENTRES = sheet(PANELS, label=(0.5, 1.14))


@pytest.fixture
def picture(tmp_path):
    PICTURE.save(tmp_path / "puzzle.png")
    return tmp_path / "puzzle.png"


def test_a_picture_is_answered_explained_and_drawn(picture, tmp_path, run):
    (row,) = run("solve", picture, "--explain", f"--plot={tmp_path}/found.png")
    assert (row["answer"], row["label"]) == (PROBLEM.target, "ABCDEFGH"[PROBLEM.target])
    assert row["sure"] is True and row["warnings"] == []
    named = {(x["part"], x["attribute"]): x["rule"] for x in row["rules"]}
    assert [{a: x for (k, a), x in named.items() if k == part} for part in (0, 1)] == [
        *PROBLEM.rules
    ]
    for sentence in (*(x["text"] for x in row["rules"]), row["against_runner_up"]):
        assert sentence in run.messages
    assert (row["model"], row["doubts"]) == ("general", [])
    np.testing.assert_allclose(np.mean(row["cells"], axis=1), CENTRES, atol=2)
    why = row["explanation"]
    total = sum(x["contribution"] for x in why["contributions"])
    assert total == pytest.approx(why["margin"], rel=1e-3)
    plot = np.asarray(Image.open(tmp_path / "found.png").convert("RGB"), int)
    is_blue = plot[..., 2] > plot[..., 0] + 120  # The outlines of the matrix's cells.
    assert is_blue[:, : plot.shape[1] // 4].sum() > 1000


@pytest.mark.slow
def test_python_takes_a_path_an_image_or_an_array(picture):
    image = Image.open(picture)
    expected = scl_jax.solve(picture)
    assert (expected.answer, expected.sure, expected.rules) == (PROBLEM.target, True, [])
    for source in (str(picture), image, np.asarray(image), np.asarray(image.convert("RGBA"))):
        np.testing.assert_array_equal(scl_jax.solve(source).probabilities, expected.probabilities)
    with pytest.raises(scl_jax.UserError, match="Found no puzzle"):
        scl_jax.solve(PANELS[0])


def test_candidates_with_a_margin_of_their_own_are_brought_to_scale():
    answer = scl_jax.solve(sheet(np.concatenate([PANELS[:8], zoomed(PANELS[8:], 0.88)]), 160)[0])
    assert (answer.answer, answer.sure) == (PROBLEM.target, True)


@pytest.mark.parametrize("place", ["left", "right"])
def test_candidates_that_look_like_a_matrix_are_told_from_it_by_the_rules(place):
    picture, centres = sheet(PANELS, place=place, columns=3, mark="", gap=30)
    answer = scl_jax.solve(picture)
    assert (answer.answer, answer.sure) == (PROBLEM.target, True)
    np.testing.assert_allclose(answer.sheet.corners.mean(1), centres, atol=4)


def test_no_other_cut_makes_it_sure_without_the_right_answer():
    answer = scl_jax.solve(sheet(np.delete(PANELS, 8 + PROBLEM.target, 0))[0])
    assert not answer.sure and answer.doubts[0].code == "none_fits"


def test_panels_that_are_too_small_are_a_reason_to_doubt():
    answer = scl_jax.solve(sheet(problem_of("Center")[1], side=36, frame=1)[0])
    assert not answer.sure and "48 or more" in answer.warnings[0]


@pytest.mark.slow
@pytest.mark.parametrize("pictures_for_a_worker", [100, 1])
def test_each_bad_file_gets_its_row_and_the_others_their_answers(
    pictures_for_a_worker, picture, tmp_path, capsys, monkeypatch
):
    monkeypatch.setattr(answering, "_PICTURES_FOR_A_WORKER", pictures_for_a_worker)
    (tmp_path / "cut.png").write_bytes(picture.read_bytes()[:3000])
    (tmp_path / "paper.pdf").write_bytes(b"%PDF-1.7")
    Image.new("1", (9000, 9000)).save(tmp_path / "huge.png")
    Image.new("L", (300, 300), 200).save(tmp_path / "empty.jpg")
    causes = {"cut.png": "truncated", "paper.pdf": "not a PNG", "huge.png": "past the limit"}
    causes |= {"empty.jpg": "Found no puzzle", "gone.png": "gone.png"}
    names = [str(x) for x in (picture, *(tmp_path / name for name in causes), picture)]
    assert main(["solve", "--json", *names]) == 2
    printed = capsys.readouterr()
    first, *failures, last = json.loads(printed.out)
    assert first == last and first["answer"] == PROBLEM.target
    for row, name, cause in zip(failures, names[1:-1], causes.values(), strict=True):
        assert set(row) == {"file", "error"} and row["file"] == name
        assert cause in row["error"] and row["error"] in printed.err


@pytest.mark.slow
@pytest.mark.parametrize("count", [1, 5, 11])
def test_a_solver_takes_any_number_of_candidates(count):
    solver = scl_jax.load("iraven", brief=True)
    chosen = np.arange(count) * 3 % 8
    panels = PANELS[[*range(8), *(8 + chosen)]]
    whole, found = solver.outputs(PANELS), solver.outputs(panels[None, None])
    np.testing.assert_allclose(found.scores[0, 0], whole.scores[chosen], atol=1e-4)
    np.testing.assert_allclose(found.features[0, 0, 8:], whole.features[8 + chosen], atol=1e-4)
    assert solver(panels).sum() == pytest.approx(1) and solver(panels).shape == (count,)


def untrained(name):
    module, panels = build({"name": name}), np.zeros((1, 16, 32, 32), np.uint8)
    variables = jax.jit(lambda key: module.init(key, panels, train=False))(jax.random.key(0))
    return scl_jax.Solver(Weights({"name": name}, 32, variables), brief=True)


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    [k for k, x in MODELS.items() if x.scores_alone and k not in ("scl_objects", "scl_open")],
)
def test_a_model_that_promises_it_scores_each_candidate_alone(name):
    solver = untrained(name)
    scores, fewer = (solver.outputs(x).scores for x in (PANELS, PANELS[:11]))
    np.testing.assert_allclose(fewer, scores[:3], atol=np.ptp(scores) / 100)


def test_general_scores_each_candidate_alone():
    scores, fewer = (np.log(scl_jax.solve(x).probabilities) for x in (PANELS, PANELS[:12]))
    np.testing.assert_allclose(fewer - fewer[0], scores[:4] - scores[0], atol=1e-3)


@pytest.mark.slow
def test_another_model_refuses_fewer_candidates():
    solver = untrained("cnn_mlp")
    with pytest.raises(scl_jax.UserError, match="must be uint8"):
        solver(PANELS[:14])
    with pytest.raises(scl_jax.UserError, match="with 6 candidates, but this model needs"):
        scl_jax.solve(sheet(PANELS[:14])[0], solver)
