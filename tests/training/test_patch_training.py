"""A run on distinct patches is the run on pixels, on any devices, and whatever its batches hold."""

import json
import os
import shutil
import signal
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from reference_data import ROOT
from tiny_runs import arrays, rows
from train_speed import problems

import scl_jax
from scl_jax.config import settings_of
from scl_jax.data.patches import PatchTables
from scl_jax.data.split import Split
from scl_jax.inference.evaluation import run_on_split
from scl_jax.storage import checkpoints
from scl_jax.training import encoders
from scl_jax.training.encoders import distance
from scl_jax.training.queueing import Queue
from scl_jax.training.trainer import Trainer

SETTINGS = {
    # An untrained network's loss hardly depends on what it is shown.
    "train.init_from": "iraven-scl",
    "data.layouts": "Center,2x2",
    "data.problems_per_layout": 25,
    "data.image_size": 96,
    "train.batch_size": 8,
    "train.steps": 6,
    "train.eval_every": 2,
    "train.log_every": 1,
    "train.learning_rate": 1e-6,
    "train.augment": "swap_rows,mirror,half_turn",
    "machine.encoder": "patches",
}


def config(**changes):
    changes = {name.replace("__", "."): value for name, value in changes.items()}
    return scl_jax.load_config("configs/raven.py:paper", SETTINGS | changes)


def command(folder, *flags, devices=1):
    flags = [*(f"{name}={value}" for name, value in SETTINGS.items()), *flags]
    start = [sys.executable, "-m", "scl_jax.main", "--config=configs/raven.py:paper"]
    return subprocess.Popen(
        [*start, f"--workdir={folder}", *(f"--config.{flag}" for flag in flags)],
        cwd=ROOT,
        env=os.environ | {"JAX_NUM_CPU_DEVICES": str(devices)},
        stderr=subprocess.PIPE,
        text=True,
    )


def assert_same_run(folder, other):
    """Compares Adam's mean of the gradients, BatchNorm's statistics and the losses."""
    found, expected = arrays(folder), arrays(other)
    for part, most in (("/mu/", 1e-2), ("state/variables/batch_stats", 1e-4)):
        names = [name for name in expected if part in name]
        assert distance(*([x[name] for name in names] for x in (found, expected))) < most
    for row, expected_row in zip(rows(folder), rows(other), strict=True):
        losses = {key: x for key, x in expected_row.items() if key.endswith("loss")}
        assert {key: row[key] for key in losses} == pytest.approx(losses, rel=1e-3, abs=1e-5)


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("patches")
    scl_jax.train(config(), folder)
    return folder


@pytest.mark.slow
def test_it_is_the_run_of_the_plain_form(finished, tmp_path):
    assert isinstance(Trainer(settings_of(config())).feed("train").resident["panels"], PatchTables)
    scl_jax.train(config(machine__encoder="plain"), tmp_path)
    assert_same_run(finished, tmp_path)


@pytest.mark.slow
def test_seeds_together_and_micro_batches_match_pixels(tmp_path):
    both = {"seeds": (0, 1), "machine__seeds_together": True, "train__micro_batches": 2}
    for form in ("patches", "banded"):
        scl_jax.train(config(machine__encoder=form, train__steps=2, **both), tmp_path / form)
    seeds = [path.parent.name for path in tmp_path.glob("patches/*/metrics.jsonl")]
    assert len(seeds) == 2
    for seed in seeds:
        assert_same_run(tmp_path / "patches" / seed, tmp_path / "banded" / seed)


@pytest.mark.slow
def test_batches_over_capacity_go_as_pixels_and_resume_bit_for_bit(finished, tmp_path, monkeypatch):
    def too_small(tables, groups):
        capacity = np.median(tables.counts(groups), axis=0)[-1]
        return tables.replace(capacity=(*roomy(tables, groups).capacity[:-1], int(capacity)))

    def noting(queue, states, data, *others):
        taken.update(bool(x["panels"].capacity) for x in data)
        return run(queue, states, data, *others)

    roomy, run, taken = PatchTables.sized_for, Queue.run, set()
    monkeypatch.setattr(PatchTables, "sized_for", too_small)
    monkeypatch.setattr(Queue, "run", noting)
    scl_jax.train(config(), tmp_path)
    assert taken == {False, True}
    assert_same_run(tmp_path, finished)

    whole = arrays(tmp_path)
    (tmp_path / "results.json").unlink()
    shutil.rmtree(tmp_path / "checkpoints/6")
    assert scl_jax.train(config(), tmp_path)["resumed_from_step"] == 4
    np.testing.assert_equal(arrays(tmp_path), whole)


