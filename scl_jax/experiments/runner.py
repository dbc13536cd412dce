"""`experiment`: trains a plan's runs, and sets their results beside the published ones."""

import copy
import dataclasses
import itertools
import logging
import statistics
import time
from pathlib import Path
from typing import Any

from scl_jax.api import train
from scl_jax.config import override
from scl_jax.core.errors import Busy, UserError
from scl_jax.data.registry import find_dataset
from scl_jax.experiments.plan import Job, Plan, check_index
from scl_jax.experiments.scoring import other_reports, score
from scl_jax.files.sharing import shareable_paths, without_folders
from scl_jax.files.typesetting import Table, percent
from scl_jax.storage import run_files, summaries

Row = tuple[str, str]  # A model and a variant.

_PILOT_STEPS = 12
_SECONDS_BETWEEN_TRIES = 5.0

logger = logging.getLogger(__name__)


def describe(plan: Plan, workdir: Path) -> list[dict[str, Any]]:
    """Returns each run's index, size and state, without building or training anything."""
    return [
        {
            "index": index,
            "model": job.model,
            "variant": job.variant,
            "seed": job.config.seed,
            "side": job.config.data.image_size,
            "batch": job.config.train.batch_size,
            "steps": job.config.train.steps,
            "epochs": job.config.train.epochs,
            "folder": job.folder_in(workdir).name,
            "done": _figures(job, job.folder_in(workdir)) is not None,
        }
        for index, job in enumerate(plan.jobs)
    ]


def with_equal_time(plan: Plan, workdir: Path, seconds: float) -> Plan:
    """Gives each run the steps that take it so long, as timed in a short run that is kept."""
    jobs = []
    for job in plan.jobs:
        if job.is_trained:
            jobs.append(job)
            continue
        pilot = _with_steps(job, _PILOT_STEPS, 1, seed=0)
        rate = train(pilot.config, pilot.folder_in(workdir / "pilots"))["problems_per_second"]
        steps = max(round(seconds * rate / job.config.train.batch_size), 1)
        jobs.append(_with_steps(job, steps, 3, job.config.seed))
    note = f" Instead of those steps, each run has as many as should take {seconds:g} seconds."
    conditions = plan.conditions + note
    return dataclasses.replace(plan, jobs=jobs, conditions=conditions, is_equal_time=True)


def run(plan: Plan, workdir: Path, index: int | None = None) -> Table:
    """Trains or resumes every run, or one, and returns the table of those that are done.

    Without an `index`, the table is also written into the work folder.
    """
    check_index(index, plan.jobs)
    beginnings = {".md": f"{plan.name}: ", ".tex": f"% {plan.name}: ", ".csv": "model,variant,"}
    for suffix, beginning in beginnings.items() if index is None else ():
        summaries.check_replaceable(workdir / f"{plan.name}{suffix}", beginning)
    for number, job in enumerate(plan.jobs):
        if index in (None, number):
            name = " ".join(filter(None, (job.model, job.variant)))
            logger.info(f"Run {number + 1} of {len(plan.jobs)}: {name}, seed {job.config.seed}")
            if not job.is_trained:
                _train(job, workdir)
            score(plan.experiment, job, job.folder_in(workdir))
    table = _table(plan, workdir)
    for suffix, text in table.files().items() if index is None else ():
        summaries.write_summary(workdir / f"{plan.name}{suffix}", text, beginnings[suffix])
    return table


def _train(job: Job, workdir: Path) -> None:
    """Runs that start from the same one share it."""
    config = copy.deepcopy(job.config)
    if job.start:
        _train_or_await(job.start, workdir)
        override(config, {"train.init_from": str(job.start.folder_in(workdir))})
    train(config, job.folder_in(workdir))


def _train_or_await(job: Job, workdir: Path) -> None:
    """Of the tasks of a job array that start from one run, one trains it and the others wait."""
    for attempt in itertools.count():
        try:
            _train(job, workdir)
            return
        except Busy:
            if not attempt:
                logger.info("Waiting for the process that trains %s.", job.folder_in(workdir))
            time.sleep(_SECONDS_BETWEEN_TRIES)


