"""Measures the page reader: on pages in styles that it never met, on photographs, and elsewhere.

    python benchmarks/reader_report.py pages --count=1000

`pages`, `photographs` and `alone` need Chromium. `people` takes `--source`, a folder of tests
whose `pictures` are their items' pages. The exit status is 1 if a target is missed.
"""

import argparse
import collections
import logging
import sys
from collections.abc import Iterable
from pathlib import Path
from random import Random

import numpy as np
from page_contents import Placed
from PIL import Image
from solving import met

from scl_jax.core.errors import UserError
from scl_jax.core.geometry import Geometry
from scl_jax.core.puzzle import Purpose, Puzzle
from scl_jax.inference.answering import Reasoners, best_answer, reasoners_for, solve_with
from scl_jax.pages.plane import mapped, square_to
from scl_jax.pages.sheets import read_sheet

Pages = Iterable[tuple[Image.Image, list[Placed]]]

# A cut holds at least this share of its panel's ink, and at most this share of another panel's.
_OWN_INK, _OTHER_INK = 0.97, 0.03
_MARGIN = 0.15  # Of a side, round a matrix that is cropped.
_IN_REGISTER = 0.05  # Of a side: how far a cut may lie from where the others of its block do.


def puzzles_of(picture: Image.Image, purpose: Purpose = Purpose.ANSWER) -> list[Puzzle]:
    """A refusal gives none."""
    try:
        return read_sheet(picture, "page", purpose)
    except UserError:
        return []


def fault_in(puzzle: Puzzle, placed: Placed) -> str:
    """Says how a puzzle's cut is wrong, or nothing if it is right."""
    own = placed.contents
    if puzzle.geometry != Geometry(own.rows, own.rows, len(own.candidates)):
        return "other cells"
    assert puzzle.sheet is not None
    true, cuts = (np.delete(x, len(own.context), 0) for x in (placed.corners, puzzle.sheet.corners))
    inks = []
    for corners, panel in zip(true, [*own.context, *own.candidates], strict=True):
        points = (np.argwhere(panel[::2, ::2].min(-1) < 200)[:, ::-1] * 2 + 0.5) / len(panel)
        inks.append(mapped(square_to(corners), points))
    for k, cut in enumerate(cuts):
        to_cut = np.linalg.inv(square_to(cut))
        held = [(abs(mapped(to_cut, x) - 0.5) < 0.51).all(1) for x in inks]
        if (~held[k]).sum() > (1 - _OWN_INK) * len(held[k]):
            return "ink is lost"
        if any(x.sum() > _OTHER_INK * len(x) for x in held[:k] + held[k + 1 :]):
            return "another panel's ink"
    offsets = [mapped(np.linalg.inv(square_to(x)), y) for x, y in zip(true, cuts, strict=True)]
    for block in np.split(np.array(offsets), [len(own.context)]):
        if len(block) and abs(block - np.median(block, axis=0)).max() > _IN_REGISTER:
            return "out of register"
    return ""


def judge(pages: Pages, least: float, reasoners: Reasoners | None) -> bool:
    """A page counts only if all its puzzles do. Labels count where the page has some."""
    faults, results = collections.Counter[str](), collections.defaultdict(list)
    for picture, placed in pages:
        found = puzzles_of(picture)
        pairs = list(zip(found, placed, strict=True)) if len(found) == len(placed) else []
        own = [fault_in(*pair) for pair in pairs] or ["other puzzles" if found else "refused"]
        faults[max(own)] += 1
        results["cut"].append(not any(own))
        for k, true in enumerate(placed):
            puzzle, wanted = found[k] if pairs else None, tuple(filter(None, true.labels))
            if wanted:
                results["labels"].append(bool(puzzle) and puzzle.labels == wanted)
            if puzzle and puzzle.labels:
                results["read rightly, where it names labels"].append(puzzle.labels == wanted)
            if reasoners:
                for name, result in _answers(puzzle, true, reasoners).items():
                    results[name].append(result)
    print(f"{faults.total():,} pages:", {name: count for name, count in faults.items() if name})
    cut, labels = results.pop("cut"), results.pop("labels")
    for name, own in results.items():
        print(f"{name}: {np.mean(own):.1%} of {len(own):,} puzzles")
    is_cut = met("pages cut rightly", np.mean(cut), least)
    return met(f"labels read, of {len(labels):,} puzzles", np.mean(labels), least) and is_cut


