"""A group of panels that are yet to be cut out: the context, or the candidates."""

import dataclasses
import functools
from collections.abc import Sequence

import numpy as np

from data_builders.raven.drawing import SIDE
from scl_jax.core.ink import MID_GREY, Panels, ink_mask, on_white, paper_of
from scl_jax.pages.sheets import marks
from scl_jax.pages.sheets.frames import oblongness
from scl_jax.pages.sheets.matching import Match
from scl_jax.pages.sheets.page import Boxes, Page, around, centres, sizes

_SQUARE = 0.05  # Sides that differ by less, as a logarithm, count as equal.
# A frame is checked at this side in pixels, for lines that lie up to this share of it further in.
_VIEW, _DEEPEST = 80, 0.125
_LINE_CONTRAST, _GREY_STEP = 64, 8
_SMALLEST, LARGEST_SQUARE = 0.06, 0.75  # Of a shape, in sides of a panel.
_LARGEST_LABEL = 0.2
_ENOUGH, _MOST_LETTERS = 0.35, 8  # A share of the panels, and the letters in one.
_RIM = 1.0  # In pixels of the page. So much inside a frame may still be part of it.


@dataclasses.dataclass(frozen=True)
class Cells:
    """Each cell has its page, its frame, and the box that becomes its panel."""

    pages: Sequence[Page]
    frames: Boxes
    boxes: Boxes

    @classmethod
    def within(cls, pages: Sequence[Page], frames: Boxes, zoom: float = 1) -> "Cells":
        """An oblong frame holds a stretched panel, or else a square one and its label.

        A `zoom` above 1 leaves a margin, since a frame may cover the rim of its panel.
        """
        frames = _peeled(pages, frames)
        sides = sizes(frames)
        stretched = cls(pages, frames, around(centres(frames), zoom * sides))
        if oblongness(frames).max() < _SQUARE:
            return stretched
        longer, shorter = sides.max(1, keepdims=True), sides.min(1, keepdims=True)
        whole = cls(pages, frames, around(centres(frames), longer))
        shapes = np.concatenate(whole.shapes)
        if len(shapes) < max(sum(map(len, stretched.shapes)), 1):
            return stretched
        shapes = shapes[shapes[:, 2] > np.median(shapes[:, 2]) / 2]  # A label may pass for one.
        middle = (shapes[:, :2].min(0) + shapes[:, :2].max(0)) / 2 * longer
        room = (sides - shorter) / 2
        return cls(
            pages, frames, around(centres(frames) + middle.clip(-room, room), zoom * shorter)
        )

    def moved(self, match: Match) -> "Cells":
        """Returns the cells that put the candidates' shapes on the context's slots."""
        if not match.moves:
            return self
        sides = sizes(self.boxes)
        boxes = around(centres(self.boxes) + match.shift * sides, match.zoom * sides)
        return Cells(self.pages, self.frames, boxes)

    def closer(self, zoom: float) -> "Cells":
        """Returns the cells whose panels show the middles of these, enlarged."""
        boxes = around(centres(self.boxes), sizes(self.boxes) / zoom)
        return Cells(self.pages, self.frames, boxes)

    @property
    def reach(self) -> float:
        """The share of a panel's side, about its centre, that holds all but lines and labels."""
        boxes = np.concatenate([x.boxes for x in self._marks])
        could_be_shape = np.concatenate([x.could_be_shape for x in self._marks])
        narrow, wide = np.sort(sizes(boxes) / SIDE).T
        boxes = boxes[(narrow > _SMALLEST) & (could_be_shape | (wide > _LARGEST_LABEL))]
        return float(2 * abs(boxes / SIDE - 0.5).max(initial=0))

    @property
    def panels(self) -> Panels:
        """Dark on white. What lies on or outside a frame has become white too."""
        return self._cut[0]

    @property
    def is_inverted(self) -> bool:
        """Whether the panels were light on dark."""
        return self._cut[1]

    @functools.cached_property
    def shapes(self) -> list[marks.Shapes]:
        """Each panel's, in sides of a panel and from its centre."""
        found = [marks.shapes_among(x, LARGEST_SQUARE * SIDE) for x in self._marks]
        return [marks.scaled(x, 1 / SIDE, (SIDE / 2, SIDE / 2)) for x in found]

    @property
    def has_figures(self) -> bool:
        """Whether some panels have a shape. A table's words and a chart's curves are none."""
        return bool(np.mean([_has_figures(x) for x in self._marks]) >= _ENOUGH)

    def without_labels(self) -> Panels:
        """Returns the panels as the model should get them."""
        return marks.without_labels(self.panels, self._marks)

    @functools.cached_property
    def _marks(self) -> list[marks.Marks]:
        return [marks.find_marks(ink_mask(x, 255)) for x in self.panels]

    @functools.cached_property
    def _cut(self) -> tuple[Panels, bool]:
        insides = self.frames + np.array([_RIM, _RIM, -_RIM, -_RIM])
        insides = (insides - np.tile(self.boxes[:, :2], 2)) * np.tile(SIDE / sizes(self.boxes), 2)
        insides = np.rint(insides).astype(int).clip(0)
        windows = [np.s_[top:bottom, left:right] for left, top, right, bottom in insides]
        seen = [
            page.cut(box, SIDE)[window]
            for page, box, window in zip(self.pages, self.boxes, windows, strict=True)
        ]
        is_inverted = bool(np.median([paper_of(x) for x in seen]) < MID_GREY)
        panels = np.full((len(seen), SIDE, SIDE), 255, np.uint8)
        for panel, window, own in zip(panels, windows, seen, strict=True):
            panel[window] = on_white(~own if is_inverted else own)
        return panels, is_inverted


def _peeled(pages: Sequence[Page], frames: Boxes) -> Boxes:
    """Moves each side in past any line that still runs along it.

    Where shapes touch a heavy frame, its inner edge is broken, and only its outer one is found.
    """
    views = np.stack([page.glimpse(box, _VIEW) for page, box in zip(pages, frames, strict=True)])
    paper = np.bincount(views[:, ::2, ::2].ravel() // _GREY_STEP).argmax() * _GREY_STEP
    is_ink, depth = abs(views.astype(int) - paper) > _LINE_CONTRAST, round(_DEEPEST * _VIEW)
    peels = []
    from_left, from_top = is_ink.mT, is_ink
    for turned in (from_left, from_top, from_left[:, ::-1], from_top[:, ::-1]):
        is_line = turned[:, :depth, depth:-depth].all(2)
        peels.append(np.where(is_line, np.arange(1, depth + 1), 0).max(1))
    return frames + np.transpose(peels) * (1, 1, -1, -1) * np.tile(sizes(frames), 2) / _VIEW


def _has_figures(found: marks.Marks) -> bool:
    is_figure = found.could_be_shape & (sizes(found.boxes).min(1) > _SMALLEST * SIDE)
    return is_figure.any() and found.is_letter.sum() <= _MOST_LETTERS
