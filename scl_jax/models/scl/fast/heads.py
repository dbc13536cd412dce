"""Fast forms of the authors' attribute and relation networks, and where each one applies.

`split_relations` is plain XLA, and suits any device. The native forms are small C kernels for
CPUs. Under XLA their activations travel to memory and back several times, while `attributes.c`
and `relations.c` take one problem at a time, which keeps them in the cache. The kernels have the
authors' sizes built in, and take all their weights as one flat array.
"""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from einops import rearrange, repeat
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from scl_jax.core.geometry import CANDIDATES, PANELS, STANDARD
from scl_jax.models.layers import Residual
from scl_jax.models.scl.fast import native_calls
from scl_jax.models.scl.fast.native_calls import check_shape, floats, for_each_problem, total

_ROOM = 1 << 17  # In words. It is the most that a kernel needs, rounded up.
_CHANNELS, _FEATURES = 32, 80
# The settings of `SCL` that the C kernels have built in. The number of relations is free.
_BUILT_IN = {
    "variant": "code",
    "features": _FEATURES,
    "object_heads": 10,
    "attribute_heads": _FEATURES,
    "shared": True,
    "dtype": jnp.float32,
    "geometry": STANDARD,
}


def are_native(model: Any, panels: int) -> bool:
    """Returns whether an `SCL` runs its heads in C, on problems of so many panels."""
    if model.encoder != "native" or model.is_initializing() or panels != PANELS:
        return False
    is_built_in = all(getattr(model, name) == value for name, value in _BUILT_IN.items())
    return is_built_in and native_calls.library() is not None


def has_fast_relations(model: Any) -> bool:
    """The fast forms take the authors' shared networks, with one feature for each head."""
    if model.encoder == "plain" or model.is_initializing():
        return False
    return model.variant == "code" and model.shared and model.attribute_heads == model.features


def attributes(
    model: Any, maps: Float[Array, "batch panel channel location"]
) -> Float[Array, "batch panel feature"]:
    """Does in C what an `SCL`'s object layer and its attribute network do."""
    network = model.get_variable("params", "attributes")["network"]
    outputs = _native_attributes(model.get_variable("params", "objects"), network["mlp"], maps)
    return rearrange(_residual(network, outputs), "... head d -> ... (head d)")


def relations(
    model: Any, features: Float[Array, "batch panel feature"]
) -> Float[Array, "batch candidate head relation"]:
    """Does what an `SCL`'s relation networks do, in the fastest form that applies."""
    network = model.get_variable("params", "relations")["network"]
    experts = [network[f"expert_{k}"] for k in range(model.relations)]
    # On a lone value, a residual block only adds a constant.
    stacked = jax.tree.map(lambda *leaves: jnp.stack(leaves), *experts)
    shifts = jax.vmap(lambda expert: _residual(expert, jnp.zeros(1)))(stacked)
    mlps = [expert["mlp"] for expert in experts]
    if are_native(model, features.shape[1]):
        outputs = native_relations(mlps, features)
    else:
        outputs = split_relations(mlps, features, model.geometry.cells, model.dtype)
    return outputs + shifts[None, None, None, :, 0]


def _residual(head: Any, x: Float[Array, "*batch outputs"]) -> Any:
    """Applies the residual block from the parameters of one head's network."""
    return Residual(parent=None).apply({"params": head["residual"]}, x)


def split_relations(
    mlps: Sequence[Any], features: Float[Array, "batch panel feature"], cells: int, dtype: DTypeLike
) -> Float[Array, "batch candidate feature relation"]:
    """Applies the parameters of each network's MLP to each feature's values in so many cells.

    The first layer is linear, so it is the sum of the context's share, which is the same for all
    candidates, and the candidate's. No completed matrix is ever stored. The networks run together
    under `vmap`, which on a GPU takes a fifth of the kernels.
    """
    stacked = jax.tree.map(lambda *leaves: jnp.stack(leaves), *mlps)
    context, candidates = jnp.split(features, [cells - 1], axis=1)
    # With a context of its own, each network's products need no transposing.
    context = repeat(context, "batch panel f -> r (batch f) panel", r=len(mlps))
    candidates = rearrange(candidates, "batch candidate f -> candidate (batch f)")
    outputs = jax.vmap(_split_network, (0, 0, None, None))(stacked, context, candidates, dtype)
    return rearrange(outputs, "r candidate (batch f) -> batch candidate f r", batch=len(features))


def _split_network(
    mlp: Any,
    context: Float[Array, "head panel"],
    candidates: Float[Array, "candidate head"],
    dtype: DTypeLike,
) -> Float[Array, "candidate head"]:
    """Only the products take `dtype`, so that the backward pass does its long sums in float32."""
    first, second, third = (mlp[f"dense_{k}"] for k in range(3))
    begun = (context.astype(dtype) @ first["kernel"][:-1].astype(dtype)) + first["bias"][None]
    x = nn.relu(begun[None] + candidates[..., None] * first["kernel"][None, None, -1])
    # With two axes of rows, XLA would transpose them for the kernel's gradient.
    x = x.reshape(candidates.size, -1).astype(dtype) @ second["kernel"].astype(dtype)
    x = nn.relu(x.astype(jnp.float32) + second["bias"][None])
    return (x * third["kernel"].T).sum(-1).reshape(candidates.shape) + third["bias"][0]


@dataclasses.dataclass(frozen=True)
class _Kernel:
    """A pair of C functions, and the shapes of their results for one problem."""

    name: str
    size: int  # The one length that is not built in.
    outputs: tuple[int, ...]
    kept: tuple[int, ...]  # The activations that the backward pass reads.


def _native_attributes(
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
    """Applies the parameters of each network's MLP to each feature's values in the cells."""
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
