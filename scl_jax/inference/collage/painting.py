"""Gives a figure another colour, pattern or kind of line."""

import cv2
import numpy as np

from scl_jax.inference.collage.figures import (
    EMPTY,
    Colour,
    Figure,
    Mask,
    depth_of,
    disc,
    grown,
    is_plain,
)
from scl_jax.inference.collage.sheet import Sheet, Sprite, nearest

_FINER = 3  # A new line is drawn at so many times the resolution.
_LONGEST_PERIOD = 12  # Of hatching, in pixels.
_FEWEST_DASHES = 4


def recoloured(sheet: Sheet, sprite: Sprite, figure: Figure, fill: Colour, line: Colour) -> Sprite:
    """Takes each pixel for a mix of the figure's line and fill, and exchanges those."""
    ink, opacity = sprite[..., :3], sprite[..., 3:]
    if is_plain(figure.fill, figure.line):
        cover = (ink @ figure.fill / (figure.fill @ figure.fill + 1)).clip(0, 1)[..., None]
        return _sprite(cover * fill, opacity)
    inside = sheet.mask(figure.depth > 1.5)[..., None]
    towards = figure.line - inside * figure.fill
    along = ((ink - inside * figure.fill) * towards).sum(axis=-1, keepdims=True)
    cover = (along / ((towards**2).sum(axis=-1, keepdims=True) + 1)).clip(0, 1)
    ink = ink + cover * (line - figure.line) + (1 - cover) * inside * (fill - figure.fill)
    return _sprite(ink.clip(0, 255), np.maximum(opacity, inside * (fill.max() > EMPTY)))


def widened(sheet: Sheet, sprite: Sprite, pixels: float, line: Colour) -> Sprite:
    """Returns a figure of lines whose width has changed by so many pixels."""
    strength = _finer(sprite[..., :3].max(axis=-1))
    cover = strength > strength.max() / 2
    inwards = depth_of(cover) - depth_of(~cover)
    return _in_colour(inwards > -pixels * sheet.zoom * _FINER / 2, line)


def silhouette(sheet: Sheet, sprite: Sprite, figure: Figure) -> Sprite:
    """Returns a sprite whose opacity is how far a figure's body covers each pixel."""
    edge = sprite[..., :3].max(axis=-1) / (figure.line.max() + 1)
    cover = np.maximum(edge.clip(max=1), sheet.mask(figure.depth > 1.5))
    return _sprite(0 * sprite[..., :3], cover * sheet.mask(grown(figure.body, 1)))


def outlined_like(sheet: Sheet, body: Sprite, model: Figure, line: Colour) -> Sprite:
    """Draws a line round a silhouette, with the width and the dashes of another figure's."""
    zoom, (width, period, length) = sheet.zoom * _FINER, _dashes(model)
    inner = depth_of(_smoothed(body, 1.5 * zoom)) > width * zoom / 2
    is_bare = np.ones(inner.shape, bool)
    for rim in cv2.findContours(inner.view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)[0]:
        steps = np.linalg.norm(np.diff(rim, axis=0, prepend=rim[:1]), axis=(1, 2))
        columns, rows = rim[steps.cumsum() / zoom % period <= length, 0].T
        is_bare[rows, columns] = False
    return _in_colour(depth_of(is_bare) < width * zoom / 2, line)


def painted_like(
    sheet: Sheet, body: Sprite, model: Figure, sprite: Sprite, fill: Colour, line: Colour
) -> Sprite:
    """Gives a silhouette the rim and the pattern of another figure, whose sprite is given."""
    cover = _smoothed(body, 0.6 * _FINER)
    width = 0.0 if is_plain(model.fill, model.line) else _rim_width(model)
    outer, inner = _coarser(cover), _coarser(depth_of(cover) > width * sheet.zoom * _FINER)
    is_known = sheet.mask(model.depth > min(width + 2, 0.8 * model.depth.max()))
    inside = fill
    if model.is_half_full:
        inside = _stretched(nearest(sprite[..., :3], is_known), sheet.mask(model.body), outer > 0)
    elif model.is_hatched:
        hatching = recoloured(sheet, sprite, model, fill, line)[..., :3]
        inside = _continued(hatching, is_known, outer > 0, round(_LONGEST_PERIOD * sheet.zoom))
    return _sprite((outer - inner)[..., None] * line + inner[..., None] * inside, outer)


