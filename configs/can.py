"""Compositional Attention Networks, on the four tasks of their document. See docs/can.md.

python -m scl_jax.main --config=configs/can.py:scan
python -m scl_jax.main --config=configs/can.py:molecules --config.data.source=BBBP.csv
python -m scl_jax.main --config=configs/can.py:code --config.data.source=python.zip
python -m scl_jax.main --config=configs/can.py:summaries --config.data.source=cnn_dailymail
"""

from ml_collections import ConfigDict

from scl_jax.config import from_preset

_LONG_TEXTS = {"model.name": "can", "model.dropout": 0.1, "train.optimizer": "adamw"}
_LONG_TEXTS |= {"train.learning_rate": 0.001, "train.warmup_steps": 1000, "train.epochs": 10.0}

PRESETS: dict[str, dict[str, object]] = {
    "scan": {
        "data.name": "scan",
        "model.name": "can",
        "model.width": 64,
        "model.levels": 2,
        "train.epochs": 8.0,
    },
    "code": {"data.name": "code", **_LONG_TEXTS},
    "summaries": {"data.name": "summaries", **_LONG_TEXTS},
    "molecules": {
        "data.name": "molecules",
        "model.name": "can_classifier",
        "train.epochs": 8.0,
        "train.learning_rate": 0.002,
    },
}


def get_config(preset: str = "scan") -> ConfigDict:
    """Returns the settings of a preset."""
    return from_preset(PRESETS, preset)
