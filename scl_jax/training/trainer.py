"""The pieces of a training loop: states, batches, the step, evaluation, and run folders.

Our own loop is made of them, in `session.py` and `loop.py`. docs/own-code.md is for a user's.
"""

import contextlib
import dataclasses
import functools
import inspect
import logging
import math
import os
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np

from scl_jax.core.errors import UserError, unknown
from scl_jax.core.examples import SPLITS
from scl_jax.data.augment import check_augmentations
from scl_jax.data.building import build_dataset
from scl_jax.data.curriculum import curriculum
from scl_jax.data.endless import EndlessOrder, endless_split
from scl_jax.data.feeds import Feed
from scl_jax.data.registry import DATASETS
from scl_jax.data.split import Batch, Split, geometry_of
from scl_jax.data.training_sets import ALL_TRAINED_ON, LEFT_OUT, TrainingSet, training_sets, unseen
from scl_jax.data.traits import traits_in
from scl_jax.files.sharing import shareable_setting
from scl_jax.files.writing import local_path, write_json
from scl_jax.models.protocols import PRETRAINED
from scl_jax.runtime import machine
from scl_jax.runtime.devices import Devices
from scl_jax.settings import MOST_STEPS, Settings, TrainSettings
from scl_jax.storage import checkpoints, run_files, run_folder
from scl_jax.storage.metrics import MetricsLog
from scl_jax.storage.sources import find_weights
from scl_jax.tasks.puzzles import PuzzleTask
from scl_jax.tasks.registry import learns_from
from scl_jax.tasks.task import Metrics, Variables
from scl_jax.training import patch_choice, transfer
from scl_jax.training.assembly import make_stepper, precision_of
from scl_jax.training.loop import Schedule
from scl_jax.training.loop_code import loop_digest
from scl_jax.training.prediction import Predictor, write_predictions
from scl_jax.training.runs import Run
from scl_jax.training.statistics import STATISTICS, Statistics
from scl_jax.training.steps import State

# The shares of a device's memory that the splits may take.
_SHARES = {"train": 0.4, "val": 0.14, "test": 0.05}

logger = logging.getLogger(__name__)


