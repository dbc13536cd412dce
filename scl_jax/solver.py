"""A trained model as a function from panels to probabilities."""

import functools
import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jax
import numpy as np
from flax.traverse_util import flatten_dict
from jaxtyping import Float, UInt8

from data_builders.errors import UserError
from data_builders.panels import resize
from data_builders.sources import local_path
from scl_jax import machine
from scl_jax.models.outputs import Outputs, as_outputs
from scl_jax.models.registry import build, find_model
from scl_jax.weights import Weights, read_weights

if TYPE_CHECKING:
    from scl_jax.training.task import Task

SHIPPED = Path(__file__).parent / "pretrained"
_BATCH_SIZE = 32


class Solver:
    """Solves puzzles with fixed weights.

    Args:
      weights: What to run.
      brief: Compile quickly and run slowly, which suits a few puzzles.

    Attributes:
      weights: The model's settings, variables and card.
      model: The Linen module.
      variables: The variables, on the device.
      run: The run folder that it was loaded from, if any.
    """

    def __init__(self, weights: Weights, brief: bool = False) -> None:
        self.weights = weights
        self.run: Path | None = None
        self._encoder = machine.choose_encoder("auto", jax.devices()[0])
        self.model = build(weights.model, encoder=self._encoder)
        self.variables = jax.device_put(dict(weights.variables))
        self._apply = machine.jit(
            lambda variables, panels: as_outputs(self.model.apply(variables, panels, train=False)),
            brief,
        )

    @functools.cached_property
    def task(self) -> "Task":
        """The model with its loss and its measures."""
        from scl_jax.training.task_choice import task_for

        return task_for(self.weights.model, self.weights.assets, encoder=self._encoder)

    def __call__(self, panels: Any) -> Float[np.ndarray, "*batch 8"]:
        """Returns each candidate's probability.

        Args:
          panels: uint8 (..., 16, side, side) of any side, with white as 255: the eight
            context panels in reading order, then the eight candidates.
        """
        scores = np.asarray(self.outputs(panels).scores)
        odds = np.exp(scores - scores.max(axis=-1, keepdims=True))
        return odds / odds.sum(axis=-1, keepdims=True)

    def outputs(self, panels: Any) -> Outputs:
        """Returns the scores, features and relation outputs, as NumPy arrays."""
        panels = np.asarray(panels)
        if panels.dtype != np.uint8 or panels.shape[-3:-2] != (16,) or not panels.size:
            raise UserError(
                f"Panels must be uint8 (..., 16, side, side), not {panels.dtype} {panels.shape}."
            )
        flat = panels.reshape(-1, *panels.shape[-3:])
        parts = [self._outputs(flat[k : k + _BATCH_SIZE]) for k in range(0, len(flat), _BATCH_SIZE)]
        return jax.tree.map(
            lambda *x: np.concatenate(x)[: len(flat)].reshape(*panels.shape[:-3], *x[0].shape[1:]),
            *parts,
        )

    def example(self) -> dict[str, Any]:
        """Returns a blank batch, of the shapes that the model takes."""
        side = self.weights.image_size
        return {"panels": np.zeros((1, 16, side, side), np.uint8), "target": np.zeros(1, np.int32)}

    def _outputs(self, panels: UInt8[np.ndarray, "batch 16 height width"]) -> Outputs:
        size = 1 if len(panels) == 1 else _BATCH_SIZE  # Only two shapes are ever compiled.
        panels = resize(panels, self.weights.image_size)
        return jax.device_get(
            self._apply(self.variables, np.resize(panels, (size, *panels.shape[1:])))
        )


def load(name_or_path: str | os.PathLike[str], brief: bool = False) -> Solver:
    """Loads a run folder, an exported file, a `.pth` file of the authors', or shipped weights."""
    machine.use_compilation_cache()
    shipped = {path.stem: path for path in SHIPPED.glob("*.safetensors")}
    if isinstance(name_or_path, str) and name_or_path in shipped:
        return Solver(read_weights(shipped[name_or_path]), brief)
    path = local_path(name_or_path)
    if not path.exists():
        raise UserError(f"There is no model at {path}. Shipped weights: {', '.join(shipped)}.")
    if path.is_dir():
        from scl_jax.training.run_folder import best_weights

        weights = best_weights(path)
    elif Path(name_or_path).suffix.lower() in (".pth", ".pt"):
        from scl_jax.torch_checkpoint import read_checkpoint

        weights = read_checkpoint(path)
    else:
        weights = read_weights(path)
    kind = Solver
    if weights.assets:
        from scl_jax.can.solver import TextSolver

        kind = TextSolver
    solver = kind(weights, brief)
    solver.run = path if path.is_dir() else None
    _check_shapes(solver, path)
    return solver


def _check_shapes(solver: Solver, path: Path) -> None:
    if find_model(solver.weights.model["name"]).task:
        fresh = jax.eval_shape(solver.task.init, jax.random.key(0), solver.example())
    else:  # The same, without importing the trainer.
        init = functools.partial(solver.model.init, train=False)
        fresh = jax.eval_shape(init, jax.random.key(0), solver.example()["panels"])
    trees = fresh, solver.variables
    wanted, found = ({k: x.shape for k, x in flatten_dict(tree, sep="/").items()} for tree in trees)
    for name in sorted(wanted.keys() | found.keys()):
        if wanted.get(name) != found.get(name):
            raise UserError(
                f"{path} does not fit the model {solver.weights.model['name']}: "
                f"{name} has the shape {found.get(name)}, not {wanted.get(name)}."
            )
