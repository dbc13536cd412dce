"""A run's folder: its settings, its lock and its results."""

import contextlib
import json
import logging
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import filelock

from data_builders.common.errors import UserError, check_format_version
from data_builders.common.files import DRAFT, write_json
from scl_jax.settings import flatten
from scl_jax.storage import checkpoints, metrics
from scl_jax.storage.weights import Weights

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
    record = _surviving_record(folder)
    if record is None:
        return None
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
    """Records a new run, or checks that an old one has the same data and is no longer.

    A synced drive may hold each file as of another moment. The newest sound checkpoint
    decides where the run stands, and the other files are brought into line with it.
    """
    if record := check_settings(folder, settings):
        if record["data"]["fingerprint"] != data["fingerprint"]:
            raise UserError(
                f"{folder} was trained on other problems than those of data.source now "
                f"(then: {record['data']['source']}). Use another --workdir."
            )
        if record.get("assets", {}) != assets:
            raise UserError(f"{folder} had another vocabulary or geometry. Use another --workdir.")
        if steps < record["steps"]:
            raise UserError(
                f"{folder} was made for {record['steps']} steps, and train.steps or train.epochs "
                f"now gives {steps}. A run can only be lengthened; use another --workdir."
            )
        if steps > record["steps"]:
            logger.info("Lengthening the run from %d to %d steps.", record["steps"], steps)
        if _json_in(folder / "config.json") is None:
            logger.warning("%s is lost or damaged, and is written again.", folder / "config.json")
        _follow_checkpoint(folder, steps)
    new = {"format_version": FORMAT_VERSION, "config": settings, "data": data, "steps": steps}
    new |= {"assets": assets} if assets else {}
    # A file that is left alone cannot be caught half uploaded.
    if _json_in(folder / "config.json") != json.loads(json.dumps(new)):
        write_json(folder / "config.json", new)


def _surviving_record(folder: Path) -> dict[str, Any] | None:
    """Returns `config.json`, or else a checkpoint's copy, or None if there is no work to keep."""
    path = folder / "config.json"
    if _json_in(path) is not None:
        return read_record(folder)
    if copy := checkpoints.saved_record(folder / "checkpoints"):
        record = json.loads(copy)
        check_format_version(record["format_version"], FORMAT_VERSION, path)
        return record
    has_work = any(folder.glob("checkpoints/*")) or (folder / "results.json").exists()
    if metrics.has_log(folder) and not has_work:
        return None
    if path.exists() and path.stat().st_size:
        return read_record(folder)  # It says what is wrong.
    ignored = (_LOCK, ".DS_Store", "config.json", "config.json.tmp", f"config.json{DRAFT}")
    if folder.exists() and any(other.name not in ignored for other in folder.iterdir()):
        raise UserError(f"{folder} is neither empty nor a run folder. Use another --workdir.")
    return None


def _follow_checkpoint(folder: Path, steps: int) -> None:
    """Sets damaged checkpoints aside, and removes results that must be made again."""
    if not (folder / "checkpoints").exists():
        return  # A finished run whose owner has deleted them keeps its results.
    checkpoint = checkpoints.restore(folder / "checkpoints", set_aside_damaged=True)
    reached = checkpoint.progress.step if checkpoint else 0
    if reached > steps:
        raise UserError(
            f"{folder} has reached step {reached}, and train.steps or train.epochs now gives "
            f"{steps}. A run can only be lengthened; use another --workdir."
        )
    path = folder / "results.json"
    if not path.exists():
        return
    results = _json_in(path)
    if results is None:
        fault = "is damaged"
    elif results["steps"] > reached:
        fault = "is ahead of the newest sound checkpoint"
    elif _is_cut(folder / "predictions.csv", results["test"].get("count", 0)):
        fault = "has only part of its predictions.csv"
    else:
        return
    logger.warning("%s %s, and will be made again.", path, fault)
    path.unlink()


def _is_cut(table: Path, rows: int) -> bool:
    """Returns whether a table is there, but has too few lines for a header and its rows."""
    return table.exists() and table.read_bytes().count(b"\n") <= rows


def _json_in(path: Path) -> Any:
    """Returns a file's value, or None if it is missing or only part of it is there."""
    try:
        return json.loads(path.read_bytes())
    except (FileNotFoundError, ValueError):
        return None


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
    results = _json_in(path)
    if results is None and path.exists():
        logger.warning("%s is damaged. The command that trained it will make it again.", path)
    return results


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
