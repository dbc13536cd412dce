"""Problems that no shipped weights have seen."""

import numpy as np

from data_builders.raven.generator import RavenGenerator
from data_builders.raven.layouts import LAYOUTS, draw


def fresh(layout, count):
    """The weights learned from seed 0 alone."""
    problems = [RavenGenerator(seed=777).problem(layout, k) for k in range(count)]
    return np.stack([draw(layout, p.scenes) for p in problems]), [p.target for p in problems]


def fresh_accuracies(solver, count):
    problems = (fresh(layout, count) for layout in LAYOUTS)
    return [np.mean(solver(panels).argmax(-1) == targets) for panels, targets in problems]
