"""`sweep`: trains the runs of a grid, and chooses among its points on validation alone."""

import json
import logging
import statistics
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from scl_jax.api import train
from scl_jax.core.errors import Busy, UserError
from scl_jax.experiments.grid import Point
from scl_jax.experiments.plan import Job, check_index
from scl_jax.files.locks import waiting_for
from scl_jax.files.sharing import shareable_paths, shareable_setting, without_folders
from scl_jax.files.typesetting import Table, percent, setting_text
from scl_jax.files.writing import write_file
from scl_jax.storage import run_files, summaries
from scl_jax.training.runs import Diverged

Record = dict[str, Any]

_DIVERGED = "diverged.txt"  # In a run's folder. It keeps the run from being tried again.
_NAME = Path(run_files.SWEEP).stem
_SUFFIXES = (".json", ".md", ".tex", ".csv")

logger = logging.getLogger(__name__)


def describe(points: Sequence[Point], workdir: Path) -> list[Record]:
    """Returns each run's index, size and state, without building or training anything."""
    return [
        {
            "index": index,
            "settings": job.variant,
            "seed": job.config.seed,
            "steps": job.config.train.steps,
            "epochs": job.config.train.epochs,
            "folder": job.folder,
            "done": _has_diverged(job, workdir)
            or bool(run_files.read_results(workdir / job.folder)),
        }
        for index, job in enumerate(_jobs(points))
    ]


def run(points: Sequence[Point], workdir: Path, index: int | None = None) -> tuple[Record, Table]:
    """Trains or resumes one run, or all that no other process holds.

    Returns:
      What `sweep.json` holds, and the table. Both are also written into the work folder.
    """
    jobs = _jobs(points)
    check_index(index, jobs)
    if (workdir / run_files.RECORD).exists() or run_files.seed_folders(workdir):
        raise UserError(f"{workdir} holds a run, and not a sweep. Use another --workdir.")
    _summarise(points, workdir)  # An earlier grid's choice must not outlast an interruption.
    for number, job in enumerate(jobs):
        if index in (None, number):
            logger.info(f"Run {number + 1} of {len(jobs)}: {job.variant}, seed {job.config.seed}")
            _train(job, workdir)
    return _summarise(points, workdir)


def _jobs(points: Sequence[Point]) -> list[Job]:
    return [job for point in points for job in point.jobs]


def _has_diverged(job: Job, workdir: Path) -> bool:
    return (workdir / job.folder / _DIVERGED).exists()


def _train(job: Job, workdir: Path) -> None:
    if _has_diverged(job, workdir):
        logger.info("It has diverged before. Delete %s to try it again.", workdir / job.folder)
        return
    try:
        train(job.config, workdir / job.folder)
    except Busy:
        logger.info("Another process is training it.")
    except Diverged as error:
        cause = str(error).splitlines()[0]
        logger.warning(cause)
        write_file(workdir / job.folder / _DIVERGED, f"{cause}\n", replace=True)


def _summarise(points: Sequence[Point], workdir: Path) -> tuple[Record, Table]:
    """Processes that share a sweep take turns at this, so the last one sees every result."""
    workdir.mkdir(parents=True, exist_ok=True)
    paths = {suffix: workdir / f"{_NAME}{suffix}" for suffix in _SUFFIXES}
    with waiting_for(workdir / f".{_NAME}.lock"):
        for path in paths.values():
            summaries.check_replaceable(path)
        summary = _summary(points, workdir)
        table = _table(summary)
        texts = table.files() | {".json": json.dumps(summary, indent=2) + "\n"}
        for suffix, path in paths.items():
            summaries.write_summary(path, texts[suffix])
    return summary, table


