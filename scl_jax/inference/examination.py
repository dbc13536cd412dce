"""Runs a model on one puzzle, for its scores, their reasons, and the objects in the panels."""

import functools
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Float, UInt8

from data_builders.common.examples import STANDARD
from data_builders.common.panels import resize
from scl_jax.inference.experience import Experience
from scl_jax.inference.explanation import Explanation, explain, from_split
from scl_jax.inference.puzzle import Wanted
from scl_jax.inference.solver import Solver, load
from scl_jax.models.protocols import Explains, FindsObjects
from scl_jax.models.scl_objects.scenes import Scenes
from scl_jax.runtime import machine
from scl_jax.storage.sources import DEFAULT, find_weights
from scl_jax.tasks.puzzles import softmax

Panels = UInt8[np.ndarray, "panel side side"]


class Examination(NamedTuple):
    """`scenes` is None for a model of other puzzles than RAVEN's."""

    probabilities: Float[np.ndarray, " candidate"]
    scenes: Scenes | None
    explanation: Explanation | None


class Examiner:
    """A model of RAVEN that finds no objects itself borrows those of the default weights."""

    def __init__(self, solver: Solver) -> None:
        self.solver = solver
        default = Experience.of(find_weights(DEFAULT).card)
        is_raven = solver.geometry == STANDARD and not default.is_foreign(solver.experience.dataset)
        self.wanted = Wanted(solver.geometry, solver.scores_alone, is_raven)
        if isinstance(solver.model, FindsObjects):
            self._findings = machine.jit(solver.model.findings, solver.is_brief)

    def __call__(self, panels: Panels, is_explained: bool) -> Examination:
        """Takes the panels as `Solver.look_at` returns them."""
        solver, model = self.solver, self.solver.model
        if not (isinstance(model, FindsObjects) and isinstance(model, Explains)):
            scenes = self._lender(panels, False).scenes if self.wanted.is_raven else None
            explanation = explain(solver, panels) if is_explained else None
            return Examination(solver.probabilities(panels), scenes, explanation)
        # One program gives all three, since compiling takes far longer than running.
        count, candidates = len(panels), len(panels) - STANDARD.context
        padded = resize(panels, solver.weights.image_size)[np.arange(STANDARD.panels).clip(max=count - 1)]
        outputs, packed, split = jax.device_get(self._findings(solver.variables, padded[None], candidates))
        scores, features = outputs.scores[0, :candidates], outputs.features[0, :count]
        explanation = from_split(scores, features, split, model.heads()) if is_explained else None
        scenes = Scenes.unpacked(packed[0, :count]) if self.wanted.is_raven else None
        return Examination(softmax(scores), scenes, explanation)

    @functools.cached_property
    def _lender(self) -> "Examiner":
        return _default_examiner(self.solver.is_brief)


@functools.cache
def _default_examiner(brief: bool) -> Examiner:
    return Examiner(load(DEFAULT, brief))
