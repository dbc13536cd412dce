"""Reads a folder with a picture for each panel."""

import dataclasses
import itertools
import statistics
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from scl_jax.core import limits
from scl_jax.core.errors import UserError
from scl_jax.core.geometry import Geometry
from scl_jax.core.panels import resize
from scl_jax.core.wear import Picture
from scl_jax.files import pictures
from scl_jax.pages import hues, panel_names
from scl_jax.pages.panel_names import NAMINGS
from scl_jax.pages.puzzle import INVERTED, Puzzle, Wanted
from scl_jax.pages.sheets import loose, meshes
from scl_jax.pages.sheets.page import shrunk

_SMALL = 0.5  # Of the usual side in a folder.
_OBLONG = 1.25  # The ratio of a panel's sides.
_LONGEST = 2 * limits.PANEL_SIDE  # In pixels. A larger picture is shrunk at once.
_MOST_STRAYS = 3  # Such as a picture of the whole puzzle.


def read_folder(folder: Path, wanted: Wanted, context: str | None = None) -> Puzzle:
    """Returns the puzzle, without any picture of its missing cell.

    `context` says whether the numbers or the letters name the context, in a folder with both.
    """
    files, notes = _panel_files(folder, _pictures_in(folder, wanted), wanted, context)
    puzzle, count = _read(files, notes, wanted), wanted.geometry.context
    if context or not panel_names.is_reversible([file.stem for file in files], count):
        return puzzle
    return dataclasses.replace(puzzle, reverse=_read(files[count:] + files[:count], notes, wanted))


def _pictures_in(folder: Path, wanted: Wanted) -> list[Path]:
    """If panels are lacking, a file that is named like them counts, whatever its suffix."""
    files = sorted(x for x in folder.iterdir() if not x.name.startswith("."))
    known = [file for file in files if file.suffix.lower() in pictures.SUFFIXES]
    if len(known) >= wanted.geometry.panels:
        return known
    stems = {file.stem for file in known}
    forms = set(map(panel_names.form_of, stems))
    others = [x for x in files if x.stem not in stems and panel_names.form_of(x.stem) in forms]
    return known + others


def _read(files: list[Path], notes: list[str], wanted: Wanted) -> Puzzle:
    greys, shapes, colours = [], [], []
    for picture in map(pictures.read_picture, files):
        shapes.append(picture.size[::-1])
        greys.append(shrunk(pictures.grey_of(picture), _LONGEST))
        colours.append(picture.resize((hues.SIDE, hues.SIDE), Image.Resampling.BOX))
    puzzle = _as_panels(files, greys, shapes, wanted)
    return dataclasses.replace(
        puzzle,
        warnings=(*notes, *puzzle.warnings),
        has_hues=hues.has_several_hues(colours),
        places=tuple(file.name for file in files[wanted.geometry.context :]),
    )


def _as_panels(
    files: list[Path], greys: list[Picture], shapes: Sequence[tuple[int, ...]], wanted: Wanted
) -> Puzzle:
    if wanted.is_raven and (with_mesh := meshes.panels_with_mesh(greys)):
        greys, shapes = with_mesh, [x.shape for x in with_mesh]
    elif wanted.is_raven and (tidied := loose.tidied(greys)):
        cut, is_inverted = tidied
        return Puzzle(cut, warnings=(INVERTED,) if is_inverted else (), is_cut=True)
    panels = [resize(grey, min(*grey.shape, limits.PANEL_SIDE)) for grey in greys]
    side = statistics.median_high(len(panel) for panel in panels)
    notes = [
        f"{file.name} has {width} x {height} pixels, and was stretched to {side} x {side}."
        for file, (height, width) in zip(files, shapes, strict=True)
        if min(height, width) < _SMALL * side or max(height, width) > _OBLONG * min(height, width)
    ]
    return Puzzle(np.stack([resize(panel, side) for panel in panels]), warnings=tuple(notes))


def _panel_files(
    folder: Path, files: list[Path], wanted: Wanted, context: str | None
) -> tuple[list[Path], list[str]]:
    """Returns the context and the candidates, and a note on each file that is neither."""
    geometry, ninth = wanted.geometry, wanted.geometry.context
    strays = [files[k] for k in panel_names.strays([file.stem for file in files])]
    if len(strays) > _MOST_STRAYS or len(files) - len(strays) < geometry.panels:
        strays = []
    series = _in_order(folder, [file for file in files if file not in strays], wanted, context)
    files = [file for own in series for file in own]
    notes = [f"{file.name} is named like no panel, and was left out." for file in strays]
    if _has_ninth(folder, series, wanted):
        blank = files.pop(ninth)
        if len(series) == 1 and len(files) < geometry.panels:
            notes.append(f"{blank.name} shows no shape, and was taken for the missing cell.")
    is_full = len(files) == geometry.panels
    if not (is_full or (ninth + wanted.fewest <= len(files) < geometry.panels and not strays)):
        raise _miscounted(folder, len(files), geometry)
    for own in series:
        # A lost file must not pass for fewer candidates, nor for the missing cell. But a full
        # folder may count in tens, or pass over that cell in its one series.
        skipped = panel_names.skipped([file.stem for file in own])
        if (skipped and not is_full) or (skipped == 1 and len(series) > 1):
            raise UserError(
                f"A picture seems to be missing in {folder}: the names from {own[0].name} to "
                f"{own[-1].name} have a gap."
            )
    return files, notes


def _in_order(
    folder: Path, files: list[Path], wanted: Wanted, context: str | None
) -> list[list[Path]]:
    """Returns the matrix and the candidates, or one series for both."""
    count = wanted.geometry.context
    if not count + wanted.fewest <= len(files) <= wanted.geometry.panels + 1:
        raise _miscounted(folder, len(files), wanted.geometry)
    order = panel_names.panel_series([file.stem for file in files], (count, count + 1), context)
    if not order:
        raise UserError(f"The names in {folder} do not give one order.\n{NAMINGS}")
    for index in itertools.chain(*order):
        pictures.check_picture(files[index])
    return [[files[index] for index in own] for own in order]


def _has_ninth(folder: Path, series: list[list[Path]], wanted: Wanted) -> bool:
    """Whether the missing cell has a picture. In a single series, only its pixels can tell."""
    files, geometry = series[0], wanted.geometry
    if len(series) > 1:
        return len(files) > geometry.context
    ninth, must_have = files[geometry.context], len(files) > geometry.panels
    if (must_have or wanted.is_raven) and _is_placeholder(files, geometry.context):
        # A full set of panels may have a blank candidate.
        return len(files) != geometry.panels or loose.has_question_mark(_grey(ninth))
    if must_have:
        raise UserError(
            f"{folder} holds {len(files)} images in one series, and {ninth.name} is not blank. "
            f"So it is unclear which are the {geometry.panels} of {geometry}."
        )
    return False


def _is_placeholder(files: list[Path], index: int) -> bool:
    """Shapes that a mesh joins may look like an empty frame, so a line shows that it is none."""
    if not loose.is_placeholder(_grey(files[index])):
        return False
    panels = meshes.panels_with_mesh([_grey(file) for file in files])
    return not (panels and meshes.has_line(panels[index]))


def _grey(file: Path) -> Picture:
    return shrunk(pictures.grey_of(pictures.read_picture(file)), _LONGEST)


def _miscounted(folder: Path, count: int, geometry: Geometry) -> UserError:
    return UserError(f"{folder} holds {count} images, not the {geometry.panels} of {geometry}.")
