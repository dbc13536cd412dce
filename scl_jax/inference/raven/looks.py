"""Weighs the rules on the type, size and colour of one part's objects."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from data_builders.raven.drawing import GREYS, SIZES
from scl_jax.core.geometry import CONTEXT
from scl_jax.inference.raven import levels
from scl_jax.inference.raven.levels import Account, Ladder
from scl_jax.inference.raven.readout import OUTLINES, Looks
from scl_jax.inference.raven.verdicts import MISREAD, Law, Verdict
from scl_jax.pages.sheets.matching import bell, clusters

_SERIES = ((0, 1, 2, 3, 4), (0, 1, 2, 3, 5), (6, 7, 8, 9, 10))  # Of `OUTLINES`.
_TYPES = Ladder("type", (0.18,) * 5 + (0.0125,) * (len(OUTLINES) - 5), _SERIES, None)
_SIZES, _COLORS = Ladder.even("size", len(SIZES), 1), Ladder.even("color", len(GREYS), 0)

_LOG_SIZES = np.log(np.divide(SIZES, SIZES[-1]))
# Of the candidates, as logarithms: those tried, the error of a true one, and that of a false one.
_ZOOMS, _TRUE_ZOOM, _USUAL_ZOOM = np.linspace(-0.3, 0.3, 61), 0.015, 0.1
_ODDS_OF_ZOOM = -1.0
_UNITS = np.linspace(-0.1, 0.85, 64)  # How far the log of a slot's radius is above the largest one.
_CONTRASTS = np.geomspace(0.35, 1.1, 48)
_FULL_CONTRAST, _ODDS_OF_FADING = 0.03, 0.03  # How near to 1 it usually is, and if not.
_LEAST_ERRORS = 0.012, 0.008  # Of a radius's logarithm, and of a shade.
_CAUTION = 0.7  # The readout is surer of its outlines than a worn picture warrants.
_ODD_OBJECT = 0.003  # The chance that one object is misread.
_KEPT, _FREE = 0.1, 0.2  # The priors of the two laws under which a panel's objects differ.

Likelihoods = Float[np.ndarray, "object scale level"]


class Sight(NamedTuple):
    """One attribute of one part, in all panels. The odds are against a panel that shows anything.

    Attributes:
      alike: The odds that all of a panel's objects have one level.
      mixed: The log odds that each has a level of its own.
      objects: For each panel, the likelihoods of its objects, from the lowest level on.
    """

    ladder: Ladder
    scales: Float[np.ndarray, " scale"]
    alike: levels.Odds
    mixed: Float[np.ndarray, "panel scale"]
    objects: list[Likelihoods]

    def reordered(self, order: np.ndarray) -> "Sight":
        """Returns it with the panels in another order."""
        objects = [self.objects[k] for k in order]
        return self._replace(alike=self.alike[order], mixed=self.mixed[order], objects=objects)


def sights(looks: Looks, is_member: Bool[np.ndarray, "panel object"]) -> list[Sight]:
    """Returns the type, size and colour of the part that has these objects."""
    outline, size, shade = (x[is_member].astype(float) for x in looks)
    types = np.exp(_CAUTION * (outline - outline.max(1, keepdims=True)))[:, None]
    largest = looks.size[:CONTEXT][is_member[:CONTEXT], 0].max()
    radii = np.add.outer(largest + _UNITS, _LOG_SIZES)
    shades = np.outer(_CONTRASTS, 1 - np.divide(GREYS, 255))
    usual = np.exp(-((np.log(_CONTRASTS) / _FULL_CONTRAST) ** 2)) + _ODDS_OF_FADING
    sizes, colors = (
        _laplace(size, radii, _LEAST_ERRORS[0]),
        _laplace(shade, shades, _LEAST_ERRORS[1]),
    )
    counts = is_member.sum(1)
    return [
        _sight(_TYPES, types, outline.argmax(1), np.ones(1), counts),
        _sight(_SIZES, sizes, size[:, 0], np.ones(len(_UNITS)), counts),
        _sight(_COLORS, colors, shade[:, 0], usual, counts),
    ]


def candidate_zoom(looks: Looks, members: list[Bool[np.ndarray, "panel object"]]) -> float:
    """Returns how much larger than the context a picture's candidates seem to be drawn.

    Frames can mislead, as when only the candidates' have a margin. At the true zoom, all radii
    fall on one ladder of sizes. No rule is consulted, so this cannot favour an answer.
    """
    scores = np.logaddexp(
        -(_ZOOMS**2) / (2 * _TRUE_ZOOM**2), _ODDS_OF_ZOOM - abs(_ZOOMS) / _USUAL_ZOOM
    )
    for is_member in members:
        given, others = (
            looks.size[:CONTEXT][is_member[:CONTEXT]],
            looks.size[CONTEXT:][is_member[CONTEXT:]],
        )
        if len(others):
            largest = given[:, 0].max()
            own = np.exp(_on_ladders(given, largest + _UNITS))
            scores += np.log(
                own @ np.exp(_on_ladders(others, np.add.outer(largest + _UNITS, _ZOOMS)))
            )
    zoom = _ZOOMS[scores.argmax()]
    return float(np.exp(zoom)) if abs(zoom) > 2 * _TRUE_ZOOM else 1.0


def _on_ladders(sizes: Float[np.ndarray, "object 2"], tops: np.ndarray) -> np.ndarray:
    """Returns how well the distinct radii fit each ladder, given the log of its largest size."""
    radii, counts = clusters(sizes[:, 0], _LEAST_ERRORS[0] * 3)
    table = np.linspace(tops.min(), tops.max(), 256)
    misses = abs(radii[:, None, None] - table[None, :, None] - _LOG_SIZES).min(2)
    noise = np.median(sizes[:, 1]) + _LEAST_ERRORS[0] / 2
    return np.interp(tops, table, np.minimum(counts, 2) @ np.log(bell(misses, noise) + 0.01) / 2)


def judge(sight: Sight, are_redrawn: bool, answer: int) -> Verdict:
    """`are_redrawn` says that a row's panels do not show the same objects."""
    found = levels.accounts(sight.ladder, sight.alike, sight.scales)
    if max(map(len, sight.objects[:CONTEXT])) > 1:
        found.append((_free if are_redrawn else _kept)(sight))
    return levels.verdict(found, answer, sight.alike)


