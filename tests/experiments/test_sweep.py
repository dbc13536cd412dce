"""`sweep` trains a grid, shares it between processes, and chooses on validation alone."""

import json
from pathlib import Path

import numpy as np
import pytest
from tiny_runs import CONFIG, TINY

import scl_jax
from scl_jax.experiments import sweeps
from scl_jax.storage import run_folder

pytestmark = pytest.mark.usefixtures("brief")
RATES = "--grid=train.learning_rate=0.001,0.01"


def set_scores(folder, val, test):
    results = json.loads((folder / "results.json").read_text())
    results["val"]["accuracy"], results["test"]["accuracy"] = val, test
    (folder / "results.json").write_text(json.dumps(results))


@pytest.mark.slow
def test_the_mean_on_validation_decides_and_only_that_row_shows_its_test(tmp_path, run):
    flags = "sweep", CONFIG, RATES, "--config.seeds=0,1", f"--workdir={tmp_path}"
    folders = [tmp_path / job["folder"] for job in run(*flags)["runs"]]
    scores = [(0.9, 0.77), (0.1, 0.77), (0.6, 0.2), (0.6, 0.4)]
    for folder, pair in zip(folders, scores, strict=True):
        set_scores(folder, *pair)
    best = run(*flags)["best"]
    assert run.messages.count("already trained") == 4
    assert best["settings"] == {"train.learning_rate": 0.01}
    assert (best["val"], best["test"]) == pytest.approx((0.6, 0.3))
    assert not any(
        "77" in (tmp_path / f"sweep.{x}").read_text().split("Only")[0] for x in ("md", "csv")
    )
    (row,) = run("compare", tmp_path)
    assert row["accuracy"] == np.mean([run("compare", x)[0]["accuracy"] for x in folders[2:]])
    assert row["seeds"] == 2


@pytest.mark.slow
def test_tasks_share_a_sweep_and_the_last_one_chooses(tmp_path, run, refused):
    flags = "sweep", CONFIG, RATES, f"--workdir={tmp_path}/sweep"
    listing = run(*flags, "--dry-run")["runs"]
    assert not list(tmp_path.iterdir())
    with run_folder.locked(tmp_path / "sweep" / listing[0]["folder"]):
        partly = run(*flags)
    assert ([job["done"] for job in partly["runs"]], partly["best"]) == ([False, True], None)
    assert "chosen no run yet" in refused("compare", tmp_path / "sweep")
    assert run(*flags, "--index=0")["best"]
    assert "sweep chose" in refused("eval", CONFIG, f"--model={tmp_path}/sweep")
    assert "from 0 to 1" in refused(*flags, "--index=2")

    run("sweep", CONFIG, f"{RATES},0.02", f"--workdir={tmp_path}/sweep")
    assert run.messages.count("already trained") == 2
    (tmp_path / "sweep/sweep.md").write_text("My notes")
    assert "never overwritten" in refused(*flags)


@pytest.mark.slow
@pytest.mark.parametrize(("values", "is_same"), [("endless=True,False", True), ("seed=0,1", False)])
def test_it_says_when_rows_were_validated_on_other_problems(values, is_same, tmp_path, run):
    run("sweep", CONFIG, f"--grid=data.{values}", f"--workdir={tmp_path}")
    assert ("on different problems" not in (tmp_path / "sweep.md").read_text()) == is_same


def test_a_run_that_diverges_does_not_end_the_sweep_and_is_not_tried_again(tmp_path, run):
    flags = "sweep", CONFIG, "--grid=train.learning_rate=1e30,0.01", f"--workdir={tmp_path}"
    found = run(*flags)
    assert [point["diverged"] for point in found["points"]] == [1, 0]
    assert found["best"]["settings"] == {"train.learning_rate": 0.01}
    assert run(*flags) == found
    assert "diverged before" in run.messages


@pytest.mark.parametrize(
    ("returned", "flags", "count"),
    [
        ("{'model.width': np.arange(2, 5), 'train.augment': [(), ['mirror']]}", [], 6),
        ("{'model.width': [2, 3, 4]}", ["--grid", "model.width=8, 9", RATES], 4),
        ("[{'model.width': 2}, {'train.steps': 3}]", [RATES], 4),
    ],
)
def test_a_grid_comes_from_the_config_file_and_the_flags(returned, flags, count, tmp_path, run):
    code = f"{Path(TINY).read_text()}\nimport numpy as np\ndef get_sweep(): return {returned}"
    (tmp_path / "mine.py").write_text(code)
    listing = run("sweep", f"--config={tmp_path}/mine.py", *flags, "--dry-run")["runs"]
    assert len({job["folder"] for job in listing}) == len(listing) == count


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ([], "defines no get_sweep()"),
        (["--grid=train.learning_rat=1,2"], "Did you mean 'train.learning_rate'"),
        (["--grid=train.batch_size=4,0"], "above 0"),
        (["--grid=train.log_every=1,2"], "same run twice"),
        (["--grid=train.learning_rate=0.01,1e-2"], "same run twice"),
        (["--grid=seed=1,2"], "does not choose a seed"),
        (["--grid=model.width"], "as NAME=A,B"),
        (["--grid=model.width="], "list of values"),
        ([RATES, "--config.train.learning_rate=1"], "varies train.learning_rate itself"),
    ],
)
def test_a_wrong_grid_is_refused_before_any_work(flags, cause, tmp_path, refused):
    assert cause in refused("sweep", CONFIG, *flags, f"--workdir={tmp_path}/sweep")
    assert not list(tmp_path.iterdir())


def test_a_grid_past_the_limit_is_refused_without_being_listed():
    huge = {"model.width": range(1, 10**6), "train.steps": range(1, 10**6)}
    with pytest.raises(scl_jax.UserError, match="past the limit"):
        sweeps.plan(scl_jax.load_config(TINY), huge)
