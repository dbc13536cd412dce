"""Files that hold many problems: Hugging Face's Parquet tables, and packed `.npz` files.

Both are read row by row, so that their size does not decide how much memory is needed.
"""

import contextlib
import dataclasses
import io
import itertools
import math
import shutil
import tempfile
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np
from PIL import Image

from data_builders.common.sources import Inventory
from data_builders.raven.npz import ARRAYS
from scl_jax.core import limits
from scl_jax.core.errors import UserError, first_line
from scl_jax.core.geometry import CONTEXT, PANELS
from scl_jax.files import archives, npz
from scl_jax.files.archives import Entry, Member

PARQUET = ".parquet"
_PICTURES = ("panels", "choices")
_COLUMNS = (*_PICTURES, "target")
_LABELS = ("meta_matrix", "structure")
_ROWS_AT_A_TIME = 16
_NOT_PACKED: tuple[type[Exception], ...] = (*npz.FAULTS, KeyError)


@dataclasses.dataclass(frozen=True)
class Row(Member):
    """One problem of such a file. Its `name` is the file's, a colon, and its number from 0.

    Attributes:
      values: As the arrays of a problem's own `.npz` file, or what NumPy makes those of.
      pictures: The panels as picture files, in place of an `image`.
    """

    number: int = 0
    values: dict[str, Any] = dataclasses.field(default_factory=dict)
    pictures: list[bytes | None] | None = None

    @property
    def size(self) -> int:
        if self.pictures is None:
            return self.values["image"].nbytes
        return sum(len(picture or b"") for picture in self.pictures)

    def arrays(self) -> dict[str, np.ndarray]:
        """Returns the arrays that a file of this problem alone would have."""
        try:
            arrays = {key: np.asarray(x) for key, x in self.values.items() if x is not None}
        except ValueError:
            raise UserError("the rows of one of its labels differ in length") from None
        if self.pictures is None:
            return arrays
        if len(self.pictures) != PANELS:
            raise UserError(f"it does not have {CONTEXT} 'panels' and as many 'choices'")
        panels = [_pixels(picture) for picture in self.pictures]
        if len({panel.shape for panel in panels}) > 1:
            raise UserError("its pictures differ in size or in colours")
        return arrays | {"image": np.stack(panels)}


def members_of(entry: Entry, scratch: Path, inventory: Inventory) -> Iterator[Member]:
    """Yields the rows of a file that holds many problems. Yields any other file whole."""
    suffix = archives.suffix(entry.name)
    is_small = suffix == ".npz" and entry.size <= limits.NPZ_BYTES
    if suffix == ".xml" or entry.opener is None:
        yield entry.read()
    elif is_small:
        member = entry.read()
        file = io.BytesIO(member.data)
        if _is_packed(file):
            yield from _rows(entry, file, inventory)
        else:
            yield member
    elif entry.path is None and entry.size > limits.BUNDLE_IN_ARCHIVE_BYTES:
        limit = f"{limits.BUNDLE_IN_ARCHIVE_BYTES // limits.MIB:,} MiB"
        yield Member(entry.name, fault=f"in an archive, the limit is {limit}, so unpack it")
    else:
        with _seekable(entry, scratch) as large:
            if suffix == PARQUET or _is_packed(large):
                yield from _rows(entry, large, inventory)
            else:
                yield entry.read()  # It is refused for its size.


@contextlib.contextmanager
def _seekable(entry: Entry, scratch: Path) -> Iterator[IO[bytes]]:
    """Opens a file, or a copy if it lies in an archive. Both formats have their index last."""
    if entry.path:
        with entry.open() as file:
            yield file
        return
    with tempfile.TemporaryFile(dir=scratch) as copy:
        try:
            with entry.open() as file:
                shutil.copyfileobj(file, copy)
        except archives.READ_ERRORS as error:
            raise UserError(f"Cannot unpack {entry.name} ({first_line(error)}).") from error
        yield copy


def _rows(entry: Entry, file: IO[bytes], inventory: Inventory) -> Iterator[Member]:
    """Yields a file's rows, or a bad member if it fails before the first.

    A later failure casts doubt on the rows that were yielded, so it ends the build.
    """
    read = _table_rows if archives.suffix(entry.name) == PARQUET else _packed_rows
    count = 0
    try:
        for row in read(entry.name, file, inventory):
            yield row
            count += 1
    except npz.FAULTS as error:
        is_ours = isinstance(error, UserError)
        fault = str(error) if is_ours else f"it is cut off or damaged ({first_line(error)})"
        if count:
            raise UserError(f"Cannot read {entry.name} in {inventory.source}: {fault}.") from error
        yield Member(entry.name, fault=fault)
    else:
        if not count:
            inventory.left_out.setdefault(entry.name, "it holds no problems")


