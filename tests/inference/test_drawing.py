"""`draw` and `solve --draw`, from end to end."""

import os

import drawing_judges as judges
import numpy as np
import pytest
from PIL import Image
from plain_sheets import problem_of, sheet

import scl_jax
from data_builders.figures import FiguresGenerator, draw
from data_builders.raven import layouts
from data_builders.raven.drawing import ANGLES
from data_builders.raven.problem import broken_rules
from scl_jax.core.geometry import Geometry
from scl_jax.inference import reasoners
from scl_jax.main import main

PROBLEM, PANELS = problem_of("L-R", 3)


def keeps_every_rule(problem, panel):
    scenes = judges.scenes_of(problem.layout, panel[..., 0])
    return any(not broken_rules(problem, scene) for scene in scenes)


def folder_of(path, panels, name="{}.png"):
    path.mkdir(parents=True)
    for number, panel in enumerate(panels):
        Image.fromarray(panel).save(path / name.format(number))
    return path


class Echo:
    """Draws the last panel that it is shown."""

    geometries, scores_alone = (Geometry(), Geometry(2, 2)), True
    drawn_matrices = ((2, 2), (3, 3))

    def accepts(self, puzzle):
        return True

    def reason(self, puzzle, explain):
        return scl_jax.Reasoning(np.eye(puzzle.geometry.candidates)[0])

    def draw(self, puzzle):
        assert len(puzzle.candidates) == 0
        return scl_jax.Sketch(puzzle.panels[-1], free=["the mood"])


@pytest.fixture
def echo(monkeypatch):
    monkeypatch.setitem(reasoners.REASONERS, "echo", Echo())
    return "echo"


@pytest.mark.parametrize("layout", ["L-R", "2x2", "O-IC"])
def test_the_drawing_keeps_every_rule_of_raven(layout):
    for number in range(3):
        problem, panels = problem_of(layout, number)
        (drawing,) = scl_jax.draw_all(panels[:8])
        assert drawing.model == "general" and drawing.panel.shape == (160, 160, 3)
        assert keeps_every_rule(problem, drawing.panel)
        assert drawing.free[0] == "the angle of each object"
        assert ("which places are filled" in drawing.free) <= ("position" not in problem.rules[0])


def test_the_judge_passes_only_the_right_candidate():
    passed = [keeps_every_rule(PROBLEM, x[..., None]) for x in PANELS[8:]]
    assert np.flatnonzero(passed).tolist() == [PROBLEM.target]
    item = FiguresGenerator(wear=False).item(0)
    candidates = draw(item)[8:]
    shifted = np.roll(candidates[item.target], 1, axis=0)
    assert [judges.matches(shifted, x) for x in candidates] == [k == item.target for k in range(8)]
    assert judges.nearest(shifted, candidates) == item.target


@pytest.mark.slow
@pytest.mark.parametrize("kind", [{"columns": True}, {"mesh": True}])
def test_it_draws_down_the_columns_and_a_mesh(kind):
    matched = 0
    for number in range(6):
        problem, panels = problem_of("Center", number, **kind)
        (shape,), *mesh = problem.scenes[8 + problem.target]
        upright = (shape._replace(angle=ANGLES.index(0)),), *mesh
        if not mesh or "position" in problem.rules[1]:
            wanted = layouts.draw(problem.layout, [upright])[0]
            np.testing.assert_array_equal(scl_jax.draw(panels)[..., 0], wanted)
            matched += 1
    assert matched


def test_it_names_the_attribute_that_follows_no_rule():
    scenes = [
        ((left._replace(color=color),), right)
        for ((left,), right), color in zip(PROBLEM.scenes, [0, 7, 2, 9, 3, 3, 1, 8], strict=False)
    ]
    (drawing,) = scl_jax.draw_all(layouts.draw(PROBLEM.layout, scenes), "general")
    assert drawing.warnings == ["The context follows no known rule in the shade (left)."]
    assert not drawing.sure


@pytest.mark.slow
@pytest.mark.parametrize("matrix", ["3x3", "2x2"])
def test_the_candidates_never_change_the_drawing(matrix, tmp_path):
    item = FiguresGenerator(matrix=matrix).item(0)
    panels, count = draw(item), item.geometry.context
    drawing = scl_jax.draw(panels)
    assert judges.matches(drawing, panels[count + item.target])
    large = [np.asarray(Image.fromarray(x).resize((300, 300))) for x in panels[count:]]
    others = [
        panels[:count],
        np.concatenate([panels[:count], ~panels[count + 2 :]]),
        folder_of(tmp_path / "alone", panels[:count]),
        folder_of(tmp_path / "large", [*panels[:count], *large]),
    ]
    for puzzle in others:
        np.testing.assert_array_equal(scl_jax.draw(puzzle), drawing)


