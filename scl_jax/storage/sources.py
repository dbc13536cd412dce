"""Finds weights by what `--model` takes: a shipped name, a run folder, or a file."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from scl_jax.core.errors import UserError
from scl_jax.files.writing import local_path
from scl_jax.storage.run_files import read_record
from scl_jax.storage.weights import Weights, read_weights

SHIPPED = Path(__file__).parents[1] / "pretrained"
DEFAULT = "general"  # The weights that `solve` uses unless it is given others.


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
    if (path := locate(name_or_path)).is_dir():
        config = read_record(path)["config"]
        return config["model"], config["data"]["image_size"]
    weights = find_weights(name_or_path)
    return weights.model, weights.image_size


def find_weights(name_or_path: str | os.PathLike[str]) -> Weights:
    """Reads them. Orbax and PyTorch are imported only where they are needed."""
    if (path := locate(name_or_path)).is_dir():
        from scl_jax.storage.run_folder import best_weights

        return best_weights(path)
    if Path(name_or_path).suffix.lower() in (".pth", ".pt"):
        from scl_jax.storage.torch_checkpoint import read_checkpoint

        return read_checkpoint(path)
    return read_weights(path)
