"""The authors' relation networks, with their first layer split. All fast forms use this.

The first layer is linear, so it is the sum of the context's share, which is the same for all
candidates, and the candidate's. No completed matrix is ever stored. The networks run together
under `vmap`, which on a GPU takes a fifth of the kernels.
"""

from collections.abc import Sequence
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from einops import rearrange, repeat
from jax.typing import DTypeLike
from jaxtyping import Array, Float


def split_relations(
    mlps: Sequence[Any], features: Float[Array, "batch panel feature"], cells: int, dtype: DTypeLike
) -> Float[Array, "batch candidate feature relation"]:
    """Applies the parameters of each network's MLP to each feature's values in so many cells."""
    stacked = jax.tree.map(lambda *leaves: jnp.stack(leaves), *mlps)
    context, candidates = jnp.split(features, [cells - 1], axis=1)
    # With a context of its own, each network's products need no transposing.
    context = repeat(context, "batch panel f -> r (batch f) panel", r=len(mlps))
    candidates = rearrange(candidates, "batch candidate f -> candidate (batch f)")
    outputs = jax.vmap(_network, (0, 0, None, None))(stacked, context, candidates, dtype)
    return rearrange(outputs, "r candidate (batch f) -> batch candidate f r", batch=len(features))


def _network(
    mlp: Any,
    context: Float[Array, "head panel"],
    candidates: Float[Array, "candidate head"],
    dtype: DTypeLike,
) -> Float[Array, "candidate head"]:
    """Only the products take `dtype`, so that the backward pass does its long sums in float32."""
    first, second, third = (mlp[f"dense_{k}"] for k in range(3))
    begun = (context.astype(dtype) @ first["kernel"][:-1].astype(dtype)) + first["bias"][None]
    x = nn.relu(begun[None] + candidates[..., None] * first["kernel"][None, None, -1])
    # With two axes of rows, XLA would transpose them for the kernel's gradient.
    x = x.reshape(candidates.size, -1).astype(dtype) @ second["kernel"].astype(dtype)
    x = nn.relu(x.astype(jnp.float32) + second["bias"][None])
    return (x * third["kernel"].T).sum(-1).reshape(candidates.shape) + third["bias"][0]
