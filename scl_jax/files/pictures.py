"""Reads one picture as a viewer shows it, whatever its depth, colours and transparency."""

import contextlib
import math
import warnings
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np
from jaxtyping import UInt8
from PIL import Image, ImageOps

from scl_jax.core import limits
from scl_jax.core.errors import UserError, first_line
from scl_jax.core.panels import grey_values

SUFFIXES = (
    *(".png", ".jpg", ".jpeg", ".bmp", ".gif", ".tif", ".tiff"),
    *(".webp", ".avif", ".pgm", ".ppm"),
)

_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "AVIF", "PPM")
_OUTLINE = 5  # An outline lies within a square of so many pixels around the edge of a figure.
_FAR_BETTER = 2  # A ratio of contrasts.
_TOO_LARGE = f"it is past the limit of {limits.PICTURE_PIXELS:,} pixels"


def check_picture(path: Path) -> None:
    """Refuses, from its header alone, a file that is no picture or is past a limit."""
    with _opened(path):
        pass


def read_picture(path: Path) -> Image.Image:
    """Returns the picture upright and opaque, in the mode L or RGB."""
    with _opened(path) as image:
        # A camera's JPEG may carry a preview as a second frame.
        if getattr(image, "is_animated", False) and image.format != "MPO":
            raise UserError("it holds several pictures")
        return _as_seen(image)


def picture_of(picture: Image.Image | np.ndarray) -> Image.Image:
    """Does the same for a picture in memory. An array has any colours last, with red first."""
    shape = picture.size if isinstance(picture, Image.Image) else picture.shape[:2]
    try:
        if 0 in shape:
            raise UserError("it is empty")
        if math.prod(shape) > limits.PICTURE_PIXELS:
            raise UserError(_TOO_LARGE)
        if isinstance(picture, np.ndarray):
            values = grey_values(picture)
            has_one_channel = values.shape[2:] == (1,)
            picture = Image.fromarray(values[..., 0] if has_one_channel else values)
        return _as_seen(picture)
    except (UserError, OSError) as error:
        raise UserError(f"Cannot read the given picture: {first_line(error)}.") from error


def grey_of(picture: Image.Image) -> UInt8[np.ndarray, "height width"]:
    """Returns the grey values of a picture that was read, with white as 255."""
    return np.asarray(picture.convert("L"))


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[Image.Image]:
    """Opens a picture, and turns whatever goes wrong while it is open into a `UserError`."""
    limits.check_bytes(path, path.stat().st_size, limits.PICTURE_BYTES)
    try:
        # Given a name, Pillow would map an uncompressed file, and misread one that is turned.
        with path.open("rb") as file:
            with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
                image = Image.open(file, formats=_FORMATS)
            if image.width * image.height > limits.PICTURE_PIXELS:
                raise UserError(_TOO_LARGE)
            yield image
    except MemoryError:
        raise
    except Image.DecompressionBombError:
        raise _unreadable(path, _TOO_LARGE) from None
    except Image.UnidentifiedImageError:
        raise _unreadable(path, "it is damaged, or not a PNG, JPEG or other bitmap") from None
    except Exception as error:  # Pillow raises many kinds.
        raise _unreadable(path, first_line(error)) from error


def _as_seen(image: Image.Image) -> Image.Image:
    image = ImageOps.exif_transpose(image)
    if image.mode.startswith(("I", "F")):  # `convert` would clip these.
        return Image.fromarray(grey_values(np.asarray(image)))
    if image.has_transparency_data:
        return _on_fitting_paper(image.convert("RGBA"))
    return image if image.mode == "L" else image.convert("RGB")


def _on_fitting_paper(image: Image.Image) -> Image.Image:
    """Lays a picture on white, unless its outlines show far better on black."""
    ink, cover = image.convert("RGB"), image.getchannel("A")
    white = Image.composite(ink, Image.new("RGB", ink.size, "white"), cover)
    black = Image.composite(ink, Image.new("RGB", ink.size, "black"), cover)
    is_covered = np.sign(np.asarray(cover))
    edges = cv2.morphologyEx(is_covered, cv2.MORPH_GRADIENT, np.ones((2, 2), np.uint8))

    def at_edges(contrast: UInt8[np.ndarray, "height width"]) -> float:
        strongest_nearby = cv2.dilate(contrast, np.ones((_OUTLINE, _OUTLINE), np.uint8))
        return cv2.mean(strongest_nearby, edges)[0]

    on_white, on_black = at_edges(255 - grey_of(white)), at_edges(grey_of(black))
    return black if on_black > _FAR_BETTER * on_white else white


def _unreadable(path: Path, cause: str) -> UserError:
    return UserError(f"Cannot read the image {path}: {cause}.")
