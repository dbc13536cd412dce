"""Compares figures in every pose.

A *pose* is one of `TURNS` clockwise turns, and from there on the same after a mirroring from top
to bottom.
"""

import functools
from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

from scl_jax.inference.collage.figures import ANGLES, Figure

TURNS = ANGLES
ALIKE = 2.5  # In tolerances. Values that are nearer count as one.


def misfits(
    figures: Sequence[Figure], has_details: bool = False
) -> Float[np.ndarray, "figure figure pose"]:
    """Returns how many tolerances each figure is from each other, at any size and in each pose."""
    series = np.array([x.with_details if has_details else x.outline for x in figures]).T
    turned, mirrored = (x.mT @ series for x in (series.conj(), series))
    products = np.concatenate([np.fft.irfft(x.transpose(1, 2, 0)) for x in (turned, mirrored)], -1)
    squares = products[..., 0].diagonal()
    distances = np.sqrt(abs((squares[:, None] + squares)[..., None] - 2 * products))
    tolerances = np.array([0.007 + 0.12 / x.radius for x in figures])
    return distances / np.maximum.outer(tolerances, tolerances)[..., None]


def matrix_of(pose: int) -> Float[np.ndarray, "2 2"]:
    """Returns what a pose does to a point's column and row."""
    is_mirrored, turn = divmod(pose, TURNS)
    cos, sin = np.cos(2 * np.pi * turn / TURNS), np.sin(2 * np.pi * turn / TURNS)
    return np.array([[cos, -sin], [sin, cos]]) * (1, -1 if is_mirrored else 1)


def pose_of(matrix: Float[np.ndarray, "2 2"]) -> int:
    """Undoes `matrix_of`."""
    turn = round(np.arctan2(matrix[1, 0], matrix[0, 0]) / (2 * np.pi) * TURNS) % TURNS
    return turn + TURNS * bool(np.linalg.det(matrix) < 0)


@functools.cache
def pose_prices() -> Float[np.ndarray, " pose"]:
    """Returns how unusual each pose is, in nats."""
    degrees = np.arange(TURNS) * 360 // TURNS
    is_step = [degrees % step == 0 for step in (360, 90, 45, 30, 36)]
    turns = np.select(is_step, [0, 1.6, 2, 3, 3.5], 6)
    mirrorings = np.select([degrees % 180 == 0, degrees % 90 == 0], [1.5, 3.5], 7)
    return np.r_[turns, mirrorings]
