"""The training loops that `train_speed.py` times. Each goes through shuffled epochs of a split."""

import functools
import itertools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from scl_jax.data.split import Split

Train = Callable[[int], float]  # Takes that many more steps, waits, and returns the last loss.


def torch_loop(config: ConfigDict, split: Split, device: str, precision: str, tuned: bool) -> Train:
    """Eager float32 as the authors run it, or with all that PyTorch offers.

    That is channels_last, `torch.compile` and a fused AdamW, and on a GPU also autocast and
    CUDA graphs. Both have their data on the device, which the authors' loader does not.
    """
    import torch
    from torch_scl import TorchSCL

    data, size = split.read(np.arange(split.count)), config.train.batch_size
    panels, targets = (torch.from_numpy(data[key]).to(device) for key in ("panels", "target"))
    model = TorchSCL(config.data.image_size, channels_last=tuned).to(device)
    optimizer = torch.optim.AdamW(model.parameters(), 0.005, weight_decay=0.01, fused=tuned or None)
    is_mixed = tuned and precision != "float32"
    scaler = torch.amp.GradScaler(device, enabled=is_mixed and precision == "float16")
    torch.backends.cudnn.benchmark = tuned

    def loss_of(rows: torch.Tensor) -> torch.Tensor:
        with torch.autocast(device, getattr(torch, precision) if is_mixed else None, is_mixed):
            return torch.nn.functional.cross_entropy(model(panels[rows]), targets[rows].long())

    if tuned:
        loss_of = torch.compile(loss_of, mode="reduce-overhead" if device == "cuda" else None)

    def epochs() -> Iterator[torch.Tensor]:
        while True:
            order = torch.randperm(split.count, device=device)
            yield from (rows.clone() for rows in order.split(size) if len(rows) == size)

    batches = epochs()

    def train(steps: int) -> float:
        for rows in itertools.islice(batches, steps):
            optimizer.zero_grad()
            loss = loss_of(rows)
            scaler.scale(loss).backward()
            scaler.step(optimizer)
            scaler.update()
        return loss.item()

    return train


def our_loop(config: ConfigDict, split: Split, tuned: bool) -> Train:
    """The loop of `train`, without validation and checkpoints. Untuned, it is a plain port."""
    from scl_jax.data.feeds import Feed
    from scl_jax.runtime import machine
    from scl_jax.runtime.devices import Devices
    from scl_jax.storage.checkpoints import Progress
    from scl_jax.training.assembly import make_stepper
    from scl_jax.training.loop import Loop, Run, Schedule

    if tuned:
        machine.keep_freed_memory()
    else:
        config.machine.encoder, config.train.precision = "plain", "float32"
    machine.use_compilation_cache()
    never, devices = 10**9, Devices(1)
    stepper = make_stepper(config, devices, steps=never)
    feed = Feed(split, machine.jit(stepper.task.preprocess), devices, "device")
    state = stepper.init(0, feed.example)
    run = Run(0, Path("benchmark"), state, state.variables, Progress(), log=None)
    schedule = functools.partial(
        Schedule,
        batch_size=config.train.batch_size,
        log_every=config.train.log_every,
        eval_every=never,
        checkpoint_every=never,
    )

    def no_validation(variables: Any) -> dict[str, float]:
        return {"accuracy": 0.0}

    def train(steps: int) -> float:
        with machine.one_blas_thread():
            Loop(stepper, feed, schedule(run.progress.step + steps), no_validation).train([run])
        return float(run.progress.loss)

    return train