def _with_steps(job: Job, steps: int, validations: int, seed: int) -> Job:
    settings = {"train.steps": steps, "train.epochs": None, "train.most_epochs": None, "seed": seed}
    settings["train.eval_every"] = -(-steps // validations)
    config = override(copy.deepcopy(job.config), settings)
    start = job.start and _with_steps(job.start, steps, validations, seed)
    return dataclasses.replace(job, config=config, start=start)


def _figures(job: Job, folder: Path) -> dict[str, Any] | None:
    """Returns every column that a finished run has, and its `data`."""
    others = other_reports(folder)
    if job.is_trained and others:
        figures = {name: report["accuracy"] for name, report in others.items()}
        return figures | {"data": next(iter(others.values()))["data"]}
    if (results := run_files.read_results(folder)) is None:
        return None
    reports = {
        "val": results["val"],
        "test": results["test"],
        **results["test"].get("by_layout", {}),
    }
    reports |= others
    if (measure := results.get("criterion", "accuracy")) != "accuracy":
        raise UserError(f"An experiment's table is of accuracies, but {folder} has {measure}.")
    figures = {name: report["accuracy"] for name, report in reports.items()}
    return figures | {"drop": figures["val"] - figures["test"], "data": results["data"]}


def _cells(plan: Plan, runs: list[dict[str, Any]]) -> dict[str, tuple[float, float | None]]:
    """Returns each column's figure over the seeds, and their spread if it is a mean."""
    if plan.experiment.pick == "best":
        runs = sorted(runs, key=lambda figures: -figures["val"])[:1]
    columns = {c: [run[c] for run in runs if c in run] for c in plan.experiment.columns}
    return {
        column: (statistics.mean(x), statistics.stdev(x) if len(x) > 1 else None)
        for column, x in columns.items()
        if x
    }


def _time_taken(plan: Plan, workdir: Path) -> str:
    """Says what each run really got, since a pilot on a busy machine misjudges it."""
    taken = []
    for job in plan.jobs:
        results = run_files.read_results(job.folder_in(workdir))
        if results and (rate := results["problems_per_second"]):
            name = " ".join(filter(None, (job.model, job.variant)))
            steps = results["steps"]
            taken.append(f"{name}, {steps:,} in {steps * job.config.train.batch_size / rate:.1f} s")
    return f"Steps taken: {'; '.join(taken)}." if taken else ""


def _table(plan: Plan, workdir: Path) -> Table:
    experiment = plan.experiment
    done: dict[Row, list[dict[str, Any]]] = {(job.model, job.variant): [] for job in plan.jobs}
    for job in plan.jobs:
        if figures := _figures(job, job.folder_in(workdir)):
            done[job.model, job.variant].append(figures)
    ours: dict[Row, dict[str, tuple[float, float | None]]] = {}
    for model, keys in itertools.groupby(done, lambda row: row[0]):
        own = {key: _cells(plan, done[key]) for key in keys}
        ours |= own
        if experiment.has_mean and len(own) == len(experiment.variants) and all(own.values()):
            means = {c: statistics.mean(x[c][0] for x in own.values()) for c in experiment.columns}
            ours[model, "mean"] = {column: (mean, None) for column, mean in means.items()}

    data = [figures["data"] for runs in done.values() for figures in runs]
    is_imitation = any(
        find_dataset(x["name"]).is_imitation and x["origin"] == "generated" for x in data
    )
    published = {} if is_imitation else experiment.published
    variants = {variant for _, variant in done}
    variants |= {"mean"} if len(variants) == len(experiment.variants) else set()
    others = [row for row in published if row not in ours and row[1] in variants]
    given = shareable_paths([job.model for job in plan.jobs if job.is_trained])
    rows, records = [], []
    for row in (*ours, *others):
        model, variant = given.get(row[0], row[0]), row[1]
        cells = []
        for column in experiment.columns:
            value, spread = ours.get(row, {}).get(column, (None, None))
            theirs = published.get(row, {}).get(column)
            cells.append(percent(value, spread) + ("" if theirs is None else f" ({theirs})"))
            records.append(
                {"model": model, "variant": variant}
                | {"column": column, "ours": value, "std": spread, "seeds": len(done.get(row, ()))}
                | {"published": None if theirs is None else round(theirs / 100, 4)}
            )
        rows.append([" ".join(filter(None, (model, variant))), *cells])

    picked = "the best-validated seed" if experiment.pick == "best" else "the mean over seeds"
    sources = dict.fromkeys(without_folders(x["source"]) for x in data)
    notes = [
        f"Accuracy in %, of {picked}. Published figures are in brackets, at their own budgets.",
        plan.conditions,
        "Given weights were only tested." * any(job.is_trained for job in plan.jobs),
        _time_taken(plan, workdir) if plan.is_equal_time else "",
        f"Runs done: {len(data)} of {len(plan.jobs)}.",
        f"Data: {'; '.join(sources) or 'none yet'}.",
        "Generated problems are not PGM, so no published figure is shown."
        if is_imitation
        else experiment.note,
    ]
    title = "PGM-style problems" if is_imitation else experiment.title
    header = ["model", *experiment.columns]
    return Table(f"{plan.name}: {title}", header, rows, records, list(filter(None, notes)))
