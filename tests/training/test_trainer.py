"""A user's own loop, optimiser, losses and metrics."""

import inspect
import json
from unittest import mock

import flax.linen as nn
import jax
import numpy as np
import optax
import pytest
from tiny_runs import CONFIG, TINY, arrays, rows, train

import scl_jax
from scl_jax.core.errors import UserError
from scl_jax.models import MODELS, Recipe, register, register_optimizer
from scl_jax.models.registry import OPTIMIZERS

pytestmark = pytest.mark.usefixtures("brief")


@pytest.fixture(autouse=True)
def own_tables():
    with mock.patch.dict(MODELS), mock.patch.dict(OPTIMIZERS):
        yield


def own_loop(folder, stop=None, finish=True, **settings):
    trainer = scl_jax.make_trainer(scl_jax.load_config(TINY, settings))
    with trainer.open(folder) as run:
        state = run.state
        for batch in trainer.batches(state):
            state, metrics = trainer.step(state, batch)
            if state.step % 4 == 0:
                run.record(state, metrics, trainer.evaluate(state.variables))
                run.save()
            if state.step == stop:
                break
        return trainer.finish(run, state) if finish else None


@pytest.mark.slow
@pytest.mark.parametrize("placement", ["device", "stream"])
def test_a_plain_loop_ends_where_ours_does_even_if_it_was_cut_off(placement, tmp_path):
    ours = train(tmp_path / "ours")
    own_loop(tmp_path / "own", stop=6, finish=False, **{"data.placement": placement})
    own = own_loop(tmp_path / "own", **{"data.placement": placement})
    assert own["resumed_from_step"] == 4
    assert own["best_step"] == ours["best_step"]
    assert own["test"]["loss"] == pytest.approx(ours["test"]["loss"], rel=1e-4)
    theirs = arrays(tmp_path / "ours")
    for name, array in arrays(tmp_path / "own").items():
        np.testing.assert_allclose(array, theirs[name], rtol=1e-3, atol=1e-5)
    assert [row["step"] for row in rows(tmp_path / "own")] == [4, 8, 12]


def test_a_loop_that_stops_early_leaves_a_run_that_every_command_takes(tmp_path, run):
    results = own_loop(tmp_path / "own", stop=6)
    assert results["steps"] == 6
    assert run("compare", tmp_path / "own")[0]["accuracy"] == results["test"]["accuracy"]
    report = run("eval", CONFIG, f"--model={tmp_path}/own")
    assert report["loss"] == pytest.approx(results["test"]["loss"], rel=1e-4)


def test_a_loop_cannot_take_a_folder_of_other_settings(tmp_path):
    train(tmp_path)
    with pytest.raises(UserError, match="was made with seed=0"):
        own_loop(tmp_path, seed=1)


@pytest.mark.slow
def test_a_registered_optimiser_gets_the_schedule_and_an_edit_to_it_is_noticed(tmp_path):
    register_optimizer("plain", optax.sgd)
    settings = {"train.optimizer": "plain", "train.warmup_steps": 3, "train.learning_rate": 0.4}
    settings |= {"train.augment": ()}
    trainer = scl_jax.make_trainer(scl_jax.load_config(TINY, settings))
    state = trainer.init()
    batch = next(trainer.batches(state))
    loss = jax.grad(
        lambda x: trainer.task.loss(x, batch, jax.random.key(0), jax.numpy.zeros(()))[0]
    )
    old, gradient, new = (
        x["params"]["Dense_0"]["kernel"]
        for x in (state.variables, loss(state.variables), trainer.step(state, batch)[0].variables)
    )
    np.testing.assert_allclose(new, old - 0.1 * gradient, atol=1e-4)

    train(tmp_path, train__optimizer="plain")
    register_optimizer("plain", optax.lion)
    with pytest.raises(UserError, match="code of the optimiser plain has changed"):
        train(tmp_path, train__optimizer="plain")


def test_wrong_optimisers_are_refused(tmp_path):
    with pytest.raises(UserError, match="function of the learning rate"):
        inspect.unwrap(register_optimizer)("fixed", optax.sgd(0.1))
    with pytest.raises(UserError, match="built in"):
        register_optimizer("adam", optax.adam)
    with pytest.raises(UserError, match="Did you mean 'adam"):
        train(tmp_path, train__optimizer="adamx")


class TwoHeads(nn.Module):
    @nn.compact
    def __call__(self, panels, train=False):
        x = nn.Dense(2)(panels.reshape(len(panels), 16, -1) / 255)
        return {"scores": x[:, 8:, 0], "rule": x[:, 0, 1]}


def two_losses(outputs, batch):
    rule = ((outputs["rule"] - batch["rules"][:, 0, 3]) ** 2).mean()
    return {"scores": (outputs["scores"] ** 2).mean(), "rule": rule}


def train_two_heads(folder, metrics):
    recipe = Recipe(image_size=8, steps=4, batch_size=8)
    register("two_heads", TwoHeads, recipe, two_losses, metrics=metrics)
    return train(folder, model__name="two_heads")


def test_terms_of_a_loss_are_summed_and_metrics_are_means_over_the_whole_split(tmp_path):
    results = train_two_heads(tmp_path, lambda _, batch: {"of_size": batch["rules"][:, 0, 3]})
    row = rows(tmp_path)[-1]
    assert row["train/loss"] == pytest.approx(row["train/loss/scores"] + row["train/loss/rule"])
    assert {"train/of_size", "val/of_size"} <= row.keys()
    rules = [example["rules"][0, 3] for example in scl_jax.dataset(TINY, "test")]
    assert results["test"]["of_size"] == pytest.approx(np.mean(rules))
    assert json.loads((tmp_path / "results.json").read_text())["test"] == results["test"]
    assert scl_jax.load(tmp_path)(np.zeros((16, 8, 8), np.uint8)).shape == (8,)


@pytest.mark.parametrize(
    ("metrics", "cause"),
    [
        (lambda outputs, _: {"mean": outputs["rule"].mean()}, "one number for each problem"),
        (lambda outputs, _: {"accuracy": outputs["rule"]}, "another name"),
    ],
)
def test_a_metric_that_would_mislead_is_refused(metrics, cause, tmp_path):
    with pytest.raises(UserError, match=cause):
        train_two_heads(tmp_path, metrics)
