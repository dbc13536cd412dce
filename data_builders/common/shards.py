"""A TFDS builder that writes its shards in parallel, without TensorFlow or Beam.

TFDS's own `GeneratorBasedBuilder` is serial, and imports TensorFlow once a split passes a
gigabyte. Here each worker writes whole ArrayRecord shards into a staging folder, which
becomes the dataset by one rename. An interrupted build keeps its finished shards.
"""

import abc
import contextlib
import dataclasses
import functools
import hashlib
import json
import logging
import os
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import tensorflow_datasets as tfds
from array_record.python.array_record_module import ArrayRecordWriter
from tqdm.auto import tqdm

from data_builders.common import duplicates
from scl_jax.core.errors import UserError, first_line, unknown
from scl_jax.core.examples import SPLITS, Example
from scl_jax.core.geometry import CANDIDATES
from scl_jax.core.workers import parallel_map, worker_count
from scl_jax.files.documents import Damaged, read_json
from scl_jax.files.locks import waiting_for
from scl_jax.files.paths import local_path, plain_path
from scl_jax.files.writing import write_json

FORMAT_VERSION = 1
FILE_FORMAT = "array_record"
_STAGING = "unfinished"  # The folder beside a dataset's own, in which it is built.
_PUZZLE = ("panels", "target")
_TFDS_DEFAULT = "~/tensorflow_datasets"

# One record to a group gives random access. Panels are mostly white, and shrink 20-fold.
_WRITER_OPTIONS = "group_size:1,zstd:1"

# TFDS warns of any builder config that is made on the spot, as many of ours are.
logging.getLogger("absl").addFilter(lambda line: "custom data configuration" not in str(line.msg))

_OWN_SHARDS = "The builder chooses its own shards."
# What to do instead, for each field of a `DownloadConfig` that our builders cannot obey. The other
# fields are about downloads and Beam, and so change nothing.
_CURES = {
    "manual_dir": "Give the path of the files to the builder as source.",
    "max_examples_per_split": "Give the builder problems_per_layout (raven) or problems.",
    "download_mode": "To build a dataset again, delete its folder.",
    "num_shards": _OWN_SHARDS,
    "min_shard_size": _OWN_SHARDS,
    "max_shard_size": _OWN_SHARDS,
}


@dataclasses.dataclass(frozen=True)
class Shard:
    """One file of a split. A worker process calls `examples`."""

    split: str
    count: int
    examples: Callable[[], Iterable[Example]]


class Written(NamedTuple):
    """A finished shard: its split, its file's name in the scratch folder, and its totals."""

    split: str
    file: str
    examples: int
    digest: int


class Record(NamedTuple):
    """A serialised example, a digest of its question and answer, and one of the question alone."""

    data: bytes
    digest: int
    question: str = ""
    id: str = ""
    file_side: int = 0

    @classmethod
    def of(cls, example: Example, features: Any, content: bytes = b"") -> "Record":
        """Serialises an example. The digest is of `content`, or else of the panels and target."""
        digest = hashlib.sha256(content or example["panels"].tobytes())
        if not content:
            digest.update(bytes([example["target"]]))
        candidates = features["target"].num_classes if "target" in features else 0
        question, name = duplicates.question_of(example, candidates), str(example.get("id", ""))
        stored = dict(example)
        side = stored.pop(duplicates.FILE_SIDE, 0)
        data = features.serialize_example(stored)
        return cls(data, int.from_bytes(digest.digest()[:8]), question, name, side)


class ShardWriter:
    """Writes one shard, and sums its records' digests.

    A sum depends on neither order nor sharding, so equal problems give equal fingerprints.
    """

    def __init__(self, path: Path, split: str) -> None:
        self._path, self._split, self._digest = path, split, 0
        self._examples: list[tuple[str, str, int]] = []
        self._writer = self._attempt(ArrayRecordWriter, str(plain_path(path)), _WRITER_OPTIONS)

    def write(self, record: Record) -> None:
        """Appends a record."""
        self._attempt(self._writer.write, record.data)
        self._digest += record.digest
        self._examples.append((record.question, record.id, record.file_side))

    def close(self) -> Written:
        """Finishes the file, and makes sure that it is on disk before any receipt for it."""
        self._attempt(self._writer.close)
        _sync(self._path)
        duplicates.write_list(self._path, self._examples)
        return Written(self._split, self._path.name, len(self._examples), self._digest)

    def _attempt(self, function: Callable[..., Any], *arguments: Any) -> Any:
        try:
            return function(*arguments)
        except RuntimeError as error:
            cause = f"Cannot write {self._path}: {first_line(error)}"
            raise OSError(f"{cause}\nThe same command goes on from here.") from error


