"""Orbax checkpoints. Each holds the latest state and the best-validated variables so far.

Keeping both in one checkpoint means that no crash can leave them out of step.

Orbax's `CheckpointManager` does not keep them, since it can save a step again only by deleting it
first. A full disk then costs a run its only checkpoint, as tests/storage/test_crashes.py shows.
"""

import contextlib
import dataclasses
import errno
import hashlib
import logging
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp
from flax import serialization
from flax.traverse_util import flatten_dict, unflatten_dict

from scl_jax.core.errors import UserError, first_line
from scl_jax.files.documents import NUMBER, read_json
from scl_jax.files.paths import plain_path
from scl_jax.storage.run_files import RECORD

_KEEP = 2  # The second is for when the first turns out damaged.
# A synced drive deletes at once but uploads late, so it may have neither of those two whole.
# The first checkpoint of each of the last two periods of this length therefore stays as well.
_PERIOD_SECONDS = 600
_METADATA_BYTES = 1 << 18  # The room that a checkpoint needs beside its arrays.
_ABOUT = {"progress": {"seconds": NUMBER}, "record?": str}

logger = logging.getLogger(__name__)


@dataclasses.dataclass
class Progress:
    """The host's side of a run's state.

    Attributes:
      best_step: Where the best variables are from.
      best_score: Their validation criterion, and minus their loss to break ties. It is empty
        until the first validation.
      seconds: Wall time, over all restarts.
      timed_steps: The steps behind `timed_seconds`, which leaves out compiling and pauses.
    """

    step: int = 0
    loss: float | None = None
    best_step: int = 0
    best_score: tuple[float, ...] = ()
    resumed_from_step: int = 0
    seconds: float = 0.0
    timed_steps: int = 0
    timed_seconds: float = 0.0


@dataclasses.dataclass(frozen=True)
class Checkpoint:
    """Host arrays by path: the training state under `state/`, variables under `best/`."""

    arrays: dict[str, np.ndarray]
    progress: Progress

    @classmethod
    def of(cls, state: Any, best: Any, progress: Progress) -> "Checkpoint":
        """Copies a run's state to the host."""
        tree = serialization.to_state_dict({"state": state, "best": best})
        return cls({k: np.asarray(x) for k, x in flatten_dict(tree, sep="/").items()}, progress)

    def best(self) -> dict[str, Any]:
        """Returns the best-validated variables, or before any validation the latest."""
        return unflatten_dict(self.arrays, sep="/")["best"]

    def state(self, like: Any) -> Any:
        """Returns the training state, in the structure of a new one."""
        flat = flatten_dict(serialization.to_state_dict(like), keep_empty_nodes=True, sep="/")
        for path, new in flat.items():
            if isinstance(new, jax.Array):
                old = self.arrays.get(f"state/{path}")
                if old is None or old.shape != new.shape:
                    raise UserError(f"The checkpoint does not fit this model: see {path}.")
                flat[path] = old
        return serialization.from_state_dict(like, unflatten_dict(flat, sep="/"))

    def digest(self) -> str:
        """Returns a checksum of the arrays."""
        digest = hashlib.sha256()
        for path in sorted(self.arrays):
            digest.update(path.encode() + self.arrays[path].tobytes())
        return digest.hexdigest()


def save(folder: Path, checkpoint: Checkpoint) -> None:
    """Writes a checkpoint whole or not at all, and only then removes old ones."""
    step = checkpoint.progress.step
    about: dict[str, Any] = {
        "progress": dataclasses.asdict(checkpoint.progress),
        "digest": checkpoint.digest(),
    }
    record = folder.parent / RECORD
    if record.exists():  # The copy is for a folder that loses the file.
        about["record"] = record.read_text()
    items = ocp.args.Composite(
        arrays=ocp.args.PyTreeSave(unflatten_dict(checkpoint.arrays, sep="/")),
        about=ocp.args.JsonSave(about),
    )
    size = sum(x.nbytes for x in checkpoint.arrays.values()) + len(about.get("record", ""))
    try:
        folder.mkdir(exist_ok=True)
        _remove_unfinished(folder)
        _check_room(folder, size + _METADATA_BYTES)
        _write(folder, step, items)
    except (OSError, ValueError) as error:
        _remove_unfinished(folder)
        raise cannot_save(folder, step, error) from error
    for old in _outdated(folder):
        # It is renamed first, so that a kill never leaves half a checkpoint under a step's name.
        shutil.rmtree((folder / str(old)).rename(folder / f"{old}.removed-tmp"))


def cannot_save(folder: Path, step: int, error: Exception) -> UserError:
    """Returns the error for a failed write during training."""
    is_full = any(x in str(error) for x in ("RESOURCE_EXHAUSTED", "No space", "quota"))
    cause = "the disk is full" if is_full else first_line(error)
    return UserError(
        f"Cannot save step {step} in {folder}: {cause}.\n"
        "The last checkpoint is intact, and the same command resumes from it."
    )


