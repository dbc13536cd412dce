"""The vocabulary of PGM (Barrett et al. 2018), and a PGM-style problem in symbols."""

import dataclasses
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from jaxtyping import Int8, Shaped, UInt8

from scl_jax.core.errors import UserError
from scl_jax.core.examples import ABSENT

REGIMES = (
    *("neutral", "interpolation", "extrapolation", "attr.rel.pairs", "attr.rels"),
    *("attrs.pairs", "attrs.shape.color", "attrs.line.type"),
)
OBJECTS = ("shape", "line")
ATTRIBUTES = ("color", "number", "position", "size", "type")
RELATIONS = ("progression", "XOR", "OR", "AND", "consistent_union")
BITS = (*OBJECTS, *ATTRIBUTES, *RELATIONS)  # The columns of the files' label arrays.
MAX_TRIPLES = 4
MOST_LEVELS = 10  # Of any attribute.


class Triple(NamedTuple):
    """One rule, in the order that the files store it."""

    object: str
    attribute: str
    relation: str


class Shape(NamedTuple):
    """A shape's slot on the 3 x 3 grid, and the levels of its other attributes."""

    position: int
    type: int
    size: int
    color: int


class Line(NamedTuple):
    """Which of the six lines, and its level of grey."""

    type: int
    color: int


class Scene(NamedTuple):
    """One panel."""

    shapes: tuple[Shape, ...]
    lines: tuple[Line, ...]


@dataclasses.dataclass(frozen=True)
class PgmProblem:
    """The scenes of the context and the candidates, the rules, and the right candidate."""

    scenes: tuple[Scene, ...]
    triples: tuple[Triple, ...]
    target: int


def encode(triples: Iterable[Triple]) -> UInt8[np.ndarray, "triple bit"]:
    """Returns the files' `relation_structure_encoded`: a row of bits for each triple."""
    bits = np.zeros((MAX_TRIPLES, len(BITS)), np.uint8)
    for row, triple in enumerate(triples):
        bits[row, [BITS.index(word) for word in triple]] = 1
    return bits


def decode(bits: Shaped[np.ndarray, "*shape"]) -> list[Triple]:
    """Undoes `encode`."""
    if bits.shape != (MAX_TRIPLES, len(BITS)):
        raise UserError(
            f"its 'relation_structure_encoded' is not {MAX_TRIPLES} rows of {len(BITS)} bits"
        )
    rows = [[word for word, bit in zip(BITS, row, strict=True) if bit] for row in bits.tolist()]
    return [as_triple(words) for words in rows if words]


def as_triple(words: list[str]) -> Triple:
    """Returns the triple of an object, an attribute and a relation."""
    kinds = (OBJECTS, ATTRIBUTES, RELATIONS)
    if len(words) != len(kinds) or any(
        word not in kind for word, kind in zip(words, kinds, strict=True)
    ):
        raise UserError(f"its rule {words} is not an object, an attribute and a relation")
    return Triple(*words)


def to_indices(triples: Iterable[Triple]) -> Int8[np.ndarray, "triple word"]:
    """Returns a prepared example's `triples`: indices into `OBJECTS`, `ATTRIBUTES`, `RELATIONS`."""
    indices = np.full((MAX_TRIPLES, len(Triple._fields)), ABSENT, np.int8)
    for row, (kind, attribute, relation) in enumerate(triples):
        indices[row] = OBJECTS.index(kind), ATTRIBUTES.index(attribute), RELATIONS.index(relation)
    return indices
