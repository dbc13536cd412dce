"""Reads one puzzle to solve: an `.npz` file, or a folder of 16 images."""

import re
from pathlib import Path

import numpy as np
from jaxtyping import UInt8
from PIL import Image, ImageOps

from data_builders import pgm_npz, raven_npz, sources
from data_builders.errors import UserError
from data_builders.npz import read_arrays
from data_builders.panels import resize

_IMAGES = (".png", ".jpg", ".jpeg", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".pgm", ".ppm")


def read_puzzle(name: str) -> UInt8[np.ndarray, "16 side side"]:
    """Returns the panels. Images count in the natural order of their names: 2 before 10."""
    path = sources.local_path(name)
    if path.is_dir():
        return _read_images(path)
    member = sources.read_file(path, path.name)
    try:
        if member.fault:
            raise UserError(member.fault)
        image = read_arrays(member.data, ["image"]).get("image")
        is_pgm = image is not None and image.ndim == 3 and image.shape[0] == image.shape[1]
        return (pgm_npz if is_pgm else raven_npz).panels_of(image)
    except UserError as error:
        raise UserError(f"Bad puzzle {name}: {error}.") from error


def _read_images(folder: Path) -> UInt8[np.ndarray, "16 side side"]:
    def natural(path: Path) -> list[str | int]:
        parts = re.split(r"(\d+)", path.stem.lower())
        return [int(part) if index % 2 else part for index, part in enumerate(parts)]

    files = [p for p in folder.iterdir() if p.suffix.lower() in _IMAGES and p.name[0] != "."]
    if len(files) != 16:
        raise UserError(
            f"{folder} holds {len(files)} images, not 16: eight of context, then eight candidates."
        )
    files.sort(key=natural)
    if len({natural(file)[0] for file in files}) == 2:  # As with answer_0 and context_0.
        raise UserError(
            f"The names in {folder} do not give one order. Number the images 1 to 16: "
            "the context in reading order, then the candidates."
        )
    panels = [_read_grey(file) for file in files]
    side = min(min(panel.shape) for panel in panels)
    return np.stack([resize(panel, side) for panel in panels])


def _read_grey(path: Path) -> UInt8[np.ndarray, "height width"]:
    try:
        with Image.open(path) as file:
            image = ImageOps.exif_transpose(file)
            if image.mode.startswith("I"):  # Sixteen bits, which `convert` would clip.
                return (np.asarray(image) >> 8).astype(np.uint8)
            paper = Image.new("RGBA", image.size, "white")
            return np.asarray(Image.alpha_composite(paper, image.convert("RGBA")).convert("L"))
    except (OSError, ValueError, Image.DecompressionBombError) as error:
        raise UserError(f"Cannot read the image {path} ({error}).") from error
