"""Follows the composition loss through training. Reference: the SCL paper's Figure 3a."""

import functools

import numpy as np
from ml_collections import ConfigDict

from scl_jax.analysis.activations import Activations, read_out
from scl_jax.analysis.composition import composition
from scl_jax.config import settings_of
from scl_jax.data.building import build_dataset
from scl_jax.data.feeds import Feed
from scl_jax.data.split import geometry_of
from scl_jax.models.registry import build
from scl_jax.runtime import machine
from scl_jax.runtime.devices import Devices
from scl_jax.settings import Settings
from scl_jax.tasks.puzzles import PuzzleTask
from scl_jax.tasks.task import Variables
from scl_jax.training.prediction import Predictor


class CompositionTracker:
    """A callback for `train`. It probes so many validation problems, and logs the means."""

    def __init__(self, config: ConfigDict | Settings, problems: int = 1024) -> None:
        settings = settings_of(config)
        dataset = build_dataset(settings.data)
        devices = Devices(settings.machine.devices)
        encoder = machine.choose_encoder("auto", devices.all[0], devices.count > 1)
        task = PuzzleTask(build(settings.model, geometry_of(dataset.assets), encoder=encoder))
        split = dataset.split("val", settings.data.image_size).thinned(problems)
        self._feed = Feed(split, machine.jit(task.preprocess), devices, "auto", share=0.05)
        self._predict = Predictor(functools.partial(read_out, task), devices, 64)

    def __call__(self, step: int, variables: Variables) -> dict[str, float]:
        rows = composition(Activations.of(self._feed.split, self._predict(variables, self._feed)))
        return {
            f"composition/{key}": float(np.mean([row[key] for row in rows]))
            for key in ("loss", "accuracy")
        }
