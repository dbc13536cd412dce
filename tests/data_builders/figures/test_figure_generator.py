"""The items of `figures`, their figures, their wrong answers and their words."""

import collections
import functools
import hashlib

import cv2
import numpy as np
import pytest

from data_builders.figures import FiguresGenerator, check, draw
from data_builders.figures.attributes import ATTRIBUTES
from data_builders.figures.distractors import PEOPLES
from data_builders.figures.families import FAMILIES, random_figure
from data_builders.figures.figure import CIRCLE, straight
from data_builders.figures.generator import REVISION
from data_builders.figures.labels import attribute_names, labels_of, rule_names
from data_builders.figures.rules import DIRECTIONS, RULES
from data_builders.figures.words import fault_in_words, rules_in_words
from scl_jax.analysis.shortcuts import expected_scores
from scl_jax.core.errors import UserError

SQUARE = straight([-1 - 1j, 1 - 1j, 1 + 1j, -1 + 1j]).moved(0.5)


@functools.cache
def items(count, **settings):
    generator = FiguresGenerator(**settings)
    return [generator.item(number) for number in range(count)]


def ruled(item):
    return [variable for variable in item.variables if variable.rule]


def test_measures_of_figures_have_their_known_values():
    assert SQUARE.area == pytest.approx(1) and SQUARE.length == pytest.approx(4)
    assert CIRCLE.area == pytest.approx(np.pi, rel=0.01)
    assert SQUARE.lower_part(0.25).area == pytest.approx(0.25)
    triangle = straight([-1, 1, 1j])
    assert triangle.lower_part(0.5).area == pytest.approx(0.75)
    assert SQUARE.hatch(0, 0.25).length == pytest.approx(4)
    assert SQUARE.distances(SQUARE, np.array([1j]))[0] < 0.06
    assert SQUARE.distances(CIRCLE).min() == pytest.approx(0.5, abs=0.07)


@pytest.mark.parametrize("family", FAMILIES)
def test_a_family_gives_ever_new_figures_that_fit_the_unit_circle(family):
    rng = np.random.default_rng(0)
    figures = [random_figure(rng, family) for _ in range(60)]
    for figure in figures:
        assert abs(np.concatenate(figure.pieces)).max() == pytest.approx(1, abs=0.01)
        assert figure.is_closed == FAMILIES[family].is_closed
    assert len({figure.points.round(3).tobytes() for figure in figures}) > 30


def test_an_item_depends_only_on_its_seed_and_its_number():
    first = draw(FiguresGenerator(3).item(5))
    other = FiguresGenerator(3)
    assert not np.array_equal(draw(other.item(4)), first)
    assert np.array_equal(draw(other.item(5)), first)
    assert not np.array_equal(draw(FiguresGenerator(4).item(5)), first)


@pytest.mark.slow
def test_the_default_items_have_every_rule_attribute_direction_and_family():
    sample = items(700)
    variables = [variable for item in sample for variable in ruled(item)]
    assert {x.rule.name for x in variables} == set(RULES)
    assert {x.attribute.name for x in variables} == set(ATTRIBUTES)
    assert {x.direction for x in variables} == set(DIRECTIONS)
    assert {len(item.layers) for item in sample} == {1, 2, 3, 4, 5}
    layers = [layer for item in sample for layer in item.layers]
    assert set().union(*(layer.families for layer in layers)) == set(FAMILIES)
    for word in ("outer", "border", "overlaid", "curved", "left"):
        assert any(word in layer.name for layer in layers)
    for item in sample:
        assert len({layer.name for layer in item.layers}) == len(item.layers)
    for field in ("paper", "blur", "quality"):
        assert len({getattr(item.wear, field) for item in sample}) > 20
    assert any(item.guides for item in sample)


@pytest.mark.parametrize(
    ("matrix", "candidates"), [("2x2", 4), ("2x3", 5), ("3x2", 6), ("3x3", 8), ("4x10", 7)]
)
@pytest.mark.parametrize("distractors", ["balanced", "people"])
def test_items_of_any_geometry_are_sound(matrix, candidates, distractors):
    count = 2 if matrix == "4x10" else 4
    for item in items(count, matrix=matrix, candidates=candidates, distractors=(distractors,)):
        assert draw(item, 32).shape == (item.geometry.context + candidates, 32, 32, 3)
        assert check(item).flaws == ()


@pytest.mark.slow
@pytest.mark.parametrize("name", [*RULES, *ATTRIBUTES])
def test_each_rule_and_attribute_can_be_asked_for_alone_and_is_sound(name):
    for item in items(8, rules=(name, "1-2")):
        assert len(ruled(item)) in (1, 2)
        assert all(name in (x.rule.name, x.attribute.name) for x in ruled(item))
        assert check(item).flaws == ()


