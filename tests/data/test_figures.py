"""The dataset `figures` in each command: stored, endless, as pictures, and for print."""

import json
import re
from unittest import mock
from xml.etree import ElementTree

import flax.linen as nn
import jax
import numpy as np
import pytest
import tensorflow_datasets as tfds
from manual_pages import blocks, file_name
from PIL import Image
from reference_data import ROOT

import scl_jax
from data_builders.figures import FiguresGenerator, check, draw, printing
from data_builders.figures.attributes import ATTRIBUTES
from data_builders.figures.rules import RULES
from data_builders.figures.words import fault_in_words, rules_in_words
from scl_jax.core.panels import converted
from scl_jax.models import MODELS, Recipe, register
from scl_jax.tasks.registry import task_for

FIGURES = "--config=configs/figures.py"
FEW = "--config.data.problems_per_layout=10"
SMALL = {"problems_per_layout": 10, "image_size": 32}


@pytest.fixture(autouse=True)
def registries():
    with mock.patch.dict(RULES), mock.patch.dict(ATTRIBUTES), mock.patch.dict(MODELS):
        yield


def pages_in(path):
    return len(re.findall(rb"/Type /Page\b", path.read_bytes()))


def lines_of(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def test_a_stored_example_is_the_generators_item_in_colour():
    test = scl_jax.dataset("configs/figures.py:2x2", "test", problems_per_layout=10)
    item = FiguresGenerator(matrix="2x2", candidates=6).item(9)
    assert (test[1]["id"], test[1]["target"]) == ("9_test.npz", item.target)
    assert test[1]["panels"].shape == (9, 128, 128, 3)
    assert check(item, test[1]["panels"]).is_sound
    assert test[1]["words"] == " ".join(rules_in_words(item))


def test_tfds_knows_it_by_name():
    options = {"problems": 10, "image_size": 16}
    source = tfds.data_source("figures/2x2", split="test", builder_kwargs=options)
    assert len(source) == 2 and source[0]["panels"].shape == (9, 16, 16, 3)


@pytest.mark.slow
def test_each_setting_gives_another_dataset():
    changes = [{}, {"seed": 1}, {"rules": "hue"}, {"rules": "hue,2"}, {"families": "star"}]
    changes += [{"wear": False}, {"distractors": "copy"}, {"candidates": 7}, {"matrix": "3x4"}]
    found = {repr(scl_jax.dataset("configs/figures.py", **SMALL, **x)) for x in changes}
    assert len(found) == len(changes)


def test_endless_items_are_new_and_have_every_label():
    stored = scl_jax.dataset("configs/figures.py", **SMALL)[0]
    endless = scl_jax.dataset("configs/figures.py", endless=True, **SMALL)
    examples = [*endless.epoch(0), *endless.epoch(1)]
    assert len({x["panels"].tobytes() for x in [stored, *examples]}) == 13
    for key, x in stored.items():
        assert type(examples[0][key]) is type(x) and np.shape(examples[0][key]) == np.shape(x)


def test_panels_are_turned_grey_or_given_colour_as_asked():
    colours = np.array([[255, 0, 0], [0, 255, 0], [255, 255, 255]], np.uint8)
    panels = np.tile(colours[:, None, None], (1, 4, 4, 1))
    grey = converted(panels, 2, colour=False)
    assert grey.shape == (3, 2, 2) and grey[:, 0, 0].tolist() == [76, 150, 255]
    assert (converted(grey, colour=True) == grey[..., None]).all()
    assert (converted(panels, 8)[:, 0, 0] == colours).all()


@pytest.mark.slow
def test_augmenting_keeps_each_panels_colours_and_labels_with_it():
    settings = {f"data.{name}": x for name, x in (SMALL | {"distractors": "people"}).items()}
    dataset = scl_jax.prepare(scl_jax.load_config("configs/figures.py", settings))
    stored = dataset.split("train").read(np.arange(1))
    problem = {key: x[0] for key, x in stored.items() if x.dtype.kind != "S"}
    names = ("transpose", "shuffle_candidates", "mirror")
    task = task_for({"name": "candidates_only"}, dataset.assets, names)
    keys = jax.random.split(jax.random.key(0), 6)
    changed = jax.jit(jax.vmap(lambda key: task.augment(key, jax.device_put(problem))))(keys)

    def contents(x):
        sums = np.asarray(x["panels"]).sum(axis=(1, 2), dtype=int)
        return np.column_stack([sums, x["levels"], x["distractors"]]).tolist()

    before = contents(problem)
    for index in range(len(keys)):
        one = {key: x[index] for key, x in changed.items()}
        assert contents(one) != before and sorted(contents(one)) == sorted(before)
        assert contents(one)[8 + one["target"]] == before[8 + problem["target"]]


class Redness(nn.Module):
    @nn.compact
    def __call__(self, panels, train=False):
        assert panels.shape[2:] == (32, 32, 3)
        return nn.Dense(1)(panels[:, 8:].mean(axis=(2, 3)) / 16)[..., 0]


@pytest.mark.slow
@pytest.mark.parametrize("model", ["scl", "redness"])
def test_a_model_is_trained_scored_and_asked_in_its_own_colours(model, brief, tmp_path, run):
    register("redness", Redness, Recipe(), sees_colour=True)
    flags = [FIGURES, "--config.data.problems_per_layout=30", "--config.data.image_size=32"]
    training = ["--config.train.steps=2", "--config.train.batch_size=4", "--config.data.endless"]
    folder = tmp_path / "run"
    results = run(*flags, *training, f"--config.model.name={model}", f"--workdir={folder}")
    assert ("sees no colour" in run.messages) == (model == "scl")
    report = run("eval", f"--model={folder}", f"--predictions={tmp_path}/p.csv")
    assert report["by_rule"] == results["test"]["by_rule"]
    assert sum(row["count"] for row in report["by_rule_count"].values()) == 6
    assert report["by_attribute"] and report["by_family"]

    panels = draw(FiguresGenerator().item(8), 32)
    scored = np.loadtxt(tmp_path / "p.csv", delimiter=",", skiprows=1, usecols=range(5, 13))[0]
    solver = scl_jax.load(folder)
    np.testing.assert_allclose(solver(panels), scored, atol=1e-3)
    np.testing.assert_allclose(scl_jax.solve(panels, solver).probabilities, scored, atol=1e-3)
    assert solver(panels[..., 0]).shape == (8,)
    if model == "redness":
        assert run("analyze", f"--model={folder}", f"--out={tmp_path}/a")["mistakes"]["worst"]
    # Other pixels do not hide the items that it was trained on.
    other = ["--config.data.problems_per_layout=20", "--config.data.wear=False"]
    report = run("eval", f"--model={folder}", *other, "--split=all")
    assert (report["left_out_as_trained_on"], report["count"]) == (12, 8)


def test_inspect_shows_items_in_colour_and_finds_the_shortcut_of_peoples_answers(tmp_path):
    settings = SMALL | {"problems_per_layout": 40, "distractors": "changed"}
    numbers = scl_jax.inspect("configs/figures.py", tmp_path / "page.html", **settings)
    assert "typical_attributes" in numbers["shortcuts"] and numbers["side"] == 32
    assert sum(numbers["frequencies"]["by_family"]["polygon"].values()) > 0
    assert rules_in_words(FiguresGenerator().item(0))[0] in (tmp_path / "page.html").read_text()


def test_files_pictures_and_svg_have_the_same_items_and_keys(tmp_path, run):
    for form in ("npz", "pictures", "svg"):
        split = "all" if form == "npz" else "test"
        run(
            "generate",
            FIGURES,
            FEW,
            f"--format={form}",
            f"--split={split}",
            f"--out={tmp_path / form}",
        )
    item = FiguresGenerator().item(9)
    assert (np.load(tmp_path / "npz/9_test.npz")["image"] == draw(item)).all()
    pictures, vectors = (
        lines_of(tmp_path / x / "test/metadata.jsonl") for x in ("pictures", "svg")
    )
    assert Image.open(tmp_path / "pictures/test" / pictures[1].pop("file_name")).mode == "RGB"
    text = (tmp_path / "svg/test" / vectors[1].pop("file_name")).read_text()
    assert pictures[1] == vectors[1] and vectors[1]["answer"] == "ABCDEFGH"[item.target]
    assert list(vectors[1]["faults"].values()) == [fault_in_words(item, k) for k in range(8)]
    tags = [element.tag.rpartition("}")[2] for element in ElementTree.fromstring(text).iter()]
    assert "image" not in tags and tags.count("path") > 2 * 16
    assert text.encode() == printing.as_svg(item)


def test_a_printed_panel_shows_what_the_pixels_do():
    from matplotlib.backends.backend_agg import FigureCanvasAgg

    item = FiguresGenerator(wear=False).item(1)
    page = printing.Page(148, 148)
    page.panel(printing.Painter(item), item.answer.tolist(), 10, 10, 128)
    canvas = FigureCanvasAgg(page.figure)
    canvas.draw()
    printed = np.asarray(canvas.buffer_rgba())[13:135, 13:135, :3].astype(int)
    assert abs(printed - draw(item)[8 + item.target, 3:-3, 3:-3]).max() <= 3 < np.ptp(printed)


def test_a_booklet_has_a_page_for_each_item_and_a_key_that_matches(tmp_path, run, refused):
    flags = [
        "generate",
        f"{FIGURES}:booklet",
        "--config.data.problems_per_layout=3",
        "--format=pdf",
    ]
    assert run(*flags, f"--out={tmp_path}/new/test.pdf")["count"] == 3
    assert pages_in(tmp_path / "new/test.pdf") == 5
    assert b"/Subtype /Image" not in (tmp_path / "new/test.pdf").read_bytes()
    assert "never overwritten" in refused(*flags, f"--out={tmp_path}/new/test.pdf")
    run(*flags, f"--out={tmp_path}/apart")
    assert [pages_in(tmp_path / "apart" / x) for x in ("booklet.pdf", "key.pdf")] == [4, 1]


def test_a_booklet_with_an_unfair_item_is_refused(tmp_path, refused):
    with mock.patch.object(type(ATTRIBUTES["size"]), "apply", lambda *_: None):
        flags = [FIGURES, FEW, "--config.data.rules=size", "--format=pdf"]
        assert "is unfair" in refused("generate", *flags, f"--out={tmp_path}/test.pdf")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("settings", [{"rules": [8]}, {"matrix": "4x10"}])
def test_the_key_has_every_sentence_and_all_text_stays_on_its_page(settings):
    generator = FiguresGenerator(distractors=["people"], **settings)
    items = {str(number): generator.item(number) for number in range(3)}
    pages = list(printing.key(items, generator.describe()))
    written = " ".join(text.get_text() for page in pages for text in page.figure.texts)
    for number, item in enumerate(items.values(), 1):
        assert f"Item {number}: {'ABCDEFGH'[item.target]}" in written
        for sentence in (*rules_in_words(item), *(fault_in_words(item, k) for k in range(8))):
            assert sentence in written
    for page in (*pages, *printing.booklet(items)):
        for artist in (*page.figure.texts, *page.figure.artists):
            left, bottom, right, top = artist.get_window_extent().extents
            if right > left:
                assert 40 < left < right < page.width - 40 and 40 < bottom <= top < page.height - 40


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--config=configs/raven.py", "--format=svg", "--out=x"], "raven has no vectors"),
        ([FIGURES, "--format=pdf", "--out=x.png"], "Name a .pdf file, or a folder"),
        ([FIGURES, "--format=svg", "--out=x.svg"], "would be a folder"),
        ([FIGURES, "--format=pdf", "--out=x", "--config.data.source=."], "takes no source"),
        ([FIGURES, "--format=pdf", "--out=x", "--config.data.mask_context"], "whole problems"),
        ([FIGURES, "--format=pdf", "--out=x", f"{FEW}01"], "at most 1,000 items"),
        ([FIGURES, "--format=pdf", "--out=x", FEW[:-1], "--split=test"], "is empty"),
    ],
)
def test_a_print_that_cannot_be_made_is_refused(flags, cause, refused, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert cause in refused("generate", *flags)
    assert not list(tmp_path.iterdir())


def test_the_manual_gives_the_answers_of_its_picture():
    shapes = ["3x3"] * 8 + ["2x2"] * 4
    items = (FiguresGenerator(matrix=x, candidates=4).item(k) for k, x in enumerate(shapes))
    (stated,) = re.findall(r"their answers are (.*?)\.", (ROOT / "docs/data.md").read_text())
    assert re.findall("[A-D]", stated) == ["ABCD"[item.target] for item in items]


def from_the_manual(word):
    (code,) = (x for kind, x in blocks("docs/extending.md") if kind == "python" and word in x)
    return code


@pytest.mark.slow
def test_the_manuals_rule_reaches_the_answers_the_checker_the_labels_and_the_words(tmp_path, run):
    code = from_the_manual("register_rule(")
    assert len(code.splitlines()) < 30
    ambiguous = [FiguresGenerator(rules=["shade", "count"]).item(k) for k in range(300)]
    config = tmp_path / file_name(code)
    config.write_text(code)
    flags = [
        f"--config={config}",
        "--config.data.problems_per_layout=20",
        "--config.data.workers=2",
    ]
    page = run("inspect", *flags, f"--out={tmp_path}/page.html")
    assert list(page["frequencies"]["by_rule"]) == ["Largest"]
    run("generate", *flags, "--format=svg", f"--out={tmp_path}/svg")
    for line in lines_of(tmp_path / "svg/train/metadata.jsonl"):
        assert line["by_rule"] == "Largest" and "is the greater of the first two" in line["rules"]

    generator = FiguresGenerator(rules=["Largest"])
    assert all(check(generator.item(number)).is_sound for number in range(10))
    # It is a rival to the other rules, though they were chosen without it.
    flawed = [k for k, item in enumerate(ambiguous) if not check(item).is_sound]
    assert flawed
    generator = FiguresGenerator(rules=["shade", "count", "-Largest"])
    assert all(check(generator.item(number)).is_sound for number in flawed)

    first = run("prepare", *flags)["path"]
    config.write_text(code.replace("cells = (3,)", "cells, weight = (3,), 2"))
    assert run("prepare", *flags)["path"] != first


def test_a_users_rule_makes_wrong_answers_for_the_others():
    def levels_by_wrong_rules():
        generator = FiguresGenerator(rules=["Difference", 1], distractors=["wrong_rule"])
        for item in map(generator.item, range(15)):
            (index,) = (k for k, variable in enumerate(item.variables) if variable.rule)
            for levels, kind in zip(item.levels[8:], item.distractors, strict=True):
                if kind == "wrong_rule":
                    yield levels[index]

    for name in ("Constant", "Distribute", "Alternation", "Progression", "Sum"):
        del RULES[name]
    before = len(list(levels_by_wrong_rules()))
    exec(from_the_manual("register_rule("), {})
    assert len(list(levels_by_wrong_rules())) > before + 10


def test_the_manuals_attribute_takes_the_rules_of_its_kind():
    exec(from_the_manual("register_attribute("), {})
    generator = FiguresGenerator(rules=["squash/Progression", 1])
    for item in map(generator.item, range(6)):
        assert re.search("gets (flatter|taller)", rules_in_words(item)[0])
        assert check(item).is_sound
