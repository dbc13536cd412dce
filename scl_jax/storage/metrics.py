"""A run's curves: rows of JSON Lines, and the same numbers as events for TensorBoard."""

import contextlib
import io
import json
import logging
import os
import struct
import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from scl_jax.core import limits
from scl_jax.files.documents import NUMBER, Damaged, parse_json
from scl_jax.files.writing import write_file
from scl_jax.storage import migrations

Row = Mapping[str, float]

_ROWS, _EVENTS = "metrics.jsonl", "events.out.tfevents.scl-jax"
_ROW = {"step": int, "seconds": NUMBER, "*": NUMBER}
_SECONDS_PER_FLUSH = 2.0  # A flush of the events waits for the disk, so not every row gets one.
# An event is stored between its length, with a checksum of that, and its own checksum.
_HEADER, _CHECKSUM = struct.Struct("<QI"), struct.Struct("<I")

logger = logging.getLogger(__name__)


def has_log(folder: Path) -> bool:
    """Returns whether a run of scl-jax has ever logged here."""
    return (folder / _EVENTS).exists()


def read_rows(folder: Path) -> list[dict[str, float]]:
    """Returns the rows that a run has logged, up to one that is cut off or damaged."""
    rows, path = [], folder / _ROWS
    for number, line in enumerate(io.BytesIO(_contents(path)), 1):
        if not line.strip():
            continue
        try:
            rows.append(parse_json(line, path, _ROW))
        except Damaged:
            logger.warning("%s is damaged at line %d. The rest is left out.", path, number)
            break
    return rows


class MetricsLog:
    """Appends one row for each logged step.

    Args:
      folder: The run folder.
      step: Where the run starts. Later rows are from steps that no checkpoint kept, and go.
    """

    def __init__(self, folder: Path, step: int) -> None:
        kept = [row for row in read_rows(folder) if row["step"] <= step]
        logged = kept[-1]["step"] if kept else 0
        if logged < step:
            logger.warning("The curves in %s lack steps %d to %d.", folder, logged + 1, step)
        self._events = _Events(folder)
        self._events.catch_up(kept, step)
        write_file(folder / _ROWS, b"".join(map(_line, kept)), replace=True)
        self._rows = (folder / _ROWS).open("ab", buffering=0)

    def write(self, row: Row) -> None:
        """Appends a row that has a `step`."""
        _append(self._rows, _line(row))
        self._events.write(row, time.time())

    def sync(self) -> None:
        """Makes sure that the rows are on disk before a checkpoint that follows them is."""
        os.fsync(self._rows.fileno())
        self._events.flush()

    def close(self) -> None:
        """Closes both files."""
        self._rows.close()
        self._events.close()


class _Events:
    """The file of events that one start of a run writes.

    It uses tensorboardX's `RecordWriter`. Its `SummaryWriter` fails our tests: it writes from a
    thread, where a full disk goes unnoticed, and its files sort before those of stored runs.
    tensorboardX is imported late, since it imports PyTorch where that is installed.
    """

    def __init__(self, folder: Path) -> None:
        from tensorboardX import RecordWriter

        self._folder, self._earlier = folder, sorted(folder.glob(f"{_EVENTS}*"))
        # TensorBoard reads no file past damage, but it does go on to one with a later name.
        name = f"{_EVENTS}.{time.time_ns()}" if self._earlier else _EVENTS
        self._writer = RecordWriter(str((folder / name).absolute()))
        self._add(wall_time=time.time(), file_version="brain.Event:2")
        self.flush()

    def catch_up(self, rows: Sequence[Row], step: int) -> None:
        """Makes TensorBoard show just these rows, of a run that goes on from a step."""
        from tensorboardX.proto.event_pb2 import SessionLog

        shown = self._numbers_shown()
        lacking = [row["step"] for row in rows if shown[row["step"]] < len(row) - 1]
        first = min(lacking, default=step + 1) if rows else 0
        if self._earlier:
            # A start makes TensorBoard forget that step and all later ones. It takes the first
            # that it meets for the start of the whole run, so there are two.
            start = SessionLog(status=SessionLog.START)
            for _ in range(2):
                self._add(wall_time=time.time(), step=first, session_log=start)
        if lacking:
            # Their dates are lost, and are counted back from the last change to the rows.
            began = (self._folder / _ROWS).stat().st_mtime - rows[-1]["seconds"]
            for row in rows:
                if row["step"] >= first:
                    self.write(row, began + row["seconds"])
        self.flush()

    def write(self, row: Row, wall_time: float) -> None:
        """Adds an event for each number of a row."""
        from tensorboardX.summary import scalar

        for name in sorted(row.keys() - {"step"}):
            self._add(wall_time=wall_time, step=row["step"], summary=scalar(name, row[name]))
        if time.monotonic() > self._flushed + _SECONDS_PER_FLUSH:
            self.flush()

    def flush(self) -> None:
        """Puts the events on disk."""
        self._writer.flush()
        self._flushed = time.monotonic()

    def close(self) -> None:
        """Closes the file. What a full disk has no room for, the next start makes from the rows."""
        with contextlib.suppress(OSError):
            self._writer.close()

    def _add(self, **fields: object) -> None:
        from tensorboardX.proto.event_pb2 import Event

        self._writer.write(Event(**fields).SerializeToString())

    def _numbers_shown(self) -> Counter[float]:
        """Returns how many numbers TensorBoard has from the earlier files, for each step."""
        from tensorboardX.proto.event_pb2 import Event, SessionLog

        counts: Counter[float] = Counter()
        for path in self._earlier:
            for event in map(Event.FromString, _sound_records(path)):
                if event.session_log.status == SessionLog.START:
                    counts = Counter({step: n for step, n in counts.items() if step < event.step})
                elif not migrations.is_misdated(event.wall_time):
                    counts[event.step] += len(event.summary.value)
        return counts


def _sound_records(path: Path) -> Iterator[bytes]:
    """Yields the records of a file of events, up to any damage. tensorboardX has no reader."""
    from tensorboardX.record_writer import masked_crc32c

    file = io.BytesIO(_contents(path))
    while len(header := file.read(_HEADER.size)) == _HEADER.size:
        length, checksum = _HEADER.unpack(header)
        if checksum != masked_crc32c(header[: -_CHECKSUM.size]):
            return
        record = file.read(length)
        if file.read(_CHECKSUM.size) != _CHECKSUM.pack(masked_crc32c(record)):
            return
        yield record


def _contents(path: Path) -> bytes:
    if not path.exists():
        return b""
    limits.check_bytes(path, path.stat().st_size, limits.TABLE_BYTES)
    return path.read_bytes()


def _line(row: Row) -> bytes:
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
