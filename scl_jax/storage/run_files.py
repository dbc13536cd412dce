"""The files of a run folder: their names, its record and its results, and summaries of runs."""

import hashlib
import logging
from pathlib import Path
from types import NoneType
from typing import Any

from scl_jax.core.errors import UserError, check_format_version
from scl_jax.files.documents import NUMBER, Damaged, check_form, parse_json, read_json
from scl_jax.files.writing import write_file
from scl_jax.storage import migrations

FORMAT_VERSION = 1
RECORD, RESULTS, PREDICTIONS = "config.json", "results.json", "predictions.csv"
CHECKPOINTS = "checkpoints"
OTHER_TESTS = "other_tests.json"  # An experiment adds it.
TRAINED_ON = "trained_on.json"  # The training sets of the run, and of the weights it began with.
SWEEP = "sweep.json"  # Beside the runs of a sweep.

# The forms of what a run folder and a file of weights both record.
CODE = {"python": str, "digests": {"*": str}}
ASSETS = {"data?": str, "geometry?": {"*": int}, "vocabulary?": {"kind": str, "tokens": list}}

_TRAINING_SET = {
    "name": str,
    "fingerprint": str,
    "side?": (int, NoneType),
    "generator?": (dict, NoneType),
    "questions?": str,
    "withheld?": list,
}
_DATA = {"name": str, "origin": str, "source": str}
_RECORD = {
    "config": {"model": {"name": str}, "data": {"image_size": int}, "train": dict},
    "data": _DATA | {"fingerprint": str, "traits?": list},
    "steps": int,
    "assets?": ASSETS,
    "code": CODE,
    "optimizer_code?": {"python": str, "digest": str},
    "precisions": list,
    "loop": {"python": str, "digest": (str, NoneType)},  # None is a loop that is not known.
    "defaults": int,
}
_REPORT = {"count?": int, "accuracy?": NUMBER, "by_layout?": {"*": {"accuracy": NUMBER}}}
_RESULTS = {"val": _REPORT, "test": _REPORT, "data": _DATA, "steps?": int, "criterion": str}
_CHECKSUMS = ".summaries"  # This folder lies beside the summaries of several runs.

logger = logging.getLogger(__name__)


def read_record(folder: Path) -> dict[str, Any]:
    """Returns `config.json`: the resolved `config`, the `data` and the planned `steps`."""
    try:
        return _checked(read_json(folder / RECORD), folder / RECORD)
    except FileNotFoundError:
        message = f"{folder} is not a run folder: it has no config.json."
        if chosen := chosen_runs(folder):
            message += f" The run that its sweep chose is {chosen[0]}."
        elif seeds := seed_folders(folder):
            message += f" Name one of its seeds, such as {seeds[0]}."
        raise UserError(message) from None


def parse_record(text: str, where: Path) -> dict[str, Any]:
    """Returns the record from the copy of it that a checkpoint has."""
    return _checked(parse_json(text, where), where)


def read_results(folder: Path) -> dict[str, Any] | None:
    """Returns `results.json`, if the run has finished."""
    try:
        return sound_results(folder)
    except Damaged as error:
        logger.warning("%s The command that trained it will make it again.", error)
        return None


def sound_results(folder: Path) -> dict[str, Any] | None:
    """Returns `results.json` if the run has finished, and refuses results that are damaged."""
    path = folder / RESULTS
    if not path.exists():
        return None
    results = migrations.upgraded_results(read_json(path))
    check_form(results, _RESULTS, path)
    measure = {results["criterion"]: NUMBER}
    check_form(results, {"val": measure, "test": measure}, path)
    return results


def read_training_sets(folder: Path) -> list[Any] | None:
    """Returns what a run was trained on, or None if that is not recorded."""
    path = folder / TRAINED_ON
    if not path.exists():
        return None
    sets = read_json(path, list)
    for entry in sets:
        check_form(entry, _TRAINING_SET, path, "a training set")
    return sets


def seed_folders(folder: Path) -> list[Path]:
    """Returns the runs in a folder of several seeds."""
    return sorted(path for path in folder.glob("seed-*") if path.is_dir())


def chosen_runs(folder: Path) -> list[Path]:
    """Returns the runs that a sweep chose, one for each seed. Any other folder has none."""
    if not (folder / SWEEP).is_file():
        return []
    best = read_json(folder / SWEEP, {"best": (dict, NoneType)})["best"]
    if best is None:
        raise UserError(f"The sweep in {folder} has chosen no run yet. Run its command again.")
    check_form(best, {"folders": list}, folder / SWEEP)
    return [folder / str(name) for name in best["folders"]]


def _checked(record: dict[str, Any], where: Path) -> dict[str, Any]:
    check_format_version(record.get("format_version"), FORMAT_VERSION, where)
    record = migrations.upgraded_record(record)
    check_form(record, _RECORD, where)
    return record


def check_replaceable(path: Path) -> None:
    """Refuses a file that exists, and is not as `write_summary` left it."""
    checksums = _checksums_of(path)
    ours = checksums.read_text().split() if checksums.exists() else []
    if path.exists() and _checksum(path.read_bytes()) not in ours:
        raise UserError(
            f"{path} is not as scl-jax wrote it, and is never overwritten.\n"
            "Move it away, or use another --workdir."
        )


def write_summary(path: Path, text: str) -> None:
    """Writes or replaces a file that sums up the runs in a folder, and keeps its checksum.

    By that, a file which a user has written or edited is never replaced. The old summary's
    checksum is kept too, in case the write breaks off.
    """
    check_replaceable(path)
    data = text.encode(errors="backslashreplace")
    versions = [data, path.read_bytes()] if path.exists() else [data]
    _checksums_of(path).parent.mkdir(exist_ok=True)
    write_file(_checksums_of(path), "\n".join(map(_checksum, versions)), replace=True)
    write_file(path, data, replace=True)


def _checksums_of(path: Path) -> Path:
    return path.parent / _CHECKSUMS / f"{path.name}.sha256"


def _checksum(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()
