"""`compare`: runs or prediction files on one test set, with intervals and paired tests."""

import dataclasses
import logging
import re
import statistics
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import scipy.stats
from jaxtyping import Bool

from scl_jax.analysis.intervals import paired_interval, wilson_interval
from scl_jax.comparison.arguments import Paths, differing_settings, named, read_arguments, runs_in
from scl_jax.comparison.predictions import Predictions, scored_ids
from scl_jax.files.paths import shareable_setting
from scl_jax.files.typesetting import Table, percent, setting_text
from scl_jax.files.writing import new_folder
from scl_jax.storage.metrics import read_rows
from scl_jax.storage.run_files import seed_folders

Solved = Bool[np.ndarray, "seed problem"]
Record = dict[str, Any]
Curves = dict[str, list[dict[str, float]]]  # The rows of each run's metrics, by its name.

_ACCURACY = "Accuracy in %, with the standard deviation over seeds."
_PAIRED = "The difference, the problems won and lost, and the sign test's p are against the first."
_INTERVALS = "The 95% intervals allow for the choice of test problems, and not of seeds."
_MOST_GROUPS = 100  # Of a breakdown that gets a plot.

logger = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Comparison(Table):
    """The main table, and those that go with it.

    Attributes:
      others: By the name of its files: a table for each breakdown, and one of `settings`.
      details: The `records`, each with its breakdowns and its settings too.
    """

    others: Mapping[str, Table] = dataclasses.field(default_factory=dict)
    details: Sequence[Record] = ()


def compare(
    paths: Paths,
    names: Sequence[str] = (),
    shared: bool = False,
    lenient: bool = False,
    columns: str = "",
) -> Comparison:
    """Compares each with the first.

    The test is the exact two-sided sign test on each problem's share of seeds that solve it.
    With one seed on each side, that is McNemar's test.

    Args:
      paths: Run folders, folders of seeds, sweeps, or tables. A folder of pictures among them
        gives the right answers to tables that have none.
      names: What to call them, in place of their paths.
      shared: Compare on the problems that all have, and not refuse those that only some have.
      lenient: Count an answer that cannot be read as wrong, and not refuse its table.
      columns: The columns of the tables, as in `id=data_id,target=answer,answer=pred`.
    """
    arguments, key = read_arguments(paths, names, lenient, columns)
    files = [file for argument in arguments for file in argument.files]
    ids = scored_ids(files, shared)
    solved = [
        np.array([[file.correct[name] for name in ids] for file in each.files], bool)
        for each in arguments
    ]
    notes = [
        f"{x.name}: {note}." for x in arguments for file in x.files for note in file.table.notes
    ]
    notes = list(dict.fromkeys(notes))  # Seeds have the same.
    for note in notes:
        logger.warning(note)
    has_areas = any(file.roc_auc is not None for file in files)
    records = []
    for index, (argument, own) in enumerate(zip(arguments, solved, strict=True)):
        paired = _against(solved[0], own)
        record = {"name": argument.name, "seeds": len(own), **_score(own)}
        record |= dict.fromkeys(paired) if index == 0 else paired
        if has_areas:
            record |= _areas(argument.files)
        records.append(record)

    details, others = [dict(record) for record in records], {}
    for table, groups in key.groups_of(ids).items():
        for detail, own in zip(details, solved, strict=True):
            detail[table] = {name: _score(own[:, chosen]) for name, chosen in groups.items()}
        others[table] = _breakdown(table, details)
    for detail, settings in zip(details, differing_settings(arguments), strict=True):
        detail["settings"] = settings
    if any(detail["settings"] for detail in details):
        others["settings"] = _settings_table([x for x in details if x["settings"]])
    main = _main_table(records, notes)
    return Comparison(**vars(main), others=others, details=details)


def curves(paths: Paths, names: Sequence[str] = ()) -> Curves:
    """Returns the metrics of every run among the paths, as `plot_curves` takes them."""
    found: Curves = {}
    for name, path in named(paths, names):
        runs = runs_in(path)
        is_of_seeds = len(runs) > 1 or bool(seed_folders(path))
        for run in runs:
            label = f"{name}/{run.name}" if is_of_seeds else name
            found[label] = read_rows(run)
    return found


def write_files(comparison: Comparison, curves: Curves, against: str, out: Path) -> None:
    """Fills a new folder with each table as Markdown, CSV and LaTeX, and with the plots."""
    from scl_jax.analysis.plots import plot_curves, plot_scores  # They are slow to import.
    from scl_jax.files.figures import save_figure

    details = comparison.details
    colors = {detail["name"]: f"C{index}" for index, detail in enumerate(details)}
    for name in curves.keys() - colors.keys():  # Seeds have the colour of their folder.
        folder, _, _ = name.rpartition("/")
        colors[name] = colors[folder]
    curves = {name: rows for name, rows in curves.items() if rows}  # A run of no steps has none.
    figures = {"curves": plot_curves(curves, against, colors)} if curves else {}
    figures["accuracy"] = plot_scores({x["name"]: {"All": x} for x in details})
    with new_folder(out) as draft:
        comparison.write(draft / "comparison")
        for name, table in comparison.others.items():
            stem = re.sub(r"\W", "_", name)  # It may be a column of the user's.
            table.write(draft / stem)
            if name.startswith("by_") and len(table.rows) <= _MOST_GROUPS:
                figures[stem] = plot_scores({x["name"]: x[name] for x in details})
        for stem, figure in figures.items():
            for suffix in (".pdf", ".png"):
                save_figure(figure, draft / f"{stem}{suffix}")


