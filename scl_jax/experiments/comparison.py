"""`compare`: runs or prediction files on one test set, with paired tests."""

import dataclasses
import os
import statistics
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import scipy.stats

from data_builders.common.errors import UserError
from data_builders.common.files import local_path
from data_builders.common.tables import read_table
from scl_jax.storage.metrics import read_rows
from scl_jax.storage.tables import Table, percent


@dataclasses.dataclass(frozen=True)
class _Answers:
    """One prediction file: by problem, its `target` and any `key`, and whether it was solved."""

    path: Path
    problems: dict[str, tuple[str, str]]
    correct: dict[str, bool]


def runs_in(path: str | os.PathLike[str]) -> list[Path]:
    """Returns the run folders that a path stands for: itself, its seeds, or for a file none."""
    path = local_path(path)
    return sorted(path.glob("seed-*")) or [path] if path.is_dir() else []


def compare(paths: Sequence[str | os.PathLike[str]]) -> Table:
    """Compares each with the first. A path is a run folder, a folder of seeds, or a CSV file.

    The test is the exact two-sided sign test on each problem's share of seeds that solve it.
    With one seed on each side, that is McNemar's test.
    """
    groups = [
        [_read(run / "predictions.csv") for run in runs_in(path)] or [_read(local_path(path))]
        for path in paths
    ]
    first, records = groups[0][0], []
    for answers in (answers for group in groups for answers in group):
        _check_same_problems(first, answers)
    solved = [np.array([[x.correct[k] for k in first.correct] for x in group]) for group in groups]
    for index, (path, own) in enumerate(zip(paths, solved, strict=True)):
        scores, gaps = own.mean(1).tolist(), own.mean(0) - solved[0].mean(0)
        wins, losses = int((gaps > 0).sum()), int((gaps < 0).sum())
        p = float(scipy.stats.binomtest(wins, wins + losses).pvalue) if wins + losses else 1.0
        paired = {"difference": float(gaps.mean()), "wins": wins, "losses": losses, "p": p}
        records.append(
            {
                "name": str(path),
                "seeds": len(own),
                "count": len(gaps),
                "accuracy": own.mean().item(),
            }
            | {"std": statistics.stdev(scores) if len(scores) > 1 else None}
            | (paired if index else dict.fromkeys(paired))
        )
    return _table(records)


def curves(paths: Sequence[str | os.PathLike[str]]) -> dict[str, list[dict[str, float]]]:
    """Returns the metrics of every run among the paths, as `plot_curves` takes them."""
    return {
        str(path) if run == local_path(path) else f"{path}/{run.name}": read_rows(run)
        for path in paths
        for run in runs_in(path)
    }


def _table(records: list[dict[str, Any]]) -> Table:
    rows = [
        [r["name"], str(r["seeds"]), percent(r["accuracy"], r["std"]), percent(r["difference"])]
        + (["-", "-"] if r["p"] is None else [f"{r['wins']} / {r['losses']}", f"{r['p']:.2g}"])
        for r in records
    ]
    header = ["run", "seeds", "accuracy", "against the first", "problems won / lost", "p"]
    notes = ["Accuracy in %, with the standard deviation over seeds. p is of an exact sign test."]
    return Table(f"Comparison on {records[0]['count']:,} problems", header, rows, records, notes)


def _read(path: Path) -> _Answers:
    if not path.is_file():
        hint = " A run writes it when it finishes." if path.name == "predictions.csv" else ""
        raise UserError(f"{path} does not exist.{hint}")
    answers = _Answers(path, {}, {})
    with path.open("rb") as file:
        for line, row in read_table(file, str(path), ("id", "target", "answer")):
            if row["id"] in answers.correct:
                raise UserError(f"{path}, line {line}: {row['id']} occurs twice.")
            if not row["target"]:
                raise UserError(f"{path}, line {line}: the target is empty.")
            target, answer = (row[key].removesuffix(".0") for key in ("target", "answer"))
            answers.problems[row["id"]] = target, row.get("key", "")
            answers.correct[row["id"]] = answer == target
    if not answers.correct:
        raise UserError(f"{path} has no predictions.")
    return answers


def _check_same_problems(a: _Answers, b: _Answers) -> None:
    for name in sorted(a.problems.keys() | b.problems.keys()):
        if name not in a.problems or name not in b.problems:
            cause = f"only one has {name}"
        elif any(
            x and y and x != y for x, y in zip(a.problems[name], b.problems[name], strict=True)
        ):
            cause = f"{name} is another problem in each"
        else:
            continue
        raise UserError(f"{a.path} and {b.path} are on different test sets: {cause}.")
