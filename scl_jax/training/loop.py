"""The host loop: it calls the compiled steps, and logs, validates and saves between them."""

import contextlib
import dataclasses
import itertools
import logging
import signal
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import numpy as np
from tqdm.auto import tqdm
from tqdm.contrib.logging import logging_redirect_tqdm

from scl_jax.data.feeds import Feed
from scl_jax.runtime.memory import Trimmer
from scl_jax.storage.checkpoints import Progress
from scl_jax.tasks.task import Callback, Metrics, Variables
from scl_jax.training.runs import Run
from scl_jax.training.steps import MAX_STEPS_PER_CALL, SKIPPED, Stepper

_SECONDS_PER_CALL = 2.0  # Long enough to hide the host, short enough to heed Ctrl-C.
_SECONDS_PER_LINE = 60.0  # Where there is no terminal for a progress bar.
_LEAST_LOSS_SCALE = 1.0  # Each overflow halves the scale, from 32,768.

logger = logging.getLogger(__name__)


class Interrupted(KeyboardInterrupt):
    """Training stopped on a signal, after saving."""

    def __init__(self, step: int, signal_number: int) -> None:
        super().__init__(f"Stopped and saved at step {step}. The same command resumes.")
        self.signal_number = signal_number


@dataclasses.dataclass(frozen=True)
class Schedule:
    """A run's length and intervals, in steps."""

    steps: int
    batch_size: int
    log_every: int
    eval_every: int
    checkpoint_every: int

    def next_stop(self, step: int) -> int:
        """Returns the next step at which the host has something to do."""
        intervals = (self.log_every, self.eval_every, self.checkpoint_every)
        return min(self.steps, *(step + every - step % every for every in intervals))


