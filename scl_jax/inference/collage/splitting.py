"""Splits the context into layers, in the few ways that are cheapest to describe.

`scl_open`'s views supply the layers. They overlap, so a split takes some that do not, and makes one
more layer of whatever these leave. A description pays for each rule, and for all ink that is new.
"""

import dataclasses
import functools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import cv2
import numpy as np
from jaxtyping import Bool, Float

from scl_jax.core.geometry import Geometry
from scl_jax.inference.collage.copies import Copies
from scl_jax.inference.collage.figures import Figure, Inks, depth_of, disc, grown, union
from scl_jax.inference.collage.layers import Cells, Layer, Parts
from scl_jax.inference.collage.poses import ALIKE, misfits
from scl_jax.models.scl_open.layers import layers_of
from scl_jax.models.scl_open.pieces import Pieces, pieces_of
from scl_jax.models.scl_open.segmentation import CONNECTED, CUTS, GROUPED, filled, strength_of

_VIEWS, _VIEWS_OF_ZONE, _MOST_ZONES = 24, 6, 16
_BEAM, _MOST_LAYERS, _SPLITS = 16, 12, 5
_LAYER = 2.0  # What one more layer costs.
# What all the ink costs: if it is new, usually, if no rule foresees it, and if it is in no layer.
_NEW, _USUAL, _UNFORESEEN, _UNREAD = 80.0, 100.0, 120.0, 300.0
_PLAIN = 10.0  # A layer that costs less is not read in other ways.
_FAINTEST, _SCRAP = 40, 12  # In levels of ink, and in pixels.
_SLIGHT = 0.02  # A layer with a smaller share of the edges may be a flaw of the picture.


class Split(NamedTuple):
    """Some layers that together make up the context, from the lowest up."""

    cost: float
    layers: Sequence[Layer]


class _View(NamedTuple):
    layer: Layer
    cut: int
    members: Bool[np.ndarray, " _piece"]


