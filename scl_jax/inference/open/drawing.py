"""Draws the missing panel of any figures, with `scl_open` as judge, and says what is in doubt."""

import dataclasses
import functools
from collections.abc import Iterator, Sequence

import cv2
import numpy as np
from jaxtyping import Float

from scl_jax.core.geometry import STANDARD, Geometry
from scl_jax.core.puzzle import Doubt, Puzzle
from scl_jax.core.wording import listed
from scl_jax.inference.collage.figures import Ink, Inks, disc
from scl_jax.inference.collage.layers import Layer
from scl_jax.inference.collage.search import Proposal, propose
from scl_jax.inference.open import words
from scl_jax.inference.reasoners import Sketch
from scl_jax.inference.solver import Solver
from scl_jax.models.scl_open.segmentation import SIDE
from scl_jax.models.scl_open.views import Views, find_views

LEAST_FIT = 0.5  # The judge's log odds that the drawing is right, as against that nothing is.
LEAST_LEAD = 1.0  # Of its score, over that of any proposal that looks different.
MOST_COST = 80.0  # Of the layers' description, in nats. Beyond it, rules are found by chance.

_NOUNS = {"parts": "form", "count": "number", "outline": "shape"}
_OTHER_INK, _NOTICED = 60, 0.001  # A difference in levels, and over a share of the panel.


def sketch_of(solver: Solver, puzzle: Puzzle) -> Sketch:
    """Returns the best proposal for a puzzle without candidates."""
    geometry = dataclasses.replace(puzzle.geometry, candidates=STANDARD.candidates)
    judge = functools.partial(_fits, solver, geometry, puzzle.context)
    best, *others = propose(geometry, puzzle.context, judge)
    return Sketch(best.panel, list(dict.fromkeys(_doubts(best, others))))


def _fits(
    solver: Solver, geometry: Geometry, context: Inks, panels: Inks
) -> Float[np.ndarray, " _panel"]:
    """Shows the network its usual number of candidates at a time."""
    views, fits = find_views(np.concatenate([context, panels]), len(context)), []
    for start in range(len(context), len(views.masks), geometry.candidates):
        own = np.r_[: len(context), start : start + geometry.candidates]
        weighing = solver.weigh(Views(*(x.take(own, 0, mode="clip") for x in views)), geometry)
        fits.append(weighing.scores - weighing.none)
    return np.concatenate(fits)[: len(panels)]


def _doubts(best: Proposal, others: Sequence[Proposal]) -> Iterator[Doubt]:
    layers = best.split.layers
    if not layers:
        yield Doubt("blank_context", "No figure could be made out in the context.")
        return
    names = {layer: _name(layer, layers) for layer in layers}

    def subject(layer: Layer, attributes: Sequence[str]) -> str:
        return f"the {listed(_NOUNS.get(x, x) for x in attributes)} of {names[layer]}"

    found = []
    for layer in layers:
        unruled = [name for name, guess in best.guesses(layer).items() if not guess.has_rule]
        if unruled or layer.blindness:
            what = subject(layer, unruled or ["details"])
            found.append(Doubt("no_rule", f"No rule was found for {what}."))
    rivals = [
        x for x in others if x.score > best.score - LEAST_LEAD and _differ(x.panel, best.panel)
    ]
    for layer in layers:
        own = best.guesses(layer)
        changed = [
            name
            for name, guess in own.items()
            if guess.has_rule
            and any(x.split is best.split and x.guesses(layer)[name] is not guess for x in rivals)
        ]
        if changed:
            text = f"The context allows another reading of {subject(layer, changed)}."
            found.append(Doubt("several_fit", text))
    yield from found
    if not found and (rivals or best.split.cost > MOST_COST):
        hardest = names[max(layers, key=lambda x: x.cost)]
        yield Doubt("several_fit", f"The context is hard to read, and above all {hardest}.")
    elif not found and best.fit < LEAST_FIT:
        yield Doubt("none_fits", "The drawing does not clearly keep all that the matrix shows.")


def _differ(first: Ink, second: Ink) -> bool:
    """Returns whether two panels differ in more than the finish of their edges."""
    near = disc(round(2 * len(first) / SIDE) or 1)
    pairs = (first, second), (second, first)
    darker = np.maximum(*(cv2.subtract(cv2.erode(x, near), y) for x, y in pairs))
    return bool((darker.max(axis=-1) > _OTHER_INK).mean() > _NOTICED)


def _name(layer: Layer, layers: Sequence[Layer]) -> str:
    """Names a layer by where it lies, or else by its size."""
    figures = [x for own in layer.cells for x in own]
    noun = "figures" if len(figures) > len(layer.cells) else "figure"
    if len(layers) == 1:
        return f"the {noun}"
    centres = np.array([x.centres[1] for x in figures])
    if where := words.side_of(centres.real, centres.imag):
        return f"the {noun} {where}"
    radii = [np.median([x.radius for own in other.cells for x in own]) for other in layers]
    return f"the {'larger' if radii[layers.index(layer)] > np.mean(radii) else 'smaller'} {noun}"
