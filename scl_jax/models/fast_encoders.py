"""Faster forms of the authors' encoder, for GPUs and for CPUs. They compute the same thing.

Both fold the first BatchNorm into the first convolution. That layer is linear in its 3x3
patches p, so its mean and variance are w·mean(p) and wᵀ cov(p) w, and the largest activation
of the network is never read for statistics.
"""

import functools
import itertools
from collections.abc import Callable

import flax.linen as nn
import jax
import jax.numpy as jnp
from einops import rearrange
from jax.typing import DTypeLike
from jaxtyping import Array, Float, Real

from scl_jax.models.encoder import ConvBlock, Encoder

_TAPS = tuple(itertools.product(range(3), range(3)))
_WHITE = 255
_UNIT = 256  # Ink over a power of two is exact in both 16-bit formats.
_CHUNK = 8
_HIGHEST = jax.lax.Precision.HIGHEST


class FoldedEncoder(Encoder):
    """For GPUs: the folded first layer as a matrix product, then the library's convolutions."""

    def __call__(
        self, panels: Real[Array, "batch panel side side"], train: bool
    ) -> Float[Array, "batch panel channel location"]:
        flat = rearrange(panels, "batch panel row column -> (batch panel) row column")
        patches = jax.vmap(lambda panel: jnp.stack(_ink_patches(panel, self.dtype), -1))(flat)
        moments = None
        if train:  # A product for each panel keeps the sums short, and the GPU full.
            moments = jnp.einsum(
                "nrci,nrcj->nij",
                patches,
                patches,
                precision=_HIGHEST,
                preferred_element_type=jnp.float32,
            ).sum(0)
        weights = _fold(self.blocks[0], moments, patches.size // 10)
        x = nn.relu(patches @ weights.T.astype(self.dtype))
        for block in self.blocks[1:]:
            x = block(x, train)
        return rearrange(x, "(batch panel) r c channel -> batch panel channel (r c)", panel=16)


class BlockedEncoder(Encoder):
    """For CPUs: convolutions as matrix products, on few enough panels to stay in the cache.

    Activations are (chunk, channel, row, column, panel), so a strided slice copies whole
    vectors. Only each convolution's raw output goes to memory. The first layer, and the
    patches of the others, are computed again in the backward pass.
    """

    def __call__(
        self, panels: Real[Array, "batch panel side side"], train: bool
    ) -> Float[Array, "batch panel channel location"]:
        def patches_of(chunk: Array) -> Array:
            return jnp.stack(_ink_patches(chunk, self.dtype))

        def moments_of(chunk: Array) -> Array:
            patches = patches_of(chunk).reshape(10, -1)
            return jnp.matmul(patches, patches.T, preferred_element_type=jnp.float32)

        x = rearrange(panels, "batch (k n) row column -> (batch k) row column n", n=_CHUNK)
        moments = jax.lax.map(moments_of, x).sum(0) if train else None
        count = len(panels) * 16 * ((panels.shape[-1] + 1) // 2) ** 2
        weights = _fold(self.blocks[0], moments, count).astype(self.dtype)

        def first(chunk: Array) -> Array:
            return nn.relu(jnp.tensordot(weights, patches_of(chunk), 1))

        activate: Callable[[Array], Array] = first
        for block in self.blocks[1:]:
            x = _convolve_chunks(activate, block.kernel.astype(self.dtype), x)
            if train:
                mean, square = block.average(_channel_moments(x))
                affine = block.batch_affine(mean, square - mean**2, x.size // block.channels)
            else:
                affine = block.running_affine()
            activate = functools.partial(_normalise, *affine)
        return rearrange(
            activate(x), "(batch k) channel r c n -> batch (k n) channel (r c)", k=16 // _CHUNK
        )


def _taps(padded: Array, axis: int) -> list[Array]:
    """Returns the nine slices of stride 2, where rows are at `axis` and columns next."""
    rows, columns = (size - 2 for size in padded.shape[axis : axis + 2])
    return [
        jax.lax.slice_in_dim(
            jax.lax.slice_in_dim(padded, i, i + rows, 2, axis), j, j + columns, 2, axis + 1
        )
        for i, j in _TAPS
    ]


def _ink_patches(pixels: Real[Array, "row column ..."], dtype: DTypeLike) -> list[Array]:
    """Returns the nine taps as ink, which is mostly zero and so sums accurately, then ones."""
    padded = jnp.pad(pixels, [(1, 1), (1, 1)] + [(0, 0)] * (pixels.ndim - 2))
    taps = [(_WHITE - tap.astype(dtype)) / _UNIT for tap in _taps(padded, 0)]
    return [*taps, jnp.ones_like(taps[0])]


def _fold(
    block: ConvBlock, moments: Float[Array, "10 10"] | None, count: int
) -> Float[Array, "channel 10"]:
    """Returns the first block, normalisation included, as one matrix on ink patches."""
    kernel = block.kernel.reshape(9, -1)
    on_ink, on_white = -_UNIT * kernel, _WHITE * kernel.sum(0)
    if moments is None:
        gain, shift = block.running_affine()
    else:
        moments = block.average(moments) / float(count)
        mean = moments[9, :9]
        covariance = moments[:9, :9] - jnp.outer(mean, mean)
        var = jnp.einsum("ic,ij,jc->c", on_ink, covariance, on_ink, precision=_HIGHEST)
        gain, shift = block.batch_affine((mean[:, None] * on_ink).sum(0) + on_white, var, count)
    return jnp.vstack([on_ink * gain, on_white * gain + shift]).T


def _normalise(gain: Array, shift: Array, x: Float[Array, "... channel row column n"]) -> Array:
    return nn.relu(x * gain[:, None, None, None] + shift[:, None, None, None]).astype(x.dtype)


def _channel_moments(x: Float[Array, "chunk channel row column n"]) -> Float[Array, "2 channel"]:
    """Sums in short stages, which keeps float32 accurate over millions of values."""
    x = x.astype(jnp.float32)
    return jnp.stack([power.mean(2).mean(2).mean((0, 2)) for power in (x, x * x)])


def _convolve_chunks(activate: Callable[[Array], Array], kernel: Array, chunks: Array) -> Array:
    matrix = kernel.reshape(-1, kernel.shape[-1]).T

    @functools.partial(jax.checkpoint, prevent_cse=False)
    def convolve(chunk: Array) -> Array:
        x = activate(chunk)
        return jnp.tensordot(matrix, _patches(x, x.shape[1]), 1)

    return jax.lax.map(convolve, chunks)


@functools.partial(jax.custom_vjp, nondiff_argnums=(1,))
def _patches(x: Array, side: int) -> Array:
    """(channel, side, side, panel) -> (tap and channel, row, column, panel)."""
    return jnp.concatenate(_taps(jnp.pad(x, ((0, 0), (1, 1), (1, 1), (0, 0))), 1))


def _patches_backward(side: int, unused: None, gradient: Array) -> tuple[Array]:
    """Adds the taps into even and odd phases, where autodiff would pad between pixels."""

    def interleave(before: Array, middle: Array, after: Array, axis: int) -> Array:
        shift = [(-1, 1, 0) if other == axis else (0, 0, 0) for other in range(4)]
        odd = after + jax.lax.pad(before, jnp.zeros((), before.dtype), shift)
        both = jnp.stack([middle, odd], axis + 1)
        return jax.lax.slice_in_dim(jax.lax.collapse(both, axis, axis + 2), 0, side, axis=axis)

    taps = jnp.split(gradient, 9)
    rows = [interleave(*taps[start : start + 3], 2) for start in (0, 3, 6)]
    return (interleave(*rows, 1),)


_patches.defvjp(lambda x, side: (_patches(x, side), None), _patches_backward)
