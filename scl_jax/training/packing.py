"""A tree of many small arrays, carried as a few long ones.

On a GPU, every array that a step returns costs at least one kernel, and every array that it
takes costs time on the host. A state of 300 arrays packs into two.
"""

import collections
import dataclasses
import math
from types import ModuleType
from typing import Any

import jax
import jax.numpy as jnp

_ALIGNMENT = 64  # In elements.


@dataclasses.dataclass(frozen=True)
class Packing:
    """Where each leaf of a tree lies in the packed arrays.

    Attributes:
      groups: For each packed array, the indices of its leaves.
    """

    tree: Any
    shapes: tuple[tuple[int, ...], ...]
    groups: tuple[tuple[int, ...], ...]

    @classmethod
    def of(cls, tree: Any) -> "Packing":
        """Returns the packing that joins the leaves of each type."""
        leaves, structure = jax.tree.flatten(tree)
        groups = collections.defaultdict(list)
        # XLA hands cuBLAS a leaf where it lies, and cuBLAS fails on one that is misaligned. In
        # this order, each leaf starts at a multiple of any small power of two that its size is.
        for index in sorted(
            range(len(leaves)), key=lambda k: -math.gcd(leaves[k].size, _ALIGNMENT)
        ):
            groups[leaves[index].dtype].append(index)
        return cls(structure, tuple(x.shape for x in leaves), tuple(map(tuple, groups.values())))

    def pack(self, tree: Any, library: ModuleType = jnp) -> list[Any]:
        """Returns the packed arrays. On the host, the `library` is NumPy."""
        leaves = jax.tree.leaves(tree)
        return [library.concatenate([leaves[k].ravel() for k in group]) for group in self.groups]

    def unpack(self, arrays: list[Any]) -> Any:
        """Returns the tree."""
        leaves = {}
        for group, array in zip(self.groups, arrays, strict=True):
            end = 0
            for k in group:
                start, end = end, end + math.prod(self.shapes[k])
                leaves[k] = array[start:end].reshape(self.shapes[k])
        return jax.tree.unflatten(self.tree, [leaves[k] for k in sorted(leaves)])
