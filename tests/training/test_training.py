"""Training through the real entry point: results, resuming, and what must be refused."""

import csv
import json
import os
import shutil
import signal
from unittest import mock

import jax
import numpy as np
import pytest
from tiny_runs import CONFIG, TINY, arrays, rows, train

import scl_jax
from scl_jax import config
from scl_jax.data.feeds import batch_rows
from scl_jax.storage import run_folder
from scl_jax.tasks.puzzles import PuzzleTask
from scl_jax.training import loop
from scl_jax.training.loop import Interrupted


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("finished")
    return folder, train(folder)


@pytest.fixture
def copy(finished, tmp_path):
    return shutil.copytree(finished[0], tmp_path / "copy")


def test_a_run_folder_holds_its_settings_curves_and_results(finished):
    folder, results = finished
    assert json.loads((folder / "results.json").read_text()) == results
    assert (results["steps"], results["resumed_from_step"]) == (12, 0)
    assert (results["val"]["count"], results["test"]["count"]) == (8, 8)
    assert set(results["test"]["by_layout"]) == {"Center", "2x2"}
    assert results["data"]["origin"] == "generated"
    assert [row["step"] for row in rows(folder)] == [2, 4, 6, 8, 10, 12]
    assert b"val/accuracy" in next(folder.glob("events.out.tfevents*")).read_bytes()
    best = max((row["val/accuracy"], -row["val/loss"]) for row in rows(folder)[1::2])
    assert (results["val"]["accuracy"], -results["val"]["loss"]) == best


def test_rows_do_not_end_a_call_and_each_has_the_mean_of_its_own_steps(tmp_path, monkeypatch):
    settings = {"train__steps": 20, "train__eval_every": 20}
    monkeypatch.setattr(loop, "_steps_per_call", lambda *_: 1)
    train(tmp_path / "each", train__log_every=1, **settings)
    losses = [row["train/loss"] for row in rows(tmp_path / "each")]

    plan = mock.Mock(return_value=7)
    monkeypatch.setattr(loop, "_steps_per_call", plan)
    train(tmp_path / "thirds", train__log_every=3, **settings)
    assert [call.args[1] for call in plan.call_args_list] == [1, 7, 7, 5]
    logged = rows(tmp_path / "thirds")
    assert [row["step"] for row in logged] == [3, 6, 9, 12, 15, 18, 20]
    means = [np.mean(losses[start : start + 3]) for start in range(0, 20, 3)]
    np.testing.assert_allclose([row["train/loss"] for row in logged], means, rtol=1e-6)


@pytest.mark.parametrize(
    ("planned", "taken", "seconds", "expected"),
    [
        (1, 1, 30, 1),  # It compiled.
        (4, 4, 0.01, 16),
        (256, 256, 0.4, 512),
        (512, 10, 0.02, 512),  # A validation cut it short.
        (100, 100, 10, 20),
    ],
)
def test_calls_grow_until_they_take_two_seconds(planned, taken, seconds, expected):
    assert loop._steps_per_call(planned, taken, seconds) == expected


def test_each_epoch_shows_every_problem_once_in_a_new_order():
    epochs = batch_rows(seed=1, step=0, steps=15, batch_size=4, count=30).reshape(2, 30)
    assert sorted(epochs[0]) == sorted(epochs[1]) == list(range(30))
    assert list(epochs[0]) != list(epochs[1])
    np.testing.assert_equal(batch_rows(1, 7, 1, 4, 30)[0], epochs.ravel()[28:32])


def test_augmentation_reaches_the_model(finished, tmp_path):
    assert train(tmp_path, train__augment=())["final_loss"] != finished[1]["final_loss"]


def test_settings_are_resolved_once(tmp_path):
    with mock.patch.object(config, "resolve", wraps=config.resolve) as resolve:
        train(tmp_path, train__steps=1, train__track_composition=True)
    assert resolve.call_count == 1


@pytest.mark.slow
def test_streaming_gives_the_same_run_as_data_on_the_device(finished, tmp_path):
    train(tmp_path, data__placement="stream")
    for path, x in arrays(finished[0]).items():
        np.testing.assert_allclose(arrays(tmp_path)[path], x, atol=1e-5)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_saves_first_and_the_rerun_ends_bit_for_bit_alike(number, finished, tmp_path):
    with pytest.raises(Interrupted):
        train(tmp_path, [lambda step, variables: os.kill(os.getpid(), number) or {}])
    assert 4 < train(tmp_path)["resumed_from_step"] < 8
    np.testing.assert_equal(arrays(tmp_path), arrays(finished[0]))


def test_rows_after_the_last_checkpoint_are_not_repeated(finished, tmp_path):
    with pytest.raises(ZeroDivisionError):
        train(tmp_path, [lambda step, variables: dict.fromkeys((), 1 / (step - 8))])
    with (tmp_path / "metrics.jsonl").open("a") as file:
        file.write('{"step": 8, "sec')
    assert train(tmp_path)["resumed_from_step"] == 4
    assert rows(tmp_path) == rows(finished[0])


@pytest.mark.slow
def test_a_finished_run_is_left_alone_or_lengthened(finished, copy, run):
    assert run(CONFIG, f"--workdir={copy}") == finished[1]
    longer = run(CONFIG, f"--workdir={copy}", "--config.train.steps", "16")
    assert (longer["steps"], longer["resumed_from_step"]) == (16, 12)


