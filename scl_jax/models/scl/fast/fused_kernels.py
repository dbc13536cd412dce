"""Pallas kernels for Hopper GPUs, which run two layers on windows of pixels.

A window is 8 x 8 pixels, and windows lie 4 apart. Each block of threads takes one row of
windows, in 64 panels at once, so that every step is a product of whole tiles for the tensor
cores. The hidden layer lives only in registers. `fused_encoder.py` supplies the matrices.

They need jax 0.11 or later. On a GPU before Hopper, compiling them aborts the process.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.experimental import pallas as pl
from jax.experimental.pallas import mosaic_gpu as plgpu
from jaxtyping import Array, Float

PANELS = 64  # In a tile.
STRIDE = 4
WINDOW = 64  # Its pixels.
CHANNELS = 16
_STRIP = WINDOW // 2  # The pixels of a window's upper or lower half.
_STAGES = 4  # Windows in flight from memory.
_FEWEST_ROWS = 8  # Of an operand of the tensor cores.
_WIDE, _NARROW = 64, 16  # The columns of a tile in shared memory.

# Strips of four rows, each read column by column. The panels fill whole tiles.
Ink = Float[Array, "strip pixel padded_panel"]
Ref = Any


def moments(ink: Ink) -> tuple[Float[Array, "window window"], Float[Array, " window"]]:
    """Returns the sums of w wᵀ and of w, over all windows w."""
    tiles, side = _grid(ink)

    def window_moments(ink: Ref, ones: Ref, products: Ref, sums: Ref, *scratch: Ref) -> None:
        windows, own_ones, arrived, loaded = scratch
        tile, row = _place()
        _load(loaded, (ones, own_ones))

        def accumulate(own_products: Ref, own_sums: Ref) -> None:
            def visit(column: Array, stage: Array, _: None) -> None:
                window = windows.at[stage]
                plgpu.wgmma(own_products, window, window.T)
                plgpu.wgmma(own_sums, window, own_ones.T)
                plgpu.wgmma_wait(0)

            _along_row(side, _window_fetcher(ink, windows, arrived), visit, arrived)
            products[tile, row] = own_products[...]
            sums[tile, row] = own_sums[...]

        pl.run_scoped(accumulate, _sum(WINDOW, WINDOW), _sum(WINDOW, _FEWEST_ROWS))

    ones = jnp.ones((_FEWEST_ROWS, PANELS), ink.dtype)
    scratch = (_windows(ink), _shared(ones.shape, ink.dtype, _WIDE), _barriers(2), plgpu.Barrier())
    outputs = [_per_block(ink, WINDOW, WINDOW), _per_block(ink, WINDOW, _FEWEST_ROWS)]
    products, sums = _launch(window_moments, (tiles, side), outputs, scratch)(ink, ones)
    return _total(products), _total(sums)[:, 0]


def forward(
    ink: Ink,
    first: Float[Array, "hidden window"],
    biases: Float[Array, "side side hidden"],
    second: Float[Array, "channel hidden"],
) -> Float[Array, "padded_panel side side channel"]:
    """Returns second · relu(first · w + bias) for each window w."""
    tiles, side = _grid(ink)
    hidden = len(first)

    def two_layers(ink: Ref, first: Ref, biases: Ref, second: Ref, y: Ref, *scratch: Ref) -> None:
        windows, own_first, own_second, results, arrived, loaded = scratch
        tile, row = _place()
        _load(loaded, (first, own_first), (second, own_second))

        def visit(column: Array, stage: Array, _: None) -> None:
            bias = _vector(biases.at[row, column], (PANELS, hidden), axis=1)
            before = _product((windows.at[stage].T, own_first.T))
            active = jnp.maximum(before + bias, 0).astype(ink.dtype)
            result = _product((active, own_second.T))
            outgoing = results.at[column % 2]
            plgpu.wait_smem_to_gmem(1, wait_read_only=True)
            outgoing[...] = result.astype(ink.dtype)
            plgpu.commit_smem()
            channels = pl.ds(column * CHANNELS, CHANNELS)
            plgpu.copy_smem_to_gmem(outgoing, y.at[_panels(tile), row, channels])

        _along_row(side, _window_fetcher(ink, windows, arrived), visit, arrived)
        plgpu.wait_smem_to_gmem(0)

    scratch = (
        _windows(ink),
        _shared(first.shape, ink.dtype, _WIDE),
        _shared(second.shape, ink.dtype, _NARROW),
        _shared((2, PANELS, CHANNELS), ink.dtype, _NARROW),
        _barriers(2),
        plgpu.Barrier(num_arrivals=2),
    )
    output = jax.ShapeDtypeStruct((ink.shape[-1], side, side * CHANNELS), ink.dtype)
    y = _launch(two_layers, (tiles, side), output, scratch)(ink, first, biases, second)
    return y.reshape(-1, side, side, CHANNELS)


def backward(
    ink: Ink,
    first: Float[Array, "hidden window"],
    biases: Float[Array, "side side hidden"],
    second: Float[Array, "2 hidden pair"],
    of_y: Float[Array, "padded_panel side side channel"],
) -> tuple[Float[Array, "hidden window"], Float[Array, " hidden"], Float[Array, "2 hidden pair"]]:
    """Returns the gradients of `first`, of the biases summed over the windows, and of `second`.

    Here a window has only 64 hidden units, which it shares with no other. They feed 2 x 2
    outputs: `second` has a matrix for the upper pair of those, and one for the lower. Past the
    last row and column the copy engine reads zeros, which is the gradient that belongs there.
    """
    tiles, side = _grid(ink)
    hidden, pair = second.shape[1:]

    def two_layers_backward(
        ink: Ref, first: Ref, biases: Ref, second: Ref, of_y: Ref, *others: Ref
    ) -> None:
        of_first, of_bias, of_second, windows, pairs, own_first, own_second, *barriers = others
        arrived, loaded = barriers
        tile, row = _place()
        _load(loaded, (first, own_first), *((second.at[k], own_second.at[k]) for k in (0, 1)))
        fetch_window = _window_fetcher(ink, windows, arrived)

        def fetch(column: Array, stage: Array) -> None:
            fetch_window(column, stage)
            for k in (0, 1):
                source = of_y.at[_panels(tile), row + k, pl.ds(column * CHANNELS, pair)]
                plgpu.copy_gmem_to_smem(source, pairs.at[stage, k], arrived.at[stage])

        def accumulate(first_sum: Ref, upper_sum: Ref, lower_sum: Ref) -> None:
            def visit(column: Array, stage: Array, bias_sum: Array) -> Array:
                bias = _vector(biases.at[row, column], (hidden, PANELS), axis=0)
                window, upper, lower = windows.at[stage], pairs.at[stage, 0], pairs.at[stage, 1]
                before = _product((own_first, window)) + bias
                of_active = _product((own_second.at[0], upper.T), (own_second.at[1], lower.T))
                of_before = jnp.where(before > 0, of_active, 0)
                active = jnp.maximum(before, 0).astype(ink.dtype)
                plgpu.wgmma(first_sum, of_before.astype(ink.dtype), window.T)
                plgpu.wgmma(upper_sum, active, upper)
                plgpu.wgmma(lower_sum, active, lower)
                plgpu.wgmma_wait(0)
                return bias_sum + of_before.sum(1)

            zeros = plgpu.layout_cast(jnp.zeros(hidden), plgpu.Layout.WGMMA.reduce(1))
            of_bias[tile, row] = _along_row(side, fetch, visit, arrived, zeros)
            of_first[tile, row] = first_sum[...]
            of_second[tile, row, 0] = upper_sum[...]
            of_second[tile, row, 1] = lower_sum[...]

        pl.run_scoped(accumulate, _sum(hidden, WINDOW), _sum(hidden, pair), _sum(hidden, pair))

    scratch = (
        _windows(ink),
        _shared((_STAGES, 2, PANELS, pair), ink.dtype, _NARROW),
        _shared(first.shape, ink.dtype, _WIDE),
        _shared(second.shape, ink.dtype, _NARROW),
        _barriers(4),
        plgpu.Barrier(num_arrivals=3),
    )
    outputs = [_per_block(ink, *shape) for shape in (first.shape, (hidden,), second.shape)]
    kernel = _launch(two_layers_backward, (tiles, side), outputs, scratch)
    parts = kernel(ink, first, biases, second, of_y.reshape(len(of_y), side, -1))
    of_first, of_bias, of_second = map(_total, parts)
    return of_first, of_bias, of_second


def _grid(ink: Ink) -> tuple[int, int]:
    """Returns the number of tiles of panels, and of windows along a side."""
    return ink.shape[-1] // PANELS, len(ink) - 1


def _place() -> tuple[Array, Array]:
    return jax.lax.axis_index("tile"), jax.lax.axis_index("row")


def _panels(tile: Array) -> Any:
    return pl.ds(tile * PANELS, PANELS)


def _launch(body: Callable[..., None], grid: tuple[int, int], outputs: Any, scratch: Any) -> Any:
    return plgpu.kernel(
        body, out_type=outputs, scratch_types=scratch, grid=grid, grid_names=("tile", "row")
    )


def _per_block(ink: Ink, *shape: int) -> jax.ShapeDtypeStruct:
    """Each block writes its own sums. Unlike atomic additions, that repeats bit for bit."""
    return jax.ShapeDtypeStruct((*_grid(ink), *shape), jnp.float32)


def _total(parts: Float[Array, "tile row *shape"]) -> Float[Array, "*shape"]:
    """Without the barrier, XLA moves the sum into its few readers, where it is far slower."""
    return jax.lax.optimization_barrier(parts.sum((0, 1)))


def _shared(shape: tuple[int, ...], dtype: Any, columns: int) -> Any:
    """Room in shared memory, laid out as the tensor cores read it."""
    swizzle = plgpu.SwizzleTransform(columns * dtype.itemsize)
    tiling = plgpu.TilingTransform((_FEWEST_ROWS, columns))
    return plgpu.SMEM(shape, dtype, transforms=(tiling, swizzle))


def _windows(ink: Ink) -> Any:
    return _shared((_STAGES, WINDOW, PANELS), ink.dtype, _WIDE)


def _barriers(copies: int) -> Any:
    return plgpu.Barrier(num_arrivals=copies, num_barriers=_STAGES)


def _sum(rows: int, columns: int) -> Any:
    return plgpu.ACC((rows, columns), jnp.float32)


def _load(barrier: Ref, *copies: tuple[Ref, Ref]) -> None:
    for source, destination in copies:
        plgpu.copy_gmem_to_smem(source, destination, barrier)
    plgpu.barrier_wait(barrier)


def _vector(source: Ref, shape: tuple[int, int], axis: int) -> Array:
    """Loads a vector, and spreads it over a tile in which it lies along `axis`."""
    vector = plgpu.load(source, layout=plgpu.Layout.WGMMA.reduce(1 - axis), optimized=False)
    return plgpu.layout_cast(jax.lax.broadcast_in_dim(vector, shape, (axis,)), plgpu.Layout.WGMMA)


def _product(*pairs: tuple[Any, Ref]) -> Array:
    """Returns the sum of the pairs' matrix products, in registers."""

    def multiply(total: Ref) -> Array:
        for left, right in pairs:
            plgpu.wgmma(total, left, right)
        return total[...]

    left, right = pairs[0]
    return pl.run_scoped(multiply, _sum(left.shape[0], right.shape[1]))


def _window_fetcher(ink: Ref, windows: Ref, arrived: Ref) -> Callable[[Array, Array], None]:
    tile, row = _place()

    def fetch(column: Array, stage: Array) -> None:
        for k in (0, 1):
            source = ink.at[row + k, pl.ds(column * STRIDE**2, _STRIP), _panels(tile)]
            half = windows.at[stage, pl.ds(k * _STRIP, _STRIP)]
            plgpu.copy_gmem_to_smem(source, half, arrived.at[stage])

    return fetch


def _along_row(
    side: int,
    fetch: Callable[..., None],
    visit: Callable[..., Any],
    arrived: Ref,
    carry: Any = None,
) -> Any:
    """Visits each window of a row, while the next few are on their way from memory."""
    pl.loop(0, min(_STAGES, side))(lambda column: fetch(column, column))

    def step(column: Array, carry: Any) -> Any:
        stage = column % _STAGES
        plgpu.barrier_wait(arrived.at[stage])
        carry = visit(column, stage, carry)
        pl.when(column + _STAGES < side)(lambda: fetch(column + _STAGES, stage))
        return carry

    return jax.lax.fori_loop(0, side, step, carry)
