"""Every setting, with its type, default and limits. docs/reference.md explains each.

`config.py` fills these in from a config. All code below it takes the typed values.
"""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any

from scl_jax.core.limits import PANEL_SIDE

LARGEST_SEED = 2**31 - 1
MOST_STEPS = 2**31 - 1  # The step is an int32.
OUR_OPTIMIZERS = ("adamw", "adam", "radam", "soap", "len_sgd")
_MOST_WORKERS = 1024
_LARGEST_BATCH = _MOST_TOKENS = 1 << 20


def _setting(default: Any = None, **limits: Any) -> Any:
    """Without a default, a setting is unset until the user or the model's recipe fills it in."""
    return dataclasses.field(default=default, metadata=limits)


def _optional(default: Any, **limits: Any) -> Any:
    """A setting for which None means the default."""
    return _setting(default, is_optional=True, **limits)


@dataclasses.dataclass(frozen=True)
class DataSettings:
    """Which problems, and how they reach the devices."""

    name: str = "raven"
    source: str = _optional("")
    regime: str = _optional("")
    dir: str = _optional("")
    layouts: tuple[str, ...] = ()
    problems_per_layout: int | None = _setting(positive=True)
    image_size: int = _setting(positive=True, most=PANEL_SIDE)
    skip_bad_files: bool = _optional(False)
    seed: int = 0
    answers: str = "i-raven"
    held_out: tuple[str, ...] = _optional(())
    relations: int = 0
    unruled: str = _optional("")
    columns: bool = _optional(False)
    appearance: tuple[str, ...] = _optional(())
    varied: bool = _optional(False)
    mesh: bool = _optional(False)
    endless: bool = _optional(False)
    mask_context: bool = _optional(False)
    subset: str = _optional("")
    labels: tuple[str, ...] = _optional(())
    max_input: int | None = _setting(positive=True, most=_MOST_TOKENS)
    max_output: int | None = _setting(positive=True, most=_MOST_TOKENS)
    vocabulary: int = _optional(8000, positive=True, most=_MOST_TOKENS)
    workers: int = _optional(0, most=_MOST_WORKERS)
    placement: str = _setting("auto", choices=("auto", "device", "stream"))


@dataclasses.dataclass(frozen=True)
class TrainSettings:
    """The recipe, and the intervals of the loop."""

    steps: int | None = _setting(most=MOST_STEPS)
    epochs: float = _setting(positive=True, most=MOST_STEPS)
    most_epochs: float | None = _setting(positive=True, most=MOST_STEPS)
    batch_size: int = _setting(positive=True, most=_LARGEST_BATCH)
    micro_batches: int = _setting(1, positive=True)
    optimizer: str = _setting()
    refresh_every: int = _setting(20, positive=True, most=MOST_STEPS)
    learning_rate: float = _setting(positive=True)
    weight_decay: float = _setting()
    decay_all: bool = _setting()
    warmup_steps: int = _setting(most=MOST_STEPS - 1)
    cooldown: float = _setting(most=1)
    clip_norm: float = _setting()
    augment: tuple[str, ...] = _setting()
    share: float = _optional(1.0, positive=True, most=1)
    init_from: str = _optional("")
    freeze: tuple[str, ...] = _optional(())
    first_layouts: tuple[str, ...] = ()
    first_steps: int = 0
    repeat_layouts: tuple[str, ...] = ()
    eval_every: int | None = _setting(positive=True)
    checkpoint_every: int | None = _setting(positive=True)
    log_every: int = _setting(50, positive=True)
    track_composition: bool = _optional(False)
    precision: str = _setting(choices=("auto", "float32", "bfloat16", "float16"))


@dataclasses.dataclass(frozen=True)
class MachineSettings:
    """How the work is run. None of these changes what is computed."""

    encoder: str = _setting(
        "auto", choices=("auto", "patches", "plain", "banded", "fused", "native")
    )
    parallel: str = _setting("jit", choices=("jit", "pmap"))
    devices: int = 0
    seeds_together: bool | None = None
    coordinator: str = _optional("")
    processes: int = _setting(1, positive=True)
    process_id: int = 0
    local_process_id: int | None = None


@dataclasses.dataclass(frozen=True)
class Settings:
    """Those of one run. `model` has the model's `name`, and the fields of its module."""

    data: DataSettings
    model: Mapping[str, Any]
    train: TrainSettings
    machine: MachineSettings
    seed: int = _setting(0, most=LARGEST_SEED)
    seeds: tuple[int, ...] = ()


def flatten(settings: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yields each setting's dotted name and value."""
    for name, value in settings.items():
        if isinstance(value, Mapping):
            yield from flatten(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value
