"""Numbers the distinct patches of `scl`'s four layers, on the host, once for a split.

A patch of the first layer is nine pixels, and one of a later layer is nine patches of the layer
below. To look each up would take 136,000 look-ups for a problem at side 160. But all that a patch
of layer k sees lies in a *square* of 2 x 2 tiles with sides of 2^k pixels, and the squares of its
nine taps are those within it, of tiles half as wide. So only the last layer's tiles and squares
are looked up for each problem. The rest is worked out from the distinct ones.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from einops import rearrange
from jaxtyping import Integer, UInt8
from numpy.lib.stride_tricks import sliding_window_view

from scl_jax.data.patches import views_of
from scl_jax.data.tiles import TILE, Numbering, cut
from scl_jax.models.scl.fast.patch_encoder import PADDING

Numbers = Integer[np.ndarray, "problem panel view row column"]
Table = Integer[np.ndarray, "_patches 9"]

_OUTSIDE = 0  # Here, a pixel is its grey value plus one, and numbers of patches begin at 1.
_PIXEL_NUMBERS = 257  # The grey values, and `_OUTSIDE`.
_TAPS = 9  # A convolution's kernel is 3 x 3.
_CENTRE = _TAPS // 2  # A patch exists where its centre tap does.
_SQUARES_AT_ONCE = 1 << 16
_POINTERS_AT_ONCE = 1 << 22
# A GPU adds gradients to one row in turn. So a patch gets one more copy for each time that it is
# a tap so often, in a batch of so many problems.
_TAPS_PER_COPY, _BATCH = 256, 128


class PatchNumbering:
    """Numbers the patches of a split's panels, which it takes in parts, and then makes the tables.

    The stride does not treat a panel's two ends alike, so each view that the `augmentations` can
    give has patches of its own.
    """

    def __init__(self, side: int, augmentations: Sequence[str] = ()) -> None:
        self._augmentations, self.views = augmentations, 2 ** len(augmentations)
        self._tiles = Numbering((TILE, TILE), np.uint8)
        self._squares = Numbering((2, 2), np.int32)
        # A square also notes which part of each tile lies within the panel.
        outlines = Numbering((TILE, TILE), np.uint8)
        self._outline_at = outlines(cut(np.ones((side, side), np.uint8)))
        self._outlines = outlines.table()

    def __call__(self, panels: UInt8[np.ndarray, "problem panel side side"]) -> Numbers:
        """Returns the number of the square at each position of the last layer."""
        views = [self._tiles(cut(view)) for view in views_of(panels, self._augmentations)]
        tiles = 1 + np.stack(views, axis=2) * len(self._outlines) + self._outline_at
        margins = [(0, 0), (0, 0), (0, 0), (1, 0), (1, 0)]  # Above, and on the left.
        return self._squares(_squares_in(np.pad(tiles, margins, constant_values=_OUTSIDE)))

    @property
    def nbytes(self) -> int:
        """The size of what it has seen so far. The tables will take about as much."""
        return self._tiles.table().nbytes + self._squares.table().nbytes

    def tables(self, numbers: Numbers) -> list[Table]:
        """Returns each layer's table. Turns all the squares' `numbers` into patches', in place.

        The first table holds grey values, and the others rows of the table before, or `PADDING`.
        This is the last call, since it frees what has been seen.
        """
        in_use = np.flatnonzero(np.bincount(self._squares.table().ravel()))
        renumbered = np.zeros(in_use[-1] + 1, np.int32)
        renumbered[in_use] = np.arange(len(in_use))
        squares = renumbered[self._squares.table()]
        tile, outline = np.divmod(in_use - 1, len(self._outlines))
        tiles = (self._tiles.table()[tile] + np.uint16(1)) * self._outlines[outline]
        tiles[in_use == _OUTSIDE] = _OUTSIDE
        del self._tiles, self._squares
        tables, patch_of = _merged(_taps_of_squares(tiles, squares))
        for problem in numbers:
            problem[:] = patch_of[problem]
        _spread(numbers, tables)
        return tables


def _squares_in(grid: Integer[np.ndarray, "..."]) -> Integer[np.ndarray, "... 2 2"]:
    return sliding_window_view(grid, (2, 2), axis=(-2, -1))


def _taps_of_squares(
    tiles: Integer[np.ndarray, "tile side side"], squares: Integer[np.ndarray, "square 2 2"]
) -> list[Table]:
    """Returns, for each layer up to that of these squares, the nine taps of each of its own."""
    pattern = "square row column y x -> square (row y) (column x)"
    half = tiles.shape[-1] // 2
    if half == 1:
        return [rearrange(tiles[squares], pattern)[:, 1:, 1:].reshape(-1, _TAPS)]
    small_tiles, small_squares = Numbering((half, half), tiles.dtype), Numbering((2, 2), np.int32)
    quarters = small_tiles(cut(tiles, half))
    taps = np.empty((len(squares), 3, 3), np.int32)
    for part in _parts(len(squares)):
        taps[part] = small_squares(_squares_in(rearrange(quarters[squares[part]], pattern)))
    below = small_tiles.table(), small_squares.table()
    del small_tiles, small_squares  # Their hash tables are large.
    return [*_taps_of_squares(*below), taps.reshape(-1, _TAPS)]


def _parts(count: int) -> list[slice]:
    return [slice(start, start + _SQUARES_AT_ONCE) for start in range(0, count, _SQUARES_AT_ONCE)]


def _merged(layers: list[Table]) -> tuple[list[Table], Integer[np.ndarray, " square"]]:
    """Joins squares that differ only in their first row and column of pixels, which no tap sees.

    Returns the tables, and the patch of each square of the last layer. Empties `layers`.
    """
    tables: list[Table] = []
    patch_of = np.arange(_PIXEL_NUMBERS, dtype=np.int32)
    while layers:
        of_squares, below = layers.pop(0), patch_of
        patches, patch_of = Numbering((_TAPS,), np.int32), np.empty(len(of_squares), np.int32)
        patches(np.full(_TAPS, _OUTSIDE))  # So that it has the first number.
        for part in _parts(len(of_squares)):
            taps = below[of_squares[part]]
            taps[taps[:, _CENTRE] == _OUTSIDE] = _OUTSIDE
            patch_of[part] = patches(taps)
        table = patches.table()[1:] - 1
        if tables:
            table[table < 0] = PADDING
        else:  # The first convolution pads with pixels of 0.
            table = table.clip(min=0).astype(np.uint8)
        tables.append(table)
    return tables, patch_of - 1


def _spread(numbers: Numbers, tables: list[Table]) -> None:
    """Gives common patches, such as the blank one, many numbers. Changes its arguments."""
    pointers = numbers
    sample = np.linspace(0, len(numbers) - 1, min(_BATCH, len(numbers))).astype(int)
    chosen: Any = np.s_[sample, :, 0]  # A typical batch, in its first view.
    rng = np.random.default_rng(0)
    for layer in reversed(range(len(tables))):
        taps = pointers[chosen]
        times = np.bincount(taps[taps != PADDING], minlength=len(tables[layer]))
        copies = 1 + times // _TAPS_PER_COPY
        first_copy = np.cumsum(copies) - copies
        tables[layer] = tables[layer].repeat(copies, axis=0)
        for part in np.array_split(pointers, 1 + pointers.size // _POINTERS_AT_ONCE):
            old = part[part != PADDING]
            which_copy = np.floor(rng.random(len(old)) * copies[old])
            part[part != PADDING] = first_copy[old] + which_copy
        taps = pointers[chosen]
        pointers, chosen = tables[layer], np.unique(taps[taps != PADDING])
