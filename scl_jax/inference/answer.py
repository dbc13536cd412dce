"""What `solve` returns for a puzzle, as an object and as JSON."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, UInt8

from scl_jax.core.geometry import Geometry
from scl_jax.core.puzzle import Doubt, Sheet, label_of, ordinal, title_of
from scl_jax.inference.drawing import Drawing
from scl_jax.inference.explanation import Explanation
from scl_jax.inference.reasoners import Expectation, Mark, RuleText


@dataclasses.dataclass(frozen=True)
class Answer:
    """What `solve` says of one puzzle.

    Attributes:
      file: The puzzle's path.
      model: The name of the weights or of the reasoner that answered.
      geometry: The puzzle's.
      panels: As the model got them.
      probabilities: The model's own.
      answer: The chosen candidate, counted from 0 in reading order.
      place: Its file, or its row and column among a picture's candidates. An array gives none.
      labels: The letter or digit by which the page names each candidate, if it does.
      sure: False if there are doubts. Otherwise None for a model whose answers nothing can check.
      notes: What was odd about the puzzle, but is no reason to doubt the answer.
      doubts: The reasons not to be sure.
      sheet: Where the cells lay, if the puzzle was one picture.
      is_explained: Whether an explanation was asked for. Otherwise the fields below are empty.
      rules: Those that the context follows.
      expected: What they want in the missing cell.
      marks: Where the parts that they are about lie.
      against_runner_up: A sentence on what is wrong with the second choice.
      explanation: How a network's own features share in its choice.
      drawing: The missing panel as it follows from the context alone, if that was asked for.
    """

    file: str
    model: str
    geometry: Geometry
    panels: UInt8[np.ndarray, "panel side side *colour"] = dataclasses.field(repr=False)
    probabilities: Float[np.ndarray, " candidate"]
    answer: int
    place: str
    labels: tuple[str, ...]
    sure: bool | None
    notes: list[str]
    doubts: list[Doubt]
    sheet: Sheet | None = dataclasses.field(repr=False)
    is_explained: bool
    rules: list[RuleText]
    expected: list[Expectation]
    marks: list[Mark] = dataclasses.field(repr=False)
    against_runner_up: str
    explanation: Explanation | None = dataclasses.field(repr=False)
    drawing: Drawing | None = None

    @property
    def label(self) -> str:
        """The page's own label for the answer, or else its place in reading order as a letter."""
        return self.labels[self.answer] if self.labels else label_of(self.answer)

    @property
    def title(self) -> str:
        """The file, and which of its puzzles this is if it has several."""
        return title_of(self.file, self.sheet)

    @property
    def choice(self) -> str:
        """Names the answer by its place, and by the page's label for it."""
        words = [f"the {ordinal(self.answer)} of {len(self.probabilities)} candidates"]
        if self.labels:
            words.append(f"labelled {self.label}")
        if self.place:
            words.append(f"in {self.place}")
        return ", ".join(words)

    @property
    def warnings(self) -> list[str]:
        """The sentences of the notes and of the doubts."""
        return [*self.notes, *(doubt.text for doubt in self.doubts)]

    def to_json(self) -> dict[str, Any]:
        """Returns its row of `solve --json`."""
        row = {
            "file": self.file,
            "puzzle": self.sheet.number if self.sheet else 0,
            "model": self.model,
            "answer": self.answer,
            "label": self.label,
            "labels": list(self.labels),
            "place": self.place,
            "sure": self.sure,
            "probabilities": self.probabilities.tolist(),
            "warnings": self.warnings,
            "doubts": [doubt._asdict() for doubt in self.doubts],
            "cells": self.sheet.corners.round(1).tolist() if self.sheet else None,
        }
        if self.is_explained:
            row["rules"] = [rule._asdict() for rule in self.rules]
            row["expected"] = [expectation._asdict() for expectation in self.expected]
            row["marks"] = [mark._asdict() for mark in self.marks]
            row["against_runner_up"] = self.against_runner_up
            row["explanation"] = self.explanation.to_json() if self.explanation else None
        if self.drawing:
            row["drawing"] = self.drawing.summary()
        return row


class Failure(NamedTuple):
    """A file that got no answer."""

    file: str
    error: str

    def to_json(self) -> dict[str, Any]:
        """Returns its row of `solve --json`."""
        return self._asdict()
