"""What a shift, a turn or a mirroring of a whole layer does to its place, or to its parts.

These are no rules of ours. But a person who sees a change just once may well read it as one.
"""

import functools
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from data_builders.figures.figure import Figure, Points, around
from data_builders.figures.matrices import Move

_SAME_PLACE = 0.02  # In a cell's units.
_SAME_PART = 0.25  # In a pattern's radii. A small figure's centroid is not quite on its slot.


def moves_of_places(places: Sequence[complex]) -> list[Move]:
    """Returns the shifts from one place to another, and the turns and mirrorings of their track."""
    points = np.array(places)
    points = points - points.mean()
    images = [points + shift for shift in np.unique(np.subtract.outer(points, points).round(6))]
    images += [change(points) for change in _symmetries()]
    moves: list[Move] = []
    for image in images:
        starts, stops = np.nonzero(abs(np.subtract.outer(image, points)) < _SAME_PLACE)
        moves.append(dict(zip(starts.tolist(), stops.tolist(), strict=True)).get)
    return moves


def moves_of_parts(parts: Sequence[Figure]) -> list[Move]:
    """Returns the turns and mirrorings that take each part to another, as changes of a set."""

    def moments(change: Callable[[Points], Points]) -> np.ndarray:
        """The second tells apart lines that cross at the centre."""
        outlines = (change(np.concatenate(part.pieces)) for part in parts)
        return np.array([[points.mean(), (points**2).mean() / 2] for points in outlines])

    own, moves = moments(np.asarray), []
    for change in _symmetries():
        distances = abs(moments(change)[:, None] - own[None]).max(axis=-1)
        order = distances.argmin(axis=1).tolist()
        if distances.min(axis=1).max() < _SAME_PART and len(set(order)) == len(parts):
            moves.append(order)
    return [functools.partial(_reordered, order) for order in moves]


def _symmetries() -> Iterator[Callable[[Points], Points]]:
    """Yields the two mirrorings, and the turns by eighths and by sixths."""
    yield np.conj
    yield lambda points: -points.conj()
    for turn in (*around(8, 0)[1:], *around(6, 0)[[1, 2, 4, 5]]):
        yield functools.partial(np.multiply, turn)


def _reordered(order: Sequence[int], level: int) -> int:
    return sum(2**stop for start, stop in enumerate(order) if level >> start & 1)
