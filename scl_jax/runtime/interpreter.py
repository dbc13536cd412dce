"""Runs a JAX function with NumPy, for a large program that is needed only once or twice.

XLA takes seconds to compile thousands of small operations that NumPy runs in a fraction of one.
The function is still traced, so there is only one version of it. An operation that has no entry
here is left to JAX.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax.extend.core import Literal


def interpreted(function: Callable[..., Any]) -> Callable[..., Any]:
    """Like `jax.jit`, for a function of arrays whose loops are short. It returns NumPy's arrays."""

    @functools.cache
    def traced(tree: Any, shapes: tuple[Any, ...]) -> tuple[Any, Any]:
        with jax.disable_jit():  # Each of `jax.numpy`'s functions would be traced on its own.
            return jax.make_jaxpr(function, return_shape=True)(*tree.unflatten(shapes))

    def run(*arguments: Any) -> Any:
        leaves, tree = jax.tree.flatten(arguments)
        program, results = traced(
            tree, tuple(jax.ShapeDtypeStruct(x.shape, x.dtype) for x in leaves)
        )
        with np.errstate(all="ignore"):
            values = _evaluate(program.jaxpr, program.consts, leaves)
        return jax.tree.unflatten(jax.tree.structure(results), values)

    return run


def _evaluate(program: Any, constants: Sequence[Any], inputs: Sequence[Any]) -> list[np.ndarray]:
    names = [*program.constvars, *program.invars]
    values = dict(zip(names, map(np.asarray, [*constants, *inputs]), strict=True))
    last_uses = {
        x: step for step in program.eqns for x in step.invars if not isinstance(x, Literal)
    }
    for x in program.outvars:
        if not isinstance(x, Literal):
            last_uses.pop(x, None)

    def read(x: Any) -> np.ndarray:
        return np.asarray(x.val, x.aval.dtype) if hasattr(x, "val") else values[x]

    for step in program.eqns:
        operands, name = list(map(read, step.invars)), step.primitive.name
        result = NotImplemented
        if name in _ELEMENTWISE:
            result = _ELEMENTWISE[name](*operands)
        elif name in _OTHERS:
            result = _OTHERS[name](step.params, *operands)
        if result is NotImplemented:
            result = step.primitive.bind(*operands, **step.params)
        results = result if step.primitive.multiple_results else [result]
        for x, value in zip(step.outvars, results, strict=True):
            values[x] = np.asarray(value, x.aval.dtype)
        for x in step.invars:
            if not isinstance(x, Literal) and last_uses.get(x) is step:
                values.pop(x, None)
    return list(map(read, program.outvars))


def _broadcast(p: Any, x: np.ndarray) -> np.ndarray:
    new_axes = [k for k in range(len(p["shape"])) if k not in p["broadcast_dimensions"]]
    return np.broadcast_to(np.expand_dims(x, new_axes), p["shape"])


def _slice(p: Any, x: np.ndarray) -> np.ndarray:
    return x[*map(slice, p["start_indices"], p["limit_indices"], p["strides"] or [1] * x.ndim)]


def _pad(p: Any, x: np.ndarray, value: np.ndarray) -> Any:
    widths = np.array(p["padding_config"])
    is_plain = widths.min() >= 0 and not widths[:, 2].any()
    return np.pad(x, widths[:, :2], constant_values=value) if is_plain else NotImplemented


def _bitcast(p: Any, x: np.ndarray) -> np.ndarray:
    """Narrower numbers get a last axis, and wider ones take it."""
    is_wider = p["new_dtype"].itemsize > x.itemsize
    is_narrower = p["new_dtype"].itemsize < x.itemsize
    cast = np.ascontiguousarray(x[..., None] if is_narrower else x).view(p["new_dtype"])
    return cast[..., 0] if is_wider else cast


def _dot(p: Any, *operands: np.ndarray) -> np.ndarray:
    matrices = []
    shapes: list[list[int]] = []
    for x, summed, batch in zip(operands, *p["dimension_numbers"], strict=True):
        free = [k for k in range(x.ndim) if k not in (*summed, *batch)]
        sizes = [[x.shape[k] for k in axes] for axes in (batch, free, summed)]
        matrices.append(x.transpose(*batch, *free, *summed).reshape([*map(math.prod, sizes)]))
        shapes += sizes[1:2] if shapes else sizes[:2]
    return (matrices[0] @ matrices[1].mT).reshape([size for own in shapes for size in own])


