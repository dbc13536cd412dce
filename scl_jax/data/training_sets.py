"""What weights were trained on, so that no score counts those problems or calls a rule withheld.

Generated problems are known by their generator's settings, and are made again to be compared.
Problems from files are known by a digest of each.
"""

import base64
import collections
import dataclasses
import functools
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import PurePosixPath
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, UInt64
from tqdm.auto import tqdm
from zlib_ng import zlib_ng

from data_builders.common.duplicates import question_of
from data_builders.common.puzzles import PuzzleBuilder, Series
from data_builders.raven.generator import REGIMES, regime_name, withheld_in
from data_builders.raven.scenes import RULES
from scl_jax.core.examples import ABSENT, Example
from scl_jax.core.geometry import Geometry
from scl_jax.core.panels import converted
from scl_jax.core.workers import parallel_map, worker_count
from scl_jax.data.dataset import Dataset
from scl_jax.data.registry import DATASETS, find_dataset
from scl_jax.data.split import Split, geometry_of, one_by_one
from scl_jax.settings import DataSettings

LEFT_OUT = "left_out_as_trained_on"  # The entry of a report that counts such problems.
ALL_TRAINED_ON = "all_trained_on"  # A run's report has it, if its split has no other problem.

_DIGEST = np.dtype("<u8")
_SAMPLE = 256  # The training problems that show which rules a regime has.
_PER_WORKER = 1500  # It is worth starting a process to generate so many problems.


@dataclasses.dataclass(frozen=True)
class TrainingSet:
    """The training split of one run.

    Attributes:
      name: That of its dataset.
      fingerprint: Its dataset's.
      side: That of the panels behind the `questions`, if it has panels.
      generator: The `data` settings that generate it, or None if it was read from a source.
      questions: For one that was read, the digests of its problems, in Base64.
      withheld: The rules that its regime kept from it, such as `color/Progression`.
    """

    name: str
    fingerprint: str
    side: int | None = None
    generator: Mapping[str, Any] | None = None
    questions: str = ""
    withheld: Sequence[str] = ()

    @classmethod
    def of(cls, dataset: Dataset, data: DataSettings, with_questions: bool = True) -> "TrainingSet":
        """Describes the training split of a dataset that these settings gave."""
        about = cls(dataset.name, dataset.describe()["fingerprint"], withheld=_withheld(dataset))
        if not data.source:
            return dataclasses.replace(about, generator=_generator_settings(data))
        if not with_questions:
            return about
        train = dataset.masked(False).split("train")
        panels = train.read(np.arange(1)).get("panels")
        digests = np.unique(_questions(train, geometry_of(dataset.assets)))
        return dataclasses.replace(
            about,
            side=None if panels is None else panels.shape[2],
            questions=base64.b64encode(digests.tobytes()).decode(),
        )

    def holds(self, dataset: Dataset, split: str) -> Bool[np.ndarray, " problem"]:
        """Returns which problems of a split are among these."""
        problems = dataset.masked(False).split(split, self.side)
        geometry = geometry_of(dataset.assets)
        found = np.zeros(problems.count, bool)
        if dataset.name != self.name:
            return found
        is_same = dataset.describe()["fingerprint"] == self.fingerprint
        is_generated = dataset.metadata["origin"] == "generated"
        if self.questions:
            digests = np.frombuffer(base64.b64decode(self.questions), _DIGEST)
            found = np.isin(_questions(problems, geometry), digests)
            return found | _named_copies(dataset, problems) if is_same else found
        if is_same and split == "all":
            found[: dataset.counts["train"]] = True
            return found
        # A generator gives each number its split, so only `all` can have training problems.
        if is_generated and split != "all":
            return found
        series = self._series()
        return _generated_by(series, problems, geometry) if series else found

    def _series(self) -> Sequence[Series]:
        """Returns the generator that made these problems, if it is known."""
        if self.generator is None or self.name not in DATASETS:
            return ()
        kind = DATASETS[self.name]
        settings: dict[str, Any] = {
            name: tuple(x) if isinstance(x, list) else x
            for name, x in self.generator.items()
            if name in kind.settings and x is not None
        }
        builder = kind.builder(kind.settings_class(name=self.name, image_size=1, **settings))
        return builder.series if isinstance(builder, PuzzleBuilder) else ()


def training_sets(card: Mapping[str, Any]) -> list[TrainingSet]:
    """Returns those of weights, and of all the weights that they were started from."""
    if "trained_on" not in card:
        return [_from_old_card(card)]
    fields = [field.name for field in dataclasses.fields(TrainingSet)]
    return [
        TrainingSet(**{name: stored[name] for name in fields if name in stored})
        for stored in card["trained_on"]
    ]


def _from_old_card(card: Mapping[str, Any]) -> TrainingSet:
    """Cards of the first release have only the run's settings and its data's fingerprint."""
    about, config = card.get("data", {}), card.get("config", {})
    data = config.get("data", {})
    own = TrainingSet(about.get("name", ""), about.get("fingerprint", ""))
    if about.get("origin") != "generated" or data.get("source") or own.name not in DATASETS:
        return own
    names = _generator_settings(DATASETS[own.name].settings_class())
    own = dataclasses.replace(own, generator={name: data[name] for name in names if name in data})
    if data.get("regime") and not config.get("train", {}).get("init_from"):
        regime = regime_name(data["regime"])
        rules = [rule for rule in RULES if rule != REGIMES[regime].rule]
        withheld = [f"{attribute}/{rule}" for attribute in withheld_in(regime) for rule in rules]
        own = dataclasses.replace(own, withheld=withheld)
    return own


