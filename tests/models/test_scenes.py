"""Slots, parts and motion, on circles whose arrangement is known."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from scl_jax.models.scl_objects import polar
from scl_jax.models.scl_objects.relations import Motion
from scl_jax.models.scl_objects.scenes import NO_SLOT, _divisions, arrange

GRID = [(row, column, 0.06) for row, column in itertools.product((0.2, 0.5, 0.8), repeat=2)]
_arrange = jax.jit(arrange)


def scenes(panels, shades=lambda panel, circle: 0.0, jitter=0.0):
    """Takes each panel's circles. Those past the last given panel repeat it."""
    size = len(polar.RINGS) * len(polar.HARMONICS)
    circles, descriptors = np.zeros((16, 12, 3)), np.zeros((16, 12, size))
    rng = np.random.default_rng(0)
    for panel in range(16):
        shift = np.r_[rng.uniform(-jitter, jitter, 2), 0]
        for index, circle in enumerate(panels[min(panel, len(panels) - 1)]):
            circles[panel, index] = circle + shift
            descriptors[panel, index, 0] = shades(panel, circle)
    return _arrange(circles, descriptors)


def test_every_division_of_the_slots_is_tried_once():
    divisions = _divisions()
    assert divisions.shape == (3, 1 + 2047 + 86526)  # Stirling numbers of the second kind.
    assert (divisions.sum(0) == 4095).all()
    assert (np.bitwise_or.reduce(divisions) == 4095).all()
    assert len(np.unique(np.sort(divisions, axis=0), axis=1).T) == divisions.shape[1]


def test_objects_keep_their_slots_in_reading_order_when_the_panels_move():
    filled = [(panel + np.array([0, 2, 3])) % 9 for panel in range(16)]
    found = scenes([[GRID[k] for k in own] for own in filled], jitter=4 / 160)
    np.testing.assert_array_equal(found.place[:, :3, 0], filled)
    np.testing.assert_array_equal(found.cycle_length[:, :3], 9)
    np.testing.assert_array_equal(found.part[:, :3], 0)


def test_a_shape_and_one_inside_it_share_a_centre_but_no_slot_or_part():
    found = scenes([[(0.5, 0.5, 0.1), (0.5, 0.5, 0.4)]])
    np.testing.assert_array_equal(found.part[0, :2], (1, 0))
    assert found.slot[0, 0] != found.slot[0, 1]
    np.testing.assert_allclose(found.size[0, :2], 1, rtol=1e-5)


def test_two_groups_side_by_side_are_told_apart_by_their_shades():
    """Their slots are evenly spaced and of one size, so nothing else could tell."""
    rng = np.random.default_rng(1)
    left, right = GRID[0::3] + GRID[1::3], GRID[2::3]
    panels = [[*rng.permutation(left)[:3], *rng.permutation(right)[:2]] for _ in range(16)]
    found = scenes(panels, lambda panel, circle: 0.1 * (panel % 4) + 0.5 * (circle[1] > 0.7))
    np.testing.assert_array_equal(found.part[:8, :5], [[0, 0, 0, 1, 1]] * 8)
    np.testing.assert_array_equal(scenes(panels).part[:8, :5], 0)


@pytest.mark.parametrize(("step", "starts"), [(1, (0, 3, 6)), (-2, (8, 4, 7)), (1, (0, 4, 6))])
def test_motion_is_followed_even_into_a_slot_that_the_context_never_fills(step, starts):
    cells = [(start + step * column) % 9 for start in starts for column in range(3)]
    candidates = [cells[8], *(k for k in range(9) if k != cells[8])][:8]
    found = scenes([[GRID[k]] for k in cells[:8] + candidates])
    assert (found.slot[8, 0] == NO_SLOT) == (cells[8] not in cells[:8])
    batch = jax.tree.map(lambda x: x[None], found)
    scores = Motion().apply({"params": {"gains": jnp.zeros(2)}}, batch).sum((1, 2))
    assert scores[0] > scores[1:].max() + 0.5
