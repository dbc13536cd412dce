"""Sees which edges of a problem's lattice have a line. Nothing is learned.

Lengths here are in pixels.
"""

import jax
import jax.numpy as jnp
import numpy as np
from einops import einsum, rearrange, reduce
from jaxtyping import Array, Bool, Float, Integer, Real

from scl_jax.core.geometry import CONTEXT
from scl_jax.models.scl_objects import lattice
from scl_jax.models.scl_objects.lattice import COARSENESS, TRACKS, Views
from scl_jax.models.scl_objects.lifting import MIDDLE, Bands, bands_of, lifted, reach_of
from scl_jax.models.scl_objects.polar import SIDE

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
Spans = Bool[Array, "view panel edge along"]


def separate(panels: Real[Array, "panel side side"]) -> tuple[Float[Array, "panel edge"], Panels]:
    """Returns how surely each edge has a line, and the panels without their lines.

    A line that a black shape may hide counts as a half. Without a lattice, there are no lines.
    """
    panels = panels.astype(jnp.float32)
    context = _in_cells(panels[:CONTEXT])
    black = reduce(context, "p (r i) c -> p r c", "mean", i=_BLACK // COARSENESS).min()
    rough, is_found = lattice.guess(_views(context, black))
    return jax.lax.cond(
        is_found,
        lambda: _separate(panels, _views(panels, black), rough),
        lambda: (jnp.zeros((len(panels), EDGES)), panels),
    )


def quarter_turn() -> Integer[np.ndarray, " edge"]:
    """Returns where each edge goes when the lattice turns anticlockwise about its middle."""
    level = [(float(track), edge + 0.5) for track, edge in np.ndindex(TRACKS, TRACKS - 1)]
    centres = level + [(row, column) for column, row in level]
    return np.array([centres.index((TRACKS - 1 - column, row)) for row, column in centres])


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
    tracks, is_exact = lattice.fit(rough, (presence * darkness).sum(-1))

    # 2. Each edge of that lattice is tried from node to node.
    nodes, doubt = tracks[::-1], (_LOOSE * ~is_exact[::-1])[..., None, None]
    bands = jax.vmap(bands_of)(views, tracks)
    reach = reach_of(bands[:, :CONTEXT], _spans(nodes, -_LOOSE)[:, :CONTEXT])
    on_tracks = [bands[..., MIDDLE + k, :] for k in range(-_FLANK, _FLANK + 1)]
    presence, _ = _presence(on_tracks, _spans(nodes, 1 - reach - doubt))
    presence *= (tracks[..., None] < SIDE) & (nodes[..., None, 1:] < SIDE)

    # 3. The level lines are lifted off, and then the upright ones.
    is_line = presence > 0.5
    is_kept = _are_lines(*(x[:, :CONTEXT] for x in (is_line, bands, nodes)))
    covered = (is_line[..., None] & _spans(nodes, reach + doubt)[:, :, None]).any(3) & is_kept
    for view in range(2):
        panels = lifted(panels, tracks[view], covered[view], reach).mT
    return rearrange(presence * is_kept, "view panel track edge -> panel (view track edge)"), panels


def _spans(nodes: Real[Array, "view panel node"], margin: int | Array) -> Spans:
    along = jnp.arange(SIDE)[None, None, None]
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
    odds = _WEIGHT_OF_RIDGES * ridges.clip(max=_LONGEST_RIDGE) - _WEIGHT_OF_GAPS * over_edges(
        gaps**2
    )
    return jax.nn.sigmoid(odds), darkness


def _are_lines(
    is_line: Bool[Array, "view panel track edge"],
    bands: Bands,
    nodes: Integer[Array, "view panel node"],
) -> Bool[Array, ""]:
    """Returns whether the context's strokes are more than a divider, or the sides of shapes."""
    is_near = abs(np.arange(SIDE)[None, None, None] - nodes[..., None]) <= _LOOSE
    is_near = is_near[:, :, None]  # (view, panel, 1, node, along)
    core, flanks = bands[..., MIDDLE, None, :], bands[..., (0, -1), :].max(-2, keepdims=True)
    stops = ((core < _BLANK) & is_near).any(-1)
    is_free = stops & ~((flanks > 2 * _BLANK) & is_near).any(-1)
    has_free_end = is_line & (is_free[..., :-1] | is_free[..., 1:])
    panels, tracks = is_line.any((0, 2, 3)).sum(), has_free_end.any((1, 3)).sum()
    return (panels >= _FEWEST_PANELS) & (tracks >= _FEWEST_TRACKS)
