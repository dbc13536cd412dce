"""Properties of every generated problem."""

import dataclasses

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from data_builders.raven import checker
from data_builders.raven import npz as raven_npz
from data_builders.raven import xml as raven_xml
from data_builders.raven.builder import Raven
from data_builders.raven.generator import RavenGenerator
from data_builders.raven.layouts import LAYOUTS, draw, find_layout
from data_builders.raven.problem import Problem, check
from data_builders.raven.scenes import LOOKS, RULES
from scl_jax.core.examples import Verdict
from scl_jax.data.dataset import Dataset

CONFIG = "--config=configs/raven.py"
SINGLE = [find_layout(name) for name in ("Center", "L-R", "U-D", "O-IC")]
seeded = settings(derandomize=True, deadline=None, max_examples=400, database=None)
seeds, numbers = st.integers(0, 2**31), st.integers(0, 10**6)
kinds = st.sampled_from(["i-raven", "raven", "raven-fair"])


def labels(problem):
    return {key: np.asarray(x).tolist() for key, x in problem.to_arrays().items()}


@seeded
@given(seeds, kinds, st.sampled_from(LAYOUTS), numbers)
def test_exactly_one_of_eight_different_candidates_fits(seed, kind, layout, number):
    problem = RavenGenerator(seed, kind).problem(layout, number)
    assert check(problem) == Verdict((), (problem.target,))
    assert len({tuple(frozenset(group) for group in scene) for scene in problem.scenes[8:]}) == 8
    for scene in problem.scenes:
        for component, group in zip(layout.components, scene, strict=True):
            assert 0 < len(group) == len({shape.slot for shape in group})
            assert all(getattr(s, look) in component.levels(look) for s in group for look in LOOKS)
    assert labels(Problem.from_arrays(problem.to_arrays())) == labels(problem)


@seeded
@given(seeds, st.sampled_from(LAYOUTS), numbers)
def test_the_kinds_of_answers_share_context_and_right_answer(seed, layout, number):
    problems = [RavenGenerator(seed, k).problem(layout, number) for k in ("i-raven", "raven")]
    assert len({(*p.scenes[:8], p.scenes[8 + p.target]) for p in problems}) == 1


@settings(seeded, max_examples=40)
@given(seeds, st.sampled_from(LAYOUTS), st.integers(0, 7))
def test_the_checker_notices_a_changed_context_and_a_second_answer(seed, layout, panel):
    problem = RavenGenerator(seed).problem(layout, 0)
    scenes, wrong = list(problem.scenes), 8 + (problem.target + 1) % 8
    scenes[wrong] = scenes[8 + problem.target]
    assert len(check(dataclasses.replace(problem, scenes=scenes)).fitting) == 2
    if problem.rules[0]["type"] != "Constant" or len(layout.components[0].slots) == 1:
        changed = tuple(s._replace(type=s.type % 5 + 1) for s in scenes[panel][0])
        scenes[panel] = (changed, *scenes[panel][1:])
        assert (0, "type") in check(dataclasses.replace(problem, scenes=scenes)).broken


@seeded
@given(seeds, st.sampled_from(LAYOUTS), numbers, st.sampled_from(LOOKS), st.sampled_from([0, 1, 3]))
def test_a_held_out_pair_is_in_every_test_problem_and_no_other(seed, layout, number, look, rule):
    problem = RavenGenerator(seed, held_out=(look, RULES[rule])).problem(layout, number)
    has_pair = any(
        rules[look] == RULES[rule] and (component.name, look) != ("Out", "color")
        for component, rules in zip(layout.components, problem.rules, strict=True)
    )
    assert has_pair == (number % 10 >= 8)
    assert check(problem).is_sound


@seeded
@given(seeds, st.sampled_from(SINGLE), numbers, st.integers(1, 3))
def test_rel_k_rules_k_attributes_and_no_other_by_accident(seed, layout, number, k):
    problem = RavenGenerator(seed, relations=k).problem(layout, number)
    assert check(problem).is_sound
    assert len(set(problem.scenes[8:])) == 8
    for index, (component, rules) in enumerate(zip(layout.components, problem.rules, strict=True)):
        looks = [look for look in LOOKS if len(component.levels(look)) > 1]
        assert sum(look in rules for look in looks) == min(k, len(looks))
        for look in set(looks) - set(rules):
            for last in problem.scenes[8:]:
                levels = [getattr(s[index][0], look) for s in (*problem.scenes[:8], last)]
                assert not any(checker.levels_obey(rule, look, levels) for rule in RULES)


