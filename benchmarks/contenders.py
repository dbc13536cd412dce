"""The training loops that `train_speed.py` times. Each goes through shuffled epochs of a split."""

import itertools
from collections.abc import Callable, Iterator
from pathlib import Path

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


def our_loop(config: ConfigDict, tuned: bool = True) -> Train:
    """The loop of `train`, without validation and checkpoints. Untuned, it is a plain port."""
    from scl_jax.config import settings_of
    from scl_jax.runtime import machine
    from scl_jax.training.loop import Loop
    from scl_jax.training.runs import Run
    from scl_jax.training.trainer import Trainer

    never = 10**7
    config.train.steps = config.train.eval_every = config.train.checkpoint_every = never
    if tuned:
        machine.keep_freed_memory()
    else:
        config.machine.encoder, config.train.precision = "plain", "float32"
    trainer = Trainer(settings_of(config))
    trainer.validate = lambda run, callbacks: ({}, {})
    state = trainer.init()
    run = Run(0, Path("benchmark"), state, state.variables, "accuracy", refresh=dict)

    def train(steps: int) -> float:
        trainer.steps = run.progress.step + steps
        with machine.one_blas_thread():
            Loop(trainer).train([run])
        return float(run.progress.loss)

    return train
