"""Draws puzzles with a model's answers, and its reasons."""

import functools
import math
import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from jaxtyping import Float, UInt8
from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure
from matplotlib.patches import Polygon, Rectangle

from scl_jax.core.geometry import STANDARD, Geometry
from scl_jax.core.puzzle import Sheet, ordinal
from scl_jax.inference.answer import Answer
from scl_jax.inference.drawing import Drawing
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


def plot_answers(results: Sequence[Answer | Drawing], with_features: bool) -> Figure:
    """Returns the same for what `solve` said, between each one's picture and its sentences."""
    answers = [x for x in results if isinstance(x, Answer)]
    has_pictures = any(x.sheet for x in results)
    has_features = any(x.explanation and (with_features or not x.rules) for x in answers)
    widths: list[float] = [4 if any(x.drawing for x in answers) else 3]
    if answers:
        widths.append(4)
    if has_pictures:
        widths.insert(0, 4)
    if has_features:
        widths.append(4.5)
    if any(map(_sentences, results)):
        widths.append(4)
    choices = [x.choice if isinstance(x, Answer) else "the drawing" for x in results]
    titles = [f"{x.title}: {y}{_VERDICTS[x.sure]}" for x, y in zip(results, choices, strict=True)]
    figure, rows = _rows(titles, widths)
    for x, parts in zip(results, rows, strict=True):
        own = parts[1:] if has_pictures else parts
        if isinstance(x, Answer):
            why = x.explanation if has_features else None
            odds, drawn = x.probabilities, x.drawing.panel if x.drawing else None
            _plot_puzzle(own, x.panels, odds, x.answer, x.geometry, None, why, x.marks, drawn)
        else:
            *given, last = own[0].subplots(x.geometry.rows, x.geometry.columns).flat
            for axes, panel in zip(given, x.context, strict=True):
                plot_panel(axes, panel)
            _plot_drawing(last, x.panel)
        if x.sheet:
            _plot_sheet(parts[0].subplots(), x.sheet, x.geometry, getattr(x, "answer", -1))
        _plot_sentences(parts[-1], _sentences(x))
    return figure


def _sentences(result: Answer | Drawing) -> dict[str, str]:
    """Returns each with its colour. A rule has that of its part's marks, if there are any."""
    if isinstance(result, Drawing):
        return dict.fromkeys([*result.notes, *result.remarks], "black")
    marked = {mark.part for mark in result.marks}
    colours = {x.text: _of_part(x.part) if x.part in marked else "black" for x in result.rules}
    remarks = [f"Drawing: {x}" for x in result.drawing.remarks] if result.drawing else []
    others = filter(None, [result.against_runner_up, *result.warnings, *remarks])
    return colours | dict.fromkeys(others, "black")


def _plot_sentences(figure: SubFigure, colours: Mapping[str, str]) -> None:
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


def _plot_drawing(axes: Axes, panel: UInt8[np.ndarray, "side side 3"]) -> None:
    plot_panel(axes, panel, _MARKED[0])
    axes.set_xlabel("drawn")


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
    drawing: np.ndarray | None = None,
) -> None:
    """A drawing takes the empty cell, and the answer then stands beside it."""
    context, across = geometry.context, math.ceil(len(odds) / 2)
    frames = {answer: _RIGHT} if target is None else {answer: _WRONG, target: _RIGHT}
    if why:
        frames[why.runner_up] = _RUNNER_UP
    grid = parts[0].add_gridspec(geometry.rows, geometry.columns + (drawing is not None))
    matrix = [parts[0].add_subplot(grid[x]) for x in np.ndindex(geometry.rows, geometry.columns)]
    if drawing is not None:
        _plot_drawing(matrix.pop(), drawing)
        matrix.append(parts[0].add_subplot(grid[-1, -1], xlabel="chosen"))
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
