"""Finds weights by what `--model` takes: a shipped name, a run folder, or a file."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from scl_jax.core.errors import UserError
from scl_jax.files.writing import local_path
from scl_jax.storage import run_files, torch_checkpoint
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
