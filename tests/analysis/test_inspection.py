"""`inspect` finds planted leaks and RAVEN's shortcut, and finds neither in I-RAVEN."""

import re
import shutil

import numpy as np
import pytest
import reference_data

from scl_jax.analysis import shortcuts
from scl_jax.core.geometry import STANDARD
from scl_jax.core.panels import resize

FIRST = "center_single/RAVEN_0_train"


def plant(source, name, change, with_labels=False):
    arrays = dict(np.load(source / f"{FIRST}.npz"))
    change(arrays)
    np.savez(source / f"center_single/{name}.npz", **arrays)
    if with_labels:
        shutil.copy(source / f"{FIRST}.xml", source / f"center_single/{name}.xml")


def shuffle_candidates(arrays):
    arrays.update(image=arrays["image"][np.r_[:8, 15:7:-1]], target=7 - arrays["target"])


def swap_rows(arrays):
    arrays["image"] = arrays["image"][np.r_[3:6, :3, 6:16]]


def shrink(arrays):
    arrays["image"] = resize(arrays["image"], 96)


def dim(arrays):
    arrays["image"] = arrays["image"].clip(0, 250)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("change", "likeness"),
    [
        (shuffle_candidates, "identical"),
        (swap_rows, "same_context"),
        (shrink, "resized"),
        (dim, "same_objects"),
    ],
)
def test_a_planted_leak_is_found_and_named(change, likeness, source, tmp_path, run):
    plant(source, "RAVEN_98_test", change, with_labels=change is dim)
    found = run("inspect", f"--source={source}", f"--out={tmp_path}/page.html")
    assert (found["leaks"], found["duplicates"]) == (1, 0)
    (pair,) = found["repeats"][likeness]["pairs"]
    assert pair["first"] == ["train", f"{FIRST}.npz"]
    page = (tmp_path / "page.html").read_text()
    assert "It leaks." in page
    assert "center_single/RAVEN_98_test.npz</code> (test) repeats" in page


def test_a_copy_within_a_split_is_no_leak_and_names_stay_text(source, tmp_path, run):
    plant(source, "<script>_95_train", shuffle_candidates)
    (source / "<img src=x>.txt").touch()
    found = run("inspect", f"--source={source}", f"--out={tmp_path}/folder")
    assert (found["leaks"], found["duplicates"]) == (0, 1)
    assert found["frequencies"]["by_layout"] == {
        "Center": {"train": 7, "val": 2, "test": 2},
        "O-IG": {"train": 6, "val": 2, "test": 2},
    }
    page = (tmp_path / "folder/index.html").read_text()
    assert "&lt;script&gt;" in page
    assert "&lt;img src=x&gt;.txt" in page
    assert "<script" not in page
    assert {link[:22] for link in re.findall(r'src="([^"]*)', page)} == {"data:image/png;base64,"}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("answers", "found"), [("raven", ["typical_attributes", "typical_pixels"]), ("i-raven", [])]
)
def test_generated_raven_has_its_shortcut_and_i_raven_has_none(answers, found, tmp_path, run):
    data = f"--config.data.answers={answers}", "--config.data.problems_per_layout=50"
    numbers = run("inspect", "--config=configs/raven.py", *data, f"--out={tmp_path}/page.html")
    assert (numbers["shortcuts"], numbers["leaks"]) == (found, 0)
    assert ("It has a shortcut." in (tmp_path / "page.html").read_text()) == bool(found)


@pytest.mark.slow
@reference_data.needed
@pytest.mark.parametrize(
    ("kind", "verdict"),
    [("raven", "It has a shortcut"), ("raven-fair", "It may have"), ("i-raven", "No shortcut")],
)
def test_the_original_generators_files_get_the_right_verdict(kind, verdict, tmp_path, run):
    archive = reference_data.FOLDER / reference_data.ARCHIVES[kind]
    numbers = run("inspect", f"--source={archive}", f"--out={tmp_path}/page.html")
    assert numbers["verdict"].startswith(verdict)
    assert numbers["leaks"] == 0


def test_an_answer_that_is_always_in_one_place_is_a_shortcut(source, tmp_path, run):
    for path in source.glob("*/*.npz"):
        arrays = np.load(path)
        order = np.r_[:8, 8 + (arrays["target"] + np.arange(8)) % 8]
        np.savez(path, image=arrays["image"][order], target=0)
        path.with_suffix(".xml").unlink()
    numbers = run("inspect", f"--source={source}", f"--out={tmp_path}/page.html")
    assert numbers["shortcuts"] == ["commonest_place"]
    assert "typical_attributes" not in numbers["guesses"]


def test_a_tie_is_a_fair_choice():
    blank = {"panels": np.full((16, 4, 4), 255, np.uint8), "target": 0}
    assert set(shortcuts.expected_scores(blank, STANDARD).values()) == {1 / 8}


@pytest.mark.slow
def test_pgm_can_be_inspected_and_mistakes_are_refused(tmp_path, run, refused):
    out, few = f"--out={tmp_path}/page.html", "--config.data.problems_per_layout=20"
    assert "by_relation" in run("inspect", "--config=configs/pgm.py", few, out)["frequencies"]
    assert "never overwritten" in refused("inspect", "--config=configs/pgm.py", out)
    assert "needs a --source" in refused("inspect", f"--out={tmp_path}/new.html")
    assert "for puzzles" in refused("inspect", "--config=configs/can.py", f"--out={tmp_path}/new")
    assert "no effect" in refused("inspect", "--source=x", "--config.seed=1", out)
