"""`scl` is the authors' network, in each of its forms."""

import functools

import flax.linen as nn
import jax
import numpy as np
import numpy_scl
import pytest
import torch_twin
from flax.traverse_util import flatten_dict
from scl_cases import FORMS, assert_trees_close, losses, random_case, shapes, training_pass

from data_builders.raven.generator import RavenGenerator
from data_builders.raven.layouts import LAYOUTS, draw
from scl_jax.config import load_config, resolve
from scl_jax.core.panels import resize
from scl_jax.models import SCL, Scattering
from scl_jax.models.scl.fast import native_calls, native_encoder
from scl_jax.runtime import machine
from scl_jax.training.optimizer import make_optimizer

pytestmark = pytest.mark.usefixtures("brief")


def size(tree):
    return sum(x.size for x in jax.tree.leaves(tree))


def test_the_network_has_the_authors_size():
    assert size(shapes(SCL())["params"]) == 137_286


@pytest.mark.slow
@pytest.mark.parametrize(
    ("form", "side"),
    [("plain", 32), ("banded", 21), ("native", 21), ("native", 46)],
)
def test_each_form_matches_numpy_in_scores_statistics_and_gradient(form, side):
    variables, panels, target = random_case(side)
    gradients, (scores, stats) = training_pass(SCL(encoder=form), variables, panels, target)
    expected, expected_stats = numpy_scl.forward(variables, panels, train=True)
    np.testing.assert_allclose(scores, expected, atol=1e-5)
    assert_trees_close(stats, expected_stats, 1e-5)

    def loss_along_gradient(name, step):
        moved = jax.tree.map(
            lambda x, g: x + step * np.asarray(g, np.float64),
            variables["params"][name],
            gradients[name],
        )
        params = {**variables["params"], name: moved}
        logits = numpy_scl.forward({**variables, "params": params}, panels, train=True)[0]
        return np.mean(np.log(np.exp(logits).sum(1)) - logits[[0, 1], target])

    for name in ("encoder", "objects", "attributes", "relations"):
        square = sum(
            np.sum(np.asarray(g, np.float64) ** 2) for g in jax.tree.leaves(gradients[name])
        )
        step = 1e-7 / np.sqrt(square)
        rise = loss_along_gradient(name, step) - loss_along_gradient(name, -step)
        assert rise / (2 * step) == pytest.approx(square, rel=1e-3, abs=0)


@pytest.mark.parametrize("form", FORMS)
def test_each_form_matches_numpy_in_evaluation(form):
    variables, panels, _ = random_case(21)
    scores = machine.jit(SCL(encoder=form).apply)(variables, panels).scores
    np.testing.assert_allclose(scores, numpy_scl.forward(variables, panels, False)[0], atol=1e-4)


def test_computing_equal_patches_once_changes_nothing():
    """Random pixels have no equal patches, and drawings have little else."""
    variables, _, target = random_case(46)
    # Not problem 0: it puts a ReLU within rounding of its corner, where processors disagree.
    problems = [RavenGenerator().problem(LAYOUTS[k], 1) for k in (2, 3)]
    panels = np.stack([resize(draw(p.layout, p.scenes), 46) for p in problems])
    (gradients, (scores, stats)), (their_gradients, (their_scores, their_stats)) = (
        training_pass(SCL(encoder=form), variables, panels, target) for form in ("native", "banded")
    )
    np.testing.assert_allclose(scores, their_scores, atol=1e-4)
    assert_trees_close(stats, their_stats, 1e-4)
    assert_trees_close(gradients, their_gradients, 1e-2, floor=1e-6)


def test_without_a_compiler_the_native_form_falls_back(monkeypatch):
    monkeypatch.setenv("CC", "no-such-compiler")
    uncached = native_calls.library.__wrapped__
    for module in (native_calls, native_encoder):
        monkeypatch.setattr(module, "library", uncached)
    assert uncached() is None
    test_each_form_matches_numpy_in_evaluation("native")


