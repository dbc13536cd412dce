"""The pieces of a training loop: states, batches, the step, evaluation, and run folders.

Our own loop, in `loop.py`, is made of them. `scl_jax.make_trainer` gives them to a user's.
"""

import contextlib
import dataclasses
import inspect
import logging
import math
import os
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import jax

from scl_jax.core.errors import UserError
from scl_jax.data.augment import check_augmentations
from scl_jax.data.registry import DATASETS
from scl_jax.data.split import Batch
from scl_jax.files.paths import local_path, shareable_setting
from scl_jax.files.writing import write_json
from scl_jax.runtime import machine
from scl_jax.runtime.devices import Devices
from scl_jax.settings import MOST_STEPS, Settings, TrainSettings
from scl_jax.storage import run_files, run_folder
from scl_jax.storage.weights import find_weights
from scl_jax.tasks.registry import learns_from
from scl_jax.tasks.task import Callback, Metrics, Variables
from scl_jax.training import encoders, finetuning
from scl_jax.training.loop_code import loop_digest
from scl_jax.training.prediction import Predictor, write_predictions
from scl_jax.training.runs import Run
from scl_jax.training.splits import Feeds, Splits
from scl_jax.training.statistics import STATISTICS, Statistics
from scl_jax.training.step import State
from scl_jax.training.stepper import make_stepper, precision_of

logger = logging.getLogger(__name__)


