"""The attributes that are formulas. Each compares the panels in one view, and only that goes on.

So the model never learns what a star is. A distance of about 1 is a plain difference.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from einops import rearrange, reduce
from jaxtyping import Array, Complex, Float

from scl_jax.models.scl_open import parts
from scl_jax.models.scl_open.fitting import FAR
from scl_jax.models.scl_open.pieces import ANGLES, MASK_SIDE, SLOPES, Measures
from scl_jax.models.scl_open.relations import TURNS
from scl_jax.models.scl_open.segmentation import SIDE
from scl_jax.models.scl_open.views import Totals, Views

# A picture as rings about a centre, each as its Fourier series. A turn only shifts their phases.
Rings = Complex[Array, "panel _ring _harmonic"]
Distances = Float[Array, "cell panel"]  # From each cell of the context.

_HARMONICS = 20
_DESCRIBED = (
    *("mass", "size", "area", "box", "breadth", "colour", "hue", "filling", "line", "build"),
    *("hatching", "sides"),
)
_COARSE = MASK_SIDE // 2  # The side at which a view's layout is taken.


class Comparisons(NamedTuple):
    """How the panels differ in one view.

    Attributes:
      distances: By the name of each attribute.
      amounts: The values of those attributes that can be added up.
      changes: What is left of the distance once the cell is turned or mirrored, by the name of the
        attribute and then by cell, panel and angle.
      description: What the learned attributes get of each panel.
    """

    distances: dict[str, Distances]
    amounts: dict[str, Float[Array, " panel"]]
    changes: dict[str, Float[Array, "cell panel turn"]]
    description: Float[Array, "panel feature"]


def compare(view: Views, context: int) -> Comparisons:
    """Compares the panels in one view, whose arrays lack the axis of views."""
    totals = Totals(*view.totals.T)
    vectors = _vectors(view, context)
    rings = _rings(view, context)
    turns = {name: _turned(x, x[:context]) for name, x in rings.items()}
    mirrors = {name: _mirrored(rings[name], context) for name in ("outline", "figure", "layout")}

    distances = {name: between(x, context) for name, x in vectors.items()}
    distances |= {f"posed_{name}": x[..., 0] for name, x in turns.items()}
    for name in ("outline", "figure", "layout", "slopes"):
        distances[name] = turns[name].min(axis=-1)
    distances["pixels"] = parts.distances(view.masks[:, 0], context)
    distances["spots"] = parts.distances(view.masks[:, 1], context)
    changes = {f"turn_{name}": x for name, x in turns.items()}
    changes |= {f"mirror_{name}": x for name, x in mirrors.items()}
    amounts = {
        "count": totals.count,
        "mass": vectors["mass"][:, 0],
        "holes": vectors["holes"][:, 0],
    }
    return Comparisons(distances, amounts, changes, _description(vectors, rings))


def between(vectors: Float[Array, "panel feature"], context: int) -> Distances:
    """Returns Euclidean distances. The small number keeps their gradient finite."""
    return jnp.sqrt(((vectors[:context, None] - vectors[None]) ** 2).sum(axis=-1) + 1e-6)


def _vectors(view: Views, context: int) -> dict[str, Float[Array, "panel _feature"]]:
    """Returns the attributes whose values lie in a space where equal steps mean something."""
    m, totals = Measures(*view.measures.T), Totals(*view.totals.T)
    is_there = totals.count[:context] > 0

    def usual(values: Array) -> Array:
        return (values[:context].sum() + 1) / (is_there.sum() + 1e-3)

    def axes(xx: Array, yy: Array, xy: Array) -> tuple[Array, Array]:
        """The standard deviations along the longest and the shortest direction."""
        mean, half = (xx + yy) / 2, jnp.hypot((xx - yy) / 2, xy)
        return jnp.sqrt(abs(mean + half) + 0.3), jnp.sqrt(abs(mean - half) + 0.3)

    long, short = axes(m.xx, m.yy, m.xy)
    _, breadth = axes(totals.xx, totals.yy, totals.xy)
    inner = _series(view.slopes[:, 1], 3)
    inner /= inner[:, :1].real + (0.02 * m.area * totals.count + 3)[:, None]
    hull, circle = m.area / (m.convexity + 1e-3), np.pi * m.radius**2 + 1
    columns = {
        "count": [totals.count],
        "mass": [2 * totals.mass / usual(totals.mass)],
        "holes": [m.holes * totals.count],
        "size": [3 * jnp.log(m.radius + 0.5)],
        "radius": [3 * m.radius / usual(m.radius)],
        "area": [1.5 * jnp.log(m.area + 1)],
        "box": [2 * m.width / usual(m.width), 2 * m.height / usual(m.height)],
        "breadth": [2 * breadth / usual(breadth)],
        "place": [m.x / 20, m.y / 20],
        "across": [m.x / 20],
        "down": [m.y / 20],
        "colour": [2.3 * m.red, 2.3 * m.green, 2.3 * m.blue],
        "shade": [3 * jnp.sqrt((m.red + m.green + m.blue) / 3 + 0.02)],
        "hue": [1.5 * m.warm, 1.5 * m.cool],
        "filling": [3 * m.mass / (m.area + 1)],
        "line": [m.line / 2],
        "sides": [3.5 * jnp.log(m.sides + 0.1)],
        "roundness": [-2 * jnp.log(1.2 - jnp.minimum(hull / circle, 1))],
        "build": [4 * m.convexity, 2 * jnp.log(long / short), 4 * m.area / circle],
        "hatching": [inner[:, 0].real, *(2 * inner[:, 1:].T.real), *(2 * inner[:, 1:].T.imag)],
    }
    return {name: jnp.stack(x, axis=1) for name, x in columns.items()}


def _series(
    values: Float[Array, "*shape angle"], harmonics: int
) -> Complex[Array, "*shape harmonic"]:
    angles = np.linspace(0, 2 * np.pi, values.shape[-1], endpoint=False)
    waves = np.exp(-1j * np.outer(angles, np.arange(harmonics))).astype(np.complex64)
    return values @ waves.real + 1j * (values @ waves.imag)


def _unit(rings: Rings, length: float) -> Rings:
    norms = jnp.sqrt((abs(rings) ** 2).sum(axis=(1, 2), keepdims=True))
    return length * rings / (norms + 1e-3)


def _rings(view: Views, context: int) -> dict[str, Rings]:
    """Returns the attributes that can turn. Those of the largest piece are about its centre."""
    m, totals = Measures(*view.measures.T), Totals(*view.totals.T)
    polar = _series(view.polar.astype(jnp.float32), _HARMONICS) / (255 * ANGLES)
    outline, figure = 2 * polar[:, 0], _unit(polar[:, 1], 2)

    # A figure's axis is where its mirror image fits it best. That holds whatever its outline is.
    uneven = _unit(outline[..., 1:], 1)
    fits = _by_angle(jnp.pad((uneven**2).sum(axis=1), ((0, 0), (1, 0))))
    axis = _series(jnp.exp(12 * (fits - fits.max(axis=1, keepdims=True))), 4)
    slopes = _series(view.slopes[:, 0], SLOPES // 3)
    stretch = m.xx - m.yy - 2j * m.xy
    longest = stretch / (0.05 * (m.xx + m.yy) + abs(stretch) + 1e-3)

    # Where a figure stands, as seen from the middle of all the places that it takes.
    is_there = totals.count > 0
    offsets = m.x - _middle(m.x, is_there, context) + 1j * (m.y - _middle(m.y, is_there, context))
    bearing = offsets.conj() / (abs(offsets) + 3)
    return {
        "outline": outline,
        "figure": figure,
        "layout": _unit(_layout(view.masks[:, 0]), 1.5),
        "spots": _unit(_layout(view.masks[:, 1]), 1.5),
        "slopes": _twice_a_turn(2 * slopes / (slopes[:, :1].real + 1e-3)),
        "axis": _twice_a_turn(axis / axis[:, :1].real),
        "length": _twice_a_turn(jnp.stack([0 * longest, longest], axis=1)),
        "bearing": jnp.stack([0 * bearing, 1.3 * bearing], axis=1)[:, None],
        "across": _round_trip(m.x, is_there, context),
        "down": _round_trip(m.y, is_there, context),
    }


def _middle(places: Array, is_there: Array, context: int) -> Array:
    lowest = jnp.where(is_there, places, SIDE)[:context].min()
    return (lowest + jnp.where(is_there, places, 0)[:context].max()) / 2


def _round_trip(places: Array, is_there: Array, context: int) -> Rings:
    """Bends a line of places into a circle, for a figure that leaves at one end and comes back."""
    is_pair = jnp.outer(is_there[:context], is_there[:context])
    gaps = is_pair * abs(places[:context, None] - places[None, :context])
    step = jnp.where(gaps > 6, gaps, SIDE).min()
    phases = jnp.exp(-2j * np.pi * places / (gaps.max() + step))
    return jnp.stack([0 * phases, phases], axis=1)[:, None]


def _twice_a_turn(series: Complex[Array, "panel harmonic"]) -> Rings:
    """A line's direction repeats after half a turn, so it has only the even harmonics."""
    return rearrange([series, 0 * series], "parity panel k -> panel 1 (k parity)")


