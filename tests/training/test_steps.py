"""The step's ways of running agree: queued or in a loop, whole or in parts, scaled or not."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from tiny_runs import CONFIG, TINY, arrays, rows, train

import scl_jax
from scl_jax.config import resolve
from scl_jax.runtime import machine
from scl_jax.runtime.devices import Devices
from scl_jax.tasks.puzzles import PuzzleTask
from scl_jax.training.queueing import Packing
from scl_jax.training.step import differentiate, next_scale
from scl_jax.training.stepper import Stepper, make_stepper

BATCH = {
    "panels": np.random.default_rng(0).integers(0, 256, (8, 16, 8, 8), np.uint8),
    "target": np.arange(8, dtype=np.int32),
}
SOAP = {"train__optimizer": "soap", "train__refresh_every": 5}


@pytest.fixture
def accelerator(monkeypatch):
    """Makes the CPU run as a GPU does."""
    monkeypatch.setattr(machine, "is_accelerator", lambda device: True)


def stepper_of(**settings):
    return make_stepper(resolve(scl_jax.load_config(TINY, settings)), Devices(1), 12)


def test_packing_gives_back_the_tree():
    tree = {"a": np.ones((2, 3), "f4"), "b": [np.int32(7), np.zeros(0, "f4"), np.float32(2)]}
    packing = Packing.of(tree)
    assert [x.shape for x in packing.pack(tree, np)] == [(7,), (1,)]
    np.testing.assert_equal(packing.unpack(packing.pack(tree, np)), tree)


def test_a_packed_matrix_is_as_aligned_as_its_rows():
    tree = [np.zeros(shape, "f4") for shape in [(), (3, 6), (5,), (9, 16), (7, 128), (2, 2)]]
    packing = Packing.of(tree)
    for leaf in packing.unpack([np.arange(sum(x.size for x in tree))]):
        assert leaf.flat[0] % np.gcd(leaf.size, 64) == 0


@pytest.fixture(scope="module")
def looped(tmp_path_factory):
    folder = tmp_path_factory.mktemp("looped")
    train(folder, **SOAP)
    return folder


@pytest.mark.slow
@pytest.mark.parametrize("settings", [{}, {"data__placement": "stream"}, {"seeds": (1, 0)}])
def test_an_accelerators_way_gives_the_same_run(settings, looped, accelerator, tmp_path):
    train(tmp_path, **SOAP, **settings)
    folder = tmp_path / "seed-0" if "seeds" in settings else tmp_path
    assert arrays(folder).keys() == arrays(looped).keys()
    for found, expected in zip(rows(folder), rows(looped), strict=True):
        assert found["train/loss"] == pytest.approx(expected["train/loss"], rel=1e-3)


def test_a_queued_step_leaves_no_decision_to_the_host(accelerator):
    stepper = stepper_of(**{"train.optimizer": "soap", "train.augment": ()})
    states, order = [stepper.init(0, BATCH)], np.zeros((1, 128, 8), np.int32)
    queue = stepper.queue(states, BATCH, order)
    packed = queue.packing.pack(queue.contents(states), np)
    program = str(queue.step.trace(packed, BATCH, order).jaxpr)
    assert "dot_general" in program
    assert not any(name in program for name in ("while[", "cond[", "eigh"))


@pytest.mark.parametrize(("model", "together"), [("tiny", 2), ("cnn_mlp", 1)])
def test_seeds_go_together_unless_the_model_convolves(
    model, together, accelerator, tmp_path, monkeypatch
):
    def count_seeds(stepper, states, *others):
        raise LookupError(len(states))

    monkeypatch.setattr(Stepper, "on_resident", count_seeds)
    with pytest.raises(LookupError, match=str(together)):
        train(tmp_path, seeds=(0, 1), model__name=model, data__image_size=32)


@pytest.mark.parametrize("scale", [None, 1024.0])
def test_the_parts_of_a_batch_add_up_to_its_gradient(scale):
    def loss(variables, batch, key):
        value = ((batch["x"] * variables["params"]) ** 2).mean()
        return value, ({}, {"seen": variables["seen"] + len(batch["x"])})

    variables, x = {"params": jnp.float32(3), "seen": jnp.int32(0)}, np.arange(12.0)
    found = differentiate(loss, variables, {"x": x}, jax.random.key(0), 4, scale)
    gradient, metrics, changed = found
    np.testing.assert_allclose([gradient, metrics["loss"]], np.array([6, 9]) * (x**2).mean(), 1e-6)
    assert changed == {"seen": 12}


@pytest.mark.slow
@pytest.mark.parametrize("settings", [{}, {"machine.parallel": "pmap"}], ids=str)
def test_an_entry_of_a_batch_may_be_any_pytree(settings, monkeypatch, brief):
    def losses(batch):
        stepper = stepper_of(**settings, **{"train.micro_batches": 2, "train.augment": ()})
        states = [stepper.init(0, batch)]
        for _ in range(2):
            states, metrics = stepper.on_batches(states, [stepper.devices.shard(batch)])
        return metrics["loss"]

    def joined(batch):
        return batch | {"panels": jnp.concatenate(batch["panels"]["halves"], axis=1)}

    expected, init, loss = losses(BATCH), PuzzleTask.init, PuzzleTask.loss
    monkeypatch.setattr(PuzzleTask, "init", lambda task, key, x: init(task, key, joined(x)))
    monkeypatch.setattr(
        PuzzleTask,
        "loss",
        lambda task, v, x, key, progress: loss(task, v, joined(x), key, progress),
    )
    nested = BATCH | {"panels": {"halves": tuple(np.split(BATCH["panels"], 2, axis=1))}}
    np.testing.assert_allclose(losses(nested), expected, rtol=1e-5)


def test_a_run_in_parts_holds_only_a_part_at_once(tmp_path, monkeypatch, refused):
    loss, sizes = PuzzleTask.loss, set()

    def noting(task, variables, batch, *others, **named):
        sizes.add(len(batch["target"]))
        return loss(task, variables, batch, *others, **named)

    monkeypatch.setattr(PuzzleTask, "loss", noting)
    assert train(tmp_path / "a", train__micro_batches=4)["steps"] == 12
    assert sizes == {2}
    flags = (CONFIG, f"--workdir={tmp_path}/b", "--config.train.micro_batches=3")
    assert "must divide the 8" in refused(*flags)


def overflowing(monkeypatch, when):
    """Makes the loss and the statistics infinite whenever the run's progress says so."""
    loss = PuzzleTask.loss

    def spoilt(task, variables, batch, key, progress):
        value, (metrics, changed) = loss(task, variables, batch, key, progress)
        factor = jnp.where(when(progress), np.inf, 1)
        return value * factor, (metrics, jax.tree.map(lambda x: x * factor, changed))

    monkeypatch.setattr(PuzzleTask, "loss", spoilt)


