"""Builds the step from a run's settings, and compiles it for the devices and the seeds."""

import functools
import math
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Integer

from scl_jax.core.errors import UserError
from scl_jax.data.patches import PatchTables, as_pixels, sized_tables, take
from scl_jax.data.split import Batch
from scl_jax.models.protocols import PRETRAINED, HasPretrainedStage
from scl_jax.models.registry import build, find_model
from scl_jax.runtime import machine
from scl_jax.runtime.devices import AXIS, Devices
from scl_jax.settings import Settings
from scl_jax.storage.weights import find_weights
from scl_jax.tasks.registry import task_for
from scl_jax.tasks.task import Metrics, Variables
from scl_jax.training import encoders, soap
from scl_jax.training.finetuning import Frozen
from scl_jax.training.optimizer import make_optimizer
from scl_jax.training.queueing import Queue
from scl_jax.training.step import OVER_CAPACITY, State, Step

MAX_STEPS_PER_CALL = 512


class Stepper:
    """The compiled calls that take steps.

    Each takes a list of states, one for each seed, which advance together under `vmap`.

    Args:
      step: The pure function to compile.
      refresh_every: The steps between refreshes, for a SOAP that leaves those to its caller.
    """

    def __init__(self, step: Step, refresh_every: int | None = None) -> None:
        self.step, self.task, self.devices = step, step.task, step.devices
        self._refresh_every = refresh_every
        replicated = self.devices.replicated
        self._init = machine.jit(step.init, brief=True, out_shardings=replicated)
        self._on_batches = self.compile(self._step_on_batches)
        self._on_rows = jax.jit(self._step_on_rows)  # It is then traced once for all its uses.
        self._refresh = machine.jit(soap.refresh, out_shardings=replicated)
        self._queues: dict[int, Queue] = {}  # By the number of seeds.

    def init(self, seed: int, example: Batch) -> State:
        """Returns the state at step 0, given the shapes of a batch."""
        blank = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), example)
        return self._init(np.int32(seed), blank)

    def on_batches(
        self, states: list[State], batches: list[Batch], step: int | None = None
    ) -> tuple[list[State], Metrics]:
        """Takes one step, on a batch for each seed. Each metric has the shape (1, seed).

        `step` is that of the states. Giving it saves waiting for the device to tell.
        """
        if self._refresh_every and step is None:
            step = int(states[0].step)
        states, metrics = self._on_batches(states, batches)
        if step is not None and self._is_refresh_due(step + 1):
            states = self._refresh(states)
        return states, metrics

    def on_resident(
        self, states: list[State], data: Batch, rows: Integer[np.ndarray, "seed steps batch"]
    ) -> tuple[list[State], Metrics]:
        """Takes up to `MAX_STEPS_PER_CALL` steps, on rows of a split that the devices hold.

        Each metric has the shape (steps, seed).

        A batch with too many patches spoils its step, but the host does not wait to find out.
        If there was one, it takes the steps again, and gives that batch to the model as pixels.
        """
        first, steps = int(states[0].step) + 1, rows.shape[1]
        refreshes = [self._is_refresh_due(step) for step in range(first, first + steps)]
        padded = np.pad(rows, ((0, 0), (0, MAX_STEPS_PER_CALL - steps), (0, 0)))
        queue = self.queue(states, data, padded)
        later, metrics = queue.run(states, [data] * steps, padded, refreshes)
        is_over = metrics[OVER_CAPACITY][:steps].any(axis=1)
        if is_over.any():
            each = [as_pixels(data) if is_too_full else data for is_too_full in is_over]
            later, metrics = queue.run(states, each, padded, refreshes)
        return later, {name: x[:steps] for name, x in metrics.items() if name != OVER_CAPACITY}

    def queue(self, states: list[State], data: Batch, rows: np.ndarray) -> Queue:
        """Returns the programs with which `on_resident` runs."""
        if len(states) not in self._queues:
            history = jax.eval_shape(self._new_history, states, data, rows)
            queue = Queue(self._recorded_step, states, history, self.devices, self.compile)
            self._queues[len(states)] = queue
        return self._queues[len(states)]

    def compile(self, function: Callable[..., Any], **options: Any) -> Callable[..., Any]:
        """Compiles for the devices. The `options` are those of `jit`, and change no result."""
        if not self.step.use_pmap:
            replicated, is_alone = self.devices.replicated, self.devices.count == 1
            return machine.jit(function, overlap=is_alone, out_shardings=replicated, **options)
        mapped = jax.pmap(
            lambda _, arguments: function(*arguments),
            AXIS,
            in_axes=(0, None),
            out_axes=None,
            devices=self.devices.all,
        )
        return lambda *arguments: self.devices.replicate(
            mapped(np.arange(self.devices.count), self.devices.replicate(arguments))
        )

    def convolves(self, state: State, batch: Batch) -> bool:
        """Returns whether the model has one of XLA's convolutions."""
        arguments = state.variables, batch, jax.random.key(0), jnp.float32(0)
        return _convolves(jax.jit(self.task.loss).trace(*arguments).jaxpr)

    def _is_refresh_due(self, step: int) -> bool:
        return self._refresh_every is not None and soap.is_due(step, self._refresh_every)

    def _step_on_batches(
        self, states: list[State], batches: list[Batch], tables: PatchTables | None = None
    ) -> tuple[list[State], Metrics]:
        step = functools.partial(self.step, tables=tables)
        if len(states) == 1:
            state, metrics = step(states[0], batches[0])
            states = [state]
        else:
            stacked, metrics = jax.vmap(step)(_stack(states), _stack(batches))
            states = [jax.tree.map(operator.itemgetter(k), stacked) for k in range(len(states))]
        return states, jax.tree.map(lambda x: x.reshape(1, len(states)), metrics)

    def _step_on_rows(
        self, states: list[State], data: Batch, rows: Integer[Array, "seed batch"]
    ) -> tuple[list[State], Metrics]:
        with jax.named_scope("batch"):
            batches = [take(data, own) for own in rows]
        states, metrics = self._step_on_batches(states, batches, sized_tables(data))
        return states, {OVER_CAPACITY: jnp.zeros((1, len(states)))} | metrics

    def _new_history(self, states: list[State], data: Batch, rows: Array) -> Metrics:
        """Returns room for the metrics of all the steps in a call."""
        # A step under `pmap` can be traced only where the axis has a name.
        axes = [(AXIS, self.devices.count)] if self.step.use_pmap else []
        trace = jax.make_jaxpr(self._on_rows, axis_env=axes, return_shape=True)
        _, (_, metrics) = trace(states, data, rows[:, 0])
        return {name: jnp.zeros((rows.shape[1], len(states))) for name in metrics}

    def _recorded_step(
        self, index: Array, states: list[State], history: Metrics, data: Batch, rows: Array
    ) -> tuple[list[State], Metrics]:
        states, metrics = self._on_rows(states, data, rows[:, index])
        return states, {name: x.at[index].set(metrics[name][0]) for name, x in history.items()}


def _stack(trees: Sequence[Any]) -> Any:
    return jax.tree.map(lambda *leaves: jnp.stack(leaves), *trees)


def _convolves(jaxpr: Any) -> bool:
    return any(
        equation.primitive.name == "conv_general_dilated"
        or any(_convolves(x) for x in equation.params.values() if hasattr(x, "eqns"))
        for equation in jaxpr.eqns
    )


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
        encoder=encoders.form_for_pixels(config, devices, precision, has_patches),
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
