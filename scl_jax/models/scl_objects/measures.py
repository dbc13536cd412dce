"""Rough measures of shade, size and corners, to which the attribute network adds what it learns.

Answers can teach that two values differ without ever teaching their order, as when an attribute is
always constant. A measure has an order and even steps from the start.
"""

import jax.numpy as jnp
import numpy as np
from einops import rearrange
from jaxtyping import Array, Float

from scl_jax.models.scl_objects import description, polar
from scl_jax.models.scl_objects.scenes import Scenes

NAMES = ("shade", "size", "corners")

_SHADE_GAIN, _SIZE_GAIN = 9, 6  # With them, a step that the eye notices is about 1, as in a count.
_INNER_RINGS, _OUTER_RINGS = np.s_[:2], np.s_[4:]
_CORNERS = description.HARMONICS[2:]
_ROUND = 7  # Anything with more corners than a hexagon.
# A circle's harmonics stay below this, and below so much more over its radius in pixels.
_FAINT, _FAINT_IN_PIXELS = 0.02, 0.28


def measure(scenes: Scenes) -> Float[Array, "measure panel object batch"]:
    """Returns the measures of each object, in the order of `NAMES`."""
    rings = rearrange(scenes.descriptor, "... (ring k) -> ring ... k", ring=len(description.RINGS))
    shade = _SHADE_GAIN * (rings[_INNER_RINGS, ..., 0].mean(0) - 0.5)
    size = _SIZE_GAIN * (scenes.size[..., 0] - 1)

    # An n-gon answers most strongly at the n-th harmonic.
    strengths = jnp.sqrt((rings[_OUTER_RINGS, ..., 2:] ** 2).mean(0))
    faint = _FAINT + _FAINT_IN_PIXELS / (polar.SIDE * scenes.circle[..., 2]).clip(1)
    strongest = jnp.asarray(_CORNERS)[strengths.argmax(-1)].clip(max=_ROUND)
    corners = jnp.where(strengths.max(-1) > faint, strongest, _ROUND) - (_CORNERS[0] + _ROUND) / 2
    return jnp.moveaxis(jnp.stack([shade, size, corners]), 1, -1)
