"""`generate --format=pictures`: puzzles as pictures, in the layout of an `imagefolder`.

Each split has a folder of PNG files, with a `metadata.jsonl` that has a line for each.
"""

import functools
import io
import itertools
import json
import string
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from jaxtyping import UInt8
from PIL import Image, ImageDraw, ImageFont
from tqdm.auto import tqdm

from scl_jax.core.errors import UserError
from scl_jax.core.geometry import Geometry
from scl_jax.core.workers import parallel_map, worker_count
from scl_jax.data.registry import as_cells, find_dataset
from scl_jax.data.split import Batch, Rows, Split, geometry_of, one_by_one
from scl_jax.files.writing import new_folder, write_file

if TYPE_CHECKING:  # It imports TFDS, which drawing one puzzle does not need.
    from scl_jax.data.dataset import Dataset

METADATA = "metadata.jsonl"
SIDE = 160  # A panel's side, as in RAVEN and PGM.

_JOB_SIZE = 50

LETTERS = string.ascii_uppercase

_CANDIDATES_ACROSS = 4
# As fractions of a panel's side.
_GAP, _MARGIN, _BELOW_MATRIX, _LETTER_ROOM = 0.1, 0.2, 0.4, 0.3
_FRAME, _LETTER, _QUESTION_MARK = 0.0125, 0.175, 0.5
_BLACK, _WHITE = 0, 255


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
                lines += metadata_lines(batch, dataset.name, source)
                bar.update(len(batch["id"]))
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


def metadata_lines(labels: Batch, dataset: str, source: str) -> list[str]:
    """Returns the lines of `metadata.jsonl` for some problems, which have a `file_name`."""
    kind = find_dataset(dataset)
    cells = as_cells(kind.breakdown(labels) if kind.breakdown else (), len(labels["id"]))
    layouts = cells.pop("by_layout", None)
    lines = []
    for row, example in enumerate(one_by_one(labels)):
        record = {
            "file_name": example["file_name"],
            "id": example["id"].decode(),
            "answer": LETTERS[example["target"]],
            "layout": layouts[row] if layouts else "",
            "rules": kind.rule_text(example) if kind.rule_text else "",
        }
        if kind.fault_texts:
            record["faults"] = dict(zip(LETTERS, kind.fault_texts(example), strict=False))
        record |= {table: column[row] for table, column in cells.items()}
        lines.append(json.dumps(record | {"source": source}) + "\n")
    return lines


def draw_sheet(panels: UInt8[np.ndarray, "panel side side *rgb"], geometry: Geometry) -> bytes:
    """Returns a PNG file of the matrix, with the lettered candidates below. Nothing is resized."""
    blank, corners = _blank_sheet(geometry, panels.shape[1])
    sheet = blank.convert("RGB" if panels.ndim == 4 else "L")
    for panel, corner in zip(panels, corners, strict=True):
        sheet.paste(Image.fromarray(panel), corner)
    file = io.BytesIO()
    sheet.save(file, "png")
    return file.getvalue()


@functools.cache
def _blank_sheet(geometry: Geometry, side: int) -> tuple[Image.Image, list[tuple[int, int]]]:
    """Returns the frames with their marks, and where each panel's top left corner goes."""
    if geometry.candidates > len(LETTERS):
        raise UserError(f"A picture has letters for {len(LETTERS)} candidates, and not {geometry}.")
    gap, margin, letter_room = (round(side * x) for x in (_GAP, _MARGIN, _LETTER_ROOM))
    pitch, across = side + gap, min(geometry.candidates, _CANDIDATES_ACROSS)
    width = max(geometry.columns, across) * pitch - gap + 2 * margin

    def grid(count: int, columns: int, top: int, down: int) -> list[tuple[int, int]]:
        left = (width - columns * pitch + gap) // 2
        return [(left + k % columns * pitch, top + k // columns * down) for k in range(count)]

    *context, missing = grid(geometry.cells, geometry.columns, margin, pitch)
    below = missing[1] + side + round(side * _BELOW_MATRIX)
    candidates = grid(geometry.candidates, across, below, pitch + letter_room)
    sheet = Image.new("L", (width, candidates[-1][1] + side + letter_room + margin), _WHITE)
    pen, frame = ImageDraw.Draw(sheet), max(round(side * _FRAME), 1)
    for x, y in (*context, missing, *candidates):
        box = x - frame, y - frame, x + side + frame - 1, y + side + frame - 1
        pen.rectangle(box, outline=_BLACK, width=frame)
    middle = missing[0] + side / 2, missing[1] + side / 2
    pen.text(middle, "?", _BLACK, _font(side * _QUESTION_MARK), anchor="mm")
    for letter, (x, y) in zip(LETTERS, candidates, strict=False):
        middle = x + side / 2, y + side + (letter_room + gap / 2) / 2
        pen.text(middle, letter, _BLACK, _font(side * _LETTER), anchor="mm")
    return sheet, context + candidates


def _font(height: float) -> Any:
    return ImageFont.load_default(max(round(height), 1))
