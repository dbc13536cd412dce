"""Many steps, without one wait for the host.

A compiled loop would not do: at each turn, a GPU sends the loop's condition to the host and
waits for the verdict. So the host queues one call for each step, and runs ahead. The state,
the metrics so far and the step's index go from call to call in packed form. A CPU gains nothing
from a loop either, and inside one its convolutions run twenty times slower.
"""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jaxtyping import Array

from scl_jax.data.split import Batch
from scl_jax.runtime import machine
from scl_jax.runtime.devices import Devices
from scl_jax.tasks.task import Metrics
from scl_jax.training import soap
from scl_jax.training.packing import Packing

Packed = list[Array]


class Queue:
    """The compiled programs. Each that takes packed arrays reuses their memory.

    Args:
      step: Takes the index, the states with the metrics so far, the data and all steps' rows.
        It returns the next states and metrics.
      states: They give only the shapes.
      history: Likewise for the metrics.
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
            index, carry = packing.unpack(packed)
            return packing.pack((index + 1, step(index, carry, data, rows)))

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
        return self.packing.unpack(jax.device_get(packed))[1]
