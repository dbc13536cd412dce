"""Turns a source of PGM files into shards, in one pass and in bounded memory.

The three splits come mixed, in any order. So the source is cut into spans of consecutive
files, and each span gives a shard for each split that it has. A receipt follows every span,
and a build that was interrupted passes over the files of the spans that have one.
"""

import collections
import dataclasses
import functools
import itertools
import json
import posixpath
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import tensorflow_datasets as tfds
from tqdm.auto import tqdm

from data_builders.common.duplicates import FILE_SIDE
from data_builders.common.shards import Record, ShardWriter, Written
from data_builders.common.sources import Inventory
from data_builders.pgm import npz
from data_builders.pgm.generator import split_of
from scl_jax.core.errors import UserError, unknown
from scl_jax.core.examples import ABSENT
from scl_jax.core.geometry import CANDIDATES
from scl_jax.core.panels import resize
from scl_jax.core.workers import parallel_map
from scl_jax.files import archives
from scl_jax.files.archives import Member
from scl_jax.files.npz import OnePastTheEnd
from scl_jax.files.writing import write_json

SPAN = 10_000  # A whole regime then has 142 shards a split, which can usually all stay open.


@dataclasses.dataclass
class Span:
    """What came of some consecutive files. It is also the receipt."""

    shards: list[Written] = dataclasses.field(default_factory=list)
    skipped: dict[str, str] = dataclasses.field(default_factory=dict)
    generated: int = 0
    enlarged: int = 0


@dataclasses.dataclass
class Stream:
    """One pass over a source.

    Attributes:
      limit: Stop at this many files, shared among the splits as generated problems are.
      regime: The one to read, of several. After `write`, the regime of the files.
    """

    source: Path
    features: Any
    side: int
    limit: int | None
    skip_bad_files: bool
    regime: str = ""

    def __post_init__(self) -> None:
        self.inventory = Inventory(self.source, self.skip_bad_files)

    def write(self, scratch: Path, workers: int) -> list[Span]:
        """Writes the shards that `scratch` does not have yet, and returns all spans."""
        spans: list[Span] = []
        files = self._chosen()
        with tqdm(desc="Reading", total=self.limit, unit=" problems", disable=None) as bar:
            while (receipt := scratch / f"span-{len(spans)}.json").exists():
                span = Span(**json.loads(receipt.read_text()))
                span.shards = [Written(*shard) for shard in span.shards]
                spans.append(span)
                bar.update(sum(1 for _ in itertools.islice(files, SPAN)))
            jobs = archives.in_jobs(entry.read() for entry in files)
            decode = functools.partial(_decode_job, self.features.to_json(), self.side)
            decoded = itertools.chain.from_iterable(parallel_map(decode, jobs, workers))
            for first in decoded:
                part = itertools.chain([first], itertools.islice(decoded, SPAN - 1))
                spans.append(self._write_span(part, scratch / f"span-{len(spans)}.json", bar))
        self.inventory.skipped = {k: fault for span in spans for k, fault in span.skipped.items()}
        if enlarged := sum(span.enlarged for span in spans):
            self.inventory.notes.append(f"{enlarged:,} problems were enlarged to side {self.side}.")
        return spans

    def _chosen(self) -> Iterator[archives.Entry]:
        """Yields the wanted files. Only names decide, so a resumed build chooses the same."""
        room = collections.Counter(map(split_of, range(self.limit or 0)))
        seen: dict[str, set[int]] = collections.defaultdict(set)
        is_chosen, others = bool(self.regime), set()
        for entry in self.inventory.entries((".npz",)):
            name = entry.name
            try:
                regime, split, number = npz.parse_name(name)
            except UserError:
                yield entry  # It is rejected with the other bad files.
                continue
            self.regime = self.regime or regime
            if regime != self.regime:
                if not is_chosen:  # To list them all would take a pass over every regime.
                    raise UserError(
                        f"{self.source} mixes {self.regime} and {regime}.\n"
                        f"Choose one regime, as in --config.data.regime={self.regime}."
                    )
                others.add(regime)
                continue
            if number in seen[split]:
                raise UserError(f"{name} occurs twice in {self.source}.")
            seen[split].add(number)
            if self.limit is None or room[split] > 0:
                room[split] -= 1
                yield entry
            if self.limit is not None and not room.total():
                return
        if others and not seen:
            raise unknown("data.regime", self.regime, sorted(others))

    def _write_span(self, files: Iterable["_Decoded"], receipt: Path, bar: tqdm) -> Span:
        span, writers, targets = Span(), {}, {}
        for file in files:
            targets[file.name] = file.target
            if file.record is None:
                if file.target == ABSENT:  # Now, not after reading all the rest.
                    self.inventory.reject(file.name, file.fault)
                span.skipped[file.name] = file.fault
                continue
            if file.split not in writers:
                path = receipt.with_suffix(f".{file.split}.shard")
                writers[file.split] = ShardWriter(path, file.split)
            writers[file.split].write(file.record)
            span.generated += file.is_generated
            span.enlarged += file.is_enlarged
            bar.update()
        self.inventory.check_targets(targets)
        for name, fault in span.skipped.items():
            self.inventory.reject(name, fault)
        span.shards = [writer.close() for writer in writers.values()]
        write_json(receipt, vars(span))
        return span


@dataclasses.dataclass(frozen=True)
class _Decoded:
    """What a worker made of one file: a record, or a fault."""

    name: str
    split: str
    record: Record | None = None
    fault: str = ""
    is_generated: bool = False
    is_enlarged: bool = False
    target: int = ABSENT


def _decode_job(features_json: Any, side: int, members: list[Member]) -> list[_Decoded]:
    features = tfds.features.FeatureConnector.from_json(features_json)
    return [_decode(features, side, member) for member in members]


def _decode(features: Any, side: int, member: Member) -> _Decoded:
    try:
        regime, split, _ = npz.parse_name(member.name)
        if member.fault:
            raise UserError(member.fault)
        if member.link:
            raise UserError(f"it is only a link, to {member.link}")
        example = npz.read_problem(member.data)
    except UserError as error:
        target = CANDIDATES if isinstance(error, OnePastTheEnd) else ABSENT
        return _Decoded(member.name, "", fault=str(error), target=target)
    example[FILE_SIDE] = example["panels"].shape[-1]
    is_enlarged = example[FILE_SIDE] < side
    example["id"] = f"{regime}/{posixpath.basename(member.name)}"
    example["panels"] = resize(example["panels"], side)
    record = Record.of(example, features)
    is_generated = member.data.endswith(npz.GENERATED)
    return _Decoded(member.name, split, record, "", is_generated, is_enlarged, example["target"])
