"""SOAP, as an Optax transformation."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float

_HIGHEST = jax.lax.Precision.HIGHEST
_LONGEST_SIDE = 1024


class _Moments(NamedTuple):
    """For one parameter. A vector has no factors and no bases, which leaves plain Adam."""

    mean: Array
    square: Array  # In the rotated space.
    factors: tuple[Array, ...]
    bases: tuple[Array, ...]


class SoapState(NamedTuple):
    """The number of updates so far, and the moments of each leaf."""

    step: Array
    moments: list[_Moments]


def scale_by_soap(
    b1: float = 0.95, b2: float = 0.99, eps: float = 1e-8, refresh_every: int = 20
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
    """

    def init(params: optax.Params) -> SoapState:
        def start(x: Array) -> _Moments:
            x = _as_matrix(x)
            sides = x.shape[-2:] if x.ndim > 1 and max(x.shape[-2:]) <= _LONGEST_SIDE else ()
            bases = tuple(jnp.broadcast_to(jnp.eye(n), (*x.shape[:-2], n, n)) for n in sides)
            zeros = jnp.zeros_like(x)
            return _Moments(zeros, zeros, tuple(map(jnp.zeros_like, bases)), bases)

        return SoapState(jnp.zeros((), jnp.int32), [start(x) for x in jax.tree.leaves(params)])

    def update(updates: Any, state: SoapState, params: Any = None) -> tuple[Any, SoapState]:
        step = state.step + 1
        gradients, tree = jax.tree.flatten(updates)
        directions, moments = [], []
        for gradient, old in zip(gradients, state.moments, strict=True):
            g = _as_matrix(gradient)
            mean = b1 * old.mean + (1 - b1) * g
            square = b2 * old.square + (1 - b2) * _rotate(g, old.bases) ** 2
            rotated = _rotate(mean, old.bases) / (1 - b1**step)
            rotated /= jnp.sqrt(square / (1 - b2**step)) + eps
            directions.append(_rotate(rotated, [q.mT for q in old.bases]).reshape(gradient.shape))
            factors = tuple(
                b2 * factor + (1 - b2) * side @ side.mT
                for factor, side in zip(old.factors, (g, g.mT) if old.factors else (), strict=True)
            )
            moments.append(_Moments(mean, square, factors, old.bases))
        is_due = (step == 1) | (step % refresh_every == 0)
        # A loop of one turn or none: under `vmap` over seeds, `cond` would always refresh.
        moments = jax.lax.fori_loop(
            0, is_due.astype(int), lambda _, old: [_refresh(m) for m in old], moments
        )
        return jax.tree.unflatten(tree, directions), SoapState(step, moments)

    return optax.GradientTransformation(init, update)


def _as_matrix(x: Array) -> Array:
    return x.reshape(-1, x.shape[-1]) if x.ndim > 3 else x


def _rotate(x: Float[Array, "*shape"], bases: Any) -> Float[Array, "*shape"]:
    if not bases:
        return x
    if x.ndim == 3:
        return jax.vmap(_rotate)(x, bases)
    return jnp.linalg.multi_dot([bases[0].T, x, bases[1]], precision=_HIGHEST)


def _refresh(moments: _Moments) -> _Moments:
    """Takes new eigenvectors, and carries the second moments over as variances."""
    bases = tuple(jnp.linalg.eigh(factor)[1] for factor in moments.factors)
    overlaps = [(old.mT @ new) ** 2 for old, new in zip(moments.bases, bases, strict=True)]
    return moments._replace(square=_rotate(moments.square, overlaps), bases=bases)
