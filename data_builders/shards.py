"""A TFDS builder that writes its shards in parallel, without TensorFlow or Beam.

TFDS's own `GeneratorBasedBuilder` is serial, and imports TensorFlow once a split passes a
gigabyte. Here each worker writes whole ArrayRecord shards into a staging folder, which
becomes the dataset by one rename. An interrupted build keeps its finished shards.
"""

import abc
import dataclasses
import functools
import hashlib
import json
import logging
import os
import shutil
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import filelock
import tensorflow_datasets as tfds
from array_record.python.array_record_module import ArrayRecordWriter
from tqdm.auto import tqdm

from data_builders.errors import UserError
from data_builders.problem import SPLITS, Example
from data_builders.sources import local_path
from data_builders.workers import parallel_map

FORMAT_VERSION = 1
_TFDS_DEFAULT = "~/tensorflow_datasets"

# One record to a group gives random access. Panels are mostly white, and shrink 20-fold.
_WRITER_OPTIONS = "group_size:1,zstd:1"

logger = logging.getLogger("scl_jax.data")
# TFDS warns of any builder config that is made on the spot, as all of ours are.
logging.getLogger("absl").addFilter(lambda line: "custom data configuration" not in str(line.msg))


@dataclasses.dataclass(frozen=True)
class Shard:
    """One file of a split. A worker process calls `examples`."""

    split: str
    count: int
    examples: Callable[[], Iterable[Example]]


class ParallelBuilder(tfds.core.dataset_builder.FileReaderBuilder, skip_registration=True):  # type: ignore[call-arg]
    """Base class of the builders. A subclass gives `_info` and `_shards`.

    Args:
      label: The readable part of the builder config's name.
      identity: Everything that the examples depend on. Its digest completes the name, so
        that other input is never served from an older build.
      data_dir: As in TFDS.
      workers: The number of processes.
    """

    VERSION = tfds.core.Version(f"{FORMAT_VERSION}.0.0")

    def __init__(
        self, label: str, identity: Mapping[str, Any], data_dir: str | Path | None, workers: int
    ) -> None:
        self.workers = workers
        digest = hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()
        super().__init__(
            config=tfds.core.BuilderConfig(name=f"{label}_{digest[:12]}"),
            data_dir=local_path(data_dir or os.environ.get("TFDS_DATA_DIR") or _TFDS_DEFAULT),
            file_format="array_record",
        )

    @abc.abstractmethod
    def _shards(self, scratch: Path) -> Iterable[Shard]:
        """Returns the shards in order. Files in `scratch` last until all are written."""

    def download_and_prepare(self, **unused: Any) -> None:
        """Builds the dataset unless it exists. Nothing is downloaded."""
        final = Path(self.data_dir)
        if final.exists():
            return
        staging, lock = final.with_name("incomplete"), final.with_name(".lock")
        final.parent.mkdir(parents=True, exist_ok=True)
        with _waiting_for(lock):
            if not final.exists():
                try:
                    self._build(staging)
                except UserError:
                    shutil.rmtree(staging)
                    raise
                staging.rename(final)
        lock.unlink(missing_ok=True)
        self.info.read_from_directory(final)

    def _download_and_prepare(self, dl_manager: Any, download_config: Any = None) -> None:
        self.download_and_prepare()

    def _build(self, staging: Path) -> None:
        scratch = staging / "scratch"
        scratch.mkdir(parents=True, exist_ok=True)
        shards = list(self._shards(scratch))
        paths = [scratch / f"{index}.shard" for index in range(len(shards))]
        write = functools.partial(_write_shard, self.info.features.to_json())
        digests = []
        with tqdm(
            desc="Writing", total=sum(s.count for s in shards), unit=" problems", disable=None
        ) as bar:
            written = parallel_map(write, zip(shards, paths, strict=True), self.workers)
            for index, digest in enumerate(written):
                digests.append(digest)
                bar.update(shards[index].count)

        splits, fingerprints = [], {}
        for split in SPLITS:
            if chosen := [index for index, shard in enumerate(shards) if shard.split == split]:
                counts = [shards[index].count for index in chosen]
                splits.append(self._place(staging, split, [paths[i] for i in chosen], counts))
                total = sum(digests[index] for index in chosen)
                fingerprints[split] = f"{total % 2**64:016x}"
        shutil.rmtree(scratch)
        self.info.set_splits(tfds.core.SplitDict(splits))
        self.info.metadata.update(format_version=FORMAT_VERSION, fingerprints=fingerprints)
        self.info.write_to_directory(staging)

    def _place(
        self, staging: Path, split: str, paths: list[Path], counts: list[int]
    ) -> tfds.core.SplitInfo:
        template = tfds.core.ShardedFileTemplate(
            data_dir=staging, dataset_name=self.name, split=split, filetype_suffix="array_record"
        )
        size = sum(path.stat().st_size for path in paths)
        for path, name in zip(paths, template.sharded_filepaths(len(paths)), strict=True):
            path.replace(name)
        return tfds.core.SplitInfo(split, counts, size, filename_template=template)


def _waiting_for(path: Path) -> filelock.AcquireReturnProxy:
    lock = filelock.FileLock(path)
    try:
        return lock.acquire(timeout=0)
    except filelock.Timeout:
        logger.info("Waiting for another process that is building %s", path.parent)
        return lock.acquire()


def _write_shard(features_json: Any, job: tuple[Shard, Path]) -> int:
    """Writes a shard unless it is finished. Returns the sum of its problems' digests.

    A sum depends on neither order nor sharding, so equal problems give equal fingerprints.
    """
    shard, path = job
    receipt = path.with_suffix(".done")
    if path.exists() and receipt.exists():
        return int(receipt.read_text())
    receipt.unlink(missing_ok=True)
    features = tfds.features.FeatureConnector.from_json(features_json)
    total = 0
    try:
        writer = ArrayRecordWriter(str(path), _WRITER_OPTIONS)
        for example in shard.examples():
            writer.write(features.serialize_example(example))
            digest = hashlib.sha256(example["panels"].tobytes() + bytes([example["target"]]))
            total += int.from_bytes(digest.digest()[:8])
        writer.close()
    except RuntimeError as error:
        raise OSError(f"Cannot write {path}: {error}") from error
    draft = path.with_suffix(".draft")
    draft.write_text(str(total))
    draft.replace(receipt)
    return total
