"""How well each relation fits an attribute in the context, and by how much each candidate misses.

An analogy's error follows from the distances alone:

    |b - a - (d - c)|² = |a - b|² + |c - d|² + |a - c|² + |b - d|² - |a - d|² - |b - c|²
"""

import functools
import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from scl_jax.core.geometry import Geometry
from scl_jax.models.scl_open.relations import Relation, changes_of, lines_of, relations_of

KEPT = 2  # The relations of one attribute that go on to the network.
UNKNOWN = -1.0  # The miss of a candidate in which a view is empty.
NOISE = 0.03  # Distances below this mean nothing.
FAR = 9  # Past any distance that matters.

_dot = functools.partial(jnp.matmul, precision="highest")  # Squares nearly cancel.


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


def fit_distances(
    geometry: Geometry,
    distances: Float[Array, "cell panel"],
    is_known: Bool[Array, " panel"],
    amounts: Float[Array, " panel"],
    has_amounts: Bool[Array, ""],
) -> Fits:
    """Tries one attribute on all relations. Returns the best few, and then `Familiar`.

    An amount is a panel's distance from nothing, which only sums and differences need.
    """
    context, relations = geometry.context, relations_of(geometry)
    table = _Table.of([x for x in relations if x.analogies], context)
    squares = jnp.concatenate([distances, amounts[None]]) ** 2
    to_nothing = jnp.append(amounts[:context] ** 2, 0)[:, None]
    within = jnp.concatenate([squares[:, :context], to_nothing], axis=1).ravel()
    given, asked = _signs(table.given, context + 1), _signs(table.asked, context + 2)
    errors = _dot(given.reshape(len(given), -1), within)
    misses = _dot(asked[:, :-1, :-1].reshape(len(asked), -1), within)[:, None]
    misses += _dot(2 * asked[:, -1, :-1], squares[:, context:])

    is_known_cell = jnp.append(is_known[:context], has_amounts)
    fits = table.fits(jnp.sqrt(abs(errors) + 1e-6), distances, is_known_cell)
    counts = table.of_asked * _are_known(table.asked[:, :3], is_known_cell)[None]
    miss = _mean(counts, jnp.sqrt(abs(misses) + 1e-6))
    fits = fits._replace(miss=jnp.where(is_known[None, context:], miss, UNKNOWN))

    for number, relation in enumerate(relations):
        if relation.kind == "Distribute":
            lines = np.array(lines_of(geometry)[relation.direction])
            fits = joined(fits, _distributed(number, lines, distances, is_known))
    familiar = _familiar(len(relations) - 1, distances, is_known)
    return joined(fits.best(KEPT), familiar).among(distances, is_known)


def fit_changes(
    geometry: Geometry, changes: Float[Array, "cell panel turn"], is_known: Bool[Array, " panel"]
) -> Fits:
    """Returns the best few relations, where one turn or mirroring must take a to b and c to d."""
    context, squares = geometry.context, changes**2
    table = _Table.of(changes_of(geometry), context)
    a, b, c, d = table.given.T
    errors = jnp.sqrt((squares[a, b] + squares[c, d]).min(axis=-1) / 2)
    known = jnp.append(is_known[:context], False)
    fits = table.fits(errors, changes[..., 0], known).best(KEPT)

    # The candidates take the most time, so only the relations that were kept try them.
    most = int(table.of_asked.sum(axis=1).max())
    own_first = np.argsort(-table.of_asked, axis=1, kind="stable")[:, :most]
    kept = jnp.rint(fits.relation).astype(int)
    a, b, c, _ = jnp.moveaxis(jnp.asarray(table.asked[own_first])[kept], -1, 0)
    is_own = jnp.take_along_axis(table.of_asked, own_first, 1)[kept]
    counts = (is_own * (known[a] & known[b] & known[c]))[..., None]
    misses = jnp.sqrt((squares[a, b][:, :, None] + squares[:, context:][c]).min(axis=-1) / 2)
    miss = (counts * misses).sum(axis=1) / jnp.maximum(counts.sum(axis=1), 1)

    # Of the turns that look alike on a symmetric figure, the smallest is named.
    halves = np.linspace(0, np.pi, changes.shape[-1], endpoint=False, dtype=np.float32)
    turn = ((counts * squares[a, b]).sum(axis=1) + 0.1 * np.sin(halves)[None]).argmin(axis=-1)
    miss = jnp.where(is_known[None, context:], miss, UNKNOWN)
    return fits._replace(miss=miss, turn=turn.astype(jnp.float32)).among(changes[..., 0], is_known)


