"""The rules that an attribute may follow.

A rule sees an attribute's levels as *lines*: the rows, the columns or the diagonals of the matrix.
The missing cell is always the last of the last line. Each rule is written twice. The generator
uses only `impose`, and the checker only `holds`, so that a slip in one shows against the other.
"""

import functools
import itertools
from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Integer
from numpy.random import Generator

from data_builders.figures.chance import pick
from scl_jax.core.geometry import Geometry
from scl_jax.core.wording import in_words

Lines = Integer[np.ndarray, "line cell"]

# What an attribute's levels mean.
NOMINAL = "nominal"  # They only differ, like outlines.
ORDERED = "ordered"  # They rise in even steps, like sizes.
CYCLIC = "cyclic"  # The first comes after the last, like angles.
NUMBER = "number"  # They count something.
SET = "set"  # Each binary digit says whether a part is there.
KINDS = (NOMINAL, ORDERED, CYCLIC, NUMBER, SET)

# The order is that of the label `rules`. A diagonal falls or rises to the right, and wraps round.
DIRECTIONS = ("rows", "columns", "falling", "rising", "both")


class Scale(NamedTuple):
    """The levels of one attribute of one layer, and which of `KINDS` they are."""

    kind: str
    levels: range

    @property
    def parts(self) -> int:
        """The number of parts of a set."""
        return len(self.levels).bit_length() - 1


class Rule:
    """Base class of the rules. A subclass gives `name`, `phrase`, `impose` and `holds`.

    Attributes:
      name: The name in `data.rules`, in the labels and in reports.
      phrase: What follows "Along each row,". In it, `{topic}` stands for such words as "the size
        of the star", `{layer}` for "the star", and `{cells}` for a line's length.
      kinds: Those of the attributes that it suits.
      directions: Those of `DIRECTIONS` in which it may hold. `both` is rows and columns at once.
      cells: The lengths that a line may have.
      weight: How often it is chosen, beside the other rules that suit an attribute.
    """

    name: str
    phrase: str
    kinds: Collection[str] = KINDS
    directions: Collection[str] = ("rows", "columns")
    cells: Collection[int] = range(2, 11)
    weight: float = 1

    def impose(self, lines: Lines, scale: Scale) -> Lines | None:
        """Changes any lines so that they follow the rule, and leaves those that already do.

        It must work out the very last cell from the others, since that is the missing one. It may
        write into `lines`. It may also give up, by returning None or levels out of range.
        """
        raise NotImplementedError

    def holds(self, lines: Lines, scale: Scale) -> bool:
        """Returns whether the lines follow the rule."""
        raise NotImplementedError

    def sample(self, rng: Generator, shape: tuple[int, ...], scale: Scale) -> Lines | None:
        """Returns random lines that follow the rule. It may give up, as `impose` may."""
        return self.impose(rng.integers(scale.levels.start, scale.levels.stop, shape), scale)

    def words(self, lines: Lines, variable: Any, layer: str) -> str:
        """Returns the phrase, for a layer with this name."""
        topic, cells = f"the {variable.attribute.noun} of {layer}", in_words(lines.shape[1])
        return self.phrase.format(topic=topic, layer=layer, cells=cells)


@functools.cache
def cells_along(direction: str, geometry: Geometry) -> tuple[Lines, ...]:
    """Returns the cells of each line. Only `both` has two such arrays."""
    rows, columns = geometry.row_cells(), geometry.column_cells()
    if direction in ("falling", "rising"):
        diagonals = geometry.diagonal_cells(1 if direction == "falling" else -1)
        return (diagonals[diagonals[:, -1].argsort()],)
    return {"rows": (rows,), "columns": (columns,), "both": (rows, columns)}[direction]


def directions_of(rule: Rule, geometry: Geometry) -> list[str]:
    """Returns those of a rule's directions whose lines are of a length that it takes."""
    return [
        direction
        for direction in rule.directions
        if all(cells.shape[1] in rule.cells for cells in cells_along(direction, geometry))
        # With two columns, the rising diagonals are the falling ones.
        if (direction, geometry.columns) != ("rising", 2) or "falling" not in rule.directions
    ]


def _different(rng: Generator, count: int, scale: Scale) -> Integer[np.ndarray, " count"]:
    """Returns levels, with repeats only if the scale has too few. None is the empty set."""
    first = 1 if scale.kind == SET else scale.levels.start
    levels = first + rng.permutation(scale.levels.stop - first)
    return levels[:count] if count <= len(levels) else rng.permutation(np.resize(levels, count))


