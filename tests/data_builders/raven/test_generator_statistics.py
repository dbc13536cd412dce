"""Our problems are distributed as the original generators' are."""

import collections
import functools

import numpy as np
import pytest
import reference_data
from scipy import stats

from data_builders.raven import edits, matrices, rules
from data_builders.raven import generator as problems
from data_builders.raven.generator import RavenGenerator
from data_builders.raven.layouts import LAYOUTS, draw
from data_builders.raven.problem import check
from data_builders.raven.scenes import LOOKS
from data_builders.raven.xml import differences

FALSE_ALARM = 0.01  # For all the comparisons of one test together.


def generate(answers, count, layouts=LAYOUTS, **options):
    generator = RavenGenerator(seed=11, answers=answers, **options)
    return [generator.problem(layout, k) for layout in layouts for k in range(count)]


ours = functools.cache(generate)


def theirs(kind):
    return [problem for problem, _ in reference_data.problems(kind)]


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


@reference_data.needed
@pytest.mark.parametrize("kind", ["i-raven", "raven", "raven-fair"])
def test_frequencies_agree_with_the_original_generator(kind):
    assert disagreements(theirs(kind), ours(kind, 1000)) == []


def equally_likely_parameters(patch):
    options = rules.options
    patch.setattr(rules, "options", lambda *args: tuple(dict.fromkeys(options(*args))))


def always_uniform_half_the_time(patch):
    patch.setattr(problems, "_UNIFORM_SHARE", 0.5)


def sizes_count_from_zero(patch):
    patch.setattr(rules.Rule, "offset", property(lambda rule: int(rule.attribute == "number")))
    patch.setattr(rules, "first_levels", functools.cache(rules.first_levels.__wrapped__))


def objects_are_never_kept(patch):
    is_constant = property(lambda plan: plan.rules["number"].name == "Constant")
    patch.setattr(matrices.Plan, "keeps_objects", is_constant)


def position_is_never_changed(patch):
    allowed = edits.allowed_edits
    patch.setattr(edits, "allowed_edits", lambda *a: [e for e in allowed(*a) if e[1] != "position"])


@reference_data.needed
@pytest.mark.parametrize(
    "plant",
    [
        equally_likely_parameters,
        always_uniform_half_the_time,
        sizes_count_from_zero,
        objects_are_never_kept,
        position_is_never_changed,
    ],
)
def test_the_comparison_catches_a_planted_fault(plant, monkeypatch):
    ours("i-raven", 1000)  # Fills the generator's caches with sound values first.
    plant(monkeypatch)
    assert disagreements(theirs("i-raven"), generate("i-raven", 400))


@pytest.mark.parametrize("kind", ["i-raven", "raven", "raven-fair"])
def test_the_answer_is_equally_often_at_each_index(kind):
    for layout in LAYOUTS:
        targets = [problem.target for problem in ours(kind, 1000) if problem.layout is layout]
        assert stats.chisquare(np.bincount(targets, minlength=8)).pvalue > FALSE_ALARM / 21


def commonest_values_score(sample):
    """The expected accuracy of picking the candidate whose values most others share."""
    hits = []
    for problem in sample:
        values = [
            [
                tuple(sorted({getattr(shape, name) for shape in group}))
                for group in scene
                for name in ("slot", *LOOKS)
            ]
            + [len(group) for group in scene]
            for scene in problem.scenes[8:]
        ]
        columns = list(zip(*values, strict=True))
        votes = np.array([sum(map(tuple.count, columns, own)) for own in values])
        best = votes == votes.max()
        hits.append(best[problem.target] / best.sum())
    return np.mean(hits), stats.sem(hits)


def test_commonest_values_give_away_raven_but_not_i_raven():
    assert commonest_values_score(ours("i-raven", 1000))[0] == pytest.approx(0.125, abs=0.01)
    assert commonest_values_score(ours("raven", 1000))[0] > 0.8


@reference_data.needed
@pytest.mark.parametrize("kind", ["i-raven", "raven", "raven-fair"])
def test_commonest_values_score_as_on_the_original_files(kind):
    (a, a_error), (b, b_error) = map(commonest_values_score, (theirs(kind), ours(kind, 1000)))
    print(f"commonest values, {kind}: original {a:.4f} ± {a_error:.4f}, ours {b:.4f}")
    assert abs(a - b) < 3 * np.hypot(a_error, b_error)


@pytest.mark.parametrize(("relations", "limit"), [(1, 0.21), (2, 0.14), (3, 0.14)])
def test_rel_k_candidates_say_no_more_than_they_must(relations, limit):
    """A right value must be unique, so with five types a guess is right one time in four."""
    sample = generate("i-raven", 600, LAYOUTS[:1], relations=relations)
    hits = []
    for problem in sample:
        ruled = [look for look in LOOKS if look in problem.rules[0]]
        values = [tuple(level(scene[0], look) for look in ruled) for scene in problem.scenes[8:]]
        unique = [values.count(value) == 1 for value in values]
        hits.append(unique[problem.target] / sum(unique))
    assert 0.125 <= np.mean(hits) < limit
    assert commonest_values_score(sample)[0] < 0.15


@reference_data.needed
@pytest.mark.parametrize("layout", LAYOUTS, ids=lambda layout: layout.name)
def test_drawing_the_original_scenes_gives_their_panels(layout):
    errors = [
        np.abs(draw(layout, problem.scenes).astype(np.int16) - panels).mean()
        for problem, panels in reference_data.problems("i-raven")
        if problem.layout is layout
    ]
    print(f"drawing error, {layout.name}: {np.mean(errors):.3f} grey levels")
    assert len(errors) == 200
    assert np.mean(errors) < 0.1


@reference_data.needed
@pytest.mark.parametrize(
    ("kind", "count"), [("i-raven", 1400), ("raven", 350), ("raven-fair", 140), ("published", 47)]
)
def test_the_checker_confirms_the_original_files(kind, count):
    assert [check(problem).is_sound for problem in theirs(kind)] == [True] * count
