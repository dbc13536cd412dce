"""Networks that know nothing of a matrix's rows, and a control that never sees the matrix.

Reference: Barrett et al. 2018, "Measuring abstract reasoning in neural networks".
"""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Real, UInt8

from scl_jax.core.geometry import CANDIDATES, STANDARD, Geometry
from scl_jax.models.baselines.parts import TAGS, WHITE, Baseline, Scores, as_channels, joined
from scl_jax.models.layers import fan_in_uniform
from scl_jax.models.outputs import Panels
from scl_jax.models.registry import check_positive

_LSTM_UNITS = 96
_CANDIDATE_SIDE = 20  # To which `candidates_only` shrinks a panel.

_GreyOrRgb = Real[Array | np.ndarray, "batch panel side side *rgb"]


class CNNMLP(Baseline):
    """Takes all the panels as the channels of one image."""

    @nn.compact
    def __call__(self, panels: Panels, train: bool = False) -> Scores:
        x = self.stem(as_channels(jnp.asarray(panels)), 32, train)
        return self.score(self.layers(x, [512]), train, outputs=CANDIDATES)


class ResNet18(Baseline):
    """Takes all the panels as the channels of one image.

    This is the baseline of Zhang et al. 2019, "RAVEN", without its structure tree.
    """

    @nn.compact
    def __call__(self, panels: Panels, train: bool = False) -> Scores:
        x = self.trunk(as_channels(jnp.asarray(panels)), train)
        return self.score(self.layers(x, [512]), train, outputs=CANDIDATES)


class WildResNet(Baseline):
    """Scores each completed matrix by one ResNet-18, with the cells as channels.

    Barrett et al. give no sizes, so these are ours.
    """

    @nn.compact
    def __call__(self, panels: Panels, train: bool = False) -> Scores:
        x = self.trunk(as_channels(jnp.asarray(panels)[:, STANDARD.completed()]), train)
        return self.score(self.layers(x, [512]), train)


class LSTM(Baseline):
    """Reads the panels in order. Flax's cell lacks PyTorch's second bias, so it is written out."""

    @nn.compact
    def __call__(self, panels: Panels, train: bool = False) -> Scores:
        x = joined(self.stem(jnp.asarray(panels)[..., None], 8, train), TAGS)
        init = fan_in_uniform(_LSTM_UNITS)
        inputs = nn.Dense(4 * _LSTM_UNITS, kernel_init=init, bias_init=init)(x)
        kernel = self.param("kernel", init, (_LSTM_UNITS, 4 * _LSTM_UNITS))
        bias = self.param("bias", init, (4 * _LSTM_UNITS,))

        def read(state: tuple[Array, Array], given: Array) -> tuple[tuple[Array, Array], None]:
            hidden, cell = state
            gates = given + hidden @ kernel + bias[None]
            input_gate, forget_gate, update, output_gate = jnp.split(gates, 4, axis=-1)
            cell = nn.sigmoid(forget_gate) * cell + nn.sigmoid(input_gate) * jnp.tanh(update)
            return (nn.sigmoid(output_gate) * jnp.tanh(cell), cell), None

        empty = jnp.zeros((len(x), _LSTM_UNITS))
        (hidden, _), _ = jax.lax.scan(read, (empty, empty), inputs.swapaxes(0, 1))
        return self.score(hidden, train, outputs=CANDIDATES, dropout=0.0)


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

    def __call__(self, panels: _GreyOrRgb, train: bool = False) -> Float[Array, "batch candidate"]:
        """Takes all the panels, like every model."""
        return self.reason(self.front_end(panels), train)

    @nn.nowrap
    def front_end(self, panels: _GreyOrRgb) -> UInt8[Array, "batch panel pixel"]:
        """Shrinks the panels, and turns them into ink."""
        ink = WHITE - jnp.asarray(panels, jnp.float32)
        shape = *ink.shape[:2], _CANDIDATE_SIDE, _CANDIDATE_SIDE, *ink.shape[4:]
        small = jax.image.resize(ink, shape, "linear")
        return jnp.round(small).astype(jnp.uint8).reshape(*ink.shape[:2], -1)

    @nn.compact
    def reason(
        self, descriptors: UInt8[Array, "batch panel pixel"], train: bool = False
    ) -> Float[Array, "batch candidate"]:
        """Scores the candidates, given what `front_end` returns."""
        x = descriptors[:, self.geometry.context :] / 64
        own = nn.Dense(self.features)(nn.relu(nn.Dense(self.width)(x)))
        differences = own[:, :, None] - own[:, None]  # Between each two candidates.
        agreement = (1 / (1 + 9 * differences**2)).mean(2)
        clues = [own / 4, 4 * (agreement - agreement.mean(1, keepdims=True))]
        evidence = jnp.concatenate(clues, axis=-1)
        return nn.Dense(1)(nn.relu(nn.Dense(self.width)(evidence)))[..., 0]
