"""`solve` and `draw`: from a picture, a folder or an array, through a reasoner, to a result."""

import dataclasses
import functools
import logging
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import TypeVar

import numpy as np
import threadpoolctl
from jaxtyping import UInt8

from scl_jax.core.errors import UserError
from scl_jax.core.puzzle import (
    NEEDS_DRAWING,
    Doubt,
    Purpose,
    Puzzle,
)
from scl_jax.core.workers import parallel_map, worker_count
from scl_jax.inference.answer import Answer, Failure
from scl_jax.inference.drawing import CannotDraw, Drawing, drawing_of
from scl_jax.inference.open.reasoner import OpenReasoner, with_views
from scl_jax.inference.raven.reasoner import RavenReasoner, learned_raven
from scl_jax.inference.reasoners import (
    REASONERS,
    ModelReasoner,
    Reasoner,
    Reasoning,
)
from scl_jax.inference.solver import Solver, default_solver, load
from scl_jax.pages.panel_names import CONTEXTS
from scl_jax.pages.puzzle_files import Form, Source, open_puzzles, try_to_open
from scl_jax.storage.weights import DEFAULT, OPEN

logger = logging.getLogger(__name__)

_REVERSED = "The files with letters were taken for the context, since only they follow rules."
_REMEMBERED = 6  # The solvers whose reasoners are kept.
_PICTURES_FOR_A_WORKER = 10  # Fewer take less time to read than it takes to start.
_MANY_ARRAYS = 100  # From so many folders and arrays on, workers find their views too.
_AHEAD = 120  # So many pictures can be read while the models compile.

Reasoners = Mapping[str, Reasoner]  # By name, in the order in which they are asked.
Result = TypeVar("Result", Answer, Drawing)


def solve(
    puzzle: Source,
    model: str | os.PathLike[str] | Solver | None = None,
    explain: bool = False,
    context: str | None = None,
) -> Answer:
    """Answers one puzzle, as the command `solve` does.

    Args:
      puzzle: The path of a picture, of a folder of panels or of an `.npz` file. Or else a
        picture as a Pillow image or an array, or the panels as an array (panel, side, side).
      model: What `--model` takes, or a solver from `load`. Without it, the first registered
        reasoner that accepts the puzzle answers, or else `general` or `open`, whichever suits it.
      explain: Whether to name the rules.
      context: `numbers` or `letters`: which files are the context, in a folder that has both.
    """
    _check_context(context)
    return solve_with(reasoners_for(model), puzzle, explain, context)


def solve_all(
    page: Source, model: str | os.PathLike[str] | Solver | None = None, explain: bool = False
) -> list[Answer]:
    """Answers every puzzle of a picture, in reading order. It takes what `solve` takes."""
    reasoners = reasoners_for(model)
    return [best_answer(reasoners, x, explain) for x in open_puzzles(page, forms_of(reasoners))]


def draw(
    puzzle: Source, model: str | os.PathLike[str] | Solver | None = None, context: str | None = None
) -> UInt8[np.ndarray, "side side 3"]:
    """Draws the missing panel from the context alone, and logs any doubts.

    Args:
      puzzle: What `solve` takes, with or without candidates. An array of eight or three panels is
        the context of a 3 x 3 or a 2 x 2 matrix.
      model: As for `solve`.
      context: Likewise.
    """
    first, *others = draw_all(puzzle, model, context)
    if others:
        raise UserError(f"{first.file} holds {1 + len(others)} puzzles. draw_all draws for each.")
    return first.panel


def draw_all(
    page: Source, model: str | os.PathLike[str] | Solver | None = None, context: str | None = None
) -> list[Drawing]:
    """Returns a `Drawing` with its doubts for each puzzle. It takes what `draw` takes."""
    _check_context(context)
    reasoners, drawings = reasoners_for(model), []
    for puzzle in open_puzzles(page, forms_of(reasoners), context, Purpose.DRAW):
        drawing = drawing_of(reasoners, puzzle)
        if puzzle.reverse and puzzle.is_ambiguous:
            drawing = _either(drawing, drawing_of(reasoners, puzzle.reverse))
        drawings.append(_logged(drawing))
    return drawings


def _check_context(context: str | None) -> None:
    if context not in (None, *CONTEXTS):
        raise UserError(f"context must be {' or '.join(CONTEXTS)}, and not {context!r}.")


