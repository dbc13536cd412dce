"""A puzzle to solve, as it was read from a picture, a folder or an array."""

import dataclasses
import enum
import statistics
import string
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, UInt8

from scl_jax.core import limits
from scl_jax.core.geometry import Geometry
from scl_jax.core.panels import resize

INVERTED = "The shapes are light on dark, so they were inverted."
NEEDS_DRAWING = "solve --draw=FOLDER, or scl_jax.draw, draws the missing panel without them"

_SMALL = 0.5  # Of the usual side in a folder.
_OBLONG = 1.25  # The ratio of a panel's sides.
_ENDINGS = {1: "st", 2: "nd", 3: "rd"}


class Purpose(enum.Enum):
    """What puzzles are read for. Only to `DRAW` may one have no candidates."""

    ANSWER = enum.auto()
    ANSWER_AND_DRAW = enum.auto()
    DRAW = enum.auto()


class Doubt(NamedTuple):
    """A reason not to be sure of an answer, as a `code` for programs and a sentence for people."""

    code: str
    text: str


class PanelFile(NamedTuple):
    """One picture of a folder, before it was brought to the size of the others.

    Attributes:
      name: The file's name.
      shape: Its height and width.
      grey: Its grey values, shrunk if it is very large.
    """

    name: str
    shape: tuple[int, ...]
    grey: UInt8[np.ndarray, "height width"]


class Sheet(NamedTuple):
    """A picture of a whole puzzle, and where its cells lie.

    Attributes:
      preview: The picture in RGB, shrunk if it is large.
      shape: The picture's own height and width.
      corners: The column and row of each cell's corners, clockwise from the top left. The
        matrix's cells come first, with the missing one, and then the candidates.
      number: Which of the picture's puzzles this is, from 0 in reading order.
      puzzles: How many puzzles the picture has.
    """

    preview: UInt8[np.ndarray, "height width 3"]
    shape: tuple[int, ...]
    corners: Float[np.ndarray, "cell corner 2"]
    number: int = 0
    puzzles: int = 1


@dataclasses.dataclass(frozen=True, eq=False)
class Puzzle:
    """The panels of one puzzle, and what else their files told.

    Attributes:
      name: What messages call it, which is mostly its path.
      geometry: Its matrix, and the number of candidates that it really has.
      panels: The context in reading order and then the candidates, in RGB.
      greys: The same for a model that sees no colour. They were turned grey before any resizing.
        Those of a sheet are also dark on white.
      places: Where the user finds each candidate: its file, or its row and column.
      files: The picture of each panel, if the puzzle was a folder.
      sheet: Where the cells lay, if the puzzle was one picture.
      dataset: The one whose file this is, if the file shows it.
      notes: What was odd about the files, but is no reason to doubt an answer.
      doubts: The reasons to doubt that the panels are the puzzle's, and whole.
      reverse: The puzzle with context and candidates exchanged, if it can be read so too.
      is_ambiguous: Whether `reverse` is just as likely to be meant.
      labels: The letter or digit by which the page names each candidate, if it does.
      alone: The context as it is read without the candidates, which else share in its cut and size.
    """

    name: str
    geometry: Geometry
    panels: UInt8[np.ndarray, "panel side side 3"] = dataclasses.field(repr=False)
    greys: UInt8[np.ndarray, "panel grey_side grey_side"] = dataclasses.field(repr=False)
    places: tuple[str, ...] = ()
    files: tuple[PanelFile, ...] = dataclasses.field(default=(), repr=False)
    sheet: Sheet | None = dataclasses.field(default=None, repr=False)
    dataset: str = ""
    notes: tuple[str, ...] = ()
    doubts: tuple[Doubt, ...] = ()
    reverse: "Puzzle | None" = None
    is_ambiguous: bool = False
    labels: tuple[str, ...] = ()
    alone: "Puzzle | None" = dataclasses.field(default=None, repr=False)

    def without_candidates(self) -> "Puzzle":
        """Returns a puzzle with just the context."""
        if self.alone or not self.geometry.candidates:
            return self.alone or self
        geometry = dataclasses.replace(self.geometry, candidates=0)
        greys = self.greys[: geometry.context]
        return Puzzle(self.name, geometry, self.context, greys, dataset=self.dataset)

    @property
    def context(self) -> UInt8[np.ndarray, "cell side side 3"]:
        """The given panels, in reading order."""
        return self.panels[: self.geometry.context]

    @property
    def candidates(self) -> UInt8[np.ndarray, "candidate side side 3"]:
        """The panels to choose from."""
        return self.panels[self.geometry.context :]

    @property
    def warnings(self) -> list[str]:
        """The `notes`, and one on each file that was stretched far to fit the others."""
        side, warnings = self.greys.shape[-1], list(self.notes)
        for name, (height, width), _ in self.files:
            shorter, longer = sorted((height, width))
            if shorter < _SMALL * side or longer > _OBLONG * shorter:
                warnings.append(
                    f"{name} has {width} x {height} pixels, and was stretched to {side} x {side}."
                )
        return warnings


def title_of(name: str, sheet: Sheet | None) -> str:
    """Returns a file's name, and which of its puzzles is meant if it has several."""
    return name if sheet is None or sheet.puzzles == 1 else f"{name}, puzzle {sheet.number + 1}"


def at_one_side(pictures: Sequence[np.ndarray]) -> UInt8[np.ndarray, "panel side side"]:
    """Makes grey pictures square, and brings them to their median side."""
    squares = [resize(x, min(*x.shape, limits.PANEL_SIDE)) for x in pictures]
    side = statistics.median_high(len(square) for square in squares)
    return np.stack([resize(square, side) for square in squares])


def ordinal(candidate: int) -> str:
    """Returns 1st for the candidate 0, 2nd for the next in reading order, and so on.

    In a sentence, a letter or a bare number would pass for the page's own label.
    """
    number = candidate + 1
    is_teen = number // 10 % 10 == 1
    ending = "th" if is_teen else _ENDINGS.get(number % 10, "th")
    return f"{number}{ending}"


def label_of(candidate: int) -> str:
    """Returns A to Z, and then AA, AB and so on."""
    rounds, letter = divmod(candidate, len(string.ascii_uppercase))
    start = label_of(rounds - 1) if rounds else ""
    return start + string.ascii_uppercase[letter]
