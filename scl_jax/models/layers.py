"""The small layers of the authors' network, with PyTorch's initial values."""

from collections.abc import Sequence

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float

EPSILON = 1e-5


def fan_in_uniform(fan_in: int) -> nn.initializers.Initializer:
    """Returns PyTorch's default initialiser: uniform within ±1/sqrt(fan-in)."""

    def init(key: Array, shape: Sequence[int], dtype: DTypeLike = jnp.float32) -> Array:
        return jax.random.uniform(key, shape, dtype, -(fan_in**-0.5), fan_in**-0.5)

    return init


class MLP(nn.Module):
    """Dense layers with a ReLU between each two."""

    widths: Sequence[int]
    dtype: DTypeLike = jnp.float32

    @nn.compact
    def __call__(self, x: Float[Array, "*batch inputs"]) -> Float[Array, "*batch outputs"]:
        for index, width in enumerate(self.widths):
            init = fan_in_uniform(x.shape[-1])
            dense = nn.Dense(
                width, kernel_init=init, bias_init=init, dtype=self.dtype, name=f"dense_{index}"
            )
            if index > 0:
                x = nn.relu(x)
            x = dense(x)
        return x


class Residual(nn.Module):
    """A residual block of two dense layers, in float32.

    The authors' code has x + Dense(relu(Norm(Dense(relu(Norm(x)))))), and the paper's
    Appendix A has x + Dense(Norm(relu(Dense(x)))).
    """

    appendix: bool = False

    @nn.compact
    def __call__(self, x: Float[Array, "*batch features"]) -> Float[Array, "*batch features"]:
        def dense(index: int) -> nn.Dense:
            return nn.Dense(
                x.shape[-1],
                kernel_init=nn.initializers.normal(0.005),
                bias_init=fan_in_uniform(x.shape[-1]),
                name=f"dense_{index}",
            )

        def norm(index: int) -> nn.LayerNorm:
            return nn.LayerNorm(EPSILON, use_fast_variance=False, name=f"norm_{index}")

        if self.appendix:
            return x + dense(1)(norm(0)(nn.relu(dense(0)(x))))
        # LayerNorm forgets a lone value, so the branch is then one constant for every input.
        inner = x if x.shape[-1] > 1 else jnp.zeros((1,) * x.ndim)
        return x + dense(1)(nn.relu(norm(1)(dense(0)(nn.relu(norm(0)(inner))))))
