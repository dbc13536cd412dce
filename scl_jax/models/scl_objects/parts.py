"""Divides a problem's slots into parts, such as left and right, or outer and inner.

Every division into at most three parts is scored, and the best is taken. Nothing is learned.
The score says, as a log-likelihood, what makes slots belong together:

- A part has an object in every panel.
- Its objects in one panel tend to share their shade, their size and their outline.
- Its slots lie near each other, and none lies inside another.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Integer

from scl_jax.models.scl_objects.description import HARMONICS, RINGS
from scl_jax.models.scl_objects.slots import SLOTS, Slots

PARTS = 3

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


def find_parts(
    slots: Slots,
    is_filled: Bool[Array, "panel slot"],
    radii: Float[Array, "panel slot"],
    descriptors: Float[Array, "panel slot descriptor"],
) -> Integer[Array, " slot"]:
    """Returns each slot's part, given the context's objects. Outer parts come first, and the
    others in reading order."""
    members, divisions = _subsets(), _divisions()
    scores = _likeness(is_filled, _traits(radii, descriptors)) + _closeness(slots)
    counts = members @ is_filled.T.astype(jnp.float32)  # (subset, panel)
    scores -= _FORBIDDEN * (counts == 0).sum(1) + _COST_OF_A_PART
    is_always_full = (counts == (members @ is_filled.any(0))[:, None]).all(1)
    scores -= _COST_OF_FULLNESS * is_always_full * (counts[:, 0] > 1)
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
