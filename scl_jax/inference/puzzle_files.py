"""Reads one puzzle to solve: an `.npz` file, or a folder with an image for each panel."""

import dataclasses
import statistics
from pathlib import Path

import numpy as np
from jaxtyping import UInt8

from data_builders.common import limits, sources
from data_builders.common.errors import UserError
from data_builders.common.examples import STANDARD, Geometry
from data_builders.common.files import local_path
from data_builders.common.npz import names_in, read_arrays
from data_builders.common.panels import resize, unpacked
from scl_jax.data.registry import DATASETS
from scl_jax.inference import pictures
from scl_jax.inference.panel_names import NAMINGS, panel_order

_SMALL = 0.5  # Of the usual side in a folder.
_OBLONG = 1.25  # The ratio of a panel's sides.


@dataclasses.dataclass(frozen=True)
class Puzzle:
    """Panels with white as 255, and what else their files told.

    Attributes:
      dataset: The one whose file this is, if the file shows it.
      warnings: What was odd about the files.
    """

    panels: UInt8[np.ndarray, "panel side side"]
    dataset: str = ""
    warnings: tuple[str, ...] = ()


def read_puzzle(name: str, geometry: Geometry = STANDARD) -> UInt8[np.ndarray, "panel side side"]:
    """Returns the panels alone."""
    return open_puzzle(name, geometry).panels


def open_puzzle(name: str, geometry: Geometry = STANDARD) -> Puzzle:
    """Reads a file or a folder."""
    path = local_path(name)
    if path.is_dir():
        return _read_folder(path, geometry)
    member = sources.read_file(path, path.name)
    try:
        if member.fault:
            raise UserError(member.fault)
        image = read_arrays(member.data, ["image"]).get("image")
        dataset = _dataset_of(path.name.lower(), names_in(member.data))
        is_declared = bool(dataset) and DATASETS[dataset].declares_panels_last
        return Puzzle(unpacked(image, geometry.panels, is_declared=is_declared), dataset)
    except UserError as error:
        raise UserError(f"Bad puzzle {name}: {error}.") from error


def _dataset_of(file: str, arrays: set[str]) -> str:
    """A file is known by its labels, or without any by a name such as PGM_neutral_test_1."""
    known = {name: kind.arrays for name, kind in DATASETS.items() if kind.arrays}
    by_arrays = [name for name in known if arrays.intersection(known[name])]
    by_name = [name for name in known if file.startswith(f"{name}_")]
    return next(iter(by_arrays + by_name), "")


def _read_folder(folder: Path, geometry: Geometry) -> Puzzle:
    files = [p for p in folder.iterdir() if p.suffix.lower() in pictures.SUFFIXES]
    files = [file for file in files if not file.name.startswith(".")]
    if len(files) != geometry.panels:
        raise UserError(
            f"{folder} holds {len(files)} images, not the {geometry.panels} of {geometry}."
        )
    if (order := panel_order([file.stem for file in files], geometry)) is None:
        raise UserError(f"The names in {folder} do not give one order.\n{NAMINGS}")
    files = [files[index] for index in order]
    for file in files:
        pictures.check_picture(file)
    panels, shapes = [], []
    for picture in map(pictures.read_picture, files):
        shapes.append(picture.shape)
        panels.append(resize(picture, min(*picture.shape, limits.PANEL_SIDE)))
    side = statistics.median_high(len(panel) for panel in panels)
    warnings = [
        f"{file.name} has {width} x {height} pixels, and was stretched to {side} x {side}."
        for file, (height, width) in zip(files, shapes, strict=True)
        if min(height, width) < _SMALL * side or max(height, width) > _OBLONG * min(height, width)
    ]
    return Puzzle(np.stack([resize(panel, side) for panel in panels]), "", tuple(warnings))
