"""`scl_plus`: objects, attributes and relations as in SCL, each stage rebuilt to learn fast."""

from typing import Any, NamedTuple

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from einops import rearrange
from jaxtyping import Array, Float, UInt8

from scl_jax.models import windows
from scl_jax.models.outputs import Head, Outputs, Panels
from scl_jax.models.relations import (
    Motion,
    NineScalars,
    RowInvariants,
    SharedMLP,
    share_among_relations,
)
from scl_jax.models.settings import check_choices, check_positive


class _Heads(NamedTuple):
    """Single features of one kind, and how much each counts in this problem."""

    features: Float[Array, "16 head batch"]
    weights: Float[Array, "head batch"]


class SCLPlus(nn.Module):
    """Scores each candidate alone, from pixels alone. docs/models.md has the reasons.

    1. Objects: fixed windows at several scales, each with a rotation-invariant descriptor.
    2. Attributes: one network, shared by all windows, says whether a window holds an object,
       and gives its attributes. Each grid of windows also pools them.
    3. Relations: one network, shared by all features, scores each. The scores add up.

    Attributes:
      descriptor: `rings`, or `pixels` to learn from the windows' raw pixels.
      window_shift: Moves the windows off the slots, by this fraction of their side.
      width: Of the attribute network's two hidden layers.
      attributes: The number of features of each window.
      pooled: The number of features averaged over the objects of each grid.
      relation: `invariants`, or `mlp` for the paper's kind of relation network.
      relations: The number of relations.
      set_rules: See `RowInvariants`.
      motion: Whether to add `Motion`, for progressions on position.
    """

    descriptor: str = "rings"
    window_shift: float = 0.0
    width: int = 96
    attributes: int = 4
    pooled: int = 12
    relation: str = "invariants"
    relations: int = 16
    set_rules: bool = True
    motion: bool = True

    def __post_init__(self) -> None:
        check_choices(self, descriptor=windows.DESCRIPTORS, relation=("invariants", "mlp"))
        check_positive(self, "width", "attributes", "pooled", "relations")
        super().__post_init__()

    def __call__(self, panels: Panels, train: bool = False) -> Outputs:
        """Takes grey values as stored, with white as 255: the context, then the candidates."""
        return self.reason(self.front_end(panels), train)

    @nn.nowrap
    def front_end(self, panels: Panels) -> UInt8[Array, "batch 16 window descriptor"]:
        """The fixed stage. It has no weights, so training computes it once for each panel."""
        return windows.describe(
            jnp.asarray(panels), windows.GRIDS, self.descriptor, self.window_shift
        )

    @nn.compact
    def reason(
        self, descriptors: UInt8[Array, "batch 16 window descriptor"], train: bool = False
    ) -> Outputs:
        """The learned stages."""
        grids = windows.GRIDS
        member = np.repeat(np.eye(len(grids), dtype=np.float32), [g.size for g in grids], axis=1)
        presence, own, shared = self._attributes(descriptors, member)
        heads = _features(presence, own, shared, member)
        features = jnp.concatenate([kind.features for kind in heads], axis=1)
        weights = jnp.concatenate([kind.weights for kind in heads])
        sizes = [len(kind.weights) for kind in heads]
        kinds = np.repeat(np.eye(len(heads), dtype=np.float32), sizes, axis=1)
        peers = np.pad(member[1:, 1:], ((0, 0), (sum(sizes[:-1]), 0)))

        network: nn.Module
        if self.relation == "mlp":
            network = NineScalars(self.relations, name="relation")
        else:
            network = RowInvariants(self.relations, self.set_rules, name="relation")
        scores, matches = network(features, kinds, peers)
        shares = scores * weights[None]
        scores = shares.sum(1)
        self.sow("intermediates", "shares", shares)
        if self.motion:
            scores += Motion(_cycles(grids), name="motion")(presence)
        return Outputs(
            scores.T,
            rearrange(features, "panel head batch -> batch panel head"),
            rearrange(matches, "relation candidate head batch -> batch candidate head relation"),
        )

    @nn.nowrap
    def contributions(
        self, variables: Any, panels: Panels, better: Any, worse: Any
    ) -> Float[Array, "head relation"]:
        """Splits the gap between two candidates' scores in one problem. The last row is motion."""
        outputs, sown = self.apply(variables, panels, mutable="intermediates")
        shares, relations = sown["intermediates"]["shares"][0][..., 0], outputs.relations[0]
        gaps = shares[better] - shares[worse]
        parts = share_among_relations(gaps, relations[better] - relations[worse])
        motion = outputs.scores[0, better] - outputs.scores[0, worse] - gaps.sum()
        return jnp.concatenate([parts, motion * jnp.eye(1, self.relations)])

    @nn.nowrap
    def heads(self) -> list[Head]:
        """Names the rows of `contributions`."""
        grids = {f"1/{round(1 / grid.side)}": grid.squares() for grid in windows.GRIDS}
        each = [
            (f"window {k} of grid {n}", (x,)) for n, xs in grids.items() for k, x in enumerate(xs)
        ]
        pools = [(f"grid {name}", squares) for name, squares in list(grids.items())[1:]]
        kinds: list[tuple[str, Any]] = [
            *((f"attribute {k}", each) for k in range(self.attributes)),
            *((f"mean {k}", pools) for k in range(self.pooled)),
            ("count", pools),
            ("presence", each[1:]),
        ]
        named = [(f"{what}, {where}", xs) for what, places in kinds for where, xs in places]
        heads = [Head(name, k, squares) for k, (name, squares) in enumerate(named)]
        return [*heads, Head("motion between slots", has_relations=False)]

    def _attributes(
        self,
        descriptors: UInt8[Array, "batch 16 window descriptor"],
        member: Float[np.ndarray, "grid window"],
    ) -> tuple[Array, Array, Array]:
        """Returns presence (16, window, batch), and two sets of (attribute, 16, window, batch)."""
        x = rearrange(descriptors, "batch panel window d -> d panel window batch")
        x = (x.astype(jnp.float32) - 50) / 60  # To about zero mean and unit spread.
        scale = jnp.broadcast_to(member[:, None, :, None], (len(member), *x.shape[1:]))
        widths = (self.width, self.width, 1 + self.attributes + self.pooled)
        y = SharedMLP(widths, 0.12, name="attribute")(jnp.concatenate([x, scale]))
        presence, own, shared = jnp.split(y, (1, 1 + self.attributes))
        # Windows start out mostly present, so that every feature gets a gradient.
        return nn.sigmoid(presence[0] + 1), own, shared


