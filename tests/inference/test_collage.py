"""The missing panel of any figures is built from the context's parts. No network judges here."""

import cv2
import numpy as np
import pytest
from drawing_judges import differing_pixels, nearest

from scl_jax.core.geometry import STANDARD, Geometry
from scl_jax.inference.collage import places
from scl_jax.inference.collage.extrapolation import NOMINAL, ORDERED, embedded, extrapolate
from scl_jax.inference.collage.search import propose

RED, GREEN, BLUE, BLACK = (220, 40, 40), (35, 160, 50), (30, 80, 220), (0, 0, 0)
FLAG = np.array([-0.7 - 0.8j, 0.8 - 0.4j, -0.3, -0.3 + 0.8j, -0.7 + 0.8j])
CELLS = list(np.ndindex(3, 3))
CORNERS = np.array([24 + 24j, 104 + 24j, 104 + 104j, 24 + 104j])


def polygon(corners):
    return -1j * np.exp(2j * np.pi * np.arange(corners) / corners)


def panel(*figures, side=128):
    """Each figure has its corners, its fill or None, and perhaps the direction of its hatching."""
    picture = np.full((512, 512, 3), 255, np.uint8)
    for corners, fill, *hatching in figures:
        points = [np.rint(4 * np.c_[corners.real, corners.imag]).astype(np.int32)]
        if fill:
            cv2.fillPoly(picture, points, fill)
        for axis in hatching:
            inside = cv2.fillPoly(np.zeros((512, 512), np.uint8), points, 1) > 0
            picture[inside & (np.indices((512, 512))[axis] % 32 < 6)] = 0
        cv2.polylines(picture, points, True, BLACK, 7)
    return cv2.resize(picture, (side, side), interpolation=cv2.INTER_AREA)


def at(outline, place=64 + 64j, radius=36):
    return place + radius * outline


def drawn(context):
    geometry = STANDARD if len(context) == STANDARD.context else Geometry(2, 2)
    return propose(geometry, np.array(context), lambda panels: np.zeros(len(panels)))[0]


def lines(row, column):
    a, b = [(0b0011, 0b0110), (0b1101, 0b0100), (0b1010, 0b0001)][row]
    bits, ends = (a, b, a ^ b)[column], 40 * polygon(4)
    return [
        (at(np.array([0.2 * x, x]), radius=1), None) for k, x in enumerate(ends) if bits >> k & 1
    ]


def slots(row, column):
    a, b = [([0], [1]), ([1, 2], [3]), ([3], [0, 2])][row]
    outline = polygon((3, 4, 5)[(row + column) % 3])
    return [(at(outline, CORNERS[k], 16), RED) for k in (a, b, a + b)[column]]