@seeded
@given(seeds, st.sampled_from(SINGLE), numbers, st.integers(1, 2))
@pytest.mark.parametrize(("unruled", "first_alike"), [("cell", 8), ("problem", 0)])
def test_the_other_readings_of_rel_k_change_only_what_has_no_rule(
    unruled, first_alike, seed, layout, number, k
):
    usual = RavenGenerator(seed, relations=k).problem(layout, number)
    problem = RavenGenerator(seed, relations=k, unruled=unruled).problem(layout, number)
    assert check(problem).is_sound
    for index, rules in enumerate(problem.rules):
        for look in LOOKS:
            levels, before = (
                [getattr(s[index][0], look) for s in x.scenes] for x in (problem, usual)
            )
            if look not in rules:
                before[first_alike:] = [before[8 + usual.target]] * (16 - first_alike)
            assert levels == before


def test_raven_fair_never_repeats_an_image():
    layout = find_layout("O-IG")  # Its two smallest squares look the same.
    for number in range(150):
        problem = RavenGenerator(answers="raven-fair").problem(layout, number)
        assert len(np.unique(draw(layout, problem.scenes[8:]).reshape(8, -1).view("V25600"))) == 8


@pytest.mark.slow
def test_the_problems_do_not_depend_on_the_workers_or_the_count(tmp_path):
    def build(workers, count):
        builder = Raven(
            RavenGenerator(3), problems_per_layout=count, data_dir=tmp_path, workers=workers
        )
        builder.download_and_prepare()
        source = builder.as_data_source("train")
        return {source[k]["id"]: source[k]["panels"].tobytes() for k in range(len(source))}

    few, many = build(1, 10), build(2, 20)
    assert len(few) == 42
    assert few.items() < many.items()


def test_generate_writes_files_that_read_back_as_the_generated_data(run, tmp_path):
    settings = [CONFIG, "--config.data.problems_per_layout=10"]
    assert run("generate", *settings, f"--out={tmp_path}")["count"] == 70
    direct = run("prepare", *settings)
    from_files = run("prepare", CONFIG, f"--config.data.source={tmp_path}")
    assert (direct["origin"], from_files["origin"]) == ("generated", "files")
    a, b = (
        Dataset(tmp_path / x["path"]).split("all").read(np.arange(70)) for x in (direct, from_files)
    )
    np.testing.assert_equal(a, b)

    path = tmp_path / "distribute_four" / "RAVEN_8_test.npz"
    assert {key: (x.shape, x.dtype.str) for key, x in np.load(path).items()} == {
        "target": ((), "<i8"),
        "predict": ((), "<i8"),
        "image": ((16, 160, 160), "|u1"),
        "meta_matrix": ((8, 9), "|u1"),
        "meta_structure": ((21,), "|u1"),
        "meta_target": ((9,), "|u1"),
        "structure": ((8,), "|S15"),
    }
    assert np.flatnonzero(np.load(path)["meta_structure"]).tolist() == [0, 10, 12]
    target = raven_npz.read_problem(path.read_bytes())["target"]
    problem = raven_xml.read_problem(path.with_suffix(".xml").read_bytes(), target)
    assert check(problem).is_sound


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        (["problems_per_layout=0"], "problems_per_layout"),
        (["held_out=type,Arithmetic"], "never has it"),
        (["held_out=number,Constant", "layouts=Center"], "Center never has it"),
        (["held_out=colour,Constant"], "Did you mean 'color'"),
        (["held_out=color"], "an attribute and a rule"),
        (["relations=4"], "relations"),
        (["relations=1"], "2x2"),
        (["unruled=cell"], "needs relations"),
        (["relations=1", "unruled=cells"], "Did you mean 'cell'"),
        (["answers=iraven"], "Did you mean 'i-raven'"),
        (["layouts=Centre"], "Did you mean 'Center'"),
    ],
)
@pytest.mark.parametrize("command", ["prepare", "generate"])
def test_an_impossible_request_is_refused_at_once(refused, tmp_path, command, settings, cause):
    where = f"--out={tmp_path}/out" if command == "generate" else f"--config.data.dir={tmp_path}"
    assert cause in refused(command, CONFIG, where, *(f"--config.data.{s}" for s in settings))
    assert not list(tmp_path.iterdir())
