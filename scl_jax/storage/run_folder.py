"""Decides whether a command may go on with a run folder, and what it must then make again."""

import contextlib
import dataclasses
import json
import logging
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from scl_jax.core.errors import UserError
from scl_jax.core.user_code import PYTHON
from scl_jax.data.registry import find_dataset
from scl_jax.files import locks, writing
from scl_jax.files.documents import Damaged
from scl_jax.files.paths import local_path
from scl_jax.models.registry import changed_code, find_model, optimizer_code
from scl_jax.settings import Settings, TrainSettings, flatten
from scl_jax.storage import checkpoints, metrics, migrations
from scl_jax.storage.run_files import (
    CHECKPOINTS,
    FORMAT_VERSION,
    OTHER_TESTS,
    PREDICTIONS,
    RECORD,
    RESULTS,
    TRAINED_ON,
    parse_record,
    read_record,
    read_results,
    read_training_sets,
    sound_results,
)

# These may differ when a run resumes. The data and the first weights are compared by digests.
_LENGTH = ("steps", "epochs", "most_epochs")
_FREE_OF_DATA = ("source", "regime", "dir", "workers", "placement", "skip_bad_files")
_FREE_OF_TRAIN = ("init_from", "precision", "log_every", "checkpoint_every", "track_composition")
_FREE = (
    "seeds",
    "machine.",
    *(f"data.{name}" for name in _FREE_OF_DATA),
    *(f"train.{name}" for name in _FREE_OF_TRAIN + _LENGTH),
)
# A folder that holds only these has no work to keep.
_LITTER = (".lock", ".DS_Store", RECORD, f"{RECORD}.tmp", TRAINED_ON)
_ANOTHER = "Use another --workdir."

logger = logging.getLogger(__name__)


@contextlib.contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Holds a folder for one run."""
    folder.mkdir(parents=True, exist_ok=True)
    with locks.locked(folder, f"Another run is using {folder}. Stop it, or use another --workdir."):
        yield


def recorded_settings(config: Settings, seed: int) -> dict[str, Any]:
    """Returns the settings of one seed's run, as its folder has them."""
    settings: dict[str, Any] = dataclasses.asdict(config) | {"seed": seed, "seeds": ()}
    if config.data.source:
        settings["data"]["source"] = str(local_path(config.data.source))
    return settings


def binding_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Returns, by dotted name and as JSON has them, the settings that a resumed run must keep."""
    flat = flatten(json.loads(json.dumps(settings)))
    return {name: value for name, value in flat if not name.startswith(_FREE)}


def check_settings(folder: Path, settings: Mapping[str, Any]) -> dict[str, Any] | None:
    """Returns a folder's record, or None if it is new. Refuses one made for anything else."""
    record = _surviving_record(folder)
    if record is None:
        return None
    model = find_model(settings["model"]["name"])
    data = find_dataset(settings["data"]["name"]).settings
    defaults = binding_settings(
        {"data": data, "train": vars(TrainSettings()), "model": model.settings}
    )
    old = migrations.completed_settings(binding_settings(record["config"]), defaults)
    new = binding_settings(settings)
    # Another model's name comes first, since it explains every other difference.
    for name in ("model.name", *sorted(old.keys() & new.keys())):
        if old[name] != new[name]:
            raise UserError(
                f"{folder} was made with {name}={old[name]}, not {new[name]}.\n"
                "Repeat its settings to resume it, or use another --workdir."
            )
    changed, optimizer = changed_code(record["code"], model), new.get("train.optimizer")
    then = record.get("optimizer_code", {})
    if then.get("python") == PYTHON and then != optimizer_code(optimizer):
        changed.append(f"the optimiser {optimizer}")
    if changed:
        raise UserError(
            f"The code of {', '.join(changed)} has changed since {folder} was made.\n"
            "Undo the edit to resume it, or use another --workdir."
        )
    return record


