"""Relations of pixels: unions, intersections and the like, which need no piece to be found.

A mask has a bit for each pixel. A pixel *is in* another mask if it lies near one of that mask. Each
relation marks the pixels that break it. Where the context breaks it, a candidate may do so too, so
that it can hold for one part of a picture alone.
"""

import functools
import itertools
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, UInt8

from scl_jax.core.geometry import Geometry
from scl_jax.models.scl_open.fitting import NOISE, Fits
from scl_jax.models.scl_open.relations import DIRECTIONS, TURNS, Relation, lines_of

KEPT = 5


class _Mask(NamedTuple):
    """The bits of masks by row and word, and those of the pixels near them."""

    on: Array
    near: Array

    @classmethod
    def of(cls, on: Array) -> "_Mask":
        return cls(on, _grown(on))

    def at(self, index: int | slice) -> "_Mask":
        return _Mask(self.on[index], self.near[index])

    def turned(self) -> "_Mask":
        """Returns it turned clockwise by a quarter."""
        octets = jax.lax.bitcast_convert_type(self.on, jnp.uint8).reshape(*self.on.shape[:2], -1)
        pixels = jnp.rot90(jnp.unpackbits(octets, axis=-1, bitorder="little"), -1, axes=(1, 2))
        return _Mask.of(_words(jnp.packbits(pixels, axis=-1, bitorder="little")))


Line = Sequence[_Mask]


def _words(masks: UInt8[Array, "panel row byte"]) -> Array:
    return jax.lax.bitcast_convert_type(masks.reshape(*masks.shape[:2], -1, 4), jnp.uint32)


def _grown(on: Array) -> Array:
    padded = jnp.pad(on, ((0, 0), (1, 1), (1, 1)))
    tall = padded[:, :-2] | padded[:, 1:-1] | padded[:, 2:]
    before, words, after = tall[..., :-2], tall[..., 1:-1], tall[..., 2:]
    return words | words << 1 | words >> 1 | before >> 31 | after << 31


def _length(bits: Array) -> Array:
    """Returns the root of the number of pixels, scaled so that a small mark gives about 1."""
    return jnp.sqrt(jax.lax.population_count(bits).sum(axis=(-2, -1)).astype(jnp.float32)) / 6


def _any(masks: Iterable[Array]) -> Array:
    return functools.reduce(operator.or_, masks)


def _all(masks: Iterable[Array]) -> Array:
    return functools.reduce(operator.and_, masks)


def _differ(one: _Mask, other: _Mask) -> Array:
    return one.on & ~other.near | other.on & ~one.near


def distances(masks: UInt8[Array, "panel row byte"], context: int) -> Float[Array, "cell panel"]:
    """Returns how much of each panel is not in each cell, and the reverse."""
    on, near = _Mask.of(_words(masks))
    return _length(
        _differ(_Mask(on[:context, None], near[:context, None]), _Mask(on[None], near[None]))
    )


def _merged(line: Line) -> _Mask:
    return _Mask(_any(x.on for x in line), _any(x.near for x in line))


def _shared(line: Line) -> _Mask:
    return _Mask(_all(x.on for x in line), _all(x.near for x in line))


def _constant(line: Line, first: Line) -> Array:
    return _any(_differ(x, line[-1]) for x in line[:-1])


def _union(line: Line, first: Line) -> Array:
    return _differ(_merged(line[:-1]), line[-1])


def _intersection(line: Line, first: Line) -> Array:
    return _differ(_shared(line[:-1]), line[-1])


def _exclusive_or(line: Line, first: Line) -> Array:
    a, b, c = line
    alone = a.on & ~(b.near | c.near) | b.on & ~(a.near | c.near) | c.on & ~(a.near | b.near)
    return alone | a.on & b.on & c.on


def _removal(line: Line, first: Line) -> Array:
    a, b, c = line[0], _merged(line[1:-1]), line[-1]
    return c.on & ~a.near | a.on & ~(b.near | c.near) | a.on & b.on & c.on


def _partition(line: Line, first: Line) -> Array:
    """Every line has each pixel as often as the first line has it."""
    twice = [
        _merged([_shared(pair) for pair in itertools.combinations(x, 2)]) for x in (line, first)
    ]
    return _differ(_merged(line), _merged(first)) | _differ(*twice)


