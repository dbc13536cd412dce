"""Changes to a problem that keep its answer."""

from collections.abc import Mapping, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from einops import rearrange
from jaxtyping import Array, Bool, Integer, Key, Real

from scl_jax.core.errors import UserError, unknown
from scl_jax.core.geometry import STANDARD, Geometry
from scl_jax.data.patches import NUMBERS, symmetries_in
from scl_jax.data.registry import PIXEL_AUGMENTATIONS, find_dataset
from scl_jax.data.split import Batch

# The values of `train.augment`, as the help describes them.
AUGMENTATIONS = {
    "swap_rows": "Exchanges the two given rows, or columns if the rules hold down those. It is for "
    "RAVEN only.",
    "transpose": "Exchanges the matrix's rows and columns. It is for PGM and figures.",
    "half_turn": "Turns every panel by 180 degrees.",
    "mirror": "Reflects every panel left to right. In RAVEN, that makes position progressions "
    "that no test has.",
    "diagonal": "Does the same about the diagonal.",
    "shuffle_candidates": "Always reorders the candidates. Only a model that reads them in order "
    "notices.",
    "shift": "Always moves each panel by itself, up to a pixel along each axis.",
}

_LARGEST_SHIFT = 1  # In pixels, along each axis.
_SHIFT_STREAM, _SHUFFLE_STREAM = 1, 2
_PER_PANEL = ("panels", "descriptors", NUMBERS)  # The forms in which a problem has its panels.


def check_augmentations(names: Sequence[str], dataset: str) -> None:
    """Refuses an augmentation that is unknown, or that would break the dataset's rules."""
    for name in names:
        if name not in AUGMENTATIONS:
            raise unknown("train.augment", name, AUGMENTATIONS)
        if name not in find_dataset(dataset).augmentations:
            raise UserError(f"train.augment={name} could change the answers of {dataset} data.")


def augment(
    names: Sequence[str],
    key: Key[Array, ""],
    problem: Batch,
    geometry: Geometry = STANDARD,
    panel_labels: Sequence[str] = (),
) -> Batch:
    """Applies each named change to one problem.

    `shift` and `shuffle_candidates` always act, and the others half of the time. The
    `panel_labels` are reordered with the panels.
    """
    problem = dict(problem)
    fields = [field for field in (*_PER_PANEL, *panel_labels) if field in problem]
    chosen = dict(zip(names, jax.random.bernoulli(key, shape=(len(names),)), strict=True))
    for name in names:
        if name in ("swap_rows", "transpose"):
            order = _order(name, geometry, problem)
            order = jnp.where(chosen[name], order, np.arange(len(order)))
            problem = _reordered(problem, fields, order)
    if "shuffle_candidates" in names:
        problem = _shuffled(problem, fields, jax.random.fold_in(key, _SHUFFLE_STREAM), geometry)
    if chosen.keys() & PIXEL_AUGMENTATIONS:
        shift_key = jax.random.fold_in(key, _SHIFT_STREAM)
        problem["panels"] = _move_pixels(problem["panels"], chosen, shift_key)
    if NUMBERS in problem:  # The choices are the binary digits of the view's number.
        view = 0
        for name in symmetries_in(names):
            view = 2 * view + chosen[name].astype(jnp.int32)
        problem[NUMBERS] = jnp.expand_dims(problem[NUMBERS][:, view], 1)
    return problem


def _order(name: str, geometry: Geometry, problem: Batch) -> Integer[Array, " panel"]:
    """Returns the panels' order after `transpose` or `swap_rows`."""
    if name == "transpose" and geometry.rows == geometry.columns:
        return jnp.asarray(geometry.transposed())
    if name == "transpose" or geometry.rows <= 2:
        raise UserError(f"train.augment={name} cannot be done to {geometry}.")
    by_rows = _swapped(geometry.row_cells(), geometry)
    if "columns" not in problem:
        return by_rows
    # This label says that the rules hold down the columns, so those are swapped.
    return jnp.where(problem["columns"][0], _swapped(geometry.column_cells(), geometry), by_rows)


def _swapped(
    lines: Integer[np.ndarray, "line cell"], geometry: Geometry
) -> Integer[Array, " panel"]:
    """Returns the panels' order with the first two lines exchanged."""
    first, second = lines[:2]
    order = np.arange(geometry.panels)
    order[first], order[second] = second, first
    return jnp.asarray(order)


def _shuffled(
    problem: Batch, fields: Sequence[str], key: Key[Array, ""], geometry: Geometry
) -> Batch:
    candidates = jax.random.permutation(key, geometry.candidates)
    order = jnp.append(np.arange(geometry.context), geometry.context + candidates)
    target = jnp.argmax(candidates == problem["target"])
    return _reordered(problem, fields, order) | {"target": target}


def _reordered(problem: Batch, fields: Sequence[str], order: Integer[Array, " panel"]) -> Batch:
    per_panel = {field: problem[field] for field in fields}
    return problem | jax.tree.map(lambda x: x[order], per_panel)


def _move_pixels(
    panels: Real[Array, "panel side side *rgb"], chosen: Mapping[str, Bool[Array, ""]], key: Array
) -> Real[Array, "panel side side *rgb"]:
    """Works out where each pixel comes from, so that all changes together cost one pass."""
    mirror = chosen.get("mirror", False)
    half_turn = chosen.get("half_turn", False)
    diagonal = chosen.get("diagonal", False)
    count, side = panels.shape[:2]
    forward = np.arange(side).reshape(1, side)
    backward = side - 1 - forward
    rows = jnp.where(half_turn, backward, forward)
    columns = jnp.where(half_turn ^ mirror, backward, forward)
    if "shift" in chosen:  # Each panel moves by itself, and its edge is repeated.
        down, right = jax.random.randint(key, (2, count, 1), -_LARGEST_SHIFT, _LARGEST_SHIFT + 1)
        rows, columns = (rows + down).clip(0, side - 1), (columns + right).clip(0, side - 1)
    rows = rearrange(rows, "panel y -> panel y 1")
    columns = rearrange(columns, "panel x -> panel 1 x")
    within_panel = jnp.where(diagonal, columns * side + rows, rows * side + columns)
    panel_starts = rearrange(np.arange(count) * side**2, "panel -> panel 1 1")
    pixels = panels.reshape(-1, *panels.shape[3:])
    return pixels.at[panel_starts + within_panel].get(mode="promise_in_bounds")
