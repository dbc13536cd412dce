"""The settings that every run has, each with its type, default, limits and description.

A dataset's own settings are in its file in `data/`, and a model's are its module's fields.
`train --help` and the reference show the `Attributes` of them all. `config.py` fills them in
from a config, and all code below it takes the typed values.
"""

import dataclasses
import math
import types
import typing
from collections.abc import Iterator, Mapping
from typing import Any, Literal

from scl_jax.core.limits import PANEL_SIDE

LARGEST_SEED = 2**31 - 1
MOST_STEPS = 2**31 - 1  # The step is an int32.
OUR_OPTIMIZERS = ("adamw", "adam", "radam", "soap", "len_sgd")
_MOST_WORKERS = 1024
_LARGEST_BATCH = 1 << 20


@dataclasses.dataclass(frozen=True)
class Limits:
    """The values that a setting may take. No number may be negative.

    Attributes:
      positive: Whether 0 is refused too.
      most: The largest number.
      choices: The only values, if there are few.
      required: Whether None is refused. Otherwise it stands for the default.
      only_for: Whether the setting needs generated data, or needs a `data.source`.
    """

    positive: bool = False
    most: float = math.inf
    choices: tuple[Any, ...] = ()
    required: bool = False
    only_for: Literal["generator", "source"] | None = None


def setting(default: Any = None, **limits: Any) -> Any:
    """Returns a dataclass field with `Limits`, which are checked when a config is resolved."""
    return dataclasses.field(default=default, metadata={"limits": Limits(**limits)})


def limits_of(field: dataclasses.Field[Any]) -> Limits | None:
    """Returns what `setting` was given, or None for a plain field."""
    return field.metadata.get("limits")


def setting_types(settings: type[Any]) -> dict[str, type]:
    """Returns each field's type: `int` for `int | None`, and `tuple` for `tuple[str, ...]`."""
    kinds = {}
    for name, hint in typing.get_type_hints(settings).items():
        if typing.get_origin(hint) in (types.UnionType, typing.Union):
            hint = typing.get_args(hint)[0]
        kinds[name] = typing.get_origin(hint) or hint
    return kinds


@dataclasses.dataclass(frozen=True)
class DataSettings:
    """The `data` settings that every dataset has. A subclass adds a dataset's own.

    Attributes:
      name: The dataset.
      source: A folder, a zip, a tar or a prepared dataset. Without one, the data is generated.
      dir: Where prepared datasets live. The default is `TFDS_DATA_DIR`, else
        `~/tensorflow_datasets`.
      image_size: A panel's side, in pixels. Larger panels are shrunk by averaging over areas.
      skip_bad_files: True leaves bad files and rows out and counts them. False stops at the first.
      seed: The generator's seed.
      workers: The number of processes that build or decode a dataset. With 0, it grows with the
        work, up to the number of cores.
      placement: `device` keeps the data in the device's memory, and `stream` reads it from disk.
        `auto` keeps training data there if it takes at most 40%, as pixels, tiles or patches.
    """

    name: str = "raven"
    source: str = ""
    dir: str = ""
    image_size: int = setting(positive=True, most=PANEL_SIDE)
    skip_bad_files: bool = False
    seed: int = setting(0, required=True, only_for="generator")
    workers: int = setting(0, most=_MOST_WORKERS)
    placement: str = setting("auto", choices=("auto", "device", "stream"))

    # These two are off, unless a subclass makes them settings.
    endless = False
    mask_context = False

    def build_options(self) -> dict[str, Any]:
        """Returns those of the dataset's own settings that decide which problems are prepared."""
        return {name: x for name, x in vars(self).items() if name not in _NOT_BUILD_OPTIONS}

    @classmethod
    def only_for(cls, origin: Literal["generator", "source"]) -> list[str]:
        """Returns the names of the settings that need generated data, or that need a source."""
        limits = {field.name: limits_of(field) for field in dataclasses.fields(cls)}
        return [name for name, x in limits.items() if x and x.only_for == origin]


_NOT_BUILD_OPTIONS = {*vars(DataSettings()), "endless", "mask_context"}


@dataclasses.dataclass(frozen=True)
class PuzzleSettings(DataSettings):
    """The `data` settings that every dataset of puzzles has.

    Attributes:
      problems_per_layout: The number of problems in the three splits together. The default is
        10,000, or all files. PGM and `figures` count as one layout, and PGM generates 50,000.
      endless: True generates new training problems for every step. Validation and test stay fixed.
      mask_context: True blanks the context panels.
    """

    problems_per_layout: int | None = setting(positive=True)
    endless: bool = setting(False, only_for="generator")
    mask_context: bool = False


