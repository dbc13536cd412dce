"""`generate --format=pictures`, and the rules as text."""

import io
import json

import numpy as np
import pytest
from PIL import Image

import scl_jax
from data_builders.pgm.npz import labels
from data_builders.pgm.problem import Triple
from data_builders.raven.layouts import find_layout
from data_builders.raven.problem import unlabelled
from data_builders.raven.scenes import RULES
from scl_jax.core.geometry import Geometry
from scl_jax.data import pgm, raven
from scl_jax.data.pictures import draw_sheet

PICTURES = "generate", "--config=configs/raven.py", "--format=pictures"


def lines(folder):
    return [json.loads(line) for line in (folder / "metadata.jsonl").read_text().splitlines()]


@pytest.mark.slow
def test_each_split_lists_its_pictures_and_solve_answers_them(tmp_path, run):
    few = "--config.data.problems_per_layout=10"
    assert run(*PICTURES, few, f"--out={tmp_path}/all")["count"] == 70
    names = []
    for split in ("train", "val", "test"):
        folder, problems = (
            tmp_path / "all" / split,
            scl_jax.dataset("configs/raven.py", split, problems_per_layout=10),
        )
        wanted = [(x["id"], "ABCDEFGH"[x["target"]]) for x in problems]
        assert [(row["id"], row["answer"]) for row in lines(folder)] == wanted
        names += [row["file_name"] for row in lines(folder)]
        assert sorted(x.name for x in folder.glob("*.png")) == names[-len(wanted) :]
    assert names == [f"{number:05d}.png" for number in range(70)]
    assert {row["layout"] for row in lines(folder)} >= {"Center", "O-IG"}
    assert all(row["rules"].startswith("Along each row") for row in lines(folder))

    run(*PICTURES, few, "--split=test", f"--out={tmp_path}/test")
    assert lines(tmp_path / "test/test") == lines(folder)
    (tmp_path / "solved.json").write_text(json.dumps(run("solve", *sorted(folder.glob("*.png")))))
    (row,) = run("compare", tmp_path / "all", tmp_path / "solved.json")
    assert row["count"] == 14
    assert row["accuracy"] >= 13 / 14


@pytest.mark.slow
def test_files_and_other_kinds_of_problem_can_be_drawn(clean, tmp_path, run, refused):
    assert run(*PICTURES, f"--config.data.source={clean}", f"--out={tmp_path}/own")["count"] == 20
    few = "--config.data.problems_per_layout=10", "--split=train"
    run(*PICTURES, *few, "--config=configs/pgm.py", f"--out={tmp_path}/pgm")
    assert all("not PGM" in row["source"] and row["rules"] for row in lines(tmp_path / "pgm/train"))
    mixed = (
        "--config.data.varied=True",
        "--config.data.mesh=True",
        "--config.data.layouts=L-R,Random",
    )
    run(*PICTURES, *few, *mixed, f"--out={tmp_path}/mixed")
    assert all(row["rules"] for row in lines(tmp_path / "mixed/train"))
    assert "not an empty folder" in refused(*PICTURES, f"--out={tmp_path}/own")
    assert "for puzzles" in refused(*PICTURES, "--config=configs/can.py", f"--out={tmp_path}/x")
    assert "npz cannot be limited to one split" in refused(
        *PICTURES[:2], *few, f"--out={tmp_path}/x"
    )


@pytest.mark.parametrize("geometry", [Geometry(), Geometry(2, 2, 5), Geometry(1, 5, 2)], ids=str)
def test_a_sheet_has_every_panel_whole_and_in_reading_order(geometry):
    panels = np.random.default_rng(0).integers(1, 255, (geometry.panels, 40, 40), np.uint8)
    sheet = np.array(Image.open(io.BytesIO(draw_sheet(panels, geometry))))
    starts = [sheet.tobytes().index(panel[0].tobytes()) for panel in panels]
    assert starts == sorted(starts)
    for panel, start in zip(panels, starts, strict=True):
        top, left = divmod(start, sheet.shape[1])
        np.testing.assert_array_equal(sheet[top : top + 40, left : left + 40], panel)


def test_rules_that_constrain_nothing_are_not_put_into_words():
    example = unlabelled() | {"layout": find_layout("O-IG").index}
    constant, progression = RULES.index("Constant"), RULES.index("Progression")
    example["rules"][:] = constant
    example["rules"][1, :2] = progression, -1
    example["uniform"][:] = 1, 0
    assert raven.rule_text(example | {"columns": np.ones(1)}) == (
        "Along each column of the outer part, the shape stays the same; the size stays the same. "
        "Along each column of the inner part, the count changes by a fixed step."
    )
    assert raven.rule_text(unlabelled()) == ""
    assert pgm.rule_text(labels([Triple("line", "type", "XOR")])) == (
        "Along each row or column, the type of the lines in the third panel is the XOR of those "
        "in the first two."
    )
