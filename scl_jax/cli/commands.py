"""One function for each command. It returns a JSON document, and the same as text.

Each imports what it needs, so that `solve` and `--help` start quickly.
"""

import argparse
import math
from collections.abc import Callable, Collection
from pathlib import Path
from typing import TYPE_CHECKING

import scl_jax
from scl_jax.cli import printing
from scl_jax.cli.arguments import Result, load_model, new_file, new_plot
from scl_jax.cli.serving import serve
from scl_jax.cli.solving import score, solve
from scl_jax.core.errors import UserError
from scl_jax.files.paths import local_path
from scl_jax.files.writing import check_folder_name

if TYPE_CHECKING:
    from ml_collections import ConfigDict

    from scl_jax.data.dataset import Dataset
    from scl_jax.experiments.runner import Plan

_DEFAULT_CONFIG = "configs/raven.py"


def train(flags: argparse.Namespace) -> Result:
    """Prepare the data, train or resume, and test the best-validated weights."""
    config = _config(flags)
    workdir = flags.workdir or f"runs/{_config_name(flags)}"
    results = scl_jax.train(config, workdir)
    return results, f"{printing.training_summary(results)}\n\nThe run is in {workdir}"


def prepare(flags: argparse.Namespace) -> Result:
    """Build the TFDS dataset."""
    dataset = scl_jax.prepare(_config(flags))
    lists = {key: dataset.metadata.get(key) for key in ("skipped", "left_out", "duplicates")}
    about = {"path": str(dataset.path), **dataset.describe(), "lists": lists}
    return about, str(dataset.path)


def generate(flags: argparse.Namespace) -> Result:
    """Write generated problems in the original file format, as pictures, or for print."""
    from scl_jax.api import generate

    about = generate(_config(flags), flags.out, flags.format, flags.split)
    return about, f"Wrote {about['count']:,} problems ({about['source']}) to {about['path']}"


def inspect(flags: argparse.Namespace) -> Result:
    """Write a web page about a dataset: samples, frequencies, leaks and shortcuts."""
    _refuse_settings(flags, [name for name in flags.overrides if not name.startswith("data.")])
    data = {name.removeprefix("data."): value for name, value in flags.overrides.items()}
    if flags.source:
        data["source"] = flags.source
    if not flags.config and not data.get("source"):
        raise UserError(
            f"inspect needs a --source, or a config such as --config={_DEFAULT_CONFIG}."
        )
    given = scl_jax.load_config(flags.config) if flags.config else Path(data.pop("source"))
    numbers = scl_jax.inspect(given, flags.out, **data)
    return numbers, printing.findings(numbers)


def evaluate(flags: argparse.Namespace) -> Result:
    """Score a model on a split."""
    predictions = new_file(flags.predictions, ".csv") if flags.predictions else None
    solver = load_model(flags)
    report = scl_jax.evaluate(solver, _dataset(flags, solver), flags.split, predictions)
    title = f"{flags.model} on {report['data']['source']}, split {flags.split}"
    return report, printing.accuracy_table(report, title, report["criterion"], with_rules=True)


def export(flags: argparse.Namespace) -> Result:
    """Write a model as one safetensors file."""
    from scl_jax.storage.weights import write_weights

    path = new_file(flags.out, ".safetensors")
    write_weights(load_model(flags).weights, path)
    return {"path": str(path)}, f"Wrote {path}"


def analyze(flags: argparse.Namespace) -> Result:
    """Write a report on what a model has learned."""
    solver = load_model(flags)
    numbers = scl_jax.analyze(solver, _dataset(flags, solver), flags.out, flags.split)
    return numbers, f"Wrote {Path(flags.out, 'report.html')}"


def compare(flags: argparse.Namespace) -> Result:
    """Compare runs or prediction files on one test set."""
    from scl_jax.comparison import comparison

    _refuse_settings(flags, flags.overrides)
    check_folder_name(flags.out or "", "Name a folder, which gets the tables in each format.")
    found = comparison.compare(flags.runs, flags.names, flags.shared, flags.lenient, flags.columns)
    curves = comparison.curves(flags.runs, flags.names)
    if flags.plot and not curves:
        raise UserError("--plot needs run folders: a prediction file has no curves.")
    plot = new_plot(flags.plot) if flags.plot else None
    if flags.out:
        comparison.write_files(found, curves, flags.against, local_path(flags.out))
    if plot:
        from scl_jax.analysis.plots import plot_curves
        from scl_jax.files.figures import save_figure

        save_figure(plot_curves(curves, flags.against), plot)
    return found.details, "\n".join(table.markdown() for table in (found, *found.others.values()))