def test_an_overflow_changes_only_the_step_and_the_scale(monkeypatch):
    overflowing(monkeypatch, lambda progress: progress > 0)
    stepper = stepper_of(**{"train.precision": "float16"})
    first = stepper.init(0, BATCH)
    (second,), metrics = stepper.on_batches([first], [BATCH])
    assert metrics["skipped"] == 0
    assert not any(jax.tree.leaves(jax.tree.map(np.array_equal, first.variables, second.variables)))
    (third,), metrics = stepper.on_batches([second], [BATCH])
    assert (metrics["skipped"], third.step, third.loss_scale.scale) == (1, 2, 2**14)
    kept = (jax.tree.leaves(jax.device_get((x.variables, x.optimizer))) for x in (second, third))
    np.testing.assert_equal(*kept)


def test_the_scale_doubles_after_a_long_time_without_overflow():
    scale = stepper_of().init(0, BATCH).loss_scale
    assert next_scale(scale, jnp.array(True)).scale == 2**15
    lasted = dataclasses.replace(scale, fin_steps=scale.growth_interval)
    assert next_scale(lasted, jnp.array(True)).scale == 2**16


@pytest.mark.slow
def test_a_run_outlives_a_few_overflows_but_not_endless_ones(tmp_path, monkeypatch):
    overflowing(monkeypatch, lambda progress: progress < 0.2)
    assert np.isfinite(train(tmp_path / "a", train__precision="float16")["final_loss"])
    assert [row["train/skipped"] for row in rows(tmp_path / "a")] == [1, 0.5, 0, 0, 0, 0]
    overflowing(monkeypatch, lambda progress: progress > 0.2)
    with pytest.raises(scl_jax.UserError, match="NaN or infinite"):
        train(tmp_path / "b", train__precision="float16", train__steps=40)


def test_a_run_names_its_device_first_and_warns_of_an_unseen_card(tmp_path, monkeypatch, run):
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho 'Tesla T4'\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    assert machine.unseen_card() is None  # The suite has asked for the CPU.
    monkeypatch.delenv("JAX_PLATFORMS")
    run(CONFIG, f"--workdir={tmp_path}/run")
    first, second = run.messages.splitlines()[:2]
    assert first.startswith("Device: 1 x cpu") and first.endswith("in float32")
    assert "Tesla T4" in second and "cannot see it" in second
