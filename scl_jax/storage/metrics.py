"""A run's curves, as JSON Lines and as TensorBoard events."""

import contextlib
import json
import logging
import os
from collections.abc import Mapping
from pathlib import Path

from tensorboardX.proto import event_pb2
from tensorboardX.record_writer import RecordWriter
from tensorboardX.summary import scalar

_ROWS, _EVENTS = "metrics.jsonl", "events.out.tfevents.scl-jax"

logger = logging.getLogger(__name__)


def has_log(folder: Path) -> bool:
    """Returns whether a run of scl-jax has ever logged here."""
    return (folder / _EVENTS).exists()


def read_rows(folder: Path) -> list[dict[str, float]]:
    """Returns the rows that a run has logged so far."""
    return [json.loads(line) for line in _whole_lines(folder)]


def _whole_lines(folder: Path) -> list[bytes]:
    """Returns the lines up to one that is unfinished or damaged."""
    path = folder / _ROWS
    data = path.read_bytes() if path.exists() else b""
    lines = [line for line in data.splitlines(keepends=True) if line.endswith(b"\n")]
    for index, line in enumerate(lines):
        try:
            json.loads(line)
        except ValueError:
            logger.warning("%s is damaged at line %d. The rest is left out.", path, index + 1)
            return lines[:index]
    return lines


class MetricsLog:
    """Appends one row for each logged step.

    Args:
      folder: The run folder.
      step: Where the run starts. Later rows are from steps that no checkpoint kept, and go.
    """

    def __init__(self, folder: Path, step: int) -> None:
        kept = [line for line in _whole_lines(folder) if json.loads(line)["step"] <= step]
        logged = json.loads(kept[-1])["step"] if kept else 0
        if logged < step:
            logger.warning("The curves in %s lack steps %d to %d.", folder, logged + 1, step)
        self._rows = (folder / _ROWS).open("ab")
        self._rows.truncate(sum(map(len, kept)))
        # The events are written here and now: a background thread would hide a full disk.
        self._events = RecordWriter(str(folder / _EVENTS))
        self._events.write(event_pb2.Event(file_version="brain.Event:2").SerializeToString())
        for line in kept:
            self._write_events(json.loads(line))

    def write(self, row: Mapping[str, float]) -> None:
        """Appends a row that has a `step`."""
        self._rows.write(json.dumps(row).encode() + b"\n")
        self._rows.flush()
        self._write_events(row)
        self._events.flush()

    def sync(self) -> None:
        """Makes sure that the rows are on disk before a checkpoint that follows them is."""
        os.fsync(self._rows.fileno())

    def close(self) -> None:
        """Closes both files. Every row was flushed, so a fault here has already been raised."""
        for file in (self._rows, self._events):
            with contextlib.suppress(OSError):
                file.close()

    def _write_events(self, row: Mapping[str, float]) -> None:
        for name in row.keys() - {"step"}:
            summary = scalar(name, row[name])
            event = event_pb2.Event(wall_time=row["seconds"], step=row["step"], summary=summary)
            self._events.write(event.SerializeToString())