def _layout(bits: Array) -> Rings:
    """Returns a mask as rings about the panel's centre."""
    shifts = np.arange(0, 8, 2, dtype=np.uint8)[None, None, None]  # Two rows and two bits make one.
    upper, lower = (jnp.bitwise_count(bits[:, k::2, :, None] >> shifts & 3) for k in (0, 1))
    coarse = (upper + lower).reshape(len(bits), -1).astype(jnp.float32)
    line = np.linspace(-1, 1, 2 * _COARSE + 1)[1::2]
    points = (line[None] + 1j * line[:, None]).ravel()
    radius, harmonics = abs(points)[:, None, None], np.arange(12)[None, None]
    bands = np.exp(-0.5 * ((radius - np.linspace(0.1, 1.2, 6)[None, :, None]) / 0.13) ** 2)
    blur = np.exp(-0.5 * (0.07 * harmonics / radius) ** 2)  # The same width at every radius.
    waves = bands * blur * np.exp(-1j * harmonics * np.angle(points)[:, None, None])
    real, imaginary = (
        jnp.tensordot(coarse, x.astype(np.float32), 1) for x in (waves.real, waves.imag)
    )
    return real + 1j * imaginary


def _by_angle(series: Complex[Array, "*shape harmonic"]) -> Float[Array, "*shape turn"]:
    """Returns the values of a Fourier series at each of the `TURNS`."""
    phases = np.outer(np.arange(series.shape[-1]), np.linspace(0, 2 * np.pi, TURNS, endpoint=False))
    cosines, sines = np.cos(phases, dtype=np.float32), np.sin(phases, dtype=np.float32)
    return series.real @ cosines - series.imag @ sines


