"""From a model's settings to its task."""

from collections.abc import Mapping, Sequence
from typing import Any

from scl_jax.models.registry import build, find_model
from scl_jax.training.puzzles import PuzzleTask
from scl_jax.training.task import Task


def task_for(
    settings: Mapping[str, Any],
    assets: Mapping[str, Any] | None = None,
    augmentations: Sequence[str] = (),
    **machine: Any,
) -> Task:
    """Builds a model, and returns the task that it was registered with.

    Args:
      settings: `config.model`.
      assets: What a dataset gives its models, such as a vocabulary.
      augmentations: `train.augment`.
      **machine: As for `build`.
    """
    entry, model = find_model(settings["name"]), build(settings, **machine)
    if entry.task:
        return entry.task(model, assets or {}, tuple(augmentations))
    return PuzzleTask(model, entry.loss, tuple(augmentations))
