"""CoPINet, of Zhang et al. 2019, "Learning Perceptual Inference by Contrasting"."""

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from scl_jax.models.baselines.parts import ROWS, Baseline, joined
from scl_jax.models.outputs import TRANSPOSED, Panels

_EPSILON = 64.0  # The authors' code gives BatchNorm its width in the place of epsilon.


class CoPINet(Baseline):
    """Infers the rules from the context, and contrasts each candidate with the sum of all."""

    @nn.compact
    def __call__(self, panels: Panels, train: bool = False) -> Float[Array, "batch 8"]:
        images = jnp.asarray(panels)[..., None]
        context = self._codes(images[:, :8], ROWS[:2], train).sum(1).mean((1, 2))
        beliefs = nn.softmax(self.dense(context, 60).reshape(-1, 10, 6))
        rules = self.dense(beliefs, 64, use_bias=False).sum(1)

        codes = self._codes(images, ROWS, train)
        x = codes[:, :2].sum(1, keepdims=True) + codes[:, 2:]
        for width in (64, 128):
            bias = self.dense(self.layers(rules, [64]), 64)
            common = self.norm(self.conv(joined(x.sum(1), bias[:, None, None]), width), train)
            x = self.block(x - common[:, None], 2 * width, 2, train)
        return self.score(self.layers(x.mean((2, 3)), [256]), train, dropout=0.0)

    @nn.nowrap
    def _codes(
        self, images: Array, rows: np.ndarray, train: bool
    ) -> Float[Array, "batch row height width 64"]:
        """Returns the code of each row, plus that of the column with the same number."""
        maps = self.entry(images, train)
        by_row, by_column = (
            nn.relu(self.norm(self.conv(maps[:, lines].sum(2), 64), train, _EPSILON))
            for lines in (rows, TRANSPOSED[rows])
        )
        return by_row + by_column