@pytest.mark.slow
def test_a_doubt_names_the_part_of_any_figures():
    context = np.full((8, 128, 128, 3), 255, np.uint8)
    context[:, 40:90, 10:50] = 30, 80, 220
    context[:, 50:80, 85:115] = np.random.default_rng(1).integers(0, 220, (8, 1, 1, 3))
    (drawing,) = scl_jax.draw_all(context)
    assert drawing.model == "open"
    assert "No rule was found for the colour of the figure on the right." in drawing.warnings
    assert not any("left" in text for text in drawing.warnings)


@pytest.mark.slow
def test_a_picture_gives_one_drawing_with_any_candidates_or_none(tmp_path, run):
    picture, centres = sheet(PANELS)
    pictures = {
        "whole": picture,
        "others": sheet(np.concatenate([PANELS[:8], PANELS[:7:-1]]))[0],
        "alone": picture.crop((0, 0, picture.width, centres[8][1] + 60)),
    }
    for name, own in pictures.items():
        own.save(tmp_path / f"{name}.png")
    files = [tmp_path / f"{name}.png" for name in pictures]
    rows = run("solve", *files, f"--draw={tmp_path}/out", f"--plot={tmp_path}/plot.png")
    assert [row.get("answer") for row in rows] == [PROBLEM.target, 7 - PROBLEM.target, None]
    drawings = [np.asarray(Image.open(row["drawing"]["file"])) for row in rows]
    assert all(np.array_equal(x, drawings[0]) for x in drawings)
    assert judges.nearest(drawings[0], PANELS[8:, ..., None].repeat(3, -1)) == PROBLEM.target
    assert (tmp_path / "plot.png").exists()
    with pytest.raises(scl_jax.UserError, match=r"no 4 to 8 candidates[\s\S]*--draw"):
        scl_jax.solve(files[2])


def test_each_puzzle_gets_a_file_of_its_own(echo, tmp_path, run):
    whole = folder_of(tmp_path / "a" / "puzzle", PANELS)
    alone = folder_of(tmp_path / "b" / "puzzle", PANELS[2:10], "context_{}.png")
    first, second = run("solve", whole, alone, "--model=echo", f"--draw={tmp_path}/out")
    assert sorted(os.listdir(tmp_path / "out")) == ["puzzle-2.png", "puzzle.png"]
    for row, panel in ((first, PANELS[7]), (second, PANELS[9])):
        np.testing.assert_array_equal(np.asarray(Image.open(row["drawing"]["file"]))[..., 0], panel)
        assert (row["drawing"]["sure"], row["warnings"]) == (True, [])
    assert first["answer"] == 0 and "answer" not in second
    assert "The rules leave free the mood." in run.messages


def test_eight_panels_are_a_context_only_where_a_drawing_is_asked_for(echo, tmp_path):
    numbered = folder_of(tmp_path / "numbered", PANELS[:8])
    assert scl_jax.solve(numbered, echo).geometry == Geometry(2, 2, 5)
    (drawing,) = scl_jax.draw_all(numbered, echo)
    assert drawing.notes == ["The panels were taken for a 3 x 3 matrix with no candidates."]

    small = folder_of(tmp_path / "small", PANELS[:3], "context_{}.png")
    for number in range(5):
        Image.fromarray(PANELS[8 + number]).save(small / f"answer_{number}.png")
    np.testing.assert_array_equal(scl_jax.draw(small, echo)[..., 0], PANELS[2])

    with pytest.raises(scl_jax.UserError, match=r"has no candidates\. solve --draw"):
        scl_jax.solve(folder_of(tmp_path / "named", PANELS[:8], "context_{}.png"), echo)


def test_a_picture_of_the_empty_cell_is_left_out(echo, tmp_path):
    folder = folder_of(tmp_path / "nine", [*PANELS[:8], np.full_like(PANELS[0], 255)])
    np.testing.assert_array_equal(scl_jax.draw(folder, echo)[..., 0], PANELS[7])


def test_nothing_is_overwritten_and_a_model_that_cannot_draw_says_so(
    echo, tmp_path, monkeypatch, capsys
):
    folder = folder_of(tmp_path / "puzzle", PANELS)
    assert main(["solve", str(folder), "--model=echo", f"--draw={folder}"]) == 2
    assert "not an empty folder" in capsys.readouterr().err
    monkeypatch.delattr(Echo, "draw")
    with pytest.raises(scl_jax.UserError, match="cannot be drawn by echo"):
        scl_jax.draw(folder, echo)
