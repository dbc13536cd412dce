"""The shape of a puzzle: its matrix and its candidates."""

import dataclasses

import numpy as np
from jaxtyping import Integer

from scl_jax.core.errors import UserError

_MOST_CANDIDATES = 256  # A fingerprint holds the target in one byte.


@dataclasses.dataclass(frozen=True)
class Geometry:
    """A matrix whose last panel is missing, and the candidates for it. One to draw has none.

    A problem lists its panels in one row: the context in reading order, then the candidates.
    Cells are numbered in reading order too, so a cell of the context has its panel's number.
    """

    rows: int = 3
    columns: int = 3
    candidates: int = 8

    def __post_init__(self) -> None:
        has_a_choice = 2 <= self.candidates <= _MOST_CANDIDATES
        if self.rows < 1 or self.context < 1 or not (has_a_choice or self.candidates == 0):
            raise UserError(f"A puzzle needs a context and 2 to 256 candidates, not {self}.")

    def __str__(self) -> str:
        return f"a {self.rows} x {self.columns} matrix with {self.candidates or 'no'} candidates"

    @property
    def context(self) -> int:
        """The number of given panels."""
        return self.cells - 1

    @property
    def panels(self) -> int:
        """The number of all panels."""
        return self.context + self.candidates

    @property
    def cells(self) -> int:
        """The number of the matrix's cells, with the missing one."""
        return self.rows * self.columns

    @property
    def missing(self) -> int:
        """The number of the missing cell, which is the last."""
        return self.cells - 1

    def row_cells(self) -> Integer[np.ndarray, "row column"]:
        """Returns the cells of each row. For 3 x 3 they are 0 1 2, 3 4 5 and 6 7 8."""
        return np.arange(self.cells).reshape(self.rows, self.columns)

    def column_cells(self) -> Integer[np.ndarray, "column row"]:
        """Returns the cells of each column. For 3 x 3 they are 0 3 6, 1 4 7 and 2 5 8."""
        return self.row_cells().T

    def diagonal_cells(self, step: int = 1) -> Integer[np.ndarray, "diagonal row"]:
        """Returns the cells of each diagonal, from its cell in the first row downwards.

        A diagonal moves `step` columns to the right in each row, and wraps around. For 3 x 3, a
        step of 1 gives 0 4 8, 1 5 6 and 2 3 7, and a step of -1 gives 0 5 7, 1 3 8 and 2 4 6.
        """
        rows = enumerate(self.row_cells())
        return np.stack([np.roll(cells, -step * row) for row, cells in rows], axis=1)

    def completed(self) -> Integer[np.ndarray, "candidate cell"]:
        """Returns the panels of the matrix, as each candidate completes it.

        So `completed()[:, row_cells()]` has the panels as (candidate, row, column).
        """
        return np.array([[*range(self.context), last] for last in range(self.context, self.panels)])

    def transposed(self) -> Integer[np.ndarray, " panel"]:
        """Returns the panels' order with rows and columns exchanged."""
        context = self.column_cells().ravel()[:-1]
        return np.concatenate([context, np.arange(self.context, self.panels)])


STANDARD = Geometry()  # That of RAVEN and PGM, whose own code uses the three numbers below.
CONTEXT, CANDIDATES, PANELS = STANDARD.context, STANDARD.candidates, STANDARD.panels
