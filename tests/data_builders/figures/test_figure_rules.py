"""The rules of `figures`: known values, their two halves, and what `data.rules` selects."""

import copy
import dataclasses
import itertools
from unittest import mock

import numpy as np
import pytest

from data_builders.figures import (
    Attribute,
    FiguresGenerator,
    Rule,
    check,
    register_attribute,
    register_rule,
)
from data_builders.figures.attributes import ATTRIBUTES
from data_builders.figures.rules import RULES, Scale, cells_along, is_on
from data_builders.figures.selection import Selection, geometry_of
from scl_jax.core.errors import UserError
from scl_jax.core.geometry import Geometry

SCALES = {
    "nominal": Scale("nominal", range(3)),
    "ordered": Scale("ordered", range(5)),
    "cyclic": Scale("cyclic", range(4)),
    "number": Scale("number", range(1, 7)),
    "set": Scale("set", range(16)),
}
CASES = [(name, kind) for name, rule in RULES.items() for kind in rule.kinds]


@pytest.fixture(autouse=True)
def registries():
    with mock.patch.dict(RULES), mock.patch.dict(ATTRIBUTES):
        yield


@pytest.mark.parametrize(
    ("name", "kind", "lines"),
    [
        ("Constant", "nominal", [[0, 0, 0], [2, 2, 2]]),
        ("Distribute", "nominal", [[0, 1, 2], [2, 0, 1]]),
        ("Alternation", "nominal", [[0, 1, 0, 1], [2, 0, 2, 0]]),
        ("Progression", "ordered", [[4, 3, 2], [2, 1, 0]]),
        ("Progression", "cyclic", [[3, 0, 1], [2, 3, 0]]),
        ("Sum", "number", [[1, 2, 3], [4, 2, 6]]),
        ("Difference", "number", [[5, 2, 3], [6, 5, 1]]),
        ("Union", "set", [[0b0011, 0b0110, 0b0111], [0b1000, 0b1001, 0b1001]]),
        ("Intersection", "set", [[0b0011, 0b0110, 0b0010], [0b1110, 0b0111, 0b0110]]),
        ("ExclusiveOr", "set", [[0b0011, 0b0110, 0b0101], [0b1110, 0b0111, 0b1001]]),
        ("Removal", "set", [[0b0011, 0b0110, 0b0001], [0b1110, 0b0011, 0b1100]]),
        ("Partition", "set", [[0b0011, 0b0100, 0b1000], [0b1000, 0b0001, 0b0110]]),
        ("SameChange", "set", [[0b0001, 0b0010], [0b1001, 0b1010]]),
    ],
)
def test_a_rule_allows_just_the_last_level_that_was_worked_out_by_hand(name, kind, lines):
    rule, scale, right = RULES[name], SCALES[kind], np.array(lines)
    for level in scale.levels:
        tried = right.copy()
        tried[-1, -1] = level
        assert rule.holds(tried, scale) == (level == right[-1, -1])
        assert (rule.impose(tried, scale) == right).all()


@pytest.mark.parametrize(("name", "kind"), CASES)
def test_impose_leaves_just_the_lines_for_which_holds_is_true(name, kind):
    rule, scale, rng = RULES[name], SCALES[kind], np.random.default_rng(0)
    outcomes = set()
    for cells, _ in itertools.product(sorted(rule.cells)[:2], range(60)):
        lines = rule.sample(rng, (3, cells), scale)
        if lines is None or not is_on(lines, scale):
            continue
        assert rule.holds(lines, scale)
        lines = lines.copy()
        lines[rng.integers(3), rng.integers(cells)] = rng.choice(scale.levels)
        is_kept = np.array_equal(rule.impose(lines.copy(), scale), lines)
        assert is_kept == rule.holds(lines, scale), lines
        outcomes.add(is_kept)
    assert outcomes == {True, False}


@pytest.mark.parametrize("direction", ["rows", "columns", "falling", "rising", "both"])
@pytest.mark.parametrize("shape", [(2, 2), (3, 3), (4, 2), (3, 5), (4, 10)])
def test_lines_cover_the_matrix_and_end_in_the_missing_cell(direction, shape):
    geometry = Geometry(*shape)
    for cells in cells_along(direction, geometry):
        assert sorted(cells.ravel()) == list(range(geometry.cells))
        assert cells[-1, -1] == geometry.missing


def pairs(*entries, matrix="3x3"):
    rules = Selection.of(entries, geometry_of(matrix, 8)).rules
    return {f"{attribute}/{rule.name}" for attribute, own in rules.items() for rule in own}


def test_data_rules_takes_rules_attributes_and_pairs_in_any_case():
    assert pairs("sum", "ANGLE/progression") == {"count/Sum", "angle/Progression"}
    assert pairs("hue", "-Constant") == {"hue/Distribute", "hue/Alternation"}
    assert pairs() - pairs("-Union") == {"parts/Union"}
    assert pairs("parts", matrix="2x2") == {"parts/Constant", "parts/SameChange"}
    assert list(Selection.of([2, "4-5"], Geometry()).counts) == [2, 4, 5]


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"rules": ["Unoin"]}, "Did you mean 'Union'"),
        ({"rules": ["hue/Sum"]}, "hue takes Alternation, Constant, Distribute"),
        ({"rules": ["Union"], "matrix": "2x2"}, "cannot hold in a 2 x 2"),
        ({"rules": ["Sum", "-count"]}, "leaves out every rule"),
        ({"rules": "presence/Progression,hue"}, "names presence/Progression, but no fair"),
        ({"rules": "angle,size", "families": "star"}, "names angle, but no fair"),
        ({"distractors": "-people"}, "Unknown entry"),
        ({"seed": -1}, "0 or more"),
        ({"rules": [0]}, "1 to 8 rules"),
        ({"rules": ["3-2"]}, "1 to 8 rules"),
        ({"matrix": "5x3"}, "from 2x2 to 4x10"),
        ({"matrix": "3"}, "from 2x2 to 4x10"),
        ({"candidates": 3}, "from 4 to 8"),
        ({"families": ["stars"]}, "Did you mean 'star'"),
        ({"families": ["star", "-star"]}, "leaves out everything"),
        ({"distractors": ["balanced", "copy"]}, "stands alone"),
        ({"distractors": ["copies"]}, "Did you mean 'copy'"),
    ],
)
def test_a_wrong_setting_is_refused_with_its_cause(settings, cause):
    with pytest.raises(UserError, match=cause):
        FiguresGenerator(**settings)


