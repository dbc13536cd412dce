"""The Wild ResNet of Barrett et al. 2018. They give no sizes, so these are ours."""

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float

from scl_jax.models.baselines.parts import Baseline, as_channels
from scl_jax.models.outputs import MATRICES, Panels


class WildResNet(Baseline):
    """Scores each candidate, stacked with the context as nine channels, by one ResNet-18."""

    @nn.compact
    def __call__(self, panels: Panels, train: bool = False) -> Float[Array, "batch 8"]:
        x = self.trunk(as_channels(jnp.asarray(panels)[:, MATRICES]), train)
        return self.score(self.layers(x, [512]), train)
