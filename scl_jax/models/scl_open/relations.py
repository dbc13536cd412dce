"""The relations that an attribute may follow, and how well each fits.

Nearly every relation is a list of analogies: cell a is to b as c is to d. Two cells are equal if a
is to b as a is to itself, and c is the sum of a and b if nothing is to a as b is to c. An analogy's
error follows from the distances alone:

    |b - a - (d - c)|² = |a - b|² + |c - d|² + |a - c|² + |b - d|² - |a - d|² - |b - c|²
"""

import dataclasses
import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from scl_jax.core.geometry import Geometry

DIRECTIONS = ("rows", "columns", "falling", "rising")
UNKNOWN = -1.0  # The miss of a candidate in which a view is empty.
NOISE = 0.03  # Distances below this mean nothing.

Analogy = tuple[int, int, int, int]

_STEPS = {"rows": (0, 1), "columns": (1, 0), "falling": (1, 1), "rising": (1, -1)}
_dot = functools.partial(jnp.matmul, precision="highest")  # Squares nearly cancel.


@dataclasses.dataclass(frozen=True)
class Relation:
    """One kind of relation along one direction.

    Attributes:
      analogies: Of cells in reading order. The cell past the last stands for nothing.
      apart: The pairs of cells that must differ for it to say something.
      strength: About how many values of the context it predicts.
    """

    kind: str
    direction: str
    analogies: Sequence[Analogy] = ()
    apart: Sequence[tuple[int, int]] = ()
    strength: float = 0


class Fits(NamedTuple):
    """How well some relations hold. Each array's first axis is the relations.

    Attributes:
      relation: Its number, in the list of those that were tried.
      error: The mean error in the context, and `worst` is near the largest.
      contrast: The mean distance of the cells that should differ, and `least` is near the smallest.
      checks: The share of its analogies that the context shows.
      evidence: A rule of thumb for its worth, by which the best few are kept.
      miss: The error with each candidate, or `UNKNOWN`.
      rival: The most evidence that any relation has in this attribute.
      spread: The attribute's mean distance in the context, and `ties` the share that is near 0.
      turn: Where one cell is turned or mirrored into the next, by which of the angles.
    """

    relation: Any
    error: Any
    worst: Any
    contrast: Any
    least: Any
    checks: Any
    evidence: Any
    miss: Any
    rival: Any
    spread: Any
    ties: Any
    turn: Any

    @classmethod
    def of(cls, *fields: Any) -> "Fits":
        """Takes the fields up to `miss`, and leaves the others at 0."""
        return cls(*fields, *[jnp.zeros_like(fields[0])] * 4)

    def among(self, distances: Array, is_known: Array) -> "Fits":
        """Adds what holds for the attribute as a whole. Where many cells tie, much fits by luck."""
        context = len(distances)
        is_pair = jnp.outer(is_known[:context], is_known[:context]) * (1 - np.eye(context))
        gaps, shares = is_pair * distances[:, :context], is_pair / jnp.maximum(is_pair.sum(), 1)
        ties = (shares * jnp.exp(-((gaps / (0.15 * gaps.max() + NOISE)) ** 2))).sum()
        ones = jnp.ones_like(self.error)
        return self._replace(
            rival=self.evidence.max() * ones,
            spread=gaps.sum() / jnp.maximum(is_pair.sum(), 1) * ones,
            ties=ties * ones,
        )

    def best(self, count: int) -> "Fits":
        """Returns so many with the most evidence."""
        evidence, chosen = jax.lax.stop_gradient(self.evidence), []
        for _ in range(count):  # A sort and a gather would take longer.
            chosen.append(jnp.arange(len(evidence)) == evidence.argmax())
            evidence = jnp.where(chosen[-1], -jnp.inf, evidence)
        return Fits(*(_dot(jnp.array(chosen, jnp.float32), x) for x in self))


def joined(*fits: Fits) -> Fits:
    """Returns all their relations in turn."""
    return Fits(*map(jnp.concatenate, zip(*fits, strict=True)))


def lines_of(geometry: Geometry) -> dict[str, list[list[int]]]:
    """Returns the cells of each line, by direction. The missing cell ends the last line."""
    cells = [geometry.row_cells(), geometry.column_cells(), geometry.diagonal_cells(1)]
    if geometry.columns > 2:
        cells.append(geometry.diagonal_cells(-1))
    by_last = [sorted(x.tolist(), key=max) for x in cells]
    return dict(zip(DIRECTIONS, by_last, strict=False))


@functools.cache
def relations_of(geometry: Geometry) -> list[Relation]:
    """Returns the relations of distances. The last three are no lists of analogies."""
    others = [Relation("Distribute", way, strength=4) for way in DIRECTIONS[:2]]
    return [
        *_equalities(geometry),
        *_progressions(geometry),
        *_analogies(geometry, itertools.combinations),
        *_sums(geometry),
        *others,
        Relation("Familiar", ""),
    ]


