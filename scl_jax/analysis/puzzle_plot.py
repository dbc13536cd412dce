"""Draws puzzles with a model's answers, and its reasons."""

import functools
import math
import textwrap
from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Float, UInt8
from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure
from matplotlib.patches import Polygon, Rectangle

from scl_jax.core.geometry import STANDARD, Geometry
from scl_jax.core.puzzle import Sheet, ordinal
from scl_jax.inference.answering import Answer
from scl_jax.inference.explanation import Explanation
from scl_jax.inference.reasoners import Mark

_RIGHT, _WRONG, _RUNNER_UP, _FRAME = "#0b7a4b", "#c5221f", "#e37400", "#9aa0a6"
_MARKED = ("#1a73e8", "#9334e6", "#12838f")  # The heads that are drawn on the panels.
_PARTS = (*_MARKED, "#c2185b", "#8d5a00")
_LEADING = 0.043  # Of a row's height, from one line of text to the next.
_VERDICTS = {True: ", sure", False: ", not sure", None: ""}
_BARS, _LINE = 8, 72  # The second is in characters.
_MOST_FITTED = 12  # Puzzles. For hundreds, Matplotlib would take many minutes to fit the margins.


def plot_puzzles(
    puzzles: Sequence[UInt8[np.ndarray, "panel side side *colour"]],
    probabilities: Sequence[Float[np.ndarray, " candidate"]],
    titles: Sequence[str],
    targets: Sequence[int] = (),
    explanations: Sequence[Explanation] = (),
    geometry: Geometry = STANDARD,
) -> Figure:
    """Returns a figure with a row for each puzzle: the completed matrix, then the candidates.

    With `targets`, the right candidate is green and a wrong answer red. With `explanations`,
    the weightiest features are drawn on the panels, and a chart splits the margin.
    """
    widths = (3, 4, 4.5) if explanations else (3, 4)
    figure, rows = _rows(titles, widths)
    for index, parts in enumerate(rows):
        target = targets[index] if len(targets) else None
        why = explanations[index] if explanations else None
        odds = probabilities[index]
        _plot_puzzle(parts, puzzles[index], odds, int(odds.argmax()), geometry, target, why)
    return figure


def plot_answers(answers: Sequence[Answer], with_features: bool) -> Figure:
    """Returns the same for what `solve` said, between each one's picture and its sentences."""
    has_pictures = any(x.sheet for x in answers)
    has_features = any(x.explanation and (with_features or not x.rules) for x in answers)
    widths: list[float] = [3, 4]
    if has_pictures:
        widths.insert(0, 4)
    if has_features:
        widths.append(4.5)
    if any(x.rules or x.warnings for x in answers):
        widths.append(4)
    titles = [f"{x.title}: {x.choice}{_VERDICTS[x.sure]}" for x in answers]
    figure, rows = _rows(titles, widths)
    for x, parts in zip(answers, rows, strict=True):
        if x.sheet:
            _plot_sheet(parts[0].subplots(), x.sheet, x.geometry, x.answer)
        why = x.explanation if has_features else None
        own = parts[1:] if has_pictures else parts
        _plot_puzzle(own, x.panels, x.probabilities, x.answer, x.geometry, None, why, x.marks)
        _plot_sentences(parts[-1], x)
    return figure


def _plot_sentences(figure: SubFigure, answer: Answer) -> None:
    """Writes each rule in the colour of its part's marks, if it has any."""
    marked = {mark.part for mark in answer.marks}
    colours = {x.text: _of_part(x.part) if x.part in marked else "black" for x in answer.rules}
    colours |= dict.fromkeys([answer.against_runner_up, *answer.warnings], "black")
    lines = [
        (line, colour)
        for text, colour in colours.items()
        for line in textwrap.wrap(text, _LINE, subsequent_indent="   ")
    ]
    for number, (line, colour) in enumerate(lines):
        height = 0.5 + _LEADING * ((len(lines) - 1) / 2 - number)
        figure.text(0, height, line, color=colour, fontsize=8.5, va="center", parse_math=False)


def _of_part(part: int) -> str:
    return _PARTS[part % len(_PARTS)]


def plot_panel(
    axes: Axes, panel: UInt8[np.ndarray, "side side *colour"], frame: str | None = None
) -> None:
    """Draws one panel, in a thick frame if a colour is given."""
    axes.imshow(panel, cmap="gray", vmin=0, vmax=255, extent=(0, 1, 1, 0))
    axes.set(xticks=[], yticks=[])
    for spine in axes.spines.values():
        spine.set(color=frame or _FRAME, linewidth=3 if frame else 1)


