"""The Scattering Compositional Learner in JAX.

Example:
  answer = scl_jax.solve("puzzle.png", explain=True)
  solver = scl_jax.load("iraven")
  probabilities = solver(panels)  # uint8 (..., 16, side, side) -> (..., 8)
"""

import os
from typing import TYPE_CHECKING

import data_builders as data_builders  # TFDS then knows our datasets by name.
from scl_jax.core.errors import UserError
from scl_jax.core.lazy import lazy

if TYPE_CHECKING:
    from scl_jax import models as models
    from scl_jax.analysis.report import analyze as analyze
    from scl_jax.api import dataset as dataset
    from scl_jax.api import inspect as inspect
    from scl_jax.api import make_trainer as make_trainer
    from scl_jax.api import prepare as prepare
    from scl_jax.api import train as train
    from scl_jax.config import default_config as default_config
    from scl_jax.config import load_config as load_config
    from scl_jax.core.geometry import Geometry as Geometry
    from scl_jax.core.puzzle import Doubt as Doubt
    from scl_jax.core.puzzle import Puzzle as Puzzle
    from scl_jax.inference.answer import Answer as Answer
    from scl_jax.inference.answering import draw as draw
    from scl_jax.inference.answering import draw_all as draw_all
    from scl_jax.inference.answering import solve as solve
    from scl_jax.inference.answering import solve_all as solve_all
    from scl_jax.inference.drawing import Drawing as Drawing
    from scl_jax.inference.evaluation import evaluate as evaluate
    from scl_jax.inference.reasoners import Expectation as Expectation
    from scl_jax.inference.reasoners import Reasoner as Reasoner
    from scl_jax.inference.reasoners import Reasoning as Reasoning
    from scl_jax.inference.reasoners import RuleText as RuleText
    from scl_jax.inference.reasoners import Sketch as Sketch
    from scl_jax.inference.reasoners import register_reasoner as register_reasoner
    from scl_jax.inference.solver import Solver as Solver
    from scl_jax.inference.solver import load as load

# Otherwise JAX takes three quarters of a GPU, even to solve one puzzle beside a training run.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

# Imported on first use: `solve` needs no TFDS or Orbax, and `--help` needs no JAX.
_HOMES = {
    "Answer": "inference.answer",
    "Doubt": "core.puzzle",
    "Drawing": "inference.drawing",
    "Expectation": "inference.reasoners",
    "Geometry": "core.geometry",
    "Puzzle": "core.puzzle",
    "Reasoner": "inference.reasoners",
    "Reasoning": "inference.reasoners",
    "RuleText": "inference.reasoners",
    "Sketch": "inference.reasoners",
    "Solver": "inference.solver",
    "analyze": "analysis.report",
    "dataset": "api",
    "default_config": "config",
    "draw": "inference.answering",
    "draw_all": "inference.answering",
    "evaluate": "inference.evaluation",
    "inspect": "api",
    "load": "inference.solver",
    "load_config": "config",
    "make_trainer": "api",
    "models": "models",
    "prepare": "api",
    "register_reasoner": "inference.reasoners",
    "solve": "inference.answering",
    "solve_all": "inference.answering",
    "train": "api",
}
__version__ = "0.1.0"
__all__ = ["UserError", *_HOMES]
__getattr__ = lazy(__name__, **_HOMES)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
