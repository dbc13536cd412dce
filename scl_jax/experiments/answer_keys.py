"""The right answers to puzzles, for tables that have only a model's."""

import dataclasses
import posixpath
from collections.abc import Iterable, Mapping
from pathlib import Path

from data_builders.common.errors import UserError
from scl_jax.data.pictures import METADATA
from scl_jax.experiments.choices import choice_in
from scl_jax.experiments.records import groups_in, read_records
from scl_jax.storage import run_files


@dataclasses.dataclass(frozen=True)
class Known:
    """One problem.

    Attributes:
      groups: By table, the groups that it is in.
      origin: The file that lists it.
    """

    id: str
    target: int
    groups: Mapping[str, list[str]]
    origin: Path


@dataclasses.dataclass
class AnswerKey:
    """Problems by their ids, and by the names of their pictures."""

    problems: dict[str, Known] = dataclasses.field(default_factory=dict)

    def add_pictures(self, file: Path) -> None:
        """Adds the problems of a `metadata.jsonl`."""
        for line, row in read_records(file, ("id", "file_name", "answer")):
            if (target := choice_in(row["answer"])) is None:
                raise UserError(f"{file}, line {line}: {row['answer'][:40]!r} is no letter.")
            known = Known(row["id"], target, groups_in(row), file)
            for name in (row["id"], row["file_name"]):
                other = self.problems.setdefault(name, known)
                if (other.id, other.target) != (known.id, known.target):
                    raise UserError(f"{other.origin} and {file} are of different datasets.")

    def add(self, problems: Iterable[Known]) -> None:
        """Adds those that are new."""
        for known in problems:
            self.problems.setdefault(known.id, known)

    def find(self, name: str) -> Known | None:
        """Takes an id or a picture's path, perhaps with further folders before it."""
        parts = name.replace("\\", "/").split("/")
        ends = (posixpath.join(*parts[start:]) for start in range(len(parts)))
        return next(filter(None, map(self.problems.get, ends)), None)

    def count_in(self, origins: set[Path]) -> int:
        """Returns the number of problems that some files list."""
        return len({known.id for known in self.problems.values() if known.origin in origins})


def key_files(path: Path) -> list[Path]:
    """Returns the metadata of the pictures that a path stands for, or nothing if it is no such."""
    if not path.is_dir():
        return [path] if path.name == METADATA else []
    if (path / run_files.RECORD).exists():
        return []
    files = (folder / METADATA for folder in (path, *sorted(path.iterdir())))
    return [file for file in files if file.is_file()]
