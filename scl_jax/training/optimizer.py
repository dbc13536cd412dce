"""From the `train` settings to an Optax optimiser."""

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array
from ml_collections import ConfigDict

from scl_jax.training.soap import scale_by_soap


def learning_rate(train: ConfigDict, steps: int) -> optax.Schedule:
    """Rises over `warmup_steps`, holds, and falls to zero over the last `cooldown` of the run."""

    def schedule(step: Array) -> Array:
        rising = (step + 1) / (train.warmup_steps + 1)
        falling = (steps - step) / max(train.cooldown * steps, 1)
        return train.learning_rate * jnp.minimum(jnp.minimum(rising, falling), 1)

    return schedule


def make_optimizer(train: ConfigDict, steps: int) -> optax.GradientTransformation:
    """Returns AdamW or SOAP, with decoupled weight decay."""

    def decayed(params: optax.Params) -> optax.Params:
        return jax.tree.map_with_path(
            lambda path, _: train.decay_all or path[-1].key == "kernel", params
        )

    return optax.chain(
        optax.clip_by_global_norm(train.clip_norm) if train.clip_norm else optax.identity(),
        scale_by_soap() if train.optimizer == "soap" else optax.scale_by_adam(),
        optax.add_decayed_weights(train.weight_decay, decayed),
        optax.scale_by_learning_rate(learning_rate(train, steps)),
    )
