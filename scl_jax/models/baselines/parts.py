"""The layers that the baselines share, with PyTorch's initial values and padding."""

from collections.abc import Sequence

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array, Float, Real

from scl_jax.core.errors import UserError
from scl_jax.core.geometry import CANDIDATES, PANELS, STANDARD
from scl_jax.models.layers import EPSILON, fan_in_uniform

Scores = Float[Array, "batch candidate"]

# The published architectures take only the standard geometry.
GIVEN_ROWS = STANDARD.rows - 1
_LAST_ROWS = STANDARD.completed()[:, STANDARD.row_cells()[-1]]
# The panels of the given rows, and then of the last row as each candidate completes it.
ROWS = np.vstack([STANDARD.row_cells()[:GIVEN_ROWS], _LAST_ROWS])
COLUMNS = STANDARD.transposed()[ROWS]
# Each panel's cell, one-hot. The candidates share the missing one.
TAGS = np.eye(STANDARD.cells, dtype=np.float32)[np.arange(PANELS).clip(max=STANDARD.missing)]

_HE_NORMAL = nn.initializers.variance_scaling(2, "fan_out", "normal")
WHITE = 255
_SMALLEST_SIDE = 31


class Baseline(nn.Module):
    """A base class whose methods each add new layers, and so share no weights between calls.

    Images are (..., height, width, channel). Leading axes, such as the panel, share weights.

    Attributes:
      dtype: The type of the products. Weights, statistics and scores are float32.
      axis_name: The axis of `pmap`, if any.
    """

    dtype: DTypeLike = jnp.float32
    axis_name: str | None = None

    @nn.nowrap
    def dense(self, x: Array, width: int, use_bias: bool = True) -> Array:
        """A dense layer."""
        init = fan_in_uniform(x.shape[-1])
        return nn.Dense(width, use_bias, self.dtype, kernel_init=init, bias_init=init)(x)

    @nn.nowrap
    def layers(self, x: Array, widths: Sequence[int]) -> Array:
        """Dense layers, each followed by ReLU."""
        for width in widths:
            x = nn.relu(self.dense(x, width))
        return x

    @nn.nowrap
    def score(self, x: Array, train: bool, outputs: int = 1, dropout: float = 0.5) -> Array:
        """Dropout and a last dense layer, which gives the scores in float32."""
        scores = self.dense(nn.Dropout(dropout, deterministic=not train)(x), outputs)
        return scores.reshape(len(x), CANDIDATES).astype(jnp.float32)

    @nn.nowrap
    def norm(self, x: Array, train: bool, epsilon: float = EPSILON) -> Array:
        """BatchNorm over all axes but the last."""
        return nn.BatchNorm(
            not train, momentum=0.9, epsilon=epsilon, dtype=self.dtype, axis_name=self.axis_name
        )(x)

    @nn.nowrap
    def conv(self, x: Array, width: int, size: int = 3, stride: int = 1, he: bool = True) -> Array:
        """A padded convolution without bias."""
        init = _HE_NORMAL if he else fan_in_uniform(size * size * x.shape[-1])
        return nn.Conv(
            width,
            (size, size),
            stride,
            size // 2,
            use_bias=False,
            dtype=self.dtype,
            kernel_init=init,
        )(x)

    @nn.nowrap
    def stem(
        self, x: Real[Array, "*batch side side channel"], width: int, train: bool
    ) -> Float[Array, "*batch features"]:
        """Four unpadded 3x3 convolutions of stride 2, each with BatchNorm and ReLU."""
        if x.shape[-2] < _SMALLEST_SIDE:
            raise UserError(f"This model needs a data.image_size of {_SMALLEST_SIDE} or more.")
        for _ in range(4):
            init = fan_in_uniform(3 * 3 * x.shape[-1])
            conv = nn.Conv(
                width, (3, 3), 2, "VALID", dtype=self.dtype, kernel_init=init, bias_init=init
            )
            x = nn.relu(self.norm(conv(x), train))
        return x.reshape(*x.shape[:-3], -1)

    @nn.nowrap
    def entry(self, x: Array, train: bool, width: int = 64, size: int = 7) -> Array:
        """ResNet's first layers, which divide the side by four."""
        x = nn.relu(self.norm(self.conv(x, width, size, 2), train))
        y = nn.max_pool(x.reshape(-1, *x.shape[-3:]), (3, 3), (2, 2), ((1, 1), (1, 1)))
        return y.reshape(*x.shape[:-3], *y.shape[1:])

    @nn.nowrap
    def block(self, x: Array, width: int, stride: int, train: bool) -> Array:
        """ResNet's basic block."""
        y = nn.relu(self.norm(self.conv(x, width, 3, stride), train))
        y = self.norm(self.conv(y, width), train)
        if stride > 1 or width != x.shape[-1]:
            x = self.norm(self.conv(x, width, 1, stride), train)
        return nn.relu(y + x)

    @nn.nowrap
    def trunk(
        self, x: Real[Array, "*batch side side channel"], train: bool
    ) -> Float[Array, "*batch 512"]:
        """ResNet-18 (He et al. 2016) without its classifier."""
        x = self.entry(x, train)
        for width, stride in ((64, 1), (128, 2), (256, 2), (512, 2)):
            x = self.block(self.block(x, width, stride, train), width, 1, train)
        return x.mean((-3, -2))


def as_channels(
    panels: Real[Array, "*batch panel side side"],
) -> Real[Array, "*batch side side panel"]:
    """Stacks panels as the channels of one image."""
    return jnp.moveaxis(panels, -3, -1)


def joined(*parts: Array | np.ndarray) -> Array:
    """Concatenates along the last axis, and broadcasts the others."""
    leading = np.broadcast_shapes(*(part.shape[:-1] for part in parts))
    return jnp.concatenate([jnp.broadcast_to(x, (*leading, x.shape[-1])) for x in parts], axis=-1)
