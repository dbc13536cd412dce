"""Finds exactly where a puzzle's cells lie: by their frames, or else by their figures."""

import itertools
from typing import NamedTuple

import cv2
import numpy as np
from jaxtyping import Bool, Float

from scl_jax.core.odds import softmax
from scl_jax.core.panels import Picture
from scl_jax.pages import networks, plane
from scl_jax.pages.groups import FEWEST_CANDIDATES, Group
from scl_jax.pages.lattice import GUESSED, MEASURED, REGISTERED, Lattice, Marks, Slots
from scl_jax.pages.plane import UNIT, Corners, mapped, square_to
from scl_jax.pages.registration import FINE, Ink, shifts_within

_MEASUREMENTS, _REGISTRATIONS = 2, 3
_FRAMED = 0.4  # The least share of a block's edges that show.
_MARGIN, _MOST_GROWTH = 1 / 16, 1 / 4  # Of a cell's side.
_INK = 40  # In grey levels.


class Layout(NamedTuple):
    """Where a puzzle's cells lie in the picture.

    Attributes:
      corners: Of the inside of each frame: the matrix's, and then the candidates' in reading order.
      slots: Those of the candidates.
      is_framed: Whether the edges of the matrix's cells show, and those of any candidates.
      sides: The width and height of the cells of each, if all lay where the matrix does.
    """

    corners: Corners
    slots: Slots
    is_framed: list[bool]
    sides: list[np.ndarray]


def lay_out(grey: Picture, group: Group) -> Layout:
    """Returns the cells that best agree with the locator's, and with what the picture shows."""
    seen = group.candidates if len(group.candidates) else group.matrix
    slopes = plane.axes_of(seen[np.isfinite(seen).all((1, 2))])[:, (0, 1), (1, 0)]
    lattice = Lattice(group.matrix, is_upright=bool(abs(slopes).max() < 0.05))
    candidates = group.candidates
    if len(candidates):
        lattice.slots, candidates = _in_slots(candidates, lattice)
    guessed = Marks.at_corners(np.concatenate([group.matrix, candidates]), GUESSED)
    lattice.fit(guessed)
    corners = lattice.corners(guessed)

    # A block is the context or the candidates. The missing cell only follows the former.
    missing = len(group.matrix) - 1
    blocks = [x for x in (np.arange(missing), np.arange(missing + 1, len(corners))) if len(x)]
    for _ in range(_MEASUREMENTS):
        is_seen, points = measure_edges(grey, corners)
        is_framed = [bool(is_seen[block].mean() > _FRAMED) for block in blocks]
        framed = list(itertools.chain(*itertools.compress(blocks, is_framed)))
        is_seen &= np.isin(np.arange(len(corners)), framed)[:, None]
        cell, side = np.repeat(np.nonzero(is_seen), 2, axis=1)
        edges = Marks(points[is_seen].reshape(-1, 2), cell, side, np.full(len(cell), MEASURED))
        lattice.fit(marks := guessed.joined(edges))
        corners = lattice.corners(marks)

    bare = [block for block, has_frames in zip(blocks, is_framed, strict=True) if not has_frames]
    for _ in range(_REGISTRATIONS if bare else 0):
        moved = np.full_like(corners, np.nan)
        for block in bare:
            shifts = shifts_within(_ink_round(grey, corners[block], _MARGIN))
            moved[block] = corners[block] + shifts[:, None] @ plane.axes_of(corners[block])
        lattice.fit(marks.joined(Marks.at_corners(moved, REGISTERED)))
        corners = lattice.corners(edges)

    def sides_of(block: np.ndarray) -> Float[np.ndarray, "2"]:
        on_plane = plane.sides_of(mapped(lattice.to_plane, corners))
        scale = np.median((plane.sides_of(corners) / on_plane)[:missing], axis=0)
        return scale * np.median(on_plane[block], axis=0)

    for block, has_frames in zip(blocks, is_framed, strict=True):
        is_open = is_seen[block].mean(0) < _FRAMED
        if is_open.any():
            box = _figures_box(grey, corners[block])
            if has_frames:  # A side that does not show gives way to the figures.
                box = np.where(is_open, np.r_[box[:2].clip(max=0), box[2:].clip(1)], (0, 0, 1, 1))
            else:
                box = _square_round(box, sides_of(block))
            for k in range(missing + 1) if block[0] == 0 else block:
                corners[k] = mapped(square_to(corners[k]), plane.corners_of(box[None])[0])
    count = len(corners)  # A table's last row may have cells to spare.
    while count > missing + 1 + FEWEST_CANDIDATES and not is_seen[count - 1].all():
        if (_ink_round(grey, corners[count - 1 : count], -_MARGIN) > _INK).any():
            break
        count -= 1
    return Layout(
        corners[:count],
        lattice.slots[: count - missing - 1],
        is_framed,
        [sides_of(block) for block in blocks],
    )


