"""Scores a part's slots by analogy: what followed from two panels once should follow again.

Each slot of a given row is an example of how the first two panels decide the third. Where all
examples agree, a candidate should too. That covers union and difference without knowing of them.
"""

import flax.linen as nn
import jax.numpy as jnp
from einops import einsum
from jaxtyping import Array, Float

from scl_jax.core.geometry import CONTEXT

_GAIN_RATE = 3
_STRENGTH, _SHARPNESS, _CAUTION = 2.0, 3.0, 3.0  # At the start.


class Analogy(nn.Module):
    """It learns only how much to trust itself."""

    @nn.compact
    def __call__(
        self, filled: Float[Array, "panel slot batch"], members: Float[Array, "part slot batch"]
    ) -> Float[Array, "candidate part batch"]:
        gains = jnp.exp(_GAIN_RATE * self.param("gains", nn.initializers.zeros, (3,)))
        strength, sharpness, caution = gains * jnp.array([_STRENGTH, _SHARPNESS, _CAUTION])

        states = jnp.stack([1 - filled, filled], axis=1)
        firsts, seconds, thirds = states[0:CONTEXT:3], states[1:CONTEXT:3], states[2:CONTEXT:3]
        cases = einsum(firsts, seconds, "row i slot b, row j slot b -> row i j slot b")
        outcomes = einsum(cases[:2], thirds, "row i j slot b, row k slot b -> i j k slot b")
        table = (outcomes[:, :, :, None] * members[None, None, None]).sum(-2)  # i j k part b

        conflicts, usual = table.min(2).sum((0, 1)), table.max(2)
        confirmations = (usual - 1).clip(0).sum((0, 1))
        trust = jnp.exp(-sharpness * conflicts - caution / (confirmations + 0.1))

        is_unheard_of = (usual[:, :, None] - table).clip(max=1)
        asked = cases[2][:, :, None, None] * members[None, None, None]  # i j 1 part slot b
        costs = (is_unheard_of[..., None, :] * asked).sum((0, 1))  # k part slot b
        breaches = (states[CONTEXT:, :, None] * costs[None]).sum((1, 3))
        return -strength * trust[None] * jnp.log1p(2 * breaches)
