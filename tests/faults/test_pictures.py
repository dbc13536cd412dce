"""A picture is read as a person sees it, and weights say when a puzzle is not of their kind."""

import random

import cv2
import numpy as np
import pytest
import reference_data
from PIL import Image

import scl_jax
from scl_jax.core.panels import resize
from scl_jax.files import archives

PUZZLE = "in_distribute_four_out_center_single/RAVEN_8_test.npz"
NUMBERED = [f"{k}" for k in range(16)]


@pytest.fixture(scope="module")
def panels(clean):
    return np.load(clean / PUZZLE)["image"]


@pytest.fixture(scope="module")
def expected(panels):
    return scl_jax.load("iraven", brief=True)(panels)


@pytest.fixture
def solve(run, expected):
    """Solves a file or a folder that must give the clean file's answer. Returns its warnings."""

    def solve(path):
        (row,) = run("solve", "--model=iraven", path)
        assert row["answer"] == expected.argmax()
        np.testing.assert_allclose(row["probabilities"], expected, rtol=1e-3, atol=1e-30)
        return " ".join(row.get("warnings", ()))

    return solve


def folder_of(folder, pictures, names=NUMBERED, suffix=".png"):
    for name, picture in zip(names, pictures, strict=True):
        if isinstance(picture, Image.Image):
            picture.save(folder / f"{name}{suffix}")
        else:
            assert cv2.imwrite(f"{folder}/{name}{suffix}", picture)
    return folder


def series(context, candidates, first=0):
    return [form.format(first + k) for form in (context, candidates) for k in range(8)]


@pytest.mark.slow
@pytest.mark.parametrize(
    "names",
    [
        series("context_{}", "answer_{}"),
        series("question{}", "option{}", 1),
        series("matrix-{:02}", "choice-{:02}"),
        series("panel_{}", "candidate_{}"),
        series("q{}", "a{}", 1),
        series("{}_context", "{}_answer"),
        [*"12345678", *"ABCDEFGH"],
        [f"Panel ({k})" for k in range(1, 17)],
    ],
    ids=lambda names: f"{names[0]} {names[8]}",
)
def test_the_order_follows_from_the_names(names, panels, tmp_path, solve):
    assert solve(folder_of(tmp_path, panels, names)) == ""


@pytest.mark.parametrize("names", [series("top{}", "bottom{}"), series("x_{}", "w_{}")])
def test_names_that_give_no_order_are_refused_with_those_that_do(names, panels, tmp_path, refused):
    assert "like context_0 and answer_0" in refused("solve", folder_of(tmp_path, panels, names))


def transparent(grey):
    return np.dstack([0 * grey, 0 * grey, 0 * grey, 255 - grey])


PICTURES = {
    "16 bits that hold 255": (np.uint16, ".png"),
    "16 bits": (lambda x: np.uint16(x) * 257, ".png"),
    "12 bits": (lambda x: np.uint16(x) * 16, ".tif"),
    "colours in 16 bits": (lambda x: np.uint16(np.dstack([x, x, x])) * 257, ".png"),
    "floats to 1": (lambda x: np.float32(x / 255), ".tif"),
    "floats to 1.02": (lambda x: np.float32(np.where(x == 255, 1.02, x / 255)), ".tiff"),
    "ink on glass": (transparent, ".png"),
    "a palette": (lambda x: Image.fromarray(x).convert("P"), ".gif"),
}


@pytest.mark.slow
@pytest.mark.parametrize("kind", PICTURES)
def test_any_depth_of_picture_gives_the_clean_answer(kind, panels, tmp_path, solve):
    change, suffix = PICTURES[kind]
    assert solve(folder_of(tmp_path, map(change, panels), suffix=suffix)) == ""


ARRAYS = {
    "floats to 1.02": lambda x: np.where(x == 255, 1.02, x / 255),
    "floats from -1": lambda x: x / 127.5 - 1,
    "panels last": lambda x: x.transpose(1, 2, 0),
    "panels last, in C's order": lambda x: np.ascontiguousarray(x.transpose(1, 2, 0)),
    "a channel first": lambda x: x[:, None],
    "colours last": lambda x: np.stack([x, x, x], -1),
}


@pytest.mark.slow
@pytest.mark.parametrize("kind", ARRAYS)
def test_any_range_or_order_of_axes_gives_the_clean_answer(kind, panels, tmp_path, solve):
    np.savez(tmp_path / "puzzle.npz", image=ARRAYS[kind](panels))
    assert solve(tmp_path / "puzzle.npz") == ""


