"""Prepares the dataset that the `data` settings describe, and reads it as NumPy arrays."""

import copy
import logging
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow_datasets as tfds
from google.protobuf.message import DecodeError
from tensorflow_datasets.proto import tf_example_pb2

from data_builders.common.puzzles import PuzzleBuilder
from data_builders.common.shards import FORMAT_VERSION, opening
from scl_jax.core.errors import UserError, check_format_version
from scl_jax.core.examples import SPLITS
from scl_jax.core.panels import converted
from scl_jax.data.registry import find_dataset
from scl_jax.data.split import Batch, Rows, Split, geometry_of
from scl_jax.files.documents import Damaged, check_form, read_json
from scl_jax.files.paths import local_path, plain_path, without_folders
from scl_jax.files.shard_reading import Shards
from scl_jax.settings import DataSettings

WHITE = 255

_METADATA = {"origin": str, "source": str, "fingerprints": {"*": str}, "skipped": dict}
_METADATA |= {"withheld?": list}

_NAMED = 3  # The number of examples that a warning names.

logger = logging.getLogger(__name__)


class Dataset:
    """A folder that a builder wrote.

    Attributes:
      counts: The number of problems in each split that it has.
      metadata: Its `origin`, `source`, `fingerprints`, `duplicates`, and the files that were
        `skipped` or `left_out`.
    """

    def __init__(self, path: Path) -> None:
        self.path, self._is_masked = path, False
        with opening(path):
            self.metadata = read_json(path / "metadata.json")
            check_format_version(self.metadata.get("format_version"), FORMAT_VERSION, path)
            check_form(self.metadata, _METADATA, path / "metadata.json")
            self._info = tfds.builder_from_directory(plain_path(path)).info
            if self._info.features is None or not self._info.splits:
                raise Damaged("it lists no features or no splits")
        splits = self._info.splits
        self.counts = {name: splits[name].num_examples for name in SPLITS if name in splits}

    @property
    def name(self) -> str:
        """The builder's name."""
        return self._info.name

    @property
    def assets(self) -> dict[str, Any]:
        """What a model of this data must keep beside its weights, such as a vocabulary."""
        return self.metadata.get("assets", {})

    def masked(self, is_masked: bool = True) -> "Dataset":
        """Returns the same problems with their context panels blank, or else as they are stored."""
        masked = copy.copy(self)
        masked._is_masked = is_masked
        return masked

    def describe(self) -> dict[str, Any]:
        """Returns where the problems came from, as results state it: by name, and not by path."""
        about = self.metadata
        total = sum(int(part, 16) for part in about["fingerprints"].values())
        source = without_folders(about["source"])
        description = {
            "name": self.name,
            "origin": about["origin"],
            "source": f"{source}, context masked" if self._is_masked else source,
            "fingerprint": f"{total % 2**64:016x}",
            "splits": self.counts,
            "skipped_files": len(about["skipped"]),
        }
        for key in ("left_out", "duplicates"):
            if count := about.get(key, {}).get("count"):
                description[key] = count
        if "too_long" in about:
            description["too_long"] = about["too_long"]
        return description

    def split(self, name: str, image_size: int | None = None, colour: bool | None = None) -> Split:
        """Returns `train`, `val`, `test` or `all`.

        Its panels have the given side, and are in RGB or in grey. None leaves either as stored.
        """
        names = list(self.counts) if name == "all" else [name]
        if name != "all" and name not in self.counts:
            raise UserError(
                f"The {name} split of {self.metadata['source']} is empty: "
                f"it has only {', '.join(self.counts)}."
            )
        splits = [self._info.splits[name] for name in names]
        paths = [self.path / file for split in splits for file in split.filenames]
        lengths = [length for split in splits for length in split.shard_lengths]
        blank = geometry_of(self.assets).context if self._is_masked else 0
        read = _Reader(paths, lengths, self._info.features, image_size, colour, blank).read
        written = (self.path / "metadata.json").stat().st_mtime_ns
        identity = repr((self.metadata["fingerprints"], written, name, image_size, colour, blank))
        return Split(
            name, sum(lengths), read, is_portable=True, dataset=self.name, identity=identity
        )


