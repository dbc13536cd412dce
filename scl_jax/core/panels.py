"""Pixels: panels of grey bytes from an array of any kind, resizing, and the wear of a scan."""

import cv2
import numpy as np
from einops import rearrange
from jaxtyping import Shaped, UInt8

from scl_jax.core.errors import UserError

CHANNELS = (1, 3, 4)  # Grey, RGB or RGBA.
_DEPTHS = (8, 10, 12, 14, 16)  # In bits.
_FLOAT_RANGES = ((0, 1), (-1, 1), (0, 255))  # The values of black and of white.
_OVERSHOOT = 0.3  # Resizing with a sharp filter goes past black and white, by this share.
_DARKEST_WHITE = 16  # Floats that are all darker than this do not run from 0 to 255.
_LUMA = (0.299, 0.587, 0.114)
_CLEARLY_SMOOTHER = 0.8
_SMOOTH_SIDE = 48  # In smaller panels, thin lines are rough whichever way they are read.

Picture = UInt8[np.ndarray, "height width"]
GreyOrRgb = UInt8[np.ndarray, "height width *rgb"]


def grey_values(image: Shaped[np.ndarray, "*shape"]) -> UInt8[np.ndarray, "*shape"]:
    """Returns bytes from 0 to 255, given integers of 8 to 16 bits, or floats.

    Floats may also run from 0 to 1, or from -1 to 1. Integers that are all 0 or 1 are refused:
    they are what is left of such floats when they are cast.
    """
    if image.dtype == np.uint8 and image.max() != 1:
        return image
    if image.dtype.kind == "b":
        return image * np.uint8(255)
    if image.dtype.kind not in "iuf":
        raise UserError(f"its pixels are of the type {image.dtype}, and not numbers")
    low, high = float(image.min()), float(image.max())
    is_float = image.dtype.kind == "f"
    if is_float and (ends := _float_range(low, high)):
        black, white = ends
        scaled = (image.astype(np.float32) - black) * (255 / (white - black))
        return np.rint(scaled).clip(0, 255).astype(np.uint8)
    if low >= 0 and high != 1:
        if high < 256 and not is_float:
            return image.astype(np.uint8)
        for bits in _DEPTHS:
            if 2 ** (bits - 1) <= high < 2**bits:
                return (image // 2 ** (bits - 8)).astype(np.uint8)
    raise UserError(f"its pixels run from {low:g} to {high:g}, and not from 0 to 255")


def _float_range(low: float, high: float) -> tuple[int, int] | None:
    """Returns the values of black and white that suit floats from `low` to `high`, if any do."""
    for black, white in _FLOAT_RANGES:
        room = _OVERSHOOT * (white - black)
        is_within = black - room <= low and high <= white + room
        is_too_dark = white == 255 and high <= _DARKEST_WHITE
        if is_within and not is_too_dark:
            return black, white
    return None


def unpacked(
    image: np.ndarray | None, panels: int, key: str = "image", is_declared: bool = False
) -> UInt8[np.ndarray, "panel side side"]:
    """Returns the grey panels of an array that may have colours, or its panels on the last axis.

    Args:
      image: The array, or None if the file has none.
      panels: How many panels it must hold.
      key: The array's name, for messages.
      is_declared: Whether, in case of doubt, a last axis of panels is only declared, as in PGM.
    """
    if image is None:
        raise UserError(f"it has no {key!r} array, so it is not a problem")
    if image.ndim == 4 and len(image) == panels and image.size:
        for colours in (image, rearrange(image, "panel channel y x -> panel y x channel")):
            _, height, width, channels = colours.shape
            if channels in CHANNELS and height == width:
                return on_paper(grey_values(colours))
    side = image.shape[1] if image.ndim == 3 else 0
    if not side or image.shape not in ((side, side, panels), (panels, side, side)):
        raise UserError(f"its {key!r} has the shape {image.shape}, not ({panels}, side, side)")
    grey = grey_values(image)
    least_side_to_tell = _SMOOTH_SIDE if is_declared else 2
    if len(grey) != panels and side >= least_side_to_tell:
        is_last = _has_panels_last(grey)
        if is_last:
            return np.ascontiguousarray(rearrange(grey, "y x panel -> panel y x"))
        if is_last is None and not is_declared:
            raise UserError(
                f"its {key!r} has the shape {image.shape}, and the order of its pixels is "
                f"ambiguous. Save it as ({panels}, side, side)"
            )
    return grey.reshape(panels, side, side)


def _has_panels_last(image: UInt8[np.ndarray, "side side panel"]) -> bool | None:
    """Returns whether the last axis really counts the panels, or None if that is unclear.

    PGM's files declare that shape, but hold whole panels one after another. Read in the wrong
    way, either kind has neighbours that are far apart in the picture, and so looks rough.
    """
    side, _, panels = image.shape
    flat = np.ascontiguousarray(image).reshape(1, -1)

    def roughness(*distances: int) -> float:
        return max(cv2.norm(flat[:, k:], flat[:, :-k], cv2.NORM_L2SQR) for k in distances)

    last, first = roughness(panels, panels * side), roughness(1, side)
    if min(last, first) > _CLEARLY_SMOOTHER * max(last, first):
        return None
    return last < first


def on_paper(colours: UInt8[np.ndarray, "*shape channel"]) -> UInt8[np.ndarray, "*shape"]:
    """Returns the greys of grey, RGB or RGBA values, with white behind what is transparent."""
    if colours.shape[-1] == 1:
        return colours[..., 0]
    grey = colours[..., :3] @ np.array(_LUMA, np.float32)
    if colours.shape[-1] == 4:
        grey = 255 - (255 - grey) * (colours[..., 3] / np.float32(255))
    return np.rint(grey).astype(np.uint8)


def resize(
    panels: UInt8[np.ndarray, "*batch height width"], side: int
) -> UInt8[np.ndarray, "*batch side side"]:
    """Shrinks panels by averaging over areas, or enlarges them bilinearly."""
    return _resized(panels, side, ())


def _resized(panels: np.ndarray, side: int, channels: tuple[int, ...]) -> np.ndarray:
    *batch, height, width = panels.shape[: panels.ndim - len(channels)]
    if height == width == side:
        return panels
    method = cv2.INTER_AREA if min(height, width) >= side else cv2.INTER_LINEAR
    flat = np.ascontiguousarray(panels).reshape(-1, height, width, *channels)
    resized = np.empty((len(flat), side, side, *channels), np.uint8)
    for panel, out in zip(flat, resized, strict=True):
        cv2.resize(panel, (side, side), dst=out, interpolation=method)
    return resized.reshape(*batch, side, side, *channels)


def converted(
    panels: UInt8[np.ndarray, "panel height width *rgb"],
    side: int | None = None,
    colour: bool | None = None,
) -> UInt8[np.ndarray, "panel side side *channel"]:
    """Returns one problem's panels at a side, in RGB or in grey. None leaves either as it is."""
    has_colour = panels.ndim == 4
    if has_colour and colour is False:
        column = np.ascontiguousarray(panels).reshape(-1, *panels.shape[2:])
        panels = cv2.cvtColor(column, cv2.COLOR_RGB2GRAY).reshape(panels.shape[:3])
    if side:
        panels = _resized(panels, side, panels.shape[3:])
    return panels[..., None].repeat(3, axis=-1) if colour and not has_colour else panels


def toned(picture: Picture, ink: float, paper: float) -> Picture:
    """Moves black to the grey `ink`, and white to the grey `paper`."""
    return cv2.convertScaleAbs(picture, alpha=(paper - ink) / 255, beta=ink)


def blurred(picture: GreyOrRgb, spread: float) -> GreyOrRgb:
    """Blurs with a Gaussian whose standard deviation is `spread` pixels."""
    return cv2.GaussianBlur(picture, (0, 0), spread)


def noisy(picture: Picture, spread: float, rng: np.random.Generator) -> Picture:
    """Adds Gaussian noise whose standard deviation is `spread` grey levels."""
    noise = spread * rng.standard_normal(picture.shape, np.float32)
    return np.rint(picture + noise).clip(0, 255).astype(np.uint8)


def compressed(picture: GreyOrRgb, quality: int) -> GreyOrRgb:
    """Returns the picture as it comes back from a JPEG file."""
    has_colour = picture.ndim == 3
    given = cv2.cvtColor(picture, cv2.COLOR_RGB2BGR) if has_colour else picture
    data = cv2.imencode(".jpg", given, (cv2.IMWRITE_JPEG_QUALITY, quality))[1]
    form = cv2.IMREAD_COLOR_RGB if has_colour else cv2.IMREAD_GRAYSCALE
    return np.asarray(cv2.imdecode(data, form))
