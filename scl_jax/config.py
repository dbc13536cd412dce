"""Every setting: its default, how it is typed, and its check. docs/settings.md explains each."""

import ast
import copy
import dataclasses
import inspect
import math
import runpy
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict
from ml_collections.config_dict import placeholder

from data_builders.errors import UserError, unknown
from data_builders.layouts import find_layout
from scl_jax.models import MODELS
from scl_jax.models.registry import PUZZLES, build, find_model

# A type stands for a setting that is unset until the user or the model's recipe fills it in.
_DEFAULTS: dict[str, Any] = {
    "seed": 0,
    "seeds": (),
    "data.name": "raven",
    "data.source": "",
    "data.dir": "",
    "data.layouts": (),
    "data.problems_per_layout": int,
    "data.image_size": int,
    "data.skip_bad_files": False,
    "data.seed": 0,
    "data.answers": "i-raven",
    "data.held_out": (),
    "data.relations": 0,
    "data.mask_context": False,
    "data.subset": "",
    "data.labels": (),
    "data.max_input": int,
    "data.max_output": int,
    "data.vocabulary": 8000,
    "data.workers": 0,
    "data.placement": "auto",
    "model.name": "scl_plus",
    "train.steps": int,
    "train.epochs": float,
    "train.batch_size": int,
    "train.micro_batches": 1,
    "train.optimizer": str,
    "train.refresh_every": 20,
    "train.learning_rate": float,
    "train.weight_decay": float,
    "train.decay_all": bool,
    "train.warmup_steps": int,
    "train.cooldown": float,
    "train.clip_norm": float,
    "train.augment": tuple,
    "train.first_layouts": (),
    "train.first_steps": 0,
    "train.repeat_layouts": (),
    "train.eval_every": int,
    "train.checkpoint_every": int,
    "train.log_every": 50,
    "train.track_composition": False,
    "train.precision": str,
    "machine.encoder": "auto",
    "machine.parallel": "jit",
    "machine.devices": 0,
    "machine.seeds_together": bool,
    "machine.coordinator": "",
    "machine.processes": 1,
    "machine.process_id": 0,
    "machine.local_process_id": int,
}
_TEXTS = ("scan", "code", "summaries", "molecules")
_CHOICES = {
    "data.name": (*PUZZLES, *_TEXTS),
    "data.placement": ("auto", "device", "stream"),
    "train.optimizer": ("adamw", "adam", "radam", "soap", "len_sgd"),
    "train.precision": ("auto", "float32", "bfloat16", "float16"),
    "machine.encoder": ("auto", "plain", "folded", "banded", "fused", "native"),
    "machine.parallel": ("jit", "pmap"),
}
_POSITIVE = (
    *("data.problems_per_layout", "data.image_size", "machine.processes"),
    *("data.max_input", "data.max_output", "data.vocabulary"),
    *("train.steps", "train.epochs", "train.batch_size", "train.learning_rate"),
    *("train.eval_every", "train.checkpoint_every", "train.log_every"),
    *("train.micro_batches", "train.refresh_every"),
)
_MAXIMA = {"seed": 2**31 - 1, "data.image_size": 1024, "train.cooldown": 1}
GENERATOR_SETTINGS = ("seed", "answers", "held_out", "relations")
_ONLY_FOR = {
    **dict.fromkeys(("layouts", "answers", "held_out", "relations"), ("raven",)),
    **dict.fromkeys(("problems_per_layout", "mask_context"), PUZZLES),
    "subset": ("scan", "molecules"),
    "labels": ("molecules",),
    "max_input": _TEXTS,
    "max_output": _TEXTS[:3],
    "vocabulary": _TEXTS[1:3],
}

_PACKAGE = Path(__file__).parent
_PACKAGED_CONFIGS = (_PACKAGE / "configs", _PACKAGE.parent / "configs")  # A wheel; a checkout.


