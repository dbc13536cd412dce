"""Ten minutes on a card: does everything work there, and how fast is it?

    python benchmarks/gpu_report.py

The checks of `gpu_checks.py` run in order of importance, each in a process of its own, so that
one that fails or crashes stops no other. Each result is printed and written as it comes. The
exit status is 1 if a check failed, or did not end in time.
"""

import argparse
import concurrent.futures
import contextlib
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import gpu_checks
import loky

from scl_jax.files.paths import without_folders

_CORES_PER_PROCESS = 2
_MOST_AT_ONCE = 6


def run(name: str, flags: argparse.Namespace, seconds: float) -> dict[str, Any]:
    """Runs one check for at most so long. Returns its status and its figures."""
    if seconds <= 0:
        return {"status": "not reached"}
    folder = flags.out / name.replace(":", "-")
    folder.mkdir()
    command = [sys.executable, gpu_checks.__file__, name, folder, "tiny" if flags.tiny else "full"]
    started = time.monotonic()
    with (folder / "log.txt").open("w") as log:
        process = subprocess.Popen(command, stdout=log, stderr=log, start_new_session=True)
        try:
            process.wait(seconds)
        except subprocess.TimeoutExpired:
            return {"status": "timed out", "seconds": round(seconds)}
        finally:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)  # With any processes that it started.
            process.wait()
            _make_shareable(folder)
    result = {"status": "failed", "exit status": process.returncode}
    if (path := folder / gpu_checks.RESULT).exists():
        result = json.loads(path.read_text())
    return result | {"seconds": round(time.monotonic() - started)}


def _make_shareable(folder: Path) -> None:
    """A report is sent to others. Tracebacks and Orbax's checkpoints name the user's folders."""
    shutil.rmtree(folder / "run" / "checkpoints", ignore_errors=True)
    log = folder / "log.txt"
    log.write_text(without_folders(log.read_text(errors="replace")))


def report(names: list[str], flags: argparse.Namespace) -> list[str]:
    """Runs the checks, and returns the names of those that neither passed nor were skipped."""
    total = 60 * flags.minutes
    end = time.monotonic() + total

    def check(name: str) -> bool:
        # No check takes more than half of the time from those after it, if it hangs.
        most = total if name == names[-1] else total / 2
        result = run(name, flags, min(most, end - time.monotonic()))
        with (flags.out / "report.jsonl").open("a") as file:
            file.write(json.dumps({"check": name} | result) + "\n")
        status = result.pop("status")
        figures = "".join(f"\n    {key}: {x}" for key, x in result.items())
        print(f"{name}: {status}{figures}", flush=True)
        return status in ("passed", "skipped")

    at_once = min(max(loky.cpu_count() // _CORES_PER_PROCESS, 1), _MOST_AT_ONCE)
    verdicts: dict[str, concurrent.futures.Future[bool]] = {}
    with concurrent.futures.ThreadPoolExecutor(at_once) as pool:
        for name in names:
            is_timed = not name.startswith("model:")
            if is_timed:  # It needs the card to itself.
                concurrent.futures.wait(verdicts.values())
            verdicts[name] = pool.submit(check, name)
            if is_timed:
                verdicts[name].result()
    return [name for name, verdict in verdicts.items() if not verdict.result()]


def main() -> int:
    """Writes the report."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=time.strftime("runs/gpu-report-%m%d-%H%M%S"))
    parser.add_argument("--minutes", type=float, default=10, help="for all checks together")
    parser.add_argument("--only", nargs="+", choices=gpu_checks.CHECKS, metavar="CHECK")
    parser.add_argument("--tiny", action="store_true", help="rehearse at a size for a CPU")
    flags = parser.parse_args()
    if flags.out.exists() and any(flags.out.iterdir()):
        parser.error(f"{flags.out} is not empty")
    flags.out.mkdir(parents=True, exist_ok=True)
    names = [name for name in gpu_checks.CHECKS if not flags.only or name in flags.only]
    left = report(names, flags)
    print(f"The report and each check's log are in {flags.out}.")
    if left:
        print("To try the rest again, add --only", *left)
    return 1 if left else 0


if __name__ == "__main__":
    sys.exit(main())
