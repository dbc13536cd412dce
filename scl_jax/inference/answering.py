"""From the name of a puzzle's file to its answer, with every reason to doubt it."""

import dataclasses
import logging
from typing import Any

import numpy as np
from jaxtyping import Float, UInt8

from data_builders.common.errors import UserError
from scl_jax.data.registry import DATASETS
from scl_jax.inference.explanation import Explanation, explain
from scl_jax.inference.puzzle_files import open_puzzle
from scl_jax.inference.solver import Solver, shipped_for

logger = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Answer:
    """One puzzle, with its panels as the model got them."""

    file: str
    panels: UInt8[np.ndarray, "panel side side"]
    probabilities: Float[np.ndarray, " candidate"]
    warnings: list[str]
    explanation: Explanation | None

    def to_json(self) -> dict[str, Any]:
        """Returns its row of `solve --json`."""
        row = {"file": self.file, "answer": int(self.probabilities.argmax())}
        row |= {"probabilities": self.probabilities.tolist(), "warnings": self.warnings}
        return row | ({"explanation": self.explanation.to_json()} if self.explanation else {})


def answer_file(solver: Solver, name: str, is_explained: bool = False) -> Answer:
    """Reads and answers one puzzle, and logs any warnings."""
    puzzle = open_puzzle(name, solver.geometry)
    panels, remarks = solver.look_at(puzzle.panels)
    warnings = [*puzzle.warnings, *remarks]
    if solver.experience.is_foreign(puzzle.dataset):
        warnings.append(_foreign(name, puzzle.dataset, solver.experience.dataset))
    for warning in warnings:
        logger.warning("%s: %s", name, warning)
    explanation = explain(solver, panels) if is_explained else None
    return Answer(name, panels, solver.probabilities(panels), warnings, explanation)


def _foreign(name: str, dataset: str, trained_on: str) -> str:
    """A user's own dataset may be made of such files, so for its weights this only warns."""
    cause = f"is of {dataset.upper()}, but the weights were trained on {trained_on.upper()}."
    if not (trained_on in DATASETS and DATASETS[trained_on].arrays):
        return f"This {cause}"
    cure = f"Train with --config=configs/{dataset}.py, and give that run as --model."
    if fitting := shipped_for(dataset):
        cure = f"Use --model={' or '.join(fitting)}."
    raise UserError(f"{name} {cause}\n{cure}")
