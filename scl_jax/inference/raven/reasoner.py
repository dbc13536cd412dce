"""Answers with a model that learned RAVEN, and checks its answer against RAVEN's rules."""

import dataclasses
import functools

import numpy as np

from data_builders.raven.drawing import SIDE
from scl_jax.core.geometry import CONTEXT, STANDARD
from scl_jax.core.ink import Panels, zoomed
from scl_jax.core.panels import resize
from scl_jax.core.puzzle import INVERTED, Doubt, Puzzle, at_one_side
from scl_jax.data.mesh import panels_with_mesh, shows_mesh
from scl_jax.data.traits import TrainingData
from scl_jax.inference.explanation import Prediction, against_favourite, predict
from scl_jax.inference.raven import doubts, drawing, words
from scl_jax.inference.raven.reading import Objects, Reading, candidate_zoom, read_rules
from scl_jax.inference.reasoners import ModelReasoner, Reasoning, Sketch
from scl_jax.inference.solver import Solver, default_solver
from scl_jax.pages.trimming import trimmed
from scl_jax.storage.weights import DEFAULT, find_weights

_OTHER_ZOOMS = (0.93, 1.06, 0.86)
_LINE_INK, _WITH_MESH = 180, 0.25  # A grey, and a share of the context.
_COLOURED, _IN_COLOUR = 40, 0.002  # A gap between two channels, and a share of the pixels.
_FEW_UNEXPLAINED = 0.25  # Of the context. The rules allow for so many misread panels.


def learned_raven(solver: Solver) -> bool:
    """Returns whether weights are for the puzzles in which the default ones can find objects."""
    default = TrainingData.of(find_weights(DEFAULT).card)
    return solver.geometry == STANDARD and not default.is_foreign(solver.training_data.dataset)


class RavenReasoner(ModelReasoner):
    """A `Reasoner` for plain grey shapes in a 3 x 3 matrix.

    The rules are read off the objects that the model finds. A model that finds none borrows those
    of the default weights.
    """

    drawn_matrices = ((STANDARD.rows, STANDARD.columns),)

    def accepts(self, puzzle: Puzzle) -> bool:
        has_too_many = puzzle.geometry.candidates > STANDARD.candidates
        return super().accepts(puzzle) and not has_too_many and not _has_hues(puzzle)

    def reason(self, puzzle: Puzzle, explain: bool) -> Reasoning:
        """Where panels were cut out, a doubt may come from the cut. Other zooms then get a try."""
        has_hues = _has_hues(puzzle)
        puzzle, is_cut = _as_raven_draws_it(puzzle)
        attempt = functools.partial(
            self._attempt, explain=explain, is_cut=is_cut, has_hues=has_hues
        )
        first = attempt(puzzle)
        zoom_may_help = is_cut and not has_hues and not puzzle.doubts
        if first.doubts and zoom_may_help:
            for zoom in _OTHER_ZOOMS:
                other = attempt(dataclasses.replace(puzzle, greys=zoomed(puzzle.greys, zoom)))
                if other.is_checked and not other.doubts:  # One of several tries may pass by luck.
                    return dataclasses.replace(other, doubts=[doubts.OTHER_ZOOM])
        if first.is_other_kind and not has_hues and _has_mesh(puzzle):
            return dataclasses.replace(first, is_other_kind=None)  # Blurred lines are unexplained.
        return first

    def draw(self, puzzle: Puzzle) -> Sketch | None:
        """Returns nothing if the context is more than plain shapes."""
        puzzle, found = self._prepared(_as_raven_draws_it(puzzle)[0])
        context, objects = resize(puzzle.greys, SIDE), Objects.of(self._finder.scenes(puzzle.greys))
        is_unexplained = doubts.unexplained_panels(context, objects)
        is_readable = is_unexplained.mean() <= _FEW_UNEXPLAINED
        if not is_readable or not (sketch := drawing.sketch_of(context, objects)):
            return None
        found = found or doubts.about_panels(objects, is_unexplained)
        kind = _is_other_kind({x.code for x in found}, int(is_unexplained.sum()))
        if (np.ptp(puzzle.panels, axis=-1) > _COLOURED).mean() > _IN_COLOUR:
            kind = True  # It would be drawn in grey.
        if kind is False or sketch.is_other_kind:
            kind = sketch.is_other_kind
        return dataclasses.replace(sketch, doubts=[*found, *sketch.doubts], is_other_kind=kind)

    def _attempt(self, puzzle: Puzzle, explain: bool, is_cut: bool, has_hues: bool) -> Reasoning:
        puzzle, found = self._prepared(puzzle)
        panels = puzzle.greys
        prediction, objects = self._predict(panels, explain)
        zoom = candidate_zoom(objects) if is_cut else 1
        if zoom != 1:
            panels = np.concatenate([panels[:CONTEXT], zoomed(panels[CONTEXT:], 1 / zoom)])
            prediction, objects = self._predict(panels, explain)

        probabilities, _, why = prediction
        answer = favourite = int(probabilities.argmax())
        reading, of_panels, unexplained = None, [doubts.HUES], 0
        if not has_hues:
            reading, of_panels, unexplained = _read(panels, objects, answer)
        found = found or of_panels
        unread = Reasoning(
            probabilities, doubts=found, explanation=why, puzzle=puzzle, panels=panels
        )
        if reading is None:
            has_context = all(x.code != "blank_context" for x in found)
            return dataclasses.replace(unread, is_checked=False, is_other_kind=has_context)

        # A borrowed reading only checks a model, whose own answer is what its user asks for.
        is_allowed = reading.is_allowed
        if self.solver.finds_objects and is_allowed.any() and not is_allowed[favourite]:
            answer = int(np.where(is_allowed, probabilities, -1).argmax())
            reading = read_rules(objects, answer)  # Of the rules that fit, it takes this answer's.
            if why:
                why = against_favourite(self.solver, panels, why, answer)
        found = found + doubts.about_rules(reading, answer, favourite)
        found = found or doubts.about_shades(objects, reading, answer)
        found = found or doubts.about_score(float(probabilities[answer]))
        return dataclasses.replace(
            unread,
            answer=answer,
            rules=words.rule_texts(reading),
            doubts=found,
            is_other_kind=_is_other_kind({x.code for x in found}, unexplained),
            expected=list(words.expectations(reading)),
            against_runner_up=words.against(reading, why.runner_up) if why else "",
            explanation=why,
        )

    @property
    def _finder(self) -> Solver:
        if self.solver.finds_objects:
            return self.solver
        return default_solver(self.solver.is_brief, DEFAULT)

    def _predict(self, panels: Panels, explain: bool) -> tuple[Prediction, Objects]:
        prediction = predict(self.solver, panels, explain)
        scenes = prediction.scenes
        if scenes is None:
            scenes = self._finder.scenes(panels)
        return prediction, Objects.of(scenes)


