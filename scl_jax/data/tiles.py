"""Panels as their distinct tiles. Drawings repeat so much that a whole split then fits a device."""

import math
from typing import Any

import flax.struct
import numpy as np
from einops import rearrange
from jaxtyping import Integer, Shaped, UInt8, UInt32

TILE = 16  # Pixels along a side.

_BYTES_AT_ONCE = 1 << 20  # So many stay in the CPU's cache.
_SLOTS_PER_ITEM = 4
_FREE = -1


class Numbering:
    """Gives equal arrays the same number, counting from 0.

    It is a hash table with linear probing, which takes many items of one shape at a time. A `dict`
    would take several times as long. Items are compared whole, so two that differ never share a
    number.
    """

    def __init__(self, shape: tuple[int, ...], dtype: Any) -> None:
        self._shape, self._dtype, self._count = shape, np.dtype(dtype), 0
        words = math.prod(shape) * self._dtype.itemsize // 4
        self._items: np.ndarray = np.empty((0, words), np.uint32)
        self._slots = np.full(1, _FREE, np.int32)
        self._factors = np.random.default_rng(0).integers(2**64, size=words, dtype=np.uint64)

    def __call__(self, items: Shaped[np.ndarray, "..."]) -> Integer[np.ndarray, "..."]:
        """Returns the number of each item. The last axes are an item's."""
        flat = np.ascontiguousarray(items, self._dtype).reshape(-1).view(np.uint32)
        words = flat.reshape(-1, len(self._factors))
        parts = np.array_split(words, 1 + words.nbytes // _BYTES_AT_ONCE)
        numbers = np.concatenate([self._numbers(part) for part in parts])
        return numbers.reshape(items.shape[: items.ndim - len(self._shape)])

    def table(self) -> Shaped[np.ndarray, "number ..."]:
        """Returns the item of each number."""
        return self._items[: self._count].view(self._dtype).reshape(-1, *self._shape)

    def _numbers(self, items: UInt32[np.ndarray, "item word"]) -> Integer[np.ndarray, " item"]:
        if self._count + len(items) > len(self._items):
            self._grow(self._count + len(items))
        numbers = np.empty(len(items), np.int32)
        pending, slots = np.arange(len(items)), self._first_slots(items)
        while len(pending):
            # The first item that comes to a free slot takes it.
            at_free = np.flatnonzero(self._slots[slots] == _FREE)
            taken, first = np.unique(slots[at_free], return_index=True)
            new = self._count + np.arange(len(taken))
            self._slots[taken], self._items[new] = new, items[at_free[first]]
            self._count += len(new)

            found = self._slots[slots]
            numbers[pending] = found
            differs = (self._items.take(found, axis=0) != items).any(axis=1)
            pending, items = pending[differs], items[differs]
            slots = (slots[differs] + 1) % len(self._slots)
        return numbers

    def _grow(self, count: int) -> None:
        room, old = 1 << count.bit_length(), self._items[: self._count]
        self._items = np.empty((room, old.shape[1]), np.uint32)
        self._items[: len(old)] = old
        self._slots = np.full(_SLOTS_PER_ITEM * room, _FREE, np.int32)
        pending, slots = np.arange(len(old)), self._first_slots(old)
        while len(pending):
            is_free = self._slots[slots] == _FREE
            self._slots[slots[is_free]] = pending[is_free]
            has_lost = self._slots[slots] != pending
            pending, slots = pending[has_lost], (slots[has_lost] + 1) % len(self._slots)

    def _first_slots(self, items: UInt32[np.ndarray, "item word"]) -> Integer[np.ndarray, " item"]:
        hashes = np.einsum("iw,w->i", items, self._factors)  # It wraps around at 64 bits.
        return (hashes >> 32).astype(np.int64) % len(self._slots)


def cut(
    panels: Shaped[np.ndarray, "*batch side side"], tile: int = TILE
) -> Shaped[np.ndarray, "*batch row column tile tile"]:
    """Cuts panels into square tiles. Zeros fill up the last row and column of them."""
    spare = -panels.shape[-1] % tile
    if spare:
        panels = np.pad(panels, [(0, 0)] * (panels.ndim - 2) + [(0, spare), (0, spare)])
    # NumPy moves a tile's line five times as fast if it is one value.
    lines = np.ascontiguousarray(panels).view((np.void, tile * panels.itemsize))
    tiles = rearrange(lines, "... (row y) column -> ... row column y 1", y=tile)
    return np.ascontiguousarray(tiles).view(panels.dtype)


class TileNumbering:
    """Numbers the tiles of a split's panels, which it takes in parts, and then makes the table."""

    views = 1

    def __init__(self) -> None:
        self._tiles = Numbering((TILE, TILE), np.uint8)

    def __call__(
        self, panels: UInt8[np.ndarray, "problem panel side side"]
    ) -> Integer[np.ndarray, "problem panel row column"]:
        return self._tiles(cut(panels))

    @property
    def nbytes(self) -> int:
        """The size of the table so far."""
        return self._tiles.table().nbytes

    def tables(self, numbers: np.ndarray) -> list[np.ndarray]:
        """Returns the one table. The `numbers` are already its rows."""
        return [self._tiles.table()]


class Tiles(flax.struct.PyTreeNode):
    """Stands for a split's array of panels. Indexed by rows, it gives their exact pixels."""

    numbers: Integer[Any, "problem panel row column"]
    table: UInt8[Any, "number tile tile"]
    side: int = flax.struct.field(pytree_node=False)

    def __getitem__(self, rows: Any) -> UInt8[Any, "batch panel side side"]:
        tiles = self.table[self.numbers[rows]]
        panels = rearrange(tiles, "... row column y x -> ... (row y) (column x)")
        return panels[..., : self.side, : self.side]
