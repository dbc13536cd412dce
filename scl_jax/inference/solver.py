"""A trained model as a function from questions to answers."""

import dataclasses
import functools
import logging
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import jax
import numpy as np
from flax.traverse_util import flatten_dict
from jaxtyping import Float, UInt8

from scl_jax.core import limits
from scl_jax.core.errors import UserError, first_line
from scl_jax.core.geometry import STANDARD, Geometry
from scl_jax.core.odds import softmax
from scl_jax.core.panels import converted, resize
from scl_jax.core.puzzle import INVERTED, Doubt
from scl_jax.data.split import Batch, geometry_of
from scl_jax.data.traits import DARK, TrainingData, traits_of
from scl_jax.models.outputs import Outputs
from scl_jax.models.protocols import PRETRAINED, FindsObjects
from scl_jax.models.registry import build, changed_code, find_model
from scl_jax.models.scl_objects.scenes import Scenes
from scl_jax.models.scl_open.network import Weighing
from scl_jax.models.scl_open.views import Views
from scl_jax.runtime import machine
from scl_jax.runtime.interpreter import interpreted
from scl_jax.storage.weights import (
    SHIPPED,
    Weights,
    check_finite,
    find_weights,
    locate,
    read_weights,
)
from scl_jax.tasks.detection import DetectionTask
from scl_jax.tasks.open_puzzles import OpenTask
from scl_jax.tasks.puzzles import PuzzleTask
from scl_jax.tasks.registry import gets_colour, task_for
from scl_jax.tasks.task import AnswersTexts, Task

logger = logging.getLogger(__name__)

_BATCH_SIZE = 32

Puzzles = UInt8[np.ndarray, "... _panel _height _width"]  # An axis of colours may follow.


