"""The Scattering Compositional Learner in JAX.

Example:
  solver = scl_jax.load("iraven")
  probabilities = solver(panels)  # uint8 (..., 16, side, side) -> (..., 8)
"""

import importlib
from typing import TYPE_CHECKING, Any

from data_builders.errors import UserError

if TYPE_CHECKING:
    from scl_jax import models
    from scl_jax.analysis.report import analyze
    from scl_jax.config import default_config, load_config
    from scl_jax.data.prepare import prepare
    from scl_jax.solver import Solver, load
    from scl_jax.trainer import train
    from scl_jax.training.evaluation import evaluate

__version__ = "0.1.0"
__all__ = [
    "Solver",
    "UserError",
    "analyze",
    "default_config",
    "evaluate",
    "load",
    "load_config",
    "models",
    "prepare",
    "train",
]

# Imported on first use: `solve` needs no TFDS or Orbax, and `--help` needs no JAX.
_MODULES = {
    "Solver": "solver",
    "analyze": "analysis.report",
    "default_config": "config",
    "evaluate": "training.evaluation",
    "load": "solver",
    "load_config": "config",
    "prepare": "data.prepare",
    "train": "trainer",
}


def __getattr__(name: str) -> Any:
    if name == "models":
        return importlib.import_module("scl_jax.models")
    if name in _MODULES:
        return getattr(importlib.import_module(f"scl_jax.{_MODULES[name]}"), name)
    raise AttributeError(f"module 'scl_jax' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