def _summary(points: Sequence[Point], workdir: Path) -> Record:
    """Only the chosen point shows its test score, so that no one can choose by that."""
    found = [[run_files.read_results(workdir / job.folder) for job in x.jobs] for x in points]
    finished = [results for own in found for results in own if results]
    criteria = {results.get("criterion", "accuracy") for results in finished} or {"accuracy"}
    if len(criteria) > 1:
        raise UserError(f"A sweep cannot weigh {' against '.join(sorted(criteria))}.")
    (criterion,) = criteria

    def mean(own: Sequence[Any], split: str, key: str = criterion) -> Record:
        scores = [results[split].get(key, 0.0) for results in own]
        spread = statistics.stdev(scores) if len(scores) > 1 else None
        return {split: statistics.mean(scores), f"{split}_std": spread}

    rows, ranks, settings = [], {}, _shareable_settings(points)
    for place, (point, own) in enumerate(zip(points, found, strict=True)):
        diverged = sum(_has_diverged(job, workdir) for job in point.jobs)
        row: Record = {"settings": settings[place], "folders": [x.folder for x in point.jobs]}
        row |= {"done": sum(map(bool, own)), "diverged": diverged, "val": None, "val_std": None}
        if all(own):
            row |= mean(own, "val")
            ranks[place] = row["val"], -mean(own, "val", "loss")["val"]
        rows.append(row)
    best = None
    if ranks and all(x["done"] + x["diverged"] >= len(x["folders"]) for x in rows):
        place = max(ranks, key=ranks.__getitem__)
        best = rows[place] | mean(found[place], "test")
    data = list(dict.fromkeys(without_folders(results["data"]["source"]) for results in finished))
    is_same = _share_validation(points, finished)
    return {"criterion": criterion, "best": best, "points": rows, "data": data, "same_val": is_same}


def _shareable_settings(points: Sequence[Point]) -> list[Record]:
    """Returns each point's settings. Paths that differ still do, without their folders."""
    values = [(name, x) for point in points for name, x in point.settings.items()]
    paths = shareable_paths(
        x for name, x in values if isinstance(x, str) and shareable_setting(name, x) != x
    )
    return [
        {name: paths.get(str(x)) or shareable_setting(name, x) for name, x in own.settings.items()}
        for own in points
    ]


def _share_validation(points: Sequence[Point], finished: Sequence[Record]) -> bool:
    """Another side changes only the fingerprint, and endless training only the source's words."""
    if len({results["val"].get("count") for results in finished}) > 1:
        return False
    if len({results["data"].get("fingerprint") for results in finished}) <= 1:
        return True
    words = {without_folders(results["data"]["source"]) for results in finished}
    paths = {job.config.data.source for job in _jobs(points)}
    return len(words) == 1 and len(paths) == 1


def _table(summary: Record) -> Table:
    points, best = summary["points"], summary["best"]
    names = list(dict.fromkeys(name for point in points for name in point["settings"]))
    rows, records, bold = [], [], set()
    for place, point in enumerate(points):
        cells = {
            x: setting_text(point["settings"][x]) if x in point["settings"] else "-" for x in names
        }
        is_chosen = bool(best) and best["folders"] == point["folders"]
        test = {key: best[key] if is_chosen else None for key in ("test", "test_std")}
        val = "diverged" if point["diverged"] else percent(point["val"], point["val_std"])
        done = f"{point['done']} of {len(point['folders'])}"
        rows.append([*cells.values(), done, val, percent(*test.values())])
        counts = {key: point[key] for key in ("done", "diverged", "val", "val_std")}
        records.append(cells | counts | test | {"chosen": is_chosen})
        bold |= {(place, len(names) + 1)} if is_chosen else set()
    notes = [f"The {summary['criterion']} in %: the mean over seeds, and its standard deviation."]
    if best:
        folders = ", ".join(best["folders"])
        notes.append(f"Only the best-validated row shows its test score. Its runs: {folders}.")
    else:
        notes.append("No row is chosen until every run has ended, and some row has all its seeds.")
    notes.append(f"Data: {'; '.join(summary['data']) or 'none yet'}.")
    if not summary["same_val"]:
        notes.append("The rows were validated on different problems, so they may not compare.")
    header = [*names, "seeds done", "validation", "test"]
    title = f"Sweep of {len(points)} combinations"
    return Table(title, header, rows, records, notes, frozenset(bold))
