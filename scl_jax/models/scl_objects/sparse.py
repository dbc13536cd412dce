"""The fast path for CPUs: it works only on the objects that are there.

A panel has room for 16 proposals, and one of I-RAVEN has fewer than three objects on average.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

_CHUNK = 64  # Objects at a time.


def for_wanted(
    function: Callable[[Array, Array], Array], wanted: Bool[Array, "panel object"]
) -> Float[Array, "panel object output"]:
    """Does what `polar.for_all` does, in a loop as long as needed. It has no gradient."""
    places = jnp.flatnonzero(wanted, size=wanted.size + _CHUNK, fill_value=wanted.size)
    (outputs,) = jax.eval_shape(function, places[0], places[0]).shape

    def chunk(index: Array, results: Array) -> Array:
        own = jax.lax.dynamic_slice_in_dim(places, index * _CHUNK, _CHUNK)
        values = jax.vmap(function)(*jnp.divmod(own, wanted.shape[1]))
        return results.at[own].set(values, mode="drop")

    chunks = (wanted.sum() + _CHUNK - 1) // _CHUNK
    results = jax.lax.fori_loop(0, chunks, chunk, jnp.zeros((wanted.size, outputs)))
    return results.reshape(*wanted.shape, outputs)
