"""Reads the two documents of a run folder: its record, `config.json`, and its results."""

import logging
from pathlib import Path
from typing import Any

from scl_jax.core.errors import UserError, check_format_version
from scl_jax.files.documents import NUMBER, Damaged, check_form, parse_json, read_json

FORMAT_VERSION = 1
RECORD, RESULTS, PREDICTIONS = "config.json", "results.json", "predictions.csv"
OTHER_TESTS = "other_tests.json"  # An experiment adds it.
TRAINED_ON = "trained_on.json"  # The training sets of the run, and of the weights it began with.
SWEEP = "sweep.json"  # Beside the runs of a sweep.

# The forms of what a run folder and a file of weights both record.
CODE = {"python": str, "digests": {"*": str}}
ASSETS = {"data?": str, "geometry?": {"*": int}, "vocabulary?": {"kind": str, "tokens": list}}
_TRAINING_SET = {"name": str, "fingerprint": str, "side?": (int, type(None))}
_TRAINING_SET |= {"generator?": (dict, type(None)), "questions?": str, "withheld?": list}
_DATA = {"name": str, "origin": str, "source": str}
_RECORD = {
    "config": {"model": {"name": str}, "data": {"image_size": int}, "train": dict},
    "data": _DATA | {"fingerprint": str, "traits?": list},
    "steps": int,
    "assets?": ASSETS,
    "code?": CODE,
    "optimizer_code?": {"python": str, "digest": str},
    "precisions?": list,
    "loop?": {"python": str, "digest": str},
}
_REPORT = {"count?": int, "accuracy?": NUMBER, "by_layout?": {"*": {"accuracy": NUMBER}}}
_RESULTS = {"val": _REPORT, "test": _REPORT, "data": _DATA, "steps?": int, "criterion?": str}

logger = logging.getLogger(__name__)


def read_record(folder: Path) -> dict[str, Any]:
    """Returns `config.json`: the resolved `config`, the `data` and the planned `steps`."""
    try:
        return _checked(read_json(folder / RECORD), folder / RECORD)
    except FileNotFoundError:
        seeds, chosen = seed_folders(folder), chosen_runs(folder)
        hint = f" Name one of its seeds, such as {seeds[0]}." if seeds else ""
        hint = f" The run that its sweep chose is {chosen[0]}." if chosen else hint
        raise UserError(f"{folder} is not a run folder: it has no config.json.{hint}") from None


def parse_record(text: str, where: Path) -> dict[str, Any]:
    """Does the same for the copy in a checkpoint."""
    return _checked(parse_json(text, where), where)


def read_results(folder: Path) -> dict[str, Any] | None:
    """Returns `results.json`, if the run has finished."""
    try:
        return sound_results(folder)
    except Damaged as error:
        logger.warning("%s The command that trained it will make it again.", error)
        return None


def sound_results(folder: Path) -> dict[str, Any] | None:
    """Does the same, but refuses results that are damaged."""
    if not (path := folder / RESULTS).exists():
        return None
    results = read_json(path, _RESULTS)
    measure = {results.get("criterion", "accuracy"): NUMBER}
    check_form(results, {"val": measure, "test": measure}, path)
    return results


def read_training_sets(folder: Path) -> list[Any] | None:
    """Returns what a run was trained on, or None if that is not recorded."""
    if not (path := folder / TRAINED_ON).exists():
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
    best = read_json(folder / SWEEP, {"best": (dict, type(None))})["best"]
    if best is None:
        raise UserError(f"The sweep in {folder} has chosen no run yet. Run its command again.")
    check_form(best, {"folders": list}, folder / SWEEP)
    return [folder / str(name) for name in best["folders"]]


def _checked(record: dict[str, Any], where: Path) -> dict[str, Any]:
    check_format_version(record.get("format_version"), FORMAT_VERSION, where)
    check_form(record, _RECORD, where)
    return record