def _answers(puzzle: Puzzle | None, true: Placed, reasoners: Reasoners) -> dict[str, bool]:
    own = true.contents
    uncut = solve_with(reasoners, np.concatenate([own.context, own.candidates]))
    answer = best_answer(reasoners, puzzle, explain=False) if puzzle else None
    is_right = answer is not None and answer.answer == own.target
    results = {"right from the panels": uncut.answer == own.target, "right from the page": is_right}
    return results | ({"right when sure": is_right} if answer and answer.sure else {})


def pages(flags: argparse.Namespace, reasoners: Reasoners) -> bool:
    """Screenshots and scans."""
    from browser_pages import draw_pages

    return judge(draw_pages(flags.seed, flags.count), 0.98, reasoners if flags.solve else None)


def photographs(flags: argparse.Namespace, reasoners: Reasoners) -> bool:
    """The same pages, at a slant of up to 25 degrees."""
    from browser_pages import draw_pages, photographed

    drawn = enumerate(draw_pages(flags.seed, flags.count))
    shots = (photographed(*page, Random(f"{flags.seed}/{k}")) for k, page in drawn)
    return judge(shots, 0.95, reasoners if flags.solve else None)


def alone(flags: argparse.Namespace, reasoners: Reasoners) -> bool:
    """The first matrix of each page, cropped so that it has no candidates."""
    from browser_pages import draw_pages

    faults = collections.Counter[str]()
    for picture, (placed, *_) in draw_pages(flags.seed, flags.count):
        own, corners = placed.contents, placed.corners[: placed.contents.rows**2]
        margin = _MARGIN * np.ptp(corners[0], axis=0)
        start = (corners.min((0, 1)) - margin).clip(0).round()
        crop = picture.crop((*start, *np.minimum(corners.max((0, 1)) + margin, picture.size)))
        matrix = Placed(own._replace(candidates=own.candidates[:0]), corners - start, ())
        found = puzzles_of(crop, Purpose.DRAW)
        faults[fault_in(found[0], matrix) if len(found) == 1 else "refused"] += 1
    print(f"{faults.total():,} matrices, {faults.pop('', 0):,} cut rightly, and else", dict(faults))
    return True


def others(flags: argparse.Namespace, reasoners: Reasoners) -> bool:
    """Pictures that have no puzzle."""
    from no_puzzles import draw_others

    found = [puzzles_of(picture) for picture in draw_others(flags.seed, flags.count)]
    sure = sum(any(best_answer(reasoners, x, False).sure for x in own) for own in found)
    print(
        f"Of {len(found)} pictures, {sum(map(bool, found))} get an answer, and {sure} a sure one."
    )
    return not sure


def people(flags: argparse.Namespace, reasoners: Reasoners) -> bool:
    """Sets the score on each test's pages beside that on its panels."""
    verdicts = []
    for folder in sorted(flags.source.glob("*/pictures")):
        items, files = (
            dict(np.load(folder.parent / "items.npz")),
            {x.stem: x for x in folder.iterdir()},
        )
        panels = np.concatenate([items["context"], items["candidates"]], axis=1)
        uncut = np.array([solve_with(reasoners, x).answer for x in panels]) == items["target"]
        found = [puzzles_of(Image.open(files[name]).convert("RGB")) for name in items["name"]]
        answers = [best_answer(reasoners, x[0], False).answer if x else -1 for x in found]
        score = np.mean(answers == items["target"])
        name = f"{folder.parent.name}, {uncut.mean():.1%} on panels. On {len(found)} pages"
        verdicts.append(met(name, score, uncut.mean() - 0.02))
    return all(verdicts)


def main() -> int:
    """Runs one task."""
    tasks = {task.__name__: task for task in (pages, photographs, alone, others, people)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=tasks)
    parser.add_argument("--source", type=Path, help="for people: the folder of tests")
    parser.add_argument("--count", type=int, default=1000, help="of pictures")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--solve", action="store_true", help="also answer each page's puzzles")
    flags = parser.parse_args()
    logging.getLogger("scl_jax").setLevel(logging.ERROR)
    return 0 if tasks[flags.task](flags, reasoners_for(None, brief=False)) else 1


if __name__ == "__main__":
    sys.exit(main())
