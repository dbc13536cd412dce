"""Reads single records from ArrayRecord shards, in any process.

The library has a background thread. A forked process lacks that thread but still refers to its
stack, so it crashes now and then. Such a process therefore starts a fresh one to read for it, which
runs this file. That is also why this file imports nothing of ours.
"""

import contextlib
import functools
import json
import os
import resource
import socket
import subprocess
import sys
import threading
from multiprocessing.connection import Connection
from typing import Any

from array_record.python.array_record_module import ArrayRecordReader

_MOST_OPEN_SHARDS = 160  # Of one reader. A split of PGM has 142.
_READERS = 6  # A run has up to five, and the rest of the process needs a share of the files too.
_FAULTS = (RuntimeError, IndexError, ValueError)
_STARTING = threading.Lock()


class Shards:
    """Keeps as many shards open as the system has room for. A copy opens its own."""

    def __init__(self) -> None:
        allowed = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        most_open = _MOST_OPEN_SHARDS
        if allowed != resource.RLIM_INFINITY:
            most_open = min(most_open, allowed // _READERS)
        self._open = functools.lru_cache(most_open)(_open_shard)
        _first_process()  # This call notes the process, if it is the first.

    def __reduce__(self) -> tuple[Any, ...]:
        return Shards, ()

    def record(self, path: str, index: int) -> bytes:
        """Returns one record. A bad shard raises a RuntimeError, IndexError or ValueError."""
        if os.getpid() != _first_process():
            with _STARTING:
                helper = _helper_of(os.getpid())
            return helper.record(path, index)
        (record,) = self._open(path).read([index])
        return record


class _Helper:
    """A fresh process that reads records. It ends when this one does."""

    def __init__(self) -> None:
        ours, theirs = socket.socketpair()
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", __file__],
                stdin=theirs.fileno(),
                env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))},
                start_new_session=True,  # Ctrl-C is not for it.
            )
        self._connection, self._turn = Connection(ours.detach()), threading.Lock()

    def record(self, path: str, index: int) -> bytes:
        with self._turn:
            self._connection.send_bytes(json.dumps([path, index]).encode())
            record = self._connection.recv_bytes()
        if not record:
            raise RuntimeError(f"Cannot read record {index} of {path}.")
        return record


@functools.cache
def _first_process() -> int:
    """Returns the id of the process that first had shards. A fork of it inherits the answer."""
    return os.getpid()


@functools.cache
def _helper_of(process: int) -> _Helper:
    return _Helper()


def _open_shard(path: str) -> Any:
    """Opens a shard for single records: without read-ahead, and with a small buffer."""
    options = "readahead_buffer_size:0,max_parallelism:0"
    return ArrayRecordReader(path, options, file_reader_buffer_size=1 << 15)


def _serve(connection: Connection) -> None:
    shards = Shards()
    with contextlib.suppress(EOFError, ConnectionError):
        while request := connection.recv_bytes():
            try:
                record = shards.record(*json.loads(request))
            except _FAULTS:
                record = b""
            connection.send_bytes(record)


if __name__ == "__main__":
    _serve(Connection(os.dup(sys.stdin.fileno())))
