"""The first block with its BatchNorm folded away, as all fast forms of the encoder have it.

The first convolution is linear in its 3x3 patches p, so its mean and variance are w·mean(p)
and wᵀ cov(p) w, and the largest activation of the network is never read for statistics.
"""

import itertools

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from scl_jax.models.scl.encoder import ConvBlock

# A patch is nine taps and a one, all over UNIT. The taps are ink, WHITE - grey, which is
# mostly zero and so sums accurately. Over a power of two it is exact in both 16-bit formats.
WHITE, UNIT = 255, 256
TAPS = tuple(itertools.product(range(3), range(3)))
_HIGHEST = jax.lax.Precision.HIGHEST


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
