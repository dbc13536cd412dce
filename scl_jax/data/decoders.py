"""Worker processes that decode a split's rows. Threads would wait for each other in Python.

A batch is tens of megabytes, too much for a pipe. So a worker leaves its part in a slot of
shared memory, and a thread of this process copies it from there.

Grain's `mp_prefetch` was tried in place of this, and took 2.4 times the CPU time for a batch. Its
workers also rerun a script that has no `__main__` guard, and die of the SIGTERM that Slurm sends
to every process, before the run has saved.
"""

import mmap
import os
import queue
import tempfile
import weakref
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.reduction import DupFd
from typing import IO, Any

import numpy as np
from jaxtyping import Shaped

from scl_jax.core.workers import process_pool
from scl_jax.data.split import Batch, Rows

_SLOT_BYTES = 1 << 23
_ENVIRONMENT = {
    # Nothing in a worker imports JAX. Should that change, it still cannot take the card.
    "JAX_PLATFORMS": "cpu",
    "CUDA_VISIBLE_DEVICES": "",
    "OPENBLAS_NUM_THREADS": "1",
}

_worker: dict[str, Any] = {}  # In a worker: its `read` and the `slots`.


class Decoders:
    """Reads as `read` does, on several cores. The workers end when this is dropped.

    Args:
      read: That of a portable `Split`.
      example: A batch of one, with the arrays that are wanted.
      count: The number of worker processes.
    """

    def __init__(self, read: Callable[[Rows], Batch], example: Batch, count: int) -> None:
        fields = [(key, x.dtype, x.shape[1:]) for key, x in example.items()]
        record = np.dtype(fields, align=True)
        # Two slots for each worker, so that it fills one while the other is emptied.
        shape = (2 * count, max(1, _SLOT_BYTES // record.itemsize))
        memory = _SharedMemory(record, shape)
        self.count, self._slots = count, memory.array()
        self._free: queue.SimpleQueue[int] = queue.SimpleQueue()
        for slot in range(len(self._slots)):
            self._free.put(slot)
        self._copiers = ThreadPoolExecutor(len(self._slots))
        self._pool = process_pool(count, _start, (read, memory), _ENVIRONMENT)
        weakref.finalize(self, self._pool.shutdown, wait=False)

    def read(self, rows: Rows) -> Batch:
        """Returns the rows in arrays of their own. Several threads may call this at once."""
        record, size = self._slots.dtype, self._slots.shape[1]
        batch = {key: np.empty(len(rows), record[key]) for key in record.names or ()}

        def fill(start: int) -> None:
            part, slot = rows[start : start + size], self._free.get()
            try:
                self._pool.submit(_decode, part, slot).result()
                for key, x in batch.items():
                    x[start : start + size] = self._slots[key][slot, : len(part)]
            finally:
                self._free.put(slot)

        list(self._copiers.map(fill, range(0, len(rows), size)))
        return batch


class _SharedMemory:
    """An array in a file with no name, so that no crash leaves it behind.

    `multiprocessing.shared_memory` would need room in /dev/shm, which containers keep small.
    """

    def __init__(self, record: np.dtype, shape: tuple[int, int]) -> None:
        self._record, self._shape = record, shape
        self._file = _nameless_file()
        self._file.truncate(record.itemsize * shape[0] * shape[1])
        weakref.finalize(self, self._file.close)

    def array(self) -> Shaped[np.ndarray, "slot row"]:
        return _mapped(self._file.fileno(), self._record, self._shape)

    def __reduce__(self) -> tuple[Any, ...]:
        """A starting worker inherits the file, and receives the array itself."""
        return _inherited, (DupFd(self._file.fileno()), self._record, self._shape)


def _nameless_file() -> IO[bytes]:
    if hasattr(os, "memfd_create"):  # Only Linux has files that are never written to disk.
        return open(os.memfd_create("scl-jax-batches"), "r+b")
    return tempfile.TemporaryFile()


def _mapped(file: int, record: np.dtype, shape: tuple[int, int]) -> Shaped[np.ndarray, "slot row"]:
    return np.frombuffer(mmap.mmap(file, 0), record).reshape(shape)


def _inherited(
    file: Any, record: np.dtype, shape: tuple[int, int]
) -> Shaped[np.ndarray, "slot row"]:
    return _mapped(file.detach(), record, shape)


def _start(read: Callable[[Rows], Batch], slots: Shaped[np.ndarray, "slot row"]) -> None:
    _worker.update(read=read, slots=slots)


def _decode(rows: Rows, slot: int) -> None:
    batch, slots = _worker["read"](rows), _worker["slots"]
    for key in slots.dtype.names:
        slots[key][slot, : len(rows)] = batch[key]
