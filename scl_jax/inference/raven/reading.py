"""Reads a puzzle's rules off the objects that were found in it.

The reading explains and checks the model's answer. It can rule out candidates, and its doubts can
make the reasoner show the model another cut of a picture.
"""

import dataclasses
import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from einops import rearrange
from jaxtyping import Bool, Float, Integer

from data_builders.raven.drawing import GREYS, SIZES
from scl_jax.core.geometry import CONTEXT, Geometry
from scl_jax.inference.raven import rules
from scl_jax.inference.raven.readout import OUTLINES, Attributes, attributes_of
from scl_jax.inference.raven.rules import (
    GIVEN_ROWS,
    LAST_ROW,
    MISREAD,
    Hypothesis,
    Posterior,
    Rule,
    Scale,
)
from scl_jax.models.scl_objects.lines import EDGES, quarter_turn
from scl_jax.models.scl_objects.scenes import Scenes
from scl_jax.models.scl_plus.relations import STEPS

_ODDS_FOR_ROWS = 2.0  # As a logarithm. Many rules hold both ways.

_SERIES = ((0, 1, 2, 3, 4), (0, 1, 2, 3, 5), (6, 7, 8, 9, 10))  # Of `OUTLINES`.
_TYPES = Scale("type", (0.18,) * 5 + (0.0125,) * (len(OUTLINES) - 5), _SERIES, None)
_SIZES, _COLORS = Scale.even("size", len(SIZES), 1), Scale.even("color", len(GREYS), 0)
_LOG_SIZES = np.log(np.divide(SIZES, SIZES[-1]))

# The calibrations. Of size: how far the top of the scale lies above the largest log radius.
_HEADROOMS = np.linspace(-0.1, 0.85, 64)
_KNOWN_TOP = 0.03  # How far it may lie from where a known layout has it.
_CONTRASTS = np.geomspace(0.35, 1.1, 48)  # Of shade.
_FULL_CONTRAST, _ODDS_OF_FADING = 0.03, 0.03  # How near to 1 it usually is, and if not.

_SIZE_ERROR, _SHADE_ERROR = 0.012, 0.008  # The least. The first is of a radius's logarithm.
_CAUTION = 0.7  # The readout is surer of its outlines than a worn picture warrants.
_ODD_OBJECT = 0.003  # The chance that one object is misread.
_KEPT, _FREE = 0.1, 0.2  # The priors of the two rules under which a panel's objects differ.

# Of the candidates, as logarithms: those tried, the error of a true one, and that of a false one.
_ZOOMS, _TRUE_ZOOM, _USUAL_ZOOM = np.linspace(-0.3, 0.3, 61), 0.015, 0.1
_ODDS_OF_ZOOM = -1.0

Members = Bool[np.ndarray, "panel object"]  # Which objects belong to one part.
ByLevel = Float[np.ndarray, "object calibration level"]


class Objects(NamedTuple):
    """All that was seen in one puzzle, as NumPy arrays.

    Attributes:
      parts: The members of each part that the context has.
    """

    scenes: Scenes
    attributes: Attributes
    parts: list[Members]

    @classmethod
    def of(cls, scenes: Scenes) -> "Objects":
        """Reads the attributes of the objects that a model found."""
        is_object, part = np.asarray(scenes.is_object), np.asarray(scenes.part)
        in_context = np.unique(part[:CONTEXT][is_object[:CONTEXT]])
        parts = [is_object & (part == number) for number in in_context]
        attributes = attributes_of(np.asarray(scenes.descriptor), np.asarray(scenes.circle))
        return cls(scenes, attributes, parts)


class Part(NamedTuple):
    """The slots whose objects share their rules.

    Attributes:
      circle: The mean row, column and radius of its objects in the context.
      posteriors: On its number or position, and on its type, size and colour. Lines have
        only the first, and a circle of zeros.
    """

    circle: Float[np.ndarray, "3"]
    most_objects: int
    posteriors: list[Posterior]

    @property
    def is_lines(self) -> bool:
        """Whether it is a mesh of lines, and not a group of shapes."""
        return self.posteriors[0].rule.thing == "line"


