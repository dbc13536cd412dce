"""Random weights and panels for `scl`, and a training pass over them."""

import functools

import jax
import numpy as np
import optax
from flax.traverse_util import flatten_dict

from scl_jax.config import load_config, resolve
from scl_jax.models import SCL
from scl_jax.runtime import machine
from scl_jax.runtime.devices import Devices
from scl_jax.training.stepper import make_stepper

FORMS = ["plain", "banded", "native"]


def losses(settings, variables, batch, steps):
    devices = Devices(1)
    stepper = make_stepper(resolve(load_config("configs/raven.py:paper", settings)), devices, steps)
    if variables:
        stepper.task.init = lambda key, batch: variables
    state = stepper.init(0, batch)
    rows = np.tile(np.arange(len(batch["target"])), (1, steps, 1))
    return np.asarray(stepper.on_resident([state], batch, rows)[1]["loss"])[:steps, 0]


def shapes(model, side=160):
    panels = jax.ShapeDtypeStruct((1, 16, side, side), np.uint8)
    return jax.eval_shape(model.init, jax.random.key(0), panels)


@functools.cache
def random_case(side):
    rng = np.random.default_rng(side)

    def sample(path, x):
        if path[-1].key in ("var", "scale"):
            return rng.uniform(0.5, 2, x.shape).astype(np.float32)
        return rng.normal(0, np.prod(x.shape[:-1]) ** -0.5, x.shape).astype(np.float32)

    panels = rng.integers(0, 256, (2, 16, side, side), np.uint8)
    return jax.tree.map_with_path(sample, shapes(SCL(), side)), panels, np.array([2, 5])


def training_pass(model, variables, panels, target):
    def loss(params, panels):
        outputs, stats = model.apply(
            {**variables, "params": params}, panels, True, mutable="batch_stats"
        )
        losses = optax.softmax_cross_entropy_with_integer_labels(outputs.scores, target)
        return losses.mean(), (outputs.scores, stats["batch_stats"])

    return machine.jit(jax.grad(loss, has_aux=True))(variables["params"], panels)


def assert_trees_close(actual, expected, relative, floor=0.0):
    """Compares each array on the scale of its largest value."""
    actual, expected = flatten_dict(actual), flatten_dict(expected)
    assert actual.keys() == expected.keys()
    for path, x in expected.items():
        tolerance = relative * np.abs(x).max() + floor
        np.testing.assert_allclose(actual[path], x, rtol=0, atol=tolerance, err_msg=str(path))
