"""Scatters outlines over a page. A drawing has no slots, no rules and no answer."""

import cv2
import numpy as np
from jaxtyping import Complex, Float, UInt8

from scl_jax.core.examples import Example
from scl_jax.core.panels import Picture, blurred, compressed, noisy, toned

# Part of the dataset's name. Raise it whenever a seed gives other drawings.
REVISION = 1
SIDE = 160
MOST_OBJECTS = 12

# Lengths are in pixels.
_SMALLEST, _LARGEST = 4.5, 76
_SMALLEST_CONTAINER, _LARGEST_CONTAINED = 40, 26
_OVERHANG = 5  # The most by which an object leaves the page.
_ATTEMPTS = 30  # At placing objects, in one drawing.
_FRACTION_BITS = 4  # Of OpenCV's coordinates.

Circle = tuple[complex, float]  # A centre, as column + i row, and a radius.

Outline = Complex[np.ndarray, " corner"]  # Each corner is column + i row.

_SMOOTH = 48  # The corners of a curve.


def drawing(seed: int, number: int) -> Example:
    """Returns one drawing as `panels`, and the smallest circle around each object as `circles`.

    A circle is a row, a column and a radius, as fractions of the side. Unused ones are zeros.
    """
    rng = np.random.default_rng([seed, number])
    # A canvas of another size gives the lines any width, and edges of any softness.
    zoom = 1 if rng.random() < 0.5 else rng.uniform(0.8, 2)
    side = round(SIDE * zoom)
    canvas = np.full((side, side), 255, np.uint8)
    zoom = side / SIDE
    thickness = max(round(zoom * rng.choice((1, 1.5, 2, 2, 2, 2, 3))), 1)
    smoothing = cv2.LINE_8 if rng.random() < 0.7 else cv2.LINE_AA

    circles = np.zeros((MOST_OBJECTS, 3), np.float32)
    containers, others = _places(rng)
    for index, (centre, radius) in enumerate(containers + others):
        is_white = rng.random() < (0.9 if index < len(containers) else 0.15)
        fill = 255 if is_white else max(int(rng.integers(-20, 256)), 0)
        outline = zoom * (centre + radius * random_outline(rng))
        circles[index] = _paint(canvas, outline, fill, thickness, smoothing, rng) / side
    for _ in range(rng.choice((0, 0, 0, 0, 1, 1, 2, 4))):
        _stray_line(canvas, zoom, rng)
    picture = cv2.resize(canvas, (SIDE, SIDE), interpolation=cv2.INTER_AREA)
    return {"panels": np.stack([_worn(picture, rng)]), "circles": circles}


def _places(rng: np.random.Generator) -> tuple[list[Circle], list[Circle]]:
    """Returns a large circle in a third of the drawings, and others that do not overlap."""
    containers = []
    if rng.random() < 1 / 3:
        radius = rng.uniform(_SMALLEST_CONTAINER, _LARGEST)
        containers.append((_anywhere(rng, radius), radius))
    largest = _LARGEST_CONTAINED if containers else _LARGEST
    usual, wanted = _size(rng, largest), rng.integers(1, MOST_OBJECTS + 1 - len(containers))
    placed: list[Circle] = []
    for _ in range(_ATTEMPTS):
        radius = np.clip(usual * rng.lognormal(0, 0.2), _SMALLEST, largest)
        radius = radius if rng.random() < 0.7 else _size(rng, largest)
        centre = _anywhere(rng, radius)
        if placed and rng.random() < 0.5:  # Close neighbours are the hard case.
            near, its_radius = placed[rng.integers(len(placed))]
            centre = near + (radius + its_radius + rng.uniform(2, 12)) * _direction(rng)
        elif containers and rng.random() < 0.85:
            middle, its_radius = containers[0]
            centre = middle + its_radius * rng.uniform(0, 0.5) * _direction(rng)
        if len(placed) < wanted and _is_free((centre, radius), containers, placed):
            placed.append((centre, radius))
    return containers, placed


def _size(rng: np.random.Generator, largest: float) -> float:
    return float(np.exp(rng.uniform(np.log(_SMALLEST), np.log(largest))))


def _direction(rng: np.random.Generator) -> complex:
    return np.exp(2j * np.pi * rng.random())


