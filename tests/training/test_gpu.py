"""What only a real card can show. `run.py test` runs these where there is one."""

import contextlib
import functools
import shutil

import gpu_checks
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gpu_checks import BUILT_IN, patches_of
from kernel_checks import assert_kernels_match_numpy
from scl_cases import random_case
from train_speed import problems

import scl_jax
from scl_jax.config import load_config
from scl_jax.models import SCL, SCLObjects
from scl_jax.runtime import machine
from scl_jax.storage import checkpoints
from scl_jax.storage.weights import find_weights
from scl_jax.training import encoders
from scl_jax.training.encoders import distance

pytestmark = pytest.mark.gpu

# Relative errors of the scores, the statistics and the worst part's gradient. From Ampere on,
# float32 products are TF32 unless asked otherwise, and keep only as many digits as float16.
TOLERANCES = {
    "exact float32": (1e-5, 1e-5, 1e-2),
    "float32": (2e-3, 1e-3, 0.15),
    "float16": (2e-3, 1e-3, 0.15),
    "bfloat16": (2e-2, 1e-2, 0.3),
}


def needs_hopper():
    if not machine.can_run_kernel(jax.devices()[0]):
        pytest.skip("the kernel needs a Hopper GPU and jax 0.11")


def training_pass(model, as_patches=False):
    variables, panels, _ = random_case(32)
    return gpu_checks.training_pass(model, variables, patches_of(panels) if as_patches else panels)


@functools.cache
def on_the_cpu():
    with jax.default_device(jax.devices("cpu")[0]):
        return training_pass(SCL())


@pytest.mark.parametrize("precision", TOLERANCES)
@pytest.mark.parametrize("form", ["patches", "plain", "banded", "fused"])
def test_each_form_in_each_precision_matches_the_cpu(form, precision, brief):
    if form == "fused":
        needs_hopper()
    model = SCL(
        encoder=form.replace("patches", "banded"), dtype=jnp.dtype(precision.removeprefix("exact "))
    )
    is_exact = precision.startswith("exact")
    with jax.default_matmul_precision("highest") if is_exact else contextlib.nullcontext():
        gradients, outputs = training_pass(model, form == "patches")
    expected_gradients, expected = on_the_cpu()
    of_parts = [distance(gradients[name], expected_gradients[name]) for name in gradients]
    errors = [*map(distance, outputs, expected), np.max(of_parts)]
    print(f"{form}, {precision}: scores, statistics, gradient", *(f"{x:.1e}" for x in errors))
    np.testing.assert_array_less(errors, TOLERANCES[precision])


@pytest.mark.parametrize("dtype", [jnp.bfloat16, jnp.float16])
@pytest.mark.parametrize(("panels", "side"), [(16, 13), (80, 47), (128, 160)])
def test_the_kernels_match_numpy(panels, side, dtype):
    needs_hopper()
    assert_kernels_match_numpy(panels, side, dtype)


def test_auto_takes_the_kernel_on_hopper(tmp_path, monkeypatch):
    needs_hopper()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    encoders.winner(jax.devices()[0], "bfloat16", 32, 80)
    (verdict,) = tmp_path.glob("scl-jax/encoders/*.json")
    print(verdict.read_text())
    assert " apart" in verdict.read_text()  # It ran and matched. Which was faster may vary.


@pytest.mark.parametrize(
    "settings",
    [
        {"model.name": "scl", "train.precision": "bfloat16", "machine.encoder": "patches"},
        {"model.name": "scl", "train.precision": "float16", "machine.encoder": "banded"},
        {"model.name": "scl", "train.precision": "float16", "machine.encoder": "patches"},
        {"model.name": "scl_plus"},
        {"model.name": "scl_plus", "data.placement": "stream", "train.micro_batches": 2},
    ],
    ids=lambda settings: "-".join(map(str, settings.values())),
)
def test_a_short_run_fits_and_resumes(settings, tmp_path, brief):
    small = {"data.layouts": "Center", "data.problems_per_layout": 100, "data.image_size": 48}
    small |= {"train.steps": 300, "train.batch_size": 20, "train.eval_every": 280}
    small |= {"train.learning_rate": 0.003, "train.cooldown": 0.5, "train.log_every": 20}
    config = load_config("configs/raven.py", small | settings)
    results = scl_jax.train(config, tmp_path)
    assert results["device"] == jax.devices()[0].device_kind
    assert results["final_loss"] < np.log(8) / 4

    whole = checkpoints.restore(tmp_path / "checkpoints").arrays
    before = checkpoints._read(tmp_path / "checkpoints/280").arrays
    (tmp_path / "results.json").unlink()
    shutil.rmtree(tmp_path / "checkpoints/300")
    assert scl_jax.train(config, tmp_path)["resumed_from_step"] == 280
    resumed = checkpoints.restore(tmp_path / "checkpoints").arrays
    # A GPU may add in another order each time, so the two need not agree bit for bit.
    names = [name for name in whole if name.startswith("state/variables/params")]
    moves = ([end[name] - before[name] for name in names] for end in (resumed, whole))
    assert distance(*moves) < 0.1


def test_the_objects_found_are_those_of_the_cpu():
    panels, _ = problems(14, 160)
    detector = find_weights("detector").variables
    front_end = SCLObjects(pretrained=detector).front_end
    with jax.default_device(jax.devices("cpu")[0]):
        expected = jax.jit(front_end)(panels).in_32_bits()
    found = machine.jit(front_end)(panels).in_32_bits()
    # The surest object comes first, so rounding may change their order.
    np.testing.assert_allclose(np.sort(found.circle, 2), np.sort(expected.circle, 2), atol=2e-3)


@pytest.mark.parametrize("name", BUILT_IN)
def test_every_model_takes_steps(name, brief):
    assert np.isfinite(dict(gpu_checks.model(name, gpu_checks.SIZES["full"], None))["last loss"])
