"""The authors' encoder on the distinct patches of a batch, in plain XLA. It suits any device.

Puzzles are drawings, so most patches are blank, and the others recur from panel to panel. Equal
patches give equal outputs. A layer's output is therefore a table with a row for each distinct
patch, and a convolution gathers nine rows of the table below and multiplies them by the kernel.
For 128 problems of RAVEN at side 160, the tables have 2% as many rows as the maps have positions.

`scl_jax.data` finds the patches of a batch.
"""

import functools
import math
from typing import Any, NamedTuple

import flax.struct
import jax
import jax.numpy as jnp
import numpy as np
from einops import rearrange
from jax.typing import DTypeLike
from jaxtyping import Array, Float, Integer

from scl_jax.models.scl.encoder import Encoder
from scl_jax.models.scl.fast.banded_encoder import TAPS, UNIT, WHITE, fold_first_block

PADDING = np.iinfo(np.int32).max  # As a tap. It lies past the end of any table.
_HIGHEST = jax.lax.Precision.HIGHEST
_ROWS_IN_A_SUM = 128


class Layer(NamedTuple):
    """The distinct patches of one layer. Each device has its own group of problems.

    Attributes:
      taps: The nine grey values of each, or its nine rows of the layer below.
      uses: How many positions it stands for in BatchNorm's statistics. The last row is spare.
        A row with no uses may still be a tap, since common patches have copies.
    """

    taps: Integer[Array, "group row 9"]
    uses: Float[Array, "group row"]


class Patches(flax.struct.PyTreeNode):
    """Stands for a batch of panels with the given `side`.

    Attributes:
      positions: The row of the last layer that each of its positions has.
    """

    layers: tuple[Layer, ...]
    # JAX also rebuilds this tree around abstract values, which are no `Array`.
    positions: Integer[Any, "group problem panel location"]
    side: int = flax.struct.field(pytree_node=False)

    def count(self, layer: int) -> int:
        """Returns the number of positions in a layer's maps, over the whole batch."""
        side = math.ceil(self.side / 2 ** (layer + 1))
        return self.positions[..., 0].size * side**2


class PatchEncoder(Encoder):
    """BatchNorm weighs each row by its uses, so the statistics are those of the whole maps."""

    def __call__(
        self, patches: Patches, train: bool
    ) -> Float[Array, "batch panel channel location"]:
        table = self._first_block(patches, train)
        for index, block in enumerate(self.blocks[1:], 1):
            taps, uses = patches.layers[index]
            with jax.named_scope(f"blocks_{index}"):
                x = _rows(table, taps, self.dtype)
                x = rearrange(x, "group row tap c -> (group row) (tap c)")
                kernel = rearrange(block.kernel, "i j c channel -> (i j c) channel")
                y = (x @ kernel.astype(self.dtype)).astype(jnp.float32)
                if train:
                    share = uses.reshape(-1, 1) / float(patches.count(index))
                    mean = block.average((share * y).sum(0))
                    var = block.average((share * y**2).sum(0)) - mean**2
                    gain, shift = block.batch_affine(mean, var, patches.count(index))
                else:
                    gain, shift = block.running_affine()
                table = _table(y * gain[None] + shift[None], uses)
        maps = _rows(table, patches.positions, self.dtype)
        return rearrange(maps, "group problem panel at channel -> (group problem) panel channel at")

    def _first_block(self, patches: Patches, train: bool) -> Float[Array, "group row channel"]:
        """It is small, and stays in float32."""
        taps, uses = patches.layers[0]
        ink = (WHITE - taps.reshape(-1, len(TAPS))).astype(jnp.float32)
        x = jnp.pad(ink, ((0, 0), (0, 1)), constant_values=1) / UNIT
        moments = _moments(x, uses.ravel()) if train else None
        weights = fold_first_block(self.blocks[0], moments, patches.count(0))
        return _table(jnp.matmul(x, weights, precision=_HIGHEST), uses)


def _moments(x: Float[Array, "rows 10"], uses: Float[Array, " rows"]) -> Float[Array, "10 10"]:
    """Returns the sum of p pᵀ over the positions. One long sum would lose two digits on a GPU."""
    shape = -1, math.gcd(len(x), _ROWS_IN_A_SUM), x.shape[-1]
    weighted, x = (x * uses[:, None]).reshape(shape), x.reshape(shape)
    return jnp.matmul(weighted.mT, x, precision=_HIGHEST).sum(0)


def _table(
    x: Float[Array, "rows channel"], uses: Float[Array, "group row"]
) -> Float[Array, "group row channel"]:
    """Applies the ReLU, and sets each group's last row, the padding, to zero.

    With `jnp.where`, XLA would share its zeros with those of a scatter-add, and copy them.
    """
    groups, rows = uses.shape
    is_padding = jnp.arange(groups * rows)[:, None] % rows == rows - 1
    return (x * ((x > 0) & ~is_padding)).reshape(groups, rows, -1)


@functools.partial(jax.custom_vjp, nondiff_argnums=(2,))
def _rows(
    table: Float[Array, "group row channel"], rows: Integer[Array, "group ..."], dtype: DTypeLike
) -> Float[Array, "group ... channel"]:
    """Looks up each group's rows. `PADDING` is clipped to the last row, which is zero."""
    return jax.vmap(lambda own, at: own.at[at].get(mode="clip", wrap_negative_indices=False))(
        table.astype(dtype), rows
    )


def _rows_forward(table: Array, rows: Array, dtype: DTypeLike) -> tuple[Array, tuple[Array, Array]]:
    return _rows(table, rows, dtype), (table, rows)


def _rows_backward(_: DTypeLike, saved: tuple[Array, Array], gradient: Array) -> tuple[Array, None]:
    """Sums in float32, and drops the gradients of `PADDING`, which would queue for one row."""
    table, rows = saved
    return jax.vmap(add_at)(jnp.zeros_like(table), rows, gradient.astype(table.dtype)), None


_rows.defvjp(_rows_forward, _rows_backward)


def add_at(table: Array, rows: Integer[Array, "..."], values: Array | float) -> Array:
    """Adds values to rows of a table, but for those of `PADDING`."""
    return table.at[rows].add(values, mode="drop", wrap_negative_indices=False)
