"""Reads checkpoints of the authors' PyTorch code (github.com/dhh1995/SCL)."""

import contextlib
import math
import pickle
import re
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from einops import rearrange
from flax.traverse_util import unflatten_dict

from scl_jax.core import limits
from scl_jax.core.errors import UserError, first_line
from scl_jax.files.archives import READ_ERRORS

Model = tuple[dict[str, Any], int, dict[str, Any]]  # Its settings, its side and its variables.

_WHOSE = (
    "Only checkpoints of github.com/dhh1995/SCL are loaded: "
    "tensors with names that begin v2s. and symbolic_model."
)
_CELLS = 9  # The authors' relation networks see the panels of a 3 x 3 matrix.
_STRIDE = 16  # Their four convolutions each halve the side.
_NUMPY = (  # These are names in pickles, as NumPy 1 and NumPy 2 write them.
    "numpy.dtype",
    "numpy.ndarray",
    "numpy.core.multiarray.scalar",
    "numpy.core.multiarray._reconstruct",
    "numpy._core.multiarray.scalar",
    "numpy._core.multiarray._reconstruct",
)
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


def read_checkpoint(path: Path) -> Model:
    """Returns the `scl` that a `.pth` file holds. No pickled code runs."""
    _check_size(path)
    try:
        import torch
    except ImportError:
        raise UserError(f"Reading {path} needs PyTorch: pip install 'torch>=2.6'") from None
    if torch.__version__ < "2.6":  # Before that, weights_only could be got round.
        raise UserError(f"Reading {path} safely needs torch 2.6 or later.")
    try:
        with torch.serialization.safe_globals([(_Ignored, name) for name in _NUMPY]):
            saved = torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        found = re.search(r"GLOBAL (\S+)", str(error))
        what = f"holds the object {found[1]}" if found else "is damaged, or holds objects"
        raise UserError(f"{path} {what}, and pickled code is never run.\n{_WHOSE}") from None
    except MemoryError:
        raise
    except Exception as error:  # PyTorch raises many kinds.
        raise UserError(f"{path} is cut off, or not PyTorch's ({first_line(error)}).") from error
    state = saved.get("model", saved) if isinstance(saved, Mapping) else saved
    names = list(map(str, state))[:3] if isinstance(state, Mapping) else [type(state).__name__]
    try:
        return _from_state_dict({key: x.detach().float().numpy() for key, x in state.items()})
    except (LookupError, AttributeError, ValueError, TypeError, ArithmeticError) as error:
        raise UserError(
            f"{path} has other weights, such as {', '.join(names)}.\n{_WHOSE}"
        ) from error


class _Ignored:
    """Stands in for a NumPy value beside the weights, such as a best accuracy."""

    def __init__(self, *unused: Any) -> None:
        pass

    def __setstate__(self, unused: Any) -> None:
        pass


def _check_size(path: Path) -> None:
    size = path.stat().st_size
    with contextlib.suppress(*READ_ERRORS, ValueError), zipfile.ZipFile(path) as archive:
        size = sum(entry.file_size for entry in archive.infolist())
    limits.check_bytes(path, size, limits.WEIGHTS_BYTES)


def _from_state_dict(state: Mapping[str, np.ndarray]) -> Model:
    """Returns the variables, with the settings and the side that their shapes imply."""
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
        "attribute_heads": _CELLS * features // head_inputs,
        "relations": len(experts),
    }
    return settings, _STRIDE * math.isqrt(locations), variables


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
        is_convolution = array.ndim == 4
        array = rearrange(array, "out inputs y x -> y x inputs out") if is_convolution else array.T
        flat[f"{collection}/{name}"] = array
    return unflatten_dict(flat, sep="/")
