"""`scl_plus_pgm`: `scl_plus` for PGM's geometry, with rules along rows or columns."""

import functools
from typing import Any

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from einops import rearrange
from jaxtyping import Array, Float, Integer, UInt8

from scl_jax.core.geometry import STANDARD
from scl_jax.models.outputs import Head, Outputs, Panels
from scl_jax.models.registry import check_positive
from scl_jax.models.scl_plus import windows
from scl_jax.models.scl_plus.network import kinds_of, mean_over, normalised, read_objects
from scl_jax.models.scl_plus.relations import RowInvariants, share_among_relations

_SLOTS = windows.Grid(1 / 4, 3, 1 / 4)
_LINES = 6  # PGM has two diagonals, a vertical, a horizontal, a diamond and a circle.
_SAMPLES = 8  # The points at which each line is looked for.
_CLEARANCE = 0.14  # No shape reaches this far from the centre of its slot.


class SCLPlusPGM(nn.Module):
    """Scores each candidate alone, from pixels alone. docs/models.md has the reasons.

    1. Objects: nine fixed windows for the shapes, and the ink along the six lines' paths.
    2. Attributes: one network is shared by the shapes, and one by the lines. Each gives a
       presence, attributes to average, and detectors of which the strongest answer counts.
    3. Relations: `RowInvariants`, on the matrix and on its transpose. The scores add up.

    Attributes:
      width: The width of the attribute networks.
      pooled: The number of attributes averaged over shapes, and over lines.
      detectors: The number of detectors, which show sets of values.
      relations: The number of row invariants.
    """

    width: int = 96
    pooled: int = 6
    detectors: int = 20
    relations: int = 16

    def __post_init__(self) -> None:
        check_positive(self, "width", "pooled", "detectors", "relations")
        super().__post_init__()

    def __call__(self, panels: Panels, train: bool = False) -> Outputs:
        """Takes grey values as stored, with white as 255: the context, then the candidates."""
        return self.reason(self.front_end(panels), train)

    @nn.nowrap
    def front_end(self, panels: Panels) -> UInt8[Array, "batch panel descriptor"]:
        """The fixed stage. It has no weights, so training computes it once for each panel."""
        panels = jnp.asarray(panels)
        rows, columns = _path_pixels(panels.shape[-1])
        lines = jnp.sort(255 - panels[:, :, rows, columns].min(-1)).astype(jnp.uint8)
        parts = lines, windows.describe(panels, (_SLOTS,))
        return jnp.concatenate([x.reshape(*x.shape[:2], -1) for x in parts], axis=-1)

    @nn.compact
    def reason(
        self, descriptors: UInt8[Array, "batch panel descriptor"], train: bool = False
    ) -> Outputs:
        """Runs the learned stages on what `front_end` returns."""
        lines, shapes = jnp.split(normalised(descriptors), [_LINES * _SAMPLES], axis=-1)
        heads = self._features(shapes, _SLOTS.size, "shape") + self._features(lines, _LINES, "line")
        features = jnp.concatenate(heads, axis=1)
        kinds = kinds_of(heads)
        both_ways = jnp.concatenate([features, features[STANDARD.transposed()]], axis=-1)
        scores, matches = RowInvariants(self.relations, name="relation")(both_ways, kinds, kinds)
        self.sow("intermediates", "shares", scores)
        return Outputs(
            rearrange(scores.sum(1), "candidate (way batch) -> way batch candidate", way=2).sum(0),
            rearrange(features, "panel head batch -> batch panel head"),
            rearrange(matches, "r candidate head (way b) -> b candidate head (way r)", way=2),
        )

    @nn.nowrap
    def contributions(
        self, variables: Any, panels: Panels, better: Any, worse: Any
    ) -> Float[Array, "head relation"]:
        """Splits the gap between two candidates' scores in one problem: rows, then columns."""
        outputs, sown = self.apply(variables, panels, mutable="intermediates")
        (shares,) = sown["intermediates"]["shares"]
        shares = rearrange(shares, "k head way -> k (way head)")
        relations = rearrange(outputs.relations[0], "k head (way r) -> k (way head) r", way=2)
        gaps = shares[better] - shares[worse]
        return share_among_relations(gaps, relations[better] - relations[worse])

    @nn.nowrap
    def heads(self) -> list[Head]:
        """Names the rows of `contributions`."""
        pools = ["count", *(f"mean {k}" for k in range(self.pooled))]
        pools += [f"detector {k}" for k in range(self.detectors)]
        of_shapes = [(square,) for square in _SLOTS.squares()]
        of_lines = [()] * _LINES  # A line lies in no window.
        named: list[tuple[str, Any]] = []
        for kind, places in (("shape", of_shapes), ("line", of_lines)):
            named += [(f"presence of {kind} {k}", place) for k, place in enumerate(places)]
            named += [(f"{pool} of {kind}s", ()) for pool in pools]
        return [
            Head(f"{name}, by {way}", feature, place)
            for way in ("rows", "columns")
            for feature, (name, place) in enumerate(named)
        ]

    def _features(
        self, descriptors: Float[Array, "batch panel descriptor"], objects: int, name: str
    ) -> list[Float[Array, "panel _ batch"]]:
        """Returns each object's presence, their count, their means and their detectors."""
        x = rearrange(descriptors, "batch panel (object d) -> d panel object batch", object=objects)
        x = jnp.concatenate([x, jnp.ones_like(x[:1])])
        presence, values, detectors = read_objects(x, self.width, self.pooled, self.detectors, name)
        count = presence.sum(1)[None]
        means = mean_over((values * presence[None]).sum(2), count)
        seen = 2 * (nn.sigmoid(detectors - 1) * presence[None]).max(2)
        return [2 * presence, *(part.swapaxes(0, 1) for part in (count / 2, means, seen))]


@functools.cache
def _path_pixels(side: int) -> Integer[np.ndarray, "2 line sample 4"]:
    """Returns the rows and columns of the pixels about points of each line that no shape hides.

    A point is a complex number, x + iy, in fractions of the panel.
    """
    t = (np.arange(400) + 0.5) / 400
    turn = np.exp(2j * np.pi * t)
    diamond = turn / (abs(turn.real) + abs(turn.imag)) / 2
    straight = np.outer([1 + 1j, 1 - 1j, 1j, 1], t - 0.5)
    paths = np.array([*straight, diamond, turn / 5]) + (0.5 + 0.5j)
    slots = np.array([complex(*centre) for centre in _SLOTS.centres()])
    evenly = (np.arange(_SAMPLES) + 0.5) / _SAMPLES
    points = []
    for path in paths:
        clear = path[abs(np.subtract.outer(path, slots)).min(1) > _CLEARANCE]
        points.append(clear[(evenly * len(clear)).astype(int)])
    corners = np.array([1 + 1j, 1 - 1j, -1 + 1j, -1 - 1j]) / 2
    near = np.add.outer(side * np.array(points), corners)
    return np.stack([near.imag, near.real]).astype(int).clip(0, side - 1)
