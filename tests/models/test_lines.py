"""`scl_objects` finds a mesh wherever it lies, and sees the shapes beneath it."""

import cv2
import jax
import numpy as np
import pytest

from data_builders.raven import LAYOUTS, RavenGenerator, draw
from data_builders.raven.layouts import RANDOM
from data_builders.raven.lines import MESH
from scl_jax.models.scl_objects import lines

separate = jax.jit(lines.separate)
# The mesh's slots in the order of the edges: the level ones by rows, then the upright by columns.
LEVEL = sorted((k for k in range(12) if MESH.box(k)[0] == MESH.box(k)[2]), key=MESH.box)
UPRIGHT = sorted(set(range(12)) - set(LEVEL), key=lambda k: MESH.box(k)[1::-1])


def problems(layouts, count, **options):
    generator = RavenGenerator(seed=777, **options)
    for layout in layouts:
        for k in range(count):
            problem = generator.problem(layout, k)
            yield problem, generator.panels(problem, k)


@pytest.mark.slow
@pytest.mark.parametrize("appearance", [(), ("place",), ("shrink",), ("color", "blur", "noise")])
def test_the_lines_are_those_that_were_drawn(appearance):
    is_right = []
    for problem, panels in problems(LAYOUTS, 6, mesh=True, appearance=appearance):
        truth = problem.to_arrays()["mesh_lines"][:, LEVEL + UPRIGHT]
        is_right.append(abs(np.asarray(separate(panels)[0]) - truth).max() < 0.7)
    assert np.mean(is_right) > 0.9


@pytest.mark.parametrize(("top", "left", "pitch"), [(5, 30, 56), (44, 8, 55), (3, 4, 76)])
def test_a_lattice_is_found_where_no_generator_puts_it(top, left, pitch):
    truth = np.random.default_rng(0).random((16, 2, 3, 2)) < 0.4
    panels = np.full((16, 160, 160), 255, np.uint8)
    for panel, view, track, edge in np.argwhere(truth).tolist():
        ends = np.array([(edge, track), (edge + 1, track)])[:, :: 1 - 2 * view]
        cv2.line(panels[panel], *(pitch * ends + (left, top)).tolist(), 0, 2)
    found, rest = separate(panels)
    np.testing.assert_allclose(found, truth.reshape(16, 12), atol=0.01)
    assert rest.min() == 255


def test_lifting_the_lines_leaves_the_shapes():
    for problem, panels in problems(LAYOUTS, 3, mesh=True):
        shapes = draw(problem.layout.bare, [scene[:-1] for scene in problem.scenes]).astype(float)
        assert abs(separate(panels)[1] - shapes).sum() < 0.15 * abs(panels - shapes).sum()


@pytest.mark.slow
@pytest.mark.parametrize("appearance", [(), ("all",)])
def test_dividers_and_the_sides_of_squares_are_no_lines(appearance):
    for _, panels in problems((*LAYOUTS, RANDOM), 10, appearance=appearance):
        found, rest = separate(panels)
        assert not found.any()
        np.testing.assert_array_equal(rest, panels)


def test_no_candidate_has_a_say_in_anothers_lines():
    (_, panels), (_, others) = problems(LAYOUTS[1:3], 1, mesh=True, appearance=("place", "scale"))
    mixed = np.concatenate([panels[:9], others[9:]])
    for own, beside_others in zip(separate(panels), separate(mixed), strict=True):
        np.testing.assert_array_equal(own[:9], beside_others[:9])


def test_a_quarter_turn_is_the_generators():
    slots = np.array(LEVEL + UPRIGHT)
    np.testing.assert_array_equal(slots[lines.quarter_turn()], (slots + 3) % 12)
