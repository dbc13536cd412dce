"""The probes, the report and explanations."""

import json
import re
import shutil

import jax
import numpy as np
import pytest
from PIL import Image
from tiny_runs import CONFIG, TINY, rows

import scl_jax
from data_builders.raven.generator import RavenGenerator
from data_builders.raven.layouts import LAYOUTS, draw
from scl_jax.analysis.activations import activations
from scl_jax.analysis.clusters import cluster
from scl_jax.analysis.composition import composition, fit_probe
from scl_jax.analysis.intervals import with_intervals
from scl_jax.inference.explanation import explain
from scl_jax.models.registry import build
from scl_jax.runtime import machine
from scl_jax.storage.weights import Weights

pytestmark = pytest.mark.usefixtures("brief")


def test_the_probe_finds_a_planted_feature_and_not_shuffled_labels():
    rng = np.random.default_rng(0)
    features, levels = rng.normal(size=(2000, 30)), rng.integers(0, 5, 2000)
    features[:, 17] = 3 - 0.01 * levels
    probe = fit_probe(features, levels)
    assert probe == pytest.approx((17, -100, 300))
    assert probe.score(features, levels) == pytest.approx((0, 1), abs=1e-9)
    shuffled = rng.permutation(levels)
    assert fit_probe(features, shuffled).score(features, shuffled)[1] == pytest.approx(
        0.2, abs=0.03
    )


@pytest.mark.slow
@pytest.mark.parametrize("name", ["iraven", "iraven-scl"])
def test_the_shipped_weights_hold_each_attribute_in_a_single_feature(name):
    settings = {"data.layouts": "L-R", "data.problems_per_layout": 200, "data.seed": 777}
    dataset = scl_jax.prepare(scl_jax.load_config("configs/raven.py", settings))
    rows = composition(activations(scl_jax.load(name), dataset))
    assert len(rows) == 6
    assert min(row["held_out_accuracy"] for row in rows) > 0.9


@pytest.mark.slow
def test_the_cluster_score_finds_planted_rules_and_not_shuffled_ones():
    rng = np.random.default_rng(0)
    rules = rng.integers(0, 4, 200)
    vectors = np.eye(4)[rules] + rng.normal(0, 0.1, (200, 4))
    assert cluster("", vectors, rules).score == 1
    assert cluster("", vectors, rng.permutation(rules)).score == pytest.approx(0.25, abs=0.1)


def test_intervals_are_wilsons():
    row = {"accuracy": 0.9, "count": 10}
    found = with_intervals(row | {"by_rule": {"a": row}})
    assert found["by_rule"]["a"]["interval"] == pytest.approx([0.59585, 0.98212], abs=1e-5)


@pytest.mark.slow
def test_the_report_is_whole_and_file_names_stay_text(source, tmp_path, run, refused):
    name = "<img src=x onerror=alert(1)> $x^$ RAVEN_3_train"
    arrays = dict(np.load(source / "center_single/RAVEN_3_train.npz"))
    np.savez(
        source / f"center_single/{name}.npz", **arrays | {"target": (arrays["target"] + 1) % 8}
    )
    flags = ("--model=iraven", f"--source={source}", "--split=all", f"--out={tmp_path}/out")
    numbers = run("analyze", *flags)
    assert json.loads((tmp_path / "out/analysis.json").read_text()) == numbers
    assert numbers["accuracy"]["accuracy"] == 20 / 21
    assert numbers["masked_context"]["accuracy"] < 0.4
    assert numbers["composition"]["by_layout"]["Center"]["accuracy"] > 0.9
    assert numbers["relations"]["by_layout"]["Center"]["points"] == 30
    assert numbers["mistakes"]["worst"][0]["id"] == f"center_single/{name}.npz"
    assert "run folder" in numbers["curves"]["unavailable"]
    page = (tmp_path / "out/report.html").read_text()
    assert "&lt;img src=x onerror=alert(1)&gt;" in page
    assert set(re.findall(r'(?:src|href)="(.{5})', page)) == {"data:"}
    for figure in ("accuracy", "neurons", "relations", "mistakes"):
        assert (tmp_path / f"out/{figure}.pdf").read_bytes().startswith(b"%PDF")
        assert np.asarray(Image.open(tmp_path / f"out/{figure}.png").convert("L")).std() > 10
    assert "not an empty folder" in refused("analyze", *flags)


