"""Fits the MLP that names objects for `solve --explain`, on generated and worn problems.

    python benchmarks/fit_readout.py readout.safetensors

Its labels are each shape's outline, radius and shade. It sees no rule and no answer.
"""

import argparse
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import cv2
import jax
import jax.numpy as jnp
import numpy as np
import optax
from safetensors.numpy import save

import scl_jax
from data_builders.raven.appearance import restyled
from data_builders.raven.drawing import GREYS, SIDE, SIZES
from data_builders.raven.generator import RavenGenerator
from data_builders.raven.layouts import LAYOUTS, RANDOM, draw
from scl_jax.core.geometry import CONTEXT
from scl_jax.core.panels import blurred, compressed, noisy, resize, toned
from scl_jax.files.writing import write_file
from scl_jax.inference.raven import readout
from scl_jax.models.scl_objects.detector import SAME_OBJECT
from scl_jax.runtime import machine

_SEED = 1600  # Of the problems. No figure is measured on these.
_LAYOUTS = (*LAYOUTS, *LAYOUTS[5:], RANDOM)  # Those with small objects count twice.
_PANELS = CONTEXT  # Of a problem. The candidates are too much alike.
_WIDTH, _BATCH, _RATE, _DECAY = 128, 512, 0.003, 0.02
_HELD_OUT = 0.05


def worn(panels: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, float, float]:
    """Returns panels as they may come out of a picture, with their zoom and their contrast."""
    if rng.random() < 0.25:
        return panels, 1, 1
    side = round(math.exp(rng.uniform(math.log(44), math.log(200))))
    zoom = rng.uniform(0.75, 1.03)
    contrast = rng.uniform(0.35, 1) if rng.random() < 0.15 else 1
    blur, noise, quality = rng.uniform(0.2, 0.6), rng.uniform(0, 6), int(rng.integers(50, 96))
    is_blurred, is_noisy, is_compressed = rng.random(3) < 0.35
    stretch = zoom * SIDE / side
    shift = (SIDE - 1) / 2 - stretch * (side - 1) / 2
    placing = np.array([(stretch, 0, shift), (0, stretch, shift)])
    results = []
    for panel in resize(panels, side):
        panel = toned(panel, 255 * (1 - contrast), 255)
        if is_blurred:
            panel = blurred(panel, blur)
        if is_noisy:
            panel = noisy(panel, noise, rng)
        if is_compressed:
            panel = compressed(panel, quality)
        options: dict[str, Any] = {"flags": cv2.INTER_CUBIC, "borderValue": 255}
        results.append(cv2.warpAffine(panel, placing, (SIDE, SIDE), **options))
    return np.stack(results), zoom, contrast


def labelled_objects(number: int, front_end: Callable[..., Any]) -> list[np.ndarray]:
    """Returns a row for each object found in one problem: its inputs, and then three labels."""
    rng = np.random.default_rng([_SEED, number])
    problem = RavenGenerator(_SEED).problem(_LAYOUTS[number % len(_LAYOUTS)], number)
    layout = restyled(problem, [x for x in ("shapes", "line") if rng.random() < 0.25], rng)
    panels, zoom, contrast = worn(draw(layout, problem.scenes[:_PANELS]), rng)
    found = jax.device_get(front_end(panels[None]))
    circles, inputs = found.circle[0], readout.inputs_of(found.descriptor[0], found.circle[0])
    rows = []
    for panel, scene in enumerate(problem.scenes[:_PANELS]):
        for part, group in zip(layout.components, scene, strict=True):
            for shape in group:
                radius = zoom * part.side * SIZES[shape.size] / 2
                centre = 0.5 + zoom * (np.array(part.slots[shape.slot]) - 0.5)
                misses = np.linalg.norm(circles[panel] - [*centre, radius], axis=1)
                outline = readout.OUTLINES.index(part.outlines[shape.type - 1])
                labels = outline, math.log(radius), contrast * (1 - GREYS[shape.color] / 255)
                if misses.min() < SAME_OBJECT * radius:
                    rows.append(np.r_[inputs[panel, misses.argmin()], labels].astype(np.float32))
    return rows


def loss(trained: dict[str, Any], fixed: dict[str, Any], rows: Any) -> Any:
    """The negative log-likelihood of the labels. The errors of the measures are Laplace's."""
    looks = readout.apply(trained | fixed, rows[:, :-3], jnp)
    outline, size, shade = rows[:, -3:].T
    total = optax.softmax_cross_entropy_with_integer_labels(looks.outline, outline.astype(int))
    for found, true in ((looks.size, size), (looks.shade, shade)):
        error = found[:, 1] + 0.002  # Clean shapes would otherwise take all the network's care.
        total += 0.3 * (abs(found[:, 0] - true) / error + jnp.log(error))
    return total.mean()


def fit(rows: np.ndarray, steps: int) -> dict[str, np.ndarray]:
    """Returns the weights."""
    rng, inputs = np.random.default_rng(0), rows[:, :-3]
    counts = np.bincount(rows[:, -3].astype(int), minlength=len(readout.OUTLINES)) + 1
    fixed = {"mean": inputs.mean(0), "spread": inputs.std(0), "log_shares": np.log(counts)}
    widths = inputs.shape[1], *[_WIDTH] * (readout.LAYERS - 1), len(readout.OUTLINES) + 4
    trained = {}
    for layer in range(readout.LAYERS):
        scale = 0.01 if layer == readout.LAYERS - 1 else widths[layer] ** -0.5
        trained[f"kernel_{layer}"] = rng.normal(0, scale, widths[layer : layer + 2])
        trained[f"bias_{layer}"] = np.zeros(widths[layer + 1])
    adam = optax.adamw(optax.cosine_decay_schedule(_RATE, steps), weight_decay=_DECAY)
    optimizer = optax.chain(optax.clip_by_global_norm(1), adam)

    @machine.jit
    def step(trained: Any, state: Any, batch: Any) -> Any:
        updates, state = optimizer.update(jax.grad(loss)(trained, fixed, batch), state, trained)
        return optax.apply_updates(trained, updates), state

    state = optimizer.init(trained)
    for _ in range(steps):
        trained, state = step(trained, state, rows[rng.integers(len(rows), size=_BATCH)])
    return {name: np.asarray(x, np.float32) for name, x in (trained | fixed).items()}


def main() -> None:
    """Fits and writes the weights, and prints their errors on objects that they never saw."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("--problems", type=int, default=20_000)
    parser.add_argument("--steps", type=int, default=40_000)
    flags = parser.parse_args()
    model: Any = scl_jax.load("general").model
    front_end = machine.jit(lambda panels: model.front_end(panels).in_32_bits())
    rows = np.stack([x for k in range(flags.problems) for x in labelled_objects(k, front_end)])
    rows, held_out = np.split(rows, [round(len(rows) * (1 - _HELD_OUT))])
    weights = fit(rows, flags.steps)
    write_file(flags.out, save(weights))
    looks = readout.apply(weights, held_out[:, :-3])
    outline, size, shade = held_out[:, -3:].T
    print(f"{len(rows):,} objects to learn from. On {len(held_out):,} others:")
    print(f"outline right in {np.mean(looks.outline.argmax(1) == outline):.1%}")
    print(f"mean error of the radius {abs(looks.size[:, 0] - size).mean():.1%}")
    print(f"mean error of the shade {255 * abs(looks.shade[:, 0] - shade).mean():.1f} grey levels")


if __name__ == "__main__":
    main()
