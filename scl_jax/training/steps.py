"""One training step, and the compiled calls that run it on the devices."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import flax.struct
import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax.training.dynamic_scale import DynamicScale
from jaxtyping import Array, Integer

from scl_jax.data.patches import NUMBERS, PatchTables, as_pixels, sized_tables, take
from scl_jax.data.split import Batch
from scl_jax.runtime import machine
from scl_jax.runtime.devices import AXIS, Devices
from scl_jax.tasks.task import Metrics, Task, Variables
from scl_jax.training import soap
from scl_jax.training.freezing import Frozen
from scl_jax.training.gradients import Loss, all_finite, differentiate, next_scale
from scl_jax.training.queueing import Queue

MAX_STEPS_PER_CALL = 128
SKIPPED = "skipped"  # A metric in float16: 1 for a step that overflowed.
_OVER = "over capacity"  # Above 0 for a step whose batch had too many patches.
_INIT_STREAM, _STEP_STREAM = 0, 2  # Stream 1 shuffles.


class State(flax.struct.PyTreeNode):
    """All that a run carries from step to step. Its randomness comes from seed and step."""

    seed: Integer[Array, ""]
    step: Integer[Array, ""]
    variables: Variables
    optimizer: optax.OptState
    loss_scale: DynamicScale


class Stepper:
    """Compiles a task's step for some devices.

    Its calls take a list of states, one for each seed, which advance together under `vmap`.

    Args:
      task: Under `pmap`, its model must average any batch statistics over `AXIS`.
      optimizer: Updates the `params` collection.
      devices: Where to run.
      steps: The length of the run.
      use_pmap: Split each batch with `pmap`, and not by sharding under `jit`.
      scale_loss: Guard float16 gradients with a dynamic loss scale.
      micro_batches: Take each batch in this many parts, and add up their gradients.
      refresh_every: For a SOAP that leaves its refreshes to the caller, their interval.
      frozen: The parts that no step changes.
    """

    def __init__(
        self,
        task: Task,
        optimizer: optax.GradientTransformation,
        devices: Devices,
        steps: int,
        use_pmap: bool = False,
        scale_loss: bool = False,
        micro_batches: int = 1,
        refresh_every: int | None = None,
        frozen: Frozen | None = None,
    ) -> None:
        self.task, self.optimizer, self.devices, self.steps = task, optimizer, devices, steps
        self.axis, self.scale_loss = AXIS if use_pmap else None, scale_loss
        self.micro_batches, self.refresh_every = micro_batches, refresh_every
        self.frozen = frozen or Frozen()
        self._init = machine.jit(self._new_state, brief=True, out_shardings=devices.replicated)
        self._one = self.compile(self._one_step)
        self._on_rows = jax.jit(self._step_on_rows)  # Traced once, for all its uses.
        self._refresh = machine.jit(soap.refresh, out_shardings=devices.replicated)
        self._queues: dict[int, Queue] = {}

    def init(self, seed: int, example: Batch) -> State:
        """Returns the state at step 0, given the shapes of a batch."""
        blank = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), example)
        return self._init(np.int32(seed), blank)

    def on_resident(
        self, states: list[State], data: Batch, rows: Integer[np.ndarray, "seed steps batch"]
    ) -> tuple[list[State], Metrics]:
        """Runs up to `MAX_STEPS_PER_CALL` steps. Each metric is (steps or more, seed).

        A batch with too many patches spoils its step, but the host does not wait to find out.
        If there was one, it runs the steps again, and gives that batch to the model as pixels.
        """
        first, steps, padded = int(states[0].step) + 1, rows.shape[1], _padded(rows)
        refreshes = [self._is_refresh_due(step) for step in range(first, first + steps)]
        queue = self.queue(states, data, padded)
        later, metrics = queue.run(states, [data] * steps, padded, refreshes)
        if (is_over := metrics.pop(_OVER)[:steps].any(axis=1)).any():
            each = [as_pixels(data) if is_too_full else data for is_too_full in is_over]
            later, metrics = queue.run(states, each, padded, refreshes)
            del metrics[_OVER]
        return later, metrics

    def on_batches(
        self, states: list[State], batches: list[Batch], step: int | None = None
    ) -> tuple[list[State], Metrics]:
        """Runs one step, on a batch for each seed. Each metric is (1, seed).

        `step` is that of the states. Giving it saves waiting for the device to tell.
        """
        if self.refresh_every and step is None:
            step = int(states[0].step)
        states, metrics = self._one(states, batches)
        if step is not None and self._is_refresh_due(step + 1):
            states = self._refresh(states)
        return states, metrics

    def queue(self, states: list[State], data: Batch, rows: np.ndarray) -> Queue:
        """Returns the programs with which `on_resident` runs."""
        if len(states) not in self._queues:
            history = jax.eval_shape(self._new_history, states, data, rows)
            queue = Queue(self._recorded_step, states, history, self.devices, self.compile)
            self._queues[len(states)] = queue
        return self._queues[len(states)]

    def convolves(self, state: State, batch: Batch) -> bool:
        """Returns whether the model has one of XLA's convolutions."""
        arguments = state.variables, batch, jax.random.key(0), jnp.float32(0)
        return _convolves(jax.jit(self.task.loss).trace(*arguments).jaxpr)

    def step(
        self, state: State, batch: Batch, tables: PatchTables | None = None
    ) -> tuple[State, Metrics]:
        """Augments a batch, and takes one step of the optimiser on it, or on its patches."""
        key = jax.random.fold_in(jax.random.key(state.seed), _STEP_STREAM)
        key, progress = jax.random.fold_in(key, state.step), state.step / self.steps
        loss, batch, model_key = self._loss_on(batch, key, progress, tables)
        scale = state.loss_scale.scale if self.scale_loss else None
        gradients, metrics, changed = self._average(
            differentiate(loss, state.variables, batch, model_key, self.micro_batches, scale)
        )
        with jax.named_scope("optimizer"):
            params = state.variables["params"]
            updates, optimizer = self.optimizer.update(gradients, state.optimizer, params)
            params = optax.apply_updates(params, updates)
            variables = {**state.variables, **changed, "params": params}
            new = self.frozen.restored(variables, state.variables), optimizer
            loss_scale = state.loss_scale
            if self.scale_loss:  # An overflow changes nothing but the scale.
                is_finite = all_finite((gradients, changed, metrics["loss"]))
                old = dict(state.variables), state.optimizer
                new = jax.tree.map(functools.partial(jnp.where, is_finite), new, old)
                loss_scale = next_scale(loss_scale, is_finite)
                metrics |= {SKIPPED: 1.0 - is_finite}
        return State(state.seed, state.step + 1, *new, loss_scale), metrics

    def forward(
        self, variables: Variables, batch: Batch, key: Array, tables: PatchTables | None = None
    ) -> tuple[Variables, Array]:
        """Runs the model as a step does. Returns what changed, and whether patches overflowed."""
        loss, batch, model_key = self._loss_on(batch, key, jnp.float32(1), tables)
        _, (metrics, changed) = loss(variables, batch, model_key)
        return self._average((changed, metrics.get(_OVER, jnp.float32(0))))

    def _loss_on(
        self, batch: Batch, key: Array, progress: Array, tables: PatchTables | None
    ) -> tuple[Loss, Batch, Array]:
        """Returns the loss, with this device's share of the augmented batch, and its key."""
        augment_key, model_key = jax.random.split(key)
        keys = jax.random.split(augment_key, len(jax.tree.leaves(batch)[0]))
        with jax.named_scope("batch"):
            batch = jax.vmap(self.task.augment)(*self._own_share((keys, batch)))
        if self.axis:
            model_key = jax.random.fold_in(model_key, jax.lax.axis_index(self.axis))
        loss = self.frozen.within(functools.partial(self.task.loss, progress=progress))
        return self._on_patches(loss, tables) if tables else loss, batch, model_key

    def _is_refresh_due(self, step: int) -> bool:
        return self.refresh_every is not None and soap.is_due(step, self.refresh_every)

    def _new_state(self, seed: Array, batch: Batch) -> State:
        variables = self.task.init(jax.random.fold_in(jax.random.key(seed), _INIT_STREAM), batch)
        loss_scale = DynamicScale(fin_steps=jnp.int32(0), scale=jnp.float32(2**15))
        optimizer = self.optimizer.init(variables["params"])
        return State(seed, jnp.int32(0), variables, optimizer, loss_scale)

    def _one_step(
        self, states: list[State], batches: list[Batch], tables: PatchTables | None = None
    ) -> tuple[list[State], Metrics]:
        step = functools.partial(self.step, tables=tables)
        if len(states) == 1:
            state, metrics = step(states[0], batches[0])
            return [state], jax.tree.map(lambda x: x[None, None], metrics)
        stacked, metrics = jax.vmap(step)(_stack(states), _stack(batches))
        states = [jax.tree.map(lambda x, k=k: x[k], stacked) for k in range(len(states))]
        return states, jax.tree.map(lambda x: x[None], metrics)

    def _step_on_rows(
        self, states: list[State], data: Batch, rows: Integer[Array, "seed batch"]
    ) -> tuple[list[State], Metrics]:
        with jax.named_scope("batch"):
            batches = [take(data, own) for own in rows]
        states, metrics = self._one_step(states, batches, sized_tables(data))
        return states, {_OVER: jnp.zeros((1, len(states)))} | metrics

    def _new_history(self, states: list[State], data: Batch, rows: Array) -> Metrics:
        """A step under `pmap` can be traced only where the axis has a name."""
        axes = [(self.axis, self.devices.count)] if self.axis else []
        trace = jax.make_jaxpr(self._on_rows, axis_env=axes, return_shape=True)
        _, (_, shapes) = trace(states, data, rows[:, 0])
        return {key: jnp.zeros((rows.shape[1], len(states))) for key in shapes}

    def _recorded_step(
        self, index: Array, carry: tuple[list[State], Metrics], data: Batch, rows: Array
    ) -> tuple[list[State], Metrics]:
        states, metrics = self._on_rows(carry[0], data, rows[:, index])
        return states, {key: x.at[index].set(metrics[key][0]) for key, x in carry[1].items()}

    def compile(self, function: Callable[..., Any], **options: Any) -> Callable[..., Any]:
        """Compiles for the devices. The `options` are those of `jit`, and change no result."""
        if not self.axis:
            return machine.jit(function, out_shardings=self.devices.replicated, **options)
        mapped = jax.pmap(
            lambda _, arguments: function(*arguments),
            self.axis,
            in_axes=(0, None),
            out_axes=None,
            devices=self.devices.all,
        )
        return lambda *arguments: self.devices.replicate(
            mapped(np.arange(self.devices.count), self.devices.replicate(arguments))
        )

    def _on_patches(self, loss: Loss, tables: PatchTables) -> Loss:
        """Returns a loss that first finds the patches of each device's problems."""

        def with_patches(variables: Variables, batch: Batch, key: Array) -> Any:
            patches, is_over = tables.select(batch[NUMBERS], 1 if self.axis else self.devices.count)
            value, (metrics, changed) = loss(variables, batch | {"patches": patches}, key)
            return value, (metrics | {_OVER: is_over.astype(jnp.float32)}, changed)

        return with_patches

    def _own_share(self, tree: Any) -> Any:
        if not self.axis:
            return jax.lax.with_sharding_constraint(tree, self.devices.by_row)
        index = jax.lax.axis_index(self.axis)
        return jax.tree.map(lambda x: x.reshape(self.devices.count, -1, *x.shape[1:])[index], tree)

    def _average(self, tree: Any) -> Any:
        return jax.lax.pmean(tree, self.axis) if self.axis else tree


def _padded(rows: Integer[np.ndarray, "seed steps batch"]) -> np.ndarray:
    return np.pad(rows, ((0, 0), (0, MAX_STEPS_PER_CALL - rows.shape[1]), (0, 0)))


def _stack(trees: Sequence[Any]) -> Any:
    return jax.tree.map(lambda *leaves: jnp.stack(leaves), *trees)


def _convolves(jaxpr: Any) -> bool:
    return any(
        equation.primitive.name == "conv_general_dilated"
        or any(_convolves(x) for x in equation.params.values() if hasattr(x, "eqns"))
        for equation in jaxpr.eqns
    )
