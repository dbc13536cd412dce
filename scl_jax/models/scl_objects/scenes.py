"""Arranges the objects that were found into slots, and the slots into parts. Nothing is learned.

Only the context decides these, so that no candidate's score depends on another candidate.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Integer

from scl_jax.core.geometry import CONTEXT
from scl_jax.models.scl_objects import polar
from scl_jax.models.scl_objects.lines import EDGES
from scl_jax.models.scl_objects.polar import HARMONICS, RINGS

SLOTS, PARTS = 12, 3  # The most in a problem.
OBJECTS = SLOTS  # The most in a panel.
NO_SLOT = -1  # Of an object at a place that the context never fills.

_LEVEL_IN_RADII = 1.0  # Slots this near to level are in one row, or one column.


class Scenes(NamedTuple):
    """The objects and the lines of each panel. It is a pytree, and may have a batch axis first.

    Attributes:
      circle: Each object's row, column and radius, as fractions of the panel. Zeros mean none.
      descriptor: Its harmonics.
      size: Its radius, over the mean radius of its part in the context.
      part: Its part.
      slot: Its slot, or `NO_SLOT`.
      place: Its number in its part's cycle, in reading order, or `NO_SLOT`. The first cycle has
        the slots that the context shows, and the second all crossings of their rows and columns.
      cycle_length: The number of places in each of those cycles.
      line: How surely each edge of the lattice has a line.
    """

    circle: Float[Array | np.ndarray, "*panel object 3"]
    descriptor: Float[Array | np.ndarray, "*panel object descriptor"]
    size: Float[Array | np.ndarray, "*panel object"]
    part: Integer[Array | np.ndarray, "*panel object"]
    slot: Integer[Array | np.ndarray, "*panel object"]
    place: Integer[Array | np.ndarray, "*panel object 2"]
    cycle_length: Integer[Array | np.ndarray, "*panel object 2"]
    line: Float[Array | np.ndarray, "*panel edge"]

    @property
    def is_object(self) -> Bool[Array | np.ndarray, "*panel object"]:
        """False where a panel has room for more objects than it has."""
        return self.circle[..., 2] > 0

    def in_16_bits(self) -> "Scenes":
        """Returns it at half the size, as training keeps it for each problem."""
        return self._cast(np.float16, np.int16)

    def in_32_bits(self) -> "Scenes":
        """Returns it in the types to compute with."""
        return self._cast(np.float32, np.int32)

    def _cast(self, floats: Any, integers: Any) -> "Scenes":
        return Scenes(*(x.astype(floats if x.dtype.kind == "f" else integers) for x in self))


class Slots(NamedTuple):
    """The mean circle of each slot, or zeros, and whether its objects lie around others."""

    circles: Float[Array, "slot 3"]
    is_outer: Bool[Array, " slot"]


def arrange(
    circles: Float[Array, "panel object 3"],
    descriptors: Float[Array, "panel object descriptor"],
    divide: bool = True,
    lines: Float[Array, "panel edge"] | None = None,
) -> Scenes:
    """Finds one problem's slots and parts. Without `divide`, all slots form one part."""
    is_object = circles[..., 2] > 0
    is_outer = jax.vmap(polar.contains)(circles).any(-1)
    slots = _find_slots(circles[:CONTEXT].reshape(-1, 3), is_outer[:CONTEXT].ravel())
    nearest, is_in = jax.vmap(_nearest_slots, (0, 0, None))(circles, is_outer, slots)
    slot = jnp.where(is_in, nearest, NO_SLOT)

    holds = slot[:CONTEXT, None] == np.arange(SLOTS)[None, :, None]  # (panel, slot, object)
    held = np.arange(CONTEXT)[:, None], holds.argmax(-1)
    part_of_slot = _find_parts(slots, holds.any(-1), circles[held][..., 2], descriptors[held])
    if not divide:
        part_of_slot = jnp.zeros_like(part_of_slot)
    part = part_of_slot[nearest]

    in_part = jax.nn.one_hot(part[:CONTEXT], PARTS) * is_object[:CONTEXT, :, None]
    usual = (in_part * circles[:CONTEXT, :, 2:]).sum((0, 1)) / in_part.sum((0, 1)).clip(1)
    centres = jnp.where(is_in[..., None], slots.circles[nearest], circles)[..., :2]
    is_peer = (part_of_slot[None] == np.arange(PARTS)[:, None]) & (slots.circles[None, :, 2] > 0)
    orders = jax.vmap(_places, (None, None, 0, 0))(centres, slots, is_peer, usual)
    place, cycle_length = (jnp.take_along_axis(x, part[None, ..., None], 0)[0] for x in orders)
    place = place.at[..., 0].set(jnp.where(is_in, place[..., 0], NO_SLOT))
    size = circles[..., 2] / usual[part].clip(1e-3)
    line = jnp.zeros((len(circles), EDGES)) if lines is None else lines
    return Scenes(circles, descriptors, size, part, slot, place, cycle_length, line)


