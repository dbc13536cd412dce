"""TensorBoard's file of events. Each record is a length and a message, both with checksums."""

import struct
import time
from collections.abc import Mapping

from google.protobuf.message import DecodeError
from tensorboardX.proto.event_pb2 import Event
from tensorboardX.record_writer import masked_crc32c
from tensorboardX.summary import scalar

_LENGTH, _CHECKSUM = struct.Struct("<Q"), struct.Struct("<I")
_YEAR_2000 = 946_684_800  # The first release wrote the seconds since a run's start instead.


def first_record() -> bytes:
    """Returns what a file begins with."""
    return _record(Event(wall_time=time.time(), file_version="brain.Event:2"))


def records_of(row: Mapping[str, float], when: float) -> bytes:
    """Returns a record for each number of a row, dated in seconds since 1970."""
    summaries = (scalar(name, row[name]) for name in sorted(row.keys() - {"step"}))
    return b"".join(_record(Event(wall_time=when, step=row["step"], summary=x)) for x in summaries)


def dates_in(data: bytes) -> dict[int, float]:
    """Returns when each step was logged, as far as a file is whole."""
    dates, place = {}, 0
    while (start := place + _LENGTH.size + _CHECKSUM.size) <= len(data):
        end = start + _LENGTH.unpack_from(data, place)[0]
        try:
            event = Event.FromString(data[start:end])
        except DecodeError:
            break
        if event.wall_time > _YEAR_2000:
            dates[event.step] = event.wall_time
        place = end + _CHECKSUM.size
    return dates


def _record(event: Event) -> bytes:
    message = event.SerializeToString()
    parts = _LENGTH.pack(len(message)), message
    return b"".join(part + _CHECKSUM.pack(masked_crc32c(part)) for part in parts)
