"""Draws the objects that were found again, to see how much of each panel they leave unexplained.

The rules are read off an outline, a radius and one shade for each object. Whatever else a panel
shows, such as hatching, a notch or a figure of another kind, is unknown to them.
"""

import functools

import cv2
import numpy as np
from jaxtyping import Bool, Complex, Float, Integer

from data_builders.raven import drawing as generator
from data_builders.raven.scenes import Region, Shape
from scl_jax.core.geometry import CONTEXT
from scl_jax.core.ink import Panels, on_white
from scl_jax.core.panels import Picture
from scl_jax.inference.raven.readout import OUTLINES, Attributes

# Lengths are in pixels, at RAVEN's side of 160.
# So near to an outline, a pixel may be as light as the paper, or as dark as a line.
_LIGHT_SLACK, _DARK_SLACK, _SLACK_IN_RADII = 0.5, 4, 0.02
_AREAS = (400, 2500)  # A panel's objects count as covering no less, and no more.
_RIM = 6  # What lies in it may be left of a frame.
_OTHER_SHADE, _INK, _FAINT_INK = 45, 80, 25  # In grey levels.
_COMMON, _DRIFT = 0.8, 9  # A share of the panels, and how far they may differ.
_POINTS = 60  # Along an outline.
_TURNS = np.exp(2j * np.pi * np.arange(90) / 90)
_FRACTION_BITS = 4  # OpenCV draws in fixed point.

Outline = Complex[np.ndarray, " point"]  # The column is the real part.


def unexplained(
    panels: Panels,
    shapes: Panels,
    circles: Float[np.ndarray, "panel object 3"],
    attributes: Attributes,
) -> Float[np.ndarray, " panel"]:
    """Returns the area in which each panel differs from its objects, as a share of theirs.

    Args:
      panels: As the model got them.
      shapes: The same without the lines of any mesh.
      circles: Where the objects were found.
      attributes: How they were read.
    """
    side, ink = panels.shape[-1], _ink(shapes)
    differs, is_inside = np.zeros((2, *ink.shape), bool)
    for k, own in enumerate(circles):
        found = np.flatnonzero(own[:, 2] > 0)
        found = found[np.argsort(-own[found, 2])]  # An inner object is drawn over the outer one.
        centres = side * (own[found, 1] + 1j * own[found, 0]) - (0.5 + 0.5j)
        radii = side * np.exp(attributes.size[k, found, 0])
        outlines = _placed(ink[k], centres, radii, attributes.outline[k, found].argmax(1))
        differs[k] = _differs(ink[k], outlines, radii, 255 * attributes.shade[k, found, 0])
        is_inside[k] = _discs(side, centres, radii)
    if (differs & ~is_inside).any():
        differs &= is_inside | _stray(_ink(panels), is_inside)
    areas = np.count_nonzero(is_inside, axis=(1, 2)).clip(*_AREAS)
    return np.count_nonzero(differs[:, _RIM:-_RIM, _RIM:-_RIM], axis=(1, 2)) / areas


def _ink(panels: Panels) -> Panels:
    return np.stack([~on_white(panel) for panel in panels])


def _placed(
    ink: Picture,
    centres: Complex[np.ndarray, " object"],
    radii: Float[np.ndarray, " object"],
    kinds: Integer[np.ndarray, " object"],
) -> list[Outline]:
    """Returns each object's outline, at the angle where it runs along the most edges."""
    edges = cv2.blur(cv2.morphologyEx(ink, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8)), (3, 3))
    outlines = []
    for centre, radius, kind in zip(centres, radii, kinds, strict=True):
        turned = centre + radius * _turned_outlines(OUTLINES[kind])
        columns, rows = turned.real.astype(np.float32), turned.imag.astype(np.float32)
        along = cv2.remap(edges, columns, rows, cv2.INTER_LINEAR)
        outlines.append(turned[along.sum(1).argmax()])
    return outlines


def _differs(
    ink: Picture,
    outlines: list[Outline],
    radii: Float[np.ndarray, " object"],
    shades: Float[np.ndarray, " object"],
) -> Bool[np.ndarray, "side side"]:
    """Compares each pixel with the least and the most ink that the objects allow it."""
    least, most = np.zeros((2, *ink.shape), np.float32)
    for outline, radius, shade in zip(outlines, radii, shades.tolist(), strict=True):
        points = [np.rint(np.c_[outline.real, outline.imag] * 2**_FRACTION_BITS).astype(np.int32)]
        for bound, line, slack in ((least, 0, _LIGHT_SLACK), (most, 255, _DARK_SLACK)):
            width = round(2 * (slack + _SLACK_IN_RADII * radius))
            cv2.fillPoly(bound, points, (shade,), shift=_FRACTION_BITS)
            cv2.polylines(bound, points, True, (line,), width, shift=_FRACTION_BITS)
    return (ink < least - _OTHER_SHADE) | (ink > most + _OTHER_SHADE)


def _discs(
    side: int, centres: Complex[np.ndarray, " object"], radii: Float[np.ndarray, " object"]
) -> Bool[np.ndarray, "side side"]:
    mask = np.zeros((side, side), np.uint8)
    for centre, radius in zip(centres, radii, strict=True):
        cv2.circle(mask, (round(centre.real), round(centre.imag)), int(radius), (1,), cv2.FILLED)
    return mask > 0


def _stray(
    ink: Panels, is_inside: Bool[np.ndarray, "panel side side"]
) -> Bool[np.ndarray, "panel side side"]:
    """Returns the ink, but for what most of the context or of the candidates have in common.

    That is a line between the parts, a label, or the remains of a frame.
    """
    spread = np.stack([cv2.dilate(x, np.ones((_DRIFT, _DRIFT), np.uint8)) for x in ink])
    may_have_ink, is_stray = (spread > _FAINT_INK) | is_inside, ink > _INK
    for group in (np.s_[:CONTEXT], np.s_[CONTEXT:]):
        is_stray[group] &= may_have_ink[group].sum(0) < _COMMON * len(ink[group])
    return is_stray


@functools.cache
def _turned_outlines(name: str) -> Complex[np.ndarray, "turn point"]:
    """Traces the generator's own drawing of a shape, and gives it the radius 1."""
    ink = np.zeros((generator.SIDE, generator.SIDE), np.uint8)
    region = Region("", "", ((0.5, 0.5),), 1, outlines=(name,), line=1)
    upright, black = generator.ANGLES.index(0), generator.GREYS.index(0)
    generator.paste(ink, region, Shape(0, 1, len(generator.SIZES) - 1, black, upright))
    (traced,), _ = cv2.findContours(ink, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)
    columns, rows = traced[np.arange(_POINTS) * len(traced) // _POINTS, 0].T - generator.SIDE // 2
    return np.outer(_TURNS, columns + 1j * rows) / (generator.SIZES[-1] * generator.SIDE / 2)
