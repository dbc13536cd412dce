"""A new dataset and a new layout work in every command, from the manual's config files alone."""

import re
import runpy
from unittest import mock

import numpy as np
import pytest
from PIL import Image
from reference_data import ROOT

import scl_jax
from data_builders.raven.generator import RavenGenerator
from data_builders.raven.layouts import KNOWN, LAYOUTS, Component, Layout, register_layout
from data_builders.raven.problem import check
from scl_jax.core.geometry import Geometry
from scl_jax.data.registry import DATASETS

MANUAL = (ROOT / "docs/extending.md").read_text()
SHORT = ("--config.train.batch_size=4", "--config.train.steps=2")


@pytest.fixture(autouse=True)
def registries():
    with mock.patch.dict(DATASETS), mock.patch.dict(KNOWN):
        yield


@pytest.fixture
def config(tmp_path):
    """Returns a function that saves one of the manual's files, after any edits, as a flag."""

    def config(name, *edits):
        (code,) = re.findall(rf"```python\n(# {name}\.py\n.*?)```", MANUAL, re.S)
        for old, new in edits:
            assert old in code
            code = code.replace(old, new)
        (tmp_path / f"{name}.py").write_text(code)
        return f"--config={tmp_path}/{name}.py"

    return config


@pytest.mark.slow
def test_a_2x2_dataset_is_prepared_learned_evaluated_and_solved(
    config, clean, tmp_path, run, refused
):
    shades = config("shades")
    prepared = run("prepare", shades, "--config.data.workers=2")
    assert prepared["splits"] == {"train": 1200, "val": 400, "test": 400}
    results = run(shades, f"--workdir={tmp_path}/run")
    assert results["test"]["accuracy"] > 0.8  # Chance is 0.25.
    assert set(results["test"]["by_change"]) == {"darker", "lighter"}
    model = "--model=" + run("export", f"--model={tmp_path}/run", f"--out={tmp_path}/w")["path"]
    report = run("eval", shades, model, f"--predictions={tmp_path}/p.csv")
    assert report["by_change"] == results["test"]["by_change"]
    assert (tmp_path / "p.csv").read_text().partition("\n")[0].endswith(",p2,p3,key,by_change")
    assert "is for a 2 x 2 matrix" in refused(
        "eval", model, "--config=configs/raven.py:quick", "--config.data.problems_per_layout=10"
    )
    assert "is for a 3 x 3 matrix" in refused("eval", shades, "--model=iraven")
    numbers = run("analyze", shades, model, f"--out={tmp_path}/report")
    assert numbers["masked_context"]["accuracy"] < 0.6

    run("generate", shades, "--config.data.problems_per_layout=100", f"--out={tmp_path}/files")
    del DATASETS["shades"]  # Solving needs only the weights, which carry the geometry.
    files = sorted(tmp_path.glob("files/*_test.npz"))
    answers = run("solve", model, *files)
    right = [x["answer"] == np.load(x["file"])["target"] for x in answers]
    assert len(right) == 20 and np.mean(right) > 0.6
    (folder := tmp_path / "pictures").mkdir()
    for index, panel in enumerate(np.load(files[0])["image"]):
        Image.fromarray(panel).save(folder / f"{index}.png")
    (answer,) = run("solve", model, folder, "--explain", f"--plot={tmp_path}/why.png")
    assert answer["probabilities"] == answers[0]["probabilities"]
    assert "not (7, side, side)" in refused(
        "solve", model, clean / "center_single/RAVEN_0_train.npz"
    )


def test_an_edited_generator_is_never_served_from_the_old_build(config, run):
    few = "--config.data.problems_per_layout=10"
    first = run("prepare", config("shades"), few)
    edited = run("prepare", config("shades", ("GREYS = 6", "GREYS = 7")), few)
    assert first["fingerprint"] != edited["fingerprint"]


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (
            ('"scl", "model.attribute_heads": 10, "model.features": 10', '"wren"'),
            "built for a 3 x 3 matrix with 8 candidates",
        ),
        (("candidates=4", "candidates=5"), "Problem 0 is not a 2 x 2 matrix with 5"),
        (('"target": ', '"target": 4 + '), "not a whole number from 0 to 3"),
        (('"change": change', '"change": "up"'), "'change' is not a number"),
        (
            ('"train.augment": ("shuffle_candidates",)', '"train.augment": ("mirror",)'),
            "could change",
        ),
        (('"shuffle_candidates"', '"swap_rows"'), "cannot be done to a 2 x 2"),
    ],
)
def test_what_does_not_fit_a_new_dataset_is_refused(edit, cause, config, tmp_path, refused):
    flags = (config("shades", edit), "--config.data.problems_per_layout=10", *SHORT)
    assert cause in refused(*flags, f"--workdir={tmp_path}/run")