class _Reader:
    """Reads rows across shards, with the first `blank` panels white. It names a damaged shard."""

    def __init__(
        self,
        paths: list[Path],
        lengths: Sequence[int],
        features: Any,
        side: int | None,
        colour: bool | None,
        blank: int,
    ) -> None:
        self.paths, self.side, self.colour, self.blank = paths, side, colour, blank
        self.types = {key: (x.np_dtype, x.shape) for key, x in features.items()}
        self.starts = np.cumsum([0, *lengths])
        self.shards = Shards()

    def read(self, rows: Rows) -> Batch:
        folder = plain_path(self.paths[0].parent)
        examples = [self._example(folder, row) for row in rows.tolist()]
        if "panels" in self.types:
            for example in examples:
                example["panels"] = converted(example["panels"], self.side, self.colour)
        batch = {key: np.array([example[key] for example in examples]) for key in examples[0]}
        if self.blank:
            batch["panels"][:, : self.blank] = WHITE
        return batch

    def _example(self, folder: Path, row: int) -> dict[str, Any]:
        shard = int(np.searchsorted(self.starts, row, side="right")) - 1
        path = self.paths[shard]
        try:
            name = os.path.join(folder, path.name)
            return self._parse(self.shards.record(name, row - int(self.starts[shard])))
        except (RuntimeError, IndexError, ValueError, DecodeError) as error:
            if path.exists():
                path.open("rb").close()  # If the system is what refuses, this says why.
            raise UserError(
                f"The shard {path} is damaged or missing.\nDelete {path.parent} to build it again."
            ) from error

    def _parse(self, record: bytes) -> dict[str, Any]:
        """Reads whole numbers, texts and arrays. TFDS's general parser would limit streaming."""
        stored = tf_example_pb2.Example.FromString(record).features.feature
        example: dict[str, Any] = {}
        for key, (dtype, shape) in self.types.items():
            if numbers := stored[key].int64_list.value:
                example[key] = np.int32(numbers[0])
            elif dtype in (np.str_, np.object_):
                example[key] = stored[key].bytes_list.value[0]
            else:
                example[key] = np.frombuffer(stored[key].bytes_list.value[0], dtype).reshape(shape)
        return example


def build_dataset(data: DataSettings) -> Dataset:
    """Builds the dataset that the settings describe, unless it exists, and opens it."""
    if is_prepared(data.source):
        defaults = find_dataset(data.name).settings
        for name, value in data.build_options().items():
            if value != defaults[name]:
                raise UserError(
                    f"{data.source} is already prepared, so data.{name} cannot change it."
                )
        dataset = Dataset(local_path(data.source))
        if dataset.name != data.name:
            raise UserError(f"{data.source} holds {dataset.name}, but data.name is {data.name}.")
    else:
        builder = find_dataset(data.name).builder(data)
        if not builder.data_path.exists():
            logger.info("Preparing %s", local_path(builder.data_dir))
        builder.download_and_prepare()
        dataset = Dataset(local_path(builder.data_dir))
    counts = ", ".join(f"{count:,} {name}" for name, count in dataset.counts.items())
    logger.info("Data: %s (%s)", dataset.metadata["source"], counts)
    for remark in _remarks(dataset):
        logger.warning(remark)
    return dataset.masked() if data.mask_context else dataset


def is_prepared(source: str) -> bool:
    """Returns whether a source is a dataset that `prepare` built."""
    return bool(source) and (local_path(source) / "dataset_info.json").exists()


def generate_files(data: DataSettings, out: str) -> dict[str, object]:
    """Writes generated problems in their original file format, and says what it wrote."""
    if data.source:
        raise UserError("generate makes new problems, so it takes no data.source.")
    builder = find_dataset(data.name).builder(data)
    if not isinstance(builder, PuzzleBuilder):
        raise UserError(f"generate writes puzzles, not {data.name}.")
    count = builder.write_files(out)
    return {"path": str(local_path(out)), "count": count, "source": builder.notice["data"]}


def _remarks(dataset: Dataset) -> Iterator[str]:
    """Says how the dataset differs from what its source seems to hold."""
    about, listing = dataset.metadata, f"The list is in {dataset.path / 'metadata.json'}"
    if skipped := about["skipped"]:
        name, fault = next(iter(skipped.items()))
        yield f"Skipped {len(skipped):,} bad files or rows, such as {name}: {fault}. {listing}"
    if count := about.get("left_out", {}).get("count"):
        named = list(about["left_out"]["names"].items())[:_NAMED]
        examples = "; ".join(f"{name}: {what}" for name, what in named)
        more = f" {listing}" if count > _NAMED else ""
        yield f"Left out {count:,} files or rows. {examples}.{more}"
    if count := about.get("duplicates", {}).get("count"):
        between, pairs = about["duplicates"]["between_splits"], about["duplicates"]["pairs"]
        examples = "; ".join(
            f"{second} ({its_split}) repeats {first} ({split})"
            for (split, first), (its_split, second) in pairs[:_NAMED]
        )
        more = f" {listing}" if count > _NAMED else ""
        yield f"{count:,} problems repeat another, {between:,} across splits. {examples}.{more}"
    if too_long := about.get("too_long"):
        counts = ", ".join(f"{count:,} {what}" for what, count in too_long.items())
        yield f"Cut to data.max_input or data.max_output tokens: {counts}."
    yield from about.get("notes", ())
