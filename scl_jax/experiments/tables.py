"""`experiment`: the runs behind one table, and their results beside the published ones."""

import dataclasses
import itertools
import math
import statistics
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from scl_jax.api import train
from scl_jax.config import default_config, model_name, override, resolve
from scl_jax.core.errors import UserError, unknown
from scl_jax.data.registry import find_dataset, generator_settings
from scl_jax.experiments.catalogue import BUDGETS, EXPERIMENTS, Budget, Experiment, Overrides
from scl_jax.experiments.published import Published
from scl_jax.experiments.runner import (
    Job,
    Outcome,
    Plan,
    Record,
    Summary,
    changed,
    for_each_seed,
    mean_and_spread,
)
from scl_jax.files.paths import shareable_paths, shareable_setting, without_folders
from scl_jax.files.typesetting import Table, percent
from scl_jax.models.registry import MODELS
from scl_jax.settings import flatten
from scl_jax.storage.weights import find_weights

Row = tuple[str, str]  # A model and a variant.
Cells = dict[str, tuple[float, float | None]]  # Each column's accuracy, and its spread over seeds.

_MEAN = "mean"  # The variant of a row that averages a model's other rows.
_PILOT_STEPS = 12


@dataclasses.dataclass
class ExperimentPlan(Plan):
    """The runs of one experiment, at one budget."""

    name: str
    experiment: Experiment
    jobs: list[Job]
    conditions: str
    is_equal_time: bool = False

    def labels(self, job: Job) -> Record:
        return {"model": job.model, "variant": job.variant}

    def summarise(self, outcomes: Sequence[Outcome]) -> Summary:
        done = [outcome for outcome in outcomes if outcome.has_scores]
        seeds: dict[Row, list[dict[str, float]]] = {(x.model, x.variant): [] for x in self.jobs}
        for outcome in done:
            seeds[outcome.job.model, outcome.job.variant].append(_accuracies(outcome))

        is_imitation = any(_is_imitation(_data_of(outcome)) for outcome in done)
        if is_imitation:
            title, published = "PGM-style problems", {}
            remark = "Generated problems are not PGM, so no published figure is shown."
        else:
            title, published = self.experiment.title, self.experiment.published
            remark = self.experiment.note
        rows, records = self._rows(seeds, published)
        notes = self._notes(outcomes)
        if remark:
            notes.append(remark)
        header = ["model", *self.experiment.columns]
        table = Table(f"{self.name}: {title}", header, rows, records, notes)
        return Summary(table, {"title": table.title, "rows": records, "notes": notes})

    def _rows(
        self, seeds: Mapping[Row, list[dict[str, float]]], published: Published
    ) -> tuple[list[list[str]], list[Record]]:
        """Returns our rows, and then those that only others have published, as text and records."""
        ours = _our_cells(self.experiment, seeds)
        variants = {variant for _, variant in seeds}
        if len(variants) == len(self.experiment.variants):
            variants.add(_MEAN)
        only_theirs = [row for row in published if row not in ours and row[1] in variants]
        weights = shareable_paths([job.model for job in self.jobs if job.weights_digest])
        rows, records = [], []
        for row in (*ours, *only_theirs):
            model, variant = row
            model = weights.get(model, model)
            cells = [f"{model} {variant}".strip()]
            for column in self.experiment.columns:
                value, spread = ours.get(row, {}).get(column, (None, None))
                theirs = published.get(row, {}).get(column)
                cell = percent(value, spread)
                cells.append(cell if theirs is None else f"{cell} ({theirs})")
                records.append(
                    {
                        "model": model,
                        "variant": variant,
                        "column": column,
                        "ours": value,
                        "std": spread,
                        "seeds": len(seeds.get(row, ())),
                        "published": None if theirs is None else round(theirs / 100, 4),
                    }
                )
            rows.append(cells)
        return rows, records

    def _notes(self, outcomes: Sequence[Outcome]) -> list[str]:
        done = [outcome for outcome in outcomes if outcome.has_scores]
        pick = {"best": "the best-validated seed", "mean": "the mean over seeds"}
        notes = [
            f"Accuracy in %, of {pick[self.experiment.pick]}. "
            "Published figures are in brackets, at their own budgets.",
            self.conditions,
        ]
        if any(job.weights_digest for job in self.jobs):
            notes.append("Given weights were only tested.")
        if self.is_equal_time and (taken := _steps_taken(done)):
            notes.append(f"Steps taken: {'; '.join(taken)}.")
        notes.append(f"Runs done: {len(done)} of {len(outcomes)}.")
        diverged = [f"{x.job.name}, seed {x.job.config.seed}" for x in outcomes if x.has_diverged]
        if diverged:
            notes.append(f"These runs diverged, and are in no figure: {'; '.join(diverged)}.")
        sources = dict.fromkeys(without_folders(_data_of(outcome)["source"]) for outcome in done)
        notes.append(f"Data: {'; '.join(sources) or 'none yet'}.")
        return notes


