"""The paper's experiments run end to end, and their tables hold what the runs scored."""

import contextlib
import csv
import json
import random
import re
import types
from pathlib import Path

import flax.linen as nn
import jax.numpy as jnp
import pytest
from reference_data import ROOT
from tiny_runs import CONFIG, train

from scl_jax.config import load_config
from scl_jax.experiments import runner
from scl_jax.experiments.catalogue import EXPERIMENTS
from scl_jax.experiments.tables import plan
from scl_jax.models import Recipe, register
from scl_jax.settings import flatten
from scl_jax.storage import run_folder

pytestmark = pytest.mark.usefixtures("brief")


class StandIn(nn.Module):
    """Takes the settings that the experiments vary, and compiles in a moment."""

    shared: bool = True
    attribute_heads: int = 80
    object_heads: int = 10

    @nn.compact
    def __call__(self, panels, train=False):
        return panels[:, 8:, 16, 16] * self.param("gain", lambda key: jnp.float32(0.01))


@pytest.fixture(scope="module")
def stand_in(tmp_path_factory):
    register("stand_in", StandIn, Recipe())
    return "--budget=tiny", "--models=stand_in", f"--workdir={tmp_path_factory.mktemp('tables')}"


def plant_accuracies(folder):
    """A tiny run scores about alike everywhere. So each of its reports gets a figure of its own."""
    results = json.loads((folder / "results.json").read_text())
    path = folder / "other_tests.json"
    others = json.loads(path.read_text()) if path.exists() else {}
    for name, report in others.items():
        source = report["data"]["source"]
        is_named = all(word in source for word in name.split("/"))  # As in Rel-1/cell.
        assert is_named or [name] == list(report["by_layout"]) or name in ("plain", "all")
        assert ("unruled" in source) == ("/" in name)
    assert len({report["data"]["fingerprint"] for report in others.values()}) == len(others)
    reports = {"val": results["val"], "test": results["test"], **results["test"]["by_layout"]}
    rng = random.Random(folder.name)
    for report in (reports | others).values():
        report["accuracy"] = rng.random()
    (folder / "results.json").write_text(json.dumps(results))
    if others:
        path.write_text(json.dumps(others))
    planted = {name: report["accuracy"] for name, report in (reports | others).items()}
    return planted | {"drop": planted["val"] - planted["test"]}


@pytest.mark.slow
@pytest.mark.parametrize("name", EXPERIMENTS)
def test_every_experiment_runs_end_to_end(name, stand_in, run):
    """Its last variant is trained, with a model that stands in for the paper's."""
    experiment = EXPERIMENTS[name]
    variants = list(experiment.variants)[-1:] if name != "table11" else []
    command = ("experiment", name, *stand_in, f"--only={','.join(variants)}")
    workdir, expected = Path(stand_in[2].removeprefix("--workdir=")), {}
    for job in run(*command)["runs"]:
        folder, variant = workdir / job["folder"], job["variant"]
        trained_with = dict(flatten(json.loads((folder / "config.json").read_text())["config"]))
        wanted = json.loads(json.dumps({**experiment.settings, **experiment.variants[variant]}))
        assert wanted.items() <= trained_with.items()
        planted = plant_accuracies(folder)
        expected |= {(variant, column): planted[column] for column in experiment.columns}
    result = run(*command)
    ours = [row for row in result["rows"] if row["model"] == "stand_in"]
    assert {(row["variant"], row["column"]): row["ours"] for row in ours} == expected
    assert len(ours) == len(experiment.columns) * (len(variants) or 3)
    stem = workdir / name
    with open(f"{stem}.csv") as table, open(f"{stem}.tex") as latex:
        assert len(list(csv.DictReader(table))) == len(result["rows"])
        assert r"stand\_in" in latex.read()
    has_published = any(row["published"] for row in result["rows"])
    assert has_published == (name in ("table1", "table3", "table6", "table7", "table11", "table15"))


@pytest.mark.slow
def test_trained_weights_stand_in_for_a_model_only_where_no_row_varies_the_training(
    stand_in, tmp_path, run, refused
):
    flags = stand_in[0], f"--workdir={tmp_path}"
    trained = run("experiment", "robustness", stand_in[1], *flags)
    folder = tmp_path / trained["runs"][0]["folder"]
    given = run("experiment", "robustness", f"--models={folder}", *flags)
    assert [row["ours"] for row in given["rows"]] == [row["ours"] for row in trained["rows"]]
    written = (tmp_path / given["runs"][0]["folder"]).glob("[!.]*")
    assert [path.name for path in written] == ["other_tests.json"]
    assert "Unknown model 'iraven'" in refused("experiment", "layouts", "--models=iraven", *flags)


@pytest.mark.slow
def test_a_share_thins_the_training_and_validation_problems_but_not_the_test(tmp_path):
    settings = {"train__steps": None, "train__epochs": 3, "train__batch_size": 1}
    whole, half = (train(tmp_path / str(x), train__share=x, **settings) for x in (1.0, 0.5))
    assert (2 * half["steps"], 2 * half["val"]["count"]) == (whole["steps"], whole["val"]["count"])
    assert half["test"]["count"] == whole["test"]["count"]


