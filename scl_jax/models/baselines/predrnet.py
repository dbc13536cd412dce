"""PredRNet, of Yang et al. 2023, "Neural Prediction Errors enable Analogical Visual Reasoning"."""

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from einops import rearrange
from jaxtyping import Array, Float

from scl_jax.models.baselines.parts import Baseline
from scl_jax.models.outputs import MATRICES, TRANSPOSED, Panels

_BINS = 1024


class PredRNet(Baseline):
    """Predicts the ninth panel's features from the other eight, and reasons on the error.

    Attributes:
      columns: True also scores the transposed matrix, as the authors do for PGM.
      head_dropout: The last dropout rate. The authors use 0.5 for PGM.
    """

    columns: bool = False
    head_dropout: float = 0.1

    @nn.compact
    def __call__(self, panels: Panels, train: bool = False) -> Float[Array, "batch 8"]:
        x = jnp.asarray(panels)[..., None] / 127.5 - 1
        for width in (32, 64, 96, 128):
            y = self._unit(
                self._unit(self._unit(x, width, train, stride=2), width, train), width, train
            )
            pooled = nn.avg_pool(x, (2, 2), (2, 2), "SAME")
            x = nn.Dropout(0.1, deterministic=not train)(y) + self._mix(pooled, width, train)
        x = rearrange(self._mix(x, 32, train), "batch panel h w c -> batch panel (h w) c")

        x = x[:, np.stack([MATRICES, TRANSPOSED[MATRICES]][: 1 + self.columns])]
        for _ in range(3):
            context = rearrange(x[..., :8, :, :], "... panel place c -> ... 1 place (panel c)")
            predicted = nn.relu(self.norm(self.dense(context, 32, use_bias=False), train))
            y = jnp.concatenate([x[..., :8, :, :], nn.relu(x[..., 8:, :, :]) - predicted], axis=-3)
            y = self._unit(self._unit(y, 128, train), 32, train)
            x = nn.Dropout(0.1, deterministic=not train)(y) + self._mix(x, 32, train)

        x = _into_bins(rearrange(x, "b way k panel place c -> (b way) k (c panel place)"))
        x = nn.relu(self.norm(self.dense(x, 256, use_bias=False), train))
        return self.score(x, train, dropout=self.head_dropout).reshape(len(panels), -1, 8).sum(1)

    @nn.nowrap
    def _unit(self, x: Array, width: int, train: bool, stride: int = 1) -> Array:
        return nn.relu(self.norm(self.conv(x, width, 3, stride, he=False), train))

    @nn.nowrap
    def _mix(self, x: Array, width: int, train: bool) -> Array:
        return self.norm(self.dense(x, width, use_bias=False), train)


def _into_bins(x: Float[Array, "batch 8 value"]) -> Float[Array, "batch 8 1024"]:
    """PyTorch's adaptive average pooling, whose bins may overlap."""
    edges = np.arange(_BINS + 1) * x.shape[-1] / _BINS
    first, last = np.floor(edges[:-1, None]).astype(int), np.ceil(edges[1:, None]).astype(int)
    members = first + np.arange((last - first).max())[None]
    weights = (members < last) / (last - first)
    return jnp.einsum(
        "bkim,im->bki", x[..., np.minimum(members, last - 1)], weights.astype(x.dtype)
    )
