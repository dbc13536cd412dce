"""The authors' convolutional encoder in its plain form: `vmap` over panels."""

import itertools

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float, Real

from scl_jax.models.layers import EPSILON, fan_in_uniform

CHANNELS = (16, 16, 32, 32)
_MOMENTUM = 0.9


class ConvBlock(nn.Module):
    """A 3x3 convolution of stride 2, BatchNorm and ReLU.

    The normalisation is written out because the faster encoders get the batch's statistics
    in other ways, and because PyTorch stores the unbiased variance and Flax does not.

    Attributes:
      axis_names: The mapped axes that the statistics also cover.
    """

    inputs: int
    channels: int
    axis_names: tuple[str, ...] = ()

    def setup(self) -> None:
        init, shape = fan_in_uniform(3 * 3 * self.inputs), (self.channels,)
        self.kernel = self.param("kernel", init, (3, 3, self.inputs, self.channels))
        self.bias = self.param("bias", init, shape)
        self.scale = self.param("scale", nn.initializers.ones, shape)
        self.offset = self.param("offset", nn.initializers.zeros, shape)
        self.mean = self.variable("batch_stats", "mean", jnp.zeros, shape)
        self.var = self.variable("batch_stats", "var", jnp.ones, shape)

    def __call__(
        self, x: Float[Array, "panel height width inputs"], train: bool
    ) -> Float[Array, "panel rows columns channel"]:
        # One zero on every side, which for an even side is not XLA's SAME.
        y = jax.lax.conv_general_dilated(
            x,
            self.kernel.astype(x.dtype),
            window_strides=(2, 2),
            padding=((1, 1), (1, 1)),
            dimension_numbers=("NHWC", "HWIO", "NHWC"),
        )
        return self.activate(y, train)

    def activate(
        self, y: Float[Array, "panel rows columns channel"], train: bool
    ) -> Float[Array, "panel rows columns channel"]:
        """Applies BatchNorm and ReLU to the convolution's output, in float32."""
        dtype, y = y.dtype, y.astype(jnp.float32)
        if train:
            mean = self.average(_mean(y))
            if self.inputs == 1:  # Raw pixels have a mean far above their spread.
                var = self.average(_mean((y - mean[None, None, None]) ** 2))
            else:  # One pass over the activations is accurate enough.
                var = self.average(_mean(y**2)) - mean**2
            gain, shift = self.batch_affine(mean, var, y.size // self.channels)
        else:
            gain, shift = self.running_affine()
        return nn.relu(y * gain[None, None, None] + shift[None, None, None]).astype(dtype)

    def average(self, x: Array) -> Array:
        """Averages a statistic over the mapped axes."""
        for name in self.axis_names:
            x = jax.lax.pmean(x, name)
        return x

    def batch_affine(
        self,
        mean: Float[Array, " channel"],
        var: Float[Array, " channel"],
        count: int,
        train: bool = True,
    ) -> tuple[Float[Array, " channel"], Float[Array, " channel"]]:
        """Records a batch's statistics, and returns the gain and shift that normalise it.

        Args:
          mean: That of the convolution without its bias, which the normalisation cancels.
          var: The biased variance.
          count: The number of values behind each, along one element of the mapped axes.
          train: `train.freeze` turns it off for this block, whichever form encodes the panels.
        """
        if not train:
            return self.running_affine()
        var = jnp.maximum(var, 0)
        if not self.is_initializing():
            for name in self.axis_names:
                count *= jax.lax.axis_size(name)
            self.mean.value += (1 - _MOMENTUM) * (mean + self.bias - self.mean.value)
            self.var.value += (1 - _MOMENTUM) * (var * (count / (count - 1)) - self.var.value)
        return self._affine(mean, var)

    def running_affine(self) -> tuple[Float[Array, " channel"], Float[Array, " channel"]]:
        """Returns the gain and shift for evaluation."""
        return self._affine(self.mean.value - self.bias, self.var.value)

    def _affine(self, mean: Array, var: Array) -> tuple[Array, Array]:
        gain = self.scale * jax.lax.rsqrt(var + EPSILON)
        return gain, self.offset - mean * gain


class Encoder(nn.Module):
    """Four convolution blocks. The forms differ in `__call__` and share one parameter tree.

    Attributes:
      axis_name: The axis of `pmap`, if any, so that the statistics cover all devices.
    """

    dtype: DTypeLike = jnp.float32
    axis_name: str | None = None

    def setup(self) -> None:
        names = self.own_axes()
        if self.axis_name:
            names += (self.axis_name,)
        self.blocks = [
            ConvBlock(inputs, channels, names)
            for inputs, channels in itertools.pairwise((1, *CHANNELS))
        ]

    @nn.nowrap
    def own_axes(self) -> tuple[str, ...]:
        """Returns the names of the axes that this form maps over."""
        return ()


class PlainEncoder(Encoder):
    """Encodes each of a problem's panels with the same network."""

    @nn.nowrap
    def own_axes(self) -> tuple[str, ...]:
        return ("panel",)

    def __call__(
        self, panels: Real[Array, "batch panel side side"], train: bool
    ) -> Float[Array, "batch panel channel location"]:
        def encode(encoder: Encoder, panel: Real[Array, "batch side side"]) -> Array:
            x = panel[..., None].astype(self.dtype)
            for block in encoder.blocks:
                x = block(x, train)
            return x.reshape(len(x), -1, x.shape[-1]).swapaxes(1, 2)

        shared = nn.vmap(
            encode,
            variable_axes={"params": None, "batch_stats": None},
            split_rngs={"params": False},
            in_axes=1,
            out_axes=1,
            axis_name="panel",
        )
        return shared(self, panels)


def _mean(x: Float[Array, "panel rows columns channel"]) -> Float[Array, " channel"]:
    """Averages an axis at a time. On a CPU, one long sum would lose the scores' fifth decimal."""
    return x.mean(2).mean(1).mean(0)
