"""Networks that sum one function over sets of panels: WReN over pairs, and LEN over triples."""

import itertools
from collections.abc import Sequence

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from einops import rearrange
from jaxtyping import Array, Float

from scl_jax.core.geometry import CANDIDATES, CONTEXT, PANELS, STANDARD
from scl_jax.models.baselines.parts import TAGS, WHITE, Baseline, Scores, as_channels, joined
from scl_jax.models.outputs import Panels

_CANDIDATE_PANELS = range(CONTEXT, PANELS)

# The ordered pairs of panels. Those within the context are computed once, for all candidates.
_GIVEN_PAIRS = list(itertools.product(range(CONTEXT), repeat=2))
_CANDIDATE_PAIRS = [
    pair
    for candidate in _CANDIDATE_PANELS
    for given in range(CONTEXT)
    for pair in ((given, candidate), (candidate, given))
]

# The triples of cells.
_LINES = [tuple(x) for x in STANDARD.row_cells().tolist() + STANDARD.column_cells().tolist()]
_OTHERS = [x for x in itertools.combinations(range(STANDARD.cells), 3) if x not in _LINES]

# The embedding of each panel, and that of all the panels together.
_Embeddings = tuple[Float[Array, "batch panel 256"], Float[Array, "batch 256"]]


class WReN(Baseline):
    """The Wild Relation Network of Barrett et al. 2018, without auxiliary labels."""

    @nn.compact
    def __call__(self, panels: Panels, train: bool = False) -> Scores:
        x = self.dense(joined(self.stem(jnp.asarray(panels)[..., None], 32, train), TAGS), 256)
        pairs, given = np.array(_GIVEN_PAIRS + _CANDIDATE_PAIRS), len(_GIVEN_PAIRS)
        x = self.layers(x[:, pairs].reshape(len(x), len(pairs), -1), [512, 512, 512, 256])
        own = x[:, given:].reshape(len(x), CANDIDATES, 2 * CONTEXT, -1).sum(2)
        shared = x[:, :given].sum(1, keepdims=True)
        return self.score(self.layers(shared + own, [256, 256]), train)


class LEN(Baseline):
    """The Logic Embedding Network of Zheng et al. 2019, without their teacher model.

    It sums one network over the rows and columns, and another over all other triples.

    The authors' code also feeds in two empty triples, and takes BatchNorm's statistics
    separately for each position. Here they cover all positions, as the running ones do.
    """

    @nn.compact
    def __call__(self, panels: Panels, train: bool = False) -> Scores:
        each, whole = self._embed(jnp.asarray(panels), train)
        x = self._sum(each, whole, _LINES, train) + self._sum(each, whole, _OTHERS, train)
        return self.score(self._layers(x, [256, 256], train), train)

    @nn.nowrap
    def _embed(self, panels: Array, train: bool) -> _Embeddings:
        each = self._layers(self.stem(panels[..., None], 32, train), [256], train)
        return each, self._layers(self.stem(as_channels(panels), 32, train), [256], train)

    @nn.nowrap
    def _sum(
        self, each: Array, whole: Array, triples: Sequence[tuple[int, ...]], train: bool
    ) -> Float[Array, "batch candidate 512"]:
        """Triples within the context are computed once, for all candidates."""
        given = [triple for triple in triples if STANDARD.missing not in triple]
        open_pairs = [(a, b) for a, b, c in triples if c == STANDARD.missing]
        completed = [(a, b, candidate) for candidate in _CANDIDATE_PANELS for a, b in open_pairs]
        x = each[:, np.array([*given, *completed])]
        x = rearrange(x, "batch triple panel d -> batch triple (panel d)")
        x = self._layers(joined(x, whole[:, None]), [1024, 768, 512, 512], train)
        shared, own = jnp.split(nn.Dropout(0.5, deterministic=not train)(x), [len(given)], axis=1)
        return shared.sum(1, keepdims=True) + own.reshape(len(x), CANDIDATES, -1, 512).sum(2)

    @nn.nowrap
    def _layers(self, x: Array, widths: list[int], train: bool) -> Array:
        for width in widths:
            x = nn.relu(self.norm(self.dense(x, width), train))
        return x


class TwoStreamLEN(LEN):
    """T-LEN: LEN with one encoder for shapes, and another for lines.

    The authors did not publish how they made the two streams' images. We assume what an unused
    passage of their loader does: the shape stream gets the panels, and the line stream gets
    masks that are white where a panel is white and black elsewhere.
    """

    @nn.nowrap
    def _embed(self, panels: Array, train: bool) -> _Embeddings:
        masks = jnp.where(panels == WHITE, panels, 0)
        streams = [
            self.norm(self.dense(self.stem(images[..., None], 32, train), 256), train)
            for images in (masks, panels)
        ]
        each = self._layers(joined(*streams), [256], train)
        return each, self._layers(self.stem(as_channels(masks), 32, train), [256], train)