def _same_change(line: Line, first: Line) -> Array:
    def unmatched(a: _Mask, b: _Mask, c: _Mask, d: _Mask) -> Array:
        """What the step from a to b gains or loses, and that from c to d does not."""
        return b.on & ~a.near & ~d.near | a.on & ~b.near & d.on

    steps = zip(itertools.pairwise(line), itertools.pairwise(first), strict=True)
    return _any(unmatched(*own, *other) | unmatched(*other, *own) for own, other in steps)


def _clockwise(line: Line, first: Line) -> Array:
    return _any(_differ(a.turned(), b) for a, b in itertools.pairwise(line))


def _anticlockwise(line: Line, first: Line) -> Array:
    return _any(_differ(a, b.turned()) for a, b in itertools.pairwise(line))


class _Kind(NamedTuple):
    """`breaks` takes a line and the first line. A relation needs lines of so many `cells`."""

    name: str
    breaks: Callable[[Line, Line], Array]
    cells: range
    strength: float
    turn: int = 0


_KINDS = (
    _Kind("Constant", _constant, range(2, 99), 3),
    _Kind("Union", _union, range(3, 5), 2),
    _Kind("Intersection", _intersection, range(3, 5), 2),
    _Kind("ExclusiveOr", _exclusive_or, range(3, 4), 2),
    _Kind("Removal", _removal, range(3, 5), 2),
    _Kind("Partition", _partition, range(3, 6), 1.8),
    _Kind("SameChange", _same_change, range(2, 5), 1.7),
    _Kind("Progression", _clockwise, range(3, 5), 2.5, TURNS // 4),
    _Kind("Progression", _anticlockwise, range(3, 5), 2.5, 3 * TURNS // 4),
)


def _kinds_of(geometry: Geometry) -> Iterator[tuple[_Kind, str]]:
    """Yields each kind with each direction that it may take."""
    for kind, (way, lines) in itertools.product(_KINDS, lines_of(geometry).items()):
        if len(lines[0]) in kind.cells and (kind.name == "Constant" or way in DIRECTIONS[:2]):
            yield kind, way


@functools.cache
def relations_of(geometry: Geometry) -> list[Relation]:
    """Returns the relations of pixels."""
    return [Relation(kind.name, way, strength=kind.strength) for kind, way in _kinds_of(geometry)]


def fit(geometry: Geometry, masks: UInt8[Array, "panel row byte"], is_rough: ArrayLike) -> Fits:
    """Returns the best relations for one view's masks. What every cell has is left aside.

    A rough fit thickens the lines and reaches twice as far, for cells that are out of register.
    """
    context, exact = geometry.context, _Mask.of(_words(masks))
    rough = _Mask(exact.near, _grown(_grown(exact.near)))
    whole = _Mask(*(jnp.where(is_rough, *pair) for pair in zip(rough, exact, strict=True)))
    still = _all(whole.near[:context])[None]
    panels = _Mask(whole.on & ~still, whole.near)
    rows, turns = [], []
    for number, (kind, way) in enumerate(_kinds_of(geometry)):
        *given, last = lines_of(geometry)[way]
        own = whole if kind.turn else panels  # What stays in place may be turning too.
        # The axis of each mask is the whole lines, or else the candidates.
        lines = [_Mask(own.on[x, ...], own.near[x, ...]) for x in zip(*given, strict=True)]
        first = [x.at(slice(0, 1)) for x in lines]
        asked = [own.at(slice(x, x + 1)) for x in last[:-1]]
        broken = kind.breaks(lines, first)
        if kind.name in ("Constant", "SameChange", "Progression") and len(asked) > 1:
            broken |= kind.breaks(asked, first[:-1])
        if kind.name == "Constant":
            changing = _differ(_merged(lines), _merged(asked))
        else:
            changing = _any(_differ(*pair) for pair in itertools.pairwise(lines))
        is_fair = ~_grown(_any(broken)[None])
        miss = _length(is_fair & kind.breaks([*asked, own.at(slice(context, None))], first))
        error, shown = _length(broken), _length(is_fair & changing)
        evidence = kind.strength * jnp.log((shown.mean() + NOISE) / (error.mean() + 0.3))
        rows.append(
            (number, error.mean(), error.max(), shown.mean(), shown.min(), 1, evidence, miss)
        )
        turns.append(kind.turn)
    fits = Fits.of(*(jnp.array(x, jnp.float32) for x in zip(*rows, strict=True)))
    fits = fits._replace(turn=jnp.array(turns, jnp.float32)).best(KEPT)
    return fits.among(distances(masks, context), jnp.ones(len(masks), bool))
