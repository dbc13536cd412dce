"""`scl_plus`: objects, attributes and relations as in SCL, each stage rebuilt to learn fast."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from einops import einsum, rearrange
from jaxtyping import Array, Float, UInt8

from scl_jax.core.geometry import CONTEXT
from scl_jax.models.outputs import Head, Outputs, Panels
from scl_jax.models.registry import check_choices, check_positive
from scl_jax.models.scl_plus import windows
from scl_jax.models.scl_plus.relations import (
    Motion,
    RelationMLP,
    RowInvariants,
    SharedMLP,
    share_among_relations,
)
from scl_jax.models.scl_plus.windows import GRIDS

# Which grid each window belongs to. The first grid is the whole panel, and the others have slots.
_MEMBER = np.repeat(np.eye(len(GRIDS), dtype=np.float32), [grid.size for grid in GRIDS], axis=1)
_SLOTS: Any = _MEMBER[1:]
_MEAN, _SPREAD = 50, 60  # Of the descriptors' bytes, roughly.
_EMPTY_COUNT = 0.05  # Keeps the mean over an empty grid finite.

Descriptors = UInt8[Array, "batch panel window descriptor"]
Presence = Float[Array, "panel window batch"]
Attributes = Float[Array, "_ panel window batch"]


class _Heads(NamedTuple):
    """Single features of one kind, and how much each counts in this problem."""

    features: Float[Array, "panel head batch"]
    weights: Float[Array, "head batch"]


class SCLPlus(nn.Module):
    """Scores each candidate alone, from pixels alone. docs/models.md has the reasons.

    1. Objects: fixed windows at several scales, each with a rotation-invariant descriptor.
    2. Attributes: one network, shared by all windows, says whether a window holds an object,
       and gives its attributes. Each grid of windows also pools them.
    3. Relations: one network, shared by all features, scores each. The scores add up.

    Attributes:
      descriptor: `pixels` learns from the windows' raw pixels, in place of `rings`.
      window_shift: Moves the windows, by this fraction of their side.
      width: The width of the attribute network.
      attributes: The number of features of each window.
      pooled: The number of features of each grid of windows.
      relation: `mlp` is the paper's kind of relation network, in place of row `invariants`.
      relations: The number of row invariants to learn.
      set_rules: False leaves out the union and difference of slots.
      motion: False leaves out movement between slots.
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
    def front_end(self, panels: Panels) -> Descriptors:
        """Stage 1. It has no weights, so training computes it once for each panel."""
        return windows.describe(jnp.asarray(panels), GRIDS, self.descriptor, self.window_shift)

    @nn.compact
    def reason(self, descriptors: Descriptors, train: bool = False) -> Outputs:
        """Runs stages 2 and 3 on what `front_end` returns."""
        x = rearrange(normalised(descriptors), "batch panel window d -> d panel window batch")
        scale = jnp.broadcast_to(_MEMBER[:, None, :, None], (len(GRIDS), *x.shape[1:]))
        presence, own, shared = read_objects(
            jnp.concatenate([x, scale]), self.width, self.attributes, self.pooled, "attribute"
        )
        heads = _heads(presence, own, shared)
        features = jnp.concatenate([kind.features for kind in heads], axis=1)
        weights = jnp.concatenate([kind.weights for kind in heads])

        # The last heads are the slots' presences. Those of one grid are each other's peers.
        without_peers = sum(len(kind.weights) for kind in heads[:-1])
        peers = np.pad(_SLOTS[:, 1:], ((0, 0), (without_peers, 0)))
        network: nn.Module
        if self.relation == "mlp":
            network = RelationMLP(self.relations, name="relation")
        else:
            network = RowInvariants(self.relations, self.set_rules, name="relation")
        by_head, matches = network(features, kinds_of([kind.features for kind in heads]), peers)

        shares = by_head * weights[None]
        self.sow("intermediates", "shares", shares)
        scores = shares.sum(1)
        if self.motion:
            scores += Motion(_cycles(), name="motion")(presence)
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
        (of_batch,) = sown["intermediates"]["shares"]
        shares = of_batch[..., 0]
        scores, relations = outputs.scores[0], outputs.relations[0]
        gaps = shares[better] - shares[worse]
        parts = share_among_relations(gaps, relations[better] - relations[worse])
        motion = scores[better] - scores[worse] - gaps.sum()
        return jnp.concatenate([parts, motion * jnp.eye(1, self.relations)])

    @nn.nowrap
    def heads(self) -> list[Head]:
        """Names the rows of `contributions`, in the order of `_heads`."""
        grids = {f"grid 1/{round(1 / grid.side)}": grid.squares() for grid in GRIDS}
        each_window = [
            (f"window {k} of {name}", (square,))
            for name, squares in grids.items()
            for k, square in enumerate(squares)
        ]
        # The first grid is the whole panel, which is one window and has no slots.
        each_slot, each_grid = each_window[1:], list(grids.items())[1:]
        kinds: list[tuple[str, Any]] = [
            *((f"attribute {k}", each_window) for k in range(self.attributes)),
            *((f"mean {k}", each_grid) for k in range(self.pooled)),
            ("count", each_grid),
            ("presence", each_slot),
        ]
        heads: list[Head] = []
        for kind, places in kinds:
            for place, squares in places:
                heads.append(Head(f"{kind}, {place}", feature=len(heads), windows=squares))
        return [*heads, Head("motion between slots", has_relations=False)]