def _parts_in(level: int) -> set[int]:
    return {part for part, digit in enumerate(reversed(f"{level:b}")) if digit == "1"}


class Constant(Rule):
    """Each line has a level of its own."""

    name, phrase, weight = "Constant", "{topic} stays the same", 0.9
    directions = ("rows", "columns", "falling", "rising")

    def impose(self, lines: Lines, scale: Scale) -> Lines:
        lines[:, 1:] = lines[:, :1]
        return lines

    def holds(self, lines: Lines, scale: Scale) -> bool:
        return all(len(set(line)) == 1 for line in lines.tolist())

    def sample(self, rng: Generator, shape: tuple[int, ...], scale: Scale) -> Lines:
        return _different(rng, shape[0], scale)[:, None].repeat(shape[1], axis=1)


class Distribute(Rule):
    """Each line has the same levels, each once."""

    name, phrase = "Distribute", "{topic} takes the same {cells} values in some order"
    cells = range(3, 6)

    def impose(self, lines: Lines, scale: Scale) -> Lines | None:
        first, *others = lines.tolist()
        if len(set(first)) < len(first):
            return None
        for line in others:
            unused = list(first)
            for cell, level in enumerate(line):
                line[cell] = level if level in unused else unused[0]
                unused.remove(line[cell])
        return np.array([first, *others])

    def holds(self, lines: Lines, scale: Scale) -> bool:
        contents = {frozenset(line) for line in lines.tolist()}
        return len(contents) == 1 and len(contents.pop()) == lines.shape[1]

    def sample(self, rng: Generator, shape: tuple[int, ...], scale: Scale) -> Lines | None:
        count, cells = shape
        if len(scale.levels) < cells:
            return None
        levels = _different(rng, cells, scale)
        if rng.random() < 0.6:  # Each line is the first, rolled on.
            starts = np.resize(rng.permutation(cells), count)
            return levels[np.add.outer(starts, np.arange(cells)) % cells]
        # Lines that merely repeat one another would not show that the order is free.
        orders = np.array(list(itertools.permutations(levels)))
        return orders[_different(rng, count, Scale(NOMINAL, range(len(orders))))]


class Alternation(Rule):
    """Each line goes back and forth between two levels."""

    name, phrase, weight = "Alternation", "{topic} goes back and forth between two values", 0.35
    cells = range(3, 11)

    def impose(self, lines: Lines, scale: Scale) -> Lines | None:
        if (lines[:, 0] == lines[:, 1]).any():
            return None
        return lines[:, np.arange(lines.shape[1]) % 2]

    def holds(self, lines: Lines, scale: Scale) -> bool:
        pairs = [(set(line[::2]), set(line[1::2])) for line in lines.tolist()]
        return all(len(even) == len(odd) == 1 and even != odd for even, odd in pairs)

    def sample(self, rng: Generator, shape: tuple[int, ...], scale: Scale) -> Lines:
        line, cell = np.indices(shape)
        if shape[1] == 3 or rng.random() < 0.5:  # Three cells are too few to show a pair each.
            return _different(rng, 2, scale)[(line + cell) % 2]
        return np.array([_different(rng, 2, scale) for _ in range(shape[0])])[line, cell % 2]


class Progression(Rule):
    """The level takes one and the same step from each cell to the next.

    So a figure grows, darkens or fills, or turns, moves or is mirrored.
    """

    name, phrase, weight = "Progression", "{topic} changes by the same step", 3
    kinds = (ORDERED, CYCLIC, NUMBER)
    directions = ("rows", "columns", "both")

    def impose(self, lines: Lines, scale: Scale) -> Lines | None:
        step = lines[0, 1] - lines[0, 0]
        if step == 0:
            return None
        lines = lines[:, :1] + step * np.arange(lines.shape[1])[None]
        return lines % len(scale.levels) if scale.kind == CYCLIC else lines

    def holds(self, lines: Lines, scale: Scale) -> bool:
        steps = {b - a for line in lines.tolist() for a, b in itertools.pairwise(line)}
        if scale.kind == CYCLIC:
            steps = {step % len(scale.levels) for step in steps}
        return len(steps) == 1 and steps != {0}

    def sample(self, rng: Generator, shape: tuple[int, ...], scale: Scale) -> Lines | None:
        count, cells = shape
        step = pick(rng, (1, -1, 2, -2), (4, 3, 1, 1))
        span = 0 if scale.kind == CYCLIC else abs(step) * (cells - 1)
        if span >= len(scale.levels):
            return None
        lowest = _different(rng, count, Scale(ORDERED, scale.levels[: len(scale.levels) - span]))
        starts = lowest + span if step < 0 else lowest
        lines = starts[:, None] + step * np.arange(cells)[None]
        return self.impose(lines % scale.levels.stop, scale)

    def words(self, lines: Lines, variable: Any, layer: str) -> str:
        step, count = int(lines[0, 1] - lines[0, 0]), len(variable.scale.levels)
        if variable.scale.kind == CYCLIC:  # It takes the shorter way round.
            step = count // 2 - (count // 2 - step) % count
        return variable.attribute.change(variable.values, variable.scale, step, layer)


