"""Reads arrays from an `.npz` file that may be damaged, huge or pickled.

NumPy parses the headers, but `np.load` is not used. With it, reading a compressed problem takes
2.1 times the CPU time for RAVEN and 2.4 times for PGM, whose regimes have 1.4 million files each.
"""

import copy
import functools
import io
import math
import zipfile
from collections.abc import Collection, Mapping
from tokenize import TokenError
from typing import Any

import numpy as np
from numpy.lib import format as npy
from zlib_ng import zlib_ng

from scl_jax.core import limits
from scl_jax.core.errors import UserError
from scl_jax.core.geometry import CANDIDATES
from scl_jax.files.archives import READ_ERRORS

FAULTS: tuple[type[Exception], ...] = (*READ_ERRORS, ValueError, SyntaxError, TokenError)
_PIECE = 1 << 18  # PGM's 3 MB of int64 become bytes piece by piece, within the CPU's cache.


class OnePastTheEnd(UserError):
    """A target is the number of candidates. Only the other files can tell why."""


def read_arrays(data: bytes, keys: Collection[str]) -> dict[str, np.ndarray]:
    """Returns those of the named arrays that the file has. Nothing is ever unpickled.

    An `image` of integers comes back as bytes, if its values allow.
    """
    arrays = {}
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            for entry in archive.infolist():
                key = entry.filename.removesuffix(".npy")
                if key in keys:
                    with _opened(archive, entry) as file:
                        arrays[key] = _read_array(file, key)
    except UserError:
        raise
    except FAULTS as error:
        raise UserError(f"it is cut off, or not an .npz file ({error})") from error
    return arrays


def names_in(data: bytes) -> set[str]:
    """Returns the names of the arrays in a file that `read_arrays` has accepted."""
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        return {name.removesuffix(".npy") for name in archive.namelist()}


def packed(**arrays: Any) -> bytes:
    """Returns a compressed `.npz` file."""
    file = io.BytesIO()
    np.savez_compressed(file, **arrays)
    return file.getvalue()


def target_of(arrays: Mapping[str, np.ndarray], candidates: int = CANDIDATES) -> int:
    """Returns the index of the right candidate."""
    if "target" not in arrays:
        raise UserError("it has no 'target'")
    target = arrays["target"]
    is_number = target.size == 1 and target.dtype.kind in "iuf"
    if not is_number or target.item() not in range(candidates):
        shown = np.array2string(target, threshold=8)
        fault = f"its 'target' is {shown}, not a whole number from 0 to {candidates - 1}"
        if target.size == 1 and target.item() == candidates:
            raise OnePastTheEnd(f"{fault}, as if it counted from 1")
        raise UserError(fault)
    return int(target.item())


def _opened(archive: zipfile.ZipFile, entry: zipfile.ZipInfo) -> Any:
    if entry.compress_type == zipfile.ZIP_DEFLATED:
        return _Inflater(archive, entry)
    return archive.open(entry)


class _Inflater(io.RawIOBase):
    """A deflated member of a zip. zlib-ng inflates and checks it three times faster than zlib."""

    def __init__(self, archive: zipfile.ZipFile, entry: zipfile.ZipInfo) -> None:
        # `zipfile` hands over the deflated bytes if it is told that they are merely stored.
        stored = copy.copy(entry)
        stored.compress_type, stored.file_size = zipfile.ZIP_STORED, entry.compress_size
        del stored.CRC  # It is that of the inflated bytes.
        self._entry, self._unread, self._crc = entry, archive.read(stored), 0
        self._stream = zlib_ng.decompressobj(-zlib_ng.MAX_WBITS)

    def read(self, size: int = -1) -> bytes:
        data = b""
        if size and not self._stream.eof:
            data = self._stream.decompress(self._unread, size)
        self._unread = self._stream.unconsumed_tail
        self._crc = zlib_ng.crc32(data, self._crc)
        is_at_end = len(data) < size
        if is_at_end and self._crc != self._entry.CRC:
            raise zipfile.BadZipFile(f"wrong checksum of {self._entry.filename}")
        return data


def read_header(file: Any, key: str) -> tuple[tuple[int, ...], bool, np.dtype]:
    """Reads up to an array's values. Returns its shape, whether it is Fortran's, and its type."""
    magic = file.read(npy.MAGIC_LEN)
    is_first_version = magic == npy.magic(1, 0)
    length = file.read(2 if is_first_version else 4)
    fields = file.read(min(int.from_bytes(length, "little"), _PIECE))
    shape, is_fortran, dtype = _parse_header(magic + length + fields)
    if dtype.hasobject:
        raise UserError(f"its {key!r} is a pickled array, and pickles can run code")
    return shape, is_fortran, dtype


def _read_array(file: Any, key: str) -> np.ndarray:
    shape, is_fortran, dtype = read_header(file, key)
    size = math.prod(shape) * dtype.itemsize
    if not 0 <= size <= limits.NPZ_BYTES:
        limit = f"the limit is {limits.NPZ_BYTES // limits.MIB} MiB"
        raise UserError(f"its {key!r} has the absurd shape {shape} ({limit})")
    has_wide_integers = dtype.kind in "iu" and dtype.itemsize > 1
    if key == "image" and has_wide_integers and size:
        pieces = (file.read(min(_PIECE, size - start)) for start in range(0, size, _PIECE))
        values = np.concatenate([_narrowed(np.frombuffer(piece, dtype)) for piece in pieces])
    else:
        values = np.frombuffer(file.read(size), dtype)
    if file.read(1):  # Meeting the end also checks the checksum.
        raise UserError(f"its {key!r} is longer than its shape {shape}")
    return values.reshape(shape, order="F" if is_fortran else "C")


def _narrowed(values: np.ndarray) -> np.ndarray:
    """Returns integers as bytes if they fit. One pass checks both bounds."""
    return values.astype(np.uint8) if 0 <= np.bitwise_or.reduce(values) <= 255 else values


@functools.lru_cache(maxsize=64)  # A dataset has only a few, and parsing one is slow.
def _parse_header(header: bytes) -> tuple[tuple[int, ...], bool, np.dtype]:
    file = io.BytesIO(header)
    if npy.read_magic(file) == (1, 0):
        return npy.read_array_header_1_0(file)
    return npy.read_array_header_2_0(file)
