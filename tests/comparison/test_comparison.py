"""`compare`: breakdowns, intervals, names, files for a paper, and a language model's letters."""

import csv
import json
import re
import shutil

import numpy as np
import pytest
import scipy.stats
from tiny_runs import CONFIG, TINY, train

import scl_jax
from scl_jax import api
from scl_jax.analysis.intervals import paired_interval, wilson_interval

pytestmark = pytest.mark.usefixtures("brief")


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """Two runs, and the pictures of their problems."""
    folder = tmp_path_factory.mktemp("study")
    train(folder / "a")
    train(folder / "b", seeds=(0, 1), model__width=4, train__log_every=3)
    api.generate(scl_jax.load_config(TINY), str(folder / "pictures"), "pictures")
    return folder


@pytest.fixture
def key(study):
    lines = (study / "pictures/test/metadata.jsonl").read_text().splitlines()
    return list(map(json.loads, lines))


def write(path, rows):
    if path.suffix == ".jsonl":
        path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    else:
        with path.open("w", newline="", encoding="utf-8-sig") as file:
            table = csv.DictWriter(file, list(rows[0]), delimiter=";")
            table.writeheader()
            table.writerows(rows)
    return path


def wrong(row):
    return "B" if row["answer"] == "A" else "A"


@pytest.mark.slow
def test_breakdowns_are_those_of_eval_and_settings_are_only_those_that_differ(study, run):
    a, b = run("compare", study / "a", study / "b", "--names=First,Second")
    report = json.loads((study / "a/results.json").read_text())["test"]
    for table in ("by_layout", "by_rule"):
        found = {name: {k: x[k] for k in ("accuracy", "count")} for name, x in a[table].items()}
        assert found == report[table]
    assert (a["name"], a["settings"]) == ("First", {"model.width": 8, "seeds": [0]})
    assert (b["name"], b["settings"]) == ("Second", {"model.width": 4, "seeds": [0, 1]})


@pytest.mark.slow
def test_the_files_are_fit_for_a_paper(study, key, tmp_path, run, refused):
    perfect = write(tmp_path / "p.csv", [{"id": x["id"], "answer": x["answer"]} for x in key])
    run(
        "compare", study / "a", study / "b", perfect, r"--names=a_1,$\b$,R&D", f"--out={tmp_path}/t"
    )
    tables = ("comparison", "by_layout", "by_rule", "settings")
    plots = ("accuracy", "by_layout", "by_rule", "curves")
    assert {path.name for path in (tmp_path / "t").iterdir()} == {
        *(f"{name}.{kind}" for name in tables for kind in ("md", "csv", "tex")),
        *(f"{name}.{kind}" for name in plots for kind in ("pdf", "png")),
    }
    latex = (tmp_path / "t/comparison.tex").read_text()
    assert r"R\&D & 1 & \textbf{100.0}" in latex
    assert latex.count(r"\textbf") == latex.count(r"\toprule") == 1
    assert b"/Type3" not in (tmp_path / "t/by_rule.pdf").read_bytes()
    assert "2 names, for 1" in refused("compare", study / "a", "--names=x,y")
    assert "name twice" in refused("compare", study / "a", study / "b", "--names=x,x")


@pytest.mark.slow
def test_the_files_hold_no_folder_of_the_machine(study, key, tmp_path, run):
    home = tmp_path / "home/alice"
    runs = [shutil.copytree(study / "a", home / name / "run") for name in ("first", "second")]
    for folder in runs:
        record = json.loads((folder / "config.json").read_text())
        record["config"]["train"]["init_from"] = f"{home}/{folder.parent.name}.safetensors"
        (folder / "config.json").write_text(json.dumps(record))
    table = write(home / "x.csv", [{"id": row["id"], "answer": "A"} for row in key])
    table.write_text(f"Saved in {home}\n{table.read_text('utf-8-sig')}")
    run("compare", *runs, table, f"--out={tmp_path}/out")
    for path in (tmp_path / "out").iterdir():
        assert b"alice" not in path.read_bytes(), path.name
    assert "second.safetensors" in (tmp_path / "out/settings.csv").read_text()
    with (tmp_path / "out/comparison.csv").open() as file:
        assert [row["name"] for row in csv.DictReader(file)] == [
            "./run (1)",
            "./run (2)",
            "./x.csv",
        ]


