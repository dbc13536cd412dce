"""Guesses where a layer's figures stand in the missing cell. A place is a complex number."""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np
from jaxtyping import Complex, Float, Integer

from scl_jax.core.geometry import Geometry
from scl_jax.inference.collage.extrapolation import (
    NOMINAL,
    NUMBER,
    ORDERED,
    Guess,
    carry_over,
    embedded,
    extrapolate,
)
from scl_jax.inference.collage.set_rules import rules_on_sets
from scl_jax.models.scl_open.segmentation import SIDE

Places = Complex[np.ndarray, " _copy"]

TOLERANCE = 1.6  # In pixels.

MIDDLE = (SIDE - 1) / 2 * (1 + 1j)
_ONE_COPY = 10  # What one more copy is, in tolerances.
_MOST_COPIES, _MOST_COLUMNS = 16, 6
_WORST_MISFIT = 5.0
_SET_RULE, _ANY_PLACES = 6.0, 14.0  # What each costs.


def counts_after(geometry: Geometry, counts: Integer[np.ndarray, " cell"]) -> list[Guess]:
    """Guesses the number of copies, given that of every cell."""
    guesses = extrapolate(
        geometry, np.arange(len(counts)), _ONE_COPY * counts[:, None] * 1.0, NUMBER
    )
    found = [Guess(0.7 * x.cost, round(x.value @ counts), x.has_rule) for x in guesses]
    return [x for x in found if not x.has_rule or 0 <= x.value <= _MOST_COPIES]


def places_after(
    geometry: Geometry, cells: Integer[np.ndarray, " cell"], places: Sequence[Places], count: int
) -> list[Guess]:
    """Guesses the places of so many copies, given those in some cells."""
    counts = np.array([len(x) for x in places])
    if (counts == count).all():
        guesses = list(_shifted(geometry, cells, places))
        if guesses[0].cost > 8 or geometry.cells == 4:
            guesses += _moved(geometry, cells, places)
        return sorted(guesses, key=_cost)
    is_alike = np.equal.outer(counts, counts)
    gaps = _gaps(places, places)
    # Where the number settles the places, they need no rule of their own.
    unsettled = float(((gaps**2 / 8).clip(max=_WORST_MISFIT) * is_alike).max(axis=1).sum())
    unsettled = min(unsettled, _ANY_PLACES)
    guesses = [Guess(unsettled, x, unsettled < _WORST_MISFIT) for x in places if len(x) == count]
    if not guesses:
        guesses = [
            x._replace(cost=min(x.cost + unsettled, _ANY_PLACES)) for x in _arranged(places, count)
        ]
    return guesses


def slots_after(geometry: Geometry, places: Sequence[Places]) -> list[Guess]:
    """Guesses which of some fixed places are filled, by a rule on sets. Every cell has an entry."""
    every = np.concatenate(places)
    is_near = abs(every[:, None] - every) < 2.5 * TOLERANCE
    slots = every[np.unique(is_near.argmax(axis=1))]
    is_in = np.array([(abs(slots[:, None] - x) < 2.5 * TOLERANCE).any(axis=1) for x in places]).T
    if len(slots) > _MOST_COPIES or (is_in.sum(axis=1) < 2).mean() > 0.25:
        return []
    cost = _SET_RULE + len(slots)
    fitting = [x for x in rules_on_sets(geometry, is_in) if x[1].any(axis=0).all()]
    return [Guess(cost + price, slots[holds[1]]) for price, holds in fitting]


def are_same(first: Places, second: Places) -> bool:
    """Returns whether two sets of places look the same."""
    return len(first) == len(second) and (not len(first) or bool(_apart(first, second) < 2.5))


def _cost(guess: Guess) -> float:
    return guess.cost


def _padded(places: Sequence[Places]) -> Complex[np.ndarray, "cell copy"]:
    return np.array([np.resize(x, max(map(len, places))) for x in places])


