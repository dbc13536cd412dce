"""Reads what is to be solved: a picture of whole puzzles, a folder of panels, or an `.npz` file."""

import dataclasses
import os
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import UInt8
from PIL import Image

from scl_jax.core.errors import UserError
from scl_jax.core.geometry import STANDARD, Geometry
from scl_jax.core.panels import CHANNELS, grey_values, unpacked
from scl_jax.core.puzzle import Purpose, Puzzle
from scl_jax.data.registry import DATASETS
from scl_jax.files import archives, pictures
from scl_jax.files.npz import names_in, read_arrays
from scl_jax.files.paths import local_path
from scl_jax.pages.folders import OtherGeometry, context_notes, read_context, read_folder
from scl_jax.pages.groups import FEWEST_CANDIDATES
from scl_jax.pages.sheets import read_sheet

# A path, a picture of a whole puzzle, or its panels as (panel, side, side).
Source = str | os.PathLike[str] | Image.Image | np.ndarray


class Form(NamedTuple):
    """A geometry to look for. A series of files or an array does not say which it has.

    Attributes:
      any_count: Whether there may be another number of candidates than the geometry's.
    """

    geometry: Geometry = STANDARD
    any_count: bool = True

    @property
    def fewest(self) -> int:
        """The least number of candidates."""
        most = self.geometry.candidates
        return min(FEWEST_CANDIDATES, most) if self.any_count else most

    def fits(self, other: Geometry) -> bool:
        """Returns whether a puzzle of the other geometry has this form."""
        if self.any_count:
            other = dataclasses.replace(other, candidates=self.geometry.candidates)
        return other == self.geometry


def open_puzzles(
    source: Source,
    forms: Sequence[Form] = (Form(),),
    context: str | None = None,
    purpose: Purpose = Purpose.ANSWER,
) -> list[Puzzle]:
    """Reads the puzzles of a picture or else the one puzzle, or raises a `UserError` that names it.

    Panels are read in the first form that they have. `context` says whether the numbers or the
    letters name the context, in a folder with both.
    """
    name = os.fspath(source) if isinstance(source, (str, os.PathLike)) else "<in memory>"
    if picture := _picture_in(source):
        return puzzles_in(picture, name, forms, purpose)
    if purpose is Purpose.DRAW and (alone := _context_in(source, name, forms)):
        return [alone]
    errors = {}
    for form in forms:
        try:
            return [_from_panels(source, name, form, context, purpose)]
        except UserError as error:
            errors[form] = error
    # An error in a form that the puzzle may have says more than one about its number of panels.
    telling = [form for form, error in errors.items() if not isinstance(error, OtherGeometry)]
    raise errors[max(telling or errors, key=lambda form: form.geometry == STANDARD)]


def try_to_open(
    name: str, forms: Sequence[Form], context: str | None, purpose: Purpose
) -> list[Puzzle] | str:
    """Returns the puzzles, or why they cannot be read. This may run in a process without JAX."""
    try:
        return open_puzzles(name, forms, context, purpose)
    except (UserError, OSError) as error:
        return str(error)
    except MemoryError:
        return f"The memory ran out while reading {name}."


def puzzles_in(
    picture: Image.Image, name: str, forms: Sequence[Form], purpose: Purpose = Purpose.ANSWER
) -> list[Puzzle]:
    """Returns the puzzles of a picture that was read. Each must have one of the forms."""
    wanted = forms[0].geometry
    if not any(x.geometry.rows == x.geometry.columns <= STANDARD.rows for x in forms):
        raise UserError(f"{name} is one picture. For {wanted}, give a folder of panels.")
    try:
        puzzles = read_sheet(picture, name, purpose)
    except UserError as error:
        raise UserError(f"Found no puzzle to answer in {name}: {error}.") from error
    for puzzle in puzzles:
        if puzzle.geometry.candidates and not any(form.fits(puzzle.geometry) for form in forms):
            raise UserError(f"{name} has {puzzle.geometry}, but this model needs {wanted}.")
    return puzzles


def _picture_in(source: Source) -> Image.Image | None:
    if isinstance(source, Image.Image):
        return pictures.picture_of(source)
    if isinstance(source, np.ndarray):
        is_picture = source.ndim == 2 or (source.ndim == 3 and source.shape[-1] in CHANNELS)
        return pictures.picture_of(source) if is_picture else None
    path = local_path(source)
    return pictures.read_picture(path) if _is_picture(path) else None


