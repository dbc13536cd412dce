"""A trained model, and its portable form: one safetensors file."""

import dataclasses
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy
from flax.traverse_util import flatten_dict, unflatten_dict

from data_builders.common.errors import UserError, check_format_version
from data_builders.common.files import write_file

FORMAT_VERSION = 1
_KEY = "scl_jax"


@dataclasses.dataclass(frozen=True)
class Weights:
    """All that it takes to run a model.

    Attributes:
      model: The model's `name` and its settings.
      image_size: The side of the panels that it was trained on.
      variables: Flax's collections.
      card: Where the weights came from: settings, data, device and scores.
      assets: What the model takes from its data, such as a vocabulary or a geometry.
    """

    model: Mapping[str, Any]
    image_size: int
    variables: Mapping[str, Any]
    card: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    assets: Mapping[str, Any] = dataclasses.field(default_factory=dict)


def write_weights(weights: Weights, path: Path) -> None:
    """Writes a new file, with everything but the arrays as JSON in its metadata."""
    about = {
        "format_version": FORMAT_VERSION,
        "model": weights.model,
        "image_size": weights.image_size,
        "card": weights.card,
        "assets": weights.assets,
    }
    flat = flatten_dict(dict(weights.variables), sep="/")
    arrays = {name: np.array(array, order="C") for name, array in flat.items()}
    write_file(path, safetensors.numpy.save(arrays, {_KEY: json.dumps(about)}))


def read_weights(path: Path) -> Weights:
    """Reads a file that `write_weights` wrote."""
    try:
        with safetensors.safe_open(path, "numpy") as file:
            about = json.loads((file.metadata() or {}).get(_KEY, "{}"))
            check_format_version(about.get("format_version"), FORMAT_VERSION, path)
            names = file.keys()
            variables = unflatten_dict({name: file.get_tensor(name) for name in names}, sep="/")
        assets = about.get("assets", {})
        return Weights(about["model"], about["image_size"], variables, about["card"], assets)
    except (safetensors.SafetensorError, json.JSONDecodeError, KeyError) as error:
        raise UserError(f"{path} is cut off, or not a file of weights ({error}).") from error
