"""Sees which edges of a lattice have a line, and lifts the lines off the shapes that they cross.

Nothing is learned. A line has free ends, which the outline of a shape never has. The ends in the
context show roughly where the nodes are, and whole lines then place each row and column to the
pixel. Lengths are in pixels.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from einops import einsum, rearrange, reduce
from jaxtyping import Array, Bool, Float, Integer, Real

from scl_jax.core.geometry import CONTEXT
from scl_jax.models.scl_objects.polar import SIDE

TRACKS = 3  # The most rows of the lattice in a panel, and the most columns.
COARSENESS = 2  # The pixels along one side of a cell, in which ends are looked for.
EDGES = 2 * TRACKS * (TRACKS - 1)  # The level ones row by row, then the upright ones.

_FLANK = 3  # So far from a line's middle, the background shows.
_LOOSE = 7  # So much is left out at each end of an edge, where its nodes are known only roughly.
_PAPER, _BLACK = 16, 4  # They are the lightest and the darkest stretch of these lengths.
_LEAST_CONTRAST = 25  # Between the two, in grey levels.
_SHARE_OF_DARKNESS = 0.55  # Where a line runs, it stands out by at least this share of the usual.
_SLIGHT, _BLANK = 0.05, 0.15  # Amounts of ink, where black is 1.
# The logit of a line falls with its squared gaps, and rises with so much of its ridge.
_WEIGHT_OF_GAPS, _WEIGHT_OF_RIDGES, _LONGEST_RIDGE = 40.0, 2.0, 6.0
# So many panels of the context have a line, and so many tracks a free end. A divider has one.
_FEWEST_PANELS, _FEWEST_TRACKS = 6, 2

Panels = Float[Array, "panel side side"]
# Each panel's ink, and then its transpose, so that all lines run along the last axis.
Views = Float[Array, "view panel across along"]
Bands = Float[Array, "view panel track offset along"]  # The rows about each track.
Spans = Bool[Array, "view panel edge along"]


def separate(panels: Real[Array, "panel side side"]) -> tuple[Float[Array, "panel edge"], Panels]:
    """Returns how surely each edge has a line, and the panels without their lines.

    A line that a black shape may hide counts as a half. Without a lattice, there are no lines.
    """
    panels = panels.astype(jnp.float32)
    context = _in_cells(panels[:CONTEXT])
    black = reduce(context, "p (r i) c -> p r c", "mean", i=_BLACK // COARSENESS).min()
    rough, is_found = _rough_lattice(_views(context, black))
    return jax.lax.cond(
        is_found,
        lambda: _separate(panels, _views(panels, black), rough),
        lambda: (jnp.zeros((len(panels), EDGES)), panels),
    )


def edge_centres() -> Float[np.ndarray, "edge 2"]:
    """Returns the row and column of each edge's middle, where the nodes lie at whole numbers."""
    level = np.array([(track, edge + 0.5) for track, edge in np.ndindex(TRACKS, TRACKS - 1)])
    return np.concatenate([level, level[:, ::-1]])


def quarter_turn() -> Integer[np.ndarray, " edge"]:
    """Returns where each edge goes when the lattice turns anticlockwise about its middle."""
    centres = edge_centres().tolist()
    return np.array([centres.index([TRACKS - 1 - column, row]) for row, column in centres])


def _in_cells(panels: Panels) -> Float[Array, "panel cell cell"]:
    rows = reduce(panels, "p (r i) c -> p r c", "mean", i=COARSENESS)
    return reduce(rows.mT, "p (c j) r -> p c r", "mean", j=COARSENESS).mT