def splits_of(geometry: Geometry, ink: Inks) -> list[Split]:
    """Returns the best splits, from the cheapest. Ink is weighed by the length of its edges."""
    changes = [strength_of(cv2.morphologyEx(x, cv2.MORPH_GRADIENT, disc(1))) for x in ink]
    least = min(_FAINTEST, int(np.max(changes)) // 3)
    edges = np.array(changes)[:, ::2, ::2].clip(least, 3 * least) - least
    shares = (edges[edges > 0] / max(edges.sum(), 1)).astype(np.float32)

    def cover(layer: Layer) -> Bool[np.ndarray, " edge"]:
        return np.array([union(x.reach for x in own)[::2, ::2] for own in layer.cells])[edges > 0]

    views = _views(geometry, ink)
    covers = np.array([cover(x.layer) for x in views]).reshape(len(views), len(shares))
    costs = np.array([_cost(x.layer, float(covers[k] @ shares)) for k, x in enumerate(views)])
    costs += [_LAYER / 4 * (CUTS[x.cut] != CONNECTED) for x in views]  # Other cuts lose tips.
    choices = _best_covers(covers, shares, costs, _clashes(views)) if views else []
    splits = []
    for chosen in choices or [[]]:
        layers, cost = [views[k].layer for k in chosen], float(costs[chosen].sum())
        if rest := _rest(geometry, ink, layers):
            share = float(cover(rest) @ shares)
            cost += _cost(rest, share)
            if share > _SLIGHT or not rest.uncertainty:
                layers.append(rest)
        splits.append(Split(cost, sorted(layers, key=_height)))
    return sorted(splits, key=lambda x: x.cost)[:_SPLITS]


def _cost(layer: Layer, share: float) -> float:
    """Returns what it takes to describe a layer that has a share of all edges."""
    of_ink = _NEW * layer.novelty + _UNFORESEEN * layer.uncertainty
    return (_LAYER + layer.cost) * min(1, share / _SLIGHT) + share * of_ink


def _best_covers(
    covers: Bool[np.ndarray, "view edge"],
    shares: Float[np.ndarray, " edge"],
    costs: Float[np.ndarray, " view"],
    clashes: Bool[np.ndarray, "view view"],
) -> list[list[int]]:
    """Searches with a beam. Each step takes the view that is the best buy, or one of its rivals."""
    found: dict[frozenset[int], float] = {}
    beam, amounts = [frozenset[int]()], covers.astype(np.float32)
    for _ in range(_MOST_LAYERS):
        longer = {}
        for chosen in beam:
            left = shares * ~covers[list(chosen)].any(axis=0)
            gains = amounts @ left
            is_open = ~clashes[list(chosen)].any(axis=0) & (gains > 0.004)
            best = np.where(is_open, costs / gains.clip(1e-6), np.inf).argmin()
            for k in np.flatnonzero(is_open & clashes[best]).tolist():
                paid, unread = costs[[*chosen, k]].sum(), left.sum() - gains[k]
                longer[chosen | {k}] = paid + _USUAL * unread
                found[chosen | {k}] = paid + _UNREAD * unread
        beam = sorted(longer, key=longer.__getitem__)[:_BEAM]
    return [sorted(x) for x in sorted(found, key=found.__getitem__)[: 2 * _SPLITS]]


def _views(geometry: Geometry, ink: Inks) -> list[_View]:
    """Returns `scl_open`'s views of the context, and those of each zone that needs its own."""
    pieces, connected = pieces_of(ink), CUTS.index(CONNECTED)
    figure = functools.cache(lambda k: Figure.of(ink[pieces.panel[k]], pieces.each[k]))
    views: dict[bytes, _View] = {}

    def read(members: Bool[np.ndarray, " piece"], cut: int) -> Layer:
        if members.tobytes() not in views:
            cells = [np.flatnonzero(members & (pieces.panel == k)) for k in range(len(ink))]
            layer = _read(geometry, ink, [list(map(figure, own.tolist())) for own in cells])
            views[members.tobytes()] = _View(layer, cut, members)
        return views[members.tobytes()].layer

    def read_among(is_among: Bool[np.ndarray, " piece"], most: int) -> None:
        found = layers_of(dataclasses.replace(pieces, cuts=pieces.cuts & is_among), len(ink), most)
        for members, cut in zip(found.members, found.cut.tolist(), strict=True):
            read(members, cut)

    if pieces.each:
        read_among(np.ones(len(pieces.each), bool), _VIEWS)
    for is_in_zone in _zones(ink, pieces):
        is_connected = is_in_zone & pieces.cuts[connected]
        if is_connected.any() and read(is_connected, connected).cost > _PLAIN:
            read_among(is_in_zone, _VIEWS_OF_ZONE)
    return list(views.values())


def _zones(ink: Inks, pieces: Pieces) -> list[Bool[np.ndarray, " piece"]]:
    """Returns the pieces of each zone, which is a stretch of the cell that its ink never leaves."""
    joint = strength_of(ink).max(axis=0) > _FAINTEST
    zones: dict[bytes, np.ndarray] = {}
    for gap in (0, 3):
        _, labels = cv2.connectedComponents(grown(joint, gap).view(np.uint8))
        own = np.array([labels[x.patch.box][x.patch.mask].max() for x in pieces.each], int)
        if 1 < len(np.unique(own)) <= _MOST_ZONES:
            zones |= {(own == k).tobytes(): own == k for k in np.unique(own)}
    return list(zones.values())


def _read(geometry: Geometry, ink: Inks, cells: Cells) -> Layer:
    """Returns the cheapest way to read a layer: as copies, as parts, or as one figure."""
    are_copies = all(map(_are_copies, cells))
    wholes = [[Figure.joined(own)] if own else [] for own in cells]
    firsts = [own[0] for own in (cells if are_copies else wholes) if own]
    is_mixed = sum(x.is_mixed for x in firsts) > 1
    has_details = not firsts[0].is_area and sum(bool(x.details.any()) for x in firsts) > 1
    has_pattern = any(x.is_hatched or x.is_half_full for x in firsts)

    def as_copies(own: Cells) -> Iterator[Layer]:
        layer = Copies(geometry, own, has_details=has_details and not has_pattern)
        yield layer
        if has_details and has_pattern and not layer.guesses["pattern"][0].has_rule:
            yield Copies(geometry, own, has_details=True)

    found = list(as_copies(cells)) if are_copies and not is_mixed else []
    if not found or min(x.cost for x in found) > _PLAIN:
        is_untried = not found or max(map(len, cells)) > 1
        found.append(parts := Parts(geometry, cells, ink))
        for layer in as_copies(wholes) if is_untried and parts.cost > _PLAIN + 3 else ():
            layer.surcharge, layer.novelty = 6, (layer.novelty + parts.novelty) / 2
            if is_mixed:
                layer.surcharge, layer.novelty, layer.blindness = 16, parts.novelty, 0.7
            found.append(layer)
    return min(found, key=lambda layer: _cost(layer, 0.5))


def _are_copies(figures: Sequence[Figure]) -> bool:
    if len(figures) < 2:
        return True
    radii = np.array([x.radius for x in figures])
    if np.ptp(radii) > 1 + 0.1 * radii.max():
        return False
    paints = np.array([np.r_[x.fill, 150 * x.line / (x.line.max() + 10)] for x in figures])
    return bool(np.ptp(paints, axis=0).max() < 60 and misfits(figures)[0, :, 0].max() < ALIKE)


def _clashes(views: Sequence[_View]) -> Bool[np.ndarray, "view view"]:
    """Returns which views show the same ink. Lines may lie on an area that was cut out alone."""
    cuts = np.array([x.cut for x in views])
    members = np.array([x.members for x in views], np.float32)
    pixels = np.array([np.array(x.layer.masks)[:, ::2, ::2].ravel() for x in views], np.float32)
    shared = pixels @ pixels.T
    within = shared / shared.diagonal().clip(1)[:, None]
    thickness, is_apart = np.array([_thickness(x.layer) for x in views]), cuts > CUTS.index(GROUPED)
    lies_on = (thickness[:, None] < 0.5 * thickness) & np.outer(is_apart, is_apart)
    overlaps = (np.maximum(within, within.T) > 0.4) & ~lies_on & ~lies_on.T
    return (members @ members.T > 0) | overlaps & (cuts[:, None] != cuts)


def _thickness(layer: Layer) -> float:
    return float(np.median([depth_of(x).max() for x in layer.masks if x.any()]))


def _height(layer: Layer) -> float:
    """Thick and large figures lie low."""
    area = np.mean([x.body.sum() for own in layer.cells for x in own])
    return -_thickness(layer) * float(np.sqrt(area))


def _rest(geometry: Geometry, ink: Inks, layers: Sequence[Layer]) -> Layer | None:
    """Returns the ink that some layers leave, as one more."""
    cells = []
    for cell, own in enumerate(ink):
        taken = union(x.reach for layer in layers for x in layer.cells[cell])
        is_left = (strength_of(own) > _FAINTEST) & ~taken
        count, labels, stats, _ = cv2.connectedComponentsWithStats(is_left.view(np.uint8))
        large = [labels == k for k in range(1, count) if stats[k, cv2.CC_STAT_AREA] >= _SCRAP]
        cells.append([Figure(own, x, filled(x)) for x in large])
    return _read(geometry, ink, cells) if any(cells) else None
