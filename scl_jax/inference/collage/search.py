"""Paints the likeliest guesses, and lets a judge choose among them."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from jaxtyping import Float

from scl_jax.core.geometry import Geometry
from scl_jax.core.panels import converted
from scl_jax.inference.collage.extrapolation import Guess
from scl_jax.inference.collage.figures import Ink, Inks, union
from scl_jax.inference.collage.layers import Layer
from scl_jax.inference.collage.sheet import Sheet, Sprite
from scl_jax.inference.collage.splitting import Split, splits_of
from scl_jax.models.scl_open.segmentation import SIDE, ink_of, strength_of

# Scores some panels, each alone, as log odds against there being no right one.
Judge = Callable[[Inks], Float[np.ndarray, " _panel"]]
Choices = Mapping[tuple[Layer, str], Guess]  # By layer and attribute, where it is not the best.

# What a nat of description weighs against the judge: in a split, and in one attribute's guess.
_OF_SPLIT, _OF_GUESS = 0.2, 0.7
_MOST_CHANGES = 15
_FAINTEST = 25  # Of a figure's ink.


@dataclasses.dataclass(frozen=True, eq=False)
class Proposal:
    """One way to fill the missing cell.

    Attributes:
      fit: The judge's score.
    """

    split: Split
    choices: Choices
    panel: Ink
    fit: float

    @property
    def score(self) -> float:
        """The judge's, less what the description costs."""
        return self.fit - _OF_SPLIT * self.split.cost - _OF_GUESS * _extra_cost(self.choices)

    def guesses(self, layer: Layer) -> dict[str, Guess]:
        """Returns the one that it took for each attribute of a layer."""
        return _taken(layer, self.choices)


def propose(geometry: Geometry, context: Inks, judge: Judge) -> list[Proposal]:
    """Returns proposals from the best.

    Each split is tried with its best guesses. Then the best split tries each other guess, and last
    all those together that did better.
    """
    ink = ink_of(converted(context, SIDE), len(context))
    studio = _Studio(Sheet(context, list(strength_of(ink) > _FAINTEST)), judge)
    found = studio.judged([(split, {}) for split in splits_of(geometry, ink)])
    best = max(found, key=lambda x: x.score)
    changes = sorted(_changes(best.split), key=_extra_cost)[:_MOST_CHANGES]
    changed = sorted(studio.judged([(best.split, x) for x in changes]), key=lambda x: x.score)
    better = {
        key: guess for x in changed if x.score > best.score for key, guess in x.choices.items()
    }
    if len(better) > 1:
        changed += studio.judged([(best.split, better)])
    return sorted(found + changed, key=lambda x: -x.score)


class _Studio:
    """Paints and judges proposals, and does neither twice."""

    def __init__(self, sheet: Sheet, judge: Judge) -> None:
        self._sheet, self._judge = sheet, judge
        self._sprites: dict[Any, list[Sprite]] = {}
        self._fits: dict[bytes, float] = {}

    def judged(self, plans: Sequence[tuple[Split, Choices]]) -> list[Proposal]:
        panels = [self._painted(*plan) for plan in plans]
        if new := {x.tobytes(): x for x in panels if x.tobytes() not in self._fits}:
            self._fits.update(
                zip(new, self._judge(np.array([*new.values()])).tolist(), strict=True)
            )
        fits = [self._fits[x.tobytes()] for x in panels]
        return [Proposal(*plan, x, fit) for plan, x, fit in zip(plans, panels, fits, strict=True)]

    def _painted(self, split: Split, choices: Choices) -> Ink:
        layers = []
        for number, layer in enumerate(split.layers):
            upper, guesses = split.layers[number + 1 :], _taken(layer, choices)
            key = layer, *upper, *map(id, guesses.values())
            if key not in self._sprites:
                above = [union(x.masks[cell] for x in upper) for cell in range(len(layer.cells))]
                values = {name: guess.value for name, guess in guesses.items()}
                self._sprites[key] = layer.sprites(self._sheet, values, above)
            layers.append(self._sprites[key])
        return self._sheet.panel(layers)


def _taken(layer: Layer, choices: Choices) -> dict[str, Guess]:
    return {name: choices.get((layer, name), own[0]) for name, own in layer.guesses.items()}


def _changes(split: Split) -> Iterator[Choices]:
    for layer in split.layers:
        for name, guesses in layer.guesses.items():
            yield from ({(layer, name): guess} for guess in guesses[1:])


def _extra_cost(choices: Choices) -> float:
    return float(sum(x.cost - layer.guesses[name][0].cost for (layer, name), x in choices.items()))
