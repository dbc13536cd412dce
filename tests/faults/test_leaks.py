"""A file that is made to be shared holds no path of the user's machine, and no user name."""

import dataclasses
import gzip
import json
import shutil
import sys
import tarfile
from pathlib import Path
from unittest import mock

import gpu_checks
import gpu_report
import numpy as np
import pytest
from matplotlib.figure import Figure
from reference_data import ROOT
from tiny_runs import CONFIG, TINY, train

import scl_jax
from scl_jax.experiments.catalogue import EXPERIMENTS
from scl_jax.files.figures import save_figure
from scl_jax.files.paths import without_folders
from scl_jax.models import MODELS
from scl_jax.storage.weights import SHIPPED, find_weights, read_weights, write_weights

USER = "zebedee"
# Each word is searched for by itself, so that half of a path is found too.
FOLDER = "O'Quill thesis, unmarked"
TELLTALES = (USER, "Quill", "unmarked", "pytest-of")
STORED = ROOT / "tests/stored/v1"
SETTINGS = {"data.source": "puzzles", "data.layouts": (), "train.steps": 2, "train.batch_size": 4}

pytestmark = pytest.mark.usefixtures("brief")


@pytest.fixture(scope="module", autouse=True)
def work(clean, tmp_path_factory):
    """The current folder, within a home. It has `puzzles`, and a `run` on them."""
    home = tmp_path_factory.mktemp("home") / USER
    shutil.copytree(clean, home / FOLDER / "puzzles")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HOME", str(home))
        patch.setenv("TFDS_DATA_DIR", str(home / "tensorflow_datasets"))
        patch.chdir(home / FOLDER)
        train("run", **SETTINGS, data__dir=str(home / "tensorflow_datasets"))
        yield home / FOLDER


def leaks(*paths, words=TELLTALES):
    """Searches every byte of some files, and of all that some folders hold."""
    files = [x for path in paths for x in (Path(path), *Path(path).rglob("*")) if x.is_file()]
    assert len(files) >= len(paths)
    found = []
    for file in files:
        data = gzip.decompress(file.read_bytes()) if file.suffix == ".svgz" else file.read_bytes()
        found += [(file.name, word) for word in words if word.encode() in data]
    return found


def as_the_release_stored(folder, work):
    """It gave the whole path wherever it described the data."""
    for path in (*folder.rglob("results.json"), *folder.rglob("config.json")):
        document = json.loads(path.read_text())
        document["data"]["source"] = str(work / "puzzles")
        path.write_text(json.dumps(document))


@pytest.mark.slow
def test_exported_weights_name_their_data_and_their_start_but_no_folder(work, run):
    results = train("tuned", **SETTINGS, train__init_from=str(work / "run"))
    as_the_release_stored(work / "tuned", work)
    run("export", "--model=tuned", "--out=tuned.safetensors")
    assert not leaks("tuned.safetensors")
    exported, own = read_weights("tuned.safetensors"), find_weights("tuned")
    assert exported.digest() == own.digest()
    assert exported.card["data"] == own.card["data"] | {"source": "puzzles"}
    assert exported.card["config"]["data"]["source"] == "./puzzles"
    assert exported.card["config"]["train"] == own.card["config"]["train"] | {"init_from": "./run"}
    assert exported.card["results"]["test"] == results["test"]


def test_a_dataset_that_is_the_home_itself_does_not_name_the_user(work, tmp_path):
    weights, home = find_weights("run"), str(work.parent)
    config = {"data": {"source": home}, "machine": {"coordinator": f"{USER}-laptop:1234"}}
    card = {"config": config, "data": {"source": f"neutral in {home}, context masked"}}
    write_weights(dataclasses.replace(weights, card=card), tmp_path / "w")
    assert not leaks(tmp_path / "w")
    assert read_weights(tmp_path / "w").card["data"]["source"] == "neutral in USER, context masked"


