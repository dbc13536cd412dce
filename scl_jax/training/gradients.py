"""The gradient of a batch's loss: in parts if it is large, and scaled if it is in float16."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax
from einops import rearrange
from flax.training.dynamic_scale import DynamicScale
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Bool, Float, Key

from scl_jax.data.split import Batch
from scl_jax.tasks.task import Metrics, Variables

Loss = Callable[[Variables, Batch, Key[Array, ""]], tuple[Array, tuple[Metrics, Variables]]]


def differentiate(
    loss: Loss,
    variables: Variables,
    batch: Batch,
    key: Key[Array, ""],
    parts: int = 1,
    scale: Float[Array, ""] | float | None = None,
) -> tuple[optax.Updates, Metrics, Variables]:
    """Returns the gradient, the metrics with `loss` among them, and the collections that changed.

    Args:
      loss: As a task's.
      variables: The gradient is that of `params`.
      batch: All the examples.
      key: For the model's randomness.
      parts: The batch goes through the model in this many parts, one after another. Each is
        a batch of its own to BatchNorm.
      scale: Multiplies the loss for the backward pass, so that small gradients do not vanish.
    """
    params = variables["params"]

    def one_part(others: Variables, batch: Batch, key: Array) -> tuple[Any, Metrics, Variables]:
        def scaled(params: optax.Params) -> tuple[Array, tuple[Metrics, Variables]]:
            value, (metrics, changed) = loss({**others, "params": params}, batch, key)
            return value if scale is None else value * scale, ({"loss": value, **metrics}, changed)

        gradients, (metrics, changed) = jax.grad(scaled, has_aux=True)(params)
        if scale is not None:
            flat, unravel = ravel_pytree(gradients)  # One kernel, and not one for each array.
            gradients = unravel(jax.lax.optimization_barrier(flat / scale))
        return gradients, metrics, changed

    if parts == 1:
        return one_part(variables, batch, key)

    def accumulate(carry: tuple[Any, Variables], part: tuple[Batch, Array]) -> tuple[Any, Metrics]:
        mean, others = carry
        gradients, metrics, changed = one_part(others, *part)
        mean = jax.tree.map(lambda total, x: total + x / parts, mean, gradients)
        return (mean, {**others, **changed}), metrics

    # Every device holds neighbouring rows, so this gives each a share of every part.
    pattern = "(row part) ... -> part row ..."
    split = jax.tree.map(lambda x: rearrange(x, pattern, part=parts), batch)
    others = {name: x for name, x in variables.items() if name != "params"}
    start = jax.tree.map(jnp.zeros_like, params), others
    (gradients, changed), metrics = jax.lax.scan(
        accumulate, start, (split, jax.random.split(key, parts))
    )
    return gradients, jax.tree.map(jnp.mean, metrics), changed


def all_finite(tree: Any) -> Bool[Array, ""]:
    """Returns whether a tree is free of NaN and infinity."""
    return jnp.isfinite(jnp.concatenate([x.ravel() for x in jax.tree.leaves(tree)])).all()


def next_scale(old: DynamicScale, is_finite: Bool[Array, ""]) -> DynamicScale:
    """Halves the loss scale after an overflow, and doubles it after many steps without one."""
    has_lasted = old.fin_steps >= old.growth_interval
    if_finite = jnp.where(has_lasted, old.scale * old.growth_factor, old.scale)
    scale = jnp.where(is_finite, if_finite, old.scale * old.backoff_factor)
    fin_steps = jnp.where(is_finite & ~has_lasted, old.fin_steps + 1, 0)
    return dataclasses.replace(old, scale=scale, fin_steps=fin_steps)  # type: ignore[arg-type]