def new_record(
    settings: Mapping[str, Any],
    data: Mapping[str, Any],
    steps: int,
    assets: Mapping[str, Any],
    start: str,
    loop: str,
) -> dict[str, Any]:
    """Returns the `config.json` of a run, without what `begin` adds of its history.

    Args:
      settings: All of them, as `recorded_settings` returns them.
      data: What the dataset says of itself.
      steps: The length of the run.
      assets: What the model takes from the dataset, such as a vocabulary.
      start: The digest of the weights of `train.init_from`, if it is set.
      loop: The digest of a user's own loop. Ours has none.
    """
    optional = {
        "assets": assets,
        "start": start,
        "optimizer_code": optimizer_code(settings["train"]["optimizer"]),
    }
    return {
        "format_version": FORMAT_VERSION,
        "config": settings,
        "data": data,
        "steps": steps,
        "code": find_model(settings["model"]["name"]).code,
        "loop": {"python": PYTHON, "digest": loop},
        **{key: value for key, value in optional.items() if value},
    }


def begin(folder: Path, new: Mapping[str, Any], precision: str) -> None:
    """Records a new run, or checks that the folder's run can go on as the `new` record has it.

    A synced drive may hold each file as of another moment. The newest sound checkpoint
    decides where the run stands, and the other files are brought into line with it. Results
    and predictions that are partial or ahead of it are made again, later rows of the curves are
    dropped, and a partial `config.json` is written again from the checkpoint's copy.

    Args:
      folder: The run folder.
      new: What `new_record` returns.
      precision: The one that will really run.
    """
    history = {"precisions": [precision], "defaults": migrations.DEFAULTS_REVISION}
    if old := check_settings(folder, new["config"]):
        _check_inputs(folder, old, new)
        if new["code"]["digests"] and old["code"]["python"] != PYTHON:
            logger.warning("Cannot tell whether your code has changed since %s was made.", folder)
        _check_loop(folder, old["loop"], new["loop"])
        reached = _follow_checkpoint(folder, new["steps"])
        precisions = old["precisions"] if reached else []
        if reached < new["steps"]:
            precisions = list(dict.fromkeys([*precisions, precision]))
        elif old["config"]["train"].get("precision") != new["config"]["train"]["precision"]:
            _check_precision(folder, precisions, precision)
        history = {"precisions": precisions, "defaults": old["defaults"]}
        if new["steps"] != old["steps"]:
            logger.info(
                "Changing the run's length from %d to %d steps.", old["steps"], new["steps"]
            )
        if _record_in(folder) is None:
            logger.warning("%s is lost or damaged, and is written again.", folder / RECORD)
    record = {**new, **history}
    # A file that is left alone cannot be caught half uploaded.
    if _record_in(folder) != json.loads(json.dumps(record)):
        writing.write_json(folder / RECORD, record)


def finished_step(folder: Path, settings: Mapping[str, Any]) -> int | None:
    """Returns where a run ended, unless it has not, or the settings now give it another length."""
    record, results = _surviving_record(folder), read_results(folder)
    if not record or not results:
        return None
    then, now = record["config"]["train"], settings["train"]
    has_same_length = all(then.get(name) == now[name] for name in _LENGTH)
    return results.get("steps") if has_same_length else None


def knows_training_sets(folder: Path) -> bool:
    """Returns whether the folder has a whole record of what its run learns from."""
    with contextlib.suppress(Damaged):
        return read_training_sets(folder) is not None
    return False


def _check_inputs(folder: Path, old: Mapping[str, Any], new: Mapping[str, Any]) -> None:
    """Refuses other problems, and other first weights."""
    is_same = old["data"]["fingerprint"] == new["data"]["fingerprint"]
    if not (is_same or migrations.is_only_redrawn(old, new["data"])):
        raise UserError(
            f"{folder} was trained on other problems than those of data.source now "
            f"(then: {old['data']['source']}). {_ANOTHER}"
        )
    if old.get("assets", {}) != new.get("assets", {}):
        raise UserError(f"{folder} had another vocabulary or geometry. {_ANOTHER}")
    if old.get("start", "") != new.get("start", ""):
        then = old["config"]["train"].get("init_from") or "none"
        raise UserError(
            f"{folder} started from other weights than those of train.init_from now "
            f"(then: {then}). {_ANOTHER}"
        )


