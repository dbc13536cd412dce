"""The authors' encoder on small C kernels. It is the form for CPUs.

Puzzles are drawings: most of a panel is blank, and the panels of a problem repeat each other's
shapes. Equal patches give equal outputs, so `convolution.c` finds the distinct patches of each
layer, and computes each just once. For RAVEN at side 96 they are 6%, 15%, 30% and 53% of the
four layers' patches. The results are those of the plain form, for any picture.

A layer's output is then a table with a row for each distinct patch. XLA needs fixed shapes, so
a table has room for every position, and its rows past `Patches.length` are never touched.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from einops import rearrange
from jaxtyping import Array, Float, Integer, Real

from scl_jax.core.geometry import STANDARD
from scl_jax.models.scl.fast.banded_encoder import TAPS, BandedEncoder, fold_first_block
from scl_jax.models.scl.fast.native_calls import (
    check_shape,
    floats,
    for_each_problem,
    integers,
    library,
    total,
)

_SLOTS_PER_PATCH = 2  # Keeps the hash table at most half full.
_VECTOR = 16  # The floats in one of the C code's vectors.


class Patches(NamedTuple):
    """The distinct 3x3 patches of one layer's input, for each problem.

    Attributes:
      length: How many there are.
      taps: The nine grey values of each, or its nine rows of the table below.
      uses: The number of positions that have it.
    """

    length: Integer[Array, "batch 1"]
    taps: Integer[Array, "batch row 9"]
    uses: Integer[Array, "batch row"]


class NativeEncoder(BandedEncoder):
    """Takes standard problems of uint8, in float32. Anything else goes through the banded form."""

    def __call__(
        self, panels: Real[Array, "batch panel side side"], train: bool
    ) -> Float[Array, "batch panel channel location"]:
        is_usual = panels.dtype == jnp.uint8 and panels.shape[1] == STANDARD.panels
        if not is_usual or self.dtype != jnp.float32 or not library():
            return super().__call__(panels, train)
        below, rows = _find_patches(panels)
        moments = _patch_moments(below) if train else None
        weights = fold_first_block(self.blocks[0], moments, rows.size)
        table = below.taps
        for block in self.blocks[1:]:
            patches, rows = _find_patches(rows)
            table, sums = _stage(weights, block.kernel, table, below.length, patches)
            if train:
                mean, square = block.average(sums / float(rows.size))
                weights = jnp.stack(block.batch_affine(mean, square - mean**2, rows.size))
            else:
                weights = jnp.stack(block.running_affine())
            below = patches
        maps = jax.vmap(lambda table, rows: table[rows])(table, rows)
        gain, shift = weights[:, None, None, :, None]
        return nn.relu(rearrange(maps, "b p row column c -> b p c (row column)") * gain + shift)


def _find_patches(
    grid: Integer[Array, "batch panel side side"],
) -> tuple[Patches, Integer[Array, "batch panel half half"]]:
    """Returns the distinct patches of pixels or of rows, and which one is at each position."""
    _, panels, side, _ = grid.shape
    check_shape(grid, STANDARD.panels, side, side)
    half = (side + 1) // 2
    positions = panels * half**2
    slots = _SLOTS_PER_PATCH * positions
    *patches, rows = for_each_problem(
        "find_patches",
        sizes=[grid.dtype == jnp.uint8, side, slots],
        inputs=[grid],
        outputs=[
            integers(1),
            integers(positions, len(TAPS)),
            integers(positions),
            integers(panels, half, half),
        ],
        room=slots,
    )
    return Patches(*patches), rows


def _patch_moments(patches: Patches) -> Float[Array, "10 10"]:
    entries = len(TAPS) + 1
    outputs = [floats(entries, _VECTOR)]
    (moments,) = for_each_problem("patch_moments", inputs=patches, outputs=outputs)
    return total(moments)[:, :entries]


@jax.custom_vjp
def _stage(
    weights: Array, kernel: Array, given: Array, given_count: Array, patches: Patches
) -> tuple[Float[Array, "batch row channel"], Float[Array, "2 channel"]]:
    """Activates a table and convolves it. Returns the next, and its sum and sum of squares."""
    inputs, channels = kernel.shape[2:]
    table, sums = for_each_problem(
        f"forward_{inputs}_{channels}",
        shared=[weights, kernel],
        inputs=[given_count, given, *patches],
        outputs=[floats(patches.uses.shape[1], channels), floats(2, channels)],
        room=(given.shape[1] + 1) * inputs,
    )
    return table, total(sums)


def _stage_forward(*arguments: Any) -> tuple[Any, Any]:
    table, sums = _stage(*arguments)
    return (table, sums), (*arguments, table)


def _stage_backward(saved: Sequence[Any], gradients: Sequence[Array]) -> tuple[Any, ...]:
    weights, kernel, given, given_count, patches, table = saved
    of_table, of_sums = gradients
    inputs, channels = kernel.shape[2:]
    is_first = given.dtype == jnp.int32
    of_given, of_weights, of_kernel = for_each_problem(
        f"backward_{inputs}_{channels}",
        shared=[weights, kernel.reshape(-1, channels).T, of_sums],
        inputs=[given_count, given, *patches, table, of_table],
        outputs=[
            floats(1) if is_first else floats(*given.shape[1:]),
            floats(*weights.shape),
            floats(*kernel.shape),
        ],
        room=2 * (given.shape[1] + 1) * inputs,
    )
    return total(of_weights), total(of_kernel), None if is_first else of_given, None, None


_stage.defvjp(_stage_forward, _stage_backward)
