"""Gathers the objects' attributes into single features, for each part and each slot.

Arrays have the batch last, as the relation networks take them.
"""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from einops import einsum, rearrange, repeat
from jaxtyping import Array, Float

from scl_jax.core.geometry import CONTEXT
from scl_jax.models.outputs import Head
from scl_jax.models.scl_objects.lines import EDGES
from scl_jax.models.scl_objects.parts import PARTS
from scl_jax.models.scl_objects.scenes import Scenes
from scl_jax.models.scl_objects.slots import NO_SLOT, SLOTS

_NO_SPREAD = 0.1  # Keeps the gradient finite where objects are alike.


class Heads(NamedTuple):
    """What the relation network is scattered over.

    Attributes:
      kinds: Each part's mean attributes; their spreads; its count; and whether each slot is
        filled, followed by whether each part has an object outside the slots.
      weights: 0 for the heads of a part or a slot that this problem does not have.
      peers: Which heads are the slots of each part.
    """

    kinds: list[Float[Array, "panel _ batch"]]
    weights: Float[Array, "head batch"]
    peers: Float[Array, "part head batch"]


def gather(
    scenes: Scenes, attributes: Float[Array, "attribute panel object batch"], lines: bool = False
) -> Heads:
    """Returns the heads, in the order of `names`."""
    radius, part, slot = (
        rearrange(x[..., -1], "batch panel object -> panel object batch")
        for x in (scenes.circle, scenes.part, scenes.slot)
    )
    in_part = jax.nn.one_hot(part.astype(int), PARTS, axis=1) * (radius > 0)[:, None]
    in_slot = jax.nn.one_hot(slot.astype(int), SLOTS, axis=1)
    count = in_part.sum(2)
    values = rearrange(attributes, "a panel object b -> panel 1 a object b")
    shares = (in_part / count[:, :, None].clip(1))[:, :, None]
    means = (values * shares).sum(3)
    variances = ((values - means[:, :, :, None]) ** 2 * shares).sum(3)
    spreads = jnp.sqrt(variances + _NO_SPREAD**2)
    means, spreads = (rearrange(x, "panel part a b -> panel (part a) b") for x in (means, spreads))
    strays = (in_part * (slot == NO_SLOT)[:, None]).sum(2)
    presence = jnp.concatenate([in_slot.sum(2), strays], axis=1).clip(max=1)

    is_used = count[:CONTEXT].max(0).clip(max=1)
    shared = einsum(in_part[:CONTEXT], in_slot[:CONTEXT], "p part o b, p slot o b -> part slot b")
    members = jnp.concatenate([shared > 0, np.eye(PARTS)[..., None] * is_used[None]], axis=1)
    is_group = count[:CONTEXT].max(0) > 1
    pooled = repeat(jnp.stack([is_used, is_group]), "x part b -> (x part a) b", a=len(attributes))
    if lines:  # They are one more part, with a count and slots, but no attributes.
        edges = rearrange(scenes.line, "batch panel edge 1 -> panel edge batch")
        count = jnp.concatenate([count, edges.sum(1, keepdims=True)], axis=1)
        has_lines = (count[:CONTEXT, -1:].max(0) > 0).astype(is_used.dtype)
        is_used = jnp.concatenate([is_used, has_lines])
        own = jnp.pad(has_lines.repeat(EDGES, 0), ((presence.shape[1], 0), (0, 0)))
        members = jnp.concatenate([jnp.pad(members, ((0, 0), (0, EDGES), (0, 0))), own[None]])
        presence = jnp.concatenate([presence, edges], axis=1)
    weights = jnp.concatenate([pooled, is_used, members.max(0)])
    peers = jnp.pad(members, ((0, 0), (len(pooled) + len(is_used), 0), (0, 0)))
    return Heads([means, spreads, count, 2 * presence], weights, peers)


def names(attributes: Sequence[str], lines: bool = False) -> list[Head]:
    """Names the heads of a model with these attributes."""
    parts = [f"part {k}" for k in range(PARTS)]
    each = [f"{attribute}, {part}" for part in parts for attribute in attributes]
    words = [*each, *(f"spread of {name}" for name in each)]
    words += [f"count, {part}" for part in parts + ["lines"] * lines]
    words += [f"presence, slot {k}" for k in range(SLOTS)]
    words += [f"presence outside the slots, {part}" for part in parts]
    words += [f"presence, line {k}" for k in range(EDGES)] * lines
    return [Head(name, feature) for feature, name in enumerate(words)]
