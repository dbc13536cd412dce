"""The pieces of a training loop: states, batches, the step, evaluation, and run folders.

Our own loop is made of them, in `session.py` and `loop.py`. docs/own-code.md is for a user's.
"""

import contextlib
import dataclasses
import logging
import math
import os
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np

from data_builders.common.errors import UserError, unknown
from data_builders.common.examples import SPLITS
from data_builders.common.files import local_path, write_json
from scl_jax.data.augment import check_augmentations
from scl_jax.data.building import build_dataset
from scl_jax.data.curriculum import curriculum
from scl_jax.data.endless import EndlessOrder, endless_split
from scl_jax.data.feeds import Feed
from scl_jax.data.registry import DATASETS
from scl_jax.data.split import Batch, geometry_of
from scl_jax.data.traits import traits_in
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
from scl_jax.training.prediction import Predictor, write_predictions
from scl_jax.training.runs import Run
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
        dataset = build_dataset(config.data)
        self._data, self._assets = dataset.describe(), dataset.assets
        splits = {name: dataset.split(name, config.data.image_size) for name in SPLITS}
        self._traits = traits_in(splits["train"], geometry_of(self._assets).context)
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
        self._transfer_report: dict[str, Any] = {}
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
        size = self.schedule.batch_size
        return self.feed("train").stream(int(state.seed), int(state.step), self.steps, size)

    def step(self, state: State, batch: Batch) -> tuple[State, Metrics]:
        """Augments a batch, and takes a step on it. Returns the new state, and numbers to log."""
        (state,), metrics = self.stepper.on_batches([state], [batch])
        return state, {name: value[0, 0] for name, value in metrics.items()}

    def evaluate(self, variables: Variables, split: str = "val") -> Metrics:
        """Returns the report on a whole split, as `scl_jax.evaluate` gives it."""
        feed = self.feed(split)
        return self.task.report(self._predict(variables, feed), feed.split)

    @contextlib.contextmanager
    def open(self, workdir: str | os.PathLike[str]) -> Iterator[Run]:
        """Holds a run folder. Its run has the newest checkpoint's state, or else a new one."""
        if self.config.seeds:
            raise UserError("A loop of your own trains one seed. Set seed, and not seeds.")
        folder, seed = local_path(workdir), self.config.seed
        with machine.one_blas_thread(), claimed(folder, self.config, seed):
            self.begin(folder, seed)
            self.devices.any(False)  # The other hosts wait here until the folder is ready.
            with self.resumed(folder, seed) as run:
                yield run

    def finish(self, run: Run, state: State) -> dict[str, Any]:
        """Validates and saves the last state, tests the best, and returns `results.json`."""
        report = self.evaluate(state.variables) if int(state.step) else None
        if int(state.step) != run.progress.step:
            run.record(state, val=report)
        elif report:
            run.state = state
            run.weigh(report)
        run.save()
        if run.progress.step != self.steps:  # The loop has chosen another length.
            self.begin(run.folder, run.seed, run.progress.step)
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

    def begin(self, folder: Path, seed: int, steps: int | None = None) -> None:
        """Records a new run in a folder that is `claimed`, or checks that an old one can go on."""
        if jax.process_index() == 0:
            run_folder.begin(
                folder,
                run_folder.recorded_settings(self.config, seed),
                self._data | {"traits": self._traits},
                self.steps if steps is None else steps,
                self._assets,
                self.precision,
                self._start.digest() if self._start else "",
            )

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
            logger.info("Resuming %s from step %d.", folder, progress.step)
        log = MetricsLog(folder, progress.step) if is_first_host else None
        try:
            yield Run(seed, folder, state, best, progress, log, criterion=self.task.criterion)
        finally:
            if log:
                log.close()

    def test(self, run: Run) -> dict[str, Any]:
        """Scores a run's best variables, and writes its predictions and results."""
        started, progress, feed = time.monotonic(), run.progress, self.feed("test")
        predictions = self._predict(run.best, feed)
        views = progress.timed_steps * self.schedule.batch_size
        results = {
            "criterion": self.task.criterion,
            "val": self.evaluate(run.best),
            "test": self.task.report(predictions, feed.split),
            **self.sizes(run.best),
            **({"init_from": self._transfer_report} if self._start else {}),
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
