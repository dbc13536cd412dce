"""Lists, trains, resumes and reads the runs of a plan. Several processes may share one."""

import abc
import copy
import dataclasses
import hashlib
import itertools
import json
import logging
import statistics
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ml_collections import ConfigDict

from data_builders.common.sources import ALL
from scl_jax.api import prepare, train
from scl_jax.config import default_config, override, resolve
from scl_jax.core.errors import Busy, UserError
from scl_jax.files.documents import NUMBER, read_json
from scl_jax.files.locks import waiting_for
from scl_jax.files.typesetting import Table
from scl_jax.files.writing import write_file, write_json
from scl_jax.inference.evaluation import evaluate
from scl_jax.inference.solver import load
from scl_jax.models.registry import find_model
from scl_jax.storage import run_files, run_folder
from scl_jax.storage.migrations import first_defaults, name_beside
from scl_jax.training.runs import Diverged

Record = dict[str, Any]

_DIVERGED = "diverged.txt"  # In a run's folder. It keeps the run from being tried again.
_SECONDS_BETWEEN_TRIES = 5.0

logger = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Job:
    """One run of a plan.

    Attributes:
      model: A model's name, or the weights that the user gave in its place.
      variant: What sets its row of the table apart, in words.
      config: Its settings, resolved, for one seed.
      start: The run whose best weights it starts from.
      other_tests: The settings of each further test set that it is scored on, by name.
      weights_digest: If `model` names weights, which are only tested, this is their digest.
    """

    model: str
    variant: str
    config: ConfigDict
    start: "Job | None" = None
    other_tests: Mapping[str, Mapping[str, Any]] = dataclasses.field(default_factory=dict)
    weights_digest: str = ""

    @property
    def name(self) -> str:
        """Its model and variant, as messages and tables give them."""
        return f"{self.model} {self.variant}".strip()

    @property
    def folder(self) -> str:
        """Its name in the work folder. Plans that need the same run share it."""
        precision = self.config.train.precision
        if precision == find_model(self.config.model.name).recipe.precision:
            return self._stem
        return f"{self._stem}-{precision}"

    def folder_in(self, workdir: Path) -> Path:
        """Returns the folder that it has in a work folder, or will have."""
        try:
            record = run_files.read_record(workdir / self._stem)
        except (UserError, OSError):
            return workdir / self.folder
        return workdir / name_beside(record, self._stem, self.config.train.precision)

    @property
    def _stem(self) -> str:
        """A digest of what it computes. Stored runs are found by it, so it must never change."""
        data, training = self.config.data, self.config.train
        # These may differ when a run resumes, but in a plan they make another run.
        others = [data.source, training.steps, training.epochs]
        if training.most_epochs:
            others.append(training.most_epochs)
        if data.regime not in ("", ALL):
            others.append(data.regime)
        if self.start:
            others.append(self.start.folder)
        if training.init_from:
            others.append(training.init_from)
        text = json.dumps([_changed_settings(self.config), others], sort_keys=True)
        digest = hashlib.sha256(text.encode()).hexdigest()[:10]
        if self.weights_digest:
            return f"weights-{self.weights_digest[:10]}-{digest}"
        return f"{self.config.model.name}-{digest}"


class Outcome(NamedTuple):
    """What a job's folder holds so far.

    Attributes:
      results: Those of its training, once that has finished.
      other_tests: The report on each further test set, by name.
    """

    job: Job
    folder: Path
    results: Record | None
    other_tests: Record
    has_diverged: bool

    @property
    def has_scores(self) -> bool:
        """Whether it has finished training or, for given weights, has been tested."""
        return bool(self.other_tests if self.job.weights_digest else self.results)

    @property
    def has_ended(self) -> bool:
        """Whether it has its scores, or will never have them."""
        return self.has_scores or self.has_diverged


class Summary(NamedTuple):
    """A plan's results: as a table, and as the document that `--json` prints."""

    table: Table
    document: Record


class Plan(abc.ABC):
    """A list of runs, and the table that is made of them.

    Attributes:
      name: That of the table's files in the work folder.
      suffixes: The formats in which those are written. `.json` is the summary's document.
      conditions: Says in words how the runs are trained.
    """

    name: str
    jobs: list[Job]
    conditions: str
    suffixes: tuple[str, ...] = (".md", ".tex", ".csv")

    @abc.abstractmethod
    def labels(self, job: Job) -> Record:
        """Returns the columns that name a job in a list of the runs."""

    @abc.abstractmethod
    def summarise(self, outcomes: Sequence[Outcome]) -> Summary:
        """Returns the results so far, given the outcome of each job."""

    def begin(self, workdir: Path) -> None:
        """Is called before any training. It refuses to go on if a summary cannot be written."""
        for suffix in self.suffixes:
            run_files.check_replaceable(workdir / f"{self.name}{suffix}")


def for_each_seed(config: ConfigDict) -> list[ConfigDict]:
    """Returns a copy of a config for each of its seeds, after checking all of its settings."""
    seeds = resolve(config).seeds or [config.seed]
    return [changed(config, {"seed": seed, "seeds": ()}) for seed in seeds]


def changed(config: ConfigDict, settings: Mapping[str, Any]) -> ConfigDict:
    """Returns a copy of a config with other values for some settings."""
    return override(copy.deepcopy(config), settings)


