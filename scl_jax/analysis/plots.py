"""The report's figures. Each function returns a Matplotlib figure, and needs no display."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from data_builders.raven.scenes import RULES
from scl_jax.analysis.activations import Activations
from scl_jax.analysis.clusters import Clusters
from scl_jax.analysis.composition import fit_probe, subjects
from scl_jax.analysis.intervals import with_intervals
from scl_jax.analysis.puzzle_plot import plot_panel, plot_puzzles
from scl_jax.core.errors import UserError
from scl_jax.core.examples import ABSENT
from scl_jax.files.escaping import printable

__all__ = ["plot_accuracy", "plot_clusters", "plot_curves", "plot_neurons", "plot_puzzles"]

Curve = Sequence[Mapping[str, float]]  # The rows of a run's metrics.jsonl.

_SAMPLES = 5


def plot_accuracy(report: Mapping[str, Any]) -> Figure:
    """Draws each table of what `evaluate` returns, with 95% intervals."""
    tables = {k: x for k, x in with_intervals(report).items() if k.startswith("by_") and x}
    tables = tables or {"accuracy": {"All": with_intervals(report)}}
    heights = [len(table) + 2 for table in tables.values()]
    figure = Figure(figsize=(7, 0.22 * sum(heights) + 0.6), layout="constrained")
    grid = figure.subplots(len(tables), squeeze=False, sharex=True, height_ratios=heights)[:, 0]
    for axes, (key, table) in zip(grid, tables.items(), strict=True):
        for place, row in enumerate(table.values()):
            axes.plot(100 * np.array(row["interval"]), [place] * 2, color="C0")
            axes.plot(100 * row["accuracy"], place, "o", color="C0", markersize=4)
        axes.set_yticks(range(len(table)), list(map(printable, table)), fontsize=8)
        axes.set_title(key.replace("_", " "), fontsize=10)
        axes.set_ylim(len(table) - 0.5, -0.5)
        axes.grid(alpha=0.3)
    grid[-1].set_xlabel("accuracy (%)")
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
    own = [x for x in known if x.layout.name == (layout or known[0].layout.name)]
    if not own:
        raise UserError(f"The data has no labelled problems of the layout {layout}.")
    own = [x for x in own if x.place == own[-1].place]
    figure = Figure(figsize=(3.4 * len(own), 3.7), layout="constrained")
    for part, subject in zip(figure.subfigures(1, len(own), squeeze=False)[0], own, strict=True):
        problem, panel = np.nonzero(subject.levels[..., 0] != ABSENT)
        features = np.asarray(found.features)[subject.rows[problem], panel]
        levels = subject.levels[problem, panel, 0]
        probe = fit_probe(features, levels)
        values, cells = (
            features[:, probe.feature],
            part.add_gridspec(2, _SAMPLES, height_ratios=(4, 1)),
        )
        axes = part.add_subplot(cells[0, :])
        jitter = np.random.default_rng(0).uniform(-0.2, 0.2, len(levels))
        axes.scatter(values, levels + jitter, s=3, alpha=0.3, linewidths=0, rasterized=True)
        title = f"{subject.layout.name}: {probe.score(features, levels)[1]:.1%} after rounding"
        axes.set(xlabel=f"feature {probe.feature}", ylabel=f"true {subject.attribute}", title=title)
        spread = np.linspace(np.quantile(values, 0.02), np.quantile(values, 0.98), _SAMPLES)
        for column, sample in enumerate(abs(values[None] - spread[:, None]).argmin(1)):
            panels = found.split.read(subject.rows[problem[[sample]]])["panels"][0]
            plot_panel(small := part.add_subplot(cells[1, column]), panels[panel[sample]])
            small.set_xlabel(f"{values[sample]:.2f}", fontsize=8)
    return figure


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