def test_any_text_in_the_settings_is_understood_or_refused_in_words():
    rng = np.random.default_rng(0)
    pieces = ["", "-", "/", " ", "x", "2", "3", "10", "٣", "²", "hue", "Sum", "star", "people", "{"]
    understood = 0
    for _ in range(1500):
        text = "".join(rng.choice(pieces, rng.integers(1, 4)))
        name = str(rng.choice(["matrix", "rules", "families", "distractors"]))
        try:
            FiguresGenerator(**{name: text if name == "matrix" else [text]})
            understood += 1
        except UserError as error:
            assert f"data.{name}" in str(error)
    assert understood > 50


def own_rule(**members):
    usual = {"name": "Own", "phrase": "{topic} is mine", "kinds": ("ordered",), "cells": (3,)}
    usual |= {"impose": lambda self, lines, scale: lines[:, [0, 1, 1]]}
    usual |= {"holds": lambda self, lines, scale: bool((lines[:, 2] == lines[:, 1]).all())}
    return type("Own", (Rule,), usual | members)()


@pytest.mark.parametrize(
    ("members", "cause"),
    [
        ({"name": "Union"}, "is built in"),
        ({"name": "size"}, "is built in"),
        ({"name": "two words"}, "not one word"),
        ({"phrase": None}, "needs a phrase"),
        ({"phrase": "{subject} rises"}, "in braces"),
        ({"kinds": "ordered"}, "must be a list"),
        ({"directions": ("across",)}, "must be a list"),
        ({"cells": 3}, "must be a list"),
        ({"weight": 0}, "above 0"),
        ({"holds": Rule.holds}, "needs the method holds"),
        ({"holds": lambda self, lines, scale: None}, "its holds returns None"),
        ({"holds": lambda self, lines, scale: True}, "two answers"),
        ({"impose": lambda self, lines, scale: None}, "never returns"),
        ({"impose": lambda self, lines, scale: lines[:, 1:]}, "like its lines"),
        ({"impose": lambda self, lines, scale: lines[:, [0, 2, 2]]}, "work out the last cell"),
        ({"impose": lambda self, lines, scale: lines[:, [0, 1, 3]]}, "2 lines of 3 cells"),
        ({"cells": (3, 4, 5)}, "like its lines"),
    ],
)
def test_a_faulty_rule_of_a_users_is_refused(members, cause):
    register_rule(own_rule())
    with pytest.raises(UserError, match=cause):
        register_rule(own_rule(**members))


def own_attribute(**members):
    usual = {"name": "own", "noun": "width", "excludes": ("size",), "needs_inside": True}
    usual |= {"values": lambda self, rng, plan: [0.3, 0.6, 1.0], "least_radius": 0.4}
    usual |= {"apply": lambda self, look, x: setattr(look, "radius", look.radius * x)}
    return type("Own", (Attribute,), usual | members)()


@pytest.mark.parametrize(
    ("members", "cause"),
    [
        ({"kind": "sorted"}, "kind of own"),
        ({"excludes": ("shape",)}, "must be a list from outline"),
        ({"apply": Attribute.apply}, "needs the method apply"),
        ({"apply": lambda self, look, x: look.figure.moved(x)}, "look the same"),
        ({"apply": lambda self, look, x: setattr(look, "size", x)}, "cannot be drawn"),
        ({"values": lambda self, rng, plan: None}, "cannot be drawn"),
    ],
)
def test_a_faulty_attribute_of_a_users_is_refused_and_forgotten(members, cause):
    with pytest.raises(UserError, match=cause):
        register_attribute(own_attribute(**members))
    assert "own" not in ATTRIBUTES


def test_a_class_is_refused_in_place_of_its_instance():
    with pytest.raises(UserError, match="an instance"):
        register_rule(Rule)


def test_a_rule_may_be_a_dataclass_that_holds_arrays_and_its_copies_give_the_same_items():
    @dataclasses.dataclass
    class Repeat(type(own_rule())):
        table: np.ndarray

    register_rule(Repeat(np.arange(3)))
    register_attribute(dataclasses.dataclass(type(own_attribute(kind="ordered")))())
    generator = FiguresGenerator(rules="own,Own,1-2")
    assert (copy.deepcopy(generator).item(0).levels == generator.item(0).levels).all()


def test_a_rule_in_both_directions_is_not_spoiled_by_its_columns():
    def impose(self, lines, scale):
        lines[1:, 2] = lines[0].sum() - lines[1:, :2].sum(axis=1)
        return lines

    def holds(self, lines, scale):
        return len(set(lines.sum(axis=1).tolist())) == 1

    register_rule(own_rule(kinds=("number",), directions=("both",), impose=impose, holds=holds))
    generator = FiguresGenerator(candidates=4, rules="Own,1")
    assert all(check(generator.item(number)).is_sound for number in range(6))
