"""Reads a folder with a picture for each panel."""

import dataclasses
import itertools
from pathlib import Path

import numpy as np
from PIL import Image

from scl_jax.core import limits
from scl_jax.core.errors import UserError
from scl_jax.core.geometry import Geometry
from scl_jax.core.ink import shrunk
from scl_jax.core.panels import Picture
from scl_jax.core.puzzle import NEEDS_DRAWING, PanelFile, Purpose, Puzzle, at_one_side
from scl_jax.data import mesh
from scl_jax.files import pictures
from scl_jax.pages import panel_names, trimming
from scl_jax.pages.panel_names import NAMINGS

_LONGEST = 2 * limits.PANEL_SIDE  # In pixels. A larger picture is shrunk at once.
_FEWEST_PANELS = 7  # Of a puzzle with candidates.
_MOST_STRAYS = 3  # Such as a picture of the whole puzzle.


class OtherGeometry(UserError):
    """A puzzle does not have the panels of the geometry that was asked for."""


def read_folder(
    folder: Path,
    name: str,
    geometry: Geometry,
    fewest: int,
    context: str | None = None,
    purpose: Purpose = Purpose.ANSWER,
) -> Puzzle:
    """Returns the puzzle, without any picture of its missing cell.

    Args:
      folder: It has a picture for each panel.
      name: What the user called it.
      geometry: The matrix, with the most candidates that there may be.
      fewest: The least number of candidates.
      context: Whether the numbers or the letters name the context, in a folder with both.
      purpose: To draw, the context is also read alone.
    """
    files, notes = _panel_files(folder, geometry, fewest, context)
    count, stems = geometry.context, [file.stem for file in files]
    if panel_names.are_all_given(stems):
        raise UserError(f"{folder} has no candidates. {NEEDS_DRAWING}.")

    def read(paths: list[Path]) -> Puzzle:
        puzzle = _read(name, paths, notes, geometry)
        if purpose is Purpose.ANSWER:
            return puzzle
        return dataclasses.replace(puzzle, alone=_read(name, paths[:count], notes, geometry))

    if context or not panel_names.is_reversible(stems, count):
        return read(files)
    reverse = read(files[count:] + files[:count])
    return dataclasses.replace(read(files), reverse=reverse, is_ambiguous=True)


def read_context(folder: Path, name: str, geometry: Geometry) -> Puzzle | None:
    """Returns a puzzle without candidates, if one series names just the matrix's cells."""
    files = _pictures_in(folder, geometry)
    if len(files) not in (geometry.context, geometry.cells):
        return None
    order = panel_names.panel_series([file.stem for file in files], contexts=())
    files = [files[index] for index in order[0]] if order else []
    stems = [file.stem for file in files]
    if not files or panel_names.skipped(stems):
        return None
    for file in files:
        pictures.check_picture(file)
    if len(files) == geometry.cells and not _is_placeholder(files, geometry.missing):
        return None
    notes = () if panel_names.are_all_given(stems) else context_notes(geometry)
    return _read(name, files[: geometry.context], list(notes), geometry)


def context_notes(geometry: Geometry) -> tuple[str, ...]:
    """Returns a note on a context alone, if its panels might be a smaller puzzle's."""
    return (f"The panels were taken for {geometry}.",) if geometry.context >= _FEWEST_PANELS else ()


def _read(name: str, paths: list[Path], notes: list[str], geometry: Geometry) -> Puzzle:
    files, colours = [], []
    for path in paths:
        picture = pictures.read_picture(path)
        grey = shrunk(pictures.grey_of(picture), _LONGEST)
        files.append(PanelFile(path.name, (picture.height, picture.width), grey))
        picture.thumbnail((limits.PANEL_SIDE, limits.PANEL_SIDE), Image.Resampling.BOX)
        colours.append(picture)
    greys = at_one_side([file.grey for file in files])
    squares = [x.resize(greys.shape[1:], Image.Resampling.BOX).convert("RGB") for x in colours]
    return Puzzle(
        name=name,
        geometry=dataclasses.replace(geometry, candidates=len(files) - geometry.context),
        panels=np.stack([np.asarray(square) for square in squares]),
        greys=greys,
        places=tuple(file.name for file in files[geometry.context :]),
        files=tuple(files),
        notes=tuple(notes),
    )