@functools.cache
def changes_of(geometry: Geometry) -> list[Relation]:
    """Returns the relations of turns and mirrorings, which can be seen only from a to b."""
    return [*_progressions(geometry), *_analogies(geometry, itertools.permutations)]


def _equalities(geometry: Geometry) -> Iterator[Relation]:
    for way, lines in lines_of(geometry).items():
        same = [pair for line in lines for pair in itertools.combinations(line, 2)]
        apart = [x for x in itertools.combinations(range(geometry.cells), 2) if x not in same]
        yield Relation("Constant", way, [(a, b, a, a) for a, b in same], apart, 5)
        if way in DIRECTIONS[:2] and len(lines[0]) > 2:
            same = [pair for line in lines for pair in zip(line, line[2:], strict=False)]
            apart = [pair for line in lines for pair in itertools.pairwise(line)]
            yield Relation("Alternation", way, [(a, b, a, a) for a, b in same], apart, 2)


def _progressions(geometry: Geometry) -> Iterator[Relation]:
    """A progression takes the same step everywhere. An even line has a step of its own."""
    for way in DIRECTIONS[:3]:
        down, across = _STEPS[way]
        starts = geometry.row_cells()[: geometry.rows - down, : geometry.columns - across]
        steps = [(a, a + down * geometry.columns + across) for a in starts.ravel().tolist()]
        if len(steps) < 2:
            continue
        *given, last = steps
        analogies = [(*x, *y) for x, y in itertools.combinations(given[-5:], 2)]
        analogies += [(*x, *y) for x, y in itertools.pairwise(given[:-4])]
        analogies += [(*x, *last) for x in given]
        yield Relation("Progression", way, analogies, steps, min(len(given) - 1, 4) + 0.5)
        lines = lines_of(geometry)[way]
        if way != "falling" and len(lines[0]) > 2:
            threes = [x for line in lines for x in zip(line, line[1:], line[2:], strict=False)]
            yield Relation("Even", way, [(a, b, b, c) for a, b, c in threes], steps, 2)


def _analogies(geometry: Geometry, pairs: Any) -> Iterator[Relation]:
    """Each line of one direction changes as the others do. Lines wrap round."""
    if geometry.cells == 4:  # That is the progression.
        return
    ways = DIRECTIONS if geometry.rows == geometry.columns else DIRECTIONS[:2]
    cells = geometry.row_cells()
    for along, across in pairs(ways, 2):
        shifts = np.array(
            [(0, 0), _STEPS[along], _STEPS[across], np.add(_STEPS[along], _STEPS[across])]
        )
        corners = [np.roll(cells, -shift, (0, 1)).ravel().tolist() for shift in shifts]
        analogies = list(zip(*corners, strict=True))
        apart = [x[:2] for x in analogies]
        if pairs is itertools.combinations:
            apart += [x[::2] for x in analogies]
        yield Relation("Analogy", f"{along} {across}", analogies, apart, 2.5)


def _sums(geometry: Geometry) -> Iterator[Relation]:
    nothing = geometry.cells
    for way in DIRECTIONS[:2]:
        lines = lines_of(geometry)[way]
        if len(lines[0]) == 3:
            apart = [(a, c) for a, _, c in lines]
            yield Relation("Sum", way, [(nothing, a, b, c) for a, b, c in lines], apart, 3)
            yield Relation("Difference", way, [(b, a, nothing, c) for a, b, c in lines], apart, 3)


