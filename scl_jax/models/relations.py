"""The relation networks of `scl_plus`.

Arrays here have their channels first and the batch last. On a CPU that makes every product,
backward ones included, a fast one, and lets elementwise work run along the long axis.
"""

from collections.abc import Sequence

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from scl_jax.models.scattering import over_heads

_SOFTNESS = 0.3  # Differences well below this count as none. Sharper tests learn more slowly.

Scores = Float[Array, "candidate head batch"]
Matches = Float[Array, "relation candidate head batch"]


class SharedMLP(nn.Module):
    """One MLP, scattered over every position of the axes after the first.

    It has no biases, which would make `vmap` transpose each activation. Constant inputs
    take their place.

    Attributes:
      last_scale: The standard deviation of the last layer's first weights. None is He's.
    """

    widths: Sequence[int]
    last_scale: float | None = None

    @nn.compact
    def __call__(self, x: Float[Array, " inputs *heads"]) -> Float[Array, " outputs *heads"]:
        y = x.reshape(len(x), -1)
        for index, width in enumerate(self.widths):
            scale = self.last_scale if index == len(self.widths) - 1 else None
            dense = _Linear(width, scale or (2 / len(y)) ** 0.5, name=f"dense_{index}")
            y = over_heads(dense, nn.relu(y) if index else y, axis=1)
        return y.reshape(-1, *x.shape[1:])


class RowInvariants(nn.Module):
    """Learns relations as quantities that are the same in every row.

    Relation k is a learned unit vector w_k on a row (a, b, c), as r_k = w_k · (a, b, |a - b|, c).
    A gate weighs the relations by how the two given rows compare. A candidate scores
    log Σ_k gate_k / (1 + u_k²), where u_k is how far it leaves its row's r_k from theirs.
    No rule of the data is built in: the vectors start at random.

    Attributes:
      relations: The number of learned quantities.
      set_rules: Adds what rules on sets of slots need: the term |a - b|, with which union
        and difference are linear, and gates that hear from the other slots.
    """

    relations: int
    set_rules: bool = True
    width: int = 32

    @nn.compact
    def __call__(
        self,
        features: Float[Array, "16 head batch"],
        kinds: Float[np.ndarray, "kind head"],
        peers: Float[np.ndarray, "group head"],
    ) -> tuple[Scores, Matches]:
        """`kinds` says what each head is, and `peers` which heads are slots of one grid."""
        z, level = _standardised(features)
        forms = self._forms()

        def begun(a: Array, b: Array) -> Array:
            terms = jnp.stack([a, b, abs(a - b)])
            return (forms[:, :3] @ terms.reshape(3, -1)).reshape(-1, *a.shape)

        last = forms[:, 3, None, None]
        first, second = (begun(z[k], z[k + 1]) + last * z[None, k + 2] for k in (0, 3))
        usual, gap = (first + second) / 2, jnp.log(abs(first - second) + _SOFTNESS)
        tags = jnp.broadcast_to(kinds[..., None], (*kinds.shape, z.shape[-1]))
        evidence = jnp.concatenate([gap, abs(usual), level, tags])
        hidden = nn.relu(SharedMLP((self.width,), name="evidence")(evidence))
        if self.set_rules:
            pooled = jnp.einsum("chb,gh->cgb", hidden, peers / peers.sum(1, keepdims=True))
            heard = SharedMLP((self.width,), 0.1, name="peers")(pooled)
            hidden = nn.relu(hidden + jnp.einsum("cgb,gh->chb", heard, peers))
        gate = SharedMLP((self.relations + 3,), 0.02, name="gate")(hidden)
        logits, none, sharpness, weight = jnp.split(gate, self.relations + np.arange(3))
        odds, no_rule = jnp.exp(logits.clip(-8, 8)), 10 * jnp.exp(none.clip(-8, 8))
        total = odds.sum(0, keepdims=True) + no_rule

        missing = usual - begun(z[6], z[7])
        precision = 1.5 * jnp.exp(sharpness.clip(-3, 3))
        u = (last[:, None] * z[None, 8:] - missing[:, None]) * precision[:, None]
        matches = (odds / total)[:, None] / (1 + u**2)
        floor = 0.1 * no_rule / total + 1e-3
        return jnp.log(matches.sum(0) + floor) * nn.softplus(weight), matches

    def _forms(self) -> Float[Array, "relation 4"]:
        free = self.param(
            "forms", lambda key: jax.random.uniform(key, (self.relations, 3), minval=-1)
        )
        scale = np.array([[1.5, 1.5, 0.45 * self.set_rules]], np.float32)
        forms = jnp.concatenate([free * scale, jnp.ones((self.relations, 1))], axis=1)
        return forms / jnp.linalg.norm(forms, axis=1, keepdims=True)


