"""Measures `draw`: how often the drawing is right, its doubts, its speed, and on whole pictures.

    python benchmarks/drawing_report.py raven --source=i-raven.tar.xz
    python benchmarks/drawing_report.py figures --matrix=2x2
    python benchmarks/drawing_report.py people --source=tests-for-people
    python benchmarks/drawing_report.py pictures
    python benchmarks/drawing_report.py speed
    python benchmarks/drawing_report.py gallery --out=drawings.png --items 0 1 2

Without `--source`, `raven` takes generated validation problems. `drawing_judges.py` says what
counts as right. The exit status is 1 if a target is missed.
"""

import argparse
import collections
import io
import logging
import sys
import tempfile
import time
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from drawing_judges import differences, matches, nearest, nearest_in_pixels, scene_in, scenes_of
from open_report import items, puzzle_of
from PIL import Image
from solving import cases, command, met

import scl_jax
from data_builders.figures import FiguresGenerator
from data_builders.raven.problem import broken_rules
from scl_jax.analysis.scoring import find_sets, read_set
from scl_jax.core.geometry import CONTEXT, STANDARD
from scl_jax.core.panels import converted
from scl_jax.core.puzzle import Puzzle
from scl_jax.data.pictures import draw_sheet
from scl_jax.inference.answering import reasoners_for
from scl_jax.inference.drawing import drawing_of

_TARGETS = {"figures": 0.9, "mars": 0.85, "sandia": 0.8}
_GAP = 4  # Between a gallery's cells, in pixels.


def raven(flags: argparse.Namespace) -> bool:
    """A drawing counts only if the shapes that are read in it give its very pixels again."""
    reasoners, rows = reasoners_for(None, brief=False), collections.defaultdict(list)
    for problem, panels in cases(flags.source, flags.count or 1400, flags.seed):
        puzzle = Puzzle("problem", STANDARD, converted(panels, colour=True), panels)
        drawing = drawing_of(reasoners, puzzle)
        grey, layout = converted(drawing.panel[None], colour=False)[0], problem.layout
        scene = scene_in(layout, grey)
        apart = [differences(scene, scene_in(layout, x)) for x in panels[CONTEXT:]]
        chosen = np.argmin(apart), nearest_in_pixels(grey, panels[CONTEXT:])
        keeps_rules = any(not broken_rules(problem, x) for x in scenes_of(layout, grey))
        rows[layout.name].append((keeps_rules, *np.equal(chosen, problem.target), drawing.sure))
    for name, own in rows.items():
        print(f"{name}: {np.mean(own, axis=0)[0]:.1%} of {len(own):,} keep every rule")
    keeps_rules, by_attributes, by_pixels, is_sure = np.concatenate([*rows.values()]).T
    print(f"nearest candidate: {by_attributes.mean():.1%}, and in pixels {by_pixels.mean():.1%}")
    print(
        f"sure: {is_sure.mean():.1%}, and then keep every rule: {keeps_rules[is_sure].mean():.1%}"
    )
    return met("keep every rule", keeps_rules.mean(), 0.97)


def _score(name: str, puzzles: Iterable[tuple[Puzzle, int]], least: float) -> bool:
    reasoners, rows = reasoners_for(None, brief=False), []
    for puzzle, target in puzzles:
        drawing = drawing_of(reasoners, puzzle)
        chosen = [x(drawing.panel, puzzle.candidates) for x in (nearest, nearest_in_pixels)]
        is_match = matches(drawing.panel, puzzle.candidates[target])
        rows.append((*np.equal(chosen, target), is_match, drawing.sure))
    is_nearest, in_pixels, is_match, is_sure = np.array(rows).T
    print(
        f"{name}, {len(rows):,} items: nearest in pixels {in_pixels.mean():.1%}, outright "
        f"{is_match.mean():.1%}. Sure of {is_sure.mean():.1%}, and of those {is_sure.sum()}, "
        f"{is_nearest[is_sure].sum()} are nearest and {is_match[is_sure].sum()} outright"
    )
    if not least:
        print(f"{name}, nearest candidate: {is_nearest.mean():.1%}")
    return not least or met(f"{name}, nearest candidate", is_nearest.mean(), least)


def figures(flags: argparse.Namespace) -> bool:
    """Generated items, with eight candidates for 3 x 3 and six for 2 x 2."""
    is_usual = flags.matrix == "3x3"
    generator = FiguresGenerator(flags.seed, matrix=flags.matrix, candidates=8 if is_usual else 6)
    own = items(generator, flags.split, flags.count or 600)
    return _score(
        "figures", ((puzzle_of(x), x.target) for x in own), is_usual * _TARGETS["figures"]
    )


def people(flags: argparse.Namespace) -> bool:
    """Each test in a folder, as `scl-jax score` takes it."""
    tests = (read_set(path, path.parent.name) for path in find_sets(flags.source))
    verdicts = [
        _score(x.name, zip(x.puzzles(), x.target, strict=True), _TARGETS.get(x.name, 0))
        for x in tests
    ]
    return all(verdicts)


