"""The baselines have their published sizes, and the properties that define them."""

from types import SimpleNamespace

import jax
import numpy as np
import pytest

from scl_jax.config import load_config, resolve
from scl_jax.models import MODELS, Outputs
from scl_jax.models.baselines import binary_cross_entropy, predrnet
from scl_jax.models.registry import build
from scl_jax.runtime import machine
from scl_jax.runtime.devices import Devices
from scl_jax.training.optimizer import make_optimizer
from scl_jax.training.stepper import make_stepper

SIZES = {
    "lstm": 92_912,
    "cnn_mlp": 299_400,
    "resnet18": 11_484_040,
    "wild_resnet": 11_458_497,
    "wren": 1_213_089,
    "len": 6_585_633,
    "t_len": 7_410_113,
    "mxgnet": 1_078_090,
    "copinet": 1_685_949,
    "sran": 44_030_217,
    "predrnet": 1_277_889,
}


def shapes(model, side):
    def start(panels):
        keys = dict.fromkeys(("params", "dropout"), jax.random.key(0))
        return model.init_with_output(keys, panels, train=True)

    return jax.eval_shape(start, jax.ShapeDtypeStruct((2, 16, side, side), np.uint8))


@pytest.mark.slow
@pytest.mark.parametrize("name", SIZES)
def test_each_has_its_published_size_and_gives_float32_scores(name):
    model = build({"name": name}, dtype=jax.numpy.bfloat16)
    scores, variables = shapes(model, MODELS[name].recipe.image_size)
    assert sum(x.size for x in jax.tree.leaves(variables["params"])) == SIZES[name]
    assert (scores.shape, scores.dtype) == ((2, 8), np.float32)


def scores(settings, orders):
    """Returns a randomly weighted model's scores for one problem's panels in several orders."""
    model, rng = build(settings), np.random.default_rng(0)

    def draw(path, x):
        is_scale = path[-1].key in ("var", "scale")
        spread = np.prod(x.shape[:-1]) ** -0.5 if x.ndim > 1 else 0.1
        return np.float32(is_scale + spread * rng.standard_normal(x.shape, np.float32))

    variables = jax.tree.map_with_path(draw, shapes(model, 32)[1])
    panels = np.uint8(rng.random((16, 32, 32)) * rng.integers(20, 256, (16, 1, 1)))
    panels[rng.random((16, 32, 32)) < rng.random((16, 1, 1)) / 2] = 255  # T-LEN's masks need white.
    found = np.asarray(machine.jit(model.apply, brief=True)(variables, panels[np.stack(orders)]))
    return (found - found[0].mean()) / found[0].std()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "is_alone"),
    [("wren", True), ("predrnet", True), ("copinet", False), ("len", False), ("t_len", False)],
)
def test_which_models_can_compare_candidates(name, is_alone):
    first, second = scores({"name": name}, [np.r_[:16], np.r_[:12, 8:12]])
    assert np.allclose(first[:4], second[:4], atol=1e-3) == is_alone
    np.testing.assert_allclose(second[:4], second[4:], atol=1e-3)


def test_with_columns_a_transposed_matrix_scores_the_same():
    orders = [np.r_[:16], np.r_[0, 3, 6, 1, 4, 7, 2, 5, 8:16]]
    np.testing.assert_allclose(*scores({"name": "predrnet", "columns": True}, orders), atol=1e-3)


def test_mxgnet_treats_rows_and_columns_alike():
    orders = [np.r_[:16], np.r_[0, 3, 6, 1, 4, 7, 2, 5, 8:16], np.r_[1, 0, 2:16]]
    first, transposed, changed = scores({"name": "mxgnet"}, orders)
    np.testing.assert_allclose(first, transposed, atol=1e-3)
    assert not np.allclose(first, changed, atol=1e-3)


@pytest.mark.parametrize("side", [24, 50])
def test_mxgnet_takes_sides_that_give_maps_of_odd_size(side):
    assert shapes(build({"name": "mxgnet"}), side)[0].shape == (2, 8)


def test_the_bins_are_pytorchs():
    torch = pytest.importorskip("torch")
    x = np.random.default_rng(0).normal(size=(1, 8, 7200)).astype(np.float32)
    expected = torch.nn.functional.adaptive_avg_pool1d(torch.tensor(x), 1024)
    np.testing.assert_allclose(predrnet._into_bins(jax.device_put(x)), expected, atol=1e-6)


def test_binary_cross_entropy_averages_over_the_candidates():
    outputs = Outputs(jax.numpy.log(np.float32([[3] + [1] * 7])))
    loss = binary_cross_entropy(outputs, {"target": jax.numpy.array([0])})
    assert loss == pytest.approx(-(np.log(3 / 4) + 7 * np.log(1 / 2)) / 8)


def updates(name, steps, gradient):
    train = SimpleNamespace(optimizer=name, learning_rate=1.0, weight_decay=0.5, decay_all=True)
    vars(train).update(warmup_steps=0, cooldown=0, clip_norm=0)
    optimizer, weight = make_optimizer(train, 100, steps_per_epoch=0.1), jax.numpy.float32(2)
    state = optimizer.init(weight)
    for _ in range(steps):
        update, state = optimizer.update(jax.numpy.float32(gradient), state, weight)
        yield float(update)


def test_adam_adds_the_decay_to_the_gradient_and_adamw_does_not():
    assert next(updates("adam", 1, -0.5)) == pytest.approx(-1, abs=1e-4)
    assert next(updates("adamw", 1, -0.5)) == pytest.approx(1 - 1, abs=1e-4)


def test_lens_sgd_changes_its_constants_at_the_second_cut():
    expected = [-2, -0.2 * (0.8 * 2 + 2), -0.04 * (0.9 * 3.6 + 1 + 0.2 * 0.04 * 2)]
    assert list(updates("len_sgd", 3, 1)) == pytest.approx(expected)


@pytest.mark.slow
def test_a_baseline_trains_and_on_a_cpu_its_convolutions_stay_out_of_loops(brief):
    config = resolve(load_config("configs/raven.py", {"model.name": "cnn_mlp"}))
    stepper, rng = make_stepper(config, Devices(1), 20), np.random.default_rng(0)
    data = {
        "panels": rng.integers(0, 256, (4, 16, 32, 32), np.uint8),
        "target": np.int32([0, 3, 5, 6]),
    }
    stepper._many = None
    _, metrics = stepper.on_resident(
        [stepper.init(0, data)], data, np.tile(np.arange(4), (1, 20, 1))
    )
    assert metrics["loss"][-5:].mean() < metrics["loss"][:5].mean() - 0.2
