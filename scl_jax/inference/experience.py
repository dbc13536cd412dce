"""What a model's weights were trained on, and how a puzzle differs from that."""

import dataclasses
from collections.abc import Iterable, Mapping
from typing import Any

from scl_jax.data import traits
from scl_jax.data.registry import DATASETS

_REMARKS = {
    traits.DARK: "The shapes are light on dark, and these weights {} that.",
    traits.TINTED: "The paper is not white, and these weights {} that.",
    traits.BLANK: "The context is blank, so nothing decides the answer.",
    traits.MESH: "Lines lie over the panels, as in I-RAVEN-Mesh. These weights {} a mesh.",
}


@dataclasses.dataclass(frozen=True)
class Experience:
    """The training data, as a card describes it.

    Attributes:
      dataset: Its name, or nothing if the card does not say.
      traits: Those that some of its problems had.
      is_certain: False for a card from before traits were recorded, whose data was files.
    """

    dataset: str
    traits: frozenset[str]
    is_certain: bool

    @classmethod
    def of(cls, card: Mapping[str, Any]) -> "Experience":
        """Reads a card. Where it is silent, the data is taken to have looked like RAVEN."""
        data = card.get("data", {})
        name, seen = data.get("name", ""), set(map(str, data.get("traits", ())))
        if "traits" in data:
            return cls(name, frozenset(seen), True)
        if name and not (name in DATASETS and DATASETS[name].arrays):  # A user's own.
            return cls(name, frozenset(_REMARKS), False)
        if card.get("config", {}).get("data", {}).get("mask_context"):
            seen.add(traits.BLANK)
        return cls(name, frozenset(seen), data.get("origin") == "generated")

    @property
    def needs_light_paper(self) -> bool:
        """Whether a puzzle that is light on dark is better inverted."""
        return self.is_certain and traits.DARK not in self.traits

    def remarks(self, found: Iterable[str]) -> list[str]:
        """Returns a sentence for each of these traits that is new to the weights."""
        saw = "never saw" if self.is_certain else "may never have seen"
        return [_REMARKS[trait].format(saw) for trait in found if trait not in self.traits]

    def is_foreign(self, dataset: str) -> bool:
        """Returns whether problems are known to be of another dataset than the weights'."""
        return bool(dataset and self.dataset) and dataset != self.dataset