def pictures(flags: argparse.Namespace) -> bool:
    """Draws for each item's picture, for one with other candidates, and for its matrix alone."""
    scl_jax_open, results = scl_jax.load("open"), collections.defaultdict(list)
    generator = FiguresGenerator(flags.seed, matrix=flags.matrix)
    puzzles = [puzzle_of(x) for x in items(generator, flags.split, flags.count or 50)]
    for puzzle, other in zip(puzzles, [*puzzles[1:], puzzles[0]], strict=True):
        changed = np.concatenate([puzzle.context, other.candidates])
        sheets = [draw_sheet(x, puzzle.geometry) for x in (puzzle.panels, changed)]
        whole, with_others = (Image.open(io.BytesIO(x)) for x in sheets)
        first = scl_jax.draw_all(whole, scl_jax_open)[0]
        assert first.sheet is not None
        alone = whole.crop((0, 0, whole.width, first.sheet.corners[..., 1].max() + 12))
        for name, picture in (("other candidates", with_others), ("no candidates", alone)):
            try:
                panel = scl_jax.draw(picture, scl_jax_open)
            except scl_jax.UserError:
                panel = ~first.panel
            results[name].append((np.array_equal(panel, first.panel), matches(panel, first.panel)))
    for name, own in results.items():
        same, alike = np.sum(own, axis=0)
        print(
            f"with {name}, of {len(own)} drawings, {same} are the same and {alike} match outright"
        )
    return True


def speed(flags: argparse.Namespace) -> bool:
    """Times `scl_jax.draw` once it has run, and a whole command as on a new machine."""
    count = flags.count or 50
    generated = items(FiguresGenerator(flags.seed), flags.split, count)
    contexts = {
        "RAVEN": [panels[:CONTEXT] for _, panels in cases(None, count, flags.seed)],
        "figures": [puzzle_of(x).context for x in generated],
    }
    verdicts = []
    for name, own in contexts.items():
        seconds = []
        for context in own * 2:
            start = time.perf_counter()
            scl_jax.draw(context)
            seconds.append(time.perf_counter() - start)
        seconds = seconds[len(own) :]
        with tempfile.TemporaryDirectory() as folder:
            np.savez(f"{folder}/0.npz", image=own[0])
            cold = command([f"{folder}/0.npz"], f"--draw={folder}/out")[1]
        print(f"{name}: median {np.median(seconds):.2f} s, and one whole command {cold:.1f} s")
        verdicts.append(met(f"{name}, the most seconds", max(seconds), most=2, form=".2f"))
    return all(verdicts)


def gallery(flags: argparse.Namespace) -> bool:
    """Each matrix has the drawing in a blue frame, and the true panel beside that."""
    reasoners, tiles = reasoners_for(None, brief=False), []
    generated = list(items(FiguresGenerator(flags.seed), flags.split, max(flags.items) + 1))
    for item in (generated[k] for k in flags.items):
        puzzle = puzzle_of(item)
        drawing, true = drawing_of(reasoners, puzzle), puzzle.candidates[item.target]
        print(len(tiles), matches(drawing.panel, true), *drawing.warnings)
        cells = [_framed(x, (190, 190, 190)) for x in (*puzzle.context, drawing.panel, true)]
        cells[CONTEXT], blank = _framed(drawing.panel, (26, 115, 232)), 0 * cells[0] + 255
        rows = [[*cells[:3], blank], [*cells[3:6], blank], cells[6:]]
        tile = np.vstack([np.hstack(row) for row in rows])
        tiles.append(np.pad(tile, ((16, 16), (24, 24), (0, 0)), constant_values=255))
    tiles += [0 * tiles[0] + 255] * (-len(tiles) % flags.across)
    rows = [tiles[k : k + flags.across] for k in range(0, len(tiles), flags.across)]
    Image.fromarray(np.vstack([np.hstack(row) for row in rows])).save(flags.out, optimize=True)
    return True


def _framed(panel: np.ndarray, colour: tuple[int, int, int]) -> np.ndarray:
    frame = np.full((len(panel) + _GAP, len(panel) + _GAP, 3), colour, np.uint8)
    frame[_GAP // 2 : -_GAP // 2, _GAP // 2 : -_GAP // 2] = panel
    return frame


def main() -> int:
    """Runs one task."""
    tasks = {task.__name__: task for task in (raven, figures, people, pictures, speed, gallery)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=tasks)
    parser.add_argument("--source", type=Path, help="RAVEN's files, or a folder of tests")
    parser.add_argument("--count", type=int, help="of problems")
    parser.add_argument("--matrix", default="3x3")
    parser.add_argument("--split", default="test", choices=("val", "test"))
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--items", type=int, nargs="+", default=range(6), help="for the gallery")
    parser.add_argument("--across", type=int, default=3, help="items in a row of the gallery")
    parser.add_argument("--out", type=Path, default=Path("drawings.png"))
    flags = parser.parse_args()
    logging.getLogger("scl_jax").setLevel(logging.ERROR)
    return 0 if tasks[flags.task](flags) else 1


if __name__ == "__main__":
    sys.exit(main())
