"""What has changed since some stored runs began. They resume as they were trained."""

from collections.abc import Mapping
from typing import Any

from data_builders.raven.layouts import LAYOUTS, RANDOM, find_layouts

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


def is_only_redrawn(record: Mapping[str, Any], data: Mapping[str, Any]) -> bool:
    """Returns whether a run's problems are those of `data`, whatever their fingerprints say.

    In revision 1, the pixels of RAVEN's generator depended on the release of OpenCV.
    """
    then, settings = record["data"], record["config"]["data"]
    if record.get("defaults") == DEFAULTS_REVISION or then["name"] != "raven" or settings["source"]:
        return False
    are_ours = set(find_layouts(map(str, settings["layouts"]))) <= {*LAYOUTS, RANDOM}
    return are_ours and all(then[key] == data[key] for key in ("source", "splits"))
