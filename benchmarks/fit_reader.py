"""Trains the three networks of the page reader, on generated pages.

    python benchmarks/fit_reader.py runs/reader --fonts /usr/share/fonts/opentype/urw-base35

It draws the pages, trains each network in turn, and writes `reader.safetensors` into the folder.
The locator has a second stage, in which two thirds of the pages are hard. Each stage is kept in the
folder, and is skipped the next time. Matplotlib's fonts are always used.
"""

import argparse
import functools
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from random import Random
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
import page_examples
from einops import rearrange
from safetensors.numpy import load_file, save

from scl_jax.files.writing import write_file
from scl_jax.pages import networks

Weights = dict[str, Any]
Batch = dict[str, Any]

_RATE, _LATER_RATE, _DECAY, _WARMUP, _COOLDOWN = 0.01, 0.003, 0.02, 100, 0.6
_REPORTS = 40


def layers_of(weights: Weights) -> networks.Layer:
    """Returns the layers in JAX. One that has no weights yet is given its first."""

    def layer(name: str, x: Any, width: int, size: int = 1, stride: int = 1, pad: int = 0) -> Any:
        if f"{name}/kernel" not in weights:
            inputs = size * size * x.shape[-1]
            spread = (0.3 if pad else 1) / inputs**0.5  # The padded ones are residual.
            kernel = np.random.default_rng(len(weights)).normal(0, spread, (inputs, width))
            weights[f"{name}/kernel"] = kernel.astype(np.float32)
            weights[f"{name}/bias"] = np.zeros(width, np.float32)
        kernel, bias = weights[f"{name}/kernel"], weights[f"{name}/bias"][None, None, None]
        if size == stride:
            return rearrange(x, "b (r i) (c j) x -> b r c (i j x)", i=size, j=size) @ kernel + bias
        kernel, axes = kernel.reshape(size, size, -1, width), ("NHWC", "HWIO", "NHWC")
        padding = [(pad, pad)] * 2
        return (
            jax.lax.conv_general_dilated(x, kernel, (stride,) * 2, padding, None, None, axes) + bias
        )

    return layer


def _mean(losses: Any, weights: Any) -> Any:
    return (losses * weights).sum() / (weights.sum() + 1)


def cell_losses(layer: networks.Layer, batch: Batch) -> Batch:
    """A cell's errors count in its own sides, and every cell counts alike."""
    logits, found = networks.locate(layer, batch["pixels"])
    surprise = optax.softmax_cross_entropy_with_integer_labels(logits, batch["role"])
    errors, true = abs(found - batch["cell"]), batch["cell"]
    errors = (errors[..., :2] / jnp.exp(true[..., 2:4])).sum(-1) + errors[..., 2:].sum(-1) / 2
    return {
        "roles": 6 * _mean(surprise, batch["counts"]),
        "boxes": 3 * _mean(errors, batch["share"]),
    }


def edge_losses(layer: networks.Layer, batch: Batch) -> Batch:
    """An edge between two rows is shared between them."""
    is_seen, logits = networks.measure(layer, batch["pixels"])
    rows = jnp.arange(networks.STRIP_ROWS)[None, None] + 0.5
    wanted = (1 - abs(rows - batch["edge"][..., None])).clip(0)
    surprise = optax.softmax_cross_entropy(logits, wanted).mean(1)
    seen = optax.sigmoid_binary_cross_entropy(is_seen, batch["is_seen"]).mean()
    return {"seen": seen, "rows": _mean(surprise, batch["is_seen"])}


def glyph_losses(layer: networks.Layer, batch: Batch) -> Batch:
    """Only a glyph has a height."""
    logits, height = (x[:, 0, 0] for x in networks.spell(layer, batch["pixels"]))
    surprise = optax.softmax_cross_entropy_with_integer_labels(logits, batch["glyph"]).mean()
    return {"glyphs": surprise, "heights": _mean(abs(height - batch["height"]), batch["glyph"] > 0)}


def fit(
    losses: Callable[..., Batch], batches: Iterator[Batch], steps: int, start: Weights | None = None
) -> Weights:
    """Trains one network with Muon, and prints its losses. From a `start`, it goes more gently."""
    weights = {name: x.astype(np.float32) for name, x in (start or {}).items()}
    peak = _LATER_RATE if start else _RATE
    jax.eval_shape(functools.partial(losses, layers_of(weights)), next(batches))

    def rate(step: Any) -> Any:
        return peak * jnp.minimum((step + 1) / _WARMUP, (1 - step / steps) / _COOLDOWN).clip(0, 1)

    optimizer = optax.chain(
        optax.clip_by_global_norm(3), optax.contrib.muon(rate, weight_decay=_DECAY)
    )

    def total(weights: Weights, batch: Batch) -> tuple[Any, Batch]:
        parts = losses(layers_of(weights), batch)
        return sum(parts.values()), parts

    @jax.jit
    def step(weights: Weights, state: Any, batch: Batch) -> Any:
        gradients, parts = jax.grad(total, has_aux=True)(weights, batch)
        updates, state = optimizer.update(gradients, state, weights)
        return optax.apply_updates(weights, updates), state, parts

    state, recent, began = optimizer.init(weights), [], time.monotonic()
    for number in range(1, steps + 1):
        weights, state, parts = step(weights, state, next(batches))
        recent.append(jax.device_get(parts))
        if number % max(steps // _REPORTS, 1) == 0:
            means = (f"{name} {np.mean([x[name] for x in recent]):.4f}" for name in parts)
            print(f"step {number}, {time.monotonic() - began:.0f} s:", *means, flush=True)
            recent.clear()
    return {name: np.asarray(x, np.float16) for name, x in weights.items()}


STAGES = {
    "cells": (cell_losses, page_examples.cell_batches, 16_000),
    "hard-cells": (cell_losses, page_examples.cell_batches, 6_000),
    "edges": (edge_losses, page_examples.edge_batches, 12_000),
    "glyphs": (glyph_losses, page_examples.glyph_batches, 12_000),
}


def main() -> None:
    """Runs the stages that the folder lacks."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--fonts", type=Path, nargs="*", default=[], help="folders with more")
    parser.add_argument("--pages", type=int, default=16_000)
    parser.add_argument("--share", type=float, default=1, help="of each stage's steps")
    parser.add_argument("--only", choices=STAGES, nargs="*", default=list(STAGES))
    flags = parser.parse_args()
    shards = page_examples.prepare(flags.folder, flags.pages, flags.fonts)
    hard = page_examples.prepare(flags.folder, flags.pages * 3 // 4, flags.fonts, is_hard=True)
    paths = {name: flags.folder / f"{name}.safetensors" for name in STAGES}
    for name in flags.only:
        if paths[name].exists():
            continue
        losses, batches, steps = STAGES[name]
        own, start = shards, None
        if name == "hard-cells":
            own, start = hard + shards[: len(hard) // 2], load_file(paths["cells"])
        weights = fit(losses, batches(own, Random(0)), round(flags.share * steps), start)
        write_file(paths[name], save(weights))
    if all(path.exists() for path in paths.values()):
        weights = {name: x for path in paths.values() for name, x in load_file(path).items()}
        write_file(flags.folder / networks.WEIGHTS.name, save(weights), replace=True)


if __name__ == "__main__":
    main()
