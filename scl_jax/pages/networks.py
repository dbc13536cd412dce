"""The reader's three small networks, which find cells, measure their edges and read labels.

They run on NumPy, so that reading a page needs no JAX and no compiling. Each takes its layers as a
function, and `benchmarks/fit_reader.py` trains them by passing one that is written in JAX.
"""

import functools
from pathlib import Path
from typing import Any, Protocol

import cv2
import numpy as np
from einops import rearrange
from jaxtyping import Float, UInt8
from numpy.lib.stride_tricks import sliding_window_view
from safetensors.numpy import load_file

WEIGHTS = Path(__file__).with_name("reader.safetensors")

# The locator's map has a place for each square of `STRIDE` pixels.
STRIDE, COARSEST_STRIDE = 8, 64
NO_CELL, GIVEN, MISSING, CANDIDATE = ROLES = range(4)
# A strip lies along one side of a cell. Its rows run from outside to inside, a pixel apart at a
# cell's side of `STRIP_SCALE`, and its columns are means over equal parts of the side.
STRIP_ROWS, STRIP_COLUMNS, STRIP_SCALE = 32, 16, 128
GLYPHS = " ?ABCDEFGHabcdefgh0123456789"  # The first stands for anything else.
GLYPH_WINDOW, GLYPH_STRIDE = 26, 4
GLYPH_HEIGHTS = (6, 17)  # Of a capital that can be read, in pixels.

_CHANNELS = (48, 64, 96, 128)  # Of the locator, at the strides 8 to 64.
_FAINT = 10  # In grey levels.


class Layer(Protocol):
    """A convolution with a bias, over (batch, row, column, channel)."""

    def __call__(
        self, name: str, x: Any, width: int, size: int = 1, stride: int = 1, pad: int = 0
    ) -> Any: ...


def locate(layer: Layer, pixels: Any) -> tuple[Any, Any]:
    """A U-Net. For each place it gives a logit for each of `ROLES`, and the cell that is there.

    That is the offset to its centre in strides, the logarithms of its width and height in strides,
    and the slopes of its top and of its left side. The reader takes slopes from the rows of cells.
    """

    def residual(name: str, x: Any) -> Any:
        return x + layer(name, x.clip(0), x.shape[-1], size=3, pad=1)

    x, skipped = layer("stem", pixels, 32, size=4, stride=4), []
    for level, width in enumerate(_CHANNELS):
        x = residual(f"down_{level}", layer(f"pool_{level}", x.clip(0), width, size=2, stride=2))
        if level:
            x = residual(f"again_{level}", x)
        skipped.append(x)
    for level, finer in reversed(list(enumerate(skipped[:-1]))):
        spread = layer(f"spread_{level}", x.clip(0), 4 * finer.shape[-1])
        x = finer + rearrange(spread, "b r c (i j x) -> b (r i) (c j) x", i=2, j=2)
        x = residual(f"up_{level}", x)
    outputs = layer("cells", layer("hidden", x.clip(0), 64).clip(0), len(ROLES) + 6)
    return outputs[..., : len(ROLES)], outputs[..., len(ROLES) :]


def measure(layer: Layer, strips: Any) -> tuple[Any, Any]:
    """Gives the logit that a strip shows its cell's edge, and one for each row that may have it.

    The rows' logits are for two places: a quarter and three quarters of the way along the side.
    """
    x = rearrange(strips, "strip row column x -> strip row 1 (column x)")
    x = rearrange(layer("rows", x, 16).clip(0), "strip row 1 x -> strip 1 1 (row x)")
    x = layer("first", x, 256).clip(0)
    x = x + layer("second", x, 256).clip(0)
    outputs = layer("edges", x, 1 + 2 * STRIP_ROWS)[:, 0, 0]
    return outputs[:, 0], outputs[:, 1:].reshape(-1, 2, STRIP_ROWS)


def spell(layer: Layer, pixels: Any) -> tuple[Any, Any]:
    """Gives a logit for each of `GLYPHS` in the middle of each window, and the log of its size."""
    x = layer("strokes", pixels, 16, size=4, stride=2).clip(0)
    x = layer("corners", x, 32, size=4, stride=2).clip(0)
    x = layer("parts", x, 40, size=3).clip(0)
    x = layer("wholes", x, 80, size=3).clip(0)
    outputs = layer("glyphs", x, len(GLYPHS) + 1)
    return outputs[..., :-1], outputs[..., -1]


def inputs_of(
    greys: UInt8[np.ndarray, "batch row column"],
) -> Float[np.ndarray, "batch row column 2"]:
    """Returns each pixel's grey, and its contrast with those around it. The faintest is raised."""
    values = greys.astype(np.float32)
    contrast = values - np.stack([cv2.blur(x, (7, 7)) for x in values])
    return np.stack([values / 128 - 1.5, 2 * contrast / (abs(contrast) + _FAINT)], axis=-1)


def shipped(name: str, x: Any, width: int, size: int = 1, stride: int = 1, pad: int = 0) -> Any:
    """The `Layer` with the trained weights."""
    if pad:
        x = np.pad(x, ((0, 0), (pad, pad), (pad, pad), (0, 0)))
    windows = sliding_window_view(x, (size, size), axis=(1, 2))[:, ::stride, ::stride]
    rows = rearrange(windows, "b r c x i j -> (b r c) (i j x)")
    result = rows @ _weights()[f"{name}/kernel"] + _weights()[f"{name}/bias"]
    return result.reshape(*windows.shape[:3], width)


@functools.cache
def _weights() -> dict[str, np.ndarray]:
    return {name: x.astype(np.float32) for name, x in load_file(WEIGHTS).items()}
