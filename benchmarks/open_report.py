"""Measures `solve` on matrices of any figures: its doubts, its words and its speed.

    python benchmarks/open_report.py doubt --source=tests-for-people
    python benchmarks/open_report.py words --matrix=2x2
    python benchmarks/open_report.py calibrate
    python benchmarks/open_report.py speed
    python benchmarks/open_report.py ablation --source=tests-for-people --runs runs/a runs/b

A source is a folder as `scl-jax score` takes it, and all other items are generated. `calibrate`
shows what other limits for `sure` would give. The exit status is 1 if a target is missed.
"""

import argparse
import dataclasses
import itertools
import logging
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from unittest import mock

import numpy as np
from scipy import ndimage
from solving import command, met, model_flag

import scl_jax
from data_builders.figures import FiguresGenerator, draw
from data_builders.figures.drawing import Canvas
from data_builders.figures.item import Item, Wear
from data_builders.figures.labels import readings_of
from data_builders.figures.loose import LooseGenerator
from scl_jax.analysis.scoring import find_sets, read_set
from scl_jax.core.examples import ABSENT, split_of
from scl_jax.core.panels import converted
from scl_jax.core.puzzle import Puzzle
from scl_jax.inference.answering import ask, reasoners_for
from scl_jax.inference.open import reasoner
from scl_jax.inference.open.reading import Claim, Reading
from scl_jax.models.scl_open.views import find_views

_ON_THE_LAYER = 0.5  # So much of what a rule marks must lie on a layer that follows it.
# A sentence on the first topic is true of a change in these attributes too.
_ALSO_SAID_OF = {
    "angle": ("mirroring", "flipping"),
    "count": ("presence", "parts"),
    "shade": ("filling",),
}


def items(generator: FiguresGenerator, split: str, count: int) -> Iterator[Item]:
    """Yields the first items of a split."""
    numbers = (k for k in itertools.count() if split_of(k) == split)
    return map(generator.item, itertools.islice(numbers, count))


def puzzle_of(item: Item) -> Puzzle:
    """Returns an item as `solve` takes it."""
    panels = draw(item)
    return Puzzle("item", item.geometry, panels, converted(panels, colour=False))


def without(puzzle: Puzzle, candidate: int) -> Puzzle:
    """Returns a puzzle less one candidate."""
    geometry = dataclasses.replace(puzzle.geometry, candidates=puzzle.geometry.candidates - 1)
    forms = (np.delete(x, geometry.context + candidate, 0) for x in (puzzle.panels, puzzle.greys))
    return Puzzle(puzzle.name, geometry, *forms)


def doubt(flags: argparse.Namespace) -> bool:
    """How often `solve` is sure, over all the sets together."""
    reasoners, rows = reasoners_for(flags.model, brief=False), []
    for path in find_sets(flags.source):
        own = read_set(path, path.parent.name)
        for puzzle, target in zip(own.puzzles(), own.target, strict=True):
            whole, spoiled = (ask(reasoners, x, False) for x in (puzzle, without(puzzle, target)))
            rows.append((bool(whole.sure), whole.answer == target, bool(spoiled.sure)))
    is_sure, is_right, is_fooled = np.array(rows).T
    print(
        f"{len(rows):,} items, {is_sure.sum():,} sure, {(is_sure & ~is_right).sum()} of those wrong"
    )
    results = [met("sure", is_sure.mean(), 0.6), met("then right", is_right[is_sure].mean(), 0.98)]
    return met("sure with the right answer removed", is_fooled.mean(), most=0.1) and all(results)


