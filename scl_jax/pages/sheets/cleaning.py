"""Makes cut-out panels look as RAVEN draws them: dark on white, and without labels."""

import itertools
from collections.abc import Sequence

import cv2
import numpy as np
from jaxtyping import Float, UInt8

from scl_jax.core.wear import Picture
from scl_jax.pages.sheets import marks
from scl_jax.pages.sheets.boxes import Points, centres, sizes

Panels = UInt8[np.ndarray, "panel side side"]

_RING = (0.025, 0.05)  # Of the side. The paper shows between these distances from the edge.
_PAPER_QUANTILE = 0.8  # Dark shapes may cover most of that ring.
_LABEL_SIZE, _LABEL_RIM = 0.3, 0.2  # Of the side: a letter's most, and how far in its centre lies.
_LABEL_DRIFT = 0.07  # Of the side: how far apart the labels of different panels lie.
# Of the panels: those with any mark where the labels lie, and with a plain letter there.
_LEAST_LABELLED, _LEAST_LETTERS = 0.5, 0.25
# In the missing cell, and in its sides: how far from the centre a shape could lie, the least side
# of a frame, and the size of a speck.
_CENTRAL, _FRAME, _SPECK = 0.38, 0.72, 0.05
_CLEAR_OF_FRAMES = 0.25  # Of the side.
_HOOK = (0.8, 3)  # The ratio of the height of a question mark's hook to its width.


def paper_of(panel: Picture, quantile: float = 0.5) -> float:
    """Returns the grey of a panel's paper."""
    near, far = (max(round(x * min(panel.shape)), 1) for x in _RING)
    inner = panel[near - 1 : len(panel) + 1 - near, near - 1 : panel.shape[1] + 1 - near]
    width = far + 1 - near
    strips = inner[:width, ::4], inner[-width:, ::4], inner[::4, :width], inner[::4, -width:]
    ring = np.sort(np.concatenate(strips, axis=None), kind="stable")
    return float(ring[int(quantile * len(ring))])


def on_white(panel: Picture) -> Picture:
    """Lightens a panel until its paper is white. Black stays black."""
    return cv2.convertScaleAbs(
        panel, alpha=255 / max(paper_of(panel, _PAPER_QUANTILE), marks.MID_GREY)
    )


def zoomed(panels: Panels, zoom: float) -> Panels:
    """Enlarges or shrinks what panels on white paper show, about their centres."""
    side = panels.shape[-1]
    matrix = cv2.getRotationMatrix2D(((side - 1) / 2,) * 2, 0, zoom)
    return np.stack(
        [
            cv2.warpAffine(x, matrix, x.shape, flags=cv2.INTER_CUBIC, borderValue=(255,))
            for x in panels
        ]
    )


def is_blank(panel: Picture) -> bool:
    """Returns whether the middle of a cell on white paper has no ink."""
    return not _middle(marks.ink_mask(panel, 255)).any()


def is_missing(panel: Picture) -> bool:
    """Returns whether a cell on white paper is blank, or has only a question mark."""
    mask = marks.ink_mask(panel, 255)
    found = marks.find_marks(mask)
    width, height = sizes(found.boxes).T / len(panel)
    across, down = (centres(found.boxes) / len(panel) - 0.5).T
    is_frame = (np.minimum(width, height) > _FRAME) & (found.circles[:, 2] > 0.5 * len(panel))
    pieces = cv2.connectedComponents(mask)[1]
    dark_pieces = _middle(pieces)[_middle(panel) < marks.MID_GREY]
    for outline in itertools.compress(found.outlines, is_frame):
        column, row = outline[0, 0]
        if pieces[row, column] in dark_pieces:  # Lines that join shapes are no empty frame.
            return False
    counts = (np.maximum(abs(across), abs(down)) < _CENTRAL) & (np.maximum(width, height) > _SPECK)
    counts |= found.could_be_shape & (np.minimum(width, height) > 1.5 * _SPECK)
    if not (counts := counts & ~is_frame).any():
        return True
    hook = (counts * width * height).argmax()
    is_hook = ~found.could_be_shape & (width < _FRAME) & (abs(across) < _SPECK + width / 4)
    is_hook &= (height > _HOOK[0] * width) & (height < _HOOK[1] * width)
    is_dot = (down > down[hook]) & (abs(across - across[hook]) < width[hook] / 2)
    is_dot &= height < height[hook] / 2
    return bool(is_hook[hook] and (counts & ~is_dot).sum() == 1)


def without_labels(panels: Panels, found: Sequence[marks.Marks]) -> Panels:
    """Erases writing that lies at one place near the edge in most of the panels."""
    places = [_label_places(x, panels.shape[-1]) for x in found]
    # A blurred letter may be a mere blob, but lies further out than any slot.
    are_letters = [
        x.is_letter | ~x.is_shape & (abs(at - 0.5).max(1) > _CENTRAL)
        for x, at in zip(found, places, strict=True)
    ]
    letters = np.concatenate(places)[np.concatenate(are_letters)]
    letters = letters[np.isfinite(letters[:, 0])]
    if len(letters) < _LEAST_LETTERS * len(panels):
        return panels
    # How far each letter is from the nearest mark of each panel, and from the other letters.
    gaps = np.array([_distances(letters, at).min(1, initial=1) for at in places])
    is_common = (gaps < _LABEL_DRIFT).mean(0) >= _LEAST_LABELLED
    peers = (_distances(letters, letters) < _LABEL_DRIFT).mean(1) * len(letters)
    has_peers = peers >= _LEAST_LETTERS * len(panels)
    letters, results = letters[is_common & has_peers], panels.copy()
    for panel, own, at, is_letter in zip(results, found, places, are_letters, strict=True):
        # A D may pass for a shape, but a shape may also lie close beside the labels.
        reach = np.where(is_letter, _LABEL_DRIFT, _LABEL_DRIFT / 2)
        is_label = _distances(at, letters).min(1, initial=1) < reach
        outlines = [own.outlines[k] for k in np.flatnonzero(is_label)]
        for thickness in (cv2.FILLED, 3):
            cv2.drawContours(panel, outlines, -1, (255,), thickness)
    return results


def _middle(panel: np.ndarray) -> np.ndarray:
    rim = round(_CLEAR_OF_FRAMES * len(panel))
    return panel[rim:-rim, rim:-rim]


def _distances(ours: Points, theirs: Points) -> Float[np.ndarray, "our their"]:
    return np.nan_to_num(abs(ours[:, None] - theirs[None]).max(2), nan=1)


def _label_places(found: marks.Marks, side: int) -> Float[np.ndarray, "mark 2"]:
    """Returns each mark's centre, or NaN if it is too large or too far in for a label."""
    places = centres(found.boxes) / side
    is_small = sizes(found.boxes).max(1) < _LABEL_SIZE * side
    is_outlying = abs(places - 0.5).max(1) > 0.5 - _LABEL_RIM
    return np.where((is_small & is_outlying)[:, None], places, np.nan)