class _Table(NamedTuple):
    """Relations as arrays. Here the context's cells are followed by nothing, and then the missing.

    Attributes:
      given: The analogies within the context, and `asked` those whose last cell is the missing one.
      of_given: Which relation has each, as `of_asked` says of the others.
      apart: The pairs of context cells of each relation.
    """

    given: np.ndarray
    asked: np.ndarray
    of_given: np.ndarray
    of_asked: np.ndarray
    apart: np.ndarray
    strength: np.ndarray

    @classmethod
    def of(cls, relations: Sequence[Relation], context: int) -> "_Table":
        renumbered = np.r_[:context, context + 1, context]
        given, asked = [], []
        apart = np.zeros((len(relations), context, context), np.float32)
        for number, relation in enumerate(relations):
            own = [renumbered[list(x)].tolist() for x in relation.analogies]
            for a, b, c, d in own:
                forms = (a, b, c, d), (b, a, d, c), (c, d, a, b), (d, c, b, a)
                if context + 1 not in forms[0]:
                    given.append((number, a, b, c, d))
                else:
                    asked.append((number, *next(x for x in forms if x[-1] == context + 1)))
            if all(context + 1 in x for x in own):  # It checks only that a turn leads from a to b.
                given.append((number, *asked[-1][1:3], *asked[-1][1:3]))
            for pair in relation.apart:
                if max(pair) < context:
                    apart[number][pair] = 1
        one_hot = np.eye(len(relations), dtype=np.float32)
        first, second = np.array(given), np.array(asked)
        strength = np.array([x.strength for x in relations], np.float32)
        owners = one_hot[first[:, 0]].T, one_hot[second[:, 0]].T
        return cls(
            first[:, 1:], second[:, 1:], *owners, apart.reshape(len(relations), -1), strength
        )

    def fits(
        self, errors: Array, misses: Array, distances: Array, is_known: Array, has_candidate: Array
    ) -> Fits:
        """Sums up the analogies' errors, but for those with a cell that is not known."""
        context = len(distances)
        unknown = 1.0 - is_known
        is_shown = (np.eye(context + 1, dtype=np.float32)[self.given].sum(1) @ unknown == 0) * 1.0
        is_asked = (
            np.eye(context + 1, dtype=np.float32)[self.asked[:, :3]].sum(1) @ unknown == 0
        ) * 1.0
        shown, asked = self.of_given @ is_shown, self.of_asked @ is_asked
        is_pair = jnp.outer(is_known[:context], is_known[:context]).ravel() * 1.0
        pairs, gaps = self.apart @ is_pair, distances[:, :context].ravel()

        def mean(owners: np.ndarray, values: Array, count: Array) -> Array:
            return _dot(owners, values) / jnp.maximum(count, 1) + 1e-9

        error = mean(self.of_given, is_shown * errors, shown)
        worst = jnp.sqrt(jnp.sqrt(mean(self.of_given, is_shown * errors**4, shown)))
        contrast = mean(self.apart, is_pair * gaps, pairs)
        least = 1 / mean(self.apart, is_pair / (gaps + NOISE), pairs)
        checks = jnp.where(asked > 0, shown / self.of_given.sum(axis=1), 0)
        miss = _dot(self.of_asked, is_asked[:, None] * misses) / jnp.maximum(asked, 1)[:, None]
        return Fits.of(
            jnp.arange(len(error), dtype=jnp.float32),
            error,
            worst,
            contrast,
            jnp.minimum(least, contrast),
            checks,
            _evidence(error, contrast, checks, self.strength),
            jnp.where(has_candidate[None], miss, UNKNOWN),
        )


def _evidence(error: Array, contrast: Array, checks: Array, strength: Any) -> Array:
    evidence = checks * strength * jnp.log((contrast + NOISE) / (error + 0.1 * contrast + NOISE))
    return jnp.where(checks > 0, evidence, -99)


def _signs(analogies: np.ndarray, cells: int) -> np.ndarray:
    """Returns the weight of each squared distance in each analogy's squared error."""
    form = np.array([-1, 1, 1, -1], np.float32) @ np.eye(cells, dtype=np.float32)[analogies]
    return -0.5 * form[:, :, None] * form[:, None]


def fit_distances(
    geometry: Geometry,
    distances: Float[Array, "cell panel"],
    is_known: Bool[Array, " panel"],
    amounts: Float[Array, " panel"],
    has_amounts: Bool[Array, ""],
) -> Fits:
    """Tries one attribute on all relations. Returns the two best, and then `Familiar`."""
    context, relations = geometry.context, relations_of(geometry)
    table = _Table.of(relations[:-3], context)
    squares = jnp.concatenate([distances, amounts[None]]) ** 2
    to_nothing = jnp.append(amounts[:context] ** 2, 0)[:, None]
    within = jnp.concatenate([squares[:, :context], to_nothing], axis=1).ravel()
    given, asked = _signs(table.given, context + 1), _signs(table.asked, context + 2)
    errors = _dot(given.reshape(len(given), -1), within)
    misses = _dot(asked[:, :-1, :-1].reshape(len(asked), -1), within)[:, None]
    misses += _dot(2 * asked[:, -1, :-1], squares[:, context:])
    errors, misses = jnp.sqrt(abs(errors) + 1e-6), jnp.sqrt(abs(misses) + 1e-6)
    known = jnp.append(is_known[:context], has_amounts)
    fits = table.fits(errors, misses, distances, known, is_known[context:])

    lines = lines_of(geometry)
    for number in (-3, -2):
        cells = np.array(lines[relations[number].direction])
        if cells.shape[1] > 2:
            fits = joined(
                fits, _one(len(relations) + number, *_distributed(cells, distances, is_known))
            )
    familiar = _one(len(relations) - 1, *_familiar(distances, is_known))
    return joined(fits.best(2), familiar).among(distances, is_known)