@pytest.mark.parametrize("kind", ["", "pgm", "scan", "code", "molecules"])
@pytest.mark.parametrize("name", ["run", "weights.safetensors"])
def test_what_the_release_stored_is_exported_without_its_paths(kind, name, tmp_path):
    stored = find_weights(STORED / kind / name)
    assert "/tmp/sample" in json.dumps(stored.card)
    write_weights(stored, tmp_path / "w")
    assert not leaks(tmp_path / "w", words=("/tmp", "sample/"))
    assert read_weights(tmp_path / "w").digest() == stored.digest()


@mock.patch.dict(MODELS)
def test_a_users_own_model_loses_the_folder_of_its_file_and_keeps_other_slashes(work, run):
    code = Path(TINY).read_text().replace("tiny", "own").replace("Tiny", "Own")
    fields = f'    table: str = "{work}/table.npy"\n    part: str = "/encoder/first"\n'
    Path("own.py").write_text(code.replace("    width:", fields + "    width:"))
    config = f"--config={work}/own.py"
    run(config, "--config.train.steps=1", "--workdir=own")
    run("export", config, "--model=own", "--out=own.safetensors")
    assert "model.table" in run.messages
    assert not leaks("own.safetensors")
    model = scl_jax.load("own.safetensors").weights.model
    assert (model["table"], model["part"]) == ("./table.npy", "/encoder/first")


def test_weights_with_a_detector_of_ones_own_answer_alike_without_its_folder(work, tmp_path):
    shipped = find_weights("iraven-objects")
    model = {**shipped.model, "detector": f"/elsewhere/{FOLDER}/detector"}
    write_weights(dataclasses.replace(shipped, model=model), tmp_path / "w")
    assert not leaks(tmp_path / "w")
    exported = scl_jax.load(tmp_path / "w", brief=True).weights
    assert exported.model["detector"] == "./detector"
    assert dataclasses.replace(exported, model=shipped.model).digest() == shipped.digest()


@pytest.mark.slow
def test_the_page_the_pictures_and_the_report_name_the_source_but_no_folder(run):
    flags = (CONFIG, "--config.data.source=puzzles", "--config.data.layouts=")
    run("inspect", "--source=puzzles", "--out=page.html")
    run("generate", *flags, "--format=pictures", "--split=test", "--out=pictures")
    run("analyze", "--model=run", "--out=report")
    run("eval", "--model=run", "--predictions=predictions.csv")
    assert not leaks("page.html", "pictures", "report", "predictions.csv", "run/results.json")
    assert "<title>puzzles: inspection" in Path("page.html").read_text()
    first_line = Path("pictures/test/metadata.jsonl").read_text().splitlines()[0]
    assert json.loads(first_line)["source"] == "puzzles"


def test_the_page_does_not_name_the_home_that_an_archive_began_at(work, clean, run):
    Path("notes.txt").write_text("Not a puzzle.")
    with tarfile.open("all.tar", "w") as archive:
        archive.add(clean, f"home/{USER}/raven")
        archive.add("notes.txt", f"home/{USER}/raven/notes.txt")
    numbers = run("inspect", "--source=all.tar", "--out=archive.html")
    assert not leaks("archive.html")
    assert list(numbers["unused"]) == ["raven/notes.txt"]


@pytest.mark.slow
def test_a_sweeps_table_tells_paths_apart_without_their_folders(work, run):
    shutil.copytree("puzzles", work / "other/puzzles")
    # Its validation split is as large, but has another problem.
    changed = work / "other/puzzles/center_single"
    shutil.copy(changed / "RAVEN_0_train.npz", changed / "RAVEN_6_val.npz")
    sources = [str(work / "puzzles"), str(work / "other/puzzles")]
    Path("grid.py").write_text(
        f"import scl_jax\nget_config = lambda: scl_jax.load_config({TINY!r}, {SETTINGS!r})\n"
        f"get_sweep = lambda: {{'data.source': {sources!r}}}\n"
    )
    run("sweep", "--config=grid.py", "--workdir=grid")
    as_the_release_stored(work / "grid", work)
    summary = run("sweep", "--config=grid.py", "--workdir=grid")
    assert not leaks(*(f"grid/sweep.{x}" for x in ("md", "tex", "csv", "json")))
    shown = [point["settings"]["data.source"] for point in summary["points"]]
    assert shown == ["./puzzles (1)", "./puzzles (2)"]
    assert not summary["same_val"]


