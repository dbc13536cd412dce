"""Looks at an object in its own frame: on rings about its centre, scaled by its radius.

Lengths are fractions of the panel's side. A circle is a row, a column and a radius.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Integer, Real

SIDE = 160  # At which panels are read.
ANGLES = 32

_LEVELS = 3  # Each has half the side of the one before.
_LARGEST_AT_FULL_SIDE = 20 / SIDE  # Beyond this radius, an outline could pass between two rings.
_SIDES = SIDE >> np.arange(_LEVELS)
_STARTS = np.cumsum(_SIDES**2) - _SIDES**2

Pyramids = Float[Array, "panel pixel"]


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
