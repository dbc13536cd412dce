"""`scl_objects` solves puzzles wherever their objects are, and trains like any other model."""

import dataclasses
import shutil

import jax
import numpy as np
import pytest
import reference_data

import scl_jax
from data_builders.raven import LAYOUTS, RavenGenerator
from data_builders.raven.drawing import SIZES
from data_builders.raven.layouts import RANDOM
from scl_jax.inference.explanation import explain
from scl_jax.runtime import machine
from scl_jax.storage.weights import SHIPPED, find_weights, write_weights

SMALL = {"data.layouts": "Center", "data.problems_per_layout": 20, "train.batch_size": 4}


def fresh(layouts, count, **options):
    """The weights learned from seed 0 alone."""
    generator = RavenGenerator(seed=777, **options)
    made = [(generator.problem(layout, k), k) for layout in layouts for k in range(count)]
    return np.stack([generator.panels(*x) for x in made]), [problem for problem, _ in made]


@pytest.fixture(scope="module")
def solvers():
    return {name: scl_jax.load(name) for name in ("iraven-objects", "iraven-mesh", "general")}


@pytest.fixture(scope="module")
def mixed():
    return fresh((*LAYOUTS, RANDOM), 4)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "layouts", "options"),
    [
        ("iraven-objects", LAYOUTS, {}),
        ("iraven-objects", LAYOUTS, {"appearance": ("place",)}),
        ("iraven-objects", LAYOUTS, {"appearance": ("shrink",)}),
        ("iraven-objects", [RANDOM], {}),
        ("iraven-mesh", LAYOUTS, {"mesh": True}),
        ("general", LAYOUTS, {"mesh": True}),
        ("general", LAYOUTS, {"answers": "raven"}),
        ("general", LAYOUTS, {"columns": True}),
        ("general", LAYOUTS, {"appearance": ("all",)}),
        ("general", [RANDOM], {}),
    ],
)
def test_the_shipped_weights_solve_fresh_problems(name, layouts, options, solvers):
    panels, problems = fresh(layouts, 126 // len(layouts), **options)
    assert np.mean(solvers[name](panels).argmax(-1) == [x.target for x in problems]) > 0.93


@pytest.mark.slow
@reference_data.needed
def test_the_mesh_weights_solve_the_original_meshes(solvers):
    problems, panels = zip(*reference_data.by_name("i-raven-mesh.tar.xz").values(), strict=True)
    answers = solvers["iraven-mesh"](np.stack(panels[::3])).argmax(-1)
    assert np.mean(answers == [x.target for x in problems[::3]]) > 0.95


@pytest.mark.parametrize("name", ["iraven-objects", "iraven-mesh", "general", "detector"])
def test_the_shipped_weights_are_small_and_what_their_cards_say(name):
    page, weights = (SHIPPED / f"{name}.md").read_text(), find_weights(name)
    assert (SHIPPED / f"{name}.safetensors").stat().st_size < 2e6
    assert weights.card["data"]["fingerprint"] in page
    assert f"{100 * weights.card['results']['test']['accuracy']:.2f}" in page
    detector = weights.variables.get("pretrained", {"detector": weights.variables})["detector"]
    jax.tree.map(np.testing.assert_array_equal, detector, find_weights("detector").variables)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["iraven-objects", "general"])
@pytest.mark.parametrize("order", [(3, 0, 7, 1, 6, 2, 5, 4), (3, 3, 7, 1, 1, 1, 5, 0)])
def test_a_candidates_score_does_not_depend_on_the_others(name, order, solvers, mixed):
    scores = solvers[name].outputs(mixed[0]).scores
    found = solvers[name].outputs(mixed[0][:, np.r_[:8, 8 + np.array(order)]]).scores
    np.testing.assert_allclose(found, scores[:, order], rtol=1e-4, atol=1e-2)


@pytest.mark.slow
def test_the_detector_finds_each_object_once_and_both_forms_agree(solvers, mixed):
    (panels, problems), model = mixed, solvers["general"].model
    assert model.encoder == "native"
    fast, plain = (machine.jit(x.front_end)(panels) for x in (model, model.with_encoder("plain")))
    for ours, theirs in zip(fast, plain, strict=True):
        np.testing.assert_allclose(np.sort(ours, axis=2), np.sort(theirs, axis=2), atol=2e-3)
    for problem, found in zip(problems, np.asarray(fast.in_32_bits().circle), strict=True):
        for scene, circles in zip(problem.scenes, found, strict=True):
            truth = np.array(
                [
                    (*part.slots[shape.slot], part.side * SIZES[shape.size] / 2 + 1 / 160)
                    for part, group in zip(problem.layout.components, scene, strict=True)
                    for shape in group
                ]
            )
            assert (circles[:, 2] > 0).sum() == len(truth)
            errors = abs(truth[:, None] - circles[None]).max(2).min(1)
            np.testing.assert_array_less(errors, 1.5 / 160 + 0.1 * truth[:, 2])


@pytest.mark.slow
def test_panels_without_objects_or_with_too_many_get_finite_scores(solvers):
    blank = np.full((16, 160, 160), 255, np.uint8)
    dots = np.hypot(*(np.indices((160, 160)) % 32 - 16)) < 9
    for panels in (blank, np.where(dots, 0, blank).astype(np.uint8)):
        np.testing.assert_allclose(solvers["general"].probabilities(panels), 1 / 8, atol=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["iraven-objects", "general"])
def test_an_explanation_adds_up_to_the_margin(name, solvers, mixed):
    why = explain(solvers[name], mixed[0][5])
    assert len(why.heads) == len(why.contributions)
    assert why.contributions.sum() == pytest.approx(why.margin, abs=0.05)


@pytest.mark.slow
def test_a_run_keeps_its_detector_and_resumes_only_with_the_same(tmp_path, brief, refused, mixed):
    detector, path = find_weights("detector"), tmp_path / "mine.safetensors"
    shutil.copy(SHIPPED / "detector.safetensors", path)
    settings = SMALL | {"model.detector": str(path), "train.most_epochs": 2}
    results = scl_jax.train(
        scl_jax.load_config("configs/raven.py:objects", settings), tmp_path / "a"
    )
    assert results["steps"] == 2 * 12 // 4

    path.unlink()
    solver = scl_jax.load(tmp_path / "a", brief=True)
    assert np.ptp(solver(mixed[0][0])) > 0
    kept = solver.variables["pretrained"]["detector"]
    jax.tree.map(np.testing.assert_array_equal, kept, detector.variables)

    halved = jax.tree.map(lambda x: x / 2, detector.variables)
    write_weights(dataclasses.replace(detector, variables=halved), path)
    flags = [f"--config.{name}={x}" for name, x in (settings | {"train.most_epochs": 3}).items()]
    error = refused("--config=configs/raven.py:objects", *flags, f"--workdir={tmp_path / 'a'}")
    assert "pretrained weights" in error


def test_weights_of_the_wrong_kind_are_refused(tmp_path, refused, clean):
    flags = [f"--config.{name}={x}" for name, x in (SMALL | {"model.detector": "iraven"}).items()]
    error = refused("--config=configs/raven.py:objects", *flags, f"--workdir={tmp_path}")
    assert "holds the model scl_plus, and not a detector" in error
    error = refused("solve", "--model=detector", clean / "center_single/RAVEN_8_test.npz")
    assert "solves no puzzles" in error
