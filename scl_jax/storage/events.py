"""TensorBoard's file of events. Each record is a length and a message, both with checksums."""

import struct
import time
from collections import Counter
from collections.abc import Iterable, Mapping

from tensorboardX.proto.event_pb2 import Event, SessionLog
from tensorboardX.record_writer import masked_crc32c
from tensorboardX.summary import scalar

_LENGTH, _CHECKSUM = struct.Struct("<Q"), struct.Struct("<I")
_YEAR_2000 = 946_684_800  # The first release wrote the seconds since a run's start instead.


def first_record() -> bytes:
    """Returns what a file begins with."""
    return _record(Event(wall_time=time.time(), file_version="brain.Event:2"))


def restart_at(step: int) -> bytes:
    """Returns what makes TensorBoard forget all that it has read of this step and later ones."""
    event = Event(wall_time=time.time(), step=step, session_log=SessionLog(status=SessionLog.START))
    return _record(event) * 2  # It takes the first that it meets for the start of the run.


def records_of(row: Mapping[str, float], when: float) -> bytes:
    """Returns a record for each number of a row, dated in seconds since 1970."""
    summaries = (scalar(name, row[name]) for name in sorted(row.keys() - {"step"}))
    return b"".join(_record(Event(wall_time=when, step=row["step"], summary=x)) for x in summaries)


def read_events(data: bytes) -> tuple[list[Event], bool]:
    """Returns a file's events up to any damage, and whether a reader gets to the end of it."""
    events, place = [], 0
    while (start := place + _LENGTH.size + _CHECKSUM.size) <= len(data):
        end = start + _LENGTH.unpack_from(data, place)[0]
        message = data[start:end]
        if data[place : end + _CHECKSUM.size] != _framed(message):
            break
        events.append(Event.FromString(message))
        place = end + _CHECKSUM.size
    return events, bool(events) and place == len(data)


def numbers_shown(events: Iterable[Event]) -> Counter[int]:
    """Returns how many rightly dated numbers TensorBoard has for each step."""
    counts: Counter[int] = Counter()
    for event in events:
        if event.session_log.status == SessionLog.START:
            counts = Counter({step: n for step, n in counts.items() if step < event.step})
        elif event.wall_time > _YEAR_2000:
            counts[event.step] += len(event.summary.value)
    return counts


def _record(event: Event) -> bytes:
    return _framed(event.SerializeToString())


def _framed(message: bytes) -> bytes:
    parts = _LENGTH.pack(len(message)), message
    return b"".join(part + _CHECKSUM.pack(masked_crc32c(part)) for part in parts)
