"""What weights were trained on, so that no score counts those problems or calls a rule withheld.

Generated problems are known by their generator's settings, and are made again to be compared.
Problems from files are known by a digest of each.
"""

import base64
import dataclasses
import functools
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import PurePosixPath
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Integer, UInt64
from tqdm.auto import tqdm
from zlib_ng import zlib_ng

from data_builders.common.duplicates import question_of
from data_builders.common.puzzles import Series
from data_builders.raven.scenes import RULES
from data_builders.raven.withholding import REGIMES, regime_name, withheld_in
from scl_jax.core.examples import ABSENT, Example
from scl_jax.core.geometry import Geometry
from scl_jax.core.panels import resize
from scl_jax.core.workers import parallel_map, worker_count
from scl_jax.data.breakdowns import raven_groups
from scl_jax.data.dataset import Dataset
from scl_jax.data.registry import DATASETS, GENERATOR_SETTINGS
from scl_jax.data.split import Split, geometry_of, one_by_one
from scl_jax.settings import DataSettings

LEFT_OUT = "left_out_as_trained_on"  # The entry of a report that counts such problems.
ALL_TRAINED_ON = "all_trained_on"  # A run's report has it, if its split has no other problem.

_GENERATING = ("layouts", "problems_per_layout", "regime", *GENERATOR_SETTINGS)
_DIGEST = np.dtype("<u8")
_SAMPLE = 256  # The training problems that show which rules a regime has.
_PER_WORKER = 1500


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
            return dataclasses.replace(about, generator=_generating(vars(data)))
        if not with_questions:
            return about
        train = dataset.masked(False).split("train")
        panels = train.read(np.arange(1)).get("panels")
        digests = np.unique(_questions(train, geometry_of(dataset.assets)))
        return dataclasses.replace(
            about,
            side=None if panels is None else panels.shape[-1],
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
        # A generator gives each number its split, so only `all` can have training problems.
        elif self.generator is not None and (split == "all" or not is_generated):
            found = _generated_by(self._series(), problems, geometry)
        return found

    def _series(self) -> Sequence[Series]:
        settings = _generating(self.generator or {})
        settings |= {name: tuple(x) for name, x in settings.items() if isinstance(x, list)}
        data = DataSettings(self.name, image_size=1, **settings)
        return DATASETS[self.name].builder(data).series if self.name in DATASETS else ()


def training_sets(card: Mapping[str, Any]) -> list[TrainingSet]:
    """Returns those of weights, and of all the weights that they were started from."""
    if "trained_on" in card:
        fields = [field.name for field in dataclasses.fields(TrainingSet)]
        return [TrainingSet(**{k: x[k] for k in fields if k in x}) for x in card["trained_on"]]
    about, config = card.get("data", {}), card.get("config", {})
    data = config.get("data", {})
    own = TrainingSet(about.get("name", ""), about.get("fingerprint", ""))
    if about.get("origin") != "generated" or data.get("source"):
        return [own]
    own = dataclasses.replace(own, generator=_generating(data))
    if data.get("regime") and not config.get("train", {}).get("init_from"):
        name = regime_name(data["regime"])
        others = [rule for rule in RULES if rule != REGIMES[name].rule]
        own = dataclasses.replace(own, withheld=_named(withheld_in(name), others))
    return [own]


def unseen(
    dataset: Dataset, split: Split, sets: Sequence[TrainingSet]
) -> tuple[Split, Bool[np.ndarray, " problem"]]:
    """Returns a split less the problems that weights were trained on, and which those are.

    The training split is left whole, since whoever names it asks for them.
    """
    withheld = set.intersection(*(set(x.withheld) for x in sets)) if sets else set()
    split = dataclasses.replace(split, withheld=tuple(sorted(withheld)))
    is_seen = np.zeros(split.count, bool)
    for training_set in sets if split.name != "train" else ():
        is_seen |= training_set.holds(dataset, split.name)
    return split.without(is_seen), is_seen


def _generating(data: Mapping[str, Any]) -> dict[str, Any]:
    return {name: data[name] for name in _GENERATING if name in data}


def _named(attributes: Iterable[str], rules: Sequence[str]) -> list[str]:
    return [f"{attribute}/{rule}" for attribute in attributes for rule in rules]


def _withheld(dataset: Dataset) -> list[str]:
    """A folder's name says which attributes a regime is about. Its problems say which rules."""
    attributes = dataset.metadata.get("withheld", ())
    if not attributes:
        return []
    sample = dataset.split("train").thinned(_SAMPLE)
    groups = (group for batch in sample.batches() for group in raven_groups(batch))
    present = {name for _, name, chosen in groups if chosen.any()}
    return [name for name in _named(attributes, RULES) if name not in present]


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


class _Suspect(NamedTuple):
    """A problem whose name has the number of one of a series' training problems."""

    row: int
    series: Series
    number: int
    side: int
    marks: frozenset[int]


def _generated_by(
    every: Sequence[Series], split: Split, geometry: Geometry
) -> Bool[np.ndarray, " problem"]:
    layouts = [series.example(0).get("layout", ABSENT) for series in every]
    suspects = []
    for row, example in enumerate(_examples(split)):
        numbers = re.findall(r"[0-9]+", PurePosixPath(example["id"].decode()).name)
        side, marks = example["panels"].shape[-1], _marks(example, geometry)
        for series, layout in zip(every, layouts, strict=True):
            if numbers and example.get("layout", ABSENT) in (layout, ABSENT):
                number = series.number_named(int(numbers[-1]))
                if 0 <= number < series.count and series.split_of(number) == "train":
                    suspects.append(_Suspect(row, series, number, side, marks))
    is_same = functools.partial(_is_same, geometry)
    verdicts = parallel_map(is_same, suspects, worker_count(0, len(suspects) // _PER_WORKER))
    found = np.zeros(split.count, bool)
    for suspect, verdict in zip(suspects, verdicts, strict=True):
        found[suspect.row] |= verdict
    return found


def _is_same(geometry: Geometry, suspect: _Suspect) -> bool:
    example = suspect.series.example(suspect.number)
    example["panels"] = resize(example["panels"], suspect.side)
    return bool(_marks(example, geometry) & suspect.marks)


def _marks(example: Example, geometry: Geometry) -> frozenset[int]:
    """Returns digests of the context, which decides the answer whatever the wrong candidates are.

    One is of its pixels. RAVEN's labels give another, which holds however the objects are drawn.
    """
    forms = [[panel.tobytes() for panel in example["panels"]]]
    if "meta_matrix" in example and (example["objects"] != ABSENT).any():
        forms.append([_listed(objects) for objects in example["objects"]])
    # Rules down the columns only put the same panels in another order.
    return frozenset(zlib_ng.crc32(b"".join(sorted(form[: geometry.context]))) for form in forms)


def _listed(objects: Integer[np.ndarray, "component slot attribute"]) -> bytes:
    """Leaves out the empty slots, of which datasets with random layouts have more."""
    is_filled = (objects != ABSENT).any(axis=-1)
    return repr((np.argwhere(is_filled).tolist(), objects[is_filled].tolist())).encode()
