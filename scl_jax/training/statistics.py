"""BatchNorm's statistics, measured afresh for the weights that are to be validated or saved.

Training keeps running averages, which describe the weights of ten steps ago. At a high learning
rate that can cost tens of points. Training itself never reads them, and is not changed by this.
"""

import math
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from scl_jax.data.feeds import LATE, Feed
from scl_jax.data.patches import as_pixels, sized_tables, take
from scl_jax.data.split import Batch
from scl_jax.tasks.task import Variables
from scl_jax.training.stepper import Stepper

STATISTICS = "batch_stats"
_PROBLEMS = 1024


class Statistics:
    """Averages the statistics of a few training batches, which are the same every time.

    Args:
      stepper: Its task, frozen parts and devices are used.
      batch_size: The size of a training batch.
    """

    def __init__(self, stepper: Stepper, batch_size: int) -> None:
        self._step, self._batch_size = stepper.step, batch_size
        self._on_batch = stepper.compile(self._of_batch)
        self._on_rows = stepper.compile(self._of_rows)
        # The same variables often come twice: to be validated, and then to be kept as the best.
        self._last_contents: list[bytes] = []
        self._last_means: Any = None

    def refreshed(self, variables: Variables, feed: Feed) -> Variables:
        """Returns the variables on the host, with statistics that belong to their parameters."""
        old = jax.device_get(dict(variables))
        contents = [np.asarray(x).tobytes() for x in jax.tree.leaves(old)]
        if contents != self._last_contents:
            each = jax.device_get(list(self._of_each_batch(variables, feed)))
            self._last_contents, self._last_means = contents, jax.tree.map(_mean, *each)
        means = jax.tree.map(np.copy, self._last_means)
        return self._step.frozen.restored(old | {STATISTICS: means}, old)

    def _of_each_batch(self, variables: Variables, feed: Feed) -> Iterator[Any]:
        size = self._batch_size // self._step.micro_batches
        count = math.ceil(min(_PROBLEMS, feed.count) / size)
        variables = self._step.devices.replicate(dict(variables))
        if feed.resident is None:
            for index, batch in enumerate(feed.stream(0, LATE, LATE + count, size)):
                statistics, _ = self._on_batch(variables, batch, np.int32(index))
                yield statistics
            return
        data = feed.for_training(self._batch_size, self._step.micro_batches)
        for index, rows in enumerate(feed.order(0, LATE, count, size, feed.count)):
            statistics, is_over = self._on_rows(variables, data, rows, np.int32(index))
            if is_over:  # The batch has too many patches.
                statistics, _ = self._on_rows(variables, as_pixels(data), rows, np.int32(index))
            yield statistics

    def _of_rows(self, variables: Variables, data: Batch, rows: Any, index: Any) -> tuple[Any, Any]:
        return self._of_batch(variables, take(data, rows), index, sized_tables(data))

    def _of_batch(
        self, variables: Variables, batch: Batch, index: Any, tables: Any = None
    ) -> tuple[Any, Any]:
        def one_update(statistics: Any) -> tuple[Any, Any]:
            given = {**variables, STATISTICS: statistics}
            changed, is_over = self._step.forward(given, batch, jax.random.key(index), tables)
            return changed.get(STATISTICS, statistics), is_over

        return _fixed_point(one_update, variables[STATISTICS])


def _fixed_point(update: Callable[[Any], tuple[Any, Any]], old: Any) -> tuple[Any, Any]:
    """Returns where running averages would settle if one batch were repeated, and `update`'s aux.

    An update is new = m · old + (1 - m) · batch. So its derivative is the momentum m, in any
    model, and an update from zero gives (1 - m) · batch. Any other variable stays as it is.
    """
    _, momenta, _ = jax.jvp(update, [old], [jax.tree.map(_unit_tangent, old)], has_aux=True)
    momenta = jax.tree.map(lambda m: 0.0 if m.dtype == jax.dtypes.float0 else m, momenta)
    is_average = jax.tree.map(lambda m: (m > 0) & (m < 1), momenta)
    new, aux = update(jax.tree.map(lambda x, chosen: jnp.where(chosen, 0, x), old, is_average))

    def settled(old: Any, new: Any, momentum: Any, is_average: Any) -> Any:
        return jnp.where(is_average, new / (1 - momentum), old).astype(old.dtype)

    return jax.tree.map(settled, old, new, momenta, is_average), aux


def _unit_tangent(x: Any) -> Any:
    is_float = jnp.issubdtype(x.dtype, jnp.floating)
    return jnp.ones_like(x) if is_float else np.zeros(x.shape, jax.dtypes.float0)


def _mean(*arrays: np.ndarray) -> np.ndarray:
    return np.mean(arrays, axis=0, dtype=np.float64).astype(arrays[0].dtype)
