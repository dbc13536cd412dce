"""Scattering: one shared network, applied to many heads."""

from typing import Any

import flax.linen as nn
from einops import rearrange
from jaxtyping import Array, Float


class Scattering(nn.Module):
    """Splits features into heads, applies one network to each, and merges the results.

    Scattering(x) = [network(x_1), ..., network(x_m)], where x = [x_1, ..., x_m].

    Reference: Wu et al. 2020, "The Scattering Compositional Learner", section 2.

    Attributes:
      network: Maps the last axis of a head to its outputs. If it has a BatchNorm, give
        that the `axis_name` "head", so that its statistics cover all heads.
      heads: The number of equal parts.
      shared: False gives each head its own weights, as in the paper's ablation.
    """

    network: nn.Module
    heads: int
    shared: bool = True

    def __call__(self, x: Float[Array, "*batch features"]) -> Float[Array, "*batch outputs"]:
        if x.shape[-1] % self.heads:
            raise ValueError(f"{x.shape[-1]} features do not split into {self.heads} heads.")
        split = rearrange(x, "... (head d) -> ... head d", head=self.heads)
        merged = over_heads(self.network, split, axis=-2, shared=self.shared)
        return rearrange(merged, "... head d -> ... (head d)")


def over_heads(network: nn.Module, x: Any, axis: int, shared: bool = True) -> Any:
    """Applies a network to each slice of an array, or of a tree of arrays, along an axis."""
    stacked = None if shared else 0
    mapped = nn.vmap(
        lambda module, head: module(head),
        variable_axes={"params": stacked, "batch_stats": stacked},
        split_rngs={"params": not shared, "dropout": True},
        in_axes=axis,
        out_axes=axis,
        axis_name="head",
    )
    return mapped(network, x)