def _gather(p: Any, x: np.ndarray, indices: np.ndarray) -> Any:
    """Only what NumPy's indexing does: single places along some axes, and all of the others."""
    axes, grid = p["dimension_numbers"], np.indices(indices.shape[:-1], sparse=True)
    places = {axis: indices[..., k] for k, axis in enumerate(axes.start_index_map)}
    batches = zip(axes.operand_batching_dims, axes.start_indices_batching_dims, strict=True)
    places |= {axis: grid[own] for axis, own in batches}
    whole = [k for k in range(x.ndim) if k not in places]
    is_plain = len(whole) == len(axes.offset_dims)
    is_plain &= all(p["slice_sizes"][k] == x.shape[k] for k in whole)
    if not is_plain or any(at.min() < 0 or at.max() >= x.shape[k] for k, at in places.items()):
        return NotImplemented
    found = x.transpose(*places, *whole)[*places.values()]
    return np.moveaxis(found, range(len(grid), found.ndim), axes.offset_dims)


def _reduction(function: np.ufunc) -> Callable[..., Any]:
    return lambda p, x: function.reduce(x, axis=tuple(p["axes"]))


_ELEMENTWISE: dict[str, Callable[..., Any]] = {
    **{x: getattr(np, x) for x in ("abs", "add", "conj", "cos", "exp", "imag", "log", "log1p")},
    **{x: getattr(np, x) for x in ("real", "sqrt", "square")},
    **{"sub": np.subtract, "mul": np.multiply, "neg": np.negative, "div": np.divide},
    **{"max": np.maximum, "min": np.minimum, "stop_gradient": np.asarray},
    **{"lt": np.less, "gt": np.greater, "eq": np.equal, "ne": np.not_equal},
    **{"and": np.bitwise_and, "or": np.bitwise_or, "not": np.invert},
    **{"shift_left": np.left_shift, "population_count": np.bitwise_count},
    "logistic": lambda x: 1 / (1 + np.exp(-x)),
    "convert_element_type": np.asarray,  # Every result is cast to its type.
}
_OTHERS: dict[str, Callable[..., Any]] = {
    "argmax": lambda p, x: x.argmax(*p["axes"]),
    "argmin": lambda p, x: x.argmin(*p["axes"]),
    "bitcast_convert_type": _bitcast,
    "broadcast_in_dim": _broadcast,
    "concatenate": lambda p, *x: np.concatenate(x, p["dimension"]),
    "custom_jvp_call": lambda p, *x: _evaluate(p["call_jaxpr"].jaxpr, p["call_jaxpr"].consts, x),
    "dot_general": _dot,
    "gather": _gather,
    "integer_pow": lambda p, x: x ** p["y"],
    "iota": lambda p: np.indices(p["shape"])[p["dimension"]],
    "pad": _pad,
    "psum": _reduction(np.add),  # Under `vmap`, its axes are an array's own.
    "reduce_and": _reduction(np.bitwise_and),
    "reduce_max": _reduction(np.maximum),
    "reduce_min": _reduction(np.minimum),
    "reduce_or": _reduction(np.bitwise_or),
    "reduce_sum": _reduction(np.add),
    "reshape": lambda p, x: NotImplemented if p["dimensions"] else x.reshape(p["new_sizes"]),
    "rev": lambda p, x: np.flip(x, p["dimensions"]),
    "round": lambda p, x: np.rint(x) if p["rounding_method"] else NotImplemented,
    "select_n": lambda p, which, *x: np.where(which, x[1], x[0]) if len(x) == 2 else NotImplemented,
    "shift_right_logical": lambda p, x, by: x >> by if x.dtype.kind == "u" else NotImplemented,
    "slice": _slice,
    "split": lambda p, x: np.split(x, np.cumsum(p["sizes"])[:-1], p["axis"]),
    "squeeze": lambda p, x: x.squeeze(tuple(p["dimensions"])),
    "stack": lambda p, *x: np.stack(x, p["axis"]),
    "transpose": lambda p, x: x.transpose(p["permutation"]),
}