# No cell of these contexts shows the answer.
MATRICES = {
    "recolour": lambda r, c: [(at(polygon(3 + r)), (RED, GREEN, BLUE)[c])],
    "turn": lambda r, c: [(at(FLAG * 1j ** (c / 2)), (RED, GREEN, BLUE)[r])],
    "scale": lambda r, c: [(at(polygon(3 + r), radius=22 * 1.5**c), GREEN)],
    "darken": lambda r, c: [(at(FLAG), (255 - 50 * (r + c),) * 3)],
    "repeat": lambda r, c: [
        (at(FLAG, 24 + 40 * (k % 3) + 1j * (40 + 44 * (k // 3)), 15), BLUE)
        for k in range(1 + r + c)
    ],
    "go round": lambda r, c: [(at(polygon(3 + r), CORNERS[(r + c + 3) % 4], 16), RED)],
    "hatch": lambda r, c: [(at(polygon(4 + r), radius=50), None, *[(0,), (), (1,)][c])],
    "nest": lambda r, c: [
        (at(polygon(6), radius=56), [(255, 200, 200), (200, 255, 200), (200, 200, 255)][r]),
        (at(polygon(3 + c), radius=20), BLUE),
    ],
    "exclusive or": lines,
    "union of places": slots,
}


@pytest.mark.parametrize("name", MATRICES)
def test_it_makes_a_panel_that_no_cell_shows(name):
    *context, answer = (panel(*MATRICES[name](*cell)) for cell in CELLS)
    best = drawn(context)
    assert nearest(best.panel, np.array([*context, answer])) == len(context)
    assert differing_pixels(best.panel, answer) < 10


def test_a_mirroring_carries_over_to_another_figure():
    arrow = np.array([-1, 0.2 - 0.9j, 0.1 - 0.2j, 0.9 + 0.5j, -0.2 + 0.4j])
    *context, answer = (panel((at(y), RED)) for x in (FLAG, arrow) for y in (x, -x.conj()))
    assert differing_pixels(drawn(context).panel, answer) < 10


def test_a_copy_has_the_very_pixels_of_a_large_panel_and_its_paper():
    cells = [panel((at(polygon(3 + (r + c) % 3)), GREEN), side=256) for r, c in CELLS]
    for paper in (lambda x: ~x, lambda x: np.minimum(x, np.uint8([250, 240, 220]))):
        *context, answer = map(paper, cells)
        assert cv2.absdiff(drawn(context).panel, answer).mean() < 0.1


def test_the_judge_chooses_where_no_rule_does():
    colours = np.random.default_rng(0).permutation([RED, GREEN, BLUE] * 3).tolist()
    colours[0] = colours[5] = 230, 200, 30
    context = np.array([panel((at(FLAG), tuple(x))) for x in colours[:8]])
    for wanted in context[:3]:
        best, *_ = propose(
            STANDARD,
            context,
            lambda panels, x=wanted: -1.0 * np.array([differing_pixels(x, y) for y in panels]),
        )
        assert differing_pixels(best.panel, wanted) < 10


@pytest.mark.parametrize(
    ("values", "kind", "wanted"),
    [
        ([0, 0, 0, 9, 9, 9, 4, 4], NOMINAL, 4),
        ([0, 9, 4, 9, 0, 4, 4, 0], NOMINAL, 9),
        ([0, 9, 0, 9, 0, 9, 0, 9], NOMINAL, 0),
        ([0, 2, 4, 5, 7, 9, 8, 10], ORDERED, 12),
    ],
)
def test_a_value_is_carried_on_by_its_simplest_relation(values, kind, wanted):
    points = 3.0 * np.array(values)[:, None]
    best, *_ = extrapolate(STANDARD, np.arange(8), points, kind)
    assert best.has_rule and best.value @ values == pytest.approx(wanted, abs=0.3)


def test_eight_unlike_values_follow_no_rule():
    best, *_ = extrapolate(STANDARD, np.arange(8), embedded(8 * (1 - np.eye(8))), NOMINAL)
    assert not best.has_rule


@pytest.mark.parametrize(
    ("counts", "wanted"), [([1, 2, 3, 4, 2, 6, 3, 1], 4), ([5, 2, 3, 4, 3, 1, 6, 4], 2)]
)
def test_numbers_are_added_and_taken_away(counts, wanted):
    best, *_ = places.counts_after(STANDARD, np.array(counts))
    assert (best.value, best.has_rule) == (wanted, True)


@pytest.mark.parametrize("seed", range(6))
def test_any_scribbles_give_a_panel_of_their_size(seed):
    rng = np.random.default_rng(seed)
    side, count = int(rng.choice([48, 128, 160])), int(rng.choice([3, 8]))

    def scribble():
        corners = rng.uniform(0, 1, (rng.integers(1, 6), 2)) @ (1, 1j) * rng.choice([3, 12, 60])
        return corners + rng.uniform(-5, 120, 2) @ (1, 1j), (None, RED, BLACK)[rng.integers(3)]

    cells = [[scribble() for _ in range(rng.integers(3))] for _ in range(count)]
    best = drawn([panel(*x, side=side) for x in cells])
    assert (best.panel.shape, best.panel.dtype) == ((side, side, 3), np.uint8)
