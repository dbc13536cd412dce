"""The table from a dataset's name to its builder, its task, and all else that depends on it.

The builders are imported late, because TFDS is slow to import and `solve` does not need it.
"""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np

from data_builders import pgm, raven
from scl_jax.core.errors import UserError, unknown
from scl_jax.core.examples import Example
from scl_jax.core.geometry import Geometry
from scl_jax.data.breakdowns import Breakdown, pgm_groups, raven_groups
from scl_jax.data.rule_texts import pgm_rule_text, raven_rule_text
from scl_jax.settings import DataSettings

PIXEL_AUGMENTATIONS = ("mirror", "half_turn", "diagonal", "shift")
GENERATOR_SETTINGS = (
    *("seed", "answers", "held_out", "relations"),
    *("columns", "appearance", "varied", "mesh", "unruled"),
)
TEXT_SETTINGS = ("subset", "labels", "max_input", "max_output", "vocabulary")
_PUZZLE_SETTINGS = ("problems_per_layout", "mask_context", "endless")

Builder = Callable[[DataSettings], Any]  # It returns a `ParallelBuilder`.


@dataclasses.dataclass(frozen=True)
class DatasetKind:
    """An entry of the table.

    Attributes:
      builder: Takes the `data` settings, and returns the TFDS builder.
      augmentations: The values of `train.augment` that keep its answers.
      breakdown: Takes the labels of a split, and yields groups to report on.
      task: `puzzles`, `detection`, `sequences` or `molecules`, for a model that brings no task.
      criterion: The measure that picks the best checkpoint.
      settings: Those of its `data` settings that some datasets do not have.
      is_imitation: Whether its generated problems only resemble the published ones.
      arrays: Names of arrays that only its `.npz` files have, by which `solve` knows them.
      declares_panels_last: Whether those files give a shape that their pixels do not have.
      rule_text: Takes an example's labels, and returns its rules in words.
    """

    builder: Builder
    augmentations: tuple[str, ...] = ()
    breakdown: Breakdown | None = None
    task: str = "puzzles"
    criterion: str = "accuracy"
    settings: tuple[str, ...] = _PUZZLE_SETTINGS
    is_imitation: bool = False
    arrays: tuple[str, ...] = ()
    declares_panels_last: bool = False
    rule_text: Callable[[Example], str] | None = None


DATASETS: dict[str, DatasetKind] = {}


def register_dataset(name: str, builder: Builder, **fields: Any) -> None:
    """Makes a dataset available as `data.name`. The `fields` are those of `DatasetKind`."""
    DATASETS[name] = DatasetKind(builder, **fields)


def find_dataset(name: str) -> DatasetKind:
    """Returns the table's entry for a name."""
    if name not in DATASETS:
        raise unknown("data.name", name, DATASETS)
    return DATASETS[name]


def generated(problem: Callable[[np.random.Generator], Example], geometry: Geometry) -> Builder:
    """Returns a builder of the puzzles that a function draws.

    Args:
      problem: Takes all its randomness from its argument. It returns `panels`, as grey values
        of the shape (panel, side, side), the `target`, and any labels as numbers or arrays.
      geometry: That of every problem.
    """

    def builder(data: DataSettings) -> Any:
        from data_builders.common.puzzles import GeneratedPuzzles

        if data.source:
            raise UserError(f"{data.name} is generated, so data.source must be a prepared one.")
        return GeneratedPuzzles(problem, geometry, data)

    return builder


def _options(data: DataSettings, *names: str) -> dict[str, Any]:
    common = {"data_dir": data.dir, "skip_bad_files": data.skip_bad_files}
    return common | {name: getattr(data, name) for name in names}


def _raven(data: DataSettings) -> Any:
    generator = raven.RavenGenerator(**{name: getattr(data, name) for name in GENERATOR_SETTINGS})
    options = _options(data, "image_size", "workers", "problems_per_layout", "regime")
    return raven.Raven(data.source or generator, layouts=list(map(str, data.layouts)), **options)


def _pgm(data: DataSettings) -> Any:
    source, limit = data.source or pgm.PgmGenerator(data.seed), data.problems_per_layout
    return pgm.Pgm(source, problems=limit, **_options(data, "image_size", "workers", "regime"))


def _drawings(data: DataSettings) -> Any:
    from data_builders.drawings.builder import Drawings

    if data.source:
        raise UserError("drawings is generated, so data.source must be a prepared one.")
    count, side = data.problems_per_layout, data.image_size
    return Drawings(data.seed, count, image_size=side, data_dir=data.dir, workers=data.workers)


def _texts(data: DataSettings) -> Any:
    from data_builders import can

    options = _options(data, *TEXT_SETTINGS, "seed", "regime")
    return getattr(can, data.name.title())(data.source, **options)


_SAFE = ("shuffle_candidates", *PIXEL_AUGMENTATIONS)
_OF_PGM = (*_PUZZLE_SETTINGS, "regime")
_OF_RAVEN = (*_OF_PGM, "layouts", *GENERATOR_SETTINGS[1:])
_LENGTHS = ("max_input", "max_output")
_SUBWORDS = (*_LENGTHS, "vocabulary", "regime")
_OF_TABLES = ("subset", "labels", "max_input")

# RAVEN's rules hold along rows only, and PGM's along rows or columns.
register_dataset(
    "raven",
    _raven,
    augmentations=("swap_rows", *_SAFE),
    breakdown=raven_groups,
    rule_text=raven_rule_text,
    settings=_OF_RAVEN,
    arrays=("meta_matrix", "meta_structure"),
)
register_dataset(
    "pgm",
    _pgm,
    augmentations=("transpose", *_SAFE),
    breakdown=pgm_groups,
    rule_text=pgm_rule_text,
    settings=_OF_PGM,
    is_imitation=True,
    arrays=("relation_structure", "relation_structure_encoded"),
    declares_panels_last=True,
)
register_dataset(
    "drawings", _drawings, task="detection", settings=("problems_per_layout", "endless")
)
register_dataset("scan", _texts, task="sequences", settings=(*_LENGTHS, "subset"))
register_dataset("code", _texts, task="sequences", criterion="bleu", settings=_SUBWORDS)
register_dataset("summaries", _texts, task="sequences", criterion="rouge_l", settings=_SUBWORDS)
register_dataset("molecules", _texts, task="molecules", criterion="roc_auc", settings=_OF_TABLES)