def test_the_number_of_rules_is_as_asked():
    assert {len(ruled(item)) for item in items(6, rules=(8,))} == {8}


def test_what_is_left_out_never_occurs():
    for item in items(40, rules=("-hue", "-Constant"), families=("-polygon",), wear=False):
        assert all(x.rule.name != "Constant" for x in ruled(item))
        assert all("polygon" not in layer.families for layer in item.layers)
        assert np.ptp(draw(item, 16), axis=-1).max() == 0


@pytest.mark.slow
def test_settings_that_allow_no_item_are_refused():
    with pytest.raises(UserError, match="No fair item"):
        FiguresGenerator(rules="count,8").item(0)


@pytest.mark.slow
@pytest.mark.parametrize(("matrix", "candidates"), [("3x3", 8), ("2x2", 5)])
def test_balanced_candidates_give_nothing_away_and_peoples_do(matrix, candidates):
    def scores(count, **settings):
        found = collections.defaultdict(list)
        for item in items(count, matrix=matrix, candidates=candidates, **settings):
            example = {"panels": draw(item, 32), "target": item.target}
            levels = item.levels[item.geometry.context :].tolist()
            for name, x in expected_scores(example, item.geometry, levels).items():
                found[name].append(x - 1 / candidates)
        return {name: np.mean(own) for name, own in found.items()}

    assert max(map(abs, scores(700).values())) < 0.045
    assert scores(100, distractors=("changed",))["typical_attributes"] > 0.3


@pytest.mark.parametrize("candidates", [4, 6, 8])
def test_some_balanced_wrong_answer_breaks_only_rules(candidates):
    for item in items(50, candidates=candidates, rules=("1-2",)):
        is_fixed = np.array([variable.rule is None for variable in item.variables])
        assert (item.levels[8:] == item.answer[None])[:, is_fixed].all(axis=1).sum() > 1


def test_each_of_peoples_wrong_answers_is_what_its_label_says():
    seen = set()
    for item in items(60, distractors=("people",)):
        neighbours = item.levels[[4, 5, 7]]
        is_set = np.array([x.scale.kind == "set" for x in item.variables])
        for levels, kind in zip(item.levels[8:], item.distractors, strict=True):
            differs = levels != item.answer
            if kind == "copy":
                assert (levels[None] == neighbours).all(axis=1).any()
            elif kind in ("changed", "wrong_rule"):
                assert differs.sum() == 1
            elif kind == "missing":
                assert differs.any() and (levels <= item.answer).all()
            elif kind == "blend":
                assert ((levels[None] == neighbours).any(axis=0) | is_set).all()
            else:
                assert kind == "" and not differs.any()
            seen.add(kind)
    assert seen == {"", *PEOPLES}


def test_the_labels_name_the_items_rules():
    for item in items(20, distractors=("people",)):
        labels, count = labels_of(item), len(item.variables)
        assert (labels["levels"][:, :count] == item.levels).all()
        assert (labels["rules"][count:] == -1).all()
        for (layer, attribute, rule, way), x in zip(labels["rules"], item.variables, strict=False):
            assert (layer, attribute_names()[attribute]) == (x.layer, x.attribute.name)
            assert rule_names().get(rule) == (x.rule and x.rule.name)
            assert x.direction == ("" if way == -1 else DIRECTIONS[way])
        kinds = [["balanced", *PEOPLES, ""][code] for code in labels["distractors"]]
        assert kinds == [""] * 8 + list(item.distractors)
        has_fault = [bool(line) for line in labels["faults"].split("\n")]
        assert has_fault == [k != item.target for k in range(8)]


def ink(panel):
    return 255.0 - panel.min(axis=-1)


def centre_of(panel):
    """As a complex number, with y upwards."""
    moments = cv2.moments(ink(panel))
    return complex(moments["m10"], -moments["m01"]) / moments["m00"] - 63.5 + 63.5j


def plain_progressions(attribute):
    """Yields the sentence and the first row of items with one layer and no guide lines."""
    for item in items(40, rules=(f"{attribute}/Progression", 1), wear=False):
        if len(item.layers) == 1 and not item.guides and ruled(item)[0].direction == "rows":
            yield item, rules_in_words(item)[0], draw(item)[:3]


def test_the_words_say_which_way_the_pixels_turn():
    ways = set()
    for item, words, row in plain_progressions("angle"):
        is_upright = {x.attribute.name for x in item.variables}.isdisjoint({"count", "hatching"})
        if "by 90 degrees" in words and "clockwise" in words and is_upright:
            way = 1 if "anticlockwise" in words else -1
            assert abs(ink(np.rot90(row[0], way)) - ink(row[1])).mean() < 0.5
            assert abs(ink(np.rot90(row[0], -way)) - ink(row[1])).mean() > 0.5
            ways.add(way)
    assert ways == {1, -1}


