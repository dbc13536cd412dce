"""`solve` names the rules from the pixels, and says when it is not sure."""

import cv2
import numpy as np
import pytest
import reference_data
from plain_sheets import problem_of

import scl_jax
from data_builders.pgm import drawing as pgm_drawing
from data_builders.pgm.generator import PgmGenerator
from data_builders.raven.layouts import LAYOUTS, draw, find_layout
from data_builders.raven.lines import LINE, with_mesh
from data_builders.raven.scenes import LOOKS, Shape
from scl_jax.core.puzzle import label_of

NAMES = [layout.name for layout in LAYOUTS]
TRIANGLE, SQUARE, PENTAGON, HEXAGON, CIRCLE = range(1, 6)


def named_rightly(problem, panels):
    named = {x[:2]: x.rule for x in scl_jax.solve(panels, explain=True).rules}
    stated = {
        (k, name): x
        for k, own in enumerate(problem.rules)
        for name, x in own.items()
        if name not in LOOKS or not problem.layout.components[k].is_overlay
    }
    return named == stated


@pytest.mark.slow
@pytest.mark.parametrize(
    "kind", [{}, {"columns": True}, {"appearance": ("shapes", "color")}, {"mesh": True}]
)
def test_the_rules_are_those_that_the_generator_used(kind):
    assert sum(named_rightly(*problem_of(NAMES[k % 7], k, **kind)) for k in range(35)) >= 33


@pytest.mark.slow
@reference_data.needed
def test_the_rules_are_those_of_the_original_xml():
    assert sum(named_rightly(*x) for x in reference_data.problems("i-raven")[::20]) >= 67


def by_hand():
    """On the left the size grows, and on the right each row has the same three shapes."""
    types = TRIANGLE, SQUARE, CIRCLE, SQUARE, CIRCLE, TRIANGLE, CIRCLE, TRIANGLE, SQUARE
    sizes, colors = (0, 1, 2, 2, 3, 4, 3, 4, 5), (1, 3, 4, 5, 2, 7, 4, 5, 9)
    scenes = [
        ((Shape(0, PENTAGON, size, 2, 3),), (Shape(0, kind, 4, color, 3),))
        for kind, size, color in zip(types, sizes, colors, strict=True)
    ]
    (left,), (right,) = scenes.pop()
    wrong = [((left,), (right._replace(type=x),)) for x in (HEXAGON,) * 3]
    return draw(find_layout("L-R"), [*scenes, wrong[0], ((left,), (right,)), *wrong[1:]])


def test_the_sentences_say_what_is_there():
    answer = scl_jax.solve(by_hand(), explain=True)
    assert (answer.label, answer.sure, answer.warnings) == ("B", True, [])
    assert list(dict.fromkeys(rule.text for rule in answer.rules)) == [
        "Left: one object keeps its place along each row.",
        "Left: the shape stays the same along each row, so the missing shape is a pentagon.",
        "Left: the size grows by one step along each row, so the missing size is the largest in "
        "its row.",
        "Left: the shade stays the same along each row, so the missing shade matches the other "
        "two in its row (light grey).",
        "Right: one object keeps its place along each row.",
        "Right: each row has the same three shapes, so the missing shape is a square.",
        "Right: the size stays the same along each row, so the missing size matches the other two "
        "in its row.",
        "Right: in each row, the third darkness is the first plus the second, so the missing "
        "shade is the darkest in its row (black).",
    ]
    assert answer.against_runner_up.endswith("it has a hexagon instead of a square (right).")


def test_it_says_what_it_expects_in_the_missing_cell():
    expected = {x[:2]: x.value for x in scl_jax.solve(by_hand(), explain=True).expected}
    left = {"number": 1, "type": "pentagon", "size": 5, "color": 2}
    assert {name: expected[0, name] for name in left} == left
    assert (expected[1, "type"], expected[1, "color"]) == ("square", 9)


def test_a_progression_to_a_circle_speaks_of_no_shape_that_is_not_there():
    types = (TRIANGLE, PENTAGON, CIRCLE) * 3 + (TRIANGLE, PENTAGON, SQUARE)
    panels = draw(find_layout("Center"), [((Shape(0, kind, 3, 2, 3),),) for kind in types])
    (text,) = (x.text for x in scl_jax.solve(panels, explain=True).rules if x.attribute == "type")
    assert text == (
        "The shape gains two corners along each row (a circle counts as having seven), "
        "so the missing shape is a circle."
    )


