"""Our training loop, from settings to a finished run folder for each seed."""

import collections
import contextlib
import itertools
import json
import logging
import math
import os
import signal
import statistics
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
from tqdm.auto import tqdm
from tqdm.contrib.logging import logging_redirect_tqdm

from scl_jax.core.errors import UserError
from scl_jax.data.split import Batch
from scl_jax.files.paths import local_path
from scl_jax.runtime import machine
from scl_jax.runtime.memory import Trimmer
from scl_jax.settings import Settings
from scl_jax.storage import run_files, run_folder
from scl_jax.storage.checkpoints import Progress
from scl_jax.tasks.task import Callback, Metrics
from scl_jax.training.runs import Run
from scl_jax.training.step import SKIPPED, State
from scl_jax.training.stepper import MAX_STEPS_PER_CALL
from scl_jax.training.trainer import Trainer, check_fit, claimed

_SECONDS_PER_CALL = 2.0  # This is long enough to hide the host, and short enough to heed Ctrl-C.
_GROWTH = 4  # Of the steps in a call. The first may be fast only since their data was read ahead.
_SECONDS_PER_LINE = 60.0  # Lines take the place of a progress bar where there is no terminal.
_LEAST_LOSS_SCALE = 1.0  # Each overflow halves the scale, from 32,768.


logger = logging.getLogger(__name__)


class Interrupted(KeyboardInterrupt):
    """Training stopped on a signal, after saving."""

    def __init__(self, step: int, signal_number: int) -> None:
        super().__init__(f"Stopped and saved at step {step}. The same command resumes.")
        self.signal_number = signal_number