def _turned(
    rings: Rings, cells: Complex[Array, "cell _ring _harmonic"]
) -> Float[Array, "cell panel turn"]:
    """Returns the distance of each panel from each cell, as that is turned clockwise."""
    products = (cells.conj()[:, None] * rings[None]).sum(axis=2)
    squares = (abs(rings) ** 2).sum(axis=(1, 2))
    both = squares[: len(cells), None] + squares[None]
    return jnp.sqrt(abs(both[..., None] - 2 * _by_angle(products)))


def _mirrored(rings: Rings, context: int) -> Float[Array, "cell panel turn"]:
    """Mirrors each cell from top to bottom, and after half a turn from left to right.

    Any turn of a symmetric figure is a mirroring about some other axis, so those are ruled out.
    """
    is_upright = np.arange(TURNS)[None, None] % (TURNS // 2) == 0
    return jnp.where(is_upright, _turned(rings, rings[:context].conj()), FAR)


def _description(
    vectors: dict[str, Array], rings: dict[str, Rings]
) -> Float[Array, "panel feature"]:
    """Returns the measures, and Fourier series: their strengths, and a few with their phases."""

    def strengths(name: str, groups: int, harmonics: int) -> Array:
        power = reduce(
            abs(rings[name][..., :harmonics]) ** 2, "p (g ring) k -> p (g k)", "sum", g=groups
        )
        return jnp.log1p(8 * jnp.sqrt(power))

    turned = [
        rings["outline"][:, 3:, 1:4].sum(axis=1),
        rings["axis"][:, 0, 2:6:2],
        rings["slopes"][:, 0, 2:6:2],
    ]
    phases = jnp.concatenate(turned, axis=1)
    columns = [vectors[name] for name in _DESCRIBED]
    columns += [jnp.log1p(vectors["count"]), jnp.log1p(vectors["holes"]), phases.real, phases.imag]
    columns += [
        strengths("outline", 2, 11),
        strengths("figure", 2, 4),
        strengths("slopes", 1, 12)[:, 2::2],
    ]
    return jnp.concatenate(columns, axis=1).clip(-20, 20)
