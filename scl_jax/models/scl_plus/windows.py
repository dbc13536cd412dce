"""The fixed front end of `scl_plus`. Nothing in this file is learned.

Every panel is seen through the same square windows, at several scales. In each window,
concentric rings give the mean ink, which shows size and shade, and the modulus of angular
harmonics: an n-gon answers at harmonic n however it is turned. Filter, modulus and average
is the idea of Bruna and Mallat's scattering transform.
"""

import functools
import itertools
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from einops import rearrange, reduce
from jaxtyping import Array, Float, Real, UInt8

RINGS = 10
HARMONICS = (3, 4, 5, 6)
_INNER_RINGS = 2  # Too small to show a harmonic.
_CELLS = 12  # The side of a window, for the descriptor `pixels`.
_SUBPIXELS = 4


class Grid(NamedTuple):
    """`across` x `across` windows about the panel's centre. Lengths are fractions of it."""

    side: float
    across: int
    spacing: float

    @property
    def size(self) -> int:
        """The number of windows."""
        return self.across**2

    def centres(self) -> list[tuple[float, float]]:
        """Returns each window's row and column, in reading order."""
        steps = [0.5 + self.spacing * (k - (self.across - 1) / 2) for k in range(self.across)]
        return list(itertools.product(steps, steps))

    def squares(self) -> tuple[tuple[float, float, float], ...]:
        """Returns each window's row, column and side."""
        return tuple((*centre, self.side) for centre in self.centres())


# The whole panel comes first. Between them, the windows cover every slot of every layout.
GRIDS = (Grid(1.0, 1, 0.0), Grid(1 / 2, 3, 1 / 4), Grid(1 / 3, 3, 1 / 3), Grid(1 / 6, 2, 1 / 6))
DESCRIPTORS = ("rings", "pixels")


def describe(
    panels: Real[Array, "batch panel side side"],
    grids: tuple[Grid, ...],
    descriptor: str = "rings",
    shift: float = 0.0,
) -> UInt8[Array, "batch panel window descriptor"]:
    """Returns what each window shows.

    Args:
      panels: Grey values, with white as 255.
      grids: The windows.
      descriptor: `rings`, or `pixels` for the window itself, shrunk to 12 x 12.
      shift: Moves every window down and right, by this fraction of its side.
    """
    ink = 1 - rearrange(panels, "b p row column -> row column (b p)").astype(jnp.float32) / 255
    even = len(ink) // 2 * 2
    a, b, c, d = (ink[i:even:2, j:even:2] for i in (0, 1) for j in (0, 1))
    coarse = (a + b + c + d) / 4  # At half the side, which is enough for large windows.
    responses = []
    for grid in grids:
        image = coarse if grid.side * len(ink) >= 4 * RINGS else ink
        responses += [_filtered(image, square, descriptor, shift) for square in grid.squares()]
    x = jnp.stack(responses)
    if descriptor == "rings":
        real, imaginary = jnp.split(x[:, RINGS:], 2, axis=1)
        # A second root spends more of the 256 levels on faint harmonics.
        x = jnp.concatenate([x[:, :RINGS], jnp.sqrt(2 * jnp.sqrt(real**2 + imaginary**2))], axis=1)
    levels = jnp.round(255 * x.clip(0, 1)).astype(jnp.uint8)
    return rearrange(levels, "window d (batch panel) -> batch panel window d", batch=len(panels))


def _filtered(
    image: Float[Array, "side side panel"],
    square: tuple[float, float, float],
    descriptor: str,
    shift: float,
) -> Float[Array, "filter panel"]:
    """Applies a window's filters to the patch of the image that holds it."""
    *centre, side = square
    row, column = ((x + shift * side) * len(image) for x in centre)
    extent = min(math.ceil(side * len(image)) + 2, len(image))
    last_start = len(image) - extent
    top, left = (min(max(round(x - extent / 2), 0), last_start) for x in (row, column))
    patch = image[top : top + extent, left : left + extent].reshape(extent**2, -1)
    radius = side * len(image) / 2
    filters = _filters(descriptor, extent, round(row - top, 6), round(column - left, 6), radius)
    return jnp.matmul(filters, patch, precision=jax.lax.Precision.HIGHEST)


@functools.cache
def _filters(
    descriptor: str, extent: int, row: float, column: float, radius: float
) -> Float[np.ndarray, "filter pixel"]:
    """Returns the filters of a window with this centre and radius, within a patch."""
    steps = (np.arange(extent * _SUBPIXELS) + 0.5) / _SUBPIXELS
    z = np.add.outer(1j * (steps - row), steps - column) / radius  # From the centre, as x + iy.

    def over_pixels(x: np.ndarray) -> np.ndarray:
        return reduce(x, "f (r i) (c j) -> f (r c)", "sum", i=_SUBPIXELS, j=_SUBPIXELS)

    if descriptor == "pixels":
        cells = np.arange(_CELLS)[:, None, None]
        down, across = (np.floor((x + 1) / 2 * _CELLS) == cells for x in (z.imag, z.real))
        boxes = over_pixels((down[:, None] & across).reshape(-1, *z.shape))
        return (boxes / np.maximum(boxes.sum(1, keepdims=True), 1)).astype(np.float32)
    rings = np.maximum(1 - abs(abs(z) * RINGS - 0.5 - np.arange(RINGS)[:, None, None]), 0)
    rings /= np.maximum(rings.sum((1, 2), keepdims=True), 1e-9)
    means, turn = over_pixels(rings), np.exp(1j * np.angle(z))
    waves = [over_pixels(rings[_INNER_RINGS:] * turn**n) for n in HARMONICS]
    # On a pixel grid a wave does not sum to zero, and plain ink would answer it.
    waves = [wave - wave.sum(1, keepdims=True) * means[_INNER_RINGS:] for wave in waves]
    return np.concatenate([means, *np.real(waves), *np.imag(waves)]).astype(np.float32)
