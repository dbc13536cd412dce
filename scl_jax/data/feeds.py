"""Batches, as a pure function of the seed and the step.

Step s takes positions s·B to (s + 1)·B of an endless sequence of shuffled epochs. Data that
fits stays on the devices, and the rest streams from disk, but both give the same batches.
A curriculum puts some layouts first, or shows them more often.
"""

import dataclasses
import functools
import logging
import math
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Integer
from tqdm.auto import tqdm

from data_builders.raven.layouts import find_layout
from scl_jax.core.errors import UserError
from scl_jax.core.workers import parallel_map, worker_count
from scl_jax.data.compaction import Compaction, Descriptors, Form, bytes_in
from scl_jax.data.decoders import Decoders
from scl_jax.data.patches import PatchTables, take
from scl_jax.data.split import Batch, Rows, Split
from scl_jax.runtime import machine
from scl_jax.runtime.devices import Devices
from scl_jax.runtime.memory import host_memory
from scl_jax.settings import TrainSettings

_LOAD_ROWS = 32
_BYTES_PER_WORKER = 1 << 30  # It takes about as long to decode these as to start a process.
_MOST_WORKERS = 16
_FEWEST_THREADS = 2
_MOST_FRONT_ENDS = 8  # So many run at once. Each holds its own batch and its own maps.
_BATCHES_PER_THREAD = 2  # As in `parallel_map`.
_BYTES_AHEAD = 1 << 29
_SHUFFLE_STREAM = 1
_LARGE = 1 << 30  # Bytes. A smaller split is quick to read, and not worth tiles or a cache.
_HOST_SHARE = 0.35  # Tiles and patches are made on the host, which briefly holds them twice.
_COUNTED = 32  # The batches whose patches are counted, to choose a capacity.
LATE = 1 << 16  # A step that is past any first stage of a curriculum.


logger = logging.getLogger(__name__)


@functools.lru_cache(maxsize=32)
def epoch_order(seed: int, epoch: int, count: int) -> Integer[Array, " count"]:
    """Returns the rows in the order of one epoch, shuffled on the device."""
    key = jax.random.fold_in(jax.random.key(seed), _SHUFFLE_STREAM)
    return jax.random.permutation(jax.random.fold_in(key, epoch), count)


