"""GPUs that XLA can compile for although they are not there. It needs JAX's CUDA build."""

import contextlib
from collections.abc import Iterator
from typing import Any
from unittest import mock

import jax
from jax.experimental import topologies

from scl_jax.runtime.devices import Devices

# XLA needs every field: one that is left out can crash it, or change the program.
_COMMON = {
    "threads_per_block_limit": 1024,
    "threads_per_warp": 32,
    "shared_memory_per_block": 49152,
    "block_dim_limit_x": 2**31 - 1,
    "block_dim_limit_y": 65535,
    "block_dim_limit_z": 65535,
    "registers_per_core_limit": 65536,
    "registers_per_block_limit": 65536,
}
CARDS: dict[str, dict[str, Any]] = {
    "H100": {
        "cuda_compute_capability": "{ major: 9 feature_extension: ACCELERATED_FEATURES }",
        "core_count": 132,
        "fpus_per_core": 128,
        "threads_per_core_limit": 2048,
        "clock_rate_ghz": 1.98,
        "shared_memory_per_core": 233472,
        "shared_memory_per_block_optin": 232448,
        "l2_cache_size": 52428800,
        "memory_bandwidth": 3_352_320_000_000,
        "device_memory_size": 85 * 10**9,
    },
    "T4": {
        "cuda_compute_capability": "{ major: 7 minor: 5 }",
        "core_count": 40,
        "fpus_per_core": 64,
        "threads_per_core_limit": 1024,
        "clock_rate_ghz": 1.59,
        "shared_memory_per_core": 65536,
        "shared_memory_per_block_optin": 65536,
        "l2_cache_size": 4194304,
        "memory_bandwidth": 320 * 10**9,
        "device_memory_size": 16 * 10**9,
    },
}
_NAMES = {"H100": "NVIDIA H100 80GB HBM3", "T4": "Tesla T4"}


@contextlib.contextmanager
def absent(card: str) -> Iterator[Devices]:
    """Stands one such card in for the real devices. Programs compile for it, but cannot run."""
    fields = " ".join(f"{name}: {value}" for name, value in (_COMMON | CARDS[card]).items())
    description = (
        f'gpu_device_info {{ {fields} }} platform_name: "CUDA" '
        f'dnn_version_info {{ major: 9 minor: 19 }} device_description_str: "{_NAMES[card]}"'
    )
    topology = topologies.get_topology_desc(
        card, "cuda", target_config=description, topology="1x1x1"
    )
    with mock.patch.object(jax, "devices", return_value=topology.devices):
        devices = Devices()
    with mock.patch.object(jax, "default_backend", return_value="gpu"):
        yield devices


def shapes_on(devices: Devices, tree: Any) -> Any:
    """Returns the shapes of a tree's arrays, as if those were on the devices."""
    return jax.tree.map(
        lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=devices.replicated), tree
    )
