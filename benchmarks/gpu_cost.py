"""What a training step costs on an H100 and a T4, as the compiler sees it. No GPU is needed.

    pip install ".[cuda13]"
    JAX_PLATFORMS=cpu python benchmarks/gpu_cost.py

It compiles the program that `train` runs for each step, from the gathering of the batch to
the optimiser. These are a compiler's estimates: nothing is autotuned, and the bytes ignore
caches and the insides of library calls. Nor do they show how long additions queue for one row.
The rows for pixels start from pixels on the card, and leave out putting tiles together. The exit
status is 1 if a target is missed.
"""

import argparse
import collections
import re
import sys
from typing import Any

import jax
import numpy as np
from absent_gpus import CARDS, absent, shapes_on
from hlo_costs import Program
from tabulate import tabulate

from scl_jax.config import load_config, settings_of
from scl_jax.core.geometry import STANDARD
from scl_jax.data.dataset import build_dataset
from scl_jax.data.feeds import Feed
from scl_jax.data.patches import as_pixels, symmetries_in, take
from scl_jax.data.split import Batch
from scl_jax.runtime import machine
from scl_jax.runtime.devices import Devices
from scl_jax.settings import Settings
from scl_jax.training.stepper import MAX_STEPS_PER_CALL, make_stepper

MODELS = ("scl", "scl_plus", "scl_objects", "scl_open")
# The most that each may be.
TARGETS = {
    ("scl", "H100"): {"MB a problem": 20, "waits for the host": 0},
    ("scl", "T4"): {"MB a problem": 20, "waits for the host": 0},
    ("scl_plus", "H100"): {"waits for the host": 0},
    ("scl_plus", "T4"): {"waits for the host": 0},
    ("scl_objects", "H100"): {"waits for the host": 0},
    ("scl_objects", "T4"): {"waits for the host": 0},
    ("scl_open", "H100"): {"waits for the host": 0},
    ("scl_open", "T4"): {"waits for the host": 0},
}
_PROBLEMS = 8_000  # As pixels on the card. Their number changes no cost.
# The first pattern that an operation's name matches gives its layer.
_LAYERS = {
    "optimizer": r"/optimizer/",
    "batch": r"/batch/",
    "finding the patches": r"select/|select\)",
    "layer 4": r"blocks_3",
    "layer 3": r"blocks_2",
    "layer 2": r"blocks_1",
    "layer 1 (in the kernel, 1 and 2)": r"/encoder",
    "objects": r"\._objects",
    "attributes": r"\._attributes|/attribute/|\._inputs|Attributes",
    "relations": r"_relations|/relation|/motion|/steps|Relations",
    "scores and loss": r"jvp\(",
}


def resident(config: Settings, card: str) -> Batch:
    """Returns the training split as `train` holds it on a card, or only its shapes."""
    with absent(card) as devices:
        task = make_stepper(config, devices, steps=1, has_patches=True).task
    if config.model["name"] == "scl" and config.machine.encoder == "patches":
        # The cost depends on what the problems show, so this takes the real ones.
        split = build_dataset(config.data).split("train", config.data.image_size)
        views = symmetries_in(config.train.augment)
        feed = Feed(split, machine.jit(task.preprocess), Devices(1), "device", views=views)
        return feed.for_training(config.train.batch_size)
    side = config.data.image_size
    blank = np.zeros((1, STANDARD.panels, side, side), np.uint8)
    one = task.on_host({"panels": blank, "target": np.zeros(1, np.int32)})
    stored = {k: jax.ShapeDtypeStruct((_PROBLEMS, *x.shape[1:]), x.dtype) for k, x in one.items()}
    return jax.eval_shape(task.preprocess, stored)


def compile_step(config: Settings, devices: Devices, data: Batch, seeds: int) -> Any:
    """Returns the compiled step of so many seeds together, on data that is on the card."""
    stepper = make_stepper(config, devices, steps=10**6, has_patches=True)
    example = jax.eval_shape(take, as_pixels(data), np.zeros(1, np.int32))
    states = [jax.eval_shape(stepper.step.init, np.int32(0), example)] * seeds
    rows = np.zeros((seeds, MAX_STEPS_PER_CALL, config.train.batch_size), np.int32)
    queue = stepper.queue(states, data, rows)
    packed = jax.eval_shape(queue.packing.pack, queue.contents(states))
    return queue.step.lower(*shapes_on(devices, (packed, data, rows))).compile()


def layer(source: str) -> str:
    """Returns the part of the step that an operation belongs to."""
    return next((name for name, pattern in _LAYERS.items() if re.search(pattern, source)), "other")


def report(model: str, card: str, flags: argparse.Namespace) -> bool:
    """Prints one step's costs, and returns whether its targets are met."""
    settings = {"model.name": model, "machine.encoder": flags.encoder or "patches"}
    config = settings_of(load_config(flags.config, settings))
    data = resident(config, card)
    with absent(card) as devices:
        compiled = compile_step(config, devices, data, flags.seeds)
    program = Program(compiled.as_text())
    kernels, waits = program.kernels(), collections.Counter(map(layer, program.waits()))
    by_layer = collections.defaultdict(list)
    for kernel in kernels:
        by_layer[layer(kernel.source)].append(kernel.bytes / 1e6)
    rows = [(name, len(x), sum(x), waits[name]) for name, x in sorted(by_layer.items())]
    batch = config.train.batch_size
    print(
        f"\n{model}, side {config.data.image_size}, {flags.seeds} x batch {batch}, for the {card}"
    )
    print(tabulate(rows, ("Layer", "Kernels", "MB", "Waits"), floatfmt=",.1f"))
    if flags.kernels:
        listing = [(x.name, x.bytes / 1e6, x.source[-100:]) for x in kernels]
        print(tabulate(listing, ("Kernel", "MB", "Source"), floatfmt=",.1f"))
    totals = {
        "kernels": len(kernels),
        "MB a problem": sum(x.bytes for x in kernels) / 1e6 / batch / flags.seeds,
        "MB of scratch memory": compiled.memory_analysis().temp_size_in_bytes / 1e6,
        "waits for the host": waits.total(),
    }
    targets = {} if flags.encoder or flags.seeds > 1 else TARGETS[model, card]
    missed = {name for name, most in targets.items() if totals[name] > most}
    for name, value in totals.items():
        verdict = "MISSED" if name in missed else "met"
        target = f" (target {targets[name]}: {verdict})" if name in targets else ""
        print(f"{round(value, 1):,} {name}{target}", flush=True)
    return not missed


def main() -> int:
    """Reports on each model and card."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=MODELS)
    parser.add_argument("--cards", nargs="+", choices=CARDS, default=list(CARDS))
    parser.add_argument("--config", default="configs/raven.py", help="for another recipe")
    parser.add_argument("--encoder", help="a form for pixels, in place of patches")
    parser.add_argument("--seeds", type=int, default=1, help="train so many together")
    parser.add_argument("--kernels", action="store_true", help="list every kernel")
    flags = parser.parse_args()
    verdicts = [report(model, card, flags) for model in flags.models for card in flags.cards]
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