class Trainer:
    """The data, the devices and the compiled steps of one config. See `scl_jax.make_trainer`.

    Args:
      config: The settings.
      is_own_loop: A user's loop may change a batch's pixels, so `scl` then takes no patches.

    Attributes:
      steps: The length of the run, as the settings give it.
      task: The model, with its loss and its measures.
    """

    def __init__(self, config: Settings, is_own_loop: bool = False) -> None:
        check_fit(config)
        machine.use_compilation_cache()
        self.config, self.devices, train = config, Devices(config.machine.devices), config.train
        self.precision = precision_of(config, self.devices.all[0])
        self._announce_device()
        self._start = find_weights(train.init_from) if train.init_from else None
        self._dataset = dataset = build_dataset(config.data)
        self._data, self._assets = dataset.describe(), dataset.assets
        splits = {name: dataset.split(name, config.data.image_size) for name in SPLITS}
        self._traits = traits_in(splits["train"], geometry_of(self._assets).context)
        self._remarks: dict[str, Metrics] = {name: {} for name in SPLITS}  # For their reports.
        for name in ("val", "test"):
            splits[name], self._remarks[name] = self._unseen(splits[name])
        for name in ("train", "val") if train.share < 1 else ():
            splits[name] = splits[name].thinned(math.ceil(train.share * splits[name].count))
        epoch = splits["train"].count / train.batch_size
        self.schedule = _schedule(train, epoch)
        self.steps = self.schedule.steps
        at_once = train.batch_size // train.micro_batches
        self._views = None
        if not is_own_loop:
            self._views = patch_choice.for_training(config, splits["train"], self.devices)
        self.stepper = make_stepper(
            config, self.devices, self.steps, epoch, self._assets, self._views is not None
        )
        self.task = self.stepper.task
        if config.data.endless:
            splits["train"], self._layouts = endless_split(dataset, config.data)
            self._data["source"] += ", with endless training problems"
        if type(self.task) is not PuzzleTask:  # Others may change the examples, so cache none.
            splits = {name: dataclasses.replace(x, identity="") for name, x in splits.items()}
        self._splits = {name: self.task.examples(split) for name, split in splits.items()}
        self._feeds: dict[str, Feed] = {}
        self._preprocess = machine.jit(self.task.preprocess)
        self._example = Feed(self._splits["test"], self._preprocess, self.devices).example
        self._predict = Predictor(self.task.predict, self.devices, at_once)
        self._statistics = Statistics(self.stepper, train.batch_size)
        self._transfer_report: dict[str, Any] = {}
        self._loop, self._is_finished = "", False  # Of a user's own loop.
        if train.freeze or self._start:
            self.init()  # What does not fit the model is refused before any folder records it.

    def init(self, seed: int | None = None) -> State:
        """Returns the state at step 0, with any weights of `train.init_from`."""
        seed = self.config.seed if seed is None else seed
        state = self.stepper.init(seed, self._example)
        if self._start:
            source = self.config.train.init_from
            start = transfer.Transfer(self._start, source, self.config, self._assets)
            variables, report = start.apply(state.variables)
            if not self._transfer_report:
                transfer.announce(report)
            self._transfer_report = report
            state = state.replace(variables=self.devices.replicate(variables))
        self.stepper.frozen.count(state.variables)
        return state

    def batches(self, state: State) -> Iterator[Batch]:
        """Yields the batches, on the devices, of every step that a state has still to take."""
        if self._is_finished:
            return iter(())
        size = self.schedule.batch_size
        return self.feed("train").stream(int(state.seed), int(state.step), self.steps, size)

    def step(self, state: State, batch: Batch) -> tuple[State, Metrics]:
        """Augments a batch, and takes a step on it. Returns the new state, and numbers to log."""
        (state,), metrics = self.stepper.on_batches([state], [batch])
        return state, {name: value[0, 0] for name, value in metrics.items()}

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

    @contextlib.contextmanager
    def open(self, workdir: str | os.PathLike[str]) -> Iterator[Run]:
        """Holds a run folder. Its run has the newest checkpoint's state, or else a new one."""
        if self.config.seeds:
            raise UserError("A loop of your own trains one seed. Set seed, and not seeds.")
        folder, seed = local_path(workdir), self.config.seed
        callers = (x.frame for x in inspect.stack(0)[1:] if x.filename != contextlib.__file__)
        self._loop = loop_digest(next(callers), self)
        with machine.one_blas_thread(), claimed(folder, self.config, seed):
            settings = run_folder.recorded_settings(self.config, seed)
            self.begin(folder, seed, run_folder.finished_step(folder, settings), self._loop)
            self.devices.any(False)  # The other hosts wait here until the folder is ready.
            with self.resumed(folder, seed) as run:
                self._is_finished = run.is_finished
                if run.must_validate_start and not run.is_finished:
                    report = self.score(run.weights())
                    run.weigh(report)
                    run.save()
                    run.write({}, report)
                try:
                    yield run
                finally:
                    self._is_finished = False

    def finish(self, run: Run, state: State) -> dict[str, Any]:
        """Validates and saves the last state, tests the best, and returns `results.json`."""
        if run.is_finished and (results := run_files.read_results(run.folder)):
            run.check_unmoved(state)
            return results
        report = self.evaluate(state.variables) if int(state.step) else None
        if int(state.step) != run.progress.step:
            run.record(state, val=report)
        elif report:
            run.state = state
            run.weigh(report)
        run.save()
        self.begin(run.folder, run.seed, run.progress.step, self._loop)  # It chose the length.
        return self.test(run)

    def feed(self, split: str) -> Feed:
        """Returns a split on its way to the devices. The first call may load all of it."""
        if split not in self._splits:
            raise unknown("split", split, self._splits)
        if split not in self._feeds:
            data, train = self.config.data, self.config.train
            is_endless = data.endless and split == "train"
            views = self._views if split == "train" or self._views is None else ()
            placement = data.placement
            if split == "test":  # It is read once, so only patches are worth making of it.
                placement = "stream" if views is None else "auto"
            options = "stream" if is_endless else placement, _SHARES[split], data.workers, views
            feed = Feed(self._splits[split], self._preprocess, self.devices, *options)
            if is_endless:
                feed.order = EndlessOrder.of(train, self._layouts)
            elif split == "train":
                feed.order = curriculum(train, feed) or feed.order
            self._feeds[split] = feed
        return self._feeds[split]

    def begin(self, folder: Path, seed: int, steps: int | None = None, loop: str = "") -> None:
        """Records a new run in a folder that is `claimed`, or checks that an old one can go on."""
        sets = None if run_folder.knows_training_sets(folder) else self._training_sets
        if jax.process_index() == 0:
            run_folder.begin(
                folder,
                run_folder.recorded_settings(self.config, seed),
                self._data | {"traits": self._traits},
                self.steps if steps is None else steps,
                self._assets,
                self.precision,
                self._start.digest() if self._start else "",
                loop,
            )
            if sets:
                write_json(folder / run_files.TRAINED_ON, [dataclasses.asdict(x) for x in sets])

    @contextlib.contextmanager
    def resumed(self, folder: Path, seed: int) -> Iterator[Run]:
        """Opens a run that has begun."""
        is_first_host, state = jax.process_index() == 0, self.init(seed)
        checkpoint = checkpoints.restore(folder / "checkpoints", set_aside_damaged=is_first_host)
        best, progress = state.variables, checkpoints.Progress()
        if checkpoint:
            _check_pretrained(folder, checkpoint.best(), state.variables)
            state = self.devices.replicate(checkpoint.state(like=state))
            best, progress = checkpoint.best(), checkpoint.progress
            progress.resumed_from_step = progress.step
        if is_finished := run_files.read_results(folder) is not None:
            logger.info("%s is already trained.", folder)
        elif checkpoint:
            logger.info("Resuming %s from step %d.", folder, progress.step)
        log = MetricsLog(folder, progress.step) if is_first_host and not is_finished else None
        try:
            run = Run(seed, folder, state, best, progress, log, criterion=self.task.criterion)
            run.refresh, run.began_trained = self.refreshed, self._start is not None
            run.is_finished = is_finished
            yield run
        finally:
            if log:
                log.close()

    def test(self, run: Run) -> dict[str, Any]:
        """Scores a run's best variables, and writes its predictions and results."""
        started, progress, feed = time.monotonic(), run.progress, self.feed("test")
        predictions = self._predict(run.best, feed)
        start = shareable_setting("init_from", self._transfer_report)
        views = progress.timed_steps * self.schedule.batch_size
        results = {
            "criterion": self.task.criterion,
            "val": self.score(run.best),
            "test": self._report(predictions, "test"),
            **self.sizes(run.best),
            **({"init_from": start} if self._start else {}),
            "steps": progress.step,
            "best_step": progress.best_step,
            "resumed_from_step": progress.resumed_from_step,
            "final_loss": progress.loss,
            "seconds": progress.seconds + time.monotonic() - started,
            "problems_per_second": views / progress.timed_seconds if views else None,
            "seed": run.seed,
            "data": self._data,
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
            write_predictions(path, self.task, feed.split, predictions, "w")
            write_json(run.folder / run_files.RESULTS, results)
        return results

    def sizes(self, variables: Variables) -> dict[str, int]:
        """Returns the number of `parameters`, and of any `frozen_parameters` among them."""
        sizes = {"parameters": sum(x.size for x in jax.tree.leaves(variables["params"]))}
        if frozen := self.stepper.frozen.count(variables):
            sizes["frozen_parameters"] = frozen
        return sizes

    @functools.cached_property
    def _training_sets(self) -> list[TrainingSet]:
        """The run's own, and those behind its first weights. Files must all be read for it."""
        return [TrainingSet.of(self._dataset, self.config.data), *self._earlier_sets()]

    def _earlier_sets(self) -> list[TrainingSet]:
        return training_sets(self._start.card) if self._start else []

    def _unseen(self, split: Split) -> tuple[Split, Metrics]:
        """Returns a split without any training problems, and what its reports must say of that."""
        if self._dataset.metadata.get("duplicates", {}).get("between_splits") == 0:
            own = TrainingSet.of(self._dataset, self.config.data, with_questions=False)
            sets = [own, *self._earlier_sets()]
        else:
            sets = self._training_sets
        new, _ = unseen(self._dataset, split, sets)
        if not new.count:  # As in a check that a model can learn a few problems by heart.
            return split, {ALL_TRAINED_ON: True}
        if left_out := split.count - new.count:
            logger.warning(f"Left out {left_out:,} training problems from the split {split.name}.")
        return new, {LEFT_OUT: left_out} if left_out else {}

    def _report(self, predictions: Batch, split: str) -> Metrics:
        return self.task.report(predictions, self.feed(split).split) | self._remarks[split]

    def _announce_device(self) -> None:
        name = machine.describe()["device"]
        logger.info("Device: %d x %s, in %s", self.devices.count, name, self.precision)
        if (asked := self.config.train.precision) not in ("auto", self.precision):
            logger.warning("The model has no field dtype, so it cannot be set to %s.", asked)
        if card := machine.unseen_card():
            logger.warning(
                f"This machine has a GPU ({card}), but JAX cannot see it, so the CPU trains. "
                "Install the extra cuda12 or cuda13, whichever version nvidia-smi names."
            )


def check_fit(config: Settings) -> None:
    """Refuses a model or an augmentation that does not suit the dataset."""
    if not learns_from(model := config.model["name"], config.data.name):
        kinds = " or ".join(name for name in DATASETS if learns_from(model, name))
        raise UserError(f"The model {model} is for {kinds}, not {config.data.name}.")
    check_augmentations(config.train.augment, config.data.name)


def claimed(folder: Path, config: Settings, seed: int) -> contextlib.AbstractContextManager[None]:
    """Holds a folder for a run. Refuses one that is in use, or was made for another run."""
    if jax.process_index():
        return contextlib.nullcontext()
    run_folder.check_settings(folder, run_folder.recorded_settings(config, seed))
    return run_folder.locked(folder)


def _schedule(train: TrainSettings, epoch: float) -> Schedule:
    """`epoch` is the number of steps in one."""
    if train.steps is None and train.epochs * epoch > MOST_STEPS:
        raise UserError(f"train.epochs gives more than the limit of {MOST_STEPS:,} steps.")
    steps = math.ceil(train.epochs * epoch) if train.steps is None else train.steps
    eval_every = train.eval_every or math.ceil(epoch)
    return Schedule(
        steps=min(steps, math.ceil(train.most_epochs * epoch)) if train.most_epochs else steps,
        batch_size=train.batch_size,
        log_every=train.log_every,
        eval_every=eval_every,
        checkpoint_every=train.checkpoint_every or eval_every,
    )


def _check_pretrained(folder: Path, then: Variables, now: Variables) -> None:
    pairs = zip(*(jax.tree.leaves(x.get(PRETRAINED)) for x in (then, now)), strict=True)
    if not all(np.allclose(old, new) for old, new in pairs):
        raise UserError(
            f"The pretrained weights that {folder} started from have changed.\n"
            "Put them back to resume it, or use another --workdir."
        )
