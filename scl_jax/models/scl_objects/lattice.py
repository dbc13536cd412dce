"""Finds the lattice on whose edges a problem's lines lie. Nothing is learned.

A line has free ends, which the outline of a shape never has. The ends in the context show roughly
where the nodes are, and whole lines then place each row and column to the pixel.
"""

import functools
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Integer

from scl_jax.core.geometry import CONTEXT
from scl_jax.models.scl_objects.polar import SIDE

TRACKS = 3  # The most rows of the lattice in a panel, and the most columns.
COARSENESS = 2  # The pixels along one side of a cell, in which ends are looked for.

# In cells: where a stroke must stand out from its flanks, and where an end must have no ink.
_ALONG, _FLANK, _BEYOND = (0, 2, 5, 8), 2, 2
_ROUGH_DRIFTS = range(-2, 3)  # Of one panel from the others.
_FAINTEST = 0.15  # Of an end's contrast, where black on paper is 1.
_LEAST_ENDS, _FEWEST_PANELS = 0.05, 2  # A lattice needs so much of ends, in so many panels.

# In pixels.
_PITCHES = np.arange(SIDE // 3 - 1, SIDE // 2, 1.0)  # The possible lengths of a line.
_CORRECTIONS = np.arange(-4, 4.5, 0.5)  # To a rough pitch.
_DRIFTS = np.arange(-8, 8.5, 0.5)  # Of one panel from the rough lattice.
_COST_OF_DRIFT = 0.01  # For each step, as a share of the evidence.
_STILL = 0.9  # Panels lie alike if one lattice explains this share of what their own ones do.
_A_LINE = 0.1  # The least evidence of a whole line.

# Each panel's ink, and then its transpose, so that all lines run along the last axis.
Views = Float[Array, "view panel across along"]


class Lattice(NamedTuple):
    """The rows and the columns of the nodes, in pixels. The last may lie beyond the panel.

    Attributes:
      is_exact: False where no line shows how a panel's rows, or its columns, lie.
    """

    tracks: Integer[Array, "view panel track"]
    is_exact: Bool[Array, "view panel"]


def guess(context: Views) -> tuple[Float[Array, "view track"], Bool[Array, ""]]:
    """Returns rough rows and columns, and whether there are ends on them. It takes cells."""
    ends, cells = _ends(context), context.shape[-1]
    firsts = np.arange(cells // 2)
    steps = np.outer(_PITCHES / COARSENESS, range(TRACKS))
    combs = np.rint(firsts[None, :, None] + steps[:, None]).astype(int)  # (pitch, first, track)
    beyond = combs.max() + 1 - cells
    scores = jnp.pad(jnp.moveaxis(ends, -1, 0), ((0, beyond), (0, 0), (0, 0)))[combs].sum(2)

    reach = max(_ROUGH_DRIFTS)
    padded = jnp.pad(scores, ((0, 0), (reach, reach), (0, 0), (0, 0)))
    moved = (_discount(k) * padded[:, reach + k : reach + k + len(firsts)] for k in _ROUGH_DRIFTS)
    by_panel = functools.reduce(jnp.maximum, moved)  # (pitch, first, view, panel)
    totals = by_panel.sum(-1) * (firsts[None] < steps[:, 1:2])[..., None]
    pitch = totals.max(1).sum(1).argmax()
    first = totals[pitch].argmax(0)

    at_nodes = by_panel[pitch, first, np.arange(2)].min(0)
    tracks = COARSENESS * (first[:, None] + jnp.asarray(steps)[pitch][None]) + 0.5
    return tracks, (at_nodes > _LEAST_ENDS).sum() >= _FEWEST_PANELS


def fit(rough: Float[Array, "view track"], lines: Float[Array, "view panel across"]) -> Lattice:
    """Takes the evidence of whole lines in each row. No candidate has a say in another's fit."""
    from_middle = np.arange(TRACKS) - TRACKS // 2
    moves = np.outer(_CORRECTIONS, from_middle)[:, None] + _DRIFTS[None, :, None]
    combs = jnp.floor(rough[:, None, None] + moves[None] + 0.25).astype(int)
    is_inside = (combs >= 0) & (combs < SIDE)  # (view, correction, drift, track)
    rows = jnp.moveaxis(lines, 1, -1)[np.arange(2)[:, None, None, None], combs.clip(0, SIDE - 1)]
    discounts = np.outer(_discount(_CORRECTIONS), _discount(_DRIFTS))[None, :, :, None]
    scores = ((rows * is_inside[..., None]).sum(3) + 1e-6) * discounts

    # The context decides the pitch, and whether each panel lies in a place of its own.
    given = scores[..., :CONTEXT]
    together, apart = given.sum(3).max(2).sum(0), given.max(2).sum((0, 2))
    is_still = together.max() > _STILL * apart.max()
    correction = jnp.where(is_still, together, apart).argmax()
    scores = scores[:, correction]  # (view, drift, panel)

    # A panel keeps the usual place, unless its own lines show another.
    usual = scores[..., :CONTEXT].sum(2, keepdims=True)
    keeps_usual = is_still & (usual.max(1) > _A_LINE)
    has_lines = scores.max(1) > _A_LINE
    at_usual = jnp.take_along_axis(scores, usual.argmax(1, keepdims=True), 1)[:, 0]
    is_own = has_lines & ~(keeps_usual & (at_usual > _STILL * scores.max(1)))
    drift = jnp.where(is_own, scores.argmax(1), usual.argmax(1))
    return Lattice(combs[np.arange(2)[:, None], correction, drift], has_lines | keeps_usual)


def _discount(drift: np.ndarray | int) -> np.ndarray | float:
    return 1 - _COST_OF_DRIFT * np.abs(drift)


def _ends(views: Views) -> Float[Array, "view panel across"]:
    """Returns how much of free ends each row and each column has."""
    cells, margin = views.shape[-1], _ALONG[-1]
    padded = jnp.pad(views, ((0, 0), (0, 0), (_FLANK, _FLANK), (margin, margin)), mode="edge")
    rows = [padded[:, :, k : k + cells] for k in range(2 * _FLANK + 1)]
    flanks, around = jnp.maximum(rows[0], rows[-1]), functools.reduce(jnp.maximum, rows)
    ridge = rows[_FLANK] - flanks

    def further(x: Array, distance: int) -> Array:
        return x[..., margin + distance : margin + distance + cells]

    def end(sign: int) -> Array:
        stroke = functools.reduce(jnp.minimum, (further(ridge, sign * k) for k in _ALONG))
        # An outline would go on, and so leave a small box around the end on some side.
        onward = jnp.maximum(further(around, -sign * _BEYOND), further(flanks, -sign))
        return (stroke - onward - _FAINTEST).clip(0)

    ends = end(1) + end(-1)
    return ends.sum(3) + ends.sum(2)[::-1]
