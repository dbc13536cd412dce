"""The Pallas kernels in their interpreter, and when they are used."""

from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from scl_jax import UserError
from scl_jax.config import load_config, resolve
from scl_jax.models.scl.encoder import PlainEncoder
from scl_jax.runtime import machine
from scl_jax.training import encoders

needs_pallas = pytest.mark.skipif(jax.__version_info__ < (0, 11, 2), reason="needs jax 0.11.2")


def card(capability, name="a card"):
    return SimpleNamespace(platform="gpu", compute_capability=capability, device_kind=name)


@pytest.fixture
def interpreter(monkeypatch):
    """It cannot take a left operand from registers, so that one goes by shared memory here."""
    from jax.experimental import pallas as pl
    from jax.experimental.pallas import mosaic_gpu as plgpu

    wgmma = plgpu.wgmma

    def by_shared_memory(total, left, right):
        def multiply(room):
            room[...] = left
            plgpu.commit_smem()
            wgmma(total, room, right)
            plgpu.wgmma_wait(0)

        if not isinstance(left, jax.Array):
            return wgmma(total, left, right)
        return pl.run_scoped(multiply, plgpu.SMEM(left.shape, left.dtype))

    monkeypatch.setattr(plgpu, "wgmma", by_shared_memory)
    with plgpu.force_gpu_interpret_mode():
        yield


@needs_pallas
@pytest.mark.parametrize(("panels", "side"), [(16, 23), (80, 9)])
def test_the_kernels_match_numpy_where_no_tile_fits(panels, side, interpreter):
    from kernel_checks import assert_kernels_match_numpy

    assert_kernels_match_numpy(panels, side, jnp.bfloat16)


@needs_pallas
@pytest.mark.parametrize("side", [20, 21])
def test_it_gives_the_plain_forms_maps_statistics_and_gradients(side, interpreter):
    from scl_jax.models.scl.fast.fused_encoder import FusedEncoder

    panels = jnp.array(np.random.default_rng(0).integers(0, 256, (1, 16, side, side), np.uint8))
    variables = jax.jit(lambda: PlainEncoder().init(jax.random.key(0), panels, False))()

    def results(encoder):
        def loss(params):
            own = variables | {"params": params}
            maps, stats = encoder.apply(own, panels, True, mutable="batch_stats")
            return (maps.astype(jnp.float32) ** 3).mean() * 100, (maps, stats)

        return jax.jit(jax.grad(loss, has_aux=True))(variables["params"])

    gradients, (maps, stats) = results(FusedEncoder(jnp.float16))
    plain_gradients, (plain_maps, plain_stats) = results(PlainEncoder())
    assert encoders.distance(maps, plain_maps) < 3e-3
    for found, expected in zip(*map(jax.tree.leaves, (stats, plain_stats)), strict=True):
        assert encoders.distance(found, expected) < 2e-3
    for name in gradients:  # Rounding turns a few ReLUs on or off.
        assert encoders.distance(gradients[name], plain_gradients[name]) < 0.06


def chosen(device, count=1, **settings):
    config = resolve(load_config("configs/raven.py:paper", settings))
    precision = machine.choose_precision(config.train.precision, device)
    return encoders.form_for_pixels(config, SimpleNamespace(all=[device], count=count), precision)


@pytest.fixture
def trials(monkeypatch, tmp_path):
    """Stands in for the card. The XLA form gives ones in a second; a test sets the kernel's."""

    def trial(form, *sizes):
        own.count += 1
        value, seconds = own.kernel() if form == "fused" else (1.0, 1.0)
        return [np.ones(3), np.full(3, value)], seconds

    own = SimpleNamespace(count=0, kernel=lambda: (1.01, 0.5))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(jax, "__version_info__", (0, 11, 2))
    monkeypatch.setattr(encoders, "_trial", trial)
    return own


@pytest.mark.parametrize("capability", ["7.5", "8.0", "10.0"])
def test_only_hopper_is_ever_handed_the_kernel(capability, trials):
    assert (chosen(card(capability)), trials.count) == ("banded", 0)
    with pytest.raises(UserError, match="Hopper"):
        chosen(card(capability), **{"machine.encoder": "fused"})


def test_the_kernel_is_left_out_where_it_does_not_apply(trials, monkeypatch):
    assert chosen(card("9.0"), count=2) == "banded"
    assert chosen(card("9.0"), **{"train.precision": "float32"}) == "banded"
    assert chosen(card("9.0"), **{"model.name": "scl_plus"}) == "banded"
    monkeypatch.setattr(jax, "__version_info__", (0, 10, 2))
    assert (chosen(card("9.0")), trials.count) == ("banded", 0)


@pytest.mark.parametrize(
    ("value", "seconds", "form"),
    [(1.01, 0.5, "fused"), (1.01, 2, "banded"), (1.5, 0.5, "banded"), (np.nan, 0.5, "banded")],
)
def test_auto_takes_a_kernel_that_matches_and_wins_and_remembers(value, seconds, form, trials):
    trials.kernel = lambda: (value, seconds)
    assert [chosen(card("9.0")), chosen(card("9.0")), trials.count] == [form, form, 2]
    chosen(card("9.0", "another card"))
    assert trials.count == 4


def test_a_trial_that_fails_is_made_again_next_time(trials):
    working, trials.kernel = trials.kernel, lambda: 1 / 0
    assert chosen(card("9.0")) == "banded"
    trials.kernel = working
    assert chosen(card("9.0")) == "fused"
