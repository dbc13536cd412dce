"""A puzzle as it was read, and the kind that a model wants."""

import dataclasses
from typing import NamedTuple

import numpy as np
from jaxtyping import UInt8

from scl_jax.core.geometry import STANDARD, Geometry
from scl_jax.pages.sheets.boxes import FEWEST_CANDIDATES
from scl_jax.pages.sheets.finding import Sheet

INVERTED = "The shapes are light on dark, so they were inverted."


class Wanted(NamedTuple):
    """What a model can answer.

    Attributes:
      takes_fewer: Whether it scores each candidate alone, and so takes fewer than it learned from.
      is_raven: Whether it learned RAVEN's panels, in which no frame or writing is of the puzzle.
    """

    geometry: Geometry = STANDARD
    takes_fewer: bool = True
    is_raven: bool = True

    @property
    def fewest(self) -> int:
        """The least number of candidates."""
        most = self.geometry.candidates
        return min(FEWEST_CANDIDATES, most) if self.takes_fewer else most


@dataclasses.dataclass(frozen=True)
class Puzzle:
    """Panels with white as 255, and what else their files told.

    Attributes:
      dataset: The one whose file this is, if the file shows it.
      warnings: What was odd about the files.
      sheet: Where the panels were found, if the puzzle was one picture.
      is_cut: Whether the panels were cut out of something larger, and so may be out of scale.
      has_hues: Whether they had colours that their greys do not show.
      places: Where the user finds each candidate: its file, or its row and column.
      reverse: The puzzle with context and candidates exchanged, if its names allow that too.
    """

    panels: UInt8[np.ndarray, "panel side side"]
    dataset: str = ""
    warnings: tuple[str, ...] = ()
    sheet: Sheet | None = None
    is_cut: bool = False
    has_hues: bool = False
    places: tuple[str, ...] = ()
    reverse: "Puzzle | None" = None
