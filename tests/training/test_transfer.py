"""`train.init_from` starts a run from other weights, and says what did not fit."""

import dataclasses

import jax
import numpy as np
import pytest
from tiny_runs import CONFIG, TINY, arrays, train

import scl_jax
from scl_jax.config import settings_of
from scl_jax.core.errors import UserError
from scl_jax.storage.weights import Weights, find_weights, write_weights
from scl_jax.training.finetuning import Transfer

pytestmark = pytest.mark.usefixtures("brief")
STILL = {"train__learning_rate": 1e-30, "train__steps": 1}


@pytest.mark.slow
def test_a_run_starts_from_the_weights_and_resumes_only_with_the_same(tmp_path):
    train(tmp_path / "first")
    first, path = find_weights(tmp_path / "first"), tmp_path / "start.safetensors"
    write_weights(first, path)
    train(tmp_path / "second", seed=5, train__init_from=str(path), **STILL)
    second = find_weights(tmp_path / "second").variables["params"]
    jax.tree.map(np.testing.assert_allclose, second, first.variables["params"])

    train(tmp_path / "second", seed=5, train__init_from=str(tmp_path / "first"), **STILL)
    path.unlink()
    doubled = jax.tree.map(lambda x: 2 * x, first.variables)
    write_weights(dataclasses.replace(first, variables=doubled), path)
    for source in (str(path), ""):
        with pytest.raises(UserError, match="started from other weights"):
            train(tmp_path / "second", seed=5, train__init_from=source, **STILL)


def test_what_does_not_fit_is_named_and_starts_afresh():
    fresh = {"params": {name: np.zeros(2) for name in ("kept", "wider", "new")}}
    theirs = {"params": {"kept": np.ones(2), "wider": np.ones(3), "gone": np.ones(2)}}
    settings = settings_of(scl_jax.load_config(TINY))
    weights = Weights({"name": "tiny", "width": 4}, 8, theirs)
    found, report = Transfer(weights, "there", settings, {}).apply(fresh)
    assert {name: x.tolist() for name, x in found["params"].items()} == {
        "kept": [1, 1],
        "wider": [0, 0],
        "new": [0, 0],
    }
    assert (report["loaded"], report["values"]) == (2, 6)
    assert (report["missing"], report["unused"]) == (["new"], ["gone"])
    assert report["other_shape"] == ["wider (3,), here (2,)"]
    assert report["other_settings"] == ["model.width=4, here 8"]


def test_weights_of_which_nothing_fits_are_refused(tmp_path):
    with pytest.raises(UserError, match=r"(?s)nothing of iraven fits.*model.name=scl_plus"):
        train(tmp_path, train__init_from="iraven")


@pytest.mark.slow
def test_settings_that_are_unset_come_from_the_weights(tmp_path, run):
    train(tmp_path / "first", model__width=5, data__image_size=6)
    flags = CONFIG, f"--config.train.init_from={tmp_path}/first"
    whole = run(*flags, f"--workdir={tmp_path}/same")["init_from"]
    assert whole["loaded"] == whole["values"]
    assert whole["other_settings"] == []
    train(tmp_path / "plain")
    flags = CONFIG, f"--config.train.init_from={tmp_path}/plain", "--config.data.image_size=6"
    run(*flags, f"--workdir={tmp_path}/smaller")
    assert "Dense_0/kernel (64, 8), here (36, 8)" in run.messages
    assert "data.image_size=8, here 6" in run.messages


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "model"), [("iraven", "scl_plus"), ("iraven-scl", "scl"), ("general", "scl_objects")]
)
def test_with_no_steps_the_scores_are_those_of_the_source(name, model, tmp_path, run):
    data = "--config.data.layouts=Center,O-IG", "--config.data.problems_per_layout=10"
    start = f"--config.train.init_from={name}", f"--config.model.name={model}"
    short = "--config.train.steps=0", "--config.train.batch_size=4"
    results = run("--config=configs/raven.py", *data, *start, *short, f"--workdir={tmp_path}")
    theirs = run("eval", f"--model={name}", "--config=configs/raven.py", *data)
    assert results["test"]["loss"] == pytest.approx(theirs["loss"], rel=1e-3, abs=1e-6)
    assert results["test"]["by_rule"] == theirs["by_rule"]
    saved, source = (find_weights(x).variables for x in (tmp_path, name))
    jax.tree.map(np.testing.assert_array_equal, saved, source)


@pytest.mark.slow
def test_a_run_of_no_steps_can_be_lengthened_and_needs_weights(tmp_path):
    train(tmp_path / "first")
    start = {"train__init_from": str(tmp_path / "first"), "seed": 3}
    train(tmp_path / "later", train__steps=0, **start)
    for name in ("later", "at once"):
        train(tmp_path / name, **start)
    np.testing.assert_equal(arrays(tmp_path / "later"), arrays(tmp_path / "at once"))
    with pytest.raises(UserError, match=r"above 0, unless train\.init_from"):
        train(tmp_path / "none", train__steps=0)
