"""Reads one picture as a person sees it, whatever its depth, colours and transparency."""

import math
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
_OUTLINE, _FAR_BETTER = 5, 2  # In pixels, and as a ratio of contrasts.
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


def grey_of(picture: Image.Image | np.ndarray) -> UInt8[np.ndarray, "height width"]:
    """Does the same for a picture in memory. An array has any colours last, with red first."""
    shape = picture.size if isinstance(picture, Image.Image) else picture.shape[:2]
    try:
        if not 0 < math.prod(shape) <= limits.PICTURE_PIXELS:
            raise UserError(_TOO_LARGE if all(shape) else "it is empty")
        if isinstance(picture, np.ndarray):
            values = grey_values(picture)
            picture = Image.fromarray(values[..., 0] if values.shape[2:] == (1,) else values)
        return _as_seen(picture)
    except (UserError, OSError) as error:
        raise UserError(f"Cannot read the given picture: {first_line(error)}.") from error


def _opened(path: Path) -> Image.Image:
    limits.check_bytes(path, path.stat().st_size, limits.PICTURE_BYTES)
    try:
        with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
            file = Image.open(path, formats=_FORMATS)
    except Image.DecompressionBombError:
        raise _unreadable(path, _TOO_LARGE) from None
    except Image.UnidentifiedImageError:
        raise _unreadable(path, "it is damaged, or not a PNG, JPEG or other bitmap") from None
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
    return _as_seen(file)


def _as_seen(image: Image.Image) -> UInt8[np.ndarray, "height width"]:
    image = ImageOps.exif_transpose(image)
    if image.mode.startswith(("I", "F")):  # `convert` would clip these.
        return grey_values(np.asarray(image))
    if not image.has_transparency_data:
        return np.asarray(image.convert("L"))
    return _on_fitting_paper(image.convert("RGBA").convert("LA"))


def _on_fitting_paper(image: Image.Image) -> UInt8[np.ndarray, "height width"]:
    """Lays a picture on white, unless its outlines show far better on black."""
    ink, cover = image.split()
    white, black = (
        np.asarray(Image.composite(ink, Image.new("L", ink.size, x), cover)) for x in (255, 0)
    )
    near = np.ones((_OUTLINE, _OUTLINE), np.uint8)
    rim = cv2.morphologyEx(np.sign(np.asarray(cover)), cv2.MORPH_GRADIENT, near[:2, :2])
    on_white, on_black = (cv2.mean(cv2.dilate(x, near), rim)[0] for x in (~white, black))
    return black if on_black > _FAR_BETTER * on_white else white


def _deep_colours(path: Path) -> UInt8[np.ndarray, "height width"]:
    """Pillow would keep only the upper eight bits of sixteen, which may be the empty ones."""
    planes: np.ndarray = np.asarray(cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_UNCHANGED))
    parts = [planes[..., 2::-1], planes[..., 3:]]  # OpenCV has blue first, and any alpha last.
    return on_paper(np.concatenate([grey_values(x) for x in parts if x.size], axis=-1))


def _unreadable(path: Path, cause: str) -> UserError:
    return UserError(f"Cannot read the image {path}: {cause}.")
