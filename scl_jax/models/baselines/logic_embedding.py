"""The Logic Embedding Networks of Zheng et al. 2019, without their teacher model."""

import itertools

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from einops import rearrange
from jaxtyping import Array, Float

from scl_jax.models.baselines.parts import WHITE, Baseline, as_channels, joined
from scl_jax.models.outputs import Panels

_LINES = ((0, 1, 2), (3, 4, 5), (6, 7, 8), (0, 3, 6), (1, 4, 7), (2, 5, 8))
_OTHERS = tuple(t for t in itertools.combinations(range(9), 3) if t not in _LINES)

# Of each panel, and of all sixteen together.
_Embeddings = tuple[Float[Array, "batch 16 256"], Float[Array, "batch 256"]]


class LEN(Baseline):
    """Sums one network over the rows and columns, and another over all other triples.

    The authors' code also feeds in two empty triples, and takes BatchNorm's statistics
    separately for each position. Here they cover all positions, as the running ones do.
    """

    @nn.compact
    def __call__(self, panels: Panels, train: bool = False) -> Float[Array, "batch 8"]:
        each, whole = self._embed(jnp.asarray(panels), train)
        x = self._sum(each, whole, _LINES, train) + self._sum(each, whole, _OTHERS, train)
        return self.score(self._layers(x, [256, 256], train), train)

    @nn.nowrap
    def _embed(self, panels: Array, train: bool) -> _Embeddings:
        each = self._layers(self.stem(panels[..., None], 32, train), [256], train)
        return each, self._layers(self.stem(as_channels(panels), 32, train), [256], train)

    @nn.nowrap
    def _sum(
        self, each: Array, whole: Array, triples: tuple[tuple[int, ...], ...], train: bool
    ) -> Float[Array, "batch 8 512"]:
        """Triples within the context are computed once, for all candidates."""
        given = [triple for triple in triples if 8 not in triple]
        completed = [(a, b, 8 + k) for k in range(8) for a, b, c in triples if c == 8]
        x = rearrange(
            each[:, np.array([*given, *completed])], "batch t panel d -> batch t (panel d)"
        )
        x = self._layers(joined(x, whole[:, None]), [1024, 768, 512, 512], train)
        shared, own = jnp.split(nn.Dropout(0.5, deterministic=not train)(x), [len(given)], axis=1)
        return shared.sum(1, keepdims=True) + own.reshape(len(x), 8, -1, 512).sum(2)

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
