"""Draws what RAVEN's rules want in the missing cell, with the generator's own code."""

import collections
import dataclasses
from collections.abc import Hashable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Real

from data_builders.raven import layouts
from data_builders.raven.drawing import ANGLES, GREYS, SIDE, SIZES
from data_builders.raven.layouts import LAYOUTS, Component, Layout
from data_builders.raven.lines import LINE, MESH, MIDDLE, NEAR
from data_builders.raven.scenes import STEPS, Group, Shape
from scl_jax.core.geometry import CONTEXT, STANDARD
from scl_jax.core.ink import Panels
from scl_jax.core.puzzle import Doubt
from scl_jax.inference.raven import rules, words
from scl_jax.inference.raven.reading import Members, Objects, Part, read_rules
from scl_jax.inference.raven.readout import OUTLINES
from scl_jax.inference.raven.rules import Hypothesis, Posterior, Rule
from scl_jax.inference.reasoners import Sketch
from scl_jax.models.scl_objects.lines import edge_centres

LEAST_CERTAINTY = 0.9  # The probability of each attribute's value, given the context.

_COMPONENTS = sorted((x for own in LAYOUTS for x in own.components), key=lambda x: len(x.slots))
_ON_SLOT, _ON_SCALE = 0.035, 0.04  # Of the panel's side, and of a radius's logarithm.
_FEW = 0.1  # Of the objects. So many may be misread.
_LINE_GREY, _MOST_OF_A_LINE = 200, 0.93


class _Foreseen(NamedTuple):
    """An attribute's likeliest value, its probability, and the rule that speaks most for it.

    The value is a level, some places, or None if the panel's objects need not be alike.
    """

    value: Any
    certainty: float
    rule: Rule


def sketch_of(context: Panels, objects: Objects) -> Sketch | None:
    """Returns the missing panel of a context at RAVEN's side, unless the context has no objects."""
    usual = [_usual_component(objects, members) for members in objects.parts]
    reading = read_rules(objects, None, [float(_radii(x)[-1]) if x else None for x in usual])
    if not reading.parts:
        return None
    cells = STANDARD.transposed()[:CONTEXT] if reading.is_down_columns else np.arange(CONTEXT)
    components, groups, free = [], [], ["the angle of each object"]
    doubts: list[Doubt] = []
    component: Component
    for number, (part, name) in enumerate(zip(reading.parts, words.in_parts(reading), strict=True)):
        if part.is_lines:
            component, (group, foreseen) = MESH, _lines(part)
        else:
            component = usual[number] or _measured_component(objects, objects.parts[number], part)
            group, foreseen = _shapes(objects, objects.parts[number], cells, part, component)
            component = dataclasses.replace(component, outlines=OUTLINES)
        components.append(component)
        groups.append(group)
        for own in foreseen:
            doubts += _doubts(own, f"the {words.noun_of(own.rule)}{name}")
            free += [f"{what}{name}" for what in _free(own, len(group), component)]

    layout = Layout("", "", _divider(context), tuple(components))
    is_other_kind = False if all(usual) else None
    outlines = np.concatenate(
        [[0], *(objects.attributes.outline[x].argmax(1) for x in objects.parts)]
    )
    has_other_outlines = (outlines >= len(Component.types)).mean() > _FEW
    if has_other_outlines or any(doubt.code == "no_rule" for doubt in doubts):
        is_other_kind = True
    return Sketch(layouts.draw(layout, [tuple(groups)])[0], doubts, free, context, is_other_kind)


def _doubts(foreseen: _Foreseen, what: str) -> Iterator[Doubt]:
    if foreseen.rule.name is None:
        yield Doubt("no_rule", f"The context follows no known rule in {what}.")
    elif foreseen.certainty < LEAST_CERTAINTY:
        yield Doubt("several_fit", f"The context allows another reading of {what}.")


def _free(foreseen: _Foreseen, count: int, component: Component) -> Iterator[str]:
    rule = foreseen.rule
    if rule.attribute == "number" and count < len(component.slots):
        yield "which places are filled"
    elif rule.mixed == "free":
        yield f"the {words.noun_of(rule)} of each object"


