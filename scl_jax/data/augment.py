"""Changes to a problem that keep its answer."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Key

from data_builders.errors import unknown
from scl_jax.data.dataset import Batch

# Rules hold along rows, so the two given rows can change places.
_SWAPPED = np.r_[3:6, :3, 6:16]
_AUGMENTATIONS = ("swap_rows", "mirror")
PIXEL_AUGMENTATIONS = ("mirror",)
_PER_PANEL = ("panels", "descriptors", "objects")


def check_augmentations(names: Sequence[str]) -> None:
    """Refuses an unknown augmentation."""
    for name in names:
        if name not in _AUGMENTATIONS:
            raise unknown("train.augment", name, _AUGMENTATIONS)


def augment(names: Sequence[str], key: Key[Array, ""], problem: Batch) -> Batch:
    """Applies each named change to one problem, with probability one half."""
    problem = dict(problem)
    for name, chosen in zip(names, jax.random.bernoulli(key, shape=(len(names),)), strict=True):
        if name == "mirror":
            problem["panels"] = jnp.where(chosen, problem["panels"][..., ::-1], problem["panels"])
        else:
            order = jnp.where(chosen, _SWAPPED, np.arange(16))
            problem |= {field: problem[field][order] for field in _PER_PANEL if field in problem}
    return problem
