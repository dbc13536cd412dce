"""From a model's settings to its task."""

from collections.abc import Mapping, Sequence
from typing import Any

from scl_jax.data.registry import DATASETS, find_dataset
from scl_jax.data.split import geometry_of
from scl_jax.models.can.network import Network
from scl_jax.models.registry import Loss, Measures, build, find_model
from scl_jax.models.scl_objects.detector import Detector
from scl_jax.models.scl_open.network import SCLOpen
from scl_jax.settings import DataSettings
from scl_jax.tasks.detection import DetectionTask
from scl_jax.tasks.objective import RavenTask
from scl_jax.tasks.open_puzzles import OpenTask
from scl_jax.tasks.puzzles import PuzzleTask
from scl_jax.tasks.task import Task

_PUZZLE_TASKS = ((Network, RavenTask), (SCLOpen, OpenTask))


def task_for(
    settings: Mapping[str, Any],
    assets: Mapping[str, Any] | None = None,
    augmentations: Sequence[str] = (),
    **machine: Any,
) -> Task:
    """Builds a model, and returns the task that it was registered with, or else its dataset's.

    Args:
      settings: `config.model`.
      assets: What a dataset gives its models, such as a vocabulary.
      augmentations: `train.augment`.
      **machine: As for `build`.
    """
    entry, assets = find_model(settings["name"]), assets or {}
    model = build(settings, geometry_of(assets), **machine)
    if entry.task:
        return entry.task(model, assets, tuple(augmentations))
    return make_task(model, assets, tuple(augmentations), entry.loss, entry.metrics)


def make_task(
    model: Any,
    assets: Mapping[str, Any],
    augmentations: tuple[str, ...] = (),
    loss: Loss | None = None,
    metrics: Measures | None = None,
) -> Task:
    """Returns the task of the dataset that the `assets` name. Without one, it is puzzles."""
    if isinstance(model, Detector):
        return DetectionTask(model)
    dataset = DATASETS.get(assets.get("data", DataSettings.name))
    if dataset is None or dataset.task == "puzzles":
        own = (task for module, task in _PUZZLE_TASKS if isinstance(model, module))
        kind = next(own, PuzzleTask)
        labels = dataset.panel_labels if dataset else ()
        geometry = geometry_of(assets)
        return kind(
            model, loss, augmentations, geometry=geometry, measures=metrics, panel_labels=labels
        )
    from scl_jax.tasks import texts  # It imports TFDS, which solving a puzzle does not need.

    return texts.TASKS[dataset.task](model, assets, dataset.criterion)


def gets_colour(model: str, assets: Mapping[str, Any]) -> bool:
    """Returns whether a model gets RGB: if it sees colour, and learns from data that has it."""
    return find_model(model).sees_colour and bool(assets.get("colour"))


def learns_from(model: str, dataset: str) -> bool:
    """Returns whether a model is registered for a dataset, or for its task."""
    registered = find_model(model).datasets
    return find_dataset(dataset).task in registered or dataset in registered
