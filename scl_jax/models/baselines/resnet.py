"""The ResNet-18 baseline of Zhang et al. 2019, "RAVEN", without its structure tree."""

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float

from scl_jax.models.baselines.parts import Baseline, as_channels
from scl_jax.models.outputs import Panels


class ResNet18(Baseline):
    """Takes the 16 panels as the channels of one image."""

    @nn.compact
    def __call__(self, panels: Panels, train: bool = False) -> Float[Array, "batch 8"]:
        x = self.trunk(as_channels(jnp.asarray(panels)), train)
        return self.score(self.layers(x, [512]), train, outputs=8)