def batch_rows(
    seed: int, step: int, steps: int, batch_size: int, count: int
) -> Integer[np.ndarray, "steps batch"]:
    """Returns the rows of the batches of `steps` steps, from `step` on."""
    start, stop = step * batch_size, (step + steps) * batch_size
    parts = []
    for epoch in range(start // count, (stop - 1) // count + 1):
        order, offset = np.asarray(epoch_order(seed, epoch, count)), epoch * count
        parts.append(order[max(start - offset, 0) : stop - offset])
    return np.concatenate(parts).reshape(steps, batch_size)


Order = Callable[[int, int, int, int, int], np.ndarray]  # Like `batch_rows`.


def padded_rows(count: int, batch_size: int) -> Integer[np.ndarray, "steps batch"]:
    """Returns all rows in whole batches, with the last row repeated to fill them."""
    steps = math.ceil(count / batch_size)
    return np.arange(steps * batch_size).clip(max=count - 1).reshape(steps, batch_size)


class Feed:
    """One split, as a task's steps take it.

    Args:
      split: The examples.
      preprocess: The task's fixed work on a batch. Data on the devices has it done once. An entry
        of its result may be any tree of arrays whose first axis is the batch.
      devices: Where the batches go.
      placement: `device`, `stream`, or `auto` for the device if it takes at most `share`
        of the memory.
      workers: The processes that decode a portable split. 0 is as many as the reading is
        worth, and with 1 this process does it.
      views: For a model that is to take patches, the augmentations that mirror or turn a problem.

    Attributes:
      resident: The whole split on each device, or None if it streams. Its `panels` may be
        `Tiles` or `PatchTables`.
      order: Gives the rows of the training batches.
    """

    def __init__(
        self,
        split: Split,
        preprocess: Callable[[Batch], Batch],
        devices: Devices,
        placement: str = "stream",
        share: float = 0.0,
        workers: int = 0,
        views: tuple[str, ...] | None = None,
    ) -> None:
        self.split, self.count, self.devices = split, split.count, devices
        self._preprocess, self._workers = preprocess, workers
        self._decoders: Decoders | None = None
        self._sized: dict[tuple[int, int, bool], Batch] = {}
        self.order: Order = batch_rows
        self._first = _arrays(split.read(np.arange(1)))
        self.example = jax.eval_shape(preprocess, self._first)
        self._size = self.count * bytes_in(self.example)
        self.resident: Batch | None = None
        if placement != "stream":
            room = devices.memory() * (share if placement == "auto" else 1)
            self.resident = self._held(room, views)
        if self.resident is not None:
            self._decoders = None
        elif placement == "device":
            raise UserError(
                f"The {split.name} split takes {self._size / 1e9:.1f} GB, and a device has "
                f"{devices.memory() / 1e9:.1f}. Set data.placement=stream, or leave it at auto."
            )

    def for_training(self, batch_size: int, parts: int = 1) -> Batch:
        """Returns `resident`, ready for batches that each device takes in so many parts."""
        return self._sized_for(batch_size, parts, is_training=True)

    def for_evaluation(self, batch_size: int) -> Batch:
        """Returns `resident`, ready for batches in order."""
        return self._sized_for(batch_size, 1, is_training=False)

    def stream(self, seed: int, step: int, steps: int, batch_size: int) -> Iterator[Batch]:
        """Yields the batches from `step` up to `steps`. Any reading goes ahead on other cores."""
        rows = (self.order(seed, now, 1, batch_size, self.count)[0] for now in range(step, steps))
        if self.resident is not None:
            return (_take(self.resident, part, self.devices.by_row) for part in rows)
        return self._prefetched(rows, steps - step, batch_size)

    def column(self, name: str) -> np.ndarray:
        """Returns one label of every example. For a split that streams, that takes a pass."""
        if self.resident is not None:
            return np.asarray(self.resident[name])
        return np.concatenate([batch[name] for batch in self.split.batches()])

    def in_order(self, batch_size: int) -> Iterator[tuple[Batch, Rows]]:
        """Yields batches and their rows, in order. The last example pads the last batch."""
        rows = padded_rows(self.count, batch_size)
        if self.resident is None:
            return zip(self._prefetched(rows, len(rows), batch_size), rows, strict=True)
        return ((_take(self.resident, part, self.devices.by_row), part) for part in rows)

    def _prefetched(self, rows: Iterable[Rows], batches: int, batch_size: int) -> Iterator[Batch]:
        # Grain's prefetching threads were no faster than this call, and take 0.2 s to import.
        threads = self._prepare_to_read(batches, batch_size)
        on_host = parallel_map(self._read, rows, threads, use_threads=True)
        sharded = map(self.devices.shard, on_host)
        if not self._has_front_end_on_cpu():
            return map(self._preprocess, sharded)
        # A front end's operations are too small for XLA to share out, so each core takes a batch.
        cores = worker_count(0, _MOST_FRONT_ENDS)
        return parallel_map(self._preprocessed, sharded, cores, use_threads=True)

    def _has_front_end_on_cpu(self) -> bool:
        is_one_cpu = self.devices.count == 1 and not machine.is_accelerator(self.devices.all[0])
        return is_one_cpu and self.example.keys() != self._first.keys()

    def _preprocessed(self, batch: Batch) -> Batch:
        return jax.block_until_ready(self._preprocess(batch))

    def _prepare_to_read(self, batches: int, batch_size: int) -> int:
        """Starts workers if so much is worth it. Returns how many threads should call `_read`."""
        batch_bytes = max(1, bytes_in(self._first) * batch_size // jax.process_count())
        work = batches * batch_bytes * self.split.effort
        worthwhile = min(work // _BYTES_PER_WORKER, _MOST_WORKERS)
        workers = worker_count(self._workers, worthwhile)
        if self._decoders is None and self.split.is_portable and workers > 1:
            self._decoders = Decoders(self.split.read, self._first, workers)
        if self._decoders is None:
            return _FEWEST_THREADS
        affordable = _BYTES_AHEAD // (_BATCHES_PER_THREAD * batch_bytes)
        return max(_FEWEST_THREADS, min(2 * self._decoders.count, affordable))

    def _read(self, rows: Rows) -> Batch:
        reader = self._decoders or self.split
        return _arrays(reader.read(self.devices.own_rows(rows)))

    def _sized_for(self, batch_size: int, parts: int, is_training: bool) -> Batch:
        """Gives patch tables a capacity for as many problems as a device takes at once."""
        data, purpose = self.resident or {}, (batch_size, parts, is_training)
        tables = data.get("panels")
        if not isinstance(tables, PatchTables):
            return data
        if purpose not in self._sized:
            rows = self._typical_rows(batch_size, is_training)
            groups = rows.reshape(-1, batch_size // self.devices.count // parts)
            counted = np.unique(np.linspace(0, len(groups) - 1, _COUNTED).astype(int))
            self._sized[purpose] = data | {"panels": tables.sized_for(groups[counted])}
        return self._sized[purpose]

    def _typical_rows(
        self, batch_size: int, is_training: bool
    ) -> Integer[np.ndarray, "steps batch"]:
        if not is_training:
            return padded_rows(self.count, batch_size)
        # The capacity decides how sums round, so it must not depend on where a run resumes.
        early = self.order(0, 0, _COUNTED // 2, batch_size, self.count)
        late = self.order(0, LATE, _COUNTED // 2, batch_size, self.count)
        return np.concatenate([early, late])

    def _held(self, room: float, views: tuple[str, ...] | None) -> Batch | None:
        """Returns the split in the first of its forms that fits in so many bytes."""
        panels = self.example.get("panels")
        forms: list[Form] = []
        fits = not self.devices.any(self._size > room)
        if panels is not None and panels.ndim == 4 and panels.dtype == np.uint8:
            if views is not None:
                forms.append(Compaction(panels.shape[-1], views))
            if self._size > _LARGE or not fits:
                forms.append(Compaction(panels.shape[-1]))
        if panels is None and self.split.effort > 1 and self._is_worth_keeping():
            forms.append(Descriptors())
        for form in forms:
            if data := self._compacted(form, min(room, _HOST_SHARE * host_memory())):
                size = bytes_in(data) / 1e6
                logger.info(f"The {self.split.name} split takes {size:,.0f} MB as {form}.")
                return self.devices.replicate(data)
        return self._load() if fits else None

    def _compacted(self, form: Form, room: float) -> Batch | None:
        room = self.devices.least(room)
        identity = self.split.identity if self._is_worth_keeping() else ""
        kept = form.recall(identity, self.example) if identity else None
        is_usable = kept is not None and bytes_in(kept) <= room
        if not self.devices.any(not is_usable):  # If one host must read the split, all must.
            return kept
        data = form.apply(self._on_host(), self.count, room)
        if data and identity:
            form.keep(identity, data)
        return data

    def _is_worth_keeping(self) -> bool:
        return self._size * self.split.effort > _LARGE

    def _on_host(self) -> Iterator[Batch]:
        """Yields every example once, preprocessed, and without the last batch's padding."""
        for batch, rows in self._loading():
            without_padding = operator.itemgetter(slice(len(np.unique(rows))))
            yield jax.tree.map(without_padding, self.devices.gather(batch))

    def _loading(self) -> Iterator[tuple[Batch, Rows]]:
        label = f"Loading {self.split.name}"
        with tqdm(desc=label, total=self.count, unit=" problems", disable=None, leave=False) as bar:
            for batch, rows in self.in_order(_LOAD_ROWS * self.devices.count):
                yield batch, rows
                bar.update(len(np.unique(rows)))

    def _load(self) -> Batch:
        """Fills the arrays in place, so that the split is never held twice."""

        def zeros() -> Batch:
            return jax.tree.map(
                lambda x: jnp.zeros((self.count, *x.shape[1:]), x.dtype), self.example
            )

        data = jax.jit(zeros, out_shardings=self.devices.replicated)()
        for batch, rows in self._loading():
            data = jax.block_until_ready(_put(data, rows, batch, self.devices.replicated))
        return data


def _arrays(batch: Batch) -> Batch:
    return {key: x for key, x in batch.items() if x.dtype.kind not in "SU"}


@functools.partial(jax.jit, static_argnums=2)
def _take(data: Batch, rows: Array, sharding: Any) -> Batch:
    return jax.lax.with_sharding_constraint(take(data, rows), sharding)


@functools.partial(jax.jit, static_argnums=3, donate_argnums=0)
def _put(data: Batch, rows: Array, batch: Batch, sharding: Any) -> Batch:
    filled = jax.tree.map(lambda whole, part: whole.at[rows].set(part), data, batch)
    return jax.lax.with_sharding_constraint(filled, sharding)


@dataclasses.dataclass(frozen=True)
class Curriculum:
    """Shuffled passes over the rows `first`, and from step `first_steps` on over `later`.

    A row may be listed several times. It is called like `batch_rows`, in whose place it stands.
    """

    first: Integer[np.ndarray, " first"]
    first_steps: int
    later: Integer[np.ndarray, " later"]

    def __call__(
        self, seed: int, step: int, steps: int, batch_size: int, count: int
    ) -> Integer[np.ndarray, "steps batch"]:
        early = min(max(self.first_steps - step, 0), steps)  # The steps in the first stage.
        parts = []
        if early:
            parts.append(self.first[batch_rows(seed, step, early, batch_size, len(self.first))])
        if early < steps:
            start, length = step + early - self.first_steps, steps - early
            parts.append(self.later[batch_rows(seed, start, length, batch_size, len(self.later))])
        return np.concatenate(parts)


def curriculum(train: TrainSettings, feed: Feed) -> Curriculum | None:
    """Returns the order that the `train` settings ask for, or None for plain epochs."""
    if not train.first_layouts and not train.repeat_layouts:
        return None
    return stages_of(train, feed.column("layout"))


def stages_of(train: TrainSettings, layouts: Integer[np.ndarray, " row"]) -> Curriculum:
    """Returns the order that the `train` settings ask for, given the layout of each row."""
    first = _rows_of(train.first_layouts, layouts, "train.first_layouts")
    repeated = _rows_of(train.repeat_layouts, layouts, "train.repeat_layouts")
    later = np.concatenate([np.arange(len(layouts)), repeated])
    return Curriculum(first, train.first_steps if len(first) else 0, later)


def _rows_of(
    names: Sequence[str], layouts: Integer[np.ndarray, " row"], setting: str
) -> Integer[np.ndarray, " chosen"]:
    found = [np.zeros(0, int)]
    for name in names:
        rows = np.flatnonzero(layouts == find_layout(str(name)).index)
        if not len(rows):
            logger.warning("%s names %s, but the data has no such problem.", setting, name)
        found.append(rows)
    return np.concatenate(found)
