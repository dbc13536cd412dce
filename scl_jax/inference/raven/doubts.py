"""The reasons not to be sure of an answer. `benchmarks/solving.py calibrate` shows the choices."""

import functools
from typing import Any

import numpy as np
from jaxtyping import Bool, Float, UInt8

from scl_jax.core.geometry import CONTEXT
from scl_jax.inference.ordinals import ordinal
from scl_jax.inference.raven import readout, redrawing, words
from scl_jax.inference.raven.reading import Reading
from scl_jax.models.scl_objects import lines
from scl_jax.models.scl_objects.scenes import Scenes
from scl_jax.runtime import machine

LEAST_LEAD = 2.0  # Of the answer over every other candidate, in log odds under the rules.
LEAST_PROBABILITY = 0.5  # Of the model's.
MOST_UNEXPLAINED = 0.04  # Of the area of a panel's objects.

HUES = "The panels have several hues, and the model sees only greys."

_PURE = 0.06  # A shade so near to white or black is not RAVEN's next grey.


def unread_panels(
    panels: UInt8[np.ndarray, "panel side side"], scenes: Scenes
) -> Bool[np.ndarray, " panel"]:
    """Returns which panels the objects and lines that were found do not account for."""
    shapes = panels
    if scenes.line.any():
        shapes = np.rint(_line_lifter()(panels)[1]).astype(np.uint8)
    looks = readout.looks_of(scenes.descriptor, scenes.circle)
    return redrawing.unexplained(panels, shapes, scenes.circle, looks) > MOST_UNEXPLAINED


def about_panels(scenes: Scenes, is_unread: Bool[np.ndarray, " panel"]) -> list[str]:
    """Says where the panels are unlike those that the rules are made for."""
    if is_unread.any():
        return [
            f"In {is_unread.sum()} of the panels there are figures, fills or marks that are no "
            "objects to the model. It knows only plain shapes of one shade each."
        ]
    if not (scenes.circle[:CONTEXT, :, 2] > 0).any(1).all():
        return ["The context has panels in which no object was found."]
    return []


def about_rules(reading: Reading, answer: int, favourite: int) -> list[str]:
    """Says where the rules do not single out the answer, or the network's favourite is another."""
    against = []
    if lawless := words.lawless(reading):
        against.append(f"The context follows no known rule in {words.listed(lawless)}.")
    if objections := words.objections(reading, favourite):
        clauses = words.listed(objections)
        breach = f"The network prefers the {ordinal(favourite)} candidate, but {clauses}."
        if not reading.is_allowed.any():
            return against or [f"No candidate fits. {breach}"]
        against.append(f"{breach} The rules allow {_ordinals(reading.is_allowed)}.")
    elif not lawless and (is_close := _are_close(reading.fits, answer)).sum() > 1:
        against.append(f"Several candidates fit: {_ordinals(is_close)}.")
    return against


def about_shades(scenes: Scenes, reading: Reading, answer: int) -> list[str]:
    """Says if the answer rests on shades that a scan in black and white may have made."""
    is_object = scenes.circle[..., 2] > 0
    shades = readout.looks_of(scenes.descriptor, scenes.circle).shade[is_object, 0]
    if ((shades > _PURE) & (shades < 1 - _PURE)).any():
        return []
    fits = np.sum([x.fits for x in reading.verdicts if x.law.attribute != "color"], axis=0)
    if (is_close := _are_close(fits, answer)).sum() == 1:
        return []
    return [
        f"Only shade decides between {_ordinals(is_close)}, and every fill is pure black or "
        "white, as in a scan that has lost its greys."
    ]


def about_score(probability: float) -> list[str]:
    """Says if the model itself hesitates."""
    if probability >= LEAST_PROBABILITY:
        return []
    return [f"The model gives its answer a probability of only {probability:.0%}."]


@functools.cache
def _line_lifter() -> Any:
    return machine.jit(lines.separate, brief=True)


def _are_close(
    fits: Float[np.ndarray, " candidate"], answer: int
) -> Bool[np.ndarray, " candidate"]:
    return fits > fits[answer] - LEAST_LEAD


def _ordinals(is_chosen: Bool[np.ndarray, " candidate"]) -> str:
    return "the " + words.listed([ordinal(k) for k in np.flatnonzero(is_chosen).tolist()])