@pytest.mark.slow
def test_a_mesh_is_explained_in_words_of_its_own():
    def scene(*slots):
        return (Shape(0, PENTAGON, 3, 2, 3),), tuple(LINE._replace(slot=x % 12) for x in slots)

    rows = [(0, 2), (1, 5, 6), (4, 8, 9, 11)]
    scenes = [scene(*(x + 3 * turns for x in row)) for row in rows for turns in range(3)]
    scenes += [scene(*rows[2]), scene(0, 1, 2, 3), scene(1, 4, 7, 10)]
    answer = scl_jax.solve(draw(with_mesh(find_layout("Center")), scenes), explain=True)
    assert (answer.label, answer.sure, answer.warnings) == ("A", True, [])
    turning = "Mesh: along each row, the lines make a quarter turn anticlockwise."
    assert answer.rules[-1].text == turning
    assert answer.against_runner_up.endswith("its lines are in the wrong places (mesh).")


def test_rules_down_the_columns_are_said_to_be():
    order = [0, 3, 6, 1, 4, 7, 2, 5, *range(8, 12)]
    texts = [rule.text for rule in scl_jax.solve(by_hand()[order], explain=True).rules]
    assert (
        "Left: the size grows by one step down each column, so the missing size is the largest "
        "in its column."
    ) in texts


@pytest.mark.parametrize(
    ("layout", "names"), [("U-D", {"Upper", "Lower"}), ("O-IG", {"Outer", "Inner"})]
)
def test_parts_are_named_by_where_they_lie(layout, names):
    rules = scl_jax.solve(problem_of(layout)[1], explain=True).rules
    assert {rule.text.partition(":")[0] for rule in rules} == names
    assert rules[0].text.startswith(max(names))


def test_a_files_labels_change_no_word(tmp_path, clean):
    arrays = dict(np.load(clean / "center_single/RAVEN_8_test.npz"))
    lies = {"meta_matrix": arrays["meta_matrix"][::-1], "target": (arrays["target"] + 1) % 8}
    np.savez(tmp_path / "lies.npz", **arrays | lies)
    bare, lied = (scl_jax.solve(x, explain=True) for x in (arrays["image"], tmp_path / "lies.npz"))
    assert (lied.answer, lied.rules) == (bare.answer, bare.rules) and bare.rules


def twice(problem, panels):
    return panels[[*range(8), *(8 + (problem.target + k) % 8 for k in (0, 1, 2, 0))]]


def unrelated(problem, panels):
    others = [problem_of(problem.layout.name, 50 + k)[1][k] for k in range(8)]
    return np.concatenate([others, panels[8:]])


def scribbled(problem, panels):
    marked = panels.copy()
    for panel in marked[::3]:
        cv2.line(panel, (0, 0), (159, 159), 0, 4)
    return marked


SPOILS = {
    "none_fits": lambda problem, panels: np.delete(panels, 8 + problem.target, 0),
    "several_fit": twice,
    "no_rule": unrelated,
    "blank_context": lambda problem, panels: np.concatenate([panels[:8] | 255, panels[8:]]),
    "unknown_figures": scribbled,
}


@pytest.mark.slow
@pytest.mark.parametrize("cause", SPOILS)
@pytest.mark.parametrize("layout", ["Center", "2x2", "O-IC"])
def test_it_is_sure_of_a_clean_problem_and_says_why_not_of_a_spoiled_one(layout, cause):
    problem, panels = problem_of(layout, 3)
    clean, spoilt = scl_jax.solve(panels), SPOILS[cause](problem, panels)
    spoiled = scl_jax.solve(spoilt, "general")
    assert (clean.answer, clean.sure, clean.warnings) == (problem.target, True, [])
    assert not spoiled.sure and not scl_jax.solve(spoilt).sure
    assert cause in [doubt.code for doubt in spoiled.doubts]
    assert spoiled.warnings == [doubt.text for doubt in spoiled.doubts]


@pytest.mark.slow
def test_it_is_seldom_sure_of_pgm():
    problems = (pgm_drawing.draw(PgmGenerator().problem(k).scenes) for k in range(30))
    assert sum(scl_jax.solve(panels).sure for panels in problems) <= 3


@pytest.mark.slow
def test_a_model_without_objects_is_checked_by_those_of_the_default():
    problem, panels = problem_of("L-R", 3)
    solver = scl_jax.load("iraven", brief=True)
    answer = scl_jax.solve(panels, solver, explain=True)
    np.testing.assert_allclose(answer.probabilities, solver(panels))
    assert answer.sure and answer.rules == scl_jax.solve(panels, explain=True).rules
    assert not scl_jax.solve(np.delete(panels, 8 + problem.target, 0), solver).sure


def test_labels_go_on_past_z():
    assert [label_of(k) for k in (0, 25, 26, 27, 52)] == ["A", "Z", "AA", "AB", "BA"]
