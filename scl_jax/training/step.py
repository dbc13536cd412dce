"""One training step, as a pure function of a state and a batch."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import flax.struct
import jax
import jax.numpy as jnp
import optax
from einops import rearrange
from flax.training.dynamic_scale import DynamicScale
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Bool, Float, Key

from scl_jax.data.patches import NUMBERS, PatchTables
from scl_jax.data.split import Batch
from scl_jax.runtime.devices import AXIS, Devices
from scl_jax.tasks.task import Metrics, Task, Variables
from scl_jax.training.finetuning import Frozen

Loss = Callable[[Variables, Batch, Key[Array, ""]], tuple[Array, tuple[Metrics, Variables]]]

SKIPPED = "skipped"  # A metric in float16. It is 1 for a step that overflowed.
OVER_CAPACITY = "over capacity"  # It is above 0 for a step whose batch had too many patches.
_INIT_STREAM, _STEP_STREAM = 0, 2  # Streams of a seed's random numbers. Stream 1 shuffles.
_FIRST_LOSS_SCALE = 2**15


class State(flax.struct.PyTreeNode):
    """All that a run carries from step to step.

    Its randomness comes from `seed` and `step`. They are one integer each, or one for each seed
    while several states are stacked.
    """

    seed: Array
    step: Array
    variables: Variables
    optimizer: optax.OptState
    loss_scale: DynamicScale


@dataclasses.dataclass(frozen=True, eq=False)
class Step:
    """Augments a batch, differentiates the task's loss on it, and updates the parameters.

    Attributes:
      task: Under `pmap`, its model must average any batch statistics over `AXIS`.
      optimizer: Updates the `params` collection.
      devices: They share each batch.
      steps: The length of the run.
      use_pmap: Whether `pmap` splits each batch. Otherwise it is sharded under `jit`.
      scale_loss: Whether a dynamic loss scale guards the gradients, as float16 needs.
      micro_batches: Each batch is taken in this many parts, whose gradients are averaged.
      frozen: The parts that no step changes.
    """

    task: Task
    optimizer: optax.GradientTransformation
    devices: Devices
    steps: int
    use_pmap: bool
    scale_loss: bool
    micro_batches: int
    frozen: Frozen

    def init(self, seed: Array, batch: Batch) -> State:
        """Returns the state at step 0."""
        variables = self.task.init(jax.random.fold_in(jax.random.key(seed), _INIT_STREAM), batch)
        loss_scale = DynamicScale(fin_steps=jnp.int32(0), scale=jnp.float32(_FIRST_LOSS_SCALE))
        optimizer = self.optimizer.init(variables["params"])
        return State(seed, jnp.int32(0), variables, optimizer, loss_scale)

    def __call__(
        self, state: State, batch: Batch, tables: PatchTables | None = None
    ) -> tuple[State, Metrics]:
        """Returns the next state and the metrics. Given `tables`, the model takes patches."""
        key = jax.random.fold_in(jax.random.key(state.seed), _STEP_STREAM)
        batch, key = self._augmented(batch, jax.random.fold_in(key, state.step))
        loss = self._loss(state.step / self.steps, tables)
        scale = state.loss_scale.scale if self.scale_loss else None
        gradients, metrics, changed = self._mean_over_devices(
            differentiate(loss, state.variables, batch, key, self.micro_batches, scale)
        )
        with jax.named_scope("optimizer"):
            new = self._updated(state, gradients, changed)
            if self.scale_loss:
                is_finite = all_finite((gradients, changed, metrics["loss"]))
                new = _undo_overflow(state, new, is_finite)
                metrics |= {SKIPPED: 1.0 - is_finite}
        return new, metrics

    def forward(
        self, variables: Variables, batch: Batch, key: Array, tables: PatchTables | None = None
    ) -> tuple[Variables, Array]:
        """Runs the model as a step does. Returns what changed, and the metric `OVER_CAPACITY`."""
        batch, key = self._augmented(batch, key)
        _, (metrics, changed) = self._loss(jnp.float32(1), tables)(variables, batch, key)
        return self._mean_over_devices((changed, metrics.get(OVER_CAPACITY, jnp.float32(0))))

    def _augmented(self, batch: Batch, key: Array) -> tuple[Batch, Array]:
        """Returns this device's share of the augmented batch, and a key for the model."""
        augment_key, model_key = jax.random.split(key)
        keys = jax.random.split(augment_key, len(jax.tree.leaves(batch)[0]))
        with jax.named_scope("batch"):
            batch = jax.vmap(self.task.augment)(*self._own_share((keys, batch)))
        if self.use_pmap:
            model_key = jax.random.fold_in(model_key, jax.lax.axis_index(AXIS))
        return batch, model_key

    def _loss(self, progress: Array, tables: PatchTables | None) -> Loss:
        loss = self.frozen.within(functools.partial(self.task.loss, progress=progress))
        if tables is None:
            return loss

        def on_patches(variables: Variables, batch: Batch, key: Array) -> Any:
            groups = 1 if self.use_pmap else self.devices.count  # Each device has its own patches.
            patches, is_over = tables.select(batch[NUMBERS], groups)
            value, (metrics, changed) = loss(variables, batch | {"patches": patches}, key)
            return value, (metrics | {OVER_CAPACITY: is_over.astype(jnp.float32)}, changed)

        return on_patches

    def _updated(self, state: State, gradients: optax.Updates, changed: Variables) -> State:
        params = state.variables["params"]
        updates, optimizer = self.optimizer.update(gradients, state.optimizer, params)
        trained = {**state.variables, **changed, "params": optax.apply_updates(params, updates)}
        variables = self.frozen.restored(trained, state.variables)
        return state.replace(step=state.step + 1, variables=variables, optimizer=optimizer)

    def _own_share(self, tree: Any) -> Any:
        if not self.use_pmap:
            return jax.lax.with_sharding_constraint(tree, self.devices.by_row)
        index = jax.lax.axis_index(AXIS)
        return jax.tree.map(lambda x: x.reshape(self.devices.count, -1, *x.shape[1:])[index], tree)

    def _mean_over_devices(self, tree: Any) -> Any:
        return jax.lax.pmean(tree, AXIS) if self.use_pmap else tree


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
            scaled_value = value if scale is None else value * scale
            return scaled_value, ({"loss": value, **metrics}, changed)

        gradients, (metrics, changed) = jax.grad(scaled, has_aux=True)(params)
        if scale is not None:
            # This takes one kernel on a GPU, and not one for each array.
            flat, unravel = ravel_pytree(gradients)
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
    """Halves the loss scale after an overflow, and doubles it after many steps without one.

    Flax applies this rule only within `DynamicScale.value_and_grad`, which takes a batch whole.
    """
    has_lasted = old.fin_steps >= old.growth_interval
    if_finite = jnp.where(has_lasted, old.scale * old.growth_factor, old.scale)
    scale = jnp.where(is_finite, if_finite, old.scale * old.backoff_factor)
    fin_steps = jnp.where(is_finite & ~has_lasted, old.fin_steps + 1, 0)
    return dataclasses.replace(old, scale=scale, fin_steps=fin_steps)  # type: ignore[arg-type]


def _undo_overflow(old: State, new: State, is_finite: Bool[Array, ""]) -> State:
    """A step that overflowed changes nothing but the step's number and the loss scale."""
    variables, optimizer = jax.tree.map(
        functools.partial(jnp.where, is_finite),
        (new.variables, new.optimizer),
        (dict(old.variables), old.optimizer),
    )
    loss_scale = next_scale(old.loss_scale, is_finite)
    return new.replace(variables=variables, optimizer=optimizer, loss_scale=loss_scale)
