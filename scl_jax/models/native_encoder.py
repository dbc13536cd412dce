"""The authors' encoder on a small C kernel. It is the form for CPUs.

At 16 and 32 channels a convolution is bound by memory, and a batch's activations are a
thousand times a core's cache. XLA can loop over single panels, but then runs the loop on one
core. So `convolution.c` does it, with one problem to a thread. Only each convolution's raw
output goes to memory, and the first layer is computed again in the backward pass.

The file is compiled for this processor on first use. Without a C compiler, the folded
encoder takes over.
"""

import concurrent.futures
import ctypes
import functools
import logging
import os
import shlex
import subprocess
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import loky
import numpy as np
from einops import rearrange
from jax.experimental.buffer_callback import buffer_callback
from jaxtyping import Array, Float, Real

from scl_jax.models.folded_encoder import FoldedEncoder, fold_first_block

_SOURCE = Path(__file__).with_name("convolution.c")
_FLAGS = ("-O3", "-ffp-contract=fast", "-fno-trapping-math", "-shared", "-fPIC")

logger = logging.getLogger(__name__)


class NativeEncoder(FoldedEncoder):
    """Takes uint8 panels in float32. Anything else goes through the folded form."""

    def __call__(
        self, panels: Real[Array, "batch panel side side"], train: bool
    ) -> Float[Array, "batch panel channel location"]:
        if panels.dtype != jnp.uint8 or self.dtype != jnp.float32 or library() is None:
            return super().__call__(panels, train)
        count = 16 * len(panels) * ((panels.shape[-1] + 1) // 2) ** 2
        weights = fold_first_block(self.blocks[0], _patch_moments(panels) if train else None, count)
        x = panels
        for block in self.blocks[1:]:
            x, sums = _stage(x, weights, block.kernel)
            if train:
                count = x.size // block.channels
                mean, square = block.average(sums / float(count))
                weights = jnp.stack(block.batch_affine(mean, square - mean**2, count))
            else:
                weights = jnp.stack(block.running_affine())
        gain, shift = weights[:, None, None, :, None]
        return nn.relu(rearrange(x, "b p row column c -> b p c (row column)") * gain + shift)


@functools.cache
def library() -> ctypes.CDLL | None:
    """Compiles the kernel with `$CC` or `cc`, which takes a second or two."""
    compiler = shlex.split(os.environ.get("CC") or "cc")
    with tempfile.TemporaryDirectory() as folder:
        path = os.path.join(folder, "convolution.so")
        for target in (["-march=native"], []):  # Not every compiler knows every processor.
            try:
                command = [*compiler, *_FLAGS, *target, str(_SOURCE), "-o", path]
                subprocess.run(command, check=True, capture_output=True)
                return ctypes.CDLL(path)
            except (OSError, subprocess.CalledProcessError):
                continue
    logger.warning("No working C compiler (%s), so scl's convolutions are slower.", compiler[0])
    return None


class _Stage(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_int) for name in ("pixel_side", "side", "inputs", "outputs")),
        *(
            (name, ctypes.c_void_p)
            for name in ("stored", "weights", "kernel", "active", "of_active")
        ),
    )


def _patch_moments(panels: Array) -> Float[Array, "10 10"]:
    def one(pixels: np.ndarray, moments: np.ndarray) -> None:
        _call("patch_moments", pixels.shape[-1], pixels, moments)

    return _total(_for_each_problem(one, [], [panels], [(10, 16)])[0])[:, :10]


@jax.custom_vjp
def _stage(stored: Array, weights: Array, kernel: Array) -> tuple[Array, Array]:
    """Activates and convolves. Returns the result, and the sums of it and of its square."""
    half, channels = (_side(stored[0]) + 1) // 2, kernel.shape[-1]
    shapes = [(16, half, half, channels), (2, channels)]
    one = functools.partial(_call_stage, "forward")
    y, sums = _for_each_problem(one, [weights, kernel], [stored], shapes)
    return y, _total(sums)


def _stage_forward(stored: Array, weights: Array, kernel: Array) -> tuple[Any, Any]:
    y, sums = _stage(stored, weights, kernel)
    return (y, sums), (stored, weights, kernel, y)


def _stage_backward(saved: Sequence[Array], gradients: Sequence[Array]) -> tuple[Any, ...]:
    stored, weights, kernel, y = saved
    is_first = stored.dtype == jnp.uint8

    def one(*arrays: np.ndarray) -> None:
        weights, kernel, transposed, of_sums, stored, y, of_y, *outputs = arrays
        _call_stage("backward", weights, kernel, stored, transposed, y, of_y, of_sums, *outputs)

    shared = [weights, kernel, kernel.reshape(-1, kernel.shape[-1]).T, gradients[1]]
    shapes = [(1,) if is_first else stored.shape[1:], weights.shape, kernel.shape]
    of_stored, *others = _for_each_problem(one, shared, [stored, y, gradients[0]], shapes)
    return None if is_first else of_stored, *map(_total, others)


_stage.defvjp(_stage_forward, _stage_backward)


def _total(x: Float[Array, " batch *shape"]) -> Float[Array, "*shape"]:
    """Sums over the problems. XLA does that far faster as a product."""
    return (jnp.ones((1, len(x))) @ x.reshape(len(x), -1)).reshape(x.shape[1:])


def _side(stored: Any) -> int:
    """Returns the side of a stage's activations, from one problem's stored input."""
    return (stored.shape[1] + 1) // 2 if stored.dtype == np.uint8 else stored.shape[1]


def _call_stage(
    name: str, weights: np.ndarray, kernel: np.ndarray, stored: np.ndarray, *rest: np.ndarray
) -> None:
    side, (inputs, outputs) = _side(stored), kernel.shape[2:]
    room = np.zeros((2, side + 2, side + 2, inputs), np.float32)
    pixel_side = stored.shape[1] if stored.dtype == np.uint8 else 0
    addresses = (x.ctypes.data for x in (stored, weights, kernel, *room))
    _call(name, ctypes.byref(_Stage(pixel_side, side, inputs, outputs, *addresses)), *rest)


def _call(name: str, *arguments: Any) -> None:
    """ctypes lets go of the GIL for the length of the call."""
    getattr(library(), name)(*(x.ctypes if isinstance(x, np.ndarray) else x for x in arguments))


@functools.cache
def _threads() -> concurrent.futures.ThreadPoolExecutor:
    return concurrent.futures.ThreadPoolExecutor(loky.cpu_count())


def _for_each_problem(
    function: Callable[..., None],
    shared: Sequence[Array],
    batched: Sequence[Array],
    shapes: Sequence[tuple[int, ...]],
) -> list[Array]:
    """Calls `function(*shared, *inputs, *zeroed outputs)` on XLA's own buffers.

    Each problem has its own outputs, so results do not depend on the number of threads.
    """

    def callback(context: Any, outputs: Any, shared: Any, batched: Any) -> None:
        outputs, shared, batched = ([*map(np.asarray, x)] for x in (outputs, shared, batched))

        def one(index: int) -> None:
            for output in outputs:
                output[index] = 0
            function(*shared, *(x[index] for x in (*batched, *outputs)))

        list(_threads().map(one, range(len(batched[0]))))

    results = [jax.ShapeDtypeStruct((len(batched[0]), *shape), jnp.float32) for shape in shapes]
    return buffer_callback(callback, results, vmap_method="sequential")(list(shared), list(batched))
