"""What the builders of puzzles share: generating problems, into shards or into files."""

import dataclasses
import functools
import hashlib
import itertools
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow_datasets as tfds
from tqdm.auto import tqdm

from data_builders.common.shards import ParallelBuilder, Shard, Written, puzzle_features
from data_builders.common.sources import NOTICE
from scl_jax.core import limits, user_code
from scl_jax.core.errors import UserError
from scl_jax.core.examples import PROBLEMS_PER_LAYOUT, SPLITS, Example, split_of
from scl_jax.core.geometry import STANDARD, Geometry
from scl_jax.core.panels import converted, unpacked
from scl_jax.core.workers import parallel_map, worker_count
from scl_jax.files.npz import packed, target_of
from scl_jax.files.paths import local_path
from scl_jax.files.writing import new_folder, write_file, write_json

_JOB_SIZE = 50  # Problems that a worker writes as files at a time.
_SAMPLE = 10  # The problems whose pixels stand for a user's code.
_FILES_PER_WORKER = 200  # A worker is worth starting for so many.


@dataclasses.dataclass(frozen=True)
class Series:
    """Generated problems, numbered from 0. Worker processes call the functions of a number.

    Attributes:
      example: Gives `id`, `panels` of any side in grey or RGB, `target`, and any labels.
      files: Gives the problem's files in the original format, by their paths.
      number_named: Gives the number of the training problem whose file's name has a number.
    """

    count: int
    example: Callable[[int], Example]
    files: Callable[[int], Mapping[str, bytes]]
    split_of: Callable[[int], str] = split_of
    number_named: Callable[[int], int] = int

    def __post_init__(self) -> None:
        limit = limits.GENERATED_PROBLEMS
        if self.count > limit:
            raise UserError(f"data.problems_per_layout is past the limit of {limit:,}.")

    def digest(self, code: Any) -> str:
        """Stands for a user's code and all that it reads, so that an edit gives a new build."""
        values = (x for number in range(_SAMPLE) for x in self.example(number).values())
        sample = b"".join(np.asarray(x).tobytes() for x in values)
        return hashlib.sha256(sample + repr(user_code.digests(code)).encode()).hexdigest()


class PuzzleBuilder(ParallelBuilder, skip_registration=True):  # type: ignore[call-arg]
    """Builds from the `series` if it has any, and otherwise from files.

    Attributes:
      notice: What the generated `data` is, in words, and the generator's `revision`.
    """

    SPAN = 2000  # The numbers of a series that share a shard for each split.
    PER_WORKER = 1500  # A worker that writes shards is worth starting for so many problems.
    image_size: int
    notice: Mapping[str, Any]
    series: Sequence[Series] = ()

    def write_files(self, out: str | os.PathLike[str]) -> int:
        """Fills a new or empty folder with the generated problems. Returns their number."""
        jobs = ((x, numbers) for x in self.series for numbers in _spans(x.count, _JOB_SIZE))
        total = sum(x.count for x in self.series)
        with (
            new_folder(local_path(out)) as folder,
            tqdm(desc="Generating", total=total, unit=" problems", disable=None) as bar,
        ):
            write_json(folder / NOTICE, {**self.notice, "generator": "scl-jax"})
            write = functools.partial(_write_files, folder)
            workers = worker_count(self.workers, total // _FILES_PER_WORKER)
            for count in parallel_map(write, jobs, workers):
                bar.update(count)
        return total

    def _write(self, scratch: Path) -> list[Written]:
        if not self.series:
            return self._read_files(scratch)
        self.info.metadata.update(origin="generated", source=self.notice["data"], skipped={})
        shards = []
        for split, series in itertools.product(SPLITS, self.series):
            for span in _spans(series.count, self.SPAN):
                if numbers := [number for number in span if series.split_of(number) == split]:
                    examples = functools.partial(_examples, series, numbers, self.image_size)
                    shards.append(Shard(split, len(numbers), examples))
        total = sum(series.count for series in self.series)
        return self._write_shards(shards, scratch, total // self.PER_WORKER)

    def _read_files(self, scratch: Path) -> list[Written]:
        """Writes the shards of a source. A builder that only generates has no need of it."""
        raise NotImplementedError

    def _features(self, labels: Example, geometry: Geometry = STANDARD) -> dict[str, Any]:
        panels = np.empty((geometry.panels, self.image_size, self.image_size), np.uint8)
        return puzzle_features(labels | {"panels": panels}, geometry.candidates)


class GeneratedPuzzles(PuzzleBuilder, skip_registration=True):  # type: ignore[call-arg]
    """Builds the puzzles that a user's function draws. See `scl_jax.data.generated`."""

    def __init__(
        self, problem: Callable[[np.random.Generator], Example], geometry: Geometry, data: Any
    ) -> None:
        self.name, self.geometry, self.image_size = data.name, geometry, data.image_size
        self.notice = {"data": f"generated {data.name}, seed {data.seed}"}
        example = functools.partial(_own_example, problem, geometry, data.seed)
        count = data.problems_per_layout or PROBLEMS_PER_LAYOUT
        self.series = [Series(count, example, functools.partial(npz_files, example))]
        sample = self.series[0].digest(problem)
        identity = {"sample": sample, "count": count, "geometry": str(geometry)}
        # A setting may change problems that the sample does not have.
        for name, value in data.build_options().items():
            if name != "problems_per_layout":
                identity[f"data.{name}"] = value
        super().__init__(f"generated_{self.image_size}", identity, data.dir, data.workers)

    def _info(self) -> tfds.core.DatasetInfo:
        example = self.series[0].example(0)
        labels = {key: x for key, x in example.items() if key not in ("id", "target")}
        info = self._described(str(self.geometry), self._features(labels, self.geometry))
        info.metadata["assets"] = {"data": self.name, "geometry": dataclasses.asdict(self.geometry)}
        return info


def _spans(count: int, size: int) -> Iterator[range]:
    return (range(start, min(start + size, count)) for start in range(0, count, size))


def _examples(series: Series, numbers: Sequence[int], side: int) -> Iterator[Example]:
    return (x | {"panels": converted(x["panels"], side)} for x in map(series.example, numbers))


def _write_files(folder: Path, job: tuple[Series, range]) -> int:
    series, numbers = job
    for number in numbers:
        for name, data in series.files(number).items():
            (folder / name).parent.mkdir(exist_ok=True)
            write_file(folder / name, data, sync=False)
    return len(numbers)


def _own_example(problem: Callable[..., Any], geometry: Geometry, seed: int, k: int) -> Example:
    example = {key: np.asarray(x) for key, x in problem(np.random.default_rng([seed, k])).items()}
    try:
        for key, x in example.items():
            if x.dtype.kind not in "biuf":
                raise UserError(f"its {key!r} is not a number, nor an array of numbers")
        panels = unpacked(example.get("panels"), geometry.panels, "panels")
        target = target_of(example, geometry.candidates)
    except UserError as error:
        raise UserError(f"Problem {k} is not {geometry}: {error}.") from None
    return example | {"id": name_of(k), "panels": panels, "target": target}


def name_of(number: int) -> str:
    """Returns the `id` of a generated problem whose dataset has no original names."""
    return f"{number}_{split_of(number)}.npz"


def npz_files(example: Callable[[int], Example], number: int) -> dict[str, bytes]:
    """Returns such a problem's one file, with its panels as `image`, by its `id`."""
    arrays = example(number)
    name, panels = arrays.pop("id"), arrays.pop("panels")
    return {name: packed(image=panels, **arrays)}