def _check_loop(folder: Path, then: Mapping[str, Any], now: Mapping[str, Any]) -> None:
    """Refuses another loop. One that failed before it saved a step may be mended."""
    has_work = checkpoints.newest_step(folder / CHECKPOINTS) or (folder / RESULTS).exists()
    if then["digest"] in (None, now["digest"]) or not has_work:
        return
    if not then["digest"] or not now["digest"]:
        whose = "a loop of your own" if then["digest"] else "the loop of scl-jax"
        raise UserError(
            f"{folder} was trained by {whose}.\n"
            "To go on from its weights, give it as train.init_from, and use another folder."
        )
    if then["python"] == now["python"]:
        raise UserError(
            f"The code of your loop has changed since {folder} was made.\n"
            "Undo the edit to resume it, or use another folder."
        )
    logger.warning("Cannot tell whether your loop has changed since %s was made.", folder)


def _check_precision(folder: Path, recorded: list[str], wanted: str) -> None:
    """A run that has no steps left would pass for one in the new precision."""
    used = recorded or [(read_results(folder) or {}).get("precision", wanted)]
    if wanted not in used:
        raise UserError(f"{folder} was trained with train.precision={used[-1]}. {_ANOTHER}")


def _record_in(folder: Path) -> dict[str, Any] | None:
    """Returns the record, or None if it is missing or only part of it is there."""
    with contextlib.suppress(Damaged):
        return read_record(folder) if (folder / RECORD).exists() else None
    return None


def _surviving_record(folder: Path) -> dict[str, Any] | None:
    """Returns `config.json`, or else a checkpoint's copy, or None if there is no work to keep."""
    if record := _record_in(folder):
        return record
    if copy := checkpoints.saved_record(folder / CHECKPOINTS):
        return parse_record(copy, folder / RECORD)
    has_work = any(folder.glob(f"{CHECKPOINTS}/*")) or (folder / RESULTS).exists()
    if metrics.has_log(folder) and not has_work:
        return None
    if (folder / RECORD).exists() and (folder / RECORD).stat().st_size:
        return read_record(folder)  # It says what is wrong.
    names = [path.name for path in folder.iterdir()] if folder.exists() else []
    if any(name not in _LITTER and not name.endswith(writing.DRAFT) for name in names):
        raise UserError(f"{folder} is neither empty nor a run folder. {_ANOTHER}")
    return None


def _follow_checkpoint(folder: Path, steps: int) -> int:
    """Returns the step reached. Sets damaged checkpoints aside, and removes outdated results."""
    if not (folder / CHECKPOINTS).exists() and (results := sound_results(folder)):
        if results.get("steps") != steps:  # Its owner has deleted them, and kept the results.
            raise UserError(
                f"{folder} has the results of {results.get('steps')} steps, but no checkpoint "
                f"from which to train {steps}. {_ANOTHER}"
            )
        return steps
    checkpoint = checkpoints.restore(folder / CHECKPOINTS, set_aside_damaged=True)
    reached = checkpoint.progress.step if checkpoint else 0
    if reached > steps:
        raise UserError(
            f"{folder} has reached step {reached}, and train.steps or train.epochs now gives "
            f"{steps}. From there it can only be lengthened. {_ANOTHER}"
        )
    if not _has_current_results(folder, reached, steps):
        for name in (RESULTS, PREDICTIONS, OTHER_TESTS):
            (folder / name).unlink(missing_ok=True)
    return reached


def _has_current_results(folder: Path, reached: int, steps: int) -> bool:
    if (results := read_results(folder)) is None:
        return False
    predictions = folder / PREDICTIONS
    if results.get("steps", 0) > reached:
        fault = "is ahead of the newest sound checkpoint"
    elif predictions.exists() and _lines_in(predictions) <= results["test"].get("count", 0):
        fault = "has only part of its predictions.csv"
    else:
        return results.get("steps") == steps
    logger.warning("%s %s, and will be made again.", folder / RESULTS, fault)
    return False


def _lines_in(path: Path) -> int:
    with path.open("rb") as file:
        return sum(line.endswith(b"\n") for line in file)
