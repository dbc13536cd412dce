"""RAVEN, I-RAVEN and RAVEN-FAIR. Without `data.source`, the data is generated I-RAVEN.

    python -m scl_jax.main --config=configs/raven.py           # scl_plus, all seven layouts
    python -m scl_jax.main --config=configs/raven.py:quick     # scl_plus, Center alone
    python -m scl_jax.main --config=configs/raven.py:objects   # scl_objects, all seven layouts
    python -m scl_jax.main --config=configs/raven.py:general   # scl_objects, all kinds of problem
    python -m scl_jax.main --config=configs/raven.py:scl       # the authors' network, our recipe
    python -m scl_jax.main --config=configs/raven.py:paper     # the authors' network and recipe

Add `--config.data.mesh=True` for I-RAVEN-Mesh, or `--config.data.regime=color` for A-I-RAVEN.
docs/results.md has the scores and the times.
"""

from ml_collections import ConfigDict

from data_builders.raven.layouts import LAYOUTS, RANDOM
from scl_jax.config import from_preset
from scl_jax.models.scl.recipe import SCL_RECIPE

PRESETS: dict[str, dict[str, object]] = {
    "": {},
    "quick": {
        "data.layouts": ("Center",),
        "train.epochs": 12.0,
        "train.learning_rate": 0.006,
        "train.cooldown": 0.5,
        "train.eval_every": 250,
    },
    "scl": {"model.name": "scl"} | SCL_RECIPE,
    "objects": {"model.name": "scl_objects", "model.carry_over": True},
    "general": {
        "model.name": "scl_objects",
        "model.columns": True,
        "model.width": 128,
        "data.varied": True,
        "data.mesh": True,
        "data.layouts": (*(layout.name for layout in LAYOUTS), RANDOM.name),
        "train.steps": 24_000,
        "train.eval_every": 2000,
    },
    "paper": {"model.name": "scl"},
}


def get_config(preset: str = "") -> ConfigDict:
    """Returns the settings of a preset."""
    return from_preset(PRESETS, preset)
