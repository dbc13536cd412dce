"""`train.freeze`: parts of a model that training leaves as they are."""

import dataclasses
import inspect
from collections.abc import Callable, Iterable
from typing import Any

import flax.linen as nn
import jax
from flax.traverse_util import flatten_dict

from scl_jax.core.errors import UserError, unknown
from scl_jax.tasks.task import Variables
from scl_jax.training.gradients import Loss

# The arguments by which a module is told that it is being evaluated.
_AS_IN_EVALUATION = {"train": False, "use_running_average": True, "deterministic": True}


@dataclasses.dataclass(frozen=True)
class Frozen:
    """Each of the `parts` is a path among the variables, such as `encoder` or `scorer/dense_0`."""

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
        for part in (part for part in self.parts if part not in paths):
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

    def within(self, loss: Loss) -> Loss:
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
