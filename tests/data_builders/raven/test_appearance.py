"""Each change of appearance does what its name says, and touches nothing but the pixels."""

import numpy as np
import pytest

from data_builders.raven import LAYOUTS, RavenGenerator, draw
from data_builders.raven.appearance import ALL, CHANGES, restyled
from scl_jax.core.errors import UserError


def drawn(*changes, number=0, layout=LAYOUTS[0]):
    generator = RavenGenerator(appearance=changes)
    return generator.panels(generator.problem(layout, number), number)


def box(panels):
    """The first and last row and column of each panel's ink."""
    return np.array([[x.min(0), x.max(0)] for x in map(np.argwhere, panels < 128)])


def test_without_a_change_the_panels_and_the_datasets_name_are_as_ever():
    problem = RavenGenerator().problem(LAYOUTS[0], 0)
    np.testing.assert_array_equal(drawn(), draw(LAYOUTS[0], problem.scenes))
    assert list(RavenGenerator().identity()) == ["seed", "answers", "held_out", "relations"]


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_is_repeatable_and_leaves_the_problem(change):
    changed = RavenGenerator(appearance=(change,))
    assert changed.problem(LAYOUTS[6], 3) == RavenGenerator().problem(LAYOUTS[6], 3)
    assert changed.identity() != RavenGenerator().identity()
    np.testing.assert_array_equal(drawn(change), drawn(change))
    assert any((drawn(change, number=k) != drawn(number=k)).any() for k in range(5))


def test_each_panel_moves_on_its_own_by_up_to_four_pixels():
    shifts = np.concatenate(
        [box(drawn("place", number=k)) - box(drawn(number=k)) for k in range(4)]
    )
    np.testing.assert_array_equal(shifts[:, 0], shifts[:, 1])
    assert set(shifts.ravel()) == set(range(-4, 5))
    assert len(np.unique(shifts[:16], axis=0)) > 8


def test_shrinking_takes_a_fifth_off_and_moves_all_panels_alike():
    before, after = box(drawn()), box(drawn("shrink"))
    offsets = (after - 0.8 * before).reshape(-1, 2)
    assert np.ptp(offsets, axis=0).max() < 2
    assert offsets.min() > -1


def test_shapes_without_an_order_never_meet_a_progression():
    """A polygon's or a star's corners must grow with its level."""
    generator = RavenGenerator(appearance=("shapes",))
    for number in range(40):
        problem = generator.problem(LAYOUTS[0], number)
        if problem.rules[0]["type"] == "Progression":
            outlines = restyled(problem, ["shapes"], np.random.default_rng(number)).components
            assert outlines[0].outlines[-1] in ("heptagon", "star7")


def test_changes_are_named_in_any_order_and_unknown_ones_are_refused():
    assert RavenGenerator(appearance=("noise", "all")) == RavenGenerator(appearance=ALL[::-1])
    with pytest.raises(UserError, match="Did you mean 'color'"):
        RavenGenerator(appearance=("colour",))
    with pytest.raises(UserError, match="Choose one"):
        RavenGenerator(appearance=("all", "shrink"))
