"""From the arguments of `compare` to the predictions that each stands for."""

import dataclasses
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from data_builders.common.errors import UserError
from data_builders.common.files import local_path
from scl_jax.experiments.answer_keys import AnswerKey, key_files
from scl_jax.experiments.predictions import NoTargets, Predictions, read_predictions
from scl_jax.models.registry import MODELS
from scl_jax.settings import DataSettings, TrainSettings, flatten
from scl_jax.storage import run_files

Paths = Sequence[str | os.PathLike[str]]

# These say where and how a run was made, and not what it computed.
_INCIDENTAL = (
    *("data.dir", "data.workers", "data.placement", "machine.", "seed"),
    *("train.log_every", "train.checkpoint_every", "train.track_composition"),
)


@dataclasses.dataclass(frozen=True)
class Entrant:
    """One row of a comparison.

    Attributes:
      runs: Its run folders, one for each seed. A table of predictions has none.
      files: The predictions of each run, or the table's.
    """

    name: str
    runs: list[Path]
    files: list[Predictions]


def runs_in(path: str | os.PathLike[str]) -> list[Path]:
    """Returns the run folders that a path stands for: itself, its seeds, or a sweep's choice."""
    path = local_path(path)
    if not path.is_dir() or key_files(path):
        return []
    return run_files.chosen_runs(path) or run_files.seed_folders(path) or [path]


def named(paths: Paths, names: Sequence[str] = ()) -> list[tuple[str, Path]]:
    """Returns each argument with its name, but for folders of pictures, which get none."""
    scored = [path for path in paths if not key_files(local_path(path))]
    if not scored:
        raise UserError("Pictures give only the right answers. Add a table of a model's answers.")
    if names and len(names) != len(scored):
        raise UserError(f"--names has {len(names)} names, for {len(scored)} runs and tables.")
    if len(set(names)) < len(names):
        raise UserError("--names has a name twice.")
    return list(zip(names or map(str, scored), map(local_path, scored), strict=True))


def read_entrants(paths: Paths, names: Sequence[str] = (), lenient: bool = False) -> list[Entrant]:
    """Reads the arguments. A table without targets gets them from the pictures, or the others."""
    key, arguments = AnswerKey(), named(paths, names)
    for file in (file for path in paths for file in key_files(local_path(path))):
        key.add_pictures(file)
    files: dict[Path, list[Predictions]] = {}
    for _, path in arguments:
        try:
            files[path] = list(map(_of_run, runs_in(path))) or [read_predictions(path, lenient)]
        except NoTargets:
            continue
        key.add(files[path][0].known())
    return [
        Entrant(name, runs_in(path), files.get(path) or [read_predictions(path, lenient, key)])
        for name, path in arguments
    ]


def differing_settings(entrants: Sequence[Entrant]) -> list[dict[str, Any]]:
    """Returns, for each entrant, those of its settings that another has otherwise."""
    every = [_settings_of(entrant.runs) for entrant in entrants]
    names = dict.fromkeys(name for own in every for name in own)
    differing = [
        name
        for name in names
        if any(a[name] != b[name] for a in every for b in every if name in a and name in b)
    ]
    return [{name: own[name] for name in differing if name in own} for own in every]


def _settings_of(runs: Sequence[Path]) -> dict[str, Any]:
    if not runs or not (runs[0] / run_files.RECORD).exists():
        return {}
    record = run_files.read_record(runs[0])
    config: Mapping[str, Any] = record["config"]
    # A setting that did not exist when the run was made had its default.
    model = MODELS.get(config["model"]["name"])
    usual = {"model": {"name": None} | (model.settings if model else {})}
    usual |= {"data": vars(DataSettings()), "train": vars(TrainSettings())}
    settings = dict(flatten(usual)) | {name: x for name, x in flatten(config) if x is not None}
    settings |= {"train.steps": record["steps"], "train.epochs": None, "train.most_epochs": None}
    kept = {name: x for name, x in settings.items() if not name.startswith(_INCIDENTAL)}
    kept["seeds"] = [run_files.read_record(run)["config"].get("seed") for run in runs]
    return {name: list(x) if isinstance(x, tuple) else x for name, x in kept.items()}


def _of_run(folder: Path) -> Predictions:
    """Reads a run's predictions, which must be whole, and those of its newest weights."""
    found = read_predictions(folder / run_files.PREDICTIONS)
    results, cure = run_files.sound_results(folder), "Run its training command again."
    if results and results["test"].get("count", len(found.ids)) != len(found.ids):
        count = results["test"]["count"]
        raise UserError(f"{found.path} has {len(found.ids):,} of {count:,} problems. {cure}")
    record = run_files.read_record(folder) if (folder / run_files.RECORD).exists() else None
    if results and record and record["steps"] != results.get("steps"):
        raise UserError(f"{found.path} is from before the run was trained further. {cure}")
    return found
