"""Configs: reading them, overriding them, and resolving them into checked settings."""

import ast
import contextlib
import copy
import dataclasses
import inspect
import math
import os
import runpy
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict
from ml_collections.config_dict import placeholder

from scl_jax.core.errors import UserError, unknown
from scl_jax.data.raven import check_curriculum
from scl_jax.data.registry import DATASETS, data_defaults, find_dataset
from scl_jax.models import MODELS
from scl_jax.models.registry import OPTIMIZERS, build, find_model
from scl_jax.settings import (
    LARGEST_SEED,
    OUR_OPTIMIZERS,
    DataSettings,
    Limits,
    MachineSettings,
    Settings,
    TrainSettings,
    flatten,
    limits_of,
    setting_types,
)
from scl_jax.storage.migrations import kept_defaults
from scl_jax.storage.run_files import read_record, seed_folders
from scl_jax.storage.weights import find_model_settings

DEFAULT_MODEL = "scl_plus"

_GROUPS = ("data", "train", "machine", "model")
_TRUTH_VALUES = {"true": True, "1": True, "false": False, "0": False}
_TYPE_NAMES = {int: "a whole number", float: "a number", bool: "True or False"}
_PACKAGE = Path(__file__).parent
_PACKAGED_CONFIGS = (_PACKAGE / "configs", _PACKAGE.parent / "configs")  # A wheel; a checkout.


def default_config() -> ConfigDict:
    """Returns the settings of all datasets and models. A model's recipe fills in those unset."""
    config = ConfigDict({group: {} for group in _GROUPS})
    for group, settings in _classes(*(kind.settings_class for kind in DATASETS.values())):
        holder, kinds = _group(config, group), setting_types(settings)
        for field in _fields(settings):
            is_unset = field.default is None
            holder[field.name] = placeholder(kinds[field.name]) if is_unset else field.default
    config.model.name = placeholder(str)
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
    if ".py:" not in spec:
        return spec, ""
    name, _, preset = spec.rpartition(":")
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
        holder = _group(config, group)
        kind = holder.get_type(name)
        try:
            holder[name] = _parse(value, kind) if isinstance(value, str) else value
        except (ValueError, TypeError, OverflowError, KeyError):
            wanted = _TYPE_NAMES.get(kind, "a list")
            raise UserError(f"{path} takes {wanted}, not {value!r}.") from None
    return config


def resolve(config: ConfigDict) -> ConfigDict:
    """Returns a checked copy, with the model's settings and recipe filled in."""
    for group in _GROUPS:
        if group not in config:
            raise UserError(
                f"The config has no {group} settings. Start from scl_jax.default_config()."
            )
    config = copy.deepcopy(config).unlock()
    config.model.name = model_name(config)
    model = find_model(config.model.name)
    _fill_unset(config)
    if config.train.init_from:
        _inherit(config)
    given = {name: value for name, value in config.model.items() if value is not None}
    config.model = ConfigDict(model.settings | given)
    build(config.model.to_dict())
    _apply_recipe(config, dataclasses.asdict(model.recipe))
    _check_values(config)
    settings = _typed(config)
    _check_data(settings.data)
    _check_training(settings.train, settings.data)
    return config.lock()


def model_name(config: ConfigDict) -> str:
    """Returns the model that a config names, or else that of `train.init_from`, or the default."""
    if config.model.get("name") is not None:
        return config.model.name
    if start := config.train.get("init_from"):
        model, _ = find_model_settings(start)
        return model["name"]
    return DEFAULT_MODEL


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
    return _typed(resolve(config))


def _classes(*of_data: type[DataSettings]) -> list[tuple[str, type[Any]]]:
    """Pairs each group with its dataclass, and `data` with each of these. The top level is ""."""
    data = [("data", settings) for settings in of_data]
    return [("", Settings), *data, ("train", TrainSettings), ("machine", MachineSettings)]


def _fields(settings: type[Any]) -> list[dataclasses.Field[Any]]:
    """Returns the fields that are settings, and not groups of them."""
    return [x for x in dataclasses.fields(settings) if x.default is not dataclasses.MISSING]


def _run_fields(config: ConfigDict) -> dict[str, dataclasses.Field[Any]]:
    """Returns, by dotted name, the fields that apply with a config's dataset."""
    dataset = find_dataset(config.data.name)
    return {
        f"{group}.{field.name}" if group else field.name: field
        for group, settings in _classes(dataset.settings_class)
        for field in _fields(settings)
    }


def _group(config: ConfigDict, name: str) -> ConfigDict:
    return config[name] if name else config


def _typed(resolved: ConfigDict) -> Settings:
    values, dataset = resolved.to_dict(), find_dataset(resolved.data.name)
    return Settings(
        data=dataset.settings_class(**{name: values["data"][name] for name in dataset.settings}),
        model=values["model"],
        train=TrainSettings(**values["train"]),
        machine=MachineSettings(**values["machine"]),
        seed=values["seed"],
        seeds=values["seeds"],
    )


