"""What it takes to open the runs and the weights of earlier releases.

The readers pass what they read through here, so the rest of the code knows only today's formats.
A stored run resumes with the defaults that it began with.

To change a model's default, add the old value to `_FIRST_DEFAULTS`, and raise `DEFAULTS_REVISION`.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from scl_jax.core.errors import UserError

DEFAULTS_REVISION = 2  # A run's record has the revision that it began with under `defaults`.
_FIRST_DEFAULTS: dict[str, dict[str, Any]] = {
    "scl_objects": {"even_start": False},
    # It was the default even where `train.init_from` named another model's weights.
    "scl_plus": {"name": "scl_plus"},
}
_YEAR_2000 = 946_684_800  # In seconds since 1970.
_LONGEST_ZEROS = 64  # In bytes. No trained array ends in more, unless it is all zeros.

# Runs


def upgraded_record(record: Mapping[str, Any]) -> dict[str, Any]:
    """Returns a run's `config.json` with the entries that have been added since it was written."""
    unrecorded = {
        "code": {"python": "", "digests": {}},
        "precisions": [],
        "loop": {"python": "", "digest": None},
        "defaults": 1,
    }
    return _completed(record, unrecorded)


def upgraded_results(results: Mapping[str, Any]) -> dict[str, Any]:
    """Does the same for its `results.json`."""
    return _completed(results, {"criterion": "accuracy"})


def completed_settings(recorded: Mapping[str, Any], defaults: Mapping[str, Any]) -> dict[str, Any]:
    """Returns a run's settings, with the first default of each that it lacks or left unset.

    Both arguments and the result have the settings by dotted name.
    """
    first = {f"model.{name}": x for name, x in first_defaults(recorded["model.name"]).items()}
    completed = dict(recorded)
    for name, default in {**defaults, **first}.items():
        if recorded.get(name) is None and default is not None:
            completed[name] = default
    return completed


def first_defaults(model: str) -> dict[str, Any]:
    """Returns those of a model's settings whose default has changed, with their first default."""
    return _FIRST_DEFAULTS.get(model, {})


def kept_defaults(record: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the model's settings that a run got from a default which no longer holds."""
    if record["defaults"] == DEFAULTS_REVISION:
        return {}
    model = record["config"]["model"]
    return {k: x for k, x in first_defaults(model["name"]).items() if model.get(k, x) == x}


def is_only_redrawn(record: Mapping[str, Any], data: Mapping[str, Any]) -> bool:
    """Returns whether a run's problems are those of `data`, although the fingerprints differ.

    In revision 1, the pixels of RAVEN's generator depended on the release of OpenCV.
    """
    then, settings = record["data"], record["config"]["data"]
    if record["defaults"] != 1 or then["name"] != "raven" or settings["source"]:
        return False
    from data_builders.raven.layouts import LAYOUTS, RANDOM, find_layouts  # It loads OpenCV.

    are_ours = set(find_layouts(map(str, settings["layouts"]))) <= {*LAYOUTS, RANDOM}
    return are_ours and all(then[key] == data[key] for key in ("source", "splits"))


def name_beside(record: Mapping[str, Any], name: str, precision: str) -> str:
    """Returns the folder for a run of an experiment, if `name` holds the run of this record.

    The first release gave runs of every precision the same name.
    """
    is_same = record["config"]["train"].get("precision") == precision
    return name if is_same else f"{name}-{precision}"


def is_misdated(wall_time: float) -> bool:
    """Returns whether an event has the seconds since its run began, as the first release wrote."""
    return wall_time <= _YEAR_2000


# Weights


def upgraded_description(about: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the metadata of a file of weights, with the entries that have been added since."""
    return _completed(about, {"assets": {}})


def zero_tail(arrays: Mapping[str, np.ndarray], path: Path) -> tuple[str, ...]:
    """Looks for damage in weights of the first release, which have no checksum.

    A copy that was broken off often ends in zeros. Zeros that begin within an array are refused.
    Whole arrays of zeros may be initial values, which only the model can tell, so their names
    are returned.
    """
    parts = [array.tobytes() for array in arrays.values()]  # A file has them in this order.
    data = b"".join(parts)
    sound = len(data.rstrip(b"\0"))
    zeros = len(data) - sound
    if zeros < _LONGEST_ZEROS:
        return ()
    ends = np.cumsum([len(part) for part in parts])
    last_sound = int(np.searchsorted(ends, sound))
    if not sound or ends[last_sound] - sound >= np.float32().itemsize:
        raise UserError(f"{path} is damaged: it ends in {zeros:,} bytes of zeros. Copy it again.")
    return tuple(arrays)[last_sound + 1 :]


def _completed(stored: Mapping[str, Any], entries: Mapping[str, Any]) -> dict[str, Any]:
    return {**stored, **{key: x for key, x in entries.items() if key not in stored}}
