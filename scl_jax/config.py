"""Configs: reading them, overriding them, and resolving them into checked settings."""

import ast
import contextlib
import copy
import dataclasses
import inspect
import math
import os
import runpy
import types
import typing
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict
from ml_collections.config_dict import placeholder

from data_builders.raven.layouts import find_layout
from scl_jax.core.errors import UserError, unknown
from scl_jax.data.registry import DATASETS, GENERATOR_SETTINGS, find_dataset
from scl_jax.models import MODELS
from scl_jax.models.optimizers import OPTIMIZERS
from scl_jax.models.registry import build, find_model
from scl_jax.settings import (
    LARGEST_SEED,
    OUR_OPTIMIZERS,
    DataSettings,
    MachineSettings,
    Settings,
    TrainSettings,
    flatten,
)
from scl_jax.storage.migrations import kept_defaults
from scl_jax.storage.run_files import read_record, seed_folders
from scl_jax.storage.sources import find_model_settings

_GROUPS: dict[str, Any] = {"data": DataSettings, "train": TrainSettings, "machine": MachineSettings}
_FIELDS = {x.name: x for x in dataclasses.fields(Settings) if x.default is not dataclasses.MISSING}
_FIELDS |= {f"{name}.{x.name}": x for name in _GROUPS for x in dataclasses.fields(_GROUPS[name])}

_DEFAULT_MODEL = "scl_plus"
_PACKAGE = Path(__file__).parent
_PACKAGED_CONFIGS = (_PACKAGE / "configs", _PACKAGE.parent / "configs")  # A wheel; a checkout.


def default_config() -> ConfigDict:
    """Returns every setting. Those left as None come from the model's recipe."""
    config = ConfigDict({group: {} for group in _GROUPS} | {"model": {}})
    config.model.name = placeholder(str)
    for path, field in _FIELDS.items():
        group, _, name = path.rpartition(".")
        value = placeholder(_type_of(field)) if field.default is None else field.default
        (config[group] if group else config)[name] = value
    of_models = {name: x for model in MODELS.values() for name, x in model.settings.items()}
    for name, default in of_models.items():
        config.model[name] = placeholder(type(default))
    return config.lock()


def from_preset(presets: Mapping[str, Mapping[str, Any]], name: str) -> ConfigDict:
    """Returns the defaults with one preset's values, for a config file's `get_config`."""
    if name not in presets:
        raise unknown("preset", name, filter(None, presets))
    return override(default_config(), presets[name])


def load_config(spec: str, overrides: Mapping[str, Any] | None = None) -> ConfigDict:
    """Runs a config file, as `--config` does.

    Args:
      spec: `path.py` or `path.py:preset`. `configs/raven.py` also works outside a checkout.
      overrides: Values by dotted name. A string is read as on the command line.
    """
    name, preset = split_spec(spec)
    get_config = run_config_file(name).get("get_config")
    if get_config is None:
        raise UserError(f"{name} defines no get_config().")
    if preset and not inspect.signature(get_config).parameters:
        raise UserError(f"{name} has no presets, so none called {preset!r}.")
    try:
        config = get_config(preset) if preset else get_config()
    except AttributeError as error:
        if "config is locked" not in str(error):
            raise
        raise UserError(f"{name}: {' '.join(str(error).splitlines()[:2])}") from error
    if not isinstance(config, ConfigDict):
        raise UserError(f"{name}: get_config() must return a ConfigDict, not {config!r:.60}.")
    return override(config, overrides or {})


def split_spec(spec: str) -> tuple[str, str]:
    """Returns the file and the preset of `path.py` or `path.py:preset`."""
    name, _, preset = spec.rpartition(":") if ".py:" in spec else (spec, "", "")
    return name, preset


def run_config_file(name: str) -> dict[str, Any]:
    """Returns the names that a config file defines."""
    path = Path(os.path.expanduser(name))
    candidates = [path]
    if path.parent.name in ("", "configs"):
        candidates += [folder / path.name for folder in _PACKAGED_CONFIGS]
    file = next((candidate for candidate in candidates if candidate.is_file()), None)
    if file is None or file.suffix != ".py":
        raise UserError(f"{name} is not a config file. Try --config=configs/raven.py.")
    return runpy.run_path(str(file))


