"""No score counts what the weights were trained on, or calls a rule withheld that they met."""

import json
import shutil

import numpy as np
import pytest
from tiny_runs import CONFIG, TINY, train

import scl_jax
from data_builders.common.duplicates import question_of
from data_builders.pgm.builder import Pgm
from data_builders.pgm.generator import PgmGenerator
from data_builders.raven.builder import Raven
from data_builders.raven.generator import RavenGenerator
from scl_jax.analysis.activations import activations
from scl_jax.core.errors import UserError
from scl_jax.experiments.tables import plan
from scl_jax.main import main
from scl_jax.storage.weights import find_weights

pytestmark = pytest.mark.usefixtures("brief")
NEW_RULES = {"color/Progression", "color/Arithmetic", "color/Distribute_Three"}
REGIME = {"data__regime": "color", "data__problems_per_layout": 100}


def counts(report):
    return report["count"], report.get("left_out_as_trained_on", 0)


def on_files(folder, source, **settings):
    return train(folder, data__source=str(source), data__layouts=(), **settings)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("generator", "expected"),
    [
        (RavenGenerator(), (8, 12)),
        (RavenGenerator(answers="raven-fair"), (8, 12)),
        (RavenGenerator(columns=True), (8, 12)),
        (RavenGenerator(appearance=("blur",)), (8, 12)),
        (RavenGenerator(seed=1), (20, 0)),
    ],
    ids=lambda x: x.describe() if isinstance(x, RavenGenerator) else "",
)
def test_shipped_weights_are_not_scored_on_their_own_problems(generator, expected, tmp_path, run):
    Raven(generator, layouts=["Center", "O-IG"], problems_per_layout=10).write_files(
        tmp_path / "files"
    )
    report = run("eval", "--model=iraven", f"--source={tmp_path}/files", "--split=all")
    assert counts(report) == expected
    assert ("Left out 12 problems" in run.messages) == bool(expected[1])


def test_a_training_problem_is_known_without_its_labels_and_in_another_split(tmp_path, run):
    Raven(RavenGenerator(), layouts=["Center"], problems_per_layout=10).write_files(
        tmp_path / "files"
    )
    (tmp_path / "mine").mkdir()
    for path in (tmp_path / "files").rglob("*.npz"):
        shutil.copy(path, tmp_path / "mine" / f"RAVEN_{path.name.split('_')[1]}_test.npz")
    rows = tmp_path / "rows.csv"
    report = run("eval", "--model=iraven", f"--source={tmp_path}/mine", f"--predictions={rows}")
    assert counts(report) == (4, 6)
    assert [k for k in range(10) if f"RAVEN_{k}_" in rows.read_text()] == [6, 7, 8, 9]


def test_the_training_split_is_scored_only_by_name(tmp_path, run, refused):
    Raven(RavenGenerator(), layouts=["Center"], problems_per_layout=6).write_files(
        tmp_path / "files"
    )
    flags = "eval", "--model=iraven", f"--source={tmp_path}/files"
    assert counts(run(*flags, "--split=train")) == (6, 0)
    assert "trained on every problem" in refused(*flags, "--split=all")


@pytest.mark.slow
def test_pgm_style_problems_are_known_by_their_own_numbering(tmp_path, run):
    train(tmp_path / "run", data__name="pgm", data__layouts=(), train__augment=())  # 25 problems.
    Pgm(PgmGenerator(), problems=40).write_files(tmp_path / "files")
    flags = f"--model={tmp_path}/run", f"--source={tmp_path}/files", "--split=all"
    assert counts(run("eval", *flags)) == (19, 21)


@pytest.mark.slow
def test_weights_from_files_know_them_after_export_and_after_more_training(source, tmp_path, run):
    on_files(tmp_path / "first", source)
    run("export", f"--model={tmp_path}/first", f"--out={tmp_path}/first.safetensors")
    train(tmp_path / "second", train__init_from=f"{tmp_path}/first.safetensors")
    part = shutil.move(source / "center_single", tmp_path / "part")
    for model in ("first", "first.safetensors", "second"):
        report = run("eval", f"--model={tmp_path / model}", f"--source={part}", "--split=all")
        assert counts(report) == (4, 6)


def test_a_run_from_before_the_record_is_known_by_its_fingerprint(source, tmp_path, run):
    on_files(tmp_path / "run", source)
    (tmp_path / "run/trained_on.json").unlink(missing_ok=True)
    assert counts(run("eval", f"--model={tmp_path}/run", "--split=all")) == (8, 12)


