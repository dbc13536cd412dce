"""A layer of the context, with the guesses at each of its attributes in the missing cell."""

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from scl_jax.core.geometry import Geometry
from scl_jax.inference.collage import set_rules
from scl_jax.inference.collage.extrapolation import Guess
from scl_jax.inference.collage.figures import Figure, Inks, Mask, union
from scl_jax.inference.collage.sheet import Sheet, Sprite

Cells = Sequence[Sequence[Figure]]  # A layer's figures in each cell.
Values = Mapping[str, Any]  # By attribute.

MARGIN = 5.0  # A guess that costs so much more than the best is not tried.

_MOST_GUESSES = 8
_ANY_PARTS = 30.0  # What a layer of parts costs without a rule.
_ESSENTIAL = ("parts", "outline", "count")  # Without a rule for these, little can be drawn.


class Layer:
    """The base class of the ways to read a layer.

    Attributes:
      cells: Its figures in each cell.
      guesses: For each attribute, the distinct guesses that are worth a try, from the cheapest.
      novelty: The share of its ink that is no copy of what came before.
      surcharge: What it costs beyond its guesses.
      blindness: From 0 to 1, how far it may change in ways that its attributes do not show.
    """

    def __init__(self, geometry: Geometry, cells: Cells) -> None:
        self.geometry, self.cells = geometry, cells
        self.guesses: dict[str, list[Guess]] = {}
        self.novelty, self.surcharge, self.blindness = 1.0, 0.0, 0.0

    @property
    def cost(self) -> float:
        """That of its best guesses."""
        return self.surcharge + sum(max(own[0].cost, 0) for own in self.guesses.values())

    @property
    def uncertainty(self) -> float:
        """About how much of it cannot be foreseen, from 0."""
        unruled = [name for name, own in self.guesses.items() if not own[0].has_rule]
        return self.blindness + max((1 if x in _ESSENTIAL else 0.3 for x in unruled), default=0)

    @functools.cached_property
    def masks(self) -> list[Mask]:
        """Its pixels in each cell."""
        return [union(x.mask for x in own) for own in self.cells]

    def sprites(self, sheet: Sheet, values: Values, above: Sequence[Mask]) -> list[Sprite]:
        """Returns what it shows with these values. `above` has the upper layers of each cell."""
        raise NotImplementedError

    def _keep(self, name: str, guesses: Iterable[Guess], is_same: Callable[[Any, Any], Any]) -> Any:
        """Keeps an attribute's guesses, and returns the best value."""
        kept: list[Guess] = []
        for guess in sorted(guesses, key=lambda x: x.cost):
            if kept and (guess.cost > kept[0].cost + MARGIN or len(kept) == _MOST_GUESSES):
                break
            if not any(is_same(guess.value, x.value) for x in kept):
                kept.append(guess)
        self.guesses[name] = kept
        return kept[0].value


class Parts(Layer):
    """A layer whose parts stay as and where they are. Only which of them are there can change."""

    def __init__(self, geometry: Geometry, cells: Cells, inks: Inks) -> None:
        super().__init__(geometry, cells)
        differs = set_rules.differences(inks, self.masks)
        is_earlier = np.tri(len(inks), k=-1, dtype=bool)[..., None]
        new = self.masks[0].sum() + (differs | ~is_earlier).all(axis=1)[1:].sum()
        self.novelty, self.surcharge = float(new / np.sum(self.masks)), 1.0

        guesses = set_rules.copies_after(geometry, self.masks, differs)
        if guesses[0].cost > MARGIN or geometry.cells == 4:
            guesses += set_rules.sets_after(geometry, self.masks, differs)
        guesses = [x if x.has_rule else x._replace(cost=max(x.cost, _ANY_PARTS)) for x in guesses]
        self._keep("parts", guesses, _are_same)

    def sprites(self, sheet: Sheet, values: Values, above: Sequence[Mask]) -> list[Sprite]:
        return [sheet.cut(cell, mask, above[cell]) for cell, mask in values["parts"]]


def _are_same(*values: set_rules.Cuttings) -> bool:
    first, second = (union(mask for _, mask in own) for own in values)
    return bool((first ^ second).sum() <= 0.02 * first.sum())