def _panel_files(
    folder: Path, geometry: Geometry, fewest: int, context: str | None
) -> tuple[list[Path], list[str]]:
    """Returns the context and the candidates, and a note on each file that is neither."""
    files, least = _pictures_in(folder, geometry), geometry.context + fewest
    strays = [files[k] for k in panel_names.strays([file.stem for file in files])]
    if len(strays) > _MOST_STRAYS or len(files) - len(strays) < geometry.panels:
        strays = []
    notes = [f"{file.name} is named like no panel, and was left out." for file in strays]
    files = [file for file in files if file not in strays]
    if not least <= len(files) <= geometry.panels + 1:  # One more may show the missing cell.
        raise _miscounted(folder, len(files), geometry)

    series = _in_order(folder, files, geometry, context)
    files = [file for own in series for file in own]
    if _shows_missing_cell(folder, series, geometry):
        blank = files.pop(geometry.missing)
        if len(series) == 1 and len(files) < geometry.panels:
            notes.append(f"{blank.name} shows no shape, and was taken for the missing cell.")
    is_full = len(files) == geometry.panels
    has_fewer = least <= len(files) < geometry.panels and not strays
    if not (is_full or has_fewer):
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


def _pictures_in(folder: Path, geometry: Geometry) -> list[Path]:
    """If panels are lacking, a file that is named like them counts, whatever its suffix."""
    files = sorted(x for x in folder.iterdir() if not x.name.startswith("."))
    known = [file for file in files if file.suffix.lower() in pictures.SUFFIXES]
    if len(known) >= geometry.panels:
        return known
    stems = {file.stem for file in known}
    forms = set(map(panel_names.form_of, stems))
    others = [x for x in files if x.stem not in stems and panel_names.form_of(x.stem) in forms]
    return known + others


def _in_order(
    folder: Path, files: list[Path], geometry: Geometry, context: str | None
) -> list[list[Path]]:
    """Returns the matrix and the candidates, or one series for both."""
    stems = [file.stem for file in files]
    order = panel_names.panel_series(stems, (geometry.context, geometry.cells), context)
    if not order:
        raise UserError(f"The names in {folder} do not give one order.\n{NAMINGS}")
    for index in itertools.chain(*order):
        pictures.check_picture(files[index])
    return [[files[index] for index in own] for own in order]


def _shows_missing_cell(folder: Path, series: list[list[Path]], geometry: Geometry) -> bool:
    """Whether the missing cell has a picture. In a single series, only its pixels can tell."""
    files, missing = series[0], geometry.missing
    if len(series) > 1:
        return len(files) > geometry.context
    is_placeholder = _is_placeholder(files, missing)
    if len(files) > geometry.panels:
        if not is_placeholder:
            raise UserError(
                f"{folder} holds {len(files)} images in one series, and {files[missing].name} is "
                f"not blank. So it is unclear which are the {geometry.panels} of {geometry}."
            )
        return True
    if not is_placeholder:
        return False
    if len(files) == geometry.panels and not trimming.has_question_mark(_grey(files[missing])):
        return False  # A full set of panels may have a blank candidate.
    # Some puzzles have empty cells, or figures like a question mark. Their context shows that.
    return not any(_is_placeholder(files, cell) for cell in range(geometry.context))


def _is_placeholder(files: list[Path], index: int) -> bool:
    """Shapes that a mesh joins may look like an empty frame, so a line shows that it is none."""
    grey = _grey(files[index])
    if not (trimming.is_blank(grey) or trimming.has_question_mark(grey)):
        return False
    panels = mesh.panels_with_mesh([_grey(file) for file in files])
    return not (panels and mesh.has_line(panels[index]))


def _grey(file: Path) -> Picture:
    return shrunk(pictures.grey_of(pictures.read_picture(file)), _LONGEST)


def _miscounted(folder: Path, count: int, geometry: Geometry) -> OtherGeometry:
    return OtherGeometry(f"{folder} holds {count} images, not the {geometry.panels} of {geometry}.")