def solve_with(
    reasoners: Reasoners, puzzle: Source, explain: bool = False, context: str | None = None
) -> Answer:
    """Does what `solve` does, with reasoners that are already loaded."""
    first, *others = open_puzzles(puzzle, forms_of(reasoners), context)
    if others:
        raise UserError(f"{first.name} holds {1 + len(others)} puzzles. solve_all answers each.")
    return best_answer(reasoners, first, explain)


def solve_files(
    reasoners: Reasoners,
    names: Sequence[str],
    explain: bool = False,
    context: str | None = None,
    purpose: Purpose = Purpose.ANSWER,
) -> Iterator[Answer | Drawing | Failure]:
    """Yields a result for each puzzle, in order. An unreadable file costs only its own answers."""
    arrays = sum(name.lower().endswith(".npz") for name in names)
    folders = sum(map(os.path.isdir, names))
    read = functools.partial(
        try_to_open, forms=forms_of(reasoners), context=context, purpose=purpose
    )
    jobs = len(names) - arrays
    needs_views = any(isinstance(x, OpenReasoner) for x in reasoners.values())
    if needs_views and arrays + folders >= _MANY_ARRAYS:
        read, jobs = functools.partial(with_views, read), len(names)
    workers = worker_count(0, jobs // _PICTURES_FOR_A_WORKER)
    ahead = 2 if folders else 2 + _AHEAD // workers  # A folder may take a hundred megabytes.
    files = parallel_map(read, names, workers, ahead=ahead)
    # Between our small products, idle threads of BLAS would spin on the workers' cores.
    with threadpoolctl.threadpool_limits(1, "blas"):
        for name, puzzles in zip(names, files, strict=True):
            try:
                if isinstance(puzzles, str):
                    raise UserError(puzzles)
                for puzzle in puzzles:
                    yield result_for(reasoners, puzzle, explain, purpose)
            except UserError as error:
                logger.error("Error: %s", error)
                yield Failure(name, str(error))


def reasoners_for(model: str | os.PathLike[str] | Solver | None, brief: bool = True) -> Reasoners:
    """Returns the reasoners that `solve` may use for its `model`.

    Any weights but `general` and `open` are loaded anew at each call, since a file may change.
    """
    if model is None:
        reasoners = dict(reversed(REASONERS.items()))
        for name in (DEFAULT, OPEN):
            reasoners.setdefault(name, _reasoner_of(default_solver(brief, name)))
        return reasoners
    if isinstance(model, str) and model in REASONERS:
        return {model: REASONERS[model]}
    if not isinstance(model, Solver):
        model = default_solver(brief, model) if model in (DEFAULT, OPEN) else load(model, brief)
    return {model.name: _reasoner_of(model)}


@functools.lru_cache(_REMEMBERED)
def _reasoner_of(solver: Solver) -> Reasoner:
    if solver.any_geometry:
        return OpenReasoner(solver)
    return RavenReasoner(solver) if learned_raven(solver) else ModelReasoner(solver)


def forms_of(reasoners: Reasoners) -> list[Form]:
    """Returns the forms of puzzle that any of them can take."""
    forms = (Form(own, x.scores_alone) for x in reasoners.values() for own in x.geometries)
    return list(dict.fromkeys(forms))


def result_for(
    reasoners: Reasoners, puzzle: Puzzle, explain: bool, purpose: Purpose
) -> Answer | Drawing:
    """Answers a puzzle, and draws as its purpose says. Without candidates, it only draws.

    Only to `DRAW` is it an error if no reasoner can.
    """
    if not puzzle.geometry.candidates:
        return _logged(drawing_of(reasoners, puzzle))
    answer, puzzle = _best_reading(reasoners, puzzle, explain)
    _logged(answer)
    if purpose is Purpose.ANSWER:
        return answer
    try:
        return dataclasses.replace(answer, drawing=drawing_of(reasoners, puzzle))
    except CannotDraw:
        if purpose is Purpose.DRAW:
            raise
        return answer


def best_answer(reasoners: Reasoners, puzzle: Puzzle, explain: bool) -> Answer:
    """Answers a puzzle, or its reverse where that may be meant, and logs any warnings."""
    return _logged(_best_reading(reasoners, puzzle, explain)[0])


def _best_reading(reasoners: Reasoners, puzzle: Puzzle, explain: bool) -> tuple[Answer, Puzzle]:
    result = ask(reasoners, puzzle, explain)
    if puzzle.reverse and puzzle.is_ambiguous:
        chosen = _either(result, ask(reasoners, puzzle.reverse, explain))
        return chosen, puzzle if chosen is result else puzzle.reverse
    if puzzle.reverse and result.doubts and not puzzle.doubts:
        reverse = ask(reasoners, puzzle.reverse, explain)
        if reverse.sure:
            return reverse, puzzle.reverse
    return result, puzzle


def _logged(result: Result) -> Result:
    for warning in result.warnings:
        logger.warning("%s: %s", result.title, warning)
    return result


def _either(by_numbers: Result, by_letters: Result) -> Result:
    """Where the names do not say which files are the context, only a sure answer can."""
    if by_numbers.sure and not by_letters.sure:
        return by_numbers
    if by_letters.sure and not by_numbers.sure:
        return dataclasses.replace(by_letters, notes=[*by_letters.notes, _REVERSED])
    raise UserError(
        f"In {by_numbers.file}, either the numbered or the lettered files may be the context.\n"
        "Say which, with --context=numbers or --context=letters."
    )


def _reasoning(reasoners: Reasoners, puzzle: Puzzle, explain: bool) -> tuple[str, Reasoning, bool]:
    """Asks those that accept a puzzle, until one finds it to be of its kind.

    If none accepts it, one that can take it at all answers. Whether one did is returned too.
    """
    if not puzzle.geometry.candidates:
        raise UserError(f"{puzzle.name} has no candidates. {NEEDS_DRAWING}.")
    able = [
        name
        for name, reasoner in reasoners.items()
        if any(form.fits(puzzle.geometry) for form in forms_of({name: reasoner}))
    ]
    if not able:
        raise UserError(
            f"{puzzle.name} is {puzzle.geometry}, which {' or '.join(reasoners)} cannot take."
        )
    found: tuple[str, Reasoning] | None = None
    for name in filter(lambda x: reasoners[x].accepts(puzzle), able):
        reasoning = reasoners[name].reason(puzzle, explain)
        if found is None or found[1].is_other_kind or not reasoning.doubts:
            found = name, reasoning
        if found[1].is_other_kind is False:
            break
    if found:
        return *found, True
    name = DEFAULT if DEFAULT in able else able[-1]
    return name, reasoners[name].reason(puzzle, explain), False


def ask(reasoners: Reasoners, puzzle: Puzzle, explain: bool) -> Answer:
    """Answers a puzzle that is already read, just as it is."""
    name, reasoning, is_accepted = _reasoning(reasoners, puzzle, explain)
    puzzle = reasoning.puzzle or puzzle
    probabilities = np.asarray(reasoning.probabilities)
    if probabilities.shape != (puzzle.geometry.candidates,):
        raise UserError(
            f"{puzzle.name} has {puzzle.geometry.candidates} candidates, but the probabilities "
            f"of {name} have the shape {probabilities.shape}."
        )
    answer = int(probabilities.argmax() if reasoning.answer is None else reasoning.answer)

    doubts = list(dict.fromkeys([*reasoning.doubts, *puzzle.doubts]))
    if not doubts and not is_accepted:
        doubts = [Doubt("other_kind", f"The puzzle is not of the kind that {name} is made for.")]
    can_tell = bool(doubts) or reasoning.is_checked
    return Answer(
        file=puzzle.name,
        model=name,
        geometry=puzzle.geometry,
        panels=puzzle.panels if reasoning.panels is None else reasoning.panels,
        probabilities=probabilities,
        answer=answer,
        place=puzzle.places[answer] if puzzle.places else "",
        labels=puzzle.labels,
        sure=not doubts if can_tell else None,
        notes=puzzle.warnings,
        doubts=doubts,
        sheet=puzzle.sheet,
        is_explained=explain,
        rules=list(reasoning.rules) if explain else [],
        expected=list(reasoning.expected) if explain else [],
        marks=list(reasoning.marks) if explain else [],
        against_runner_up=reasoning.against_runner_up if explain else "",
        explanation=reasoning.explanation if explain else None,
    )
