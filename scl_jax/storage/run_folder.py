"""A run's folder: whether a command may go on with it, and what must then be made again."""

import contextlib
import dataclasses
import json
import logging
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from scl_jax.core.errors import UserError
from scl_jax.core.user_code import PYTHON
from scl_jax.files import locks, writing
from scl_jax.files.documents import Damaged
from scl_jax.models.optimizers import optimizer_code
from scl_jax.models.registry import changed_code, find_model
from scl_jax.settings import DataSettings, Settings, TrainSettings, flatten
from scl_jax.storage import checkpoints, metrics
from scl_jax.storage.migrations import DEFAULTS_REVISION, first_defaults, is_only_redrawn
from scl_jax.storage.run_files import (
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
from scl_jax.storage.weights import Weights

# These may differ when a run resumes. The data and the first weights are compared by digests.
_FREE = (
    *("data.source", "data.dir", "data.workers", "data.placement", "data.skip_bad_files"),
    *("train.log_every", "train.checkpoint_every", "train.precision", "machine.", "seeds"),
    *("train.steps", "train.epochs", "train.most_epochs", "train.track_composition", "data.regime"),
    "train.init_from",
)
_LENGTH = ("steps", "epochs", "most_epochs")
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
        settings["data"]["source"] = str(writing.local_path(config.data.source))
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
    # A setting that the run left unset, or that did not exist yet, had its default.
    usual = {"data": vars(DataSettings()), "train": vars(TrainSettings())}
    usual["model"] = model.settings | first_defaults(settings["model"]["name"])
    old, new = binding_settings(record["config"]), binding_settings(settings)
    for name, default in binding_settings(usual).items():
        if old.get(name) is None and default is not None:
            old[name] = default
    for name in sorted(old.keys() & new.keys(), key=lambda name: (name != "model.name", name)):
        if old[name] != new[name]:
            raise UserError(
                f"{folder} was made with {name}={old[name]}, not {new[name]}.\n"
                "Repeat its settings to resume it, or use another --workdir."
            )
    changed, optimizer = changed_code(record.get("code"), model), new.get("train.optimizer")
    then = record.get("optimizer_code", {})
    if then.get("python") == PYTHON and then != optimizer_code(optimizer):
        changed.append(f"the optimiser {optimizer}")
    if changed:
        raise UserError(
            f"The code of {', '.join(changed)} has changed since {folder} was made.\n"
            "Undo the edit to resume it, or use another --workdir."
        )
    return record


def begin(
    folder: Path,
    settings: Mapping[str, Any],
    data: Mapping[str, Any],
    steps: int,
    assets: Mapping[str, Any],
    precision: str = "float32",
    start: str = "",
    loop: str = "",
) -> None:
    """Records a new run, or checks that an old one can go on to so many steps.

    A synced drive may hold each file as of another moment. The newest sound checkpoint
    decides where the run stands, and the other files are brought into line with it.

    Args:
      folder: The run's.
      settings: All of them, resolved.
      data: As a dataset describes itself.
      steps: The length of the run.
      assets: The dataset's.
      precision: The one that will really run.
      start: The digest of the weights of `train.init_from`, if it is set.
      loop: The digest of a user's own loop. Ours has none.
    """
    model, precisions = find_model(settings["model"]["name"]), [precision]
    if record := check_settings(folder, settings):
        _check_data(folder, record, data, assets)
        if record.get("start", "") != start:
            then = record["config"]["train"].get("init_from") or "none"
            raise UserError(
                f"{folder} started from other weights than those of train.init_from now "
                f"(then: {then}). {_ANOTHER}"
            )
        if model.code["digests"] and record.get("code", {}).get("python") != PYTHON:
            logger.warning("Cannot tell whether your code has changed since %s was made.", folder)
        _check_loop(folder, record, loop)
        reached = _follow_checkpoint(folder, steps)
        precisions = record.get("precisions", []) if reached else []
        if reached < steps:
            precisions = list(dict.fromkeys([*precisions, precision]))
        elif record["config"]["train"].get("precision") != settings["train"]["precision"]:
            _check_precision(folder, precisions, precision)
        if steps != record["steps"]:
            logger.info("Changing the run's length from %d to %d steps.", record["steps"], steps)
        if _record_in(folder) is None:
            logger.warning("%s is lost or damaged, and is written again.", folder / RECORD)
    new = {"format_version": FORMAT_VERSION, "config": settings, "data": data, "steps": steps}
    new |= {"assets": assets} if assets else {}
    new |= {"start": start} if start else {}
    new |= {"code": model.code, "precisions": precisions}
    new |= {"loop": {"python": PYTHON, "digest": loop}}
    new |= {"defaults": record.get("defaults", 1) if record else DEFAULTS_REVISION}
    if code := optimizer_code(settings["train"].get("optimizer")):
        new["optimizer_code"] = code
    # A file that is left alone cannot be caught half uploaded.
    if _record_in(folder) != json.loads(json.dumps(new)):
        writing.write_json(folder / RECORD, new)


def finished_step(folder: Path, settings: Mapping[str, Any]) -> int | None:
    """Returns where a run ended, unless it has not, or the settings now give it another length."""
    record, results = _surviving_record(folder), read_results(folder)
    if not record or not results:
        return None
    then, now = record["config"]["train"], settings["train"]
    return results.get("steps") if all(then.get(x) == now[x] for x in _LENGTH) else None


def knows_training_sets(folder: Path) -> bool:
    """Returns whether the folder has a whole record of them."""
    with contextlib.suppress(Damaged):
        return read_training_sets(folder) is not None
    return False


def best_weights(folder: Path) -> Weights:
    """Returns a run's best-validated weights, with its record and results as their card."""
    record = read_record(folder)
    checkpoint = checkpoints.restore(folder / "checkpoints")
    if checkpoint is None:
        raise UserError(f"{folder} has no checkpoint yet.")
    config = record["config"]
    card = {"config": config, "data": record["data"], "step": checkpoint.progress.best_step}
    card |= {"code": record["code"]} if "code" in record else {}
    if (sets := read_training_sets(folder)) is not None:
        card["trained_on"] = sets
    results = read_results(folder)
    if results and results.get("steps") == checkpoint.progress.step:
        card["results"] = results
    side, assets = config["data"]["image_size"], record.get("assets", {})
    return Weights(config["model"], side, checkpoint.best(), card, assets)


def _check_data(
    folder: Path, record: Mapping[str, Any], data: Mapping[str, Any], assets: Mapping[str, Any]
) -> None:
    is_same = record["data"]["fingerprint"] == data["fingerprint"]
    if not (is_same or is_only_redrawn(record, data)):
        raise UserError(
            f"{folder} was trained on other problems than those of data.source now "
            f"(then: {record['data']['source']}). {_ANOTHER}"
        )
    if record.get("assets", {}) != assets:
        raise UserError(f"{folder} had another vocabulary or geometry. {_ANOTHER}")


def _check_loop(folder: Path, record: Mapping[str, Any], digest: str) -> None:
    """A loop that failed before it saved a step may be mended."""
    then = record.get("loop", {"digest": digest})
    has_work = checkpoints.newest_step(folder / "checkpoints") or (folder / RESULTS).exists()
    if then["digest"] == digest or not has_work:
        return
    if not then["digest"] or not digest:
        whose = "a loop of your own" if then["digest"] else "the loop of scl-jax"
        raise UserError(
            f"{folder} was trained by {whose}.\n"
            "To go on from its weights, give it as train.init_from, and use another folder."
        )
    if then["python"] == PYTHON:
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
    if copy := checkpoints.saved_record(folder / "checkpoints"):
        return parse_record(copy, folder / RECORD)
    has_work = any(folder.glob("checkpoints/*")) or (folder / RESULTS).exists()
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
    if not (folder / "checkpoints").exists() and (results := sound_results(folder)):
        if results.get("steps") != steps:  # Its owner has deleted them, and kept the results.
            raise UserError(
                f"{folder} has the results of {results.get('steps')} steps, but no checkpoint "
                f"from which to train {steps}. {_ANOTHER}"
            )
        return steps
    checkpoint = checkpoints.restore(folder / "checkpoints", set_aside_damaged=True)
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
        return sum(piece.count(b"\n") for piece in iter(lambda: file.read(1 << 20), b""))
