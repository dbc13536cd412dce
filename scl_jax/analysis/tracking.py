"""Follows the composition loss through training. Reference: the SCL paper's Figure 3a."""

import functools

import numpy as np
from ml_collections import ConfigDict

from scl_jax import machine
from scl_jax.analysis.activations import Activations, read_out
from scl_jax.analysis.composition import composition
from scl_jax.config import resolve
from scl_jax.data.devices import Devices
from scl_jax.data.feeds import Feed
from scl_jax.data.prepare import prepare
from scl_jax.models.registry import build
from scl_jax.training.prediction import Predictor
from scl_jax.training.puzzles import PuzzleTask
from scl_jax.training.task import Variables


class CompositionTracker:
    """A callback for `train`. It probes so many validation problems, and logs the means."""

    def __init__(self, config: ConfigDict, problems: int = 1024) -> None:
        config = resolve(config)
        devices = Devices(config.machine.devices)
        encoder = machine.choose_encoder("auto", devices.all[0], devices.count > 1)
        task = PuzzleTask(build(config.model.to_dict(), encoder=encoder))
        split = prepare(config).split("val", config.data.image_size).thinned(problems)
        self._feed = Feed(split, machine.jit(task.preprocess), devices, "auto", share=0.05)
        self._predict = Predictor(functools.partial(read_out, task), devices, 64)

    def __call__(self, step: int, variables: Variables) -> dict[str, float]:
        rows = composition(Activations.of(self._feed.split, self._predict(variables, self._feed)))
        return {
            f"composition/{key}": float(np.mean([row[key] for row in rows]))
            for key in ("loss", "accuracy")
        }
