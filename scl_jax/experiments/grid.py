"""From a grid of settings to the runs of a sweep."""

import collections
import copy
import dataclasses
import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from scl_jax.config import override, resolve, run_config_file, split_spec
from scl_jax.core import limits
from scl_jax.core.errors import UserError
from scl_jax.experiments.plan import Job
from scl_jax.files.typesetting import setting_text
from scl_jax.settings import flatten

# The values of each setting, to be combined in every way; or else a list of the combinations.
Grid = Mapping[str, Iterable[Any]] | Sequence[Mapping[str, Any]]

_EXAMPLE = '{"train.learning_rate": [0.001, 0.003]}'


@dataclasses.dataclass(frozen=True)
class Point:
    """One combination of `settings`, with a job for each seed."""

    settings: Mapping[str, Any]
    jobs: list[Job]


def load_grid(spec: str, flags: Sequence[str] = ()) -> Grid:
    """Returns what a config file's `get_sweep()` does, with each `NAME=A,B` of `--grid` put in."""
    name, _ = split_spec(spec)
    get_sweep = run_config_file(name).get("get_sweep")
    if get_sweep is None and not flags:
        raise UserError(
            f"{name} defines no get_sweep(), and there is no --grid.\n"
            f"Have that function return a grid, as in {_EXAMPLE}."
        )
    grid, typed = get_sweep() if get_sweep else {}, {}
    for flag in flags:
        setting, equals, values = (part.strip() for part in flag.partition("="))
        if not equals or setting in typed:
            raise UserError(f"--grid takes each setting once, as NAME=A,B. It cannot take {flag}.")
        typed[setting] = [value.strip() for value in values.split(",") if value.strip()]
    if isinstance(grid, Mapping):
        return {**grid, **typed}
    return [own | extra for own in _combinations(grid) for extra in _combinations(typed)]


def points_of(config: ConfigDict, grid: Grid, fixed: Iterable[str] = ()) -> list[Point]:
    """Returns the runs of a grid, with their settings checked. It may not vary the `fixed` ones."""
    combinations = _combinations(grid)
    varied = {name for settings in combinations for name in settings}
    if not varied:
        raise UserError(f"The grid is empty. Give one such as {_EXAMPLE}.")
    for name in varied & {"seed", "seeds"}:
        raise UserError(f"A sweep does not choose a {name}. Set seeds, and it takes their mean.")
    for name in varied.intersection(fixed):
        raise UserError(f"The sweep varies {name} itself. Give its values with --grid.")
    seeds = config.seeds or [config.seed]
    _check_size(len(combinations) * len(seeds))
    points = [_point(config, settings, seeds) for settings in combinations]
    by_folder = collections.defaultdict(list)
    for point in points:
        by_folder[point.jobs[0].folder].append(point.jobs[0].variant)
    for first, second, *_ in (names for names in by_folder.values() if len(names) > 1):
        raise UserError(f"The grid has the same run twice: as {first}, and as {second}.")
    return points


def _point(base: ConfigDict, settings: Mapping[str, Any], seeds: Sequence[int]) -> Point:
    config = override(copy.deepcopy(base), settings)
    resolve(config)  # It also checks the seeds.
    as_read = dict(flatten(config.to_dict()))
    values = {name: as_read[name] for name in settings}
    label = ", ".join(f"{name}={setting_text(value)}" for name, value in values.items())
    seeded = (resolve(override(config, {"seed": seed, "seeds": ()})) for seed in seeds)
    return Point(values, [Job(own.model.name, label, own) for own in seeded])


def _combinations(grid: Any) -> list[dict[str, Any]]:
    if not isinstance(grid, Mapping):
        if not isinstance(grid, (list, tuple)) or not all(isinstance(x, Mapping) for x in grid):
            raise UserError(f"A grid is a dict of lists or a list of dicts, not {grid!r:.60}.")
        return [{name: _plain(value) for name, value in own.items()} for own in grid]
    for name, values in grid.items():
        if not isinstance(values, (list, tuple, range, np.ndarray)) or not len(values):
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