def _score(solved: Solved) -> Record:
    accuracy, count = solved.mean().item(), solved.shape[1]
    low, high = wilson_interval(accuracy, count)
    spread = _spread(solved.mean(1).tolist())
    return {"count": count, "accuracy": accuracy, "std": spread, "low": low, "high": high}


def _against(first: Bool[np.ndarray, "first_seed problem"], own: Solved) -> Record:
    gaps = own.mean(0) - first.mean(0)
    wins, losses = int((gaps > 0).sum()), int((gaps < 0).sum())
    p = float(scipy.stats.binomtest(wins, wins + losses).pvalue) if wins + losses else 1.0
    low, high = paired_interval(gaps)
    difference = {"difference": float(gaps.mean()), "difference_low": low, "difference_high": high}
    return difference | {"wins": wins, "losses": losses, "p": p}


def _spread(scores: Sequence[float]) -> float | None:
    return statistics.stdev(scores) if len(scores) > 1 else None


def _areas(group: Sequence[Predictions]) -> dict[str, float | None]:
    areas = [x.roc_auc for x in group if x.roc_auc is not None]
    return {"roc_auc": statistics.mean(areas) if areas else None, "roc_auc_std": _spread(areas)}


def _main_table(records: list[Record], remarks: list[str]) -> Table:
    has_areas = "roc_auc" in records[0]
    header = ["run", "seeds"]
    notes = [_ACCURACY, _PAIRED, _INTERVALS]
    if has_areas:
        header.append("ROC-AUC")
        notes.append("A molecule counts as solved if all of its known labels are right.")
    header += ["accuracy", "95% interval", "difference", "95% interval", "won / lost", "p"]
    rows = []
    for record in records:
        row = [record["name"], str(record["seeds"])]
        if has_areas:
            row.append(percent(record["roc_auc"], record["roc_auc_std"]))
        row.append(percent(record["accuracy"], record["std"]))
        row.append(f"{percent(record['low'])} to {percent(record['high'])}")
        rows.append(row + _paired_cells(record))
    bold = frozenset((row, header.index("accuracy")) for row in _best(records))
    title = f"Comparison on {records[0]['count']:,} problems"
    return Table(title, header, rows, records, notes + remarks, bold)


def _paired_cells(record: Record) -> list[str]:
    if record["p"] is None:  # It is the first, with which the others are paired.
        return ["-", "-", "-", "-"]
    return [
        percent(record["difference"]),
        f"{percent(record['difference_low'])} to {percent(record['difference_high'])}",
        f"{record['wins']} / {record['losses']}",
        f"{record['p']:.2g}",
    ]


def _breakdown(table: str, details: Sequence[Record]) -> Table:
    kind = table.removeprefix("by_").replace("_", " ")
    rows, records, bold = [], [], set()
    for row, group in enumerate(details[0][table]):
        scores = [detail[table][group] for detail in details]
        cells = [percent(score["accuracy"], score["std"]) for score in scores]
        rows.append([group, f"{scores[0]['count']:,}", *cells])
        records += [{"group": group, "name": x["name"], **x[table][group]} for x in details]
        bold |= {(row, 2 + column) for column in _best(scores)}
    header = [kind, "problems", *(detail["name"] for detail in details)]
    return Table(f"Accuracy by {kind}", header, rows, records, [_ACCURACY], frozenset(bold))


def _settings_table(details: Sequence[Record]) -> Table:
    names = dict.fromkeys(name for detail in details for name in detail["settings"])
    header = ["setting", *(detail["name"] for detail in details)]
    texts = [
        {
            name: setting_text(shareable_setting(name, value))
            for name, value in x["settings"].items()
        }
        for x in details
    ]
    rows = [[name, *(own.get(name, "-") for own in texts)] for name in names]
    records = [
        {"setting": row[0], "name": name, "value": cell}
        for row in rows
        for name, cell in zip(header[1:], row[1:], strict=True)
    ]
    return Table("The settings in which the runs differ", header, rows, records, [])


def _best(scores: Sequence[Record]) -> list[int]:
    """Returns the places of the highest accuracy, unless all have it."""
    highest = max(score["accuracy"] for score in scores)
    places = [place for place, score in enumerate(scores) if score["accuracy"] == highest]
    return places if len(places) < len(scores) else []
