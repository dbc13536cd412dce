"""The TFDS builder for PGM, and for generated problems in its style."""

import functools
import os
from pathlib import Path
from typing import Any

import tensorflow_datasets as tfds

from data_builders.common.puzzles import PuzzleBuilder, Series
from data_builders.common.shards import Written, data_root
from data_builders.common.sources import READER_REVISION
from data_builders.pgm import npz
from data_builders.pgm.drawing import draw
from data_builders.pgm.generator import (
    PROBLEMS,
    REVISION,
    PgmGenerator,
    name_of,
    number_named,
    split_of,
)
from data_builders.pgm.problem import REGIMES
from data_builders.pgm.stream import SPAN, Stream
from scl_jax.core import limits
from scl_jax.core.errors import UserError
from scl_jax.core.examples import Example
from scl_jax.core.workers import worker_count
from scl_jax.files import archives
from scl_jax.files.paths import local_path

_MOST_READERS = 8  # More would wait for the one process that reads the source.
# A worker is worth starting for so much of a source.
_BYTES_PER_WORKER, _FILES_PER_WORKER = 16 * limits.MIB, 500

GENERATED = "generated"

DESCRIPTION = """\
Procedurally Generated Matrices of shapes and lines: eight context panels and eight candidates, of \
which `target` completes the 3 x 3 matrix. Examples also have their rules as labels. The config \
`generated` is made by scl-jax in PGM's style, and is not PGM. The others read DeepMind's files."""

CITATION = """@inproceedings{barrett2018measuring,
  title = {Measuring Abstract Reasoning in Neural Networks},
  author = {Barrett, David G. T. and Hill, Felix and Santoro, Adam and Morcos, Ari S. and
            Lillicrap, Timothy P.},
  booktitle = {International Conference on Machine Learning},
  year = {2018},
}"""

VARIANTS = [  # TFDS knows these by name. The first is the default.
    tfds.core.BuilderConfig(name=GENERATED, description="Generated in PGM's style. It is not PGM."),
    *(
        tfds.core.BuilderConfig(name=name, description=f"PGM's regime in {name}.tar.gz.")
        for name in REGIMES
    ),
]


class Pgm(PuzzleBuilder, skip_registration=True):  # type: ignore[call-arg]
    """Procedurally Generated Matrices (Barrett et al. 2018), in any of the eight regimes.

    Example:
      builder = Pgm("neutral.tar.gz", image_size=80)
      builder.download_and_prepare()
      builder.as_data_source("train")[0]["panels"]

    Args:
      source: One regime's archive or folder, or a generator. None is that of the `config`.
      image_size: The side of the stored panels.
      problems: At most this many: the first 80% as many of training, and 10% each of
        validation and test. None means all of a source's, or 50,000 from a generator.
      skip_bad_files: Leave bad files out, and list them in the metadata.
      regime: Which one to read, if the source holds several.
      data_dir: As in TFDS.
      workers: The number of cores to use. 0 means every one that the work is worth.
      config: `generated`, or a regime. Its archive is in `downloads/manual`, or is the `source`.
      **tfds_options: Any `version` and `file_format`, which TFDS passes on.
    """

    BUILDER_CONFIGS = VARIANTS
    CITATION = CITATION
    SPAN = SPAN

    def __init__(
        self,
        source: str | os.PathLike[str] | PgmGenerator | None = None,
        *,
        image_size: int = 80,
        problems: int | None = None,
        skip_bad_files: bool = False,
        regime: str = "",
        data_dir: str | Path | None = None,
        workers: int = 0,
        config: str | tfds.core.BuilderConfig | None = None,
        **tfds_options: Any,
    ) -> None:
        variant = self.find_variant(config) if config or source is None else None
        if variant and variant.name == GENERATED:
            source = source or PgmGenerator()
        elif variant:
            regime = variant.name
            source = source or _downloaded_archive(regime, data_dir)
        if variant and isinstance(source, PgmGenerator) != (variant.name == GENERATED):
            raise UserError(f"The config {variant.name} of pgm cannot have the source {source}.")
        if problems is not None and problems < 1:
            raise UserError(f"problems must be at least 1, not {problems}.")
        self.image_size, self.limit, self.skip_bad_files = image_size, problems, skip_bad_files
        self.source: Any = source
        self.regime = regime.lower()
        identity: dict[str, Any]
        if isinstance(source, PgmGenerator):
            self.limit = problems or PROBLEMS
            self.series = [_series(source, self.limit)]
            self.notice = {"data": source.describe(), "revision": REVISION}
            label, identity = "generated", {"seed": source.seed, "revision": REVISION}
        else:
            self.source = local_path(str(source))
            digest, self._size = archives.signature(self.source)
            identity = {"files": digest, "skip_bad_files": skip_bad_files}
            identity |= {"regime": self.regime, "reader": READER_REVISION}
            label = "limited" if problems else "files"
        identity["limit"] = self.limit
        super().__init__(
            f"{label}_{image_size}", identity, data_dir, workers, variant, **tfds_options
        )

    def _info(self) -> tfds.core.DatasetInfo:
        return self._described(DESCRIPTION, self._features(npz.labels([])))

    def _read_files(self, scratch: Path) -> list[Written]:
        worthwhile = min(self._size // _BYTES_PER_WORKER, _MOST_READERS)
        if self.limit:
            worthwhile = min(worthwhile, self.limit // _FILES_PER_WORKER)
        options = self.image_size, self.limit, self.skip_bad_files, self.regime
        stream = Stream(self.source, self.info.features, *options)
        spans = stream.write(scratch, worker_count(self.workers, worthwhile))
        shards = [shard for span in spans for shard in span.shards]
        if not shards:
            raise stream.inventory.nothing_found(".npz files")
        is_generated = any(span.generated for span in spans)
        kind = "generated PGM-style problems (not PGM)" if is_generated else f"PGM {stream.regime}"
        part = f", limited to {self.limit:,} problems" if self.limit else ""
        self.info.metadata.update(
            stream.inventory.metadata(),
            origin="generated" if is_generated else "files",
            source=f"{kind} in {stream.inventory.source_name}{part}",
            regime=stream.regime,
            limit=self.limit,
        )
        return shards


def _series(generator: PgmGenerator, count: int) -> Series:
    example, files = (functools.partial(function, generator) for function in (_example, _files))
    return Series(count, example, files, split_of, number_named)


def _example(generator: PgmGenerator, number: int) -> Example:
    problem = generator.problem(number)
    example = {"id": name_of(number), "panels": draw(problem.scenes), "target": problem.target}
    return example | npz.labels(list(problem.triples))


def _files(generator: PgmGenerator, number: int) -> dict[str, bytes]:
    problem = generator.problem(number)
    return {name_of(number): npz.write_problem(problem, draw(problem.scenes))}


def _downloaded_archive(regime: str, data_dir: str | Path | None) -> Path:
    """Returns a regime's archive, from where TFDS expects files that a user has downloaded."""
    path = data_root(data_dir) / "downloads" / "manual" / f"{regime}.tar.gz"
    if not path.exists():
        raise UserError(
            f"PGM's files are never downloaded for you. Put {path.name} into {path.parent}, "
            "or give its path to the builder as source. TFDS's manual_dir is not searched."
        )
    return path
