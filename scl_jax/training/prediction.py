"""Runs a compiled function over a split, so that each example counts exactly once."""

import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np
from tqdm.auto import tqdm

from scl_jax.data.breakdowns import as_cells
from scl_jax.data.feeds import Feed
from scl_jax.data.split import Batch, Split, one_by_one
from scl_jax.runtime import machine
from scl_jax.runtime.devices import Devices
from scl_jax.storage.tables import write_csv
from scl_jax.tasks.task import BreaksDown, Task, Variables


class Predictor:
    """Gathers `function(variables, batch)` for every example, in order, on every host."""

    def __init__(
        self, function: Callable[[Variables, Batch], Batch], devices: Devices, batch_size: int
    ) -> None:
        self._devices = devices
        self._function = machine.jit(function, out_shardings=devices.replicated)
        self._batch_size = batch_size + -batch_size % devices.count

    def __call__(self, variables: Variables, feed: Feed) -> dict[str, np.ndarray]:
        variables = self._devices.replicate(variables)
        parts = []
        batches = tqdm(
            feed.in_order(self._batch_size),
            desc=f"Evaluating {feed.split.name}",
            total=-(-feed.count // self._batch_size),
            disable=None,
            leave=False,
            delay=2,
        )
        for batch, _ in batches:
            parts.append(self._function(variables, batch))
            # Fetching one batch behind keeps the device busy, and bounds its memory.
            parts[-2:-1] = jax.device_get(parts[-2:-1])
        return {
            key: np.concatenate([part[key] for part in parts])[: feed.count] for key in parts[0]
        }


def write_predictions(
    path: str | os.PathLike[str], task: Task, split: Split, predictions: Batch, mode: str = "x"
) -> None:
    """Writes a CSV row for each example. The split is read again, for the text that it has."""
    groups = task.groups(predictions, split) if isinstance(task, BreaksDown) else ()
    cells = as_cells(groups, split.count)

    def records() -> Iterator[dict[str, Any]]:
        examples = (x for batch in split.batches() for x in one_by_one(batch))
        pairs = zip(examples, one_by_one(predictions), strict=True)
        for row, (example, prediction) in enumerate(pairs):
            record = {"id": example["id"].decode()} | task.describe(example, prediction)
            yield record | {table: column[row] for table, column in cells.items()}

    write_csv(Path(path), records(), replace=mode == "w")
