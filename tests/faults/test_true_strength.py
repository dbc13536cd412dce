"""A run's scores are those of its weights at their true strength, under the best defaults."""

import json
from unittest import mock

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from tiny_runs import TINY, arrays, rows, train

import scl_jax
from scl_jax.config import settings_of
from scl_jax.core.errors import UserError
from scl_jax.experiments.tables import plan
from scl_jax.models import MODELS, Recipe, register
from scl_jax.storage.weights import find_weights

pytestmark = pytest.mark.usefixtures("brief")
SMALL = {"data.layouts": ("Center",), "data.problems_per_layout": 10, "train.batch_size": 6}
SCL = SMALL | {"model.name": "scl", "model.relations": 2, "data.image_size": 32}
WHOLE = {"data__problems_per_layout": 20, "train__batch_size": 24}  # One batch is the split.


def test_kept_statistics_are_those_of_the_kept_weights_on_the_training_problems(tmp_path):
    seen = []
    train(tmp_path, [lambda _, x: seen.append(x) or {}], **WHOLE, train__learning_rate=0.1)
    panels = np.stack([x["panels"] for x in scl_jax.dataset(TINY, "train", problems_per_layout=20)])
    for variables in (*seen, find_weights(tmp_path).variables):
        x = panels.reshape(-1, 64) / 255 @ variables["params"]["Dense_0"]["kernel"]
        statistics = variables["batch_stats"]["BatchNorm_0"]
        np.testing.assert_allclose(statistics["mean"], x.mean(0), rtol=1e-4, atol=1e-4)
        np.testing.assert_allclose(statistics["var"], x.var(0), rtol=1e-2, atol=1e-4)


def test_validating_does_not_change_training(tmp_path):
    states = []
    for every in (1, 12):
        train(tmp_path / str(every), train__eval_every=every)
        states.append({k: x for k, x in arrays(tmp_path / str(every)).items() if "state/" in k})
    np.testing.assert_equal(*states)


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings",
    [
        {"machine.encoder": "native"},
        {"machine.encoder": "patches"},
        {"machine.encoder": "plain", "machine.parallel": "pmap", "data.placement": "stream"},
    ],
    ids=str,
)
def test_scl_evaluates_as_it_trains_after_any_number_of_steps(settings, tmp_path):
    config = scl_jax.load_config("configs/raven.py", SCL | settings | {"train.steps": 2})
    scl_jax.train(config, tmp_path)
    solver = scl_jax.load(tmp_path)
    panels = np.stack([x["panels"] for x in scl_jax.dataset(config, "train")])
    in_training, _ = solver.model.apply(solver.variables, panels, True, mutable=["batch_stats"])
    # The stored variance is the unbiased one, over as few as 384 values.
    np.testing.assert_allclose(solver.outputs(panels).features, in_training.features, atol=0.01)


class Twice(nn.Module):
    """It has Flax's slow default momentum, one BatchNorm for two inputs, and a counter."""

    @nn.compact
    def __call__(self, panels, train=False):
        calls = self.variable("batch_stats", "calls", jnp.zeros, (), jnp.int32)
        if train:
            calls.value += 1
        x, norm = panels.reshape(len(panels), 16, -1)[..., :1] * 0.0, nn.BatchNorm(not train)
        return nn.Dense(1)(norm(x[:, :8] + 10) + norm(x[:, 8:] + 20))[..., 0]


def test_a_users_model_gets_the_statistics_that_its_own_averages_tend_to(tmp_path, monkeypatch):
    monkeypatch.setitem(MODELS, "twice", None)
    register("twice", Twice, Recipe(image_size=8, steps=4, batch_size=8))
    train(tmp_path, model__name="twice")
    statistics = find_weights(tmp_path).variables["batch_stats"]
    assert statistics["BatchNorm_0"]["mean"] == pytest.approx((0.99 * 10 + 20) / 1.99, rel=1e-4)
    assert statistics["calls"] == 4


def test_a_loop_of_ones_own_is_validated_with_fresh_statistics_too():
    trainer = scl_jax.make_trainer(scl_jax.load_config(TINY))
    variables = trainer.init().variables
    stale = variables | {"batch_stats": jax.tree.map(lambda x: x + 9, variables["batch_stats"])}
    assert trainer.evaluate(stale)["loss"] == trainer.evaluate(variables)["loss"]


def test_a_loop_of_ones_own_measures_them_once_for_a_new_best(tmp_path, monkeypatch):
    trainer = scl_jax.make_trainer(scl_jax.load_config(TINY))
    with trainer.open(tmp_path) as run:
        feed = trainer.feed("train")
        state, _ = trainer.step(run.state, next(trainer.batches(run.state)))
        monkeypatch.setattr(feed, "order", mock.Mock(wraps=feed.order))
        report = trainer.evaluate(state.variables)
        assert run.record(state, val=report)
        assert feed.order.call_count == 1
        assert trainer.score(run.best) == report


