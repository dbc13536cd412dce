"""Finds the smallest circle around each object of a panel.

A U-Net proposes centres and radii, in the manner of CenterNet (Zhou et al. 2019). A second
network looks at each proposal in its own frame, corrects it, and says whether it is an object.
Neither knows anything of puzzles, nor of an object's type or colour.
"""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from einops import rearrange
from jaxtyping import Array, Float, Integer, Real

from scl_jax.models.scl_objects import polar
from scl_jax.models.scl_objects.polar import Circles, Mapper, for_all

CELLS = 20  # Along each side of the map.
PROPOSALS = 16
# There are two maps, so that a shape and one inside it can share a centre. Each has the
# objects between two radii, and counts radii from the third.
BANDS = np.array([(0, 34, 12), (28, np.inf, 50)], np.float32) / polar.SIDE
WIDE_RINGS = np.linspace(0.3, 1.4, 12)

_CHANNELS = (24, 32, 48)  # Of the U-Net's maps, which have 20, 10 and 5 cells a side.
_WIDTH = 128  # Of the hidden layers of the network that corrects a proposal.
_RARITY = -4  # Of objects among the cells, as a logit.
_STRIDE = 0.3  # Of an output of 1: the share of a radius by which a centre is moved.

Maps = Float[Array, "panel band row column 4"]  # A logit, and the circle that a cell sees.


class Detector(nn.Module):
    """The two networks. `find` puts them to work."""

    def setup(self) -> None:
        self.proposer = _UNet(_CHANNELS, 4 * len(BANDS))
        self.hidden = [_dense(_WIDTH) for _ in range(2)]
        self.verdict = nn.Dense(4, kernel_init=nn.initializers.zeros)

    def __call__(self, panels: Real[Array, "panel side side"]) -> Maps:
        """Returns the maps of panels of side 160, with white as 255."""
        raw = self.proposer(1 - panels.astype(jnp.float32) / 255)
        logit, down, right, size = rearrange(raw, "p r c (x band) -> x p band r c", x=4)
        radius = rearrange(BANDS[:, 2], "band -> 1 band 1 1") * jnp.exp(size.clip(-3, 3))
        rows, columns = rearrange(cell_centres(), "x row column -> x 1 1 row column")
        reach = 1 / CELLS + _STRIDE * jax.lax.stop_gradient(radius)
        circle = rows + down * reach, columns + right * reach, radius
        return jnp.stack([logit + _RARITY, *circle], axis=-1)

    def correct(
        self, ink: Float[Array, "ring angle"], proposal: Float[Array, "4"]
    ) -> Float[Array, "4"]:
        """Returns a better logit and circle, given the ink on the proposal's `WIDE_RINGS`."""
        logit, row, column, radius = proposal
        about = jnp.stack([nn.sigmoid(logit), jnp.log(radius / BANDS[0, 2]), 1.0])
        x = jnp.concatenate([ink.ravel() - ink.mean(), ink.mean()[None], about])
        for layer in self.hidden:
            x = nn.relu(layer(x))
        vote, down, right, size = self.verdict(x)
        step = _STRIDE * radius
        circle = row + down * step, column + right * step, radius * jnp.exp(_STRIDE * size)
        return jnp.stack([logit + vote, *circle])

    @nn.nowrap
    def new_variables(self, key: Array) -> Any:
        """Returns untrained variables for both networks."""

        def both(detector: Detector) -> None:
            detector(jnp.zeros((1, polar.SIDE, polar.SIDE)))
            detector.correct(jnp.zeros((len(WIDE_RINGS), polar.ANGLES)), jnp.ones(4))

        return self.init(key, method=both)


def cell_centres() -> Float[np.ndarray, "2 row column"]:
    """Returns the row and column of each cell's centre."""
    return (np.indices((CELLS, CELLS), np.float32) + 0.5) / CELLS


def proposals(maps: Maps) -> Float[Array, "panel proposal 4"]:
    """Returns the highest peaks of each panel's maps, best first."""
    logits = maps[..., 0]
    padded = jnp.pad(logits, ((0, 0), (0, 0), (1, 1), (1, 1)), constant_values=-jnp.inf)
    around = jnp.stack([padded[..., i : i + CELLS, j : j + CELLS] for i, j in np.ndindex(3, 3)])
    peaks = jnp.where(logits == around.max(0), logits, -1e4).reshape(len(maps), -1)
    best, cells = jax.lax.top_k(peaks, PROPOSALS)
    found = jnp.take_along_axis(maps.reshape(len(maps), -1, 4), cells[..., None], axis=1)
    return found.at[..., 0].set(best)