class Solver:
    """A model with fixed weights, as a function from puzzles, or from a text, to answers.

    Args:
      weights: What to run.
      brief: Compile quickly and run slowly, which suits a few puzzles.

    Attributes:
      name: What `load` was given, or else the model's name.
      weights: The model's settings, variables and card.
      task: The model with its loss and its measures.
      model: The Linen module.
      variables: The variables, on the device.
      run: The run folder that it was loaded from, if any.
      geometry: That of its puzzles.
      takes_panels: False for a model of texts, and for a detector.
      scores_alone: Whether it scores each candidate alone, and so takes any number of them.
      sees_colour: Whether its model gets panels in RGB, and not in grey.
      finds_objects: Whether the model offers `find_objects`.
      any_geometry: Whether its weights suit a matrix of any size.
      training_data: What the weights were trained on.
    """

    def __init__(self, weights: Weights, brief: bool = False) -> None:
        self.name, self.weights, self.is_brief = weights.model["name"], weights, brief
        self.run: Path | None = None
        self.geometry = geometry_of(weights.assets)
        self.training_data = TrainingData.of(weights.card)
        self.scores_alone = find_model(weights.model["name"]).scores_alone
        self.sees_colour = gets_colour(weights.model["name"], weights.assets)
        self._panel_axis = -4 if self.sees_colour else -3
        self.variables = jax.device_put(dict(weights.variables))
        self.task: Task = task_for(
            weights.model,
            weights.assets,
            encoder=machine.choose_encoder("auto", jax.devices()[0]),
            pretrained=next(iter(self.variables.get(PRETRAINED, {}).values()), None),
        )
        task: Any = self.task
        if not isinstance(task, (PuzzleTask, AnswersTexts, DetectionTask)):
            # The model of a user's own task is taken to score puzzles.
            task = PuzzleTask(build(weights.model, self.geometry), geometry=self.geometry)
        self.model = task.model
        self.takes_panels = isinstance(task, PuzzleTask)
        self.finds_objects = isinstance(self.model, FindsObjects)
        self.any_geometry = isinstance(task, OpenTask)
        self._puzzle_task = task if self.any_geometry else PuzzleTask(self.model)
        self._others: dict[Geometry, Solver] = {}

    def __call__(self, panels: Any = None, text: str | None = None) -> Any:
        """Returns each candidate's probability, as (..., candidate).

        Args:
          panels: uint8 (..., panel, side, side) of any side, with white as 255: the context in
            reading order, then the candidates. With `scores_alone`, there may be any number.
            They may have a last axis for red, green and blue.
          text: What a model of texts takes in their place. It returns the `input`, and the
            `answer` or each label's `probabilities`.
        """
        question = panels if text is None else text
        if not self.takes_panels and isinstance(self.task, AnswersTexts):
            return self._reply(self.task, question)
        panels, was_inverted, doubts = self.prepared(question)
        if was_inverted:
            logger.warning(INVERTED)
        for doubt in doubts:
            logger.warning(doubt.text)
        return self.probabilities(panels)

    def prepared(self, panels: Any) -> tuple[Puzzles, bool, list[Doubt]]:
        """Returns the panels as the model should get them, and whether any were inverted for that.

        It also returns a doubt for each of their traits that the weights never saw.
        """
        panels = self._checked(panels, may_be_context=True)
        puzzles, context = self._as_batch(panels), self.geometry.context
        if self.any_geometry:  # It finds the paper for itself.
            return panels, False, []
        traits = traits_of(puzzles, context)
        must_invert = bool(traits[DARK].any()) and self.training_data.needs_light_paper
        if must_invert:
            puzzles = puzzles.copy()
            puzzles[traits[DARK]] = 255 - puzzles[traits[DARK]]
            traits = traits_of(puzzles, context)
        doubts = self.training_data.doubts(name for name, has in traits.items() if has.any())
        return puzzles.reshape(panels.shape), must_invert, doubts

    def probabilities(self, panels: Any) -> Float[np.ndarray, "*batch candidate"]:
        """Answers puzzles just as they are, without `prepared`."""
        return softmax(np.asarray(self.outputs(panels).scores))

    def outputs(self, panels: Any) -> Outputs:
        """Returns the scores, features and relation outputs, as NumPy arrays."""
        panels = self._checked(panels)
        if panels.shape[self._panel_axis] != self.geometry.panels:
            return self._outputs_for_any_count(panels)
        batch_shape, puzzles = panels.shape[: self._panel_axis], self._as_batch(panels)
        starts = range(0, len(puzzles), _BATCH_SIZE)
        batches = [self._outputs_for_batch(puzzles[k : k + _BATCH_SIZE]) for k in starts]

        def joined(*arrays: np.ndarray) -> np.ndarray:
            without_padding = np.concatenate(arrays)[: len(puzzles)]
            return without_padding.reshape(*batch_shape, *arrays[0].shape[1:])

        return jax.tree.map(joined, *batches)

    def find_objects(
        self, panels: UInt8[np.ndarray, "panel side side"]
    ) -> tuple[Outputs, Scenes, Float[np.ndarray, "head relation"]]:
        """Returns one puzzle's outputs and objects, and its best two's `contributions`."""
        count, candidates = len(panels), len(panels) - self.geometry.context
        padded = panels.take(range(self.geometry.panels), 0, mode="clip")  # It repeats the last.
        front_end, findings = self._stages
        scenes = front_end(resize(padded, self.weights.image_size)[None])
        outputs, contributions = jax.device_get(findings(self.variables, scenes, candidates))
        outputs = Outputs(outputs.scores[0, :candidates], outputs.features[0, :count])
        scenes = jax.tree.map(lambda field: np.asarray(field)[0, :count], scenes)
        return outputs, scenes.in_32_bits(), contributions

    def scenes(self, panels: UInt8[np.ndarray, "panel side side"]) -> Scenes:
        """Returns the objects in one puzzle's panels. It may have no candidates."""
        return self.find_objects(panels)[1]

    def weigh(self, views: Views, geometry: Geometry) -> Weighing:
        """Returns what `scl_open` makes of one puzzle's views."""
        count = geometry.candidates
        # Up to the usual number of candidates, one compiled program serves all.
        usual = dataclasses.replace(geometry, candidates=max(count, STANDARD.candidates))
        padded = Views(*(x.take(range(usual.panels), 0, mode="clip")[None] for x in views))
        weighed = jax.device_get(self.for_geometry(usual)._weigh(self.variables, padded))
        weighing = Weighing(*(x[0] for x in weighed))
        return weighing._replace(
            scores=weighing.scores[:count], broken=weighing.broken[..., :count]
        )

    @functools.cached_property
    def _weigh(self) -> Any:
        if self.is_brief:
            return interpreted(self.model.apply)
        return machine.jit(self.model.apply, brief=True, level=2)

    @functools.cached_property
    def contributions(self) -> Any:
        """That method of a model that `Explains`, compiled."""
        return machine.jit(self.model.contributions, brief=True)

    def example(self) -> Batch:
        """Returns a blank batch, of the shapes that the model takes."""
        if isinstance(self.task, AnswersTexts):
            return self.task.blank_batch()
        side = self.weights.image_size
        grey = np.zeros((self.geometry.panels, side, side), np.uint8)
        panels = converted(grey, colour=self.sees_colour)[None]
        return self._puzzle_task.on_host({"panels": panels, "target": np.zeros(1, np.int32)})

    def for_geometry(self, geometry: Geometry) -> "Solver":
        """Returns the same weights for another matrix or number of candidates.

        Only a model with `any_geometry` has such weights.
        """
        if geometry == self.geometry:
            return self
        if not self.any_geometry:
            raise UserError(f"The model is for {self.geometry}, but the data has {geometry}.")
        if geometry not in self._others:
            assets = {**self.weights.assets, "geometry": dataclasses.asdict(geometry)}
            other = Solver(dataclasses.replace(self.weights, assets=assets), self.is_brief)
            other.name, other.run = self.name, self.run
            self._others[geometry] = other
        return self._others[geometry]

    def check_takes_panels(self) -> None:
        """Refuses a model that answers no puzzles."""
        if self.takes_panels:
            return
        if isinstance(self.task, DetectionTask):
            raise UserError(
                "A detector solves no puzzles. Give it to scl_objects as model.detector."
            )
        raise UserError("This model takes a text, not panels. Call it with the text.")

    def _checked(self, panels: Any, may_be_context: bool = False) -> Puzzles:
        """Returns the panels in grey or in RGB, whichever the model takes."""
        self.check_takes_panels()
        panels = np.asarray(panels)
        has_colour = panels.ndim >= 4 and panels.shape[-1] == 3 != panels.shape[-2]
        axis = -4 if has_colour else -3
        count = panels.shape[axis] if panels.ndim >= 3 else 0
        fits = count > self.geometry.context if self.scores_alone else count == self.geometry.panels
        fits |= may_be_context and count == self.geometry.context
        if panels.dtype != np.uint8 or not fits or not panels.size:
            wanted = f"uint8 (..., {self.geometry.panels}, side, side)"
            if self.scores_alone:
                wanted += ", or with another number of candidates"
            raise UserError(f"Panels must be {wanted}, not {panels.dtype} {panels.shape}.")
        flat = converted(panels.reshape(-1, *panels.shape[axis + 1 :]), colour=self.sees_colour)
        return flat.reshape(*panels.shape[: axis + 1], *flat.shape[1:])

    def _as_batch(self, panels: Puzzles) -> Puzzles:
        return panels.reshape(-1, *panels.shape[self._panel_axis :])

    def _outputs_for_batch(self, puzzles: Puzzles) -> Outputs:
        size = 1 if len(puzzles) == 1 else _BATCH_SIZE  # Only two shapes are ever compiled.
        small = np.stack([converted(panels, self.weights.image_size) for panels in puzzles])
        batch = self._puzzle_task.on_host({"panels": small})
        padded = {key: np.resize(x, (size, *x.shape[1:])) for key, x in batch.items()}
        return jax.device_get(self._apply(self.variables, padded))

    def _outputs_for_any_count(self, panels: Puzzles) -> Outputs:
        """Shows the model its usual number of candidates at a time, and repeats the last."""
        axis, count = panels.ndim + self._panel_axis, panels.shape[self._panel_axis]
        context, usual = self.geometry.context, self.geometry.candidates
        orders = [np.r_[:context, k : k + usual] for k in range(context, count, usual)]
        parts = [self.outputs(panels.take(order, axis, mode="clip")) for order in orders]

        def joined(first: np.ndarray, *others: np.ndarray) -> np.ndarray:
            """The first keeps any values of the context."""
            later = [x.take(range(-usual, 0), axis) for x in others]
            length = first.shape[axis] - self.geometry.panels + count
            return np.concatenate([first, *later], axis).take(range(length), axis)

        return jax.tree.map(joined, *parts)

    def _reply(self, task: AnswersTexts, text: Any) -> dict[str, Any]:
        if not isinstance(text, str):
            raise UserError(f"This model takes a text, not {type(text).__name__}.")
        prediction = jax.device_get(self._apply(self.variables, task.typed(text)))
        return {"input": text} | task.shown({key: x[0] for key, x in prediction.items()})

    @functools.cached_property
    def _apply(self) -> Any:
        if isinstance(self.task, AnswersTexts):
            return machine.jit(self.task.answer, self.is_brief)
        return machine.jit(self._puzzle_task.outputs, self.is_brief)

    @functools.cached_property
    def _stages(self) -> tuple[Any, Any]:
        """Compiling takes the most time, so one stage compiles while the next is traced."""
        jit = functools.partial(machine.jit, brief=True, level=0 if self.is_brief else 2)
        front_end = jit(self.model.front_end).lower(self.example()["panels"])
        with ThreadPoolExecutor(1) as pool:
            compiled = pool.submit(front_end.compile)
            arguments = self.variables, front_end.out_info, self.geometry.candidates
            findings = jit(self.model.findings).lower(*arguments).compile()
            return compiled.result(), findings


def load(name_or_path: str | os.PathLike[str], brief: bool = False) -> Solver:
    """Loads a run folder, an exported file, a `.pth` file of the authors', or shipped weights."""
    machine.use_compilation_cache()
    path, weights = locate(name_or_path), find_weights(name_or_path)
    is_shipped = path.parent == SHIPPED
    solver = Solver(weights, brief) if is_shipped else _checked_solver(weights, path, brief)
    solver.name = os.fspath(name_or_path)
    solver.run = path if path.is_dir() else None
    return solver


@functools.cache
def default_solver(brief: bool, name: str) -> Solver:
    """Returns that of shipped weights, which is loaded and compiled only once."""
    return load(name, brief)


def shipped_for(dataset: str) -> list[str]:
    """Returns the names of the shipped weights that were trained on a dataset."""
    cards = {path.stem: read_weights(path).card for path in SHIPPED.glob("*.safetensors")}
    return sorted(name for name, card in cards.items() if TrainingData.of(card).dataset == dataset)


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
    wanted = {name: x.shape for name, x in flatten_dict(fresh, sep="/").items()}
    found = {name: x.shape for name, x in flatten_dict(solver.variables, sep="/").items()}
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