def test_a_geometry_lists_its_matrices_and_its_transpose():
    assert Geometry(2, 2, 3).completed().tolist() == [[0, 1, 2, 3], [0, 1, 2, 4], [0, 1, 2, 5]]
    assert Geometry(2, 2, 3).transposed().tolist() == [0, 2, 1, 3, 4, 5]


@pytest.mark.slow
def test_a_new_layout_is_generated_checked_and_trained_on(config, tmp_path, run, brief):
    flags = (config("diagonal"), "--config.data.problems_per_layout=20", "--config.data.workers=2")
    layout = runpy.run_path(str(tmp_path / "diagonal.py"))["DIAGONAL"]
    for answers in ("i-raven", "raven", "raven-fair"):
        for number in range(200):
            problem = RavenGenerator(answers=answers).problem(layout, number)
            assert check(problem).fitting == (problem.target,)

    results = run(*flags, *SHORT, f"--workdir={tmp_path}/run")
    counts = {name: row["count"] for name, row in results["test"]["by_layout"].items()}
    assert counts == {"Center": 4, "Diagonal": 4}
    run("generate", *flags, f"--out={tmp_path}/files")
    read = run("eval", *flags, f"--model={tmp_path}/run", f"--source={tmp_path}/files")
    assert (read["by_layout"], read["by_rule"]) == (
        results["test"]["by_layout"],
        results["test"]["by_rule"],
    )


@pytest.mark.parametrize("answers", ["i-raven", "raven", "raven-fair"])
@pytest.mark.parametrize("slots", range(1, 10))
def test_every_number_of_slots_gives_sound_problems_with_the_fewest_levels(slots, answers):
    narrow = {"side": 0.33, "size": range(3, 6), "color": range(3 if slots % 2 else 1)}
    grid = Component("Grid", "Some", LAYOUTS[2].components[0].slots[:slots], **narrow)
    register_layout(layout := Layout("Some", "some", "Singleton", (grid,)))
    for number in range(40):
        problem = RavenGenerator(answers=answers).problem(layout, number)
        assert check(problem).fitting == (problem.target,)
        assert len(set(problem.scenes[8:])) == 8


def test_a_new_layout_changes_nothing_about_the_seven(config, run):
    flags = ("prepare", "--config=configs/raven.py", "--config.data.problems_per_layout=10")
    before = run(*flags)
    scl_jax.load_config(config("diagonal").removeprefix("--config="))
    assert run(*flags) == before
    assert [layout.index for layout in LAYOUTS] == list(range(7))
    with pytest.raises(scl_jax.UserError, match="arrangements of Center"):
        register_layout(Layout("Mine", "mine", "Singleton", LAYOUTS[0].components))
    with pytest.raises(scl_jax.UserError, match="levels of size"):
        register_layout(Layout("Mine", "mine", "Singleton", (Component("A", "B", size=range(2)),)))


def test_another_kind_of_object_draws_and_checks_itself_in_worker_processes():
    class Bars(Component):
        def draw(self, ink, shape):
            ink[: 20 * shape.type, : 20 + 20 * shape.size] = 25 * (1 + shape.color)

        def check(self, groups, attribute, rules, uniform):
            return attribute != "size" and super().check(groups, attribute, rules, uniform)

    register_layout(layout := Layout("Bars", "bars", "Singleton", (Bars("Grid", "Bars"),)))
    settings = {"data.layouts": "Bars", "data.problems_per_layout": 10, "data.workers": 2}
    dataset = scl_jax.prepare(scl_jax.load_config("configs/raven.py", settings))
    batch = dataset.split("all").read(np.arange(10))
    np.testing.assert_array_equal(
        batch["panels"][..., 0, 0], 230 - 25 * np.int32(batch["objects"][:, :, 0, 0, 2])
    )
    assert check(RavenGenerator().problem(layout, 0)).broken == ((0, "size"),)
