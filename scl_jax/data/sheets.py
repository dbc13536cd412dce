"""Draws a whole puzzle as one picture: the matrix, and below it the candidates with letters."""

import functools
import io
import string
from typing import Any

import numpy as np
from jaxtyping import UInt8
from PIL import Image, ImageDraw, ImageFont

from scl_jax.core.errors import UserError
from scl_jax.core.geometry import Geometry

LETTERS = string.ascii_uppercase

_CANDIDATES_ACROSS = 4
# As fractions of a panel's side.
_GAP, _MARGIN, _BELOW_MATRIX, _LETTER_ROOM = 0.1, 0.2, 0.4, 0.3
_FRAME, _LETTER, _QUESTION_MARK = 0.0125, 0.175, 0.5
_BLACK, _WHITE = 0, 255


def draw_sheet(panels: UInt8[np.ndarray, "panel side side"], geometry: Geometry) -> bytes:
    """Returns a PNG file, in which every panel has its own pixels."""
    blank, corners = _blank_sheet(geometry, panels.shape[-1])
    sheet = blank.copy()
    for panel, corner in zip(panels, corners, strict=True):
        sheet.paste(Image.fromarray(panel), corner)
    file = io.BytesIO()
    sheet.save(file, "png")
    return file.getvalue()


@functools.cache
def _blank_sheet(geometry: Geometry, side: int) -> tuple[Image.Image, list[tuple[int, int]]]:
    """Returns the frames with their marks, and where each panel's top left corner goes."""
    if geometry.candidates > len(LETTERS):
        raise UserError(f"A picture has letters for {len(LETTERS)} candidates, and not {geometry}.")
    gap, margin, letter_room = (round(side * x) for x in (_GAP, _MARGIN, _LETTER_ROOM))
    pitch, across = side + gap, min(geometry.candidates, _CANDIDATES_ACROSS)
    width = max(geometry.columns, across) * pitch - gap + 2 * margin

    def grid(count: int, columns: int, top: int, down: int) -> list[tuple[int, int]]:
        left = (width - columns * pitch + gap) // 2
        return [(left + k % columns * pitch, top + k // columns * down) for k in range(count)]

    *context, missing = grid(geometry.cells, geometry.columns, margin, pitch)
    below = missing[1] + side + round(side * _BELOW_MATRIX)
    candidates = grid(geometry.candidates, across, below, pitch + letter_room)
    sheet = Image.new("L", (width, candidates[-1][1] + side + letter_room + margin), _WHITE)
    pen, frame = ImageDraw.Draw(sheet), max(round(side * _FRAME), 1)
    for x, y in (*context, missing, *candidates):
        box = x - frame, y - frame, x + side + frame - 1, y + side + frame - 1
        pen.rectangle(box, outline=_BLACK, width=frame)
    middle = missing[0] + side / 2, missing[1] + side / 2
    pen.text(middle, "?", _BLACK, _font(side * _QUESTION_MARK), anchor="mm")
    for letter, (x, y) in zip(LETTERS, candidates, strict=False):
        middle = x + side / 2, y + side + (letter_room + gap / 2) / 2
        pen.text(middle, letter, _BLACK, _font(side * _LETTER), anchor="mm")
    return sheet, context + candidates


def _font(height: float) -> Any:
    return ImageFont.load_default(max(round(height), 1))
