"""One function for each command. It returns a JSON document, and the same as text.

Each imports what it needs, so that `solve` and `--help` start quickly.
"""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

import scl_jax
from scl_jax.cli import printing
from scl_jax.cli.arguments import Result, load_model, new_file, new_plot
from scl_jax.cli.solving import solve
from scl_jax.core.errors import UserError
from scl_jax.files.suffixes import check_folder_name
from scl_jax.files.writing import local_path

if TYPE_CHECKING:
    from ml_collections import ConfigDict

    from scl_jax.data.dataset import Dataset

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
    """Write generated problems in the original file format, or puzzles as pictures."""
    from scl_jax.api import generate

    about = generate(_config(flags), flags.out, flags.format, flags.split)
    return about, f"Wrote {about['count']:,} problems ({about['source']}) to {about['path']}"


def inspect(flags: argparse.Namespace) -> Result:
    """Write a web page about a dataset: samples, frequencies, leaks and shortcuts."""
    for name in (name for name in flags.overrides if not name.startswith("data.")):
        raise UserError(f"--config.{name} has no effect on inspect.")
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
    return report, printing.accuracy_table(report, title, True, report["criterion"])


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

    for name in flags.overrides:
        raise UserError(f"--config.{name} has no effect on compare.")
    check_folder_name(flags.out or "", "Name a folder, which gets the tables in each format.")
    found = comparison.compare(flags.runs, flags.names, flags.shared, flags.lenient, flags.columns)
    curves = comparison.curves(flags.runs, flags.names)
    if flags.plot and not curves:
        raise UserError("--plot needs run folders: a prediction file has no curves.")
    plot = new_plot(flags.plot) if flags.plot else None
    if flags.out:
        from scl_jax.comparison.comparison_files import write_comparison

        write_comparison(found, curves, flags.against, local_path(flags.out))
    if plot:
        from scl_jax.analysis.plots import plot_curves
        from scl_jax.files.figures import save_figure

        save_figure(plot_curves(curves, flags.against), plot)
    return found.details, "\n".join(x.markdown() for x in (found, *found.others.values()))


def experiment(flags: argparse.Namespace) -> Result:
    """Train the runs of a table, and print it beside any published figures."""
    from scl_jax.experiments import runner
    from scl_jax.experiments.plan import plan

    base = scl_jax.load_config(flags.config) if flags.config else None
    runs = plan(flags.name, flags.budget, flags.overrides, flags.models, flags.only, base)
    workdir = local_path(flags.workdir)
    if flags.dry_run:
        listing = runner.describe(runs, workdir)
        return {"count": len(listing), "runs": listing}, printing.run_list(listing, runs.conditions)
    if flags.seconds is not None:
        if flags.index is not None or not 0 < flags.seconds < float("inf"):
            raise UserError("--seconds must be above 0, and needs one machine, so no --index.")
        runs = runner.with_equal_time(runs, workdir, flags.seconds)
    table = runner.run(runs, workdir, flags.index)
    document = {"title": table.title, "rows": table.records, "notes": table.notes}
    return document | {"runs": runner.describe(runs, workdir)}, table.markdown()


def sweep(flags: argparse.Namespace) -> Result:
    """Train a grid of settings, and choose among them on validation."""
    from scl_jax.experiments import grid
    from scl_jax.experiments import sweep as sweeps

    config = _config(flags)
    points = grid.points_of(config, grid.load_grid(flags.config, flags.grid), flags.overrides)
    workdir = local_path(flags.workdir or f"runs/{_config_name(flags)}-sweep")
    if flags.dry_run:
        listing = sweeps.describe(points, workdir)
        text = printing.run_list(listing, f"The grid has {len(points)} combinations.")
        return {"count": len(listing), "runs": listing}, text
    summary, table = sweeps.run(points, workdir, flags.index)
    text = f"{table.markdown()}\nThe sweep is in {workdir}"
    return summary | {"runs": sweeps.describe(points, workdir)}, text


COMMANDS: dict[str, Callable[[argparse.Namespace], Result]] = {
    "eval" if command is evaluate else command.__name__: command
    for command in (
        *(train, prepare, generate, inspect, evaluate, solve),
        *(export, analyze, compare, experiment, sweep),
    )
}


def _config(flags: argparse.Namespace) -> "ConfigDict":
    if not flags.config:
        raise UserError(f"{flags.command} needs a config, such as --config={_DEFAULT_CONFIG}.")
    return scl_jax.load_config(flags.config, flags.overrides)


def _config_name(flags: argparse.Namespace) -> str:
    return Path(flags.config).name.replace(".py", "").replace(":", "-")


def _dataset(flags: argparse.Namespace, solver: "scl_jax.Solver") -> "Dataset":
    """Takes the data settings from the flags, else the config, else the model's training."""
    from scl_jax.config import default_config, override
    from scl_jax.data.building import is_prepared

    source = flags.source or flags.overrides.get("data.source")
    trained_on = solver.weights.card.get("config", {}).get("data")
    if flags.config:
        config = scl_jax.load_config(flags.config)
    elif source or trained_on:
        config = default_config()
        kept = set(config.data) - {"dir", "workers"}
        if source:
            kept = {"name"} if is_prepared(source) else {"name", "subset", "labels"}
        config.data.update({k: v for k, v in (trained_on or {}).items() if k in kept})
    else:
        raise UserError(f"{flags.model} does not say what it learned from. Pass --source.")
    config.data.image_size = solver.weights.image_size
    if not (source or flags.config) and (recorded := config.data.source):
        if not local_path(recorded).exists():
            raise UserError(
                f"{flags.model} learned from {recorded}, which is not here. Pass --source."
            )
        _check_is_trained_on(dataset := scl_jax.prepare(config), solver, recorded)
        if not flags.overrides:
            return dataset
    return scl_jax.prepare(
        override(config, flags.overrides | ({"data.source": source} if source else {}))
    )


def _check_is_trained_on(dataset: "Dataset", solver: "scl_jax.Solver", source: str) -> None:
    """Files may have changed since, and an exported file knows only their folder's name."""
    if dataset.describe()["fingerprint"] != solver.weights.card.get("data", {}).get("fingerprint"):
        raise UserError(
            f"{source} holds other problems than the model learned from.\n"
            "Pass --source, with those or with any others to score."
        )