@pytest.mark.slow
@pytest.mark.parametrize("encoder", ["native", "banded", "patches"])
def test_freezing_every_block_is_freezing_the_encoder(encoder, tmp_path):
    blocks = ",".join(f"encoder/blocks_{k}" for k in range(4))
    settings = SCL | {"machine.encoder": encoder, "train.steps": 1}
    losses = []
    for name, parts in {"whole": "encoder", "blocks": blocks}.items():
        config = scl_jax.load_config("configs/raven.py", settings | {"train.freeze": parts})
        scl_jax.train(config, tmp_path / name)
        losses.append({k: x for k, x in arrays(tmp_path / name).items() if "objects" in k})
    jax.tree.map(lambda *pair: np.testing.assert_allclose(*pair, rtol=1e-3, atol=1e-7), *losses)


@pytest.mark.slow
def test_fine_tuning_that_only_does_harm_ends_with_the_first_weights(tmp_path):
    settings = SMALL | {"data.problems_per_layout": 50, "train.init_from": "iraven"}
    settings |= {"train.steps": 4, "train.learning_rate": 3.0, "train.warmup_steps": 0}
    settings |= {"train.optimizer": "adam"}
    results = scl_jax.train(scl_jax.load_config("configs/raven.py", settings), tmp_path)
    start, *_, end = rows(tmp_path)
    assert (start["step"], results["best_step"]) == (0, 0)
    assert results["val"]["accuracy"] == start["val/accuracy"] > end["val/accuracy"]
    jax.tree.map(
        np.testing.assert_array_equal, *(find_weights(x).variables for x in (tmp_path, "iraven"))
    )


def test_a_loop_of_ones_own_validates_its_first_weights_once(tmp_path):
    train(tmp_path / "first")
    config = scl_jax.load_config(TINY, {"train.init_from": str(tmp_path / "first")})
    for _ in range(2):
        with scl_jax.make_trainer(config).open(tmp_path / "own") as run:
            assert run.progress.best_score
    assert [row["step"] for row in rows(tmp_path / "own")] == [0]


@pytest.mark.parametrize(
    ("weights", "model"), [("general", "scl_objects"), ("iraven-scl", "scl"), ("", "scl_plus")]
)
def test_first_weights_bring_their_own_model(weights, model):
    settings = settings_of(scl_jax.load_config("configs/raven.py", {"train.init_from": weights}))
    assert settings.model["name"] == model
    assert not weights or find_weights(weights).model.items() <= settings.model.items()


def test_scl_objects_starts_evenly():
    config = scl_jax.load_config("configs/raven.py", {"model.name": "scl_objects"})
    assert settings_of(config).model["even_start"] is True


def as_the_first_release_recorded_it(folder, settings):
    """Begins a run, and gives it a record with no word on its defaults."""
    with scl_jax.make_trainer(scl_jax.load_config("configs/raven.py", settings)).open(folder):
        record = json.loads((folder / "config.json").read_text())
    record = {key: x for key, x in record.items() if key not in ("defaults", "loop")}
    (folder / "config.json").write_text(json.dumps(record))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("given", "then"),
    [
        ({"model.name": "scl_objects"}, {"model.even_start": False}),
        ({"train.init_from": "general"}, {"model.name": "scl_plus"}),
    ],
)
def test_a_stored_run_keeps_the_defaults_that_it_began_with(given, then, tmp_path):
    given |= SMALL | {"train.steps": 1}
    as_the_first_release_recorded_it(tmp_path, given | then)
    for _ in ("resumed", "finished"):
        scl_jax.train(scl_jax.load_config("configs/raven.py", given), tmp_path)
    model = find_weights(tmp_path).model
    assert {name: model[name.removeprefix("model.")] for name in then} == then


@pytest.mark.slow
def test_a_setting_that_a_record_lacks_had_its_default(trained):
    record = json.loads((trained / "config.json").read_text())
    del record["config"]["data"]["endless"]
    (trained / "config.json").write_text(json.dumps(record))
    with pytest.raises(UserError, match=r"data\.endless=False, not True"):
        train(trained, data__endless=True)


@pytest.mark.slow
def test_a_new_run_that_chose_an_old_default_must_choose_it_again(tmp_path):
    given = SMALL | {"model.name": "scl_objects"}
    config = scl_jax.load_config("configs/raven.py", given | {"model.even_start": False})
    with scl_jax.make_trainer(config).open(tmp_path):
        pass
    with pytest.raises(UserError, match="even_start=False, not True"):
        scl_jax.train(scl_jax.load_config("configs/raven.py", given), tmp_path)


def test_an_experiment_finds_its_stored_runs_under_their_old_names():
    def folder(name, **overrides):
        return plan(name, "tiny", overrides, ["scl_objects"]).jobs[0].folder

    assert folder("a-i-raven") == "scl_objects-74552e4e9e"
    assert folder("layouts", **{"model.even_start": False}) == "scl_objects-b00368a4ab"


@pytest.mark.slow
def test_a_run_whose_problems_were_drawn_by_another_opencv_resumes(trained):
    record = json.loads((trained / "config.json").read_text())
    record["data"]["fingerprint"] = "0" * 16
    (trained / "config.json").write_text(json.dumps(record))
    with pytest.raises(UserError, match="trained on other problems"):
        train(trained, train__steps=13)

    del record["defaults"]
    (trained / "config.json").write_text(json.dumps(record))
    assert train(trained, train__steps=13)["resumed_from_step"] == 12
