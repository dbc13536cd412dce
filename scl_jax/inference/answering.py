"""From a puzzle to its answer, with its reasons, and with every reason to doubt it."""

import dataclasses
import functools
import logging
import os
from typing import Any

import numpy as np
from jaxtyping import Float, UInt8

from data_builders.raven.drawing import SIDE
from scl_jax.core.errors import UserError
from scl_jax.core.geometry import CONTEXT
from scl_jax.core.panels import resize
from scl_jax.data.registry import DATASETS
from scl_jax.inference.examination import Examiner, default_examiner
from scl_jax.inference.explanation import Explanation
from scl_jax.inference.raven import doubts, words
from scl_jax.inference.raven.looks import candidate_zoom
from scl_jax.inference.raven.reading import Reading, objects_of, read_rules
from scl_jax.inference.solver import Solver, load, shipped_for
from scl_jax.models.scl_objects.scenes import Scenes
from scl_jax.pages.panel_names import CONTEXTS
from scl_jax.pages.puzzle import INVERTED, Puzzle
from scl_jax.pages.puzzle_files import Source, name_of, open_puzzle
from scl_jax.pages.sheets.cleaning import zoomed
from scl_jax.pages.sheets.finding import Sheet
from scl_jax.storage.sources import DEFAULT

logger = logging.getLogger(__name__)

_OTHER_ZOOMS = (0.93, 1.06, 0.86)
_RETRIED = "The panels are hard to read: the answer and the rules agreed only at another zoom."
_REVERSED = "The files with letters were taken for the context, since only they follow rules."
_FEW_UNREAD = 0.25  # Of the context. The rules allow for so many misread panels.
_REMEMBERED = 4  # Models, with their compiled programs.


@dataclasses.dataclass(frozen=True)
class Answer:
    """What `solve` says of one puzzle.

    Attributes:
      panels: As the model got them.
      probabilities: The network's own.
      answer: The chosen candidate, counted from 0 in reading order.
      place: Its file, or its row and column among a picture's candidates. An array gives none.
      sure: False if any of the `warnings` is a reason to doubt the answer. Otherwise None for a
        model whose answers nothing can check.
      rules: Those that were read off the objects, if an explanation was asked for.
      against_runner_up: With them, a sentence on what is wrong with the second choice.
      explanation: How the model's own features share in its choice.
      sheet: Where the panels were found, if the puzzle was one picture.
    """

    file: str
    panels: UInt8[np.ndarray, "panel side side"] = dataclasses.field(repr=False)
    probabilities: Float[np.ndarray, " candidate"]
    answer: int
    place: str
    sure: bool | None
    warnings: list[str]
    rules: list[words.RuleText]
    against_runner_up: str
    explanation: Explanation | None = dataclasses.field(repr=False)
    sheet: Sheet | None = dataclasses.field(repr=False)

    @property
    def label(self) -> str:
        """The answer's place in reading order as a letter, whatever labels the picture has."""
        return words.label_of(self.answer)

    def to_json(self) -> dict[str, Any]:
        """Returns its row of `solve --json`."""
        row = {"file": self.file, "answer": self.answer, "label": self.label, "place": self.place}
        row |= {"sure": self.sure}
        row |= {"probabilities": self.probabilities.tolist(), "warnings": self.warnings}
        if self.explanation:
            row["rules"] = [rule._asdict() for rule in self.rules]
            row["against_runner_up"] = self.against_runner_up
            row["explanation"] = self.explanation.to_json()
        return row


def solve(
    puzzle: Source,
    model: str | os.PathLike[str] | Solver = DEFAULT,
    explain: bool = False,
    context: str | None = None,
) -> Answer:
    """Answers one puzzle, as the command `solve` does.

    Args:
      puzzle: The path of a picture, of a folder of panels or of an `.npz` file. Or else a
        picture as a Pillow image or an array, or the panels as an array (panel, side, side).
      model: What `--model` takes, or a solver from `load`.
      explain: Whether to name the rules.
      context: `numbers` or `letters`: which files are the context, in a folder that has both.
    """
    if context not in (None, *CONTEXTS):
        raise UserError(f"context must be {' or '.join(CONTEXTS)}, and not {context!r}.")
    examiner = _examiner_for(model)
    opened = open_puzzle(puzzle, examiner.wanted, context)
    return answer(examiner, opened, name_of(puzzle), explain)


def answer(examiner: Examiner, puzzle: Puzzle, name: str, is_explained: bool = False) -> Answer:
    """Answers a puzzle that has been read, and logs any warnings.

    Where panels were cut out, a doubt may come from the cut. Other cuts then get a try.
    """
    result = _attempt(examiner, puzzle, name, is_explained)
    if puzzle.reverse:
        result = _either(result, _attempt(examiner, puzzle.reverse, name, is_explained))
    is_hopeless = puzzle.has_hues or (puzzle.sheet and puzzle.sheet.doubts)  # At any zoom.
    if not (result.sure or is_hopeless) and examiner.wanted.is_raven:
        result = _retried(examiner, puzzle, name, is_explained) or result
    for warning in result.warnings:
        logger.warning("%s: %s", name, warning)
    return result


