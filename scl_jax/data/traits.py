"""What sets puzzles apart to the eye. A model cannot be trusted on a trait that it never saw."""

import dataclasses
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from jaxtyping import Bool, UInt8

from scl_jax.core.panels import converted
from scl_jax.core.puzzle import Doubt
from scl_jax.data.mesh import shows_mesh
from scl_jax.data.registry import DATASETS
from scl_jax.data.split import Split

DARK, TINTED, BLANK, MESH = "dark paper", "grey paper", "blank context", "mesh"

_MARGIN = 20  # The paper shows in the outermost twentieth of a panel.
_MID_GREY, _OFF_WHITE = 128, 235
_FAINTEST_INK = 8
_FAINTEST_LINE = 176  # A line of the mesh is thinner than a pixel, in a small panel.
_SAMPLE, _BATCH_SIZE = 64, 8  # The problems of a split that are looked at, and how many at once.
_DOUBTS = {
    DARK: Doubt("dark_paper", "The shapes are light on dark, and these weights {} that."),
    TINTED: Doubt("grey_paper", "The paper is not white, and these weights {} that."),
    BLANK: Doubt("blank_context", "The context is blank, so nothing decides the answer."),
    MESH: Doubt("mesh", "Lines lie over the panels, as in I-RAVEN-Mesh. These weights {} a mesh."),
}

Puzzles = UInt8[np.ndarray, "puzzle panel height width *rgb"]


def traits_of(puzzles: Puzzles, context: int) -> dict[str, Bool[np.ndarray, " puzzle"]]:
    """Returns which puzzles have each trait. A mesh is looked for only on light paper."""
    if puzzles.ndim == 5:
        puzzles = np.stack([converted(panels, colour=False) for panels in puzzles])
    rim = max(min(puzzles.shape[2:]) // _MARGIN, 1)
    edges = puzzles[:, :, :rim], puzzles[:, :, -rim:], puzzles[..., :rim], puzzles[..., -rim:]
    margins = np.concatenate([edge.reshape(len(puzzles), -1) for edge in edges], axis=1)
    is_dark = (margins < _MID_GREY).mean(axis=1) > 0.5
    is_off_white = (margins < _OFF_WHITE).mean(axis=1) > 0.75
    is_blank = np.ptp(puzzles[:, :context], axis=(1, 2, 3)) < _FAINTEST_INK
    return {
        DARK: is_dark,
        TINTED: is_off_white & ~is_dark,
        BLANK: is_blank,
        MESH: shows_mesh(puzzles, _FAINTEST_LINE).any(1) & ~is_off_white & ~is_dark,
    }


def traits_in(split: Split, context: int) -> list[str]:
    """Returns the traits that a sample of a split has. Texts have none."""
    sample = split.thinned(_SAMPLE)
    found: set[str] = set()
    for batch in sample.batches(_BATCH_SIZE):
        if "panels" in batch:
            found |= {name for name, x in traits_of(batch["panels"], context).items() if x.any()}
    return sorted(found)


@dataclasses.dataclass(frozen=True)
class TrainingData:
    """What some weights were trained on, as their card describes it.

    Attributes:
      dataset: Its name, or nothing if the card does not say.
      traits: Those that some of its problems had.
      is_certain: False for a card from before traits were recorded, whose data was files.
    """

    dataset: str
    traits: frozenset[str]
    is_certain: bool

    @classmethod
    def of(cls, card: Mapping[str, Any]) -> "TrainingData":
        """Reads a card. Where it is silent, the data is taken to have looked like RAVEN."""
        data = card.get("data", {})
        name = data.get("name", "")
        if "traits" in data:
            return cls(name, frozenset(map(str, data["traits"])), is_certain=True)
        if name and not has_own_files(name):  # A user's own dataset may have had any trait.
            return cls(name, frozenset(_DOUBTS), is_certain=False)
        was_masked = card.get("config", {}).get("data", {}).get("mask_context")
        traits = frozenset([BLANK] if was_masked else [])
        return cls(name, traits, is_certain=data.get("origin") == "generated")

    @property
    def needs_light_paper(self) -> bool:
        """Whether a puzzle that is light on dark is better inverted."""
        return self.is_certain and DARK not in self.traits

    def doubts(self, traits: Iterable[str]) -> list[Doubt]:
        """Returns a doubt for each of these traits that is new to the weights."""
        saw = "never saw" if self.is_certain else "may never have seen"
        new = [_DOUBTS[trait] for trait in traits if trait not in self.traits]
        return [Doubt(code, text.format(saw)) for code, text in new]

    def is_foreign(self, dataset: str) -> bool:
        """Returns whether problems are known to be of another dataset than the weights'."""
        return bool(dataset and self.dataset) and dataset != self.dataset


def has_own_files(dataset: str) -> bool:
    """Returns whether a dataset's `.npz` files can be told from those of any other."""
    return dataset in DATASETS and bool(DATASETS[dataset].arrays)
