"""One level of CAN: a pre-norm Transformer block, with primitives in the place of its MLP."""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from einops import rearrange
from jax.typing import DTypeLike
from jaxtyping import Array, Bool, Float, Integer

States = Float[Array, "batch position width"]

_REACH = 16  # Offsets beyond this share one bias.


class Memory(NamedTuple):
    """Keys and values to attend to, and which of them are real."""

    keys: Float[Array, "batch head slot d"]
    values: Float[Array, "batch head slot d"]
    mask: Bool[Array, "batch slot"]


def normalised(x: Float[Array, "*batch width"]) -> Float[Array, "*batch width"]:
    """RMSNorm. A dense layer always follows, so it needs no gain of its own."""
    square = (x.astype(jnp.float32) ** 2).mean(-1, keepdims=True)
    return (x * jax.lax.rsqrt(square + 1e-6)).astype(x.dtype)


class PrimitiveAttention(nn.Module):
    """h_i = Σ_k α_ik W_v e_k, where α_i = softmax_k(W_q x_i · W_k e_k / √d)."""

    dtype: DTypeLike = jnp.float32

    @nn.compact
    def __call__(
        self, x: Float[Array, "*batch width"], primitives: Float[Array, "primitive width"]
    ) -> Float[Array, "*batch width"]:
        query, key, value = (
            nn.Dense(x.shape[-1], False, self.dtype, name=name)
            for name in ("query", "key", "value")
        )
        logits = query(x) @ key(primitives).T * x.shape[-1] ** -0.5
        weights = nn.softmax(logits.astype(jnp.float32))
        self.sow("intermediates", "usage", weights.reshape(-1, len(primitives)).mean(0))
        return weights.astype(self.dtype) @ value(primitives)


class Attention(nn.Module):
    """Multi-head attention. Given the queries' positions, it has a learned bias by offset."""

    width: int
    heads: int
    is_relative: bool
    dtype: DTypeLike

    def setup(self) -> None:
        self.query, self.key, self.value, self.out = (
            nn.Dense(self.width, False, self.dtype) for _ in range(4)
        )
        if self.is_relative:
            self.offsets = self.param(
                "offsets", nn.initializers.normal(1), (self.heads, 2 * _REACH + 1)
            )

    def remember(self, x: States, mask: Bool[Array, "batch position"]) -> Memory:
        """Returns the keys and values of some states."""
        return Memory(self._split(self.key(x)), self._split(self.value(x)), mask)

    def __call__(
        self, x: States, memory: Memory, start: int | Array = 0, is_causal: bool = False
    ) -> States:
        """`start` is the position of the first query."""
        queries = self._split(self.query(x)) * (self.width // self.heads) ** -0.5
        logits = (queries @ memory.keys.swapaxes(-1, -2)).astype(jnp.float32)
        offsets = jnp.arange(logits.shape[-1])[None] - (start + jnp.arange(x.shape[1]))[:, None]
        if self.is_relative:
            logits += self.offsets[None, :, offsets.clip(-_REACH, _REACH) + _REACH]
        allowed = memory.mask[:, None, None] & ((offsets <= 0) | (not is_causal))[None, None]
        weights = nn.softmax(jnp.where(allowed, logits, -1e9)).astype(self.dtype)
        return self.out(rearrange(weights @ memory.values, "b head p d -> b p (head d)"))

    def _split(self, x: States) -> Float[Array, "batch head position d"]:
        return rearrange(x, "b p (head d) -> b head p d", head=self.heads)


class Level(nn.Module):
    """Attends to its own positions, then to the encoder if any, then to the primitives.

    Attributes:
      mlp_width: The width of the MLP that runs if it is given no primitives, as in a Transformer.
    """

    width: int
    heads: int
    mlp_width: int
    dropout: float
    dtype: DTypeLike

    def setup(self) -> None:
        self.own = Attention(self.width, self.heads, True, self.dtype)
        self.cross = Attention(self.width, self.heads, False, self.dtype)
        self.compose = PrimitiveAttention(self.dtype)
        self.up = nn.Dense(self.mlp_width, False, self.dtype)
        self.down = nn.Dense(self.width, False, self.dtype)
        self.drop = nn.Dropout(self.dropout)

    def __call__(
        self,
        h: States,
        mask: Bool[Array, "batch position"],
        primitives: Float[Array, "primitive width"] | None,
        train: bool,
        encoded: Memory | None = None,
        cache: Memory | None = None,
        start: int | Integer[Array, ""] = 0,
    ) -> tuple[States, Memory]:
        """Returns the new states, and its own memory. That is `cache`, with `h` put at `start`."""
        x = normalised(h)
        own = self.own.remember(x, mask)
        if cache is not None:
            put = jax.lax.dynamic_update_slice_in_dim
            own = Memory(
                put(cache.keys, own.keys, start, axis=2),
                put(cache.values, own.values, start, axis=2),
                put(cache.mask, own.mask, start, axis=1),
            )
        h += self.drop(self.own(x, own, start, is_causal=encoded is not None), not train)
        if encoded is not None:
            h += self.drop(self.cross(normalised(h), encoded), not train)
        x = normalised(h)
        y = self.down(nn.relu(self.up(x))) if primitives is None else self.compose(x, primitives)
        return h + self.drop(y, not train), own
