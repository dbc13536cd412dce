"""`compare --out`: each table as Markdown, CSV and LaTeX, and each plot as PDF and PNG."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from scl_jax.analysis.plots import Curve, plot_curves
from scl_jax.comparison.comparison import Comparison
from scl_jax.files.escaping import printable
from scl_jax.files.figures import save_figure
from scl_jax.files.writing import new_folder

_MARKERS = "osD^vP"  # So that a plot can be read in black and white.
_WIDTH = 5.5  # In inches: that of the text, in many proceedings.
_ROW, _DOT, _AXIS, _LEGEND_ROW = 0.1, 0.075, 0.6, 0.2  # Their heights.
_LETTER = 0.09  # The width of one, in a name.
_LEGEND_COLUMNS = 3
_MOST_GROUPS = 100  # Of one plot.


def write_comparison(
    comparison: Comparison, curves: Mapping[str, Curve], against: str, out: Path
) -> None:
    """Fills a new or empty folder."""
    details = comparison.details
    colors = {detail["name"]: f"C{index}" for index, detail in enumerate(details)}
    colors |= {name: colors[name.rpartition("/")[0]] for name in curves.keys() - colors.keys()}
    curves = {name: rows for name, rows in curves.items() if rows}  # A run of no steps has none.
    figures = {"curves": plot_curves(curves, against, colors)} if curves else {}
    figures["accuracy"] = plot_scores({x["name"]: {"All": x} for x in details})
    with new_folder(out) as draft:
        comparison.write(draft / "comparison")
        for name, table in comparison.others.items():
            stem = re.sub(r"\W", "_", name)  # It may be a column of the user's.
            table.write(draft / stem)
            if name.startswith("by_") and len(table.rows) <= _MOST_GROUPS:
                figures[stem] = plot_scores({x["name"]: x[name] for x in details})
        for stem, figure in figures.items():
            for suffix in (".pdf", ".png"):
                save_figure(figure, draft / f"{stem}{suffix}")


def plot_scores(scores: Mapping[str, Mapping[str, Any]]) -> Figure:
    """Draws accuracies with their intervals, given each run's scores by group."""
    groups: Sequence[str] = list(next(iter(scores.values())))
    is_overall = len(groups) == 1
    rows = list(scores) if is_overall else groups
    dots = 2 if is_overall else len(scores)
    legend = 0 if is_overall else _LEGEND_ROW * -(-len(scores) // _LEGEND_COLUMNS)
    height = len(rows) * (_ROW + _DOT * dots) + _AXIS + legend
    in_a_line = 1 if is_overall else min(len(scores), _LEGEND_COLUMNS)
    names = in_a_line * max(map(len, scores))
    width = max(_WIDTH, _LETTER * names + _WIDTH / 2 * is_overall)  # A name may be a long path.
    figure = Figure(figsize=(width, height), layout="constrained")
    axes, handles = figure.subplots(), []
    for index, own in enumerate(scores.values()):
        low, value, high = (
            100 * np.array([own[group][key] for group in groups])
            for key in ("low", "accuracy", "high")
        )
        offset = 0.8 * ((index + 0.5) / len(scores) - 0.5)
        places = np.array([index]) if is_overall else np.arange(len(groups)) + offset
        axes.hlines(places, low, high, color=f"C{index}", linewidth=1)
        marker = _MARKERS[index % len(_MARKERS)]
        handles += axes.plot(value, places, marker, color=f"C{index}", markersize=3.5)
    axes.set_yticks(range(len(rows)), list(map(printable, rows)))
    axes.set(ylim=(len(rows) - 0.5, -0.5), xlabel="accuracy (%), with its 95% interval")
    axes.tick_params(labelsize=9)
    axes.grid(axis="x", alpha=0.3)
    if not is_overall:
        axes.hlines(
            np.arange(1, len(rows)) - 0.5, 0, 1, "0.9", transform=axes.get_yaxis_transform()
        )
        options: dict[str, Any] = {"ncols": _LEGEND_COLUMNS, "frameon": False, "fontsize": 9}
        figure.legend(handles, list(scores), loc="outside upper center", **options)
    return figure