def test_an_order_of_axes_that_the_pixels_do_not_show_is_refused(tmp_path, refused):
    noise = np.random.default_rng(0).integers(0, 256, (80, 80, 16), np.uint8)
    np.savez(tmp_path / "puzzle.npz", image=noise)
    assert "ambiguous" in refused("solve", tmp_path / "puzzle.npz")


def test_one_small_panel_is_named_and_shrinks_no_other(panels, expected, tmp_path, run):
    wrong = 8 + expected.argmin()
    pictures = [resize(x, 20) if k == wrong else x for k, x in enumerate(panels)]
    (row,) = run("solve", "--model=iraven", folder_of(tmp_path, pictures))
    others = np.arange(8) != expected.argmin()
    found = np.array(row["probabilities"])[others]
    np.testing.assert_allclose(found / found.sum(), expected[others] / expected[others].sum(), 1e-3)
    assert f"{wrong}.png has 20 x 20 pixels" in run.messages


def test_white_on_black_is_inverted_with_a_warning(panels, expected, tmp_path, solve):
    assert "inverted" in solve(folder_of(tmp_path, 255 - panels))
    mixed = scl_jax.load("iraven", brief=True)(np.stack([255 - panels, panels]))
    np.testing.assert_allclose(mixed, [expected, expected], atol=1e-5)


def test_a_blank_context_gets_a_warning(panels, tmp_path, run):
    np.savez(tmp_path / "puzzle.npz", image=np.concatenate([panels[:8] | 255, panels[8:]]))
    run("solve", tmp_path / "puzzle.npz")
    assert "context is blank" in run.messages


def test_a_broken_picture_is_named(panels, tmp_path, refused):
    whole = (folder_of(tmp_path, panels) / "5.png").read_bytes()
    garbled = whole[:60] + random.Random(0).randbytes(len(whole) - 60)
    short_chunk = whole[:33] + (9).to_bytes(4) + whole[37:]
    for data in (b"", whole[:20], whole[: len(whole) // 2], garbled, short_chunk):
        (tmp_path / "5.png").write_bytes(data)
        assert "5.png" in refused("solve", tmp_path)


def test_a_pgm_file_is_refused_by_raven_weights(tmp_path, run, refused):
    flags = ("--config=configs/pgm.py", "--config.data.problems_per_layout=1")
    run("generate", *flags, f"--out={tmp_path}")
    (path,) = tmp_path.rglob("*.npz")
    error = refused("solve", path.rename(tmp_path / "puzzle.npz"))
    assert "is of PGM, but the weights were trained on RAVEN" in error
    assert "configs/pgm.py" in error


def test_pgm_weights_refuse_a_raven_file_and_name_those_that_fit(clean, refused):
    weights = reference_data.ROOT / "tests/stored/v1/pgm/weights.safetensors"
    error = refused("solve", f"--model={weights}", clean / PUZZLE)
    assert "--model=general or iraven or iraven-mesh or iraven-objects or iraven-scl." in error


@pytest.fixture(scope="module")
def meshes(tmp_path_factory):
    """Twenty problems of I-RAVEN-Mesh."""
    folder = tmp_path_factory.mktemp("meshes") / "center_single"
    folder.mkdir()
    for member in archives.members(reference_data.FOLDER / "i-raven-mesh.tar.xz"):
        if "/center_single/" in member.name and member.name.endswith(".npz"):
            (folder / member.name.rpartition("/")[2]).write_bytes(member.data)
            if len(list(folder.iterdir())) == 20:
                return folder
    raise AssertionError("too few problems")


@pytest.mark.slow
@reference_data.needed
def test_weights_say_that_they_never_saw_a_mesh(meshes, run):
    run("solve", *meshes.iterdir())
    assert "a mesh" not in run.messages
    run("solve", "--model=iraven", *meshes.iterdir())
    assert run.messages.count("never saw a mesh") == 20
    run("eval", "--model=iraven", f"--source={meshes}", "--split=all")
    assert "never saw a mesh" in run.messages


@reference_data.needed
def test_no_original_problem_gets_a_warning():
    solver = scl_jax.load("iraven")
    for kind in ("published", "raven-fair"):
        for _, panels in reference_data.problems(kind):
            _, was_inverted, doubts = solver.prepared(panels)
            assert not (was_inverted or doubts)
