"""Finds the problems that occur more than once, within a split or between splits.

Each shard has a list beside it while it is built, with a line for each of its examples.
"""

import functools
import hashlib
import json
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from array_record.python.array_record_module import ArrayRecordReader
from zlib_ng import zlib_ng

from data_builders.common.inventory import MOST_NAMED
from data_builders.common.resized_copies import resized_copies
from scl_jax.core.examples import Example
from scl_jax.files.plain_paths import plain_path
from scl_jax.files.writing import write_file

FILE_SIDE = "file_side"  # An example's key for the side that it had in its file. It is not stored.
_DIGITS = 16
_OPEN_SHARDS = 128
_RANDOM_ACCESS = "readahead_buffer_size:0"


class _Line(NamedTuple):
    question: int
    split: str
    id_as_json: bytes
    side: int
    shard: int
    row: int


def question_of(example: Example, candidates: int) -> str:
    """Returns a digest of what is asked. The answer and the candidates' order do not count."""
    if "panels" in example:
        sums = [zlib_ng.crc32(panel.tobytes()) for panel in example["panels"]]
        asked = repr((sums[:-candidates], sorted(sums[-candidates:])))
    else:
        asked = example.get("input", "")
    return hashlib.sha256(asked.encode()).hexdigest()[:_DIGITS] if asked else ""


def write_list(shard: Path, examples: Iterable[tuple[str, str, int]]) -> None:
    """Writes the question, the id and the file's side of each of a shard's examples."""
    lines = [f"{asked}{json.dumps(name)}\t{side}\n" for asked, name, side in examples if asked]
    write_file(_list_of(shard), "".join(lines), replace=True)


def find_duplicates(shards: Sequence[tuple[str, Path]], features: Any) -> dict[str, Any]:
    """Takes each shard's split and path, and returns the entry for the metadata.

    Returns:
      The `count` of repeats, how many of them are `between_splits`, and some `pairs` of the
      first occurrence and a repeat, each as a split and an id. Those between splits come first.
    """
    questions = np.fromiter((line.question for line in _lines(shards)), np.uint64)
    if len({line.side for line in _lines(shards)}) > 1:
        questions = _with_resized_copies(questions, shards, features)
    values, counts = np.unique(questions, return_counts=True)
    repeated = set(values[counts > 1].tolist())
    firsts: dict[int, list[str]] = {}
    between: list[Any] = []
    within: list[Any] = []
    for question, line in zip(map(int, questions), _lines(shards), strict=True) if repeated else ():
        if question in repeated:
            place = [line.split, json.loads(line.id_as_json)]
            if (first := firsts.setdefault(question, place)) is not place:
                (within if first[0] == line.split else between).append([first, place])
    pairs = between + within
    return {"count": len(pairs), "between_splits": len(between), "pairs": pairs[:MOST_NAMED]}


def _with_resized_copies(
    questions: np.ndarray, shards: Sequence[tuple[str, Path]], features: Any
) -> np.ndarray:
    """Numbers the questions anew, so that a problem and its resized copies share one number."""
    from scipy.sparse import coo_array, csgraph

    places = np.array([(line.shard, line.row, line.side) for line in _lines(shards)])

    @functools.lru_cache(_OPEN_SHARDS)
    def reader(shard: int) -> ArrayRecordReader:
        return ArrayRecordReader(str(plain_path(shards[shard][1])), _RANDOM_ACCESS)

    def panels_of(problem: int) -> np.ndarray:
        shard, row, _ = places[problem].tolist()
        return features.deserialize_example_np(reader(shard).read([row])[0])["panels"]

    copies = list(resized_copies(places[:, 2], panels_of, features["target"].num_classes))
    distinct, numbers = np.unique(questions, return_inverse=True)
    ones, others = numbers[np.array(copies, int).reshape(-1, 2)].T
    links = coo_array((np.ones(len(copies)), (ones, others)), shape=(len(distinct),) * 2)
    return csgraph.connected_components(links, directed=False)[1][numbers]


def _list_of(shard: Path) -> Path:
    return shard.with_name(f"{shard.name}.list")


def _lines(shards: Sequence[tuple[str, Path]]) -> Iterator[_Line]:
    for index, (split, shard) in enumerate(shards):
        if _list_of(shard).exists():  # Not so, where an earlier release began the build.
            for row, line in enumerate(_list_of(shard).read_bytes().splitlines()):
                name, _, side = line[_DIGITS:].partition(b"\t")
                yield _Line(int(line[:_DIGITS], 16), split, name, int(side or 0), index, row)
