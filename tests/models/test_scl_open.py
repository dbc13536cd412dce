"""`scl_open` finds layers, and its relations are those that their names say."""

import itertools

import cv2
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from data_builders.figures import FiguresGenerator, draw
from data_builders.figures.attributes import BUILT_IN_ATTRIBUTES
from data_builders.figures.rules import BUILT_IN_RULES
from data_builders.figures.rules import DIRECTIONS as LABELLED_DIRECTIONS
from scl_jax.core.geometry import STANDARD, Geometry
from scl_jax.models.scl_open import fitting, parts, relations
from scl_jax.models.scl_open.attributes import TURNS, between, compare
from scl_jax.models.scl_open.network import RULES, TOPICS, SCLOpen
from scl_jax.models.scl_open.pieces import Measures
from scl_jax.models.scl_open.segmentation import ink_of
from scl_jax.models.scl_open.views import Totals, Views, find_views

RED, BLUE, BLACK = (220, 40, 40), (30, 80, 220), (0, 0, 0)


def blank(count=16, paper=255):
    return np.full((count, 128, 128, 3), paper, np.uint8)


def counts(views):
    """Returns the number of pieces by view and panel."""
    return Totals(*views.totals.T).count.astype(int).tolist()


def test_the_topics_and_rules_are_in_the_order_of_the_label():
    assert list(TOPICS) == [x.name for x in BUILT_IN_ATTRIBUTES]
    assert list(RULES) == [x.name for x in BUILT_IN_RULES]
    assert LABELLED_DIRECTIONS[:4] == relations.DIRECTIONS


def test_a_candidates_views_depend_on_no_other_candidate():
    for number in range(3):
        panels = draw(FiguresGenerator().item(number))
        order = [*range(8), 13, 9]
        whole, few = find_views(panels, 8), find_views(panels[order], 8)
        for name, all_of_them, some in zip(Views._fields, whole, few, strict=True):
            np.testing.assert_allclose(all_of_them[order], some, atol=0.02, err_msg=name)


def test_lines_on_a_figure_are_parted_from_it():
    panels, wanted = blank(), [1 + k % 3 for k in range(16)]
    for panel, count in zip(panels, wanted, strict=True):
        cv2.circle(panel, (64, 64), 40, RED, cv2.FILLED)
        for line in range(count):
            cv2.line(panel, (44, 50 + 12 * line), (84, 50 + 12 * line), BLACK, 2)
    views = find_views(panels, 8)
    assert wanted in counts(views)
    radii, warmth = Measures(*views.measures.T).radius, Measures(*views.measures.T).warm
    assert ((abs(radii - 40) < 2) & (warmth > 0.9)).all(axis=1).any()


def test_figures_of_two_colours_that_overlap_get_a_view_each():
    panels = blank()
    for number, panel in enumerate(panels):
        cv2.rectangle(panel, (30, 30), (80, 80), RED, cv2.FILLED)
        cv2.circle(panel, (78, 40 + 15 * (number % 3)), 14, BLUE, cv2.FILLED)
    m = Measures(*find_views(panels, 8).measures.T)
    assert (abs(m.y - (40 + 15 * (np.arange(16) % 3))[None]) < 1.5).all(axis=1).any()


def test_paper_frames_and_guides_leave_no_ink():
    plain = blank()
    plain[:, 40:70, 50:90] = 0
    worn = np.minimum(plain, np.array([250, 240, 225], np.uint8)[None, None, None])
    worn[:, 100, 10:120] -= 35
    worn[:, :2] = worn[:, -2:] = worn[:, :, :2] = worn[:, :, -2:] = 0
    np.testing.assert_array_equal(ink_of(worn, 8), 255 - plain)
    np.testing.assert_array_equal(ink_of(255 - plain, 8), 255 - plain)


@pytest.mark.parametrize("paper", [0, 128, 255])
def test_blank_panels_have_empty_views(paper):
    assert not np.any(counts(find_views(blank(paper=paper), 8)))


def best_relation(values, geometry=STANDARD, known=None):
    """The last values are the candidates. Returns the best relation's name, and each one's miss."""
    values = jnp.array(values, jnp.float32)
    known = np.ones(len(values), bool) if known is None else np.array(known, bool)
    distances = between(values[:, None], geometry.context)
    fits = fit_distances(geometry, distances, known, values, jnp.array(True))
    relation = relations.relations_of(geometry)[int(fits.relation[0])]
    assert fits.error[0] < 0.01
    return f"{relation.kind} {relation.direction}", np.asarray(fits.miss[0])


fit_distances = jax.jit(fitting.fit_distances, static_argnums=0)


