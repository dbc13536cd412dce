"""`train.init_from`: starts a run from other weights, as far as they fit."""

import logging
from typing import Any

import jax
import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict

from data_builders.common.errors import UserError
from scl_jax.models.protocols import PRETRAINED
from scl_jax.storage.weights import Weights
from scl_jax.tasks.task import Variables

_NAMED = 6  # Arrays, in one line of the report.

logger = logging.getLogger(__name__)


def transferred(fresh: Variables, weights: Weights, source: str) -> Variables:
    """Returns new variables, with each array replaced by any of the same name and shape.

    A pretrained stage stays the one that the settings name, since the data has passed through it.
    """
    own, theirs = _by_name(fresh), _by_name(weights.variables)
    fixed = {name for name in own if name.startswith(f"{PRETRAINED}/")}
    fitting = {name for name in own.keys() & theirs.keys() if own[name].shape == theirs[name].shape}
    if not fitting - fixed:
        raise UserError(
            f"train.init_from: nothing of {source} fits this model. "
            f"It holds {weights.model['name']}, with {_listed(set(theirs))}."
        )
    loaded = {name: np.asarray(theirs[name], own[name].dtype) for name in fitting - fixed}
    count, total = (sum(own[x].size for x in names) for names in (loaded, own.keys() - fixed))
    logger.info(f"Starting from {source}: {count:,} of {total:,} values were loaded.")
    remarks = {
        "These have another shape there, and start afresh": own.keys() & theirs.keys() - fitting,
        "These are not there, and start afresh": own.keys() - theirs.keys() - fixed,
        "These have no place here": theirs.keys() - own.keys(),
        "These were pretrained otherwise there, and stay as the settings have them": {
            name for name in fitting & fixed if not np.array_equal(own[name], theirs[name])
        },
    }
    for remark, names in remarks.items():
        if names:
            logger.warning("%s: %s.", remark, _listed(names))
    merged = unflatten_dict(own | loaded, sep="/")
    return jax.tree.unflatten(jax.tree.structure(fresh), jax.tree.leaves(merged))


def _by_name(variables: Any) -> dict[str, Any]:
    return flatten_dict(jax.device_get(dict(variables)), sep="/")


def _listed(names: set[str]) -> str:
    first = sorted(name.removeprefix("params/") for name in names)[:_NAMED]
    return ", ".join(first) + f" and {len(names) - _NAMED} more" * (len(names) > _NAMED)