def _apart(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Returns the Hausdorff distance between sets of places, which lie along the last axis."""
    distances = abs(first[..., None] - second[..., None, :]) / TOLERANCE
    return np.maximum(distances.min(-1).max(-1), distances.min(-2).max(-1))


def _gaps(first: Sequence[Places], second: Sequence[Places]) -> Float[np.ndarray, "first second"]:
    return _apart(_padded(first)[:, None], _padded(second)[None])


def _shifted(geometry: Geometry, cells: np.ndarray, places: Sequence[Places]) -> Iterator[Guess]:
    """The same places recur, or a group of one form moves in a straight line."""
    every = np.array(places)
    centres = every.mean(axis=1)
    forms = every - centres[:, None]
    if _apart(forms, forms[-1]).max() < 2:
        values = np.c_[centres.real, centres.imag] / TOLERANCE
        for guess in extrapolate(geometry, cells, values, ORDERED):
            if _is_on_panel(moved := forms[-1] + guess.value @ centres):
                yield guess._replace(value=moved)
    else:
        points = embedded(_gaps(places, places).clip(max=_ONE_COPY))
        for guess in extrapolate(geometry, cells, points, NOMINAL):
            yield guess._replace(value=places[guess.value.argmax()])


def _is_on_panel(places: Places) -> bool:
    offsets = places - MIDDLE
    return bool(max(abs(offsets.real).max(), abs(offsets.imag).max()) < SIDE / 2)


def _moved(geometry: Geometry, cells: np.ndarray, places: Sequence[Places]) -> Iterator[Guess]:
    """The copies go round a track, are mirrored, or leave at one end and come back at the other."""
    every = np.array(places)
    if _apart(every, every[-1]).max() < 3:
        return
    prices, moved = map(np.array, zip(*_moves(every), strict=True))
    gaps = _apart(moved.swapaxes(0, 1)[:, None], every[None, :, None])
    misfits = (gaps**2 / 8).clip(max=_WORST_MISFIT).astype(np.float32)
    is_pair, is_source = np.ones((len(cells),) * 2, bool), np.ones(len(cells), bool)
    for guess in carry_over(geometry, cells, misfits, is_pair, prices, is_source):
        source, move = guess.value
        if np.isfinite(guess.cost) and _is_on_panel(moved[move, source]):
            yield Guess(guess.cost + 2, moved[move, source])


def _moves(places: Complex[np.ndarray, "cell copy"]) -> Iterator[tuple[float, np.ndarray]]:
    """Yields the price of each way to move, and where it takes the places."""
    yield 0, places
    ends = [(x.min(), x.max()) for x in (places.real, places.imag)]
    for price, centre in ((1.5, MIDDLE), (2, complex(*np.mean(ends, axis=1)))):
        offsets = places - centre
        yield price, centre + offsets.conj()
        yield price, centre - offsets.conj()
        for degrees in sorted({*range(30, 360, 30), *range(45, 360, 45), *range(72, 360, 72)}):
            turned = offsets * np.exp(1j * np.radians(degrees))
            yield price + (degrees % 90 > 0) / 2, centre + turned
            if degrees % 90 == 45:  # The track is a square.
                yield price + 0.5, centre + turned * _reach(offsets) / _reach(turned)
    for steps in itertools.product(*(_steps(x) for x in (places.real, places.imag))):
        yield 2, steps[0] + 1j * steps[1]


def _reach(offsets: np.ndarray) -> np.ndarray:
    return np.maximum(abs(offsets.real), abs(offsets.imag)) + 1e-6


def _steps(along: Float[np.ndarray, "cell copy"]) -> Iterator[np.ndarray]:
    """Yields where each number of steps along an axis leads, if its ends are joined."""
    yield along
    gaps = np.diff(np.sort(along, axis=None))
    if (gaps > 4 * TOLERANCE).any():
        stops = min(round(np.ptp(along) / gaps[gaps > 4 * TOLERANCE].min()), _MOST_COLUMNS) + 1
        step = np.ptp(along) / (stops - 1)
        start = along.min() - step / 2
        yield from (start + (along - start + k * step) % (stops * step) for k in range(1, stops))


def _arranged(places: Sequence[Places], count: int) -> list[Guess]:
    """Sets out a number of copies that no cell has, in the patterns that fit the other numbers."""
    known = {len(x): x for x in places}
    found, guesses = np.concatenate([*known.values()]), []
    for *seen, wanted in zip(*map(_patterns, [*known, count]), strict=True):
        *seen, wanted = _fitted([*seen, wanted], np.concatenate(seen), found)
        gaps = np.array([_apart(x, y) for x, y in zip(seen, known.values(), strict=True)])
        cost = float(2 * np.log1p(gaps**2).mean()) + 4 * (not _is_on_panel(wanted))
        guesses.append(Guess(cost, wanted, has_rule=bool(gaps.max() < 3)))
    return sorted(guesses, key=_cost)


def _fitted(patterns: Sequence[Places], units: Places, found: Places) -> list[Places]:
    """Moves and stretches patterns by what gives some of their places the moments of others."""
    old, new = (np.array([x.real.std(), x.imag.std()]) for x in (units, found))
    across, down = np.where(old > 1e-3, new / old.clip(1e-3), new.max() / max(old.max(), 1e-3))
    offsets = [x - units.mean() for x in patterns]
    return [found.mean() + across * x.real + 1j * down * x.imag for x in offsets]


def _patterns(count: int) -> Iterator[Places]:
    """Yields the usual ways to set out so many copies, always in the same order."""
    number = np.arange(count)
    for columns in (3, 2, 4, 1, 5, _MOST_COLUMNS):
        rows = -(-count // columns)
        yield number % columns + 1j * (number // columns)
        lengths = [(count + row) // rows for row in range(rows)]
        for own in (lengths, lengths[::-1]):
            lines = [
                np.arange(x) - (x - 1) / 2 + 1j * (k - (rows - 1) / 2) for k, x in enumerate(own)
            ]
            yield np.concatenate(lines)
    yield -1j * np.exp(2j * np.pi * number / count) * (count > 1)
    for stops, way in itertools.product((4, 8), (1, -1)):
        for start in range(8):
            ring = np.exp(2j * np.pi * (start / 8 + way * number / stops))
            yield from (ring, ring / _reach(ring))