@dataclasses.dataclass(frozen=True)
class Reading:
    """All parts, with outer ones first, the others in reading order, and any lines last."""

    parts: list[Part]
    is_down_columns: bool

    @property
    def posteriors(self) -> list[Posterior]:
        """Those of all parts."""
        return [posterior for part in self.parts for posterior in part.posteriors]

    @property
    def evidence(self) -> float:
        """The log odds of the context, under all rules together."""
        return sum(posterior.evidence for posterior in self.posteriors)

    @property
    def fits(self) -> Float[np.ndarray, " candidate"]:
        """The log odds of each candidate, under all rules together."""
        return np.sum([posterior.fits for posterior in self.posteriors], axis=0)

    @property
    def is_allowed(self) -> Bool[np.ndarray, " candidate"]:
        """Which candidates break no rule."""
        candidates = range(len(self.fits))
        return np.array([not any(x.is_broken_by(k) for x in self.posteriors) for k in candidates])


class _Likelihoods(NamedTuple):
    """One attribute of one part, in all panels. The odds are against a panel that shows anything.

    Attributes:
      prior: How probable each calibration is.
      alike: The odds that all of a panel's objects have one level.
      mixed: The log odds that each has a level of its own.
      objects: For each panel, the odds of its objects, from the lowest level on.
      measures: What each level measures.
    """

    scale: Scale
    prior: Float[np.ndarray, " calibration"]
    alike: rules.Odds
    mixed: Float[np.ndarray, "panel calibration"]
    objects: list[ByLevel]
    measures: Float[np.ndarray, "calibration level"]

    def reordered(self, order: Integer[np.ndarray, " panel"]) -> "_Likelihoods":
        objects = [self.objects[k] for k in order]
        return self._replace(alike=self.alike[order], mixed=self.mixed[order], objects=objects)


def read_rules(objects: Objects, answer: int | None, tops: Sequence[float | None] = ()) -> Reading:
    """Tries the rows and the columns. A context without objects or lines has no parts.

    `tops` has the log radius of each part's largest size, where that is known.
    """
    likelihoods = [
        _likelihoods_of(objects.attributes, members, top)
        for members, top in itertools.zip_longest(objects.parts, tops)
    ]

    def along(order: np.ndarray, is_down_columns: bool) -> Reading:
        scenes = Scenes(*(field[order] for field in objects.scenes))
        parts = [
            _part(scenes, members[order], [x.reordered(order) for x in own], answer)
            for members, own in zip(objects.parts, likelihoods, strict=True)
        ]
        has_line = np.asarray(scenes.line) > 0.5
        if has_line.any():
            parts.append(Part(np.zeros(3), EDGES, [_of_lines(has_line, answer)]))
        return Reading(parts, is_down_columns)

    geometry = Geometry(candidates=len(objects.scenes.circle) - CONTEXT)
    rows = along(np.arange(geometry.panels), is_down_columns=False)
    columns = along(geometry.transposed(), is_down_columns=True)
    return columns if columns.evidence > rows.evidence + _ODDS_FOR_ROWS else rows


def _part(
    scenes: Scenes, members: Members, likelihoods: list[_Likelihoods], answer: int | None
) -> Part:
    arrangement = _of_arrangement(scenes, members, answer)
    # Under these rules, the panels of a row do not show the same objects.
    are_redrawn = arrangement.rule.attribute == "number" or arrangement.rule.name == "Arithmetic"
    posteriors = [arrangement]
    for own in likelihoods:
        hypotheses = rules.on_levels(own.scale, own.alike, own.prior)
        if max(map(len, own.objects[:CONTEXT])) > 1:
            hypotheses.append(_mixed_at_random(own) if are_redrawn else _mixed_and_kept(own))
        posterior = rules.posterior(hypotheses, answer, own.alike)
        posteriors.append(dataclasses.replace(posterior, measures=own.measures))
    given = members[:CONTEXT]
    circle = np.asarray(scenes.circle)[:CONTEXT][given].mean(0)
    return Part(circle, int(given.sum(1).max()), posteriors)


# Number and position.


