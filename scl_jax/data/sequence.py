"""A split as a sequence of examples, for PyTorch, Grain or a plain loop. It uses no JAX."""

import dataclasses
import operator
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from scl_jax.core.errors import UserError
from scl_jax.core.examples import Example
from scl_jax.data.split import Split


@dataclasses.dataclass(frozen=True, repr=False)
class Problems(Sequence[Example]):
    """Each example is a dict of NumPy arrays, with `id` and any other text as `str`.

    Attributes:
      about: Which problems these are. It is the same in every process, as Grain requires.
      rows: Those of the split that the sequence has.
      is_endless: Whether the split has rows beyond its count.
    """

    split: Split
    about: str
    rows: range
    is_endless: bool = False

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return dataclasses.replace(self, rows=self.rows[index])
        return self.__getitems__([index])[0]

    def __getitems__(self, indices: Iterable[int]) -> list[Example]:
        """Returns several examples. PyTorch's `DataLoader` asks for a batch in this way."""
        rows = np.array([self.rows[operator.index(index)] for index in indices], int)
        batch = self.split.read(rows) if len(rows) else {}
        return [{key: _plain(x[k]) for key, x in batch.items()} for k in range(len(rows))]

    def __repr__(self) -> str:
        return f"Problems({self.about!r}, {self.split.name!r}, {self.rows})"

    def epoch(self, number: int) -> "Problems":
        """With `data.endless`, returns as many training problems that no other epoch has.

        Any other sequence has the same problems in every epoch.
        """
        if number < 0:
            raise UserError(f"Epochs count from 0, so there is no epoch {number}.")
        if not self.is_endless or not self.rows:
            return self
        rows = self.rows
        shift = (number - rows[0] // self.split.count) * self.split.count
        return dataclasses.replace(
            self, rows=range(rows.start + shift, rows.stop + shift, rows.step)
        )


def _plain(value: Any) -> Any:
    """A lone whole number gets 64 bits, since PyTorch's losses take no other as a class."""
    if isinstance(value, bytes):
        return value.decode()
    is_lone_whole = np.ndim(value) == 0 and value.dtype.kind in "iu"
    return np.asarray(value, np.int64 if is_lone_whole else None)