def _rows(titles: Sequence[str], widths: Sequence[float]) -> tuple[Figure, list[Any]]:
    """Returns a figure, and for each title a row of subfigures."""
    layout: Any = "constrained" if len(titles) <= _MOST_FITTED else "none"
    figure, rows = Figure(figsize=(1.3 * sum(widths), 4.2 * len(titles)), layout=layout), []
    for title, row in zip(
        titles, figure.subfigures(len(titles), 1, squeeze=False)[:, 0], strict=True
    ):
        row.suptitle(title, parse_math=False, fontsize=10)
        rows.append(
            row.subfigures(1, len(widths), squeeze=False, width_ratios=widths, wspace=0.08)[0]
        )
    return figure, rows


def _plot_puzzle(
    parts: Sequence[SubFigure],
    panels: Any,
    odds: Any,
    answer: int,
    geometry: Geometry,
    target: int | None,
    why: Explanation | None,
    marks: Sequence[Mark] = (),
) -> None:
    context, across = geometry.context, math.ceil(len(odds) / 2)
    frames = {answer: _RIGHT} if target is None else {answer: _WRONG, target: _RIGHT}
    if why:
        frames[why.runner_up] = _RUNNER_UP
    matrix = parts[0].subplots(geometry.rows, geometry.columns).flat
    drawn = list(zip(matrix, [*range(context), context + answer], strict=True))
    for candidate, chance in enumerate(odds):
        axes = parts[1].add_subplot(2, across, candidate + 1)
        axes.set_xlabel(f"{ordinal(candidate)}: {chance:.1%}", color=frames.get(candidate, "black"))
        drawn.append((axes, context + candidate))
    for axes, number in drawn:
        plot_panel(axes, panels[number], frames.get(number - context))
    in_matrix = {number: axes for axes, number in drawn[: geometry.cells]}
    for part, panel, left, top, right, bottom in marks:
        box = Rectangle((left, top), right - left, bottom - top, fill=False, color=_of_part(part))
        in_matrix[panel].add_patch(box)
    if why:
        _mark(drawn, why, context)
        _plot_margin(parts[2].subplots(gridspec_kw={"left": 0.3}), why)


def _plot_sheet(axes: Axes, sheet: Sheet, geometry: Geometry, answer: int) -> None:
    """Outlines each cell that was found in a picture, and names the candidates."""
    height, width = sheet.shape
    axes.imshow(sheet.preview, extent=(0, width, height, 0))
    axes.set_axis_off()
    outline = functools.partial(Polygon, fill=False, linewidth=1.5)
    for cell, corners in enumerate(sheet.corners[: geometry.cells]):
        style = "--" if cell == geometry.missing else "-"
        axes.add_patch(outline(corners, color=_MARKED[0], linestyle=style))
    for candidate, corners in enumerate(sheet.corners[geometry.cells :]):
        color = _RIGHT if candidate == answer else _RUNNER_UP
        axes.add_patch(outline(corners, color=color))
        tag = {"facecolor": color, "edgecolor": "none", "pad": 1}
        axes.annotate(ordinal(candidate), corners[0], color="white", fontsize=7, va="top", bbox=tag)


def _mark(drawn: Sequence[tuple[Axes, int]], why: Explanation, context: int) -> None:
    """Writes the weightiest features' values over the panels, and outlines the first's view."""
    for axes, number in drawn:
        if number < context or number - context in (why.answer, why.runner_up):
            for rank, (head, color) in enumerate(zip(why.ranked(), _MARKED, strict=False)):
                value, across = why.values[number, head], (rank + 0.5) / len(_MARKED)
                if np.isfinite(value):
                    axes.text(across, -0.04, f"{value:.2f}", color=color, fontsize=7, ha="center")
            for row, column, side in why.heads[why.ranked()[0]].windows:
                corner = column - side / 2, row - side / 2
                axes.add_patch(Rectangle(corner, side, side, fill=False, color=_MARKED[0], lw=0.8))


def _plot_margin(axes: Axes, why: Explanation) -> None:
    top, totals = why.ranked()[:_BARS], why.contributions.sum(1)
    names = [why.heads[head].name for head in top]
    for rank, head in enumerate(top):
        if why.heads[head].has_relations:
            names[rank] += f"\nmostly relation {abs(why.contributions[head]).argmax()}"
    values = [*totals[top], np.delete(totals, top).sum()]
    colors = [_MARKED[k] if k < len(_MARKED) else _FRAME for k in range(len(values))]
    axes.bar_label(axes.barh(range(len(values)), values, color=colors), fmt="%.2f", fontsize=7)
    axes.set_yticks(range(len(values)), [*names, "all others"], fontsize=7)
    axes.set_xlabel(
        f"for the {ordinal(why.answer)} over the {ordinal(why.runner_up)}: {why.margin:.2f} in all"
    )
    axes.axvline(0, color="black", linewidth=0.8)
    axes.margins(x=0.2)
    axes.invert_yaxis()
