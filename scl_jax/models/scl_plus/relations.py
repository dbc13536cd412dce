"""The relation networks of `scl_plus`.

Arrays here have their channels first and the batch last. On a CPU that makes every product,
backward ones included, a fast one, and lets elementwise work run along the long axis.
"""

import math
from collections.abc import Sequence
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from einops import einsum, repeat
from jaxtyping import Array, Float

from scl_jax.core.geometry import CANDIDATES, CONTEXT, PANELS, STANDARD
from scl_jax.models.scattering import over_heads

_SOFTNESS = 0.3  # Differences well below this count as none. Sharper tests learn more slowly.
_FORM_SCALES = (1.5, 1.5, 0.45)  # Of a form's weights on a, b and |a - b|. That on c is 1.
_LARGEST_LOGIT, _LARGEST_SHARPNESS = 8, 3  # They keep the exponentials finite.
_NO_RULE_ODDS = 10  # At the start, against 1 for each relation.
_NO_RULE_MATCH, _LEAST_MATCH = 0.1, 1e-3
_PRECISION = 1.5  # At the start: how sharply a candidate is compared with the given rows.
STEPS = (1, -1, 2, -2)  # By which objects move around a cycle of slots.
_GAIN_RATE, _MOTION_SHARPNESS = 3, 3

# The cells of each row. A relation is on three values, so there are three in a row.
_FIRST, _SECOND, _LAST = STANDARD.row_cells().tolist()
# The panels of each pair of neighbours in a row. The last pair has the missing cell, and so it
# comes once for each candidate.
_LEFT_CELLS = STANDARD.row_cells()[:, :-1].ravel()
_RIGHT_CELLS = STANDARD.row_cells()[:, 1:].ravel()
GIVEN_PAIRS = len(_LEFT_CELLS) - 1
LEFT = np.append(_LEFT_CELLS[:GIVEN_PAIRS], np.full(CANDIDATES, _LEFT_CELLS[-1]))
RIGHT = np.append(_RIGHT_CELLS[:GIVEN_PAIRS], np.arange(CONTEXT, PANELS))

Features = Float[Array, "panel head batch"]
ByRelation = Float[Array, "relation head batch"]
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
            scale = (2 / len(y)) ** 0.5
            if self.last_scale and index == len(self.widths) - 1:
                scale = self.last_scale
            if index > 0:
                y = nn.relu(y)
            y = over_heads(_Linear(width, scale, name=f"dense_{index}"), y, axis=1)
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
      anonymous: The gate is not told a head's kind or its mean, and a relation fits a slot only as
        well as it fits the worst of its peers. So it cannot treat any attribute differently.
      even_start: The vectors start evenly spread. At random, they may leave a gap around a rule,
        which few problems do not close.
    """

    relations: int
    set_rules: bool = True
    width: int = 32
    anonymous: bool = False
    even_start: bool = False

    @nn.compact
    def __call__(
        self,
        features: Features,
        kinds: Float[np.ndarray, "kind head"],
        peers: Float[np.ndarray, "group head"] | Float[Array, "group head batch"],
    ) -> tuple[Scores, Matches]:
        """`kinds` says what each head is, and `peers` which heads are slots of one grid.

        The peers are the same in all problems, unless they have an axis for the batch.
        """
        z, level = _standardised(features)
        forms = self._forms()
        weight_of_c = forms[:, -1, None, None]

        # 1. Each relation's value r_k in the two given rows.
        first = _without_c(forms, z, _FIRST) + weight_of_c * z[None, _FIRST[-1]]
        second = _without_c(forms, z, _SECOND) + weight_of_c * z[None, _SECOND[-1]]
        usual = (first + second) / 2
        gap = abs(first - second)
        if self.anonymous:
            gap = _worst_of_peers(gap, peers)
            level = level[1:]  # The spread stays, and the mean goes.
            kinds = np.ones_like(kinds[:1])
        disagreement = jnp.log(gap + _SOFTNESS)

        # 2. From those rows alone: which relation holds, how exactly, and whether it matters.
        tags = repeat(kinds, "kind head -> kind head batch", batch=z.shape[-1])
        evidence = jnp.concatenate([disagreement, abs(usual), level, tags])
        odds, odds_of_none, precision, importance = self._gate(evidence, peers)
        total = odds.sum(0, keepdims=True) + odds_of_none

        # 3. How far each candidate leaves the last row's r_k from the usual one.
        missing = usual - _without_c(forms, z, _LAST)
        supplied = weight_of_c[:, None] * z[None, CONTEXT:]
        u = (supplied - missing[:, None]) * precision[:, None]
        matches = (odds / total)[:, None] / (1 + u**2)
        floor = _NO_RULE_MATCH * odds_of_none / total + _LEAST_MATCH
        return jnp.log(matches.sum(0) + floor) * importance, matches

    def _forms(self) -> Float[Array, "relation 4"]:
        """Returns the unit vectors w_k."""
        shape = (self.relations, len(_FORM_SCALES))
        start = _evenly_spread if self.even_start else _at_random
        free = self.param("forms", start, shape)
        scales = np.array([_FORM_SCALES], np.float32)
        if not self.set_rules:
            scales[:, -1] = 0
        forms = jnp.concatenate([free * scales, jnp.ones((self.relations, 1))], axis=1)
        return forms / jnp.linalg.norm(forms, axis=1, keepdims=True)

    def _gate(self, evidence: Float[Array, "clue head batch"], peers: Any) -> tuple[Array, ...]:
        """Returns the odds of each relation and of none, a precision and an importance."""
        hidden = nn.relu(SharedMLP((self.width,), name="evidence")(evidence))
        if self.set_rules:
            axes = "group head batch" if peers.ndim == 3 else "group head"
            averaging = peers / peers.sum(1, keepdims=True).clip(1)
            pooled = einsum(hidden, averaging, f"unit head batch, {axes} -> unit group batch")
            heard = SharedMLP((self.width,), last_scale=0.1, name="peers")(pooled)
            heard = einsum(heard, peers, f"unit group batch, {axes} -> unit head batch")
            hidden = nn.relu(hidden + heard)
        gate = SharedMLP((self.relations + 3,), last_scale=0.02, name="gate")(hidden)
        logits, none, sharpness, importance = jnp.split(gate, self.relations + np.arange(3))
        odds = jnp.exp(logits.clip(-_LARGEST_LOGIT, _LARGEST_LOGIT))
        odds_of_none = _NO_RULE_ODDS * jnp.exp(none.clip(-_LARGEST_LOGIT, _LARGEST_LOGIT))
        precision = _PRECISION * jnp.exp(sharpness.clip(-_LARGEST_SHARPNESS, _LARGEST_SHARPNESS))
        return odds, odds_of_none, precision, nn.softplus(importance)


def _at_random(key: Array, shape: tuple[int, int]) -> Float[Array, "relation weight"]:
    return jax.random.uniform(key, shape, minval=-1)


def _evenly_spread(key: Array, shape: tuple[int, int]) -> Float[Array, "relation weight"]:
    """Draws the weights on a and b from the middle half of each cell of a square grid."""
    side = math.isqrt(shape[0])
    centres = (2 * np.array(list(np.ndindex(side, side))) + 1) / side - 1
    weights = _at_random(key, shape)
    on_grid = np.s_[: len(centres), :2]  # Any further relations stay random.
    return weights.at[on_grid].set(centres + weights[on_grid] / (2 * side))


def _worst_of_peers(gap: ByRelation, peers: Any) -> ByRelation:
    """Gives each head the largest gap in its group. A head that is in none keeps its own."""
    members = peers.reshape(1, *peers.shape[:2], -1)
    worst = (gap[:, None] * members).max(2, keepdims=True)
    return jnp.maximum(gap, (worst * members).sum(1))


def _without_c(forms: Float[Array, "relation 4"], z: Features, row: list[int]) -> ByRelation:
    """Returns the part of each r_k that the first two of a row's cells give."""
    a, b = z[row[0]], z[row[1]]
    terms = jnp.stack([a, b, abs(a - b)])
    return (forms[:, :-1] @ terms.reshape(len(terms), -1)).reshape(-1, *a.shape)