def test_an_experiments_table_names_given_weights_and_old_runs_data_without_folders(work, run):
    flags = ("--budget=tiny", "--workdir=tables", "--config.data.problems_per_layout=10")
    with mock.patch.dict(EXPERIMENTS) as experiments:
        whole = experiments["robustness"]
        first = dict(list(whole.other_tests.items())[:1])
        experiments["robustness"] = dataclasses.replace(whole, other_tests=first, columns=(*first,))
        command = ("experiment", "robustness", f"--models={work.parent}/link", *flags)
        (work.parent / "link").symlink_to(work / "run")
        run(*command)
        (path,) = Path("tables").glob("*/other_tests.json")
        reports = json.loads(path.read_text())
        for report in reports.values():
            report["data"]["source"] = str(work / "puzzles")
        path.write_text(json.dumps(reports))
        table = run(*command)
    assert not leaks(*(f"tables/robustness.{x}" for x in ("md", "tex", "csv")))
    assert {row["model"] for row in table["rows"]} == {"./link"}
    assert "Data: puzzles." in table["notes"]


@pytest.mark.parametrize("kind", ["png", "jpg", "tiff", "pdf", "svg", "svgz", "eps", "ps"])
def test_a_plots_metadata_names_no_folder(kind, work):
    figure = Figure((1, 1))
    figure.text(0, 0, "a")
    save_figure(figure, work / f"plot.{kind}")
    assert not leaks(f"plot.{kind}", words=(*TELLTALES, sys.prefix, str(ROOT)))


@pytest.mark.slow
def test_the_report_on_a_card_names_no_folder_in_its_results_or_its_logs(work, monkeypatch):
    checks = f"""import sys
sys.path.append({str(ROOT / "benchmarks")!r})
import gpu_checks
def check(size, folder):
    config = gpu_checks.scl_jax.load_config({TINY!r}, {{"train.steps": 1}})
    gpu_checks.scl_jax.train(config, folder / "run")
    open(folder.resolve() / "absent.txt")
gpu_checks.CHECKS["device"] = check
gpu_checks.main(*sys.argv[1:])
"""
    Path("checks.py").write_text(checks)
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    monkeypatch.setattr(gpu_checks, "__file__", str(work / "checks.py"))
    monkeypatch.setattr(sys, "argv", ["", "--out=card", "--only=device"])
    assert gpu_report.main() == 1
    assert not leaks("card", words=(*TELLTALES, sys.prefix, str(ROOT)))
    assert "absent.txt" in Path("card/report.jsonl").read_text()
    assert 'File "checks.py", line 7' in Path("card/device/log.txt").read_text()


def test_the_shipped_weights_name_no_folder(tmp_path):
    for path in SHIPPED.glob("*.safetensors"):
        assert not leaks(path, words=("/home/", "/tmp/", "/Users/"))
        write_weights(shipped := read_weights(path), tmp_path / path.name)
        assert read_weights(tmp_path / path.name).card == shipped.card


def test_any_path_in_a_phrase_is_cut_to_its_last_name():
    random = np.random.default_rng(0)
    words = ["a", "Jane Doe", "O'Neil", "x, y", "in", "数据", "v1.2", "(old) b", "a=b", ".cache"]
    for _ in range(500):
        *folders, name = random.choice(words, random.integers(2, 6))
        before = random.choice(["", "color in ", "a/b in ", 'File "'])
        after = random.choice(["", ", context masked", "\nand 3/4"])
        phrase = f"{before}/{'/'.join(folders)}/{name}{after}"
        assert without_folders(phrase) == f"{before}{name}{after}"
    assert without_folders("from '/a/b' to /c/d and 1 / 2") == "from 'b' to d and 1 / 2"


def test_a_runs_results_name_its_first_weights_without_their_folder(work):
    results = train("further", **SETTINGS, train__init_from=str(work / "run"))
    assert results["init_from"]["source"] == "./run"
    assert not leaks("further/results.json")
