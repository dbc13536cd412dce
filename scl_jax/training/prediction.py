"""Runs a compiled function over a split, so that each example counts exactly once."""

import math
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np
from tqdm.auto import tqdm

from scl_jax.data.feeds import Feed, padded_rows
from scl_jax.data.patches import NUMBERS, as_pixels, sized_tables, take
from scl_jax.data.registry import as_cells
from scl_jax.data.split import Batch, Split, one_by_one
from scl_jax.files.typesetting import write_csv
from scl_jax.runtime import machine
from scl_jax.runtime.devices import Devices
from scl_jax.tasks.task import BreaksDown, Task, Variables


class Predictor:
    """Gathers `function(variables, batch)` for every example, in order, on every host."""

    def __init__(
        self, function: Callable[[Variables, Batch], Batch], devices: Devices, batch_size: int
    ) -> None:
        self._devices, self._function = devices, function
        self._on_batch = machine.jit(function, out_shardings=devices.replicated)
        self._on_rows = machine.jit(self._function_of_rows, out_shardings=devices.replicated)
        self._batch_size = math.ceil(batch_size / devices.count) * devices.count

    def __call__(self, variables: Variables, feed: Feed) -> Batch:
        variables, size = self._devices.replicate(variables), self._batch_size
        rows = padded_rows(feed.count, size)
        if feed.resident is None:
            results = ((self._on_batch(variables, x), False) for x, _ in feed.in_order(size))
        else:
            data = feed.for_evaluation(size)
            results = (self._on_rows(variables, data, own) for own in rows)
        label = f"Evaluating {feed.split.name}"
        fetched: list[Any] = []
        for result in tqdm(results, label, len(rows), disable=None, leave=False, delay=2):
            if fetched:  # Fetching one batch behind keeps the device busy, and bounds its memory.
                fetched[-1] = jax.device_get(fetched[-1])
            fetched.append(result)
        parts = []
        for (part, is_over), own in zip(fetched, rows, strict=True):
            if is_over:
                part, _ = self._on_rows(variables, as_pixels(data), own)
            parts.append(part)
        return jax.tree.map(lambda *pieces: np.concatenate(pieces)[: feed.count], *parts)

    def _function_of_rows(self, variables: Variables, data: Batch, rows: Any) -> tuple[Batch, Any]:
        """Also returns whether the batch has too many patches, which spoils the result."""
        batch = jax.lax.with_sharding_constraint(take(data, rows), self._devices.by_row)
        is_over: Any = False
        if tables := sized_tables(data):
            batch["patches"], is_over = tables.select(batch[NUMBERS], self._devices.count)
        return self._function(variables, batch), is_over


def write_predictions(
    path: str | os.PathLike[str],
    task: Task,
    split: Split,
    predictions: Batch,
    replace: bool = False,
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

    write_csv(Path(path), records(), replace=replace)
