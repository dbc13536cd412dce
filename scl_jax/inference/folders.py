"""Reads a folder with a picture for each panel."""

import statistics
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from data_builders.common import limits
from data_builders.common.errors import UserError
from data_builders.common.examples import Geometry
from data_builders.common.panels import resize
from scl_jax.inference import panel_names, pictures
from scl_jax.inference.panel_names import NAMINGS
from scl_jax.inference.puzzle import INVERTED, Puzzle, Wanted
from scl_jax.inference.sheets import loose
from scl_jax.inference.sheets.page import shrunk

_SMALL = 0.5  # Of the usual side in a folder.
_OBLONG = 1.25  # The ratio of a panel's sides.
_MOST_STRAYS = 3  # Such as a picture of the whole puzzle.


def read_folder(folder: Path, wanted: Wanted) -> Puzzle:
    """Returns the puzzle, without any picture of its missing cell."""
    files = sorted(p for p in folder.iterdir() if p.suffix.lower() in pictures.SUFFIXES)
    files = [file for file in files if not file.name.startswith(".")]
    chosen, notes = _panel_files(folder, files, wanted)
    for file in chosen:
        pictures.check_picture(file)
    greys, shapes = [], []
    for picture in map(pictures.read_picture, chosen):
        shapes.append(picture.shape)
        greys.append(shrunk(picture, 2 * limits.PANEL_SIDE))
    if wanted.is_raven and (tidied := loose.tidied(greys)):
        return Puzzle(tidied[0], warnings=(*notes, *[INVERTED] * tidied[1]), is_cut=True)
    panels = [resize(grey, min(*grey.shape, limits.PANEL_SIDE)) for grey in greys]
    side = statistics.median_high(len(panel) for panel in panels)
    notes += [
        f"{file.name} has {width} x {height} pixels, and was stretched to {side} x {side}."
        for file, (height, width) in zip(chosen, shapes, strict=True)
        if min(height, width) < _SMALL * side or max(height, width) > _OBLONG * min(height, width)
    ]
    return Puzzle(np.stack([resize(panel, side) for panel in panels]), warnings=tuple(notes))


def _panel_files(folder: Path, files: list[Path], wanted: Wanted) -> tuple[list[Path], list[str]]:
    """Returns the context and the candidates, and a note on each file that is neither."""
    geometry, notes = wanted.geometry, []
    strays = [files[k] for k in panel_names.strays([file.stem for file in files])]
    if len(strays) <= _MOST_STRAYS and len(files) - len(strays) >= geometry.panels:
        files = [file for file in files if file not in strays]
        notes = [f"{file.name} is named like no panel, and was left out." for file in strays]
    if not geometry.context + wanted.fewest <= len(files) <= geometry.panels + 1:
        raise _miscounted(folder, len(files), geometry)
    stems, ninth = [file.stem for file in files], geometry.context
    if not (order := panel_names.panel_series(stems, (ninth, ninth + 1))):
        raise UserError(f"The names in {folder} do not give one order.\n{NAMINGS}")
    series = [[files[k] for k in own] for own in order]
    files = [file for own in series for file in own]
    if len(series) > 1:
        has_ninth = len(series[0]) > ninth
    else:
        may_have = len(files) > ninth + wanted.fewest and (
            wanted.is_raven or len(files) > geometry.panels
        )
        has_ninth = may_have and loose.is_placeholder(pictures.read_picture(files[ninth]))
        if not has_ninth and len(files) > geometry.panels:
            raise UserError(
                f"{folder} holds {len(files)} images in one series, and {files[ninth].name} is not "
                f"blank. So it is unclear which are the {geometry.panels} of {geometry}."
            )
    if has_ninth and len(series) == 1 and len(files) <= geometry.panels:
        notes.append(f"{files[ninth].name} shows no shape, and was taken for the missing cell.")
    files = [file for k, file in enumerate(files) if k != ninth or not has_ninth]
    if not wanted.fewest <= len(files) - ninth <= geometry.candidates:
        raise _miscounted(folder, len(files), geometry)
    _check_whole(folder, series, is_full=len(files) == geometry.panels)
    return files, notes


def _check_whole(folder: Path, series: Sequence[Sequence[Path]], is_full: bool) -> None:
    """Where fewer candidates would do, a lost file must not pass for that."""
    for own in () if is_full else series:
        if panel_names.has_gap([file.stem for file in own]):
            raise UserError(
                f"A picture seems to be missing in {folder}: the names from {own[0].name} to "
                f"{own[-1].name} have a gap."
            )


def _miscounted(folder: Path, count: int, geometry: Geometry) -> UserError:
    return UserError(f"{folder} holds {count} images, not the {geometry.panels} of {geometry}.")
