"""A drawing's circles hold its objects, and tracing finds them from the pixels."""

import cv2
import numpy as np

from data_builders.drawings.generator import drawing, random_outline
from data_builders.drawings.tracing import traced_circles


def test_every_outline_just_fits_the_unit_circle():
    rng = np.random.default_rng(0)
    radii = [abs(random_outline(rng)).max() for _ in range(200)]
    np.testing.assert_allclose(radii, 1, atol=1e-3)


def test_a_drawing_depends_on_its_seed_and_number_alone():
    same, again, *others = (drawing(*x)["panels"] for x in ((0, 1), (0, 1), (0, 2), (1, 1)))
    np.testing.assert_array_equal(same, again)
    assert all((same != other).any() for other in others)


def test_the_stated_circles_are_those_around_the_ink():
    """Tracing shares no code with the drawing, and is right where nothing touches an object."""
    errors = []
    for number in range(150):
        example = drawing(0, number)
        traced = traced_circles(example["panels"][0])
        stated = example["circles"][example["circles"][:, 2] > 0]
        errors += list(160 * abs(stated[:, None] - traced[None]).max(2).min(1))
    assert len(errors) > 500
    assert np.median(errors) < 0.8


def test_tracing_finds_a_shape_inside_another_and_passes_over_a_line():
    panel = np.full((160, 160), 255, np.uint8)
    cv2.circle(panel, (70, 90), 60, (0,), 1)
    cv2.circle(panel, (60, 80), 10, (60,), cv2.FILLED)
    panel[:, 150] = 0
    found = 160 * traced_circles(panel)
    np.testing.assert_allclose(found[:2], [(90.5, 70.5, 60.5), (80.5, 60.5, 10.5)], atol=0.6)
    assert not found[2:].any()
