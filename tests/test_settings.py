"""Recipes, schedules, optimisers and the choices that depend on the machine."""

import platform
import re
from types import SimpleNamespace

import jax
import numpy as np
import pytest

from scl_jax.config import load_config, resolve
from scl_jax.core.errors import UserError
from scl_jax.data.augment import augment
from scl_jax.runtime import machine
from scl_jax.tasks.registry import task_for
from scl_jax.training.optimizer import learning_rate
from scl_jax.training.soap import scale_by_soap


def test_choosing_a_model_brings_its_recipe_unless_overridden():
    paper = resolve(load_config("configs/raven.py:paper"))
    assert paper == resolve(load_config("configs/raven.py", {"model.name": "scl"}))
    assert (paper.data.image_size, paper.train.epochs, paper.train.batch_size) == (160, 300, 128)
    assert resolve(load_config("configs/raven.py", {"train.epochs": "2"})).train.steps is None
    both = resolve(load_config("configs/raven.py:quick", {"train.steps": "1e3"}))
    assert (both.train.steps, both.train.epochs) == (1000, None)


@pytest.mark.parametrize("text", ["2x2,L-R", "(2x2, L-R)", "('2x2','L-R')", '["2x2", "L-R"]'])
def test_a_list_reads_the_same_however_it_is_typed(text):
    assert load_config("configs/raven.py", {"data.layouts": text}).data.layouts == ("2x2", "L-R")


def test_a_setting_with_choices_cannot_be_unset():
    with pytest.raises(UserError, match=r"Unknown data\.placement None"):
        resolve(load_config("configs/raven.py", {"data.placement": None}))


def test_the_rate_rises_holds_and_falls():
    train = SimpleNamespace(learning_rate=2.0, warmup_steps=3, cooldown=0.5)
    rates = learning_rate(train, steps=8)(np.arange(8))
    np.testing.assert_allclose(rates, [0.5, 1, 1.5, 2, 2, 1.5, 1, 0.5])


@pytest.mark.parametrize("shape", [(4, 4), (2, 4, 4)])
def test_soap_turns_a_steady_gradient_into_its_orthogonal_factor(shape):
    """In the eigenbasis the gradient is diagonal, and Adam keeps only the signs."""
    gradient = jax.device_put(np.random.default_rng(0).normal(size=shape).astype(np.float32))
    soap = scale_by_soap(b2=0.9, eps=1e-3)
    _, updates = jax.lax.scan(
        lambda state, _: soap.update(gradient, state)[::-1], soap.init(gradient), length=200
    )
    u, _, vt = np.linalg.svd(gradient)
    np.testing.assert_allclose(updates[0], np.sign(gradient), atol=0.03)
    np.testing.assert_allclose(updates[-1], u @ vt, atol=0.02)


def test_on_a_cpu_soap_never_hands_lapack_a_stack_of_matrices():
    """Several such calls at once can take all of XLA's threads, and then wait for them."""
    soap, gradients = scale_by_soap(), np.ones((2, 3, 4, 5), np.float32)  # Two seeds, of a stack.
    program = jax.jit(jax.vmap(lambda g: soap.update(g, soap.init(g)))).lower(gradients).as_text()
    shapes = re.findall(r"custom_call @lapack_ssyevd.*: \(tensor<(\w+)>\)", program)
    assert set(shapes) == {"4x4xf32", "5x5xf32"}


def test_augmentation_moves_labels_with_their_panels_and_leaves_the_candidates():
    problem = {"panels": np.arange(16), "objects": np.arange(16), "target": 3}
    problem, keys = jax.device_put(problem), jax.random.split(jax.random.key(0), 20)
    task = task_for({"name": "scl"}, augmentations=["swap_rows"])
    found = jax.vmap(lambda key: task.augment(key, problem))(keys)
    orders = {tuple(order) for order in found["panels"].tolist()}
    assert orders == {tuple(range(16)), (3, 4, 5, 0, 1, 2, *range(6, 16))}
    np.testing.assert_array_equal(found["objects"], found["panels"])


