"""The commands `solve` and `score`, and the answers as text."""

import argparse
from collections.abc import Mapping
from typing import Any

import scl_jax
from scl_jax.cli import printing
from scl_jax.cli.arguments import Result, new_plot, run_config
from scl_jax.core import limits
from scl_jax.core.errors import UserError

_FEW_PUZZLES = 50
_REASONS = 5
_VERDICTS = {True: ". Sure.", False: ". Not sure.", None: "."}


def solve(flags: argparse.Namespace) -> Result:
    """Answer puzzles: pictures, folders of panels or .npz files. A model of texts takes texts."""
    from scl_jax.inference.answering import Answer, reasoners_for, solve_files
    from scl_jax.inference.explanation import check_explains
    from scl_jax.inference.reasoners import REASONERS

    plot = new_plot(flags.plot) if flags.plot else None
    if plot and len(flags.files) > limits.PLOTTED_PUZZLES:
        raise UserError(f"--plot has a limit of {limits.PLOTTED_PUZZLES} puzzles.")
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

    rows, lines, drawn = [], [], []
    for result in solve_files(
        reasoners_for(model, brief), flags.files, flags.explain, flags.context
    ):
        rows.append(result.to_json())
        if isinstance(result, Answer):
            lines.append(_answer_lines(result, with_features, names_model=model is None))
            if plot:
                drawn.append(result)
    if plot and drawn:
        from scl_jax.analysis.puzzle_plot import plot_answers
        from scl_jax.files.figures import save_figure

        save_figure(plot_answers(drawn, with_features), plot)
    return rows, "\n".join(lines)


def score(flags: argparse.Namespace) -> Result:
    """Score a model on a folder of tests for people, beside people's own accuracy."""
    from scl_jax.analysis.scoring import score_sets
    from scl_jax.inference.answering import reasoners_for

    run_config(flags)
    reports = score_sets(reasoners_for(flags.model, brief=False), flags.folder)
    return reports, printing.scores_table(reports)


def _reply(solver: "scl_jax.Solver", flags: argparse.Namespace) -> Result:
    if flags.plot or flags.explain:
        raise UserError("--plot and --explain are for puzzles, not texts.")
    replies = [solver(text) for text in flags.files]
    return replies, "\n".join(map(_reply_line, replies))


def _reply_line(reply: Mapping[str, Any]) -> str:
    """Returns the answer of `solve` to a typed text."""
    odds = ", ".join(f"{name} {p:.1%}" for name, p in reply.get("probabilities", {}).items())
    return f"{reply['input']} -> {reply.get('answer', odds)}"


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
