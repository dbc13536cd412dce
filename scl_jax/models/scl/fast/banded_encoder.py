"""The authors' encoder with its first layer reshaped for tensor cores. It takes any pixels.

One input channel is too few for tensor cores. So eight neighbouring pixels count as eight
channels, and four neighbouring outputs as 64. Neither moves any data. The layer is then one
ordinary convolution with a banded kernel, into which cuDNN also takes the bias and the ReLU.
"""

import itertools
import operator

import jax
import jax.numpy as jnp
import numpy as np
from einops import rearrange
from jax.typing import DTypeLike
from jaxtyping import Array, Float, Real

from scl_jax.models.scl.encoder import ConvBlock, Encoder

# A patch is nine taps and a one, all over UNIT. The taps are ink, WHITE - grey, which is
# mostly zero and so sums accurately. Over a power of two it is exact in both 16-bit formats.
WHITE, UNIT = 255, 256
TAPS = tuple(itertools.product(range(3), range(3)))
_HIGHEST = jax.lax.Precision.HIGHEST

_OUTPUTS, _PIXELS = 4, 8  # In a group of neighbours.
_ENTRIES = range(len(TAPS) + 1)  # Of a patch.
# The moments are symmetric, so each pair of entries is multiplied only once.
_PAIRS = tuple(itertools.combinations_with_replacement(_ENTRIES, 2))
_PAIR_OF = np.array([[_PAIRS.index((min(i, j), max(i, j))) for j in _ENTRIES] for i in _ENTRIES])


class BandedEncoder(Encoder):
    """The folded first layer, without patches in memory."""

    def __call__(
        self, panels: Real[Array, "batch panel side side"], train: bool
    ) -> Float[Array, "batch panel channel location"]:
        flat = rearrange(panels, "batch panel row column -> (batch panel) row column")
        side, half = flat.shape[-1], (flat.shape[-1] + 1) // 2
        ink = padded_ink(flat, self.dtype)
        moments = patch_moments(ink, side) if train else None
        weights = fold_first_block(self.blocks[0], moments, len(flat) * half**2)
        y = jax.lax.conv_general_dilated(
            rearrange(ink, "panel row (group pixel) -> panel row group pixel", pixel=_PIXELS),
            _banded(weights[:-1]).astype(self.dtype),
            window_strides=(2, 1),
            padding="VALID",
            dimension_numbers=("NHWC", "HWIO", "NHWC"),
        )
        bias = jnp.tile(weights[-1] / UNIT, _OUTPUTS).astype(self.dtype)
        x = _relu(y + bias[None, None, None])
        x = rearrange(
            x, "panel row group (output c) -> panel row (group output) c", output=_OUTPUTS
        )
        return self.remaining_blocks(x[:, :, :half], 1, train, len(panels))

    def remaining_blocks(
        self, x: Float[Array, "panels rows columns inputs"], start: int, train: bool, batch: int
    ) -> Float[Array, "batch panel channel location"]:
        """Applies the blocks from `start` on, to the panels of all problems in a row."""
        for block in self.blocks[start:]:
            x = block(x, train)
        return rearrange(x, "(batch panel) r c channel -> batch panel channel (r c)", batch=batch)


def fold_first_block(
    block: ConvBlock, moments: Float[Array, "10 10"] | None, count: int
) -> Float[Array, "10 channel"]:
    """Returns the first block, normalisation included, as one matrix on scaled ink patches.

    The first convolution is linear in its 3x3 patches p, so its mean and variance are w·mean(p)
    and wᵀ cov(p) w. So the network's largest activation is never read for statistics. All the
    fast forms of the encoder begin like this.
    """
    taps = len(TAPS)
    kernel = block.kernel.reshape(taps, -1)
    on_ink, on_white = -UNIT * kernel, WHITE * kernel.sum(0)
    if moments is None:
        gain, shift = block.running_affine()
    else:
        moments = block.average(moments) / float(count)
        mean = moments[taps, :taps] * UNIT
        covariance = moments[:taps, :taps] - jnp.outer(mean, mean)
        var = jnp.einsum("ic,ij,jc->c", on_ink, covariance, on_ink, precision=_HIGHEST)
        gain, shift = block.batch_affine((mean[:, None] * on_ink).sum(0) + on_white, var, count)
    return jnp.vstack([on_ink * gain[None], (on_white * gain + shift) * UNIT])


def padded_ink(
    panels: Real[Array, "panel side side"], dtype: DTypeLike
) -> Float[Array, "panel rows columns"]:
    """Returns the first layer's input, with its padding."""
    right = _PIXELS - 1 + -panels.shape[-1] % _PIXELS  # Fills the last group, and one more.
    ink = (WHITE - jnp.pad(panels, ((0, 0), (1, 1), (1, right)))).astype(dtype) / UNIT
    return jax.lax.optimization_barrier(ink)  # Or XLA would make it again for each tap.


def _banded(taps: Float[Array, "9 channel"]) -> Float[Array, "3 2 pixel outputs"]:
    """Returns the kernel from two groups of pixels to a group of outputs."""
    kernel = taps.reshape(3, 3, -1)
    shifted = [
        jnp.pad(kernel, ((0, 0), (2 * k, 2 * _PIXELS - 3 - 2 * k), (0, 0))) for k in range(_OUTPUTS)
    ]
    return jnp.concatenate(shifted, axis=-1).reshape(3, 2, _PIXELS, -1)


def patch_moments(ink: Float[Array, "panel rows columns"], side: int) -> Float[Array, "10 10"]:
    """Returns the sum of p pᵀ over the first layer's patches p, in one pass over the ink."""
    taps = [ink[:, i : i + side : 2, j : j + side : 2].astype(jnp.float32) for i, j in TAPS]
    taps.append(jnp.full_like(taps[0], 1 / UNIT))
    products = [taps[i] * taps[j] for i, j in _PAIRS]
    zeros = [np.float32(0)] * len(products)
    # A sum for each panel keeps the GPU full. float32's accuracy needs one a row.
    axes = (2,) if ink.dtype == jnp.float32 else (1, 2)
    parts = jax.lax.reduce(products, zeros, lambda a, b: [*map(operator.add, a, b)], axes)
    of_panels = jnp.stack(parts).reshape(len(_PAIRS), len(ink), -1).sum(2)
    return of_panels.sum(1)[_PAIR_OF]


@jax.custom_jvp
def _relu(x: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """Its gradient needs only its output, so its input is never stored."""
    return jnp.maximum(x, 0)


# XLA would turn `output > 0` back into `x > 0`.
_relu.defjvps(lambda tangent, output, x: jnp.where(output != 0, tangent, 0))
