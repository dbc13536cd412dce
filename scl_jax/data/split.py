"""A split of a dataset, as the code above this folder sees it, and as users do. It needs no JAX."""

import dataclasses
import hashlib
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from jaxtyping import Bool, Integer

from scl_jax.core.errors import UserError
from scl_jax.core.examples import Example
from scl_jax.core.geometry import Geometry

Batch = dict[str, Any]
Rows = Integer[np.ndarray, " row"]


@dataclasses.dataclass(frozen=True)
class Split:
    """Examples with random access. `read` takes row numbers, and returns stacked arrays.

    Attributes:
      is_portable: Whether worker processes may call `read`. It must then be picklable, use no
        JAX, and give numeric arrays of the same shapes for every row.
      dataset: The name under which its dataset is registered, if it is.
      withheld: The rules that were kept from the weights to be scored, such as `color/Progression`.
      effort: How many times as long as a stored row one of its rows takes to read.
      identity: Changes whenever its examples may have. If it is empty, nothing is cached for it.
    """

    name: str
    count: int
    read: Callable[[Rows], Batch]
    is_portable: bool = False
    dataset: str = ""
    withheld: tuple[str, ...] = ()
    effort: int = 1
    identity: str = ""

    def batches(self, size: int = 64) -> Iterator[Batch]:
        """Yields every example once, in order."""
        return map(self.read, self.row_batches(size))

    def row_batches(self, size: int) -> list[Rows]:
        """Returns all row numbers in order, in batches of which the last may be short."""
        return np.split(np.arange(self.count), range(size, self.count, size))

    def thinned(self, most: int) -> "Split":
        """Returns at most so many of the examples, evenly spaced."""
        chosen = np.linspace(0, self.count - 1, min(most, self.count)).round().astype(int)
        return self._only(chosen)

    def without(self, is_left_out: Bool[np.ndarray, " row"]) -> "Split":
        """Returns the other examples, of which there may be none."""
        return self._only(np.flatnonzero(~is_left_out)) if is_left_out.any() else self

    def _only(self, chosen: Rows) -> "Split":
        digest = hashlib.sha256(chosen.tobytes()).hexdigest()
        return dataclasses.replace(
            self,
            count=len(chosen),
            read=lambda rows: self.read(chosen[rows]),
            identity=f"rows {digest} of {self.identity}" if self.identity else "",
        )


def one_by_one(batch: Batch) -> Iterator[Batch]:
    """Yields a batch's examples."""
    return (dict(zip(batch, row, strict=True)) for row in zip(*batch.values(), strict=True))


def geometry_of(assets: Mapping[str, Any]) -> Geometry:
    """Returns the geometry in a dataset's assets, which runs and weights keep a copy of."""
    geometry = Geometry(**assets.get("geometry", {}))
    if not geometry.candidates:
        raise UserError(f"A dataset's puzzles need 2 to 256 candidates, and cannot be {geometry}.")
    return geometry


@dataclasses.dataclass(frozen=True, repr=False)
class Problems(Sequence[Example]):
    """A split as a sequence of examples, for PyTorch, Grain or a plain loop.

    Each example is a dict of NumPy arrays, with `id` and any other text as `str`.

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
        return [{key: _plain(x) for key, x in example.items()} for example in one_by_one(batch)]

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
