"""Finds a problem's slots: the places at which the objects of its context recur.

Only the context is read, so that no candidate's score depends on another candidate.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Integer

SLOTS = 12
NO_SLOT = -1  # Of an object at a place that the context never fills.

# Objects share a slot if they lie within this fraction of the panel, or of their radius, of it.
_REACH, _REACH_IN_RADII = 0.065, 0.5
_FAR = 10.0  # Farther than anything in a panel.


class Slots(NamedTuple):
    """The mean circle of each slot, or zeros, and whether its objects lie around others."""

    circles: Float[Array, "slot 3"]
    is_outer: Bool[Array, " slot"]


def find_slots(circles: Float[Array, "object 3"], is_outer: Bool[Array, " object"]) -> Slots:
    """Clusters the context's objects by mean shift, from the most crowded place on."""
    near = _distances(circles, is_outer, Slots(circles, is_outer)) < _reach(circles)[None]

    def take_one(free: Bool[Array, " object"], _: None) -> tuple[Array, Slots]:
        leader = jnp.argmax(free * (near & free[None]).sum(1))
        members = near[:, leader] & free
        for _again in range(2):
            circle = (members[:, None] * circles).sum(0) / jnp.maximum(members.sum(), 1)
            slot = Slots(circle[None], is_outer[leader][None])
            members = (_distances(circles, is_outer, slot)[:, 0] < _reach(circle)) & free
        return free & ~members, Slots(circle, is_outer[leader])

    return jax.lax.scan(take_one, circles[:, 2] > 0, length=SLOTS)[1]


def nearest_slots(
    circles: Float[Array, "object 3"], is_outer: Bool[Array, " object"], slots: Slots
) -> tuple[Integer[Array, " object"], Bool[Array, " object"]]:
    """Returns the slot that is nearest to each object, and whether the object is in it."""
    distances = _distances(circles, is_outer, slots)
    nearest = distances.argmin(1)
    return nearest, distances.min(1) < _reach(slots.circles)[nearest]


def _reach(circles: Float[Array, "*shape 3"]) -> Float[Array, "*shape"]:
    return jnp.maximum(_REACH, _REACH_IN_RADII * circles[..., 2])


def _distances(
    circles: Float[Array, "object 3"], is_outer: Bool[Array, " object"], slots: Slots
) -> Float[Array, "object slot"]:
    distances = jnp.linalg.norm(circles[:, None, :2] - slots.circles[None, :, :2], axis=-1)
    is_missing = (circles[:, None, 2] == 0) | (slots.circles[None, :, 2] == 0)
    return distances + (is_outer[:, None] != slots.is_outer[None]) + _FAR * is_missing