def plan(
    name: str,
    budget: str = "paper",
    overrides: Overrides | None = None,
    models: Sequence[str] = (),
    only: Sequence[str] = (),
    base: ConfigDict | None = None,
) -> ExperimentPlan:
    """Lists an experiment's runs, and checks every one's settings.

    Args:
      name: A key of `EXPERIMENTS`.
      budget: A key of `BUDGETS`.
      overrides: Settings for every run. They win over the budget's and the experiment's.
      models: These in place of the experiment's. The default is `base`'s model, if it is given.
        An experiment that `takes_weights` also takes whatever `load` does.
      only: The variants to run. If none is named, all are run.
      base: The config that each run starts from.
    """
    if name not in EXPERIMENTS:
        raise unknown("experiment", name, EXPERIMENTS)
    if budget not in BUDGETS:
        raise unknown("budget", budget, BUDGETS)
    experiment, overrides = EXPERIMENTS[name], dict(overrides or {})
    if strange := set(only) - experiment.variants.keys():
        raise unknown(f"variant of {name}:", min(strange), experiment.variants)
    if varied := overrides.keys() & experiment.varied_settings:
        raise UserError(
            f"{name} varies {min(varied)} itself. Choose among its variants with --only."
        )
    if "model.name" in overrides:
        if models:
            raise UserError("Give --models or model.name, not both.")
        models = [overrides.pop("model.name")]
    if not models:
        models = experiment.models if base is None else [model_name(base)]
    if base is None:
        base = default_config()
    variants = [variant for variant in experiment.variants if variant in only or not only]

    jobs = []
    for model in dict.fromkeys(models):
        network, digest = model, ""
        if experiment.takes_weights and model not in MODELS:
            weights = find_weights(model)
            network, digest = weights.model["name"], weights.digest()
        usual = _usual_settings(experiment, BUDGETS[budget], network, base, overrides)
        for variant in variants:
            config = override(changed(base, usual), {**overrides, **experiment.variants[variant]})
            if config.train.init_from and experiment.withholds_rules:
                raise UserError(
                    f"{name} keeps rules from training, and train.init_from may have learned them."
                )
            jobs += _jobs(experiment, model, variant, config, digest)

    conditions = f"Budget {budget}: {BUDGETS[budget].description}."
    if changes := _kept_from(base, jobs) | overrides:
        listed = (f"{key}={shareable_setting(key, value)}" for key, value in changes.items())
        conditions += f" Changed: {', '.join(listed)}."
    return ExperimentPlan(name, experiment, jobs, conditions)


def with_equal_time(runs: ExperimentPlan, workdir: Path, seconds: float) -> ExperimentPlan:
    """Gives each run the steps that take it so long, as timed in a short run that is kept."""
    jobs = []
    for job in runs.jobs:
        if job.weights_digest:
            jobs.append(job)
            continue
        pilot = _with_steps(job, _PILOT_STEPS, validations=1, seed=0)
        rate = train(pilot.config, pilot.folder_in(workdir / "pilots"))["problems_per_second"]
        steps = max(round(seconds * rate / job.config.train.batch_size), 1)
        jobs.append(_with_steps(job, steps, validations=3, seed=job.config.seed))
    note = f"Instead of those steps, each run has as many as should take {seconds:g} seconds."
    conditions = f"{runs.conditions} {note}"
    return dataclasses.replace(runs, jobs=jobs, conditions=conditions, is_equal_time=True)


def _usual_settings(
    experiment: Experiment, budget: Budget, model: str, base: ConfigDict, overrides: Overrides
) -> Record:
    """Returns the experiment's and the budget's, less those that the user's make pointless."""
    settings = {
        **experiment.settings,
        "model.name": model,
        **experiment.by_model.get(model, {}),
        **budget.settings,
        **budget.by_model.get(model, {}),
    }
    valid = find_dataset(settings.get("data.name", base.data.name)).augmentations
    if not set(settings.get("train.augment", ())) <= set(valid):
        settings["train.augment"] = valid[:1]  # A budget's own are for RAVEN's rules.
    if "seed" in overrides:
        settings.pop("seeds", None)
    if "train.epochs" in overrides:
        settings.pop("train.steps", None)
    if overrides.get("data.source") or base.data.source:  # The files have their own answers.
        for name in generator_settings():
            settings.pop(f"data.{name}", None)
    return settings


