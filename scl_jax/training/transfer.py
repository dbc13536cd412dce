"""`train.init_from`: starts a run from other weights, as far as they fit."""

import dataclasses
import logging
from collections.abc import Iterable, Mapping
from typing import Any

import jax
import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict

from scl_jax.core.errors import UserError
from scl_jax.models.protocols import PRETRAINED
from scl_jax.settings import Settings
from scl_jax.storage.weights import Weights
from scl_jax.tasks.task import Variables

_NAMED = 6  # Arrays, in one line of the report.
_REMARKS = {
    "other_shape": "These have another shape there, and start afresh",
    "missing": "These are not there, and start afresh",
    "unused": "These have no place here",
    "pretrained_otherwise": "These were pretrained otherwise, and stay as the settings have them",
    "other_settings": "These settings differ from theirs, so the weights may no longer work",
}

logger = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Transfer:
    """Weights for a run to start from.

    Attributes:
      source: What the user calls them.
      config: The run's settings.
      assets: Its dataset's.
    """

    weights: Weights
    source: str
    config: Settings
    assets: Mapping[str, Any]

    def apply(self, fresh: Variables) -> tuple[Variables, dict[str, Any]]:
        """Replaces each array by any of the same name and shape. Also returns a report on that.

        A pretrained stage stays the one that the settings name, since the data has passed it.
        """
        own, theirs = _by_name(fresh), _by_name(self.weights.variables)
        fixed = {name for name in own if name.startswith(f"{PRETRAINED}/")}
        shared = own.keys() & theirs.keys()
        fitting = {name for name in shared if own[name].shape == theirs[name].shape}
        if not fitting - fixed:
            raise UserError(
                f"train.init_from: nothing of {self.source} fits this model. It has "
                f"{_listed(_short(theirs))}.\nTo go on training it, set model.name="
                f"{self.weights.model['name']}, and leave the model's other settings unset."
            )
        loaded = {name: np.asarray(theirs[name], own[name].dtype) for name in fitting - fixed}
        report = {
            "source": self.source,
            "values": sum(own[name].size for name in own.keys() - fixed),
            "loaded": sum(array.size for array in loaded.values()),
            "other_shape": _short(
                f"{name} {theirs[name].shape}, here {own[name].shape}" for name in shared - fitting
            ),
            "missing": _short(own.keys() - theirs.keys() - fixed),
            "unused": _short(theirs.keys() - own.keys()),
            "pretrained_otherwise": _short(
                name for name in fitting & fixed if not np.array_equal(own[name], theirs[name])
            ),
            "other_settings": self._other_settings(),
        }
        merged = unflatten_dict(own | loaded, sep="/")
        return jax.tree.unflatten(jax.tree.structure(fresh), jax.tree.leaves(merged)), report

    def _other_settings(self) -> list[str]:
        model, theirs = self.config.model, self.weights.model
        names = model.keys() & theirs.keys() if model["name"] == theirs["name"] else {"name"}
        pairs = {f"model.{name}": (theirs[name], model[name]) for name in sorted(names)}
        pairs["data.image_size"] = self.weights.image_size, self.config.data.image_size
        found = [
            f"{name}={then}, here {now}"
            for name, (then, now) in pairs.items()
            if not np.array_equal(then, now)
        ]
        is_reworded = self.weights.assets.get("vocabulary") != self.assets.get("vocabulary")
        return found + ["the vocabulary"] * is_reworded


def announce(report: Mapping[str, Any]) -> None:
    """Logs what `Transfer.apply` reported."""
    share = f"{report['loaded']:,} of {report['values']:,}"
    logger.info(f"Starting from {report['source']}: {share} values were loaded.")
    for key, remark in _REMARKS.items():
        if report[key]:
            logger.warning("%s: %s.", remark, _listed(report[key]))


def _by_name(variables: Any) -> dict[str, Any]:
    return flatten_dict(jax.device_get(dict(variables)), sep="/")


def _short(names: Iterable[str]) -> list[str]:
    return sorted(name.removeprefix("params/") for name in names)


def _listed(names: list[str]) -> str:
    return "; ".join(names[:_NAMED]) + f" and {len(names) - _NAMED} more" * (len(names) > _NAMED)