def test_a_runs_folder_has_a_lasting_name_that_experiments_share():
    settings = {"seed": 0, "data.layouts": "Center"}
    (a,), (b,) = (
        plan("table8", "small", settings, only=["shared"]).jobs,
        plan("table9", "small", only=["80"]).jobs,
    )
    assert a.folder == b.folder == "scl-56b087dcff"


@pytest.mark.parametrize(
    ("command", "folder"),
    [
        ("experiment table1 --models=scl --config.seed=3", "scl-eef84b8444"),
        ("experiment table2 --budget=large", "scl-6aafa49c6e"),
        ("experiment table11 --budget=large", "copinet-a0b91bed4b"),
        ("experiment a-i-raven --budget=large", "scl_plus-d10f065d1f"),
        ("experiment robustness --models=iraven", "weights-ab314c62f6-a22143a8d6"),
        (
            "experiment mesh --budget=small --config.seed=4 --config.train.epochs=3 "
            "--config.train.precision=bfloat16",
            "scl_plus-4dde2d7e75-bfloat16",
        ),
        ("sweep --config=configs/can.py:scan --grid=model.width=16,64", "can-52fd2fbcda"),
    ],
)
def test_stored_work_folders_know_their_last_run_by_this_name(command, folder, tmp_path, run):
    listing = run(*command.split(), "--dry-run", f"--workdir={tmp_path}")
    assert listing["runs"][-1]["folder"] == folder


@pytest.mark.slow
def test_a_dry_run_trains_nothing_and_an_index_trains_one(stand_in, tmp_path, run, refused):
    assert run("experiment", "table5", "--dry-run", f"--workdir={tmp_path}")["count"] == 2 * 9 * 5
    assert not list(tmp_path.iterdir())
    flags = ("experiment", "table6", *stand_in[:2], f"--workdir={tmp_path}", "--only=Center,2x2")
    assert [x["done"] for x in run(*flags, "--index=1")["runs"]] == [False, True]
    assert [x["done"] for x in run(*flags)["runs"]] == [True, True]
    assert run.messages.count("already trained") == 1
    assert "from 0 to 1" in refused(*flags, "--index=2")
    assert "Did you mean 'Center'" in refused(*flags, "--only=Centre")
    assert "varies data.layouts" in refused(*flags, "--config.data.layouts=L-R")


@pytest.mark.parametrize(
    ("name", "row"),
    [
        ("table6", ["scl mean", "70.0", "20.0 (85.4)"]),
        ("table8", ["scl shared", "60.0 ± 14.1", "40.0 ± 28.3"]),
    ],
)
def test_tables_pick_by_validation_or_take_the_mean_as_the_paper_does(name, row, tmp_path):
    runs = plan(name, overrides={"seeds": (0, 1)}, models=["scl"])
    for job in runs.jobs:
        val, test = [(0.5, 0.6), (0.7, 0.2)][job.config.seed]
        results = {"val": {"accuracy": val}, "test": {"accuracy": test, "by_layout": {}}}
        results["data"] = {"name": "raven", "origin": "files", "source": "made up"}
        (tmp_path / job.folder).mkdir()
        (tmp_path / job.folder / "results.json").write_text(json.dumps(results))
    assert row in runner.write_summary(runs, tmp_path).table.rows


def test_processes_share_an_experiment_and_the_last_one_writes_the_table(stand_in, tmp_path, run):
    flags = ("experiment", "table6", *stand_in[:2], f"--workdir={tmp_path}", "--only=Center,2x2")
    first = tmp_path / run(*flags, "--dry-run")["runs"][0]["folder"]
    with run_folder.locked(first):
        assert [job["done"] for job in run(*flags)["runs"]] == [False, True]
    assert "Another process is training it" in run.messages
    assert "Runs done: 1 of 2" in (tmp_path / "table6.md").read_text()
    run(*flags, "--index=0")
    assert "Runs done: 2 of 2" in (tmp_path / "table6.md").read_text()


def test_a_run_that_diverges_is_named_in_the_table_and_has_no_figure(tmp_path, run):
    flags = ("experiment", "table6", CONFIG, "--budget=tiny", "--only=Center")
    flags += ("--config.data.image_size=8", "--config.train.learning_rate=1e30")
    table = run(*flags, f"--workdir={tmp_path}")
    assert "These runs diverged, and are in no figure: tiny Center, seed 0." in table["notes"]
    assert {row["ours"] for row in table["rows"]} == {None}


def test_a_table_names_what_a_config_file_changes_unless_the_budget_replaces_it():
    base = load_config(f"{ROOT}/configs/raven.py:scl")
    ours = plan("table7", "paper", {"seed": 0}, base=base).conditions
    assert "train.optimizer=soap" in ours and "train.steps=16000" in ours
    shortened = plan("table7", "tiny", base=base).conditions
    assert "train.optimizer=soap" in shortened and "train.steps" not in shortened
    assert "Changed" not in plan("table7", "paper", models=["scl"]).conditions


