"""Draws puzzles with a model's answers, and its reasons."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Float, UInt8
from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure
from matplotlib.patches import Rectangle

from data_builders.common.examples import STANDARD, Geometry
from scl_jax.inference.explanation import Explanation

_RIGHT, _WRONG, _RUNNER_UP, _FRAME = "#0b7a4b", "#c5221f", "#e37400", "#9aa0a6"
_MARKED = ("#1a73e8", "#9334e6", "#12838f")  # The heads that are drawn on the panels.
_BARS = 8
_MOST_FITTED = 12  # Puzzles. For hundreds, Matplotlib would take many minutes to fit the margins.


def plot_puzzles(
    puzzles: Sequence[UInt8[np.ndarray, "panel side side"]],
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
    layout: Any = "constrained" if len(puzzles) <= _MOST_FITTED else "none"
    figure = Figure(figsize=(1.3 * sum(widths), 4.2 * len(puzzles)), layout=layout)
    for index, row in enumerate(figure.subfigures(len(puzzles), 1, squeeze=False)[:, 0]):
        row.suptitle(titles[index], parse_math=False, fontsize=10)
        parts = row.subfigures(1, len(widths), squeeze=False, width_ratios=widths, wspace=0.08)[0]
        answer = int(probabilities[index].argmax())
        frames = {answer: _WRONG, targets[index] if len(targets) else answer: _RIGHT}
        if explanations:
            frames[explanations[index].runner_up] = _RUNNER_UP
        drawn = _plot_puzzle(parts, puzzles[index], probabilities[index], frames, geometry)
        if explanations:
            _mark(drawn, explanations[index], geometry.context)
            _plot_margin(parts[2].subplots(gridspec_kw={"left": 0.3}), explanations[index])
    return figure


def plot_panel(axes: Axes, panel: UInt8[np.ndarray, "side side"], frame: str | None = None) -> None:
    """Draws one panel, in a thick frame if a colour is given."""
    axes.imshow(panel, cmap="gray", vmin=0, vmax=255, extent=(0, 1, 1, 0))
    axes.set(xticks=[], yticks=[])
    for spine in axes.spines.values():
        spine.set(color=frame or _FRAME, linewidth=3 if frame else 1)


def _plot_puzzle(
    parts: Sequence[SubFigure], panels: Any, odds: Any, frames: dict[int, str], geometry: Geometry
) -> list[tuple[Axes, int]]:
    """Returns the axes, each with the number of its panel."""
    context, across = geometry.context, math.ceil(geometry.candidates / 2)
    matrix = parts[0].subplots(geometry.rows, geometry.columns).flat
    drawn = list(zip(matrix, geometry.completed()[odds.argmax()].tolist(), strict=True))
    for candidate, chance in enumerate(odds):
        axes = parts[1].add_subplot(2, across, candidate + 1)
        axes.set_xlabel(f"{candidate}: {chance:.1%}", color=frames.get(candidate, "black"))
        drawn.append((axes, context + candidate))
    for axes, number in drawn:
        plot_panel(axes, panels[number], frames.get(number - context))
    return drawn


def _mark(drawn: Sequence[tuple[Axes, int]], why: Explanation, context: int) -> None:
    """Writes the weightiest features' values over the panels, and outlines the first's view."""
    for axes, number in drawn:
        if number < context or number - context in (why.answer, why.runner_up):
            for rank, (head, color) in enumerate(zip(why.ranked(), _MARKED, strict=False)):
                if np.isfinite(value := why.values[number, head]):
                    place = {"x": (rank + 0.5) / 3, "y": -0.04, "ha": "center"}
                    axes.text(s=f"{value:.2f}", color=color, fontsize=7, **place)  # type: ignore[arg-type]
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
    colors = [*_MARKED, *[_FRAME] * len(values)][: len(values)]
    axes.bar_label(axes.barh(range(len(values)), values, color=colors), fmt="%.2f", fontsize=7)
    axes.set_yticks(range(len(values)), [*names, "all others"], fontsize=7)
    axes.set_xlabel(f"for {why.answer} over {why.runner_up}: {why.margin:.2f} in all")
    axes.axvline(0, color="black", linewidth=0.8)
    axes.margins(x=0.2)
    axes.invert_yaxis()
