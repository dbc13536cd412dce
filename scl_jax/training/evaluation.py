"""`evaluate`: a trained model's scores on a dataset."""

import os
from collections.abc import Callable
from typing import Any

import numpy as np

from data_builders.errors import UserError
from scl_jax import machine
from scl_jax.data.dataset import Batch, Dataset, Split
from scl_jax.data.devices import Devices
from scl_jax.data.feeds import Feed
from scl_jax.models.registry import find_model
from scl_jax.solver import Solver
from scl_jax.training.prediction import Predictor, write_predictions
from scl_jax.training.task import Variables


def evaluate(
    solver: Solver,
    dataset: Dataset,
    split: str = "test",
    predictions: str | os.PathLike[str] | None = None,
    batch_size: int = 64,
) -> dict[str, Any]:
    """Scores a model on every problem of a split.

    Args:
      solver: As `load` returns it.
      dataset: As `prepare` returns it.
      split: `train`, `val`, `test` or `all`.
      predictions: A new CSV file to write, with a row for each problem.
      batch_size: It changes the speed, and not the result.

    Returns:
      `accuracy`, `count`, `loss`, the tables such as `by_layout`, `split` and `data`.
    """
    name, own = solver.weights.model["name"], solver.weights.assets
    if dataset.name not in ([own["data"]] if own else find_model(name).datasets):
        raise UserError(f"This {name} model cannot be scored on {dataset.name} data.")
    if (labels := dataset.assets.get("labels")) and labels != own["labels"]:
        raise UserError(f"The model predicts {own['labels']}, but the data has {labels}.")
    task = solver.task
    examples = task.examples(dataset.split(split, solver.weights.image_size))
    outputs = run_on_split(solver, examples, task.predict, batch_size)
    if predictions:
        write_predictions(predictions, task, examples, outputs)
    return task.report(outputs, examples) | {
        "criterion": task.criterion,
        "split": split,
        "data": dataset.describe(),
    }


def run_on_split(
    solver: Solver,
    split: Split,
    function: Callable[[Variables, Batch], Batch],
    batch_size: int = 64,
) -> dict[str, np.ndarray]:
    """Returns `function(variables, batch)` for every example of a split, on one device."""
    devices = Devices(1)
    feed = Feed(split, machine.jit(solver.task.preprocess), devices)
    return Predictor(function, devices, min(batch_size, split.count))(solver.variables, feed)