def _sprite(ink: np.ndarray, opacity: np.ndarray) -> Sprite:
    return np.dstack([ink, opacity]).astype(np.float32)


def _in_colour(fine: Mask, colour: Colour) -> Sprite:
    cover = _coarser(fine)
    return _sprite(cover[..., None] * colour, cover)


def _finer(cover: np.ndarray) -> np.ndarray:
    return cv2.resize(cover, None, fx=_FINER, fy=_FINER, interpolation=cv2.INTER_CUBIC)


def _coarser(fine: Mask) -> np.ndarray:
    side = len(fine) // _FINER
    return cv2.resize(fine.astype(np.float32), (side, side), interpolation=cv2.INTER_AREA)


def _smoothed(body: Sprite, spread: float) -> Mask:
    return cv2.GaussianBlur(_finer(body[..., 3]), (0, 0), spread) > 0.5


def _rim_width(figure: Figure) -> float:
    """Returns the width of the line round a figure, from the ink that it has beyond the fill's."""
    channel = abs(figure.line - figure.fill).argmax()
    fill, line = figure.fill[channel], figure.line[channel]
    rings = np.rint(figure.depth) - ~grown(figure.body, 1)
    width = 0.0
    for ring in range(5):
        inks, under = figure.ink[rings == ring, channel], fill * (ring > 1)
        if len(inks) and abs(line - under) > 1:  # The median passes over any hatching.
            width += np.clip((np.median(inks) - under) / (line - under), 0, 1)
    return float(max(width, 0.7))


def _dashes(figure: Figure) -> tuple[float, float, float]:
    """Returns the width of the line round a figure, its period, and each dash's length."""
    count = cv2.connectedComponents(figure.mask.view(np.uint8))[0] - 1
    if count < _FEWEST_DASHES:
        return float(figure.stroke[0]), 1.0, 1.0
    around = grown(figure.body, 2).view(np.uint8)
    rims, _ = cv2.findContours(around, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)
    period = (sum(cv2.arcLength(x, True) for x in rims) - 20) / count
    width = 2 * float(np.median(cv2.dilate(depth_of(figure.mask), disc(2))[figure.mask])) - 1.2
    area = figure.ink[figure.mask].max(axis=1).sum() / (figure.line.max() + 1) / count
    return width, max(period, 2.0), max(float(area / width - 0.8 * width), 0.5)


def _stretched(ink: np.ndarray, old: Mask, new: Mask) -> np.ndarray:
    """Takes the box round one mask to that round another."""
    start, end = (np.reshape(cv2.boundingRect(x.view(np.uint8)), (2, 2)) for x in (old, new))
    scales = end[1] / start[1]
    return cv2.warpAffine(ink, np.c_[np.diag(scales), end[0] - scales * start[0]], ink.shape[:2])


def _continued(ink: np.ndarray, is_known: Mask, is_wanted: Mask, reach: int) -> np.ndarray:
    """Spreads hatching, by the shifts under which it best repeats itself."""
    left, top, width, height = cv2.boundingRect(is_known.view(np.uint8))
    box = np.s_[top : top + height, left : left + width]
    weights, darkness = is_known[box].astype(np.float32), ink[box].min(axis=-1)
    waves = (darkness - darkness[is_known[box]].mean()) * weights
    products, overlaps = (
        cv2.matchTemplate(np.pad(x, reach), x, cv2.TM_CCORR) for x in (waves, weights)
    )
    likeness = products / (overlaps + 0.1 * overlaps.max())
    peaks = np.argwhere(likeness == cv2.dilate(likeness, disc(1)))
    peaks = peaks[abs(peaks - reach).max(axis=1) > 2]
    shifts = peaks[np.argsort(-likeness[*peaks.T])[:8]] - reach
    ink, is_known = ink.copy(), is_known.copy()
    for shift in np.tile(shifts, (len(ink) // reach, 1)):
        if is_known[is_wanted].all():
            break
        is_new = np.roll(is_known, shift, (0, 1)) & ~is_known
        ink[is_new] = np.roll(ink, shift, (0, 1))[is_new]
        is_known |= is_new
    return nearest(ink, is_known)
