"""Looks at an object in its own frame: on rings about its centre, scaled by its radius.

So its descriptor is alike at any place, size and angle, and nothing in it is learned. An n-gon
answers at the n-th harmonic of the rings that cross its outline, and the modulus of a harmonic
does not change when the object turns.

Lengths are fractions of the panel's side. A circle is a row, a column and a radius.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from einops import rearrange
from jaxtyping import Array, Bool, Float, Integer, Real

SIDE = 160  # At which panels are read.
ANGLES = 32

_LEVELS = 3  # Each has half the side of the one before.
_LARGEST_AT_FULL_SIDE = 20 / SIDE  # Beyond this radius, an outline could pass between two rings.
_SIDES = SIDE >> np.arange(_LEVELS)
_STARTS = np.cumsum(_SIDES**2) - _SIDES**2

Pyramids = Float[Array, "panel pixel"]
Circles = Float[Array, "panel object 3"]  # With zeros where there is no object.
# It applies a function of a panel's and an object's index, as `for_all` does.
Mapper = Callable[[Callable[[Array, Array], Array], Bool[Array, "panel object"]], Array]


def for_all(
    function: Callable[[Array, Array], Array], wanted: Bool[Array, "panel object"]
) -> Float[Array, "panel object output"]:
    """Returns `function(panel, object)` where it is wanted, and zeros elsewhere."""
    panels, objects = map(jnp.arange, wanted.shape)
    results = jax.vmap(jax.vmap(function, (None, 0)), (0, None))(panels, objects)
    return jnp.where(wanted[..., None], results, 0)


def at_own_side(panels: Real[Array, "panel given given"]) -> Real[Array, "panel side side"]:
    """Returns panels of any side at `SIDE`."""
    if panels.shape[-1] == SIDE:
        return panels
    return jax.image.resize(panels.astype(jnp.float32), (len(panels), SIDE, SIDE), "linear")


def pyramids(panels: Real[Array, "panel side side"]) -> Pyramids:
    """Returns each panel's ink at three resolutions, laid end to end. White is 0."""
    levels = [1 - panels.astype(jnp.float32) / 255]
    for _ in range(_LEVELS - 1):
        side = levels[-1].shape[-1]
        # Averaging along the last axis is several times faster as a product, on a CPU.
        halving = np.repeat(np.eye(side // 2, dtype=np.float32), 2, axis=0) / 4
        rows = levels[-1][:, ::2] + levels[-1][:, 1::2]
        levels.append(jnp.matmul(rows, halving, precision=jax.lax.Precision.HIGHEST))
    return jnp.concatenate([level.reshape(len(panels), -1) for level in levels], axis=1)


def paper(ink: Pyramids) -> Float[Array, " panel"]:
    """Returns the ink of each panel's lightest area, at the lowest resolution."""
    return ink[:, _STARTS[-1] :].min(1)


def points(circle: Float[Array, "3"], rings: np.ndarray) -> Float[Array, "2 ring angle"]:
    """Returns the rows and the columns of a circle's samples."""
    offsets = np.outer(rings, np.exp(2j * np.pi * np.arange(ANGLES) / ANGLES))
    return circle[:2, None, None] + circle[2] * np.array([offsets.real, offsets.imag], np.float32)


def sample(
    ink: Pyramids, panel: Integer[Array, ""], circle: Float[Array, "3"], rings: np.ndarray
) -> Float[Array, "ring angle"]:
    """Returns the ink on rings of these radii, read bilinearly at a fitting resolution."""
    level = (circle[2] > _LARGEST_AT_FULL_SIDE * 2 ** np.arange(_LEVELS - 1)).sum()
    side, start = jnp.asarray(_SIDES)[level], jnp.asarray(_STARTS)[level]
    rows, columns = (points(circle, rings) * side - 0.5).clip(0, side - 1.001)
    down, right = rows - jnp.floor(rows), columns - jnp.floor(columns)
    corner = panel * ink.shape[1] + start + rows.astype(int) * side + columns.astype(int)

    def along_row(index: Array) -> Array:
        here, beside = (ink.ravel().at[index + k].get(mode="clip") for k in (0, 1))
        return here + right * (beside - here)

    above, below = along_row(corner), along_row(corner + side)
    return above + down * (below - above)


# The descriptor of an object.

RINGS = np.linspace(0.1, 1, 10)
HARMONICS = np.array((0, 2, 3, 4, 5, 6, 7, 8))  # The first is a ring's mean ink.

_PHASES = np.outer(np.arange(ANGLES), HARMONICS) * 2 * np.pi / ANGLES
_WAVES = np.hstack([np.cos(_PHASES), np.sin(_PHASES)]).astype(np.float32) / ANGLES
_CONTAINED = 0.7  # The largest ratio of the radii of an object and of one around it.
_HALO = 1.15  # In radii. So much of an inner object is hidden from the outer one's rings.


def describe(
    ink: Pyramids, circles: Circles, each: Mapper
) -> Float[Array, "panel object descriptor"]:
    """Returns each object's harmonics, ring by ring, with the paper's own tint taken off."""
    tint, inside = paper(ink), jax.vmap(contains)(circles)

    def one(panel: Integer[Array, ""], index: Integer[Array, ""]) -> Float[Array, " descriptor"]:
        circle = circles[panel, index]
        rows, columns, radii = rearrange(circles[panel], "object x -> x object 1 1")
        rings = (sample(ink, panel, circle, RINGS) - tint[panel]) / (1.001 - tint[panel])
        down, right = rearrange(points(circle, RINGS), "x ring angle -> x 1 ring angle")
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
