"""The authors' encoder with its first BatchNorm folded away. It is the form for GPUs.

The first convolution is linear in its 3x3 patches p, so its mean and variance are w·mean(p)
and wᵀ cov(p) w, and the largest activation of the network is never read for statistics.
"""

import itertools

import flax.linen as nn
import jax
import jax.numpy as jnp
from einops import rearrange
from jax.typing import DTypeLike
from jaxtyping import Array, Float, Real

from scl_jax.models.scl.encoder import ConvBlock, Encoder

# A patch is nine taps and a one, all over UNIT. The taps are ink, WHITE - grey, which is
# mostly zero and so sums accurately. Over a power of two it is exact in both 16-bit formats.
WHITE, UNIT = 255, 256
TAPS = tuple(itertools.product(range(3), range(3)))
_HIGHEST = jax.lax.Precision.HIGHEST


class FoldedEncoder(Encoder):
    """The folded first layer as a matrix product, then the library's convolutions."""

    def __call__(
        self, panels: Real[Array, "batch panel side side"], train: bool
    ) -> Float[Array, "batch panel channel location"]:
        flat = rearrange(panels, "batch panel row column -> (batch panel) row column")
        patches = _patches(flat, self.dtype)
        moments = patch_moments(flat, self.dtype) if train else None
        weights = fold_first_block(self.blocks[0], moments, patches.size // 10)
        x = nn.relu(patches @ weights.astype(self.dtype))
        return self.remaining_blocks(x, 1, train, len(panels))

    def remaining_blocks(
        self, x: Float[Array, "panels rows columns inputs"], start: int, train: bool, batch: int
    ) -> Float[Array, "batch panel channel location"]:
        """Applies the blocks from `start` on, to the panels of all problems in a row."""
        for block in self.blocks[start:]:
            x = block(x, train)
        return rearrange(x, "(batch panel) r c channel -> batch panel channel (r c)", batch=batch)


def _patches(panels: Real[Array, "panel side side"], dtype: DTypeLike) -> Array:
    ink, side = WHITE - jnp.pad(panels, ((0, 0), (1, 1), (1, 1))), panels.shape[-1]
    taps = [ink[:, i : i + side : 2, j : j + side : 2] for i, j in TAPS]
    return jnp.stack([*taps, jnp.ones_like(taps[0])], axis=-1).astype(dtype) / UNIT


def patch_moments(
    panels: Real[Array, "panel side side"], dtype: DTypeLike
) -> Float[Array, "10 10"]:
    """Returns the sum of p pᵀ over the first layer's patches p."""
    patches = _patches(panels, dtype)
    # A product for each panel keeps the GPU full. float32's accuracy needs one a row.
    parts = "nr" if patches.dtype == jnp.float32 else "n"
    moments = jnp.einsum(
        f"nrci,nrcj->{parts}ij",
        patches,
        patches,
        precision=_HIGHEST,
        preferred_element_type=jnp.float32,
    )
    return len(moments) * moments.reshape(len(moments), -1, 10, 10).sum(1).mean(0)


def fold_first_block(
    block: ConvBlock, moments: Float[Array, "10 10"] | None, count: int
) -> Float[Array, "10 channel"]:
    """Returns the first block, normalisation included, as one matrix on scaled ink patches."""
    kernel = block.kernel.reshape(9, -1)
    on_ink, on_white = -UNIT * kernel, WHITE * kernel.sum(0)
    if moments is None:
        gain, shift = block.running_affine()
    else:
        moments = block.average(moments) / float(count)
        mean = moments[9, :9] * UNIT
        covariance = moments[:9, :9] - jnp.outer(mean, mean)
        var = jnp.einsum("ic,ij,jc->c", on_ink, covariance, on_ink, precision=_HIGHEST)
        gain, shift = block.batch_affine((mean[:, None] * on_ink).sum(0) + on_white, var, count)
    return jnp.vstack([on_ink * gain[None], (on_white * gain + shift) * UNIT])