@pytest.mark.parametrize(
    ("context", "answer", "name"),
    [
        ([1, 1, 1, 5, 5, 5, 2, 2], 2, "Constant rows"),
        ([1, 5, 2, 1, 5, 2, 1, 5], 2, "Constant columns"),
        ([1, 7, 3, 3, 1, 7, 7, 3], 1, "Constant falling"),
        ([1, 7, 3, 3, 7, 1, 7, 1], 3, "Distribute rows"),
        ([1, 3, 5, 6, 8, 10, 2, 4], 6, "Progression rows"),
        ([1, 3, 4, 5, 1, 6, 2, 7], 9, "Sum rows"),
        ([9, 3, 6, 5, 4, 1, 7, 5], 2, "Difference rows"),
    ],
)
def test_the_best_relation_is_the_true_one_and_misses_by_the_candidates_error(
    context, answer, name
):
    found, miss = best_relation([*context, answer, answer + 1])
    assert found == name
    np.testing.assert_allclose(miss, [0, 1], atol=0.02)


def test_a_cell_in_which_a_view_is_empty_breaks_no_relation():
    known = [1, 0, 1, 1, 1, 1, 1, 1, 1, 0]
    name, miss = best_relation([1, 99, 1, 5, 5, 5, 2, 2, 2, 99], known=known)
    assert name == "Constant rows"
    np.testing.assert_allclose(miss, [0, fitting.UNKNOWN], atol=0.02)


def test_a_longer_row_has_its_relations_too():
    context = [1, 2, 3, 4, 5, 4, 5, 6, 7, 8, 2, 3, 4, 5]
    name, miss = best_relation([*context, 6, 8], Geometry(3, 5, 2))
    assert name == "Progression rows"
    np.testing.assert_allclose(miss, [0, 2], atol=0.02)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("rule", "combine"),
    [("Union", np.logical_or), ("Intersection", np.logical_and), ("ExclusiveOr", np.logical_xor)],
)
@pytest.mark.parametrize("shift", [1, 2])
def test_a_rule_on_pixels_holds_in_spite_of_a_small_shift(rule, combine, shift):
    rng = np.random.default_rng(0)
    first, second = rng.random((2, 3, 6, 6)) < 0.5
    cells = np.stack([first, second, combine(first, second)], axis=1).reshape(9, 6, 6)
    tiles = np.kron([*cells, ~cells[-1]], np.pad(np.ones((4, 4), bool), 3)[None])
    masks = np.pad(tiles, ((0, 0), (2, 2), (2, 2)))
    masks[1::2] = np.roll(masks[1::2], shift, axis=2)
    bits = np.packbits(masks, axis=-1, bitorder="little")
    fits = jax.jit(parts.fit, static_argnums=0)(STANDARD, bits, shift > 1)
    best = parts.relations_of(STANDARD)[int(fits.relation[0])]
    assert (best.kind, best.direction, fits.error[0], fits.miss[0, 0]) == (rule, "rows", 0, 0)
    assert fits.miss[0, 1] > 1


@pytest.mark.slow
@pytest.mark.parametrize("quarters", [1, 3])
def test_pixels_that_turn_are_found_with_their_angle(quarters):
    starts = np.kron(np.random.default_rng(0).random((3, 8, 8)) < 0.3, np.ones((1, 8, 8), bool))
    cells = [np.rot90(start, -quarters * step) for start in starts for step in range(3)]
    bits = np.packbits([*cells, cells[-2]], axis=-1, bitorder="little")
    fits = jax.jit(parts.fit, static_argnums=0)(STANDARD, bits, False)
    best = parts.relations_of(STANDARD)[int(fits.relation[0])]
    assert (best.kind, best.direction, fits.turn[0]) == ("Progression", "rows", 18 * quarters)
    assert fits.miss[0, 0] == 0 < fits.miss[0, 1]


@pytest.mark.slow
def test_a_turn_is_found_with_its_angle_and_leaves_the_outline():
    panels = blank(4)
    corners = np.array([-30j, 25 + 20j, 5 + 8j, -20 + 30j])
    for panel, degrees in zip(panels, (0, 45, 90, 200), strict=True):
        turned = corners * np.exp(1j * np.radians(degrees)) + 64 + 64j
        cv2.fillPoly(panel, [np.rint(np.c_[turned.real, turned.imag]).astype(np.int32)], BLACK)
    view = Views(*(x[:, 0] for x in find_views(panels, 3)))
    found = jax.jit(compare, static_argnums=1)(view, 3)
    angles = found.changes["turn_outline"][0].argmin(axis=-1) * 360 / TURNS
    np.testing.assert_allclose(angles, [0, 45, 90, 200], atol=5)
    assert found.distances["outline"].max() < 0.25 * found.distances["posed_outline"][0, 1:].min()


@pytest.mark.slow
def test_one_set_of_weights_fits_every_matrix():
    shapes = []
    for rows, columns in itertools.product((2, 3, 4), (2, 3, 6)):
        geometry = Geometry(rows, columns, 4)
        views = Views(*(x[None] for x in find_views(blank(geometry.panels), geometry.context)))
        model = SCLOpen(geometry=geometry)
        weighing, variables = jax.eval_shape(model.init_with_output, jax.random.key(0), views)
        assert weighing.scores.shape == (1, 4)
        shapes.append(variables)
    assert all(x == shapes[0] for x in shapes)
