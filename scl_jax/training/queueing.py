"""Takes many steps without waiting for the host.

A compiled loop would not do: at each turn, a GPU sends the loop's condition to the host and
waits for the verdict. So the host queues one call for each step, and runs ahead. The state,
the metrics so far and the step's index go from call to call in packed form. A CPU gains nothing
from a loop either, and inside one its convolutions run twenty times slower.
"""

import collections
import dataclasses
import math
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from scl_jax.data.split import Batch
from scl_jax.runtime import machine
from scl_jax.runtime.devices import Devices
from scl_jax.tasks.task import Metrics
from scl_jax.training import soap

Packed = list[Array]

_ALIGNMENT = 64  # In elements.


@dataclasses.dataclass(frozen=True)
class Packing:
    """Carries a tree of many small arrays as a few long ones.

    On a GPU, every array that a step returns costs at least one kernel, and every array that it
    takes costs time on the host. A state of 300 arrays packs into two.

    Attributes:
      groups: For each packed array, the indices of its leaves.
    """

    tree: Any
    shapes: tuple[tuple[int, ...], ...]
    groups: tuple[tuple[int, ...], ...]

    @classmethod
    def of(cls, tree: Any) -> "Packing":
        """Returns the packing that joins the leaves of each type."""
        leaves, structure = jax.tree.flatten(tree)
        groups = collections.defaultdict(list)
        # XLA hands cuBLAS a leaf where it lies, and cuBLAS fails on one that is misaligned. In
        # this order, each leaf starts at a multiple of any small power of two that its size is.
        alignments = [math.gcd(leaf.size, _ALIGNMENT) for leaf in leaves]
        for index in sorted(range(len(leaves)), key=lambda k: -alignments[k]):
            groups[leaves[index].dtype].append(index)
        return cls(structure, tuple(x.shape for x in leaves), tuple(map(tuple, groups.values())))

    def pack(self, tree: Any, library: ModuleType = jnp) -> list[Any]:
        """Returns the packed arrays. On the host, the `library` is NumPy."""
        leaves = jax.tree.leaves(tree)
        return [library.concatenate([leaves[k].ravel() for k in group]) for group in self.groups]

    def unpack(self, arrays: list[Any]) -> Any:
        """Returns the tree."""
        leaves = {}
        for group, array in zip(self.groups, arrays, strict=True):
            end = 0
            for k in group:
                start, end = end, end + math.prod(self.shapes[k])
                leaves[k] = array[start:end].reshape(self.shapes[k])
        return jax.tree.unflatten(self.tree, [leaves[k] for k in sorted(leaves)])


class Queue:
    """The compiled step and SOAP's refresh, on packed arrays whose memory they reuse.

    Args:
      step: Takes the step's index, the states, the metrics so far, the data and all steps' rows.
        It returns the next states and metrics.
      states: Only their shapes are used.
      history: The shapes of the metrics of all steps.
      devices: Where to run.
      compile_step: `jit` or `pmap`, with results that are the same on every device.
    """

    def __init__(
        self,
        step: Callable[..., Any],
        states: Any,
        history: Metrics,
        devices: Devices,
        compile_step: Callable[..., Any],
    ) -> None:
        self._devices = devices
        self._history = {key: np.zeros(x.shape, x.dtype) for key, x in history.items()}
        self.packing = packing = Packing.of(self.contents(states))

        def packed_step(packed: Packed, data: Batch, rows: Array) -> Packed:
            index, (states, history) = packing.unpack(packed)
            return packing.pack((index + 1, step(index, states, history, data, rows)))

        def refresh(packed: Packed) -> Packed:
            return packing.pack(soap.refresh(packing.unpack(packed)))

        self.step = compile_step(packed_step, donate_argnums=0)
        self.refresh = machine.jit(refresh, out_shardings=devices.replicated, donate_argnums=0)

    def contents(self, states: Any) -> Any:
        """Returns what is packed before the first step."""
        return np.int32(0), (states, self._history)

    def run(
        self, states: Any, data: Sequence[Batch], rows: np.ndarray, refreshes: Sequence[bool]
    ) -> tuple[Any, Metrics]:
        """Takes a step on each entry of `data`, and refreshes SOAP where `refreshes` is true.

        The host does the first packing and the last unpacking, so it returns NumPy arrays.
        """
        packed = self.packing.pack(jax.tree.map(np.asarray, self.contents(states)), np)
        packed, on_device = self._devices.replicate((packed, rows))
        for own, is_due in zip(data, refreshes, strict=True):
            packed = self.step(packed, own, on_device)
            if is_due:
                packed = self.refresh(packed)
            if not machine.is_accelerator(self._devices.all[0]):
                jax.block_until_ready(packed)  # Running ahead would only hold more memory.
        _, (states, history) = self.packing.unpack(jax.device_get(packed))
        return states, history