def experiment(flags: argparse.Namespace) -> Result:
    """Train the runs of a table, and print it beside any published figures."""
    from scl_jax.experiments.tables import plan, with_equal_time

    base = scl_jax.load_config(flags.config) if flags.config else None
    runs = plan(flags.name, flags.budget, flags.overrides, flags.models, flags.only, base)
    workdir = local_path(flags.workdir)
    if flags.seconds is not None and not flags.dry_run:
        if flags.index is not None or not 0 < flags.seconds < math.inf:
            raise UserError("--seconds must be above 0, and needs one machine, so no --index.")
        runs = with_equal_time(runs, workdir, flags.seconds)
    return _run_plan(runs, workdir, flags)


def sweep(flags: argparse.Namespace) -> Result:
    """Train a grid of settings, and choose among them on validation."""
    from scl_jax.experiments.sweeps import load_grid, plan

    runs = plan(_config(flags), load_grid(flags.config, flags.grid), fixed=flags.overrides)
    workdir = local_path(flags.workdir or f"runs/{_config_name(flags)}-sweep")
    return _run_plan(runs, workdir, flags)


COMMANDS: dict[str, Callable[[argparse.Namespace], Result]] = {
    "train": train,
    "prepare": prepare,
    "generate": generate,
    "inspect": inspect,
    "eval": evaluate,
    "solve": solve,
    "serve": serve,
    "score": score,
    "export": export,
    "analyze": analyze,
    "compare": compare,
    "experiment": experiment,
    "sweep": sweep,
}


def _run_plan(plan: "Plan", workdir: Path, flags: argparse.Namespace) -> Result:
    from scl_jax.experiments import runner

    if flags.dry_run:
        runs = runner.describe(plan, workdir)
        return {"count": len(runs), "runs": runs}, printing.run_list(runs, plan.conditions)
    table, document = runner.run(plan, workdir, flags.index)
    text = f"{table.markdown()}\nThe {flags.command} is in {workdir}"
    return document | {"runs": runner.describe(plan, workdir)}, text


def _refuse_settings(flags: argparse.Namespace, names: Collection[str]) -> None:
    if names:
        raise UserError(f"--config.{min(names)} has no effect on {flags.command}.")


def _config(flags: argparse.Namespace) -> "ConfigDict":
    if not flags.config:
        raise UserError(f"{flags.command} needs a config, such as --config={_DEFAULT_CONFIG}.")
    return scl_jax.load_config(flags.config, flags.overrides)


def _config_name(flags: argparse.Namespace) -> str:
    return Path(flags.config).name.replace(".py", "").replace(":", "-")


def _dataset(flags: argparse.Namespace, solver: "scl_jax.Solver") -> "Dataset":
    """Takes the data settings from the flags, else the config, else the model's training."""
    from scl_jax.config import override

    source = flags.source or flags.overrides.get("data.source")
    if flags.config:
        config = scl_jax.load_config(flags.config)
    else:
        config = _config_of_training(flags, solver, source)
    config.data.image_size = solver.weights.image_size
    if source:
        return scl_jax.prepare(override(config, flags.overrides | {"data.source": source}))
    if config.data.source and not flags.config:
        dataset = _dataset_of_training(flags, solver, config)
        if not flags.overrides:
            return dataset
    return scl_jax.prepare(override(config, flags.overrides))


def _config_of_training(
    flags: argparse.Namespace, solver: "scl_jax.Solver", source: str | None
) -> "ConfigDict":
    """Returns the data settings that the model learned with. Another source takes only a few."""
    from scl_jax.config import default_config
    from scl_jax.data.dataset import is_prepared

    trained_with = solver.weights.card.get("config", {}).get("data") or {}
    if not source and not trained_with:
        raise UserError(f"{flags.model} does not say what it learned from. Pass --source.")
    config = default_config()
    if not source:
        kept = set(config.data) - {"dir", "workers"}
    elif is_prepared(source):
        kept = {"name"}
    else:
        kept = {"name", "subset", "labels"}
    config.data.update({name: value for name, value in trained_with.items() if name in kept})
    return config


def _dataset_of_training(
    flags: argparse.Namespace, solver: "scl_jax.Solver", config: "ConfigDict"
) -> "Dataset":
    """The files may have changed since, and exported weights know only their folder's name."""
    source = config.data.source
    if not local_path(source).exists():
        raise UserError(f"{flags.model} learned from {source}, which is not here. Pass --source.")
    dataset = scl_jax.prepare(config)
    if dataset.describe()["fingerprint"] != solver.weights.card.get("data", {}).get("fingerprint"):
        raise UserError(
            f"{source} holds other problems than the model learned from.\n"
            "Pass --source, with those or with any others to score."
        )
    return dataset
