"""A run's folder: its settings, its lock and its results."""

import contextlib
import json
import logging
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import filelock

from data_builders.errors import UserError, check_format_version
from data_builders.json_files import write_json
from scl_jax.config import flatten
from scl_jax.training import checkpoints
from scl_jax.weights import Weights

FORMAT_VERSION = 1

# These may differ when a run resumes. The data is compared by its fingerprint instead.
_FREE = (
    *("data.source", "data.dir", "data.workers", "data.placement", "data.skip_bad_files"),
    *("train.log_every", "train.checkpoint_every", "train.precision", "machine.", "seeds"),
    *("train.steps", "train.epochs", "train.track_composition"),
)
_LOCK = ".lock"

logger = logging.getLogger(__name__)


@contextlib.contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Holds a folder for one run. The system frees the lock however the process ends."""
    folder.mkdir(parents=True, exist_ok=True)
    try:
        held = filelock.FileLock(folder / _LOCK).acquire(timeout=0)
    except filelock.Timeout:
        raise UserError(
            f"Another run is using {folder}. Stop it, or use another --workdir."
        ) from None
    with held:
        yield


def binding_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Returns, by dotted name and as JSON has them, the settings that a resumed run must keep."""
    flat = flatten(json.loads(json.dumps(settings)))
    return {name: value for name, value in flat if not name.startswith(_FREE)}


def check_settings(folder: Path, settings: Mapping[str, Any]) -> dict[str, Any] | None:
    """Returns a folder's record, or None if it is new. Refuses one made for anything else."""
    if not (folder / "config.json").exists():
        ignored = (_LOCK, ".DS_Store", "config.json.tmp")
        if folder.exists() and any(path.name not in ignored for path in folder.iterdir()):
            raise UserError(f"{folder} is neither empty nor a run folder. Use another --workdir.")
        return None
    record = read_record(folder)
    old, new = binding_settings(record["config"]), binding_settings(settings)
    for name in sorted(old.keys() & new.keys(), key=lambda name: (name != "model.name", name)):
        if old[name] != new[name]:
            raise UserError(
                f"{folder} was made with {name}={old[name]}, not {new[name]}.\n"
                "Repeat its settings to resume it, or use another --workdir."
            )
    return record


def begin(
    folder: Path,
    settings: Mapping[str, Any],
    data: Mapping[str, Any],
    steps: int,
    assets: Mapping[str, Any],
) -> None:
    """Records a new run, or checks that an old one has the same data and is no longer."""
    if record := check_settings(folder, settings):
        if record["data"]["fingerprint"] != data["fingerprint"]:
            raise UserError(
                f"{folder} was trained on other problems than those of data.source now "
                f"(then: {record['data']['source']}). Use another --workdir."
            )
        if record.get("assets", {}) != assets:
            raise UserError(f"{folder} was trained with another vocabulary. Use another --workdir.")
        if steps < record["steps"]:
            raise UserError(
                f"{folder} was made for {record['steps']} steps, and train.steps or train.epochs "
                f"now gives {steps}. A run can only be lengthened; use another --workdir."
            )
        if steps > record["steps"]:
            logger.info("Lengthening the run from %d to %d steps.", record["steps"], steps)
    record = {"format_version": FORMAT_VERSION, "config": settings, "data": data, "steps": steps}
    write_json(folder / "config.json", record | ({"assets": assets} if assets else {}))


def read_record(folder: Path) -> dict[str, Any]:
    """Returns `config.json`: the resolved `config`, the `data` and the planned `steps`."""
    path = folder / "config.json"
    try:
        record = dict(json.loads(path.read_text()))
    except FileNotFoundError:
        seeds = sorted(folder.glob("seed-*"))
        hint = f" Name one of its seeds, such as {seeds[0]}." if seeds else ""
        raise UserError(f"{folder} is not a run folder: it has no config.json.{hint}") from None
    except (ValueError, TypeError) as error:
        raise UserError(f"{path} is damaged ({error}).") from error
    check_format_version(record.get("format_version"), FORMAT_VERSION, path)
    return record


def read_results(folder: Path) -> dict[str, Any] | None:
    """Returns `results.json`, if the run has finished."""
    path = folder / "results.json"
    return json.loads(path.read_text()) if path.exists() else None


def best_weights(folder: Path) -> Weights:
    """Returns a run's best-validated weights, with its record and results as their card."""
    record = read_record(folder)
    checkpoint = checkpoints.restore(folder / "checkpoints")
    if checkpoint is None:
        raise UserError(f"{folder} has no checkpoint yet.")
    config = record["config"]
    card = {"config": config, "data": record["data"], "step": checkpoint.progress.best_step}
    results = read_results(folder)
    if results and results["steps"] == checkpoint.progress.step:
        card["results"] = results
    side, assets = config["data"]["image_size"], record.get("assets", {})
    return Weights(config["model"], side, checkpoint.best(), card, assets)
