"""Reads arrays from an `.npz` file that may be damaged, huge or pickled."""

import io
import math
import zipfile
from collections.abc import Collection, Mapping
from typing import IO

import numpy as np
from jaxtyping import UInt8
from numpy.lib import format as npy

from data_builders.errors import UserError
from data_builders.sources import MAX_BYTES, READ_ERRORS


def read_arrays(data: bytes, keys: Collection[str]) -> dict[str, np.ndarray]:
    """Returns those of the named arrays that the file has. Nothing is ever unpickled."""
    arrays = {}
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            for entry in archive.infolist():
                if (key := entry.filename.removesuffix(".npy")) in keys:
                    with archive.open(entry) as file:
                        arrays[key] = _read_array(file, key)
    except UserError:
        raise
    except (*READ_ERRORS, ValueError) as error:
        raise UserError(f"it is cut off, or not an .npz file ({error})") from error
    return arrays


def grey_values(image: np.ndarray) -> UInt8[np.ndarray, "*shape"]:
    """Returns an `image` of any numeric type as bytes, if its values are from 0 to 255."""
    if image.dtype == np.uint8:
        return image
    if image.dtype.kind in "iu":
        if 1 < np.bitwise_or.reduce(image, axis=None) <= 255:  # Both bounds in one pass.
            return image.astype(np.uint8)
    elif image.dtype.kind == "f" and image.min() >= 0 and 1 < image.max() <= 255:
        return np.rint(image).astype(np.uint8)
    raise UserError("its 'image' does not hold grey values from 0 to 255")


def target_of(arrays: Mapping[str, np.ndarray]) -> int:
    """Returns the index of the right candidate."""
    if (target := arrays.get("target")) is None:
        raise UserError("it has no 'target'")
    if target.size != 1 or target.dtype.kind not in "iuf" or target.item() not in range(8):
        shown = np.array2string(target, threshold=8)
        raise UserError(f"its 'target' is {shown}, not a whole number from 0 to 7")
    return int(target.item())


def _read_array(file: IO[bytes], key: str) -> np.ndarray:
    is_first_version = npy.read_magic(file) == (1, 0)
    read_header = npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0
    shape, is_fortran, dtype = read_header(file)
    if dtype.hasobject:
        raise UserError(f"its {key!r} is a pickled array, and pickles can run code")
    size = math.prod(shape) * dtype.itemsize
    if not 0 <= size <= MAX_BYTES[".npz"]:
        raise UserError(f"its {key!r} has the absurd shape {shape}")
    return np.frombuffer(file.read(size), dtype).reshape(shape, order="F" if is_fortran else "C")