def _places(
    centres: Float[Array, "panel object 2"],
    slots: Slots,
    is_member: Bool[Array, " slot"],
    radius: Float[Array, ""],
) -> tuple[Array, Array]:
    """Returns `place` and `cycle_length`, as if all objects were of one part."""

    def lines(axis: int) -> tuple[Array, Array, Array, Array]:
        """Returns the row of each slot and object, whether the object is in it, and how many."""
        at, tolerance = slots.circles[:, axis], _LEVEL_IN_RADII * radius
        follows = (abs(at[:, None] - at[None]) < tolerance) & is_member[None]
        leads = is_member & ~jnp.tril(follows, -1).any(1)
        gaps = jnp.concatenate([at, centres[..., axis].ravel()])[:, None] - at[None]
        line = (leads[None] & (gaps >= tolerance)).sum(1)
        is_on = (leads[None] & (abs(gaps) < tolerance)).any(1)
        own, is_on = (x[SLOTS:].reshape(centres.shape[:2]) for x in (line, is_on))
        return line[:SLOTS], own, is_on, leads.sum()

    row_of_slot, row, is_in_row, rows = lines(0)
    _, column, is_in_column, columns = lines(1)
    # A column is a fraction, so adding it to a row's number gives the reading order.
    keys = row_of_slot + slots.circles[:, 1]
    is_before = keys[None, None] < (row + centres[..., 1])[..., None] - 1e-4
    shown = (is_before & is_member[None, None]).sum(-1)
    crossing = jnp.where(is_in_row & is_in_column, row * columns + column, NO_SLOT)
    place = jnp.stack([shown, crossing], axis=-1)
    return place, jnp.broadcast_to(jnp.stack([is_member.sum(), rows * columns]), place.shape)


# Slots are the places at which the objects of the context recur.

# Objects share a slot if they lie within this fraction of the panel, or of their radius, of it.
_REACH, _REACH_IN_RADII = 0.065, 0.5
_FAR = 10.0  # Farther than anything in a panel.


def _find_slots(circles: Float[Array, "object 3"], is_outer: Bool[Array, " object"]) -> Slots:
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


