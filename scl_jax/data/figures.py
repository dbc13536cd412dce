"""The datasets `figures` and `assorted`: their settings and builders, and the former's labels.

Their generator imports Matplotlib, which most commands do not need. So it is imported late.
"""

import dataclasses
from collections.abc import Hashable, Iterator, Mapping
from typing import Any

import numpy as np

from data_builders import figures
from scl_jax.core.examples import ABSENT, Example
from scl_jax.data.registry import PIXEL_AUGMENTATIONS, Group, check_has_no_source, register_dataset
from scl_jax.settings import PuzzleSettings, setting


@dataclasses.dataclass(frozen=True)
class FiguresSettings(PuzzleSettings):
    """The `data` settings of the generated matrices of any figures.

    Attributes:
      matrix: Its rows and columns, from `2x2` to `4x10`.
      candidates: Their number, from 4 to 8.
      rules: The rules that may appear, and their number in an item, as in `angle,Union,2-3`. A
        name with a minus is left out.
      families: The families that figures come from. A name with a minus is left out.
      distractors: The wrong answers: `balanced`, or `people` for the kinds that tests for people
        use, or a list of those kinds.
      wear: False leaves out the tinted paper, the misplacements, the blur and the JPEG.
    """

    matrix: str = setting("3x3", only_for="generator")
    candidates: int = setting(8, only_for="generator")
    rules: tuple[str, ...] = setting((), only_for="generator")
    families: tuple[str, ...] = setting((), only_for="generator")
    distractors: tuple[str, ...] = setting(("balanced",), only_for="generator")
    wear: bool = setting(True, only_for="generator")


def builder(data: FiguresSettings) -> Any:
    """Returns the TFDS builder."""
    check_has_no_source(data)
    options = data.build_options()
    problems = options.pop("problems_per_layout")
    return figures.Figures(
        figures.FiguresGenerator(data.seed, **options),
        problems=problems,
        image_size=data.image_size,
        data_dir=data.dir,
        workers=data.workers,
    )


@dataclasses.dataclass(frozen=True)
class AssortedSettings(PuzzleSettings):
    """The `data` settings of the mixture that `scl_open` learns from.

    Attributes:
      rules: As for `figures`.
      families: As for `figures`.
    """

    rules: tuple[str, ...] = setting((), only_for="generator")
    families: tuple[str, ...] = setting((), only_for="generator")


def assorted_builder(data: AssortedSettings) -> Any:
    """Returns the TFDS builder of that mixture."""
    check_has_no_source(data)
    return figures.Assorted(
        data.seed,
        rules=data.rules,
        families=data.families,
        problems=data.problems_per_layout,
        image_size=data.image_size,
        data_dir=data.dir,
        workers=data.workers,
    )


def breakdown(labels: Mapping[str, np.ndarray]) -> Iterator[Group]:
    """Groups items by their size, rules and figures. An item counts under each that it has."""
    from data_builders.figures.families import FAMILIES
    from data_builders.figures.labels import attribute_names, rule_names
    from data_builders.figures.rules import DIRECTIONS

    layers, attributes, rules, directions = np.moveaxis(labels["rules"], -1, 0)
    has_rule = rules != ABSENT
    yield from _by_number("by_layout", "layer", layers.max(axis=1) + 1)
    yield from _by_number("by_rule_count", "rule", has_rule.sum(axis=1))
    for name, is_it in _named(np.where(has_rule, attributes, ABSENT), attribute_names()):
        yield "by_attribute", name, is_it
    for name, is_it in _named(rules, rule_names()):
        yield "by_rule", name, is_it
    for index, name in enumerate(DIRECTIONS):
        yield "by_direction", name, (directions == index).any(axis=1)
    for name, has_it in zip(FAMILIES, labels["families"].T, strict=False):
        yield "by_family", name, has_it == 1


def _by_number(table: str, noun: str, numbers: np.ndarray) -> Iterator[Group]:
    for number in range(1, numbers.max() + 1):
        yield table, f"{number} {noun}{'s' if number > 1 else ''}", numbers == number


def _named(codes: np.ndarray, names: Mapping[int, str]) -> Iterator[tuple[str, Any]]:
    """A user's own rule or attribute has its name only while its config file is loaded."""
    for code, name in names.items():
        yield name, (codes == code).any(axis=1)
    yield "unknown", ~np.isin(codes, [ABSENT, *names]).all(axis=1)


def rule_text(example: Example) -> str:
    """Returns a sentence for each rule."""
    return example["words"].decode()


def fault_texts(example: Example) -> list[str]:
    """Returns a sentence for each candidate, which for the right one is empty."""
    return example["faults"].decode().split("\n")


def panel_attributes(example: Example) -> list[list[Hashable]]:
    """Returns the level of each variable in each panel."""
    return example["levels"].tolist()


def panel_contents(example: Example) -> list[bytes]:
    """The levels mean something only together with the rules and the figures."""
    words = example["words"]
    about = (words.encode() if isinstance(words, str) else words) + example["families"].tobytes()
    return [about + levels.tobytes() for levels in example["levels"]]


register_dataset(
    "figures",
    builder,
    FiguresSettings,
    augmentations=("transpose", "shuffle_candidates", *PIXEL_AUGMENTATIONS),
    breakdown=breakdown,
    rule_text=rule_text,
    fault_texts=fault_texts,
    panel_labels=("levels", "distractors"),
    panel_attributes=panel_attributes,
    panel_contents=panel_contents,
)
register_dataset("assorted", assorted_builder, AssortedSettings)