class RelationMLP(nn.Module):
    """The paper's relation network: an MLP on a feature's values in the cells. An ablation here."""

    relations: int

    @nn.compact
    def __call__(self, features: Features, kinds: Any, peers: Any) -> tuple[Scores, Matches]:
        z, _ = _standardised(features)
        candidates = z[None, CONTEXT:]
        context = repeat(z[:CONTEXT], "panel ... -> panel k ...", k=candidates.shape[1])
        inputs = jnp.concatenate([context, candidates, jnp.ones_like(candidates)])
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
    def __call__(self, presence: Float[Array, "panel window batch"]) -> Float[Array, "k batch"]:
        left, right = presence[LEFT], presence[RIGHT]
        errors = [
            left[:, np.roll(cycle, step)] - right[:, np.array(cycle)]
            for cycle in self.cycles
            for step in STEPS
            if 2 * abs(step) < len(cycle)
        ]
        distances = jnp.stack([abs(error).sum(1) for error in errors], axis=1)
        return steady_motion(distances, self.param("gains", nn.initializers.zeros, (2,)))


def steady_motion(
    distances: Float[Array, "pair motion *batch"], gains: Float[Array, "2"]
) -> Float[Array, " candidate *batch"]:
    """Scores the candidates, given how far each pair of neighbours is from each motion."""
    in_context, of_candidates = jnp.split(distances, [GIVEN_PAIRS])
    strength, sharpness = jnp.exp(_GAIN_RATE * gains)
    misfit = _MOTION_SHARPNESS * sharpness * in_context.mean(0, keepdims=True)
    return -(strength * jnp.exp(-misfit) * of_candidates).sum(1)


def share_among_relations(
    gaps: Float[Array, " head"], changes: Float[Array, "head relation"]
) -> Float[Array, "head relation"]:
    """Splits each head's gap in score in proportion to how its relations' outputs change.

    Where the changes cancel, their sizes decide instead, so that the parts stay finite.
    """
    sizes = abs(changes) + 1e-30
    net, gross = changes.sum(1, keepdims=True), sizes.sum(1, keepdims=True)
    cancels = abs(net) <= gross / 10
    return gaps[:, None] * jnp.where(cancels, sizes / gross, changes / net)


class _Linear(nn.Module):
    width: int
    scale: float

    @nn.compact
    def __call__(self, x: Float[Array, " inputs"]) -> Float[Array, " outputs"]:
        return self.param("kernel", nn.initializers.normal(self.scale), (self.width, len(x))) @ x


def _standardised(features: Features) -> tuple[Features, Float[Array, "2 head batch"]]:
    """Returns features relative to their own context, and that context's mean and spread."""
    mean = features[:CONTEXT].mean(0, keepdims=True)
    variance = ((features[:CONTEXT] - mean) ** 2).mean(0, keepdims=True)
    spread = jnp.sqrt(variance + _SOFTNESS**2)
    return (features - mean) / spread, jnp.concatenate([mean, (jnp.log(spread) + 1) / 2])
