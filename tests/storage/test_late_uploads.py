"""A synced drive may hold each of a run's files as of another moment, or only part of it."""

import json
import os
import shutil

import numpy as np
import pytest
from tiny_runs import CONFIG, arrays, rows, train

from scl_jax.storage import checkpoints

pytestmark = pytest.mark.usefixtures("brief")


@pytest.fixture(scope="module")
def finished(tmp_path_factory, brief):
    """A run of 12 steps, with checkpoints of steps 8 and 12."""
    folder = tmp_path_factory.mktemp("finished")
    train(folder)
    return folder


@pytest.fixture
def folder(finished, tmp_path):
    return shutil.copytree(finished, tmp_path / "run")


@pytest.fixture
def resume(folder, finished, run):
    """Runs the same command, checks that the run ends as it did, and returns where it began."""

    def resume():
        results = run(CONFIG, f"--workdir={folder}")
        np.testing.assert_equal(arrays(folder), arrays(finished))
        assert json.loads((folder / "results.json").read_text()) == results
        for name in ("config.json", "predictions.csv"):
            assert (folder / name).read_text() == (finished / name).read_text()
        return results["resumed_from_step"]

    return resume


def files(path):
    return [path] if path.is_file() else [x for x in path.rglob("*") if x.is_file()]


def missing(path):
    shutil.rmtree(path) if path.is_dir() else path.unlink()


def only_folders(path):
    for file in files(path):
        file.unlink()


def empty(path):
    for file in files(path):
        os.truncate(file, 0)


def halved(path):
    for file in files(path):
        os.truncate(file, file.stat().st_size // 2)


def not_renamed(path):
    path.rename(f"{path}.orbax-checkpoint-tmp")


@pytest.mark.slow
@pytest.mark.parametrize("has_results", [False, True])
@pytest.mark.parametrize(
    ("fault", "part"),
    [
        *((fault, "") for fault in (missing, only_folders, empty, halved, not_renamed)),
        (missing, "about"),
        (halved, "arrays/ocdbt.process_0/d"),
    ],
)
def test_the_checkpoint_before_is_used(fault, part, has_results, folder, finished, resume):
    fault(folder / "checkpoints/12" / part)
    if not has_results:
        missing(folder / "results.json")
    assert resume() == 8
    assert rows(folder) == rows(finished)


@pytest.mark.slow
@pytest.mark.parametrize("fault", [missing, halved])
def test_without_its_first_checkpoint_a_run_starts_again(fault, folder, finished, resume):
    missing(folder / "results.json")
    missing(folder / "checkpoints/12")
    fault(folder / "checkpoints/8")
    assert resume() == 0
    assert rows(folder) == rows(finished)


def test_a_run_whose_checkpoints_are_all_damaged_is_not_touched(folder, refused):
    halved(folder / "checkpoints")
    before = {path: path.read_bytes() for path in files(folder)}
    assert "Every checkpoint" in refused(CONFIG, f"--workdir={folder}")
    assert {path: path.read_bytes() for path in files(folder)} == before


def test_a_run_whose_checkpoints_were_deleted_keeps_its_results(folder, run):
    missing(folder / "checkpoints")
    before = json.loads((folder / "results.json").read_text())
    assert run(CONFIG, f"--workdir={folder}") == before


@pytest.mark.parametrize(
    ("fault", "name"),
    [(missing, "results.json"), (halved, "results.json"), (halved, "predictions.csv")],
)
def test_lost_results_are_made_again_without_training(fault, name, folder, resume):
    fault(folder / name)
    assert resume() == 12


def zeros_in_the_middle(path):
    lines = path.read_bytes().splitlines(keepends=True)
    path.write_bytes(b"".join([*lines[:2], bytes(40), *lines[3:]]))


@pytest.mark.slow
@pytest.mark.parametrize("fault", [missing, halved, zeros_in_the_middle])
def test_curves_that_are_behind_go_on_after_a_gap(fault, folder, finished, resume, run):
    missing(folder / "checkpoints/12")
    fault(folder / "metrics.jsonl")
    assert resume() == 8
    *before, tenth, twelfth = rows(folder)
    assert [tenth, twelfth] == rows(finished)[-2:]
    assert before == rows(finished)[: len(before)]
    assert f"lack steps {2 * len(before) + 1} to 8" in run.messages


@pytest.mark.slow
@pytest.mark.parametrize("fault", [missing, empty, halved])
def test_lost_settings_are_taken_from_a_checkpoint(fault, folder, resume, refused):
    fault(folder / "config.json")
    halved(folder / "checkpoints/12")
    assert "made with" in refused(CONFIG, f"--workdir={folder}", "--config.train.learning_rate=1")
    assert resume() == 8


def test_lost_settings_do_not_block_a_run_that_has_only_curves(folder, resume):
    for name in ("checkpoints", "results.json", "predictions.csv", "config.json"):
        missing(folder / name)
    assert resume() == 0


def test_another_programs_settings_are_not_taken_for_damaged_ones(tmp_path, refused):
    (tmp_path / "config.json").write_text("// mine")
    assert "config.json" in refused(CONFIG, f"--workdir={tmp_path}")
    assert (tmp_path / "config.json").read_text() == "// mine"


def test_settings_and_results_may_be_behind_a_lengthened_run(folder, finished, refused):
    train(folder, train__steps=16)
    for name in ("config.json", "results.json"):
        shutil.copy(finished / name, folder)
    assert "has reached step 16" in refused(CONFIG, f"--workdir={folder}")
    results = train(folder, train__steps=16)
    assert (results["steps"], results["resumed_from_step"]) == (16, 16)


def test_a_long_run_always_keeps_a_checkpoint_that_is_ten_minutes_old(tmp_path):
    for minute in range(2, 46, 2):
        progress = checkpoints.Progress(step=minute, seconds=60.0 * minute)
        checkpoints.save(tmp_path, checkpoints.Checkpoint({"x": np.ones(1)}, progress))
        kept = sorted(int(path.name) for path in tmp_path.iterdir())
        assert len(kept) <= 4
        assert minute < 20 or kept[0] <= minute - 10
    assert kept == [30, 40, 42, 44]
