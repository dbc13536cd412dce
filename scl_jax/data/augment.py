"""Changes to a problem that keep its answer."""

import itertools
from collections.abc import Iterator, Mapping, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Integer, Key, Real

from scl_jax.core.errors import UserError, unknown
from scl_jax.core.geometry import STANDARD, Geometry
from scl_jax.data.patches import NUMBERS
from scl_jax.data.registry import PIXEL_AUGMENTATIONS, find_dataset
from scl_jax.data.split import Batch

_REORDERINGS = ("swap_rows", "transpose")
_AUGMENTATIONS = (*_REORDERINGS, "shuffle_candidates", *PIXEL_AUGMENTATIONS)
_SHIFT = 1  # The most, in pixels along each axis.
_SYMMETRIES = ("mirror", "half_turn", "diagonal")
_PER_PANEL = ("panels", "descriptors", "objects", "mesh_lines", NUMBERS)


def check_augmentations(names: Sequence[str], dataset: str) -> None:
    """Refuses an augmentation that is unknown, or that would break the dataset's rules."""
    for name in names:
        if name not in _AUGMENTATIONS:
            raise unknown("train.augment", name, _AUGMENTATIONS)
        if name not in find_dataset(dataset).augmentations:
            raise UserError(f"train.augment={name} could change the answers of {dataset} data.")


def augment(
    names: Sequence[str], key: Key[Array, ""], problem: Batch, geometry: Geometry = STANDARD
) -> Batch:
    """Applies each named change to one problem.

    `shift` and `shuffle_candidates` always act, and the others half of the time.
    """
    problem = dict(problem)
    chosen = dict(zip(names, jax.random.bernoulli(key, shape=(len(names),)), strict=True))
    for name in (name for name in names if name in _REORDERINGS):
        order = jnp.asarray(_order(name, geometry))
        if name == "swap_rows" and "columns" in problem:  # Swap the lines that the rules follow.
            across = jnp.asarray(geometry.transposed())
            order = jnp.where(problem["columns"][0], across[order][across], order)
        problem |= _reordered(problem, jnp.where(chosen[name], order, np.arange(geometry.panels)))
    if "shuffle_candidates" in names:
        order = jax.random.permutation(jax.random.fold_in(key, 2), geometry.candidates)
        problem |= _reordered(
            problem, jnp.append(np.arange(geometry.context), geometry.context + order)
        )
        problem["target"] = jnp.argmax(order == problem["target"])
    if chosen.keys() & PIXEL_AUGMENTATIONS:
        problem["panels"] = _move_pixels(problem["panels"], chosen, jax.random.fold_in(key, 1))
    if NUMBERS in problem:
        view = 0
        for name in symmetries_in(names):
            view = 2 * view + chosen[name].astype(jnp.int32)
        problem[NUMBERS] = problem[NUMBERS][:, view, None]
    return problem


def symmetries_in(names: Sequence[str]) -> tuple[str, ...]:
    """Returns those augmentations that mirror or turn the panels."""
    return tuple(name for name in _SYMMETRIES if name in names)


def views_of(
    panels: Real[np.ndarray, "*batch side side"], symmetries: Sequence[str]
) -> Iterator[Real[np.ndarray, "*batch side side"]]:
    """Yields all that `augment` can make of panels with these, in the order that it counts on."""
    for choices in itertools.product((False, True), repeat=len(symmetries)):
        chosen = set(itertools.compress(symmetries, choices))
        view = panels.swapaxes(-1, -2) if "diagonal" in chosen else panels
        view = view[..., ::-1, ::-1] if "half_turn" in chosen else view
        yield view[..., ::-1] if "mirror" in chosen else view


def _order(name: str, geometry: Geometry) -> Integer[np.ndarray, " panel"]:
    row = geometry.columns
    if name == "transpose" and geometry.rows == geometry.columns:
        return geometry.transposed()
    if name == "swap_rows" and geometry.rows > 2:
        return np.r_[row : 2 * row, :row, 2 * row : geometry.panels]
    raise UserError(f"train.augment={name} cannot be done to {geometry}.")


def _reordered(problem: Batch, order: Integer[Array, " panel"]) -> Batch:
    per_panel = {field: problem[field] for field in _PER_PANEL if field in problem}
    return jax.tree.map(lambda x: x[order], per_panel)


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
