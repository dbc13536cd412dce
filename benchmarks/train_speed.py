"""Training speed of the authors' network at side 160, batch 128, beside PyTorch.

    python benchmarks/train_speed.py

Each contender trains in a process of its own, on the GPU if JAX finds one, on the same
generated problems. They take turns, so that a drift in the machine's speed meets them all.
Compilation, warm-up, validation and checkpoints are not timed. The exit status is 1 if a
target is missed.
"""

import argparse
import contextlib
import logging
import math
import multiprocessing
import os
import resource
import sys
import time
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection
from typing import Any
from unittest import mock

import numpy as np

import scl_jax
from data_builders.raven.generator import RavenGenerator
from data_builders.raven.layouts import LAYOUTS, draw
from scl_jax.core.geometry import STANDARD
from scl_jax.core.panels import resize

# What scl_jax.runtime.machine.keep_freed_memory sets.
ALLOCATOR = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**62), "MALLOC_ARENA_MAX": "1"}
ENVIRONMENTS = {
    "torch-eager": {},
    "torch-tuned": ALLOCATOR,
    "jax-plain": {},
    "scl-jax-no-cc": {"CC": "false"},
    "scl-jax": {},
}
CONTENDERS = tuple(ENVIRONMENTS)
# The least that scl-jax must be, with or without a C compiler, as a multiple of each.
TARGETS = {
    "cpu": {"torch-eager": 8, "torch-tuned": 2},
    "gpu": {"torch-eager": 5, "torch-tuned": 2},
}
HOPPER_TARGET, GIGABYTES_TARGET = 80_000, 6
_TORCH_PROBLEMS = 1_050  # It holds them as pixels. At side 160, no cache has room for so many.
_SECONDS_TO_EXIT = 10
_WARM_UP = {"cpu": 1, "gpu": 30}  # Steps.