def _kept_from(base: ConfigDict, jobs: Sequence[Job]) -> Record:
    """Returns the settings that a config file changes, and that reach at least one run."""
    defaults = dict(flatten(default_config().to_dict()))
    runs = [dict(flatten(job.config.to_dict())) for job in jobs]
    return {
        name: value
        for name, value in flatten(base.to_dict())
        if name != "model.name"
        and value != defaults.get(name)
        and any(run.get(name) == value for run in runs)
    }


def _jobs(
    experiment: Experiment, model: str, variant: str, config: ConfigDict, weights_digest: str
) -> list[Job]:
    """Returns the jobs of one row: one for each seed, or just one for given weights."""
    tests = experiment.other_tests
    if weights_digest:
        return [Job(model, variant, resolve(config), None, tests, weights_digest)]
    jobs = []
    for seeded in for_each_seed(config):
        start = None
        if variant in experiment.starts:
            start = Job(model, "", resolve(changed(seeded, experiment.starts[variant])))
        jobs.append(Job(model, variant, resolve(seeded), start, tests))
    return jobs


def _with_steps(job: Job, steps: int, validations: int, seed: int) -> Job:
    settings = {
        "seed": seed,
        "train.steps": steps,
        "train.epochs": None,
        "train.most_epochs": None,
        "train.eval_every": math.ceil(steps / validations),
    }
    start = _with_steps(job.start, steps, validations, seed) if job.start else None
    return dataclasses.replace(job, config=changed(job.config, settings), start=start)


def _accuracies(outcome: Outcome) -> dict[str, float]:
    """Returns every column that a finished run has."""
    others = {name: report["accuracy"] for name, report in outcome.other_tests.items()}
    if outcome.results is None:
        return others
    measure = outcome.results.get("criterion", "accuracy")
    if measure != "accuracy":
        raise UserError(
            f"An experiment's table is of accuracies, but {outcome.folder} has {measure}."
        )
    val, test = outcome.results["val"], outcome.results["test"]
    reports = {"val": val, "test": test, **test.get("by_layout", {})}
    own = {name: report["accuracy"] for name, report in reports.items()}
    return own | others | {"drop": own["val"] - own["test"]}


def _data_of(outcome: Outcome) -> Record:
    """Returns the description of a run's dataset, or of the first test set of given weights."""
    report = outcome.results or next(iter(outcome.other_tests.values()))
    return report["data"]


def _is_imitation(data: Mapping[str, Any]) -> bool:
    return data["origin"] == "generated" and find_dataset(data["name"]).is_imitation


def _our_cells(
    experiment: Experiment, seeds: Mapping[Row, list[dict[str, float]]]
) -> dict[Row, Cells]:
    """Returns each model's rows, followed by their mean once every variant has a result."""
    table: dict[Row, Cells] = {}
    for model, rows in itertools.groupby(seeds, key=lambda row: row[0]):
        own = {row: _cells(experiment, seeds[row]) for row in rows}
        table |= own
        if experiment.has_mean and len(own) == len(experiment.variants) and all(own.values()):
            table[model, _MEAN] = {
                column: (statistics.mean(cells[column][0] for cells in own.values()), None)
                for column in experiment.columns
            }
    return table


def _cells(experiment: Experiment, runs: list[dict[str, float]]) -> Cells:
    """Returns one row's figures, given the accuracies of each seed that has finished."""
    if runs and experiment.pick == "best":
        runs = [max(runs, key=lambda accuracies: accuracies["val"])]
    cells = {}
    for column in experiment.columns:
        if scores := [accuracies[column] for accuracies in runs if column in accuracies]:
            cells[column] = mean_and_spread(scores)
    return cells


def _steps_taken(outcomes: Sequence[Outcome]) -> list[str]:
    """Says what each run really got, since a pilot on a busy machine misjudges it."""
    taken = []
    for outcome in outcomes:
        job, results = outcome.job, outcome.results
        if results and results["problems_per_second"]:
            problems = results["steps"] * job.config.train.batch_size
            seconds = problems / results["problems_per_second"]
            taken.append(f"{job.name}, {results['steps']:,} in {seconds:.1f} s")
    return taken
