"""Guesses for a layer that is made of parts: copies, unions, intersections and the like.

No part needs to be found as a piece. It is simply the pixels that have ink in the same cells, and
its *code* has a bit for each of those cells.
"""

from collections.abc import Iterator, Sequence

import cv2
import numpy as np
from jaxtyping import Bool, Integer

from scl_jax.core.geometry import Geometry
from scl_jax.inference.collage.extrapolation import NOMINAL, Guess, embedded, extrapolate
from scl_jax.inference.collage.figures import Inks, Mask, disc, grown, union
from scl_jax.models.scl_open.relations import DIRECTIONS, lines_of

Cuttings = list[tuple[int, Mask]]  # What to take of some cells.
Differences = Bool[np.ndarray, "_cell _cell _pixel"]  # Among the pixels that any cell has.

_SLACK = 2  # In pixels. A part may lie so far from where another cell has it.
_SCRAP = 12  # In pixels.
_OTHER_INK = 28
_RULE, _SECOND_RULE, _PART = 6.0, 12.0, 1.2  # What each costs.
_MOST_GUESSES = 3


def differences(inks: Inks, masks: Sequence[Mask]) -> Differences:
    """Returns which of a layer's pixels in each cell have no like pixel nearby in each other."""
    where = union(masks)
    own = [
        cv2.copyTo(x, grown(mask, 1).view(np.uint8)) for x, mask in zip(inks, masks, strict=True)
    ]

    def by_channel(pictures: Sequence[np.ndarray]) -> Integer[np.ndarray, "cell 3 pixel"]:
        return np.array(pictures).reshape(len(own), -1, 3)[:, where.ravel()].mT.astype(np.int16)

    values = by_channel(own)[:, None]
    most, least = (by_channel([f(x, disc(_SLACK)) for x in own]) for f in (cv2.dilate, cv2.erode))
    is_beyond = (values > most + _OTHER_INK) | (values < least - _OTHER_INK)
    in_any = is_beyond[:, :, 0] | is_beyond[:, :, 1] | is_beyond[:, :, 2]
    return in_any & np.array(masks)[:, None, where]


def copies_after(geometry: Geometry, masks: Sequence[Mask], differs: Differences) -> list[Guess]:
    """Guesses that the layer is just as it is in one of the cells."""
    areas = np.count_nonzero(differs, axis=-1)
    points = embedded(np.sqrt(areas + areas.T).clip(max=12) / 1.5)
    guesses = extrapolate(geometry, np.arange(len(masks)), points, NOMINAL)
    cells = [int(x.value.argmax()) for x in guesses]
    return [x._replace(value=[(k, masks[k])]) for x, k in zip(guesses, cells, strict=True)]


def sets_after(geometry: Geometry, masks: Sequence[Mask], differs: Differences) -> list[Guess]:
    """Guesses by the rules on sets. Two groups of parts may each have their own rule."""
    # A part has the same paint wherever it occurs.
    is_deep = np.array([~grown(~x, 1) for x in masks])[:, union(masks)]
    repainted = np.count_nonzero(differs & is_deep[:, None] & is_deep, axis=-1).max(axis=1).sum()
    # Cells that are in exact register can tell close lines apart.
    found = (list(_by_rules(geometry, masks, slack, int(repainted))) for slack in (_SLACK, 0))
    best = min(found, key=lambda own: own[0][0].cost if own else np.inf)
    return [guess._replace(value=_cuttings(masks, codes, *guess.value)) for guess, codes in best]


def _by_rules(
    geometry: Geometry, masks: Sequence[Mask], slack: int, repainted: int
) -> Iterator[tuple[Guess, np.ndarray]]:
    """Yields guesses at which parts are wanted, each with the code of every pixel."""
    bits = 1 << np.arange(len(masks))
    codes = np.tensordot(bits, [grown(x, slack) for x in masks], 1)
    parts, areas = _parts(np.concatenate([codes[x] for x in masks]))
    if not len(parts):
        return
    is_in = parts[:, None] & bits > 0
    prices, holds = map(np.array, zip(*rules_on_sets(geometry, is_in), strict=True))
    fits, changing = holds[:, 0] | holds[:, 1], areas @ ~is_in.all(axis=1)
    in_no_part = max(np.sum(masks) - areas.sum() - 0.5 * changing, 0)
    errors = ~(fits[:, None] | fits) @ areas + repainted + in_no_part  # By first and second rule.

    costs = prices[:, None] + np.where(np.eye(len(prices)), 0, _SECOND_RULE + prices)
    costs += _RULE + _PART * len(parts) + 8 * np.sqrt(errors / (10 + 0.01 * changing) + 0.25) - 4
    costs += 0.01 * (~fits @ areas / areas.sum())[:, None]  # The first rule has the most parts.
    seen: set[bytes] = set()
    for pair in zip(*np.unravel_index(costs.argsort(axis=None), costs.shape), strict=True):
        if costs[pair] > costs.min() + 3 or len(seen) == _MOST_GUESSES:
            break
        is_wanted = np.where(fits[pair[0]], holds[pair[0], 1], holds[pair[1], 1])
        if is_wanted.tobytes() not in seen:
            seen.add(is_wanted.tobytes())
            value = parts, is_wanted, is_in * areas[:, None]
            yield Guess(float(costs[pair]), value, bool(errors[pair] < 0.06 * changing)), codes


