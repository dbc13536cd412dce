"""The table from a dataset's name to its settings, its builder, and all else that depends on it.

A builder's class is imported late, because TFDS is slow to import and `solve` does not need it.
"""

import dataclasses
import functools
import inspect
from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import Any

import numpy as np
from jaxtyping import Bool

from scl_jax.core.errors import UserError, unknown
from scl_jax.core.examples import Example
from scl_jax.core.geometry import Geometry
from scl_jax.settings import DataSettings, PuzzleSettings, setting_types

PIXEL_AUGMENTATIONS = ("mirror", "half_turn", "diagonal", "shift")

Builder = Callable[[Any], Any]  # From a dataset's settings to a `ParallelBuilder`.

_SETTING_TYPES = (bool, int, float, str, tuple)  # Those that a flag and a run's record can hold.

# A group that accuracy is reported on: the table's name, which begins with `by_`, the row's name,
# and the problems in that row.
Group = tuple[str, str, Bool[np.ndarray, " problem"]]
Breakdown = Callable[[Mapping[str, np.ndarray]], Iterable[Group]]

BETWEEN_NAMES = " + "  # In a file's cell that lists the groups of a problem.


@dataclasses.dataclass(frozen=True)
class DatasetKind:
    """An entry of the table.

    Attributes:
      builder: Takes the `data` settings, and returns the TFDS builder.
      settings_class: The dataclass of those settings.
      augmentations: The values of `train.augment` that keep its answers.
      breakdown: Takes the labels of a split, and yields groups to report on.
      rule_text: Takes an example's labels, and returns its rules in words.
      fault_texts: Takes them too, and returns what is wrong with each candidate.
      panel_labels: The labels whose first axis is the panels, and which are reordered with them.
      panel_attributes: Takes those labels of some panels, and returns the values that they give
        each, or nothing. `inspect` looks in them for shortcuts.
      panel_contents: Takes an example, and returns what its labels say that each panel holds,
        or nothing. A training problem is known by that, however it is drawn.
      task: `puzzles`, `detection`, `sequences` or `molecules`, for a model that brings no task.
      criterion: The measure that picks the best checkpoint.
      is_imitation: Whether its generated problems only resemble the published ones.
      arrays: Names of arrays that only its `.npz` files have, by which `solve` knows them.
      declares_panels_last: Whether those files give a shape that their pixels do not have.
    """

    builder: Builder
    settings_class: type[DataSettings]
    augmentations: tuple[str, ...] = ()
    breakdown: Breakdown | None = None
    rule_text: Callable[[Example], str] | None = None
    fault_texts: Callable[[Example], list[str]] | None = None
    panel_labels: tuple[str, ...] = ()
    panel_attributes: Callable[[Example], list[list[Hashable]]] | None = None
    panel_contents: Callable[[Example], list[bytes]] | None = None
    task: str = "puzzles"
    criterion: str = "accuracy"
    is_imitation: bool = False
    arrays: tuple[str, ...] = ()
    declares_panels_last: bool = False

    @property
    def settings(self) -> dict[str, Any]:
        """All its `data` settings, with their defaults."""
        return {field.name: field.default for field in dataclasses.fields(self.settings_class)}


DATASETS: dict[str, DatasetKind] = {}


def register_dataset(
    name: str, builder: Builder, settings: type[DataSettings] = PuzzleSettings, **fields: Any
) -> None:
    """Makes a dataset available as `data.name`.

    Args:
      name: The name in configs, run folders and exported weights.
      builder: Takes the `data` settings, and returns the TFDS builder. `generated` makes one.
      settings: A frozen dataclass that extends `PuzzleSettings` or `DataSettings`. Its fields
        become settings under `data`, which the `Attributes` of its docstring describe. Its
        `__post_init__` may check them.
      **fields: The other fields of `DatasetKind`.
    """
    _check_settings_class(name, settings)
    DATASETS[name] = DatasetKind(builder, settings, **fields)


def find_dataset(name: str) -> DatasetKind:
    """Returns the table's entry for a name."""
    if name not in DATASETS:
        raise unknown("data.name", name, DATASETS)
    return DATASETS[name]


def data_defaults() -> dict[str, Any]:
    """Returns the `data` settings of all datasets, with their defaults."""
    return {name: x for kind in DATASETS.values() for name, x in kind.settings.items()}


def generator_settings() -> set[str]:
    """Returns the `data` settings, of any dataset, that cannot go with a `data.source`."""
    classes = (kind.settings_class for kind in DATASETS.values())
    return {name for settings in classes for name in settings.only_for("generator")}


def generated(
    problem: Callable[..., Example], geometry: Geometry | Callable[[Any], Geometry]
) -> Builder:
    """Returns a builder of the puzzles that a function draws.

    Args:
      problem: Takes all its randomness from its first argument, a NumPy generator. It also gets
        each of the dataset's own settings that it has a parameter for. It returns `panels`, as
        grey values of the shape (panel, side, side), the `target`, and any labels as numbers or
        arrays.
      geometry: That of every problem, or a function from the `data` settings to it.
    """

    def builder(data: DataSettings) -> Any:
        from data_builders.common.puzzles import GeneratedPuzzles

        if not isinstance(data, PuzzleSettings):
            raise UserError(f"{data.name} is generated, so its settings extend PuzzleSettings.")
        check_has_no_source(data)
        options = data.build_options()
        del options["problems_per_layout"]
        parameters = inspect.signature(problem).parameters
        wanted = {name: x for name, x in options.items() if name in parameters}
        draw = functools.partial(problem, **wanted)
        return GeneratedPuzzles(draw, geometry(data) if callable(geometry) else geometry, data)

    return builder


def check_has_no_source(data: DataSettings) -> None:
    """Refuses files for a dataset that can only be generated."""
    if data.source:
        raise UserError(f"{data.name} is generated, so data.source must be a prepared one.")


def _check_settings_class(dataset: str, settings: Any) -> None:
    is_subclass = isinstance(settings, type) and issubclass(settings, DataSettings)
    if not is_subclass or "__dataclass_fields__" not in vars(settings):
        raise UserError(
            f"The settings of {dataset} must be a subclass of PuzzleSettings or DataSettings, "
            "under @dataclasses.dataclass(frozen=True)."
        )
    kinds = setting_types(settings)
    for field in dataclasses.fields(settings):
        if kinds[field.name] not in _SETTING_TYPES or field.default is dataclasses.MISSING:
            raise UserError(
                f"data.{field.name} must be a bool, an int, a float, a str or a tuple, "
                "with a plain default."
            )
    # `config.data` holds the settings of all datasets, so a name has one type and one default.
    for other, kind in DATASETS.items():
        their_kinds = setting_types(kind.settings_class)
        for field in dataclasses.fields(settings):
            if other == dataset or field.name not in their_kinds:
                continue
            theirs = their_kinds[field.name], kind.settings[field.name]
            if theirs != (kinds[field.name], field.default):
                raise UserError(
                    f"data.{field.name} is a setting of {other}, with another type or default.\n"
                    f"Give that of {dataset} another name."
                )


def as_cells(groups: Iterable[Group], count: int) -> dict[str, list[str]]:
    """Returns a column for each table. A problem's cell names the groups that it is in."""
    tables: dict[str, list[list[str]]] = {}
    for table, name, chosen in groups:
        if table not in tables:
            tables[table] = [[] for _ in range(count)]
        for row in np.flatnonzero(chosen):
            tables[table][row].append(name)
    return {table: list(map(BETWEEN_NAMES.join, rows)) for table, rows in tables.items()}
