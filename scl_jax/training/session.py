"""From settings to a finished run folder."""

import contextlib
import dataclasses
import functools
import json
import logging
import math
import os
import statistics
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

from data_builders.common.errors import UserError
from data_builders.common.examples import SPLITS
from data_builders.common.files import local_path, write_json
from scl_jax.data.augment import check_augmentations
from scl_jax.data.building import build_dataset
from scl_jax.data.curriculum import curriculum
from scl_jax.data.feeds import Feed
from scl_jax.data.registry import DATASETS
from scl_jax.data.split import geometry_of
from scl_jax.data.traits import traits_in
from scl_jax.models.protocols import PRETRAINED
from scl_jax.runtime import machine
from scl_jax.runtime.devices import Devices
from scl_jax.settings import MOST_STEPS, Settings
from scl_jax.storage import checkpoints, run_files, run_folder, summaries
from scl_jax.storage.metrics import MetricsLog
from scl_jax.storage.sources import find_weights
from scl_jax.tasks.registry import learns_from
from scl_jax.tasks.task import Callback, Metrics, Variables
from scl_jax.training.assembly import make_stepper, precision_of
from scl_jax.training.loop import Loop, Run, Schedule
from scl_jax.training.prediction import Predictor, write_predictions
from scl_jax.training.transfer import transferred

# The shares of a device's memory that the training and validation splits may take.
_TRAIN_SHARE, _VAL_SHARE = 0.4, 0.14
_SUMMARY_BEGINS = '{\n  "val": {\n'

logger = logging.getLogger(__name__)


def run_session(
    config: Settings, workdir: str | os.PathLike[str], callbacks: Sequence[Callback]
) -> dict[str, Any]:
    """Does the work of `scl_jax.train`, given resolved settings and connected hosts."""
    started, root = time.monotonic(), local_path(workdir)
    if not learns_from(model := config.model["name"], config.data.name):
        kinds = " or ".join(name for name in DATASETS if learns_from(model, name))
        raise UserError(f"The model {model} is for {kinds}, not {config.data.name}.")
    check_augmentations(config.train.augment, config.data.name)
    machine.keep_freed_memory()
    machine.use_compilation_cache()
    folders = {seed: root / f"seed-{seed}" for seed in config.seeds} or {config.seed: root}
    if config.seeds and jax.process_index() == 0:
        _check_folder_of_seeds(root, config)
    with machine.one_blas_thread(), contextlib.ExitStack() as stack:
        for seed, folder in folders.items():
            if jax.process_index() == 0:
                run_folder.check_settings(folder, _settings(config, seed))
                stack.enter_context(run_folder.locked(folder))
        results = _Session(config, stack, callbacks, started).train(folders)
        if not config.seeds:
            return results[config.seed]
        summary = summarise(results)
        if jax.process_index() == 0:
            text = json.dumps(summary, indent=2) + "\n"
            summaries.write_summary(root / run_files.RESULTS, text, _SUMMARY_BEGINS)
        return summary


def summarise(results: Mapping[int, Mapping[str, Any]]) -> dict[str, Any]:
    """Returns each seed's results, their mean and spread, and the paper's best-validated pick."""
    criterion = next(iter(results.values())).get("criterion", "accuracy")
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
    """Its other seeds count as well, since `compare` takes them all for one model's."""
    if (root / run_files.RECORD).exists():
        raise UserError(f"{root} has a config.json, as one run has. Use another --workdir.")
    summary, folders = root / run_files.RESULTS, run_files.seed_folders(root)
    if summary.exists() and not folders:
        raise UserError(f"{summary} exists, and is never overwritten. Use another --workdir.")
    summaries.check_replaceable(summary, _SUMMARY_BEGINS)
    for folder in folders:
        seed = folder.name.removeprefix("seed-")
        if seed.isdecimal() and (folder / run_files.RECORD).exists():
            run_folder.check_settings(folder, _settings(config, int(seed)))


def _settings(config: Settings, seed: int) -> dict[str, Any]:
    settings: dict[str, Any] = dataclasses.asdict(config) | {"seed": seed, "seeds": ()}
    if config.data.source:
        settings["data"]["source"] = str(local_path(config.data.source))
    return settings


