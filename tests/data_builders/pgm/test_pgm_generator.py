"""PGM-style problems obey their triples, at PGM's frequencies, and hide their answers."""

import collections
import dataclasses
from random import Random

import numpy as np
import pytest

from data_builders.pgm import drawing as pgm_drawing
from data_builders.pgm import rules as pgm_rules
from data_builders.pgm.checker import check, rules_in
from data_builders.pgm.generator import PgmGenerator
from data_builders.pgm.problem import Line, Scene, Shape, Triple
from scl_jax.models import SCLPlusPGM

# In how many of 5,000 real neutral problems each occurs.
PUBLISHED = {"color": 2243, "type": 2207, "size": 956, "position": 854, "number": 539}
PUBLISHED |= {"consistent_union": 1453, "OR": 1275, "XOR": 1271, "AND": 1250, "progression": 1124}
PUBLISHED |= {"shape": 3283, "line": 2979, 1: 3426, 2: 1355, 3: 213, 4: 6}


@pytest.fixture(scope="module")
def problems():
    return [PgmGenerator(seed=3).problem(k) for k in range(500)]


@pytest.mark.slow
def test_each_problem_has_its_triples_no_others_and_one_answer(problems):
    assert len({triple for problem in problems for triple in problem.triples}) == 29
    for problem in problems:
        matrix = [*problem.scenes[:8], problem.scenes[8 + problem.target]]
        assert rules_in(matrix) == set(problem.triples)
    assert all(check(problem).is_sound for problem in problems[:250])


def test_four_triples_fit_together(monkeypatch):
    monkeypatch.setattr(pgm_rules, "_SIZE_COUNTS", (0, 0, 0, 1))
    made = [PgmGenerator().problem(k) for k in range(40)]
    assert all(len(problem.triples) == 4 and check(problem).is_sound for problem in made)


def test_the_checker_notices_a_wrong_target_and_a_second_answer(problems):
    for problem in problems[:20]:
        assert check(dataclasses.replace(problem, target=(problem.target + 1) % 8)).broken
        twice = (*problem.scenes[:8], *[problem.scenes[8 + problem.target]] * 8)
        assert not check(dataclasses.replace(problem, scenes=twice)).is_sound


def test_the_checker_reads_rows_and_columns_worked_by_hand():
    kinds = ["01", "12", "02", "3", "34", "4", "05", "15", "01"]
    greys = [1, 4, 1, 3, 6, 3, 5, 8, 5]
    pairs = zip(kinds, greys, strict=True)
    matrix = [Scene((), tuple(Line(int(k), grey) for k in kind)) for kind, grey in pairs]
    assert rules_in(matrix) == {Triple("line", "type", "XOR"), ("line", "color", "progression")}


def test_the_triples_come_at_the_published_frequencies():
    rng = Random(0)
    drawn = [pgm_rules.draw_triples(rng) for _ in range(50_000)]
    counts = collections.Counter(x for s in drawn for x in {len(s), *(w for t in s for w in t)})
    for name, count in PUBLISHED.items():
        assert abs(counts[name] / 10 - count) < (count * (1 - count / 5000)) ** 0.5, name


def test_problems_depend_on_seed_and_number_and_targets_are_even(problems):
    assert PgmGenerator(seed=3).problem(77) == problems[77] != PgmGenerator().problem(77)
    assert np.bincount([problem.target for problem in problems]).min() > 500 / 8 - 23


def test_neither_the_commonest_nor_the_rarest_values_give_the_answer_away(problems):
    def shown(scene, triple):
        things = scene.shapes if triple.object == "shape" else scene.lines
        if triple.attribute == "number":
            return len(things)
        return frozenset(getattr(thing, triple.attribute) for thing in things)

    scores = []
    for problem in problems:
        values = [[shown(scene, t) for scene in problem.scenes[8:]] for t in problem.triples]
        votes = np.sum([[row.count(value) for value in row] for row in values], axis=0)
        picks = [votes == votes.max(), votes == votes.min()]
        scores.append([pick[problem.target] / pick.sum() for pick in picks])
    assert np.mean(scores, axis=0).max() < 0.15


def test_every_level_is_drawn_differently():
    shapes = [Shape(4, kind, size, 3) for kind in range(7) for size in range(10)]
    shapes += [Shape(slot, 0, 0, color) for slot in (0, 8) for color in range(10)]
    scenes = [Scene((shape,), ()) for shape in shapes]
    scenes += [Scene((), (Line(kind, color),)) for kind in range(6) for color in range(10)]
    assert len({panel.tobytes() for panel in pgm_drawing.draw(scenes)}) == len(scenes)


def test_the_models_front_end_reads_each_lines_grey_under_the_largest_shapes():
    shapes = tuple(Shape(slot, 0, 9, 9) for slot in range(9))
    panels = pgm_drawing.draw([Scene(shapes, (Line(k % 6, k // 2),)) for k in range(16)])
    lines = np.asarray(SCLPlusPGM().front_end(panels[None]))[0, :, :48].reshape(16, 6, 8)
    expected = [(255 - pgm_drawing.GREYS[k // 2]) * (np.arange(6) == k % 6) for k in range(16)]
    np.testing.assert_array_equal(lines[..., 3], expected)
