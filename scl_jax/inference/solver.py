"""A trained model as a function from questions to answers."""

import functools
import os
from pathlib import Path
from typing import Any

import jax
from flax.traverse_util import flatten_dict

from data_builders.common.errors import UserError
from data_builders.common.files import local_path
from scl_jax.data.split import geometry_of
from scl_jax.models.outputs import Outputs
from scl_jax.models.registry import build
from scl_jax.runtime import machine
from scl_jax.storage.weights import Weights, read_weights
from scl_jax.tasks.puzzles import PuzzleSolver, PuzzleTask
from scl_jax.tasks.registry import task_for
from scl_jax.tasks.task import Solves, Task

SHIPPED = Path(__file__).parents[1] / "pretrained"


class Solver:
    """Answers questions with fixed weights, through its task's own solver.

    Args:
      weights: What to run.
      brief: Compile quickly and run slowly, which suits a few puzzles.

    Attributes:
      weights: The model's settings, variables and card.
      model: The Linen module.
      variables: The variables, on the device.
      run: The run folder that it was loaded from, if any.
      geometry: That of its puzzles.
      takes_panels: False for a model of texts.
    """

    def __init__(self, weights: Weights, brief: bool = False) -> None:
        self.weights, self.geometry = weights, geometry_of(weights.assets)
        self.run: Path | None = None
        self.variables = jax.device_put(dict(weights.variables))
        task: Any = self.task
        if not isinstance(task, Solves):
            task = PuzzleTask(build(weights.model, self.geometry), geometry=self.geometry)
        self.model = task.model
        self._own = task.solver(self.variables, weights.image_size, brief)
        self.takes_panels = isinstance(self._own, PuzzleSolver)

    @functools.cached_property
    def task(self) -> Task:
        """The model with its loss and its measures."""
        encoder = machine.choose_encoder("auto", jax.devices()[0])
        return task_for(self.weights.model, self.weights.assets, encoder=encoder)

    def __call__(self, panels: Any = None, text: str | None = None) -> Any:
        """Returns each candidate's probability, as (..., candidate).

        Args:
          panels: uint8 (..., panel, side, side) of any side, with white as 255: the context in
            reading order, then the candidates.
          text: What a model of texts takes in their place. It returns the `input`, and the
            `answer` or each label's `probabilities`.
        """
        return self._own(panels if text is None else text)

    def outputs(self, panels: Any) -> Outputs:
        """Returns the scores, features and relation outputs, as NumPy arrays."""
        if not self.takes_panels:
            raise UserError("This model takes a text, not panels.")
        return self._own.outputs(panels)

    def example(self) -> dict[str, Any]:
        """Returns a blank batch, of the shapes that the model takes."""
        return self._own.example()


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
        from scl_jax.storage.run_folder import best_weights

        weights = best_weights(path)
    elif Path(name_or_path).suffix.lower() in (".pth", ".pt"):
        from scl_jax.storage.torch_checkpoint import read_checkpoint

        weights = read_checkpoint(path)
    else:
        weights = read_weights(path)
    solver = Solver(weights, brief)
    solver.run = path if path.is_dir() else None
    _check_shapes(solver, path)
    return solver


def _check_shapes(solver: Solver, path: Path) -> None:
    fresh = jax.eval_shape(solver.task.init, jax.random.key(0), solver.example())
    trees = fresh, solver.variables
    wanted, found = ({k: x.shape for k, x in flatten_dict(tree, sep="/").items()} for tree in trees)
    for name in sorted(wanted.keys() | found.keys()):
        if wanted.get(name) != found.get(name):
            raise UserError(
                f"{path} does not fit the model {solver.weights.model['name']}: "
                f"{name} has the shape {found.get(name)}, not {wanted.get(name)}."
            )
