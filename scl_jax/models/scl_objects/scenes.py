"""The first stage of `scl_objects`: from panels to objects, with their slots and parts."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from scl_jax.core.geometry import CONTEXT
from scl_jax.models.scl_objects import description
from scl_jax.models.scl_objects.parts import PARTS, find_parts
from scl_jax.models.scl_objects.slots import NO_SLOT, SLOTS, Slots, find_slots, nearest_slots

OBJECTS = SLOTS  # The most in a panel.
_LEVEL_IN_RADII = 1.0  # Slots this near to level are in one row, or one column.


class Scenes(NamedTuple):
    """What is known of each object. The axes before the last are those of panels and objects.

    Attributes:
      circle: Its row, column and radius, as fractions of the panel. Zeros mean no object.
      descriptor: Its harmonics.
      size: Its radius, over the mean radius of its part in the context.
      slot: Its slot, or `NO_SLOT`.
      place: Its number in its part, in reading order. The first counts the slots that the context
        shows, and the second all crossings of their rows and columns. `NO_SLOT` is off them.
      places: How many there are, in those two ways.
      line: How surely the lattice's edge of that number has a line. It has as many as objects.
    """

    circle: Any
    descriptor: Any
    size: Any
    part: Any
    slot: Any
    place: Any
    places: Any
    line: Any

    def packed(self) -> Float[Array, "*shape field"]:
        """Returns it as one small array, which training keeps for each problem."""
        return jnp.concatenate([x.astype(jnp.float16) for x in self], axis=-1)

    @classmethod
    def unpacked(cls, packed: Float[Array | np.ndarray, "*shape field"]) -> "Scenes":
        """Undoes `packed`. A NumPy array gives NumPy arrays."""
        split: Any = np.split if isinstance(packed, np.ndarray) else jnp.split
        return cls(*split(packed.astype(np.float32), np.cumsum(_WIDTHS[:-1]), axis=-1))


_WIDTHS = (3, description.SIZE, 1, 1, 1, 2, 2, 1)


def arrange(
    circles: Float[Array, "panel object 3"],
    descriptors: Float[Array, "panel object descriptor"],
    divide: bool = True,
    lines: Float[Array, "panel edge"] | None = None,
) -> Scenes:
    """Finds one problem's slots and parts. Without `divide`, all slots form one part."""
    is_object = circles[..., 2] > 0
    is_outer = jax.vmap(description.contains)(circles).any(-1)
    slots = find_slots(circles[:CONTEXT].reshape(-1, 3), is_outer[:CONTEXT].ravel())
    nearest, is_in = jax.vmap(nearest_slots, (0, 0, None))(circles, is_outer, slots)
    slot = jnp.where(is_in, nearest, NO_SLOT)

    holds = slot[:CONTEXT, None] == np.arange(SLOTS)[None, :, None]  # (panel, slot, object)
    held = np.arange(CONTEXT)[:, None], holds.argmax(-1)
    part_of_slot = find_parts(slots, holds.any(-1), circles[held][..., 2], descriptors[held])
    part_of_slot *= divide
    part = part_of_slot[nearest]

    in_part = jax.nn.one_hot(part[:CONTEXT], PARTS) * is_object[:CONTEXT, :, None]
    usual = (in_part * circles[:CONTEXT, :, 2:]).sum((0, 1)) / in_part.sum((0, 1)).clip(1)
    centres = jnp.where(is_in[..., None], slots.circles[nearest], circles)[..., :2]
    is_peer = (part_of_slot[None] == np.arange(PARTS)[:, None]) & (slots.circles[None, :, 2] > 0)
    orders = jax.vmap(_places, (None, None, 0, 0))(centres, slots, is_peer, usual)
    place, places = (jnp.take_along_axis(x, part[None, ..., None], 0)[0] for x in orders)
    place = place.at[..., 0].set(jnp.where(is_in, place[..., 0], NO_SLOT))
    size = circles[..., 2] / usual[part].clip(1e-3)
    size, part, slot = (x[..., None] for x in (size, part, slot))
    line = jnp.zeros_like(size) if lines is None else lines[..., None]
    return Scenes(circles, descriptors, size, part, slot, place, places, line)


def _places(
    centres: Float[Array, "panel object 2"],
    slots: Slots,
    is_member: Bool[Array, " slot"],
    radius: Float[Array, ""],
) -> tuple[Array, Array]:
    """Returns `place` and `places`, as if all objects were of one part."""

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
