"""Choices that depend on the machine: precision, convolutions, allocator and compiler."""

import contextlib
import ctypes
import functools
import importlib.metadata
import os
import platform
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax

_LIBRARIES = ("scl-jax", "jax", "flax", "optax", "orbax-checkpoint", "tensorflow-datasets", "numpy")
_GLIBC_SETTINGS = {"M_MMAP_MAX": (-4, 0), "M_TRIM_THRESHOLD": (-1, -1), "M_ARENA_MAX": (-8, 1)}
# XLA can hand reductions to its matrix library too, where they run several times slower.
_CPU_OPTIONS = {"xla_cpu_experimental_ynn_fusion_type": "LIBRARY_FUSION_TYPE_DOT"}
_BRIEF_OPTIONS: dict[str, Any] = {
    "xla_backend_optimization_level": 0,
    "xla_llvm_disable_expensive_passes": True,
    "xla_cpu_use_fusion_emitters": False,
}


def is_accelerator(device: Any) -> bool:
    """Returns whether a device runs beside the host, which then should never wait for it."""
    return device.platform != "cpu"


def choose_precision(setting: str, device: Any) -> str:
    """Resolves `auto`: bfloat16 from Ampere on and on TPUs, float16 on a T4 or V100."""
    if setting != "auto":
        return setting
    if device.platform == "cpu":
        return "float32"
    generation = str(getattr(device, "compute_capability", "")).partition(".")[0]
    if generation.isdecimal() and int(generation) < 8:
        return "float16" if int(generation) == 7 else "float32"
    return "bfloat16"


def choose_encoder(setting: str, device: Any, is_sharded: bool = False) -> str:
    """Resolves `auto`. The native form runs outside XLA, so `jit` cannot shard it."""
    if setting != "auto":
        return setting
    return "native" if device.platform == "cpu" and not is_sharded else "folded"


def keep_freed_memory() -> bool:
    """Tells glibc to reuse freed pages, and returns whether there was a glibc to tell.

    Otherwise each compiled call maps its large buffers afresh, and pays for the page faults.
    """
    if platform.libc_ver()[0] != "glibc":
        return False
    libc = ctypes.CDLL(None)
    return all(libc.mallopt(*setting) for setting in _GLIBC_SETTINGS.values())


def one_blas_thread() -> contextlib.AbstractContextManager[Any]:
    """Keeps LAPACK, which SOAP calls on small matrices, from fighting XLA for the cores."""
    import scipy.linalg  # noqa: F401  JAX loads this BLAS late, and only loaded ones are limited.
    import threadpoolctl

    return threadpoolctl.threadpool_limits(1, "blas")


def use_compilation_cache() -> None:
    """Keeps compiled programs between runs, unless JAX already has a folder for them."""
    if jax.config.values["jax_compilation_cache_dir"] is None:
        cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
        folder = Path(cache, "scl-jax", "xla")
        try:
            folder.mkdir(parents=True, exist_ok=True)
        except OSError:
            return  # A read-only home costs only the time to compile.
        jax.config.update("jax_compilation_cache_dir", str(folder))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.3)


def jit(function: Callable[..., Any], brief: bool = False, **options: Any) -> Any:
    """`jax.jit`, with the compiler options that suit these models.

    Args:
      function: What to compile.
      brief: For a program that hardly runs. On a CPU it then compiles several times faster.
      **options: Those of `jax.jit`.
    """
    if jax.default_backend() != "cpu":
        return jax.jit(function, **options)
    wanted = _CPU_OPTIONS | _BRIEF_OPTIONS if brief else _CPU_OPTIONS
    known = {name: value for name, value in wanted.items() if _is_known(name, value)}
    return jax.jit(function, compiler_options=known, **options)


@functools.cache
def _is_known(name: str, value: Any) -> bool:
    """Returns whether this XLA has an option."""
    try:
        jax.jit(lambda: None, compiler_options={name: value}).lower().compile()
    except jax.errors.JaxRuntimeError:
        return False
    return True


def describe() -> dict[str, Any]:
    """Returns the hardware and the libraries' versions."""
    import loky

    versions = {"python": platform.python_version()}
    for name in _LIBRARIES:
        try:
            versions[name] = importlib.metadata.version(name)
        except importlib.metadata.PackageNotFoundError:
            versions[name] = "not installed"
    device = jax.devices()[0]
    is_cpu = device.platform == "cpu"
    name = f"cpu ({platform.machine()}, {loky.cpu_count()} cores)" if is_cpu else device.device_kind
    return {"device": name, "versions": versions}