def test_no_sharing_gives_every_head_its_own_networks():
    shared, separate = (shapes(SCL(shared=flag))["params"] for flag in (True, False))
    assert size(separate["attributes"]) == 10 * size(shared["attributes"])
    assert size(separate["relations"]) == 80 * size(shared["relations"])


@pytest.mark.slow
def test_experts_that_run_together_keep_each_heads_own_weights():
    settings = {"shared": False, "features": 4, "object_heads": 2, "attribute_heads": 4}
    panels = random_case(21)[1]
    apart, together = SCL(**settings), SCL(**settings, encoder="banded")
    variables = machine.jit(apart.init)(jax.random.key(0), panels)
    a, b = (machine.jit(model.apply)(variables, panels).relations for model in (apart, together))
    np.testing.assert_allclose(a, b, atol=1e-4)


def test_the_appendix_network_has_the_stated_layers():
    params = shapes(SCL(variant="appendix"))["params"]

    def kernels(tree):
        return [x.shape for path, x in flatten_dict(tree).items() if path[-1] == "kernel"]

    assert kernels(params["objects"]) == [(3200, 80)]
    assert kernels(params["attributes"]) == [(8, 128), (128, 8)]
    assert kernels(params["relations"]) == [(9, 64), (64, 32), (32, 5)]


def test_head_counts_set_the_width_of_each_head():
    params = shapes(SCL(object_heads=1, attribute_heads=4))["params"]
    assert params["attributes"]["network"]["mlp"]["dense_0"]["kernel"].shape == (32 * 80, 128)
    assert params["relations"]["network"]["expert_0"]["mlp"]["dense_0"]["kernel"].shape == (180, 64)


def test_scattering_applies_one_network_to_each_head():
    model, x = Scattering(nn.Dense(2), heads=3), jax.numpy.arange(12.0).reshape(1, 12)
    variables = model.init(jax.random.key(0), x)
    dense = variables["params"]["network"]
    expected = [head @ dense["kernel"] + dense["bias"] for head in x.reshape(3, 4)]
    np.testing.assert_allclose(model.apply(variables, x)[0], np.ravel(expected), rtol=1e-6)


@functools.cache
def short_run(precision):
    from train_speed import problems

    batch = dict(zip(("panels", "target"), problems(3, 32), strict=True))
    settings = {
        "train.precision": precision,
        "machine.encoder": "banded",
        "train.learning_rate": 0.002,
        "model.relations": 2,
        "model.features": 20,
        "model.attribute_heads": 20,
    }
    return losses(settings, None, batch, steps=20)


@pytest.mark.slow
@pytest.mark.parametrize("precision", ["bfloat16", "float16"])
def test_sixteen_bit_training_follows_float32(precision):
    half, full = short_run(precision), short_run("float32")
    print(f"{precision}: {full[0]:.3f} to {full[-1]:.3f}, largest gap {abs(half - full).max():.4f}")
    assert full[-1] < full[0] - 0.3
    assert 0 < abs(half - full).max() < 0.1 * (full[0] - full[-1])


def test_the_benchmarks_pytorch_network_is_the_same_network():
    variables, panels, target = random_case(32)
    ((_, scores, _),) = torch_twin.train(
        torch_twin.network(variables["params"], 32), panels, target, 1
    )
    np.testing.assert_allclose(scores, numpy_scl.forward(variables, panels, True)[0], atol=1e-9)


def test_given_the_same_gradients_our_adamw_takes_pytorchs_steps():
    variables, panels, target = random_case(32)
    model = torch_twin.network(variables["params"], 32)
    optimizer = make_optimizer(resolve(load_config("configs/raven.py:paper")).train, 4)

    def flat(arrays):
        return np.concatenate([np.ravel(x) for x in arrays]).astype(np.float32)

    ours = flat(torch_twin.in_torch_order(variables["params"]))
    state = optimizer.init(ours)
    for _, _, gradients in torch_twin.train(model, panels, target, 4):
        updates, state = optimizer.update(flat(gradients), state, ours)
        ours = ours + updates
    theirs = flat(parameter.detach().numpy() for parameter in model.parameters())
    np.testing.assert_allclose(ours, theirs, rtol=0, atol=1e-6)