def test_runs_that_the_first_release_named_without_their_precision_are_found(tmp_path):
    usual, other = (
        plan("table6", "tiny", {"train.precision": precision}, ["scl"], ["Center"]).jobs[0]
        for precision in ("auto", "bfloat16")
    )
    assert other.folder_in(tmp_path).name == f"{usual.folder}-bfloat16"
    train(tmp_path / usual.folder, train__precision="bfloat16", train__steps=1)
    assert other.folder_in(tmp_path).name == usual.folder
    assert usual.folder_in(tmp_path).name == f"{usual.folder}-auto"


def test_equal_time_turns_a_pilots_speed_into_steps(stand_in, tmp_path, run):
    flags = ("table6", *stand_in[:2], "--only=Center", f"--workdir={tmp_path}")
    (job,) = run("experiment", *flags, "--seconds=0.01")["runs"]
    pilot = json.loads(next(tmp_path.glob("pilots/*/results.json")).read_text())
    assert job["steps"] == max(round(0.01 * pilot["problems_per_second"] / 2), 1)


def test_equal_time_reports_the_time_that_a_misjudged_run_got(stand_in, tmp_path, run):
    flags = ("table6", *stand_in[:2], "--only=Center", f"--workdir={tmp_path}")
    run("experiment", *flags, "--seconds=0.001")

    def set_rate(folder, rate):
        results = json.loads((folder / "results.json").read_text())
        (folder / "results.json").write_text(json.dumps(results | {"problems_per_second": rate}))

    set_rate(next(tmp_path.glob("pilots/*")), 2.0)
    (job,) = run("experiment", *flags, "--seconds=6")["runs"]
    set_rate(tmp_path / job["folder"], 4.0)
    run("experiment", *flags, "--seconds=6")
    assert "Steps taken: stand_in Center, 6 in 3.0 s." in (tmp_path / "table6.md").read_text()


@pytest.mark.slow
def test_the_manuals_own_model_works_in_every_command(tmp_path, run):
    manual = "".join(page.read_text() for page in sorted((ROOT / "docs").glob("*.md")))
    snippets = re.findall(r"```python\n(.*?)```", manual, re.S)
    code = min((x for x in snippets if "register(" in x and "def get_config" in x), key=len)
    (tmp_path / "mine.py").write_text(code)
    config = f"--config={tmp_path}/mine.py"
    table = run(
        "experiment", "table6", config, "--budget=tiny", "--only=L-R", f"--workdir={tmp_path}"
    )
    flags = (
        f"--model={tmp_path}/{table['runs'][0]['folder']}",
        config,
        "--config.data.layouts=L-R",
    )
    flags += ("--config.data.problems_per_layout=10",)
    assert run("eval", *flags)["accuracy"] == table["rows"][1]["ours"]
    assert run("analyze", *flags, f"--out={tmp_path}/report")["accuracy"]["count"] == 2


@pytest.mark.slow
@pytest.mark.parametrize("name", EXPERIMENTS)
def test_each_model_and_variant_of_an_experiment_has_a_folder_of_its_own(name):
    size = len(EXPERIMENTS[name].models) * len(EXPERIMENTS[name].variants)
    for budget in ("paper", "tiny"):
        assert len({job.folder for job in plan(name, budget, {"seed": 0}).jobs}) == size


@pytest.mark.slow
def test_runs_on_the_mesh_start_from_one_run_on_plain_problems(stand_in, tmp_path, run):
    flags = (*stand_in[:2], f"--workdir={tmp_path}", "--only=scratch,after-1/2,after-1/1")
    listed = [tmp_path / job["folder"] for job in run("experiment", "mesh", *flags)["runs"]]
    records = {x.parent: json.loads(x.read_text()) for x in tmp_path.glob("*/config.json")}
    (start,) = records.keys() - set(listed)
    assert not records[start]["config"]["data"]["mesh"]
    assert records[start]["config"]["train"]["share"] == 1
    assert all(records[x]["config"]["data"]["mesh"] for x in listed)
    assert [records[x]["config"]["train"]["init_from"] for x in listed] == ["", *[str(start)] * 2]


def test_a_task_waits_for_the_shared_run_that_another_holds(stand_in, tmp_path, run, monkeypatch):
    (job,) = plan("mesh", "tiny", models=["stand_in"], only=["after-1/2"]).jobs
    with contextlib.ExitStack() as other_task:
        other_task.enter_context(run_folder.locked(job.start.folder_in(tmp_path)))
        clock = types.SimpleNamespace(sleep=lambda seconds: other_task.close())
        monkeypatch.setattr(runner, "time", clock, raising=False)
        flags = (*stand_in[:2], f"--workdir={tmp_path}", "--only=after-1/2", "--index=0")
        assert run("experiment", "mesh", *flags)["runs"][0]["done"]
    assert "Waiting for the process that trains" in run.messages