@functools.lru_cache(1)  # `accepts` and `reason` ask about the same puzzle in turn.
def _has_hues(puzzle: Puzzle) -> bool:
    return doubts.has_several_hues(puzzle.panels)


def _has_mesh(puzzle: Puzzle) -> bool:
    return bool(shows_mesh(puzzle.greys[:CONTEXT], _LINE_INK).mean() >= _WITH_MESH)


def _as_raven_draws_it(puzzle: Puzzle) -> tuple[Puzzle, bool]:
    """Takes frames, labels and margins off a folder's pictures, since RAVEN has none of these.

    It also returns whether the panels were cut out of something larger, and so may be out of scale.
    """
    if not puzzle.files:
        return puzzle, puzzle.sheet is not None
    pictures = [file.grey for file in puzzle.files]
    if with_mesh := panels_with_mesh(pictures):  # Its lines would pass for frames and labels.
        files = tuple(
            file._replace(shape=grey.shape, grey=grey)
            for file, grey in zip(puzzle.files, with_mesh, strict=True)
        )
        return dataclasses.replace(puzzle, greys=at_one_side(with_mesh), files=files), False
    if cut := trimmed(pictures, CONTEXT):
        notes = (*puzzle.notes, INVERTED) if cut.is_inverted else puzzle.notes
        return dataclasses.replace(puzzle, greys=cut.greys, files=(), notes=notes), True
    return puzzle, False


def _read(panels: Panels, objects: Objects, answer: int) -> tuple[Reading | None, list[Doubt], int]:
    """Returns the rules, unless they would be made up, and any doubts about the panels.

    Last comes the number of panels that the objects do not account for.
    """
    is_unexplained = doubts.unexplained_panels(resize(panels, SIDE), objects)
    of_panels, count = doubts.about_panels(objects, is_unexplained), int(is_unexplained.sum())
    if is_unexplained[:CONTEXT].mean() > _FEW_UNEXPLAINED:
        return None, of_panels, count
    reading = read_rules(objects, answer)
    return reading if reading.parts else None, of_panels, count


def _is_other_kind(codes: set[str], unexplained: int) -> bool | None:
    """One odd panel may be a blot. Where the rules hold and no candidate fits, one is missing."""
    if unexplained > 1 or codes & {"empty_panels", "no_rule"}:
        return True
    return None if codes & {"unknown_figures", "several_fit", "breaks_rule"} else False
