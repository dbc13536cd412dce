"""Our problems are distributed as the original generators' are."""

import functools

import numpy as np
import pytest
import reference_data
from frequencies import FALSE_ALARM, disagreements, level
from scipy import stats

from data_builders.raven import answers as wrong_answers
from data_builders.raven import generator as problems
from data_builders.raven import rules
from data_builders.raven.answers import allowed_edits
from data_builders.raven.generator import RavenGenerator
from data_builders.raven.layouts import LAYOUTS, draw
from data_builders.raven.problem import check
from data_builders.raven.rules import Plan
from data_builders.raven.scenes import LOOKS


def generate(answers, count, layouts=LAYOUTS, **options):
    generator = RavenGenerator(seed=11, answers=answers, **options)
    return [generator.problem(layout, k) for layout in layouts for k in range(count)]


ours = functools.cache(generate)


def theirs(kind):
    return [problem for problem, _ in reference_data.problems(kind)]


@pytest.mark.slow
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
    patch.setattr(Plan, "keeps_objects", is_constant)


def position_is_never_changed(patch):
    def without_position(*arguments):
        return [edit for edit in allowed_edits(*arguments) if edit.attribute != "position"]

    patch.setattr(wrong_answers, "allowed_edits", without_position)


@pytest.mark.slow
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


@pytest.mark.slow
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