class ParallelBuilder(tfds.core.dataset_builder.FileReaderBuilder, skip_registration=True):  # type: ignore[call-arg]
    """Base class of the builders. A subclass gives `_info` and `_write`.

    Args:
      label: The readable part of the builder config's name.
      identity: Everything that the examples depend on. Its digest completes the name, so
        that other input is never served from an older build.
      data_dir: As in TFDS.
      workers: The number of processes. 0 is every core that the work is worth.
      variant: One of the `BUILDER_CONFIGS`, if the data was asked for by that name.
      version: As in TFDS.
      file_format: As in TFDS, where it is a choice. Only ArrayRecord is written.

    Attributes:
      folder: Where the dataset is, or will be.
    """

    VERSION = tfds.core.Version(f"{FORMAT_VERSION}.0.0")
    CITATION: str | None = None

    def __init__(
        self,
        label: str,
        identity: Mapping[str, Any],
        data_dir: str | Path | None,
        workers: int,
        variant: tfds.core.BuilderConfig | None = None,
        version: str | None = None,
        file_format: Any = None,
    ) -> None:
        _check_file_format(self.name, file_format)
        if version not in (None, "experimental_latest") and not self.VERSION.match(str(version)):
            raise UserError(f"{self.name} has the version {self.VERSION}, and no {version}.")
        digest = hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()
        self.workers = workers
        self._variant = variant.name if variant else ""
        self.folder = data_root(data_dir) / self.name / f"{label}_{digest[:12]}" / str(self.VERSION)
        self._open()

    def __getstate__(self) -> dict[str, Any]:
        """Keeps everything. TFDS would keep only its own arguments, and forget the source."""
        return self.__dict__

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        self._open()

    @classmethod
    def find_variant(cls, config: str | tfds.core.BuilderConfig | None) -> Any:
        """Returns the entry of `BUILDER_CONFIGS` that TFDS's argument names, or the first."""
        variants = {variant.name: variant for variant in cls.BUILDER_CONFIGS}
        name = getattr(config, "name", config) or next(iter(variants))
        if name not in variants:
            raise unknown(f"config of {cls.name}:", name, variants)
        return variants[name]

    def _open(self) -> None:
        root = self.folder.parents[2]
        if plain_path(root) != root:
            root.mkdir(parents=True, exist_ok=True)
        with opening(self.folder):
            config = self._variant or tfds.core.BuilderConfig(name=self.folder.parent.name)
            super().__init__(config=config, data_dir=plain_path(root), file_format=FILE_FORMAT)
            if self.folder.exists():
                self._use_features(tfds.features.FeaturesDict.from_config(self.data_dir))

    def _build_data_dir(self, given_data_dir: str) -> tuple[str, str]:
        """Names the folder by the digest, since a variant's name leaves its size open.

        TFDS has no public way to give a config a folder of another name.
        """
        return given_data_dir, os.path.join(given_data_dir, *self.folder.parts[-3:])

    @abc.abstractmethod
    def _write(self, scratch: Path) -> list[Written]:
        """Writes the shards into `scratch`, which outlives an interruption. Sets the metadata."""

    def download_and_prepare(
        self,
        *,
        download_dir: str | Path | None = None,
        download_config: tfds.download.DownloadConfig | None = None,
        file_format: Any = None,
        permissions: Any = None,
    ) -> None:
        """Builds the dataset unless it exists. Nothing is downloaded, so `download_dir` is idle.

        `tfds.data_source` does not call this on prepared data, so it then refuses no option.
        """
        _check_download_config(self.name, download_config)
        _check_file_format(self.name, file_format)
        if permissions is not None:
            raise UserError(f"The builder of {self.name} takes no permissions. Set the umask.")
        final = self.folder
        staging, lock = final.with_name(_STAGING), final.with_name(".lock")
        if final.exists() and not lock.exists():
            return
        final.parent.mkdir(parents=True, exist_ok=True)
        with waiting_for(lock):
            if not final.exists():
                try:
                    self._build(Path(self.data_dir).with_name(_STAGING))
                except UserError:
                    shutil.rmtree(staging)
                    raise
                staging.rename(final)
            shutil.rmtree(final / "scratch", ignore_errors=True)
        lock.unlink(missing_ok=True)
        self._use_features(tfds.features.FeaturesDict.from_config(self.data_dir))
        self.info.read_from_directory(self.data_dir)

    def _download_and_prepare(self, dl_manager: Any, download_config: Any = None) -> None:
        self.download_and_prepare(download_config=download_config)

    def _described(
        self, description: str, features: Mapping[str, Any], supervised: tuple[str, str] = _PUZZLE
    ) -> tfds.core.DatasetInfo:
        return tfds.core.DatasetInfo(
            builder=self,
            description=description,
            citation=self.CITATION,
            features=tfds.features.FeaturesDict(features),
            supervised_keys=supervised,
            metadata=tfds.core.MetadataDict(),
        )

    def _use_features(self, features: Any) -> None:
        """Sets features that are known only once the source is read. TFDS has no public setter."""
        self.info._features = features

    def _write_shards(
        self, shards: Sequence[Shard], scratch: Path, worthwhile: int
    ) -> list[Written]:
        """Has the workers write whole shards, less those that are finished."""
        jobs = ((shard, scratch / f"{index}.shard") for index, shard in enumerate(shards))
        write = functools.partial(_write_shard, self.info.features.to_json())
        total, written = sum(shard.count for shard in shards), []
        with tqdm(desc="Writing", total=total, unit=" problems", disable=None) as bar:
            for shard in parallel_map(write, jobs, worker_count(self.workers, worthwhile)):
                written.append(shard)
                bar.update(shard.examples)
        return written

    def _build(self, staging: Path) -> None:
        """Fills the staging folder. A receipt marks each step that need not be done again."""
        scratch = staging / "scratch"
        scratch.mkdir(parents=True, exist_ok=True)
        receipt = scratch / "all.json"
        if not receipt.exists():
            written = self._write(scratch)
            paths = [(x.split, scratch / x.file) for s in SPLITS for x in written if x.split == s]
            self.info.metadata["duplicates"] = duplicates.find_duplicates(paths, self.info.features)
            write_json(receipt, [written, self.info.metadata, self.info.features.to_json()])
        rows, metadata, features = json.loads(receipt.read_text())
        self._use_features(tfds.features.FeatureConnector.from_json(features))
        shards = [Written(*row) for row in rows]
        splits, fingerprints = [], {}
        for split in SPLITS:
            if chosen := [shard for shard in shards if shard.split == split]:
                splits.append(self._place(staging, split, chosen))
                fingerprints[split] = f"{sum(shard.digest for shard in chosen) % 2**64:016x}"
        self.info.set_splits(tfds.core.SplitDict(splits))
        self.info.metadata.update(
            metadata, format_version=FORMAT_VERSION, fingerprints=fingerprints
        )
        self.info.write_to_directory(staging)
        for path in filter(Path.is_file, staging.iterdir()):
            _sync(path)

    def _place(self, staging: Path, split: str, shards: list[Written]) -> tfds.core.SplitInfo:
        """Moves a split's shards out of the scratch folder, to the names that TFDS expects."""
        template = tfds.core.ShardedFileTemplate(
            data_dir=staging, dataset_name=self.name, split=split, filetype_suffix=FILE_FORMAT
        )
        paths = [Path(path) for path in template.sharded_filepaths(len(shards))]
        for shard, path in zip(shards, paths, strict=True):
            if not path.exists():
                (staging / "scratch" / shard.file).rename(path)
        counts, size = [s.examples for s in shards], sum(path.stat().st_size for path in paths)
        return tfds.core.SplitInfo(split, counts, size, filename_template=template)


