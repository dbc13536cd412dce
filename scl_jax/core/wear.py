"""What printing, scanning and saving do to a grey picture."""

import cv2
import numpy as np
from jaxtyping import UInt8

Picture = UInt8[np.ndarray, "height width"]


def toned(picture: Picture, ink: float, paper: float) -> Picture:
    """Moves black to the grey `ink`, and white to the grey `paper`."""
    return cv2.convertScaleAbs(picture, alpha=(paper - ink) / 255, beta=ink)


def blurred(picture: Picture, spread: float) -> Picture:
    """Blurs with a Gaussian whose standard deviation is `spread` pixels."""
    return cv2.GaussianBlur(picture, (0, 0), spread)


def noisy(picture: Picture, spread: float, rng: np.random.Generator) -> Picture:
    """Adds Gaussian noise whose standard deviation is `spread` grey levels."""
    noise = spread * rng.standard_normal(picture.shape, np.float32)
    return np.rint(picture + noise).clip(0, 255).astype(np.uint8)


def compressed(picture: Picture, quality: int) -> Picture:
    """Returns the picture as it comes back from a JPEG file."""
    data = cv2.imencode(".jpg", picture, (cv2.IMWRITE_JPEG_QUALITY, quality))[1]
    return np.asarray(cv2.imdecode(data, cv2.IMREAD_GRAYSCALE))