def problems(count: int, side: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns panels and targets of generated I-RAVEN, in all layouts."""
    made = [RavenGenerator().problem(LAYOUTS[k % len(LAYOUTS)], k) for k in range(count)]
    panels = np.stack([resize(draw(p.layout, p.scenes), side) for p in made])
    return panels, np.array([p.target for p in made], np.int32)


def settings(flags: argparse.Namespace) -> Any:
    """Returns the authors' recipe, on generated problems."""
    values = {"data.image_size": flags.side, "train.batch_size": flags.batch}
    values["data.problems_per_layout"] = flags.problems_per_layout
    return scl_jax.load_config("configs/raven.py:paper", values)


def contend(parent: Connection, name: str, flags: argparse.Namespace, hardware: Any) -> None:
    """Warms up, and then takes a timed turn whenever the parent asks for one."""
    from contenders import our_loop, torch_loop

    logging.getLogger("scl_jax.training.encoders").setLevel(logging.INFO)
    logging.getLogger("scl_jax").addHandler(logging.StreamHandler())
    config, platform = settings(flags), hardware["platform"]
    if name.startswith("torch"):
        split = scl_jax.prepare(config).split("train", flags.side).thinned(_TORCH_PROBLEMS)
        device = "cpu" if platform == "cpu" else "cuda"
        train = torch_loop(config, split, device, hardware["precision"], name == "torch-tuned")
    else:
        train = our_loop(config, tuned=name != "jax-plain")

    def timed(steps: int) -> float:
        start = time.perf_counter()
        if not math.isfinite(train(steps)):
            raise SystemExit(f"{name} diverged.")
        return time.perf_counter() - start

    timed(_WARM_UP[platform])
    parent.send("ready")
    parent.recv()
    steps, seconds = _WARM_UP[platform], timed(_WARM_UP[platform])
    with contextlib.suppress(EOFError):  # The parent hangs up when it has enough.
        while True:
            parent.send((steps, seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss))
            wanted_seconds = parent.recv()
            steps = flags.steps or math.ceil(wanted_seconds * steps / seconds)
            seconds = timed(steps)


def probe_hardware(parent: Connection, flags: argparse.Namespace) -> None:
    """Prepares the data, and measures a large matrix product in the precision of training."""
    import jax
    import jax.numpy as jnp

    from scl_jax.runtime import machine

    scl_jax.prepare(settings(flags))
    device = jax.devices()[0]
    precision = machine.choose_precision("auto", device)
    side = 2048 if device.platform == "cpu" else 8192
    x, product = jax.random.normal(jax.random.key(0), (side, side), precision), jax.jit(jnp.matmul)
    seconds = []
    for _ in range(8):
        start = time.perf_counter()
        product(x, x).block_until_ready()
        seconds.append(time.perf_counter() - start)
    about = {"platform": device.platform, "precision": precision}
    parent.send(about | machine.describe() | {"flops": 2 * side**3 / min(seconds)})


def flops_per_problem(side: int) -> float:
    """Counts the products of a plain step: forward, and backward to weights and to inputs.

    scl-jax skips repeated patches, so by this count it can pass the hardware's limit.
    """
    first = (side // 2) ** 2 * 9 * 16  # It needs no gradient for its input.
    layers = ((4, 16, 16), (8, 16, 32), (16, 32, 32))
    convolutions = sum((side // stride) ** 2 * 9 * a * b for stride, a, b in layers)
    dense = 32 * (side // 16) ** 2 * 80 + 10 * (256 * 128 + 128 * 8 + 2 * 8 * 8) + 2 * 80 * 80
    candidate = 80 * 5 * (9 * 64 + 64 * 32 + 32) + 400 * 128 + 128
    panel = 2 * first + 3 * (convolutions + dense)
    return 2.0 * (STANDARD.panels * panel + STANDARD.candidates * 3 * candidate)


@contextlib.contextmanager
def in_new_process(
    function: Callable[..., None], environment: dict[str, str], *arguments: Any
) -> Iterator[Connection]:
    """Runs a function that takes a pipe first, and yields the pipe's other end."""
    ours, theirs = multiprocessing.Pipe()
    process = multiprocessing.get_context("spawn").Process(
        target=function, args=(theirs, *arguments)
    )
    inherited = {key: value for key, value in os.environ.items() if key not in ALLOCATOR}
    with mock.patch.dict(os.environ, inherited | environment, clear=True):
        process.start()
    theirs.close()
    try:
        yield ours
    except EOFError:
        raise SystemExit("A contender failed; the messages above say why.") from None
    finally:
        ours.close()
        process.join(_SECONDS_TO_EXIT)
        process.kill()


def race(flags: argparse.Namespace, hardware: dict[str, Any]) -> dict[str, np.ndarray]:
    """Returns, for each contender and turn, the steps, the seconds and the peak memory."""
    with contextlib.ExitStack() as stack:
        pipes = {}
        for name in flags.only:
            process = in_new_process(contend, ENVIRONMENTS[name], name, flags, hardware)
            pipes[name] = stack.enter_context(process)
        for pipe in pipes.values():
            pipe.recv()

        def turn(name: str) -> tuple[int, float, int]:
            pipes[name].send(flags.seconds / flags.repeats)
            return pipes[name].recv()

        for name in pipes:
            turn(name)  # It only tells each how many steps fill a turn.
        turns: dict[str, list[tuple[int, float, int]]] = {name: [] for name in pipes}
        while behind := [name for name in pipes if _needs_more(turns[name], flags)]:
            for name in behind:
                turns[name].append(turn(name))
    return {name: np.array(own) for name, own in turns.items()}


def _needs_more(turns: list[tuple[int, float, int]], flags: argparse.Namespace) -> bool:
    is_short = not flags.steps and sum(seconds for _, seconds, _ in turns) < flags.seconds
    return len(turns) < flags.repeats or is_short


def compare(flags: argparse.Namespace) -> bool:
    """Prints the table and the targets. Returns whether all are met."""
    with in_new_process(probe_hardware, {}, flags) as pipe:
        hardware = pipe.recv()
    print(f"{hardware['device']}, {hardware['precision']}, {hardware['versions']}")
    print(
        f"side {flags.side}, batch {flags.batch}; overall rate (range over the turns)", flush=True
    )
    rates, gigabytes = {}, {}
    for name, turns in race(flags, hardware).items():
        steps, seconds, memory = turns.T
        rates[name], each = flags.batch * steps.sum() / seconds.sum(), flags.batch * steps / seconds
        gigabytes[name] = memory.max() / (1e9 if sys.platform == "darwin" else 1e6)
        share = rates[name] * flops_per_problem(flags.side) / hardware["flops"]
        print(
            f"{name:13} {rates[name]:9.1f} ({each.min():.1f} to {each.max():.1f}) problems/s "
            f"over {seconds.sum():.0f} s, {gigabytes[name]:.1f} GB on the host, "
            f"as plain arithmetic {share:.0%} of a matrix product's "
            f"{hardware['flops'] / 1e9:,.0f} GFLOP/s"
        )
    targets = []
    for ours in (name for name in rates if name.startswith("scl-jax")):
        targets += [
            (f"times {name} for {ours}", rates[ours] / rates[name], least, np.inf)
            for name, least in TARGETS[hardware["platform"]].items()
            if name in rates
        ]
        if hardware["platform"] == "cpu":
            targets.append((f"GB for {ours}", gigabytes[ours], 0, GIGABYTES_TARGET))
        elif "H100" in hardware["device"] or "H200" in hardware["device"]:
            targets.append((f"problems/s for {ours}", rates[ours], HOPPER_TARGET, np.inf))
    for unit, value, low, high in targets:
        verdict = "met" if low <= value <= high else "MISSED"
        print(f"{value:,.2f} {unit}: target {low or high} {verdict}")
    return all(low <= value <= high for _, value, low, high in targets)


def main() -> int:
    """Compares the contenders."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--side", type=int, default=160)
    parser.add_argument("--batch", type=int, default=128)
    parser.add_argument("--problems-per-layout", type=int, default=10_000)
    parser.add_argument("--seconds", type=float, default=30, help="the least for a contender")
    parser.add_argument("--repeats", type=int, default=3, help="the fewest turns")
    parser.add_argument("--steps", type=int, help="in a turn, in place of --seconds")
    usual = ("torch-eager", "torch-tuned", "scl-jax")
    parser.add_argument("--only", nargs="+", choices=CONTENDERS, default=usual)
    return 0 if compare(parser.parse_args()) else 1


if __name__ == "__main__":
    sys.exit(main())
