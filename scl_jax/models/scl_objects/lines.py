"""Sees which edges of a problem's lattice have a line, and lifts the lines off the panels.

What is left shows the shapes as if no line crossed them. Lengths here are in pixels.
"""

import jax
import jax.numpy as jnp
import numpy as np
from einops import einsum, rearrange, reduce
from jaxtyping import Array, Bool, Float, Integer, Real

from data_builders.common.examples import CONTEXT
from scl_jax.models.scl_objects import lattice
from scl_jax.models.scl_objects.lattice import COARSENESS, TRACKS, Views
from scl_jax.models.scl_objects.polar import SIDE

EDGES = 2 * TRACKS * (TRACKS - 1)  # The level ones row by row, then the upright ones.

_FLANK = 3  # So far from a line's middle, the background shows.
_REACH = 4  # Of the band that is read on each side of a track.
_OFFSETS = np.arange(-_REACH, _REACH + 1)
_LOOSE = 7  # So much is left out at each end of an edge, where its nodes are known only roughly.
_PAPER, _BLACK = 16, 4  # They are the lightest and the darkest stretch of these lengths.
_LEAST_CONTRAST = 25  # Between the two, in grey levels.
_SHARE_OF_DARKNESS = 0.55  # Where a line runs, it stands out by at least this share of the usual.
_SLIGHT = 0.05
_WEIGHT_OF_GAPS, _WEIGHT_OF_RIDGES, _LONGEST_RIDGE = 40.0, 2.0, 6.0
# So many panels of the context have a line, and so many tracks a free end. A divider has one.
_FEWEST_PANELS, _FEWEST_TRACKS = 6, 2
_BLANK = 0.15
_HALO = 0.06  # A blurred line ends where it has less ink than this.

Panels = Float[Array, "panel side side"]
Bands = Float[Array, "*view panel track offset along"]
Spans = Bool[Array, "*shape edge along"]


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
    spans = _spans(rough[::-1, None].repeat(len(panels), 1), -_LOOSE)
    padded = jnp.pad(views, ((0, 0), (0, 0), (_FLANK, _FLANK), (0, 0)))
    everywhere = [padded[:, :, k : k + SIDE] for k in range(2 * _FLANK + 1)]
    presence, darkness = _presence(everywhere, spans)
    tracks, is_exact = lattice.fit(rough, (presence * darkness).sum(-1))

    nodes, doubt = tracks[::-1], (_LOOSE * ~is_exact[::-1])[..., None, None]
    bands = jax.vmap(_bands)(views, tracks)
    reach = _reach(bands[:, :CONTEXT], _spans(nodes, -_LOOSE)[:, :CONTEXT])
    on_tracks = [bands[..., _REACH + k, :] for k in range(-_FLANK, _FLANK + 1)]
    presence, _ = _presence(on_tracks, _spans(nodes, 1 - reach - doubt))
    presence *= (tracks[..., None] < SIDE) & (nodes[..., None, 1:] < SIDE)

    is_line = presence > 0.5
    is_kept = _are_lines(*(x[:, :CONTEXT] for x in (is_line, bands, nodes)))
    covered = (is_line[..., None] & _spans(nodes, reach + doubt)[:, :, None]).any(3) & is_kept
    for view in range(2):
        panels = _lifted(panels, tracks[view], covered[view], reach).mT
    return rearrange(presence * is_kept, "view panel track edge -> panel (view track edge)"), panels


def _spans(nodes: Real[Array, "view panel node"], margin: int | Array) -> Spans:
    along = np.arange(SIDE)[None, None, None]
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
    core, flanks = bands[..., _REACH, None, :], bands[..., (0, -1), :].max(-2, keepdims=True)
    stops = ((core < _BLANK) & is_near).any(-1)
    is_free = stops & ~((flanks > 2 * _BLANK) & is_near).any(-1)
    has_free_end = is_line & (is_free[..., :-1] | is_free[..., 1:])
    panels, tracks = is_line.any((0, 2, 3)).sum(), has_free_end.any((1, 3)).sum()
    return (panels >= _FEWEST_PANELS) & (tracks >= _FEWEST_TRACKS)


def _bands(view: Panels, tracks: Integer[Array, "panel track"]) -> Bands:
    rows = (tracks[..., None] + _OFFSETS[None, None]).clip(0, SIDE - 1)
    return view[np.arange(len(view))[:, None, None], rows]


def _reach(bands: Bands, spans: Spans) -> Integer[Array, ""]:
    """Returns how far from their middles the lines have faded."""
    profiles = einsum(
        bands,
        spans / spans.sum(-1, keepdims=True).clip(1),
        "v p t o along, v p e along -> v p t e o",
    )
    weights = (profiles[..., _REACH] - jnp.maximum(profiles[..., 0], profiles[..., -1])).clip(
        0
    ) ** 8
    profile = (profiles * weights[..., None]).sum((0, 1, 2, 3)) / (weights.sum() + 1e-12)
    outwards = (profile + profile[::-1])[_REACH:] / 2
    return (outwards - outwards[-1] > _HALO).sum().clip(2)


def _lifted(
    panels: Panels,
    tracks: Integer[Array, "panel track"],
    covered: Bool[Array, "panel track along"],
    reach: Integer[Array, ""],
) -> Panels:
    """Fills the covered stretches of each track with a blend of what lies on its two sides."""
    bands = _bands(panels, tracks)
    before, after = bands[:, :, _REACH - reach, None], bands[:, :, _REACH + reach, None]
    share = ((_OFFSETS + reach) / (2 * reach))[None, None, :, None]
    is_replaced = covered[:, :, None] & (share > 0) & (share < 1)
    bands = jnp.where(is_replaced, before + share * (after - before), bands)
    rows = tracks[..., None] + _OFFSETS[None, None]
    index = np.arange(len(panels))[:, None, None], jnp.where(rows < 0, SIDE, rows)
    return panels.at[index].set(bands, mode="drop")
