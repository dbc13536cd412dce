"""Reads one puzzle to solve: a picture of all of it, a folder of panels, or an `.npz` file."""

import os
import zipfile
from pathlib import Path

import numpy as np
from jaxtyping import UInt8
from PIL import Image

from scl_jax.core.errors import UserError
from scl_jax.core.geometry import STANDARD, Geometry
from scl_jax.core.panels import CHANNELS, grey_values, unpacked
from scl_jax.data.registry import DATASETS
from scl_jax.files import archives, pictures
from scl_jax.files.npz import names_in, read_arrays
from scl_jax.files.writing import local_path
from scl_jax.pages.folders import read_folder
from scl_jax.pages.hues import has_several_hues
from scl_jax.pages.puzzle import INVERTED, Puzzle, Wanted
from scl_jax.pages.sheets.finding import find_sheet

# A path, a picture of a whole puzzle, or its panels as (panel, side, side).
Source = str | os.PathLike[str] | Image.Image | np.ndarray


def read_puzzle(name: str, geometry: Geometry = STANDARD) -> UInt8[np.ndarray, "panel side side"]:
    """Returns the panels alone. A folder of 1 to 8 and A to H has its context under the numbers."""
    return open_puzzle(name, Wanted(geometry, is_raven=geometry == STANDARD)).panels


def open_puzzle(source: Source, wanted: Wanted, context: str | None = None) -> Puzzle:
    """Reads a puzzle, or raises a `UserError` that names it."""
    name = name_of(source)
    if isinstance(source, Image.Image):
        return _from_picture(pictures.picture_of(source), name, wanted)
    if isinstance(source, np.ndarray):
        if source.ndim == 2 or (source.ndim == 3 and source.shape[-1] in CHANNELS):
            return _from_picture(pictures.picture_of(source), name, wanted)
        return _from_arrays(source, name, "", wanted)
    if (path := local_path(source)).is_dir():
        return read_folder(path, wanted, context)
    if _is_picture(path):
        return _from_picture(pictures.read_picture(path), name, wanted)
    member = archives.read_file(path, path.name)
    try:
        if member.fault:
            raise UserError(member.fault)
        image = read_arrays(member.data, ["image"]).get("image")
        dataset = _dataset_of(path.name.lower(), names_in(member.data))
    except UserError as error:
        raise UserError(f"Bad puzzle {name}: {error}.") from error
    return _from_arrays(image, name, dataset, wanted)


def try_to_open(name: str, wanted: Wanted, context: str | None) -> Puzzle | str:
    """Returns the puzzle, or why it cannot be read. This may run in a process without JAX."""
    try:
        return open_puzzle(name, wanted, context)
    except (UserError, OSError) as error:
        return str(error)
    except MemoryError:
        return f"The memory ran out while reading {name}."


def name_of(source: Source) -> str:
    """Returns what messages call a puzzle."""
    return os.fspath(source) if isinstance(source, (str, os.PathLike)) else "<in memory>"


def _is_picture(path: Path) -> bool:
    if not path.is_file() or path.suffix.lower() == ".npz":
        return False
    return path.suffix.lower() in pictures.SUFFIXES or not zipfile.is_zipfile(path)


def _from_picture(picture: Image.Image, name: str, wanted: Wanted) -> Puzzle:
    if (wanted.geometry.rows, wanted.geometry.columns) != (STANDARD.rows, STANDARD.columns):
        raise UserError(f"{name} is one picture. For {wanted.geometry}, give a folder of panels.")
    try:
        sheet = find_sheet(pictures.grey_of(picture))
    except UserError as error:
        raise UserError(f"Found no puzzle to answer in {name}: {error}.") from error
    count = len(sheet.panels) - STANDARD.context
    if count != wanted.geometry.candidates and not wanted.takes_fewer:
        raise UserError(f"{name} has {count} candidates, but this model needs {wanted.geometry}.")
    cells = np.delete(sheet.corners, STANDARD.context, axis=0)
    crops = [picture.crop((*first, *last)) for first, _, last, _ in cells]
    return Puzzle(
        sheet.panels,
        warnings=(INVERTED,) if sheet.is_inverted else (),
        sheet=sheet,
        is_cut=True,
        has_hues=has_several_hues(crops),
        places=sheet.places,
    )


def _from_arrays(image: np.ndarray | None, name: str, dataset: str, wanted: Wanted) -> Puzzle:
    geometry, shape = wanted.geometry, () if image is None else image.shape
    is_short = len(shape) > 2 and geometry.context + wanted.fewest <= shape[0] < geometry.panels
    count = shape[0] if is_short and shape[1] == shape[2] else geometry.panels
    is_declared = bool(dataset) and DATASETS[dataset].declares_panels_last
    try:
        panels = unpacked(image, count, is_declared=is_declared)
    except UserError as error:
        raise UserError(f"Bad puzzle {name}: {error}.") from error
    return Puzzle(panels, dataset, has_hues=image is not None and _has_hues(image))


def _has_hues(image: np.ndarray) -> bool:
    if image.ndim != 4:
        return False
    is_last = image.shape[-1] in CHANNELS and image.shape[1] == image.shape[2]
    colours = grey_values(image if is_last else np.moveaxis(image, 1, -1))
    return colours.shape[-1] > 1 and has_several_hues([Image.fromarray(x) for x in colours])


def _dataset_of(file: str, arrays: set[str]) -> str:
    """A file is known by its labels, or without any by a name such as PGM_neutral_test_1."""
    known = {name: kind.arrays for name, kind in DATASETS.items() if kind.arrays}
    by_arrays = [name for name in known if arrays.intersection(known[name])]
    by_name = [name for name in known if file.startswith(f"{name}_")]
    return next(iter(by_arrays + by_name), "")
