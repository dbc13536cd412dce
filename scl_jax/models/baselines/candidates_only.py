"""`candidates_only`: a model that never sees the context, to measure what the answers leak."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, UInt8

from scl_jax.core.geometry import STANDARD, Geometry
from scl_jax.models.outputs import Panels
from scl_jax.models.settings import check_positive

_SIDE = 20


class CandidatesOnly(nn.Module):
    """Scores a candidate by its own features, and by how many of the others share each.

    Anything that it scores above chance is a shortcut in the data.

    Attributes:
      width: The width of the hidden layers.
      features: The number of features of a candidate.
    """

    width: int = 128
    features: int = 32
    geometry: Geometry = STANDARD

    def __post_init__(self) -> None:
        check_positive(self, "width", "features")
        super().__post_init__()

    def __call__(self, panels: Panels, train: bool = False) -> Float[Array, "batch candidate"]:
        """Takes all the panels, like every model."""
        return self.reason(self.front_end(panels), train)

    @nn.nowrap
    def front_end(self, panels: Panels) -> UInt8[Array, "batch panel pixel"]:
        """Shrinks the panels, and turns them into ink."""
        ink = 255 - jnp.asarray(panels, jnp.float32)
        small = jax.image.resize(ink, (*ink.shape[:2], _SIDE, _SIDE), "linear")
        return jnp.round(small).astype(jnp.uint8).reshape(*ink.shape[:2], -1)

    @nn.compact
    def reason(
        self, descriptors: UInt8[Array, "batch panel pixel"], train: bool = False
    ) -> Float[Array, "batch candidate"]:
        """The learned stages."""
        x = descriptors[:, self.geometry.context :] / 64
        own = nn.Dense(self.features)(nn.relu(nn.Dense(self.width)(x)))
        agreement = (1 / (1 + 9 * (own[:, :, None] - own[:, None]) ** 2)).mean(2)
        evidence = jnp.concatenate(
            [own / 4, 4 * (agreement - agreement.mean(1, keepdims=True))], -1
        )
        return nn.Dense(1)(nn.relu(nn.Dense(self.width)(evidence)))[..., 0]
