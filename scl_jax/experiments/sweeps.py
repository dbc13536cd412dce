"""`sweep`: the runs of a grid of settings, and a choice among its points on validation alone."""

import dataclasses
import itertools
import math
import statistics
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from scl_jax.config import resolve, run_config_file, split_spec
from scl_jax.core import limits
from scl_jax.core.errors import UserError
from scl_jax.experiments.runner import (
    Job,
    Outcome,
    Plan,
    Record,
    Summary,
    changed,
    for_each_seed,
    mean_and_spread,
    write_summary,
)
from scl_jax.files.paths import shareable_paths, shareable_setting, without_folders
from scl_jax.files.typesetting import Table, percent, setting_text
from scl_jax.settings import flatten
from scl_jax.storage import run_files

# The values of each setting, to be combined in every way; or else a list of the combinations.
Grid = Mapping[str, Iterable[Any]] | Sequence[Mapping[str, Any]]

_EXAMPLE = '{"train.learning_rate": [0.001, 0.003]}'


@dataclasses.dataclass(frozen=True)
class Point:
    """One combination of `settings`, with a job for each seed."""

    settings: Mapping[str, Any]
    jobs: list[Job]


class SweepPlan(Plan):
    """The runs of all the points of a grid."""

    name = Path(run_files.SWEEP).stem
    suffixes = (".json", *Plan.suffixes)

    def __init__(self, points: Sequence[Point]) -> None:
        self.points = points
        self.jobs = [job for point in points for job in point.jobs]
        self.conditions = f"The grid has {len(points)} combinations."

    def labels(self, job: Job) -> Record:
        return {"settings": job.variant}

    def begin(self, workdir: Path) -> None:
        if (workdir / run_files.RECORD).exists() or run_files.seed_folders(workdir):
            raise UserError(f"{workdir} holds a run, and not a sweep. Use another --workdir.")
        super().begin(workdir)
        write_summary(self, workdir)  # An earlier grid's choice must not outlast an interruption.

    def summarise(self, outcomes: Sequence[Outcome]) -> Summary:
        """Only the chosen point shows its test score, so that no one can choose by that."""
        finished = _results_of(outcomes)
        criterion = _criterion(finished)
        remaining = iter(outcomes)
        by_point = [list(itertools.islice(remaining, len(point.jobs))) for point in self.points]
        rows = [
            _row(settings, seeds, criterion)
            for settings, seeds in zip(_shareable_settings(self.points), by_point, strict=True)
        ]
        best = None
        if all(outcome.has_ended for outcome in outcomes):
            best = _best(rows, by_point, criterion)
        sources = dict.fromkeys(without_folders(results["data"]["source"]) for results in finished)
        document = {
            "criterion": criterion,
            "best": best,
            "points": rows,
            "data": list(sources),
            "same_val": _share_validation(self.jobs, finished),
        }
        return Summary(_table(document), document)


def load_grid(spec: str, flags: Sequence[str] = ()) -> Grid:
    """Returns what a config file's `get_sweep()` does, with each `NAME=A,B` of `--grid` put in."""
    name, _ = split_spec(spec)
    get_sweep = run_config_file(name).get("get_sweep")
    if get_sweep is None and not flags:
        raise UserError(
            f"{name} defines no get_sweep(), and there is no --grid.\n"
            f"Have that function return a grid, as in {_EXAMPLE}."
        )
    grid = get_sweep() if get_sweep else {}
    typed = {}
    for flag in flags:
        setting, equals, values = (part.strip() for part in flag.partition("="))
        if not equals or setting in typed:
            raise UserError(f"--grid takes each setting once, as NAME=A,B. It cannot take {flag}.")
        typed[setting] = [value.strip() for value in values.split(",") if value.strip()]
    if isinstance(grid, Mapping):
        return {**grid, **typed}
    return [own | extra for own in _combinations(grid) for extra in _combinations(typed)]


def plan(config: ConfigDict, grid: Grid, fixed: Iterable[str] = ()) -> SweepPlan:
    """Lists the runs of a grid, with their settings checked. It may not vary the `fixed` ones."""
    combinations = _combinations(grid)
    varied = {name for settings in combinations for name in settings}
    if not varied:
        raise UserError(f"The grid is empty. Give one such as {_EXAMPLE}.")
    if seeds := varied & {"seed", "seeds"}:
        raise UserError(
            f"A sweep does not choose a {min(seeds)}. Set seeds, and it takes their mean."
        )
    if clashing := varied.intersection(fixed):
        raise UserError(f"The sweep varies {min(clashing)} itself. Give its values with --grid.")
    _check_size(len(combinations) * len(config.seeds or [config.seed]))
    points = [_point(config, settings) for settings in combinations]
    by_folder: dict[str, Job] = {}
    for point in points:
        job = point.jobs[0]
        first = by_folder.setdefault(job.folder, job)
        if first is not job:
            raise UserError(
                f"The grid has the same run twice: as {first.variant}, and as {job.variant}."
            )
    return SweepPlan(points)


def _point(base: ConfigDict, settings: Mapping[str, Any]) -> Point:
    config = changed(base, settings)
    as_read = dict(flatten(config.to_dict()))
    values = {name: as_read[name] for name in settings}
    label = ", ".join(f"{name}={setting_text(value)}" for name, value in values.items())
    configs = [resolve(seeded) for seeded in for_each_seed(config)]
    return Point(values, [Job(own.model.name, label, own) for own in configs])