def _either(by_numbers: Answer, by_letters: Answer) -> Answer:
    """Where the names do not say which files are the context, only a sure answer can."""
    if by_numbers.sure and not by_letters.sure:
        return by_numbers
    if by_letters.sure and not by_numbers.sure:
        return dataclasses.replace(by_letters, warnings=[*by_letters.warnings, _REVERSED])
    raise UserError(
        f"In {by_numbers.file}, either the numbered or the lettered files may be the context.\n"
        "Say which, with --context=numbers or --context=letters."
    )


def _retried(examiner: Examiner, puzzle: Puzzle, name: str, is_explained: bool) -> Answer | None:
    if puzzle.sheet and (sheet := puzzle.sheet.swapped()):
        swapped = dataclasses.replace(puzzle, panels=sheet.panels, sheet=sheet, places=sheet.places)
        if (result := _attempt(examiner, swapped, name, is_explained)).sure:
            return result
    for zoom in _OTHER_ZOOMS if puzzle.is_cut else ():
        other = dataclasses.replace(puzzle, panels=zoomed(puzzle.panels, zoom))
        if (result := _attempt(examiner, other, name, is_explained)).sure:
            # One of several tries may pass by luck.
            return dataclasses.replace(result, sure=False, warnings=[*result.warnings, _RETRIED])
    return None


def _attempt(examiner: Examiner, puzzle: Puzzle, name: str, is_explained: bool) -> Answer:
    panels, remarks = examiner.solver.look_at(puzzle.panels)
    notes = [*puzzle.warnings, *(x for x in remarks if x == INVERTED)]
    against = [x for x in remarks if x != INVERTED] + _about_the_file(examiner.solver, puzzle, name)

    probabilities, scenes, why = examiner(panels, is_explained)
    if scenes is not None and puzzle.is_cut and (zoom := candidate_zoom(*objects_of(scenes))) != 1:
        panels = np.concatenate([panels[:CONTEXT], zoomed(panels[CONTEXT:], 1 / zoom)])
        probabilities, scenes, why = examiner(panels, is_explained)

    choice, reading = int(probabilities.argmax()), None
    if scenes is not None:
        reading, of_panels = _read(panels, scenes, choice, puzzle.has_hues)
        against = against or of_panels
    if scenes is not None and reading:
        favourite = choice
        # A borrowed reading only checks a model, whose own answer is what its user asks for.
        if examiner.finds_objects and reading.is_allowed.any() and not reading.is_allowed[choice]:
            choice = int(np.where(reading.is_allowed, probabilities, -1).argmax())
            reading = read_rules(scenes, choice)  # Of the laws that fit, it words the answer's.
            why = why and examiner.against_favourite(panels, why, choice)
        against += doubts.about_rules(reading, choice, favourite)
        against = against or doubts.about_shades(scenes, reading, choice)
        against = against or doubts.about_score(probabilities[choice])

    is_checked = bool(against) or reading is not None
    return Answer(
        file=name,
        panels=panels,
        probabilities=probabilities,
        answer=choice,
        place=puzzle.places[choice] if puzzle.places else "",
        sure=not against if is_checked else None,
        warnings=notes + against,
        rules=words.rule_texts(reading) if reading and why else [],
        against_runner_up=words.against(reading, why.runner_up) if reading and why else "",
        explanation=why,
        sheet=puzzle.sheet,
    )


def _read(
    panels: UInt8[np.ndarray, "panel side side"], scenes: Scenes, choice: int, has_hues: bool
) -> tuple[Reading | None, list[str]]:
    """Returns the rules, unless they would be made up, and any doubts about the panels."""
    if has_hues:
        return None, [doubts.HUES]
    is_unread = doubts.unread_panels(resize(panels, SIDE), scenes)
    against = doubts.about_panels(scenes, is_unread)
    if is_unread[:CONTEXT].mean() > _FEW_UNREAD:
        return None, against
    reading = read_rules(scenes, choice)
    return reading if reading.parts else None, against


def _about_the_file(solver: Solver, puzzle: Puzzle, name: str) -> list[str]:
    against = list(puzzle.sheet.doubts) if puzzle.sheet else []
    if solver.experience.is_foreign(puzzle.dataset):
        against.append(_foreign(name, puzzle.dataset, solver.experience.dataset))
    return against


def _examiner_for(model: str | os.PathLike[str] | Solver) -> Examiner:
    """Any name but the default is loaded anew at each call, since a file may change."""
    if model == DEFAULT:
        return default_examiner(True)
    return _examiner(model if isinstance(model, Solver) else load(model, brief=True))


@functools.lru_cache(_REMEMBERED)
def _examiner(solver: Solver) -> Examiner:
    if not solver.takes_panels:
        raise UserError("This model takes a text, not a puzzle. Call it with the text.")
    return Examiner(solver)


def _foreign(name: str, dataset: str, trained_on: str) -> str:
    """A user's own dataset may be made of such files, so for its weights this only warns."""
    cause = f"is of {dataset.upper()}, but the weights were trained on {trained_on.upper()}."
    if not (trained_on in DATASETS and DATASETS[trained_on].arrays):
        return f"This {cause}"
    cure = f"Train with --config=configs/{dataset}.py, and give that run as --model."
    if fitting := shipped_for(dataset):
        cure = f"Use --model={' or '.join(fitting)}."
    raise UserError(f"{name} {cause}\n{cure}")