def _parts(codes: Integer[np.ndarray, " pixel"]) -> tuple[np.ndarray, np.ndarray]:
    """Returns each part's code, and its area in all cells. Where two parts meet, no third lies."""
    areas = np.bincount(codes)
    parts = np.flatnonzero(areas >= _SCRAP * np.bitwise_count(np.arange(len(areas))).clip(2))
    sizes = areas[parts] / np.bitwise_count(parts)
    is_within = (parts[:, None] | parts == parts[:, None]) & (sizes > 1.8 * sizes[:, None])
    is_own = np.bitwise_or.reduce(is_within * parts, axis=1) != parts
    return parts[is_own], areas[parts[is_own]]


def rules_on_sets(
    geometry: Geometry, is_in: Bool[np.ndarray, "part cell"]
) -> Iterator[tuple[float, Bool[np.ndarray, "2 part"]]]:
    """Yields each rule's price, and whether each part keeps it if it is absent, and if present.

    What every cell has is present, whatever the rule.
    """
    is_present = np.array([False, True])
    whole = np.array([np.c_[is_in, np.full(len(is_in), x)] for x in is_present])
    for way in DIRECTIONS[:2]:
        lines = whole[..., np.array(lines_of(geometry)[way])]
        steps = np.diff(lines.astype(int))
        rules = [(1.0, (steps == steps[:, :, :1]).all(axis=-1))]  # Each line has the same change.
        if lines.shape[-1] == 3:
            (a, b, c), counts = np.moveaxis(lines, -1, 0), lines.sum(axis=-1)
            rules += [(0, c == x) for x in (a | b, a & b, a ^ b, a & ~b)]
            rules += [(0, (a == b) & (b == c)), (0.5, counts == counts[..., :1])]
            rules += [(1, c == a), (1.5, c == b & ~a)]
        for price, in_lines in rules:
            holds = np.where(is_in.all(axis=1), is_present[:, None], in_lines.all(axis=-1))
            yield price + 0.2 * (way != "rows"), holds


def _cuttings(
    masks: Sequence[Mask],
    codes: np.ndarray,
    parts: Integer[np.ndarray, " part"],
    is_wanted: Bool[np.ndarray, " part"],
    areas: Integer[np.ndarray, "part cell"],
) -> Cuttings:
    """Takes the wanted parts from as few cells as can be, and from those with the least else."""
    cuttings, is_left, unwanted = [], is_wanted.copy(), np.isin(codes, parts[~is_wanted])
    clutter = ~is_wanted @ areas / areas.sum(axis=0).clip(1)
    while is_left.any():
        cell = int((is_left @ areas / (1 + 3 * clutter)).argmax())
        is_taken, whole = is_wanted & (areas[:, cell] > 0), masks[cell]
        own = whole & np.isin(codes, parts[is_taken])
        mended = ~grown(~grown(own, 3 * _SLACK), 3 * _SLACK - 1)  # Other parts may have crossed it.
        around = grown(own, 3 * _SLACK) & ~grown(unwanted & whole, 2 * _SLACK)
        cuttings.append((cell, _without_scraps(whole & (mended | around), whole)))
        is_left &= ~is_taken
    return cuttings


def _without_scraps(part: Mask, whole: Mask) -> Mask:
    count, labels, stats, _ = cv2.connectedComponentsWithStats(part.view(np.uint8))
    is_cut_off = np.isin(range(count), labels[grown(whole & ~part, 1)])
    return part & ~(is_cut_off & (stats[:, 2:4].max(axis=1) < _SCRAP))[labels]
