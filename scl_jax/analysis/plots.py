"""The figures of `analyze` and `compare`. Each is a Matplotlib figure, and needs no display."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure, SubFigure

from data_builders.raven.scenes import RULES
from scl_jax.analysis.activations import Activations
from scl_jax.analysis.clusters import Clusters
from scl_jax.analysis.composition import Subject, fit_probe, subjects
from scl_jax.analysis.intervals import with_intervals
from scl_jax.analysis.puzzle_plot import plot_panel, plot_puzzles
from scl_jax.core.errors import UserError
from scl_jax.core.examples import ABSENT
from scl_jax.files.typesetting import printable

__all__ = [
    "plot_accuracy",
    "plot_clusters",
    "plot_curves",
    "plot_neurons",
    "plot_puzzles",
    "plot_scores",
]

Curve = Sequence[Mapping[str, float]]  # The rows of a run's metrics.jsonl.

_SAMPLES = 5  # The panels below a feature's plot.
_MARKERS = "osD^vP"  # So that a plot can be read in black and white.
_LEGEND_COLUMNS = 3
# In inches: the width of the text in many proceedings, and that of a letter in a name.
_WIDTH, _LETTER = 5.5, 0.09
_ROW, _DOT, _AXIS, _LEGEND_ROW = 0.1, 0.075, 0.6, 0.2  # Their heights.


def plot_accuracy(report: Mapping[str, Any]) -> Figure:
    """Draws each table of what `evaluate` returns, with 95% intervals."""
    report = with_intervals(report)
    tables = {key: table for key, table in report.items() if key.startswith("by_") and table}
    if not tables:
        tables = {"accuracy": {"All": report}}
    heights = [len(table) + 2 for table in tables.values()]
    figure = Figure(figsize=(7, 0.22 * sum(heights) + 0.6), layout="constrained")
    grid = figure.subplots(len(tables), squeeze=False, sharex=True, height_ratios=heights)[:, 0]
    for axes, (key, table) in zip(grid, tables.items(), strict=True):
        for place, row in enumerate(table.values()):
            axes.plot(100 * np.array(row["interval"]), [place, place], color="C0")
            axes.plot(100 * row["accuracy"], place, "o", color="C0", markersize=4)
        axes.set_yticks(range(len(table)), list(map(printable, table)), fontsize=8)
        axes.set_title(key.replace("_", " "), fontsize=10)
        axes.set_ylim(len(table) - 0.5, -0.5)
        axes.grid(alpha=0.3)
    grid[-1].set_xlabel("accuracy (%)")
    return figure


def plot_scores(scores: Mapping[str, Mapping[str, Any]]) -> Figure:
    """Draws accuracies with their intervals, given each run's scores by group.

    Each group has a row, with a dot for each run. If there is just one, each run has a row.
    """
    runs = list(scores)
    groups = list(scores[runs[0]])
    is_overall = len(groups) == 1
    longest = _LETTER * max(map(len, runs))  # A name may be a long path.
    if is_overall:
        rows, width = runs, longest + _WIDTH / 2
        height = len(rows) * (_ROW + _DOT * 2) + _AXIS
    else:
        rows, width = groups, longest * min(len(runs), _LEGEND_COLUMNS)
        height = len(rows) * (_ROW + _DOT * len(runs)) + _AXIS
        height += _LEGEND_ROW * math.ceil(len(runs) / _LEGEND_COLUMNS)
    figure = Figure(figsize=(max(width, _WIDTH), height), layout="constrained")
    axes = figure.subplots()
    handles = []
    for index, own in enumerate(scores.values()):
        low, value, high = (
            100 * np.array([own[group][key] for group in groups])
            for key in ("low", "accuracy", "high")
        )
        offset = 0.8 * ((index + 0.5) / len(runs) - 0.5)
        places = np.array([index]) if is_overall else np.arange(len(groups)) + offset
        axes.hlines(places, low, high, color=f"C{index}", linewidth=1)
        marker = _MARKERS[index % len(_MARKERS)]
        handles += axes.plot(value, places, marker, color=f"C{index}", markersize=3.5)
    axes.set_yticks(range(len(rows)), list(map(printable, rows)))
    axes.set(ylim=(len(rows) - 0.5, -0.5), xlabel="accuracy (%), with its 95% interval")
    axes.tick_params(labelsize=9)
    axes.grid(axis="x", alpha=0.3)
    if not is_overall:
        borders = np.arange(1, len(rows)) - 0.5
        axes.hlines(borders, 0, 1, "0.9", transform=axes.get_yaxis_transform())
        options: dict[str, Any] = {"ncols": _LEGEND_COLUMNS, "frameon": False, "fontsize": 9}
        figure.legend(handles, runs, loc="outside upper center", **options)
    return figure


def plot_curves(
    runs: Mapping[str, Curve], against: str = "step", colors: Mapping[str, str] | None = None
) -> Figure:
    """Overlays runs against `step` or `seconds`. Dotted lines are on the training batches."""
    colors = colors or {name: f"C{index}" for index, name in enumerate(runs)}
    logged = {key for rows in runs.values() for row in rows for key in row}
    kinds = [("val/accuracy", "train/accuracy"), ("val/loss", "train/loss"), ("composition/loss",)]
    kinds = [keys for keys in kinds if logged.intersection(keys)] or kinds[:1]
    figure = Figure(figsize=(4.2 * len(kinds), 3.2), layout="constrained")
    unit, label = (60, "minutes") if against == "seconds" else (1, "steps")
    grid = figure.subplots(1, len(kinds), squeeze=False)[0]
    for axes, keys in zip(grid, kinds, strict=True):
        for name, rows in runs.items():
            for key, style in zip(keys, (".-", ":"), strict=False):
                points = [(row[against] / unit, row[key]) for row in rows if key in row]
                shown = f"{name} ({key.partition('/')[0]})" if len(runs) == 1 else name
                x, y = np.reshape(points, (-1, 2)).T
                axes.plot(x, y, style, color=colors[name], label=shown)
        axes.set(xlabel=label, ylabel=keys[0].removeprefix("val/").replace("/", " "), xlim=0)
        axes.grid(alpha=0.3)
    named = [line for line in grid[0].lines if line.get_linestyle() != ":" or len(runs) == 1]
    legend = grid[0].legend(named, [str(line.get_label()) for line in named], fontsize=8)
    for text in legend.get_texts():
        text.set_parse_math(False)
    return figure


def plot_neurons(found: Activations, layout: str | None = None) -> Figure:
    """Draws each attribute's best feature against the truth, above panels that span its range.

    It shows the first slot of the last component of a layout, by default the first layout.
    Reference: the SCL paper's Figure 1.
    """
    known = subjects(found)
    layout = layout or known[0].layout.name
    of_layout = [subject for subject in known if subject.layout.name == layout]
    if not of_layout:
        raise UserError(f"The data has no labelled problems of the layout {layout}.")
    shown = [subject for subject in of_layout if subject.place == of_layout[-1].place]
    figure = Figure(figsize=(3.4 * len(shown), 3.7), layout="constrained")
    parts = figure.subfigures(1, len(shown), squeeze=False)[0]
    for part, subject in zip(parts, shown, strict=True):
        _plot_neuron(part, found, subject)
    return figure


def _plot_neuron(part: SubFigure, found: Activations, subject: Subject) -> None:
    problems, panels = np.nonzero(subject.levels[..., 0] != ABSENT)
    rows = subject.rows[problems]
    features = np.asarray(found.features)[rows, panels]
    levels = subject.levels[problems, panels, 0]
    probe = fit_probe(features, levels)
    _, accuracy = probe.score(features, levels)
    values = features[:, probe.feature]

    cells = part.add_gridspec(2, _SAMPLES, height_ratios=(4, 1))
    axes = part.add_subplot(cells[0, :])
    jitter = np.random.default_rng(0).uniform(-0.2, 0.2, len(levels))
    axes.scatter(values, levels + jitter, s=3, alpha=0.3, linewidths=0, rasterized=True)
    title = f"{subject.layout.name}: {accuracy:.1%} after rounding"
    axes.set(xlabel=f"feature {probe.feature}", ylabel=f"true {subject.attribute}", title=title)

    evenly = np.linspace(np.quantile(values, 0.02), np.quantile(values, 0.98), _SAMPLES)
    for column, value in enumerate(evenly):
        nearest = abs(values - value).argmin()
        (problem,) = found.split.read(np.array([rows[nearest]]))["panels"]
        below = part.add_subplot(cells[1, column])
        plot_panel(below, problem[panels[nearest]])
        below.set_xlabel(f"{values[nearest]:.2f}", fontsize=8)


def plot_clusters(clusters: Sequence[Clusters]) -> Figure:
    """Draws each layout's t-SNE, coloured by the true rule. Reference: the paper's Figure 5."""
    columns = min(len(clusters) + 1, 4)
    rows = len(clusters) // columns + 1
    figure = Figure(figsize=(2.7 * columns, 2.8 * rows), layout="constrained")
    for place, found in enumerate(clusters, start=1):
        axes = figure.add_subplot(rows, columns, place, xticks=[], yticks=[])
        for index, rule in enumerate(RULES):
            x, y = found.embedding[found.rules == index].T
            axes.scatter(x, y, s=8, linewidths=0, color=f"C{index}", label=rule)
        axes.set_title(f"{found.layout}: {found.score:.0%} (chance {found.chance:.0%})", size=10)
    key = figure.add_subplot(rows, columns, len(clusters) + 1)
    key.legend(*axes.get_legend_handles_labels(), loc="center", markerscale=2.5, frameon=False)
    key.set_axis_off()
    return figure