def override(config: ConfigDict, values: Mapping[str, Any]) -> ConfigDict:
    """Sets values by dotted name, in place, and returns the config."""
    known = dict(flatten(config.to_dict()))
    for path, value in values.items():
        if path not in known:
            raise unknown("setting", path, known)
        group, _, name = path.rpartition(".")
        holder = config[group] if group else config
        kind = holder.get_type(name)
        try:
            holder[name] = _parse(value, kind) if isinstance(value, str) else value
        except (ValueError, TypeError, OverflowError):
            wanted = {int: "a whole number", float: "a number", bool: "True or False"}
            raise UserError(f"{path} takes {wanted.get(kind, 'a list')}, not {value!r}.") from None
    return config


def resolve(config: ConfigDict) -> ConfigDict:
    """Returns a checked copy, with the model's settings and recipe filled in."""
    given = {path: value for path, value in flatten(config.to_dict()) if value is not None}
    for name in {"model", *_GROUPS} - set(config):
        raise UserError(f"The config has no {name} settings. Start from scl_jax.default_config().")
    config = copy.deepcopy(config).unlock()
    config.model.name = model_name(config)
    model = find_model(config.model.name)
    for path in given.keys() - _FIELDS.keys():
        if not path.startswith("model."):
            raise unknown("setting", path, _FIELDS)
    for path in _FIELDS.keys() - given.keys():
        _fill_unset(config, path)
    if config.train.init_from:
        _inherit(config)
    own = {key: value for key, value in config.model.items() if value is not None}
    config.model = ConfigDict(model.settings | own)
    build(config.model.to_dict())

    recipe = dataclasses.asdict(model.recipe)
    if config.train.steps is not None or config.train.epochs is not None:
        recipe |= {"steps": None, "most_epochs": None}
    if config.data.endless:  # No problem is seen twice, however long the run.
        recipe["most_epochs"] = None
    for name, value in recipe.items():
        holder = config.data if name == "image_size" else config.train
        if holder[name] is None:
            holder[name] = value
    if config.train.steps is not None:
        config.train.epochs = None
    _check(config)
    return config.lock()


def model_name(config: ConfigDict) -> str:
    """Returns the model that a config names, or else that of `train.init_from`, or the default."""
    if (name := config.model.get("name")) is not None:
        return name
    start = config.train.get("init_from")
    return find_model_settings(start)[0]["name"] if start else _DEFAULT_MODEL


def as_begun(config: ConfigDict, workdir: Path) -> ConfigDict:
    """Returns a copy in which what is unset has the default with which the folder's run began."""
    config = copy.deepcopy(config)
    for folder in (workdir, *seed_folders(workdir)):
        # Whatever is wrong with the folder or the config is reported later.
        with contextlib.suppress(UserError, OSError, AttributeError), config.unlocked():
            record = read_record(folder)
            kept = kept_defaults(record)
            if "name" in kept or record["config"]["model"]["name"] == model_name(config):
                config.model.update({k: x for k, x in kept.items() if config.model.get(k) is None})
    return config


def settings_of(config: ConfigDict | Settings) -> Settings:
    """Resolves a config into the typed values that the rest of the package takes."""
    if isinstance(config, Settings):
        return config
    values = resolve(config).to_dict()
    groups = {name: group(**values[name]) for name, group in _GROUPS.items()}
    return Settings(**groups, model=values["model"], seed=values["seed"], seeds=values["seeds"])


def _type_of(field: dataclasses.Field[Any]) -> Any:
    """Returns `int` for `int | None`, and `tuple` for `tuple[str, ...]`."""
    kind = typing.get_args(field.type)[0] if isinstance(field.type, types.UnionType) else field.type
    return typing.get_origin(kind) or kind


def _parse(text: str, kind: type) -> Any:
    if kind is str:
        return text
    if text == "None":
        return None
    if kind is bool:
        return bool(["false", "true", "0", "1"].index(text.lower()) % 2)
    if kind is int and not float(text).is_integer():
        raise ValueError(text)
    if kind in (int, float):
        return kind(text if text.isdecimal() else float(text))
    try:
        value = ast.literal_eval(text)
        return tuple(value) if isinstance(value, (tuple, list)) else (value,)
    except (ValueError, SyntaxError, MemoryError, RecursionError):
        words = (word.strip(" '\"") for word in text.strip("()[]").split(","))
        return tuple(word for word in words if word)


