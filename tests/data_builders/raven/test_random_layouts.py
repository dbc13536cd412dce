"""Random layouts and rules down the columns: sound problems, with all their labels."""

import collections
import itertools
import math

import numpy as np
import pytest

import scl_jax
from data_builders.raven import LAYOUTS, RavenGenerator, check, draw
from data_builders.raven.layouts import RANDOM, Layout, register_layout
from data_builders.raven.problem import Problem
from scl_jax.core.errors import UserError


@pytest.fixture(scope="module")
def problems():
    return [RavenGenerator().problem(RANDOM, number) for number in range(300)]


@pytest.mark.parametrize("answers", ["i-raven", "raven", "raven-fair"])
@pytest.mark.parametrize("columns", [False, True])
def test_exactly_the_stated_answer_fits(answers, columns):
    generator = RavenGenerator(answers=answers, columns=columns)
    for layout, number in itertools.product((RANDOM, *LAYOUTS), range(25)):
        problem = generator.problem(layout, number)
        assert check(problem).fitting == (problem.target,)


def test_the_layouts_have_any_number_of_parts_and_slots_and_any_size(problems):
    parts = [part for problem in problems for part in problem.layout.components]
    counts = collections.Counter(len(problem.layout.components) for problem in problems)
    assert set(counts) == {1, 2, 3}
    assert min(counts.values()) > 70
    assert {len(part.slots) for part in parts} == set(range(1, 10))
    assert (min(x.side for x in parts), max(x.side for x in parts)) == (0.18, 1)
    assert len({problem.layout for problem in problems}) == len(problems)


def test_slots_lie_in_the_panel_in_reading_order_and_overlap_only_by_nesting(problems):
    for problem in problems:
        parts = [x for x in problem.layout.components if len(x.color) > 1]
        slots = [(slot, part.side) for part in parts for slot in part.slots]
        assert all(list(part.slots) == sorted(part.slots) for part in parts)
        assert all(min(*at, 1 - max(at)) > side / 2 - 1e-3 for at, side in slots)
        for (a, side), (b, other) in itertools.combinations(slots, 2):
            assert math.dist(a, b) > (side + other) / 2 - 2e-3


def test_the_context_shows_every_slot_that_objects_move_around(problems):
    moving = [
        (problem, index)
        for problem in problems
        for index, rules in enumerate(problem.rules)
        if rules.get("position") == "Progression"
    ]
    assert len(moving) > 5
    for problem, index in moving:
        shown = {shape.slot for scene in problem.scenes[:8] for shape in scene[index]}
        assert len(shown) == len(problem.layout.components[index].slots)


def test_rules_down_the_columns_mostly_fail_along_the_rows():
    problems = [RavenGenerator(columns=True).problem(LAYOUTS[3], k) for k in range(40)]
    assert problems[0].transposed() == RavenGenerator().problem(LAYOUTS[3], 0)
    as_rows = [Problem(p.layout, p.scenes, p.rules, p.uniform, p.target) for p in problems]
    assert sum(check(problem).is_sound for problem in as_rows) <= 2


def test_a_rule_can_be_held_out_of_random_layouts():
    generator = RavenGenerator(held_out=("number", "Arithmetic"))
    for number in range(20):
        rules = generator.problem(RANDOM, number).rules
        assert any(x.get("number") == "Arithmetic" for x in rules) == (number % 10 >= 8)


def test_what_cannot_be_drawn_is_refused():
    with pytest.raises(UserError, match="Rel-k needs"):
        RavenGenerator(relations=1).problem(RANDOM, 0)
    with pytest.raises(UserError, match="no other kind"):
        RavenGenerator(varied=True, columns=True)
    with pytest.raises(UserError, match="has the name"):
        register_layout(Layout("Random", "mine", "Singleton", LAYOUTS[0].components))


def test_varied_problems_are_of_every_kind():
    generator = RavenGenerator(varied=True)
    problems = [generator.problem(LAYOUTS[0], number) for number in range(100)]
    is_plain = [
        np.array_equal(generator.panels(problem, number), draw(problem.layout, problem.scenes))
        for number, problem in enumerate(problems)
    ]
    assert all(check(problem).is_sound for problem in problems)
    assert 25 < sum(is_plain) < 55
    assert 15 < sum(problem.columns for problem in problems) < 45
    assert 2 < sum(len(problem.rules[0]) < 5 for problem in problems) < 20


def test_a_folder_that_happens_to_be_called_random_has_no_layout(tmp_path):
    (tmp_path / "random").mkdir()
    image = draw(LAYOUTS[0], RavenGenerator().problem(LAYOUTS[0], 0).scenes)
    np.savez(tmp_path / "random/RAVEN_0_train.npz", image=image, target=0)
    dataset = scl_jax.prepare(
        scl_jax.load_config("configs/raven.py", {"data.source": str(tmp_path)})
    )
    assert dataset.split("train").read(np.arange(1))["layout"] == [-1]


def test_prepared_examples_and_written_files_keep_every_label(tmp_path, run):
    settings = {"data.layouts": "Random,L-R", "data.varied": True, "data.problems_per_layout": 20}
    flags = [f"--config.{name}={value}" for name, value in settings.items()]
    run("generate", "--config=configs/raven.py", *flags, f"--out={tmp_path / 'files'}")
    made, read = (
        scl_jax.prepare(scl_jax.load_config("configs/raven.py", x)).split("all").read(np.arange(40))
        for x in (settings, {"data.source": str(tmp_path / "files")})
    )
    assert made.keys() == read.keys()
    for key in made:
        np.testing.assert_array_equal(made[key], read[key], key)
    assert made["objects"].shape == (40, 16, 3, 9, 4)
    for row, name in enumerate(made["id"]):
        problem = Problem.from_arrays({key: x[row] for key, x in made.items()})
        layout = RANDOM if name.startswith(b"random/") else LAYOUTS[3]
        original = RavenGenerator(varied=True).problem(layout, int(name.split(b"_")[-2]))
        assert (problem.layout, problem.columns) == (original.layout, original.columns)
        assert check(problem).fitting == (original.target,)