def _anywhere(rng: np.random.Generator, radius: float) -> complex:
    margin = radius - _OVERHANG * rng.random()
    return complex(*rng.uniform(margin, SIDE - margin, 2))


def _is_free(circle: Circle, containers: list[Circle], others: list[Circle]) -> bool:
    """Returns whether a circle is on the page, clear of others, and in or off any container."""
    centre, radius = circle
    edge = min(centre.real, centre.imag, SIDE - centre.real, SIDE - centre.imag)
    is_on_page = edge >= max(radius - _OVERHANG, 0.7 * radius)

    def is_apart(circles: list[Circle]) -> bool:
        return all(abs(centre - at) >= radius + r + 2 for at, r in circles)

    is_contained = any(abs(centre - at) + radius < 0.65 * r for at, r in containers)
    return bool(is_on_page and is_apart(others) and (is_contained or is_apart(containers)))


def _paint(
    canvas: UInt8[np.ndarray, "side side"],
    outline: Outline,
    fill: int,
    thickness: int,
    smoothing: int,
    rng: np.random.Generator,
) -> Float[np.ndarray, "3"]:
    """Draws an object, and returns the circle around its ink, in the canvas's pixels."""
    points = np.stack([outline.real, outline.imag], axis=1) - 0.5  # Of a pixel's centre.
    if len(points) < 10 and rng.random() < 0.5:  # Many programs put corners on whole pixels.
        points = np.rint(points)
    corners = [np.rint(points * 2**_FRACTION_BITS).astype(np.int32)]
    cv2.fillPoly(canvas, corners, (fill,), smoothing, _FRACTION_BITS)
    cv2.polylines(canvas, corners, True, (0,), thickness, smoothing, _FRACTION_BITS)
    (column, row), radius = cv2.minEnclosingCircle(points.astype(np.float32))
    half_line = 0.5 if thickness == 1 else (thickness + 1) // 2 + 0.5  # As OpenCV draws it.
    return np.array([row + 0.5, column + 0.5, radius + half_line])


def _stray_line(
    canvas: UInt8[np.ndarray, "side side"], zoom: float, rng: np.random.Generator
) -> None:
    """Draws a line that is no object, like a divider or the remains of a frame."""
    start, end = rng.integers(-len(canvas) // 2, len(canvas) * 3 // 2, (2, 2))
    if rng.random() < 0.7:
        axis = rng.integers(2)
        start[axis] = end[axis] = rng.integers(len(canvas))
        if rng.random() < 0.6:
            start[1 - axis], end[1 - axis] = 0, len(canvas)
    thickness = max(round(zoom * rng.choice((1, 1, 2))), 1)
    cv2.line(canvas, start.tolist(), end.tolist(), (0,), thickness)


def _worn(picture: Picture, rng: np.random.Generator) -> Picture:
    if rng.random() < 0.25:
        picture = toned(picture, rng.uniform(0, 110), rng.uniform(190, 255))
    if rng.random() < 0.5:
        picture = blurred(picture, rng.uniform(0.3, rng.choice((0.6, 1.3))))
    if rng.random() < 0.2:
        picture = noisy(picture, rng.uniform(0, 12), rng)
    if rng.random() < 0.2:
        picture = compressed(picture, int(rng.integers(30, 96)))
    return picture


def random_outline(rng: np.random.Generator) -> Outline:
    """Returns a polygon, a star, an ellipse, a blob, a box or a cross, at any angle."""
    kinds = (_polygon, _star, _ellipse, _blob, _box, _cross)
    kind = kinds[rng.choice(len(kinds), p=(0.55, 0.14, 0.15, 0.06, 0.05, 0.05))]
    corners = kind(rng)
    points = np.stack([corners.real, corners.imag], axis=1).astype(np.float32)
    (column, row), radius = cv2.minEnclosingCircle(100 * points)
    turn = rng.random() if rng.random() < 0.7 else rng.integers(24) / 24
    return (100 * corners - complex(column, row)) / radius * np.exp(2j * np.pi * turn)


def _around(count: int) -> Outline:
    return np.exp(2j * np.pi * np.arange(count) / count)


def _polygon(rng: np.random.Generator) -> Outline:
    return _around(int(rng.choice((3, 3, 3, 4, 4, 5, 5, 6, 6, 7, 8))))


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