def test_the_words_say_which_way_the_pixels_move():
    ways = set()
    for _, words, row in plain_progressions("place"):
        first, second, third = map(centre_of, row)
        steps = np.array([second - first, third - second])
        if "clockwise" in words and "one place" in words:
            assert ((second / first).imag > 0) == ("anticlockwise" in words)
            ways.add("round")
        for word, step in {"right": 1, "left": -1, "up": 1j, "down": -1j}.items():
            if f"one place {word}" in words:  # The other step may be the one back to the start.
                assert (steps[abs(steps).argmin()] / step).real > 10
                ways.add("along")
    assert ways == {"round", "along"}


@pytest.mark.parametrize(
    ("attribute", "more"), [("size", "larger"), ("shade", "darker"), ("count", "rises")]
)
def test_the_words_say_whether_the_ink_grows(attribute, more):
    found = set()
    for _, words, row in plain_progressions(attribute):
        assert (ink(row[2]).sum() > ink(row[0]).sum()) == (more in words)
        found.add(more in words)
    assert found == {True, False}


def test_a_fault_says_which_way_the_size_is_wrong():
    found = set()
    for item, _, _ in plain_progressions("size"):
        inks = ink(draw(item)[8:]).sum(axis=(1, 2))
        for candidate, own in enumerate(inks):
            words = fault_in_words(item, candidate)
            if ";" not in words and words.endswith(("larger.", "smaller.")):
                assert (own < inks[item.target]) == words.endswith("larger.")
                found.add(words[-7:])
    assert len(found) == 2


def test_in_a_2x2_matrix_no_turn_of_a_figure_is_also_its_mirror_image():
    for item in items(15, matrix="2x2", candidates=4, rules=("angle", 1)):
        figure = item.look(ruled(item)[0].layer, item.levels[0].tolist()).figure
        assert figure.distances(figure, is_mirrored=True).min() > 0.15


def test_in_a_2x2_matrix_no_plain_shift_of_a_figure_leads_to_another_place():
    turned = 0
    for item in items(60, matrix="2x2", candidates=4, rules=("place/Progression", 1)):
        (variable,) = ruled(item)
        a, b, c, d = map(variable.value, item.matrix(item.variables.index(variable)).tolist())
        shifted = c + b - a
        if abs(shifted - d) > 0.01:
            assert min(abs(shifted - place) for place in variable.values) > 0.01
            turned += 1
    assert turned > 5


def test_in_a_2x2_matrix_no_turn_of_a_pattern_explains_the_first_row_with_another_answer():
    def is_same(one, other):
        return abs(ink(one) - ink(other)).max() < 80

    explained = 0
    for item in items(80, matrix="2x2", candidates=4, rules=("parts", 1), wear=False):
        panels = draw(item)
        for turn in (np.rot90, np.fliplr, np.flipud, lambda x: np.rot90(x, -1)):
            if is_same(turn(panels[0]), panels[1]):
                assert is_same(turn(panels[2]), panels[3 + item.target]) or item.guides
                explained += 1
    assert explained


def test_in_a_2x2_matrix_only_values_without_an_order_swap():
    for item in items(60, matrix="2x2", candidates=4, rules=("Constant",)):
        for x in ruled(item):
            if x.direction == "falling":
                assert x.attribute.name in ("outline", "hue") or len(x.values) == 2


def test_a_figure_that_turns_or_is_mirrored_has_no_hatching_that_would_stay():
    for item in items(30, rules=("angle", "mirroring", "flipping", "hatching", 3)):
        for layer in range(len(item.layers)):
            names = {x.attribute.name for x in item.variables if x.layer == layer}
            assert "hatching" not in names or not names & {"angle", "mirroring", "flipping"}


def test_in_a_2x2_matrix_no_doubling_of_a_count_leads_to_another_answer():
    for item in items(60, matrix="2x2", candidates=4, rules=("count/Progression", 1)):
        a, b, c, d = item.matrix(item.variables.index(ruled(item)[0]))
        assert (b != 2 * a or d == 2 * c) and (c != 2 * a or d == 2 * b)


def test_a_seed_gives_the_items_of_this_revision():
    """If this fails, raise `REVISION`, so that no dataset of the earlier items is used."""
    digest = hashlib.sha256()
    for item in items(12):
        digest.update(item.levels.tobytes() + labels_of(item)["words"].encode())
    assert (REVISION, digest.hexdigest()[:12]) == (1, "4b71630bf5ff")
