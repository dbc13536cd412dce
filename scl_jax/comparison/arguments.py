"""From the arguments of `compare` to the predictions that each stands for."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from scl_jax.comparison.answer_keys import AnswerKey
from scl_jax.comparison.answer_tables import parse_columns, read_answers
from scl_jax.comparison.predictions import Predictions, score
from scl_jax.core.errors import UserError
from scl_jax.data.pictures import METADATA
from scl_jax.data.registry import data_defaults
from scl_jax.files.paths import local_path, shareable_paths
from scl_jax.models.registry import MODELS
from scl_jax.settings import TrainSettings, flatten
from scl_jax.storage import run_files
from scl_jax.storage.migrations import completed_settings

Paths = Sequence[str | os.PathLike[str]]

# These say where and how a run was made, and not what it computed.
_INCIDENTAL = (
    *("data.dir", "data.workers", "data.placement", "machine.", "seed"),
    *("train.log_every", "train.checkpoint_every", "train.track_composition"),
)


class Argument(NamedTuple):
    """One row of a comparison."""

    name: str
    runs: list[Path]  # One for each seed. A table of predictions has none.
    files: list[Predictions]  # Those of each run, or the table's.


def runs_in(path: str | os.PathLike[str]) -> list[Path]:
    """Returns the run folders that a path stands for: itself, its seeds, or a sweep's choice."""
    path = local_path(path)
    if not path.is_dir() or _key_files(path):
        return []
    return run_files.chosen_runs(path) or run_files.seed_folders(path) or [path]


def named(paths: Paths, names: Sequence[str] = ()) -> list[tuple[str, Path]]:
    """Returns each argument with its name, but for folders of pictures, which get none."""
    scored = [path for path in paths if not _key_files(local_path(path))]
    if not scored:
        raise UserError("Pictures give only the right answers. Add a table of a model's answers.")
    if names and len(names) != len(scored):
        raise UserError(f"--names has {len(names)} names, for {len(scored)} runs and tables.")
    if len(set(names)) < len(names):
        raise UserError("--names has a name twice.")
    usual = shareable_paths(map(str, scored))
    names = names or [usual[str(path)] for path in scored]
    return list(zip(names, map(local_path, scored), strict=True))


def read_arguments(
    paths: Paths, names: Sequence[str], lenient: bool, columns: str
) -> tuple[list[Argument], AnswerKey]:
    """Reads pictures, then runs, then tables, so that each can get targets from those before."""
    key = AnswerKey()
    scored, wanted = named(paths, names), parse_columns(columns)
    for path in paths:
        for file in _key_files(local_path(path)):
            key.add_pictures(read_answers(file, {}))
    runs = {name: runs_in(path) for name, path in scored}
    files = {name: [_of_run(run, key) for run in own] for name, own in runs.items()}
    tables = {name: read_answers(path, wanted) for name, path in scored if not runs[name]}
    if wanted and not any(table.named for table in tables.values()):
        listed = "; ".join(f"{name} has {table.columns}" for name, table in tables.items())
        raise UserError(f"No table has the columns of --columns={columns}.\n{listed:.600}")

    def what_it_lacks(name: str) -> tuple[bool, bool]:
        return tables[name].by_order, not tables[name].target_column

    for name in sorted(tables, key=what_it_lacks):
        files[name] = [score(tables[name], key, lenient)]
    return [Argument(name, runs[name], files[name]) for name, _ in scored], key


def differing_settings(arguments: Sequence[Argument]) -> list[dict[str, Any]]:
    """Returns, for each argument, those of its settings that another has otherwise."""
    every = [_settings_of(argument.runs) for argument in arguments]
    differing = []
    for name in dict.fromkeys(name for own in every for name in own):
        first, *others = (own[name] for own in every if name in own)
        if any(value != first for value in others):
            differing.append(name)
    return [{name: own[name] for name in differing if name in own} for own in every]


def _settings_of(runs: Sequence[Path]) -> dict[str, Any]:
    if not runs or not (runs[0] / run_files.RECORD).exists():
        return {}
    record = run_files.read_record(runs[0])
    model = MODELS.get(record["config"]["model"]["name"])
    groups = {
        "model": {"name": None} | (model.settings if model else {}),
        "data": data_defaults(),
        "train": vars(TrainSettings()),
    }
    defaults = dict(flatten(groups))
    settings = defaults | completed_settings(dict(flatten(record["config"])), defaults)
    settings |= {"train.steps": record["steps"], "train.epochs": None, "train.most_epochs": None}
    kept = {name: x for name, x in settings.items() if not name.startswith(_INCIDENTAL)}
    kept["seeds"] = [run_files.read_record(run)["config"].get("seed") for run in runs]
    return {name: list(x) if isinstance(x, tuple) else x for name, x in kept.items()}


def _key_files(path: Path) -> list[Path]:
    """Returns the metadata of the pictures that a path stands for, or nothing if it has none."""
    if not path.is_dir() or (path / run_files.RECORD).exists():
        return [path] if path.name == METADATA else []
    files = (folder / METADATA for folder in (path, *sorted(path.iterdir())))
    return [file for file in files if file.is_file()]


def _of_run(folder: Path, key: AnswerKey) -> Predictions:
    """Reads a run's predictions, which must be whole, and those of its newest weights."""
    path = folder / run_files.PREDICTIONS
    found = score(read_answers(path, {"answer": ["answer"]}), key)
    results = run_files.sound_results(folder)
    if not results:
        return found
    cure = "Run its training command again."
    rows = len(found.correct)
    count = results["test"].get("count", rows)
    if count != rows:
        raise UserError(f"{path} has {rows:,} of {count:,} problems. {cure}")
    has_record = (folder / run_files.RECORD).exists()
    if has_record and run_files.read_record(folder)["steps"] != results.get("steps"):
        raise UserError(f"{path} is from before the run was trained further. {cure}")
    return found
