"""Tells a round letter, such as an o or a D, from a shape by the company that it keeps."""

import numpy as np
from jaxtyping import Bool

from scl_jax.pages.sheets.boxes import Boxes, sizes

Flags = Bool[np.ndarray, " mark"]
Links = Bool[np.ndarray, "mark mark"]

# Lengths are in heights of a letter.
_LETTER_GAP, _WORD_GAP = 0.45, 1.1
_ALONGSIDE, _TALLEST = 0.6, 1.9  # How far the letters of a line overlap, and how they may differ.
_SAME_HEIGHT = 0.05
_THIN, _THIN_IN_PIXELS = 0.08, 2
_LETTERS_OF_A_WORD = 0.25  # The least share of its marks that are plainly no shapes.
_LETTERS_OF_A_LINE = 6
# In heights of a question mark's dot: the most gap to its hook, and the hook's least height and
# most width.
_HOOK_GAP, _HOOK_HEIGHT, _HOOK_WIDTH = 1.5, 2.5, 6


def is_in_writing(boxes: Boxes, is_regular: Flags) -> Flags:
    """Returns which marks belong to a word, a line of text, a series of labels or a `?`."""
    if is_regular.all() or len(boxes) == 1:
        return np.zeros(len(boxes), bool)
    own, other = boxes[:, None].astype(np.float32), boxes[None].astype(np.float32)
    gaps = np.maximum(other[..., :2] - own[..., 2:], own[..., :2] - other[..., 2:])
    across, down = gaps[..., 0], gaps[..., 1]
    width, height = sizes(boxes).T.astype(np.float32)
    taller, lower = np.maximum.outer(height, height), np.minimum.outer(height, height)
    is_stroke = width < _THIN * height + _THIN_IN_PIXELS  # It may divide a panel's halves.
    letters = (~is_regular & ~is_stroke).astype(np.float32)

    is_level = (down < -_ALONGSIDE * lower) & (taller < _TALLEST * lower)
    is_level &= ~np.logical_or.outer(is_stroke, is_stroke)
    words = _chains(is_level & (abs(across) < _LETTER_GAP * lower))
    in_word = (words @ letters >= _LETTERS_OF_A_WORD * words.sum(1)) & (words.sum(1) > 1)
    in_line = _chains(is_level & (abs(across) < _WORD_GAP * lower)) @ letters >= _LETTERS_OF_A_LINE

    rises = own[..., 1] - other[..., 1]
    is_aligned = (abs(rises) <= 1) | (across < -_ALONGSIDE * lower)
    series = is_aligned & (taller - lower <= _SAME_HEIGHT * taller + 1) & ~is_stroke[None]
    in_series = is_regular & (series @ letters > series.sum(1) / 2)

    is_hook = (across < 0) & (rises > 0) & (down > 0) & (down < _HOOK_GAP * lower)
    is_hook &= height[None] > _HOOK_HEIGHT * height[:, None]
    is_hook &= width[None] < _HOOK_WIDTH * height[:, None]
    return in_word | in_line | in_series | (is_hook @ letters > 0)


def _chains(links: Links) -> Links:
    """Returns which marks are joined by any number of links."""
    numbers = np.arange(len(links))
    for first, second in np.argwhere(np.triu(links, 1)):
        numbers[numbers == numbers[second]] = numbers[first]
    return numbers[:, None] == numbers[None]
