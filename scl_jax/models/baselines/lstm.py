"""The LSTM baseline of Barrett et al. 2018, "Measuring abstract reasoning in neural networks"."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from scl_jax.models.baselines.parts import TAGS, Baseline, joined
from scl_jax.models.layers import fan_in_uniform
from scl_jax.models.outputs import Panels

_UNITS = 96


class LSTM(Baseline):
    """Reads the 16 panels in order. It has PyTorch's two biases for each gate."""

    @nn.compact
    def __call__(self, panels: Panels, train: bool = False) -> Float[Array, "batch 8"]:
        x = joined(self.stem(jnp.asarray(panels)[..., None], 8, train), TAGS)
        init = fan_in_uniform(_UNITS)
        inputs = nn.Dense(4 * _UNITS, kernel_init=init, bias_init=init)(x)
        kernel = self.param("kernel", init, (_UNITS, 4 * _UNITS))
        bias = self.param("bias", init, (4 * _UNITS,))

        def read(state: tuple[Array, Array], given: Array) -> tuple[tuple[Array, Array], None]:
            gates = given + state[0] @ kernel + bias[None]
            enter, keep, new, show = jnp.split(gates, 4, axis=-1)
            cell = nn.sigmoid(keep) * state[1] + nn.sigmoid(enter) * jnp.tanh(new)
            return (nn.sigmoid(show) * jnp.tanh(cell), cell), None

        empty = jnp.zeros((len(x), _UNITS))
        (hidden, _), _ = jax.lax.scan(read, (empty, empty), inputs.swapaxes(0, 1))
        return self.score(hidden, train, outputs=8, dropout=0.0)