def test_under_rules_down_the_columns_the_given_columns_are_swapped():
    problem = jax.device_put({"panels": np.arange(16), "columns": np.ones(1, np.int8)})
    keys = jax.random.split(jax.random.key(0), 20)
    found = jax.vmap(lambda key: augment(["swap_rows"], key, problem))(keys)
    orders = {tuple(order) for order in found["panels"].tolist()}
    assert orders == {tuple(range(16)), (1, 0, 2, 4, 3, 5, 7, 6, *range(8, 16))}


def test_a_length_that_is_given_is_not_cut_short_by_the_recipe():
    assert resolve(load_config("configs/raven.py:objects")).train.most_epochs == 80
    for length in ({"train.steps": 9}, {"train.epochs": 900}):
        assert resolve(load_config("configs/raven.py:objects", length)).train.most_epochs is None


def test_the_target_follows_its_panel_when_the_candidates_are_shuffled():
    problem = jax.device_put({"panels": np.arange(16), "target": 3})
    keys = jax.random.split(jax.random.key(0), 100)
    found = jax.vmap(lambda key: augment(["shuffle_candidates"], key, problem))(keys)
    panels, target = np.array(found["panels"]), np.array(found["target"])
    assert (panels[:, :8] == np.arange(8)).all()
    assert (np.sort(panels[:, 8:]) == np.arange(8, 16)).all()
    assert (panels[np.arange(100), 8 + target] == 8 + 3).all()
    assert set(target) == set(range(8))


@pytest.mark.parametrize(
    ("names", "versions"),
    [
        (["mirror"], lambda x: [x, x[..., ::-1]]),
        (["half_turn"], lambda x: [x, np.rot90(x, 2, (1, 2))]),
        (
            ["mirror", "half_turn", "diagonal"],
            lambda x: [np.rot90(y, k, (1, 2)) for y in (x, x.mT) for k in range(4)],
        ),
    ],
)
def test_all_panels_of_a_problem_turn_and_mirror_alike(names, versions):
    panels, keys = np.arange(16 * 9).reshape(16, 3, 3), jax.random.split(jax.random.key(0), 64)
    found = jax.vmap(lambda key: augment(names, key, {"panels": jax.numpy.array(panels)}))(keys)
    expected = np.unique(versions(panels), axis=0)
    np.testing.assert_array_equal(np.unique(found["panels"], axis=0), expected)


def test_each_panel_shifts_by_itself_and_by_a_pixel_at_most():
    panels = jax.numpy.full((16, 5, 5), 255).at[:, 2, 2].set(0)
    keys = jax.random.split(jax.random.key(0), 8)
    found = np.array(
        jax.vmap(lambda key: augment(["shift"], key, {"panels": panels}))(keys)["panels"]
    )
    places = np.argwhere(found == 0)[:, 2:].reshape(8, 16, 2)
    assert {*map(tuple, places.reshape(-1, 2))} == {(r, c) for r in (1, 2, 3) for c in (1, 2, 3)}
    assert all(len(np.unique(problem, axis=0)) > 1 for problem in places)


@pytest.mark.parametrize(
    ("kind", "capability", "precision"),
    [
        ("cpu", "", "float32"),
        ("gpu", "6.0", "float32"),
        ("gpu", "7.5", "float16"),
        ("gpu", "9.0", "bfloat16"),
        ("gpu", "10.0", "bfloat16"),
        ("tpu", "", "bfloat16"),
    ],
)
def test_precision_suits_the_device(kind, capability, precision):
    device = SimpleNamespace(platform=kind, compute_capability=capability)
    assert machine.choose_precision("auto", device) == precision


def test_the_allocator_is_left_alone_without_glibc(monkeypatch):
    monkeypatch.setattr(platform, "libc_ver", lambda: ("", ""))
    monkeypatch.setattr(machine.ctypes, "CDLL", None)
    assert machine.keep_freed_memory() is False
