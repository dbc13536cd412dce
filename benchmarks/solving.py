"""Measures `solve`: on pictures, on naming the rules, on knowing when it is not sure, and in time.

    python benchmarks/solving.py pictures --source=i-raven.tar.xz

Without `--source`, it takes generated validation problems, which are the ones to develop on.
`calibrate` shows what other limits for `sure` would give. The exit status is 1 if a target is
missed. Without `--model`, `solve` chooses the weights for each puzzle.
"""

import argparse
import collections
import functools
import io
import itertools
import json
import logging
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from random import Random
from unittest import mock

import numpy as np
from PIL import Image
from sheet_styles import Sheet, draw_sheet

import scl_jax
from data_builders.pgm import drawing as pgm_drawing
from data_builders.pgm.generator import PgmGenerator
from data_builders.raven import npz, xml
from data_builders.raven.generator import RavenGenerator
from data_builders.raven.layouts import LAYOUTS
from data_builders.raven.problem import Problem
from data_builders.raven.scenes import ATTRIBUTES
from scl_jax.core.examples import split_of
from scl_jax.core.geometry import CONTEXT, STANDARD
from scl_jax.core.ink import MID_GREY
from scl_jax.data import pictures as own_sheets
from scl_jax.data.mesh import shows_mesh
from scl_jax.files import archives
from scl_jax.inference.answering import reasoners_for, solve_with
from scl_jax.inference.raven import doubts

Case = tuple[Problem, np.ndarray]

CLEAN = "clean"
_COUNTS = {"pictures": 500, "speed": 300}  # The other tasks take up to 1,400 problems.
_LIMITS = {"LEAST_LEAD": (0.5, 1, 2, 4), "MOST_UNEXPLAINED": (0.01, 0.04, 0.16)}
_COLD_STARTS = 5


def cases(source: Path | None, count: int, seed: int) -> list[Case]:
    """Returns problems with their panels, drawn at random from a source or else generated."""
    if source is None:
        generator = RavenGenerator(seed)
        numbers = (k for k in itertools.count() if split_of(k) == "val")
        pairs = itertools.islice(((x, k) for k in numbers for x in LAYOUTS), count)
        problems = ((generator.problem(layout, k), k) for layout, k in pairs)
        return [(problem, generator.panels(problem, k)) for problem, k in problems]
    files = {member.name: member.data for member in archives.members(source)}
    names = sorted(name for name in files if name.endswith(".xml"))
    found = []
    for name in Random(seed).sample(names, min(count, len(names))):
        example = npz.read_problem(files[name.removesuffix(".xml") + ".npz"])
        found.append((xml.read_problem(files[name], example["target"]), example["panels"]))
    return found


def met(name: str, value: float, least: float = 0, most: float = np.inf, form: str = ".1%") -> bool:
    """Prints a figure beside its target."""
    verdict = "met" if least <= value <= most else "MISSED"
    print(f"{name}: {value:{form}} (target {least or most:{form}}, {verdict})")
    return verdict == "met"


def write_sheets(problems: list[Case], seed: int, folder: str) -> dict[str, Sheet]:
    """Writes a picture of each problem, in a style of its own."""
    sheets = {}
    for index, (problem, panels) in enumerate(problems):
        sheet = draw_sheet(panels, problem.target, Random(f"style/{seed}/{index}"))
        name = f"{folder}/{index}{sheet.suffix}"
        Path(name).write_bytes(sheet.data)
        sheets[name] = sheet
    return sheets


def command(names: list[str], *flags: str) -> tuple[list[dict], float]:
    """Runs `solve` as on a new machine, with nothing compiled. Returns its rows and its seconds."""
    with tempfile.TemporaryDirectory() as cache:
        words = [sys.executable, "-m", "scl_jax.main", "solve", "--json", *flags, *names]
        start = time.perf_counter()
        done = subprocess.run(
            words, capture_output=True, env=os.environ | {"XDG_CACHE_HOME": cache}
        )
        return json.loads(done.stdout), time.perf_counter() - start


def model_flag(flags: argparse.Namespace) -> list[str]:
    """Returns what to pass on to `solve`."""
    return [f"--model={flags.model}"] if flags.model else []


def solver_of(flags: argparse.Namespace) -> Callable[..., scl_jax.Answer]:
    """Returns `solve` with its weights compiled for many puzzles."""
    return functools.partial(solve_with, reasoners_for(flags.model, brief=False))


def pictures(problems: list[Case], flags: argparse.Namespace) -> bool:
    """A refusal counts as wrong, and so does another count of candidates."""
    with tempfile.TemporaryDirectory() as folder:
        sheets = write_sheets(problems, flags.seed, folder)
        rows, _ = command(list(sheets), *model_flag(flags))
    groups = collections.defaultdict(list)
    for row, sheet, (problem, _) in zip(rows, sheets.values(), problems, strict=True):
        is_whole = len(row.get("probabilities", ())) == len(sheet.shown)
        is_right = is_whole and sheet.shown[row["answer"]] == problem.target
        kind = "refused" if "error" in row else "sure" if row["sure"] else "not sure"
        frames = "with frames" if sheet.has_frames else "without frames"
        size = "panels under 80 pixels" if sheet.smallest_side < 80 else "larger panels"
        for name in ("all", kind, frames, size):
            groups[name].append(is_right)
    for name, results in sorted(groups.items()):
        print(f"{name}: {sum(results)} right of {len(results)}")
    has_mesh = all(shows_mesh(panels, MID_GREY).any() for _, panels in problems[:3])
    return met("accuracy", np.mean(groups["all"]), least=0.95 if has_mesh else 0.97)