def _parse(text: str, kind: type) -> Any:
    """Reads a value as it is typed on the command line."""
    if kind is str:
        return text
    if text == "None":
        return None
    if kind is bool:
        return _TRUTH_VALUES[text.lower()]
    if kind is float:
        return float(text)
    if kind is int:  # It may be written as 1e3.
        if not float(text).is_integer():
            raise ValueError(text)
        return int(text) if text.isdecimal() else int(float(text))
    try:
        value = ast.literal_eval(text)
        return tuple(value) if isinstance(value, (tuple, list)) else (value,)
    except (ValueError, SyntaxError, MemoryError, RecursionError):
        words = (word.strip(" '\"") for word in text.strip("()[]").split(","))
        return tuple(word for word in words if word)


def _fill_unset(config: ConfigDict) -> None:
    """Gives its default to each setting that is missing or None, unless it must have a value."""
    if config.data.get("name") is None:
        config.data.name = DataSettings.name
    for path, field in _run_fields(config).items():
        group, _, name = path.rpartition(".")
        holder, limits = _group(config, group), limits_of(field) or Limits()
        if name not in holder:
            holder[name] = field.default
        elif holder[name] is None and field.default is not None:
            if limits.required:
                raise UserError(f"{path} cannot be None. Its default is {field.default!r}.")
            if not limits.choices:  # Otherwise it is refused later, with a list of the choices.
                holder[name] = field.default
    for name, default in data_defaults().items():
        if name not in find_dataset(config.data.name).settings and config.data.get(name) is None:
            config.data[name] = default


def _inherit(config: ConfigDict) -> None:
    """Weights of the same model bring their own settings and side, where none is given."""
    theirs, side = find_model_settings(config.train.init_from)
    if theirs["name"] != config.model.name:
        return
    for name in find_model(config.model.name).settings.keys() & theirs.keys():
        if config.model.get(name) is None:
            value = theirs[name]
            config.model[name] = tuple(value) if isinstance(value, list) else value
    if config.data.image_size is None:
        config.data.image_size = side


def _apply_recipe(config: ConfigDict, recipe: dict[str, Any]) -> None:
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


def _check_values(config: ConfigDict) -> None:
    """Checks each setting by itself."""
    fields = _run_fields(config)
    of_any_dataset = {f"data.{name}": default for name, default in data_defaults().items()}
    for path, value in flatten(config.to_dict()):
        if path in fields:
            _check_value(path, value, fields[path])
        elif path in of_any_dataset:
            if value != of_any_dataset[path]:
                name = path.removeprefix("data.")
                owners = " or ".join(x for x, kind in DATASETS.items() if name in kind.settings)
                raise UserError(f"{path} is for {owners}, not {config.data.name}.")
        elif value is not None and not path.startswith("model."):
            raise unknown("setting", path, fields)
    seeds = config.seeds
    are_valid = all(isinstance(seed, int) and 0 <= seed <= LARGEST_SEED for seed in seeds)
    if not are_valid or len(set(seeds)) < len(seeds):
        raise UserError(f"seeds must be different whole numbers from 0 up, not {seeds}.")


def _check_value(path: str, value: Any, field: dataclasses.Field[Any]) -> None:
    if field.type == tuple[str, ...] and not all(isinstance(x, (str, int)) for x in value or ()):
        raise UserError(f"{path} takes a list of names, not {value!r}.")
    limits = limits_of(field)
    if limits is None:
        return
    if limits.choices and value not in limits.choices:
        raise unknown(path, value, map(str, limits.choices))
    if isinstance(value, (int, float)):
        is_too_small = value <= 0 if limits.positive else value < 0
        if is_too_small or not math.isfinite(value):
            least = "above 0" if limits.positive else "0 or more"
            raise UserError(f"{path} must be {least}, not {value}.")
        if value > limits.most:
            raise UserError(f"{path} must be at most {limits.most}, not {value}.")


def _check_data(data: DataSettings) -> None:
    defaults = find_dataset(data.name).settings
    for name, value in vars(data).items():
        if value == defaults[name]:
            continue
        if data.source and name in data.only_for("generator"):
            raise UserError(f"data.{name} is for generated data, but data.source is set.")
        if not data.source and name in data.only_for("source"):
            raise UserError(f"data.{name} is for reading a data.source, but none is set.")
    if data.endless and data.placement == "device":
        raise UserError("data.endless cannot keep its data on the device. Unset data.placement.")


def _check_training(train: TrainSettings, data: DataSettings) -> None:
    optimizers = (*OUR_OPTIMIZERS, *OPTIMIZERS)
    if train.optimizer not in optimizers:
        raise unknown("train.optimizer", train.optimizer, optimizers)
    if train.steps == 0 and not train.init_from:
        raise UserError("train.steps must be above 0, unless train.init_from names weights.")
    if data.endless and train.share < 1:
        raise UserError("data.endless has no share of its data to take. Unset train.share.")
    if bool(train.first_layouts) != bool(train.first_steps):
        raise UserError("Give train.first_layouts and train.first_steps together, or neither.")
    check_curriculum((*train.first_layouts, *train.repeat_layouts), data)
