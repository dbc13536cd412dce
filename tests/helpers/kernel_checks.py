"""Checks of the Pallas kernels, which the interpreter's tests and the GPU's both run."""

import jax
import jax.numpy as jnp
import numpy as np

from scl_jax.models.scl.fast import fused_encoder
from scl_jax.models.scl.fast.banded_encoder import TAPS, UNIT, WHITE


def windows(x):
    """Returns the 3 x 3 patches of stride 2, as (panel, row, column, tap, ...)."""
    side = x.shape[1] - 2
    return np.stack([x[:, i : i + side : 2, j : j + side : 2] for i, j in TAPS], axis=3)


def assert_kernels_match_numpy(panels, side, dtype):
    """With these few distinct values, nothing is rounded before the output, and no ReLU is at 0."""
    rng, half = np.random.default_rng(side), (side + 1) // 2
    grey = WHITE - 64 * rng.integers(0, 4, (panels, side, side), np.uint8)
    weights = rng.integers(-1, 2, (10, 16)).astype(np.float32)
    weights[-1] = weights[-1] * 64 + 31.5  # The margin's ink of 255 never sums to minus this.
    kernel = rng.integers(-2, 3, (3, 3, 16, 16)).astype(np.float32)
    of_y = rng.integers(-2, 3, (panels, (half + 1) // 2, (half + 1) // 2, 16)).astype(np.float32)

    @jax.jit
    def ours(grey, weights, kernel, of_y):
        ink = fused_encoder._strips(grey, dtype)
        y, backward = jax.vjp(
            lambda *both: fused_encoder._two_layers(half, panels, ink, *both), weights, kernel
        )
        moments = fused_encoder._moments(ink, panels * half**2)
        return y.astype(jnp.float32), *backward(of_y.astype(dtype)), moments

    taps = windows(WHITE - np.pad(grey, ((0, 0), (1, 1), (1, 1))))
    patches = np.concatenate([taps, np.ones_like(taps[..., :1])], axis=-1) / UNIT
    active = np.pad(np.maximum(patches @ weights, 0), ((0, 0), (1, 1), (1, 1), (0, 0)))
    of_active = np.zeros_like(active)
    for i, j in TAPS:
        of_active[:, i : i + half : 2, j : j + half : 2] += of_y @ kernel[i, j].T
    of_before = (of_active * (active > 0))[:, 1:-1, 1:-1]
    every = ((0, 1, 2), (0, 1, 2))
    expected = {
        "output": np.tensordot(windows(active), kernel.reshape(9, 16, 16), 2),
        "first gradient": np.tensordot(patches, of_before, every),
        "second gradient": np.tensordot(windows(active), of_y, every).reshape(kernel.shape),
        "moments": np.tensordot(patches, patches, every),
    }
    for name, found in zip(expected, ours(grey, weights, kernel, of_y), strict=True):
        if name == "moments" and half % 2:  # The encoder takes those from XLA.
            continue
        is_rounded = name in ("output", "second gradient")
        tolerance = float(jnp.finfo(dtype).eps) if is_rounded else 1e-4
        bound = tolerance * abs(expected[name]).max()
        np.testing.assert_allclose(found, expected[name], rtol=0, atol=bound, err_msg=name)
