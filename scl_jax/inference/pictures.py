"""Reads one picture as a person sees it, whatever its depth, colours and transparency."""

import warnings
from pathlib import Path

import cv2
import numpy as np
from jaxtyping import UInt8
from PIL import Image, ImageOps

from data_builders.common import limits
from data_builders.common.errors import UserError, first_line
from data_builders.common.panels import grey_values, on_paper

SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".pgm", ".ppm")

_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "PPM")
_TOO_LARGE = f"it is past the limit of {limits.PICTURE_PIXELS:,} pixels"


def check_picture(path: Path) -> None:
    """Refuses, from its header alone, a file that is no picture or is past a limit."""
    _opened(path).close()


def read_picture(path: Path) -> UInt8[np.ndarray, "height width"]:
    """Returns the grey values, with white as 255."""
    with _opened(path) as file:
        try:
            return _grey(file, path)
        except MemoryError:
            raise
        except Exception as error:  # Pillow raises many kinds.
            raise _unreadable(path, first_line(error)) from error


def _opened(path: Path) -> Image.Image:
    limits.check_bytes(path, path.stat().st_size, limits.PICTURE_BYTES)
    try:
        with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
            file = Image.open(path, formats=_FORMATS)
    except Image.DecompressionBombError:
        raise _unreadable(path, _TOO_LARGE) from None
    except Exception as error:
        raise _unreadable(path, first_line(error)) from error
    if file.width * file.height > limits.PICTURE_PIXELS:
        file.close()
        raise _unreadable(path, _TOO_LARGE)
    return file


def _grey(file: Image.Image, path: Path) -> UInt8[np.ndarray, "height width"]:
    # A camera's JPEG may carry a preview as a second frame.
    if getattr(file, "is_animated", False) and file.format != "MPO":
        raise UserError("it holds several pictures")
    if file.mode in ("RGB", "RGBA") and ";16" in str(getattr(file, "tile", "")):
        return _deep_colours(path)
    image = ImageOps.exif_transpose(file)
    if image.mode.startswith(("I", "F")):  # `convert` would clip these.
        return grey_values(np.asarray(image))
    if not image.has_transparency_data:
        return np.asarray(image.convert("L"))
    ink, paper = image.convert("RGBA"), Image.new("L", image.size, "white")
    paper.paste(ink.convert("L"), mask=ink.getchannel("A"))
    return np.asarray(paper)


def _deep_colours(path: Path) -> UInt8[np.ndarray, "height width"]:
    """Pillow would keep only the upper eight bits of sixteen, which may be the empty ones."""
    planes: np.ndarray = np.asarray(cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_UNCHANGED))
    parts = [planes[..., 2::-1], planes[..., 3:]]  # OpenCV has blue first, and any alpha last.
    return on_paper(np.concatenate([grey_values(x) for x in parts if x.size], axis=-1))


def _unreadable(path: Path, cause: str) -> UserError:
    return UserError(f"Cannot read the image {path}: {cause}.")
