"""The dataset `pgm`: its settings, its builder, its breakdown, and its rules in words."""

import dataclasses
import itertools
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from data_builders import pgm
from data_builders.pgm.problem import (
    ATTRIBUTES,
    MAX_TRIPLES,
    OBJECTS,
    RELATIONS,
    Triple,
    to_indices,
)
from scl_jax.core.examples import ABSENT, Example
from scl_jax.data.registry import PIXEL_AUGMENTATIONS, Group, register_dataset
from scl_jax.settings import PuzzleSettings, setting

_PHRASES = {
    "progression": "rises from panel to panel",
    "consistent_union": "takes the same three values in some order",
    "XOR": "in the third panel is the XOR of those in the first two",
    "OR": "in the third panel is the OR of those in the first two",
    "AND": "in the third panel is the AND of those in the first two",
}


@dataclasses.dataclass(frozen=True)
class PgmSettings(PuzzleSettings):
    """The `data` settings of PGM.

    Attributes:
      regime: Which regime to read, if the source holds several. They cannot be merged.
    """

    regime: str = setting("", only_for="source")


def builder(data: PgmSettings) -> Any:
    """Returns the TFDS builder, which reads `data.source` or else imitates PGM."""
    return pgm.Pgm(
        data.source or pgm.PgmGenerator(data.seed),
        problems=data.problems_per_layout,
        regime=data.regime,
        image_size=data.image_size,
        skip_bad_files=data.skip_bad_files,
        data_dir=data.dir,
        workers=data.workers,
    )


def breakdown(labels: Mapping[str, np.ndarray]) -> Iterator[Group]:
    """Groups problems by their triples. A problem counts in the group of each one that it has."""
    triples = labels["triples"]
    kinds = {"object": OBJECTS, "attribute": ATTRIBUTES, "relation": RELATIONS}
    for column, (kind, names) in enumerate(kinds.items()):
        for index, name in enumerate(names):
            yield f"by_{kind}", name, (triples[..., column] == index).any(axis=1)
    counts = (triples[..., 0] != ABSENT).sum(axis=1)
    yield "by_triples", "unknown", counts == 0
    yield "by_triples", "1 triple", counts == 1
    for count in range(2, MAX_TRIPLES + 1):
        yield "by_triples", f"{count} triples", counts == count
    for triple in itertools.product(*kinds.values()):
        indices = to_indices([Triple(*triple)])[0]
        yield "by_rule", "/".join(triple), (triples == indices).all(axis=2).any(axis=1)


def rule_text(example: Example) -> str:
    """Returns a sentence for each triple. PGM does not say whether it is on rows or columns."""
    return " ".join(
        f"Along each row or column, the {ATTRIBUTES[attribute]} of the {OBJECTS[kind]}s "
        f"{_PHRASES[RELATIONS[relation]]}."
        for kind, attribute, relation in example["triples"].tolist()
        if kind != ABSENT
    )


register_dataset(
    "pgm",
    builder,
    PgmSettings,
    # Its rules hold along rows or columns, so two rows cannot be swapped.
    augmentations=("transpose", "shuffle_candidates", *PIXEL_AUGMENTATIONS),
    breakdown=breakdown,
    rule_text=rule_text,
    is_imitation=True,
    arrays=("relation_structure", "relation_structure_encoded"),
    declares_panels_last=True,
)