def restore(folder: Path, set_aside_damaged: bool = False) -> Checkpoint | None:
    """Returns the newest sound checkpoint, or None if the run must start from step 0.

    Args:
      folder: The folder of checkpoints.
      set_aside_damaged: Whether to rename damaged ones, for a run that will save them again.
    """
    steps = _steps(folder)
    for step in reversed(steps):
        try:
            checkpoint = _read(folder / str(step))
        except MemoryError:
            raise
        except Exception as error:  # Orbax and TensorStore raise many kinds.
            logger.warning(
                "The checkpoint %s is damaged (%s).", folder / str(step), type(error).__name__
            )
            continue
        damaged = [later for later in steps if later > step]
        if damaged:
            logger.warning("Falling back to step %d.", step)
        if set_aside_damaged:
            for later in damaged:
                _set_aside(folder, later)
        return checkpoint
    if len(steps) == 1 and set_aside_damaged:
        logger.warning("There is none before it, so training starts again.")
        _set_aside(folder, steps[0])
    elif steps:
        raise UserError(
            f"Every checkpoint in {folder} is damaged.\n"
            "Train in another --workdir, or delete this one to start again."
        )
    return None


def newest_step(folder: Path) -> int:
    """Returns the last step that was saved, or 0."""
    return max(_steps(folder), default=0)


def saved_record(folder: Path) -> str | None:
    """Returns the run's `config.json` as it was at the newest checkpoint that has a copy."""
    copies = (_about(folder, step).get("record") for step in reversed(_steps(folder)))
    return next(filter(None, copies), None)


@contextlib.contextmanager
def _checkpointer() -> Iterator[ocp.Checkpointer]:
    """Every host has the whole state, so each acts alone: one writes, and all read."""
    me = jax.process_index()
    alone = ocp.options.MultiprocessingOptions(primary_host=me, active_processes={me})
    handler = ocp.CompositeCheckpointHandler(
        arrays=ocp.PyTreeCheckpointHandler(multiprocessing_options=alone),
        about=ocp.JsonCheckpointHandler(multiprocessing_options=alone),
        composite_options=ocp.CompositeOptions(multiprocessing_options=alone),
    )
    orbax = logging.getLogger("absl")
    # Its threads log a traceback for each array that fails, and then it raises the error too.
    was_disabled, orbax.disabled = orbax.disabled, True
    try:
        with ocp.Checkpointer(handler, multiprocessing_options=alone) as checkpointer:
            yield checkpointer
    finally:
        orbax.disabled = was_disabled


def _check_room(folder: Path, size: int) -> None:
    disk = shutil.disk_usage(folder)
    if disk.total and disk.free < size:  # Some mounts report no size at all.
        raise OSError(errno.ENOSPC, "No space left on device")


def _write(folder: Path, step: int, items: ocp.args.Composite) -> None:
    """Any checkpoint of the same step stays until the new one is whole."""
    is_again = step in _steps(folder)
    name = f"{step}.new-tmp" if is_again else str(step)
    with _checkpointer() as checkpointer:
        checkpointer.save(plain_path(folder) / name, args=items)
    if is_again:
        (folder / str(step)).rename(folder / f"{step}.removed-tmp")
        (folder / name).rename(folder / str(step))
        _remove_unfinished(folder)


def _read(path: Path) -> Checkpoint:
    with _checkpointer() as checkpointer:
        items = checkpointer.restore(
            plain_path(path.parent) / path.name,
            args=ocp.args.Composite(arrays=ocp.args.PyTreeRestore(), about=ocp.args.JsonRestore()),
        )
    arrays = {key: np.asarray(x) for key, x in flatten_dict(items["arrays"], sep="/").items()}
    checkpoint = Checkpoint(arrays, Progress(**items["about"]["progress"]))
    if checkpoint.digest() != items["about"]["digest"]:
        raise ValueError("wrong checksum")
    return checkpoint


def _steps(folder: Path) -> list[int]:
    return sorted(int(path.name) for path in folder.glob("*") if path.name.isdecimal())


def _about(folder: Path, step: int) -> dict[str, Any]:
    """Reads a checkpoint's JSON alone. If that is damaged it is empty, and `restore` says so."""
    try:
        return read_json(folder / str(step) / "about" / "metadata", _ABOUT)
    except (OSError, ValueError):
        return {}


def _outdated(folder: Path) -> list[int]:
    """Returns the steps that are neither among the newest, nor the first of a recent period."""
    steps = _steps(folder)
    first_of_period: dict[int, int] = {}
    for step in steps:
        seconds = _about(folder, step).get("progress", {}).get("seconds", 0)
        if seconds >= _PERIOD_SECONDS:
            first_of_period.setdefault(int(seconds // _PERIOD_SECONDS), step)
    settled = list(first_of_period.values())[-_KEEP:]
    return [step for step in steps[:-_KEEP] if step not in settled]


def _set_aside(folder: Path, step: int) -> None:
    shutil.rmtree(folder / f"{step}.damaged", ignore_errors=True)
    (folder / str(step)).rename(folder / f"{step}.damaged")


def _remove_unfinished(folder: Path) -> None:
    for path in folder.glob("*-tmp*"):
        shutil.rmtree(path, ignore_errors=True)
