"""A trained model: finding it by name or path, and its portable form, one safetensors file."""

import dataclasses
import hashlib
import json
import logging
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy
from flax.traverse_util import flatten_dict, unflatten_dict

from scl_jax.core import limits
from scl_jax.core.errors import UserError, check_format_version, first_line
from scl_jax.files.documents import check_form, parse_json
from scl_jax.files.paths import local_path, plain_path, shareable_setting, without_folders
from scl_jax.files.writing import check_file_name, write_file
from scl_jax.storage import migrations, run_files, torch_checkpoint

FORMAT_VERSION = 1
_KEY = "scl_jax"
_CARD = {
    "data?": {"name?": str, "traits?": list},
    "config?": {"data?": dict},
    "code?": run_files.CODE,
}
_ABOUT = {"model": {"name": str}, "image_size": int, "card": _CARD, "assets": run_files.ASSETS}
SHIPPED = Path(__file__).parents[1] / "pretrained"
# Unless `solve` is given other weights, it uses the first for RAVEN's kind, and else the second.
DEFAULT, OPEN = "general", "open"

logger = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Weights:
    """All that it takes to run a model.

    Attributes:
      model: The model's `name` and its settings.
      image_size: The side of the panels that it was trained on.
      variables: Flax's collections.
      card: Where the weights came from: settings, data, device and scores.
      assets: What the model takes from its data, such as a vocabulary or a geometry.
      zero_tail: The arrays that `migrations.zero_tail` leaves for the model to judge.
    """

    model: Mapping[str, Any]
    image_size: int
    variables: Mapping[str, Any]
    card: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    assets: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    zero_tail: tuple[str, ...] = ()

    def digest(self) -> str:
        """Returns a checksum of all that decides an answer."""
        return _checksum(vars(self), flatten_dict(dict(self.variables), sep="/"))


def write_weights(weights: Weights, path: Path) -> None:
    """Writes a new file, with everything but the arrays as JSON in its metadata.

    The file is made to be shared, so it names no folder of this machine.
    """
    check_file_name(path, ".safetensors")
    model = shareable_setting("model", weights.model)
    for name, value in model.items():
        if json.dumps(value) != json.dumps(weights.model[name]):
            logger.info("model.%s is written without its folder, as %s.", name, value)
    about = {
        "format_version": FORMAT_VERSION,
        "model": model,
        "image_size": weights.image_size,
        "card": _shareable_card(weights.card),
        "assets": weights.assets,
    }
    flat = flatten_dict(dict(weights.variables), sep="/")
    arrays = {name: np.array(array, order="C") for name, array in flat.items()}
    about["sha256"] = _checksum(about, arrays)
    write_file(path, safetensors.numpy.save(arrays, {_KEY: json.dumps(about)}))


def read_weights(path: Path) -> Weights:
    """Reads a file that `write_weights` wrote, and checks that it is still whole."""
    limits.check_bytes(path, Path(path).stat().st_size, limits.WEIGHTS_BYTES)
    try:
        with safetensors.safe_open(plain_path(Path(path)), "numpy") as file:
            about = parse_json((file.metadata() or {}).get(_KEY, "{}"), path)
            check_format_version(about.get("format_version"), FORMAT_VERSION, path)
            about = migrations.upgraded_description(about)
            check_form(about, _ABOUT, path)
            arrays = {name: file.get_tensor(name) for name in sorted(file.keys())}
        variables = unflatten_dict(arrays, sep="/")
    except (safetensors.SafetensorError, TypeError, AttributeError) as error:
        cause = first_line(error)
        raise UserError(f"{path} is cut off, or not a file of weights ({cause}).") from error
    check_finite(arrays, path)
    weights = Weights(
        about["model"], about["image_size"], variables, about["card"], about["assets"]
    )
    if "sha256" not in about:
        return dataclasses.replace(weights, zero_tail=migrations.zero_tail(arrays, path))
    if about["sha256"] != _checksum(about, arrays):
        raise UserError(f"{path} is damaged: its checksum is wrong. Copy or export it again.")
    return weights


def check_finite(arrays: Mapping[str, Any], where: object) -> None:
    """Refuses weights that hold a NaN or an infinity."""
    for name, array in arrays.items():
        if not np.isfinite(array).all():
            raise UserError(f"{where} is damaged: {name} holds a NaN or an infinity.")


def _shareable_card(value: Any, name: str = "") -> Any:
    """Returns a card, or its entry `name`, without this machine's folders and addresses.

    Among settings, a `source` is a path. Elsewhere it is a phrase that may have one in it.
    """
    if name in ("config", "init_from"):
        value = shareable_setting(name, value)
    if name == "coordinator" and value:
        return "HOST:PORT"
    if isinstance(value, Mapping):
        return {key: _shareable_card(x, key) for key, x in value.items()}
    if isinstance(value, (list, tuple)):
        return [_shareable_card(x, name) for x in value]
    return without_folders(value) if name == "source" and isinstance(value, str) else value


def _checksum(about: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> str:
    """It covers all that decides an answer, and so not the card."""
    settings = json.loads(json.dumps([about[x] for x in ("model", "image_size", "assets")]))
    digest = hashlib.sha256(json.dumps(settings, sort_keys=True).encode())
    for name in sorted(arrays):
        digest.update(f"{name}{arrays[name].dtype}{arrays[name].shape}".encode())
        digest.update(arrays[name].tobytes())
    return digest.hexdigest()


def locate(name_or_path: str | os.PathLike[str]) -> Path:
    """Returns where weights are. A shipped name wins over a folder of that name."""
    shipped = {path.stem: path for path in sorted(SHIPPED.glob("*.safetensors"))}
    if isinstance(name_or_path, str) and name_or_path in shipped:
        return shipped[name_or_path]
    path = local_path(name_or_path)
    if not path.exists():
        raise UserError(f"There is no model at {path}. Shipped weights: {', '.join(shipped)}.")
    return path


def find_model_settings(name_or_path: str | os.PathLike[str]) -> tuple[Mapping[str, Any], int]:
    """Returns the settings of the weights' model, and their side, without starting JAX."""
    path = locate(name_or_path)
    if path.is_dir():
        config = run_files.read_record(path)["config"]
        return config["model"], config["data"]["image_size"]
    weights = find_weights(name_or_path)
    return weights.model, weights.image_size


def find_weights(name_or_path: str | os.PathLike[str]) -> Weights:
    """Reads the weights that `--model` names: shipped ones, a run folder's, or a file."""
    path = locate(name_or_path)
    if path.is_dir():
        return _best_weights(path)
    if Path(name_or_path).suffix.lower() in (".pth", ".pt"):
        return Weights(*torch_checkpoint.read_checkpoint(path))
    return read_weights(path)


def _best_weights(folder: Path) -> Weights:
    """Returns a run's best-validated weights, with its record and results as their card."""
    from scl_jax.storage import checkpoints  # Other weights need not wait for Orbax.

    record = run_files.read_record(folder)
    checkpoint = checkpoints.restore(folder / run_files.CHECKPOINTS)
    if checkpoint is None:
        raise UserError(f"{folder} has no checkpoint yet.")
    config, step = record["config"], checkpoint.progress.best_step
    card = {"config": config, "data": record["data"], "step": step, "code": record["code"]}
    training_sets, results = run_files.read_training_sets(folder), run_files.read_results(folder)
    if training_sets is not None:
        card["trained_on"] = training_sets
    if results and results.get("steps") == checkpoint.progress.step:
        card["results"] = results
    side, assets = config["data"]["image_size"], record.get("assets", {})
    return Weights(config["model"], side, checkpoint.best(), card, assets)
