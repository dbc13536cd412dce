"""The TFDS builder for RAVEN, I-RAVEN and RAVEN-FAIR."""

import dataclasses
import functools
import itertools
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow_datasets as tfds

from data_builders import sources
from data_builders.errors import UserError
from data_builders.generate import RavenGenerator, draw
from data_builders.generate.problems import REVISION, check_request, name_of, split_of
from data_builders.layouts import LAYOUTS, Layout, find_layouts
from data_builders.panels import resize
from data_builders.problem import SPLITS, Example, unlabelled
from data_builders.raven_spool import Entry, Spool, read_entries
from data_builders.shards import ParallelBuilder, Shard, Written, puzzle_features
from data_builders.workers import worker_count

_SHARD_SPAN = 2000


class Raven(ParallelBuilder, skip_registration=True):  # type: ignore[call-arg]
    """Raven's Progressive Matrices, from files or from the generator.

    Example:
      builder = Raven("RAVEN-10000.zip", image_size=80)
      builder.download_and_prepare()
      builder.as_data_source("train")[0]["panels"]

    Args:
      source: A folder or an archive of `.npz` files, or a generator.
      image_size: The side of the stored panels.
      layouts: The layouts to keep. None named means all.
      problems_per_layout: How many to keep, lowest numbers first. None means all of a
        source's, or 10,000 from a generator.
      skip_bad_files: Leave bad files out, and list them in the metadata.
      data_dir: As in TFDS.
      workers: The number of processes. 0 means every core that the work is worth.
    """

    def __init__(
        self,
        source: str | os.PathLike[str] | RavenGenerator,
        *,
        image_size: int = 80,
        layouts: Sequence[str] = (),
        problems_per_layout: int | None = None,
        skip_bad_files: bool = False,
        data_dir: str | Path | None = None,
        workers: int = 0,
    ) -> None:
        self.image_size, self.skip_bad_files = image_size, skip_bad_files
        self.limit: int | None
        self.source: Path | RavenGenerator
        origin: dict[str, Any]
        if isinstance(source, RavenGenerator):
            self.source = source
            self.layouts, self.limit = check_request(source, layouts, problems_per_layout)
            origin = {**dataclasses.asdict(source), "revision": REVISION}
            label, worthwhile = "generated", len(self.layouts) * self.limit // 1500
        else:
            self.source = sources.local_path(source)
            self.layouts, self.limit = find_layouts(layouts), problems_per_layout
            digest, size = sources.signature(self.source)
            origin = {"files": digest, "skip_bad_files": skip_bad_files}
            label, worthwhile = "files", size >> (25 if self.source.is_dir() else 21)
        kept = {"layouts": [layout.name for layout in self.layouts], "limit": self.limit}
        super().__init__(
            f"{label}_{image_size}", origin | kept, data_dir, worker_count(workers, worthwhile)
        )

    def _info(self) -> tfds.core.DatasetInfo:
        arrays = unlabelled() | {"panels": np.empty((16, *[self.image_size] * 2), np.uint8)}
        del arrays["layout"]
        layout = tfds.features.ClassLabel(names=[layout.name for layout in LAYOUTS])
        return self._described(
            "Raven's Progressive Matrices: eight context panels, eight candidates.",
            puzzle_features(arrays) | {"layout": layout},
            ("panels", "target"),
        )

    def _write(self, scratch: Path) -> list[Written]:
        if isinstance(self.source, RavenGenerator):
            shards = self._generated_shards(self.source)
        else:
            shards = self._file_shards(self.source, scratch / "spool")
        return self._write_shards(list(shards), scratch)

    def _generated_shards(self, generator: RavenGenerator) -> Iterator[Shard]:
        self.info.metadata.update(origin="generated", source=generator.describe(), skipped={})
        numbers = range(self.limit or 0)
        for split, layout in itertools.product(SPLITS, self.layouts):
            for start in numbers[::_SHARD_SPAN]:
                span = numbers[start : start + _SHARD_SPAN]
                if count := sum(split_of(number) == split for number in span):
                    arguments = generator, layout, span, split, self.image_size
                    yield Shard(split, count, functools.partial(_generate, *arguments))

    def _file_shards(self, source: Path, path: Path) -> Iterator[Shard]:
        spool = Spool(source, path, self.image_size, self.skip_bad_files)
        entries = self._select(spool.fill(self.workers))
        if not entries:
            raise UserError(f"{source} holds no {'good ' if spool.skipped else ''}.npz files.")
        self.info.metadata.update(origin="files", source=str(source), skipped=spool.skipped)
        for split in SPLITS:
            chosen = [entry for entry in entries if entry.split == split]
            for start in range(0, len(chosen), _SHARD_SPAN // 2):
                part = chosen[start : start + _SHARD_SPAN // 2]
                yield Shard(split, len(part), functools.partial(read_entries, path, part))

    def _select(self, entries: list[Entry]) -> list[Entry]:
        groups = {key: list(group) for key, group in itertools.groupby(entries, lambda e: e.layout)}
        wanted = [LAYOUTS.index(layout) for layout in self.layouts] or list(groups)
        if missing := [LAYOUTS[index].name for index in wanted if index not in groups]:
            raise UserError(f"{self.source} holds no problems of the layout {', '.join(missing)}.")
        return [entry for index in wanted for entry in groups[index][: self.limit]]


def _generate(
    generator: RavenGenerator, layout: Layout, numbers: range, split: str, side: int
) -> Iterator[Example]:
    for number in numbers:
        if split_of(number) == split:
            problem = generator.problem(layout, number)
            panels = resize(draw(layout, problem.scenes), side)
            yield problem.to_arrays() | {"panels": panels, "id": name_of(layout, number)}
