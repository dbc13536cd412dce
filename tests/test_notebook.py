"""The notebook's set-up, with stand-ins for Colab and pip. CI runs the whole of it."""

import importlib.metadata
import json
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path
from types import SimpleNamespace

import pytest
from reference_data import ROOT

CELLS = json.loads(Path(ROOT, "notebooks/colab.ipynb").read_text())["cells"]
WHEEL = "scl_jax-0.1.0-py3-none-any.whl"


def execute(*ids):
    names = {}
    for cell in CELLS:
        if cell["id"] in ids:
            exec("".join(cell["source"]), names)
    return names


def path_in(requirements):
    assert requirements[0].endswith("[web]")
    return Path(requirements[0].removesuffix("[web]"))


@pytest.fixture(autouse=True)
def colab(monkeypatch, tmp_path):
    colab = SimpleNamespace(drive=SimpleNamespace(mount=lambda _: None), files=SimpleNamespace())
    monkeypatch.setitem(sys.modules, "google.colab", colab)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    return colab


@pytest.fixture
def install(monkeypatch):
    """Returns a function that runs the set-up, and returns what pip is asked to install."""

    def install(package, status=0):
        monkeypatch.setenv("SCL_JAX_PACKAGE", package)
        reply = SimpleNamespace(returncode=status, stdout="")
        monkeypatch.setattr(subprocess, "run", lambda *_, **__: reply)
        command = execute("gpu", "drive", "package", "install")["command"]
        return command[command.index("--quiet") + 1 :]

    return install


@pytest.mark.parametrize("reply", [None, "No devices were found", "GPU 0: Tesla T4"])
def test_the_first_cell_says_if_there_is_no_gpu(reply, tmp_path, capsys):
    if reply:
        (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\necho '{reply}'\n")
        (tmp_path / "nvidia-smi").chmod(0o755)
    execute(next(cell["id"] for cell in CELLS if cell["cell_type"] == "code"))
    assert ("NO GPU" in capsys.readouterr().out) == (reply != "GPU 0: Tesla T4")


def test_runs_go_to_drive_unless_it_is_refused(colab, capsys):
    def refuse(folder):
        raise ValueError("mount failed")

    assert execute("gpu", "drive")["RUNS"].startswith("/content/drive/")
    colab.drive.mount = refuse
    assert execute("gpu", "drive")["RUNS"] == "runs"
    assert "without Drive (mount failed)" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("url", "prefix"),
    [
        ("https://example.org/scl-jax", "git+"),
        ("git+https://example.org/scl-jax.git@main", ""),
        ("https://example.org/main.zip", ""),
    ],
)
def test_a_url_is_installed_with_jax_held(url, prefix, install):
    held = [f"{name}=={importlib.metadata.version(name)}" for name in ("jax", "jaxlib")]
    assert install(url) == [f"scl-jax[web] @ {prefix}{url}", "scikit-learn", *held]


@pytest.mark.parametrize("folder", ["", "scl-jax-main/"])
def test_the_project_is_found_in_a_zip(folder, install):
    with zipfile.ZipFile("copy.zip", "w") as archive:
        archive.writestr(f"{folder}setup.cfg", "ours")
        archive.writestr(f"__MACOSX/{folder}._setup.cfg", "")
    assert (path_in(install("copy.zip")) / "setup.cfg").read_text() == "ours"


def test_an_upload_gets_a_name_that_pip_accepts(colab, install):
    colab.files.upload = lambda: Path(WHEEL.replace(".whl", " (1).whl")).write_text("ours")
    wheel = path_in(install(""))
    assert (wheel.name, wheel.read_text()) == (WHEEL, "ours")


def test_a_bare_name_never_reaches_pypi(install, tmp_path):
    with pytest.raises(SystemExit, match="no such file"):
        install("scl-jax")
    Path("scl-jax").mkdir()
    assert path_in(install("scl-jax")) == tmp_path / "scl-jax"


def test_a_failed_installation_stops_the_notebook(install):
    with pytest.raises(SystemExit, match="failed"):
        install("https://example.org/main.zip", status=1)


def test_a_library_that_was_loaded_before_its_upgrade_asks_for_a_restart(install, monkeypatch):
    monkeypatch.setattr("flax.__version__", "0.11.2")
    with pytest.raises(SystemExit, match="Restart"):
        install("https://example.org/main.zip")