class _UNet(nn.Module):
    channels: tuple[int, ...]
    outputs: int

    @nn.compact
    def __call__(self, ink: Float[Array, "panel side side"]) -> Float[Array, "panel row column _"]:
        x, skipped = ink[..., None], []
        for level, width in enumerate(self.channels):
            patch = 2 if level else polar.SIDE // CELLS
            x = rearrange(x, "p (r i) (c j) x -> p r c (i j x)", i=patch, j=patch)
            x = _convolved(nn.relu(_dense(width)(x)))
            skipped.append(x)
        x = _convolved(skipped.pop())
        for finer in reversed(skipped):
            spread = _dense(4 * finer.shape[-1], scale=0.5)(x)
            x = _convolved(finer + rearrange(spread, "p r c (i j x) -> p (r i) (c j) x", i=2, j=2))
        return nn.Dense(self.outputs, kernel_init=nn.initializers.zeros)(x)


def _dense(width: int, scale: float = 2) -> nn.Dense:
    return nn.Dense(width, kernel_init=nn.initializers.variance_scaling(scale, "fan_in", "normal"))


def _convolved(x: Float[Array, "panel row column x"]) -> Float[Array, "panel row column x"]:
    """A 3 x 3 convolution and a ReLU. As one product of stacked slices, it is fast on a CPU."""
    side, padded = x.shape[1], jnp.pad(x, ((0, 0), (1, 1), (1, 1), (0, 0)))
    slices = [padded[:, i : i + side, j : j + side] for i, j in np.ndindex(3, 3)]
    return nn.relu(_dense(x.shape[-1])(jnp.concatenate(slices, axis=-1)))


# From the two networks to a list of each panel's objects.

WORTH_A_LOOK = -2.0  # The least logit of a proposal.
# Two circles show one object if they are closer than this, by `mismatch`.
SAME_OBJECT = 0.6


def find(
    detector: Detector,
    variables: Any,
    panels: Real[Array, "panel side side"],
    ink: polar.Pyramids,
    each: Mapper = for_all,
) -> Circles:
    """Returns the objects of each panel, from the surest on."""
    proposed = proposals(jnp.asarray(detector.apply(variables, panels)))
    found = corrected(detector, variables, ink, proposed, each)
    return jax.vmap(_distinct)(found)


def corrected(
    detector: Detector,
    variables: Any,
    ink: polar.Pyramids,
    proposed: Float[Array, "panel proposal 4"],
    each: Mapper = for_all,
) -> Float[Array, "panel proposal 4"]:
    """Takes a second look at the likely proposals. The others become zeros."""

    def look(panel: Integer[Array, ""], index: Integer[Array, ""]) -> Any:
        proposal = proposed[panel, index]
        rings = polar.sample(ink, panel, proposal[1:], WIDE_RINGS)
        return detector.apply(variables, rings, proposal, method="correct")

    return each(look, proposed[..., 0] > WORTH_A_LOOK)


def mismatch(ours: Float[Array, "a 3"], theirs: Float[Array, "b 3"]) -> Float[Array, "a b"]:
    """Returns how far circles differ in centre and radius, relative to their mean radius."""
    distance = jnp.linalg.norm(ours[:, None] - theirs[None], axis=-1)
    both = (ours[:, None, 2] > 0) & (theirs[None, :, 2] > 0)
    return jnp.where(both, 2 * distance / (ours[:, None, 2] + theirs[None, :, 2]), jnp.inf)


def _distinct(found: Float[Array, "proposal 4"]) -> Float[Array, "object 3"]:
    """Drops what is no object, and each circle that repeats a surer one."""
    found = found[jnp.argsort(-found[:, 0])]
    logits, circles = found[:, 0], found[:, 1:]
    repeats = jnp.tril(mismatch(circles, circles) < SAME_OBJECT, -1).any(1)
    is_kept = (logits > 0) & ~repeats
    return (circles * is_kept[:, None])[jnp.argsort(~is_kept)]
