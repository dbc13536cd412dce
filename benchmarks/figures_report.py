"""The dataset `figures`: its speed, its fairness, and what its candidates give away.

    python benchmarks/figures_report.py speed
    python benchmarks/figures_report.py fairness --matrix=2x2 --candidates=6
    python benchmarks/figures_report.py shortcuts
    python benchmarks/figures_report.py gallery

The exit status is 1 if a target is missed. `gallery` draws the manual's picture again.
"""

import argparse
import collections
import functools
import io
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from measure import measure
from PIL import Image

from data_builders.figures import FiguresGenerator, check, draw
from scl_jax.analysis.shortcuts import expected_scores
from scl_jax.core.puzzle import label_of
from scl_jax.core.workers import parallel_map, worker_count
from scl_jax.data.pictures import draw_sheet

LEAST_RATE = 150  # Items a second, at side 128 on two cores.
MOST_GROWTH = 1.1  # Of the memory, for five times the items.
MOST_SHORTCUT = 0.03

GALLERY = Path(__file__).parents[1] / "docs" / "figures.png"
_JOB_SIZE = 100


def speed(flags: argparse.Namespace) -> bool:
    """Times `prepare` from start to end, for a fifth of the items and for all of them."""
    peaks = []
    for count in (flags.items // 5, flags.items):
        with tempfile.TemporaryDirectory() as folder:
            data = {"dir": folder, "problems_per_layout": count}
            settings = [f"--config.data.{name}={value}" for name, value in data.items()]
            command = [sys.executable, "-m", "scl_jax.main", "prepare", "--config=figures.py"]
            found = measure([*command, *settings])
        if found.status:
            return False
        rate = count / found.seconds
        peaks.append(found.gigabytes)
        print(f"{count:,} items: {rate:.0f} a second, {found.gigabytes:.2f} GB at most")
    return rate >= LEAST_RATE and peaks[1] <= MOST_GROWTH * peaks[0]


def _flaws(generator: FiguresGenerator, numbers: range) -> list[str]:
    verdicts = {number: check(generator.item(number)) for number in numbers}
    return [f"Item {k}: {x.flaws[-1].text}" for k, x in verdicts.items() if not x.is_sound]


def fairness(flags: argparse.Namespace) -> bool:
    """Runs the checker on every item."""
    flawed = [line for lines in _over_items(_flaws, flags) for line in lines]
    print(*flawed, f"{len(flawed):,} of {flags.items:,} items have a flaw.", sep="\n")
    return not flawed


def _guesses(generator: FiguresGenerator, numbers: range) -> list[dict[str, float]]:
    guesses = []
    for item in map(generator.item, numbers):
        example = {"panels": draw(item), "target": item.target}
        levels = item.levels[item.geometry.context :].tolist()
        guesses.append(expected_scores(example, item.geometry, levels))
    return guesses


def shortcuts(flags: argparse.Namespace) -> bool:
    """Scores `inspect`'s guessers. `typical_pixels` takes the candidate nearest to the others."""
    scores = collections.defaultdict(list)
    for guesses in _over_items(_guesses, flags):
        for name in guesses[0]:
            scores[name] += [guess[name] for guess in guesses]
    chance = 1 / flags.candidates
    for name, own in scores.items():
        print(f"{name}: {np.mean(own):.1%}, where chance is {chance:.1%}")
    return all(abs(np.mean(own) - chance) <= MOST_SHORTCUT for own in scores.values())


def _over_items(
    function: Callable[..., list[Any]], flags: argparse.Namespace
) -> Iterator[list[Any]]:
    shape = {"matrix": flags.matrix, "candidates": flags.candidates}
    generator = FiguresGenerator(flags.seed, distractors=flags.distractors.split(","), **shape)
    print(generator.describe())
    jobs = [range(flags.items)[k : k + _JOB_SIZE] for k in range(0, flags.items, _JOB_SIZE)]
    return parallel_map(functools.partial(function, generator), jobs, worker_count(0, len(jobs)))


def gallery(flags: argparse.Namespace) -> bool:
    """Draws the first eight 3 x 3 items and the first four 2 x 2 ones, and prints their answers."""
    rows, answers = [], []
    for matrix, numbers in (("3x3", range(4)), ("3x3", range(4, 8)), ("2x2", range(8, 12))):
        generator = FiguresGenerator(flags.seed, matrix=matrix, candidates=4, wear=False)
        items = [generator.item(number) for number in numbers]
        sheets = [Image.open(io.BytesIO(draw_sheet(draw(x, 96), x.geometry))) for x in items]
        rows.append(np.hstack(sheets))
        answers += [label_of(item.target) for item in items]
    Image.fromarray(np.vstack(rows)).quantize(256).save(GALLERY, optimize=True)
    print(*answers)
    return True


def main() -> None:
    """Runs one of the measurements."""
    parts = {part.__name__: part for part in (speed, fairness, shortcuts, gallery)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("--items", type=int, default=10_000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--matrix", default="3x3")
    parser.add_argument("--candidates", type=int, default=8)
    parser.add_argument("--distractors", default="balanced")
    flags = parser.parse_args()
    sys.exit(not parts[flags.part](flags))


if __name__ == "__main__":
    main()