@pytest.mark.parametrize(("right", "count"), [(0, 5), (7, 10), (990, 1000), (40, 40)])
def test_the_interval_is_wilsons(right, count):
    wanted = scipy.stats.binomtest(right, count).proportion_ci(method="wilson")
    assert wilson_interval(right / count, count) == pytest.approx(list(wanted), abs=1e-12)


def test_the_paired_interval_covers_the_true_difference_95_times_in_100():
    rng = np.random.default_rng(0)
    samples = rng.choice([1.0, -1.0, 0.0], (2000, 200), p=[0.1, 0.05, 0.85])
    covered = [low <= 0.05 <= high for low, high in map(paired_interval, samples)]
    assert np.mean(covered) == pytest.approx(0.95, abs=0.015)
    assert paired_interval(np.zeros(10))[1] > 0.1  # Ten ties do not prove two models equal.


@pytest.mark.parametrize("suffix", [".csv", ".jsonl"])
@pytest.mark.parametrize("column", ["id", "file_name", "File Name"])
def test_letters_are_scored_against_the_pictures(study, key, column, suffix, tmp_path, run):
    letters = [row["answer"] if row["layout"] == "Center" else wrong(row) for row in key]
    rows = [
        {
            column: f"C:\\some\\folder\\{row.get(column, row['file_name'])}",
            "Response": f"Well;\nthe answer is **{x}**.",
        }
        for row, x in zip(key, letters, strict=True)
    ]
    (found,) = run("compare", study / "pictures", write(tmp_path / f"x{suffix}", rows[::-1]))
    assert {name: x["accuracy"] for name, x in found["by_layout"].items()} == {
        "Center": 1,
        "2x2": 0,
    }
    assert found["by_rule"]


def test_a_part_of_the_pictures_is_said_to_be_a_part(study, key, tmp_path, run, refused):
    table = write(tmp_path / "x.csv", [{"id": x["id"], "answer": x["answer"]} for x in key[:3]])
    assert run("compare", study / "pictures", table)[0]["count"] == 3
    assert "no row for 5 of 8 problems" in run.messages
    assert "--shared" in refused("compare", study / "a", table)
    assert [x["count"] for x in run("compare", study / "a", table, "--shared")] == [3, 3]
    assert "no column 'target'" in refused("compare", table)
    assert "Add a table" in refused("compare", study / "pictures")
    other = write(tmp_path / "y.csv", [{"file_name": "99999.png", "answer": "A"}])
    assert "no other argument has '99999.png'" in refused("compare", study / "pictures", other)


def test_the_keys_own_answers_are_never_taken_for_a_models(study, key, tmp_path, run, refused):
    def scored(rows):
        return "compare", study / "pictures", write(tmp_path / "x.jsonl", rows)

    assert run(*scored([row | {"prediction": wrong(row)} for row in key]))[0]["accuracy"] == 0
    assert "may be a key" in refused(*scored([row | {"mine": wrong(row)} for row in key]))
    parsed = [{"id": row["id"], "answer": wrong(row), "response": "Hmm."} for row in key]
    assert "--columns=answer=NAME" in refused(*scored(parsed))
    assert run(*scored(parsed), "--columns=answer=answer")[0]["accuracy"] == 0


@pytest.mark.parametrize("reply", ["I cannot see a picture.", "", None])
def test_a_reply_without_a_letter_counts_only_if_asked(reply, study, key, tmp_path, run, refused):
    rows = [{"id": row["id"], "answer": row["answer"]} for row in key]
    rows[2]["answer"] = reply
    arguments = "compare", study / "pictures", write(tmp_path / "x.jsonl", rows)
    assert "line 3" in refused(*arguments)
    assert run(*arguments, "--lenient")[0]["accuracy"] == 7 / 8
    assert "1 answers name no one candidate" in run.messages


def test_a_run_of_the_first_release_is_broken_down_by_layout(study, tmp_path, run):
    run("eval", CONFIG, f"--model={study}/a", f"--predictions={tmp_path}/new.csv")
    with (tmp_path / "new.csv").open() as file:
        rows = [{k: x for k, x in row.items() if "by_" not in k} for row in csv.DictReader(file)]
    old = write(tmp_path / "old.csv", rows)
    assert {"by_layout", "by_rule"} & run("compare", old)[0].keys() == {"by_layout"}
    first, second = run("compare", old, tmp_path / "new.csv")
    assert first["by_rule"] == second["by_rule"]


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


@pytest.mark.slow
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
