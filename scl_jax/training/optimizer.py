"""From the `train` settings to an Optax optimiser."""

from typing import Any

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array

from scl_jax.models.registry import OPTIMIZERS
from scl_jax.settings import TrainSettings
from scl_jax.training.soap import scale_by_soap


def learning_rate(train: TrainSettings, steps: int) -> optax.Schedule:
    """Rises over `warmup_steps`, holds, and falls to zero over the last `cooldown` of the run."""

    def schedule(step: Array) -> Array:
        rising = (step + 1) / (train.warmup_steps + 1)
        falling = (steps - step) / max(train.cooldown * steps, 1)
        return train.learning_rate * jnp.minimum(jnp.minimum(rising, falling), 1)

    return schedule


def make_optimizer(
    train: TrainSettings, steps: int, steps_per_epoch: float = 1.0, for_accelerator: bool = False
) -> optax.GradientTransformation:
    """Returns the optimiser. `adam` and `len_sgd` add the decay first; the others decouple it.

    `for_accelerator` is that of `scale_by_soap`.
    """

    def decayed(params: optax.Params) -> optax.Params:
        return jax.tree.map_with_path(
            lambda path, _: train.decay_all or path[-1].key == "kernel", params
        )

    clip = optax.clip_by_global_norm(train.clip_norm) if train.clip_norm else optax.identity()
    rate = learning_rate(train, steps)
    if train.optimizer in OPTIMIZERS:
        return optax.chain(clip, OPTIMIZERS[train.optimizer](rate))
    if train.optimizer == "len_sgd":
        return optax.chain(clip, _len_sgd(rate, train.weight_decay, decayed, steps_per_epoch))
    decay = optax.add_decayed_weights(train.weight_decay, decayed)
    descend = optax.scale_by_learning_rate(rate)
    if train.optimizer == "adam":
        return optax.chain(clip, decay, optax.scale_by_adam(), descend)
    if train.optimizer == "soap":
        scale = scale_by_soap(refresh_every=train.refresh_every, for_accelerator=for_accelerator)
    elif train.optimizer == "radam":
        scale = optax.scale_by_radam()
    else:
        scale = optax.scale_by_adam()
    return optax.chain(clip, scale, decay, descend)


def _len_sgd(
    rate: optax.Schedule, decay: float, mask: Any, steps_per_epoch: float
) -> optax.GradientTransformation:
    """LEN's SGD: a fifth of the rate every ten epochs, and other constants from the second cut."""

    def cuts(step: Array) -> Array:
        return step // (10 * steps_per_epoch)

    def cut_rate(step: Array) -> Array:
        return jnp.asarray(rate(step)) * 0.2 ** cuts(step)

    def sgd(rate: Any, momentum: Any, decay: Any) -> optax.GradientTransformation:
        return optax.chain(optax.add_decayed_weights(decay, mask), optax.sgd(rate, momentum))

    return optax.inject_hyperparams(sgd)(
        rate=cut_rate,
        momentum=lambda step: jnp.where(cuts(step) < 2, 0.8, 0.9),
        decay=lambda step: jnp.where(cuts(step) < 2, decay, 0.2 * cut_rate(step)),
    )