def _features(presence: Array, own: Array, shared: Array, member: np.ndarray) -> list[_Heads]:
    """Returns the windows' attributes, and the grids' pooled attributes, counts and slots."""
    grids = member[1:]
    count = jnp.einsum("pwb,gw->pgb", presence, grids)
    pooled = jnp.einsum("apwb,gw->pagb", shared * presence[None], grids) / (count[:, None] + 0.05)
    # A window counts if it is filled throughout the context, and a grid if any window is.
    filled = presence[:8].min(0)
    used = jnp.stack([presence[:8, np.flatnonzero(grid)].max(1).mean(0) for grid in grids])
    return [
        _Heads(rearrange(own, "a p w b -> p (a w) b"), jnp.tile(filled, (len(own), 1))),
        _Heads(rearrange(pooled, "p a g b -> p (a g) b"), jnp.tile(used, (len(shared), 1))),
        _Heads(count / 2, used),
        _Heads(2 * presence[:, 1:], used[grids[:, 1:].argmax(0)]),
    ]


def _cycles(grids: tuple[windows.Grid, ...]) -> tuple[tuple[int, ...], ...]:
    """Returns each grid's windows in reading order, less those that overlap their neighbours."""
    cycles, start = [], 1
    for grid in grids[1:]:
        stride = round(grid.side / grid.spacing)
        numbers = start + np.arange(grid.size).reshape(grid.across, grid.across)
        cycles.append(tuple(numbers[::stride, ::stride].ravel().tolist()))
        start += grid.size
    return tuple(cycles)
