"""Finds the panel in a picture of just one, which may have a frame, a label or margins."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float, UInt8

from scl_jax.core.geometry import CONTEXT
from scl_jax.core.ink import Panels
from scl_jax.core.panels import Picture
from scl_jax.pages.sheets import frames, marks, matching
from scl_jax.pages.sheets.cells import Cells
from scl_jax.pages.sheets.page import Boxes, Page, sizes

_PAGE_SIDE = 400
_SMALLEST, _MOST_OBLONG = 24, 4  # Of a picture that is looked at: in pixels, and as a ratio.
# A frame's share of its picture's shorter side: the least, and that which no square shape has.
_SMALL_FRAME, _PLAIN_FRAME = 0.45, 0.68
_MOST = 0.75  # Of a group's pictures. If fewer have a frame, it is part of their drawing.


def cut_panels(pictures: Sequence[np.ndarray]) -> tuple[Panels, bool] | None:
    """Returns the panels and whether they were inverted, or None if there is nothing to cut."""
    if not all(map(_has_room, pictures)):
        return None
    pages = [Page(x, _PAGE_SIDE, tilt=0) for x in pictures]
    wholes = _wholes(pages)
    boxes = _frames(pages, wholes)
    context = Cells.within(pages[:CONTEXT], boxes[:CONTEXT])
    others = Cells.within(pages[CONTEXT:], boxes[CONTEXT:])
    others = others.moved(matching.match(np.concatenate(context.shapes), others.shapes))
    cut = [context.panels, others.panels]
    panels = np.concatenate([context.without_labels(), others.without_labels()])
    is_whole = np.array_equal(np.r_[context.boxes, others.boxes], wholes)
    if is_whole and np.array_equal(panels, np.concatenate(cut)):
        return None
    return panels, context.is_inverted


def is_placeholder(picture: Picture) -> bool:
    """Returns whether a picture is blank, or has only a question mark."""
    if not _has_room(picture):
        return bool(picture.min() == picture.max())
    return marks.is_missing(_inside(picture))


def has_question_mark(placeholder: Picture) -> bool:
    """Returns whether a picture that `is_placeholder` is not blank."""
    return _has_room(placeholder) and not marks.is_blank(_inside(placeholder))


def _inside(picture: Picture) -> UInt8[np.ndarray, "side side"]:
    page = Page(picture, _PAGE_SIDE, tilt=0)
    whole = _wholes([page])
    found = frames.find_frames(page, frames.STROKES[0]).boxes
    plain = found[sizes(found).min(1) > _PLAIN_FRAME * sizes(whole).min()]
    box = plain[:1] if len(plain) else whole
    return Cells([page], box, box).panels[0]


def _has_room(picture: Picture) -> bool:
    return min(picture.shape) >= max(_SMALLEST, max(picture.shape) / _MOST_OBLONG)


def _wholes(pages: Sequence[Page]) -> Boxes:
    return np.array([(0, 0, *page.grey.shape[::-1]) for page in pages], float)


def _frames(pages: Sequence[Page], wholes: Boxes) -> Boxes:
    """Returns each picture's frame, or all of it."""
    boxes, groups = wholes.copy(), [range(CONTEXT), range(CONTEXT, len(pages))]
    for stroke in frames.STROKES:
        found = {k: _large_frames(pages[k], stroke) for group in groups for k in group}
        # A small frame may be an outer square, unless every picture has one.
        is_everywhere = len(found) == len(pages) and all(map(len, found.values()))
        for group in list(groups):
            own = {k: _best(found[k], wholes[k], is_everywhere) for k in group}
            framed = [k for k in group if len(own[k])]
            if len(framed) >= _MOST * len(group):
                boxes[framed] = [own[k][0] for k in framed]
                groups.remove(group)
    return boxes


def _large_frames(page: Page, stroke: frames.Stroke) -> Boxes:
    found = frames.find_frames(page, stroke)
    is_large = sizes(found.boxes).min(1) > _SMALL_FRAME * min(page.grey.shape)
    return found.boxes[found.is_filled & is_large]


def _best(found: Boxes, whole: Float[np.ndarray, "4"], takes_small: bool) -> Boxes:
    """Sorts frames: first those that no shape could be, and among them the squarest."""
    is_plain = sizes(found).min(1) > _PLAIN_FRAME * whole[2:].min()
    order = np.lexsort((frames.oblongness(found).round(1), ~is_plain))
    return found[order][is_plain[order] | takes_small]
