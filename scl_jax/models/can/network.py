"""What the three uses of CAN share: its settings, its two stacks of levels, and its latent."""

from collections.abc import Sequence
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Bool, Float, Integer

from scl_jax.core.errors import UserError
from scl_jax.models.can.levels import Level, Memory, States, normalised
from scl_jax.models.registry import check_choices, check_positive

Mask = Bool[Array, "batch position"]

_ENCODER, _DECODER = 0, 1  # The places of the two stacks in the table of primitives.


class Terms(NamedTuple):
    """The objective's two terms for each example, and whether its likeliest output is right."""

    nll: Float[Array, " batch"]
    kl: Float[Array, " batch"]
    correct: Float[Array, " batch"]


def kl_from_prior(
    mean: Float[Array, "*batch latent"], log_variance: Float[Array, "*batch latent"]
) -> Float[Array, "*batch"]:
    """KL(N(μ, σ²) ‖ N(0, I)) = ½ Σ (μ² + σ² - 1 - log σ²)."""
    return (mean**2 + jnp.expm1(log_variance) - log_variance).sum(-1) / 2


def pooled(x: States, mask: Mask) -> Float[Array, "batch width"]:
    """Averages over the real positions."""
    return (x * mask[..., None]).sum(1) / mask.sum(1, keepdims=True).clip(1)


class Posterior(nn.Module):
    """q(z | x, y), a diagonal Gaussian. Its weights are φ, and all others θ."""

    latent: int

    @nn.compact
    def __call__(
        self, x: Float[Array, "batch width"], y: Float[Array, "batch target"]
    ) -> tuple[Float[Array, "batch latent"], Float[Array, " batch"]]:
        """Returns a reparameterised sample, and the KL."""
        hidden = nn.relu(nn.Dense(x.shape[-1])(jnp.concatenate([x, y], axis=-1)))
        mean, log_variance = jnp.split(nn.Dense(2 * self.latent)(hidden), 2, axis=-1)
        noise = jax.random.normal(self.make_rng("dropout"), mean.shape)
        return mean + jnp.exp(log_variance / 2) * noise, kl_from_prior(mean, log_variance)


class Network(nn.Module):
    """An encoder and a decoder of `levels` levels each. A subclass adds inputs and outputs.

    Attributes:
      width: The network's width.
      levels: The number of levels in each stack.
      primitives: K, the number of primitives of a level.
      heads: The number of attention heads.
      latent: The size of z.
      dropout: The dropout rate.
      hierarchy: False gives all levels of a stack the same primitives.
      variational: False leaves out z.
      transformer: True is the baseline, a Transformer with MLPs and no z.
      mlp_ratio: Those MLPs' width, over `width`. On SCAN, 2.35 gives CAN's size.
      beta: The final weight of the KL term.
      anneal: The share of the run over which that weight rises.
      updates: `joint`, or `alternating` between the posterior and the rest.
    """

    width: int = 128
    levels: int = 3
    primitives: int = 64
    heads: int = 4
    latent: int = 16
    dropout: float = 0.0
    hierarchy: bool = True
    variational: bool = True
    transformer: bool = False
    mlp_ratio: float = 4.0
    beta: float = 1.0
    anneal: float = 0.15
    updates: str = "joint"
    dtype: DTypeLike = jnp.float32

    def __post_init__(self) -> None:
        check_positive(self, "width", "levels", "primitives", "heads", "latent")
        check_choices(self, updates=("joint", "alternating"))
        if self.width % self.heads:
            raise UserError(f"model.heads must divide the width {self.width}, not {self.heads}.")
        if not 0 <= self.dropout < 1:
            raise UserError(f"model.dropout must be from 0 to below 1, not {self.dropout}.")
        if not 0 <= self.anneal <= 1:
            raise UserError(f"model.anneal must be from 0 to 1, not {self.anneal}.")
        if not self.beta >= 0:  # NaN is refused too.
            raise UserError(f"model.beta must be 0 or more, not {self.beta}.")
        if not self.mlp_ratio > 0:
            raise UserError(f"model.mlp_ratio must be above 0, not {self.mlp_ratio}.")
        if self.updates == "alternating" and not self.has_latent:
            raise UserError("model.updates=alternating needs the variational model's posterior.")
        super().__post_init__()

    @property
    def has_latent(self) -> bool:
        """Whether there is a z."""
        return self.variational and not self.transformer

    def setup(self) -> None:
        mlp_width = max(round(self.mlp_ratio * self.width), 1)
        options = (self.width, self.heads, mlp_width, self.dropout, self.dtype)
        self.encoder = [Level(*options) for _ in range(self.levels)]
        self.decoder = [Level(*options) for _ in range(self.levels)]
        self.posterior = Posterior(self.latent)
        self.inject = nn.Dense(self.width, False, self.dtype, kernel_init=nn.initializers.zeros)
        if not self.transformer:
            # At unit scale: tiny keys would give even attention, and a constant output.
            shape = (2, self.levels if self.hierarchy else 1, self.primitives, self.width)
            self.tables = self.param("primitives", nn.initializers.normal(1), shape)

    def encode(self, h: States, mask: Mask, train: bool) -> States:
        """Adds absolute positions, and runs the encoder."""
        positions = jnp.arange(h.shape[1])
        frequencies = 100.0 ** -jnp.linspace(0, 1, (self.width + 1) // 2)
        angles = jnp.outer(positions, frequencies)
        waves = jnp.concatenate([jnp.sin(angles), jnp.cos(angles)], axis=1)[None, :, : self.width]
        h = (h + waves).astype(self.dtype)
        for index, level in enumerate(self.encoder):
            h, _ = level(h, mask, self._table(_ENCODER, index), train)
        return normalised(h)

    def remember(self, encoded: States, mask: Mask) -> list[Memory]:
        """Returns the encoder's keys and values for each level of the decoder."""
        return [level.cross.remember(encoded, mask) for level in self.decoder]

    def sample(
        self, x: Float[Array, "batch width"], y: Float[Array, "batch target"]
    ) -> tuple[Float[Array, "batch width"], Float[Array, " batch"]]:
        """Returns what a z from the posterior adds to the decoder's inputs, and the KL.

        Prediction takes z = 0, the prior's mean, which adds nothing.
        """
        if not self.has_latent:
            return jnp.zeros_like(x), jnp.zeros(len(x))
        z, kl = self.posterior(x, y)
        return self.inject(z), kl

    def decode(
        self,
        h: States,
        memories: Sequence[Memory],
        train: bool,
        caches: Sequence[Memory] | None = None,
        start: int | Integer[Array, ""] = 0,
    ) -> tuple[States, list[Memory]]:
        """Runs the causal decoder. With `caches`, `h` goes on from position `start`."""
        h = h.astype(self.dtype)
        mask = jnp.ones(h.shape[:2], bool)
        updated = []
        for index, (level, memory) in enumerate(zip(self.decoder, memories, strict=True)):
            cache = caches[index] if caches else None
            h, own = level(h, mask, self._table(_DECODER, index), train, memory, cache, start)
            updated.append(own)
        return normalised(h), updated

    def _table(self, stack: int, level: int) -> Float[Array, "primitive width"] | None:
        if self.transformer:
            return None
        return self.tables[stack, level if self.hierarchy else 0]
