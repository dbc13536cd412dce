"""What the examples of all datasets have in common, and the geometry of a puzzle."""

import dataclasses
from typing import Any

import numpy as np
from jaxtyping import Integer

from data_builders.common.errors import UserError

SPLITS = ("train", "val", "test")
# The words for each split in the names of files and folders.
SPLIT_WORDS = {"train": "train", "test": "test"}
SPLIT_WORDS |= dict.fromkeys(("val", "valid", "validation", "dev"), "val")
ABSENT = -1  # In a label: there is none, or it is unknown.
PROBLEMS_PER_LAYOUT = 10_000  # Of generated data, by default.
_MOST_CANDIDATES = 256  # A fingerprint holds the target in one byte.

Example = dict[str, Any]


def split_of(number: int) -> str:
    """Returns the split of a generated problem: as in RAVEN, six, two and two of every ten."""
    return "train" if number % 10 < 6 else "val" if number % 10 < 8 else "test"


@dataclasses.dataclass(frozen=True)
class Geometry:
    """A matrix whose last panel is missing, and the candidates for it.

    A problem lists its panels in one row: the context in reading order, then the candidates.
    """

    rows: int = 3
    columns: int = 3
    candidates: int = 8

    def __post_init__(self) -> None:
        if self.rows < 1 or self.context < 1 or not 2 <= self.candidates <= _MOST_CANDIDATES:
            raise UserError(f"A puzzle needs a context and 2 to 256 candidates, not {self}.")

    def __str__(self) -> str:
        return f"a {self.rows} x {self.columns} matrix with {self.candidates} candidates"

    @property
    def context(self) -> int:
        """The number of given panels."""
        return self.rows * self.columns - 1

    @property
    def panels(self) -> int:
        """The number of all panels."""
        return self.context + self.candidates

    def completed(self) -> Integer[np.ndarray, "candidate cell"]:
        """Returns the panels of the matrix, as each candidate completes it."""
        return np.array([[*range(self.context), last] for last in range(self.context, self.panels)])

    def transposed(self) -> Integer[np.ndarray, " panel"]:
        """Returns the panels' order with rows and columns exchanged."""
        cells = np.arange(self.context + 1).reshape(self.rows, self.columns)
        return np.r_[cells.T.ravel()[:-1], self.context : self.panels]


STANDARD = Geometry()  # That of RAVEN and PGM, whose own code uses the three numbers below.
CONTEXT, CANDIDATES, PANELS = STANDARD.context, STANDARD.candidates, STANDARD.panels


@dataclasses.dataclass(frozen=True)
class Verdict:
    """What the checker found.

    Attributes:
      broken: The (component, attribute) pairs whose rule fails with the stated answer.
      fitting: The candidates with which every rule holds.
    """

    broken: tuple[tuple[int, str], ...]
    fitting: tuple[int, ...]

    @property
    def is_sound(self) -> bool:
        """Whether the stated answer, and no other, fits."""
        return not self.broken and len(self.fitting) == 1
