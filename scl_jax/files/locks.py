"""Keeps two processes from writing one folder, on one host or on several.

The system frees an `flock` however its process ends. Some shared file systems have none. There
the lock is a lease: a file that its holder renews, and that others take over once that stops.
"""

import errno
import fcntl
import logging
import os
import tempfile
from pathlib import Path

import filelock

from scl_jax.core.errors import Busy, UserError

LEASE_SECONDS = 60.0
_RENEWALS = 30  # In the time of one lease.
_CRAY_NOT_SUPPORTED = 524
_NO_FLOCK = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP, errno.ENOTSUP, _CRAY_NOT_SUPPORTED)

logger = logging.getLogger("scl_jax.data")


def locked(folder: Path, refusal: str) -> filelock.AcquireReturnProxy:
    """Holds a folder for one process. Raises `Busy` if a living one has it."""
    path = folder / ".lock"
    if held := _attempt(_lock_at(path), path):
        return held
    raise Busy(refusal)


def waiting_for(path: Path) -> filelock.AcquireReturnProxy:
    """Holds the lock in a file, as soon as no living process has it."""
    lock = _lock_at(path)
    if held := _attempt(lock, path):
        return held
    logger.info("Waiting for another process that is writing %s", path.parent)
    return lock.acquire()


def _lock_at(path: Path) -> filelock.BaseFileLock:
    if _has_flock(path.parent):
        return filelock.FileLock(path)
    return filelock.SoftFileLease(
        path,
        lease_duration=LEASE_SECONDS,
        heartbeat_interval=LEASE_SECONDS / _RENEWALS,
        on_compromise=_stop_if_taken_over,
    )


def _has_flock(folder: Path) -> bool:
    try:
        with tempfile.TemporaryFile(dir=folder) as probe:
            fcntl.flock(probe, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        return error.errno not in _NO_FLOCK  # Taking the lock reports any other, with its path.
    return True


def _attempt(lock: filelock.BaseFileLock, path: Path) -> filelock.AcquireReturnProxy | None:
    """Takes a lock, unless its holder is alive. The holder of a lease is alive if it renews it."""
    try:
        return lock.acquire(timeout=0)
    except filelock.Timeout:
        if isinstance(lock, filelock.FileLock):
            return None
    logger.info("Watching whether the process that holds %s is still alive.", path)
    seen = _renewed_at(path)

    def is_renewed() -> bool:
        return _renewed_at(path) not in (seen, None)

    try:
        return lock.acquire(timeout=2 * LEASE_SECONDS, cancel_check=is_renewed)
    except filelock.Timeout:
        if is_renewed():
            return None
    raise UserError(
        f"{path} was left by a process that gives no sign of life, perhaps on another host.\n"
        "If that process has ended, delete the file, and run the same command again."
    )


def _renewed_at(path: Path) -> int | None:
    try:
        with path.open("rb") as file:  # NFS refreshes a file's times when it is opened.
            return os.fstat(file.fileno()).st_mtime_ns
    except FileNotFoundError:
        return None


def _stop_if_taken_over(loss: "filelock.LeaseCompromise") -> None:
    """Ends a process that wakes from a suspension, before it spoils its successor's work."""
    if loss.reason == "owner-changed":
        logger.error("Another process took %s while this one was suspended.", loss.lock_file)
        os._exit(2)
