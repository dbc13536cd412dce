"""What the builders of pairs of texts share."""

import abc
import collections
import dataclasses
import gzip
import itertools
import os
import posixpath
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import IO, Any, ClassVar, NamedTuple

import tensorflow_datasets as tfds
from tqdm.auto import tqdm

from data_builders.common.shards import ParallelBuilder, Record, ShardWriter, Written
from data_builders.common.sources import READER_REVISION, Inventory, Regimes
from scl_jax.core.errors import UserError, first_line
from scl_jax.core.examples import SPLIT_WORDS, Example
from scl_jax.core.vocabulary import Vocabulary
from scl_jax.files import archives
from scl_jax.files.paths import local_path, plain_path
from scl_jax.files.shard_reading import Shards
from scl_jax.files.tables import read_table

_FITTING_EXAMPLES = 50_000  # For subwords. Other vocabularies see every training example.


class Row(NamedTuple):
    """One example. Its `id` is its file and line."""

    split: str
    id: str
    input: str
    output: str


def stem_of(name: str) -> str:
    """Returns a file's name without its folders, and as it would be if it were not gzipped."""
    return re.sub(r"(?i)\.gz$", "", posixpath.basename(name))


class TextBuilder(ParallelBuilder, skip_registration=True):  # type: ignore[call-arg]
    """Stores `id`, `input` and `output` as whole texts, and a vocabulary in the metadata.

    Args:
      source: A file, a folder or an archive. Empty, for a builder that can generate.
      subset: Which of several sets in the source.
      labels: The columns to predict, for molecules.
      max_input: Longer inputs, in tokens, are counted, and later cut. `max_output` likewise.
      vocabulary: The number of subwords.
      seed: For generated data.
      skip_bad_files: Leave bad rows out, and list them in the metadata.
      regime: Which of several datasets in the source, by its folder. `all` merges them.
      data_dir: As in TFDS.
    """

    SUFFIXES: ClassVar[tuple[str, ...]]
    TOKENS: ClassVar[str] = "subwords"
    LENGTHS: ClassVar[tuple[int, int]]  # The defaults. An output of 0 is labels, and not text.

    def __init__(
        self,
        source: str | os.PathLike[str] = "",
        *,
        subset: str = "",
        labels: Sequence[str] = (),
        max_input: int | None = None,
        max_output: int | None = None,
        vocabulary: int = 8000,
        seed: int = 0,
        skip_bad_files: bool = False,
        regime: str = "",
        data_dir: str | Path | None = None,
    ) -> None:
        self.source = local_path(source) if source else None
        self.subset, self.labels, self.seed = subset.lower(), [str(x) for x in labels], seed
        self.lengths = max_input or self.LENGTHS[0], max_output or self.LENGTHS[1]
        self.vocabulary = vocabulary
        identity: dict[str, Any] = {
            "subset": self.subset,
            "labels": self.labels,
            "seed": seed,
            "lengths": self.lengths,
            "vocabulary": vocabulary,
            "skip_bad_files": skip_bad_files,
            "files": None,
        }
        if self.source:
            digest, _ = archives.signature(self.source, self.SUFFIXES)
            identity |= {"files": digest, "regime": regime, "reader": READER_REVISION}
        self.regime, self.inventory = regime, Inventory(self.source, skip_bad_files)
        self._used = 0  # The good rows so far.
        super().__init__("files" if source else "generated", identity, data_dir, workers=1)

    @abc.abstractmethod
    def _rows(self) -> Iterator[Row]:
        """Yields the examples."""

    def _describe(self) -> str:
        part, name = self.subset or self.regime, self.inventory.source_name
        return f"{part} in {name}" if part else name

    def _info(self) -> tfds.core.DatasetInfo:
        features = {key: tfds.features.Text() for key in ("id", "input", "output")}
        return self._described(str(self.__doc__).partition("\n")[0], features, ("input", "output"))

    def _files(self) -> Iterator[tuple[str, IO[bytes]]]:
        """Yields the source's files, with any gzip undone. Each is open until the next."""
        if self.source is None:
            raise UserError(f"The {self.name} data cannot be generated. Set data.source.")
        for entry in self.inventory.entries(self.SUFFIXES):
            unpack: Any = gzip.open if entry.name.lower().endswith(".gz") else nullcontext
            with entry.open() as packed, unpack(packed) as file:
                yield entry.name, file

    def _files_of_one_dataset(self) -> Iterator[tuple[str, str, IO[bytes]]]:
        """Also yields the start of each file's ids, which does not depend on its packing."""
        regimes, stems = Regimes(self.source or Path(), self.regime), set()
        for name, file in self._files():
            if regimes.wants(name) and not regimes.must_choose:
                stem = stem_of(name)
                regimes.claim(name, stem)
                with self._naming_if_empty(name):
                    yield name, name if stem in stems else stem, file
                stems.add(stem)
        self.inventory.notes += regimes.check()

    @contextmanager
    def _naming_if_empty(self, name: str) -> Iterator[None]:
        """Notes a file as left out if reading it gives no row, whether good or bad."""
        before = self._used + len(self.inventory.skipped)
        yield
        if self._used + len(self.inventory.skipped) == before:
            self.inventory.left_out[name] = "it holds no examples"

    def _table(
        self, file: IO[bytes], name: str, columns: Sequence[str]
    ) -> Iterator[tuple[int, dict[str, str]]]:
        """Reads a table, and accounts for each line that gives no row."""

        def leave_out(line: int, what: str) -> None:
            self.inventory.left_out[f"{name}:{line}"] = what

        def reject(line: int, fault: str) -> None:
            self.inventory.reject(f"{name}:{line}", fault)

        return read_table(file, name, columns, leave_out, reject)

    def _split_of(self, name: str) -> str:
        words = re.split(r"[\W_]+", posixpath.basename(name).lower())
        splits = {SPLIT_WORDS[word] for word in words if word in SPLIT_WORDS}
        if len(splits) != 1:
            raise UserError(f"The name of {name} must say one of train, valid and test.")
        return splits.pop()

    def _sound_rows(self) -> Iterator[Row]:
        """Yields the rows that have both texts, and rejects the others."""
        try:
            for row in self._rows():
                if row.input.strip() and row.output.strip():
                    self._used += 1
                    yield row
                else:
                    self.inventory.reject(row.id, "one of its texts is empty")
        except archives.READ_ERRORS as error:
            raise UserError(
                f"{self.source} is cut off or damaged ({first_line(error)})."
            ) from error

    def _write(self, scratch: Path) -> list[Written]:
        writers = {}
        for row in tqdm(self._sound_rows(), desc="Reading", unit=" rows", disable=None):
            if row.split not in writers:
                writers[row.split] = ShardWriter(scratch / f"{row.split}.shard", row.split)
            example = {"id": row.id, "input": row.input, "output": row.output}
            content = f"{row.input}\0{row.output}".encode()
            writers[row.split].write(Record.of(example, self.info.features, content))
        if not writers:
            raise self.inventory.nothing_found(f"examples in {' or '.join(self.SUFFIXES)} files")
        shards = [writer.close() for writer in writers.values()]
        origin = "files" if self.source else "generated"
        self.info.metadata.update(self.inventory.metadata(), origin=origin, source=self._describe())
        self.info.metadata.update(self._measure(scratch, {s.split: s for s in shards}))
        return shards

    def _measure(self, scratch: Path, shards: dict[str, Written]) -> dict[str, Any]:
        """Fits the vocabulary to the training split, and counts the texts that are too long."""
        if "train" not in shards:
            return {}
        limits = {key: n for key, n in zip(("input", "output"), self.lengths, strict=True) if n}
        most = _FITTING_EXAMPLES if self.TOKENS == "subwords" else None
        sample = itertools.islice(self._stored(scratch, shards["train"]), most)
        texts = (example[key].decode() for example in sample for key in limits)
        vocabulary = Vocabulary.fit(self.TOKENS, texts, self.vocabulary)
        too_long = collections.Counter(
            f"{split} {key}s"
            for split, shard in shards.items()
            for example in self._stored(scratch, shard)
            for key, limit in limits.items()
            if len(vocabulary.encode(example[key].decode())) > limit
        )
        assets = {"vocabulary": dataclasses.asdict(vocabulary), "lengths": self.lengths}
        return {"assets": assets | {"data": self.name, "labels": self.labels}, "too_long": too_long}

    def _stored(self, scratch: Path, shard: Written) -> Iterator[Example]:
        path, reader = str(plain_path(scratch / shard.file)), Shards()
        for row in range(shard.examples):
            yield self.info.features.deserialize_example_np(reader.record(path, row))
