"""CoPINet, of Zhang et al. 2019, "Learning Perceptual Inference by Contrasting"."""

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float

from scl_jax.core.geometry import CONTEXT
from scl_jax.models.baselines.parts import COLUMNS, GIVEN_ROWS, ROWS, Baseline, Scores, joined
from scl_jax.models.outputs import Panels

_EPSILON = 64.0  # The authors' code gives BatchNorm its width in the place of epsilon.
_ATTRIBUTES, _RULES = 10, 6  # It infers one of so many rules for each of so many attributes.


class CoPINet(Baseline):
    """Infers the rules from the context, and contrasts each candidate with the sum of all."""

    @nn.compact
    def __call__(self, panels: Panels, train: bool = False) -> Scores:
        images = jnp.asarray(panels)[..., None]
        context = self._codes(images[:, :CONTEXT], GIVEN_ROWS, train).sum(1).mean((1, 2))
        logits = self.dense(context, _ATTRIBUTES * _RULES)
        beliefs = nn.softmax(logits.reshape(-1, _ATTRIBUTES, _RULES))
        rules = self.dense(beliefs, 64, use_bias=False).sum(1)

        codes = self._codes(images, len(ROWS), train)
        x = codes[:, :GIVEN_ROWS].sum(1, keepdims=True) + codes[:, GIVEN_ROWS:]
        for width in (64, 128):
            bias = self.dense(self.layers(rules, [64]), 64)
            common = self.norm(self.conv(joined(x.sum(1), bias[:, None, None]), width), train)
            x = self.block(x - common[:, None], 2 * width, 2, train)
        return self.score(self.layers(x.mean((2, 3)), [256]), train, dropout=0.0)

    @nn.nowrap
    def _codes(
        self, images: Array, rows: int, train: bool
    ) -> Float[Array, "batch row height width 64"]:
        """Returns a code for the first so many `ROWS`, each plus that of its column."""
        maps = self.entry(images, train)
        by_row, by_column = (
            nn.relu(self.norm(self.conv(maps[:, lines].sum(2), 64), train, _EPSILON))
            for lines in (ROWS[:rows], COLUMNS[:rows])
        )
        return by_row + by_column
