"""RAVEN, I-RAVEN and RAVEN-FAIR. Without `data.source`, the data is generated I-RAVEN.

    python -m scl_jax.main --config=configs/raven.py         # scl_plus, all seven layouts
    python -m scl_jax.main --config=configs/raven.py:quick   # scl_plus, Center alone
    python -m scl_jax.main --config=configs/raven.py:scl     # the authors' network, our recipe
    python -m scl_jax.main --config=configs/raven.py:paper   # the authors' network and recipe

docs/results.md and docs/reproduction.md have what each scores, and how long it takes.
"""

from ml_collections import ConfigDict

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
    "paper": {"model.name": "scl"},
}


def get_config(preset: str = "") -> ConfigDict:
    """Returns the settings of a preset."""
    return from_preset(PRESETS, preset)
