"""Puts a task and an optimiser together into compiled steps that suit the devices."""

import math
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import optax

from scl_jax.core.errors import UserError
from scl_jax.models.protocols import PRETRAINED, HasEncoders, HasPretrainedStage
from scl_jax.models.registry import build, find_model
from scl_jax.runtime import machine
from scl_jax.runtime.devices import AXIS, Devices
from scl_jax.settings import Settings
from scl_jax.storage.sources import find_weights
from scl_jax.tasks.registry import task_for
from scl_jax.tasks.task import Variables
from scl_jax.training import encoder_race
from scl_jax.training.finetuning import Frozen
from scl_jax.training.optimizer import make_optimizer
from scl_jax.training.step import Step
from scl_jax.training.steps import Stepper


def make_stepper(
    config: Settings,
    devices: Devices,
    steps: int,
    steps_per_epoch: float = 1.0,
    assets: Mapping[str, Any] | None = None,
    has_patches: bool = False,
) -> Stepper:
    """Returns the compiled steps of a run, tuned for the devices.

    With `has_patches`, the model will hardly ever be given pixels.
    """
    train, use_pmap = config.train, config.machine.parallel == "pmap"
    if train.batch_size % devices.count:
        raise UserError(f"train.batch_size must be a multiple of the {devices.count} devices.")
    per_device = train.batch_size // devices.count
    if per_device % train.micro_batches:
        raise UserError(
            f"train.micro_batches must divide the {per_device} problems that a device takes, "
            f"and {train.micro_batches} does not."
        )
    if use_pmap and jax.process_count() > 1:
        raise UserError("machine.parallel=pmap is for one host. Several hosts use jit.")
    device = devices.all[0]
    precision = precision_of(config, device)
    task = task_for(
        dict(config.model),
        assets,
        train.augment,
        dtype=jnp.dtype(precision),
        encoder=_choose_encoder(config, devices, precision, has_patches),
        axis_name=AXIS if use_pmap else None,
        pretrained=_pretrained_stage(config),
    )
    refresh_every = None

    def make(share: float) -> optax.GradientTransformation:
        nonlocal refresh_every
        # The host knows when a refresh is due only for a SOAP that acts at every step.
        by_host = machine.is_accelerator(device) and share == 1 and train.optimizer == "soap"
        if by_host:
            refresh_every = train.refresh_every
        return make_optimizer(train, math.ceil(share * steps), share * steps_per_epoch, by_host)

    step = Step(
        task,
        task.optimizer(make),
        devices,
        steps,
        use_pmap,
        # This holds also for a model without the field `dtype`, which may have float16 built in.
        scale_loss=machine.choose_precision(train.precision, device) == "float16",
        micro_batches=train.micro_batches,
        frozen=Frozen.named(train.freeze),
    )
    return Stepper(step, refresh_every)


def precision_of(config: Settings, device: Any) -> str:
    """Returns the precision that a run really computes in."""
    if not find_model(config.model["name"]).takes_precision:
        return "float32"
    return machine.choose_precision(config.train.precision, device)


def _pretrained_stage(config: Settings) -> Variables | None:
    """Returns the weights of a stage that the model takes ready-made, such as a detector."""
    model = build(dict(config.model))
    if not isinstance(model, HasPretrainedStage):
        return None
    kind, source = model.pretrained_stage()
    if config.train.init_from and source.startswith("./"):
        start = find_weights(config.train.init_from)
        if source in start.model.values():  # An exported file has the stage, but not its path.
            return next(iter(start.variables[PRETRAINED].values()))
    weights = find_weights(source)
    if weights.model["name"] != kind:
        raise UserError(f"{source} holds the model {weights.model['name']}, and not a {kind}.")
    return weights.variables


def _choose_encoder(
    config: Settings, devices: Devices, precision: str, has_patches: bool = False
) -> str:
    """Returns the form of `scl`'s encoder that takes pixels. If the kernel may run, it is raced."""
    setting, device = config.machine.encoder, devices.all[0]
    is_sharded = devices.count > 1 and config.machine.parallel == "jit"
    if setting not in ("auto", "patches"):
        return machine.choose_encoder(setting, device, is_sharded)
    module = find_model(config.model["name"]).module
    has_kernel = issubclass(module, HasEncoders) and precision != "float32" and not has_patches
    if has_kernel and machine.can_run_kernel(device) and not is_sharded:
        at_once = config.train.batch_size // devices.count // config.train.micro_batches
        return encoder_race.winner(device, precision, at_once, config.data.image_size)
    return machine.choose_encoder(setting, device, devices.count > 1)
