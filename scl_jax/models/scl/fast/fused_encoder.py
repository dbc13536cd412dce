"""The authors' encoder with its first two layers in one kernel. It is the form for Hopper GPUs.

The first layer's output is four times the size of all that follows, so this form never
stores it. One output of the second layer sees 3 x 3 outputs of the first, and so 7 x 7 pixels.
On a window that holds those pixels, the two layers are two matrix products with a ReLU
between them. This file builds those matrices, and `fused_kernels.py` applies them.

Below, a *spot* is one of the 3 x 3 places of the first layer that a window covers. The
lower right 2 x 2 are the window's *own* spots: these cover the first layer exactly once.
"""

import functools
import itertools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from einops import rearrange
from jaxtyping import Array, Float, Real

from scl_jax.models.scl.fast import fused_kernels as kernels
from scl_jax.models.scl.fast.banded_encoder import (
    TAPS,
    UNIT,
    WHITE,
    BandedEncoder,
    fold_first_block,
    padded_ink,
    patch_moments,
)
from scl_jax.models.scl.fast.fused_kernels import CHANNELS, PANELS, STRIDE, WINDOW, Ink

_MARGIN = 3  # How far a window reaches up and left of its four own rows and columns.
_SPOTS = TAPS
_OWN = np.array([k for k, spot in enumerate(_SPOTS) if min(spot) > 0])
_NONE = len(TAPS)  # In a table of taps, stands for a weight of zero.


def _pixel(row: int, column: int) -> int:
    """Returns a pixel's index in a window."""
    return row // STRIDE * WINDOW // 2 + column * STRIDE + row % STRIDE


# The pixel under each tap of each spot, and the reverse: each pixel's tap, for each spot.
_PIXELS = np.array([[_pixel(2 * a + i, 2 * b + j) for i, j in TAPS] for a, b in _SPOTS])
_FIRST_TAPS = np.full((len(_SPOTS), WINDOW), _NONE)
np.put_along_axis(_FIRST_TAPS, _PIXELS, np.arange(len(TAPS)), axis=1)

# For each own spot, the second layer's tap that carries it to each of 2 x 2 outputs.
_TAP_NUMBERS = {tap: number for number, tap in enumerate(TAPS)}
_SECOND_TAPS = np.array(
    [
        [
            _TAP_NUMBERS.get((a - 2 * down, b - 2 * right), _NONE)
            for down, right in itertools.product((0, 1), (0, 1))
        ]
        for a, b in (_SPOTS[k] for k in _OWN)
    ]
)


class FusedEncoder(BandedEncoder):
    """Takes either 16-bit precision. float32 goes through the banded form."""

    def __call__(
        self, panels: Real[Array, "batch panel side side"], train: bool
    ) -> Float[Array, "batch panel channel location"]:
        if jnp.dtype(self.dtype).itemsize != 2 or self.is_initializing():
            return super().__call__(panels, train)
        flat = rearrange(panels, "batch panel row column -> (batch panel) row column")
        first_side = (flat.shape[-1] + 1) // 2
        count = len(flat) * first_side**2
        ink = _strips(flat, self.dtype)
        moments = None
        if train and first_side % 2:  # The last windows then own spots that do not exist.
            moments = patch_moments(padded_ink(flat, self.dtype), flat.shape[-1])
        elif train:
            moments = _moments(ink, count)
        weights = fold_first_block(self.blocks[0], moments, count)
        y = _two_layers(first_side, len(flat), ink, weights, self.blocks[1].kernel)
        return self.remaining_blocks(self.blocks[1].activate(y, train), 2, train, len(panels))


def _strips(panels: Real[Array, "panel side side"], dtype: Any) -> Ink:
    side = panels.shape[-1]
    margins = (_MARGIN, STRIDE - _MARGIN + -side % STRIDE)
    ink = (WHITE - jnp.pad(panels, ((0, 0), margins, margins))).astype(dtype) / UNIT
    ink = jnp.pad(ink, ((0, -len(ink) % PANELS), (0, 0), (0, 0)))
    return rearrange(ink, "panel (strip row) column -> strip (column row) panel", row=STRIDE)


