"""Writes generated problems as RAVEN's own folders of `.npz` and `.xml` files."""

import functools
import json
import os
from collections.abc import Sequence
from pathlib import Path

from tqdm.auto import tqdm

from data_builders import raven_npz, raven_xml
from data_builders.errors import UserError
from data_builders.generate import RavenGenerator, draw
from data_builders.generate.problems import REVISION, check_request, name_of
from data_builders.layouts import Layout
from data_builders.sources import local_path
from data_builders.workers import parallel_map, worker_count

NOTICE = "generated.json"
_JOB_SIZE = 50


def write_folder(
    generator: RavenGenerator,
    out: str | os.PathLike[str],
    layouts: Sequence[str] = (),
    problems_per_layout: int | None = None,
    workers: int = 0,
) -> int:
    """Fills a new or empty folder, at RAVEN's side of 160. Returns the number of problems."""
    chosen, count = check_request(generator, layouts, problems_per_layout)
    folder = local_path(out)
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise UserError(f"{folder} exists and is not an empty folder. Choose another --out.")
    for layout in chosen:
        (folder / layout.folder).mkdir(parents=True)
    notice = {"data": generator.describe(), "generator": "scl-jax", "revision": REVISION}
    (folder / NOTICE).write_text(json.dumps(notice, indent=2) + "\n")
    numbers, total = range(count), count * len(chosen)
    jobs = ((layout, numbers[k : k + _JOB_SIZE]) for layout in chosen for k in numbers[::_JOB_SIZE])
    write = functools.partial(_write_files, generator, folder)
    with tqdm(desc="Generating", total=total, unit=" problems", disable=None) as bar:
        for written in parallel_map(write, jobs, worker_count(workers, total // 200)):
            bar.update(written)
    return total


def _write_files(generator: RavenGenerator, folder: Path, job: tuple[Layout, range]) -> int:
    layout, numbers = job
    for number in numbers:
        problem = generator.problem(layout, number)
        path = folder / name_of(layout, number)
        path.with_suffix(".xml").write_bytes(raven_xml.write_problem(problem))
        path.write_bytes(raven_npz.write_problem(problem, draw(layout, problem.scenes)))
    return len(numbers)
