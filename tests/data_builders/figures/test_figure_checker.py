"""The checker of `figures` catches each kind of planted fault."""

import dataclasses
from unittest import mock

import numpy as np
import pytest

from data_builders.figures import FiguresGenerator, check, draw
from data_builders.figures.figure import CIRCLE
from data_builders.figures.looks import Colour
from data_builders.figures.rules import RULES


def plain_item(rule, **settings):
    """Returns an item of one layer, and the number of its one variable with a rule."""
    generator = FiguresGenerator(rules=[rule, 1], **settings)
    for item in map(generator.item, range(100)):
        (index,) = (k for k, variable in enumerate(item.variables) if variable.rule)
        if len(item.layers) == 1 and item.variables[index].direction == "rows":
            assert check(item).is_sound
            return item, index
    raise AssertionError("There is no such item.")


def codes(item, panels=None):
    return {flaw.code for flaw in check(item, panels).flaws}


def with_levels(item, where, levels):
    changed = item.levels.copy()
    changed[where] = levels
    return dataclasses.replace(item, levels=changed)


def with_values(item, index, values):
    variables = list(item.variables)
    variables[index] = dataclasses.replace(variables[index], values=values)
    return dataclasses.replace(item, variables=tuple(variables))


def test_a_wrong_key_is_caught():
    item, _ = plain_item("Distribute")
    verdict = check(dataclasses.replace(item, target=(item.target + 1) % 8))
    assert verdict.fitting == (item.target,)
    assert {"broken", "several"} <= {flaw.code for flaw in verdict.flaws}


def test_a_second_right_candidate_is_caught():
    item, _ = plain_item("Progression")
    assert codes(with_levels(item, 8 + (item.target + 1) % 8, item.answer)) == {"several", "unseen"}


@pytest.mark.parametrize("rule", RULES)
def test_a_cell_that_breaks_its_rule_is_caught(rule):
    item, index = plain_item(rule)
    levels = item.variables[index].scale.levels
    wrong = levels[(levels.index(item.levels[2, index]) + 1) % len(levels)]
    assert "broken" in codes(with_levels(item, (2, index), wrong))


def test_a_change_in_what_should_stay_the_same_is_caught():
    item, index = plain_item("angle")
    fixed = (index + 1) % len(item.variables)
    other = next(x for x in item.variables[fixed].scale.levels if x != item.levels[0, fixed])
    assert "broken" in codes(with_levels(item, (0, fixed), other))


def test_a_context_that_another_rule_explains_is_caught():
    item, index = plain_item("Union", candidates=4)
    # No parts overlap in the full rows, so an exclusive or fits them as well as a union does.
    levels = [1, 2, 3, 4, 2, 6, 3, 5, 7, 1, 2, 4]
    planted = dataclasses.replace(with_levels(item, (slice(None), index), levels), target=0)
    (flaw,) = check(planted).flaws
    assert flaw.code == "ambiguous" and "ExclusiveOr (rows)" in flaw.text


def test_an_outline_that_hides_its_angle_is_caught():
    item, _ = plain_item("angle")
    layer = item.layers[0]
    round_look = dataclasses.replace(layer.look, figure=CIRCLE)
    item = dataclasses.replace(item, layers=(dataclasses.replace(layer, look=round_look),))
    for index, variable in enumerate(item.variables):
        if variable.attribute.name == "outline":
            item = with_values(item, index, [CIRCLE] * len(variable.values))
    assert any("the angle" in x.text for x in check(item).flaws if x.code == "unseen")


def test_sizes_or_hues_that_are_too_close_are_caught():
    item, index = plain_item("size")
    count = len(item.variables[index].values)
    assert codes(with_values(item, index, np.linspace(0.98, 1, count).tolist())) == {"unseen"}
    item, index = plain_item("hue")
    reds = [Colour("red", (0.8 + 0.02 * k, 0.1, 0.1)) for k in range(4)]
    assert codes(with_values(item, index, reds)) == {"unseen"}


def test_a_part_that_lies_under_another_is_caught():
    item, index = plain_item("ExclusiveOr")
    first, _, *others = item.variables[index].values
    assert codes(with_values(item, index, [first, first, *others])) == {"unseen"}


def test_pixels_that_are_not_the_items_or_are_too_few_are_caught():
    item, _ = plain_item("outline/Distribute")
    panels = draw(item)
    assert codes(item, panels[[1, 0, *range(2, 16)]]) == {"mislabelled"}
    assert codes(item, draw(item, 4)) == {"unseen"}


def test_a_slip_in_the_generators_half_of_a_rule_is_caught():
    with mock.patch.object(type(RULES["Union"]), "combine", lambda _, x: x[:, 0] | x[:, 1] | 1):
        generator = FiguresGenerator(rules=["Union", 1])
        found = [codes(generator.item(number)) for number in range(100, 108)]
    assert any("broken" in own for own in found)


def test_the_generator_and_the_checker_use_different_halves_of_each_rule():
    def forbid(stack, *methods):
        for rule in RULES.values():
            for method in methods:
                stack.setattr(type(rule), method, lambda *_: pytest.fail("It was called."))

    with pytest.MonkeyPatch.context() as patch:
        forbid(patch, "holds")
        items = [FiguresGenerator(9).item(number) for number in range(5)]
    with pytest.MonkeyPatch.context() as patch:
        forbid(patch, "impose", "sample")
        assert all(check(item).is_sound for item in items)
