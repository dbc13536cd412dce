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
import logging
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from tqdm.auto import tqdm

from data_builders import pgm_npz, sources
from data_builders.errors import UserError, bad_file
from data_builders.generate.pgm_problems import split_of
from data_builders.panels import resize
from data_builders.shards import Record, ShardWriter, Written, write_receipt
from data_builders.sources import Member
from data_builders.workers import parallel_map

SPAN = 10_000  # A whole regime then has 142 shards a split, which can all stay open.
_JOB_SIZE = 4

logger = logging.getLogger("scl_jax.data")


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
      regime: After `write`, the regime of the files.
    """

    source: Path
    features: Any
    side: int
    limit: int | None
    skip_bad_files: bool
    regime: str = ""

    def write(self, scratch: Path, workers: int) -> list[Span]:
        """Writes the shards that `scratch` does not have yet, and returns all spans."""
        spans, files = [], self._chosen()
        with tqdm(desc="Reading", total=self.limit, unit=" problems", disable=None) as bar:
            for index in itertools.count():
                receipt, part = scratch / f"span-{index}.json", itertools.islice(files, SPAN)
                if receipt.exists():
                    span = Span(**json.loads(receipt.read_text()))
                    span.shards = [Written(*shard) for shard in span.shards]
                    bar.update(sum(1 for _ in part))
                else:
                    members = ((split, read()) for split, read in part)
                    jobs = iter(lambda m=members: list(itertools.islice(m, _JOB_SIZE)), [])  # type: ignore[misc]
                    # Threads, since inflating frees the interpreter, and spares copying megabytes.
                    done = parallel_map(self._decode_job, jobs, workers, use_threads=True)
                    span = self._write_span(itertools.chain.from_iterable(done), receipt, bar)
                if not (span.shards or span.skipped):
                    break
                spans.append(span)
        if enlarged := sum(span.enlarged for span in spans):
            logger.warning("%d problems were enlarged to side %d.", enlarged, self.side)
        return spans

    def _chosen(self) -> Iterator[tuple[str, Callable[[], Member]]]:
        """Yields the split and reader of each wanted file. Only names decide."""
        room = collections.Counter(map(split_of, range(self.limit or 0)))
        seen: dict[str, set[int]] = collections.defaultdict(set)
        for entry in sources.entries(self.source, (".npz",)):
            name = entry.name
            try:
                regime, split, number = pgm_npz.parse_name(name)
            except UserError as error:
                yield "", functools.partial(Member, name, fault=str(error))
                continue
            self.regime = self.regime or regime
            if regime != self.regime:
                raise UserError(f"{self.source} mixes {self.regime} and {regime}. Name one regime.")
            if number in seen[split]:
                raise UserError(f"{name} occurs twice in {self.source}.")
            seen[split].add(number)
            if self.limit is None or room[split] > 0:
                room[split] -= 1
                yield split, entry.read
            if self.limit is not None and not room.total():
                return

    def _decode_job(self, job: list[tuple[str, Member]]) -> list["_Decoded"]:
        return [self._decode(split, member) for split, member in job]

    def _decode(self, split: str, member: Member) -> "_Decoded":
        fault = member.fault or (member.link and f"it is only a link, to {member.link}")
        try:
            if fault:
                raise UserError(fault)
            example = pgm_npz.read_problem(member.data)
        except UserError as error:
            return _Decoded(member.name, split, fault=str(error))
        is_enlarged = example["panels"].shape[-1] < self.side
        example |= {"id": member.name, "panels": resize(example["panels"], self.side)}
        record = Record.of(example, self.features)
        is_generated = member.data.endswith(pgm_npz.GENERATED)
        return _Decoded(member.name, split, record, "", is_generated, is_enlarged)

    def _write_span(self, files: Iterable["_Decoded"], receipt: Path, bar: tqdm) -> Span:
        span, writers = Span(), {}
        for file in files:
            if file.record is None:
                if not self.skip_bad_files:
                    raise bad_file(file.name, self.source, file.fault)
                span.skipped[file.name] = file.fault
                continue
            if file.split not in writers:
                path = receipt.with_suffix(f".{file.split}.shard")
                writers[file.split] = ShardWriter(path, file.split)
            writers[file.split].write(file.record)
            span.generated += file.is_generated
            span.enlarged += file.is_enlarged
            bar.update()
        span.shards = [writer.close() for writer in writers.values()]
        write_receipt(receipt, vars(span))
        return span


@dataclasses.dataclass(frozen=True)
class _Decoded:
    name: str
    split: str
    record: Record | None = None
    fault: str = ""
    is_generated: bool = False
    is_enlarged: bool = False
