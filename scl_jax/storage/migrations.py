"""Defaults that have changed. A run that began before the change keeps the value that it had."""

from collections.abc import Mapping
from typing import Any

DEFAULTS_REVISION = 2  # A run's record has it under `defaults`. Those of revision 1 do not.
_FIRST_DEFAULTS: dict[str, dict[str, Any]] = {
    "scl_objects": {"even_start": False},
    "scl_plus": {"name": "scl_plus"},  # Even where `train.init_from` named another model's weights.
}


def first_defaults(model: str) -> dict[str, Any]:
    """Returns those of a model's settings whose default has changed, with their first default."""
    return _FIRST_DEFAULTS.get(model, {})


def kept_defaults(record: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the model's settings that a run got from a default which no longer holds."""
    if record.get("defaults") == DEFAULTS_REVISION:
        return {}
    model = record["config"]["model"]
    return {k: x for k, x in first_defaults(model["name"]).items() if model.get(k, x) == x}
