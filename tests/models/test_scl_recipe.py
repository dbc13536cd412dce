"""Our recipe for the authors' network: its first weights, joint step, order and result."""

import json

import jax
import numpy as np
import optax
import pytest
from flax.traverse_util import flatten_dict
from fresh_problems import fresh_accuracies
from tiny_runs import TINY, arrays, train

import scl_jax
from scl_jax.config import resolve
from scl_jax.data.feeds import Curriculum, batch_rows
from scl_jax.inference.solver import SHIPPED
from scl_jax.models import SCL
from scl_jax.models.registry import build
from scl_jax.runtime import machine
from scl_jax.training.stepper import Stepper

PANELS = np.zeros((1, 16, 96, 96), np.uint8)
pytestmark = pytest.mark.usefixtures("brief")


def shapes(model):
    return jax.eval_shape(model.init, jax.random.key(0), PANELS)


def test_the_preset_trains_the_authors_network():
    ours = build(resolve(scl_jax.load_config("configs/raven.py:scl")).model.to_dict())
    assert ours.start == "tiled"
    assert ours.clone(start="authors", joint_step=False) == SCL()
    assert shapes(ours) == shapes(SCL())


@pytest.mark.slow
def test_the_shipped_weights_solve_fresh_problems():
    accuracies = fresh_accuracies(scl_jax.load("iraven-scl"), 128)
    assert min(accuracies) > 0.85
    assert np.mean(accuracies) > 0.96


def test_the_shipped_weights_come_from_the_preset():
    card = scl_jax.load("iraven-scl").weights.card
    preset = resolve(scl_jax.load_config("configs/raven.py:scl")).to_dict()
    for group in ("model", "data", "train"):
        as_stored = json.loads(json.dumps(preset[group]))
        assert card["config"][group].items() <= as_stored.items()
    assert card["data"]["fingerprint"] in (SHIPPED / "iraven-scl.md").read_text()


@pytest.mark.parametrize(
    "settings", [{"shared": False}, {"object_heads": 1}, {"attribute_heads": 4, "relations": 3}]
)
def test_the_tiled_start_fits_the_networks_options(settings):
    assert shapes(SCL(start="tiled", **settings)) == shapes(SCL(**settings))


@pytest.mark.slow
def test_heads_start_on_their_own_tiles_and_the_scorer_treats_features_alike():
    params = machine.jit(SCL(start="tiled").init)(jax.random.key(0), PANELS)["params"]
    windows = np.array(params["objects"]["dense_0"]["kernel"]).reshape(6, 6, 10, 8).mean(-1)
    peaks = [np.unravel_index(windows[..., head].argmax(), (6, 6)) for head in range(9)]
    assert peaks == [(row, column) for row in (1, 3, 5) for column in (1, 3, 5)]
    scorer = np.array(params["scorer"]["dense_0"]["kernel"]).reshape(80, 5, 128)
    assert scorer.std() > 0 and (scorer == scorer[0]).all()
    first = params["relations"]["network"]["expert_0"]["mlp"]["dense_0"]["kernel"]
    np.testing.assert_allclose(first.sum(0), 0, atol=1e-5)


def test_the_joint_step_adds_the_heads_summed_gradient_and_decays_once():
    rng = np.random.default_rng(0)
    params, gradients = (
        {"scorer": {"dense_0": {"kernel": rng.normal(size=(6, 4)), "bias": rng.normal(size=4)}}}
        for _ in range(2)
    )
    plain = optax.chain(optax.add_decayed_weights(0.5), optax.sgd(1.0))
    joint = SCL(relations=2, joint_step=True).adapt_optimizer(plain)
    found, expected = (
        flatten_dict(x.update(gradients, x.init(params), params)[0]) for x in (joint, plain)
    )
    summed = gradients["scorer"]["dense_0"]["kernel"].reshape(3, 2, 4).sum(0)
    expected["scorer", "dense_0", "kernel"] -= np.tile(summed, (3, 1))
    assert found.keys() == expected.keys()
    for path, x in expected.items():
        np.testing.assert_allclose(found[path], x, atol=1e-5)


def test_a_curriculums_batches_depend_on_the_step_alone():
    order = Curriculum(first=np.array([1, 3]), first_steps=3, later=np.array([0, 1, 2, 3, 2, 2]))
    whole = order(0, 0, 9, 2, 4)
    assert sorted(whole[:3].ravel()) == [1, 1, 1, 3, 3, 3]
    assert sorted(whole[3:6].ravel()) == sorted(whole[6:].ravel()) == [0, 1, 2, 2, 2, 3]
    for step, steps in [(0, 2), (2, 3), (3, 1), (5, 4)]:
        np.testing.assert_equal(order(0, step, steps, 2, 4), whole[step : step + steps])
    plain = Curriculum(first=np.array([], int), first_steps=0, later=np.arange(4))
    np.testing.assert_equal(plain(0, 1, 5, 2, 4), batch_rows(0, 1, 5, 2, 4))


def test_training_follows_the_curriculum_on_the_device_and_streaming(tmp_path, monkeypatch, capsys):
    seen, on_resident = [], Stepper.on_resident

    def spy(self, states, data, rows):
        seen.extend(np.array(data["layout"])[rows[0]])
        return on_resident(self, states, data, rows)

    monkeypatch.setattr(Stepper, "on_resident", spy)
    settings = {"train__first_layouts": "Center", "train__first_steps": 4}
    settings |= {"train__repeat_layouts": "2x2,2x2,3x3"}
    train(tmp_path / "device", **settings)
    assert not np.any(seen[:4])
    assert np.mean(seen[4:]) == pytest.approx(0.75, abs=0.05)  # 2x2 is layout 1.
    assert "train.repeat_layouts names 3x3" in capsys.readouterr().err
    train(tmp_path / "stream", data__placement="stream", **settings)
    streamed = arrays(tmp_path / "stream")
    for path, x in arrays(tmp_path / "device").items():
        np.testing.assert_allclose(streamed[path], x, atol=1e-5)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"train.first_steps": 3}, "together"),
        ({"train.first_layouts": "Center"}, "together"),
        ({"train.repeat_layouts": "4x4"}, "layout"),
        ({"train.repeat_layouts": "2x2", "data.name": "pgm", "data.layouts": ()}, "no layouts"),
        ({"model.name": "scl", "model.start": "tiled", "model.variant": "appendix"}, "variant"),
    ],
)
def test_settings_that_make_no_sense_are_refused(settings, message):
    with pytest.raises(scl_jax.UserError, match=message):
        resolve(scl_jax.load_config(TINY, settings))
