"""A user's reasoner for coloured 2 x 2 puzzles is registered, and `solve` uses it."""

import json
import runpy
from unittest import mock

import numpy as np
import pytest
from PIL import Image, ImageDraw
from plain_sheets import problem_of

import scl_jax
from scl_jax.inference.reasoners import REASONERS

CONFIG = '''
import numpy as np

import scl_jax


class SameColour:
    """In each row of a 2 x 2 matrix, the colour stays the same."""

    geometries = [scl_jax.Geometry(rows=2, columns=2, candidates=4)]
    scores_alone = True

    def accepts(self, puzzle):
        return np.ptp(puzzle.panels, axis=-1).any()

    def reason(self, puzzle, explain):
        wanted = puzzle.context[-1].mean(axis=(0, 1))
        distances = np.linalg.norm(puzzle.candidates.mean(axis=(1, 2)) - wanted, axis=1)
        odds = np.exp(distances.min() - distances)
        doubts = []
        if distances.min() > 5:
            doubts.append(scl_jax.Doubt("none_fits", "No candidate has the row's colour."))
        rule = scl_jax.RuleText(0, "color", "Constant", "Each row keeps its colour.")
        expected = scl_jax.Expectation(0, "color", wanted.round().tolist())
        return scl_jax.Reasoning(odds / odds.sum(), [rule], doubts, [expected])


scl_jax.register_reasoner("same-colour", SameColour())


def get_config():
    return scl_jax.default_config()
'''
# All five turn into the same grey.
RED, GREEN, BLUE = (230, 60, 50), (40, 160, 36), (30, 127, 230)
PINK, OLIVE = (205, 45, 195), (125, 123, 0)
SERIES = [str(k) for k in range(7)]
WORDS = [*(f"context_{k}" for k in range(3)), *(f"answer_{k}" for k in range(4))]


@pytest.fixture
def config(tmp_path):
    (tmp_path / "colours.py").write_text(CONFIG)
    with mock.patch.dict(REASONERS):
        yield tmp_path / "colours.py"


@pytest.fixture
def registered(config):
    return runpy.run_path(str(config))["SameColour"]


def disc(colour):
    picture = Image.new("RGB", (64, 64), "white")
    ImageDraw.Draw(picture).ellipse((10, 10, 54, 54), colour)
    return picture


def folder_of(parent, colours, names=SERIES):
    (folder := parent / "puzzle").mkdir()
    for name, colour in zip(names, colours, strict=True):
        disc(colour).save(folder / f"{name}.png")
    return folder


@pytest.mark.parametrize("names", [SERIES, WORDS])
@pytest.mark.parametrize(("colour", "target"), [(RED, 0), (BLUE, 1), (PINK, 3)])
def test_solve_uses_it_where_only_colour_decides(colour, target, names, registered, tmp_path):
    colours = [GREEN, GREEN, colour, RED, BLUE, GREEN, PINK]
    assert len({disc(x).convert("L").tobytes() for x in colours}) == 1
    answer = scl_jax.solve(folder_of(tmp_path, colours, names))
    assert (answer.model, answer.answer, answer.sure) == ("same-colour", target, True)
    assert answer.place == f"{names[3 + target]}.png"


def test_the_command_uses_the_reasoner_that_a_config_registers(config, tmp_path, run, refused):
    folder = folder_of(tmp_path, [GREEN, GREEN, BLUE, RED, GREEN, BLUE, PINK])
    (row,) = run("solve", f"--config={config}", "--explain", f"--plot={tmp_path}/a.png", folder)
    assert (row["model"], row["answer"], row["place"]) == ("same-colour", 2, "5.png")
    assert (row["sure"], row["doubts"], row["cells"]) == (True, [], None)
    assert row["expected"][0]["attribute"] == "color"
    assert "Each row keeps its colour." in run.messages
    assert (tmp_path / "a.png").exists()
    assert "holds 7 images" in refused("solve", f"--config={config}", "--model=general", folder)


def test_its_doubts_reach_the_json(registered):
    panels = np.stack([disc(x) for x in (GREEN, GREEN, OLIVE, RED, GREEN, BLUE, PINK)])
    row = json.loads(json.dumps(scl_jax.solve(panels).to_json()))
    text = "No candidate has the row's colour."
    assert (row["sure"], row["warnings"]) == (False, [text])
    assert row["doubts"] == [{"code": "none_fits", "text": text}]


def test_it_is_never_sure_of_a_puzzle_that_it_does_not_accept(registered, tmp_path):
    greys = ["black", "black", "grey", "black", "grey", "silver", "silver"]
    answer = scl_jax.solve(folder_of(tmp_path, greys), "same-colour")
    assert (answer.answer, [doubt.code for doubt in answer.doubts]) == (1, ["other_kind"])


@pytest.mark.slow
def test_each_puzzle_goes_to_a_reasoner_of_its_kind_unless_one_is_named(registered):
    wider = registered()
    wider.geometries = [scl_jax.Geometry(3, 3, 8)]
    scl_jax.register_reasoner("wider", wider)
    problem, grey = problem_of("Center")
    coloured = np.stack([disc(x) for x in [RED] * 6 + [BLUE] * 3 + [GREEN] * 7])
    answer = scl_jax.solve(grey)
    assert (answer.model, answer.answer, answer.sure) == ("general", problem.target, True)
    assert scl_jax.solve(coloured).model == "wider"
    assert scl_jax.solve(coloured, "general").model == "general"
    assert scl_jax.solve(grey, "wider").model == "wider"


def test_a_damaged_file_is_named_whichever_geometry_it_belongs_to(registered, tmp_path):
    folder = folder_of(tmp_path, [RED] * 7)
    (folder / "5.png").write_bytes(b"")
    with pytest.raises(scl_jax.UserError, match=r"Cannot read the image .*5\.png"):
        scl_jax.solve(folder)


def test_a_faulty_reasoner_is_refused(registered, tmp_path):
    with pytest.raises(scl_jax.UserError, match="must be an object with geometries"):
        scl_jax.register_reasoner("a class", registered)
    registered.reason = lambda self, puzzle, explain: scl_jax.Reasoning(np.ones(3) / 3)
    with pytest.raises(scl_jax.UserError, match="has 4 candidates"):
        scl_jax.solve(folder_of(tmp_path, [RED] * 7))
