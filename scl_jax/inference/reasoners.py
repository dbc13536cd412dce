"""What answers a puzzle: the protocol, the registry, and the reasoner for any trained model."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol, runtime_checkable

import numpy as np
from jaxtyping import Float, UInt8

from scl_jax.core.errors import UserError
from scl_jax.core.geometry import Geometry
from scl_jax.core.puzzle import INVERTED, Doubt, Puzzle
from scl_jax.data.traits import has_own_files
from scl_jax.inference.explanation import Explanation, predict
from scl_jax.inference.solver import Solver, shipped_for


class RuleText(NamedTuple):
    """One attribute's rule, as `solve --explain --json` lists it.

    Attributes:
      part: 0 is the left, upper or outer one.
      rule: Its name, or None if the attribute follows none. RAVEN's are spelled as in its XML.
      text: The rule as a sentence.
    """

    part: int
    attribute: str
    rule: str | None
    text: str


class Expectation(NamedTuple):
    """The value that one attribute of one part should have in the missing cell, as plain JSON."""

    part: int
    attribute: str
    value: Any


class Mark(NamedTuple):
    """A box round a piece of one part, in one panel. Its edges are shares of the panel's side."""

    part: int
    panel: int
    left: float
    top: float
    right: float
    bottom: float


@dataclasses.dataclass(frozen=True)
class Reasoning:
    """What a reasoner makes of one puzzle. Only the probabilities are needed.

    Attributes:
      probabilities: Of each candidate.
      rules: Those that the context follows.
      doubts: The reasons not to be sure. `solve` adds the puzzle's own.
      expected: What the rules want in the missing cell.
      is_checked: False if nothing could have shown the answer to be wrong. Without doubts, it is
        then neither sure nor unsure.
      answer: The chosen candidate, if it may be another than the most probable.
      against_runner_up: A sentence on what is wrong with the second choice.
      explanation: How a network's own features share in its choice.
      puzzle: The puzzle with any notes on what the reasoner changed.
      panels: What a model got, if not the puzzle's own panels.
      marks: Where the parts that the rules are about lie.
      is_other_kind: Whether the puzzle turned out not to be of its kind after all. The next
        reasoner that accepts it then answers, if there is one. None means perhaps, and then that
        one answers only if it has no doubts.
    """

    probabilities: Float[np.ndarray, " candidate"]
    rules: Sequence[RuleText] = ()
    doubts: Sequence[Doubt] = ()
    expected: Sequence[Expectation] = ()
    is_checked: bool = True
    answer: int | None = None
    against_runner_up: str = ""
    explanation: Explanation | None = None
    puzzle: Puzzle | None = None
    panels: UInt8[np.ndarray, "panel side side *rgb"] | None = None
    marks: Sequence[Mark] = ()
    is_other_kind: bool | None = False


@dataclasses.dataclass(frozen=True)
class Sketch:
    """What a reasoner draws in the missing cell. Only the panel is needed.

    Attributes:
      panel: In grey or in RGB, at any side.
      doubts: The reasons not to be sure of it.
      free: What the rules leave open, each as a phrase such as `the angle of each object`.
      context: The panels that it goes with, if not the puzzle's own.
      is_other_kind: As in a `Reasoning`.
    """

    panel: UInt8[np.ndarray, "side side *rgb"]
    doubts: Sequence[Doubt] = ()
    free: Sequence[str] = ()
    context: UInt8[np.ndarray, "cell side side *rgb"] | None = None
    is_other_kind: bool | None = False


@runtime_checkable
class Draws(Protocol):
    """A reasoner that can also draw the missing panel.

    Attributes:
      drawn_matrices: The rows and columns of each matrix in which it can.
    """

    drawn_matrices: Sequence[tuple[int, int]]

    def draw(self, puzzle: Puzzle) -> Sketch | None:
        """Draws for a puzzle that it accepts, and that has no candidates. It may decline."""


@runtime_checkable
class Reasoner(Protocol):
    """Answers puzzles of one kind. A class is one by having these members.

    Attributes:
      geometries: Those of its puzzles. A series of files or an array is read as the first of
        them that fits.
      scores_alone: Whether it also takes another number of candidates than a geometry's.
    """

    geometries: Sequence[Geometry]
    scores_alone: bool

    def accepts(self, puzzle: Puzzle) -> bool:
        """Returns whether a puzzle, which has one of its geometries, is of its kind."""

    def reason(self, puzzle: Puzzle, explain: bool) -> Reasoning:
        """Answers a puzzle. Without `explain`, it may leave out the rules and what it expects."""


REASONERS: dict[str, Reasoner] = {}


def register_reasoner(name: str, reasoner: Reasoner) -> None:
    """Lets `solve` use a reasoner for the puzzles that it accepts, or as `--model=name`.

    Without `--model`, the one that was registered last is asked first, and the shipped ones last.
    """
    if isinstance(reasoner, type) or not isinstance(reasoner, Reasoner):
        raise UserError(
            f"The reasoner {name!r} must be an object with geometries, scores_alone, "
            "accepts(puzzle) and reason(puzzle, explain)."
        )
    REASONERS[name] = reasoner


class ModelReasoner:
    """A `Reasoner` that only asks a trained model. Nothing checks its answer."""

    def __init__(self, solver: Solver) -> None:
        solver.check_takes_panels()
        self.solver = solver
        self.geometries: Sequence[Geometry] = (solver.geometry,)
        self.scores_alone = solver.scores_alone

    def accepts(self, puzzle: Puzzle) -> bool:
        return not self.solver.training_data.is_foreign(puzzle.dataset)

    def reason(self, puzzle: Puzzle, explain: bool) -> Reasoning:
        puzzle, doubts = self._prepared(puzzle)
        panels = puzzle.panels if self.solver.sees_colour else puzzle.greys
        probabilities, _, why = predict(self.solver, panels, explain)
        return Reasoning(
            probabilities,
            doubts=doubts,
            is_checked=False,
            explanation=why,
            puzzle=puzzle,
            panels=panels,
        )

    def _prepared(self, puzzle: Puzzle) -> tuple[Puzzle, list[Doubt]]:
        """Returns the puzzle with the panels that the model should get, and the doubts so far."""
        form = "panels" if self.solver.sees_colour else "greys"
        panels, was_inverted, doubts = self.solver.prepared(getattr(puzzle, form))
        if was_inverted:
            notes = (*puzzle.warnings, INVERTED)
            puzzle = dataclasses.replace(puzzle, **{form: panels}, files=(), notes=notes)  # type: ignore[arg-type]
        doubts += puzzle.doubts
        if self.solver.training_data.is_foreign(puzzle.dataset):
            doubts.append(_foreign(puzzle, self.solver.training_data.dataset))
        return puzzle, doubts


def _foreign(puzzle: Puzzle, trained_on: str) -> Doubt:
    """A user's own dataset may be made of such files, so for its weights this is only a doubt."""
    dataset = puzzle.dataset
    cause = f"is of {dataset.upper()}, but the weights were trained on {trained_on.upper()}."
    if not has_own_files(trained_on):
        return Doubt("other_dataset", f"This {cause}")
    cure = f"Train with --config=configs/{dataset}.py, and give that run as --model."
    if fitting := shipped_for(dataset):
        cure = f"Use --model={' or '.join(fitting)}."
    raise UserError(f"{puzzle.name} {cause}\n{cure}")