def default_config() -> ConfigDict:
    """Returns every setting. Those left as None come from the model's recipe."""
    of_models = {
        f"model.{name}": type(default)
        for model in MODELS.values()
        for name, default in model.settings.items()
    }
    config = ConfigDict()
    for path, default in (_DEFAULTS | of_models).items():
        group, _, name = path.rpartition(".")
        if group and group not in config:
            config[group] = ConfigDict()
        value = placeholder(default) if isinstance(default, type) else default
        (config[group] if group else config)[name] = value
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
    name, _, preset = spec.rpartition(":") if ".py:" in spec else (spec, "", "")
    path = Path(name).expanduser()
    candidates = [path]
    if path.parent.name in ("", "configs"):
        candidates += [folder / path.name for folder in _PACKAGED_CONFIGS]
    file = next((candidate for candidate in candidates if candidate.is_file()), None)
    if file is None or file.suffix != ".py":
        raise UserError(f"{name} is not a config file. Try --config=configs/raven.py.")
    get_config = runpy.run_path(str(file)).get("get_config")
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
    return override(config, overrides or {})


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
    model = find_model(config.model.name)
    config = copy.deepcopy(config).unlock()
    for path in given.keys() - _DEFAULTS.keys():
        if not path.startswith("model."):
            raise unknown("setting", path, _DEFAULTS)
    own = {key: value for key, value in config.model.items() if value is not None}
    config.model = ConfigDict(model.settings | own)
    build(config.model.to_dict())

    recipe = dataclasses.asdict(model.recipe)
    if config.train.epochs is not None:
        recipe["steps"] = None
    for name, value in recipe.items():
        holder = config.data if name == "image_size" else config.train
        if holder[name] is None:
            holder[name] = value
    if config.train.steps is not None:
        config.train.epochs = None
    _check(config)
    return config.lock()


def flatten(settings: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yields each setting's dotted name and value."""
    for name, value in settings.items():
        if isinstance(value, Mapping):
            yield from flatten(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value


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
    except (ValueError, SyntaxError):
        words = (word.strip(" '\"") for word in text.strip("()[]").split(","))
        return tuple(word for word in words if word)


def _check(config: ConfigDict) -> None:
    for path, value in flatten(config.to_dict()):
        if path in _CHOICES and value not in _CHOICES[path]:
            raise unknown(path, value, _CHOICES[path])
        if path in _DEFAULTS and isinstance(value, (int, float)):
            if not math.isfinite(value) or value < 0 or (value == 0 and path in _POSITIVE):
                least = "above 0" if path in _POSITIVE else "0 or more"
                raise UserError(f"{path} must be {least}, not {value}.")
            if value > _MAXIMA.get(path, math.inf):
                raise UserError(f"{path} must be at most {_MAXIMA[path]}, not {value}.")
    seeds = config.seeds
    is_valid = [isinstance(seed, int) and 0 <= seed <= _MAXIMA["seed"] for seed in seeds]
    if not all(is_valid) or len(set(seeds)) < len(seeds):
        raise UserError(f"seeds must be different whole numbers from 0 up, not {seeds}.")
    _check_curriculum(config)
    for name in GENERATOR_SETTINGS:
        if config.data.source and config.data[name] != _DEFAULTS[f"data.{name}"]:
            raise UserError(f"data.{name} is for generated data, but data.source is set.")
    for name, datasets in _ONLY_FOR.items():
        if config.data.name not in datasets and config.data[name] not in (
            None,
            _DEFAULTS[f"data.{name}"],
        ):
            raise UserError(f"data.{name} is for {' or '.join(datasets)}, not {config.data.name}.")


def _check_curriculum(config: ConfigDict) -> None:
    train = config.train
    if bool(train.first_layouts) != bool(train.first_steps):
        raise UserError("Give train.first_layouts and train.first_steps together, or neither.")
    for name in (*train.first_layouts, *train.repeat_layouts):
        if config.data.name != "raven":
            raise UserError(f"{config.data.name} has no layouts to put first or to repeat.")
        find_layout(str(name))
