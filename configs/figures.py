"""Generated matrix tests of any figures, in colour.

    python -m scl_jax.main generate --config=configs/figures.py:booklet --format=pdf --out=test.pdf
    python -m scl_jax.main inspect --config=configs/figures.py --out=figures.html
    python -m scl_jax.main --config=configs/figures.py:shortcuts
    python -m scl_jax.main --config=configs/figures.py:open

docs/results.md has what was measured.
"""

from ml_collections import ConfigDict

from scl_jax.config import from_preset

_FIGURES = {"data.name": "figures", "data.image_size": 128, "model.name": "scl"}
_FOR_PEOPLE = {"data.candidates": 6, "data.distractors": ("people",)}

PRESETS: dict[str, dict[str, object]] = {
    "": _FIGURES,
    "2x2": _FIGURES | {"data.matrix": "2x2", "data.candidates": 6},
    "booklet": _FIGURES | _FOR_PEOPLE,
    "open": {"data.name": "assorted", "model.name": "scl_open"},
    "shortcuts": _FIGURES | {"model.name": "candidates_only", "data.problems_per_layout": 50_000},
}


def get_config(preset: str = "") -> ConfigDict:
    """Returns the settings of a preset."""
    return from_preset(PRESETS, preset)