def test_a_runs_own_test_leaves_out_copies_of_its_training_problems(source, tmp_path, run):
    folder = source / "center_single"
    shutil.copy(folder / "RAVEN_0_train.npz", folder / "RAVEN_18_test.npz")
    assert counts(on_files(tmp_path / "run", source)["test"]) == (4, 1)
    assert "RAVEN_18" not in (tmp_path / "run/predictions.csv").read_text()
    assert counts(run("eval", f"--model={tmp_path}/run")) == (4, 1)


def test_a_run_whose_test_is_its_training_data_does_not_call_it_a_test(source, tmp_path, capsys):
    for path in list(source.rglob("*_test.*")):
        twin = next(path.parent.glob(f"RAVEN_{int(path.name.split('_')[1]) - 8}_*{path.suffix}"))
        shutil.copy(twin, path)
    data = f"--config.data.source={source}", "--config.data.layouts=()"
    assert main([CONFIG, *data, f"--workdir={tmp_path}/run"]) == 0
    assert "Training accuracy" in capsys.readouterr().out
    assert json.loads((tmp_path / "run/results.json").read_text())["test"]["all_trained_on"]


def test_analyze_leaves_them_out_too(tmp_path):
    train(tmp_path)
    dataset = scl_jax.prepare(scl_jax.load_config(TINY))
    assert len(activations(scl_jax.load(tmp_path), dataset, "all").scores) == 16


def test_the_digest_by_which_stored_weights_know_a_problem_stays_the_same():
    panels = np.arange(16 * 4, dtype=np.uint8).reshape(16, 2, 2)
    assert question_of({"panels": panels}, 8) == "6a37c8f83db2dfc3"
    assert question_of({"input": "jump twice"}, 8) == "96afab4f7ff373f8"


@pytest.mark.slow
def test_problems_of_every_kind_are_known_when_they_are_drawn_plainly(tmp_path, run):
    train(tmp_path / "run", data__varied=True, data__layouts=("2x2", "Random"))
    Raven(RavenGenerator(), layouts=["2x2"], problems_per_layout=20).write_files(tmp_path / "files")
    report = run("eval", f"--model={tmp_path}/run", f"--source={tmp_path}/files", "--split=all")
    assert counts(report) == (8, 12)


def test_general_knows_the_problems_of_its_first_stage():
    stages = find_weights("general").card["trained_on"]
    assert [x["generator"]["problems_per_layout"] for x in stages] == [7000, 10_000]


def test_no_rule_is_withheld_from_weights_that_met_them_all(run):
    data = "--config.data.layouts=Center", "--config.data.problems_per_layout=100"
    report = run("eval", "--model=iraven", "--config.data.regime=color", *data)
    assert "by_withheld_rule" not in report
    assert report["by_rule"].keys() >= NEW_RULES


@pytest.mark.slow
def test_a_rule_is_withheld_only_if_no_stage_of_training_had_it(tmp_path, run):
    report = train(tmp_path / "color", **REGIME)["test"]
    assert report["by_withheld_rule"].keys() == NEW_RULES
    assert sum(row["count"] for row in report["by_withheld_rule"].values()) == report["count"]
    everything = run("eval", f"--model={tmp_path}/color", "--split=all")
    assert everything["by_withheld_rule"].keys() == NEW_RULES

    train(tmp_path / "plain")
    tuned = train(tmp_path / "tuned", **REGIME, train__init_from=str(tmp_path / "plain"))
    assert "by_withheld_rule" not in tuned["test"]

    train(tmp_path / "other", **REGIME | {"data__regime": "color-progression"})
    for _ in ("as recorded", "as an earlier release left it"):
        report = run("eval", f"--model={tmp_path}/other", "--config.data.regime=color")
        assert report["by_withheld_rule"].keys() == NEW_RULES - {"color/Progression"}
        (tmp_path / "other/trained_on.json").unlink(missing_ok=True)


@pytest.mark.slow
def test_a_folder_that_only_has_a_regimes_name_withholds_nothing(tmp_path):
    Raven(RavenGenerator(seed=3), layouts=["Center"], problems_per_layout=100).write_files(
        tmp_path / "color"
    )
    results = on_files(tmp_path / "run", tmp_path / "color", data__problems_per_layout=100)
    assert "by_withheld_rule" not in results["test"]


@pytest.mark.parametrize("name", ["a-i-raven", "table5", "table11"])
def test_an_experiment_on_withheld_rules_starts_from_no_weights(name):
    with pytest.raises(UserError, match="keeps rules from training"):
        plan(name, "tiny", {"train.init_from": "iraven"}, ["scl_plus"])