def _inherit(config: ConfigDict) -> None:
    """Weights of the same model bring their own settings and side, where none is given."""
    theirs, side = find_model_settings(config.train.init_from)
    if theirs["name"] != config.model.name:
        return
    unset = find_model(config.model.name).settings.keys() - {
        name for name, value in config.model.items() if value is not None
    }
    for name in unset & theirs.keys():
        config.model[name] = tuple(theirs[name]) if isinstance(theirs[name], list) else theirs[name]
    if config.data.image_size is None:
        config.data.image_size = side


def _fill_unset(config: ConfigDict, path: str) -> None:
    """Refuses None for a setting that must have a value."""
    field, (group, _, name) = _FIELDS[path], path.rpartition(".")
    holder = config[group] if group else config
    if field.metadata.get("is_optional") or name not in holder:
        holder[name] = field.default
    elif field.default is not None and "choices" not in field.metadata:
        raise UserError(f"{path} cannot be None. Its default is {field.default!r}.")


def _check(config: ConfigDict) -> None:
    own = find_dataset(config.data.name).settings
    for path, value in flatten(config.to_dict()):
        is_words = path in _FIELDS and _FIELDS[path].type == tuple[str, ...]
        if is_words and not all(isinstance(word, (str, int)) for word in value):
            raise UserError(f"{path} takes a list of names, not {value!r}.")
        if path in _FIELDS:
            limits = {key: x for key, x in _FIELDS[path].metadata.items() if key != "is_optional"}
            _check_limits(path, value, **limits)
    seeds = config.seeds
    is_valid = [isinstance(seed, int) and 0 <= seed <= LARGEST_SEED for seed in seeds]
    if not all(is_valid) or len(set(seeds)) < len(seeds):
        raise UserError(f"seeds must be different whole numbers from 0 up, not {seeds}.")
    _check_training(config)
    _check_curriculum(config)
    for name, default in vars(DataSettings()).items():
        if config.data[name] in (None, default):
            continue
        if config.data.source and name in GENERATOR_SETTINGS:
            raise UserError(f"data.{name} is for generated data, but data.source is set.")
        if name == "regime" and not config.data.source and "mesh" not in own:
            raise UserError(
                "data.regime chooses among the datasets of a data.source, but none is set."
            )
        takers = [other for other, kind in DATASETS.items() if name in kind.settings]
        if takers and name not in own:
            raise UserError(f"data.{name} is for {' or '.join(takers)}, not {config.data.name}.")


def _check_limits(
    path: str,
    value: Any,
    choices: Sequence[str] = (),
    positive: bool = False,
    most: float = math.inf,
) -> None:
    if choices and value not in choices:
        raise unknown(path, value, choices)
    if isinstance(value, (int, float)):
        if not math.isfinite(value) or value < 0 or (positive and value == 0):
            raise UserError(
                f"{path} must be {'above 0' if positive else '0 or more'}, not {value}."
            )
        if value > most:
            raise UserError(f"{path} must be at most {most}, not {value}.")


def _check_training(config: ConfigDict) -> None:
    data, train = config.data, config.train
    _check_limits("train.optimizer", train.optimizer, (*OUR_OPTIMIZERS, *OPTIMIZERS))
    if train.steps == 0 and not train.init_from:
        raise UserError("train.steps must be above 0, unless train.init_from names weights.")
    if data.endless and data.source:
        raise UserError("data.endless is for generated data, but data.source is set.")
    if data.endless and data.placement == "device":
        raise UserError("data.endless cannot keep its data on the device. Unset data.placement.")
    if data.endless and train.share < 1:
        raise UserError("data.endless has no share of its data to take. Unset train.share.")


def _check_curriculum(config: ConfigDict) -> None:
    train = config.train
    if bool(train.first_layouts) != bool(train.first_steps):
        raise UserError("Give train.first_layouts and train.first_steps together, or neither.")
    for name in (*train.first_layouts, *train.repeat_layouts):
        if "layouts" not in find_dataset(config.data.name).settings:
            raise UserError(f"{config.data.name} has no layouts to put first or to repeat.")
        find_layout(str(name))
