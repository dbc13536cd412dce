"""A split of a dataset, as all code above this folder sees it."""

import dataclasses
import hashlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
from jaxtyping import Bool, Integer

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
        return map(self.read, np.split(np.arange(self.count), range(size, self.count, size)))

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
            identity=self.identity and f"rows {digest} of {self.identity}",
        )


def one_by_one(batch: Batch) -> Iterator[Batch]:
    """Yields a batch's examples."""
    return (dict(zip(batch, row, strict=True)) for row in zip(*batch.values(), strict=True))


def geometry_of(assets: Mapping[str, Any]) -> Geometry:
    """Returns the geometry in a dataset's assets, which runs and weights keep a copy of."""
    return Geometry(**assets.get("geometry", {}))