class NineScalars(nn.Module):
    """The paper's relation network: an MLP on a feature's nine values. An ablation here."""

    relations: int

    @nn.compact
    def __call__(
        self, features: Float[Array, "16 head batch"], kinds: np.ndarray, peers: np.ndarray
    ) -> tuple[Scores, Matches]:
        z, _ = _standardised(features)
        context = jnp.broadcast_to(z[:8, None], (8, *z[8:].shape))
        inputs = jnp.concatenate([context, z[None, 8:], jnp.ones_like(z[None, 8:])])
        outputs = SharedMLP((64, 32, self.relations), name="network")(inputs)
        return SharedMLP((1,), 0.05, name="score")(outputs)[0], outputs


class Motion(nn.Module):
    """Scores steady motion around cycles of windows, which no single feature shows.

    For each cycle and step, it measures how far each panel's presence is from that of the
    panel to its left, moved on by the step. Where that is small throughout the context, a
    candidate for which it is large loses score.
    """

    cycles: tuple[tuple[int, ...], ...]

    @nn.compact
    def __call__(self, presence: Float[Array, "16 window batch"]) -> Float[Array, "8 batch"]:
        before = presence[np.r_[0, 1, 3, 4, 6, [7] * 8]]
        after = presence[np.r_[1, 2, 4, 5, 7, 8:16]]
        distances = jnp.stack(
            [
                abs(before[:, np.roll(cycle, step)] - after[:, np.array(cycle)]).sum(1)
                for cycle in self.cycles
                for step in (1, -1, 2, -2)
                if 2 * abs(step) < len(cycle)
            ],
            axis=1,
        )
        strength, sharpness = jnp.exp(3 * self.param("gains", nn.initializers.zeros, (2,)))
        belief = strength * jnp.exp(-3 * sharpness * distances[:5].mean(0, keepdims=True))
        return -(belief * distances[5:]).sum(1)


def share_among_relations(
    gaps: Float[Array, " head"], changes: Float[Array, "head relation"]
) -> Float[Array, "head relation"]:
    """Splits each head's gap in score in proportion to how its relations' outputs change.

    Where the changes cancel, their sizes decide instead, so that the parts stay finite.
    """
    net, gross = changes.sum(1, keepdims=True), abs(changes).sum(1, keepdims=True)
    sizes = abs(changes) + 1e-30
    shares = jnp.where(abs(net) > gross / 10, changes / net, sizes / sizes.sum(1, keepdims=True))
    return gaps[:, None] * shares


class _Linear(nn.Module):
    width: int
    scale: float

    @nn.compact
    def __call__(self, x: Float[Array, " inputs"]) -> Float[Array, " outputs"]:
        return self.param("kernel", nn.initializers.normal(self.scale), (self.width, len(x))) @ x


def _standardised(
    features: Float[Array, "16 head batch"],
) -> tuple[Float[Array, "16 head batch"], Float[Array, "2 head batch"]]:
    """Returns features relative to their own context, and that context's mean and spread."""
    mean = features[:8].mean(0, keepdims=True)
    spread = jnp.sqrt(((features[:8] - mean) ** 2).mean(0, keepdims=True) + _SOFTNESS**2)
    return (features - mean) / spread, jnp.concatenate([mean, (jnp.log(spread) + 1) / 2])
