"""A run's curves, as JSON Lines and as TensorBoard events."""

import json
import os
from collections.abc import Mapping
from pathlib import Path

from tensorboardX.proto import event_pb2
from tensorboardX.record_writer import RecordWriter
from tensorboardX.summary import scalar

_EVENTS = "events.out.tfevents.scl-jax"


class MetricsLog:
    """Appends one row for each logged step.

    Args:
      folder: The run folder.
      step: Where the run starts. Later rows are from steps that no checkpoint kept, and go.
    """

    def __init__(self, folder: Path, step: int) -> None:
        path = folder / "metrics.jsonl"
        lines = path.read_bytes().splitlines(keepends=True) if path.exists() else []
        kept = [line for line in lines if line.endswith(b"\n") and json.loads(line)["step"] <= step]
        self._rows = path.open("ab", buffering=0)
        self._rows.truncate(sum(map(len, kept)))
        # The events are written here and now: a background thread would hide a full disk.
        self._events = RecordWriter(str(folder / _EVENTS))
        self._events.write(event_pb2.Event(file_version="brain.Event:2").SerializeToString())
        for line in kept:
            self._write_events(json.loads(line))

    def write(self, row: Mapping[str, float]) -> None:
        """Appends a row that has a `step`."""
        self._rows.write(json.dumps(row).encode() + b"\n")
        self._write_events(row)
        self._events.flush()

    def sync(self) -> None:
        """Makes sure that the rows are on disk before a checkpoint that follows them is."""
        os.fsync(self._rows.fileno())

    def close(self) -> None:
        """Closes both files."""
        self._rows.close()
        self._events.close()

    def _write_events(self, row: Mapping[str, float]) -> None:
        for name in row.keys() - {"step"}:
            summary = scalar(name, row[name])
            event = event_pb2.Event(wall_time=row["seconds"], step=row["step"], summary=summary)
            self._events.write(event.SerializeToString())
