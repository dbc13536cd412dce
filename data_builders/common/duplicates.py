"""Finds the problems that occur more than once, within a split or between splits.

Each shard has a list beside it while it is built, with a line for each of its examples. Exact
copies are found from those lists. Copies at another side differ a little, so their pixels are read.
"""

import hashlib
import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
from jaxtyping import Float, Integer, UInt8
from zlib_ng import zlib_ng

from data_builders.common.sources import MOST_NAMED
from scl_jax.core.examples import Example
from scl_jax.core.panels import resize
from scl_jax.files.paths import plain_path
from scl_jax.files.shard_reading import Shards
from scl_jax.files.writing import write_file

FILE_SIDE = "file_side"  # An example's key for the side that it had in its file. It is not stored.
_DIGITS = 16

Questions = Integer[np.ndarray, " problem"]  # Equal problems have equal numbers.
Panels = UInt8[np.ndarray, "panel side side"]

# For finding resized copies. Distances are in grey levels.
_NEIGHBOURS, _FARTHEST_NEIGHBOUR = 8, 40
_THUMBNAIL_SIDE = 20
# Smooth resizing, even to side 32, moves a thumbnail by up to 17. Among 4,000 problems of O-IC,
# the layout that varies least, the nearest two are 38 apart.
_TOLERANCE = 20
_CANDIDATE_FACTOR, _CANDIDATE_SLACK = 2, 4


class _Line(NamedTuple):
    """A line of a shard's list, and where its example is."""

    question: int
    split: str
    id_as_json: bytes
    side: int
    shard: int
    row: int


def question_of(example: Example, candidates: int) -> str:
    """Returns a digest of what is asked. The answer and the candidates' order do not count.

    Weights record their training problems by this digest, so it must never change.
    """
    if "panels" in example:
        sums = [zlib_ng.crc32(panel.tobytes()) for panel in example["panels"]]
        asked = repr((sums[:-candidates], sorted(sums[-candidates:])))
    else:
        asked = example.get("input", "")
    return hashlib.sha256(asked.encode()).hexdigest()[:_DIGITS] if asked else ""


def write_list(shard: Path, examples: Iterable[tuple[str, str, int]]) -> None:
    """Writes the question, the id and the file's side of each of a shard's examples."""
    lines = [f"{asked}\t{json.dumps(name)}\t{side}\n" for asked, name, side in examples if asked]
    write_file(_list_of(shard), "".join(lines), replace=True)


def find_duplicates(shards: Sequence[tuple[str, Path]], features: Any) -> dict[str, Any]:
    """Takes each shard's split and path, and returns the entry for the metadata.

    Returns:
      The `count` of repeats, how many of them are `between_splits`, and some `pairs` of the
      first occurrence and a repeat, each as a split and an id. Those between splits come first.
    """
    questions = np.fromiter((line.question for line in _lines(shards)), np.uint64)
    # Every published source has one side. It so pays nothing, and has no two problems confused.
    if len({line.side for line in _lines(shards)}) > 1:
        questions = _with_resized_copies(questions, shards, features)
    between, within = [], []
    for first, repeat in _repeats(questions, _lines(shards)):
        pair = [[line.split, json.loads(line.id_as_json)] for line in (first, repeat)]
        if first.split == repeat.split:
            within.append(pair)
        else:
            between.append(pair)
    pairs = between + within
    return {"count": len(pairs), "between_splits": len(between), "pairs": pairs[:MOST_NAMED]}


def _list_of(shard: Path) -> Path:
    return shard.with_name(f"{shard.name}.list")


def _lines(shards: Sequence[tuple[str, Path]]) -> Iterator[_Line]:
    for index, (split, shard) in enumerate(shards):
        for row, line in enumerate(_list_of(shard).read_bytes().splitlines()):
            question, name, side = line.split(b"\t")
            yield _Line(int(question, 16), split, name, int(side), index, row)


