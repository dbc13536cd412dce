"""The relations on sets of slots, which no single feature shows: motion and analogy."""

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from einops import einsum, rearrange, reduce
from jaxtyping import Array, Float, Integer

from scl_jax.core.geometry import CONTEXT, STANDARD
from scl_jax.models.scl_objects.lines import quarter_turn
from scl_jax.models.scl_objects.scenes import PARTS, Scenes
from scl_jax.models.scl_plus.relations import GIVEN_PAIRS, LEFT, RIGHT, STEPS, steady_motion

_BITS = 24  # A set of places is a number with a bit for each. Cycles must be shorter than this.
_NEVER = 100  # The distance from a motion that a part has no room for.


class Motion(nn.Module):
    """As in `scl_plus`, but on cycles that were found in the problem itself.

    A context may leave a slot of a grid empty throughout. So the cycle runs over all crossings of
    a part's rows and columns, unless one over just the slots that are shown fits better.

    Attributes:
      lines: Whether the lines are one more part. They move by quarter turns of their lattice.
    """

    lines: bool = False

    @nn.compact
    def __call__(self, scenes: Scenes) -> Float[Array, "candidate part batch"]:
        shown, crossings = (_distances(scenes, order) for order in range(2))
        misfits = [x[:GIVEN_PAIRS].sum(0).min(0) for x in (shown, crossings)]
        distances = jnp.where((misfits[0] < misfits[1])[None, None], shown, crossings)
        gains = self.param("gains", nn.initializers.zeros, (2,))
        scores = steady_motion(distances.astype(jnp.float32), gains)
        if not self.lines:
            return scores
        return jnp.concatenate([scores, steady_motion(_turns(scenes), gains)], axis=1)


def _turns(scenes: Scenes) -> Float[Array, "pair turn 1 batch"]:
    """Counts the edges in which each panel differs from its left neighbour, turned either way."""
    edges = rearrange(scenes.line, "batch panel edge -> panel edge 1 batch")
    left, right, turned = edges[LEFT], edges[RIGHT], quarter_turn()
    differences = jnp.stack([left - right[:, turned], left[:, turned] - right], axis=1)
    return abs(differences).sum(2)


def _distances(scenes: Scenes, order: int) -> Integer[Array, "pair step part batch"]:
    """Counts the places in which each panel differs from its left neighbour, moved on by a step."""
    fields = scenes.place[..., order], scenes.cycle_length[..., order], scenes.part
    place, cycle_length, part, is_object = (
        rearrange(x.astype(int), "batch panel object -> panel 1 object batch")
        for x in (*fields, scenes.is_object)
    )
    is_member = (part == rearrange(np.arange(PARTS), "part -> 1 part 1 1")) * is_object
    is_placed = is_member * (place >= 0)
    sets = jnp.bitwise_or.reduce(is_placed << place.clip(0, _BITS), axis=2)
    strays = (is_member - is_placed).sum(2)
    length = (cycle_length * is_member)[:CONTEXT].max((0, 2)).clip(1, _BITS)[None]

    distances = []
    for step in STEPS:
        left, turn = sets[LEFT], step % length
        moved = ((left << turn) | (left >> (length - turn))) & ((1 << length) - 1)
        distance = jnp.bitwise_count(moved ^ sets[RIGHT]) + strays[RIGHT]
        distances.append(jnp.where((2 * abs(step) < length) & (length < _BITS), distance, _NEVER))
    return jnp.stack(distances, axis=1)


_GAIN_RATE = 3
_STRENGTH, _SHARPNESS, _CAUTION = 2.0, 3.0, 3.0  # At the start.


class Analogy(nn.Module):
    """Scores a part's slots by analogy: what followed from two panels once should follow again.

    Each slot of a given row is an example of how the first two panels decide the third. Where all
    examples agree, a candidate should too. That covers union and difference without knowing of
    them. It learns only how much to trust itself.
    """

    @nn.compact
    def __call__(
        self, filled: Float[Array, "panel slot batch"], members: Float[Array, "part slot batch"]
    ) -> Float[Array, "candidate part batch"]:
        gains = jnp.exp(_GAIN_RATE * self.param("gains", nn.initializers.zeros, (3,)))
        strength, sharpness, caution = gains * jnp.array([_STRENGTH, _SHARPNESS, _CAUTION])

        # The axes i, j and k are a slot's state, empty or filled, in the three panels of a row,
        # and s is the slot.
        states = jnp.stack([1 - filled, filled], axis=1)
        first, second, third = STANDARD.column_cells()
        cases = einsum(states[first], states[second], "row i s b, row j s b -> row i j s b")
        given, asked = cases[:-1], cases[-1]
        outcomes = einsum(given, states[third[:-1]], "row i j s b, row k s b -> i j k s b")
        table = einsum(outcomes, members, "i j k s b, part s b -> i j k part b")

        conflicts, usual = table.min(2).sum((0, 1)), table.max(2, keepdims=True)
        confirmations = (usual - 1).clip(0).sum((0, 1, 2))
        trust = jnp.exp(-sharpness * conflicts - caution / (confirmations + 0.1))

        # As einsums, the next two sums would round differently, and so change stored scores.
        is_unheard_of = rearrange((usual - table).clip(max=1), "i j k part b -> i j k part 1 b")
        members = rearrange(members, "part s b -> 1 1 1 part s b")
        asked = rearrange(asked, "i j s b -> i j 1 1 s b") * members
        costs = reduce(is_unheard_of * asked, "i j k part s b -> 1 k part s b", "sum")
        candidates = rearrange(states[CONTEXT:], "c k s b -> c k 1 s b")
        breaches = reduce(candidates * costs, "c k part s b -> c part b", "sum")
        return -strength * trust[None] * jnp.log1p(2 * breaches)
