"""`evaluate`: a trained model's scores on a dataset."""

import logging
import os
from collections.abc import Callable
from typing import Any

import numpy as np
from jaxtyping import Bool

from scl_jax.core.errors import UserError
from scl_jax.data.dataset import Dataset
from scl_jax.data.feeds import Feed
from scl_jax.data.split import Batch, Split, geometry_of
from scl_jax.data.training_sets import LEFT_OUT, training_sets, unseen
from scl_jax.data.traits import traits_in
from scl_jax.inference.solver import Solver
from scl_jax.runtime import machine
from scl_jax.runtime.devices import Devices
from scl_jax.tasks.registry import learns_from
from scl_jax.tasks.task import Variables
from scl_jax.training import encoders
from scl_jax.training.prediction import Predictor, write_predictions

_SHARE = 0.2  # Of the memory, for a split's patches.

logger = logging.getLogger(__name__)


def evaluate(
    solver: Solver,
    dataset: Dataset,
    split: str = "test",
    predictions: str | os.PathLike[str] | None = None,
    batch_size: int = 64,
) -> dict[str, Any]:
    """Scores a model on a split, less the problems that it was trained on.

    Args:
      solver: As `load` returns it.
      dataset: As `prepare` returns it.
      split: `val`, `test`, `all`, or `train`, of which nothing is left out.
      predictions: A new CSV file to write, with a row for each problem.
      batch_size: It changes the speed, and not the result.

    Returns:
      `accuracy`, `count`, `loss`, the tables such as `by_layout`, `split`, `data`,
      `left_out_as_trained_on`, and `warnings` about problems of a kind that the weights never saw.
    """
    if solver.any_geometry:
        solver = solver.for_geometry(geometry_of(dataset.assets))
    warnings = check_fit(solver, dataset, split)
    task = solver.task
    problems, is_seen = unseen_split(solver, dataset, split)
    examples = task.examples(problems)
    outputs = run_on_split(solver, examples, task.predict, batch_size)
    if predictions:
        write_predictions(predictions, task, examples, outputs)
    return task.report(outputs, examples) | {
        LEFT_OUT: int(is_seen.sum()),
        "criterion": task.criterion,
        "split": split,
        "data": dataset.describe(),
        "warnings": warnings,
    }


def unseen_split(
    solver: Solver, dataset: Dataset, split: str
) -> tuple[Split, Bool[np.ndarray, " problem"]]:
    """Returns a split without the solver's training problems, and which those are."""
    problems = dataset.split(split, solver.weights.image_size, solver.sees_colour)
    new, is_seen = unseen(dataset, problems, training_sets(solver.weights.card))
    if not new.count:
        raise UserError(
            f"The weights were trained on every problem in the split {split} of "
            f"{dataset.describe()['source']}.\nScore other problems, or name the split train."
        )
    if is_seen.any():
        logger.warning(f"Left out {is_seen.sum():,} problems that the weights were trained on.")
    return new, is_seen


def check_fit(solver: Solver, dataset: Dataset, split: str) -> list[str]:
    """Refuses data that a model cannot take. Logs and returns how other data is new to it."""
    name, own = solver.weights.model["name"], solver.weights.assets
    is_other_text = not solver.takes_panels and own.get("data") not in (None, dataset.name)
    if is_other_text or not learns_from(name, dataset.name):
        raise UserError(f"This {name} model cannot be scored on {dataset.name} data.")
    geometry, labels = geometry_of(dataset.assets), dataset.assets.get("labels")
    if geometry != solver.geometry:
        raise UserError(f"The model is for {solver.geometry}, but the data has {geometry}.")
    if labels and labels != own["labels"]:
        raise UserError(f"The model predicts {own['labels']}, but the data has {labels}.")
    if solver.any_geometry:  # It is made for problems of any kind.
        return []
    known = solver.training_data
    traits = traits_in(dataset.split(split), geometry.context)
    warnings = [doubt.text for doubt in known.doubts(traits)]
    if known.is_foreign(dataset.name):
        warnings.append(f"These weights were trained on {known.dataset}, not {dataset.name}.")
    for warning in warnings:
        logger.warning(warning)
    return warnings


def run_on_split(
    solver: Solver,
    split: Split,
    function: Callable[[Variables, Batch], Batch],
    batch_size: int = 64,
) -> dict[str, np.ndarray]:
    """Returns `function(variables, batch)` for every example of a split, on one device."""
    devices, batch_size = Devices(1), min(batch_size, split.count)
    preprocess = machine.jit(solver.task.preprocess)
    if encoders.patches_for_one_pass(solver.weights.model["name"], split, batch_size, devices):
        feed = Feed(split, preprocess, devices, "auto", _SHARE, views=())
    else:
        feed = Feed(split, preprocess, devices)
    return Predictor(function, devices, batch_size)(solver.variables, feed)
