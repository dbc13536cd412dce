"""`generate --format=pictures`: puzzles as pictures, in the layout of an `imagefolder`.

Each split has a folder of PNG files, with a `metadata.jsonl` that has a line for each.
"""

import functools
import itertools
import json
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tqdm.auto import tqdm

from scl_jax.core.geometry import Geometry
from scl_jax.core.workers import parallel_map, worker_count
from scl_jax.data.breakdowns import as_cells
from scl_jax.data.registry import find_dataset
from scl_jax.data.sheets import LETTERS, draw_sheet
from scl_jax.data.split import Batch, Rows, Split, geometry_of, one_by_one
from scl_jax.files.writing import new_folder, write_file

if TYPE_CHECKING:  # It imports TFDS, which drawing one puzzle does not need.
    from scl_jax.data.dataset import Dataset

METADATA = "metadata.jsonl"
SIDE = 160  # A panel's side, as in RAVEN and PGM.

_JOB_SIZE = 50


def write_pictures(dataset: "Dataset", splits: Sequence[str], out: Path, workers: int = 0) -> int:
    """Fills a new or empty folder. Returns the number of pictures."""
    chosen = [dataset.split(name, SIDE) for name in splits]
    geometry, total = geometry_of(dataset.assets), sum(split.count for split in chosen)
    source = dataset.describe()["source"]
    starts = itertools.accumulate(dataset.counts.values(), initial=0)
    firsts = dict(zip(dataset.counts, starts, strict=False))  # The number of each one's first.
    with (
        new_folder(out) as draft,
        tqdm(desc="Drawing", total=total, unit=" pictures", disable=None) as bar,
    ):
        for split in chosen:
            folder = draft / split.name
            folder.mkdir()
            draw = functools.partial(_draw, split, geometry, folder, firsts[split.name])
            jobs = split.row_batches(_JOB_SIZE)
            threads, lines = worker_count(workers, len(jobs)), []
            for batch in parallel_map(draw, jobs, threads, use_threads=True):
                records = _records(batch, dataset.name)
                lines += [json.dumps(record | {"source": source}) + "\n" for record in records]
                bar.update(len(records))
            write_file(folder / METADATA, "".join(lines))
    return total


def _draw(split: Split, geometry: Geometry, folder: Path, first: int, rows: Rows) -> Batch:
    """Writes the pictures of some rows. Returns their labels, with each `file_name`.

    Pictures are numbered through all splits. Names with `test` in them, as the ids have, would
    make Hugging Face pass over the metadata.
    """
    batch = split.read(rows)
    names = [f"{first + row:05d}.png" for row in rows]
    for name, panels in zip(names, batch.pop("panels"), strict=True):
        write_file(folder / name, draw_sheet(panels, geometry), sync=False)
    return batch | {"file_name": names}


def _records(labels: Batch, dataset: str) -> list[dict[str, Any]]:
    kind = find_dataset(dataset)
    cells = as_cells(kind.breakdown(labels) if kind.breakdown else (), len(labels["id"]))
    layouts = cells.pop("by_layout", None)
    return [
        {
            "file_name": example["file_name"],
            "id": example["id"].decode(),
            "answer": LETTERS[example["target"]],
            "layout": layouts[row] if layouts else "",
            "rules": kind.rule_text(example) if kind.rule_text else "",
            **{table: column[row] for table, column in cells.items()},
        }
        for row, example in enumerate(one_by_one(labels))
    ]