class Sum(Rule):
    """The last number of each line is the sum of the others."""

    name, phrase = "Sum", "{topic} in the last cell is the sum of the others"
    kinds, cells, weight = (NUMBER,), (3, 4), 2

    def impose(self, lines: Lines, scale: Scale) -> Lines:
        lines[:, -1] = lines[:, :-1].sum(axis=1)
        return lines

    def holds(self, lines: Lines, scale: Scale) -> bool:
        return all(2 * line[-1] == sum(line) for line in lines.tolist())

    def sample(self, rng: Generator, shape: tuple[int, ...], scale: Scale) -> Lines:
        # Cutting a row of things in several places gives numbers whose sum is not too large.
        count, cells = shape
        cuts = np.sort([_different(rng, cells - 1, scale) for _ in range(count)], axis=1)
        return np.column_stack([np.diff(cuts, axis=1, prepend=0), cuts[:, -1]])


class Difference(Rule):
    """The last number of each line is the first, less the others."""

    name, phrase = "Difference", "{topic} in the last cell is that in the first, less the rest"
    kinds, cells, weight = (NUMBER,), (3, 4), 2

    def impose(self, lines: Lines, scale: Scale) -> Lines:
        lines[:, -1] = lines[:, 0] - lines[:, 1:-1].sum(axis=1)
        return lines

    def holds(self, lines: Lines, scale: Scale) -> bool:
        return all(first == sum(rest) for first, *rest in lines.tolist())

    def sample(self, rng: Generator, shape: tuple[int, ...], scale: Scale) -> Lines:
        return Sum().sample(rng, shape, scale)[:, ::-1]


class _Logic(Rule):
    """The last set of each line comes from the others."""

    cells: Collection[int] = (3, 4)
    kinds, weight = (SET,), 2.5
    _TRIES = 16  # Of lines, for each that is needed.

    def combine(self, others: Lines) -> Integer[np.ndarray, " line"]:
        """Returns the last set of each line."""
        raise NotImplementedError

    def impose(self, lines: Lines, scale: Scale) -> Lines:
        lines[:, -1] = self.combine(lines[:, :-1])
        return lines

    def sample(self, rng: Generator, shape: tuple[int, ...], scale: Scale) -> Lines | None:
        """A line shows its rule only if its sets all differ. Now and then the last is empty."""
        count, cells = shape
        lines = self.impose(rng.integers(1, scale.levels.stop, (self._TRIES * count, cells)), scale)
        least = 0 if rng.random() < 0.15 else 1
        telling = [x for x in lines.tolist() if len(set(x)) == cells and x[-1] >= least]
        return np.array(telling[:count]) if len(telling) >= count else None


class Union(_Logic):
    """A part is in the last cell if it is in any other."""

    name, phrase = "Union", "the last cell has each part of {layer} that an earlier cell has"

    def combine(self, others: Lines) -> Integer[np.ndarray, " line"]:
        return np.bitwise_or.reduce(others, axis=1)

    def holds(self, lines: Lines, scale: Scale) -> bool:
        sets = [list(map(_parts_in, line)) for line in lines.tolist()]
        return all(last == set.union(*others) for *others, last in sets)


class Intersection(_Logic):
    """A part is in the last cell if it is in all the others."""

    name = "Intersection"
    phrase = "the last cell has just the parts of {layer} that the earlier cells share"

    def combine(self, others: Lines) -> Integer[np.ndarray, " line"]:
        return np.bitwise_and.reduce(others, axis=1)

    def holds(self, lines: Lines, scale: Scale) -> bool:
        sets = [list(map(_parts_in, line)) for line in lines.tolist()]
        return all(last == set.intersection(*others) for *others, last in sets)