class _Table(NamedTuple):
    """Relations as arrays. After the context's cells comes nothing, and then the missing cell.

    Attributes:
      given: The analogies within the context.
      asked: Those that end in the missing cell.
      of_given: Which of the former each relation has, as `of_asked` says of the latter.
      apart: Which pairs of the context's cells each relation wants to differ.
    """

    given: np.ndarray
    asked: np.ndarray
    of_given: np.ndarray
    of_asked: np.ndarray
    apart: np.ndarray
    strength: np.ndarray

    @classmethod
    def of(cls, relations: Sequence[Relation], context: int) -> "_Table":
        missing = context + 1
        renumbered = np.r_[:context, missing, context]
        given, asked = [], []
        apart = np.zeros((len(relations), context, context), np.float32)
        for number, relation in enumerate(relations):
            own = [renumbered[list(x)].tolist() for x in relation.analogies]
            for a, b, c, d in own:
                forms = (a, b, c, d), (b, a, d, c), (c, d, a, b), (d, c, b, a)
                if missing in forms[0]:
                    asked.append((number, *next(x for x in forms if x[-1] == missing)))
                else:
                    given.append((number, a, b, c, d))
            if all(missing in x for x in own):  # It checks only that a turn leads from a to b.
                _, a, b, *_ = asked[-1]
                given.append((number, a, b, a, b))
            for pair in relation.apart:
                if max(pair) < context:
                    apart[number][pair] = 1
        one_hot = np.eye(len(relations), dtype=np.float32)
        first, second = np.array(given), np.array(asked)
        return cls(
            given=first[:, 1:],
            asked=second[:, 1:],
            of_given=one_hot[first[:, 0]].T,
            of_asked=one_hot[second[:, 0]].T,
            apart=apart.reshape(len(relations), -1),
            strength=np.array([x.strength for x in relations], np.float32),
        )

    def fits(self, errors: Array, distances: Array, is_known: Array) -> Fits:
        """Sums up the given analogies whose cells are all known. The misses are left at 0."""
        context = len(distances)
        is_shown = _are_known(self.given, is_known)
        is_pair = jnp.outer(is_known[:context], is_known[:context]).ravel().astype(jnp.float32)
        gaps = distances[:, :context].ravel()

        def mean(owners: np.ndarray, counts: Array, values: Array) -> Array:
            return _dot(owners, counts * values) / jnp.maximum(owners @ counts, 1) + 1e-9

        error = mean(self.of_given, is_shown, errors)
        worst = jnp.sqrt(jnp.sqrt(mean(self.of_given, is_shown, errors**4)))
        contrast = mean(self.apart, is_pair, gaps)
        least = jnp.minimum(1 / mean(self.apart, is_pair, 1 / (gaps + NOISE)), contrast)
        can_ask = self.of_asked @ _are_known(self.asked[:, :3], is_known) > 0
        checks = can_ask * (self.of_given @ is_shown) / self.of_given.sum(axis=1)
        evidence = _evidence(error, contrast, checks, self.strength)
        numbers = jnp.arange(len(error), dtype=jnp.float32)
        return Fits.of(numbers, error, worst, contrast, least, checks, evidence, 0 * numbers)


def _are_known(analogies: np.ndarray, is_known: Array) -> Float[Array, " analogy"]:
    members = np.eye(len(is_known), dtype=np.float32)[analogies].sum(axis=1)
    return (members @ (1.0 - is_known) == 0).astype(jnp.float32)


def _mean(counts: Array, values: Array) -> Array:
    return _dot(counts, values) / jnp.maximum(counts.sum(axis=1, keepdims=True), 1)


def _signs(analogies: np.ndarray, cells: int) -> np.ndarray:
    """Returns the weight of each squared distance in each analogy's squared error."""
    form = np.array([-1, 1, 1, -1], np.float32) @ np.eye(cells, dtype=np.float32)[analogies]
    return -0.5 * form[:, :, None] * form[:, None]


def _evidence(error: Array, contrast: Array, checks: Array, strength: Any) -> Array:
    evidence = checks * strength * jnp.log((contrast + NOISE) / (error + 0.1 * contrast + NOISE))
    return jnp.where(checks > 0, evidence, -99)


def _one(*fields: Any) -> Fits:
    return Fits.of(*(jnp.asarray(x, jnp.float32)[None] for x in fields))


def _distributed(number: int, lines: np.ndarray, distances: Array, is_known: Array) -> Fits:
    """Each line has the same values: every cell has a twin in each whole line."""
    context, given, last = len(distances), lines[:-1], lines[-1, :-1]
    known = is_known[:context]
    is_whole = known[given].all(axis=1)
    to_lines = distances[given].min(axis=1)  # By line and panel.
    is_other = np.array([~np.isin(np.arange(context), line) for line in given])
    counts = (is_other & is_whole[:, None] & known[None]).astype(jnp.float32)
    error = (counts * to_lines[:, :context]).sum() / jnp.maximum(counts.sum(), 1)
    worst = (counts * to_lines[:, :context]).max()
    checks = counts.sum() / is_other.sum()

    a, b = np.array([x for line in (*given, last) for x in itertools.combinations(line, 2)]).T
    gaps, is_pair = distances[a, b], known[a] & known[b]
    contrast = (is_pair * gaps).sum() / jnp.maximum(is_pair.sum(), 1)
    least = jnp.where(is_pair, gaps, contrast).min()
    evidence = _evidence(error, (least + contrast) / 2, checks, strength=3.5)

    # A candidate needs a twin, and must be the twin of the value that its line still lacks.
    to_last = jnp.minimum(distances[last].min(axis=0)[:context, None], distances[:, context:])
    left_over = to_last[given].max(axis=1) * known[last].all()
    each = jnp.maximum(to_lines[:, context:], left_over)
    miss = (is_whole[:, None] * each).sum(axis=0) / jnp.maximum(is_whole.sum(), 1)
    miss = jnp.where(is_known[context:], miss, UNKNOWN)
    return _one(number, error, worst, contrast, least, checks, evidence, miss)


def _familiar(number: int, distances: Array, is_known: Array) -> Fits:
    """Every value occurs more than once, as it does where nothing changes."""
    context, panels = distances.shape
    known = is_known[:context]
    is_pair = known[:, None] & is_known[None] & (np.eye(context, panels) == 0)
    nearest = jnp.where(is_pair, distances, FAR).min(axis=0)
    count, errors = jnp.maximum(known.sum(), 2), known * nearest[:context]
    gaps = (is_pair * distances)[:, :context]
    contrast, checks = gaps.sum() / (count * (count - 1)), known.mean() * (known.sum() > 1)
    miss = jnp.where(is_known[context:], nearest[context:], UNKNOWN)
    return _one(number, errors.sum() / count, errors.max(), contrast, gaps.max(), checks, 0, miss)
