"""Changes to a problem that keep its answer."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Key

from data_builders.errors import UserError, unknown
from scl_jax.data.dataset import Batch

# The order of the context after each, and the data for which it is exact.
_REORDERINGS = {
    "swap_rows": ([3, 4, 5, 0, 1, 2, 6, 7], "raven"),
    "transpose": ([0, 3, 6, 1, 4, 7, 2, 5], "pgm"),
}
PIXEL_AUGMENTATIONS = ("mirror",)
_PER_PANEL = ("panels", "descriptors", "objects")


def check_augmentations(names: Sequence[str], data: str) -> None:
    """Refuses an unknown augmentation, or one that would change this data's answers."""
    for name in names:
        if name not in (*_REORDERINGS, *PIXEL_AUGMENTATIONS):
            raise unknown("train.augment", name, (*_REORDERINGS, *PIXEL_AUGMENTATIONS))
        if name in _REORDERINGS and _REORDERINGS[name][1] != data:
            raise UserError(f"train.augment={name} would break the rules of {data} problems.")


def augment(names: Sequence[str], key: Key[Array, ""], problem: Batch) -> Batch:
    """Applies each named change to one problem, with probability one half."""
    problem = dict(problem)
    for name, chosen in zip(names, jax.random.bernoulli(key, shape=(len(names),)), strict=True):
        if name == "mirror":
            problem["panels"] = jnp.where(chosen, problem["panels"][..., ::-1], problem["panels"])
        else:
            order = jnp.where(chosen, np.r_[_REORDERINGS[name][0], 8:16], np.arange(16))
            problem |= {field: problem[field][order] for field in _PER_PANEL if field in problem}
    return problem
