"""Lifts lines off a panel, so that it shows its shapes as if no line crossed them."""

import jax.numpy as jnp
import numpy as np
from einops import einsum
from jaxtyping import Array, Bool, Float, Integer

from scl_jax.models.scl_objects.polar import SIDE

MIDDLE = 4  # Of a band: the pixels that are read on each side of a track.
_OFFSETS = np.arange(-MIDDLE, MIDDLE + 1)
_HALO = 0.06  # A blurred line ends where it has less ink than this.
_LEAST_REACH = 2  # That of a sharp line, which is three pixels wide.
_PREFERENCE = 8  # The power by which edges with a clear line outweigh the others.

Panels = Float[Array, "panel across along"]
Bands = Float[Array, "view panel track offset along"]


def bands_of(
    panels: Panels, tracks: Integer[Array, "panel track"]
) -> Float[Array, "panel track offset along"]:
    """Returns the rows about each track."""
    rows = (tracks[..., None] + _OFFSETS[None, None]).clip(0, SIDE - 1)
    return panels[np.arange(len(panels))[:, None, None], rows]


def reach_of(bands: Bands, spans: Bool[Array, "view panel edge along"]) -> Integer[Array, ""]:
    """Returns how many pixels from their middles the lines have faded."""
    averaging = spans / spans.sum(-1, keepdims=True).clip(1)
    profiles = einsum(bands, averaging, "v p track k along, v p edge along -> v p track edge k")
    contrast = profiles[..., MIDDLE] - jnp.maximum(profiles[..., 0], profiles[..., -1])
    weights = contrast.clip(0) ** _PREFERENCE
    profile = (profiles * weights[..., None]).sum((0, 1, 2, 3)) / (weights.sum() + 1e-12)
    outwards = (profile + profile[::-1])[MIDDLE:] / 2
    return (outwards - outwards[-1] > _HALO).sum().clip(_LEAST_REACH)


def lifted(
    panels: Panels,
    tracks: Integer[Array, "panel track"],
    covered: Bool[Array, "panel track along"],
    reach: Integer[Array, ""],
) -> Panels:
    """Fills the covered stretches of each track with a blend of what lies on its two sides."""
    bands = bands_of(panels, tracks)
    before, after = bands[:, :, MIDDLE - reach, None], bands[:, :, MIDDLE + reach, None]
    share = ((_OFFSETS + reach) / (2 * reach))[None, None, :, None]
    is_replaced = covered[:, :, None] & (share > 0) & (share < 1)
    bands = jnp.where(is_replaced, before + share * (after - before), bands)
    rows = tracks[..., None] + _OFFSETS[None, None]
    index = np.arange(len(panels))[:, None, None], jnp.where(rows < 0, SIDE, rows)
    return panels.at[index].set(bands, mode="drop")