def fit_changes(
    geometry: Geometry, changes: Float[Array, "cell panel turn"], is_known: Bool[Array, " panel"]
) -> Fits:
    """Returns the two best relations, where one turn or mirroring must take a to b and c to d."""
    context = geometry.context
    table = _Table.of(changes_of(geometry), context)
    squares = changes**2
    a, b, c, d = table.given.T
    errors = jnp.sqrt((squares[a, b] + squares[c, d]).min(axis=-1) / 2)
    known = jnp.append(is_known[:context], False)
    fits = table.fits(
        errors, jnp.zeros((len(table.asked), 1)), changes[..., 0], known, is_known[:1]
    ).best(2)

    # The candidates take the most time, so only the relations that were kept try them.
    slots = np.argsort(-table.of_asked, axis=1, kind="stable")[
        :, : int(table.of_asked.sum(axis=1).max())
    ]
    kept = jnp.rint(fits.relation).astype(int)
    a, b, c, _ = jnp.moveaxis(jnp.asarray(table.asked[slots])[kept], -1, 0)
    is_asked = jnp.take_along_axis(table.of_asked, slots, 1)[kept] * (
        known[a] & known[b] & known[c]
    )
    misses = jnp.sqrt((squares[a, b][:, :, None] + squares[:, context:][c]).min(axis=-1) / 2)
    miss = (is_asked[..., None] * misses).sum(axis=1) / jnp.maximum(
        is_asked.sum(axis=1, keepdims=True), 1
    )
    # Of the turns that look alike on a symmetric figure, the smallest is named.
    angles = np.linspace(0, np.pi, changes.shape[-1], endpoint=False, dtype=np.float32)
    turn = ((is_asked[..., None] * squares[a, b]).sum(axis=1) + 0.1 * np.sin(angles)[None]).argmin(
        axis=-1
    )
    fits = fits._replace(miss=jnp.where(is_known[None, context:], miss, UNKNOWN), turn=1.0 * turn)
    return fits.among(changes[..., 0], is_known)


def _one(relation: int, *fields: Array) -> Fits:
    return Fits.of(*(jnp.asarray(x, jnp.float32)[None] for x in (relation, *fields)))


def _distributed(cells: np.ndarray, distances: Array, is_known: Array) -> tuple[Array, ...]:
    """Each line has the same values: every cell has a twin in each whole line."""
    context, whole, last = len(distances), cells[:-1], cells[-1, :-1]
    known = is_known[:context]
    is_whole = known[whole].all(axis=1)
    to_lines = distances[whole].min(axis=1)  # By line and panel.
    is_other = np.array([~np.isin(np.arange(context), line) for line in whole])
    counts = is_other * is_whole[:, None] * known[None] * 1.0
    shown = jnp.maximum(counts.sum(), 1)
    error = (counts * to_lines[:, :context]).sum() / shown
    worst = (counts * to_lines[:, :context]).max()

    pairs = np.array([x for line in (*whole, last) for x in itertools.combinations(line, 2)]).T
    gaps, is_pair = distances[pairs[0], pairs[1]], known[pairs[0]] & known[pairs[1]]
    contrast = (is_pair * gaps).sum() / jnp.maximum(is_pair.sum(), 1)
    least = jnp.where(is_pair, gaps, contrast).min()

    to_last = jnp.minimum(distances[last].min(axis=0)[:context, None], distances[:, context:])
    left_over = to_last[whole].max(axis=1) * known[last].all()
    each = jnp.maximum(to_lines[:, context:], left_over)
    miss = (is_whole[:, None] * each).sum(axis=0) / jnp.maximum(is_whole.sum(), 1)
    checks = counts.sum() / is_other.sum()
    evidence = _evidence(error, (least + contrast) / 2, checks, 3.5)
    return (
        error,
        worst,
        contrast,
        least,
        checks,
        evidence,
        jnp.where(is_known[context:], miss, UNKNOWN),
    )


def _familiar(distances: Array, is_known: Array) -> tuple[Array, ...]:
    """Every value occurs more than once, as it does where nothing changes."""
    context = len(distances)
    known = is_known[:context]
    is_pair = known[:, None] & is_known[None] & ~np.eye(*distances.shape, dtype=bool)
    nearest = jnp.where(is_pair, distances, 9).min(axis=0)
    count = jnp.maximum(known.sum(), 2)
    error = (known * nearest[:context]).sum() / count
    gaps = (is_pair * distances)[:, :context]
    checks = known.mean() * (known.sum() > 1)
    miss = jnp.where(is_known[context:], nearest[context:], UNKNOWN)
    worst = (known * nearest[:context]).max()
    return error, worst, gaps.sum() / (count * (count - 1)), gaps.max(), checks, 0 * error, miss
