"""The CNN+MLP baseline of Barrett et al. 2018."""

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float

from scl_jax.models.baselines.parts import Baseline, as_channels
from scl_jax.models.outputs import Panels


class CNNMLP(Baseline):
    """Takes the 16 panels as the channels of one image."""

    @nn.compact
    def __call__(self, panels: Panels, train: bool = False) -> Float[Array, "batch 8"]:
        x = self.stem(as_channels(jnp.asarray(panels)), 32, train)
        return self.score(self.layers(x, [512]), train, outputs=8)
