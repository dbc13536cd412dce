"""SOAP, as an Optax transformation."""

import collections
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float

_HIGHEST = jax.lax.Precision.HIGHEST
_LONGEST_SIDE = 1024


class _Moments(NamedTuple):
    """The state of one parameter. A vector has no factors and no bases, and so gets plain Adam."""

    mean: Array
    square: Array  # In the rotated space.
    factors: tuple[Array, ...]
    bases: tuple[Array, ...]


class SoapState(NamedTuple):
    """The number of updates so far, and the moments of each leaf."""

    step: Array
    moments: list[_Moments]


def scale_by_soap(
    b1: float = 0.95,
    b2: float = 0.99,
    eps: float = 1e-8,
    refresh_every: int = 20,
    for_accelerator: bool = False,
) -> optax.GradientTransformation:
    """Adam in the eigenbasis of Shampoo's factors.

    For a matrix with gradient G, let L and R hold the eigenvectors of the running means of
    G Gᵀ and Gᵀ G. The update is L Adam(Lᵀ G R) Rᵀ. A convolution's kernel counts as a matrix
    whose columns are its last axis, and an array of three axes as a stack of separate matrices.
    A matrix with a side above 1,024 gets plain Adam.

    Reference: Vyas et al. 2024, "SOAP: Improving and Stabilizing Shampoo using Adam".

    Args:
      b1: The decay of the gradient's mean.
      b2: The decay of its square and of the factors.
      eps: Added to the denominator.
      refresh_every: The number of steps between refreshes of the eigenvectors.
      for_accelerator: Update matrices of one shape together, and leave the refreshes to the
        caller, who must apply `refresh` whenever `is_due`. Deciding that on a GPU would
        make every step wait for the host.
    """

    def init(params: optax.Params) -> SoapState:
        def start(x: Array) -> _Moments:
            x = _as_matrix(x)
            is_rotated = x.ndim > 1 and max(x.shape[-2:]) <= _LONGEST_SIDE
            sides = x.shape[-2:] if is_rotated else ()
            bases = tuple(jnp.broadcast_to(jnp.eye(n), (*x.shape[:-2], n, n)) for n in sides)
            zeros = jnp.zeros_like(x)
            return _Moments(zeros, zeros, tuple(map(jnp.zeros_like, bases)), bases)

        return SoapState(jnp.zeros((), jnp.int32), [start(x) for x in jax.tree.leaves(params)])

    def advance(step: Array, g: Array, old: _Moments) -> tuple[Array, _Moments]:
        mean = b1 * old.mean + (1 - b1) * g
        square = b2 * old.square + (1 - b2) * _rotate(g, old.bases) ** 2
        rotated = _rotate(mean, old.bases) / (1 - b1**step)
        rotated /= jnp.sqrt(square / (1 - b2**step)) + eps
        factors: tuple[Array, ...] = ()
        if old.factors:
            left, right = old.factors
            factors = b2 * left + (1 - b2) * g @ g.mT, b2 * right + (1 - b2) * g.mT @ g
        direction = _rotate(rotated, [q.mT for q in old.bases])
        return direction, _Moments(mean, square, factors, old.bases)

    def update(updates: Any, state: SoapState, params: Any = None) -> tuple[Any, SoapState]:
        step = state.step + 1
        gradients, tree = jax.tree.flatten(updates)
        pairs = list(zip(map(_as_matrix, gradients), state.moments, strict=True))
        apply: Any = _map_by_shape if for_accelerator else map
        advanced = list(apply(lambda pair: advance(step, *pair), pairs))
        directions = [x.reshape(g.shape) for (x, _), g in zip(advanced, gradients, strict=True)]
        moments = [new for _, new in advanced]
        if not for_accelerator:
            # A loop of one turn or none: under `vmap` over seeds, `cond` would always refresh.
            turns = is_due(step, refresh_every).astype(int)
            moments = jax.lax.fori_loop(0, turns, lambda _, old: _refreshed(old, map), moments)
        return jax.tree.unflatten(tree, directions), SoapState(step, moments)

    return optax.GradientTransformation(init, update)


def is_due(step: Any, refresh_every: int) -> Any:
    """Returns whether the eigenvectors are refreshed after this many updates."""
    return (step == 1) | (step % refresh_every == 0)


def refresh(tree: Any) -> Any:
    """Returns a tree with new eigenvectors in each `SoapState` that it holds."""

    def is_soap(node: Any) -> bool:
        return isinstance(node, SoapState)

    def one(node: Any) -> Any:
        if not is_soap(node):
            return node
        return SoapState(node.step, _refreshed(node.moments, _map_by_shape))

    return jax.tree.map(one, tree, is_leaf=is_soap)


def _map_by_shape(function: Callable[[Any], Any], trees: Sequence[Any]) -> list[Any]:
    """Like `map`, but trees of equal shapes go through `function` together, under `vmap`."""
    groups = collections.defaultdict(list)
    for index, tree in enumerate(trees):
        groups[tuple(x.shape for x in jax.tree.leaves(tree))].append(index)
    results = {}
    for indices in groups.values():
        stacked = jax.tree.map(lambda *x: jnp.stack(x), *(trees[index] for index in indices))
        outputs = jax.vmap(function)(stacked)
        for place, index in enumerate(indices):
            results[index] = jax.tree.map(operator.itemgetter(place), outputs)
    return [results[index] for index in range(len(trees))]


def _as_matrix(x: Array) -> Array:
    return x.reshape(-1, x.shape[-1]) if x.ndim > 3 else x


def _rotate(x: Float[Array, "*shape"], bases: Any) -> Float[Array, "*shape"]:
    if not bases:
        return x
    if x.ndim == 3:
        return jax.vmap(_rotate)(x, bases)
    return jnp.linalg.multi_dot([bases[0].T, x, bases[1]], precision=_HIGHEST)


def _eigenvectors(factor: Float[Array, "*stack side side"]) -> Float[Array, "*stack side side"]:
    return jnp.linalg.eigh(factor)[1]


def _eigenvectors_in_turn(
    factor: Float[Array, "*stack side side"],
) -> Float[Array, "*stack side side"]:
    """Takes one matrix at a time, even under `vmap`.

    On a CPU, jaxlib shares a stack of large ones among XLA's threads, and waits for them. If every
    thread is in such a call, they all wait for ever.
    """
    one = jax.custom_batching.sequential_vmap(_eigenvectors)
    return jnp.vectorize(one, signature="(n,n)->(n,n)")(factor)


def _refreshed(moments: Sequence[_Moments], apply: Callable[..., Any]) -> list[_Moments]:
    """Takes new eigenvectors, and carries the second moments over as variances."""
    factors = [factor for leaf in moments for factor in leaf.factors]
    in_turn = apply is map and jax.default_backend() == "cpu"
    eigenvectors = iter(apply(_eigenvectors_in_turn if in_turn else _eigenvectors, factors))
    refreshed = []
    for leaf in moments:
        bases = tuple(next(eigenvectors) for _ in leaf.factors)
        overlaps = [(old.mT @ new) ** 2 for old, new in zip(leaf.bases, bases, strict=True)]
        refreshed.append(leaf._replace(square=_rotate(leaf.square, overlaps), bases=bases))
    return refreshed
