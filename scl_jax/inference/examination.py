"""Runs a model on one puzzle, for its scores, their reasons, and the objects in the panels."""

import dataclasses
import functools
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Float, UInt8

from scl_jax.core.geometry import STANDARD
from scl_jax.core.panels import resize
from scl_jax.inference.experience import Experience
from scl_jax.inference.explanation import Explanation, explain, from_split
from scl_jax.inference.solver import Solver, load
from scl_jax.models.protocols import FindsObjects
from scl_jax.models.scl_objects.scenes import Scenes
from scl_jax.pages.puzzle import Wanted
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
        self.finds_objects = isinstance(solver.model, FindsObjects)

    def __call__(self, panels: Panels, is_explained: bool) -> Examination:
        """Takes the panels as `Solver.look_at` returns them."""
        solver, model = self.solver, self.solver.model
        if not self.finds_objects:
            scenes = self._lender(panels, False).scenes if self.wanted.is_raven else None
            explanation = explain(solver, panels) if is_explained else None
            return Examination(solver.probabilities(panels), scenes, explanation)
        count, candidates = len(panels), len(panels) - STANDARD.context
        padded = panels.take(range(STANDARD.panels), 0, mode="clip")  # It repeats the last.
        front_end, findings = self._programs
        packed = front_end(resize(padded, solver.weights.image_size)[None])
        outputs, split = jax.device_get(findings(solver.variables, packed, candidates))
        scores, features = outputs.scores[0, :candidates], outputs.features[0, :count]
        explanation = from_split(scores, features, split, model.heads()) if is_explained else None
        scenes = Scenes.unpacked(np.asarray(packed)[0, :count]) if self.wanted.is_raven else None
        return Examination(softmax(scores), scenes, explanation)

    def against_favourite(self, panels: Panels, why: Explanation, answer: int) -> Explanation:
        """Explains another answer than the network's favourite, which becomes the runner-up."""
        context = STANDARD.context
        pair = self(panels[[*range(context), context + why.answer, context + answer]], True)
        assert pair.explanation is not None
        return dataclasses.replace(
            why,
            answer=answer,
            runner_up=why.answer,
            margin=-pair.explanation.margin,
            contributions=-pair.explanation.contributions,
        )

    @functools.cached_property
    def _programs(self) -> tuple[Any, Any]:
        """Compiling takes the most time, so one stage compiles while the next is traced."""
        solver, model = self.solver, self.solver.model
        jit = functools.partial(machine.jit, brief=True, level=0 if solver.is_brief else 2)
        first = jit(model.front_end).lower(solver.example()["panels"])
        with ThreadPoolExecutor(1) as pool:
            compiled = pool.submit(first.compile)
            second = jit(model.findings)
            findings = second.lower(solver.variables, first.out_info, STANDARD.candidates).compile()
            return compiled.result(), findings

    @functools.cached_property
    def _lender(self) -> "Examiner":
        return default_examiner(self.solver.is_brief)


@functools.cache
def default_examiner(brief: bool) -> Examiner:
    """Returns that of the default weights."""
    return Examiner(load(DEFAULT, brief))
