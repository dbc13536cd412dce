"""`data.endless`: training problems that are generated as they are needed, and never stored.

A row of the endless split is any whole number. Its remainder picks one of the generator's series,
which for RAVEN are the layouts, and its quotient a range of that series' problem numbers. The row
is the first training problem in that range which is not among the held-out ones.
"""

import dataclasses
from collections.abc import Mapping, Sequence

import numpy as np
from jaxtyping import Integer
from tqdm.auto import tqdm

from data_builders.common.duplicates import question_of
from data_builders.common.puzzles import PuzzleBuilder, Series
from scl_jax.core import limits
from scl_jax.core.errors import UserError
from scl_jax.core.examples import ABSENT, Example
from scl_jax.core.panels import converted
from scl_jax.data.dataset import WHITE, Dataset
from scl_jax.data.feeds import Curriculum, stages_of
from scl_jax.data.registry import find_dataset
from scl_jax.data.split import Batch, Rows, Split, geometry_of
from scl_jax.settings import DataSettings, TrainSettings

_RANGE = 1000  # The problem numbers that belong to one row.
_RANGES = 2**56  # Among so many, a run of 100 million problems will hardly draw one twice.
_EFFORT = 10  # Generating a problem takes about so many times as long as decoding one.
_ORDER_STREAM = 3  # The others are in `feeds.py` and `training/step.py`.

Layouts = Integer[np.ndarray, " series"]


def endless_split(
    dataset: Dataset, data: DataSettings, colour: bool | None = None
) -> tuple[Split, Layouts]:
    """Returns the training split, and each series' layout. Its `count` is that of one epoch.

    `colour` is as for `Dataset.split`.
    """
    builder = find_dataset(data.name).builder(data)
    if not isinstance(builder, PuzzleBuilder) or not builder.series:
        raise UserError(f"data.endless needs a generator, and {data.name} has none.")
    stored = dataset.split("train", data.image_size)
    geometry, first = geometry_of(dataset.assets), stored.read(np.arange(1))
    candidates = min(geometry.candidates, first["panels"].shape[1])
    generator = _Generator(
        builder.series,
        {key: x.dtype for key, x in first.items()},
        data.image_size,
        colour,
        candidates,
        _held_out(dataset.masked(False), data.image_size, candidates),
        blank=geometry.context if data.mask_context else 0,
    )
    layouts = np.array([series.example(0).get("layout", ABSENT) for series in builder.series])
    return dataclasses.replace(stored, read=generator.read, effort=_EFFORT, identity=""), layouts


@dataclasses.dataclass(frozen=True)
class EndlessOrder:
    """Draws each step's rows. It is called like `batch_rows`, in whose place it stands.

    Attributes:
      stages: Their rows are the series to draw from.
    """

    series: int
    stages: Curriculum

    @classmethod
    def of(cls, train: TrainSettings, layouts: Layouts) -> "EndlessOrder":
        """Returns the order in which layouts come first or more often, as the settings say."""
        return cls(len(layouts), stages_of(train, layouts))

    def __call__(
        self, seed: int, step: int, steps: int, batch_size: int, count: int
    ) -> Integer[np.ndarray, "steps batch"]:
        return np.stack([self._rows(seed, now, batch_size) for now in range(step, step + steps)])

    def _rows(self, seed: int, step: int, batch_size: int) -> Rows:
        rng = np.random.default_rng([seed, _ORDER_STREAM, step])
        choices = self.stages.first if step < self.stages.first_steps else self.stages.later
        ranges = rng.integers(_RANGES // self.series, size=batch_size)
        return ranges * self.series + rng.choice(choices, batch_size)


@dataclasses.dataclass(frozen=True)
class _Generator:
    """Makes the rows of a batch. Worker processes call it.

    Attributes:
      types: Those that the arrays of a stored problem have.
      held_out: The digests of the problems that it must not make.
      blank: The number of panels, from the first, that it leaves white.
    """

    series: Sequence[Series]
    types: Mapping[str, np.dtype]
    side: int
    colour: bool | None
    candidates: int
    held_out: frozenset[str]
    blank: int

    def read(self, rows: Rows) -> Batch:
        examples = [self._example(row) for row in rows.tolist()]
        batch = {}
        for key, dtype in self.types.items():
            if dtype.kind == "S":
                batch[key] = np.array([example[key].encode() for example in examples])
            else:
                batch[key] = np.array([example[key] for example in examples], dtype)
        batch["panels"][:, : self.blank] = WHITE
        return batch

    def _example(self, row: int) -> Example:
        place, index = divmod(row, len(self.series))
        series, first = self.series[index], limits.GENERATED_PROBLEMS + place * _RANGE
        for number in range(first, first + _RANGE):
            if series.split_of(number) == "train":
                example = series.example(number)
                example["panels"] = converted(example["panels"], self.side)
                if question_of(example, self.candidates) not in self.held_out:
                    return example | {"panels": converted(example["panels"], colour=self.colour)}
        raise UserError(
            "data.endless finds no new problem: the validation and test splits hold nearly all "
            "that the generator can make.\nLower data.problems_per_layout, or vary the problems."
        )


def _held_out(dataset: Dataset, side: int, candidates: int) -> frozenset[str]:
    """Returns a digest of each validation and test problem."""
    splits = [dataset.split(name, side) for name in ("val", "test") if name in dataset.counts]
    problems = (panels for x in splits for batch in x.batches() for panels in batch["panels"])
    total = sum(split.count for split in splits)
    with tqdm(problems, "Noting held-out problems", total, leave=False, disable=None) as shown:
        return frozenset(question_of({"panels": panels}, candidates) for panels in shown)
