"""Random closed outlines, each of which just fits into the unit circle."""

import cv2
import numpy as np
from jaxtyping import Complex

Outline = Complex[np.ndarray, " corner"]  # Column + i row.

_SMOOTH = 48  # The corners of a curve.


def random_outline(rng: np.random.Generator) -> Outline:
    """Returns a polygon, a star, an ellipse, a blob, a box or a cross, at any angle."""
    kinds = (_polygon, _star, _ellipse, _blob, _box, _cross)
    corners = kinds[rng.choice(len(kinds), p=(0.55, 0.14, 0.15, 0.06, 0.05, 0.05))](rng)
    points = np.stack([corners.real, corners.imag], axis=1).astype(np.float32)
    (column, row), radius = cv2.minEnclosingCircle(100 * points)
    turn = rng.random() if rng.random() < 0.7 else rng.integers(24) / 24
    return (100 * corners - complex(column, row)) / radius * np.exp(2j * np.pi * turn)


def _around(count: int) -> Outline:
    return np.exp(2j * np.pi * np.arange(count) / count)


def _polygon(rng: np.random.Generator) -> Outline:
    return _around(rng.choice((3, 3, 3, 4, 4, 5, 5, 6, 6, 7, 8)))


def _star(rng: np.random.Generator) -> Outline:
    points = int(rng.integers(3, 9))
    return _around(2 * points) * np.tile((1, rng.uniform(0.35, 0.7)), points)


def _ellipse(rng: np.random.Generator) -> Outline:
    circle = _around(_SMOOTH)
    return circle.real + 1j * circle.imag * min(rng.uniform(0.45, 1.8), 1)


def _blob(rng: np.random.Generator) -> Outline:
    circle = _around(_SMOOTH)
    waves = [complex(*rng.normal(0, 0.08, 2)) * circle**k for k in range(2, 6)]
    return circle * np.exp(np.sum(waves, axis=0).real)


def _box(rng: np.random.Generator) -> Outline:
    """A rectangle or a rhombus."""
    corners = _around(4) * rng.choice((1, np.sqrt(1j)))
    return corners.real + 1j * corners.imag * rng.uniform(0.45, 1)


def _cross(rng: np.random.Generator) -> Outline:
    half = rng.uniform(0.25, 0.5)
    arm = np.array([1 - half * 1j, 1 + half * 1j, half + half * 1j])
    return np.outer(_around(4), arm).ravel()
