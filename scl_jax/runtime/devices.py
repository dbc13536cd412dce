"""The devices of a run, on one host or several, and how arrays are laid out on them."""

import os
import signal
import threading
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from scl_jax.core.errors import UserError
from scl_jax.runtime.memory import host_memory
from scl_jax.settings import MachineSettings

AXIS = "data"


def connect(machine: MachineSettings) -> None:
    """Joins the other hosts, if a coordinator is named. Nothing is ever detected."""
    has_several = machine.processes > 1
    if bool(machine.coordinator) != has_several:
        raise UserError("Several hosts need both machine.coordinator and machine.processes.")
    if machine.process_id >= machine.processes:
        raise UserError(f"machine.process_id must be below {machine.processes}.")
    if machine.local_process_id is not None and not machine.coordinator:
        raise UserError("machine.local_process_id is for several processes, with a coordinator.")
    if machine.coordinator and not jax.distributed.is_initialized():
        is_local = machine.coordinator.startswith(("localhost:", "127."))
        jax.distributed.initialize(
            machine.coordinator,
            machine.processes,
            machine.process_id,
            local_device_ids=_own_card(machine.local_process_id),
            cluster_detection_method="deactivate",
            coordinator_bind_address=machine.coordinator if is_local else None,
        )
        _take_back_sigterm()


def _take_back_sigterm() -> None:
    """JAX's preemption service catches it behind Python's back, and only notes that it came.

    The option that turns the service off is missing from jax 0.7.2.
    """
    if threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGTERM, signal.getsignal(signal.SIGTERM) or signal.SIG_DFL)


def _own_card(local_process_id: int | None) -> list[int] | None:
    """Returns this process's card, numbered among those that it sees. None is all of them."""
    if local_process_id is None:
        return None
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    if not visible:
        return [local_process_id]
    count = len(visible.split(","))
    if count == 1:  # The scheduler has already given each task its own.
        return [0]
    if local_process_id >= count:
        raise UserError(
            f"machine.local_process_id is {local_process_id}, but CUDA_VISIBLE_DEVICES names "
            f"only {count} cards. Start one task for each card."
        )
    return [local_process_id]


class Devices:
    """Weights are the same on every device, and each takes an equal share of a batch.

    Args:
      count: How many devices to use. 0 is all of them.
    """

    def __init__(self, count: int = 0) -> None:
        # `own_rows` gives each process the rows at its place in this order.
        available = sorted(jax.devices(), key=lambda device: device.process_index)
        is_chosen_among_hosts = count > 0 and jax.process_count() > 1
        if count > len(available) or is_chosen_among_hosts:
            raise UserError(
                f"machine.devices={count} cannot be met: there are {len(available)}, "
                "and several hosts always use all of theirs."
            )
        self.all = available[:count] if count else available
        self.count = len(self.all)
        self.mesh = Mesh(np.array(self.all), (AXIS,))
        self.replicated = NamedSharding(self.mesh, PartitionSpec())
        self.by_row = NamedSharding(self.mesh, PartitionSpec(AXIS))

    def replicate(self, tree: Any) -> Any:
        """Puts a copy on every device. Every process must pass the same values."""
        if jax.process_count() == 1:
            return jax.device_put(tree, self.replicated)
        return self._from_local(self.replicated, tree)

    def own_rows(self, rows: np.ndarray) -> np.ndarray:
        """Returns this process's share of a batch's rows."""
        return np.split(rows, jax.process_count())[jax.process_index()]

    def shard(self, batch: Any) -> Any:
        """Makes one batch over all devices out of each process's own rows."""
        return self._from_local(self.by_row, batch)

    def gather(self, batch: Any) -> Any:
        """Returns all the rows of a batch that is spread over the devices, on every host."""
        if jax.process_count() > 1:
            batch = jax.jit(_unchanged, out_shardings=self.replicated)(batch)
        return jax.device_get(batch)

    def memory(self) -> int:
        """Returns the bytes that one device can use."""
        if stats := jax.local_devices()[0].memory_stats():
            return stats["bytes_limit"]
        return host_memory() // jax.local_device_count()

    def barrier(self) -> None:
        """Waits until every process has come this far."""
        if jax.process_count() > 1:
            multihost_utils.sync_global_devices("barrier")

    def any(self, flag: bool) -> bool:
        """Returns whether a flag is set on any process. All must call it together."""
        return self.least(not flag) == 0

    def least(self, value: float) -> float:
        """Returns the least of all processes' values. All must call it together."""
        if jax.process_count() == 1:
            return value
        return float(multihost_utils.process_allgather(np.float32(value)).min())

    @staticmethod
    def _from_local(sharding: NamedSharding, tree: Any) -> Any:
        return jax.tree.map(
            lambda x: jax.make_array_from_process_local_data(sharding, np.asarray(x)), tree
        )


def _unchanged(tree: Any) -> Any:
    return tree
