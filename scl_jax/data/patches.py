"""A split as its distinct patches, and the search for those of one batch, on the device."""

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

from scl_jax.data.split import Batch
from scl_jax.data.tiles import Tiles
from scl_jax.models.scl.fast.patch_encoder import PADDING, Layer, Patches, add_at

NUMBERS = "patch_numbers"  # In a batch: its rows of `PatchTables.numbers`.
# With a stride of 2, each position is one of these taps of exactly one patch above it.
_OWN_TAPS = np.array([4, 5, 7, 8])
_WORD = 32  # The bits in a uint32.
_SYMMETRIES = ("mirror", "half_turn", "diagonal")
_HEADROOM = 1.125  # Over the fullest of the batches that were counted.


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
    is_used = jnp.zeros(padded_size, jnp.uint8).at[numbers].set(1, **options)
    # A table may have millions of rows, so the running count takes a word of them at a time.
    bits = jnp.arange(_WORD, dtype=jnp.uint32).reshape(1, _WORD)
    words = (is_used.reshape(-1, _WORD) << bits).sum(1, dtype=jnp.uint32)
    ends = jnp.cumsum(jnp.bitwise_count(words), dtype=jnp.int32)
    word, bit = jnp.divmod(numbers.astype(jnp.uint32), _WORD)
    places = _look_up(ends, word, PADDING) - jnp.bitwise_count(_look_up(words, word) >> bit)
    used = jnp.full(capacity, PADDING).at[places].set(numbers, **options)
    return used, places, ends[-1] >= capacity


def _look_up(table: Array, rows: Integer[Array | np.ndarray, "..."], missing: int = 0) -> Array:
    """Returns rows of a table, and `missing` for `PADDING`."""
    return table.at[rows].get(mode="fill", fill_value=missing, wrap_negative_indices=False)
