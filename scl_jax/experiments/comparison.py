"""`compare`: runs or prediction files on one test set, with paired tests."""

import os
import statistics
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import scipy.stats
from jaxtyping import Bool

from data_builders.common.errors import UserError
from data_builders.common.files import local_path
from scl_jax.experiments.predictions import Predictions, read_predictions
from scl_jax.storage import run_files
from scl_jax.storage.metrics import read_rows
from scl_jax.storage.tables import Table, percent


def runs_in(path: str | os.PathLike[str]) -> list[Path]:
    """Returns the run folders that a path stands for: itself, its seeds, or for a file none."""
    path = local_path(path)
    return run_files.seed_folders(path) or [path] if path.is_dir() else []


def compare(paths: Sequence[str | os.PathLike[str]]) -> Table:
    """Compares each with the first. A path is a run folder, a folder of seeds, or a CSV file.

    The test is the exact two-sided sign test on each problem's share of seeds that solve it.
    With one seed on each side, that is McNemar's test.
    """
    groups = [
        list(map(_of_run, runs_in(path))) or [read_predictions(local_path(path))] for path in paths
    ]
    solved = [np.array([_solved(groups[0][0], x) for x in group]) for group in groups]
    has_areas = any(x.roc_auc is not None for group in groups for x in group)
    records = []
    for index, (path, own) in enumerate(zip(paths, solved, strict=True)):
        scores, gaps = own.mean(1).tolist(), own.mean(0) - solved[0].mean(0)
        wins, losses = int((gaps > 0).sum()), int((gaps < 0).sum())
        p = float(scipy.stats.binomtest(wins, wins + losses).pvalue) if wins + losses else 1.0
        paired = {"difference": float(gaps.mean()), "wins": wins, "losses": losses, "p": p}
        record = {"name": str(path), "seeds": len(own), "count": len(gaps)}
        record |= {"accuracy": own.mean().item(), "std": _spread(scores)}
        record |= paired if index else dict.fromkeys(paired)
        records.append(record | (_areas(groups[index]) if has_areas else {}))
    return _table(records, [note for group in groups for x in group for note in x.notes])


def curves(paths: Sequence[str | os.PathLike[str]]) -> dict[str, list[dict[str, float]]]:
    """Returns the metrics of every run among the paths, as `plot_curves` takes them."""
    return {
        str(path) if run == local_path(path) else f"{path}/{run.name}": read_rows(run)
        for path in paths
        for run in runs_in(path)
    }


def _spread(scores: Sequence[float]) -> float | None:
    return statistics.stdev(scores) if len(scores) > 1 else None


def _areas(group: Sequence[Predictions]) -> dict[str, float | None]:
    areas = [x.roc_auc for x in group if x.roc_auc is not None]
    return {"roc_auc": statistics.mean(areas) if areas else None, "roc_auc_std": _spread(areas)}


def _table(records: list[dict[str, Any]], remarks: list[str]) -> Table:
    rows = [
        [r["name"], str(r["seeds"]), percent(r["accuracy"], r["std"]), percent(r["difference"])]
        + (["-", "-"] if r["p"] is None else [f"{r['wins']} / {r['losses']}", f"{r['p']:.2g}"])
        for r in records
    ]
    header = ["run", "seeds", "accuracy", "against the first", "problems won / lost", "p"]
    notes = ["Accuracy in %, with the standard deviation over seeds. p is of an exact sign test."]
    if "roc_auc" in records[0]:
        header.insert(2, "ROC-AUC")
        for row, record in zip(rows, records, strict=True):
            row.insert(2, percent(record["roc_auc"], record["roc_auc_std"]))
        notes.append("A molecule counts as solved if all of its known labels are right.")
    title = f"Comparison on {records[0]['count']:,} problems"
    return Table(title, header, rows, records, notes + remarks)


def _of_run(folder: Path) -> Predictions:
    """Reads a run's predictions, which must be whole, and those of its newest weights."""
    found = read_predictions(folder / run_files.PREDICTIONS)
    results, cure = run_files.sound_results(folder), "Run its training command again."
    if results and results["test"].get("count", len(found.ids)) != len(found.ids):
        count = results["test"]["count"]
        raise UserError(f"{found.path} has {len(found.ids):,} of {count:,} problems. {cure}")
    record = run_files.read_record(folder) if (folder / run_files.RECORD).exists() else None
    if results and record and record["steps"] != results.get("steps"):
        raise UserError(f"{found.path} is from before the run was trained further. {cure}")
    return found


def _solved(first: Predictions, other: Predictions) -> Bool[np.ndarray, " problem"]:
    """Returns which problems the other file has right, in the order of the first."""

    def refuse(cause: str) -> UserError:
        return UserError(f"{first.path} and {other.path} are on different test sets: {cause}.")

    ours, theirs = _paired_ids(first.ids, other.ids)
    for name in sorted(set(ours) ^ set(theirs))[:1]:
        raise refuse(f"only one has {name}")
    places = {name: place for place, name in enumerate(theirs)}
    order = [places[name] for name in ours]
    pairs = [(a, other.targets[place]) for a, place in zip(first.targets, order, strict=True)]
    gaps = {b - a if isinstance(a, int) and isinstance(b, int) else None for a, b in pairs}
    if gaps in ({1}, {-1}):
        higher = other if gaps == {1} else first
        raise UserError(
            f"The targets in {higher.path} seem to count from 1.\n"
            "Subtract 1 from each of its targets and answers."
        )
    for name, key, place, (a, b) in zip(ours, first.keys, order, pairs, strict=True):
        if str(a) != str(b) or (key and other.keys[place] and key != other.keys[place]):
            raise refuse(f"{name} is another problem in each")
    if not (scored := [other.correct[k] for k in order if other.correct[k] is not None]):
        raise UserError(f"{other.path} has no molecule with a known label.")
    return np.array(scored)


def _paired_ids(ours: list[str], theirs: list[str]) -> tuple[list[str], list[str]]:
    """Drops the folders that pack the problems. Other programs and older runs keep them."""
    if set(ours) == set(theirs):
        return ours, theirs
    for depth in (2, 1):
        a, b = ([_end_of(name, depth) for name in names] for names in (ours, theirs))
        if set(a) == set(b) and len(set(a)) == len(ours) == len(theirs):
            return a, b
    return ours, theirs


def _end_of(name: str, depth: int) -> str:
    parts = name.replace("\\", "/").replace(".gz:", ":").split("/")
    return "/".join(parts[-depth:])
