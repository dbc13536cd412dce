"""`evaluate`: a trained model's scores on a dataset."""

import csv
import os
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from data_builders.layouts import LAYOUTS
from scl_jax import machine
from scl_jax.data.dataset import Batch, Dataset, Split
from scl_jax.data.devices import Devices
from scl_jax.data.feeds import Feed, padded_rows
from scl_jax.solver import Solver
from scl_jax.training.prediction import Predictor
from scl_jax.training.puzzles import PuzzleTask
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
    task, examples = PuzzleTask(solver.model), dataset.split(split, solver.weights.image_size)
    outputs = run_on_split(solver, examples, task.predict, batch_size)
    if predictions:
        _write_predictions(predictions, examples, outputs)
    return task.report(outputs) | {"split": split, "data": dataset.describe()}


def run_on_split(
    solver: Solver,
    split: Split,
    function: Callable[[Variables, Batch], Batch],
    batch_size: int = 64,
) -> dict[str, np.ndarray]:
    """Returns `function(variables, batch)` for every example of a split, on one device."""
    devices = Devices(1)
    feed = Feed(split, machine.jit(PuzzleTask(solver.model).preprocess), devices)
    return Predictor(function, devices, min(batch_size, split.count))(solver.variables, feed)


def _write_predictions(
    path: str | os.PathLike[str], split: Split, outputs: Mapping[str, np.ndarray]
) -> None:
    ids = [name for rows in padded_rows(split.count, 64) for name in split.read(rows)["id"]]
    layouts = outputs.get("layout", np.full(split.count, -1))
    with open(path, "x", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(
            ["id", "layout", "target", "answer", "correct", *(f"p{k}" for k in range(8))]
        )
        for row, scores in enumerate(outputs["log_probabilities"]):
            layout = LAYOUTS[layouts[row]].name if layouts[row] >= 0 else ""
            target, answer = outputs["target"][row], scores.argmax()
            shown = [f"{p:.6g}" for p in np.exp(scores)]
            writer.writerow(
                [ids[row].decode(), layout, target, answer, int(answer == target), *shown]
            )