class Loop:
    """Trains runs to the trainer's last step. It pauses to log, to validate and to save.

    Args:
      trainer: The data and the compiled steps.
      callbacks: Each is called at every validation, and returns numbers to log.
    """

    def __init__(self, trainer: Trainer, callbacks: Sequence[Callback] = ()) -> None:
        self._trainer, self._callbacks, train = trainer, callbacks, trainer.config.train
        self._log_every = train.log_every
        self._eval_every = train.eval_every or math.ceil(trainer.epoch)
        self._checkpoint_every = train.checkpoint_every or self._eval_every
        # For each seed: the metrics since its last row, and its batches if they stream.
        self._unlogged: dict[int, list[Metrics]] = collections.defaultdict(list)
        self._streams: dict[int, Iterator[Batch]] = {}

    def train(self, runs: Sequence[Run]) -> None:
        """Advances the runs together. Any that resumed from an earlier step catch up first."""
        steps, devices = self._trainer.steps, self._trainer.devices
        for run in runs:
            if run.progress.step == steps:
                self._validate_shortened(run)
        step = min(run.progress.step for run in runs)
        clock, per_call = time.monotonic(), 1
        compiled_for = set()  # The first call for a number of runs compiles, and is not timed.
        trim = Trimmer()
        trim()  # This gives back the memory that loading the data has left.
        with _noting_signals() as signals, _progress_bar(step, steps) as show:
            while step < steps:
                active = [run for run in runs if run.progress.step == step]
                stop = self._next_stop(step, runs)
                # A signal that came during a pause is heeded after one more step. All hosts agree.
                count = int(devices.least(1 if signals else min(per_call, stop - step)))
                started = time.monotonic()
                states, history = self._take_steps(active, step, count)
                trim()
                step, now = step + count, time.monotonic()
                for index, (run, state) in enumerate(zip(active, states, strict=True)):
                    own = {name: x[:, index] for name, x in history.items()}
                    self._advance(run, state, own, now - clock)
                    if len(active) in compiled_for:
                        run.progress.timed_steps += count
                        run.progress.timed_seconds += now - started
                compiled_for.add(len(active))
                clock, per_call = now, _steps_per_call(per_call, count, now - started)
                show(step, active[0].progress)
                is_stopping = devices.any(bool(signals))
                if step == stop or step % self._log_every == 0 or is_stopping:
                    for run in active:
                        self._pause(run, is_stopping)
                if is_stopping:
                    raise Interrupted(step, signals[0] if signals else signal.SIGTERM)
        for run in runs:
            run.progress.seconds += time.monotonic() - clock

    def _next_stop(self, step: int, runs: Sequence[Run]) -> int:
        """Returns the next step at which the host needs the weights, or another run joins in."""
        intervals = self._eval_every, self._checkpoint_every
        multiples = [(step // every + 1) * every for every in intervals]
        ahead = [run.progress.step for run in runs if run.progress.step > step]
        return min(self._trainer.steps, *multiples, *ahead)

    def _take_steps(
        self, runs: Sequence[Run], step: int, count: int
    ) -> tuple[list[State], Metrics]:
        """Takes so many steps from each run's state. The runs all stand at `step`."""
        stepper, feed = self._trainer.stepper, self._trainer.feed("train")
        if feed.resident is None:
            return self._steps_on_streams(runs, step, count)
        size = self._trainer.config.train.batch_size
        rows = np.stack([feed.order(run.seed, step, count, size, feed.count) for run in runs])
        data = feed.for_training(size, stepper.step.micro_batches)
        return stepper.on_resident([run.state for run in runs], data, rows)

    def _advance(self, run: Run, state: State, history: Metrics, seconds: float) -> None:
        """Moves a run over the steps of one call, and writes the rows that fall within it.

        A GPU would stand idle for a tenth to a third of the time if each row ended a call.
        """
        progress, count = run.progress, len(history["loss"])
        first_row = self._log_every - progress.step % self._log_every
        for start, end in itertools.pairwise([0, *range(first_row, count, self._log_every), count]):
            metrics = self._checked(run, state, {name: x[start:end] for name, x in history.items()})
            progress.step += end - start
            progress.seconds += seconds * (end - start) / count
            if len(metrics["loss"]):
                progress.loss = float(metrics["loss"][-1])
            self._unlogged[run.seed].append(metrics)
            if end < count:
                run.write_row(self._means_since_last_row(run))
        run.state = state

    def _means_since_last_row(self, run: Run) -> Metrics:
        unlogged = _joined(self._unlogged.pop(run.seed))
        return {name: values.mean() for name, values in unlogged.items() if len(values)}

    def _steps_on_streams(
        self, runs: Sequence[Run], first: int, count: int
    ) -> tuple[list[State], Metrics]:
        for run in runs:
            if run.seed not in self._streams:
                self._streams[run.seed] = self._trainer.batches(run.state)
        together = zip(*(self._streams[run.seed] for run in runs), strict=True)
        states = [run.state for run in runs]
        history: list[Metrics] = []
        for step, batches in enumerate(itertools.islice(together, count), first):
            states, metrics = self._trainer.stepper.on_batches(states, list(batches), step)
            if history:  # The host is never more than one step ahead of the devices.
                jax.block_until_ready(history[-1])
            history.append(metrics)
        return states, _joined(history)

    def _checked(self, run: Run, state: State, metrics: Metrics) -> Metrics:
        """Returns the metrics of a run's new steps, but for overflows. Ends a run that diverged."""
        first, is_finite = run.progress.step + 1, np.isfinite(metrics["loss"])
        if not self._trainer.stepper.step.scale_loss:
            if not is_finite.all():
                raise run.diverged(first + int(is_finite.argmin()))
            return metrics
        # In float16, only a long series of overflows is the end.
        skipped = metrics[SKIPPED]
        if skipped.any() and state.loss_scale.scale < _LEAST_LOSS_SCALE:
            raise run.diverged(first + int(skipped.argmax()))
        return {name: x[is_finite] for name, x in metrics.items()} | {SKIPPED: skipped}

    def _pause(self, run: Run, is_stopping: bool) -> None:
        step = run.progress.step
        is_last = step == self._trainer.steps
        means = self._means_since_last_row(run)
        if is_last or step % self._eval_every == 0:
            report, numbers = self._trainer.validate(run, self._callbacks)
            run.write_row(means, report, numbers)
        else:
            run.write_row(means)
        is_due = is_last or step % self._checkpoint_every == 0
        if is_due or is_stopping or run.progress.best_step == step:
            run.save()

    def _validate_shortened(self, run: Run) -> None:
        """A run that was shortened to where it stopped may not have validated its last step."""
        if run.progress.best_step == run.progress.step:
            return
        report, numbers = self._trainer.validate(run, self._callbacks)
        if run.progress.best_step == run.progress.step:
            run.write_row({}, report, numbers)
            run.save()


def _steps_per_call(planned: int, taken: int, seconds: float) -> int:
    """Returns the most steps for the next call, given how the last one went."""
    in_time = math.ceil(taken * _SECONDS_PER_CALL / seconds)
    return min(in_time, max(planned, _GROWTH * taken), MAX_STEPS_PER_CALL)


def _joined(parts: Sequence[Metrics]) -> Metrics:
    """Joins the metrics of several calls along the axis of steps."""
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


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
        is_line_due = bar.disable and time.monotonic() > last_line + _SECONDS_PER_LINE
        if is_line_due and progress.timed_steps:
            last_line = time.monotonic()
            seconds_per_step = progress.timed_seconds / progress.timed_steps
            left = tqdm.format_interval((steps - step) * seconds_per_step)
            logger.info(f"step {step:,} of {steps:,}: {loss}, {left} remaining")

    package = logging.getLogger("scl_jax")
    with (
        tqdm(desc="Training", initial=start, total=steps, unit=" steps", disable=None) as bar,
        logging_redirect_tqdm([package] if package.handlers and not bar.disable else []),
    ):
        yield show


def train_and_test(
    config: Settings, workdir: str | os.PathLike[str], callbacks: Sequence[Callback]
) -> dict[str, Any]:
    """Trains and tests every seed, as `scl_jax.train` does. The hosts must be connected."""
    started, root = time.monotonic(), local_path(workdir)
    check_fit(config)
    folders = {seed: root / f"seed-{seed}" for seed in config.seeds} or {config.seed: root}
    if config.seeds and jax.process_index() == 0:
        _check_folder_of_seeds(root, config)
    with machine.one_blas_thread(), contextlib.ExitStack() as stack:
        for seed, folder in folders.items():
            stack.enter_context(claimed(folder, config, seed))
        results = _train_seeds(Trainer(config), folders, callbacks, started)
        if not config.seeds:
            return results[config.seed]
        summary = summarise(results)
        if jax.process_index() == 0:
            text = json.dumps(summary, indent=2) + "\n"
            run_files.write_summary(root / run_files.RESULTS, text)
        return summary


def summarise(results: Mapping[int, Mapping[str, Any]]) -> dict[str, Any]:
    """Returns each seed's results, their mean and spread, and the paper's best-validated pick."""
    criterion = next(iter(results.values()))["criterion"]
    scores = [result["test"][criterion] for result in results.values()]
    best = max(results, key=lambda seed: results[seed]["val"][criterion])
    return {
        **{key: results[best][key] for key in ("val", "test", "data")},
        "criterion": criterion,
        "best_seed": best,
        "test_mean": statistics.mean(scores),
        "test_std": statistics.stdev(scores) if len(scores) > 1 else None,
        "seeds": {str(seed): result for seed, result in results.items()},
    }


def _check_folder_of_seeds(root: Path, config: Settings) -> None:
    """Refuses a folder of other runs. All its seeds count, since `compare` takes them together."""
    if (root / run_files.RECORD).exists():
        raise UserError(f"{root} has a config.json, as one run has. Use another --workdir.")
    summary, folders = root / run_files.RESULTS, run_files.seed_folders(root)
    if summary.exists() and not folders:
        raise UserError(f"{summary} exists, and is never overwritten. Use another --workdir.")
    run_files.check_replaceable(summary)
    for folder in folders:
        seed = folder.name.removeprefix("seed-")
        if seed.isdecimal() and (folder / run_files.RECORD).exists():
            run_folder.check_settings(folder, run_folder.recorded_settings(config, int(seed)))


def _train_seeds(
    trainer: Trainer,
    folders: Mapping[int, Path],
    callbacks: Sequence[Callback],
    started: float,
) -> dict[int, dict[str, Any]]:
    """Trains the seeds that are not done. They share the data and the compiled steps."""
    for seed, folder in folders.items():
        trainer.begin(folder, seed)
        is_done = (folder / run_files.RESULTS).exists()
        if trainer.config.seeds and not is_done and jax.process_index() == 0:
            (folder.parent / run_files.RESULTS).unlink(missing_ok=True)  # The summary is stale.
    trainer.devices.barrier()  # The other hosts wait here until the folders are ready.
    results = {}
    for seed, folder in folders.items():
        stored = run_files.read_results(folder)
        if stored and stored.get("steps") == trainer.steps:
            logger.info("%s is already trained.", folder)
            results[seed] = stored
    remaining = {seed: folder for seed, folder in folders.items() if seed not in results}
    if remaining:
        _announce(trainer)
        with contextlib.ExitStack() as stack:
            runs = [
                stack.enter_context(trainer.resumed(folder, seed, callbacks))
                for seed, folder in remaining.items()
            ]
            trainer.feed("val")  # Both splits are loaded before the steps are timed.
            if trainer.steps:
                trainer.feed("train")
            groups = [runs] if _go_together(trainer, runs) else [[run] for run in runs]
            setup_seconds = time.monotonic() - started
            for group in groups:
                for run in group:
                    run.progress.seconds += setup_seconds
                Loop(trainer, callbacks).train(group)
                results |= {run.seed: trainer.test(run) for run in group}
    return {seed: results[seed] for seed in folders}


def _go_together(trainer: Trainer, runs: Sequence[Run]) -> bool:
    """Seeds together share their kernels' launches, but make convolutions grouped ones."""
    if trainer.config.machine.seeds_together is not None:
        return trainer.config.machine.seeds_together
    if len(runs) == 1 or not machine.is_accelerator(trainer.devices.all[0]):
        return False
    return not trainer.stepper.convolves(runs[0].state, trainer.feed.example)


def _announce(trainer: Trainer) -> None:
    config, sizes = trainer.config, trainer.sizes(trainer.init().variables)
    line = f"Model: {config.model['name']}, {sizes['parameters']:,} parameters"
    if frozen := sizes.get("frozen_parameters"):
        line += f", of which {frozen:,} are frozen"
    logger.info(line)
    recipe = vars(config.train) | {"steps": trainer.steps, "precision": trainer.precision}
    logger.info("Recipe: %s", ", ".join(f"{k}={v}" for k, v in recipe.items() if v is not None))
