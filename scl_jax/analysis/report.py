"""`analyze`: every analysis of one model, as a web page, as figures and as JSON."""

import base64
import os
from collections.abc import Callable
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from scl_jax.analysis import plots, render
from scl_jax.analysis.activations import activations_on
from scl_jax.analysis.clusters import relation_clusters
from scl_jax.analysis.composition import SCORES, Unavailable, composition
from scl_jax.analysis.intervals import with_intervals
from scl_jax.core.errors import UserError
from scl_jax.data.dataset import Dataset
from scl_jax.data.training_sets import LEFT_OUT
from scl_jax.files.figures import save_figure
from scl_jax.files.paths import local_path, shareable_setting
from scl_jax.files.writing import (
    check_folder_name,
    check_unused,
    new_folder,
    write_file,
    write_json,
)
from scl_jax.inference.evaluation import check_fit, run_on_split, unseen_split
from scl_jax.inference.solver import Solver
from scl_jax.storage import metrics
from scl_jax.tasks.puzzles import PuzzleTask

_MISTAKES = 6


def analyze(
    solver: Solver,
    dataset: Dataset,
    out: str | os.PathLike[str],
    split: str = "test",
) -> dict[str, Any]:
    """Writes `report.html`, `analysis.json`, and each figure as PDF and PNG.

    Args:
      solver: As `load` returns it.
      dataset: As `prepare` returns it.
      out: A new or empty folder.
      split: Where the problems come from.

    Returns:
      What `analysis.json` holds. A part that cannot be made is `{"unavailable": why}`.
    """
    check_folder_name(out, "Name a folder, which gets report.html and each figure as PDF.")
    folder = local_path(out)
    check_unused(folder)
    if not solver.takes_panels:
        raise UserError("analyze is for models of puzzles. For texts and molecules, use eval.")
    check_fit(solver, dataset, split)
    parts = _Parts(solver, dataset, split)
    model = shareable_setting("model", solver.weights.model)
    numbers = {"model": model, "split": split, "data": dataset.describe()}
    numbers |= {
        "accuracy": parts.accuracy(),
        "curves": _attempt(parts.curves),
        "composition": _attempt(parts.composition),
        "relations": _attempt(parts.relations),
        "masked_context": parts.masked_context(),
        "mistakes": parts.mistakes(),
    }
    with new_folder(folder) as draft:
        images = {}
        for name, figure in parts.figures.items():
            save_figure(figure, draft / f"{name}.pdf")
            images[name] = base64.b64encode(save_figure(figure, draft / f"{name}.png")).decode()
        write_json(draft / "analysis.json", numbers)
        write_file(draft / "report.html", render("report.html", numbers | {"images": images}))
    return numbers


def _attempt(part: Callable[[], Any]) -> Any:
    try:
        return part()
    except Unavailable as error:
        return {"unavailable": str(error)}


class _Parts:
    """Each method returns the numbers of one part of the report, and adds its figures."""

    def __init__(self, solver: Solver, dataset: Dataset, split: str) -> None:
        self.solver, self.dataset, self.split = solver, dataset, split
        self.figures: dict[str, Figure] = {}
        self.task = PuzzleTask(self.solver.model)
        self.problems, self.is_seen = unseen_split(self.solver, self.dataset, self.split)
        self.found = activations_on(self.solver, self.problems)
        self.predictions = run_on_split(self.solver, self.problems, self.task.predict)

    def accuracy(self) -> dict[str, Any]:
        report = self.task.report(self.predictions, self.problems)
        self.figures["accuracy"] = plots.plot_accuracy(report)
        return with_intervals(report) | {LEFT_OUT: int(self.is_seen.sum())}

    def curves(self) -> dict[str, Any]:
        rows = metrics.read_rows(self.solver.run) if self.solver.run else []
        if not rows:
            raise Unavailable("Only a run folder has learning curves.")
        self.figures["curves"] = plots.plot_curves({"run": rows})
        return {"rows": rows}

    def composition(self) -> dict[str, Any]:
        rows = composition(self.found)
        self.figures["neurons"] = plots.plot_neurons(self.found)
        by_layout = {}
        for layout in dict.fromkeys(row["layout"] for row in rows):
            own = [row for row in rows if row["layout"] == layout]
            by_layout[layout] = {key: float(np.mean([row[key] for row in own])) for key in SCORES}
        return {"count": self.found.split.count, "by_layout": by_layout, "rows": rows}

    def relations(self) -> dict[str, Any]:
        clusters = relation_clusters(self.found)
        self.figures["relations"] = plots.plot_clusters(clusters)
        rows = {
            x.layout: {"score": x.score, "chance": x.chance, "points": len(x.rules)}
            for x in clusters
        }
        return {"by_layout": rows}

    def masked_context(self) -> dict[str, Any]:
        side, colour = self.solver.weights.image_size, self.solver.sees_colour
        whole = self.dataset.masked().split(self.split, side, colour)
        blank = whole.without(self.is_seen)
        report = self.task.report(run_on_split(self.solver, blank, self.task.predict), blank)
        return with_intervals({key: report[key] for key in ("accuracy", "count", "by_layout")})

    def mistakes(self) -> dict[str, Any]:
        probabilities = np.exp(self.predictions["log_probabilities"])
        answers, targets = probabilities.argmax(-1), self.predictions["target"]
        wrong = np.flatnonzero(answers != targets)
        if len(wrong) == 0:
            return {"count": 0, "worst": []}
        of_targets = probabilities[wrong, targets[wrong]]
        rows = wrong[np.argsort(of_targets, kind="stable")[:_MISTAKES]]
        problems = self.problems.read(rows)
        self.figures["mistakes"] = plots.plot_puzzles(
            list(problems["panels"]),
            list(probabilities[rows]),
            titles=[f"Mistake {k}" for k in range(1, len(rows) + 1)],
            targets=targets[rows].tolist(),
            geometry=self.solver.geometry,
        )
        worst = [
            {"id": name.decode(), "target": int(targets[row]), "answer": int(answers[row])}
            for name, row in zip(problems["id"], rows, strict=True)
        ]
        return {"count": len(wrong), "worst": worst}
