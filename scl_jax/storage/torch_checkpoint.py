"""Reads checkpoints of the authors' PyTorch code (github.com/dhh1995/SCL)."""

import math
import pickle
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from flax.traverse_util import unflatten_dict

from data_builders.common.errors import UserError
from scl_jax.storage.weights import Weights

_BLOCK = r"v2s\.cnn\.conv_blocks\.(\d)"
_RENAMES = (
    (rf"{_BLOCK}\.convs\.0\.conv", r"encoder/blocks_\1"),
    (rf"{_BLOCK}\.norms\.0\.weight", r"encoder/blocks_\1/scale"),
    (rf"{_BLOCK}\.norms\.0\.bias", r"encoder/blocks_\1/offset"),
    (rf"{_BLOCK}\.norms\.0\.running_", r"encoder/blocks_\1/"),
    (r"v2s\.mlp_transform", "objects"),
    (r"v2s\.shared_group_mlp\.mlps\.0", "attributes/network/mlp"),
    (r"v2s\.shared_group_mlp\.FCblocks\.0", "attributes/network/residual"),
    (r"symbolic_model\.FCblock", "feature_residual"),
    (r"symbolic_model\.experts\.mlps\.(\d+)", r"relations/network/expert_\1/mlp"),
    (r"symbolic_model\.experts\.FCblocks\.(\d+)", r"relations/network/expert_\1/residual"),
    (r"symbolic_model\.scorer\.mlps\.0", "scorer"),
    (r"\.mlp\.(\d)(\.0)?", r"/dense_\1"),
    (r"\.norm_in", "/norm_0"),
    (r"\.norm_out", "/norm_1"),
    (r"\.transform1", "/dense_0"),
    (r"\.transform2", "/dense_1"),
    (r"(norm_\d)\.weight", r"\1/scale"),
    (r"\.weight", "/kernel"),
    (r"\.bias", "/bias"),
)


def read_checkpoint(path: Path) -> Weights:
    """Returns a `.pth` file as weights of `scl`. No pickled code runs."""
    try:
        import torch
    except ImportError:
        raise UserError(f"Reading {path} needs PyTorch: pip install 'torch>=2.6'") from None
    if torch.__version__ < "2.6":  # Before that, weights_only could be got round.
        raise UserError(f"Reading {path} safely needs torch 2.6 or later.")
    try:
        saved = torch.load(path, map_location="cpu", weights_only=True)
        state = {key: value.float().numpy() for key, value in saved.get("model", saved).items()}
        return from_state_dict(state)
    except pickle.UnpicklingError:
        raise UserError(f"{path} is damaged, or holds pickled code, which is never run.") from None
    except (RuntimeError, OSError, EOFError, LookupError, AttributeError, ValueError) as error:
        reason = str(error).partition("\n")[0][:120]
        raise UserError(f"{path} is not a checkpoint of the authors' SCL ({reason}).") from error


def from_state_dict(state: Mapping[str, np.ndarray]) -> Weights:
    """Returns the weights, with the sizes that their shapes imply."""
    variables = to_variables(state)
    params = variables["params"]
    locations, features = params["objects"]["dense_0"]["kernel"].shape
    head_outputs = len(params["attributes"]["network"]["mlp"]["dense_1"]["bias"])
    experts = params["relations"]["network"]
    head_inputs = len(experts["expert_0"]["mlp"]["dense_0"]["kernel"])
    settings = {
        "name": "scl",
        "features": features,
        "object_heads": features // head_outputs,
        "attribute_heads": 9 * features // head_inputs,
        "relations": len(experts),
    }
    return Weights(settings, 16 * math.isqrt(locations), variables)


def to_variables(state: Mapping[str, np.ndarray]) -> dict[str, Any]:
    """Renames and transposes PyTorch's arrays into Flax's collections."""
    flat = {}
    for key, array in state.items():
        if key.endswith("num_batches_tracked"):
            continue
        name = key.removeprefix("module.")
        for pattern, replacement in _RENAMES:
            name = re.sub(pattern, replacement, name)
        collection = "batch_stats" if "running_" in key else "params"
        flat[f"{collection}/{name}"] = array.transpose(2, 3, 1, 0) if array.ndim == 4 else array.T
    return unflatten_dict(flat, sep="/")
