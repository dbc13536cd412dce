"""Scores a run, or weights that need no training, on an experiment's further test sets."""

import copy
from pathlib import Path
from typing import Any

from scl_jax.api import prepare
from scl_jax.config import override
from scl_jax.experiments.catalogue import Experiment
from scl_jax.experiments.plan import Job
from scl_jax.files.documents import NUMBER, read_json
from scl_jax.files.writing import write_json
from scl_jax.inference.evaluation import evaluate
from scl_jax.inference.solver import load
from scl_jax.storage.run_files import OTHER_TESTS


def other_reports(folder: Path) -> dict[str, Any]:
    """Returns, by name, the reports that a folder has so far."""
    path = folder / OTHER_TESTS
    return read_json(path, {"*": {"accuracy": NUMBER}}) if path.exists() else {}


def score(experiment: Experiment, job: Job, folder: Path) -> None:
    """Adds the reports that are missing. Experiments that share a run keep each other's."""
    reports = other_reports(folder)
    if missing := [name for name in experiment.other_tests if name not in reports]:
        solver = load(job.model if job.is_trained else folder)
        folder.mkdir(parents=True, exist_ok=True)
    for name in missing:
        dataset = prepare(override(copy.deepcopy(job.config), experiment.other_tests[name]))
        reports[name] = evaluate(solver, dataset, "test")
        write_json(folder / OTHER_TESTS, reports)
