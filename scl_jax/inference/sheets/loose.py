"""Tidies panels that come as separate pictures, with frames, labels or margins."""

from collections.abc import Sequence

import numpy as np

from data_builders.common.examples import CONTEXT
from data_builders.common.wear import Picture
from scl_jax.inference.sheets import cleaning, frames, matching
from scl_jax.inference.sheets.boxes import Boxes, sizes
from scl_jax.inference.sheets.cells import Cells
from scl_jax.inference.sheets.page import Page

_PAGE_SIDE = 400
_SMALLEST = 24  # In pixels. A smaller picture has no room for a frame.
# A frame's share of its picture's shorter side: the least, and that which no square shape has.
_SMALL_FRAME, _PLAIN_FRAME = 0.45, 0.68
_MOST = 0.75  # Of a group's pictures. If fewer have a frame, it is part of their drawing.


def tidied(pictures: Sequence[Picture]) -> tuple[cleaning.Panels, bool] | None:
    """Returns the panels and whether they were inverted, or None if they need no tidying."""
    if min(min(x.shape) for x in pictures) < _SMALLEST:
        return None
    pages = [Page(x, _PAGE_SIDE, tilt=0) for x in pictures]
    wholes = np.array([(0, 0, *x.grey.shape[::-1]) for x in pages], float)
    boxes = _frames(pages, wholes)
    context = Cells.within(pages[:CONTEXT], boxes[:CONTEXT])
    others = Cells.within(pages[CONTEXT:], boxes[CONTEXT:])
    others = others.moved(matching.match(np.concatenate(context.shapes), others.shapes))
    cut = [context.panels, others.panels]
    panels = np.concatenate([cleaning.without_labels(x) for x in cut])
    is_whole = np.array_equal(np.r_[context.boxes, others.boxes], wholes)
    if is_whole and np.array_equal(panels, np.concatenate(cut)):
        return None
    return panels, context.is_inverted


def is_placeholder(picture: Picture) -> bool:
    """Returns whether a picture is blank, or has only a question mark."""
    if min(picture.shape) < _SMALLEST:
        return bool(picture.min() == picture.max())
    page = Page(picture, _PAGE_SIDE, tilt=0)
    whole = np.array([(0, 0, *page.grey.shape[::-1])], float)
    found = frames.find_frames(page, frames.STROKES[0]).boxes
    box = np.r_[found[sizes(found).min(1) > _PLAIN_FRAME * sizes(whole).min()], whole][:1]
    return cleaning.is_missing(Cells([page], box, box).panels[0])


def _frames(pages: Sequence[Page], wholes: Boxes) -> Boxes:
    """Returns each picture's frame, or all of it."""
    boxes = wholes.copy()
    is_open = np.ones(len(pages), bool)
    for stroke in frames.STROKES:
        found = np.array([_frame(x, stroke) if needs else x0 for x, x0, needs in zip(pages, boxes, is_open, strict=True)])
        shares = sizes(found).min(1) / sizes(wholes).min(1)
        has_frame = shares > (_SMALL_FRAME if (shares > _SMALL_FRAME).all() else _PLAIN_FRAME)
        for group in (np.s_[:CONTEXT], np.s_[CONTEXT:]):
            if is_open[group].any() and has_frame[group].mean() >= _MOST:
                boxes[group] = np.where(has_frame[group, None], found[group], wholes[group])
                is_open[group] = False
    return boxes


def _frame(page: Page, stroke: frames.Stroke) -> Boxes:
    """Returns the smallest frame that is plainly one, or else the largest, or else zeros."""
    found = frames.find_frames(page, stroke)
    boxes = found.boxes[found.is_filled]  # From the smallest on.
    is_plain = sizes(boxes).min(1) > _PLAIN_FRAME * min(page.grey.shape)
    return np.r_[boxes[is_plain], boxes[::-1], np.zeros((1, 4))][0]
