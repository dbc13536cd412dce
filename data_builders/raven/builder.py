"""The TFDS builder for RAVEN, I-RAVEN, RAVEN-FAIR, I-RAVEN-Mesh and A-I-RAVEN."""

import dataclasses
import functools
import itertools
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow_datasets as tfds

from data_builders.common.inventory import READER_REVISION
from data_builders.common.puzzles import PuzzleBuilder, Series
from data_builders.common.shards import Shard, Written
from data_builders.raven import npz, variants, xml
from data_builders.raven.generator import REVISION, RavenGenerator, check_request, name_of
from data_builders.raven.layouts import KNOWN, LAYOUTS, RANDOM, Layout, find_layouts, nameable
from data_builders.raven.problem import laid_over, unlabelled
from data_builders.raven.spool import SUFFIXES, Entry, Spool, read_entries
from data_builders.raven.withholding import withheld_in
from scl_jax.core.errors import UserError
from scl_jax.core.examples import SPLITS, Example
from scl_jax.core.workers import worker_count
from scl_jax.files import archives
from scl_jax.files.writing import local_path


class Raven(PuzzleBuilder, skip_registration=True):  # type: ignore[call-arg]
    """Raven's Progressive Matrices, from files or from the generator.

    Example:
      builder = Raven("RAVEN-10000.zip", image_size=80)
      builder.download_and_prepare()
      builder.as_data_source("train")[0]["panels"]

      tfds.data_source("raven/raven-fair", split="train")[0]["panels"]

    Args:
      source: A folder or an archive of `.npz` or Parquet files, or a generator. None is the
        generator of the `config`.
      image_size: The side of the stored panels.
      layouts: The layouts to keep. None named means all.
      problems_per_layout: How many to keep, lowest numbers first. None means all of a
        source's, or 10,000 from a generator.
      skip_bad_files: Leave bad files out, and list them in the metadata.
      regime: Which of several datasets in the source, by its folder. `all` merges them.
        For a generator, it is a regime of A-I-RAVEN.
      data_dir: As in TFDS.
      workers: The number of processes. 0 means every core that the work is worth.
      config: The name of one of the `VARIANTS`, in place of a source.
      **tfds_options: Any `version` and `file_format`, which TFDS passes on.
    """

    BUILDER_CONFIGS = variants.VARIANTS
    CITATION = variants.CITATION

    def __init__(
        self,
        source: str | os.PathLike[str] | RavenGenerator | None = None,
        *,
        image_size: int = 80,
        layouts: Sequence[str] = (),
        problems_per_layout: int | None = None,
        skip_bad_files: bool = False,
        regime: str = "",
        data_dir: str | Path | None = None,
        workers: int = 0,
        config: str | tfds.core.BuilderConfig | None = None,
        **tfds_options: Any,
    ) -> None:
        variant = None
        if source is None:
            variant = self.find_variant(config)
            source = variant.generator
        elif config:
            raise UserError("A config of raven names generated problems, so it takes no source.")
        self.image_size, self.skip_bad_files, self.regime = image_size, skip_bad_files, regime
        self.layouts, self.limit = find_layouts(layouts), problems_per_layout
        self.source: Any = source
        if isinstance(source, RavenGenerator):
            self.source = source = dataclasses.replace(source, regime=regime or source.regime)
            self.layouts, self.limit = check_request(source, layouts, problems_per_layout)
            further = ["slots"] * (RANDOM in self.layouts)
            further += ["columns"] * (source.columns or source.varied)
            self._blank = unlabelled(further + ["mesh_rules"] * source.mesh)
            self.series = [_series(source, x, self.limit, self._blank) for x in self.layouts]
            self.notice = {"data": source.describe(), "revision": REVISION}
            label, identity = "generated", {**source.identity(), "revision": REVISION}
        else:
            self.source, self._blank = local_path(source), unlabelled()
            digest, self._size = archives.signature(self.source, SUFFIXES)
            label, identity = "files", {"files": digest, "skip_bad_files": skip_bad_files}
            identity |= {"regime": regime, "reader": READER_REVISION}
        identity |= {"layouts": [layout.name for layout in self.layouts], "limit": self.limit}
        self._added = [x for x in self.layouts or KNOWN.values() if x not in LAYOUTS]
        for layout in (x for x in self._added if not x.is_random):
            sample = _series(RavenGenerator(), layout, 0, unlabelled())
            identity[f"layout {layout.name}"] = sample.digest(layout)
        super().__init__(
            f"{label}_{image_size}", identity, data_dir, workers, variant, **tfds_options
        )

    def _info(self) -> tfds.core.DatasetInfo:
        return self._described(variants.DESCRIPTION, self._features_like(self._blank))

    def _features_like(self, blank: Example) -> dict[str, Any]:
        labels = {key: x for key, x in blank.items() if key != "layout"}
        named = tfds.features.ClassLabel(names=[layout.name for layout in LAYOUTS])
        has_others = self._added or "slots" in blank
        return self._features(labels) | {"layout": np.int64 if has_others else named}

    def _write(self, scratch: Path) -> list[Written]:
        folder = self.source.regime if self.series else Path(self.regime or self.source).name
        if withheld := withheld_in(folder.partition(".")[0]):
            self.info.metadata["withheld"] = withheld
        return super()._write(scratch)

    def _read_files(self, scratch: Path) -> list[Written]:
        worthwhile = self._size >> (25 if self.source.is_dir() else 21)
        path, side = scratch / "spool", self.image_size
        spool = Spool(self.source, path, side, self.skip_bad_files, regime=self.regime)
        if not (entries := spool.fill(worker_count(self.workers, worthwhile))):
            raise spool.inventory.nothing_found(".npz files or Parquet tables of problems")
        entries = self._select(entries)
        name = spool.inventory.source_name
        source = f"{self.regime} in {name}" if self.regime else name
        self.info.metadata.update(spool.inventory.metadata(), origin="files", source=source)
        if spool.further:
            self._use_features(tfds.features.FeaturesDict(self._features_like(spool.blank())))
        shards = []
        for split in SPLITS:
            chosen = [entry for entry in entries if entry.split == split]
            for start in range(0, len(chosen), self.SPAN // 2):
                part = chosen[start : start + self.SPAN // 2]
                read = functools.partial(read_entries, spool.path, part, spool.blank())
                shards.append(Shard(split, len(part), read))
        return self._write_shards(shards, scratch, worthwhile)

    def _select(self, entries: list[Entry]) -> list[Entry]:
        groups = {key: list(group) for key, group in itertools.groupby(entries, lambda e: e.layout)}
        wanted = [layout.index for layout in self.layouts] or list(groups)
        if missing := [nameable()[index].name for index in wanted if index not in groups]:
            raise UserError(f"{self.source} holds no problems of the layout {', '.join(missing)}.")
        return [entry for index in wanted for entry in groups[index][: self.limit]]


def write_raven(
    generator: RavenGenerator,
    out: str | os.PathLike[str],
    layouts: Sequence[str] = (),
    problems_per_layout: int | None = None,
    workers: int = 0,
) -> int:
    """Fills a new or empty folder with `.npz` and `.xml` files. Returns their problems' number."""
    chosen: Any = {"layouts": layouts, "problems_per_layout": problems_per_layout}
    return Raven(generator, workers=workers, **chosen).write_files(out)


def _series(generator: RavenGenerator, layout: Layout, count: int, blank: Example) -> Series:
    example = functools.partial(_example, generator, layout, blank)
    return Series(count, example, functools.partial(_files, generator, layout))


def _example(generator: RavenGenerator, layout: Layout, blank: Example, number: int) -> Example:
    problem = generator.problem(layout, number)
    labels, panels = laid_over(blank, problem.to_arrays()), generator.panels(problem, number)
    return labels | {"panels": panels, "id": name_of(layout, number)}


def _files(generator: RavenGenerator, layout: Layout, number: int) -> dict[str, bytes]:
    problem, name = generator.problem(layout, number), name_of(layout, number)
    panels = generator.panels(problem, number)
    return {
        name.removesuffix(".npz") + ".xml": xml.write_problem(problem),
        name: npz.write_problem(problem, panels, later_form=bool(generator.regime)),
    }
