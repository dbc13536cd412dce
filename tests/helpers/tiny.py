"""A model that compiles in a moment, for tests of the trainer. It is also a user's config."""

import flax.linen as nn
import jax.numpy as jnp

from scl_jax.config import from_preset
from scl_jax.models import Outputs, Recipe, register


class Tiny(nn.Module):
    width: int = 8
    axis_name: str | None = None

    @nn.compact
    def __call__(self, panels, train=False):
        x = nn.Dense(self.width, use_bias=False)(panels.reshape(len(panels), 16, -1) / 255)
        x = nn.relu(nn.BatchNorm(not train, momentum=0.9, axis_name=self.axis_name)(x))
        order = jnp.arange(1, 9)[None, :, None]  # So that augmentation matters.
        return Outputs((x[:, 8:] * (order * x[:, :8]).mean(1, keepdims=True)).mean(-1), features=x)


register("tiny", Tiny, Recipe(image_size=8, steps=12, batch_size=8, augment=("swap_rows",)))


def get_config():
    settings = {
        "model.name": "tiny",
        "data.layouts": ("Center", "2x2"),
        "data.problems_per_layout": 25,
        "train.eval_every": 4,
        "train.log_every": 2,
    }
    return from_preset({"": settings}, "")