@dataclasses.dataclass(frozen=True)
class TrainSettings:
    """The `train` settings. Those that a `Recipe` also has take their defaults from the model.

    Attributes:
      steps: The length of the run. With `train.init_from`, 0 only scores those weights.
      epochs: The length, unless `train.steps` is given.
      most_epochs: Shortens a run on a small dataset to so many epochs. A recipe's value applies
        only if you give no length.
      batch_size: The number of problems in a step, over all devices.
      micro_batches: Splits each batch into this many parts, to save memory.
      optimizer: `soap`, `adamw`, `adam`, `radam`, LEN's `len_sgd`, or your own.
      refresh_every: The number of steps after which SOAP recomputes its eigenvectors.
      learning_rate: The rate between the warm-up and the cooldown.
      weight_decay: `soap`, `adamw` and `radam` decouple it from the gradient.
      decay_all: True decays all parameters, and False only weight matrices.
      warmup_steps: The number of steps over which the rate rises.
      cooldown: The last fraction of the run, over which the rate falls to zero.
      clip_norm: Gradients are clipped to this norm, unless it is 0.
      augment: A list of augmentations.
      share: Uses only this share of the training and validation problems, evenly spaced. The test
        stays whole.
      init_from: Weights to start from, in any form that `--model` takes.
      freeze: Parts of the model that training leaves unchanged, such as `relation,encoder`.
      first_layouts: The only RAVEN layouts that the run sees at first.
      first_steps: The number of steps for which it does.
      repeat_layouts: After those steps, each pass shows a layout once more for each time that it
        is named here. An epoch still has as many views as the training split has problems.
      eval_every: The number of steps between validations. If unset, it is an epoch.
      checkpoint_every: The number of steps between checkpoints, by default `train.eval_every`.
        A new best validation score is also saved at once.
      log_every: The number of steps between rows of `metrics.jsonl`.
      track_composition: True logs the composition loss at each validation.
      precision: `float32`, `bfloat16`, `float16`, or `auto` to suit the device. `scl_plus` always
        computes in float32.
    """

    steps: int | None = setting(most=MOST_STEPS)
    epochs: float = setting(positive=True, most=MOST_STEPS)
    most_epochs: float | None = setting(positive=True, most=MOST_STEPS)
    batch_size: int = setting(positive=True, most=_LARGEST_BATCH)
    micro_batches: int = setting(1, positive=True, required=True)
    optimizer: str = setting()
    refresh_every: int = setting(20, positive=True, most=MOST_STEPS, required=True)
    learning_rate: float = setting(positive=True)
    weight_decay: float = setting()
    decay_all: bool = setting()
    warmup_steps: int = setting(most=MOST_STEPS - 1)
    cooldown: float = setting(most=1)
    clip_norm: float = setting()
    augment: tuple[str, ...] = setting()
    share: float = setting(1.0, positive=True, most=1)
    init_from: str = ""
    freeze: tuple[str, ...] = ()
    first_layouts: tuple[str, ...] = ()
    first_steps: int = setting(0)
    repeat_layouts: tuple[str, ...] = ()
    eval_every: int | None = setting(positive=True)
    checkpoint_every: int | None = setting(positive=True)
    log_every: int = setting(50, positive=True, required=True)
    track_composition: bool = False
    precision: str = setting(choices=("auto", "float32", "bfloat16", "float16"))


@dataclasses.dataclass(frozen=True)
class MachineSettings:
    """The `machine` settings, which say how the work is run. None changes what is computed.

    Attributes:
      encoder: The form of `scl`'s convolutions: `patches`, `plain`, `banded`, `fused` or `native`.
        For `scl_objects`, `native` is the CPU's fast path, and the others are the plain one.
      parallel: How a batch is split over devices: `jit`, or on one host also `pmap`.
      devices: How many devices to use. 0 uses all.
      seeds_together: True trains all `seeds` at once under `vmap`, and False one after another.
        The default is whichever is cheaper.
      coordinator: With several hosts, the first process's address.
      processes: The number of processes on all hosts.
      process_id: This process's number among them.
      local_process_id: Its number on its host, when each GPU has its own process.
    """

    encoder: str = setting(
        "auto", choices=("auto", "patches", "plain", "banded", "fused", "native")
    )
    parallel: str = setting("jit", choices=("jit", "pmap"))
    devices: int = setting(0)
    seeds_together: bool | None = None
    coordinator: str = ""
    processes: int = setting(1, positive=True)
    process_id: int = setting(0)
    local_process_id: int | None = setting()


@dataclasses.dataclass(frozen=True)
class Settings:
    """All the settings of one run.

    Attributes:
      data: An instance of the dataset's own class.
      model: The model's `name`, and the fields of its module.
      seed: Decides the first weights, the order of the problems and the augmentation.
      seeds: Trains several seeds in one command, each in `WORKDIR/seed-N`.
    """

    data: DataSettings
    model: Mapping[str, Any]
    train: TrainSettings
    machine: MachineSettings
    seed: int = setting(0, most=LARGEST_SEED, required=True)
    seeds: tuple[int, ...] = ()


def flatten(settings: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yields each setting's dotted name and value."""
    for name, value in settings.items():
        if isinstance(value, Mapping):
            yield from flatten(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value