def test_a_damaged_checkpoint_falls_back_to_the_one_before(finished, copy, run):
    (copy / "results.json").unlink()
    files = [path for path in (copy / "checkpoints/12").rglob("*") if path.is_file()]
    os.truncate(max((p for p in files if p.parent.name == "d"), key=os.path.getsize), 50)
    assert run(CONFIG, f"--workdir={copy}")["resumed_from_step"] == 8
    assert "damaged" in run.messages
    np.testing.assert_equal(arrays(copy), arrays(finished[0]))


def test_a_nan_loss_stops_the_run_and_keeps_the_best_checkpoint(tmp_path, monkeypatch):
    loss = PuzzleTask.loss

    def turning_nan(task, variables, batch, key, progress):
        value, extra = loss(task, variables, batch, key, progress)
        return jax.numpy.where(progress > 0.5, np.nan, value), extra

    monkeypatch.setattr(PuzzleTask, "loss", turning_nan)
    with pytest.raises(scl_jax.UserError, match=r"NaN.*of step 4, is intact"):
        train(tmp_path)
    assert all(np.isfinite(x).all() for x in jax.tree.leaves(scl_jax.load(tmp_path).variables))


@pytest.mark.slow
@pytest.mark.parametrize("together", [False, True])
def test_several_seeds_give_the_runs_that_each_gives_alone(together, finished, tmp_path):
    summary = train(tmp_path, seeds=(1, 0), machine__seeds_together=together)
    assert summary["seeds"]["0"]["final_loss"] == pytest.approx(finished[1]["final_loss"], 1e-4)
    assert summary["seeds"]["1"]["final_loss"] != pytest.approx(finished[1]["final_loss"], 1e-4)
    runs = summary["seeds"].values()
    assert summary["test_mean"] == np.mean([run["test"]["accuracy"] for run in runs])
    assert summary["val"]["accuracy"] == max(run["val"]["accuracy"] for run in runs)


@pytest.mark.parametrize("batch_size", [1, 7, 64])
def test_every_problem_counts_once_whatever_the_batch_size(batch_size, finished, tmp_path):
    solver, dataset = scl_jax.load(finished[0]), scl_jax.prepare(scl_jax.load_config(TINY))
    report = scl_jax.evaluate(solver, dataset, "train", tmp_path / "rows.csv", batch_size)
    problems = dataset.split("train").read(np.arange(34))
    answers = solver(problems["panels"]).argmax(-1)
    assert (report["count"], report["accuracy"]) == (34, np.mean(answers == problems["target"]))
    table = list(csv.DictReader((tmp_path / "rows.csv").read_text().splitlines()))
    assert [row["id"].encode() for row in table] == problems["id"].tolist()
    assert [int(row["answer"]) for row in table] == answers.tolist()


def test_eval_and_an_exported_file_repeat_the_runs_test(finished, tmp_path, run, refused):
    folder, results = finished
    export = ("export", f"--model={folder}", f"--out={tmp_path}/tiny.safetensors")
    for model in (folder, run(*export)["path"]):
        report = run("eval", f"--model={model}")
        assert report["by_rule"] == results["test"]["by_rule"]
        assert report["loss"] == pytest.approx(results["test"]["loss"], 1e-5)
    assert "never overwritten" in refused(*export)


@pytest.mark.parametrize(
    ("flag", "cause"),
    [
        ("--config.train.learning_rate=0.1", "made with train.learning_rate=0.005"),
        ("--config.model.width=4", "made with model.width=8"),
        ("--config.train.steps=8", "can only be lengthened"),
        ("--config.train.batchsize=4", "Did you mean 'train.batch_size'"),
        ("--config.train.batch_size=many", "train.batch_size takes a whole number"),
        ("--config.train.batch_size=0", "train.batch_size must be above 0"),
        ("--config.train.learning_rate=nan", "train.learning_rate"),
        ("--config.train.augment=swap_row", "Did you mean 'swap_rows'"),
        ("--config.model.object_heads=2", "object_heads"),
        ("--config.model.name=sc1", "Unknown model 'sc1'"),
        ("--config=configs/raven.py:quik", "Did you mean 'quick'"),
        ("--config=configs/ravens.py", "not a config file"),
        ("config.train.steps=5", "config.train.steps=5"),
    ],
)
def test_a_mistaken_setting_is_named_and_changes_nothing(flag, cause, copy, refused):
    before = (copy / "config.json").read_text()
    assert cause in refused(CONFIG, f"--workdir={copy}", flag)
    assert (copy / "config.json").read_text() == before


def test_a_folder_that_is_taken_is_refused(copy, source, refused):
    assert "neither empty nor a run folder" in refused(CONFIG, f"--workdir={source}")
    with run_folder.locked(copy):
        assert "Another run" in refused(CONFIG, f"--workdir={copy}")


@pytest.mark.slow
def test_training_needs_three_splits_and_the_same_problems_again(source, tmp_path, run, refused):
    flags = (CONFIG, f"--config.data.source={source}", "--config.data.layouts=Center")
    run(*flags, f"--workdir={tmp_path}/a")
    (source / "center_single/RAVEN_6_val.npz").unlink()
    assert "other problems" in refused(*flags, f"--workdir={tmp_path}/a")
    (source / "center_single/RAVEN_7_val.npz").unlink()
    assert "val split" in refused(*flags, f"--workdir={tmp_path}/b")
    assert run("eval", f"--model={tmp_path}/a", f"--source={source}/center_single")["count"] == 2