def _moments(ink: Ink, count: int) -> Float[Array, "10 10"]:
    """Returns what `patch_moments` does, from the moments of whole windows."""
    products, sums = kernels.moments(jax.lax.stop_gradient(ink))
    pixels = _PIXELS[_OWN]
    of_taps = products[pixels[:, :, None], pixels[:, None, :]].sum(0)
    with_one = sums[pixels].sum(0, keepdims=True) / UNIT
    return jnp.block([[of_taps, with_one.T], [with_one, jnp.full((1, 1), count / UNIT**2)]])


@functools.partial(jax.custom_vjp, nondiff_argnums=(0, 1))
def _two_layers(
    first_side: int,
    panels: int,
    ink: Ink,
    weights: Float[Array, "10 channel"],
    kernel: Float[Array, "3 3 channel channel"],
) -> Float[Array, "panel side side channel"]:
    """The folded first layer, its ReLU, and the second convolution."""
    first, biases = _first_layer(weights, first_side, np.arange(len(_SPOTS)))
    second = rearrange(kernel, "i j inputs outputs -> outputs (i j inputs)")
    return kernels.forward(ink, first.astype(ink.dtype), biases, second.astype(ink.dtype))[:panels]


def _two_layers_forward(first_side: int, panels: int, *inputs: Array) -> tuple[Array, Any]:
    return _two_layers(first_side, panels, *inputs), inputs


def _two_layers_backward(
    first_side: int, panels: int, inputs: Sequence[Array], of_y: Array
) -> tuple[None, Array, Array]:
    ink, weights, kernel = inputs
    first, biases = _first_layer(weights, first_side, _OWN)
    second = rearrange(
        _at_taps(kernel.reshape(len(TAPS), CHANNELS, CHANNELS), _SECOND_TAPS),
        "spot (down right) inputs outputs -> down (spot inputs) (right outputs)",
        down=2,
    )
    of_y = jnp.pad(of_y, ((0, ink.shape[-1] - panels), (0, 0), (0, 0), (0, 0)))
    of_first, of_bias, of_second = kernels.backward(
        ink, first.astype(ink.dtype), biases, second.astype(ink.dtype), of_y
    )

    of_first = rearrange(of_first, "(spot channel) pixel -> spot pixel channel", channel=CHANNELS)
    of_taps = of_first[np.arange(len(_OWN))[:, None], _PIXELS[_OWN]].sum(0)
    of_weights = jnp.vstack([of_taps, of_bias.reshape(-1, CHANNELS).sum(0) / UNIT])
    of_second = rearrange(
        of_second,
        "down (spot inputs) (right outputs) -> (spot down right) inputs outputs",
        inputs=CHANNELS,
        outputs=CHANNELS,
    )
    in_order_of_taps = np.argsort(_SECOND_TAPS, axis=None)[: len(TAPS)]  # Each occurs once.
    return None, of_weights, of_second[in_order_of_taps].reshape(kernel.shape)


_two_layers.defvjp(_two_layers_forward, _two_layers_backward)


def _first_layer(
    weights: Float[Array, "10 channel"], first_side: int, spots: np.ndarray
) -> tuple[Float[Array, "hidden window"], Float[Array, "side side hidden"]]:
    """Returns the first layer at some spots, as a matrix and as each window's biases.

    A spot outside the panel is the second layer's padding. Its bias of minus infinity makes
    it zero after the ReLU.
    """
    matrix = _at_taps(weights[: len(TAPS)], _FIRST_TAPS[spots])
    places = np.arange(-1, first_side - 1, 2)[:, None] + np.arange(3)
    exists = (places >= 0) & (places < first_side)
    rows, columns = np.array(_SPOTS)[spots].T
    inside = exists[:, None, rows] & exists[None, :, columns]
    biases = jnp.where(inside[..., None], weights[None, None, None, -1] / UNIT, -jnp.inf)
    return (
        rearrange(matrix, "spot pixel channel -> (spot channel) pixel"),
        rearrange(biases, "row column spot channel -> row column (spot channel)"),
    )


def _at_taps(weights: Float[Array, " tap *shape"], taps: np.ndarray) -> Array:
    return jnp.concatenate([weights, jnp.zeros_like(weights[:1])])[taps]
