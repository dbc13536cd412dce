"""Finds the problems that occur more than once, within a split or between splits.

Each shard has a list beside it while it is built, with a line for each of its examples.
"""

import hashlib
import json
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from zlib_ng import zlib_ng

from data_builders.common.examples import Example
from data_builders.common.files import write_file
from data_builders.common.inventory import MOST_NAMED

_DIGITS = 16


def question_of(example: Example, candidates: int) -> str:
    """Returns a digest of what is asked. The answer and the candidates' order do not count."""
    if "panels" in example:
        sums = [zlib_ng.crc32(panel.tobytes()) for panel in example["panels"]]
        asked = repr((sums[:-candidates], sorted(sums[-candidates:])))
    else:
        asked = example.get("input", "")
    return hashlib.sha256(asked.encode()).hexdigest()[:_DIGITS] if asked else ""


def write_list(shard: Path, examples: Iterable[tuple[str, str]]) -> None:
    """Writes the question and the id of each of a shard's examples."""
    lines = [f"{question}{json.dumps(name)}\n" for question, name in examples if question]
    write_file(_list_of(shard), "".join(lines), replace=True)


def find_duplicates(shards: Sequence[tuple[str, Path]]) -> dict[str, Any]:
    """Takes each shard's split and path, and returns the entry for the metadata.

    Returns:
      The `count` of repeats, how many of them are `between_splits`, and some `pairs` of the
      first occurrence and a repeat, each as a split and an id. Those between splits come first.
    """
    questions = np.fromiter((question for question, _, _ in _lines(shards)), np.uint64)
    values, counts = np.unique(questions, return_counts=True)
    repeated = set(values[counts > 1].tolist())
    firsts: dict[int, list[str]] = {}
    between: list[Any] = []
    within: list[Any] = []
    for question, split, name in _lines(shards) if repeated else ():
        if question in repeated:
            place = [split, json.loads(name)]
            if (first := firsts.setdefault(question, place)) is not place:
                (within if first[0] == split else between).append([first, place])
    pairs = between + within
    return {"count": len(pairs), "between_splits": len(between), "pairs": pairs[:MOST_NAMED]}


def _list_of(shard: Path) -> Path:
    return shard.with_name(f"{shard.name}.list")


def _lines(shards: Sequence[tuple[str, Path]]) -> Iterator[tuple[int, str, bytes]]:
    for split, shard in shards:
        if _list_of(shard).exists():  # Not so, where an earlier release began the build.
            for line in _list_of(shard).read_bytes().splitlines():
                yield int(line[:_DIGITS], 16), split, line[_DIGITS:]
