"""The functions that take a config. Each resolves it once, and hands typed settings down."""

import copy
import dataclasses
import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

from ml_collections import ConfigDict

from scl_jax.config import as_begun, default_config, load_config, override, settings_of
from scl_jax.core.errors import UserError, unknown
from scl_jax.data import pictures
from scl_jax.data.dataset import Dataset, build_dataset, generate_files, is_prepared
from scl_jax.data.endless import endless_split
from scl_jax.data.registry import find_dataset
from scl_jax.data.split import Problems
from scl_jax.files.paths import local_path
from scl_jax.files.writing import check_folder_name, check_unused
from scl_jax.runtime import machine
from scl_jax.runtime.devices import connect
from scl_jax.runtime.messages import show_messages
from scl_jax.settings import DataSettings, Settings
from scl_jax.tasks.task import Callback

if TYPE_CHECKING:
    from scl_jax.training.trainer import Trainer

SourceOrConfig: TypeAlias = str | os.PathLike[str] | ConfigDict

_FORMATS = ("npz", "pictures", "svg", "pdf")


def train(
    config: ConfigDict, workdir: str | os.PathLike[str], callbacks: Sequence[Callback] = ()
) -> dict[str, Any]:
    """Prepares the data, trains or resumes, and tests the best-validated weights.

    Args:
      config: As `load_config` or `default_config` returns it.
      workdir: The run folder. With `config.seeds`, it gets one run folder for each.
      callbacks: Each is called at every validation with the step and the variables, and
        returns numbers to log.

    Returns:
      What `results.json` holds.
    """
    settings = _ready_to_train(as_begun(config, local_path(workdir)))
    if settings.train.track_composition:
        from scl_jax.analysis.tracking import CompositionTracker

        callbacks = [*callbacks, CompositionTracker(settings)]
    from scl_jax.training.loop import train_and_test  # `prepare` need not wait for Orbax.

    return train_and_test(settings, workdir, callbacks)


def make_trainer(config: ConfigDict) -> "Trainer":
    """Prepares the data, and returns the pieces from which to write a training loop.

    Example:
      trainer = scl_jax.make_trainer(config)
      state = trainer.init()
      for batch in trainer.batches(state):
          state, metrics = trainer.step(state, batch)
      print(trainer.evaluate(state.variables, "val")["accuracy"])
    """
    from scl_jax.training.trainer import Trainer

    settings = _ready_to_train(config)
    if settings.train.track_composition:
        raise UserError("train.track_composition is for our loop, and not for one of your own.")
    return Trainer(settings, is_own_loop=True)


def prepare(config: ConfigDict) -> Dataset:
    """Builds the dataset that a config describes, unless it exists, and opens it."""
    return build_dataset(settings_of(config).data)


def dataset(source_or_config: SourceOrConfig, split: str = "train", **data: Any) -> Problems:
    """Returns a split as a sequence that PyTorch's `DataLoader` and Grain can take.

    It can be pickled, and it starts no JAX backend.

    Args:
      source_or_config: A folder, an archive or a prepared dataset; or a config, or its file.
      split: `train`, `val`, `test` or `all`.
      **data: Any `data` settings, as in `image_size=160` or `name="pgm"`.
    """
    show_messages()
    settings, prepared, side = _open(source_or_config, data)
    is_endless = settings.endless and split == "train"
    about = f"{prepared.describe()['fingerprint']}, side {side or 'as stored'}"
    if settings.mask_context:
        about += ", context masked"
    if is_endless:
        chosen, _ = endless_split(prepared, settings)
        about += ", endless"
    else:
        chosen = prepared.split(split, side)
    return Problems(chosen, about, range(chosen.count), is_endless)


def inspect(
    source_or_config: SourceOrConfig, out: str | os.PathLike[str], **data: Any
) -> dict[str, Any]:
    """Writes one HTML page about a dataset of puzzles, and returns its numbers.

    Args:
      source_or_config: As for `dataset`.
      out: A new `.html` file, or else a new or empty folder to hold `index.html`.
      **data: As for `dataset`.
    """
    from scl_jax.analysis import inspection

    show_messages()
    page = inspection.new_page(out)
    settings, prepared, _ = _open(source_or_config, data)
    _check_has_puzzles(settings, "inspect")
    if settings.mask_context:
        raise UserError("inspect looks at whole problems, so it takes no data.mask_context.")
    return inspection.inspect(prepared, page)


def generate(
    config: ConfigDict, out: str, format: str = "npz", split: str = "all"
) -> dict[str, object]:
    """Writes problems in their original format, as pictures or for print. Says what it wrote."""
    if format not in _FORMATS:
        raise unknown("format", format, _FORMATS)
    data = settings_of(config).data
    if data.mask_context and format != "pictures":
        raise UserError("generate writes whole problems, so it takes no data.mask_context.")
    if format in ("svg", "pdf"):
        from scl_jax.data.vectors import write_vectors

        return write_vectors(data, out, format, split)
    check_folder_name(out, "Name a folder, which gets a file for each problem.")
    if format == "npz":
        if split != "all":
            raise UserError(
                "--format=npz cannot be limited to one split, as --format=pictures can."
            )
        return generate_files(data, out)
    _check_has_puzzles(data, "generate")
    folder = local_path(out)
    check_unused(folder)
    prepared = build_dataset(dataclasses.replace(data, image_size=pictures.SIDE))
    splits = list(prepared.counts) if split == "all" else [split]
    count = pictures.write_pictures(prepared, splits, folder, data.workers)
    return {"path": str(folder), "count": count, "source": prepared.describe()["source"]}


def _ready_to_train(config: ConfigDict) -> Settings:
    show_messages()
    settings = settings_of(config)
    machine.keep_freed_memory()  # Before JAX starts its threads, which would not heed it.
    connect(settings.machine)
    return settings


def _open(given: SourceOrConfig, data: dict[str, Any]) -> tuple[DataSettings, Dataset, int | None]:
    """Also returns the side to read. A prepared dataset keeps its own, unless one is asked for."""
    keeps_side = False
    name = "" if isinstance(given, ConfigDict) else os.fspath(given)
    if isinstance(given, ConfigDict):
        config = copy.deepcopy(given)
    elif name.endswith(".py") or ".py:" in name:
        config = load_config(name)
    elif not name:
        raise UserError("Give a folder, an archive, a prepared dataset or a config.")
    else:
        config = override(default_config(), {"data.source": name})
        if is_prepared(name):
            config.data.name = Dataset(local_path(name)).name
            keeps_side = "image_size" not in data
    override(config, {f"data.{setting}": value for setting, value in data.items()})
    settings = settings_of(config).data
    return settings, build_dataset(settings), None if keeps_side else settings.image_size


def _check_has_puzzles(data: DataSettings, command: str) -> None:
    if find_dataset(data.name).task != "puzzles":
        raise UserError(f"{command} is for puzzles, not {data.name}.")
