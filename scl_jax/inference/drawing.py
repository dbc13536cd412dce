"""From a puzzle's context, through a reasoner that draws, to a `Drawing` of the missing panel."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np
from jaxtyping import UInt8

from scl_jax.core.errors import UserError
from scl_jax.core.geometry import Geometry
from scl_jax.core.panels import converted
from scl_jax.core.puzzle import Doubt, Puzzle, Sheet, title_of
from scl_jax.core.wording import listed
from scl_jax.inference.reasoners import Draws, Reasoner, Sketch


class CannotDraw(UserError):
    """No reasoner can draw for a puzzle."""


@dataclasses.dataclass(frozen=True)
class Drawing:
    """The missing panel of one puzzle, as it follows from the context alone.

    Attributes:
      file: The puzzle's path.
      model: The name of the weights or of the reasoner that drew it.
      geometry: The puzzle's, without candidates.
      context: The given panels.
      panel: The drawing, at their side.
      free: What the rules leave open, so that the drawing shows just one valid choice.
      notes: What was odd about the puzzle, but is no reason to doubt the drawing.
      doubts: The reasons not to be sure. Each names the part in doubt, if it is about one.
      sheet: Where the matrix's cells lay, if the puzzle was one picture.
    """

    file: str
    model: str
    geometry: Geometry
    context: UInt8[np.ndarray, "cell side side 3"] = dataclasses.field(repr=False)
    panel: UInt8[np.ndarray, "side side 3"] = dataclasses.field(repr=False)
    free: list[str]
    notes: list[str]
    doubts: list[Doubt]
    sheet: Sheet | None = dataclasses.field(repr=False)

    @property
    def sure(self) -> bool:
        """Whether there is no doubt."""
        return not self.doubts

    @property
    def title(self) -> str:
        """The file, and which of its puzzles this is if it has several."""
        return title_of(self.file, self.sheet)

    @property
    def warnings(self) -> list[str]:
        """The sentences of the notes and of the doubts."""
        return [*self.notes, *(doubt.text for doubt in self.doubts)]

    @property
    def remarks(self) -> list[str]:
        """The sentences of the doubts, and one on what is free."""
        free = [f"The rules leave free {listed(self.free)}."] if self.free else []
        return [*(doubt.text for doubt in self.doubts), *free]

    def summary(self) -> dict[str, Any]:
        """Returns what `solve --json` has under `drawing`."""
        doubts = [doubt._asdict() for doubt in self.doubts]
        return {"model": self.model, "sure": self.sure, "doubts": doubts, "free": self.free}

    def to_json(self) -> dict[str, Any]:
        """Returns the row of `solve --json` for a puzzle without candidates."""
        return {
            "file": self.file,
            "puzzle": self.sheet.number if self.sheet else 0,
            "warnings": self.warnings,
            "cells": self.sheet.corners.round(1).tolist() if self.sheet else None,
            "drawing": self.summary(),
        }


def _drawers_for(reasoners: Mapping[str, Reasoner], puzzle: Puzzle) -> dict[str, Draws]:
    """Returns those that can draw in a puzzle's matrix."""
    size = puzzle.geometry.rows, puzzle.geometry.columns
    return {
        name: reasoner
        for name, reasoner in reasoners.items()
        if isinstance(reasoner, Draws) and size in reasoner.drawn_matrices
    }


def _is_better(later: Sketch, earlier: Sketch) -> bool:
    if earlier.is_other_kind or not later.doubts:
        return True
    return bool(earlier.doubts) and all(doubt.code != "no_rule" for doubt in later.doubts)


def drawing_of(reasoners: Mapping[str, Reasoner], puzzle: Puzzle) -> Drawing:
    """Asks those that accept the context, until one finds it to be of its kind.

    No reasoner is shown a candidate.
    """
    alone = puzzle.without_candidates()
    found: tuple[str, Sketch] | None = None
    for name, drawer in _drawers_for(reasoners, alone).items():
        sketch = drawer.draw(alone) if reasoners[name].accepts(alone) else None
        if sketch and (found is None or _is_better(sketch, found[1])):
            found = name, sketch
        if found and found[1].is_other_kind is False:
            break
    if found is None:
        raise CannotDraw(
            f"The missing panel of {alone.name} cannot be drawn by {listed(reasoners)}."
        )
    name, sketch = found
    context = alone.context if sketch.context is None else sketch.context
    return Drawing(
        file=alone.name,
        model=name,
        geometry=alone.geometry,
        context=converted(context, alone.panels.shape[1], colour=True),
        panel=converted(sketch.panel[None], alone.panels.shape[1], colour=True)[0],
        free=list(sketch.free),
        notes=alone.warnings,
        doubts=list(dict.fromkeys([*alone.doubts, *sketch.doubts])),
        sheet=alone.sheet,
    )