def _is_packed(file: IO[bytes]) -> bool:
    try:
        with zipfile.ZipFile(file) as archive, archive.open("image.npy") as image:
            shape, _, _ = npz.read_header(image, "image")
    except _NOT_PACKED:
        return False  # The reader of single problems names the fault.
    if len(shape) != 4:
        return False
    _, panels, height, width = shape
    return panels == PANELS and height == width


def _packed_rows(name: str, file: IO[bytes], _: Inventory) -> Iterator[Row]:
    with zipfile.ZipFile(file) as archive, contextlib.ExitStack() as stack:
        keys = [key for key in ARRAYS if f"{key}.npy" in archive.namelist()]
        if "target" not in keys:
            raise UserError("it has no 'target'")
        files = {key: stack.enter_context(archive.open(f"{key}.npy")) for key in keys}
        headers = {key: npz.read_header(files[key], key) for key in keys}
        image_shape, _is_fortran, _dtype = headers["image"]
        count = image_shape[0]
        _check_count(count)
        columns = [_rows_of_array(files[key], key, *headers[key], count) for key in keys]
        for number, values in enumerate(zip(*columns, strict=True)):
            yield Row(
                f"{name}:{number}", number=number, values=dict(zip(keys, values, strict=True))
            )


def _rows_of_array(
    file: IO[bytes], key: str, shape: tuple[int, ...], is_fortran: bool, dtype: np.dtype, count: int
) -> Iterator[np.ndarray]:
    if shape[:1] != (count,):
        raise UserError(f"its 'image' holds {count:,} problems, but its {key!r} has shape {shape}")
    size = math.prod(shape[1:]) * dtype.itemsize
    if not 0 <= size <= limits.NPZ_BYTES:
        limit = f"the limit is {limits.NPZ_BYTES // limits.MIB} MiB a problem"
        raise UserError(f"its {key!r} has the absurd shape {shape} ({limit})")
    if is_fortran:
        raise UserError(f"its {key!r} is in Fortran's order: save it after np.ascontiguousarray")
    for _ in range(count):
        yield np.frombuffer(file.read(size), dtype).reshape(shape[1:])
    if file.read(1):  # Meeting the end also checks the checksum.
        raise UserError(f"its {key!r} is longer than its shape {shape}")


def _table_rows(name: str, file: IO[bytes], inventory: Inventory) -> Iterator[Row]:
    from pyarrow import parquet

    table = parquet.ParquetFile(file, page_checksum_verification=True)
    names = table.schema_arrow.names
    if missing := [column for column in _COLUMNS if column not in names]:
        inventory.left_out[name] = f"it lacks the columns {', '.join(missing)}"
        return
    if "relation_structure" in names or "relation_structure_encoded" in names:
        raise UserError("it holds PGM, which configs/pgm.py reads only from .npz files")
    _check_count(table.metadata.num_rows)
    for group in range(table.num_row_groups):
        size = table.metadata.row_group(group).total_byte_size
        limits.check_bytes("one of its groups of rows", size, limits.ROW_GROUP_BYTES)
    columns = [column for column in (*_COLUMNS, *_LABELS) if column in names]
    batches = (  # Over several groups at once, PyArrow would keep them all in memory.
        batch
        for group in range(table.num_row_groups)
        for batch in table.iter_batches(_ROWS_AT_A_TIME, [group], columns)
    )
    for number, values in enumerate(itertools.chain.from_iterable(x.to_pylist() for x in batches)):
        context, choices = (_files_in(values.pop(column)) for column in _PICTURES)
        pictures = context + choices if len(context) == len(choices) else []
        yield Row(f"{name}:{number}", number=number, values=values, pictures=pictures)


def _files_in(cell: Any) -> list[bytes | None]:
    """Returns a cell's pictures. Hugging Face also stores a `path`, which is never followed."""
    items = cell if isinstance(cell, list) else []
    files = (item.get("bytes") if isinstance(item, dict) else item for item in items)
    return [file if isinstance(file, bytes) else None for file in files]


def _check_count(count: int) -> None:
    if count > limits.BUNDLE_PROBLEMS:
        raise UserError(f"it has {count:,} problems, past the limit of {limits.BUNDLE_PROBLEMS:,}")


def _pixels(data: bytes | None) -> np.ndarray:
    if data is None:
        raise UserError("one of its pictures is not stored in the table")
    try:
        with Image.open(io.BytesIO(data), formats=("PNG", "JPEG", "WEBP", "BMP")) as picture:
            if max(picture.size) <= limits.PANEL_SIDE:
                is_plain = picture.mode in ("L", "I", "I;16") and not picture.has_transparency_data
                return np.asarray(picture if is_plain else picture.convert("RGBA"))
    except Image.DecompressionBombError:
        pass
    except (OSError, ValueError, SyntaxError):
        raise UserError("one of its pictures is damaged, or not PNG, JPEG, WebP or BMP") from None
    raise UserError(f"one of its pictures is past the limit of {limits.PANEL_SIDE:,} pixels a side")