def calibrate(flags: argparse.Namespace) -> bool:
    """A third of the validation items are loose ones, of which some have no fair answer."""
    model = reasoner.OpenReasoner(scl_jax.load(flags.model or "open"))
    generators = (
        FiguresGenerator(flags.seed),
        FiguresGenerator(flags.seed + 1, distractors="people"),
    )
    cases = []
    for generator in (*generators, LooseGenerator(flags.seed + 2)):
        for item in items(generator, "val", flags.count // 3):
            weighing = model.read(puzzle_of(item)).weighing
            cases.append((weighing.scores, weighing.none, item.target))
    is_right = np.array([scores.argmax() == target for scores, _, target in cases])
    for probability, fit in itertools.product(
        (0.7, 0.8, 0.9, 0.95), (0.3, 0.4, 0.5, 0.6, 0.7, 0.8)
    ):
        with mock.patch.multiple(reasoner, LEAST_PROBABILITY=probability, LEAST_FIT=fit):
            is_sure = np.array([not any(reasoner.doubts(x, none)) for x, none, _ in cases])
            fooled = [not any(reasoner.doubts(np.delete(x, k), none)) for x, none, k in cases]
        print(
            f"probability {probability}, fit {fit}: sure {is_sure.mean():.1%}, then right "
            f"{is_right[is_sure].mean():.1%}, sure without the answer {np.mean(fooled):.1%}"
        )
    return True


def layer_pixels(item: Item, layer: int) -> np.ndarray:
    """Returns where a layer's figures lie in each cell, with all that they enclose."""
    canvas = Canvas(dataclasses.replace(item, guides=None, wear=Wear()), 64)
    is_own = np.array([x.layer == layer for x in item.variables])
    cells = np.where(is_own[None], item.levels[: item.geometry.context], ABSENT)
    inks = (canvas.pixels(levels).min(axis=-1) < 245 for levels in cells.tolist())
    return np.array([ndimage.binary_fill_holes(ndimage.binary_dilation(x)) for x in inks])


def variable_of(claim: Claim, reading: Reading, item: Item) -> int | None:
    """Returns a variable of which a named rule is true, in its attribute, direction and angle."""
    marked = reading.masks[claim.view, : item.geometry.context]
    for index, variable in enumerate(item.variables):
        is_it = variable.rule is not None and variable.attribute.name == claim.topic
        if not is_it or (claim.rule, claim.direction) not in readings_of(item, index):
            continue
        if claim.topic == "angle" and claim.degrees:
            step = {"rows": 1, "columns": item.geometry.columns}.get(claim.direction, 0)
            first, second = (variable.value(x) for x in item.matrix(index)[[0, step]])
            period = len(variable.values) * variable.values[1]
            if (second - first - claim.degrees) % period:
                continue
        if layer_pixels(item, variable.layer)[marked].mean() >= _ON_THE_LAYER:
            return index
    return None


def is_true_fault(claim: Claim, reading: Reading, item: Item, candidate: int) -> bool:
    """Returns whether a candidate differs from the answer in what is held against it."""
    own, answer = (item.levels[item.geometry.context + k] for k in (candidate, reading.answer))
    names = {
        x.attribute.name for x, a, b in zip(item.variables, own, answer, strict=True) if a != b
    }
    return bool(names & {claim.topic, *_ALSO_SAID_OF.get(claim.topic, ())})


def words(flags: argparse.Namespace) -> bool:
    """A rule that is named a second time counts as wrong."""
    model = reasoner.OpenReasoner(scl_jax.load(flags.model or "open"))
    generator, faults = FiguresGenerator(flags.seed, matrix=flags.matrix), []
    named = right = ruled = 0
    for item in items(generator, flags.split, flags.count):
        reading = model.read(puzzle_of(item))
        rules = reading.rules()
        named += len(rules)
        right += len({variable_of(claim, reading, item) for claim in rules} - {None})
        ruled += sum(x.rule is not None for x in item.variables)
        if (objection := reading.objection(rules)) and objection.topic:
            faults.append(is_true_fault(objection, reading, item, reading.runner_up))
    print(f"{right:,} of the items' {ruled:,} rules are named: {right / ruled:.1%}")
    print(f"{len(faults):,} runners-up get a fault by name, and {np.mean(faults):.1%} have it")
    return met(f"right, of {named:,} named rules", right / named, least=0.9)


def speed(flags: argparse.Namespace) -> bool:
    """Both figures include starting Python and compiling."""
    with tempfile.TemporaryDirectory() as folder:
        names = [f"{folder}/{k}.npz" for k in range(flags.count)]
        generated = items(FiguresGenerator(flags.seed), flags.split, flags.count)
        for name, item in zip(names, generated, strict=True):
            np.savez(name, image=draw(item))
        options = model_flag(flags)
        print(f"seconds for one puzzle: {command(names[:1], '--explain', *options)[1]:.1f}")
        rate = len(names) / command(names, *options)[1]
    return met(f"puzzles a second, of {len(names):,}", rate, least=10, form=".1f")


def ablation(flags: argparse.Namespace) -> bool:
    """Scores several runs, which share the work of finding each item's views."""
    solvers = [scl_jax.load(run) for run in flags.runs]
    tests = {}
    for matrix, candidates in (("3x3", 8), ("2x2", 6)):
        generator = FiguresGenerator(flags.seed, matrix=matrix, candidates=candidates)
        own = items(generator, flags.split, flags.count)
        tests[generator.describe()] = ((puzzle_of(x), x.target) for x in own)
    for path in find_sets(flags.source):
        given = read_set(path, path.parent.name)
        tests[given.name] = zip(given.puzzles(), given.target, strict=True)
    print(*flags.runs)
    for name, cases in tests.items():
        marks = []
        for puzzle, target in cases:
            views = find_views(puzzle.panels, puzzle.geometry.context)
            marks.append(
                [x.weigh(views, puzzle.geometry).scores.argmax() == target for x in solvers]
            )
        print(
            *(f"{x:.1%}" for x in np.mean(marks, axis=0)), f"of {len(marks):,}: {name}", flush=True
        )
    return True


def main() -> int:
    """Runs one task."""
    tasks = {task.__name__: task for task in (doubt, calibrate, words, speed, ablation)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=tasks)
    parser.add_argument("--source", type=Path, help="a folder of tests for people")
    parser.add_argument("--model", help="default: as solve chooses, or else open")
    parser.add_argument("--runs", nargs="+", default=["open"], help="weights for the ablation")
    parser.add_argument("--count", type=int, default=600, help="of generated items")
    parser.add_argument("--matrix", default="3x3")
    parser.add_argument("--split", default="test", choices=("val", "test"))
    parser.add_argument("--seed", type=int, default=0)
    flags = parser.parse_args()
    logging.getLogger("scl_jax").setLevel(logging.ERROR)
    return 0 if tasks[flags.task](flags) else 1


if __name__ == "__main__":
    sys.exit(main())
