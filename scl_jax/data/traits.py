"""What sets puzzles apart to the eye. A model cannot be trusted on a trait that it never saw."""

import numpy as np
from jaxtyping import Bool, UInt8

from data_builders.raven import lines
from scl_jax.data.split import Split

DARK, TINTED, BLANK, MESH = "dark paper", "grey paper", "blank context", "mesh"

_MARGIN = 20  # The paper shows in the outermost twentieth of a panel.
_MID_GREY, _OFF_WHITE = 128, 235
_FAINTEST_INK = 8
_FAINTEST_LINE = 176  # A line of the mesh is thinner than a pixel, in a small panel.
_SMALLEST_SIDE = 48  # At which a line can be told from a row of shapes.
_SAMPLE = 64

Puzzles = UInt8[np.ndarray, "puzzle panel height width"]


def traits_of(puzzles: Puzzles, context: int) -> dict[str, Bool[np.ndarray, " puzzle"]]:
    """Returns which puzzles have each trait. A mesh is looked for only on light paper."""
    rim = max(min(puzzles.shape[2:]) // _MARGIN, 1)
    edges = puzzles[:, :, :rim], puzzles[:, :, -rim:], puzzles[..., :rim], puzzles[..., -rim:]
    margins = np.concatenate([edge.reshape(len(puzzles), -1) for edge in edges], axis=1)
    is_dark = (margins < _MID_GREY).mean(axis=1) > 0.5
    is_off_white = (margins < _OFF_WHITE).mean(axis=1) > 0.75
    is_blank = np.ptp(puzzles[:, :context], axis=(1, 2, 3)) < _FAINTEST_INK
    return {
        DARK: is_dark,
        TINTED: is_off_white & ~is_dark,
        BLANK: is_blank,
        MESH: _has_mesh(puzzles) & ~is_off_white & ~is_dark,
    }


def traits_in(split: Split, context: int) -> list[str]:
    """Returns the traits that a sample of a split has. Texts have none."""
    sample = split.thinned(_SAMPLE)
    found: set[str] = set()
    for batch in sample.batches(8):
        if "panels" in batch:
            found |= {name for name, x in traits_of(batch["panels"], context).items() if x.any()}
    return sorted(found)


def _has_mesh(puzzles: Puzzles) -> Bool[np.ndarray, " puzzle"]:
    """Looks for an unbroken line on the lattice's outer edge, which no shape of RAVEN covers."""
    found = np.zeros(len(puzzles), bool)
    if min(puzzles.shape[2:]) < _SMALLEST_SIDE:
        return found
    for view in (puzzles, puzzles.swapaxes(2, 3)):
        height, width = view.shape[2:]
        near, middle, far = (int(width * x) for x in (lines.NEAR, lines.MIDDLE, lines.FAR))
        for row in (int(height * lines.NEAR), int(height * lines.FAR)):
            is_ink = view[:, :, row - 1 : row + 2].min(axis=2) < _FAINTEST_LINE
            for start, stop in ((near, middle), (middle, far)):
                found |= is_ink[..., start + 1 : stop].all(axis=2).any(axis=1)
    return found
