"""Choices that depend on the machine: precision, convolutions, allocator and compiler."""

import contextlib
import ctypes
import functools
import importlib.metadata
import os
import platform
import subprocess
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax

from scl_jax.core.errors import UserError

_LIBRARIES = ("scl-jax", "jax", "flax", "optax", "orbax-checkpoint", "tensorflow-datasets", "numpy")
_VOLTA, _AMPERE, _HOPPER = 7, 8, 9  # The T4 is of the first of these generations.
_GLIBC_SETTINGS = {"M_MMAP_MAX": (-4, 0), "M_TRIM_THRESHOLD": (-1, -1), "M_ARENA_MAX": (-8, 1)}
_OPTIONS: dict[str, dict[str, Any]] = {
    # XLA can hand reductions to its matrix library too, where they run several times slower.
    "cpu": {"xla_cpu_experimental_ynn_fusion_type": "LIBRARY_FUSION_TYPE_DOT"},
    # It would hand cuBLAS slices of an array without checking their alignment.
    "gpu": {"xla_gpu_enable_dynamic_slice_fusion": False},
}
_LEVEL = "xla_backend_optimization_level"
_BRIEF_OPTIONS: dict[str, dict[str, Any]] = {
    "cpu": {
        _LEVEL: 0,
        "xla_llvm_disable_expensive_passes": True,
        "xla_cpu_use_fusion_emitters": False,
    },
    "gpu": {"xla_gpu_autotune_level": 0, "xla_gpu_enable_triton_gemm": False},
}
# Kernels that do not depend on each other then run side by side. Most of a step's are too small
# to fill a card. We have seen this work only from jax 0.11 on.
_OVERLAP_OPTIONS = {"xla_gpu_command_buffer_scheduling_mode": "CONCURRENT"}


def is_accelerator(device: Any) -> bool:
    """Returns whether a device runs beside the host, which then should never wait for it."""
    return device.platform != "cpu"


def choose_precision(setting: str, device: Any) -> str:
    """Resolves `auto`: bfloat16 from Ampere on and on TPUs, float16 on a T4 or V100."""
    if setting != "auto":
        return setting
    if device.platform == "cpu":
        return "float32"
    generation = _generation(device)
    if generation is not None and generation < _AMPERE:
        return "float16" if generation == _VOLTA else "float32"
    return "bfloat16"


def choose_encoder(setting: str, device: Any, is_sharded: bool = False) -> str:
    """Returns a form for pixels that needs no trial, and refuses one that cannot run.

    The native and fused forms run outside XLA, so `jit` cannot shard them.
    """
    if setting == "fused" and (is_sharded or not can_run_kernel(device)):
        raise UserError(
            "machine.encoder=fused needs jax 0.11 or later and one Hopper GPU, such as an H100 "
            "(or several under machine.parallel=pmap). Leave it at auto."
        )
    if setting == "native" and device.platform != "cpu":
        raise UserError("machine.encoder=native runs only on a CPU. Leave it at auto.")
    if setting not in ("auto", "patches"):
        return setting
    return "native" if device.platform == "cpu" and not is_sharded else "banded"


def can_run_kernel(device: Any) -> bool:
    """Returns whether the fused encoder may be compiled. For an older card that would abort."""
    return _generation(device) == _HOPPER and jax.__version_info__ >= (0, 11)


def _generation(device: Any) -> int | None:
    """Returns the major compute capability of an NVIDIA GPU."""
    major = str(getattr(device, "compute_capability", "")).partition(".")[0]
    return int(major) if major.isdecimal() else None


def unseen_card() -> str | None:
    """Returns the name of an NVIDIA card that this machine has, if JAX fell back to the CPU."""
    was_asked_for = os.environ.get("JAX_PLATFORMS") == "cpu"
    if jax.default_backend() != "cpu" or was_asked_for:
        return None
    try:
        query = ["nvidia-smi", "--query-gpu=name", "--format=csv,noheader"]
        names = subprocess.run(query, capture_output=True, text=True, check=True, timeout=10)
    except (OSError, subprocess.SubprocessError):
        return None
    return names.stdout.partition("\n")[0].strip() or None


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


def cache_folder() -> Path:
    """Returns where to keep what only saves time."""
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "scl-jax")


def use_compilation_cache() -> None:
    """Keeps compiled programs between runs, unless JAX already has a folder for them."""
    if jax.config.values["jax_compilation_cache_dir"] is None:
        folder = cache_folder() / "xla"
        try:
            folder.mkdir(parents=True, exist_ok=True)
        except OSError:
            return  # A read-only home costs only the time to compile.
        jax.config.update("jax_compilation_cache_dir", str(folder))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.3)


def jit(
    function: Callable[..., Any],
    brief: bool = False,
    *,
    level: int = 0,
    overlap: bool = False,
    **options: Any,
) -> Any:
    """`jax.jit`, with the compiler options that suit these models.

    Args:
      function: What to compile.
      brief: For a program that hardly runs. It then compiles several times faster.
      level: How far a CPU optimises such a program. 2 suits one that runs some hundred times.
      overlap: Lets one GPU run several of the program's kernels at once.
      **options: Those of `jax.jit`.
    """
    backend = jax.default_backend()
    wanted = dict(_OPTIONS.get(backend, {}))
    if brief:
        wanted |= _BRIEF_OPTIONS.get(backend, {})
    if overlap and backend == "gpu" and jax.__version_info__ >= (0, 11):
        wanted |= _OVERLAP_OPTIONS
    if _LEVEL in wanted:
        wanted[_LEVEL] = level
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
