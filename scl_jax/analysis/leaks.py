"""Finds the problems that repeat an earlier one, in their own split or in another."""

import hashlib
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from zlib_ng import zlib_ng

from data_builders.common.duplicates import question_of
from data_builders.raven.scenes import LOOKS
from scl_jax.core.examples import ABSENT, Example
from scl_jax.core.geometry import Geometry

# From the closest likeness down. A problem counts only under the first that holds.
LIKENESSES = {
    "identical": "the same pixels, with the candidates in any order",
    "resized": "the same pixels, but for the side that they had in their files",
    "same_objects": "the same objects by their labels, but turned or drawn otherwise",
    "same_context": "the same context, with other candidates or its full rows in another order",
}
_MOST_PAIRS = 20  # That are named, of each likeness between splits, and within them.


class Repeats:
    """Is shown every problem, split by split.

    Args:
      geometry: That of every problem.
      copies: The pairs that the builder found, of a first problem and its repeat. Only it saw
        the files' sides.

    Attributes:
      found: By likeness: the counts `within` and `between` splits, and some of their `pairs`.
    """

    def __init__(self, geometry: Geometry, copies: Sequence[Any] = ()) -> None:
        self._geometry = geometry
        self._originals = {tuple(repeat): tuple(first) for first, repeat in copies}
        self._firsts: dict[str, dict[str, tuple[str, str]]] = {name: {} for name in LIKENESSES}
        self.found: dict[str, Any] = {
            name: {"between": 0, "within": 0, "pairs": []} for name in LIKENESSES
        }

    def see(self, split: str, example: Example) -> None:
        """Notes a problem, and counts it if it is like an earlier one."""
        place = split, example["id"].decode()
        earlier: dict[str, Any] = {}  # By likeness, the split and id of the first such problem.
        for likeness, digest in self._digests(example):
            first = self._firsts[likeness].setdefault(digest, place)
            if first is not place:
                earlier[likeness] = first
        if place in self._originals:
            earlier["resized"] = self._originals[place]
        likenesses = [likeness for likeness in LIKENESSES if likeness in earlier]
        if not likenesses:
            return
        leaks = [likeness for likeness in likenesses if earlier[likeness][0] != split]
        where, closest = ("between", leaks[0]) if leaks else ("within", likenesses[0])
        found = self.found[closest]
        found[where] += 1
        if found[where] <= _MOST_PAIRS:
            found["pairs"].append({"where": where, "first": earlier[closest], "repeat": place})

    def _digests(self, example: Example) -> Iterator[tuple[str, str]]:
        context = self._geometry.context
        yield "identical", question_of(example, self._geometry.candidates)
        if "meta_matrix" in example and (example["objects"] != ABSENT).any():
            lines = example.get("mesh_lines", np.zeros(self._geometry.panels))
            scenes = [
                objects[..., : len(LOOKS)].tobytes() + own.tobytes()  # The last label is the angle.
                for objects, own in zip(example["objects"], lines, strict=True)
            ]
            given, candidates = scenes[:context], sorted(scenes[context:])
            yield "same_objects", _digest(example["layout"], given, candidates)
        sums = [zlib_ng.crc32(panel.tobytes()) for panel in example["panels"][:context]]
        *full, last = self._geometry.row_cells()
        rows = sorted([sums[cell] for cell in row] for row in full)
        yield "same_context", _digest(rows, [sums[cell] for cell in last[:-1]])


def _digest(*parts: object) -> str:
    return hashlib.blake2b(repr(parts).encode(), digest_size=8).hexdigest()