def _repeats(questions: Questions, lines: Iterable[_Line]) -> Iterator[tuple[_Line, _Line]]:
    """Yields the first occurrence of a question with each later one."""
    values, counts = np.unique(questions, return_counts=True)
    repeated = set(values[counts > 1].tolist())
    if not repeated:
        return
    firsts: dict[int, _Line] = {}
    for question, line in zip(map(int, questions), lines, strict=True):
        if question in firsts:
            yield firsts[question], line
        elif question in repeated:
            firsts[question] = line


def _with_resized_copies(
    questions: Questions, shards: Sequence[tuple[str, Path]], features: Any
) -> Questions:
    """Numbers the questions anew, so that a problem and its resized copies share one number."""
    from scipy.sparse import coo_array, csgraph

    places = np.array([(line.shard, line.row, line.side) for line in _lines(shards)])
    shard_of, row_of, sides = places.T
    paths, reader = [str(plain_path(path)) for _, path in shards], Shards()

    def panels_of(problem: int) -> Panels:
        record = reader.record(paths[shard_of[problem]], int(row_of[problem]))
        return features.deserialize_example_np(record)["panels"]

    copies = list(_resized_copies(sides, panels_of, features["target"].num_classes))
    distinct, numbers = np.unique(questions, return_inverse=True)
    ones, others = numbers[np.array(copies, int).reshape(-1, 2)].T
    links = coo_array((np.ones(len(copies)), (ones, others)), shape=(len(distinct), len(distinct)))
    _, groups = csgraph.connected_components(links, directed=False)
    return groups[numbers]


def _resized_copies(
    sides: Integer[np.ndarray, " problem"], panels_of: Callable[[int], Panels], candidates: int
) -> Iterator[tuple[int, int]]:
    """Yields the numbers of two problems that are the same but for their side in the source.

    Args:
      sides: That of each problem in its file.
      panels_of: Returns a problem's stored panels.
      candidates: How many of the panels are candidates. Their order does not count.
    """
    from scipy.spatial import KDTree

    values, counts = np.unique(sides, return_counts=True)
    sketches = np.stack([_sketch(panels_of(k), candidates) for k in range(len(sides))])
    tree = KDTree(sketches)
    usual_side = values[counts.argmax()]
    for one in np.flatnonzero(sides != usual_side).tolist():
        distances, near = tree.query(
            sketches[one], _NEIGHBOURS, distance_upper_bound=_FARTHEST_NEIGHBOUR
        )
        for other in near[np.isfinite(distances)].tolist():
            if sides[one] == sides[other]:
                continue
            if _is_copy(panels_of(one), panels_of(other), candidates):
                yield one, other


def _is_copy(one: Panels, other: Panels, candidates: int) -> bool:
    """Returns whether resizing explains all that differs between two problems.

    RAVEN's variants share their contexts, and may differ only slightly in their candidates. So the
    candidates must match about as well as the contexts do, which show what the resizing did.
    """
    from scipy.optimize import linear_sum_assignment
    from scipy.spatial.distance import cdist

    first, second = _thumbnails(one), _thumbnails(other)
    of_context = np.abs(first[:-candidates] - second[:-candidates]).max()
    if of_context > _TOLERANCE:
        return False
    distances = cdist(first[-candidates:], second[-candidates:], "chebyshev")
    of_candidates = distances[linear_sum_assignment(distances**2)].max()
    return bool(of_candidates <= min(_TOLERANCE, _CANDIDATE_FACTOR * of_context + _CANDIDATE_SLACK))


def _sketch(panels: Panels, candidates: int) -> Float[np.ndarray, " value"]:
    """Returns the grey of each quarter of each context panel, and of the mean candidate."""
    quarters = resize(panels, 2).astype(np.float32)
    return np.append(quarters[:-candidates], quarters[-candidates:].mean(axis=0))


def _thumbnails(panels: Panels) -> Float[np.ndarray, "panel pixel"]:
    small = resize(panels, _THUMBNAIL_SIDE).astype(np.float32)
    return np.stack([cv2.GaussianBlur(panel, (0, 0), 1).ravel() for panel in small])
