"""How much of the host's memory this process may use, and giving back what it does not."""

import ctypes
import platform
from collections.abc import Iterator
from pathlib import Path

import psutil

_MEMBERSHIPS = Path("/proc/self/cgroup")
_CGROUPS = Path("/sys/fs/cgroup")
_SLACK = 1 << 28  # Bytes.


class Trimmer:
    """Is called between steps, and gives freed memory back if the process has grown.

    glibc, told to keep freed memory, now and then fails to reuse a step's large aligned buffer,
    and takes another. Each would stay to the end of the run.
    """

    def __init__(self) -> None:
        # The bytes that the steps need. It is 0 at first, so that the first call trims.
        self._usual: int | None = 0

    def __call__(self) -> None:
        held = psutil.Process().memory_info().rss
        if self._usual is None:
            self._usual = held
        elif held > self._usual + _SLACK and platform.libc_ver()[0] == "glibc":
            ctypes.CDLL(None).malloc_trim(0)
            self._usual = None  # The next steps show what they need.


def host_memory() -> int:
    """Returns the machine's bytes, or fewer in a container or a Slurm job that limits them."""
    return min([psutil.virtual_memory().total, *_cgroup_limits()])


def _cgroup_limits() -> Iterator[int]:
    """A process is bound by its own control group, and by each one above that."""
    lines = _MEMBERSHIPS.read_text().splitlines() if _MEMBERSHIPS.exists() else []
    for _, controllers, group in (line.split(":", 2) for line in lines):
        if not controllers:  # Version 2.
            root, name = _CGROUPS, "memory.max"
        elif "memory" in controllers.split(","):
            root, name = _CGROUPS / controllers, "memory.limit_in_bytes"
        else:
            continue
        own = Path(group.lstrip("/"))
        for folder in (own, *own.parents):
            try:
                yield int((root / folder / name).read_text())
            except (OSError, ValueError):  # It is out of sight, or says "max".
                continue
