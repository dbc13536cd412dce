"""The paper's experiments run end to end, and `compare` pairs only what belongs together."""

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

from scl_jax.experiments import runner
from scl_jax.experiments.catalogue import EXPERIMENTS
from scl_jax.experiments.plan import plan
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
        is_named = name in report["data"]["source"] or [name] == list(report["by_layout"])
        assert is_named or name in ("plain", "all")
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


@pytest.mark.parametrize("name", EXPERIMENTS)
def test_every_experiment_runs_end_to_end(name, stand_in, run):
    """All runs of the paper's models are checked, and each kind of table is trained."""
    experiment = EXPERIMENTS[name]
    size = len(experiment.models) * len(experiment.variants)
    assert len({job.folder for job in plan(name, overrides={"seed": 0}).jobs}) == size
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


def test_trained_weights_stand_in_for_a_model_only_where_no_row_varies_the_training(
    stand_in, tmp_path, run, refused
):
    flags = stand_in[0], f"--workdir={tmp_path}"
    trained = run("experiment", "robustness", stand_in[1], *flags)
    folder = tmp_path / trained["runs"][0]["folder"]
    given = run("experiment", "robustness", f"--models={folder}", *flags)
    assert [row["ours"] for row in given["rows"]] == [row["ours"] for row in trained["rows"]]
    assert [x.name for x in (tmp_path / given["runs"][0]["folder"]).iterdir()] == [
        "other_tests.json"
    ]
    assert "Unknown model 'iraven'" in refused("experiment", "layouts", "--models=iraven", *flags)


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
    ("name", "cell"), [("table6", "scl mean +| 70.0 +| 20.0 (85.4)"), ("table8", "| 40.0 ± 28.3")]
)
def test_tables_pick_by_validation_or_take_the_mean_as_the_paper_does(name, cell, tmp_path):
    runs = plan(name, overrides={"seeds": (0, 1)}, models=["scl"])
    for job in runs.jobs:
        val, test = [(0.5, 0.6), (0.7, 0.2)][job.config.seed]
        results = {"val": {"accuracy": val}, "test": {"accuracy": test, "by_layout": {}}}
        results["data"] = {"name": "raven", "origin": "files", "source": "made up"}
        (tmp_path / job.folder).mkdir()
        (tmp_path / job.folder / "results.json").write_text(json.dumps(results))
    assert re.search(re.escape(cell).replace(r"\+", "+"), runner._table(runs, tmp_path).markdown())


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


def test_the_manuals_own_model_works_in_every_command(tmp_path, run):
    (code,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs/baselines.md").read_text(), re.S)
    assert len([line for line in code.splitlines() if line]) <= 20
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


def predictions(path, answers, targets="0" * 10, line="{},{},{}\n", header="id,target,answer\n"):
    rows = [line.format(k, *pair) for k, pair in enumerate(zip(targets, answers, strict=True))]
    path.write_text(header + "".join(rows), newline="")
    return path


def test_compare_gives_mcnemars_test_and_refuses_other_problems(tmp_path, run, refused):
    a = predictions(tmp_path / "a.csv", "0001111111")
    saved = {"line": "{};{};{}\r\n;;\r\n", "header": "\ufeffID;Target;Answer\r\n"}
    b = predictions(tmp_path / "b.csv", "1000000001", **saved)
    second = run("compare", a, b)[1]
    assert (second["accuracy"], second["wins"], second["losses"]) == (0.8, 6, 1)
    assert second["p"] == pytest.approx(2 * (1 + 7) / 2**7)
    assert "another problem" in refused("compare", a, predictions(b, "0" * 10, "0" * 9 + "1"))
    assert "only one has 9" in refused("compare", a, predictions(b, "0" * 9, "0" * 9))
    assert "no column 'answer'" in refused("compare", a, predictions(b, "", "", header="id,target"))


def test_compare_takes_runs_and_seeds_and_draws_their_curves(tmp_path, run, refused):
    summary = train(tmp_path / "$a$", seeds=(0, 1))
    run("eval", CONFIG, f"--model={tmp_path}/$a$/seed-1", f"--predictions={tmp_path}/p.csv")
    both, one = run("compare", tmp_path / "$a$", tmp_path / "p.csv", f"--out={tmp_path}/out")
    assert (both["accuracy"], both["std"]) == pytest.approx(
        (summary["test_mean"], summary["test_std"])
    )
    assert one["accuracy"] == summary["seeds"]["1"]["test"]["accuracy"]
    assert {"comparison.md", "curves.pdf"} <= {path.name for path in (tmp_path / "out").iterdir()}
    (tmp_path / "p.csv").write_text(
        re.sub(",k[0-9a-f]{8}", ",k0", (tmp_path / "p.csv").read_text())
    )
    assert "different test sets" in refused("compare", tmp_path / "$a$", tmp_path / "p.csv")


@pytest.mark.parametrize("name", EXPERIMENTS)
def test_no_two_runs_of_an_experiment_share_a_folder(name):
    folders = [job.folder for job in plan(name, "tiny").jobs]
    assert len(set(folders)) == len(folders)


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
