"""Puts names and measures to the objects that `scl_objects` found.

One small MLP reads an object's descriptor. Unlike the solver, it learned from labels: the
outline, radius and shade of generated shapes. `benchmarks/fit_readout.py` makes it.
"""

import functools
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float
from safetensors.numpy import load_file

WEIGHTS = Path(__file__).with_name("readout.safetensors")
OUTLINES = (
    *("triangle", "square", "pentagon", "hexagon", "circle", "heptagon"),
    *("star3", "star4", "star5", "star6", "star7", "cross", "ellipse"),
)
LAYERS = 3

_UNIT = 0.1  # Of the outputs for radius and shade, and of their errors.
_LEAST_RADIUS = 0.005


class Attributes(NamedTuple):
    """What each object looks like.

    Attributes:
      outline: The log-likelihood of each of `OUTLINES`.
      size: The logarithm of its radius without its outline, and the error to expect in that.
      shade: The ink of its fill, from 0 for white to 1 for black, and the error likewise.
    """

    outline: Float[np.ndarray, "*shape outline"]
    size: Float[np.ndarray, "*shape 2"]
    shade: Float[np.ndarray, "*shape 2"]


def inputs_of(
    descriptors: Float[np.ndarray, "*shape descriptor"], circles: Float[np.ndarray, "*shape 3"]
) -> Float[np.ndarray, "*shape input"]:
    """Returns what the MLP reads. The root lifts thin lines, and the radius comes last."""
    radius = np.log(circles[..., 2:].clip(_LEAST_RADIUS))
    return np.concatenate([descriptors, np.sqrt(descriptors), radius], axis=-1)


def apply(weights: Mapping[str, Any], inputs: Any, xp: Any = np) -> Attributes:
    """Runs the MLP with NumPy, or for training with `jax.numpy`. `outline` has its logits."""
    rows = inputs.reshape(-1, inputs.shape[-1])
    x = (rows - weights["mean"][None]) / weights["spread"][None]
    for layer in range(LAYERS):
        if layer > 0:
            x = xp.maximum(x, 0)
        x = x @ weights[f"kernel_{layer}"] + weights[f"bias_{layer}"][None]
    growth, size_error, shade, shade_error = x[:, len(OUTLINES) :].T
    size = rows[:, -1] + _UNIT * growth, _UNIT * xp.exp(size_error)
    shade = rows[:, 0] + _UNIT * shade, _UNIT * xp.exp(shade_error)
    parts = x[:, : len(OUTLINES)], xp.stack(size, axis=1), xp.stack(shade, axis=1)
    return Attributes(*(part.reshape(*inputs.shape[:-1], -1) for part in parts))


def attributes_of(
    descriptors: Float[np.ndarray, "panel object descriptor"],
    circles: Float[np.ndarray, "panel object 3"],
) -> Attributes:
    """Returns the attributes of one problem's objects."""
    weights = _shipped()
    found = apply(weights, inputs_of(descriptors, circles))
    return found._replace(outline=found.outline - weights["log_shares"])


@functools.cache
def _shipped() -> dict[str, np.ndarray]:
    return load_file(WEIGHTS)
