"""The dataset `drawings`, on which the detector of `scl_objects` learns. They are no puzzles."""

import dataclasses
from typing import Any

from scl_jax.data.registry import check_has_no_source, register_dataset
from scl_jax.settings import DataSettings, setting


@dataclasses.dataclass(frozen=True)
class DrawingSettings(DataSettings):
    """The `data` settings of the drawings.

    Attributes:
      problems_per_layout: The number of drawings, by default 100,000.
      endless: True generates new drawings for every step.
    """

    problems_per_layout: int | None = setting(positive=True)
    endless: bool = setting(False, only_for="generator")


def builder(data: DrawingSettings) -> Any:
    """Returns the TFDS builder."""
    from data_builders.drawings.builder import Drawings

    check_has_no_source(data)
    return Drawings(
        data.seed,
        data.problems_per_layout,
        image_size=data.image_size,
        data_dir=data.dir,
        workers=data.workers,
    )


register_dataset("drawings", builder, DrawingSettings, task="detection")