class ExclusiveOr(_Logic):
    """A part is in the third cell if it is in just one of the first two."""

    name, cells, weight = "ExclusiveOr", (3,), 3.5
    phrase = "the last cell has the parts of {layer} that are in just one of the first two"

    def combine(self, others: Lines) -> Integer[np.ndarray, " line"]:
        return others[:, 0] ^ others[:, 1]

    def holds(self, lines: Lines, scale: Scale) -> bool:
        sets = [list(map(_parts_in, line)) for line in lines.tolist()]
        return all(c == (a | b) - (a & b) for a, b, c in sets)


class Removal(_Logic):
    """The difference of sets: a part is in the last cell if it is in the first alone."""

    name = "Removal"
    phrase = "the last cell has the parts of {layer} that only the first cell has"

    def combine(self, others: Lines) -> Integer[np.ndarray, " line"]:
        return others[:, 0] & ~np.bitwise_or.reduce(others[:, 1:], axis=1)

    def holds(self, lines: Lines, scale: Scale) -> bool:
        sets = [list(map(_parts_in, line)) for line in lines.tolist()]
        return all(last == first.difference(*between) for first, *between, last in sets)


class Partition(Rule):
    """Each line holds every part, once."""

    name, phrase = "Partition", "every part of {layer} is in exactly one cell"
    kinds, cells, weight = (SET,), (3, 4), 2

    def impose(self, lines: Lines, scale: Scale) -> Lines:
        unused = np.full(len(lines), scale.levels[-1])
        for cell in range(lines.shape[1] - 1):
            lines[:, cell] &= unused
            unused ^= lines[:, cell]
        lines[:, -1] = unused
        return lines

    def holds(self, lines: Lines, scale: Scale) -> bool:
        found = [sorted(part for x in line for part in _parts_in(x)) for line in lines.tolist()]
        return all(parts == list(range(scale.parts)) for parts in found)

    def sample(self, rng: Generator, shape: tuple[int, ...], scale: Scale) -> Lines:
        count, cells = shape
        homes = rng.integers(cells, size=(count, scale.parts))  # The cell of each part.
        homes[:, :cells] = np.arange(min(cells, scale.parts))[None]  # No cell is left empty.
        is_there = rng.permuted(homes, axis=1)[:, None] == np.arange(cells)[None, :, None]
        return is_there @ 2 ** np.arange(scale.parts)


class SameChange(Rule):
    """From each cell to the next, every line gains and loses the same parts."""

    name = "SameChange"
    phrase = "the same parts of {layer} appear or vanish"
    kinds, cells, weight = (SET,), range(2, 5), 2

    def impose(self, lines: Lines, scale: Scale) -> Lines | None:
        changing = np.bitwise_or.reduce(lines[0] ^ lines[0, 0])
        if not changing:
            return None
        return (lines[:, :1] & ~changing) | (lines[:1] & changing)

    def holds(self, lines: Lines, scale: Scale) -> bool:
        first, *others = (
            [(b - a, a - b) for a, b in itertools.pairwise(map(_parts_in, line))]
            for line in lines.tolist()
        )
        return any(map(any, first)) and all(changes == first for changes in others)

    def sample(self, rng: Generator, shape: tuple[int, ...], scale: Scale) -> Lines | None:
        lines = rng.integers(scale.levels.stop, size=shape)
        for cell, part in zip(range(1, shape[1]), rng.permutation(scale.parts), strict=False):
            lines[0, cell:] = lines[0, cell - 1] ^ 2**part
        changed = self.impose(lines, scale)
        if changed is None or not changed.all():  # An empty cell would suggest that all vanish.
            return None
        return changed if len(set(changed[:, 0].tolist())) == shape[0] else None


# The order is that of the label `rules`.
BUILT_IN_RULES: tuple[Rule, ...] = (
    Constant(),
    Distribute(),
    Alternation(),
    Progression(),
    Sum(),
    Difference(),
    Union(),
    Intersection(),
    ExclusiveOr(),
    Removal(),
    Partition(),
    SameChange(),
)
RULES: dict[str, Rule] = {rule.name: rule for rule in BUILT_IN_RULES}


def is_on(levels: Integer[np.ndarray, "*shape"], scale: Scale) -> bool:
    """Returns whether a scale has all these levels."""
    values = levels.ravel().tolist()
    return scale.levels.start <= min(values) and max(values) < scale.levels.stop
