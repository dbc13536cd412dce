"""A trained model as a function from questions to answers."""

import functools
import logging
import os
from pathlib import Path
from typing import Any

import jax
import numpy as np
from flax.traverse_util import flatten_dict

from scl_jax.core import limits
from scl_jax.core.errors import UserError, first_line
from scl_jax.data.split import geometry_of
from scl_jax.data.traits import DARK, traits_of
from scl_jax.inference.experience import Experience
from scl_jax.models.outputs import Outputs
from scl_jax.models.protocols import PRETRAINED
from scl_jax.models.registry import build, changed_code, find_model
from scl_jax.pages.puzzle import INVERTED
from scl_jax.runtime import machine
from scl_jax.storage.sources import SHIPPED, find_weights, locate
from scl_jax.storage.weights import Weights, check_finite, read_weights
from scl_jax.tasks.puzzles import PuzzleSolver, PuzzleTask
from scl_jax.tasks.registry import task_for
from scl_jax.tasks.task import Solves, Task

logger = logging.getLogger(__name__)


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
      scores_alone: Whether it scores each candidate alone, and so takes any number of them.
      experience: What the weights were trained on.
    """

    def __init__(self, weights: Weights, brief: bool = False) -> None:
        self.weights, self.geometry = weights, geometry_of(weights.assets)
        self.experience = Experience.of(weights.card)
        self.is_brief, self.scores_alone = brief, find_model(weights.model["name"]).scores_alone
        self.run: Path | None = None
        self.variables = jax.device_put(dict(weights.variables))
        task: Any = self.task
        if not isinstance(task, Solves):
            task = PuzzleTask(build(weights.model, self.geometry), geometry=self.geometry)
        self.model = task.model
        self._own = task.solver(self.variables, weights.image_size, brief)
        self.takes_panels = isinstance(self._own, PuzzleSolver)
        if self.takes_panels:
            self._own.scores_alone = self.scores_alone

    @functools.cached_property
    def task(self) -> Task:
        """The model with its loss and its measures."""
        encoder = machine.choose_encoder("auto", jax.devices()[0])
        stage = next(iter(self.variables.get(PRETRAINED, {}).values()), None)
        return task_for(self.weights.model, self.weights.assets, encoder=encoder, pretrained=stage)

    @functools.cached_property
    def contributions(self) -> Any:
        """That method of a model that `Explains`, compiled."""
        return machine.jit(self.model.contributions, brief=True)

    def __call__(self, panels: Any = None, text: str | None = None) -> Any:
        """Returns each candidate's probability, as (..., candidate).

        Args:
          panels: uint8 (..., panel, side, side) of any side, with white as 255: the context in
            reading order, then the candidates. With `scores_alone`, there may be any number.
          text: What a model of texts takes in their place. It returns the `input`, and the
            `answer` or each label's `probabilities`.
        """
        if not self.takes_panels:
            return self._own(panels if text is None else text)
        panels, remarks = self.look_at(panels if text is None else text)
        for remark in remarks:
            logger.warning(remark)
        return self.probabilities(panels)

    def look_at(self, panels: Any) -> tuple[np.ndarray, list[str]]:
        """Returns the panels as the model should get them, and why its answer may be wrong."""
        panels = self._own.checked(panels)
        puzzles, context = panels.reshape(-1, *panels.shape[-3:]), self.geometry.context
        found, remarks = traits_of(puzzles, context), []
        if found[DARK].any() and self.experience.needs_light_paper:
            puzzles = np.where(found[DARK][:, None, None, None], ~puzzles, puzzles)
            found, remarks = traits_of(puzzles, context), [INVERTED]
        remarks += self.experience.remarks(name for name, has in found.items() if has.any())
        return puzzles.reshape(panels.shape), remarks

    def probabilities(self, panels: Any) -> np.ndarray:
        """Answers puzzles just as they are, without `look_at`."""
        return self._own(panels)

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
    path, weights = locate(name_or_path), find_weights(name_or_path)
    if path.parent == SHIPPED:
        return Solver(weights, brief)
    solver = _checked_solver(weights, path, brief)
    solver.run = path if path.is_dir() else None
    return solver


def shipped_for(dataset: str) -> list[str]:
    """Returns the names of the shipped weights that were trained on a dataset."""
    cards = {path.stem: read_weights(path).card for path in SHIPPED.glob("*.safetensors")}
    return sorted(name for name, card in cards.items() if Experience.of(card).dataset == dataset)


def _checked_solver(weights: Weights, path: Path, brief: bool) -> Solver:
    check_finite(flatten_dict(dict(weights.variables), sep="/"), path)
    if not 0 < weights.image_size <= limits.PANEL_SIDE:
        raise UserError(f"{path} is damaged: its panels have the side {weights.image_size}.")
    if changed := changed_code(weights.card.get("code"), find_model(weights.model["name"])):
        logger.warning("The code of %s has changed since %s was trained.", ", ".join(changed), path)
    try:
        solver = Solver(weights, brief)
        _check_shapes(solver, path)
        _check_zero_tail(solver, path)
    except UserError:
        raise
    except (TypeError, ValueError, LookupError, ArithmeticError, AttributeError) as error:
        raise UserError(
            f"Cannot build the model that {path} describes ({first_line(error)})."
        ) from error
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


def _check_zero_tail(solver: Solver, path: Path) -> None:
    if names := solver.weights.zero_tail:
        init = machine.jit(solver.task.init, brief=True)
        fresh = flatten_dict(init(jax.random.key(0), solver.example()), sep="/")
        if any(fresh[name].any() for name in names):
            raise UserError(f"{path} is damaged: from {names[0]} on it is zeros. Copy it again.")
