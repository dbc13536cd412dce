"""Compares how often things occur in two samples of problems."""

import collections

import numpy as np
from scipy import stats

from data_builders.raven.answers import differences
from data_builders.raven.scenes import LOOKS

FALSE_ALARM = 0.01  # For all the comparisons of one test together.


def level(group, attribute):
    """The level of the object in the first occupied slot."""
    return getattr(min(group), attribute)


def observations(problem):
    """Yields (quantity, value), each quantity once, so that its values are independent."""
    right = problem.scenes[8 + problem.target]
    wrong = [scene for k, scene in enumerate(problem.scenes[8:]) if k != problem.target]
    changes = [differences(right, scene) for scene in wrong]
    yield "changes in a candidate", len(changes[0])
    for index, names in enumerate(problem.rules):
        groups = [scene[index] for scene in (*problem.scenes[:8], right, wrong[0])]
        first = (names.get("number"), names.get("position"))
        yield (index, "uniform"), problem.uniform[index]
        yield (index, "first rule"), first
        yield (index, "angle"), level(groups[0], "angle")
        for given in (None, first):
            yield (index, given, "slot"), level(groups[0], "slot")
            yield (index, given, "same angles"), same(groups[0], groups[1], "angle")
            yield (index, given, "count step"), len(groups[1]) - len(groups[0])
            for panel in (0, 1, 2, 4, 8, 9):
                yield (index, given, "count", panel), len(groups[panel])
            for name in ("number", "position", *LOOKS):
                yield (index, given, name, "changed"), any((index, name) in c for c in changes)
        for look in LOOKS:
            yield (index, look, "rule"), names[look]
            yield (index, look, first, "kept"), same(groups[0], groups[1], look)
            for given in (None, names[look]):
                yield (index, look, given, "step"), level(groups[1], look) - level(groups[0], look)
                yield (index, look, given, "changed"), any((index, look) in c for c in changes)
                for panel in (0, 1, 2, 4, 8, 9):
                    yield (index, look, given, "level", panel), level(groups[panel], look)
                for panel in (0, 9):
                    alike = len({getattr(shape, look) for shape in groups[panel]}) == 1
                    yield (index, look, given, "alike", panel), alike


def same(one, other, attribute):
    return {getattr(s, attribute) for s in one} == {getattr(s, attribute) for s in other}


def tally(sample):
    """Counts each quantity's values by layout, and over all layouts for greater power."""
    counts = collections.defaultdict(collections.Counter)
    for problem in sample:
        for quantity, value in observations(problem):
            counts[problem.layout.name, quantity][value] += 1
            counts["all", quantity][value] += 1
            if problem.layout.has_overlay and quantity[0] == len(problem.rules) - 1:
                counts["mesh", quantity[1:]][value] += 1
    return counts


def disagreements(original, generated):
    """Returns the values whose frequencies differ, by Fisher's exact test with Bonferroni."""
    a, b = tally(original), tally(generated)
    cells = [(key, value) for key in a if b[key] for value in {*a[key], *b[key]}]
    x, y, n, m = np.array([(a[k][v], b[k][v], a[k].total(), b[k].total()) for k, v in cells]).T
    null = stats.hypergeom(n + m, x + y, n)
    p = 2 * np.minimum(null.cdf(x), null.sf(x - 1))
    assert len(cells) > 1000
    return [(cells[i], x[i], n[i], y[i], m[i]) for i in np.flatnonzero(p < FALSE_ALARM / len(p))]
