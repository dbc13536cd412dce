"""Answers a matrix of any figures with `scl_open`, and says when it is not sure."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import cv2
import numpy as np
from jaxtyping import Float

from scl_jax.core.geometry import STANDARD, Geometry
from scl_jax.core.odds import softmax
from scl_jax.core.puzzle import Doubt, Puzzle, ordinal
from scl_jax.core.wording import listed
from scl_jax.inference.open import drawing, words
from scl_jax.inference.open.reading import Claim, Reading
from scl_jax.inference.reasoners import Mark, Reasoning, RuleText, Sketch
from scl_jax.inference.solver import Solver
from scl_jax.models.scl_open.views import Views, find_views

# `benchmarks/open_report.py calibrate` shows what other limits give on validation problems.
LEAST_PROBABILITY = 0.9  # Of the answer, among the candidates.
LEAST_FIT = 0.7  # The probability that the answer is right, as against that none is.

_RIVAL = 0.05  # A candidate with so much of the answer's probability is named as fitting too.


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class _Seen(Puzzle):
    views: Views


def with_views(read: Callable[[str], list[Puzzle] | str], name: str) -> list[Puzzle] | str:
    """Reads puzzles and finds their views, so that a worker does both. RAVEN's files need none."""
    puzzles = read(name)
    if isinstance(puzzles, str):
        return puzzles
    return [x if x.dataset else _Seen(**vars(x), views=_views_of(x)) for x in puzzles]


def _views_of(puzzle: Puzzle) -> Views:
    if isinstance(puzzle, _Seen):
        return puzzle.views
    return find_views(puzzle.panels, puzzle.geometry.context)


class OpenReasoner:
    """A `Reasoner` for any puzzle that is not known to be of another dataset."""

    scores_alone = True
    drawn_matrices = ((2, 2), (3, 3))

    def __init__(self, solver: Solver) -> None:
        self.solver = solver
        usual = (solver.geometry, STANDARD, Geometry(2, 2, STANDARD.candidates))
        self.geometries: Sequence[Geometry] = tuple(dict.fromkeys(usual))

    def accepts(self, puzzle: Puzzle) -> bool:
        return not self.solver.training_data.is_foreign(puzzle.dataset)

    def reason(self, puzzle: Puzzle, explain: bool) -> Reasoning:
        reading = self.read(puzzle)
        scores = reading.weighing.scores
        found = [*puzzle.doubts, *doubts(scores, reading.weighing.none)]  # The cause comes first.
        reasoning = Reasoning(softmax(scores), doubts=found)
        return _explained(reasoning, reading) if explain else reasoning

    def draw(self, puzzle: Puzzle) -> Sketch:
        """Builds the missing panel from the context's own parts."""
        return drawing.sketch_of(self.solver, puzzle)

    def read(self, puzzle: Puzzle) -> Reading:
        """Returns the puzzle's views, and the network's hypotheses about them."""
        views = _views_of(puzzle)
        weighing = self.solver.weigh(views, puzzle.geometry)
        return Reading(puzzle.geometry, views, weighing)


def doubts(scores: Float[np.ndarray, " candidate"], none: Any) -> Iterator[Doubt]:
    """A rule that the model does not know leaves several candidates fitting, or none."""
    probabilities = softmax(scores)
    if softmax(np.array([scores.max(), none]))[0] < LEAST_FIT:
        yield Doubt("none_fits", "No candidate clearly keeps all that the matrix shows.")
    if probabilities.max() < LEAST_PROBABILITY:
        order = np.argsort(-probabilities, kind="stable")
        count = max(2, (probabilities > _RIVAL * probabilities.max()).sum())
        rivals = listed(map(ordinal, sorted(order[:count].tolist())))
        yield Doubt("several_fit", f"Several candidates fit: the {rivals}.")


def _explained(reasoning: Reasoning, reading: Reading) -> Reasoning:
    rules = reading.rules()
    objection = reading.objection(rules)

    layers: list[int] = []  # The first view of each.
    for claim in [*rules, *filter(None, [objection])]:
        if not any(reading.is_same_layer(claim.view, view) for view in layers):
            layers.append(claim.view)
    names = words.names_of(reading, layers)

    def part(claim: Claim) -> int:
        return [reading.is_same_layer(claim.view, view) for view in layers].index(True)

    texts = [
        RuleText(part(x), x.topic, x.rule, words.rule_text(reading, x, names[part(x)]))
        for x in sorted(rules, key=part)
    ]
    parts = sorted({text.part for text in texts})
    marks = [mark for number in parts for mark in _marks(reading, layers[number], number)]
    against = words.against(reading, objection, names[part(objection)] if objection else None)
    return dataclasses.replace(reasoning, rules=texts, marks=marks, against_runner_up=against)


def _marks(reading: Reading, view: int, part: int) -> Iterator[Mark]:
    """Yields a box round each piece of a view, in the context and in the answer."""
    for panel in reading.cells:
        mask = reading.masks[view, panel].view(np.uint8)
        contours, _ = cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
        for left, top, width, height in map(cv2.boundingRect, contours):
            edges = left, top, left + width, top + height
            yield Mark(part, panel, *(edge / len(mask) for edge in edges))
