"""The Wild Relation Network of Barrett et al. 2018, without auxiliary labels."""

import itertools

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from scl_jax.models.baselines.parts import TAGS, Baseline, joined
from scl_jax.models.outputs import Panels

# The 64 ordered pairs within the context are computed once. Each candidate adds 16.
_PAIRS = np.array(
    [
        *itertools.product(range(8), repeat=2),
        *(pair for c in range(8, 16) for k in range(8) for pair in ((k, c), (c, k))),
    ]
)


class WReN(Baseline):
    """Sums one network over all pairs of panels."""

    @nn.compact
    def __call__(self, panels: Panels, train: bool = False) -> Float[Array, "batch 8"]:
        x = self.dense(joined(self.stem(jnp.asarray(panels)[..., None], 32, train), TAGS), 256)
        pairs = self.layers(x[:, _PAIRS].reshape(len(x), len(_PAIRS), -1), [512, 512, 512, 256])
        own = pairs[:, 64:].reshape(len(x), 8, 16, -1).sum(2)
        return self.score(self.layers(pairs[:, :64].sum(1, keepdims=True) + own, [256, 256]), train)
