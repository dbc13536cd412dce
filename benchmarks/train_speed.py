"""Training speed of the authors' network at side 160, batch 128, beside PyTorch.

    python benchmarks/train_speed.py

Each contender runs in a process of its own, on the GPU if JAX finds one, with the same
generated problems already on the device. A step is forward, backward and AdamW. Compilation
and warm-up are not timed. The exit status is 1 if a target is missed.
"""

import argparse
import json
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from measure import measure

from data_builders.generate import RavenGenerator, draw
from data_builders.layouts import LAYOUTS
from data_builders.panels import resize

# What scl_jax.machine.keep_freed_memory sets.
ALLOCATOR = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**62), "MALLOC_ARENA_MAX": "1"}
CONTENDERS = ("torch-eager", "torch-tuned", "jax-plain", "scl-jax")
Run = Callable[[int], float]  # Takes that many steps, waits, and returns the last loss.


def problems(count: int, side: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns panels and targets of generated I-RAVEN, in all layouts."""
    made = [RavenGenerator().problem(LAYOUTS[k % len(LAYOUTS)], k) for k in range(count)]
    panels = np.stack([resize(draw(p.layout, p.scenes), side) for p in made])
    return panels, np.array([p.target for p in made], np.int32)


def torch_steps(flags: argparse.Namespace, tuned: bool) -> Run:
    """Eager float32 as the authors run it, or channels_last, compiled, and autocast on a GPU."""
    import torch
    from torch_scl import TorchSCL

    device = "cpu" if flags.platform == "cpu" else "cuda"
    panels, targets = (
        torch.from_numpy(x).to(device) for x in problems(2 * flags.batch, flags.side)
    )
    model = TorchSCL(flags.side, channels_last=tuned).to(device)
    optimizer = torch.optim.AdamW(model.parameters(), 0.005, weight_decay=0.01, fused=tuned or None)
    is_mixed = tuned and device == "cuda"
    dtype = torch.float16 if flags.precision == "float16" else torch.bfloat16
    scaler = torch.amp.GradScaler(device, enabled=is_mixed and dtype == torch.float16)
    torch.backends.cudnn.benchmark = tuned
    forward = torch.compile(model) if tuned else model

    def run(steps: int) -> float:
        for _ in range(steps):
            rows = torch.randperm(len(panels), device=device)[: flags.batch]
            with torch.autocast(device, dtype, enabled=is_mixed):
                loss = torch.nn.functional.cross_entropy(
                    forward(panels[rows]), targets[rows].long()
                )
            optimizer.zero_grad()
            scaler.scale(loss).backward()
            scaler.step(optimizer)
            scaler.update()
        return loss.item()

    return run


def jax_steps(flags: argparse.Namespace, tuned: bool) -> Run:
    """The trainer's own compiled call, or the plain encoder in float32, a step to a call."""
    import jax

    from scl_jax import machine
    from scl_jax.config import load_config, resolve
    from scl_jax.data.devices import Devices
    from scl_jax.data.feeds import batch_rows
    from scl_jax.training.run import make_stepper

    plain = {"machine.encoder": "plain", "train.precision": "float32"}
    config = resolve(load_config("configs/raven.py:paper", {} if tuned else plain))
    if tuned:
        machine.keep_freed_memory()
    devices = Devices(1)
    stepper = make_stepper(config, devices, steps=10**6)
    panels, targets = problems(2 * flags.batch, flags.side)
    data = devices.replicate({"panels": panels, "target": targets})
    state = stepper.init(0, {key: x[:1] for key, x in data.items()})
    plain_step = jax.jit(stepper.step)

    def run(steps: int) -> float:
        nonlocal state
        rows = batch_rows(0, int(state.step), steps, flags.batch, len(panels))
        if tuned:
            (state,), metrics = stepper.on_resident([state], data, rows[None])
            return float(np.asarray(metrics["loss"])[steps - 1, 0])
        for chosen in rows:
            state, metrics = plain_step(state, {key: x[chosen] for key, x in data.items()})
        return float(metrics["loss"])

    return run


def time_steps(flags: argparse.Namespace) -> dict[str, Any]:
    """Times one contender, in this process."""
    make = torch_steps if flags.worker.startswith("torch") else jax_steps
    run = make(flags, tuned=flags.worker in ("torch-tuned", "scl-jax"))
    steps = flags.steps or (2 if flags.platform == "cpu" else 100)
    run(steps)
    rates = []
    for _ in range(flags.repeats):
        start = time.perf_counter()
        loss = run(steps)
        rates.append(steps * flags.batch / (time.perf_counter() - start))
    if not np.isfinite(loss):
        raise SystemExit(f"{flags.worker} diverged.")
    return {"rate": statistics.median(rates), "low": min(rates), "high": max(rates)}


def probe_hardware() -> dict[str, Any]:
    """Measures a large matrix product, in the precision that training uses."""
    import jax
    import jax.numpy as jnp

    from scl_jax import machine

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
    return about | machine.describe() | {"flops": 2 * side**3 / min(seconds)}


def flops_per_problem(side: int) -> float:
    """Counts the products of a step: forward, and backward to weights and to inputs."""
    first = (side // 2) ** 2 * 9 * 16  # It needs no gradient for its input.
    layers = ((4, 16, 16), (8, 16, 32), (16, 32, 32))
    convolutions = sum((side // stride) ** 2 * 9 * a * b for stride, a, b in layers)
    dense = 32 * (side // 16) ** 2 * 80 + 10 * (256 * 128 + 128 * 8 + 2 * 8 * 8) + 2 * 80 * 80
    candidate = 80 * 5 * (9 * 64 + 64 * 32 + 32) + 400 * 128 + 128
    return 2.0 * (16 * (2 * first + 3 * (convolutions + dense)) + 8 * 3 * candidate)


def in_new_process(worker: str, *extra: str) -> dict[str, Any]:
    """Runs a worker, and adds its peak memory on the host to what it reports."""
    env = {key: value for key, value in os.environ.items() if key not in ALLOCATOR}
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder, "result.json")
        command = [sys.executable, __file__, *sys.argv[1:], f"--worker={worker}", f"--out={out}"]
        used = measure([*command, *extra], env | ALLOCATOR if worker == "torch-tuned" else env)
        if used.status:
            raise SystemExit(f"{worker} failed.")
        return json.loads(out.read_text()) | {"gigabytes": used.gigabytes}


def compare(flags: argparse.Namespace) -> bool:
    """Prints the table and the targets. Returns whether all are met."""
    hardware = in_new_process("hardware")
    print(f"{hardware['device']}, {hardware['precision']}, {hardware['versions']}")
    print(f"side {flags.side}, batch {flags.batch}; median (range) of {flags.repeats} timings")
    results = {}
    for name in flags.only:
        result = results[name] = in_new_process(
            name, *(f"--{k}={hardware[k]}" for k in ("platform", "precision"))
        )
        share = result["rate"] * flops_per_problem(flags.side) / hardware["flops"]
        print(
            f"{name:12} {result['rate']:9.1f} ({result['low']:.1f} to {result['high']:.1f}) "
            f"problems/s, {result['gigabytes']:.1f} GB on the host, "
            f"{share:.0%} of a matrix product's {hardware['flops'] / 1e9:,.0f} GFLOP/s",
            flush=True,
        )
    if (ours := results.get("scl-jax")) is None:
        return True
    is_cpu = hardware["platform"] == "cpu"
    ratios = {"torch-eager": 5, "torch-tuned": 1.2 if is_cpu else 1.5}
    targets = [
        (f"times {name}", ours["rate"] / results[name]["rate"], least, np.inf)
        for name, least in ratios.items()
        if name in results
    ]
    if is_cpu:
        targets.append(("GB", ours["gigabytes"], 0, 8))
    elif "H100" in hardware["device"]:
        targets.append(("problems/s", ours["rate"], 21_000, np.inf))
    for unit, value, low, high in targets:
        verdict = "met" if low <= value <= high else "MISSED"
        print(f"{value:,.2f} {unit}: target {low or high} {verdict}")
    return all(low <= value <= high for _, value, low, high in targets)


def main() -> int:
    """Compares the contenders, or as a worker times one."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--side", type=int, default=160)
    parser.add_argument("--batch", type=int, default=128)
    parser.add_argument("--steps", type=int, help="in one timing (default: 2, on a GPU 100)")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--only", nargs="+", choices=CONTENDERS, default=CONTENDERS)
    for name in ("--worker", "--out", "--platform", "--precision"):
        parser.add_argument(name, help=argparse.SUPPRESS)
    flags = parser.parse_args()
    if not flags.worker:
        return 0 if compare(flags) else 1
    result = probe_hardware() if flags.worker == "hardware" else time_steps(flags)
    Path(flags.out).write_text(json.dumps(result))
    return 0


if __name__ == "__main__":
    sys.exit(main())
