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
from scl_jax.models.scl_objects import polar
from scl_jax.models.scl_objects.lines import EDGES
from scl_jax.models.scl_objects.scenes import NO_SLOT, PARTS, SLOTS, Scenes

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
    is_object, part, slot = (
        rearrange(x, "batch panel object -> panel object batch")
        for x in (scenes.is_object, scenes.part, scenes.slot)
    )
    in_part = jax.nn.one_hot(part, PARTS, axis=1) * is_object[:, None]
    in_slot = jax.nn.one_hot(slot, SLOTS, axis=1)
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
        edges = rearrange(scenes.line, "batch panel edge -> panel edge batch")
        count = jnp.concatenate([count, edges.sum(1, keepdims=True)], axis=1)
        has_lines = (count[:CONTEXT, -1:].max(0) > 0).astype(is_used.dtype)
        is_used = jnp.concatenate([is_used, has_lines])
        own = jnp.pad(has_lines.repeat(EDGES, 0), ((presence.shape[1], 0), (0, 0)))
        members = jnp.concatenate([jnp.pad(members, ((0, 0), (0, EDGES), (0, 0))), own[None]])
        presence = jnp.concatenate([presence, edges], axis=1)
    weights = jnp.concatenate([pooled, is_used, members.max(0)])
    peers = jnp.pad(members, ((0, 0), (len(pooled) + len(is_used), 0), (0, 0)))
    return Heads([means, spreads, count, 2 * presence], weights, peers)


def part_names(lines: bool) -> list[str]:
    """Names the parts. Any lines are the last."""
    parts = [f"part {k}" for k in range(PARTS)]
    return [*parts, "lines"] if lines else parts


def names(attributes: Sequence[str], lines: bool = False) -> list[Head]:
    """Names the heads of a model with these attributes."""
    parts = part_names(lines=False)
    each = [f"{attribute}, {part}" for part in parts for attribute in attributes]
    words = [*each, *(f"spread of {name}" for name in each)]
    words += [f"count, {part}" for part in part_names(lines)]
    words += [f"presence, slot {k}" for k in range(SLOTS)]
    words += [f"presence outside the slots, {part}" for part in parts]
    if lines:
        words += [f"presence, line {k}" for k in range(EDGES)]
    return [Head(name, feature) for feature, name in enumerate(words)]


# Rough measures of shade, size and corners, to which the attribute network adds what it learns.
# Answers can teach that two values differ without ever teaching their order, as when an attribute
# is always constant. A measure has an order and even steps from the start.

MEASURES = ("shade", "size", "corners")

_SHADE_GAIN, _SIZE_GAIN = 9, 6  # With them, a step that the eye notices is about 1, as in a count.
_INNER_RINGS, _OUTER_RINGS = np.s_[:2], np.s_[4:]
_CORNERS = polar.HARMONICS[2:]
_ROUND = 7  # Anything with more corners than a hexagon.
# A circle's harmonics stay below this, and below so much more over its radius in pixels.
_FAINT, _FAINT_IN_PIXELS = 0.02, 0.28


def measure(scenes: Scenes) -> Float[Array, "measure panel object batch"]:
    """Returns the measures of each object, in the order of `MEASURES`."""
    rings = rearrange(scenes.descriptor, "... (ring k) -> ring ... k", ring=len(polar.RINGS))
    shade = _SHADE_GAIN * (rings[_INNER_RINGS, ..., 0].mean(0) - 0.5)
    size = _SIZE_GAIN * (scenes.size - 1)

    # An n-gon answers most strongly at the n-th harmonic.
    strengths = jnp.sqrt((rings[_OUTER_RINGS, ..., 2:] ** 2).mean(0))
    faint = _FAINT + _FAINT_IN_PIXELS / (polar.SIDE * scenes.circle[..., 2]).clip(1)
    strongest = jnp.asarray(_CORNERS)[strengths.argmax(-1)].clip(max=_ROUND)
    corners = jnp.where(strengths.max(-1) > faint, strongest, _ROUND) - (_CORNERS[0] + _ROUND) / 2
    return jnp.moveaxis(jnp.stack([shade, size, corners]), 1, -1)