@pytest.mark.slow
def test_a_killed_run_resumes_bit_for_bit(tmp_path):
    long = {"train__steps": 40, "train__eval_every": 10, "train__log_every": 10}
    scl_jax.train(config(**long), tmp_path / "calm")
    flags = [f"{name.replace('__', '.')}={value}" for name, value in long.items()]
    with command(tmp_path / "killed", *flags) as process:
        next(line for line in process.stderr if line.startswith("step 20: "))
        process.kill()
    assert process.returncode == -signal.SIGKILL
    assert 0 < scl_jax.train(config(**long), tmp_path / "killed")["resumed_from_step"] < 40
    np.testing.assert_equal(arrays(tmp_path / "killed"), arrays(tmp_path / "calm"))


@pytest.mark.slow
@pytest.mark.parametrize("parallel", ["jit", "pmap"])
def test_two_devices_agree_with_one(parallel, finished, tmp_path):
    process = command(tmp_path, f"machine.parallel={parallel}", devices=2)
    messages = process.communicate()[1]
    assert process.returncode == 0, messages
    assert "Device: 2 x" in messages and "as distinct patches" in messages
    assert_same_run(tmp_path, finished)


@pytest.mark.slow
def test_a_run_that_was_stored_with_the_folded_form_resumes(finished, tmp_path):
    folder = shutil.copytree(finished, tmp_path / "run")
    stored = (folder / "config.json").read_text()
    assert json.dumps("patches") in stored
    (folder / "config.json").write_text(stored.replace('"patches"', '"folded"'))
    assert scl_jax.load(folder).weights.model["name"] == "scl"
    (folder / "results.json").unlink()
    shutil.rmtree(folder / "checkpoints/6")
    assert scl_jax.train(config(), folder)["resumed_from_step"] == 4
    np.testing.assert_equal(checkpoints.restore(folder / "checkpoints").arrays, arrays(finished))


@pytest.mark.parametrize(
    ("platform", "is_noise", "changes", "views"),
    [
        ("gpu", False, {}, ("mirror", "half_turn")),
        ("gpu", True, {}, None),
        ("cpu", True, {"machine__encoder": "patches"}, None),
        ("tpu", False, {}, None),
        ("tpu", False, {"machine__encoder": "patches"}, ("mirror", "half_turn")),
        ("gpu", False, {"machine__encoder": "banded"}, None),
        ("gpu", False, {"train__augment": "shift"}, None),
        ("gpu", False, {"data__endless": True}, None),
        ("gpu", False, {"data__placement": "stream"}, None),
    ],
)
def test_patches_are_chosen_only_where_they_pay(platform, is_noise, changes, views):
    panels = problems(14, 160)[0]
    if is_noise:
        panels = np.random.default_rng(0).integers(0, 256, panels.shape, np.uint8)
    split = Split("train", len(panels), lambda rows: {"panels": panels[rows]})
    devices = SimpleNamespace(all=[SimpleNamespace(platform=platform)], count=1)
    settings = settings_of(
        config(**{"machine__encoder": "auto", "train__batch_size": 14} | changes)
    )
    assert encoders.patches_for_training(settings, split, devices) == views


@pytest.mark.slow
@pytest.mark.parametrize("is_too_small", [False, True])
def test_without_a_compiler_evaluation_takes_patches(is_too_small, monkeypatch):
    def too_small(tables, groups):
        capacities.append(tables.counts(groups).max(axis=0) + 1 - is_too_small)
        return tables.replace(capacity=tuple(map(int, capacities[-1])))

    solver, capacities = scl_jax.load("iraven-scl"), []
    panels, target = problems(10, solver.weights.image_size)
    split = Split("test", 10, lambda rows: {"panels": panels[rows], "target": target[rows]})
    expected = run_on_split(solver, split, solver.task.predict, 4)
    monkeypatch.setattr(encoders, "library", lambda: None)
    monkeypatch.setattr(PatchTables, "sized_for", too_small)
    found = run_on_split(solver, split, solver.task.predict, 4)
    assert len(capacities) == 1
    for key, x in expected.items():
        np.testing.assert_allclose(found[key], x, atol=1e-3)