def data_root(data_dir: str | Path | None) -> Path:
    """Returns the folder that holds all prepared datasets, as TFDS chooses it."""
    return local_path(data_dir or os.environ.get("TFDS_DATA_DIR") or _TFDS_DEFAULT)


def puzzle_features(arrays: Mapping[str, Any], candidates: int = CANDIDATES) -> dict[str, Any]:
    """Returns the TFDS features of a puzzle with these arrays and texts, an `id` and a `target`."""
    tensors = {
        key: tfds.features.Tensor(shape=x.shape, dtype=x.dtype, encoding="bytes")
        for key, x in arrays.items()
        if not isinstance(x, str)
    }
    texts = {key: tfds.features.Text() for key in arrays if key not in tensors}
    target = tfds.features.ClassLabel(num_classes=candidates)
    return tensors | texts | {"id": tfds.features.Text(), "target": target}


@contextlib.contextmanager
def opening(folder: Path) -> Iterator[None]:
    """Names the file that is damaged, when TFDS cannot open a dataset. It raises many kinds."""
    try:
        yield
    except Exception as error:
        is_explained = isinstance(error, UserError) and not isinstance(error, Damaged)
        if is_explained or not folder.exists():
            raise
        cause = f"{folder} is damaged ({first_line(error)})."
        for name in ("dataset_info.json", "features.json", "metadata.json"):
            try:
                read_json(folder / name)
            except (Damaged, OSError) as fault:
                cause = str(fault)
        raise UserError(f"{cause}\nDelete {folder} to build it again.") from error


def _sync(path: Path) -> None:
    with path.open("rb") as file:
        os.fsync(file.fileno())


def _write_shard(features_json: Any, job: tuple[Shard, Path]) -> Written:
    shard, path = job
    receipt = path.with_suffix(".json")
    if not receipt.exists():
        features = tfds.features.FeatureConnector.from_json(features_json)
        writer = ShardWriter(path, shard.split)
        for example in shard.examples():
            writer.write(Record.of(example, features))
        write_json(receipt, writer.close())
    return Written(*json.loads(receipt.read_text()))


def _check_file_format(name: str, file_format: Any) -> None:
    """Refuses any format but ArrayRecord."""
    if file_format and getattr(file_format, "value", file_format) != FILE_FORMAT:
        raise UserError(f"{name} is written only as {FILE_FORMAT}, not {file_format}.")


def _check_download_config(name: str, config: tfds.download.DownloadConfig | None) -> None:
    """Refuses a field that would change which examples are stored, or how."""
    usual = tfds.download.DownloadConfig()
    for field, cure in _CURES.items():
        if config and getattr(config, field) != getattr(usual, field):
            raise UserError(f"The builder of {name} does not take TFDS's {field}. {cure}")
