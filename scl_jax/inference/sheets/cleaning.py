"""Makes cut-out panels look as RAVEN draws them: dark on white, and without labels."""

import cv2
import numpy as np
from jaxtyping import Float, UInt8

from data_builders.common.wear import Picture
from scl_jax.inference.sheets import marks
from scl_jax.inference.sheets.boxes import centres, sizes

Panels = UInt8[np.ndarray, "panel side side"]

MID_GREY = 127
_RING = (0.025, 0.05)  # Of the side. The paper shows between these distances from the edge.
_PAPER_QUANTILE = 0.6
_LABEL_SIZE, _LABEL_RIM = 0.3, 0.2  # Of the side: a letter's most, and how far in its centre lies.
_LABEL_DRIFT = 0.07  # Of the side: how far apart the labels of different panels lie.
_FRAME_RIM = 0.07


def paper_of(panel: Picture, quantile: float = 0.5) -> float:
    """Returns the grey of a panel's paper."""
    near, far = (max(round(x * min(panel.shape)), 1) for x in _RING)
    strip = np.r_[near - 1 : far, -far : 1 - near]
    ring = np.sort(np.r_[panel[strip, ::4].ravel(), panel[::4, strip].ravel()], kind="stable")
    return float(ring[int(quantile * len(ring))])


def on_white(panel: Picture) -> Picture:
    """Lightens a panel until its paper is white. Black stays black."""
    return cv2.convertScaleAbs(panel, alpha=255 / max(paper_of(panel, _PAPER_QUANTILE), MID_GREY))


def is_missing(panel: Picture) -> bool:
    """Returns whether a cell is blank, or has more writing than shapes."""
    rim = round(_FRAME_RIM * len(panel))
    inside = panel[rim : len(panel) - rim, rim : len(panel) - rim]
    found = marks.find_marks(marks.ink_mask(inside, paper_of(inside)))
    areas, is_small = sizes(found.boxes).prod(1), sizes(found.boxes)[:, 0] < 0.8 * len(inside)
    is_written = (is_small | ~found.is_letter).all() and len(areas) < marks.SEVERAL
    return is_written and areas[found.is_shape].sum() <= areas[~found.is_shape].sum()


def without_labels(panels: Panels) -> Panels:
    """Erases writing that lies at one place near the edge in most of the panels."""
    found = [marks.find_marks(marks.ink_mask(panel, 255)) for panel in panels]
    places = [_label_places(x, panels.shape[-1]) for x in found]
    letters = [at[x.is_letter] for x, at in zip(found, places, strict=True)]
    if 2 * sum(np.isfinite(x).any() for x in letters) < len(panels):
        return panels
    results = panels.copy()
    for panel, own, at in zip(results, found, places, strict=True):
        gaps = [np.nan_to_num(abs(at[:, None] - x[None]).max(2), nan=1) for x in letters]
        distances = np.median([x.min(1, initial=1) for x in gaps], axis=0)
        # A D may pass for a shape, but a shape may also lie close beside the labels.
        is_label = distances < np.where(own.is_letter, _LABEL_DRIFT, _LABEL_DRIFT / 3)
        outlines = [own.outlines[k] for k in np.flatnonzero(is_label)]
        for thickness in (cv2.FILLED, 3):
            cv2.drawContours(panel, outlines, -1, (255,), thickness)
    return results


def _label_places(found: marks.Marks, side: int) -> Float[np.ndarray, "mark 2"]:
    """Returns each mark's centre, or NaN if it is too large or too far in for a label."""
    places = centres(found.boxes) / side
    is_small = sizes(found.boxes).max(1) < _LABEL_SIZE * side
    is_outlying = abs(places - 0.5).max(1) > 0.5 - _LABEL_RIM
    return np.where((is_small & is_outlying)[:, None], places, np.nan)
