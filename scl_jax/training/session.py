"""From settings to a finished run folder."""

import contextlib
import json
import logging
import os
import statistics
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jax

from scl_jax.core.errors import UserError
from scl_jax.files.writing import local_path
from scl_jax.runtime import machine
from scl_jax.settings import Settings
from scl_jax.storage import run_files, run_folder, summaries
from scl_jax.tasks.task import Callback
from scl_jax.training.loop import Loop
from scl_jax.training.runs import Run
from scl_jax.training.trainer import Trainer, check_fit, claimed

logger = logging.getLogger(__name__)


def run_session(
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
            summaries.write_summary(root / run_files.RESULTS, text)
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
    summaries.check_replaceable(summary)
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