@pytest.mark.slow
def test_a_users_model_is_tracked_and_analysed_and_missing_parts_say_why(source, tmp_path, run):
    run(CONFIG, f"--workdir={tmp_path}/run", "--config.train.track_composition")
    losses = [row["composition/loss"] for row in rows(tmp_path / "run")[1::2]]
    assert len(set(losses)) == 3
    for path in source.rglob("*.xml"):
        path.unlink()
    shutil.rmtree(source / "center_single")
    flags = (f"--model={tmp_path}/run", f"--source={source}", "--config.data.layouts=O-IG")
    numbers = run("analyze", CONFIG, *flags, f"--out={tmp_path}/out")
    assert "XML" in numbers["composition"]["unavailable"]
    assert numbers["composition"]["unavailable"][:20] in (tmp_path / "out/report.html").read_text()
    assert numbers["curves"]["rows"][-1]["composition/loss"] == losses[-1]


def test_masking_blanks_the_context_alone_and_says_so():
    plain, masked = (
        scl_jax.prepare(scl_jax.load_config(TINY, {"data.mask_context": x})) for x in (False, True)
    )
    a, b = (x.split("test").read(np.arange(8))["panels"] for x in (plain, masked))
    assert a[:, :8].min() < 255 == b[:, :8].min()
    np.testing.assert_array_equal(a[:, 8:], b[:, 8:])
    assert masked.describe()["source"].endswith("context masked")


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings", [{"name": "scl", "relations": 2, "attribute_heads": 20}, {"name": "scl_plus_pgm"}]
)
def test_the_contributions_add_up_to_the_margin(settings):
    problem = RavenGenerator().problem(LAYOUTS[0], 0)
    blank = np.zeros((1, 16, 32, 32), np.uint8)
    variables = machine.jit(build(settings).init)(jax.random.key(0), blank)
    why = explain(
        scl_jax.Solver(Weights(settings, 32, variables)), draw(LAYOUTS[0], problem.scenes)
    )
    assert len(why.heads) == len(why.contributions)
    assert why.margin > 1e-5
    assert why.contributions.sum() == pytest.approx(why.margin, rel=1e-2)


@pytest.mark.slow
def test_solve_explains_by_the_attribute_that_differs(tmp_path, run):
    problem = RavenGenerator(seed=9).problem(LAYOUTS[3], 0)
    left, (shape,) = right = problem.scenes[8 + problem.target]
    wrong = left, (shape._replace(color=(shape.color + 5) % 10),)
    np.savez(tmp_path / "a.npz", image=draw(LAYOUTS[3], [*problem.scenes[:8], right, *[wrong] * 7]))
    (answer,) = run(
        "solve", "--model=iraven", "--explain", f"--plot={tmp_path}/a.png", tmp_path / "a.npz"
    )
    why, odds = answer["explanation"], answer["probabilities"]
    assert why["margin"] == pytest.approx(np.log(odds[0] / odds[1]), rel=1e-4)
    total = sum(sum(row["by_relation"]) for row in why["contributions"])
    assert total == pytest.approx(why["margin"], rel=1e-3)
    heads = scl_jax.models.SCLPlus().heads()
    windows = [heads[row["head"]].windows for row in why["contributions"]]
    assert next(x for x in windows if len(x) == 1)[0][:2] == (0.5, 0.75)
    assert Image.open(tmp_path / "a.png").width > 1500