def _combinations(grid: Any) -> list[Record]:
    if not isinstance(grid, Mapping):
        if not isinstance(grid, (list, tuple)) or not all(isinstance(x, Mapping) for x in grid):
            raise UserError(f"A grid is a dict of lists or a list of dicts, not {grid!r:.60}.")
        return [{name: _plain(value) for name, value in own.items()} for own in grid]
    for name, values in grid.items():
        if not isinstance(values, (list, tuple, range, np.ndarray)) or len(values) == 0:
            raise UserError(f"The grid needs a list of values for {name}, not {values!r:.60}.")
    _check_size(math.prod(len(values) for values in grid.values()))
    products = itertools.product(*grid.values())
    return [dict(zip(grid, map(_plain, values), strict=True)) for values in products]


def _plain(value: Any) -> Any:
    """A config takes neither NumPy's numbers nor lists."""
    if isinstance(value, np.generic):
        return value.item()
    return tuple(value) if isinstance(value, list) else value


def _check_size(runs: int) -> None:
    if runs > limits.SWEEP_RUNS:
        raise UserError(f"The sweep has {runs:,} runs, past the limit of {limits.SWEEP_RUNS:,}.")


def _results_of(outcomes: Sequence[Outcome]) -> list[Record]:
    return [outcome.results for outcome in outcomes if outcome.results]


def _criterion(finished: Sequence[Record]) -> str:
    """Returns the measure by which all the runs were validated."""
    criteria = sorted({results.get("criterion", "accuracy") for results in finished})
    if len(criteria) > 1:
        raise UserError(f"A sweep cannot weigh {' against '.join(criteria)}.")
    return criteria[0] if criteria else "accuracy"


def _row(settings: Record, seeds: Sequence[Outcome], criterion: str) -> Record:
    """Returns a point's entry in the summary. It has a score once all of its seeds have."""
    finished = _results_of(seeds)
    val, spread = None, None
    if len(finished) == len(seeds):
        val, spread = mean_and_spread([results["val"][criterion] for results in finished])
    return {
        "settings": settings,
        "folders": [outcome.folder.name for outcome in seeds],
        "done": len(finished),
        "diverged": sum(outcome.has_diverged for outcome in seeds),
        "val": val,
        "val_std": spread,
    }


def _best(rows: list[Record], by_point: list[list[Outcome]], criterion: str) -> Record | None:
    """Returns the row that validated best, with its test score. The lower loss breaks a tie."""

    def rank(place: int) -> tuple[float, float]:
        losses = [results["val"].get("loss", 0.0) for results in _results_of(by_point[place])]
        return rows[place]["val"], -statistics.mean(losses)

    complete = [place for place, row in enumerate(rows) if row["val"] is not None]
    if not complete:
        return None
    chosen = max(complete, key=rank)
    scores = [results["test"][criterion] for results in _results_of(by_point[chosen])]
    test, spread = mean_and_spread(scores)
    return rows[chosen] | {"test": test, "test_std": spread}


def _shareable_settings(points: Sequence[Point]) -> list[Record]:
    """Returns each point's settings. Paths that differ still do, without their folders."""
    paths = shareable_paths(
        value
        for point in points
        for name, value in point.settings.items()
        if isinstance(value, str) and shareable_setting(name, value) != value
    )

    def shareable(name: str, value: Any) -> Any:
        return paths.get(str(value)) or shareable_setting(name, value)

    return [{name: shareable(name, x) for name, x in point.settings.items()} for point in points]


def _share_validation(jobs: Sequence[Job], finished: Sequence[Record]) -> bool:
    """Returns whether all runs were validated on the same problems.

    Another side changes only a dataset's fingerprint, and endless training only its description.
    """
    if len({results["val"].get("count") for results in finished}) > 1:
        return False
    if len({results["data"].get("fingerprint") for results in finished}) <= 1:
        return True
    descriptions = {without_folders(results["data"]["source"]) for results in finished}
    paths = {job.config.data.source for job in jobs}
    return len(descriptions) == 1 and len(paths) == 1


def _table(summary: Record) -> Table:
    points, best = summary["points"], summary["best"]
    names = list(dict.fromkeys(name for point in points for name in point["settings"]))
    header = [*names, "seeds done", "validation", "test"]
    rows, records, bold = [], [], set()
    for place, point in enumerate(points):
        settings = {name: setting_text(point["settings"].get(name, "-")) for name in names}
        is_chosen = best is not None and best["folders"] == point["folders"]
        test, spread = None, None
        if is_chosen:
            test, spread = best["test"], best["test_std"]
            bold.add((place, header.index("validation")))
        val = "diverged" if point["diverged"] else percent(point["val"], point["val_std"])
        done = f"{point['done']} of {len(point['folders'])}"
        rows.append([*settings.values(), done, val, percent(test, spread)])
        scores = {key: point[key] for key in ("done", "diverged", "val", "val_std")}
        records.append(settings | scores | {"test": test, "test_std": spread, "chosen": is_chosen})

    notes = [f"The {summary['criterion']} in %: the mean over seeds, and its standard deviation."]
    if best:
        folders = ", ".join(best["folders"])
        notes.append(f"Only the best-validated row shows its test score. Its runs: {folders}.")
    else:
        notes.append("No row is chosen until every run has ended, and some row has all its seeds.")
    notes.append(f"Data: {'; '.join(summary['data']) or 'none yet'}.")
    if not summary["same_val"]:
        notes.append("The rows were validated on different problems, so they may not compare.")
    title = f"Sweep of {len(points)} combinations"
    return Table(title, header, rows, records, notes, frozenset(bold))