def _divider(context: Panels) -> str:
    """Returns the root of the layout whose line runs through every panel, if there is one."""
    for root, panels in (("Up_Down", context), ("Left_Right", context.mT)):
        middle = panels[:, SIDE // 2 - 2 : SIDE // 2 + 3].min(axis=1)
        if (middle < _LINE_GREY).mean() > _MOST_OF_A_LINE:
            return root
    return ""


# Where a part lies.


def _usual_component(objects: Objects, members: Members) -> Component | None:
    """Returns the one of RAVEN's components on whose slots and sizes a part's objects lie."""
    centres = np.asarray(objects.scenes.circle)[members][:, :2]
    sizes = objects.attributes.size[members, 0]
    for component in _COMPONENTS:
        off_scale = abs(np.subtract.outer(sizes, _radii(component))).min(axis=1)
        off_slots = _off_slots(centres, component).min(axis=1)
        if off_slots.max() < _ON_SLOT and off_scale.mean() < _ON_SCALE:
            return component
    return None


def _measured_component(objects: Objects, members: Members, part: Part) -> Component:
    """Returns one with the slots that the context shows, and the likeliest scale of sizes."""
    centres = np.asarray(objects.scenes.circle)[members][:, :2]
    places = np.asarray(objects.scenes.place)[members][:, 0]
    slots = [tuple(centres[places == k].mean(axis=0).tolist()) for k in np.unique(places)]
    _, _, sizes, _ = part.posteriors
    weights = np.sum([x.joint for x in sizes.hypotheses if x.joint is not None], axis=(0, 2))
    assert sizes.measures is not None
    largest = float(np.exp(sizes.measures[weights.argmax(), -1]))
    return Component("", "", tuple(slots), 2 * largest / SIZES[-1])


def _radii(component: Component) -> Float[np.ndarray, " level"]:
    """Returns the logarithms of those of its sizes, as shares of the panel's side."""
    return np.log(component.side * np.array(SIZES) / 2)


def _off_slots(centres: np.ndarray, component: Component) -> Float[np.ndarray, "object slot"]:
    return abs(centres[:, None] - np.array(component.slots)[None]).max(axis=2)


# What it shows in the missing cell.


def _shapes(
    objects: Objects, members: Members, cells: np.ndarray, part: Part, component: Component
) -> tuple[Group, list[_Foreseen]]:
    """Where a panel's objects differ, each takes after one in the cell before the missing one."""
    circles, count = np.asarray(objects.scenes.circle), len(component.slots)
    slots = [_off_slots(circles[k, members[k], :2], component).argmin(axis=1) for k in cells]
    panels = [tuple(sorted(set(own.tolist()))) for own in slots]
    moves = {step: np.roll(range(count), -step) for step in STEPS if 2 * abs(step) <= count}
    motions = list(rules.on_motion(panels, count, moves))
    arrangement, places = _arranged(rules.on_arrangement(panels, count, motions, None), panels[-1])
    step = arrangement.rule.step * (arrangement.rule[:2] == ("position", "Progression"))
    order = np.argsort((slots[-1] + step) % count)

    outline, size, shade = (x[cells[-1], members[cells[-1]]][order] for x in objects.attributes)
    seen = outline.argmax(axis=1), size[:, 0], shade[:, 0]
    scales = np.arange(len(OUTLINES)), _radii(component), 1 - np.divide(GREYS, 255)
    foreseen, looks = [arrangement], []
    for posterior, measures, scale in zip(part.posteriors[1:], seen, scales, strict=True):
        assert posterior.measures is not None
        foreseen.append(_foreseen(posterior, _nearest(posterior.measures, scale)))
        level = foreseen[-1].value
        levels = _nearest(measures, scale) if level is None else [level]
        looks.append(np.resize(levels, len(places)).tolist())
    rows, upright = zip(places, *looks, strict=True), ANGLES.index(0)
    group = (Shape(slot, kind + 1, level, colour, upright) for slot, kind, level, colour in rows)
    return tuple(group), foreseen


def _lines(part: Part) -> tuple[Group, list[_Foreseen]]:
    arrangement, edges = _arranged(part.posteriors[0], ())
    centres = NEAR + (MIDDLE - NEAR) * edge_centres()[list(edges)]
    slots = _off_slots(centres, MESH).argmin(axis=1).tolist()
    return tuple(LINE._replace(slot=slot) for slot in slots), [arrangement]


def _arranged(posterior: Posterior, before: rules.Places) -> tuple[_Foreseen, rules.Places]:
    """Returns the places to fill. A rule on number is content with any that are so many."""
    counts = next(x.joint for x in posterior.hypotheses if x.joint is not None).shape[1]
    foreseen = _foreseen(posterior, np.arange(1, counts + 1)[None])
    if isinstance(foreseen.value, int):
        return foreseen, tuple(range(foreseen.value))
    return foreseen, before if foreseen.value is None else foreseen.value


def _nearest(measures: np.ndarray, scale: Real[np.ndarray, " level"]) -> np.ndarray:
    return abs(np.subtract.outer(measures, scale)).argmin(axis=-1)


def _foreseen(posterior: Posterior, values: np.ndarray) -> _Foreseen:
    """Sums over the rules, given the value of each calibration and level.

    A value also has the odds of the rules that leave it free: any level suits objects that are
    mixed at random, and some places suit a rule that asks only for their number.
    """
    odds: dict[Hashable, collections.Counter[Rule]] = collections.defaultdict(collections.Counter)
    for hypothesis in posterior.hypotheses:
        for value, weight in _wanted_by(hypothesis, values):
            odds[value][hypothesis.rule] += weight  # type: ignore[assignment]
    free = sum(x.context for x in posterior.hypotheses if x.rule.mixed == "free")

    def suits(value: Hashable) -> float:
        of_count = (
            odds[len(value)].total() if isinstance(value, tuple) and len(value) in odds else 0
        )
        return odds[value].total() + of_count + free * (value is not None)

    best = max(odds, key=suits)
    rule, weight = odds[best].most_common(1)[0]
    if best is not None and weight < max(free, suits(best) / 4):
        rule = max(posterior.hypotheses, key=lambda x: x.context).rule
    return _Foreseen(best, float(suits(best) / np.exp(posterior.evidence)), rule)


def _wanted_by(hypothesis: Hypothesis, values: np.ndarray) -> Iterable[tuple[Hashable, float]]:
    if hypothesis.joint is None:
        return [(hypothesis.places, hypothesis.context)]
    return enumerate(np.bincount(values.ravel(), hypothesis.joint.ravel()).tolist())
