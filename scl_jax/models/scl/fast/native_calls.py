"""Compiling the C kernels for this processor, and calling them from inside `jit`."""

import concurrent.futures
import ctypes
import functools
import logging
import os
import shlex
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import loky
import numpy as np
from jax.experimental.buffer_callback import buffer_callback
from jaxtyping import Array, Float

_SOURCES = sorted(Path(__file__).parent.glob("*.c"))
_FLAGS = ("-O3", "-ffp-contract=fast", "-fno-trapping-math", "-shared", "-fPIC")
# The first that the compiler takes is used. Only those for x86 know the vector width.
_TARGETS = (("-march=native", "-mprefer-vector-width=512"), ("-march=native",), ())
_CACHE_LINE = 64  # In bytes.

logger = logging.getLogger(__name__)


@functools.cache
def library() -> ctypes.CDLL | None:
    """Compiles the kernels with `$CC` or `cc`, which takes a few seconds."""
    compiler = shlex.split(os.environ.get("CC") or "cc")
    with tempfile.TemporaryDirectory() as folder:
        path = os.path.join(folder, "kernels.so")
        for target in _TARGETS:
            try:
                command = [*compiler, *_FLAGS, *target, *_SOURCES, "-o", path]
                subprocess.run(command, check=True, capture_output=True)
                return ctypes.CDLL(path)
            except (OSError, subprocess.CalledProcessError):
                continue
    logger.info("No working C compiler (%s), so scl runs in plain XLA.", compiler[0])
    return None


def check_shape(x: Array, *shape: int) -> None:
    """Refuses an array whose problems have another shape than a kernel has built in."""
    if x.shape[1:] != shape:
        raise ValueError(f"The C kernel takes {shape} for each problem, not {x.shape[1:]}.")


def floats(*shape: int) -> jax.ShapeDtypeStruct:
    """Describes one problem's share of an output."""
    return jax.ShapeDtypeStruct(shape, jnp.float32)


def integers(*shape: int) -> jax.ShapeDtypeStruct:
    """Describes one problem's share of an output."""
    return jax.ShapeDtypeStruct(shape, jnp.int32)


def for_each_problem(
    name: str,
    *,
    sizes: Sequence[int] = (),
    shared: Sequence[Array] = (),
    inputs: Sequence[Array],
    outputs: Sequence[jax.ShapeDtypeStruct],
    room: int = 0,
) -> list[Array]:
    """Calls the C function `name(*sizes, *shared, *inputs, *outputs, room)` for each problem.

    It works on XLA's own buffers, on all cores. Each problem has its own outputs, so results
    do not depend on the number of threads.

    Args:
      name: The function.
      sizes: Whole numbers, passed by value.
      shared: Arrays that every problem gets whole.
      inputs: Arrays whose first axis is the batch.
      outputs: One problem's share of each result. The function finds it uninitialised.
      room: If not 0, the function also gets scratch memory of so many 32-bit words.
    """
    function, count = getattr(library(), name), len(inputs[0])
    threads = min(count, _cores())

    def callback(context: Any, outputs: Any, shared: Any, inputs: Any) -> None:
        first = [ctypes.c_void_p(np.asarray(x).ctypes.data) for x in shared]
        batched = [np.asarray(x) for x in (*inputs, *outputs)]
        places = [(x.ctypes.data, x.nbytes // count) for x in batched]

        def work(thread: int) -> None:
            scratch = [_aligned(room).ctypes] if room else []
            for index in range(thread, count, threads):
                own = (ctypes.c_void_p(start + index * size) for start, size in places)
                function(*sizes, *first, *own, *scratch)  # ctypes lets go of the GIL.

        list(_pool().map(work, range(threads)))

    results = [jax.ShapeDtypeStruct((count, *x.shape), x.dtype) for x in outputs]
    return buffer_callback(callback, results, vmap_method="sequential")(list(shared), list(inputs))


def total(x: Float[Array, " batch *shape"]) -> Float[Array, "*shape"]:
    """Sums over the problems. XLA does that far faster as a product."""
    return (jnp.ones((1, len(x))) @ x.reshape(len(x), -1)).reshape(x.shape[1:])


def _aligned(words: int) -> Float[np.ndarray, " word"]:
    """Returns memory that starts at a cache line, so that no vector straddles two."""
    memory = np.empty(4 * words + _CACHE_LINE, np.uint8)
    start = -memory.ctypes.data % _CACHE_LINE
    return memory[start : start + 4 * words].view(np.float32)


@functools.cache
def _cores() -> int:
    return loky.cpu_count()


@functools.cache
def _pool() -> concurrent.futures.ThreadPoolExecutor:
    return concurrent.futures.ThreadPoolExecutor(_cores())
