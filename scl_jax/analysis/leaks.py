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
        matches: list[tuple[str, Any]] = []
        for likeness, digest in self._digests(example):
            if (first := self._firsts[likeness].setdefault(digest, place)) is not place:
                matches.append((likeness, first))
        if place in self._originals:
            matches.append(("resized", self._originals[place]))
            matches.sort(key=lambda match: list(LIKENESSES).index(match[0]))
        if not matches:
            return
        leaks = [match for match in matches if match[1][0] != split]
        likeness, first = (leaks or matches)[0]
        found, where = self.found[likeness], "between" if leaks else "within"
        found[where] += 1
        if found[where] <= _MOST_PAIRS:
            found["pairs"].append({"where": where, "first": first, "repeat": place})

    def _digests(self, example: Example) -> Iterator[tuple[str, str]]:
        context, columns = self._geometry.context, self._geometry.columns
        yield "identical", question_of(example, self._geometry.candidates)
        if "meta_matrix" in example and (example["objects"] != ABSENT).any():
            lines = example.get("mesh_lines", np.zeros(self._geometry.panels))
            scenes = [
                objects[..., : len(LOOKS)].tobytes() + own.tobytes()  # The last label is the angle.
                for objects, own in zip(example["objects"], lines, strict=True)
            ]
            yield (
                "same_objects",
                _digest(example["layout"], scenes[:context], sorted(scenes[context:])),
            )
        sums = [zlib_ng.crc32(panel.tobytes()) for panel in example["panels"][:context]]
        *full, last = (sums[start : start + columns] for start in range(0, context + 1, columns))
        yield "same_context", _digest(sorted(full), last)


def _digest(*parts: object) -> str:
    return hashlib.blake2b(repr(parts).encode(), digest_size=8).hexdigest()
