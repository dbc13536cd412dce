"""Reads one puzzle to solve: an `.npz` file, or a folder with an image for each panel."""

import re
from pathlib import Path

import numpy as np
from jaxtyping import UInt8
from PIL import Image, ImageOps

from data_builders.common import sources
from data_builders.common.errors import UserError
from data_builders.common.examples import STANDARD, Geometry
from data_builders.common.files import local_path
from data_builders.common.npz import read_arrays, unpacked
from data_builders.common.panels import resize

_IMAGES = (".png", ".jpg", ".jpeg", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".pgm", ".ppm")


def read_puzzle(name: str, geometry: Geometry = STANDARD) -> UInt8[np.ndarray, "panel side side"]:
    """Returns the panels. Images count in the natural order of their names: 2 before 10."""
    path = local_path(name)
    if path.is_dir():
        return _read_images(path, geometry)
    member = sources.read_file(path, path.name)
    try:
        if member.fault:
            raise UserError(member.fault)
        return unpacked(read_arrays(member.data, ["image"]).get("image"), geometry.panels)
    except UserError as error:
        raise UserError(f"Bad puzzle {name}: {error}.") from error


def _read_images(folder: Path, geometry: Geometry) -> UInt8[np.ndarray, "panel side side"]:
    def natural(path: Path) -> list[str | int]:
        parts = re.split(r"(\d+)", path.stem.lower())
        return [int(part) if index % 2 else part for index, part in enumerate(parts)]

    files = [p for p in folder.iterdir() if p.suffix.lower() in _IMAGES and p.name[0] != "."]
    if len(files) != geometry.panels:
        raise UserError(
            f"{folder} holds {len(files)} images, not the {geometry.panels} of {geometry}."
        )
    files.sort(key=natural)
    if len({natural(file)[0] for file in files}) == 2:  # As with answer_0 and context_0.
        raise UserError(
            f"The names in {folder} do not give one order. Number the images from 1: "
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
