"""PGM. Without `data.source`, the data is generated in PGM's style, and is not PGM.

    python -m scl_jax.main --config=configs/pgm.py --workdir=runs/pgm-style
    python -m scl_jax.main --config=configs/pgm.py --config.data.source=neutral.tar.gz
    python -m scl_jax.main --config=configs/pgm.py:scl --config.data.source=neutral.tar.gz
    python -m scl_jax.main --config=configs/pgm.py:paper --config.data.source=neutral.tar.gz

docs/results.md has what it scores, and how long it takes.
"""

from ml_collections import ConfigDict

from scl_jax.config import from_preset
from scl_jax.models.scl.recipe import SCL_METHOD

PRESETS: dict[str, dict[str, object]] = {
    "": {"data.name": "pgm", "model.name": "scl_plus_pgm", "train.augment": ("transpose",)},
    "scl": SCL_METHOD
    | {
        "data.name": "pgm",
        "data.image_size": 80,
        "model.name": "scl",
        "train.epochs": 25.0,
        "train.augment": ("transpose",),
        "train.checkpoint_every": 1000,  # An epoch of a real regime has 9,375 steps.
    },
    "paper": {"data.name": "pgm", "model.name": "scl", "train.learning_rate": 0.0007},
}


def get_config(preset: str = "") -> ConfigDict:
    """Returns the settings of a preset."""
    return from_preset(PRESETS, preset)
