"""`scl_plus`, its shipped weights and `solve`."""

import shutil

import jax
import numpy as np
import pytest
from fresh_problems import fresh, fresh_accuracies
from PIL import Image

import scl_jax
from data_builders.raven.layouts import LAYOUTS, draw
from data_builders.raven.scenes import Shape
from scl_jax.core.panels import resize
from scl_jax.inference.solver import SHIPPED
from scl_jax.models import SCLPlus
from scl_jax.models.scl_plus import windows

PUZZLE = "in_distribute_four_out_center_single/RAVEN_8_test.npz"


@pytest.fixture(scope="module")
def solver():
    return scl_jax.load("iraven")


@pytest.fixture(scope="module")
def panels():
    return fresh(LAYOUTS[1], 4)[0]


def test_the_shipped_weights_solve_fresh_problems(solver):
    accuracies = fresh_accuracies(solver, 256)
    assert min(accuracies) > 0.95
    assert np.mean(accuracies) > 0.985


def test_the_shipped_weights_are_what_their_card_says(solver):
    page, card = (SHIPPED / "iraven.md").read_text(), solver.weights.card
    assert sum(x.size for x in jax.tree.leaves(solver.variables)) == 18_162
    assert card["data"]["fingerprint"] in page
    assert f"{100 * card['results']['test']['accuracy']:.2f}" in page


def test_a_candidates_score_does_not_depend_on_the_others(solver, panels):
    scores = solver.outputs(panels).scores
    order = np.array([3, 3, 7, 1, 1, 1, 5, 0])
    found = solver.outputs(panels[:, np.r_[:8, 8 + order]]).scores
    np.testing.assert_allclose(found, scores[:, order], rtol=1e-4, atol=1e-3)


def test_swapping_the_given_rows_changes_no_score_and_reversing_one_does(solver, panels):
    """Scores, because the probabilities are all but 0 and 1, and would hide a change."""
    orders = np.r_[:16], np.r_[3:6, :3, 6:16], np.r_[2, 1, 0, 3:16]
    scores, swapped, reversed_row = (solver.outputs(panels[:, x]).scores for x in orders)
    np.testing.assert_allclose(swapped, scores, rtol=1e-4, atol=1e-3)
    assert abs(reversed_row - scores).max() > 1


@pytest.mark.slow
def test_the_solver_takes_any_leading_axes_and_only_uint8(solver, panels):
    third = solver.outputs(panels).scores[2]
    in_a_grid = solver.outputs(panels.reshape(2, 2, 16, 160, 160)).scores
    np.testing.assert_array_equal(in_a_grid[1, 0], third)
    np.testing.assert_allclose(solver.outputs(panels[2]).scores, third, rtol=1e-4, atol=1e-3)
    for bad in (panels / 255, panels[:, :8]):
        with pytest.raises(scl_jax.UserError, match="uint8"):
            solver(bad)


@pytest.mark.parametrize(("kind", "corners"), [(1, 3), (2, 4), (3, 5), (4, 6)])
def test_an_n_gon_answers_at_harmonic_n_however_it_is_turned(kind, corners):
    scenes = [((Shape(0, kind, 4, 5, angle),),) for angle in range(8)]
    panels = jax.device_put(resize(draw(LAYOUTS[0], scenes), 80)[None])
    found = np.float64(windows.describe(panels, windows.GRIDS[:1])[0, :, 0])
    harmonics = (found[:, windows.RINGS :].reshape(8, 4, -1) ** 2).sum(-1)
    assert {windows.HARMONICS[k] for k in harmonics.argmax(-1)} == {corners}
    assert np.ptp(harmonics.max(-1)) < 0.15 * harmonics.max()


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings",
    [
        {"descriptor": "pixels", "relation": "mlp", "motion": False},
        {"set_rules": False, "window_shift": 0.25},
    ],
)
def test_every_weight_of_an_ablation_gets_a_gradient(settings, panels):
    model, small = SCLPlus(width=8, **settings), resize(panels[:1], 32)

    @jax.jit
    def gradient(panels):
        variables = model.init(jax.random.key(0), panels)
        return jax.grad(lambda v: model.apply(v, panels).scores[0, 0])(variables)

    assert all(np.isfinite(x).all() and x.any() for x in jax.tree.leaves(gradient(small)))


@pytest.mark.slow
def test_training_from_nothing_learns_center(run, tmp_path):
    results = run(
        "--config=configs/raven.py:quick",
        "--config.data.problems_per_layout=2000",
        "--config.train.steps=800",
        f"--workdir={tmp_path}",
    )
    assert results["test"]["accuracy"] > 0.6  # Two of the three attributes would give only 0.5.


def test_solve_answers_files_and_draws_them(clean, tmp_path, run):
    (answer,) = run("solve", clean / PUZZLE, f"--plot={tmp_path}/$x$.png")
    assert answer["answer"] == np.load(clean / PUZZLE)["target"]
    assert sum(answer["probabilities"]) == pytest.approx(1)
    assert np.asarray(Image.open(tmp_path / "$x$.png").convert("L")).std() > 20


def transparent(image):
    ink = Image.new("RGBA", image.size, "black")
    ink.putalpha(image.point(lambda grey: 255 - grey))
    return ink


@pytest.mark.parametrize(
    ("suffix", "change"),
    [
        (".png", lambda image: image),
        (".JPG", lambda image: image.convert("RGB").resize((333, 320))),
        (".png", transparent),
        (".tif", lambda image: Image.fromarray(np.asarray(image).astype(np.uint16) * 257)),
    ],
)
def test_solve_takes_a_folder_of_images(suffix, change, clean, tmp_path, run):
    original = np.load(clean / PUZZLE)
    for index, panel in enumerate(original["image"], start=1):
        change(Image.fromarray(panel)).save(tmp_path / f"panel {index}{suffix}")
    (tmp_path / "._panel 1.png").write_bytes(b"litter")
    assert run("solve", tmp_path)[0]["answer"] == original["target"]


def test_solve_names_what_it_cannot_use(clean, tmp_path, refused):
    assert "holds 0 images" in refused("solve", tmp_path)
    for index in range(16):
        (tmp_path / f"{'left' if index < 8 else 'right'}_{index % 8}.png").touch()
    assert "one order" in refused("solve", tmp_path)
    assert "gone.npz" in refused("solve", tmp_path / "gone.npz")
    assert "iraven" in refused("solve", "--model=i-raven", clean / PUZZLE)
    wrong = shutil.copy(clean / PUZZLE, tmp_path / "wrong.safetensors")
    assert "not a file of weights" in refused("solve", f"--model={wrong}", clean / PUZZLE)


def test_pickled_code_in_a_checkpoint_never_runs(clean, tmp_path, refused):
    torch = pytest.importorskip("torch")

    class MakesAFolder:
        def __reduce__(self):
            return (tmp_path / "made").mkdir, ()

    torch.save({"model": MakesAFolder()}, tmp_path / "a.pth")
    assert "never run" in refused("solve", f"--model={tmp_path}/a.pth", clean / PUZZLE)
    assert not (tmp_path / "made").exists()
