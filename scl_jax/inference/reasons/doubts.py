"""The reasons not to be sure of an answer. `benchmarks/solving.py calibrate` shows the choices."""

import functools
from typing import Any

import cv2
import numpy as np
from jaxtyping import Float, UInt8

from data_builders.common.examples import CONTEXT
from scl_jax.inference.reasons import words
from scl_jax.inference.reasons.reading import Reading
from scl_jax.inference.sheets import cleaning
from scl_jax.models.scl_objects import lines
from scl_jax.models.scl_objects.scenes import Scenes
from scl_jax.runtime import machine

LEAST_LEAD = 2.0  # Of the answer over every other candidate, in log odds under the rules.
LEAST_PROBABILITY = 0.5  # Of the model's, where the rules can check it.
LEAST_UNCHECKED_PROBABILITY = 0.9
MOST_STRAY_INK = 0.004  # Of a panel's area.

_HALO, _HALO_IN_PIXELS = 1.15, 3  # Ink so near to an object is its own.
_RIM = 0.04  # Of a panel's side. What lies in it may be left of a frame.
_INK, _FAINT_INK = 80, 25  # In grey levels.
_COMMON, _DRIFT = 0.8, 9  # A share of the panels, and by how many pixels they may differ.


def about_panels(panels: UInt8[np.ndarray, "panel side side"], scenes: Scenes) -> list[str]:
    """Says where the objects and lines that were found do not account for the panels."""
    circles = scenes.circle
    if scenes.line.any():
        panels = np.rint(_line_lifter()(panels)[1]).astype(np.uint8)
    if not (circles[:CONTEXT, :, 2] > 0).any(1).all():
        return ["The context has panels in which no object was found."]
    if count := (stray_ink(panels, circles) > MOST_STRAY_INK).sum():
        return [
            f"In {count} of the panels there are lines or marks that are no objects to the model, "
            "so the puzzle is unlike those that it knows."
        ]
    return []


def about_rules(reading: Reading, answer: int) -> list[str]:
    """Says where the rules do not single out the answer."""
    if lawless := words.lawless(reading):
        return [f"The context follows no known rule in {words.listed(lawless)}."]
    fits, label = reading.fits, words.label_of(answer)
    is_fitting = np.array([not words.objections(reading, k) for k in range(len(fits))])
    if not is_fitting[answer]:
        clauses = words.listed(words.objections(reading, answer))
        if not is_fitting.any():
            return [f"No candidate fits. {label} is the model's choice, but {clauses}."]
        return [f"{_labels(is_fitting)} would fit, and {label} does not: {clauses}."]
    if (is_close := fits > fits[answer] - LEAST_LEAD).sum() > 1:
        return [f"Several candidates fit: {_labels(is_close)}."]
    return []


def about_scores(probabilities: Float[np.ndarray, " candidate"], is_checked: bool) -> list[str]:
    """Says if the model itself hesitates."""
    least = LEAST_PROBABILITY if is_checked else LEAST_UNCHECKED_PROBABILITY
    if probabilities.max() >= least:
        return []
    return [f"The model gives its answer a probability of only {probabilities.max():.0%}."]


def stray_ink(
    panels: UInt8[np.ndarray, "panel side side"], circles: Float[np.ndarray, "panel object 3"]
) -> Float[np.ndarray, " panel"]:
    """Returns the share of each panel that has ink outside all objects.

    What most of the context or of the candidates have in common does not count: a line between
    the parts, a label, or the remains of a frame.
    """
    side, rim = panels.shape[-1], round(_RIM * panels.shape[-1])
    ink = np.stack([~cleaning.on_white(panel) for panel in panels])
    is_object = np.zeros_like(ink)
    for mask, own in zip(is_object, circles * side, strict=True):
        for row, column, radius in own[own[:, 2] > 0]:
            reach = round(_HALO * radius + _HALO_IN_PIXELS)
            cv2.circle(mask, (int(column), int(row)), reach, (255,), cv2.FILLED)
    near = np.stack([cv2.dilate(x, np.ones((_DRIFT, _DRIFT), np.uint8)) for x in ink]) | is_object
    is_stray = (ink > _INK) & (is_object == 0)
    for group in (np.s_[:CONTEXT], np.s_[CONTEXT:]):
        is_stray[group] &= (near[group] > _FAINT_INK).mean(0, np.float32) < _COMMON
    return np.count_nonzero(is_stray[:, rim:-rim, rim:-rim], axis=(1, 2)) / side**2


@functools.cache
def _line_lifter() -> Any:
    return machine.jit(lines.separate, brief=True)


def _labels(is_chosen: np.ndarray) -> str:
    return words.listed([words.label_of(k) for k in np.flatnonzero(is_chosen).tolist()])