def unseen(
    dataset: Dataset, split: Split, sets: Sequence[TrainingSet]
) -> tuple[Split, Bool[np.ndarray, " problem"]]:
    """Returns a split less the problems that weights were trained on, and which those are.

    The training split is left whole, since whoever names it asks for them.
    """
    withheld = set.intersection(*(set(x.withheld) for x in sets)) if sets else set()
    split = dataclasses.replace(split, withheld=tuple(sorted(withheld)))
    is_seen = np.zeros(split.count, bool)
    if split.name != "train":
        for training_set in sets:
            is_seen |= training_set.holds(dataset, split.name)
    return split.without(is_seen), is_seen


def _generator_settings(data: DataSettings) -> dict[str, Any]:
    return {"seed": data.seed, **data.build_options()}


def _withheld(dataset: Dataset) -> list[str]:
    """A folder's name says which attributes a regime is about. Its problems say which rules."""
    attributes = dataset.metadata.get("withheld", ())
    breakdown = find_dataset(dataset.name).breakdown
    if not attributes or breakdown is None:
        return []
    sample = dataset.split("train").thinned(_SAMPLE)
    counts: collections.Counter[str] = collections.Counter()
    for batch in sample.batches():
        for table, name, chosen in breakdown(batch):
            if table == "by_rule" and name.partition("/")[0] in attributes:
                counts[name] += chosen.sum()
    return [name for name, count in counts.items() if count == 0]


def _examples(split: Split) -> Iterable[Example]:
    examples = (example for batch in split.batches() for example in one_by_one(batch))
    return tqdm(examples, "Noting training problems", split.count, leave=False, disable=None)


def _questions(split: Split, geometry: Geometry) -> UInt64[np.ndarray, " problem"]:
    digests = []
    for example in _examples(split):
        if "input" in example:
            example["input"] = example["input"].decode()
        digests.append(int(question_of(example, geometry.candidates) or "0", 16))
    return np.array(digests, _DIGEST)


def _named_copies(dataset: Dataset, split: Split) -> Bool[np.ndarray, " problem"]:
    """Returns the problems that repeat a training problem, perhaps at another size."""
    pairs = dataset.metadata.get("duplicates", {}).get("pairs", ())
    names = {name.encode() for (first, _), (_, name) in pairs if first == "train"}
    if not names:
        return np.zeros(split.count, bool)
    return np.array([example["id"] in names for example in _examples(split)])


class _PossibleCopy(NamedTuple):
    """A problem whose name has the number of one of a series' training problems."""

    row: int
    series: Series
    number: int
    side: int
    digests: frozenset[int]


def _generated_by(
    all_series: Sequence[Series], split: Split, geometry: Geometry
) -> Bool[np.ndarray, " problem"]:
    """Returns the problems of a split that equal the training problem whose number they bear."""
    digests_of = functools.partial(
        _context_digests, geometry, find_dataset(split.dataset).panel_contents
    )
    layouts = [series.example(0).get("layout", ABSENT) for series in all_series]
    possible = []
    for row, example in enumerate(_examples(split)):
        numbers = re.findall(r"[0-9]+", PurePosixPath(example["id"].decode()).name)
        side, digests = example["panels"].shape[1], digests_of(example)
        for series, layout in zip(all_series, layouts, strict=True):
            if numbers and example.get("layout", ABSENT) in (layout, ABSENT):
                number = series.number_named(int(numbers[-1]))
                if 0 <= number < series.count and series.split_of(number) == "train":
                    possible.append(_PossibleCopy(row, series, number, side, digests))
    workers = worker_count(0, len(possible) // _PER_WORKER)
    are_copies = parallel_map(functools.partial(_is_copy, digests_of), possible, workers)
    found = np.zeros(split.count, bool)
    for problem, is_copy in zip(possible, are_copies, strict=True):
        found[problem.row] |= is_copy
    return found


def _is_copy(digests_of: Callable[[Example], frozenset[int]], problem: _PossibleCopy) -> bool:
    example = problem.series.example(problem.number)
    example["panels"] = converted(example["panels"], problem.side)
    return bool(digests_of(example) & problem.digests)


def _context_digests(
    geometry: Geometry, panel_contents: Callable[[Example], list[bytes]] | None, example: Example
) -> frozenset[int]:
    """Returns digests of the context, which decides the answer whatever the wrong candidates are.

    One is of its pixels. The labels may give another, which holds however the objects are drawn.
    """
    forms = [[panel.tobytes() for panel in example["panels"]]]
    if panel_contents and (contents := panel_contents(example)):
        forms.append(contents)
    # Rules down the columns only put the same panels in another order.
    return frozenset(zlib_ng.crc32(b"".join(sorted(form[: geometry.context]))) for form in forms)
