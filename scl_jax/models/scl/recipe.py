"""Our recipe for the authors' network: its settings, its first weights and a joint step.

None of it changes the network. The authors' scorer has separate weights for each feature, so it
must learn 80 times over which relation outputs count for a candidate. Here it starts alike for
all features, and what one of them teaches it reaches the others at once.
"""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from einops import reduce, repeat
from flax.traverse_util import flatten_dict, unflatten_dict
from jaxtyping import Array, Float, Key

# What does not depend on the run's length, or on its layouts.
SCL_METHOD: dict[str, Any] = {
    "model.start": "tiled",
    "model.joint_step": True,
    "train.optimizer": "soap",
    "train.learning_rate": 0.003,
    "train.warmup_steps": 50,
    "train.cooldown": 0.6,
    "train.weight_decay": 0.1,
    "train.decay_all": False,
    "train.clip_norm": 1.0,
    "train.augment": ("swap_rows", "half_turn", "mirror"),
}

SCL_RECIPE: dict[str, Any] = SCL_METHOD | {
    "data.image_size": 96,
    "train.batch_size": 128,
    "train.learning_rate": 0.004,
    "train.steps": 16_000,
    "train.first_layouts": ("Center",),
    "train.first_steps": 500,
    "train.repeat_layouts": ("2x2", "3x3", "O-IG"),
    "train.eval_every": 1000,
}

_Path = tuple[str, ...]

_FIRST_CONVOLUTION = ("encoder", "blocks_0", "kernel")
_OBJECTS = ("objects", "dense_0", "kernel")
_SCORER = ("scorer", "dense_0", "kernel")
_JOINT = ("scorer", "dense_0", "joint")  # Only the optimiser knows of it.
_OUTPUT_LAYERS = {"attributes": "dense_1", "relations": "dense_2", "scorer": "dense_1"}
_GREY_CHANNELS = 2  # Of the first convolution. The others start blind to flat areas.
_TILE_NOISE = 0.3  # It tells a head's filters apart.
_SCORER_SCALE = 0.05


def tiled_start(key: Key[Array, ""], params: Any, object_heads: int, relations: int) -> Any:
    """Returns new first weights, given the authors'. Residual blocks keep theirs."""
    flat = flatten_dict(params)
    keys = dict(zip(sorted(flat), jax.random.split(key, len(flat)), strict=True))
    for path, x in flat.items():
        if "mlp" in path or path[0] in ("objects", "scorer"):
            flat[path] = _he_normal(keys[path], path, x)
        if path[0] == "relations" and path[-3:] == ("mlp", "dense_0", "kernel"):
            flat[path] = _zero_sum(flat[path], axis=-2)  # Each unit compares panels.

    kernel = flat[_FIRST_CONVOLUTION]
    edges = _zero_sum(kernel[..., _GREY_CHANNELS:], axis=(0, 1))
    flat[_FIRST_CONVOLUTION] = kernel.at[..., _GREY_CHANNELS:].set(edges)

    locations, features = flat[_OBJECTS].shape
    tiles = _tiles(math.isqrt(locations), object_heads)
    filters = repeat(tiles, "head location -> location (head d)", d=features // object_heads)
    noise = jax.random.normal(keys[_OBJECTS], filters.shape)
    flat[_OBJECTS] = filters * (1 + _TILE_NOISE * noise)

    inputs, width = flat[_SCORER].shape
    one_head = _zero_sum(jax.random.normal(keys[_SCORER], (relations, width)), axis=0)
    flat[_SCORER] = _SCORER_SCALE * jnp.tile(one_head, (inputs // relations, 1))
    return unflatten_dict(flat)


def with_joint_step(
    optimizer: optax.GradientTransformation, relations: int
) -> optax.GradientTransformation:
    """Moves the scorer's first layer by its own step, and by one more that all heads share.

    The optimiser sees one more matrix, whose gradient is the sum of the heads' gradients.
    """

    def with_sum(tree: Any) -> Any:
        flat = flatten_dict(tree)
        flat[_JOINT] = reduce(flat[_SCORER], "(head r) unit -> r unit", "sum", r=relations)
        return unflatten_dict(flat)

    def with_zeros(tree: Any) -> Any:
        """A matrix of zeros has no weight decay, so the scorer decays just once."""
        flat = flatten_dict(tree)
        flat[_JOINT] = jnp.zeros_like(flat[_SCORER][:relations])
        return unflatten_dict(flat)

    def update(updates: Any, state: Any, params: Any = None) -> tuple[Any, Any]:
        steps, state = optimizer.update(with_sum(updates), state, with_zeros(params))
        flat = flatten_dict(steps)
        heads = len(flat[_SCORER]) // relations
        flat[_SCORER] += jnp.tile(flat.pop(_JOINT), (heads, 1))
        return unflatten_dict(flat), state

    return optax.GradientTransformation(lambda params: optimizer.init(with_zeros(params)), update)


def _he_normal(key: Key[Array, ""], path: _Path, x: Array) -> Array:
    """Keeps the size of the activations from layer to layer. PyTorch's default shrinks them."""
    if path[-1] == "bias":
        return jnp.zeros_like(x)
    gain = 1 if path[-2] == _OUTPUT_LAYERS.get(path[0]) else 2
    return math.sqrt(gain / x.shape[-2]) * jax.random.normal(key, x.shape)


def _zero_sum(x: Array, axis: int | tuple[int, ...]) -> Array:
    return x - x.mean(axis, keepdims=True)


def _tiles(side: int, heads: int) -> Float[np.ndarray, "head location"]:
    """Returns Gaussian windows of length 1: a square grid, and the whole panel for the rest."""
    across = math.isqrt(heads - 1)
    centres = [(k + 0.5) / across for k in range(across)]
    windows = [(row, column, 0.5 / across) for row in centres for column in centres]
    windows += [(0.5, 0.5, 1.0)] * (heads - len(windows))
    rows, columns = np.indices((side, side)).reshape(2, -1) / side
    tiles = np.array(
        [
            np.exp(-((rows - row) ** 2 + (columns - column) ** 2) / (2 * width**2))
            for row, column, width in windows
        ]
    )
    return (tiles / np.linalg.norm(tiles, axis=1, keepdims=True)).astype(np.float32)
