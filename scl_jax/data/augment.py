"""Changes to a problem that keep its answer."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Key

from data_builders.errors import UserError, unknown
from scl_jax.data.dataset import Batch
from scl_jax.models.outputs import TRANSPOSED

_ORDERS = {
    "swap_rows": np.r_[3:6, :3, 6:16],  # In RAVEN, rules hold along rows only.
    "transpose": TRANSPOSED,  # In PGM, along rows or columns.
}
_AUGMENTATIONS = (*_ORDERS, "mirror")
_WRONG = {"raven": "transpose", "pgm": "swap_rows"}
PIXEL_AUGMENTATIONS = ("mirror",)
_PER_PANEL = ("panels", "descriptors", "objects")


def check_augmentations(names: Sequence[str], dataset: str) -> None:
    """Refuses an augmentation that is unknown, or that would break the dataset's rules."""
    for name in names:
        if name not in _AUGMENTATIONS:
            raise unknown("train.augment", name, _AUGMENTATIONS)
        if name == _WRONG.get(dataset):
            raise UserError(f"train.augment={name} would break the rules of {dataset} problems.")


def augment(names: Sequence[str], key: Key[Array, ""], problem: Batch) -> Batch:
    """Applies each named change to one problem, with probability one half."""
    problem = dict(problem)
    for name, chosen in zip(names, jax.random.bernoulli(key, shape=(len(names),)), strict=True):
        if name == "mirror":
            problem["panels"] = jnp.where(chosen, problem["panels"][..., ::-1], problem["panels"])
        else:
            order = jnp.where(chosen, _ORDERS[name], np.arange(16))
            problem |= {field: problem[field][order] for field in _PER_PANEL if field in problem}
    return problem
