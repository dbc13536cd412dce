"""Which problems each step takes, when some layouts come first or more often."""

import dataclasses
import logging
from collections.abc import Sequence

import numpy as np
from jaxtyping import Integer

from data_builders.raven.layouts import find_layout
from scl_jax.data.feeds import Feed, batch_rows
from scl_jax.settings import TrainSettings

logger = logging.getLogger(__name__)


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
