"""Runs a command, and reports its wall time and the peak memory of all its processes.

python benchmarks/measure.py python -m scl_jax.main prepare --config=configs/raven.py
"""

import contextlib
import dataclasses
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence

import psutil


@dataclasses.dataclass(frozen=True)
class Measurement:
    """`gigabytes` sums the resident sets, so it counts shared pages more than once."""

    seconds: float
    gigabytes: float
    status: int


def measure(command: Sequence[str], env: Mapping[str, str] | None = None) -> Measurement:
    """Runs a command, sampling its memory five times a second."""
    start, peak = time.perf_counter(), 0
    process = psutil.Popen(command, env=env)
    while process.poll() is None:
        with contextlib.suppress(psutil.Error):
            family = [process, *process.children(recursive=True)]
            peak = max(peak, sum(member.memory_info().rss for member in family))
        with contextlib.suppress(psutil.TimeoutExpired, subprocess.TimeoutExpired):
            process.wait(0.2)
    return Measurement(time.perf_counter() - start, peak / 1e9, process.returncode)


if __name__ == "__main__":
    result = measure(sys.argv[1:])
    print(f"{result.seconds:.1f} s, peak memory {result.gigabytes:.2f} GB", file=sys.stderr)
    sys.exit(result.status)
