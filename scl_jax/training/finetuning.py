"""Fine-tuning: starting from other weights (`train.init_from`), and freezing (`train.freeze`)."""

import dataclasses
import inspect
import logging
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import flax.linen as nn
import jax
import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict

from scl_jax.core.errors import UserError, unknown
from scl_jax.models.protocols import PRETRAINED
from scl_jax.settings import Settings
from scl_jax.storage.weights import Weights
from scl_jax.tasks.task import Variables

_MOST_LISTED = 6  # One line of the report names this many arrays.
_REMARKS = {
    "other_shape": "These have another shape there, and start afresh",
    "missing": "These are not there, and start afresh",
    "unused": "These have no place here",
    "pretrained_otherwise": "These were pretrained otherwise, and stay as the settings have them",
    "other_settings": "These settings differ from theirs, so the weights may no longer work",
}
# The arguments by which a module is told that it is being evaluated.
_AS_IN_EVALUATION = {"train": False, "use_running_average": True, "deterministic": True}

logger = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Transfer:
    """Weights that a run starts from, as far as they fit its model.

    Attributes:
      source: What the user calls them.
      config: The run's settings.
      assets: The assets of the run's dataset, such as its vocabulary.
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
        if self.weights.assets.get("vocabulary") != self.assets.get("vocabulary"):
            found.append("the vocabulary")
        return found


def announce(report: Mapping[str, Any]) -> None:
    """Logs what `Transfer.apply` reported."""
    share = f"{report['loaded']:,} of {report['values']:,}"
    logger.info(f"Starting from {report['source']}: {share} values were loaded.")
    for key, remark in _REMARKS.items():
        if report[key]:
            logger.warning("%s: %s.", remark, _listed(report[key]))


@dataclasses.dataclass(frozen=True)
class Frozen:
    """The parts of a model that training leaves as they are.

    Attributes:
      parts: Each is a path among the variables, such as `encoder` or `scorer/dense_0`.
    """

    parts: tuple[str, ...] = ()

    @classmethod
    def named(cls, names: Iterable[object]) -> "Frozen":
        """Takes the names as a user writes them: perhaps with dots, or after `params/`."""
        paths = (str(name).replace(".", "/").strip("/") for name in names)
        return cls(tuple(path.removeprefix("params/") for path in paths))

    def holds(self, path: Iterable[object]) -> bool:
        """Returns whether a module or an array lies within a frozen part."""
        name = "".join(f"{word}/" for word in path)
        return name.startswith(tuple(f"{part}/" for part in self.parts))

    def count(self, variables: Variables) -> int:
        """Returns the number of frozen parameters. Refuses a part that the model does not have."""
        arrays = flatten_dict(dict(variables["params"]))
        paths = {"/".join(path[:depth]) for path in arrays for depth in range(1, len(path) + 1)}
        for part in self.parts:
            if part not in paths:
                as_deep = sorted(path for path in paths if path.count("/") == part.count("/"))
                raise unknown("part in train.freeze:", part, as_deep or sorted(variables["params"]))
        if self.parts and all(map(self.holds, arrays)):
            raise UserError("train.freeze names every part, so nothing would be trained.")
        return sum(array.size for path, array in arrays.items() if self.holds(path))

    def restored(self, new: Variables, old: Variables) -> Variables:
        """Returns the new variables, with the old arrays in the frozen parts of each collection."""

        def choose(path: Any, new_array: jax.Array, old_array: jax.Array) -> jax.Array:
            within = jax.tree_util.keystr(path[1:], simple=True, separator="/")
            return old_array if self.holds([within]) else new_array

        return jax.tree.map_with_path(choose, new, dict(old)) if self.parts else new

    def within(self, loss: Callable[..., Any]) -> Callable[..., Any]:
        """Returns a loss in which the frozen parts get no gradient, and run as in evaluation."""

        def with_frozen_parts(variables: Variables, *rest: Any) -> Any:
            held = self.restored(dict(variables), jax.lax.stop_gradient(variables))
            with nn.intercept_methods(self._evaluating):
                return loss(held, *rest)

        return with_frozen_parts if self.parts else loss

    def _evaluating(self, call: Callable[..., Any], args: Any, kwargs: Any, context: Any) -> Any:
        """A frozen BatchNorm must use the statistics that it keeps, since the test will."""
        if context.module.scope is None or not self.holds(context.module.path):
            return call(*args, **kwargs)
        given = inspect.signature(context.orig_method).bind(*args, **kwargs)
        for name in _AS_IN_EVALUATION.keys() & given.signature.parameters.keys():
            if getattr(context.module, name, None) is None:
                given.arguments[name] = _AS_IN_EVALUATION[name]
            else:  # Flax's layers take it either as a field or as an argument, but not as both.
                object.__setattr__(context.module, name, _AS_IN_EVALUATION[name])
        return call(*given.args, **given.kwargs)


def _by_name(variables: Any) -> dict[str, Any]:
    return flatten_dict(jax.device_get(dict(variables)), sep="/")


def _short(names: Iterable[str]) -> list[str]:
    return sorted(name.removeprefix("params/") for name in names)


def _listed(names: list[str]) -> str:
    listed = "; ".join(names[:_MOST_LISTED])
    if len(names) > _MOST_LISTED:
        listed += f" and {len(names) - _MOST_LISTED} more"
    return listed
