"""`generate --format=svg` and `--format=pdf`: the items of `figures`, for print."""

import functools
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from tqdm.auto import tqdm

from data_builders.common.puzzles import name_of
from data_builders.figures import printing
from data_builders.figures.checker import check
from data_builders.figures.generator import FiguresGenerator
from data_builders.figures.item import Item
from data_builders.figures.labels import labels_of
from scl_jax.core import limits
from scl_jax.core.errors import UserError
from scl_jax.core.examples import SPLITS, split_of
from scl_jax.core.workers import parallel_map, worker_count
from scl_jax.data.figures import FiguresSettings
from scl_jax.data.pictures import METADATA, metadata_lines
from scl_jax.data.registry import find_dataset
from scl_jax.data.split import Batch
from scl_jax.files.paths import local_path
from scl_jax.files.writing import (
    check_absent,
    check_folder_name,
    check_unused,
    new_folder,
    write_file,
)
from scl_jax.settings import DataSettings

_BOOKLET_ITEMS = 24  # Unless `data.problems_per_layout` is set.
_JOB_SIZE, _FILES_PER_WORKER = 25, 100


def write_vectors(data: DataSettings, out: str, format: str, split: str) -> dict[str, object]:
    """Writes a folder of SVG files, or a booklet with its key. Says what it wrote."""
    if not isinstance(data, FiguresSettings):
        raise UserError(f"{data.name} has no vectors. Use --format=pictures or configs/figures.py.")
    if data.source:
        raise UserError(f"A prepared dataset has no vectors, so --format={format} takes no source.")
    builder = find_dataset(data.name).builder(data)
    count = builder.series[0].count
    if format == "pdf" and data.problems_per_layout is None:
        count = _BOOKLET_ITEMS
    numbers = [number for number in range(count) if split in ("all", split_of(number))]
    if not numbers:
        raise UserError(f"The split {split} is empty. Raise data.problems_per_layout.")
    if format == "pdf":
        _write_booklet(builder.generator, numbers, out)
    else:
        check_folder_name(out, "Name a folder, which gets a file for each item.")
        _write_svg(builder.generator, numbers, local_path(out), data)
    return {"path": str(local_path(out)), "count": len(numbers), "source": builder.notice["data"]}


def _write_booklet(generator: FiguresGenerator, numbers: Sequence[int], out: str) -> None:
    """A folder gets the booklet and its key apart, and a `.pdf` file has the key at its end."""
    if len(numbers) > limits.BOOKLET_ITEMS:
        raise UserError(
            f"A booklet has at most {limits.BOOKLET_ITEMS:,} items, not {len(numbers):,}. "
            "Lower data.problems_per_layout."
        )
    path = local_path(out)
    is_one_file = path.suffix.lower() == ".pdf"
    if is_one_file:
        check_absent(path)
    else:
        check_folder_name(out, "Name a .pdf file, or a folder.")
        check_unused(path)
    named = [(name_of(number), generator.item(number)) for number in numbers]
    for name, item in tqdm(named, "Checking", unit=" items", disable=None, delay=2):
        if flaws := check(item).flaws:  # The booklet promises that exactly one candidate fits.
            raise UserError(
                f"The item {name} is unfair. {flaws[-1].text}\n"
                "Choose another data.seed, or mend any rule or attribute of your own."
            )
    items = dict(sorted(named, key=lambda pair: _size(pair[1])))
    booklet = tqdm(printing.booklet(items), "Drawing", unit=" pages", disable=None, delay=2)
    key = printing.key(items, generator.describe())
    if is_one_file:
        path.parent.mkdir(parents=True, exist_ok=True)
        write_file(path, printing.as_pdf(booklet, key))
        return
    with new_folder(path) as draft:
        write_file(draft / "booklet.pdf", printing.as_pdf(booklet))
        write_file(draft / "key.pdf", printing.as_pdf(key))


def _size(item: Item) -> tuple[int, int]:
    """As in tests for people, the items with the fewest rules come first."""
    return sum(variable.rule is not None for variable in item.variables), len(item.layers)


def _write_svg(
    generator: FiguresGenerator, numbers: Sequence[int], out: Path, data: DataSettings
) -> None:
    with (
        new_folder(out) as draft,
        tqdm(desc="Drawing", total=len(numbers), unit=" files", disable=None) as bar,
    ):
        lines: dict[str, list[str]] = {}
        jobs = []
        for split in SPLITS:
            own = [number for number in numbers if split_of(number) == split]
            jobs += [own[start : start + _JOB_SIZE] for start in range(0, len(own), _JOB_SIZE)]
        workers = worker_count(data.workers, len(numbers) // _FILES_PER_WORKER)
        batches = parallel_map(functools.partial(_draw, generator, draft), jobs, workers)
        for job, batch in zip(jobs, batches, strict=True):
            own_lines = metadata_lines(batch, data.name, generator.describe())
            lines.setdefault(split_of(job[0]), []).extend(own_lines)
            bar.update(len(job))
        for split, own_lines in lines.items():
            write_file(draft / split / METADATA, "".join(own_lines))


def _draw(generator: FiguresGenerator, draft: Path, numbers: Sequence[int]) -> Batch:
    """Writes some items. Returns their labels as a stored batch has them, with each `file_name`."""
    examples = []
    for number in numbers:
        item, path = generator.item(number), draft / split_of(number) / f"{number:05d}.svg"
        path.parent.mkdir(exist_ok=True)
        write_file(path, printing.as_svg(item), sync=False)
        labels = labels_of(item) | {"id": name_of(number)}
        stored = {key: x.encode() if isinstance(x, str) else x for key, x in labels.items()}
        examples.append(stored | {"file_name": path.name})
    return {key: np.array([example[key] for example in examples]) for key in examples[0]}