def _context_in(source: Source, name: str, forms: Sequence[Form]) -> Puzzle | None:
    """Returns the puzzle of an array or a folder, if that has just the panels of a context."""
    geometries = dict.fromkeys(dataclasses.replace(x.geometry, candidates=0) for x in forms)
    if isinstance(source, (str, os.PathLike)) and local_path(source).is_dir():
        found = (read_context(local_path(source), name, x) for x in geometries)
        return next(filter(None, found), None)
    image, dataset = _array_in(source, name)
    for geometry in geometries:
        if image is not None and image.ndim > 2 and len(image) == geometry.context:
            puzzle = _from_array(image, name, dataset, Form(geometry, any_count=False))
            is_file = isinstance(source, (str, os.PathLike))
            return dataclasses.replace(puzzle, notes=context_notes(geometry) if is_file else ())
    return None


def _from_panels(
    source: Source, name: str, form: Form, context: str | None, purpose: Purpose
) -> Puzzle:
    if isinstance(source, (str, os.PathLike)) and local_path(source).is_dir():
        return read_folder(local_path(source), name, form.geometry, form.fewest, context, purpose)
    image, dataset = _array_in(source, name)
    return _from_array(image, name, dataset, form)


def _array_in(source: Source, name: str) -> tuple[np.ndarray | None, str]:
    """Returns the panels of an array or of an `.npz` file, and any dataset whose file it is."""
    if not isinstance(source, (str, os.PathLike)):
        return np.asarray(source), ""
    path = local_path(source)
    member = archives.read_file(path, path.name)
    try:
        if member.fault:
            raise UserError(member.fault)
        image = read_arrays(member.data, ["image"]).get("image")
        return image, _dataset_of(path.name.lower(), names_in(member.data))
    except UserError as error:
        raise UserError(f"Bad puzzle {name}: {error}.") from error


def _is_picture(path: Path) -> bool:
    if not path.is_file() or path.suffix.lower() == ".npz":
        return False
    return path.suffix.lower() in pictures.SUFFIXES or not zipfile.is_zipfile(path)


def _from_array(image: np.ndarray | None, name: str, dataset: str, form: Form) -> Puzzle:
    geometry = form.geometry
    if image is not None and image.ndim > 2 and image.shape[1] == image.shape[2]:
        candidates = len(image) - geometry.context
        if form.fewest <= candidates < geometry.candidates:
            geometry = dataclasses.replace(geometry, candidates=candidates)
    is_declared = bool(dataset) and DATASETS[dataset].declares_panels_last
    try:
        greys = unpacked(image, geometry.panels, is_declared=is_declared)
    except UserError as error:
        raise UserError(f"Bad puzzle {name}: {error}.") from error
    if image is None or image.ndim == greys.ndim:  # It has no axis of colours.
        image = greys[..., None]
    return Puzzle(name, geometry, _in_rgb(image), greys, dataset=dataset)


def _in_rgb(image: np.ndarray) -> UInt8[np.ndarray, "panel side side 3"]:
    """Takes panels whose channels come first or last. What is transparent lies on white."""
    are_last = image.shape[-1] in CHANNELS and image.shape[1] == image.shape[2]
    values = image if are_last else np.moveaxis(image, 1, -1)
    if values.dtype != np.uint8:
        values = grey_values(values)
    if values.shape[-1] == 1:
        return values.repeat(3, axis=-1)
    if values.shape[-1] == 3:
        return values
    colours, opacity = values[..., :3], values[..., 3:] / np.float32(255)
    return np.rint(255 - (255 - colours) * opacity).astype(np.uint8)


def _dataset_of(file: str, arrays: set[str]) -> str:
    """A file is known by its labels, or without any by a name such as PGM_neutral_test_1."""
    known = {name: kind.arrays for name, kind in DATASETS.items() if kind.arrays}
    by_arrays = [name for name in known if arrays.intersection(known[name])]
    by_name = [name for name in known if file.startswith(f"{name}_")]
    return next(iter(by_arrays + by_name), "")