def normalised(descriptors: UInt8[Array, "*shape"]) -> Float[Array, "*shape"]:
    """Brings descriptors to about zero mean and unit spread."""
    return (descriptors.astype(jnp.float32) - _MEAN) / _SPREAD


def read_objects(
    x: Attributes, width: int, first: int, second: int, name: str
) -> tuple[Presence, Attributes, Attributes]:
    """The attribute network. It gives each window a presence, and two sets of so many values."""
    y = SharedMLP((width, width, 1 + first + second), last_scale=0.12, name=name)(x)
    presence, firsts, seconds = jnp.split(y, (1, 1 + first))
    # Windows start out mostly present, so that every feature gets a gradient.
    return nn.sigmoid(presence[0] + 1), firsts, seconds


def mean_over(total: Array, count: Array) -> Array:
    """Divides a sum over the objects that are present by their number."""
    return total / (count + _EMPTY_COUNT)


def kinds_of(features: Sequence[Float[Array, "panel _ batch"]]) -> Float[np.ndarray, "kind head"]:
    """Returns which of the arrays each head is from, as a one-hot column."""
    sizes = [x.shape[1] for x in features]
    return np.repeat(np.eye(len(sizes), dtype=np.float32), sizes, axis=1)


def _heads(presence: Presence, own: Attributes, shared: Attributes) -> list[_Heads]:
    """Returns the windows' attributes, and the grids' mean attributes, counts and slots."""
    count = einsum(presence, _SLOTS, "panel window b, grid window -> panel grid b")
    present = shared * presence[None]
    totals = einsum(present, _SLOTS, "a panel window b, grid window -> panel a grid b")
    means = rearrange(mean_over(totals, count[:, None]), "panel a grid b -> panel (a grid) b")
    attributes = rearrange(own, "a panel window b -> panel (a window) b")

    # A window counts if it is filled throughout the context, and a grid if any window is.
    filled = presence[:CONTEXT].min(0)
    used = jnp.stack([presence[:CONTEXT, np.flatnonzero(grid)].max(1).mean(0) for grid in _SLOTS])
    grid_of_slot = _SLOTS[:, 1:].argmax(0)
    return [
        _Heads(attributes, jnp.tile(filled, (len(own), 1))),
        _Heads(means, jnp.tile(used, (len(shared), 1))),
        _Heads(count / 2, used),
        _Heads(2 * presence[:, 1:], used[grid_of_slot]),
    ]


def _cycles() -> tuple[tuple[int, ...], ...]:
    """Returns each grid's windows in reading order, less those that overlap their neighbours."""
    cycles = []
    for grid, member in zip(GRIDS[1:], _SLOTS, strict=True):
        stride = round(grid.side / grid.spacing)
        numbers = np.flatnonzero(member).reshape(grid.across, grid.across)
        cycles.append(tuple(numbers[::stride, ::stride].ravel().tolist()))
    return tuple(cycles)
