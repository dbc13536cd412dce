"""Runs jobs on several cores, in order and in bounded memory."""

import collections
import os
import signal
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from multiprocessing import resource_tracker
from typing import Any, TypeVar

import cv2
import loky
import threadpoolctl

Job = TypeVar("Job")
Result = TypeVar("Result")

# A terminal and Slurm signal every process. The parent needs its workers until it has saved.
_STOPS = (signal.SIGINT, signal.SIGTERM)
# Otherwise glibc hands each problem's buffers back to the system, and faults them in again.
_KEEP_FREED_MEMORY = {
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(64 << 20),
}


def worker_count(requested: int, worthwhile: int) -> int:
    """Returns `requested`, or if that is 0, all cores that the work is worth starting."""
    return requested or max(1, min(loky.cpu_count(), worthwhile))


def parallel_map(
    function: Callable[[Job], Result],
    jobs: Iterable[Job],
    workers: int,
    use_threads: bool = False,
    ahead: int = 2,
) -> Iterator[Result]:
    """Like `map`, with at most `ahead` jobs in flight for each worker process or thread."""
    if workers == 1:
        yield from map(function, jobs)
        return
    pool: Any = ThreadPoolExecutor(workers) if use_threads else process_pool(workers)
    pending: collections.deque[Future[Result]] = collections.deque()
    try:
        for job in jobs:
            pending.append(pool.submit(function, job))
            if len(pending) >= ahead * workers:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        is_cut_short = bool(pending)
        if use_threads:
            pool.shutdown(cancel_futures=is_cut_short)
        else:
            pool.shutdown(kill_workers=is_cut_short)


def process_pool(
    workers: int,
    start: Callable[..., None] | None = None,
    arguments: tuple[Any, ...] = (),
    environment: Mapping[str, str] | None = None,
) -> loky.ProcessPoolExecutor:
    """Returns processes that end with this one. Each first calls `start(*arguments)`."""
    # Unlike multiprocessing, loky neither forks JAX's threads nor reruns the user's script.
    return _Pool(
        workers,
        initializer=_start_worker,
        initargs=(os.getpid(), start, arguments),
        env={**_KEEP_FREED_MEMORY, **(environment or {})},
    )


class _Pool(loky.ProcessPoolExecutor):
    """Blocks signals in `submit`, which starts the workers, so that none dies while it loads."""

    def submit(self, *arguments: Any, **options: Any) -> Any:
        resource_tracker.ensure_running()  # Left to loky, its start would clear the mask.
        usual = signal.pthread_sigmask(signal.SIG_BLOCK, _STOPS)
        try:
            return super().submit(*arguments, **options)
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, usual)


def _start_worker(
    parent: int, start: Callable[..., None] | None, arguments: tuple[Any, ...]
) -> None:
    def exit_with_parent() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        os._exit(1)

    cv2.setNumThreads(1)
    threadpoolctl.threadpool_limits(1, "blas")
    for number in _STOPS:
        signal.signal(number, signal.SIG_IGN)
    threading.Thread(target=exit_with_parent, daemon=True).start()
    if start:
        start(*arguments)