def _of_arrangement(scenes: Scenes, members: Members, answer: int | None) -> Posterior:
    def of_members(numbers: np.ndarray) -> list[rules.Places]:
        return [tuple(sorted(x[own].tolist())) for x, own in zip(numbers, members, strict=True)]

    panels = of_members(np.asarray(scenes.slot))
    slots = max(len(set().union(*panels[:CONTEXT])), 1)
    motions: list[Hypothesis] = []
    for cycle in range(2):  # Objects may step around the slots that are shown, or a whole grid.
        length = int(scenes.cycle_length[:CONTEXT, :, cycle][members[:CONTEXT]].max())
        moves = {step: np.roll(range(length), -step) for step in STEPS if 2 * abs(step) < length}
        motions += rules.on_motion(of_members(np.asarray(scenes.place)[..., cycle]), slots, moves)
    return rules.on_arrangement(panels, slots, motions, answer)


def _of_lines(has_line: Bool[np.ndarray, "panel edge"], answer: int | None) -> Posterior:
    """A step of 1 is a quarter turn anticlockwise."""
    panels = [tuple(np.flatnonzero(panel).tolist()) for panel in has_line]
    turns = {1: quarter_turn(), -1: np.argsort(quarter_turn())}
    motions = list(rules.on_motion(panels, EDGES, turns))
    posterior = rules.on_arrangement(panels, EDGES, motions, answer)
    hypotheses = [x._replace(rule=x.rule._replace(thing="line")) for x in posterior.hypotheses]
    rule = posterior.rule._replace(thing="line")
    return dataclasses.replace(posterior, rule=rule, hypotheses=hypotheses)


# Type, size and colour.


def _likelihoods_of(
    attributes: Attributes, members: Members, top: float | None
) -> list[_Likelihoods]:
    """Returns the type, size and colour of one part."""
    outline, size, shade = (x[members].astype(float) for x in attributes)
    counts = members.sum(1)

    types = np.exp(_CAUTION * (outline - outline.max(1, keepdims=True)))
    types = rearrange(types, "object level -> object 1 level")

    largest = attributes.size[:CONTEXT][members[:CONTEXT], 0].max()
    radii = np.add.outer(largest + _HEADROOMS, _LOG_SIZES)
    sizes, of_tops = _laplace(size, radii, _SIZE_ERROR), np.ones(len(_HEADROOMS))
    if top is not None:
        of_tops = np.exp(-(((radii[:, -1] - top) / _KNOWN_TOP) ** 2)) + 1e-6

    inks = np.outer(_CONTRASTS, 1 - np.divide(GREYS, 255))
    colors = _laplace(shade, inks, _SHADE_ERROR)
    of_contrasts = np.exp(-((np.log(_CONTRASTS) / _FULL_CONTRAST) ** 2)) + _ODDS_OF_FADING
    return [
        _by_panel(
            _TYPES,
            np.arange(len(OUTLINES))[None] * 1.0,
            types,
            outline.argmax(1),
            np.ones(1),
            counts,
        ),
        _by_panel(_SIZES, radii, sizes, size[:, 0], of_tops, counts),
        _by_panel(_COLORS, inks, colors, shade[:, 0], of_contrasts, counts),
    ]


def _laplace(
    measures: Float[np.ndarray, "object 2"],
    values: Float[np.ndarray, "calibration level"],
    least_error: float,
) -> ByLevel:
    found, errors = rearrange(measures, "object x -> x object 1 1")
    return np.exp(-abs(found - values[None]) / (errors + least_error))


def _by_panel(
    scale: Scale,
    measures: Float[np.ndarray, "calibration level"],
    likelihoods: ByLevel,
    sort_keys: np.ndarray,
    prior: Float[np.ndarray, " calibration"],
    counts: Integer[np.ndarray, " panel"],
) -> _Likelihoods:
    shares, ends = np.array(scale.shares), np.cumsum(counts)
    totals = likelihoods @ shares + 1e-4
    odds = likelihoods / totals[..., None] + _ODD_OBJECT
    panels = [np.arange(end - count, end) for end, count in zip(ends, counts, strict=True)]
    objects = [odds[own[np.argsort(sort_keys[own])]] for own in panels]
    alike = np.stack([own.prod(0) for own in objects])
    alike[counts == 0] = 0
    anything = (alike @ shares + 1) / 2
    # A calibration is good if the objects fall on its levels. Those of a panel count as one.
    fit = np.log(totals).T @ np.repeat(1 / counts.clip(1), counts)
    prior = prior * np.exp((fit - fit.max()) / 2)
    alike /= anything[..., None]
    return _Likelihoods(scale, prior / prior.sum(), alike, -np.log(anything), objects, measures)


