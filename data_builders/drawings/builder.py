"""The TFDS builder for random drawings."""

import functools
from pathlib import Path

import numpy as np
import tensorflow_datasets as tfds

from data_builders.common.puzzles import PuzzleBuilder, Series
from data_builders.common.shards import puzzle_features
from data_builders.drawings.generator import REVISION, drawing
from scl_jax.core.examples import Example
from scl_jax.files.npz import packed

COUNT = 100_000
_PERIOD = 50  # Of so many drawings, one is for validation and one for the test.


class Drawings(PuzzleBuilder, skip_registration=True):  # type: ignore[call-arg]
    """Single panels of scattered shapes, with the circle around each shape.

    Args:
      seed: With a drawing's number, decides everything about it.
      count: The number of drawings. None is 100,000.
      image_size: The side at which they are stored.
      data_dir: As in TFDS.
      workers: The number of processes. 0 means every core that the work is worth.
    """

    def __init__(
        self,
        seed: int = 0,
        count: int | None = None,
        *,
        image_size: int = 160,
        data_dir: str | Path | None = None,
        workers: int = 0,
    ) -> None:
        self.image_size = image_size
        self.notice = {"data": f"generated drawings, seed {seed}", "revision": REVISION}
        example, files = (functools.partial(function, seed) for function in (_example, _files))
        self.series = [Series(count or COUNT, example, files, _split_of)]
        identity = {"seed": seed, "count": count or COUNT, "revision": REVISION}
        super().__init__(f"generated_{image_size}", identity, data_dir, workers)

    def _info(self) -> tfds.core.DatasetInfo:
        panels = np.empty((1, self.image_size, self.image_size), np.uint8)
        arrays = drawing(0, 0) | {"panels": panels}
        return self._described("Random drawings of shapes.", puzzle_features(arrays, 1))


def _split_of(number: int) -> str:
    return {1: "val", 2: "test"}.get(number % _PERIOD, "train")


def _example(seed: int, number: int) -> Example:
    """Returns a drawing with a target of 0, since every prepared example of panels has one."""
    return drawing(seed, number) | {"id": f"{number}_{_split_of(number)}.npz", "target": 0}


def _files(seed: int, number: int) -> dict[str, bytes]:
    example = _example(seed, number)
    return {example["id"]: packed(image=example["panels"], circles=example["circles"])}
