"""From an uploaded file, and the part of it that a visitor chose, to its answers."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from PIL import Image

from scl_jax.core.errors import UserError
from scl_jax.core.puzzle import Purpose, Puzzle
from scl_jax.files.pictures import read_picture
from scl_jax.inference.answer import Answer
from scl_jax.inference.answering import Reasoners, forms_of, result_for
from scl_jax.inference.drawing import Drawing
from scl_jax.pages.puzzle_files import puzzles_in

_LONGEST_NAME = 120


class Crop(NamedTuple):
    """A part of a picture. Its edges are shares of the width and the height."""

    left: float = 0
    top: float = 0
    right: float = 1
    bottom: float = 1


class Result(NamedTuple):
    """What came of an upload.

    Attributes:
      picture: As it was cropped, if it could be read.
      error: Why there are no answers.
    """

    name: str
    picture: Image.Image | None = None
    answers: Sequence[Answer | Drawing] = ()
    error: str = ""


def answer_upload(reasoners: Reasoners, path: Path, name: str, crop: Crop) -> Result:
    """Answers each puzzle in a file, which messages call by the visitor's `name` for it."""
    name = "".join(filter(str.isprintable, name))[:_LONGEST_NAME]  # It reaches the terminal too.
    picture = None
    try:
        picture = _cropped(read_picture(path), crop)
        return Result(name, picture, answers_in(reasoners, picture, name))
    except UserError as error:
        return Result(name, picture, error=str(error).replace(str(path), name))
    except MemoryError:
        return Result(name, error=f"The memory ran out while reading {name}.")


def answers_in(reasoners: Reasoners, picture: Image.Image, name: str) -> list[Answer | Drawing]:
    """Answers each puzzle of a picture that was read, with the reasons and a drawing."""
    puzzles = puzzles_in(picture, name, forms_of(reasoners), Purpose.DRAW)
    return [_answer(reasoners, x) for x in puzzles]


def _answer(reasoners: Reasoners, puzzle: Puzzle) -> Answer | Drawing:
    try:
        return result_for(reasoners, puzzle, True, Purpose.ANSWER_AND_DRAW)
    except UserError:  # Some models cannot give reasons. Any other error comes again.
        return result_for(reasoners, puzzle, False, Purpose.ANSWER_AND_DRAW)


def _cropped(picture: Image.Image, crop: Crop) -> Image.Image:
    if not (0 <= crop.left < crop.right <= 1 and 0 <= crop.top < crop.bottom <= 1):
        raise UserError("The crop must lie inside the picture.")
    width, height = picture.size
    left, right = math.floor(crop.left * width), math.ceil(crop.right * width)
    top, bottom = math.floor(crop.top * height), math.ceil(crop.bottom * height)
    return picture.crop((left, top, right, bottom))
