"""The commands `solve` and `score`, and the answers as text."""

import argparse
import contextlib
import itertools
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import scl_jax
from scl_jax.cli import printing
from scl_jax.cli.arguments import Result, new_plot, run_config
from scl_jax.core import limits
from scl_jax.core.errors import UserError
from scl_jax.files.writing import check_folder_name, check_unused, new_folder

_FEW_PUZZLES = 50
_REASONS = 5
_LONGEST_STEM = 60  # In characters, each of which may take four bytes.
_VERDICTS = {True: ". Sure.", False: ". Not sure.", None: "."}


def solve(flags: argparse.Namespace) -> Result:
    """Answer puzzles: pictures, folders of panels or .npz files. A model of texts takes texts."""
    from scl_jax.core.puzzle import Purpose
    from scl_jax.inference.answer import Answer, Failure
    from scl_jax.inference.answering import reasoners_for, solve_files
    from scl_jax.inference.explanation import check_explains
    from scl_jax.inference.reasoners import REASONERS

    plot = new_plot(flags.plot) if flags.plot else None
    if plot and len(flags.files) > limits.PLOTTED_PUZZLES:
        raise UserError(f"--plot has a limit of {limits.PLOTTED_PUZZLES} puzzles.")
    folder = _new_drawings(flags.draw, plot) if flags.draw else None
    run_config(flags)
    model, brief = flags.model, len(flags.files) <= _FEW_PUZZLES
    with_features = False  # Where a model finds objects, their rules say more than its features.
    if model is not None and model not in REASONERS:
        model = scl_jax.load(model, brief)
        if not model.takes_panels:
            return _reply(model, flags)
        if flags.explain and not model.any_geometry:
            check_explains(model)
        with_features = not model.finds_objects

    purpose = Purpose.ANSWER_AND_DRAW if plot else Purpose.ANSWER
    purpose = Purpose.DRAW if flags.draw else purpose
    reasoners, rows, lines, plotted = reasoners_for(model, brief), [], [], []
    with new_folder(folder) if folder else contextlib.nullcontext() as draft:
        for result in solve_files(reasoners, flags.files, flags.explain, flags.context, purpose):
            rows.append(result.to_json())
            if isinstance(result, Failure):
                continue
            drawing = result.drawing if isinstance(result, Answer) else result
            if isinstance(result, Answer):
                lines.append(_answer_lines(result, with_features, names_model=model is None))
            if folder and draft and drawing:
                path = rows[-1]["drawing"]["file"] = str(folder / _saved(drawing, draft))
                lines.append(_drawing_lines(drawing, path, is_alone=drawing is result))
            if plot:
                plotted.append(result)
    if plot and plotted:
        from scl_jax.analysis.puzzle_plot import plot_answers
        from scl_jax.files.figures import save_figure

        save_figure(plot_answers(plotted, with_features), plot)
    return rows, "\n".join(lines)


def score(flags: argparse.Namespace) -> Result:
    """Score a model on a folder of tests for people, beside people's own accuracy."""
    from scl_jax.analysis.scoring import score_sets
    from scl_jax.inference.answering import reasoners_for

    run_config(flags)
    reports = score_sets(reasoners_for(flags.model, brief=False), flags.folder)
    return reports, printing.scores_table(reports)


def _reply(solver: "scl_jax.Solver", flags: argparse.Namespace) -> Result:
    if flags.plot or flags.explain or flags.draw:
        raise UserError("--draw, --plot and --explain are for puzzles, not texts.")
    replies = [solver(text) for text in flags.files]
    return replies, "\n".join(map(_reply_line, replies))


def _reply_line(reply: Mapping[str, Any]) -> str:
    """Returns the answer of `solve` to a typed text."""
    odds = ", ".join(f"{name} {p:.1%}" for name, p in reply.get("probabilities", {}).items())
    return f"{reply['input']} -> {reply.get('answer', odds)}"


def _new_drawings(name: str, plot: Path | None) -> Path:
    check_folder_name(name, "--draw takes a folder, and writes a PNG file for each puzzle.")
    folder = Path(name).expanduser()
    check_unused(folder)
    if plot and folder.resolve() in plot.resolve().parents:
        raise UserError("--plot needs a file outside the folder of --draw.")
    return folder


def _saved(drawing: "scl_jax.Drawing", folder: Path) -> str:
    """Writes a drawing under its puzzle's name, with a number if that is taken."""
    from PIL import Image

    stem = Path(os.path.abspath(drawing.file)).stem[:_LONGEST_STEM]
    names = itertools.chain([f"{stem}.png"], (f"{stem}-{k}.png" for k in itertools.count(2)))
    name = next(x for x in names if not (folder / x).exists())
    Image.fromarray(drawing.panel).save(folder / name, "png")
    return name


def _drawing_lines(drawing: "scl_jax.Drawing", path: str, is_alone: bool) -> str:
    """Without an answer, the doubts have been logged as its warnings."""
    start = f"{drawing.title}: drawn" if is_alone else "  Drawn"
    remarks = drawing.remarks[len(drawing.doubts) if is_alone else 0 :]
    first = f"{start} by {drawing.model} in {path}{_VERDICTS[drawing.sure]}"
    return "\n".join([first, *(f"  {remark}" for remark in remarks)])


def _answer_lines(result: "scl_jax.Answer", with_features: bool, names_model: bool) -> str:
    """Returns one answer of `solve`, any rules, and the features that weighed most."""
    from scl_jax.core.puzzle import ordinal  # It imports OpenCV, which `--help` does not need.

    answer = result.to_json()
    model = f", by {result.model}" if names_model else ""
    line = f"{result.title}: {result.choice} ({result.probabilities[result.answer]:.1%}{model})"
    why = answer.get("explanation") if with_features or not answer.get("rules") else None
    if why:
        line += f", ahead of the {ordinal(why['runner_up'])} by {why['margin']:.2f}"
    line += _VERDICTS[answer.get("sure")]
    sentences = [
        *(rule["text"] for rule in answer.get("rules", ())),
        answer.get("against_runner_up"),
    ]
    lines = [f"  {sentence}" for sentence in dict.fromkeys(sentences) if sentence]
    if why:
        parts = [(row["name"], row["contribution"]) for row in why["contributions"]]
        parts[_REASONS:] = [("all others", sum(value for _, value in parts[_REASONS:]))]
        lines += [f"  {value:+7.2f}  {name}" for name, value in parts]
    return "\n".join([line, *lines])