def _check_pretrained(folder: Path, then: Variables, now: Variables) -> None:
    pairs = zip(*(jax.tree.leaves(x.get(PRETRAINED)) for x in (then, now)), strict=True)
    if not all(np.allclose(old, new) for old, new in pairs):
        raise UserError(
            f"The pretrained weights that {folder} started from have changed.\n"
            "Put them back to resume it, or use another --workdir."
        )


def _parameters(run: Run) -> int:
    return sum(x.size for x in jax.tree.leaves(run.state.variables["params"]))


class _Session:
    """What the seeds of one command share: the data, the devices and the compiled steps."""

    def __init__(
        self,
        config: Settings,
        stack: contextlib.ExitStack,
        callbacks: Sequence[Callback],
        started: float,
    ) -> None:
        self.config, self.stack, self.callbacks, self.started = config, stack, callbacks, started
        self.devices = Devices(config.machine.devices)
        self._announce_device()
        self.start = find_weights(config.train.init_from) if config.train.init_from else None
        dataset = build_dataset(config.data)
        self.data, self.assets = dataset.describe(), dataset.assets
        splits = {name: dataset.split(name, config.data.image_size) for name in SPLITS}
        self.traits = traits_in(splits["train"], geometry_of(self.assets).context)
        train = config.train
        for name in ("train", "val") if train.share < 1 else ():
            splits[name] = splits[name].thinned(math.ceil(train.share * splits[name].count))
        epoch = splits["train"].count / train.batch_size
        if not train.steps and train.epochs * epoch > MOST_STEPS:
            raise UserError(f"train.epochs gives more than the limit of {MOST_STEPS:,} steps.")
        steps = train.steps or math.ceil(train.epochs * epoch)
        eval_every = train.eval_every or math.ceil(epoch)
        self.schedule = Schedule(
            steps=min(steps, math.ceil(train.most_epochs * epoch)) if train.most_epochs else steps,
            batch_size=train.batch_size,
            log_every=train.log_every,
            eval_every=eval_every,
            checkpoint_every=train.checkpoint_every or eval_every,
        )
        self.stepper = make_stepper(config, self.devices, self.schedule.steps, epoch, self.assets)
        self.splits = {name: self.stepper.task.examples(split) for name, split in splits.items()}
        self.preprocess = machine.jit(self.stepper.task.preprocess)
        at_once = train.batch_size // train.micro_batches
        self.predict = Predictor(self.stepper.task.predict, self.devices, at_once)

    def train(self, folders: Mapping[int, Path]) -> dict[int, dict[str, Any]]:
        steps, results = self.schedule.steps, {}
        for seed, folder in folders.items():
            if jax.process_index() == 0:
                settings, data = _settings(self.config, seed), self.data | {"traits": self.traits}
                start = self.start.digest() if self.start else ""
                run_folder.begin(folder, settings, data, steps, self.assets, self._precision, start)
                if self.config.seeds and not (folder / run_files.RESULTS).exists():
                    (folder.parent / run_files.RESULTS).unlink(missing_ok=True)
        self.devices.any(False)  # The other hosts wait here until the folders are ready.
        for seed, folder in folders.items():
            if (done := run_files.read_results(folder)) and done.get("steps") == steps:
                logger.info("%s is already trained.", folder)
                results[seed] = done
        runs = [self._open(seed, folder) for seed, folder in folders.items() if seed not in results]
        if runs:
            self._announce(runs[0])
            validate = functools.partial(self._report, self._feed("val", _VAL_SHARE))
            feed = self._feed("train", _TRAIN_SHARE)
            feed.order = curriculum(self.config.train, feed) or feed.order
            loop = Loop(self.stepper, feed, self.schedule, validate, self.callbacks)
            together = self.config.machine.seeds_together
            if together is None:
                together = len(runs) > 1 and self._is_cheaper_together(runs[0], feed)
            setup_seconds = time.monotonic() - self.started
            for group in [runs] if together else [[run] for run in runs]:
                for run in group:
                    run.progress.seconds += setup_seconds
                loop.train(group)
                results |= {run.seed: self._finish(run, validate(run.best)) for run in group}
        return {seed: results[seed] for seed in folders}

    def _is_cheaper_together(self, run: Run, feed: Feed) -> bool:
        """Seeds together share their kernels' launches, but make convolutions grouped ones."""
        if not machine.is_accelerator(self.devices.all[0]):
            return False
        return not self.stepper.convolves(run.state, feed.example)

    @functools.cached_property
    def _test(self) -> Feed:
        workers = self.config.data.workers
        return Feed(self.splits["test"], self.preprocess, self.devices, workers=workers)

    def _feed(self, name: str, share: float) -> Feed:
        placement, workers = self.config.data.placement, self.config.data.workers
        return Feed(self.splits[name], self.preprocess, self.devices, placement, share, workers)

    def _report(self, feed: Feed, variables: Variables) -> Metrics:
        return self.stepper.task.report(self.predict(variables, feed), feed.split)

    def _open(self, seed: int, folder: Path) -> Run:
        is_first_host = jax.process_index() == 0
        state = self.stepper.init(seed, self._test.example)
        checkpoint = checkpoints.restore(folder / "checkpoints", set_aside_damaged=is_first_host)
        if self.start and not checkpoint:
            variables = transferred(state.variables, self.start, self.config.train.init_from)
            state = state.replace(variables=self.devices.replicate(variables))
        best, progress = state.variables, checkpoints.Progress()
        if checkpoint:
            _check_pretrained(folder, checkpoint.best(), state.variables)
            state = self.devices.replicate(checkpoint.state(like=state))
            best, progress = checkpoint.best(), checkpoint.progress
            progress.resumed_from_step = progress.step
            logger.info("Resuming %s from step %d.", folder, progress.step)
        log = MetricsLog(folder, progress.step) if is_first_host else None
        if log:
            self.stack.callback(log.close)
        return Run(seed, folder, state, best, progress, log)

    def _announce_device(self) -> None:
        name = machine.describe()["device"]
        logger.info("Device: %d x %s, in %s", self.devices.count, name, self._precision)
        if (asked := self.config.train.precision) not in ("auto", self._precision):
            logger.warning("The model has no field dtype, so it cannot be set to %s.", asked)
        if card := machine.unseen_card():
            logger.warning(
                f"This machine has a GPU ({card}), but JAX cannot see it, so the CPU trains. "
                "Install the extra cuda12 or cuda13, whichever version nvidia-smi names."
            )

    def _announce(self, run: Run) -> None:
        size = _parameters(run)
        recipe = vars(self.config.train) | {"steps": self.schedule.steps}
        recipe["precision"] = self._precision
        logger.info(f"Model: {self.config.model['name']}, {size:,} parameters")
        logger.info("Recipe: %s", ", ".join(f"{k}={v}" for k, v in recipe.items() if v is not None))

    @property
    def _precision(self) -> str:
        return precision_of(self.config, self.devices.all[0])

    def _finish(self, run: Run, val: Metrics) -> dict[str, Any]:
        started, progress = time.monotonic(), run.progress
        predictions = self.predict(run.best, self._test)
        test = self.stepper.task.report(predictions, self._test.split)
        views = progress.timed_steps * self.schedule.batch_size
        results = {
            "criterion": self.stepper.task.criterion,
            "val": val,
            "test": test,
            "parameters": _parameters(run),
            "steps": progress.step,
            "best_step": progress.best_step,
            "resumed_from_step": progress.resumed_from_step,
            "final_loss": progress.loss,
            "seconds": progress.seconds + time.monotonic() - started,
            "problems_per_second": views / progress.timed_seconds if views else None,
            "seed": run.seed,
            "data": self.data,
            "precision": self._precision,
            "devices": self.devices.count,
            **machine.describe(),
        }
        if run.log:
            if precisions := run_files.read_record(run.folder)["precisions"]:
                results["precision"] = " and ".join(precisions)
            path = run.folder / run_files.PREDICTIONS
            write_predictions(path, self.stepper.task, self._test.split, predictions, "w")
            write_json(run.folder / run_files.RESULTS, results)
        return results