def plain(problems: list[Case], flags: argparse.Namespace) -> bool:
    """The pictures are those of `generate --format=pictures`."""
    solve, verdicts = solver_of(flags), []
    for problem, panels in problems:
        picture = Image.open(io.BytesIO(own_sheets.draw_sheet(panels, STANDARD)))
        if (answer := solve(picture)).sure:
            verdicts.append(answer.answer == problem.target)
    print(f"sure of {len(verdicts):,} of {len(problems):,}, and then right {sum(verdicts):,} times")
    return met("sure", len(verdicts) / len(problems), least=0.97)


def rules(problems: list[Case], flags: argparse.Namespace) -> bool:
    """Each rule that a problem states must be named for the same part and attribute."""
    solve, results = solver_of(flags), collections.defaultdict(list)
    for problem, panels in problems:
        named = {x[:2]: x.rule for x in solve(panels, explain=True).rules}
        for part, stated in enumerate(problem.rules):
            for attribute, rule in stated.items():
                results[attribute].append(named.get((part, attribute)) == rule)
    verdicts = [
        met(f"{x}, {len(results[x]):,} rules", np.mean(results[x]), 0.95) for x in ATTRIBUTES
    ]
    return all(verdicts)


def spoiled(problems: list[Case], seed: int) -> Iterator[tuple[str, np.ndarray, int | None]]:
    """Yields each problem with its answer, then in forms that have none, and then one of PGM."""
    rng = Random(seed)
    for number, (problem, panels) in enumerate(problems):
        candidates = panels[CONTEXT:]
        yield CLEAN, panels, problem.target
        yield "the right answer removed", np.delete(panels, CONTEXT + problem.target, 0), None
        peers = [x for other, x in problems if other.layout == problem.layout and x is not panels]
        unrelated = [rng.choice(peers)[rng.randrange(CONTEXT)] for _ in range(CONTEXT)]
        yield "unrelated panels of its layout", np.concatenate([unrelated, candidates]), None
        yield "a blank context", np.concatenate([panels[:CONTEXT] | 255, candidates]), None
        other = PgmGenerator(seed).problem(number)
        yield "a wrong answer in PGM's style", pgm_drawing.draw(other.scenes), other.target


def sureness(problems: list[Case], flags: argparse.Namespace) -> dict:
    """Returns how often it is sure of each kind, and how often it is then right."""
    solve, results = solver_of(flags), collections.defaultdict(list)
    for kind, panels, target in spoiled(problems, flags.seed):
        answer = solve(panels)
        if kind == CLEAN:
            results["right"].append(answer.answer == target)
        results[kind].append(answer.sure and (kind == CLEAN or answer.answer != target))
        if kind == CLEAN and answer.sure:
            results["right when sure"].append(answer.answer == target)
    return {kind: float(np.mean(own)) for kind, own in results.items()}


def doubt(problems: list[Case], flags: argparse.Namespace) -> bool:
    """The panels are given as arrays, so no file's name or labels can help."""
    shares = sureness(problems, flags)
    print(f"{len(problems):,} problems of each kind")
    results = [met("sure of clean problems", shares.pop(CLEAN), least=0.9)]
    results.append(met("right answers to them", shares.pop("right"), 0.99, form=".2%"))
    results.append(met("right when sure", shares.pop("right when sure"), 0.995, form=".2%"))
    return all(results + [met(f"sure of {kind}", x, most=0.1) for kind, x in shares.items()])


def calibrate(problems: list[Case], flags: argparse.Namespace) -> bool:
    """Changes one limit at a time."""
    for name, values in _LIMITS.items():
        for value in values:
            with mock.patch.object(doubts, name, value):
                shares = sureness(problems, flags)
            print(f"{name} = {value}:", ", ".join(f"{k} {x:.2%}" for k, x in shares.items()))
    return True


def speed(problems: list[Case], flags: argparse.Namespace) -> bool:
    """Both figures include starting Python and compiling."""
    with tempfile.TemporaryDirectory() as folder:
        names = list(write_sheets(problems, flags.seed, folder))
        options = *model_flag(flags), "--explain"
        alone = [command([name], *options)[1] for name in names[:_COLD_STARTS]]
        rate = len(names) / command(names, *options)[1]
    print("seconds for single pictures:", *(f"{x:.1f}" for x in alone))
    is_prompt = met(
        f"seconds for one picture, the worst of {len(alone)}", max(alone), most=5, form=".1f"
    )
    return met(f"pictures a second, of {len(names)}", rate, least=10, form=".1f") and is_prompt


def main() -> int:
    """Runs one task."""
    tasks = {task.__name__: task for task in (pictures, plain, rules, doubt, calibrate, speed)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=tasks)
    parser.add_argument("--source", type=Path, help="RAVEN's files, with their XML")
    parser.add_argument("--count", type=int, help="of problems")
    parser.add_argument("--seed", type=int, default=0, help="of the problems and the styles")
    parser.add_argument("--model")
    flags = parser.parse_args()
    logging.getLogger("scl_jax").setLevel(logging.ERROR)
    problems = cases(flags.source, flags.count or _COUNTS.get(flags.task, 1400), flags.seed)
    return 0 if tasks[flags.task](problems, flags) else 1


if __name__ == "__main__":
    sys.exit(main())
