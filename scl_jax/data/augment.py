"""Changes to a problem that keep its answer."""

from collections.abc import Mapping, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Integer, Key, Real

from data_builders.errors import UserError, unknown
from scl_jax.data.dataset import Batch
from scl_jax.models.outputs import TRANSPOSED

_ORDERS = {
    "swap_rows": np.r_[3:6, :3, 6:16],  # In RAVEN, rules hold along rows only.
    "transpose": TRANSPOSED,  # In PGM, along rows or columns.
}
PIXEL_AUGMENTATIONS = ("mirror", "half_turn", "diagonal", "shift")
_AUGMENTATIONS = (*_ORDERS, "shuffle_candidates", *PIXEL_AUGMENTATIONS)
_WRONG = {"raven": "transpose", "pgm": "swap_rows"}
_SHIFT = 1  # The most, in pixels along each axis.
_PER_PANEL = ("panels", "descriptors", "objects")


def check_augmentations(names: Sequence[str], dataset: str) -> None:
    """Refuses an augmentation that is unknown, or that would break the dataset's rules."""
    for name in names:
        if name not in _AUGMENTATIONS:
            raise unknown("train.augment", name, _AUGMENTATIONS)
        if name == _WRONG.get(dataset):
            raise UserError(f"train.augment={name} would break the rules of {dataset} problems.")


def augment(names: Sequence[str], key: Key[Array, ""], problem: Batch) -> Batch:
    """Applies each named change to one problem.

    `shift` and `shuffle_candidates` always act, and the others half of the time.
    """
    problem = dict(problem)
    chosen = dict(zip(names, jax.random.bernoulli(key, shape=(len(names),)), strict=True))
    for name in (name for name in names if name in _ORDERS):
        problem |= _reordered(problem, jnp.where(chosen[name], _ORDERS[name], np.arange(16)))
    if "shuffle_candidates" in names:
        order = jax.random.permutation(jax.random.fold_in(key, 2), 8)
        problem |= _reordered(problem, jnp.concatenate([np.arange(8), 8 + order]))
        problem["target"] = jnp.argmax(order == problem["target"])
    if chosen.keys() & PIXEL_AUGMENTATIONS:
        problem["panels"] = _move_pixels(problem["panels"], chosen, jax.random.fold_in(key, 1))
    return problem


def _reordered(problem: Batch, order: Integer[Array, " panel"]) -> Batch:
    return {field: problem[field][order] for field in _PER_PANEL if field in problem}


def _move_pixels(
    panels: Real[Array, "panel side side"], chosen: Mapping[str, Bool[Array, ""]], key: Array
) -> Real[Array, "panel side side"]:
    """Works out where each pixel comes from, so that all changes together cost one pass."""
    mirror, half_turn, diagonal = (
        chosen.get(x, False) for x in ("mirror", "half_turn", "diagonal")
    )
    count, side = panels.shape[:2]
    forward, backward = np.arange(side)[None], np.arange(side)[None, ::-1]
    rows = jnp.where(half_turn, backward, forward)
    columns = jnp.where(half_turn ^ mirror, backward, forward)
    if "shift" in chosen:  # Each panel by itself. Its edge is repeated.
        down, right = jax.random.randint(key, (2, count, 1), -_SHIFT, _SHIFT + 1)
        rows, columns = (rows + down).clip(0, side - 1), (columns + right).clip(0, side - 1)
    rows, columns = rows[:, :, None], columns[:, None, :]
    within = jnp.where(diagonal, columns * side + rows, rows * side + columns)
    sources = np.arange(count)[:, None, None] * side**2 + within
    return panels.ravel().at[sources].get(mode="promise_in_bounds")