class Trainer:
    """The data, the devices and the compiled steps of one config. See `scl_jax.make_trainer`.

    Args:
      config: The settings.
      is_own_loop: A user's loop may change a batch's pixels, so `scl` then takes no patches.

    Attributes:
      steps: The length of the run, as the settings give it.
      epoch: The number of steps in an epoch, which need not be whole.
      task: The model, with its loss and its measures.
      feed: Returns a split, by its name, on its way to the devices.
    """

    def __init__(self, config: Settings, is_own_loop: bool = False) -> None:
        check_fit(config)
        machine.use_compilation_cache()
        train, devices = config.train, Devices(config.machine.devices)
        self.config, self.devices = config, devices
        self.precision = precision_of(config, devices.all[0])
        self._announce_device()
        self._start = find_weights(train.init_from) if train.init_from else None
        self._splits = Splits(config, self._start)
        problems = self._splits.by_name["train"]
        self.epoch = problems.count / train.batch_size
        self.steps = _length(train, self.epoch)
        views = None if is_own_loop else encoders.patches_for_training(config, problems, devices)
        self.stepper = make_stepper(
            config, devices, self.steps, self.epoch, self._splits.assets, views is not None
        )
        self.task = self.stepper.task
        self.feed = Feeds(config, self._splits, self.task, devices, views)
        at_once = train.batch_size // train.micro_batches
        self._predict = Predictor(self.task.predict, devices, at_once)
        self._statistics = Statistics(self.stepper, train.batch_size)
        self._transfer_report: dict[str, Any] = {}
        self._loop_digest = ""  # Our own loop has none.
        self._holds_finished_run = False
        if train.freeze or self._start:
            self.init()  # What does not fit the model is refused before any folder records it.

    # For any loop

    def init(self, seed: int | None = None) -> State:
        """Returns the state at step 0, with any weights of `train.init_from`."""
        state = self.stepper.init(self.config.seed if seed is None else seed, self.feed.example)
        if self._start:
            source, assets = self.config.train.init_from, self._splits.assets
            transfer = finetuning.Transfer(self._start, source, self.config, assets)
            variables, report = transfer.apply(state.variables)
            if not self._transfer_report:
                finetuning.announce(report)
            self._transfer_report = report
            state = state.replace(variables=self.devices.replicate(variables))
        self.stepper.step.frozen.count(state.variables)
        return state

    def batches(self, state: State) -> Iterator[Batch]:
        """Yields the batches, on the devices, of every step that a state has still to take."""
        if self._holds_finished_run:
            return iter(())
        size = self.config.train.batch_size
        return self.feed("train").stream(int(state.seed), int(state.step), self.steps, size)

    def step(self, state: State, batch: Batch) -> tuple[State, Metrics]:
        """Augments a batch, and takes a step on it. Returns the new state, and numbers to log."""
        (state,), metrics = self.stepper.on_batches([state], [batch])
        return state, {name: value.squeeze() for name, value in metrics.items()}

    def evaluate(self, variables: Variables, split: str = "val") -> Metrics:
        """Returns the report on a whole split, for the variables once they are `refreshed`."""
        return self.score(self.refreshed(variables), split)

    def refreshed(self, variables: Variables) -> Variables:
        """Returns variables with BatchNorm's statistics measured afresh, on training problems."""
        if STATISTICS not in variables:
            return jax.device_get(variables)
        return self._statistics.refreshed(variables, self.feed("train"))

    def score(self, variables: Variables, split: str = "val") -> Metrics:
        """Returns the report for variables just as they are, as `scl_jax.evaluate` gives it."""
        return self._report(self._predict(variables, self.feed(split)), split)

    # For a user's loop that keeps a run folder

    @contextlib.contextmanager
    def open(self, workdir: str | os.PathLike[str]) -> Iterator[Run]:
        """Holds a run folder. Its run has the newest checkpoint's state, or else a new one."""
        if self.config.seeds:
            raise UserError("A loop of your own trains one seed. Set seed, and not seeds.")
        folder, seed = local_path(workdir), self.config.seed
        callers = (x.frame for x in inspect.stack(0)[1:] if x.filename != contextlib.__file__)
        self._loop_digest = loop_digest(next(callers), self)
        with machine.one_blas_thread(), claimed(folder, self.config, seed):
            settings = run_folder.recorded_settings(self.config, seed)
            self.begin(folder, seed, steps=run_folder.finished_step(folder, settings))
            self.devices.barrier()  # The other hosts wait here until the folder is ready.
            with self.resumed(folder, seed) as run:
                self._holds_finished_run = run.is_finished
                try:
                    yield run
                finally:
                    self._holds_finished_run = False

    def finish(self, run: Run, state: State) -> dict[str, Any]:
        """Validates and saves the last state, tests the best, and returns `results.json`."""
        if run.is_finished and (results := run_files.read_results(run.folder)):
            run.check_unmoved(state)
            return results
        step = int(state.step)
        report = self.evaluate(state.variables) if step else None
        if step != run.progress.step:
            run.record(state, val=report)
        elif report:
            run.state = state
            run.keep_if_best(report)
        run.save()
        self.begin(run.folder, run.seed, steps=step)  # The loop has chosen the run's length.
        return self.test(run)

    # The stages of a run, which `open`, `finish` and our own loop go through

    def begin(self, folder: Path, seed: int, steps: int | None = None) -> None:
        """Records a new run in a folder that is `claimed`, or checks that its run can go on."""
        sets = None if run_folder.knows_training_sets(folder) else self._splits.training_sets
        if jax.process_index() != 0:
            return
        record = run_folder.new_record(
            run_folder.recorded_settings(self.config, seed),
            data=self._splits.about | {"traits": self._splits.traits},
            steps=self.steps if steps is None else steps,
            assets=self._splits.assets,
            start=self._start.digest() if self._start else "",
            loop=self._loop_digest,
        )
        run_folder.begin(folder, record, self.precision)
        if sets:
            write_json(folder / run_files.TRAINED_ON, [dataclasses.asdict(x) for x in sets])

    @contextlib.contextmanager
    def resumed(self, folder: Path, seed: int, callbacks: Sequence[Callback] = ()) -> Iterator[Run]:
        """Opens a run that has begun. First weights are validated, so that no worse are kept."""
        state = self.init(seed)
        run = Run(seed, folder, state, state.variables, self.task.criterion, self.refreshed)
        with run.resumed(self.devices.replicate):
            is_new = run.progress.step == 0 and not run.is_validated and not run.is_finished
            if self._start and is_new:
                report, numbers = self.validate(run, callbacks)
                run.save()  # It comes before the row, so that no restart can repeat the row.
                run.write_row({}, report, numbers)
            yield run

    def validate(self, run: Run, callbacks: Sequence[Callback]) -> tuple[Metrics, dict[str, float]]:
        """Scores a run's state, and keeps it if best. Returns the report and callbacks' numbers."""
        step, variables = run.progress.step, run.weights()
        report = self.score(variables)
        line = f"step {step:,}: validation {run.criterion} {report[run.criterion]:.2%}"
        if self.config.seeds:
            line = f"seed {run.seed}, {line}"
        if run.keep_if_best(report):
            line += " (best)"
        logger.info(line)
        numbers: dict[str, float] = {}
        for callback in callbacks:
            numbers |= {name: float(x) for name, x in callback(step, variables).items()}
        return report, numbers

    def test(self, run: Run) -> dict[str, Any]:
        """Scores a run's best variables, and writes its predictions and results."""
        started, progress, feed = time.monotonic(), run.progress, self.feed("test")
        predictions = self._predict(run.best, feed)
        results = {
            "criterion": self.task.criterion,
            "val": self.score(run.best),
            "test": self._report(predictions, "test"),
            **self.sizes(run.best),
        }
        if self._start:
            results["init_from"] = shareable_setting("init_from", self._transfer_report)
        timed = progress.timed_steps * self.config.train.batch_size
        results |= {
            "steps": progress.step,
            "best_step": progress.best_step,
            "resumed_from_step": progress.resumed_from_step,
            "final_loss": progress.loss,
            "seconds": progress.seconds + time.monotonic() - started,
            "problems_per_second": timed / progress.timed_seconds if timed else None,
            "seed": run.seed,
            "data": self._splits.about,
            "precision": self.precision,
            "devices": self.devices.count,
            **machine.describe(),
        }
        if progress.step and not progress.best_step:
            logger.warning(
                "No step validated better than the first weights, so the run keeps those."
            )
        if run.log:
            if precisions := run_files.read_record(run.folder)["precisions"]:
                results["precision"] = " and ".join(precisions)
            path = run.folder / run_files.PREDICTIONS
            write_predictions(path, self.task, feed.split, predictions, replace=True)
            write_json(run.folder / run_files.RESULTS, results)
        return results

    def sizes(self, variables: Variables) -> dict[str, int]:
        """Returns the number of `parameters`, and of any `frozen_parameters` among them."""
        sizes = {"parameters": sum(x.size for x in jax.tree.leaves(variables["params"]))}
        if frozen := self.stepper.step.frozen.count(variables):
            sizes["frozen_parameters"] = frozen
        return sizes

    def _report(self, predictions: Batch, split: str) -> Metrics:
        return self.task.report(predictions, self.feed(split).split) | self._splits.remarks[split]

    def _announce_device(self) -> None:
        name, asked = machine.describe()["device"], self.config.train.precision
        logger.info("Device: %d x %s, in %s", self.devices.count, name, self.precision)
        if asked not in ("auto", self.precision):
            logger.warning("The model has no field dtype, so it cannot be set to %s.", asked)
        if card := machine.unseen_card():
            logger.warning(
                f"This machine has a GPU ({card}), but JAX cannot see it, so the CPU trains. "
                "Install the extra cuda12 or cuda13, whichever version nvidia-smi names."
            )


def check_fit(config: Settings) -> None:
    """Refuses a model or an augmentation that does not suit the dataset."""
    model = config.model["name"]
    if not learns_from(model, config.data.name):
        kinds = " or ".join(name for name in DATASETS if learns_from(model, name))
        raise UserError(f"The model {model} is for {kinds}, not {config.data.name}.")
    check_augmentations(config.train.augment, config.data.name)


def claimed(folder: Path, config: Settings, seed: int) -> contextlib.AbstractContextManager[None]:
    """Holds a folder for a run. Refuses one that is in use, or was made for another run."""
    if jax.process_index() != 0:
        return contextlib.nullcontext()
    run_folder.check_settings(folder, run_folder.recorded_settings(config, seed))
    return run_folder.locked(folder)


def _length(train: TrainSettings, epoch: float) -> int:
    """Returns a run's steps, given the number of steps in an epoch."""
    steps = train.steps
    if steps is None:
        if train.epochs * epoch > MOST_STEPS:
            raise UserError(f"train.epochs gives more than the limit of {MOST_STEPS:,} steps.")
        steps = math.ceil(train.epochs * epoch)
    if train.most_epochs:
        steps = min(steps, math.ceil(train.most_epochs * epoch))
    return steps
