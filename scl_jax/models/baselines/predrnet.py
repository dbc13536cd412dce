"""PredRNet, of Yang et al. 2023, "Neural Prediction Errors enable Analogical Visual Reasoning"."""

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from einops import einsum, rearrange
from jaxtyping import Array, Float

from scl_jax.core.geometry import CANDIDATES, CONTEXT, STANDARD
from scl_jax.models.baselines.parts import WHITE, Baseline, Scores
from scl_jax.models.outputs import Panels

_BINS = 1024


class PredRNet(Baseline):
    """Predicts the last cell's features from the context's, and reasons on the error.

    Attributes:
      columns: True also scores the transposed matrix, as the authors do for PGM.
      head_dropout: The last dropout rate. The authors use 0.5 for PGM.
    """

    columns: bool = False
    head_dropout: float = 0.1

    @nn.compact
    def __call__(self, panels: Panels, train: bool = False) -> Scores:
        x = jnp.asarray(panels)[..., None] / (WHITE / 2) - 1
        for width in (32, 64, 96, 128):
            y = self._unit(x, width, train, stride=2)
            y = self._unit(self._unit(y, width, train), width, train)
            pooled = nn.avg_pool(x, (2, 2), (2, 2), "SAME")
            x = nn.Dropout(0.1, deterministic=not train)(y) + self._mix(pooled, width, train)
        x = rearrange(self._mix(x, 32, train), "batch panel h w c -> batch panel (h w) c")

        matrices = [STANDARD.completed()]
        if self.columns:
            matrices.append(STANDARD.transposed()[STANDARD.completed()])
        x = x[:, np.stack(matrices)]
        for _ in range(3):
            x = self._predictive_block(x, train)

        x = _into_bins(rearrange(x, "b way k panel place c -> (b way) k (c panel place)"))
        x = nn.relu(self.norm(self.dense(x, 256, use_bias=False), train))
        scores = self.score(x, train, dropout=self.head_dropout)
        return scores.reshape(len(panels), -1, CANDIDATES).sum(1)

    @nn.nowrap
    def _predictive_block(
        self, x: Float[Array, "*matrix cell place 32"], train: bool
    ) -> Float[Array, "*matrix cell place 32"]:
        merged = rearrange(x[..., :CONTEXT, :, :], "... cell place c -> ... 1 place (cell c)")
        predicted = nn.relu(self.norm(self.dense(merged, 32, use_bias=False), train))
        context, last = x[..., :CONTEXT, :, :], x[..., CONTEXT:, :, :]
        y = jnp.concatenate([context, nn.relu(last) - predicted], axis=-3)
        y = self._unit(self._unit(y, 128, train), 32, train)
        return nn.Dropout(0.1, deterministic=not train)(y) + self._mix(x, 32, train)

    @nn.nowrap
    def _unit(self, x: Array, width: int, train: bool, stride: int = 1) -> Array:
        return nn.relu(self.norm(self.conv(x, width, 3, stride, he=False), train))

    @nn.nowrap
    def _mix(self, x: Array, width: int, train: bool) -> Array:
        return self.norm(self.dense(x, width, use_bias=False), train)


def _into_bins(x: Float[Array, "batch k value"]) -> Float[Array, "batch k bin"]:
    """PyTorch's adaptive average pooling, whose bins may overlap."""
    edges = np.arange(_BINS + 1) * x.shape[-1] / _BINS
    starts, ends = np.floor(edges[:-1, None]).astype(int), np.ceil(edges[1:, None]).astype(int)
    # Every bin lists as many members as the widest. Those past its end have no weight.
    members = starts + np.arange((ends - starts).max())
    weights = (members < ends) / (ends - starts)
    values = x[..., np.minimum(members, ends - 1)]
    return einsum(values, weights.astype(x.dtype), "batch k bin member, bin member -> batch k bin")
