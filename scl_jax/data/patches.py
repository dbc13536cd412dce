"""A split as the distinct patches of `scl`'s four layers.

They are numbered on the host, once for a split. Those of each batch are found on the device.

A patch of the first layer is nine pixels, and one of a later layer is nine patches of the layer
below. To look each up would take 136,000 look-ups for a problem at side 160. But all that a patch
of layer k sees lies in a *square* of 2 x 2 tiles with sides of 2^k pixels, and the squares of its
nine taps are those within it, of tiles half as wide. So only the last layer's tiles and squares
are looked up for each problem. The rest is worked out from the distinct ones.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import flax.struct
import jax
import jax.numpy as jnp
import numpy as np
from einops import rearrange
from jaxtyping import Array, Bool, Integer, Real, UInt8
from numpy.lib.stride_tricks import sliding_window_view

from scl_jax.data.split import Batch
from scl_jax.data.tiles import TILE, Numbering, Tiles, cut
from scl_jax.models.scl.fast.patch_encoder import PADDING, Layer, Patches, add_at

NUMBERS = "patch_numbers"  # In a batch: its rows of `PatchTables.numbers`.
# With a stride of 2, each position is one of these taps of exactly one patch above it.
_OWN_TAPS = np.array([4, 5, 7, 8])
_WORD = 32  # The bits in a uint32.
_SYMMETRIES = ("mirror", "half_turn", "diagonal")
_HEADROOM = 1.125  # Over the fullest of the batches that were counted.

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


def symmetries_in(augmentations: Sequence[str]) -> tuple[str, ...]:
    """Returns those augmentations that mirror or turn the panels."""
    return tuple(name for name in _SYMMETRIES if name in augmentations)


def views_of(
    panels: Real[np.ndarray, "*batch side side"], symmetries: Sequence[str]
) -> Iterator[Real[np.ndarray, "*batch side side"]]:
    """Yields all that these augmentations can make of panels, in the order that `augment` uses."""
    for choices in itertools.product((False, True), repeat=len(symmetries)):
        chosen = set(itertools.compress(symmetries, choices))
        view = panels
        if "diagonal" in chosen:
            view = view.swapaxes(-1, -2)
        if "half_turn" in chosen:
            view = view[..., ::-1, ::-1]
        if "mirror" in chosen:
            view = view[..., ::-1]
        yield view


class PatchTables(flax.struct.PyTreeNode):
    """Stands for a split's array of panels. Indexed by rows, it gives their exact pixels.

    Attributes:
      numbers: The last layer's patch at each position. The views are the ways in which
        training may mirror or turn a problem, and the first is the problem as it is.
      tables: Each layer's patches, as nine grey values, or as nine rows of the table before.
      capacity: How many patches of each layer a group of problems may have. XLA needs fixed
        shapes.
    """

    numbers: Integer[Any, "problem panel view row column"]
    tables: tuple[Integer[Any, "_patches 9"], ...]
    side: int = flax.struct.field(pytree_node=False)
    capacity: tuple[int, ...] = flax.struct.field(pytree_node=False, default=())

    def __getitem__(self, rows: Any) -> UInt8[Array, "batch panel side side"]:
        grid = self.numbers[rows, :, 0]
        for table in reversed(self.tables):
            own = _look_up(jnp.asarray(table), grid)[..., _OWN_TAPS]
            grid = rearrange(own, "... row column (y x) -> ... (row y) (column x)", y=2)
        return grid[..., : self.side, : self.side]

    def counts(self, groups: Integer[np.ndarray, "group problem"]) -> np.ndarray:
        """Returns the distinct patches in groups of rows, as (group, layer). Views are random."""
        numbers, tables = jax.device_get((self.numbers, self.tables))
        views = np.random.default_rng(0).integers(numbers.shape[2], size=groups.shape)
        counts = np.zeros((len(groups), len(tables)), int)
        for group, rows in enumerate(groups):
            taps = numbers[rows, :, views[group]]
            for layer, table in reversed(list(enumerate(tables))):
                is_used = np.zeros(len(table), bool)
                is_used[taps[taps != PADDING]] = True
                taps = table[np.flatnonzero(is_used)]
                counts[group, layer] = len(taps)
        return counts

    def sized_for(self, groups: Integer[np.ndarray, "group problem"]) -> "PatchTables":
        """Returns the same with a capacity that groups of rows like these will hardly exceed."""
        most = _HEADROOM * self.counts(groups).max(axis=0)
        return self.replace(capacity=tuple(_rounded_up(int(x)) for x in most))

    def select(
        self, numbers: Integer[Array, "batch panel view row column"], groups: int
    ) -> tuple[Patches, Bool[Array, ""]]:
        """Returns the patches of a batch's first view, and whether they exceed the capacity.

        If they do, they are incomplete, and the batch must be taken as pixels.
        """
        pattern = "(group problem) panel r c -> group problem panel (r c)"
        grouped = rearrange(numbers[:, :, 0], pattern, group=groups)
        with jax.named_scope("select"):
            layers, positions, is_over = jax.vmap(self._select)(grouped)
        return Patches(layers, positions, self.side), is_over.any()

    def _select(self, numbers: Array) -> tuple[tuple[Layer, ...], Array, Array]:
        """Goes from the last layer down, and renumbers what is in use from 0."""
        layers: list[Layer] = []
        used, positions, is_over = _compact(numbers, len(self.tables[-1]), self.capacity[-1])
        uses = add_at(jnp.zeros(self.capacity[-1]), positions, 1.0)
        for layer in range(len(self.tables) - 1, 0, -1):
            taps, capacity = _look_up(self.tables[layer], used, PADDING), self.capacity[layer - 1]
            used, rows, is_too_full = _compact(taps, len(self.tables[layer - 1]), capacity)
            layers.append(Layer(rows, uses))
            uses = add_at(jnp.zeros(capacity), rows[:, _OWN_TAPS], jnp.expand_dims(uses, 1))
            is_over |= is_too_full
        layers.append(Layer(_look_up(self.tables[0], used), uses))
        return tuple(reversed(layers)), positions, is_over


def take(data: Batch, rows: Integer[Array | np.ndarray, " batch"]) -> Batch:
    """Returns rows of a split on the device. Under `jit`, pixels that go unused cost nothing."""
    batch = jax.tree.map(lambda x: x[rows], data, is_leaf=_is_compact)
    if tables := sized_tables(data):
        batch[NUMBERS] = tables.numbers[rows]
    return batch


def sized_tables(data: Batch) -> PatchTables | None:
    """Returns a split's tables, if it has any and they have a capacity."""
    panels = data.get("panels")
    return panels if isinstance(panels, PatchTables) and panels.capacity else None


