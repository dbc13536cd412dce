"""Plots validation accuracy against training time or steps.

python benchmarks/plot_curves.py curves.png seconds runs/raven/seed-*
"""

import json
import sys
from pathlib import Path

from matplotlib.figure import Figure


def main(out: str, against: str, *runs: str) -> None:
    """Draws a line for each run folder. `against` is `seconds` or `step`."""
    figure = Figure(figsize=(6, 3.2), layout="constrained")
    axes = figure.subplots()
    unit, label = (60, "minutes") if against == "seconds" else (1, "steps")
    for run in map(Path, runs):
        rows = map(json.loads, (run / "metrics.jsonl").read_text().splitlines())
        points = [(r[against] / unit, 100 * r["val/accuracy"]) for r in rows if "val/accuracy" in r]
        axes.plot(*zip(*points, strict=True), marker=".", label=run.name)
    axes.axhline(95, color="grey", linestyle=":", label="95%")
    axes.set(xlabel=label, ylabel="validation accuracy (%)", xlim=0)
    axes.grid(alpha=0.3)
    axes.legend(loc="lower right")
    figure.savefig(out, dpi=110)


if __name__ == "__main__":
    main(*sys.argv[1:])
