"""The authors' attribute and relation networks on small C kernels, for CPUs.

Under XLA their activations travel to memory and back several times. `attributes.c` and
`relations.c` take one problem at a time, which keeps them in the cache. The kernels have the
authors' sizes built in, and take all their weights as one flat array.
"""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from einops import rearrange
from jaxtyping import Array, Float

from scl_jax.core.geometry import CANDIDATES, PANELS
from scl_jax.models.scl.fast.native_calls import check_shape, floats, for_each_problem, total

_ROOM = 1 << 17  # In words. It is the most that a kernel needs, rounded up.
_CHANNELS, _FEATURES = 32, 80


@dataclasses.dataclass(frozen=True)
class _Kernel:
    """A pair of C functions, and the shapes of their results for one problem."""

    name: str
    size: int  # The one length that is not built in.
    outputs: tuple[int, ...]
    kept: tuple[int, ...]  # The activations that the backward pass reads.


def native_attributes(
    objects: Any, mlp: Any, maps: Float[Array, "batch panel channel location"]
) -> Float[Array, "batch panel head attribute"]:
    """Applies the parameters of the object layer, then those of the attribute network's MLP."""
    _, panels, channels, locations = maps.shape
    check_shape(maps, PANELS, _CHANNELS, locations)
    first, second = mlp["dense_0"], mlp["dense_1"]
    (inputs, hidden), attributes = first["kernel"].shape, len(second["bias"])
    heads = len(objects["dense_0"]["bias"]) // attributes
    by_feature = rearrange(first["kernel"], "(c d) hidden -> d c hidden", c=channels)
    weights = _flat([first["bias"], by_feature, second["bias"], second["kernel"].T, objects])
    kernel = _Kernel(
        "attributes", locations, (panels, heads, attributes), (panels, heads, inputs + hidden)
    )
    return _apply(kernel, weights, rearrange(maps, "b p channel location -> b p location channel"))


def native_relations(
    mlps: Sequence[Any], features: Float[Array, "batch panel feature"]
) -> Float[Array, "batch candidate feature relation"]:
    """Applies the parameters of each relation network's MLP to each feature's nine values."""
    check_shape(features, PANELS, _FEATURES)
    outputs = (CANDIDATES, features.shape[-1], len(mlps))
    kernel = _Kernel("relations", len(mlps), outputs, (*outputs, len(mlps[0]["dense_1"]["bias"])))
    return _apply(kernel, _flat(mlps), features)


def _flat(tree: Any) -> Float[Array, " weight"]:
    """JAX sorts a dict's keys, so a layer's bias comes before its kernel."""
    return jnp.concatenate([x.ravel() for x in jax.tree.leaves(tree)])


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _apply(kernel: _Kernel, weights: Float[Array, " weight"], x: Array) -> Array:
    return _forward(kernel, weights, x)[0]


def _forward(kernel: _Kernel, weights: Array, x: Array) -> tuple[Array, tuple[Array, ...]]:
    outputs, kept = for_each_problem(
        f"{kernel.name}_forward",
        sizes=[kernel.size],
        shared=[weights],
        inputs=[x],
        outputs=[floats(*kernel.outputs), floats(*kernel.kept)],
        room=_ROOM,
    )
    return outputs, (weights, x, kept)


def _backward(kernel: _Kernel, saved: Sequence[Array], of_outputs: Array) -> tuple[Array, Array]:
    weights, x, kept = saved
    of_weights, of_x = for_each_problem(
        f"{kernel.name}_backward",
        sizes=[kernel.size],
        shared=[weights],
        inputs=[x, kept, of_outputs],
        outputs=[floats(*weights.shape), floats(*x.shape[1:])],
        room=_ROOM,
    )
    return total(of_weights), of_x


_apply.defvjp(_forward, _backward)
