"""Follows the composition loss through training. Reference: the SCL paper's Figure 3a."""

import functools

import jax
import numpy as np
from ml_collections import ConfigDict

from scl_jax.analysis.activations import Activations, read_out
from scl_jax.analysis.composition import Unavailable, composition, subjects
from scl_jax.config import settings_of
from scl_jax.core.errors import UserError
from scl_jax.data.dataset import build_dataset
from scl_jax.data.feeds import Feed
from scl_jax.data.registry import find_dataset
from scl_jax.data.split import Batch, Split, geometry_of
from scl_jax.models.registry import build
from scl_jax.runtime import machine
from scl_jax.runtime.devices import Devices
from scl_jax.settings import Settings
from scl_jax.tasks.puzzles import PuzzleTask
from scl_jax.tasks.registry import gets_colour
from scl_jax.tasks.task import Variables
from scl_jax.training.prediction import Predictor


class CompositionTracker:
    """A callback for `train`. It probes so many validation problems, and logs the means."""

    def __init__(self, config: ConfigDict | Settings, problems: int = 1024) -> None:
        settings = settings_of(config)
        dataset = build_dataset(settings.data)
        devices = Devices(settings.machine.devices)
        if find_dataset(dataset.name).task != "puzzles":
            raise UserError(f"train.track_composition is for puzzles, not {dataset.name}.")
        encoder = machine.choose_encoder("auto", devices.all[0], devices.count > 1)
        task = PuzzleTask(build(settings.model, geometry_of(dataset.assets), encoder=encoder))
        colour = gets_colour(settings.model["name"], dataset.assets)
        split = dataset.split("val", settings.data.image_size, colour).thinned(problems)
        _check_can_probe(task, split)
        self._feed = Feed(split, machine.jit(task.preprocess), devices, "auto", share=0.05)
        self._predict = Predictor(functools.partial(read_out, task), devices, 64)

    def __call__(self, step: int, variables: Variables) -> dict[str, float]:
        rows = composition(Activations.of(self._feed.split, self._predict(variables, self._feed)))
        return {
            f"composition/{key}": float(np.mean([row[key] for row in rows]))
            for key in ("loss", "accuracy")
        }


def _check_can_probe(task: PuzzleTask, split: Split) -> None:
    """Finds out before any training whether the model has features, and the data labels."""
    parts: list[Batch] = [
        {key: x[key] for key in ("layout", "objects") if key in x} for x in split.batches()
    ]
    labels = {key: np.concatenate([part[key] for part in parts]) for key in parts[0]}
    example = {key: split.read(np.arange(1))[key] for key in ("panels", "target")}
    variables = jax.eval_shape(task.init, jax.random.key(0), example)
    outputs = jax.eval_shape(task.outputs, variables, example)
    features = None if outputs.features is None else np.empty((split.count, 0, 0))
    try:
        subjects(Activations(split, np.empty((split.count, 0)), features, None, labels))
    except Unavailable as error:
        raise Unavailable(f"train.track_composition cannot be met. {error}") from None