def mean_and_spread(scores: Sequence[float]) -> tuple[float, float | None]:
    """Returns the mean over seeds, and the standard deviation if there are several."""
    spread = statistics.stdev(scores) if len(scores) > 1 else None
    return statistics.mean(scores), spread


def read(job: Job, workdir: Path) -> Outcome:
    """Reads a job's folder, which need not exist."""
    folder = job.folder_in(workdir)
    results, has_diverged = run_files.read_results(folder), (folder / _DIVERGED).exists()
    return Outcome(job, folder, results, _other_tests(folder), has_diverged)


def describe(plan: Plan, workdir: Path) -> list[Record]:
    """Returns each run's index, size and state, without building or training anything."""
    outcomes = [read(job, workdir) for job in plan.jobs]
    return [
        {
            "index": index,
            **plan.labels(outcome.job),
            "seed": outcome.job.config.seed,
            "side": outcome.job.config.data.image_size,
            "batch": outcome.job.config.train.batch_size,
            "steps": outcome.job.config.train.steps,
            "epochs": outcome.job.config.train.epochs,
            "folder": outcome.folder.name,
            "done": outcome.has_ended,
        }
        for index, outcome in enumerate(outcomes)
    ]


def run(plan: Plan, workdir: Path, index: int | None = None) -> Summary:
    """Trains or resumes one run, or all that no other process holds, and writes the summary."""
    count = len(plan.jobs)
    if index is not None and index not in range(count):
        raise UserError(f"--index must be from 0 to {count - 1}, not {index}.")
    workdir.mkdir(parents=True, exist_ok=True)
    with waiting_for(_lock_of(plan, workdir)):
        plan.begin(workdir)
    for number, job in enumerate(plan.jobs):
        if index in (None, number):
            logger.info("Run %d of %d: %s, seed %d", number + 1, count, job.name, job.config.seed)
            _run_job(job, workdir)
    with waiting_for(_lock_of(plan, workdir)):
        return write_summary(plan, workdir)


def write_summary(plan: Plan, workdir: Path) -> Summary:
    """Sums up the runs that have ended, and replaces the plan's files with that."""
    summary = plan.summarise([read(job, workdir) for job in plan.jobs])
    texts = summary.table.files() | {".json": json.dumps(summary.document, indent=2) + "\n"}
    for suffix in plan.suffixes:
        run_files.write_summary(workdir / f"{plan.name}{suffix}", texts[suffix])
    return summary


def _lock_of(plan: Plan, workdir: Path) -> Path:
    """Processes take turns at a plan's summary, so the last one to end sees every result."""
    return workdir / f".{plan.name}.lock"


def _run_job(job: Job, workdir: Path) -> None:
    folder = job.folder_in(workdir)
    if (folder / _DIVERGED).exists():
        logger.info("It has diverged before. Delete %s to try it again.", folder)
        return
    try:
        if not job.weights_digest:
            _train(job, workdir)
        _score_other_tests(job, folder)
    except Busy:
        logger.info("Another process is training it.")
    except Diverged as error:
        cause = str(error).splitlines()[0]
        logger.warning(cause)
        folder.mkdir(exist_ok=True)  # What diverged may be the run that it starts from.
        write_file(folder / _DIVERGED, f"{cause}\n", replace=True)


def _train(job: Job, workdir: Path) -> None:
    config = job.config
    if job.start:
        _train_or_await(job.start, workdir)
        config = changed(config, {"train.init_from": str(job.start.folder_in(workdir))})
    train(config, job.folder_in(workdir))


def _train_or_await(job: Job, workdir: Path) -> None:
    """Of the processes whose runs start from this one, one trains it and the others wait."""
    for attempt in itertools.count():
        try:
            _train(job, workdir)
            return
        except Busy:
            if attempt == 0:
                logger.info("Waiting for the process that trains %s.", job.folder_in(workdir))
            time.sleep(_SECONDS_BETWEEN_TRIES)


def _score_other_tests(job: Job, folder: Path) -> None:
    """Adds the reports that are missing. Plans that share a run keep each other's."""
    if job.other_tests.keys() <= _other_tests(folder).keys():
        return
    solver = load(job.model if job.weights_digest else folder)
    with run_folder.locked(folder):
        reports = _other_tests(folder)
        for name, settings in job.other_tests.items():
            if name not in reports:
                reports[name] = evaluate(solver, prepare(changed(job.config, settings)), "test")
                write_json(folder / run_files.OTHER_TESTS, reports)


def _other_tests(folder: Path) -> Record:
    path = folder / run_files.OTHER_TESTS
    return read_json(path, {"*": {"accuracy": NUMBER}}) if path.exists() else {}


def _changed_settings(config: ConfigDict) -> Record:
    """Leaves out the first defaults, so that a release with more settings finds the same runs."""
    first = first_defaults(config.model.name)
    today = find_model(config.model.name).settings
    model = {name: first.get(name, default) for name, default in today.items()}
    defaults = run_folder.binding_settings(default_config().to_dict() | {"model": model})
    own = run_folder.binding_settings(config.to_dict())
    return {name: value for name, value in own.items() if value != defaults.get(name)}