def _laplace(
    measures: Float[np.ndarray, "object 2"], values: Float[np.ndarray, "scale level"], least: float
) -> Likelihoods:
    found, errors = measures.T[..., None, None]
    return np.exp(-abs(found - values[None]) / (errors + least))


def _sight(
    ladder: Ladder,
    likelihoods: Likelihoods,
    keys: np.ndarray,
    prior: np.ndarray,
    counts: np.ndarray,
) -> Sight:
    shares, ends = np.array(ladder.shares), np.cumsum(counts)
    totals = likelihoods @ shares + 1e-4
    odds = likelihoods / totals[..., None] + _ODD_OBJECT
    panels = [np.arange(end - count, end) for end, count in zip(ends, counts, strict=True)]
    objects = [odds[own[np.argsort(keys[own])]] for own in panels]
    alike = np.stack([x.prod(0) * bool(len(x)) for x in objects])
    anything = (alike @ shares + 1) / 2
    # A scale is good if the objects fall on its levels. Those of a panel count as one, together.
    fit = np.log(totals).T @ np.repeat(1 / counts.clip(1), counts)
    scales = prior * np.exp((fit - fit.max()) / 2)
    return Sight(
        ladder, scales / scales.sum(), alike / anything[..., None], -np.log(anything), objects
    )


def _free(sight: Sight) -> Account:
    context = _FREE * sight.scales @ (np.exp(sight.mixed[:CONTEXT]) + MISREAD).prod(0)
    law = Law(sight.ladder.attribute, "Constant", mixed="free")
    return Account(law, context, np.full(len(sight.objects) - CONTEXT, context))


def _kept(sight: Sight) -> Account:
    shares = np.array(sight.ladder.shares)

    def row(*panels: int) -> Float[np.ndarray, " scale"]:
        objects = [sight.objects[k] for k in panels]
        if len(set(map(len, objects))) > 1:
            return np.zeros(len(sight.scales))
        return (np.prod(objects, axis=0) @ shares).prod(0) * np.exp(
            sight.mixed[list(panels)].sum(0)
        )

    def whole(a: int, b: int, c: int) -> Float[np.ndarray, " scale"]:
        return row(a, b, c) + MISREAD * (row(a, b) + row(a, c) + row(b, c) + MISREAD)

    given, pair = _KEPT * sight.scales * whole(0, 1, 2) * whole(3, 4, 5), row(6, 7) + MISREAD
    rows = [row(6, 7, k) + MISREAD * pair for k in range(CONTEXT, len(sight.objects))]
    return Account(
        Law(sight.ladder.attribute, "Constant", mixed="kept"), given @ pair, np.dot(rows, given)
    )
