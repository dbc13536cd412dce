"""The shape of a puzzle: its matrix and its candidates."""

import dataclasses

import numpy as np
from jaxtyping import Integer

from scl_jax.core.errors import UserError

_MOST_CANDIDATES = 256  # A fingerprint holds the target in one byte.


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
