"""Draws puzzles with a model's answers."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float, UInt8
from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure

_CHOSEN, _FRAME = "#0b7a4b", "#9aa0a6"


def plot_puzzles(
    puzzles: Sequence[UInt8[np.ndarray, "16 side side"]],
    probabilities: Sequence[Float[np.ndarray, " 8"]],
    titles: Sequence[str],
) -> Figure:
    """Returns a figure with a row for each puzzle: the completed matrix, then the candidates."""
    figure = Figure(figsize=(9, 4 * len(puzzles)), layout="constrained")
    rows = figure.subfigures(len(puzzles), 1, squeeze=False)[:, 0]
    for row, panels, odds, title in zip(rows, puzzles, probabilities, titles, strict=True):
        row.suptitle(title, parse_math=False, fontsize=10)
        _plot_puzzle(row, panels, odds)
    return figure


def _plot_puzzle(figure: SubFigure, panels: np.ndarray, probabilities: np.ndarray) -> None:
    answer = int(probabilities.argmax())
    left, right = figure.subfigures(1, 2, squeeze=False, width_ratios=(3, 4), wspace=0.08)[0]
    for index, axes in enumerate(left.subplots(3, 3).flat):
        _plot_panel(axes, panels[index if index < 8 else 8 + answer], is_chosen=index == 8)
    for index, axes in enumerate(right.subplots(2, 4).flat):
        _plot_panel(axes, panels[8 + index], is_chosen=index == answer)
        color = _CHOSEN if index == answer else "black"
        axes.set_xlabel(f"{index}: {probabilities[index]:.1%}", color=color)


def _plot_panel(axes: Axes, panel: np.ndarray, is_chosen: bool) -> None:
    axes.imshow(panel, cmap="gray", vmin=0, vmax=255)
    axes.set(xticks=[], yticks=[])
    for spine in axes.spines.values():
        spine.set(color=_CHOSEN if is_chosen else _FRAME, linewidth=3 if is_chosen else 1)