def as_pixels(data: Batch) -> Batch:
    """Returns the same split, whose batches then have only pixels. Those are never too many."""
    tables = sized_tables(data)
    return data | {"panels": tables.replace(capacity=())} if tables else data


def _is_compact(entry: Any) -> bool:
    return isinstance(entry, (Tiles, PatchTables))


def _rounded_up(count: int) -> int:
    """Returns a larger number with many factors of 2, so that a GPU splits products evenly."""
    unit = max(2 ** count.bit_length() // 32, 128)
    return (count // unit + 1) * unit


def _compact(numbers: Array, size: int, capacity: int) -> tuple[Array, Array, Array]:
    """Returns the distinct numbers, each number's place among them, and whether they are too many.

    The numbers are below `size`. `PADDING` stays as it is, and fills the spare capacity.
    """
    options: dict[str, Any] = {"mode": "drop", "wrap_negative_indices": False}
    padded_size = math.ceil(size / _WORD) * _WORD
    # Most numbers recur. A GPU has instructions for the `max` and `min` of such writes in 32 bits.
    # It takes longer to `set`, and several times as long for bytes.
    is_used = jnp.zeros(padded_size, jnp.uint32).at[numbers].max(1, **options)
    # A table may have millions of rows, so the running count takes a word of them at a time.
    bits = jnp.arange(_WORD, dtype=jnp.uint32).reshape(1, _WORD)
    words = (is_used.reshape(-1, _WORD) << bits).sum(1, dtype=jnp.uint32)
    ends = jnp.cumsum(jnp.bitwise_count(words), dtype=jnp.int32)
    word, bit = jnp.divmod(numbers.astype(jnp.uint32), _WORD)
    places = _look_up(ends, word, PADDING) - jnp.bitwise_count(_look_up(words, word) >> bit)
    used = jnp.full(capacity, PADDING).at[places].min(numbers, **options)
    return used, places, ends[-1] >= capacity


def _look_up(table: Array, rows: Integer[Array | np.ndarray, "..."], missing: int = 0) -> Array:
    """Returns rows of a table, and `missing` for `PADDING`."""
    return table.at[rows].get(mode="fill", fill_value=missing, wrap_negative_indices=False)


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
