"""Panels as their distinct tiles. Drawings repeat so much that a whole split then fits a device."""

from typing import Any

import flax.struct
import numpy as np
from einops import rearrange
from jaxtyping import Integer, Shaped, UInt8

from scl_jax.data.numbering import Numbering

TILE = 16  # Pixels along a side.


def cut(
    panels: Shaped[np.ndarray, "*batch side side"], tile: int = TILE
) -> Shaped[np.ndarray, "*batch row column tile tile"]:
    """Cuts panels into square tiles. Zeros fill up the last row and column of them."""
    if spare := -panels.shape[-1] % tile:
        panels = np.pad(panels, [(0, 0)] * (panels.ndim - 2) + [(0, spare)] * 2)
    # NumPy moves a tile's line five times as fast if it is one value.
    lines = np.ascontiguousarray(panels).view((np.void, tile * panels.itemsize))
    tiles = lines.reshape(*lines.shape[:-2], -1, tile, lines.shape[-1]).swapaxes(-1, -2)
    return np.ascontiguousarray(tiles)[..., None].view(panels.dtype)


class TileNumbering:
    """Is called with the panels of a split, in parts, and then makes the table."""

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
