"""The reasons not to be sure of an answer. `benchmarks/solving.py calibrate` shows the choices."""

import functools
from typing import Any

import cv2
import numpy as np
from jaxtyping import Bool, Float, UInt8
from PIL import Image

from scl_jax.core.geometry import CONTEXT
from scl_jax.core.ink import Panels
from scl_jax.core.puzzle import Doubt, ordinal
from scl_jax.core.wording import listed
from scl_jax.inference.raven import redrawing, words
from scl_jax.inference.raven.reading import Objects, Reading
from scl_jax.models.scl_objects import lines
from scl_jax.runtime import machine

LEAST_LEAD = 2.0  # Of the answer over every other candidate, in log odds under the rules.
LEAST_PROBABILITY = 0.5  # Of the model's.
MOST_UNEXPLAINED = 0.04  # Of the area of a panel's objects.

HUES = Doubt("hues", "The panels have several hues, and the model sees only greys.")
OTHER_ZOOM = Doubt(
    "other_zoom",
    "The panels are hard to read: the answer and the rules agreed only at another zoom.",
)

_PURE = 0.06  # A shade so near to white or black is not RAVEN's next grey.
# Hues are looked for at this side. What lies in the rim may be a frame, and an outline is no fill.
_HUE_SIDE, _RIM, _OUTLINE = 128, 8, 5
_FLAT, _OTHER_HUE = 24, 30  # In levels of a channel.
_FEWEST_PIXELS = 50


def has_several_hues(panels: UInt8[np.ndarray, "panel side side 3"]) -> bool:
    """Returns whether the fills are anything but more or less of one ink on one paper."""
    red, green, blue = np.moveaxis(panels, -1, 0)
    if np.array_equal(red, green) and np.array_equal(green, blue):
        return False
    small = [
        Image.fromarray(x).resize((_HUE_SIDE, _HUE_SIDE), Image.Resampling.BOX) for x in panels
    ]
    strip = np.concatenate([np.asarray(x)[_RIM:-_RIM, _RIM:-_RIM] for x in small])
    ranges = cv2.morphologyEx(strip, cv2.MORPH_GRADIENT, np.ones((_OUTLINE, _OUTLINE), np.uint8))
    is_flat = np.maximum.reduce(cv2.split(ranges)) <= _FLAT
    if not is_flat.any():
        return False
    fills = strip[is_flat].astype(np.float32)
    inks = fills - np.median(fills[::_RIM], axis=0, keepdims=True)
    _, axes = np.linalg.eigh(inks.T @ inks)  # The last is the commonest ink.
    off_that_ink = np.linalg.norm(inks @ axes[:, :-1], axis=1)
    return bool((off_that_ink > _OTHER_HUE).sum() >= _FEWEST_PIXELS)


def unexplained_panels(panels: Panels, objects: Objects) -> Bool[np.ndarray, " panel"]:
    """Returns which panels the objects and lines that were found do not account for."""
    shapes = panels
    if objects.scenes.line.any():
        _, without_lines = _separate_lines()(panels)
        shapes = np.rint(without_lines).astype(np.uint8)
    circles = np.asarray(objects.scenes.circle)
    return redrawing.unexplained(panels, shapes, circles, objects.attributes) > MOST_UNEXPLAINED


def about_panels(objects: Objects, is_unexplained: Bool[np.ndarray, " panel"]) -> list[Doubt]:
    """Says where the panels are unlike those that the rules are made for."""
    if is_unexplained.any():
        text = (
            f"In {is_unexplained.sum()} of the panels there are figures, fills or marks that are "
            "no objects to the model. It knows only plain shapes of one shade each."
        )
        return [Doubt("unknown_figures", text)]
    if not objects.scenes.is_object[:CONTEXT].any(1).all():
        return [Doubt("empty_panels", "The context has panels in which no object was found.")]
    return []


def about_rules(reading: Reading, answer: int, favourite: int) -> list[Doubt]:
    """Says where the rules do not single out the answer, or the network's favourite is another."""
    doubts = []
    if without_rule := words.without_rule(reading):
        text = f"The context follows no known rule in {listed(without_rule)}."
        doubts.append(Doubt("no_rule", text))
    if objections := words.objections(reading, favourite):
        clauses = listed(objections)
        breach = f"The network prefers the {ordinal(favourite)} candidate, but {clauses}."
        if not reading.is_allowed.any():
            return doubts or [Doubt("none_fits", f"No candidate fits. {breach}")]
        text = f"{breach} The rules allow {_ordinals(reading.is_allowed)}."
        return [*doubts, Doubt("breaks_rule", text)]
    is_close = _are_close(reading.fits, answer)
    if not doubts and is_close.sum() > 1:
        return [Doubt("several_fit", f"Several candidates fit: {_ordinals(is_close)}.")]
    return doubts


def about_shades(objects: Objects, reading: Reading, answer: int) -> list[Doubt]:
    """Says if the answer rests on shades that a scan in black and white may have made."""
    shades = objects.attributes.shade[objects.scenes.is_object, 0]
    if ((shades > _PURE) & (shades < 1 - _PURE)).any():
        return []
    fits = np.sum([x.fits for x in reading.posteriors if x.rule.attribute != "color"], axis=0)
    is_close = _are_close(fits, answer)
    if is_close.sum() == 1:
        return []
    text = (
        f"Only shade decides between {_ordinals(is_close)}, and every fill is pure black or "
        "white, as in a scan that has lost its greys."
    )
    return [Doubt("lost_greys", text)]


def about_score(probability: float) -> list[Doubt]:
    """Says if the model itself hesitates."""
    if probability >= LEAST_PROBABILITY:
        return []
    text = f"The model gives its answer a probability of only {probability:.0%}."
    return [Doubt("low_probability", text)]


@functools.cache
def _separate_lines() -> Any:
    return machine.jit(lines.separate, brief=True)


def _are_close(
    fits: Float[np.ndarray, " candidate"], answer: int
) -> Bool[np.ndarray, " candidate"]:
    return fits > fits[answer] - LEAST_LEAD


def _ordinals(is_chosen: Bool[np.ndarray, " candidate"]) -> str:
    return "the " + listed([ordinal(k) for k in np.flatnonzero(is_chosen).tolist()])
