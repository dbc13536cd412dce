"""`scl` on distinct patches is `scl` on pixels."""

import jax
import jax.numpy as jnp
import numpy as np
import numpy_scl
import pytest
from gpu_checks import patches_of
from scl_cases import assert_trees_close, random_case, training_pass
from train_speed import problems

from scl_jax.data.patches import PatchNumbering, PatchTables
from scl_jax.models import SCL
from scl_jax.models.scl.encoder import CHANNELS, PlainEncoder
from scl_jax.models.scl.fast.patch_encoder import PatchEncoder
from scl_jax.runtime import machine
from scl_jax.training.encoders import distance

pytestmark = pytest.mark.usefixtures("brief")


def panels_of(kind, side):
    drawn, noise = problems(4, side)[0][2:], random_case(side)[1]
    return {"drawn": drawn, "noise": noise, "specks": np.where(noise < 8, noise, drawn)}[kind]


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "side"), [("drawn", 32), ("noise", 21), ("specks", 47)])
def test_scores_statistics_and_gradients_are_the_plain_forms(kind, side):
    (variables, _, target), panels = random_case(side), panels_of(kind, side)
    model, patches = SCL(encoder="banded"), patches_of(panels)
    gradients, (scores, stats) = training_pass(model, variables, patches, target)
    expected, expected_stats = numpy_scl.forward(variables, panels, train=True)
    np.testing.assert_allclose(scores, expected, atol=1e-5)
    assert_trees_close(stats, expected_stats, 1e-5)
    plain, _ = training_pass(SCL(), variables, panels, target)
    assert_trees_close(gradients, plain, 1e-2, floor=1e-6)

    scores = machine.jit(model.apply)(variables, patches).scores
    np.testing.assert_allclose(scores, numpy_scl.forward(variables, panels, False)[0], atol=1e-4)


def test_one_problem_of_a_split_has_the_maps_of_its_pixels():
    """The split has copies of its common patches, and a small batch meets some only as taps."""
    own = {name: x["encoder"] for name, x in random_case(32)[0].items()}
    panels = problems(128, 32)[0]
    numbering = PatchNumbering(32)
    tables = PatchTables(numbers := numbering(panels), tuple(numbering.tables(numbers)), 32)
    tables = tables.sized_for(np.arange(128)[:, None])

    @machine.jit
    def gap(own, tables, row):
        patches, _ = tables.select(tables.numbers[row], 1)
        found = PatchEncoder().apply(own, patches, False)
        expected = PlainEncoder().apply(own, jnp.asarray(panels)[row], False)
        return abs(found - expected).max() / expected.max()

    assert max(gap(own, tables, np.array([row])) for row in range(128)) < 1e-5


def maps_in_float64(params, panels):
    x = panels.reshape(-1, *panels.shape[2:], 1).astype(jnp.float64)
    for block in (params[f"blocks_{k}"] for k in range(len(CHANNELS))):
        kernel, axes = block["kernel"], ("NHWC", "HWIO", "NHWC")
        y = jax.lax.conv_general_dilated(x, kernel, (2, 2), [(1, 1)] * 2, dimension_numbers=axes)
        y = (y - y.mean((0, 1, 2), keepdims=True)) / jnp.sqrt(
            y.var((0, 1, 2), keepdims=True) + 1e-5
        )
        x = jax.nn.relu(y * block["scale"][None, None, None] + block["offset"][None, None, None])
    return x.reshape(*panels.shape[:2], -1, x.shape[-1]).swapaxes(2, 3)


@pytest.mark.slow
@pytest.mark.parametrize("side", [33, 160])
def test_every_layers_gradient_is_that_of_float64(side):
    own = {name: x["encoder"] for name, x in random_case(side)[0].items()}
    panels = problems(3, side)[0]
    weights = np.random.default_rng(0).normal(size=(3, 16, 32, (-(-side // 16)) ** 2))

    def gradient(maps, params, inputs):
        return machine.jit(jax.grad(lambda p, x: (maps(p, x) ** 2 * weights).sum()))(params, inputs)

    def maps(params, patches):
        return PatchEncoder().apply(own | {"params": params}, patches, True, mutable=True)[0]

    found = gradient(maps, own["params"], patches_of(panels))
    with jax.enable_x64():
        expected = gradient(maps_in_float64, jax.tree.map(np.float64, own["params"]), panels)
    errors = [distance(found[name], expected[name]) for name in found]
    print(f"Side {side}, from float64, by layer:", *(f"{x:.1e}" for x in errors))
    assert max(errors) < 2e-3