@dataclasses.dataclass
class Loop:
    """Trains runs to the end of a schedule.

    Attributes:
      validate: Returns the task's report on the validation split.
    """

    stepper: Stepper
    feed: Feed
    schedule: Schedule
    validate: Callable[[Variables], Metrics]
    callbacks: Sequence[Callback] = ()

    def train(self, runs: Sequence[Run]) -> None:
        """Advances the runs together. Any that resumed from an earlier step catch up first."""
        schedule, devices = self.schedule, self.stepper.devices
        for run in runs:
            run.criterion = self.stepper.task.criterion
            if run.must_validate_start:
                found = self._validate(run, f"seed {run.seed}, " * (len(runs) > 1))
                run.save()  # First, so that no restart can repeat the row.
                run.write({}, *found)
            if run.progress.step == schedule.steps:
                self._end_early(run)
        step = min(run.progress.step for run in runs)
        clock, per_call, compiled = time.monotonic(), 1, set()
        trim = Trimmer()
        trim()  # Of what loading the data has left.
        with _noting_signals() as signals, _progress_bar(step, schedule.steps) as show:
            while step < schedule.steps:
                active = [run for run in runs if run.progress.step == step]
                ahead = [run.progress.step for run in runs if run.progress.step > step]
                stop = min([schedule.next_stop(step), *ahead])
                count = min(per_call, stop - step)
                started = time.monotonic()
                self._advance(active, step, count)
                trim()
                step, now = step + count, time.monotonic()
                for run in active:
                    run.progress.seconds += now - clock
                    if len(active) in compiled:
                        run.progress.timed_steps += count
                        run.progress.timed_seconds += now - started
                compiled.add(len(active))
                # Hosts must agree on the count, so it changes only by shared decisions.
                if devices.any(now - started > 2 * _SECONDS_PER_CALL):
                    per_call = max(count // 2, 1)
                elif not devices.any(now - started > _SECONDS_PER_CALL / 2):
                    per_call = min(max(per_call, 2 * count), MAX_STEPS_PER_CALL)
                clock = now
                show(step, active[0].progress)
                is_stopping = devices.any(bool(signals))
                if step == stop or is_stopping:
                    for run in active:
                        self._pause(run, is_stopping, label=f"seed {run.seed}, " * (len(runs) > 1))
                if is_stopping:
                    raise Interrupted(step, signals[0] if signals else signal.SIGTERM)
        for run in runs:
            run.progress.seconds += time.monotonic() - clock

    def _advance(self, runs: Sequence[Run], step: int, count: int) -> None:
        feed, size = self.feed, self.schedule.batch_size
        states, parts = [run.state for run in runs], []
        if feed.resident is not None:
            rows = np.stack([feed.order(run.seed, step, count, size, feed.count) for run in runs])
            data = feed.for_training(size, self.stepper.micro_batches)
            states, metrics = self.stepper.on_resident(states, data, rows)
            parts.append(metrics)
        else:
            for run in runs:
                run.batches = run.batches or feed.stream(run.seed, step, self.schedule.steps, size)
            streams = [run.batches for run in runs if run.batches]
            for now, batches in enumerate(
                itertools.islice(zip(*streams, strict=True), count), step
            ):
                states, metrics = self.stepper.on_batches(states, list(batches), now)
                parts.append(metrics)
                jax.block_until_ready(parts[-2:-1])  # Never more than a step ahead.
        history = {key: np.concatenate([part[key] for part in parts])[:count] for key in parts[0]}
        for index, (run, state) in enumerate(zip(runs, states, strict=True)):
            own = {key: values[:, index] for key, values in history.items()}
            is_finite = np.isfinite(own["loss"])
            if self.stepper.scale_loss:  # In float16, only a long run of overflows is the end.
                if own[SKIPPED].any() and state.loss_scale.scale < _LEAST_LOSS_SCALE:
                    raise run.diverged(step + 1 + int(own[SKIPPED].argmax()))
                own = {key: x if key == SKIPPED else x[is_finite] for key, x in own.items()}
            elif not is_finite.all():
                raise run.diverged(step + 1 + int(is_finite.argmin()))
            run.state, run.progress.step = state, step + count
            if len(own["loss"]):
                run.progress.loss = float(own["loss"][-1])
            run.window.append(own)

    def _pause(self, run: Run, is_stopping: bool, label: str) -> None:
        schedule, step = self.schedule, run.progress.step
        windows = {key: np.concatenate([part[key] for part in run.window]) for key in run.window[0]}
        means = {key: values.mean() for key, values in windows.items() if len(values)}
        run.window.clear()
        is_last = step == schedule.steps
        must_save = is_last or is_stopping or step % schedule.checkpoint_every == 0
        must_validate = is_last or step % schedule.eval_every == 0
        run.write(means, *(self._validate(run, label) if must_validate else ()))
        if must_save or run.progress.best_step == step:
            run.save()

    def _end_early(self, run: Run) -> None:
        """A run that was shortened to where it stopped has not validated its last step."""
        step = run.progress.step
        if run.progress.best_step != step:
            found = self._validate(run, "")
            if run.progress.best_step == step:
                run.write({}, *found)
                run.save()

    def _validate(self, run: Run, label: str) -> tuple[Metrics, dict[str, float]]:
        """Returns the report, and the callbacks' numbers."""
        step, variables = run.progress.step, run.weights()
        report = self.validate(variables)
        is_best = run.weigh(report)
        line = f"{label}step {step:,}: validation {run.criterion} {report[run.criterion]:.2%}"
        logger.info(line + " (best)" * is_best)
        numbers = (callback(step, variables) for callback in self.callbacks)
        return report, {key: float(x) for own in numbers for key, x in own.items()}


@contextlib.contextmanager
def _noting_signals() -> Iterator[list[int]]:
    """Notes SIGTERM and Ctrl-C for the loop to act on. A second Ctrl-C stops at once."""
    noted: list[int] = []

    def note(number: int, frame: Any) -> None:
        if number == signal.SIGINT and number in noted:
            raise KeyboardInterrupt
        noted.append(number)

    with contextlib.ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                stack.callback(signal.signal, number, signal.signal(number, note))
        yield noted


@contextlib.contextmanager
def _progress_bar(start: int, steps: int) -> Iterator[Callable[[int, Progress], None]]:
    """Shows the time remaining: in a bar on a terminal, and otherwise in a line a minute."""
    last_line = time.monotonic() - _SECONDS_PER_LINE

    def show(step: int, progress: Progress) -> None:
        nonlocal last_line
        loss = "no loss yet" if progress.loss is None else f"loss {progress.loss:.3f}"
        bar.set_postfix_str(loss, refresh=False)
        bar.update(step - bar.n)
        if (
            bar.disable
            and progress.timed_steps
            and time.monotonic() > last_line + _SECONDS_PER_LINE
        ):
            last_line = time.monotonic()
            left = tqdm.format_interval(
                (steps - step) * progress.timed_seconds / progress.timed_steps
            )
            logger.info(f"step {step:,} of {steps:,}: {loss}, {left} remaining")

    package = logging.getLogger("scl_jax")
    with (
        tqdm(desc="Training", initial=start, total=steps, unit=" steps", disable=None) as bar,
        logging_redirect_tqdm([package] if package.handlers and not bar.disable else []),
    ):
        yield show
