"""The Logic Embedding Network of Zheng et al. 2019, without its teacher model."""

import itertools

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from einops import rearrange
from jaxtyping import Array, Float

from scl_jax.models.baselines.parts import Baseline, as_channels, joined
from scl_jax.models.outputs import Panels

_LINES = ((0, 1, 2), (3, 4, 5), (6, 7, 8), (0, 3, 6), (1, 4, 7), (2, 5, 8))
_OTHERS = tuple(t for t in itertools.combinations(range(9), 3) if t not in _LINES)


class LEN(Baseline):
    """Sums one network over the rows and columns, and another over all other triples.

    The authors' code also feeds in two empty triples, and takes BatchNorm's statistics
    separately for each position. Here they cover all positions, as the running ones do.
    """

    @nn.compact
    def __call__(self, panels: Panels, train: bool = False) -> Float[Array, "batch 8"]:
        images = jnp.asarray(panels)
        each = self._layers(self.stem(images[..., None], 32, train), [256], train)
        whole = self._layers(self.stem(as_channels(images), 32, train), [256], train)
        x = self._sum(each, whole, _LINES, train) + self._sum(each, whole, _OTHERS, train)
        return self.score(self._layers(x, [256, 256], train), train)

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
