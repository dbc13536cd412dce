"""A run's curves, as JSON Lines and as TensorBoard events."""

import io
import json
import logging
import os
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from scl_jax.core import limits
from scl_jax.files.documents import NUMBER, Damaged, parse_json
from scl_jax.files.writing import write_file

_ROWS, _EVENTS = "metrics.jsonl", "events.out.tfevents.scl-jax"
_ROW = {"step": int, "seconds": NUMBER, "*": NUMBER}

logger = logging.getLogger(__name__)


def has_log(folder: Path) -> bool:
    """Returns whether a run of scl-jax has ever logged here."""
    return (folder / _EVENTS).exists()


def read_rows(folder: Path) -> list[dict[str, float]]:
    """Returns the rows that a run has logged, up to one that is cut off or damaged."""
    rows, path = [], folder / _ROWS
    for number, line in enumerate(io.BytesIO(_contents(path)), 1):
        try:
            rows += [parse_json(line, path, _ROW)] if line.strip() else []
        except Damaged:
            logger.warning("%s is damaged at line %d. The rest is left out.", path, number)
            break
    return rows


def _contents(path: Path) -> bytes:
    if not path.exists():
        return b""
    limits.check_bytes(path, path.stat().st_size, limits.TABLE_BYTES)
    return path.read_bytes()


class MetricsLog:
    """Appends one row for each logged step.

    Args:
      folder: The run folder.
      step: Where the run starts. Later rows are from steps that no checkpoint kept, and go.
    """

    def __init__(self, folder: Path, step: int) -> None:
        from scl_jax.storage import events  # tensorboardX imports PyTorch, if it is installed.

        self._records_of = events.records_of
        kept = [row for row in read_rows(folder) if row["step"] <= step]
        if (logged := kept[-1]["step"] if kept else 0) < step:
            logger.warning("The curves in %s lack steps %d to %d.", folder, logged + 1, step)
        events_file, catching_up = _events_to_go_on(folder, kept, step)
        write_file(folder / _ROWS, b"".join(map(_line, kept)), replace=True)
        # The events are written here and now: a background thread would hide a full disk.
        self._rows, self._events = (
            x.open("ab", buffering=0) for x in (folder / _ROWS, events_file)
        )
        _append(self._events, catching_up)

    def write(self, row: Mapping[str, float]) -> None:
        """Appends a row that has a `step`."""
        _append(self._rows, _line(row))
        _append(self._events, self._records_of(row, time.time()))

    def sync(self) -> None:
        """Makes sure that the rows are on disk before a checkpoint that follows them is."""
        os.fsync(self._rows.fileno())

    def close(self) -> None:
        """Closes both files."""
        self._rows.close()
        self._events.close()


def _events_to_go_on(
    folder: Path, kept: Sequence[Mapping[str, float]], step: int
) -> tuple[Path, bytes]:
    """Returns the file to append to, and the records that bring it into line with the rows.

    TensorBoard holds a file open, and so would not see one that took its place. Nor does it read
    past damage, but it does go on to a file with a later name.
    """
    from scl_jax.storage import events

    paths, earlier, is_whole = sorted(folder.glob(f"{_EVENTS}*")), [], False
    for path in paths:
        own, is_whole = events.read_events(_contents(path))
        earlier += own
    if not is_whole:
        paths.append(folder / (f"{_EVENTS}.{time.time_ns()}" if paths else _EVENTS))
        write_file(paths[-1], events.first_record())
    shown = events.numbers_shown(earlier)
    lacking = [int(row["step"]) for row in kept if shown[int(row["step"])] < len(row) - 1]
    restart = min(lacking, default=step + 1 if kept else 0)
    # Where a date is lost, count back from the last change to the rows.
    began = (folder / _ROWS).stat().st_mtime - kept[-1]["seconds"] if kept else 0
    again = [events.records_of(x, began + x["seconds"]) for x in kept if x["step"] >= restart]
    forgetting = events.restart_at(restart) if earlier else b""
    return paths[-1], forgetting + b"".join(again)


def _line(row: Mapping[str, float]) -> bytes:
    return json.dumps(row).encode() + b"\n"


def _append(file: io.FileIO, data: bytes) -> None:
    """Adds all of the bytes, or none."""
    length = file.tell()
    try:
        while data:
            data = data[file.write(data) :]
    except OSError:
        file.truncate(length)
        raise
