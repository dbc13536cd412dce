"""A model's inner values on a dataset, beside the labels that explain them."""

import dataclasses
import functools

import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Integer

from scl_jax.data.dataset import Dataset
from scl_jax.data.split import Batch, Split
from scl_jax.inference.evaluation import run_on_split, unseen_split
from scl_jax.inference.solver import Solver
from scl_jax.tasks.puzzles import PuzzleTask
from scl_jax.tasks.task import Variables

_PROBLEMS = 3500
_LABELS = ("target", "layout", "rules", "objects", "triples")


@dataclasses.dataclass(frozen=True)
class Activations:
    """NumPy arrays, with a row for each problem.

    Attributes:
      split: The problems. `split.read(rows)` gives their panels.
      features: Each panel's single features, if the model has them.
      relations: The relation networks' outputs for the right candidate, if it has them.
      labels: `target`, and those of `layout`, `rules`, `objects` and `triples` that exist.
    """

    split: Split
    scores: Float[np.ndarray, "problem candidate"]
    features: Float[np.ndarray, "problem panel feature"] | None
    relations: Float[np.ndarray, "problem head relation"] | None
    labels: dict[str, Integer[np.ndarray, "problem ..."]]

    @classmethod
    def of(cls, split: Split, arrays: Batch) -> "Activations":
        """Sorts what `read_out` gave for a split."""
        labels = {key: arrays[key] for key in _LABELS if key in arrays}
        return cls(split, arrays["scores"], arrays.get("features"), arrays.get("relations"), labels)


def activations(
    solver: Solver, dataset: Dataset, split: str = "test", problems: int = _PROBLEMS
) -> Activations:
    """Runs a model on at most so many problems of a split, evenly spaced."""
    unseen, _ = unseen_split(solver, dataset, split)
    return activations_on(solver, unseen, problems)


def activations_on(solver: Solver, split: Split, problems: int = _PROBLEMS) -> Activations:
    """Does the same for a split that has been opened."""
    part = split.thinned(problems)
    arrays = run_on_split(solver, part, functools.partial(read_out, PuzzleTask(solver.model)))
    return Activations.of(part, arrays)


def read_out(task: PuzzleTask, variables: Variables, batch: Batch) -> Batch:
    """Returns the arrays of `Activations` for one batch."""
    outputs = task.outputs(variables, batch)
    arrays = {"scores": outputs.scores}
    if outputs.features is not None:
        arrays["features"] = outputs.features
    if outputs.relations is not None:
        problems = jnp.arange(len(batch["target"]))
        arrays["relations"] = outputs.relations[problems, batch["target"]]
    return arrays | {key: batch[key] for key in _LABELS if key in batch}
