"""Describes each object in its own frame, so that it looks alike at any place, size and angle.

Nothing here is learned. An n-gon answers at the n-th harmonic of the rings that cross its outline,
and the modulus of a harmonic does not change when the object turns.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Integer

from scl_jax.models.scl_objects import polar
from scl_jax.models.scl_objects.finding import Circles, Mapper

RINGS = np.linspace(0.1, 1, 10)
HARMONICS = np.array((0, 2, 3, 4, 5, 6, 7, 8))  # The first is a ring's mean ink.
SIZE = len(RINGS) * len(HARMONICS)

_ANGLES = np.outer(np.arange(polar.ANGLES), HARMONICS) * 2 * np.pi / polar.ANGLES
_WAVES = np.hstack([np.cos(_ANGLES), np.sin(_ANGLES)]).astype(np.float32) / polar.ANGLES
_CONTAINED = 0.7  # The largest ratio of the radii of an object and of one around it.
_HALO = 1.15  # In radii. So much of an inner object is hidden from the outer one's rings.


def describe(
    ink: polar.Pyramids, circles: Circles, each: Mapper
) -> Float[Array, "panel object descriptor"]:
    """Returns each object's harmonics, ring by ring, with the paper's own tint taken off."""
    paper, inside = polar.paper(ink), jax.vmap(contains)(circles)

    def one(panel: Integer[Array, ""], index: Integer[Array, ""]) -> Float[Array, " descriptor"]:
        circle, (rows, columns, radii) = circles[panel, index], circles[panel].T[..., None, None]
        rings = (polar.sample(ink, panel, circle, RINGS) - paper[panel]) / (1.001 - paper[panel])
        down, right = polar.points(circle, RINGS)[:, None]
        is_covered = (down - rows) ** 2 + (right - columns) ** 2 < (_HALO * radii) ** 2
        rings *= ~(is_covered & inside[panel, index, :, None, None]).any(0)
        waves = jnp.matmul(rings, _WAVES, precision=jax.lax.Precision.HIGHEST)
        return jnp.hypot(*jnp.split(waves, 2, axis=1)).ravel()

    return each(one, circles[..., 2] > 0)


def contains(circles: Float[Array, "object 3"]) -> Bool[Array, "object object"]:
    """Returns whether each object lies around each other."""
    distance = jnp.linalg.norm(circles[:, None, :2] - circles[None, :, :2], axis=-1)
    outer, inner = circles[:, None, 2], circles[None, :, 2]
    return (inner > 0) & (inner < _CONTAINED * outer) & (distance < outer - inner / 2)