def _nearest_slots(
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


# Parts are groups of slots, such as left and right, or outer and inner. Every division into at
# most three parts is scored, and the best is taken. The score says, as a log-likelihood, what makes
# slots belong together:
#
# - A part has an object in every panel.
# - Its objects in one panel tend to share their shade, their size and their outline.
# - Its slots lie near each other, and none lies inside another.

_ALIKE = 0.8  # The chance that a part's objects share any one trait in every panel.
_NOISE = np.array((0.04, 0.05, 0.25), np.float32)  # In shade, log radius and outline.
_AGREEMENT = np.log((8, 4, 4), dtype=np.float32)  # The log odds against agreeing by luck.
_DISAGREEMENT = -5  # The most that one pair of objects counts against a trait.
_COST_OF_A_PART = 1.0
_COST_OF_FULLNESS = 12.0  # Several slots that are never empty lose nothing by being divided.
_COST_OF_DISTANCE = 4.0  # For each slot, by its mean distance from the others of its part.
_COST_OF_SIZE, _USUAL_SIZE_RATIO = 10.0, 1.5
_FORBIDDEN = 100.0
_FAINT = 0.03  # The harmonics of a circle.

_FIRST, _SECOND = np.triu_indices(SLOTS, 1)  # Each pair of slots.


def _find_parts(
    slots: Slots,
    is_filled: Bool[Array, "panel slot"],
    radii: Float[Array, "panel slot"],
    descriptors: Float[Array, "panel slot descriptor"],
) -> Integer[Array, " slot"]:
    """Returns each slot's part. Outer parts come first, and the others in reading order."""
    members, divisions = _subsets(), _divisions()
    scores = _likeness(is_filled, _traits(radii, descriptors)) + _closeness(slots)
    counts = members @ is_filled.T.astype(jnp.float32)  # (subset, panel)
    scores -= _FORBIDDEN * (counts == 0).sum(1) + _COST_OF_A_PART
    is_always_full = (counts == (members @ is_filled.any(0))[:, None]).all(1)
    scores -= jnp.where(is_always_full & (counts[:, 0] > 1), _COST_OF_FULLNESS, 0)
    scores = jnp.where(counts.any(1), scores, 0)
    best = jnp.argmax(sum(scores[subsets] for subsets in divisions))
    chosen = jnp.asarray(members)[jnp.asarray(divisions)[:, best]] * is_filled.any(0)[None]

    row, column, _ = (chosen @ slots.circles / jnp.maximum(chosen.sum(1, keepdims=True), 1)).T
    order = row + column - _FORBIDDEN * (chosen @ slots.is_outer - (chosen.sum(1) == 0))
    return chosen[jnp.argsort(order)].argmax(0)


def _traits(
    radii: Float[Array, "panel slot"], descriptors: Float[Array, "panel slot descriptor"]
) -> list[Float[Array, "panel slot _"]]:
    rings = descriptors.reshape(*radii.shape, len(RINGS), len(HARMONICS))
    outline = rings[:, :, -3:, 1:].mean(2)
    outline /= jnp.linalg.norm(outline, axis=-1, keepdims=True) + _FAINT
    return [rings[:, :, 0, :1], jnp.log(radii + 1e-3)[..., None], outline]


def _likeness(
    is_filled: Bool[Array, "panel slot"], traits: list[Float[Array, "panel slot _"]]
) -> Float[Array, " subset"]:
    gaps = jnp.stack([jnp.linalg.norm(x[:, _FIRST] - x[:, _SECOND], axis=-1) for x in traits], -1)
    odds = jnp.maximum(_AGREEMENT[None, None] - (gaps / _NOISE[None, None]) ** 2 / 2, _DISAGREEMENT)
    evidence = jax.vmap(_over_members)(odds, is_filled).sum(0)
    return jnp.logaddexp(np.log(_ALIKE) + evidence, np.log(1 - _ALIKE)).sum(1)


def _closeness(slots: Slots) -> Float[Array, " subset"]:
    first, second = slots.circles[_FIRST], slots.circles[_SECOND]
    distance = jnp.linalg.norm(first[:, :2] - second[:, :2], axis=1)
    ratio = abs(jnp.log((first[:, 2] + 1e-3) / (second[:, 2] + 1e-3)))
    costs = _COST_OF_DISTANCE * distance
    costs += _COST_OF_SIZE * jnp.maximum(ratio - np.log(_USUAL_SIZE_RATIO), 0)
    costs += _FORBIDDEN * (slots.is_outer[_FIRST] != slots.is_outer[_SECOND])
    return -_over_members(costs[:, None], slots.circles[:, 2] > 0)[:, 0]


def _over_members(
    of_pairs: Float[Array, "pair x"], counts: Bool[Array, " slot"]
) -> Float[Array, "subset x"]:
    """Returns the mean over each subset's pairs, once for each of its slots but the first."""
    members = _subsets()
    pairs = members[:, _FIRST] * members[:, _SECOND]
    total = pairs @ (of_pairs * (counts[_FIRST] & counts[_SECOND])[:, None])
    return 2 * total / jnp.maximum(members @ counts.astype(jnp.float32), 1)[:, None]


@functools.cache
def _subsets() -> Float[np.ndarray, "subset slot"]:
    """Subset k has the slots whose bits are set in k."""
    return (np.arange(2**SLOTS)[:, None] >> np.arange(SLOTS) & 1).astype(np.float32)


@functools.cache
def _divisions() -> Integer[np.ndarray, "part division"]:
    """Returns the subsets of each division of the slots. Some may be empty."""
    divisions = np.zeros((1, PARTS), np.int32)
    for slot in range(SLOTS):
        grown = []
        for part in range(PARTS):  # A slot joins a part in use, or opens the next.
            allowed = divisions[divisions[:, part - 1] > 0] if part else divisions
            grown.append(allowed + (np.arange(PARTS) == part).astype(np.int32) * 2**slot)
        divisions = np.concatenate(grown)
    return divisions.T