def _mixed_at_random(found: _Likelihoods) -> Hypothesis:
    context = _FREE * found.prior @ (np.exp(found.mixed[:CONTEXT]) + MISREAD).prod(0)
    rule = Rule(found.scale.attribute, "Constant", mixed="free")
    return Hypothesis(rule, context, np.full(len(found.objects) - CONTEXT, context))


def _mixed_and_kept(found: _Likelihoods) -> Hypothesis:
    shares = np.array(found.scale.shares)

    def same(*panels: int) -> Float[np.ndarray, " calibration"]:
        """Returns the odds that these panels have the same objects."""
        objects = [found.objects[k] for k in panels]
        if len(set(map(len, objects))) > 1:
            return np.zeros(len(found.prior))
        all_mixed = np.exp(found.mixed[list(panels)].sum(0))
        return (np.prod(objects, axis=0) @ shares).prod(0) * all_mixed

    given = _KEPT * found.prior
    for a, b, c in GIVEN_ROWS:
        given *= same(a, b, c) + MISREAD * (same(a, b) + same(a, c) + same(b, c) + MISREAD)
    pair = same(*LAST_ROW) + MISREAD
    rows = [same(*LAST_ROW, k) + MISREAD * pair for k in range(CONTEXT, len(found.objects))]
    rule = Rule(found.scale.attribute, "Constant", mixed="kept")
    return Hypothesis(rule, given @ pair, np.array([row @ given for row in rows]))


def candidate_zoom(objects: Objects) -> float:
    """Returns how much larger than the context a picture's candidates seem to be drawn.

    Frames can mislead, as when only the candidates' have a margin. At the true zoom, all radii
    fall on one scale of sizes. No rule is consulted, so this cannot favour an answer.
    """
    if_true, if_false = (
        -(_ZOOMS**2) / (2 * _TRUE_ZOOM**2),
        _ODDS_OF_ZOOM - abs(_ZOOMS) / _USUAL_ZOOM,
    )
    scores, sizes = np.logaddexp(if_true, if_false), objects.attributes.size
    for members in objects.parts:
        given, others = sizes[:CONTEXT][members[:CONTEXT]], sizes[CONTEXT:][members[CONTEXT:]]
        if len(others):
            tops = given[:, 0].max() + _HEADROOMS
            of_context = np.exp(_fit_to_scales(given, tops))
            of_candidates = np.exp(_fit_to_scales(others, np.add.outer(tops, _ZOOMS)))
            scores += np.log(of_context @ of_candidates)
    zoom = _ZOOMS[scores.argmax()]
    return float(np.exp(zoom)) if abs(zoom) > 2 * _TRUE_ZOOM else 1.0


def _fit_to_scales(
    sizes: Float[np.ndarray, "object 2"], tops: Float[np.ndarray, " *scale"]
) -> Float[np.ndarray, " *scale"]:
    """Returns how well the distinct radii fit each scale, given the log of its largest size."""
    ordered = np.sort(sizes[:, 0])
    cluster = np.cumsum(np.diff(ordered, prepend=ordered[0]) > 3 * _SIZE_ERROR)
    counts = np.bincount(cluster)
    radii = np.bincount(cluster, ordered) / counts
    table = np.linspace(tops.min(), tops.max(), 256)
    misses = abs(np.subtract.outer(np.subtract.outer(radii, table), _LOG_SIZES)).min(2)
    noise = float(np.median(sizes[:, 1])) + _SIZE_ERROR / 2
    likelihoods = np.exp(-((misses / noise) ** 2) / 2) + 0.01
    return np.interp(tops, table, np.minimum(counts, 2) @ np.log(likelihoods) / 2)