def measure_edges(
    grey: Picture, cells: Corners
) -> tuple[Bool[np.ndarray, "cell side"], Float[np.ndarray, "cell side place 2"]]:
    """Returns which sides of some cells have an edge near them, and two points on each edge."""
    strips, ends = plane.strips_of(grey, cells)
    pixels = networks.inputs_of(strips.reshape(-1, *strips.shape[2:]))
    is_seen, logits = networks.measure(networks.shipped, pixels)
    rows = np.arange(networks.STRIP_ROWS)
    is_near = abs(rows - logits.argmax(-1, keepdims=True)) <= 2
    depths = (softmax(np.where(is_near, logits, -np.inf)) @ rows + 0.5) / len(rows)
    outer, inner = np.moveaxis(ends, -2, 0)
    return (is_seen > 0).reshape(-1, 4), outer + depths.reshape(-1, 4, 2, 1) * (inner - outer)


def _in_slots(cells: Corners, lattice: Lattice) -> tuple[Slots, Corners]:
    """Puts the candidates into reading order. One that they pass over may be blank, and is NaN."""
    corners = mapped(lattice.to_plane, cells)
    (xs, ys), (width, height) = corners.mean(1).T, np.median(np.ptp(corners, axis=1), axis=0)
    order = np.argsort(ys)
    rows = np.split(order, 1 + np.flatnonzero(np.diff(ys[order]) > height / 2))
    rows = [row[np.argsort(xs[row])] for row in rows]
    steps = np.concatenate([np.diff(xs[row]) for row in rows])
    pitch = np.quantile(steps, 0.4) if len(steps) else 2 * width
    columns = []
    for row in rows:
        start = np.rint(2 * (xs[row[0]] - xs.min()) / pitch) / 2
        columns.append(start + np.r_[0, np.rint(np.diff(xs[row]) / pitch).clip(1).cumsum()])

    last, slots, found = max(own[-1] for own in columns), [], []
    for number, (row, own) in enumerate(zip(rows, columns, strict=True)):
        is_centred = own[0] % 1 or own[0] + own[-1] == last
        end = own[-1] if is_centred or number == len(rows) - 1 else last
        seen = dict(zip(own, cells[row], strict=True))
        for column in np.arange(own[0] if is_centred else 0, end + 0.5):
            slots.append((column, number))
            found.append(seen.get(column, UNIT * np.nan))
    return np.array(slots), np.array(found)


def _ink_round(grey: Picture, cells: Corners, margin: float) -> Ink:
    """Returns how far each cell and its margin differ from the paper, at the scale `FINE`."""
    side, wider = round(FINE * (1 + 2 * margin)), UNIT * (1 + 2 * margin) - margin
    views = [plane.view_of(grey, mapped(square_to(x), wider), (side, side)) for x in cells]
    return np.stack([cv2.absdiff(x, np.full_like(x, plane.usual_tone(x))) for x in views])


def _figures_box(grey: Picture, cells: Corners) -> Float[np.ndarray, "4"]:
    """Returns the box, in a cell's sides, round all figures whose centres lie in the cells."""
    boxes = [np.full((1, 4), 0.5)]
    for ink in _ink_round(grey, cells, _MOST_GROWTH):
        stats, centres = cv2.connectedComponentsWithStats((ink > _INK).view(np.uint8))[2:]
        start, size = stats[:, :2], stats[:, 2:4]
        is_whole = (start > 0).all(1) & (start + size < len(ink)).all(1)
        is_whole &= size.min(1) < FINE  # Otherwise it is a frame.
        # A small mark on the very border is more likely a label.
        reach = np.where(size.max(1) > FINE / 8, 0.5, 0.45) * FINE
        is_own = is_whole & (abs(centres - len(ink) / 2).max(1) < reach)
        boxes.append(np.c_[start - 2, start + size + 2][is_own] / FINE - _MOST_GROWTH)
    return np.r_[np.concatenate(boxes)[:, :2].min(0), np.concatenate(boxes)[:, 2:].max(0)]


def _square_round(box: Float[np.ndarray, "4"], sides: np.ndarray) -> Float[np.ndarray, "4"]:
    """Makes a cell of some sides square, and moves and widens it until it holds a box."""
    size = max(sides.mean(), *(box[2:] - box[:2]) * sides) / sides
    centre = np.clip(0.5, box[2:] - size / 2, box[:2] + size / 2)
    return np.r_[centre - size / 2, centre + size / 2]
