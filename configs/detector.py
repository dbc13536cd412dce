"""Pretrains the detector of `scl_objects`.

    python -m scl_jax.main --config=configs/detector.py          # on drawings that are no puzzles
    python -m scl_jax.main --config=configs/detector.py:traced   # on puzzles, with no labels

scl_jax/pretrained/detector.md has what each scores, and how long it takes.
"""

from ml_collections import ConfigDict

from scl_jax.config import from_preset

PRESETS: dict[str, dict[str, object]] = {
    "": {"model.name": "detector", "data.name": "drawings"},
    "traced": {"model.name": "detector", "data.problems_per_layout": 2000, "train.steps": 3000},
}


def get_config(preset: str = "") -> ConfigDict:
    """Returns the settings of a preset."""
    return from_preset(PRESETS, preset)
