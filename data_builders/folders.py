"""Writes generated problems as files in the original layouts, for other people's loaders."""

import functools
import json
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from tqdm.auto import tqdm

from data_builders import pgm_npz, raven_npz, raven_xml
from data_builders.generate import RavenGenerator, draw, pgm_drawing, pgm_problems, problems
from data_builders.generate.pgm_problems import PgmGenerator
from data_builders.layouts import Layout
from data_builders.sources import check_unused, local_path
from data_builders.workers import parallel_map, worker_count

NOTICE = "generated.json"
_JOB_SIZE = 50

Writer = Callable[[Path, int], None]  # Puts the problem of a number into a folder.


def write_raven(
    generator: RavenGenerator,
    out: str | os.PathLike[str],
    layouts: Sequence[str] = (),
    problems_per_layout: int | None = None,
    workers: int = 0,
) -> int:
    """Fills a new or empty folder with `.npz` and `.xml` files. Returns their problems' number."""
    chosen, count = problems.check_request(generator, layouts, problems_per_layout)
    writers = {x.folder: functools.partial(_raven_files, generator, x) for x in chosen}
    notice = {"data": generator.describe(), "revision": problems.REVISION}
    return _fill(local_path(out), notice, writers, count, workers)


def write_pgm(
    generator: PgmGenerator, out: str | os.PathLike[str], count: int | None = None, workers: int = 0
) -> int:
    """Fills a new or empty folder with files in DeepMind's format. Returns their number."""
    notice = {"data": generator.describe(), "revision": pgm_problems.REVISION}
    writers = {"neutral": functools.partial(_pgm_file, generator)}
    return _fill(local_path(out), notice, writers, count or pgm_problems.PROBLEMS, workers)


def _fill(
    folder: Path, notice: dict[str, Any], writers: Mapping[str, Writer], count: int, workers: int
) -> int:
    check_unused(folder)
    for name in writers:
        (folder / name).mkdir(parents=True)
    (folder / NOTICE).write_text(json.dumps(notice | {"generator": "scl-jax"}, indent=2) + "\n")
    numbers, total = range(count), count * len(writers)
    jobs = ((w, numbers[k : k + _JOB_SIZE]) for w in writers.values() for k in numbers[::_JOB_SIZE])
    write = functools.partial(_write_job, folder)
    with tqdm(desc="Generating", total=total, unit=" problems", disable=None) as bar:
        for written in parallel_map(write, jobs, worker_count(workers, total // 200)):
            bar.update(written)
    return total


def _write_job(folder: Path, job: tuple[Writer, range]) -> int:
    writer, numbers = job
    for number in numbers:
        writer(folder, number)
    return len(numbers)


def _raven_files(generator: RavenGenerator, layout: Layout, folder: Path, number: int) -> None:
    problem, path = generator.problem(layout, number), folder / problems.name_of(layout, number)
    path.with_suffix(".xml").write_bytes(raven_xml.write_problem(problem))
    path.write_bytes(raven_npz.write_problem(problem, draw(layout, problem.scenes)))


def _pgm_file(generator: PgmGenerator, folder: Path, number: int) -> None:
    problem, path = generator.problem(number), folder / pgm_problems.name_of(number)
    path.write_bytes(pgm_npz.write_problem(problem, pgm_drawing.draw(problem.scenes)))
