"""The TFDS builder for PGM, and for generated problems in its style."""

import functools
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow_datasets as tfds

from data_builders import pgm_npz, sources
from data_builders.errors import UserError
from data_builders.generate.pgm_drawing import draw
from data_builders.generate.pgm_problems import PROBLEMS, REVISION, PgmGenerator, name_of, split_of
from data_builders.panels import resize
from data_builders.pgm_stream import SPAN, Stream
from data_builders.problem import SPLITS, Example
from data_builders.shards import ParallelBuilder, Shard, Written, puzzle_features
from data_builders.workers import worker_count

_MOST_READERS = 8  # More would wait for the one process that reads the source.


class Pgm(ParallelBuilder, skip_registration=True):  # type: ignore[call-arg]
    """Procedurally Generated Matrices (Barrett et al. 2018), in any of the eight regimes.

    Example:
      builder = Pgm("neutral.tar.gz", image_size=80)
      builder.download_and_prepare()
      builder.as_data_source("train")[0]["panels"]

    Args:
      source: One regime's archive or folder, or a generator.
      image_size: The side of the stored panels.
      problems: At most this many: the first 80% as many of training, and 10% each of
        validation and test. None means all of a source's, or 50,000 from a generator.
      skip_bad_files: Leave bad files out, and list them in the metadata.
      data_dir: As in TFDS.
      workers: The number of cores to use. 0 means every one that the work is worth.
    """

    def __init__(
        self,
        source: str | os.PathLike[str] | PgmGenerator,
        *,
        image_size: int = 80,
        problems: int | None = None,
        skip_bad_files: bool = False,
        data_dir: str | Path | None = None,
        workers: int = 0,
    ) -> None:
        if problems is not None and problems < 1:
            raise UserError(f"problems must be at least 1, not {problems}.")
        self.image_size, self.limit, self.skip_bad_files = image_size, problems, skip_bad_files
        self.source: Path | PgmGenerator
        origin: dict[str, Any]
        if isinstance(source, PgmGenerator):
            self.source, self.limit = source, problems or PROBLEMS
            origin = {"seed": source.seed, "revision": REVISION}
            label, worthwhile = "generated", self.limit // 1000
        else:
            self.source = sources.local_path(source)
            digest, size = sources.signature(self.source)
            origin = {"files": digest, "skip_bad_files": skip_bad_files}
            label = "limited" if problems else "files"
            worthwhile = min(size >> 24, _MOST_READERS, (problems or size) // 500)
        identity = origin | {"limit": self.limit}
        super().__init__(
            f"{label}_{image_size}", identity, data_dir, worker_count(workers, worthwhile)
        )

    def _info(self) -> tfds.core.DatasetInfo:
        panels = np.empty((16, self.image_size, self.image_size), np.uint8)
        return self._described(
            "Matrices of shapes and lines: eight context panels, eight candidates.",
            puzzle_features(pgm_npz.labels([]) | {"panels": panels}),
            ("panels", "target"),
        )

    def _write(self, scratch: Path) -> list[Written]:
        if isinstance(self.source, PgmGenerator):
            self.info.metadata.update(origin="generated", source=self.source.describe(), skipped={})
            return self._write_shards(list(self._generated_shards(self.source)), scratch)
        stream = Stream(
            self.source, self.info.features, self.image_size, self.limit, self.skip_bad_files
        )
        spans = stream.write(scratch, self.workers)
        shards = [shard for span in spans for shard in span.shards]
        skipped = {name: fault for span in spans for name, fault in span.skipped.items()}
        if not shards:
            raise UserError(f"{self.source} holds no {'good ' if skipped else ''}.npz files.")
        is_generated = any(span.generated for span in spans)
        kind = "generated PGM-style problems (not PGM)" if is_generated else f"PGM {stream.regime}"
        part = f", limited to {self.limit:,} problems" if self.limit else ""
        self.info.metadata.update(
            origin="generated" if is_generated else "files",
            source=f"{kind} in {self.source}{part}",
            regime=stream.regime,
            limit=self.limit,
            skipped=skipped,
        )
        return shards

    def _generated_shards(self, generator: PgmGenerator) -> Iterator[Shard]:
        numbers = range(self.limit or 0)
        for split in SPLITS:
            for start in numbers[::SPAN]:
                if chosen := [k for k in numbers[start : start + SPAN] if split_of(k) == split]:
                    examples = functools.partial(_generate, generator, chosen, self.image_size)
                    yield Shard(split, len(chosen), examples)


def _generate(generator: PgmGenerator, numbers: list[int], side: int) -> Iterator[Example]:
    for number in numbers:
        problem = generator.problem(number)
        example = {"id": name_of(number), "panels": resize(draw(problem.scenes), side)}
        yield example | {"target": problem.target} | pgm_npz.labels(list(problem.triples))