def _views(panels: Panels, black: Float[Array, ""]) -> Views:
    """Returns the ink, with each panel's paper as 0 and black as 1."""
    stretches = reduce(panels, "p (r i) c -> p r c", "mean", r=SIDE // _PAPER)
    paper = stretches.max((1, 2), keepdims=True)
    ink = (paper - panels) / jnp.maximum(paper - black, _LEAST_CONTRAST)
    return jnp.stack([ink, ink.mT])


def _separate(
    panels: Panels, views: Views, rough: Float[Array, "view track"]
) -> tuple[Array, Array]:
    # 1. Any row may hold a line. Those that do place the lattice.
    spans = _spans(rough[::-1, None].repeat(len(panels), 1), -_LOOSE)
    padded = jnp.pad(views, ((0, 0), (0, 0), (_FLANK, _FLANK), (0, 0)))
    everywhere = [padded[:, :, k : k + SIDE] for k in range(2 * _FLANK + 1)]
    presence, darkness = _presence(everywhere, spans)
    tracks, is_exact = _fitted_lattice(rough, (presence * darkness).sum(-1))

    # 2. Each edge of that lattice is tried from node to node.
    nodes = tracks[::-1]  # Where the tracks of the other view cross these.
    slack = rearrange(jnp.where(is_exact[::-1], 0, _LOOSE), "view panel -> view panel 1 1")
    bands = jax.vmap(_bands)(views, tracks)
    reach = _reach(bands[:, :CONTEXT], _spans(nodes, -_LOOSE)[:, :CONTEXT])
    on_tracks = [bands[..., MIDDLE + k, :] for k in range(-_FLANK, _FLANK + 1)]
    presence, _ = _presence(on_tracks, _spans(nodes, 1 - reach - slack))
    presence *= (tracks[..., None] < SIDE) & (nodes[..., None, 1:] < SIDE)

    # 3. The level lines are lifted off, and then the upright ones.
    is_line = presence > 0.5
    is_kept = _are_lines(is_line[:, :CONTEXT], bands[:, :CONTEXT], nodes[:, :CONTEXT])
    covered = (is_line[..., None] & _spans(nodes, reach + slack)[:, :, None]).any(3) & is_kept
    for view in range(2):
        panels = _lifted(panels, tracks[view], covered[view], reach).mT
    return rearrange(presence * is_kept, "view panel track edge -> panel (view track edge)"), panels


def _spans(nodes: Real[Array, "view panel node"], margin: int | Array) -> Spans:
    along = rearrange(jnp.arange(SIDE), "along -> 1 1 1 along")
    return (along >= nodes[..., :-1, None] - margin) & (along <= nodes[..., 1:, None] + margin)


def _presence(
    rows: list[Float[Array, "view panel row along"]], spans: Spans
) -> tuple[Float[Array, "view panel row edge"], Float[Array, "view panel row edge"]]:
    """Returns how surely each edge has a line, and by how much it stands out.

    It takes the ink at each distance from one flank to the other. A line lies over everything,
    so any gap along an edge shows that it has none.
    """

    def over_edges(x: Array) -> Array:
        return einsum(x, spans.astype(x.dtype), "v p row along, v p edge along -> v p row edge")

    core = (rows[_FLANK - 1] + rows[_FLANK] + rows[_FLANK + 1]) / 3
    lighter, darker = jnp.minimum(rows[0], rows[-1]), jnp.maximum(rows[0], rows[-1])
    ridges = over_edges((core - darker).clip(-_SLIGHT)).clip(0)
    darkness = ridges / spans.sum(-1)[:, :, None].clip(1)
    usual = darkness[:, :CONTEXT].max().clip(_SLIGHT)  # Blur pales all lines alike.
    gaps = (_SHARE_OF_DARKNESS * (1 - lighter) - (core - lighter) / usual).clip(0)
    for_a_line = _WEIGHT_OF_RIDGES * ridges.clip(max=_LONGEST_RIDGE)
    against_a_line = _WEIGHT_OF_GAPS * over_edges(gaps**2)
    return jax.nn.sigmoid(for_a_line - against_a_line), darkness


def _are_lines(
    is_line: Bool[Array, "view panel track edge"],
    bands: Bands,
    nodes: Integer[Array, "view panel node"],
) -> Bool[Array, ""]:
    """Returns whether the context's strokes are more than a divider, or the sides of shapes."""
    along = rearrange(np.arange(SIDE), "along -> 1 1 1 1 along")
    is_near = abs(along - rearrange(nodes, "view panel node -> view panel 1 node 1")) <= _LOOSE
    core, flanks = bands[..., MIDDLE, None, :], bands[..., (0, -1), :].max(-2, keepdims=True)
    stops = ((core < _BLANK) & is_near).any(-1)
    is_free = stops & ~((flanks > 2 * _BLANK) & is_near).any(-1)
    has_free_end = is_line & (is_free[..., :-1] | is_free[..., 1:])
    panels, tracks = is_line.any((0, 2, 3)).sum(), has_free_end.any((1, 3)).sum()
    return (panels >= _FEWEST_PANELS) & (tracks >= _FEWEST_TRACKS)


# Placing the lattice.


# In cells: where a stroke must stand out from its flanks, and where an end must have no ink.
_ALONG, _END_FLANK, _BEYOND = (0, 2, 5, 8), 2, 2
_ROUGH_DRIFTS = range(-2, 3)  # Of one panel from the others.
_FAINTEST = 0.15  # Of an end's contrast, where black on paper is 1.
_LEAST_ENDS, _PANELS_WITH_ENDS = 0.05, 2  # A lattice needs so much of ends, in so many panels.

# In pixels.
_PITCHES = np.arange(SIDE // 3 - 1, SIDE // 2, 1.0)  # The possible lengths of a line.
_CORRECTIONS = np.arange(-4, 4.5, 0.5)  # To a rough pitch.
_DRIFTS = np.arange(-8, 8.5, 0.5)  # Of one panel from the rough lattice.
_COST_OF_DRIFT = 0.01  # For each step, as a share of the evidence.
_STILL = 0.9  # Panels lie alike if one lattice explains this share of what their own ones do.
_A_LINE = 0.1  # The least evidence of a whole line.


class _Lattice(NamedTuple):
    """The rows and the columns of the nodes, in pixels. The last may lie beyond the panel.

    Attributes:
      is_exact: False where no line shows how a panel's rows, or its columns, lie.
    """

    tracks: Integer[Array, "view panel track"]
    is_exact: Bool[Array, "view panel"]


def _rough_lattice(context: Views) -> tuple[Float[Array, "view track"], Bool[Array, ""]]:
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
    return tracks, (at_nodes > _LEAST_ENDS).sum() >= _PANELS_WITH_ENDS


def _fitted_lattice(
    rough: Float[Array, "view track"], lines: Float[Array, "view panel across"]
) -> _Lattice:
    """Takes the evidence of whole lines in each row. No candidate has a say in another's fit."""
    from_middle = np.arange(TRACKS) - TRACKS // 2
    moves = np.outer(_CORRECTIONS, from_middle)[:, None] + _DRIFTS[None, :, None]
    combs = jnp.floor(rough[:, None, None] + moves[None] + 0.25).astype(int)
    is_inside = (combs >= 0) & (combs < SIDE)  # (view, correction, drift, track)
    views = rearrange(np.arange(2), "view -> view 1 1 1")
    rows = jnp.moveaxis(lines, 1, -1)[views, combs.clip(0, SIDE - 1)]
    discounts = np.outer(_discount(_CORRECTIONS), _discount(_DRIFTS))
    discounts = rearrange(discounts, "correction drift -> 1 correction drift 1")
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
    return _Lattice(combs[np.arange(2)[:, None], correction, drift], has_lines | keeps_usual)


def _discount(drift: np.ndarray | int) -> np.ndarray | float:
    return 1 - _COST_OF_DRIFT * np.abs(drift)


def _ends(views: Views) -> Float[Array, "view panel across"]:
    """Returns how much of free ends each row and each column has."""
    cells, margin = views.shape[-1], _ALONG[-1]
    padded = jnp.pad(
        views, ((0, 0), (0, 0), (_END_FLANK, _END_FLANK), (margin, margin)), mode="edge"
    )
    rows = [padded[:, :, k : k + cells] for k in range(2 * _END_FLANK + 1)]
    flanks, around = jnp.maximum(rows[0], rows[-1]), functools.reduce(jnp.maximum, rows)
    ridge = rows[_END_FLANK] - flanks

    def further(x: Array, distance: int) -> Array:
        return x[..., margin + distance : margin + distance + cells]

    def end(sign: int) -> Array:
        stroke = functools.reduce(jnp.minimum, (further(ridge, sign * k) for k in _ALONG))
        # An outline would go on, and so leave a small box around the end on some side.
        onward = jnp.maximum(further(around, -sign * _BEYOND), further(flanks, -sign))
        return (stroke - onward - _FAINTEST).clip(0)

    ends = end(1) + end(-1)
    return ends.sum(3) + ends.sum(2)[::-1]


# Lifting the lines off the shapes.

MIDDLE = 4  # Of a band: the pixels that are read on each side of a track.
_OFFSETS = np.arange(-MIDDLE, MIDDLE + 1)
_HALO = 0.06  # A blurred line ends where it has less ink than this.
_LEAST_REACH = 2  # That of a sharp line, which is three pixels wide.
_PREFERENCE = 8  # The power by which edges with a clear line outweigh the others.


def _bands(
    panels: Panels, tracks: Integer[Array, "panel track"]
) -> Float[Array, "panel track offset along"]:
    """Returns the rows about each track."""
    rows = (tracks[..., None] + _OFFSETS[None, None]).clip(0, SIDE - 1)
    return panels[np.arange(len(panels))[:, None, None], rows]


def _reach(bands: Bands, spans: Bool[Array, "view panel edge along"]) -> Integer[Array, ""]:
    """Returns how many pixels from their middles the lines have faded."""
    averaging = spans / spans.sum(-1, keepdims=True).clip(1)
    profiles = einsum(bands, averaging, "v p track k along, v p edge along -> v p track edge k")
    contrast = profiles[..., MIDDLE] - jnp.maximum(profiles[..., 0], profiles[..., -1])
    weights = contrast.clip(0) ** _PREFERENCE
    profile = (profiles * weights[..., None]).sum((0, 1, 2, 3)) / (weights.sum() + 1e-12)
    outwards = (profile + profile[::-1])[MIDDLE:] / 2
    return (outwards - outwards[-1] > _HALO).sum().clip(_LEAST_REACH)


def _lifted(
    panels: Panels,
    tracks: Integer[Array, "panel track"],
    covered: Bool[Array, "panel track along"],
    reach: Integer[Array, ""],
) -> Panels:
    """Fills the covered stretches of each track with a blend of what lies on its two sides."""
    bands = _bands(panels, tracks)
    before, after = bands[:, :, MIDDLE - reach, None], bands[:, :, MIDDLE + reach, None]
    share = rearrange((_OFFSETS + reach) / (2 * reach), "offset -> 1 1 offset 1")
    is_replaced = covered[:, :, None] & (share > 0) & (share < 1)
    bands = jnp.where(is_replaced, before + share * (after - before), bands)
    rows = tracks[..., None] + _OFFSETS[None, None]
    index = np.arange(len(panels))[:, None, None], jnp.where(rows < 0, SIDE, rows)
    return panels.at[index].set(bands, mode="drop")
