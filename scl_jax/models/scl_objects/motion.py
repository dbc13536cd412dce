"""Scores objects that step around the slots of their part, which no single feature shows."""

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from einops import rearrange
from jaxtyping import Array, Float, Integer

from scl_jax.core.geometry import CONTEXT
from scl_jax.models.scl_objects.lines import quarter_turn
from scl_jax.models.scl_objects.parts import PARTS
from scl_jax.models.scl_objects.scenes import Scenes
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
    edges = rearrange(scenes.line, "batch panel edge 1 -> panel edge 1 batch")
    left, right, turned = edges[LEFT], edges[RIGHT], quarter_turn()
    differences = jnp.stack([left - right[:, turned], left[:, turned] - right], axis=1)
    return abs(differences).sum(2)


def _distances(scenes: Scenes, order: int) -> Integer[Array, "pair step part batch"]:
    """Counts the places in which each panel differs from its left neighbour, moved on by a step."""
    fields = scenes.place[..., order], scenes.places[..., order], scenes.part[..., 0]
    place, places, part, is_object = (
        rearrange(x.astype(int), "batch panel object -> panel 1 object batch")
        for x in (*fields, scenes.circle[..., 2] > 0)
    )
    is_member = (part == np.arange(PARTS)[None, :, None, None]) * is_object
    is_placed = is_member * (place >= 0)
    sets = jnp.bitwise_or.reduce(is_placed << place.clip(0, _BITS), axis=2)
    strays = (is_member - is_placed).sum(2)
    length = (places * is_member)[:CONTEXT].max((0, 2)).clip(1, _BITS)[None]

    distances = []
    for step in STEPS:
        left, turn = sets[LEFT], step % length
        moved = ((left << turn) | (left >> (length - turn))) & ((1 << length) - 1)
        distance = jnp.bitwise_count(moved ^ sets[RIGHT]) + strays[RIGHT]
        distances.append(jnp.where((2 * abs(step) < length) & (length < _BITS), distance, _NEVER))
    return jnp.stack(distances, axis=1)
